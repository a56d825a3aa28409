from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fewshift.errors import InputError
from fewshift.tables.cells import class_key
from fewshift.tables.dates import parse_dates, parse_times
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.numbers import parse_numbers
from fewshift.tables.row_ids import fingerprint_values, row_keys, value_hashes


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        (" −3 ", ".", -3),
        ("($3.50)", ".", -3.5),
        ("3,5 €", ",", 3.5),
        ("12.5%", ".", 0.125),
        ("7-", ".", -7),
        ("１２.５", ".", 12.5),
        ("1,5E-3", ",", 0.0015),
        ("1,5", None, 1.5),
        ("1,500,000", None, 1_500_000),
    ],
)
def test_numbers_as_people_write_them(text, decimal, number):
    numbers, wrong = parse_numbers(pd.Series([text, "n/a", "-", None]), decimal)
    assert_array_equal(numbers, [number, np.nan, np.nan, np.nan])
    assert not wrong.any()


@pytest.mark.parametrize(
    "text", ["1,500", "1_000", "0x1F", "10²", "1.2.3", "12 kg", "5 M€", "<5", "1-2"]
)
def test_what_is_not_surely_a_number(text):
    assert parse_numbers(pd.Series([text]), None)[1].all()


@pytest.mark.parametrize(
    "text",
    [
        *("2024-02-13", "2024/2/13", "13.02.2024", "13/2/24", "2/13/2024 12:00 AM", "13-Feb-24"),
        *("February 13, 2024", "2024-02-13T01:00:00+01:00", "20240213", "1707782400000", "45335"),
    ],
)
def test_dates_as_people_write_them(text):
    assert parse_dates(pd.Series([text]))[0].tolist() == [1707782400]


@pytest.mark.parametrize("text", ["2024-13-02", "31/02/2024", "01/02/2024", "soon", "12"])
def test_what_is_not_surely_a_date(text):
    assert parse_dates(pd.Series([text]))[1].all()


def test_the_order_of_dates_is_learned_and_never_guessed():
    with pytest.raises(InputError, match="date_order"):
        infer_schema(pd.DataFrame({"day": ["01/02/2024", "03/02/2024"]}))
    schema = infer_schema(pd.DataFrame({"day": ["01/02/2024", "13/02/2024"]}))
    values = schema.encode(pd.DataFrame({"day": ["03/02/2024", "2024-02-03"]})).values
    assert values[0] == values[1]


def test_times_sort():
    assert parse_times(pd.Series(["13/01/2024", "02/02/2024", "1/1/2023"])).argsort().tolist() == [
        2,
        0,
        1,
    ]
    assert_array_equal(parse_times(pd.Series(["10", "9", None])), [10, 9, np.nan])
    with pytest.raises(InputError, match="'soon' in row 2"):
        parse_times(pd.Series(["2024-01-01", "soon"]))


def test_classes_come_back_as_given():
    given = ["<=50K", "-1", "None", "True", "NA", "007"]
    labels = encode_labels([*given, None, "", "N/A", np.nan])
    assert [labels.classes[code] for code in labels.codes[0][:6]] == given
    assert labels.codes[0][6:].tolist() == [-1] * 4


@pytest.mark.parametrize("values", [[-1, 1], [False, True], [0.5, 2.0], ["a", "b"]])
def test_classes_are_plain_python_values(values):
    classes = encode_labels(np.array(values)).classes
    assert [(type(value), value) for value in classes] == [(type(v), v) for v in values]


def test_one_class_across_files():
    labels = encode_labels([1, 0], pd.Series([1.0, np.nan]), ["1.0", "0", "NA"], None)
    assert labels.classes == (0, 1)
    assert [codes.tolist() for codes in labels.codes] == [[1, 0], [1, -1], [1, 0, -1], []]
    assert match_labels(["1", "2", None], labels.classes).tolist() == [1, -2, -1]


def test_case_and_spaces_are_merged_and_said():
    labels = encode_labels(["Not ill", "not  ill ", "Not ill", "ill"], ["ILL"])
    assert labels.classes == ("Not ill", "ill")
    assert len(labels.notes) == 2


def test_na_among_numbers_is_no_label():
    labels = encode_labels(["0", "1", "NA"])
    assert labels.codes[0].tolist() == [0, 1, -1]
    assert (labels.notes[0].code, labels.notes[0].rows) == ("label_as_gap", 1)


def test_true_is_not_one():
    assert len(encode_labels([True, 1, False, 2]).classes) == 4
    assert class_key(np.True_) == class_key("TRUE") != class_key(1)


def test_ids_match_across_types_and_only_then():
    same = [[7, 0], [7.0, -0.0], ["007", " 0 "], [Decimal("7.00"), Decimal(0)], np.uint8([7, 0])]
    assert len({fingerprint_values(values).tobytes() for values in same}) == 1
    assert fingerprint_values(np.float32([0.1])) == fingerprint_values(["0.1"])
    assert fingerprint_values([date(2024, 1, 2)]) == fingerprint_values(["2024-01-02 00:00:00"])
    apart = [str(2**62), str(2**62 + 1), str(10**30), str(10**30 + 1), "ab", "aB", "1e5", "100000"]
    assert len(set(fingerprint_values(apart))) == len(apart)
    assert fingerprint_values([None, " "]).tolist() == [0, 0]


def test_row_fingerprints_tell_rows_apart_but_not_float_widths():
    frame = pd.DataFrame(np.random.default_rng(100).normal(size=(5000, 3)), columns=list("abc"))
    schema, single = infer_schema(frame), frame.astype(np.float32)
    prints = schema.fingerprints(frame)
    assert_array_equal(schema.fingerprints(single.astype(str)[::-1])[::-1], prints)
    swapped = schema.fingerprints(frame.rename(columns={"a": "b", "b": "a"}))
    assert len({*prints, *swapped}) == 10_000


def test_row_keys_never_change():
    """Outputs hold them, so other keys would have every row without an id answered again."""
    frame = pd.DataFrame({"n": [0.1, 0.1, None], "c": ["a", "a", "7"], "y": [0, 1, 0]})
    hashes = value_hashes(frame, skip=["Y"])
    assert_array_equal(value_hashes(frame[["c", "n"]].assign(new=np.nan)), hashes)
    assert row_keys(hashes, np.array([0, 1, 0])).tolist() == [
        "72d8f85bb04fa47a",
        "024e6533b62f80e4",
        "bcffb36c7b755170",
    ]


def test_fingerprints_never_change():
    """Stored models hold these numbers."""
    assert fingerprint_values([7, "x"]).tolist() == [7191089600892374487, 5717441744405258058]
    frame = pd.DataFrame(
        {
            "n": [0.1, None, 2],
            "b": [True, False, True],
            "c": ["a", "b", None],
            "d": [date(2024, 1, day) for day in (1, 2, 3)],
        }
    )
    assert infer_schema(frame).fingerprints(frame).tolist() == [
        7736660139069836518,
        1925435382671533806,
        11025055414126957041,
    ]
