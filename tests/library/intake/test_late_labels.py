import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.delivery import Tables
from fewshift.jobs.late_labels import join_labels
from fewshift.tables.names import Roles
from fewshift.tables.table import Table

BY_ID = Roles(label="y", id="id")


def tables(*frames):
    return Tables(*(Table.of(pd.DataFrame(frame)) for frame in frames))


def labels(table):
    return table.frame["y"].fillna("-").tolist()


def test_the_later_label_corrects_and_a_stray_one_is_counted():
    source = {"id": ["01", "02"], "x": [1, 2], "y": ["a", "a"]}
    late = {"id": [2, 3, 3, 9, 4], "Y": ["b", "a", "b", "a", None]}
    joined = join_labels(tables(source, {"id": [3, 4], "x": [3, 4]}, late), BY_ID)
    assert (labels(joined.source), labels(joined.target)) == (["a", "b"], ["b", "-"])
    assert "No row was found for 1 label" in joined.notes[0] and "label of 1 row" in joined.notes[1]


def test_ids_that_restart_in_each_file_leave_old_labels_alone():
    source, target = {"id": [1, 2], "x": [1, 2], "y": ["a", "a"]}, {"id": [1, 2], "x": [8, 9]}
    joined = join_labels(tables(source, target, {"id": [1], "y": ["b"]}), BY_ID)
    assert (labels(joined.source), labels(joined.target)) == (["a", "a"], ["b", "-"])


def test_a_label_for_two_different_rows_is_refused_but_copies_share_it():
    source, late = {"id": [7], "x": [1], "y": ["a"]}, {"id": [1], "y": ["b"]}
    joined = join_labels(tables(source, {"id": [1, 1], "x": [5, 5]}, late), BY_ID)
    assert labels(joined.target) == ["b", "b"]
    with pytest.raises(InputError, match=r"row 1 of .* and row 3 of"):
        join_labels(tables(source, {"id": [1, 2, 1], "x": [5, 5, 6]}, late), BY_ID)


def test_without_an_id_one_label_goes_to_one_of_several_equal_rows():
    source = {"x": [1, 1, 2], "y": ["a", "a", "b"]}
    given = tables(source, {"x": [1, 1, 1, 2]}, {"x": [1, 1], "y": ["b", "a"]})
    roles = Roles(label="y")
    joined = join_labels(given, roles)
    assert (labels(joined.source), labels(joined.target)) == (source["y"], ["b", "a", "-", "-"])
