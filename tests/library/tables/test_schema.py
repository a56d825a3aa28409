import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fewshift.errors import InputError
from fewshift.tables.frames import sparse_frame
from fewshift.tables.inference import infer_schema, with_label_notes
from fewshift.tables.names import Roles, find_column
from fewshift.tables.schema import CellCounts, Schema

ROLES = Roles(label="label")


def test_kinds_and_features(frame):
    schema = infer_schema(frame, ROLES)
    kinds = [column.kind for column in schema.columns]
    assert kinds == ["number", "number", "boolean", "category", "date", "number"]
    assert schema.names == tuple(frame.columns[:-1])
    assert schema.columns[3].categories == ("north", "south", "東京")
    values = schema.encode(frame).values
    assert values.dtype == np.float32
    assert np.flatnonzero(np.isnan(values[3])).tolist() == [1, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: pd.read_csv(io.StringIO(f.to_csv())),
        lambda f: pd.DataFrame(json.loads(f.to_json(orient="records", date_format="iso"))),
        lambda f: f.assign(seen=(f.seen - pd.Timestamp(0)) / pd.Timedelta("1ms")),
        lambda f: f.assign(seen=(f.seen - pd.Timestamp("1899-12-30")).dt.days),
        lambda f: f.assign(seen=f.seen.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        lambda f: f.assign(site=f.site.str.upper().astype("category"), smoker=f.smoker * 1),
        lambda f: f.astype(str),
        lambda f: f.astype(object),
        lambda f: f.convert_dtypes(),
        lambda f: f.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}"),
        lambda f: f.drop(columns="label").to_numpy(),
    ],
)
def test_every_route_gives_the_same_features_and_fingerprints(frame, convert):
    schema = infer_schema(frame, ROLES)
    assert_array_equal(schema.encode(convert(frame)).values, schema.encode(frame).values)
    assert_array_equal(schema.fingerprints(convert(frame)), schema.fingerprints(frame))


def test_a_row_is_encoded_alike_alone_and_in_a_batch(frame):
    schema = infer_schema(frame, ROLES)
    records = json.loads(frame[:10].to_json(orient="records", date_format="iso"))
    alone = [schema.encode(pd.DataFrame([record])).values[0] for record in records]
    assert_array_equal(alone, schema.encode(frame).values[:10])


def test_epoch_times_keep_their_seconds(frame):
    values = infer_schema(frame, ROLES).encode(frame).values[:, -1]
    assert_array_equal(np.diff(values), np.diff(frame.epoch))


def test_it_survives_json_and_refuses_a_newer_format(frame):
    schema = infer_schema(frame, ROLES)
    stored = json.loads(json.dumps(schema.to_dict()))
    assert Schema.from_dict(stored) == schema
    with pytest.raises(InputError, match="Upgrade"):
        Schema.from_dict(stored | {"format": stored["format"] + 1})


def test_format_1_keeps_its_meaning():
    columns = [
        {"name": "n", "kind": "number", "offset": 1000.0, "style": "1.234,5"},
        {"name": "d", "kind": "date", "offset": 1706745600.0, "style": "dmy"},
        {"name": "c", "kind": "category", "categories": ["A"], "rare": ["b"]},
    ]
    stored = {"format": 1, "columns": columns, "inputs": ["n", "d", "c"], "set_aside": []}
    schema = Schema.from_dict(stored | {"reserved": [], "named": True, "sparse": False})
    row = pd.DataFrame({"n": ["1.001,5"], "d": ["01/02/2024 00:01"], "c": ["B"]})
    assert schema.encode(row).values.tolist() == [[1.5, 60, 1]]


def test_useless_columns_are_set_aside_and_not_needed_later(frame):
    rows = np.arange(len(frame))
    extra = frame.assign(
        patient_id=rows * 7 + 1000,
        row_number=rows,
        code=[f"A-{row}" for row in rows],
        page=[f"https://example.org/seen-again/{row}" for row in rows],
        unit="mm",
        blank=np.nan,
    )
    schema = infer_schema(extra, ROLES)
    assert dict(schema.set_aside) == {
        **dict.fromkeys(["patient_id", "row_number", "code", "page"], "id-like"),
        "unit": "constant",
        "blank": "empty",
    }
    assert {name for note in schema.notes for name in note.columns} == set(dict(schema.set_aside))
    assert schema.encode(frame).values.shape == (120, 8)
    kept = infer_schema(extra, Roles(label="label", types={"Patient_ID": "number"}))
    assert "patient_id" in kept.names


def test_a_stray_word_is_an_error_with_its_row(frame):
    dirty = frame.astype({"count": object})
    dirty.loc[16, "count"] = "three"
    for call in (infer_schema, infer_schema(frame, ROLES).encode):
        with pytest.raises(InputError, match=r"'count'.*'three' in row 17"):
            call(dirty)
    assert infer_schema(dirty, Roles(types={"count": "category"})).columns[1].kind == "category"


def test_categories_that_are_mostly_digits_are_no_numbers_with_slips():
    doors = pd.DataFrame({"doors": ["2", "3", "4", "5more"] * 30})
    assert infer_schema(doors).columns[0].kind == "category"


def test_hundreds_of_categories_are_one_feature():
    towns = pd.DataFrame({"town": [f"t{n % 300}" for n in range(1000)]})
    schema = infer_schema(towns)
    encoded = schema.encode(towns)
    assert encoded.values.shape == (1000, 1)
    assert [schema.columns[0].categories[int(code)] for code in encoded.values[:, 0]] == [
        *towns.town
    ]
    assert encoded.counts == CellCounts(1000)


@pytest.mark.parametrize("positives", [0.5, 0.05])
def test_a_column_that_gives_the_label_away(positives):
    random = np.random.default_rng(101)
    labels = (random.random(600) < positives).astype(int)
    honest = pd.DataFrame(random.normal(size=(600, 200))).add_prefix("f")
    honest = honest.assign(strong=2 * labels + random.normal(size=600), coin=honest.f0 > 0)
    assert not infer_schema(honest, labels=labels).notes
    leaky = honest.assign(
        refund=labels * (1 + random.random(600)),
        outcome=np.where(labels, "lost", random.choice(["kept", "won"], 600)),
    )
    (note,) = infer_schema(leaky, labels=labels).notes
    assert (note.code, note.columns) == ("label_leak", ("refund", "outcome"))
    assert with_label_notes(infer_schema(leaky), leaky, Roles(), labels).notes == (note,)


def test_what_differs_at_prediction_is_counted(frame):
    schema = infer_schema(frame, ROLES)
    batch = frame[10:20].iloc[:, ::-1].assign(extra=1, epoch=None, selection_weight=1)
    batch.loc[10:11, "site"] = "west"
    batch.loc[12, ["count", "Größe (µm)"]] = [np.nan, np.inf]
    encoded = schema.encode(batch)
    counts = encoded.counts
    assert (counts.extra, len(counts.moved)) == (("extra",), 6)
    assert (counts.gaps, counts.infinite) == ({"count": 1, "epoch": 10}, {"Größe (µm)": 1})
    assert (counts.unseen, counts.examples) == ({"site": 2}, {"site": ("west",)})
    assert encoded.values[0, 3] == 3
    assert not np.isinf(encoded.values).any()


def test_a_missing_column_is_an_error_only_if_needed(frame):
    schema = infer_schema(frame, ROLES)
    renamed = frame.rename(columns={"smoker": "smokr"}).assign(count="broken")
    with pytest.raises(InputError, match=r"'smoker'.*Did you mean 'smokr'"):
        schema.encode(renamed)
    values = schema.encode(renamed, needed=["site"]).values
    assert np.isnan(values[:, 1:3]).all()
    assert_array_equal(values[:, 3:], schema.encode(frame).values[:, 3:])


def test_the_label_does_not_stand_in_for_a_feature_in_another_case():
    frame = pd.DataFrame({"X": [1.0, 2.0], "Y": [3.0, 4.0], "y": [0, 1]})
    schema = infer_schema(frame, Roles(label="y"))
    assert schema.names == ("X", "Y")
    with pytest.raises(InputError, match="'Y'"):
        schema.encode(frame.drop(columns="Y"))


def test_arrays_and_sparse_matrices():
    matrix = sparse.random(40, 12, 0.2, format="coo", random_state=100)
    schema = infer_schema(matrix)
    dense = matrix.toarray().astype(np.float32)
    for rows in (matrix, sparse_frame(matrix)):
        values = schema.encode(rows).values
        assert (values.format, values.dtype) == ("csr", np.float32)
        assert_array_equal(values.toarray(), dense)
        assert_array_equal(schema.fingerprints(rows), schema.fingerprints(dense))
    assert schema.encode(sparse_frame(matrix.tocsr()[:, :5])).values.shape == (40, 12)
    with pytest.raises(InputError, match="has 5 features"):
        schema.encode(dense[:, :5])


def test_names_match_loosely_only_where_that_is_unambiguous():
    frame = pd.DataFrame(columns=["Class ", "ph", "pH"])
    assert find_column(frame, "class") == "Class "
    assert find_column(frame, "pH") == "pH"
    with pytest.raises(InputError, match="'ph' or 'pH'"):
        find_column(frame, "PH")
    with pytest.raises(InputError, match=r"'clas' in a\.csv. Did you mean 'Class '"):
        Roles(ignore=("clas",)).resolve(frame, "a.csv")
    assert Roles(label="CLASS").resolve(frame).label == "Class "


def test_the_counts_of_batches_add_up_to_those_of_the_table(frame):
    schema = infer_schema(frame, ROLES)
    table = frame.assign(extra=1, epoch=None).astype({"smoker": object})
    table.loc[:59, "count"], table.loc[[5, 70], ["site", "smoker"]] = np.nan, "other"
    added = schema.encode(table[:60]).counts + schema.encode(table[60:]).counts
    assert added == schema.encode(table).counts
    assert added.gaps == {"count": 60, "site": 2, "seen": 2, "epoch": 120}
    assert added.unseen == {"site": 2, "smoker": 2}
