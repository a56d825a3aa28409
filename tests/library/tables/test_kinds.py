import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fewshift.errors import InputError
from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.kinds import KINDS, parse_as
from fewshift.tables.labels import encode_labels, near_classes
from fewshift.tables.names import Roles

RANDOM = np.random.default_rng(100)
AMOUNTS = RANDOM.uniform(1, 900, 60).round(2)
SECONDS = RANDOM.integers(60, 80_000, 60)


def schema_of(cells, name="x", **attrs):
    rows = pd.DataFrame({name: cells, "other": np.linspace(0, 1, len(cells))})
    rows.attrs = attrs
    return infer_schema(rows)


def read(schema, cells):
    rows = pd.DataFrame({schema.names[0]: cells, "other": 0.5})
    return schema.encode(rows).values[:, 0].astype(float) + schema.columns[0].offset


EXAMPLES = {
    "vector": [f"[{n}, 1]" for n in range(30)],
    "boolean": ["yes", "no"] * 15,
    "number": [f"{n}.5" for n in range(30)],
    "date": [f"2024-01-{n + 1:02}" for n in range(30)],
    "text": [f"parcel {n} came late" for n in range(30)],
    "category": ["north", "south"] * 15,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_recognised_and_can_be_asked_for(kind):
    rows = pd.DataFrame({"x": EXAMPLES[kind]})
    schema = infer_schema(rows)
    assert schema.columns[0].kind == kind
    assert infer_schema(rows, Roles(types={"x": kind})) == schema
    assert schema.encode(rows).values.shape == (30, len(schema.feature_names))
    assert len(schema.feature_columns) == len(schema.feature_names)
    assert not parse_as(rows.x, kind).wrong.any()


@pytest.mark.parametrize(
    ("cells", "kind", "categories", "wrong", "unseen"),
    [
        (["1", "2", "soon", None], "number", None, 1, 0),
        (["428", "414", "428", "V57", "V58", None], "number", None, 0, 2),
        (["north", "west", None], "category", ["north", "south"], 0, 1),
        (["1", "2", None], "category", ["north", "south"], 2, 0),
    ],
)
def test_cells_of_another_kind_are_told_from_new_levels(cells, kind, categories, wrong, unseen):
    parsed = parse_as(pd.Series(cells), kind, categories=categories)
    assert (parsed.wrong.sum(), parsed.unseen.sum(), parsed.gaps.sum()) == (wrong, unseen, 1)


def test_a_number_among_booleans_is_not_blamed_on_its_decimal_mark():
    with pytest.raises(InputError, match="holds booleans, but has '2' in row 3"):
        infer_schema(pd.DataFrame({"x": ["0", "1", "2"]}), Roles(types={"x": "boolean"}))


@pytest.mark.parametrize("name", ["store_id", "StoreID"])
@pytest.mark.parametrize("spell", [int, float, str, "s{}".format])
def test_an_id_that_repeats_is_a_category(name, spell):
    column = schema_of([spell(100 + n % 70) for n in range(700)], name).columns[0]
    assert (column.name, column.kind, len(column.categories)) == (name, "category", 70)


def test_common_levels_are_learned_among_many_single_ones():
    towns = [f"t{n}" for n in range(300)] + ["Paris", "Rome"] * 100
    assert {"Paris", "Rome"} < set(schema_of(towns).columns[0].categories)


def test_only_single_levels_beyond_thousands_are_pooled():
    schema = schema_of([f"a{n}" for n in range(4000)] * 5 + [f"b{n}" for n in range(2000)])
    assert len(schema.columns[0].categories) == 4000
    assert_array_equal(read(schema, ["a0", "b7", "new", None]), [0, 4000, 4000, np.nan])


def test_ids_that_never_come_back_are_set_aside_unless_trusted():
    source = pd.DataFrame(
        {"patient": [f"p{n % 100}" for n in range(500)], "age": np.ones(500).cumsum()}
    )
    target = source.assign(patient=source.patient + "x")
    schema = infer_schema(source)
    assert for_target(schema, source, target).names == ("age",)
    assert for_target(schema, source, target, trust=["patient"]).names == schema.names
    assert for_target(schema, source, source).names == schema.names


@pytest.mark.parametrize("tick", [1, 1.0, "1", True, "TRUE"])
def test_a_tick_or_blank_is_one_or_zero(tick):
    schema = schema_of([tick, None, None] * 20)
    assert read(schema, [tick, None]).tolist() == [1, 0]
    assert read(schema, [np.nan]).tolist() == [0]


@pytest.mark.parametrize("value", ["x", 5.0])
def test_any_other_single_value_differs_from_a_blank(value):
    assert np.isnan(read(schema_of([value] * 58 + [None] * 2), [value, None])).tolist() == [
        False,
        True,
    ]
    assert schema_of([value] * 60).set_aside == (("x", "constant"),)


def test_codes_with_letters_are_a_category_or_an_id():
    assert schema_of(["V10", "301.2", "302.1", "303.2"] * 25).columns[0].kind == "category"
    invoices = [f"C{n}" if n % 20 == 0 else str(n) for n in range(70_000, 70_300, 3)]
    assert schema_of(invoices).set_aside == (("x", "id-like"),)


@pytest.mark.parametrize("words", [["broken"], ["V10"], ["E01", "E01"], ["12O"]])
def test_words_among_measurements_are_an_error(words):
    with pytest.raises(InputError, match=f"'{words[0]}' in row 61"):
        schema_of([*map(str, AMOUNTS), *words])


def test_numbers_become_categories_when_the_target_has_codes():
    source = pd.DataFrame({"diag": ["428", "414", "250.8"] * 20})
    target = pd.DataFrame({"diag": ["428", "V57", "414", "V58", "428"]})
    schema = for_target(infer_schema(source), source, target)
    assert schema.encode(target).values[:, 0].tolist() == [2, 3, 1, 3, 2]
    assert schema.notes[-1].code == "numbers_as_categories"


@pytest.mark.parametrize(
    "spell",
    [
        *("{} kg".format, "{}kg".format, "{:.2f} EUR".format, "EUR {}".format, "{} °C".format),
        lambda amount: f"{amount} m²".replace(".", ","),
    ],
)
def test_amounts_with_a_unit_are_numbers(spell):
    cells = [*map(spell, AMOUNTS), None]
    schema = schema_of(cells)
    assert_allclose(read(schema, cells), [*AMOUNTS, np.nan], rtol=1e-6)
    assert read(schema, [7]).tolist() == [7]
    with pytest.raises(InputError, match=r"holds numbers in .*'3 lb'"):
        read(schema, ["3 lb"])


def test_a_few_amounts_stay_categories_and_mixed_units_are_not_added_up():
    assert schema_of(["36 months", "60 months"] * 30).columns[0].kind == "category"
    mixed = [f"{amount} {'kg' if n % 3 else 'lb'}" for n, amount in enumerate(AMOUNTS)]
    assert schema_of(mixed).names == ("other",)


@pytest.mark.parametrize(
    ("spellings", "factors"),
    [
        (["${}K", "${}M", "${}"], [1e3, 1e6, 1]),
        (["${}m", "-${}bn", "(${}m)"], [1e6, -1e9, -1e6]),
        (["{}k", "{}"], [1e3, 1]),
        (["{} million", "USD {} billion"], [1e6, 1e9]),
        (["{} Mio. €"], [1e6]),
        (["{}万", "{}亿"], [1e4, 1e8]),
        (["{} MB", "{} MB", "{} GB"], [1, 1, 1e3]),
        (["{} kg", "{} kg", "{}g"], [1, 1, 1e-3]),
        (["{} K", "{} K", "{}"], [1, 1, 1]),
        (["{}m", "{}"], [1, 1]),
    ],
)
def test_amounts_of_several_magnitudes_are_numbers(spellings, factors):
    cells = [spellings[at % len(spellings)].format(n) for at, n in enumerate(AMOUNTS)]
    cells[1] = spellings[0].format(AMOUNTS[1])
    expected = AMOUNTS * np.resize(factors, len(cells))
    expected[1] = AMOUNTS[1] * factors[0]
    assert_allclose(read(schema_of(cells), cells), expected, rtol=1e-6)


@pytest.mark.parametrize("spelling", ["wow {}{}{}", "{}{}{}", "top{}{}{}", "w{}|w{}|w{}"])
def test_short_texts_without_spaces_are_no_ids(spelling):
    signs = list("abcdefghijkl" if "|" in spelling else "😀😍🎉👍🥰👏😡👎💔🤮📦⭐")
    cells = [spelling.format(*three) for three in RANDOM.choice(signs, (300, 3))]
    assert schema_of(cells).columns[0].kind == "text"


DURATIONS = [
    lambda s: pd.to_timedelta(s, "s"),
    lambda s: pd.to_timedelta(s, "s").astype(str),
    lambda s: pd.Series([datetime.timedelta(seconds=int(n)) for n in s], dtype=object),
    lambda s: pd.Series(pd.to_timedelta(s, "s")).astype(pd.ArrowDtype(pa.duration("s"))),
    lambda s: [f"{n // 3600}:{n // 60 % 60:02}:{n % 60:02}" for n in s],
    lambda s: [f"PT{n // 3600}H{n // 60 % 60}M{n % 60}S" for n in s],
    lambda s: [f"PT{n // 60}M{n % 60}S" for n in s],
    lambda s: [f"{n // 3600}h {n // 60 % 60}m {n % 60}s" for n in s],
    lambda s: pd.to_datetime(s, unit="s").time,
    lambda s: pd.to_datetime(s, unit="s").strftime("%I:%M:%S %p"),
]


@pytest.mark.parametrize("spell", DURATIONS)
def test_durations_are_seconds_however_they_come(spell):
    schema = schema_of(spell(SECONDS))
    assert schema.columns[0].unit == "seconds"
    for other in (*DURATIONS, list):
        assert_array_equal(read(schema, other(SECONDS)), SECONDS)


def test_plain_seconds_take_a_timedelta_but_no_stray_clock():
    schema = schema_of(SECONDS)
    for spell in DURATIONS[:2]:
        assert_array_equal(read(schema, spell(SECONDS)), SECONDS)
    with pytest.raises(InputError, match="12:30"):
        read(schema, ["12:30"])


def test_two_fields_are_hours_and_minutes_unless_the_column_shows_otherwise():
    assert read(schema_of(["00:48", "22:22", "9:05"]), ["01:30"]).tolist() == [5400]
    assert read(schema_of(["59:30", "4:05", "1:02:10"]), ["01:30"]).tolist() == [90]


def test_periods_are_dates_and_categorical_codes_categories():
    months = pd.period_range("2024-01", periods=12, freq="M")
    schema = schema_of(months)
    assert schema.columns[0].kind == "date"
    assert read(schema, months[1:2]) == read(schema, ["2024-02-01"])
    assert schema_of(pd.Categorical([10, 20, 30] * 5)).columns[0].categories == ("10", "20", "30")


def test_na_and_none_are_levels_when_the_user_says_so():
    cells = ["NA", "EU", "None", None] * 5
    assert schema_of(cells).notes[0].code == "words_as_gaps"
    for schema in (schema_of(cells, not_missing=("NA", "None")), schema_of(pd.Categorical(cells))):
        assert_array_equal(read(schema, cells[:4]), [1, 0, 2, np.nan])


def test_a_dates_format_is_kept_and_a_conflict_is_named():
    schema = schema_of(["13/02/2024 10:30", "01/03/2024 08:00"])
    assert schema.columns[0].format == "%d/%m/%Y %H:%M"
    assert read(schema, ["20/02/2024 00:00"]) == read(schema, ["2024-02-20"])
    with pytest.raises(InputError, match=r"'02/25/2024' in row 2, which is month first.*day first"):
        read(schema, ["03/02/2024", "02/25/2024"])


def test_a_number_is_read_as_in_training_whatever_stands_beside_it():
    schema = schema_of(["2,5", "0,25", "1,234"])
    mixed = pd.DataFrame({"x": ["1,234", "1,000.5"], "other": 0.5})
    alone, both = schema.encode(mixed[:1]), schema.encode(mixed)
    assert alone.values[0, 0] == both.values[0, 0] == np.float32(1.234)
    assert (alone.counts.restyled, both.counts.restyled) == ({}, {"x": 1})


def polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        polars,
        lambda frame: polars(frame).lazy(),
        lambda frame: frame.to_records(index=False),
        lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_any_data_frame_is_matched_by_name(frame, convert):
    roles = Roles(label="label")
    schema = infer_schema(frame, roles)
    assert infer_schema(convert(frame), roles) == schema
    reordered = convert(frame.iloc[:, ::-1])
    assert_array_equal(schema.encode(reordered).values, schema.encode(frame).values)


def test_a_weight_is_no_feature(frame):
    assert "count" not in infer_schema(frame, Roles(weight="Count").resolve(frame)).names


def test_misspelled_labels_are_named():
    near = near_classes(["ok.", "malignent", "grade 4", "cyst"], ["ok", "malignant", "grade 3"])
    assert near == {"ok.": "ok", "malignent": "malignant"}
    assert encode_labels(["ok", "bad"], ["ok."]).notes[0].code == "labels_alike"


def test_labelled_target_rows_bring_new_levels_and_columns_that_were_constant():
    source = pd.DataFrame({"price": 0.5, "note": None, "shop": ["a", "b"] * 20, "still": 1.0})
    target = source.assign(price=AMOUNTS[:40], note=["x", "y"] * 20, shop=["c"] * 39 + ["d"])
    schema = infer_schema(source)
    assert for_target(schema, source, target, labelled=np.arange(40) < 3) == schema
    grown = for_target(schema, source, target, labelled=np.arange(40) >= 20)
    assert (grown.names, grown.set_aside) == (("price", "note", "shop"), (("still", "constant"),))
    assert grown.columns[2].categories == ("a", "b", "c")
    assert [(note.code, note.columns) for note in grown.notes] == [
        ("columns_set_aside", ("still",)),
        ("learned_from_target", ("price", "note")),
    ]
    assert_array_equal(grown.encode(source).values[0], [0.5, np.nan, 0])
