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
from fewshift.tables.labels import check_classes, encode_labels, match_labels
from fewshift.tables.names import Roles
from fewshift.tables.numbers import parse_numbers
from fewshift.tables.read import read_bytes, read_table
from fewshift.tables.row_ids import fingerprint_values, row_keys, value_hashes
from fewshift.tables.schema import Schema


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


@pytest.mark.parametrize(
    "text",
    [
        "Tue Feb 13 2024 08:00:00 GMT+0800",
        "Tue Feb 13 2024 01:00:00 GMT+0100 (Central European Standard Time)",
        "2/13/2024, 8:00:00\u202fAM GMT+8",
        "February 12, 2024 at 6:30 PM (UTC−05:30)",
        "2024-02-13T01:00:00+01:00[Europe/Paris]",
        "2024-02-13 08:00:00.000 +0800 CST",
        "Tue Feb 13 08:00:00 GMT+08:00 2024",
        "[12/Feb/2024:17:00:00 -0700]",
    ],
)
def test_an_offset_keeps_its_sign_whatever_stands_around_it(text):
    assert parse_dates(pd.Series([text]))[0].tolist() == [1707782400]


@pytest.mark.parametrize(
    "zero", ["0000-00-00", "0000-00-00 00:00:00.000", "00.00.0000", "00000000"]
)
def test_a_date_of_zeros_is_a_gap(zero):
    frame = read_bytes("d,a\n" + f"{zero},1\n" * 8 + "2024-02-13,2\n2024-03-01,3\n").frame
    assert (frame.d.dtype.kind, frame.d.isna().sum()) == ("M", 8)


@pytest.mark.parametrize("spelling", ["%d-%b-%y", "%m/%d/%y", "%d.%m.%y", "%d %B %y 00:00"])
@pytest.mark.parametrize("years", [(-95, -18), (-99, 0), (-2, 14)])
def test_today_or_the_known_range_settles_the_century(spelling, years):
    days = [date(date.today().year + ahead, 1, 20) for ahead in range(years[0], years[1] + 1)]
    text = "d,a\n" + "".join(f"{day:{spelling}},1\n" for day in days)
    frame = read_bytes(text).frame
    assert frame.d.dt.date.tolist() == days
    schema, first = infer_schema(frame), "\n".join(text.splitlines()[:2])
    assert read_bytes(first, schema=schema).frame.d[0] == frame.d[0]
    alone = pd.DataFrame({"d": [f"{days[0]:{spelling}}"]})
    assert schema.encode(alone).values[0, 0] == schema.encode(frame).values[0, 0]


def test_the_reader_notes_the_offsets_that_it_takes_away():
    zoned = pd.DataFrame({"t": pd.date_range("2024", periods=9, freq="MS", tz="US/Pacific")})
    for table in (read_table(zoned), read_bytes(zoned.to_csv(index=False))):
        assert table.frame.attrs["utc_offsets"] == {"t": (-28_800, -25_200)}


@pytest.mark.parametrize(
    ("spellings", "values"),
    [
        ("0420 420 4019 V3000", 4),
        ("0420 420 0430 430 0389 486 511", 7),
        ("2.1 2.10", 2),
        ("1.1 1.2 1.3 1.4 1.5 1.10 1.11 1.20", 8),
        ("AA Aa aa unknown Unknown", 4),
        ("AA Aa aa BB Bb bb", 6),
        ("RRYY RrYy rryy", 3),
        ("aBc1 AbC1 xYz2", 3),
        ("Co CO Fe Ni", 4),
        ("01 1 02 2 03 3", 3),
        ("0.5 0.50 1.5 1.50", 2),
        ("0 0.0 0.00 1 1.0", 2),
        ("M m F f", 2),
        ("OK ok Ok NG", 2),
        ("Ja ja nein", 2),
        ("fraud Fraud FRAUD", 1),
    ],
)
def test_spellings_are_one_value_unless_the_column_says_otherwise(spellings, values):
    cells = pd.Series([*spellings.split() * 20, None])
    labels = encode_labels(cells)
    assert len(labels.classes) == values
    assert_array_equal(match_labels(cells, labels.classes), labels.codes[0])
    schema = infer_schema(cells.to_frame("x"), Roles(types={"x": "category"}))
    stored = Schema.from_dict(schema.to_dict())
    assert len(set(stored.encode(cells[:-1].to_frame("x")).values[:, 0])) == values


def test_a_rare_spelling_or_that_of_another_table_is_the_same_class():
    assert len(encode_labels(["CA", "NY"] * 50 + ["ca"]).classes) == 2
    assert encode_labels(["0420", "4019"], [420, 4019]).classes == ("0420", "4019")


def test_a_databases_0_and_1_are_false_and_true():
    labels = encode_labels([False, True], [1, 0.0, None])
    assert (labels.classes, labels.codes[1].tolist()) == ((False, True), [1, 0, -1])
    assert match_labels(["1", 0, 2], labels.classes).tolist() == [1, 0, -2]
    assert match_labels([True], [0, 1]).tolist() == [1]


@pytest.mark.parametrize("rows", [500, 50_000])
def test_a_count_is_no_set_of_classes_unless_the_user_insists(rows):
    random, shares = np.random.default_rng(0), 1 / np.arange(1, 61)
    counts = random.negative_binomial(0.6, 0.15, rows), random.geometric(0.2, rows).astype(str)
    for count in (*counts, random.lognormal(2, 0.7, rows).round()):
        with pytest.raises(InputError, match=r"like a count.*types: \{'y': category\}"):
            check_classes(count, Roles(label="y"))
        check_classes(count, Roles(label="y", types={"Y": "category"}))
        check_classes(pd.Series(count, dtype="category"))
    check_classes(random.integers(0, 60, rows))
    check_classes(random.choice(60, rows, p=random.permutation(shares) / shares.sum()))
    check_classes(random.choice(60, 6 * rows, p=shares / shares.sum()))
