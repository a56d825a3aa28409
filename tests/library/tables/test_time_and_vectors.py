import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.read import read_bytes
from fewshift.tables.schema import Schema

RANDOM = np.random.default_rng(100)
VECTORS = RANDOM.normal(size=(40, 3)).astype(np.float32)


def payments(start, rows=300, days=40):
    at = pd.Timestamp(start) + pd.to_timedelta(RANDOM.integers(0, days * 1_440, rows), "min")
    return pd.DataFrame({"at": at, "amount": RANDOM.normal(size=rows)})


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("h", 30, ()),
        ("h", 100, ("hour",)),
        ("D", 30, ("weekday",)),
        ("7D", 200, ("season",)),
        ("MS", 12, ()),
        ("MS", 24, ("season",)),
        ("YS", 30, ()),
        ("17h", 1_000, ("hour", "weekday", "season")),
    ],
)
def test_a_date_gives_the_cycles_that_its_rows_go_round(step, count, cycles):
    moments = pd.date_range("2021-01-01", periods=count, freq=step, tz="Europe/Oslo")
    schema = infer_schema(pd.DataFrame({"at": moments}))
    assert schema.columns[0].cycles == cycles
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema


def test_a_date_that_runs_on_keeps_its_cycles_in_any_zone():
    source = payments("2024-01-01")
    schema = for_target(infer_schema(source), source, payments("2024-03-01"))
    assert schema.feature_names[:2] == ("at (hour, sine)", "at (hour, cosine)")
    same = ["2024-03-04 06:00", "2024-03-03T22:00:00-08:00", "2031-03-03 15:00+09:00", None]
    values = schema.encode(pd.DataFrame({"at": same, "amount": 0.0})).values
    assert_allclose(values[0, :2], [1, 0], atol=1e-6)
    assert_array_equal(values[1:3], values[[0, 0]])
    assert np.isnan(values[3, :4]).all()
    zoned = source.assign(at=source["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"))
    assert_array_equal(schema.encode(zoned).values, schema.encode(source).values)
    exported_again = source.assign(at=source["at"] + pd.Timedelta(hours=30))
    assert_array_equal(schema.fingerprints(exported_again), schema.fingerprints(source))


def test_the_time_column_gives_its_cycles_on_request_and_says_when_that_would_pay():
    rows = payments("2024-01-01")
    by_night, by_chance = (rows["at"].dt.hour < 6).astype(int), RANDOM.integers(0, 2, len(rows))
    schema = infer_schema(rows, Roles(time="at"), by_night)
    assert schema.names == ("amount",)
    assert (schema.notes[0].code, schema.notes[0].columns) == ("label_cycle", ("at",))
    assert "the hour of" in schema.notes[0].text
    assert not infer_schema(rows, Roles(time="at"), by_chance).notes
    asked = infer_schema(rows, Roles(time="at", types={"at": "date"}))
    assert asked.columns[0].description == "date, only its hour, weekday"


def parquet(cells):
    return read_bytes(pd.DataFrame({"v": cells}).to_parquet()).frame


def json_lines(cells):
    return read_bytes(pd.DataFrame({"v": cells}).to_json(orient="records", lines=True)).frame


def csv(cells):
    return read_bytes(pd.DataFrame({"v": cells, "x": 1}).to_csv(index=False)).frame[["v"]]


FORMS = [
    parquet,
    json_lines,
    csv,
    lambda cells: pd.DataFrame({"v": cells}),
    lambda cells: pa.table({"v": cells}).to_pandas(types_mapper=pd.ArrowDtype),
    lambda cells: pd.DataFrame([{"v": c if c is None else c.tolist()} for c in cells]),
]


@pytest.mark.parametrize("form", FORMS)
def test_lists_of_one_length_give_a_feature_for_each_place(form):
    holed = np.array([1, np.nan, 2], np.float32)
    rows = form([*VECTORS, None, holed])
    schema = infer_schema(rows)
    assert schema.feature_names == ("v[0]", "v[1]", "v[2]")
    assert_allclose(schema.encode(rows).values, [*VECTORS, [np.nan] * 3, holed], rtol=1e-5)
    assert len(set(schema.fingerprints(rows))) == len(rows)
    message = "lists of 3 numbers, but has one of 2 in row 41"
    for read in (schema.encode, infer_schema):
        with pytest.raises(InputError, match=message):
            read(form([*VECTORS, holed[[0, 2]]]))


def test_other_lists_are_categories_whether_they_come_as_lists_or_as_json():
    cells = [["x"], ["x", "y"], [1, 2], [3]] * 10
    file = json_lines(cells)
    for schema in (infer_schema(file), infer_schema(pd.DataFrame({"v": cells}))):
        values = schema.encode(file).values
        assert len(set(values[:, 0])) == 4
        assert_array_equal(schema.encode(pd.DataFrame({"v": cells})).values, values)


@pytest.mark.slow
def test_a_model_learns_from_both_and_explains_by_column():
    def draw(start, days):
        rows, vectors = payments(start, days=days), RANDOM.normal(size=(300, 3))
        labels = (rows["at"].dt.hour < 6) | (vectors[:, 2] > 1)
        return rows.assign(v=list(vectors)), labels

    (source, labels), (target, _), (later, truth) = map(draw, ["2023", "2024", "2025"], [40, 1, 40])
    model = FewShiftClassifier().fit(source, labels, X_target=target)
    assert roc_auc_score(truth, model.predict_proba(later)[:, 1]) > 0.95
    effects = model.explain(later)
    chance = model.predict_proba(later)[:, 1]
    assert np.corrcoef(effects.sum(axis=1), np.log(chance / (1 - chance)))[0, 1] > 0.999
    sizes = effects.abs().mean()
    assert min(sizes["at"], sizes["v"]) > 3 * sizes["amount"]
    assert not model.dropped_features_
