import gzip
import io
import json
import os
import random
import re
import tempfile
import tracemalloc
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.model.storage import Predictor
from fewshift.pyfunc import answer
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_table
from fewshift.tables.row_ids import audit_marks, plain_ids
from fewshift_flows.serving import app
from fewshift_flows.serving.protocol import CSV, FORMS, JSON, PARQUET, LoadedVersion

from ..conftest import table
from .conftest import fitted

ROW = dict.fromkeys("abcde", 0.5)


def post(client, body, media_type=CSV, query=""):
    return client.post(f"/invocations{query}", content=body, headers={"Content-Type": media_type})


def records(client, *rows):
    return client.post("/invocations", json={"dataframe_records": list(rows)}).json()


def test_every_form_of_the_protocol_gives_the_same_answers_with_the_ids(client, model, rows):
    expected = pd.concat([rows["id"], answer(model, rows).table], axis=1).to_dict("records")
    for response in (
        client.post("/invocations", json={"dataframe_split": rows.to_dict("split")}),
        client.post("/invocations", json={"dataframe_records": rows.to_dict("records")}),
        client.post("/invocations", json={"instances": rows.to_dict("records")}),
        client.post("/invocations", json={"inputs": rows.to_dict("list")}),
        post(client, rows.to_csv(index=False)),
        post(client, rows.to_parquet(), PARQUET),
    ):
        assert (response.json()["version"], response.headers["X-Model-Version"]) == (3, "3")
        assert response.json()["predictions"] == expected
    unnamed = client.post("/invocations", json={"inputs": rows[list("abcde")].to_numpy().tolist()})
    assert unnamed.json()["predictions"] == answer(model, rows).table.to_dict("records")


def test_an_id_comes_back_as_it_was_sent(client):
    ids = [7, None, 2**60 + 1, "007"]
    for sent in (ids, ids[:1], ids[:3]):
        body = records(client, *({"ID": id, **ROW} for id in sent))
        assert [repr(row["id"]) for row in body["predictions"]] == list(map(repr, sent))


def test_gaps_and_extra_columns_are_answered_with_a_warning(client):
    body = records(client, {"e": None, "d": 0, "c": "0.5", "b": 3, "a": 3, "extra": "x"})
    assert body["predictions"][0]["prediction"] == "ill"
    assert "1 extra column" in " ".join(body["warnings"])


def test_a_row_of_gaps_keeps_its_place(client):
    expected = records(client, ROW, {}, ROW)["predictions"]
    assert len(expected) == 3 and expected[0] == expected[2] != expected[1]
    frame = pd.DataFrame([ROW, {}, ROW])
    for body, kind in ((frame.to_csv(index=False), CSV), (frame.to_parquet(), PARQUET)):
        assert post(client, body, kind).json()["predictions"] == expected


def test_one_far_value_gets_a_warning_that_names_its_column(client):
    assert records(client, ROW | {"a": 8})["warnings"] == []
    (warning,) = records(client, ROW | {"a": 250})["warnings"]
    assert re.match(r"Column 'a' has 1 value far outside .*: 250, where it knows -\d", warning)


def test_durations_in_milliseconds_get_a_warning_with_the_factor(client_of):
    frame = table().assign(a=lambda rows: pd.to_timedelta(3000 + 300 * rows["a"], "s"))
    client = client_of(fitted(frame, reserved=("id",)))
    seconds = frame.assign(a=frame["a"].dt.total_seconds())
    assert records(client, *seconds.to_dict("records"))["warnings"] == []
    for count in (1, 120):
        sent = seconds.assign(a=seconds["a"] * 1000)[:count].to_dict("records")
        assert re.search("'a' .* 1,000 times .* milli", records(client, *sent)["warnings"][0])


def test_nested_json_is_answered_as_its_file_is(client_of, tmp_path):
    nested = [
        {"trip": {"km": a, "leg": {"no": c}}, "b": b, "tags": ["x", "z"][: 1 + (a > 1)], "label": y}
        for a, b, c, y in table()[["a", "b", "c", "label"]].to_numpy().tolist()
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, nested)))
    frame = read_table(tmp_path / "t.jsonl").frame
    model = fitted(frame)
    client, expected = client_of(model), answer(model, frame).table.to_dict("records")
    assert records(client, *nested)["predictions"] == expected
    split = {"dataframe_split": pd.DataFrame(nested).to_dict("split")}
    assert client.post("/invocations", json=split).json()["predictions"] == expected
    one = client.post("/invocations", json={"inputs": nested[0] | {"meta": {"from": "app"}}}).json()
    assert one["predictions"] == [pytest.approx(expected[0])]
    assert "'trip.km'" in records(client, nested[0] | {"trip": None})["warnings"][-1]


def test_the_jobs_spelling_of_a_gap_holds_in_json(client_of, model):
    client = client_of(model, missing=("unknown", -7))
    spelled = records(client, ROW | {"a": "unknown"}, ROW | {"a": -7})["predictions"]
    assert spelled == records(client, *[ROW | {"a": None}] * 2)["predictions"]


def test_records_with_keys_of_their_own_cost_what_their_body_does(client):
    rows = [{f"key{n}": {f"inner{n}": 1}, **ROW} for n in range(2000)]
    tracemalloc.start()
    body = records(client, *rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(body["predictions"]) == 2000 and "more keys ignored" in body["warnings"][-1]
    assert peak < 100 * len(json.dumps(rows))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "not valid JSON"),
        (b"[1]", "exactly one of"),
        (b'{"instances": [{"id": %b1%b}]}' % (b"[" * 600, b"]" * 600), "603 deep.*limit is 64"),
        (b'{"inputs": 3}', "not a table"),
        (b'{"inputs": [[1, 2]]}', "need 5 values.*have 2"),
        (b'{"inputs": {"a": [1, 2], "b": [1]}}', "differ in length"),
        (b'{"instances": [{"b": 1}]}', "'a'"),
        (b'{"instances": [{"id": 1}]}', "'a'"),
        (b'{"dataframe_split": {"columns": "ab", "data": [[1, 2]]}}', "list of names"),
        (b'{"dataframe_split": {"columns": ["a", "b"], "data": [[1]]}}', "row 1 has 1 values"),
        (b'{"instances": [{"a": "high", "b": 1, "c": 1, "d": 1, "e": 1}]}', "'high'"),
        (b'{"instances": [{"a": 1%s, "b": 1}]}' % (b"0" * 400), "vast number"),
        (b'{"instances": [{"a": [1], "b": 1, "c": 1, "d": 1, "e": 1}]}', "'a'"),
        (b'{"instances": [{"a": {"x": 1}, "b": 1, "c": 1, "d": 1, "e": 1}]}', "'a'"),
    ],
)
def test_a_bad_request_gets_a_400_that_names_the_cause(client, body, message):
    response = post(client, body, JSON)
    assert response.status_code == 400
    assert re.search(message, response.json()["message"])


def test_any_json_gets_an_answer_or_a_400(model):
    def value(depth):
        kind = draw.choice([list, dict, None, None]) if depth else None
        items = [value(depth - 1) for _ in range(draw.randint(0, 3) * bool(kind))]
        if kind is dict:
            return {
                draw.choice([*ROW, "id", "when", "data", "columns", ""]): item for item in items
            }
        return (
            items if kind else draw.choice([None, True, 0.5, 7, 10**30, 1e999, "a", "", "\ud800"])
        )

    roles = Roles("label", "id", time="when")
    loaded = LoadedVersion("m", 3, Predictor(model, roles, ReadOptions(), audit=0.5), logs=True)
    for seed in range(60 * int(os.environ.get("FUZZ_ROUNDS", "1"))):
        draw = random.Random(seed)
        row = ROW | {draw.choice([*ROW, "id", "when"]): value(2)}
        split = {"columns": [*row], "data": [[*row.values()]]}
        body = {draw.choice(FORMS): draw.choice([value(3), row, [row, ROW], split])}
        body |= draw.choice([{}, {}, {"params": {"reasons": value(1)}}])
        with suppress(InputError):
            json.loads(loaded.reply(json.dumps(body).encode(), JSON, None).body)


def test_a_log_keeps_the_audits_marks(model, rows):
    predictor = Predictor(model, Roles("label", "id"), ReadOptions(), audit=0.5)
    reply = LoadedVersion("m", 3, predictor, logs=True).reply(rows.to_csv().encode(), CSV, None)
    said = pd.DataFrame(json.loads(reply.body)["predictions"])
    logged = pd.read_json(io.BytesIO(reply.logged), lines=True)
    flagged = (said["prediction"] == model.classes[model.positive]).to_numpy()
    expected = audit_marks(plain_ids(rows["id"]), flagged, 0.5)
    assert expected.any() and said["audit"].tolist() == logged["audit"].tolist() == list(expected)


def test_a_zip_packed_with_deflate64_is_refused(client, rows, tmp_path):
    rows.to_csv(tmp_path / "rows.zip", index=False)
    packed = bytearray((tmp_path / "rows.zip").read_bytes())
    packed[8] = packed[packed.rindex(b"PK\1\2") + 10] = 9
    response = post(client, bytes(packed))
    assert response.status_code == 400 and "Unpack it" in response.json()["message"]


def test_an_unknown_content_type_gets_a_415(client):
    assert client.post("/invocations", data={"a": "1"}).status_code == 415


def test_a_body_over_the_limit_gets_a_413(client, monkeypatch):
    monkeypatch.setattr(app, "LARGEST_REQUEST", 100)
    assert post(client, b"a,b,c,d,e\n" + b"1,2,3,4,5\n" * 10).status_code == 413


@pytest.mark.slow
def test_the_limit_applies_to_what_is_unpacked(client):
    packed = gzip.compress(b"a,b,c,d,e\n") + gzip.compress(b"1,2,3,4,5\n" * 100_000) * 201
    zeros = io.BytesIO()
    parquet.write_table(pa.table(dict.fromkeys("abcde", pa.nulls(5_100_000))), zeros)
    for body, kind in ((packed, CSV), (zeros.getvalue(), PARQUET)):
        response = post(client, body, kind)
        assert len(body) < 1_000_000 and response.status_code == 413
        assert "unpacks to over 200,000,000 bytes" in response.json()["message"]


@pytest.mark.slow
def test_large_requests_get_the_same_answers_and_errors(client, rows, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    small = post(client, rows.to_csv(index=False)).json()["predictions"]
    long = pd.concat([rows] * 200).to_csv(index=False).encode()
    padded = json.dumps({"dataframe_records": rows.to_dict("records")}) + " " * 5_000_000
    assert post(client, gzip.compress(long)).json()["predictions"] == small * 200
    assert post(client, padded, JSON).json()["predictions"] == small
    assert "not valid JSON" in post(client, padded + "x", JSON).json()["message"]
    assert not list(tmp_path.iterdir())


def test_reasons_are_given_on_request(client, model, rows):
    rows = rows[list("abcde")][:3]
    expected = answer(model, rows, reasons=2).table.to_dict("records")
    assert "reason_2_effect" in expected[0]
    body = {"dataframe_records": rows.to_dict("records"), "params": {"reasons": 2}}
    assert client.post("/invocations", json=body).json()["predictions"] == expected
    text = rows.to_csv(index=False)
    assert post(client, text, query="?reasons=2").json()["predictions"] == expected
    for wrong in ("-1", "many", "1.5"):
        assert "whole number" in post(client, text, query=f"?reasons={wrong}").json()["message"]


def test_metrics_count_requests_answers_and_warnings(client_of, model):
    client = client_of(model)
    records(client, ROW | {"a": 3, "b": 3}, ROW, ROW | {"c": None})
    records(client, {"a": 1})
    families = text_string_to_metric_families(client.get("/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert found["fewshift_requests_total", "200"] == found["fewshift_requests_total", "400"] == 1
    assert found["fewshift_predictions_total", "ill", "3"] == 1
    assert found["fewshift_predictions_total", "well", "3"] == 2
    assert found["fewshift_warned_requests_total", "3"] == 1
    assert (found["fewshift_request_seconds_count",], found["fewshift_model_version", "m"]) == (
        2,
        3,
    )


def test_the_openapi_description_fits_real_requests_and_answers(client, rows):
    from jsonschema import Draft202012Validator

    document = client.get("/openapi.json").json()
    route = document["paths"]["/invocations"]["post"]

    def fits(value, part):
        schema = part["content"][JSON]["schema"] | {"components": document["components"]}
        return Draft202012Validator(schema).is_valid(value)

    good, bad = ({"dataframe_records": given} for given in (rows.to_dict("records"), [{"b": 1}]))
    assert fits(good, route["requestBody"]) and not fits(bad, route["requestBody"])
    for body, status in ((good, "200"), (bad, "400")):
        assert fits(client.post("/invocations", json=body).json(), route["responses"][status])
    assert all(client.get(path).status_code in (200, 405) for path in document["paths"])
