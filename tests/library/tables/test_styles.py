"""A row is read as it would be alone, or the reader says why not."""

import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.tables.inference import infer_schema
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_bytes, read_table

ROW = '"1,234",03/02/2024\n'
EUROPEAN, AMERICAN = [1.234, pd.Timestamp("2024-02-03")], [1234, pd.Timestamp("2024-03-02")]


def trained(rows):
    return infer_schema(read_bytes("a,d\n" + rows).frame)


@pytest.fixture(scope="module")
def european():
    return trained('"0,5",13/01/2024\n"7,25",02/01/2024\n"1,5",20/01/2024\n')


def first(rows, schema, **options):
    table = read_bytes("a,d\n" + rows, ReadOptions(**options), schema=schema)
    return table.frame.iloc[0].tolist(), [note.code for note in table.notes]


@pytest.mark.parametrize("beside", ["", '"2,5",25/02/2024\n', "7,2024-02-25\n"])
def test_a_doubtful_row_is_read_in_the_models_style(european, beside):
    assert first(ROW + beside, european)[0] == EUROPEAN


@pytest.mark.parametrize(
    "beside",
    [
        '"2,5",02/25/2024\n',
        "2.5,25/02/2024\n",
        "7,02/25/2024\n",
        '"2,5",2024-02-25\n2.5,2024-02-25\n',
        "7,25/02/2024\n7,02/25/2024\n7,02/26/2024\n",
    ],
)
def test_a_batch_of_two_styles_is_refused(european, beside):
    with pytest.raises(InputError, match=r"unlike the model's.* in line 2 .* two ways"):
        first(ROW + beside, european)


def test_the_conflict_is_named_and_a_key_settles_it(european):
    rows = ROW + '"2,5",02/25/2024\n'
    with pytest.raises(InputError, match=r"month-first dates in 'd'.*decimal commas in 'a'"):
        first(rows, european)
    with pytest.raises(InputError, match="two ways"):
        first(rows, european, decimal=",")
    assert first(rows, european, date_order="mdy")[0] == [1.234, AMERICAN[1]]
    table = read_bytes("a,d\n" + rows, ReadOptions(date_order="dmy", decimal=","), schema=european)
    with pytest.raises(InputError, match=r"'02/25/2024' in line 3 .* day first"):
        european.encode(table.frame, locate=table.locate)


def test_the_same_for_an_american_model():
    american = trained('"1,000.5",01/13/2024\n"7,000",01/02/2024\n3.5,01/20/2024\n')
    assert first(ROW, american)[0] == AMERICAN
    with pytest.raises(InputError, match="decimal commas in 'a'"):
        first(ROW + '"2,5",02/25/2024\n', american)


def test_a_file_in_another_style_throughout_is_read_with_a_note(european):
    row, notes = first(ROW + "2.5,02/25/2024\n", european)
    assert row == AMERICAN
    assert notes == ["other_style", "other_style"]


def test_a_point_marks_thousands_only_for_a_model_that_has_seen_it_so(european):
    assert first("1.234,03/02/2024\n", european)[0] == EUROPEAN
    grouped = trained('"1.000,5",13/01/2024\n7.000,02/01/2024\n"1,5",20/01/2024\n')
    for beside in ("", '"2,5",25/02/2024\n'):
        assert first("1.234,03/02/2024\n" + beside, grouped)[0][0] == 1234


@pytest.mark.usefixtures("small_blocks")
def test_a_stream_does_not_change_its_style_midway(batches, european, tmp_path):
    (path := tmp_path / "t.csv").write_text("a,d\n" + "7,03/02/2024\n" * 200 + "7,02/25/2024\n")
    with pytest.raises(InputError, match="month-first dates in 'd'"):
        batches(path, schema=european)


def test_a_folder_keeps_the_styles_on_which_its_files_agree(tmp_path):
    (tmp_path / "1.csv").write_text("a;d;e\n1.000,5;13/01/2024;13.01.2024\n")
    (tmp_path / "2.csv").write_text("a;d;e\n2,5;14/01/2024;2024-01-14\n")
    assert read_table(tmp_path).frame.attrs == {
        "styles": {"date": "dmy", "number": "1.234,5"},
        "date_formats": {"d": "%d/%m/%Y"},
    }
