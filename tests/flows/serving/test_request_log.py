import json
import shutil

import fsspec
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.tables.names import Roles
from fewshift.tables.read import read_table
from fewshift.tables.storage import list_files
from fewshift_flows.serving import request_log
from fewshift_flows.serving.request_log import RequestLog

ROLES = Roles("label", "id", time="when")


def send(client, rows):
    return client.post("/invocations", json={"instances": rows}).json()["predictions"]


def test_every_answered_row_is_kept_with_its_answer(client_of, model, rows, tmp_path):
    client, features = client_of(model, ROLES, RequestLog(str(tmp_path))), list("abcde")
    dated = rows.drop(columns="label").assign(when="2024-05-01T10:00:00Z")
    answers = send(client, dated[:10].rename(columns=str.upper).to_dict("records"))
    csv = {"content": dated[10:20].to_csv(index=False), "headers": {"Content-Type": "text/csv"}}
    answers += client.post("/invocations", **csv).json()["predictions"]
    answers += send(client, rows[20:][features].to_numpy().tolist())
    assert client.post("/invocations", json={"instances": [{"b": 1}]}).status_code == 400

    (file,) = list_files(tmp_path)
    logged = pd.DataFrame(map(json.loads, file.read_text().splitlines()))
    pd.testing.assert_frame_equal(logged[features], rows[features])
    assert logged[[*answers[0]]].to_dict("records") == answers
    assert logged["id"][:20].tolist() == rows["id"][:20].tolist() and logged["id"].is_unique
    assert logged["when"][20:].equals(logged["scored_at"][20:])
    assert set(logged["model_version"]) == {3}
    assert read_table(tmp_path, roles=ROLES).frame["when"].notna().all()


def test_a_job_that_watches_the_log_does_not_learn_from_the_answers(
    client_of, model, rows, tmp_path
):
    client = client_of(model, log=RequestLog(str(tmp_path)))
    client.post("/invocations?reasons=1", json={"instances": rows[:9].to_dict("records")})
    job = Job(name="m", watch=str(tmp_path), label="label", id="id", settle_seconds=0)
    (part,) = ingest(job).watch
    assert sorted(part.frame.columns) == sorted(rows.columns)
    assert part.frame["id"].tolist() == rows["id"][:9].tolist()


def test_a_log_that_fails_costs_no_answer_and_says_so(client_of, model, rows, tmp_path):
    client = client_of(model, log=RequestLog(str(folder := tmp_path / "log")))
    shutil.rmtree(folder)
    folder.touch()
    with pytest.raises(InputError, match="Name a folder"):
        RequestLog(str(folder))
    assert len(send(client, rows.to_dict("records"))) == 30
    assert "cannot be logged" in client.get("/health").json()["problem"]
    assert "fewshift_unlogged_rows 30.0" in client.get("/metrics").text
    folder.unlink()
    send(client, rows.to_dict("records"))
    assert client.get("/health").json()["problem"] is None


def test_object_storage_gets_each_line_once_in_bounded_files(monkeypatch, tmp_path):
    monkeypatch.setattr(request_log, "_FILE_BYTES", 30)
    log = RequestLog(folder := f"memory://{tmp_path.name}/")
    for number in range(10):
        log.add(b'{"n": %d}\n' % number)
        if number % 4 == 1:
            log.upload()
    assert read_table(folder).frame["n"].tolist() == list(range(10))
    assert len(list_files(folder)) == 4 and len(log._contents) == 1
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)
