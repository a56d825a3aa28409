import gzip
import io
import os
import re
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.read import read_table
from fewshift.tables.storage import list_files
from fewshift.tables.table import combine
from fewshift.tables.write import write_table


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet["B4"].number_format = "000"
    book.save(data)
    return data.getvalue()


def test_excel_as_people_lay_it_out(read):
    rows = [["Scans"], [], [None, "id", "a", "y"], [None, 7, 1.234, 1], [], [None, "x", "2.5", "b"]]
    table = read(workbook(notes=[["Read me"]], data=rows), "t.xlsx")
    assert table.frame.to_dict("list") == {"id": ["007", "x"], "a": [1.234, 2.5], "y": ["1", "b"]}
    assert table.locate(1).startswith("row 6 of")


def test_two_tables_in_a_workbook_need_a_choice(read):
    book = workbook(may=[["a", "y"], [1, 0]], june=[["a", "y"], [2, 0]])
    with pytest.raises(InputError, match=r"'may', 'june'.*sheet"):
        read(book, "t.xlsx")
    for sheet in ("June", 3, "3"):
        assert read(book, "t.xlsx", sheet=sheet).frame.a[0] == 2
    with pytest.raises(InputError, match="max_gigabytes"):
        read(book, "t.xlsx", max_gigabytes=1e-6)


def test_parquet_types_and_index(read):
    frame = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None, 3], "Int64"),
            "money": [Decimal("1.234"), None, Decimal(2)],
            "day": [date(2024, 1, 2), None, None],
            "zone": pd.Categorical(["1", "2", "1"]),
            "point": [{"x": 1}, {"x": 2}, {"x": 3}],
            "y": ["0", "1", "0"],
        },
        index=[5, 9, 6],
    )
    table = read(frame.to_parquet(), "misnamed.csv")
    assert table.frame.iloc[0].tolist() == [
        2**60 + 1,
        1.234,
        pd.Timestamp("2024-01-02"),
        "1",
        1,
        "0",
    ]
    with pytest.raises(InputError, match="max_gigabytes"):
        read(frame.to_parquet(), "t.parquet", max_gigabytes=1e-8)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "jsonl", "jsonl.gz"])
def test_a_file_that_is_cut_off_is_refused(read, tmp_path, suffix):
    write_table(path := tmp_path / f"whole.{suffix}", pd.DataFrame({"a": range(500), "y": "u"}))
    with pytest.raises(InputError, match="cut off"):
        read(path.read_bytes()[:-7], f"t.{suffix}")


def test_json_and_zip(read):
    expected = {"a.b": [1, 2], "y": ["u", "v"]}
    lines = ['{"a": {"b": 1}, "y": "u"}', '{"y": "v", "a": {"b": "2"}}']
    assert read("\n\n".join(lines), "t.txt").frame.to_dict("list") == expected
    assert read("[\n" + ",\n".join(lines) + "]", "t.json").frame.to_dict("list") == expected
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", "a.b,y\n1,u\n2,v\n")
    assert read(data.getvalue(), "t.zip").frame.to_dict("list") == expected


@pytest.mark.usefixtures("small_blocks")
def test_a_json_member_that_first_appears_late_is_in_every_batch(batches, read, tmp_path):
    frame = read('{"a": 1}\n' * 900 + '{"a": 2, "b": 1}\n{"a": 2, "b": 2}\n', "t.jsonl").frame
    schema = infer_schema(frame)
    parts = [schema.encode(f).values for f in batches(tmp_path / "t.jsonl", schema=schema)]
    assert len(parts) > 1
    assert_array_equal(np.vstack(parts), schema.encode(frame).values)


def test_svmlight_stays_sparse_whatever_each_files_width(read, tmp_path):
    wide = read("# made by hand\n+1 1:0.5 4:2\n-1 2:1 # second\n", "a.svm")
    narrow = read("1:3\n-1\n", "b.svm")
    assert wide.frame.y.tolist() == ["+1", "-1"]
    schema = infer_schema(wide.frame, Roles(label="y"))
    assert schema.encode(narrow.frame).values.toarray().tolist() == [[0, 3, 0, 0, 0], [0] * 5]
    both = read_table(tmp_path, roles=Roles(label="y")).take([0, 2])
    assert schema.encode(both.frame).values.toarray().tolist() == [
        [0, 0.5, 0, 0, 2],
        [0, 3, 0, 0, 0],
    ]
    with pytest.raises(InputError, match="Line 3 of"):
        read("1 1:1\n1 1:1\n1 1:1 2:\n1 1:1\n", "c.svm")
    with pytest.raises(InputError, match="limit is 100,000"):
        read("1 999999999:1\n", "c.svm")


def test_a_folder_is_read_in_natural_order_and_matched_by_name(tmp_path):
    (tmp_path / "batch2.csv").write_text("a,b,y\n1,2,0\n")
    (tmp_path / "batch10.csv").write_text(" B ;A\n4,5;3\n")
    for name in (".hidden.csv", "~$open.xlsx", "batch11.csv.part", "notes.txt", "_SUCCESS"):
        (tmp_path / name).write_text("not a table")
    files = list_files(tmp_path)
    assert [file.name for file in files] == ["batch2.csv", "batch10.csv"]
    assert list_files(tmp_path / "batch*") == files
    table = read_table(tmp_path)
    assert table.frame.to_csv(index=False) == "a,b,y\n1,2.0,0\n3,4.5,\n"
    assert table.digest == combine([read_table(file) for file in files]).digest
    assert table.take([1]).locate(0) == f"line 2 of {files[1]}"
    assert table.files_lacking(["a", "y"]) == {"y": [str(files[1])]}
    with pytest.raises(InputError, match=r"Did you mean .*batch2\.csv"):
        read_table(tmp_path / "batch2.cvs")
    with pytest.raises(InputError, match="no table"):
        read_table(tmp_path / "*.parquet")


def test_output_appears_whole_or_not_at_all(tmp_path):
    def batches():
        yield pd.DataFrame({"a": [1]})
        raise InputError("a bad row")

    for suffix in ("csv", "parquet", "jsonl", "xlsx"):
        (path := tmp_path / f"out.{suffix}").write_text("before")
        with pytest.raises(InputError, match="a bad row"):
            write_table(path, batches())
        assert path.read_text() == "before"
    assert len(list(tmp_path.iterdir())) == 4
    with pytest.raises(InputError, match=r"\.csv"):
        write_table(tmp_path / "out.doc", [])


def test_text_stays_text_in_spreadsheets(tmp_path):
    risky, plain = ["=1+1", "@SUM(A1)", "-2+3", "+f(1)"], ["-1", "<=50K", "+", "-ve", "007"]
    frame = pd.DataFrame({"=name": risky + plain})
    write_table(tmp_path / "t.csv", frame)
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines == ["'=name", *(f"'{text}" for text in risky), *plain]
    assert read_table(tmp_path / "t.csv").frame.equals(frame)
    write_table(tmp_path / "t.xlsx", frame)
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows()]
    assert [(c.value, c.data_type) for c in cells] == [(t, "s") for t in ["=name", *risky, *plain]]


def test_parquet_output_takes_a_type_that_widens(tmp_path):
    batches = [{"id": [1], "a": [None], "b": [1]}, {"id": ["x"], "a": ["u"], "b": [0.5]}]
    write_table(tmp_path / "t.parquet", map(pd.DataFrame, batches))
    assert (
        pd.read_parquet(tmp_path / "t.parquet").to_csv(index=False) == "id,a,b\n1,,1.0\nx,u,0.5\n"
    )


def test_what_pandas_notes_in_a_parquet_file(read, tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2023-11", None, "2024-02"], freq="M"),
            "branch": pd.Categorical([3, 42, None]),
        },
        index=pd.RangeIndex(101, 107, 2, name="id"),
    )
    found = read(frame.to_parquet(), "t.parquet").frame
    assert found.id.tolist() == [101, 103, 105]
    assert found.month.tolist() == [pd.Timestamp("2023-11-01"), pd.NaT, pd.Timestamp("2024-02-01")]
    assert found.branch.cat.categories.tolist() == [3, 42]
    numbers = infer_schema(pd.DataFrame({"month": [640.5, 650], "branch": [1.5, 50]}))
    as_before = read_table(tmp_path / "t.parquet", schema=numbers).frame
    assert as_before.loc[0, ["month", "branch"]].tolist() == [646, 3]


def test_a_far_date_in_sparks_timestamps(read):
    far = pa.table({"until": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    parquet.write_table(far, file := io.BytesIO(), use_deprecated_int96_timestamps=True)
    assert read(file.getvalue(), "t.parquet").frame.until[0] == datetime(9999, 12, 31)


def test_durations_are_seconds_in_every_format(read):
    seconds = [225_060, 289_320, 61]
    frame = pd.DataFrame({"wait": pd.to_timedelta(seconds, "s"), "y": ["u", "v", "u"]})
    frame.to_excel(by_pandas := io.BytesIO(), index=False)
    by_hand = workbook(data=[["wait", "y"], *frame.astype(object).to_numpy().tolist()])
    for data in (frame.to_parquet(), by_pandas.getvalue(), by_hand):
        found = read(data, "t.bin").frame
        assert (found.wait.tolist(), found.attrs["durations"]) == (seconds, ("wait",))


def test_numbers_that_are_only_shown_whole_are_no_durations(read):
    book = openpyxl.Workbook()
    for row in (["years", "price"], [34 + 1 / 12, 2.5], [51 + 5 / 12, 0.125]):
        book.active.append(row)
    for cell in (*book.active[2], *book.active[3]):
        cell.number_format = "0"
    book.save(file := io.BytesIO())
    assert read(file.getvalue(), "t.xlsx").frame.iloc[1].tolist() == pytest.approx(
        [51 + 5 / 12, 0.125]
    )


def test_a_formula_gives_its_saved_value_and_without_one_is_refused(read, tmp_path):
    book = workbook(data=[["a", "b", "y"], [2, "=A2*2", "u"], [3, "=A3*2", "v"]])
    with pytest.raises(InputError, match=r"Cell B2 .* 'b'.* recalculate and save"):
        read(book, "t.xlsx")
    assert len(read_table(tmp_path / "t.xlsx", roles=Roles(ignore=("b",))).frame) == 2
    with (
        zipfile.ZipFile(io.BytesIO(book)) as old,
        zipfile.ZipFile(saved := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            xml = re.sub(rb"(A2\*2</f>)<v ?/>", rb"\1<v>4</v>", old.read(name))
            new.writestr(name, xml.replace(b'<c r="B3">', b'<c r="B3" t="str">'))
    assert_array_equal(read(saved.getvalue(), "t.xlsx").frame.b, [4, np.nan])


def test_partition_folders_are_columns(batches, tmp_path):
    root = tmp_path / "run=7"
    frame = pd.DataFrame({"a": [1, 2, 3], "region": ["north/east", "south", None], "year": 2024})
    frame.to_parquet(root, partition_cols=["region", "year"])
    for location in (root, root / "*/*/*.parquet"):
        found = read_table(location).frame.sort_values("a", ignore_index=True)
        assert found.to_csv() == frame.to_csv()
    file = list_files(root)[-1]
    assert list(read_table(file).frame) == ["a"]
    assert list(batches(file, within=root)[0]) == ["a", "region", "year"]
    assert list(read_table(file, schema=infer_schema(frame)).frame) == ["a", "region"]


def test_side_files_are_not_rows(tmp_path):
    side = {
        "metadata.json": '{"rows": 2}',
        "export-2024.json": '{\n "files": ["a.csv"]\n}',
        "manifest.csv": "file,rows\na.csv,1\n",
        "a.csv.sha256": "ab12  a.csv\n",
        "MD5SUMS.txt": "ab12  a.csv\n",
    }
    for name, text in (side | {"a.csv": "a\n1\n", "b.json": '[{"a": 2}]'}).items():
        (tmp_path / name).write_text(text)
    for location in (tmp_path, tmp_path / "*"):
        table = read_table(location)
        assert table.frame.to_dict("list") == {"a": [1, 2]}
        assert "'manifest.csv'" in table.notes[0].text
    assert len(read_table(tmp_path / "manifest.csv").frame) == 1
    assert list_files(tmp_path / "m*") == [tmp_path / "manifest.csv"]
    assert list_files(tmp_path / "meta*") == []


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"a,y\n1,u\n"))
    os.close(writing)
    assert read_table(f"/dev/fd/{reading}").frame.to_dict("list") == {"a": [1], "y": ["u"]}
    os.close(reading)


@pytest.mark.parametrize("roles", [Roles(), Roles(label="y")])
def test_a_data_dictionary_is_not_the_table(tmp_path, roles):
    about = [["column", "meaning"], ["a", "a score"], ["b", "another"], ["y", "the outcome"]]
    rows = [["a", "b", "y"], [1, 2, "u"], [3, 4, "v"]]
    (tmp_path / "t.xlsx").write_bytes(workbook(about=about, rows=rows))
    assert read_table(tmp_path / "t.xlsx", roles=roles).frame.a.tolist() == [1, 3]


def test_notes_that_name_the_label_are_not_the_table(read):
    book = workbook(notes=[["key", "value"], ["label", "y"]], rows=[["a", "y"], [1, "u"]])
    assert read(book, "t.xlsx").frame.a.tolist() == [1]
