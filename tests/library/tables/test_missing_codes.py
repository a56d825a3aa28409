import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.schema import Schema


def levels(code=None, seed=0, rows=200):
    """Readings near 1, with the code in every tenth row."""
    values = np.random.default_rng(seed).normal(1, 1.5, rows).round(2)
    if code is not None:
        values[::10] = code
    return pd.DataFrame({"level": values, "other": np.linspace(0, 1, rows)})


def gaps(schema, rows):
    return np.flatnonzero(np.isnan(schema.encode(rows).values[:, 0])).tolist()


EVERY_TENTH = list(range(0, 200, 10))
ROUTES = [
    lambda f: f,
    lambda f: f.astype(str),
    lambda f: f.astype("float32"),
    lambda f: f.to_numpy(),
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("code", [-999, 9999, -99.9, 99, -32768])
def test_a_code_is_a_gap_wherever_it_first_appears(code, route):
    clean, coded = route(levels()), route(levels(code, seed=1))
    plain = infer_schema(clean)
    in_source, in_target = infer_schema(coded), for_target(plain, clean, coded)
    for note in (in_source.notes[0], in_target.notes[0]):
        assert note.code == "missing_code_found"
        assert f"[{code}]" in note.advice
    for schema in (plain, in_source, in_target):
        stored = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
        assert stored == schema
        assert gaps(stored, coded) == EVERY_TENTH
        assert gaps(stored, coded[:1]) == [0]
        counts = stored.encode(coded).counts
        assert (counts.codes, counts.gaps) == ({(stored.names[0], str(code)): 20}, {})


@pytest.mark.parametrize(
    "values",
    [
        [*range(1, 1200), *[999] * 300],  # a popular price
        [*range(18, 91), 99],  # an age
        [*range(-120, 50)],
        [-1] * 6 + [0] * 8 + [*range(1, 20)] * 5,  # degrees
        [-1, 0, 1, 2] * 50,
        [*range(1001, 1030), 999] * 6,  # hectopascals
    ],
)
def test_real_values_stay(values):
    rows = pd.DataFrame({"value": np.array(values, float)})
    schema = infer_schema(rows)
    assert not schema.notes
    assert not gaps(for_target(schema, rows, rows), rows)


@pytest.mark.parametrize(
    ("values", "code"),
    [(np.arange(0, 400), -1), (np.arange(-5000, 5000, 7), -999), (np.arange(0, 2e5, 500), -999)],
)
def test_a_heap_is_a_code_even_near_the_other_values(values, code):
    rows = pd.DataFrame({"value": np.concatenate([values, [code] * 60]).astype(float)})
    assert infer_schema(rows).columns[0].missing == (code,)


def test_a_meaningful_code_is_never_merged_with_real_gaps():
    rows = levels(999)
    rows.loc[[1, 2], "level"] = np.nan
    schema = infer_schema(rows)
    assert gaps(schema, rows) == [1, 2]
    assert schema.notes[0].code == "code_kept_as_value"
    assert gaps(for_target(schema, rows, levels(999)), rows) == [1, 2]


def test_the_user_can_say_that_a_code_is_real():
    rows = levels(-999)
    rows.attrs["not_missing"] = ("-999",)
    assert not gaps(infer_schema(rows), rows)
    clean = levels()
    clean.attrs = rows.attrs
    assert not gaps(infer_schema(clean), rows)


def test_values_that_the_target_has_grown_to_are_not_codes():
    source, target = levels(), levels(seed=1) * 300
    late = pd.DataFrame({"level": [999.0], "other": [0.5]})
    assert gaps(infer_schema(source), late) == [0]
    assert not gaps(for_target(infer_schema(source), source, target), late)


def test_format_1_reads_codes_as_numbers_and_fingerprints_agree():
    rows = levels(-999)
    new = infer_schema(rows)
    columns = [{"name": name, "kind": "number"} for name in rows]
    old = Schema.from_dict(new.to_dict() | {"format": 1, "columns": columns})
    assert_array_equal(old.encode(rows).values, rows.to_numpy(np.float32))
    assert_array_equal(old.fingerprints(rows), new.fingerprints(rows))
