"""Parts of a source, rows that are left out, and frames in memory."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.read import (
    parts_of,
    read_bytes,
    read_table,
    split_location,
    stream_tables,
)

FRAME = pd.DataFrame({"a": np.arange(100) / 4, "y": ["u", "v"] * 50})


@pytest.mark.parametrize("remote", [False, True])
def test_the_parts_of_a_folder_add_up_to_it(remote, tmp_path, request, monkeypatch):
    folder = request.getfixturevalue("s3") if remote else tmp_path
    (tmp_path / "site=x").mkdir()
    indexed = FRAME.set_axis(pd.RangeIndex(500, 600, name="id"))
    indexed.to_parquet(f"{folder}/site=x/1.parquet", row_group_size=15)
    indexed.to_parquet(f"{folder}/site=x/2.parquet")
    monkeypatch.setattr("fewshift.tables.read.split_location", partial(split_location, rows=40))
    parts = pickle.loads(pickle.dumps(parts_of(str(folder), [])))
    tables = [table for part in parts for table in stream_tables(part)]
    assert [len(table.frame) for table in tables] == [45, 45, 10, 100]
    assert tables[1].locate(0) == f"row 46 of {folder}/site=x/1.parquet"
    whole = pd.concat([table.frame for table in tables], ignore_index=True)
    assert_frame_equal(whole, read_table(folder).frame)


def test_a_part_is_read_from_any_folder_and_named_as_the_user_named_it(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.csv").write_text("Title\n\na,y\n1.5,u\n2.5,v\nsoon,u\n")
    monkeypatch.chdir(tmp_path)
    (part,), notes = parts_of("in", []), []
    monkeypatch.chdir("in")
    (table,) = stream_tables(part, notes=notes)
    assert table.locate(2) == "line 6 of in/1.csv"
    assert [(note.code, note.file) for note in notes] == [("titles_skipped", "in/1.csv")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "a,y\n1.5,u\n2,5,u\nsoon,v\n3.5,v\n"),
        ("t.jsonl", '\n{"a": 1.5}\n{"a": 2,\n{"a": "soon", "y": "v"}\n{"a": 3.5}\n'),
    ],
)
def test_broken_lines_are_left_out_with_their_reasons(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    schema, left = infer_schema(FRAME, Roles(label="y")), []
    (table,) = stream_tables(path, schema=schema, unreadable=left)
    assert table.frame.a.tolist() == [1.5, "soon", 3.5]
    ((place, reason),) = left
    assert place == f"line 3 of {path}"
    assert reason.startswith("Line 3 of")


def test_a_data_frame_is_read_as_its_parquet_file_is(batches, tmp_path):
    frame = FRAME.assign(
        price="1.234,5",
        wait=pd.Timedelta(minutes=2),
        month=pd.Period("2024-02"),
        zone=pd.Categorical([1, 2] * 50),
        trip=[{"km": 3}] * 100,
    ).set_axis(pd.Index([f"r{n}" for n in range(100)], name="id"))
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_table(frame)
    assert_frame_equal(table.frame, read_table(tmp_path / "t.parquet").frame, check_like=True)
    assert_frame_equal(pd.concat(batches(frame)), table.frame)
    assert table.locate(1) == "row 2 of the data frame"
    assert read_table(pa.table(FRAME)).digest == read_table(FRAME).digest
    assert read_table(pd.DataFrame({"a": [1, "2.5", None]})).frame.a.sum() == 3.5


@pytest.mark.parametrize("body", ["a,b\n1,2\n,\n3,4\n,\n\n", 'a\n1\n\n3\n""\n'])
def test_a_request_keeps_its_rows_of_gaps(body):
    assert read_bytes(body, keep_blank_rows=True).frame.a.fillna(0).tolist() == [1, 0, 3, 0]
    assert read_bytes(body).frame.a.tolist() == [1, 3]
