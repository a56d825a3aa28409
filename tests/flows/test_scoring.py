"""The scoring flow. tests/library/scoring has each kind of input and output."""

import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from fewshift.registry.runs import last_run
from fewshift.registry.store import scoring_experiment


@pytest.fixture
def webhook():
    """The address of a server on loopback, and the bodies that it was sent."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def test_from_a_database_to_a_database_with_an_outage_and_late_labels(
    trained, webhook, monkeypatch
):
    monkeypatch.setenv("DB", f"sqlite:///{trained.root / 'rows.db'}")
    rows = trained.table(60, seed=5, drifted=True, first_id=5000).astype({"b": object})
    rows["a"], rows.loc[3, "b"] = None, "lost"
    job = trained.job(
        watch={"url_env": "DB", "query": "select * from rows"},
        labels={"url_env": "DB", "query": "select * from outcomes"},
        id="id",
        score={"output": {"url_env": "DB", "table": "answers"}},
        webhook=webhook[0],
    )
    training = last_run(trained.store, "m").info.run_id
    with closing(sqlite3.connect(trained.root / "rows.db")) as database:
        rows.drop(columns="label").to_sql("rows", database, index=False)
        rows[["id", "label"]][:0].to_sql("outcomes", database, index=False)
        first = trained.json("score", job)
        assert (first["scored"], first["version"], first["set_aside"]) == (59, 3, 1)
        alerts = [found for found in first["findings"] if found["severity"] == "alert"]
        assert (alerts[0]["code"], alerts[0]["columns"]) == ("outage_gaps", ["a"])
        assert alerts[-1]["code"] == "set_aside" and "'lost'" in first["alerts"][-1]
        assert "005003" in (trained.root / "reports/m/set_aside.csv").read_text()

        rows[["id", "label"]].to_sql("outcomes", database, index=False, if_exists="append")
        again = trained.run("score", job)
        assert "no new row" in again.stdout and "Warning: Set aside 1" in again.stderr
        answers = pd.read_sql("select * from answers", database)
    assert answers["id"].tolist() == rows["id"].drop(3).tolist()
    assert [(body["event"], body["alerts"]) for body in webhook[1]] == [
        ("scoring_alert", first["alerts"])
    ]
    assert last_run(trained.store, "m").info.run_id == training
    assert last_run(trained.store, scoring_experiment("m")).data.metrics["served_labelled"] == 59
    status = trained.run("status", "m").stdout
    assert "59 answers, 59 of them with a label" in status and "'a' is empty" in status
    query = ["--url-env", "DB", "select * from rows where b != 'lost'", "--out"]
    assert trained.json("predict", "m", *query, trained.root / "out.csv")["rows"] == 59
    inline = "{url_env: DB, query: \"select * from rows where b != 'lost'\"}"
    assert trained.json("suggest", "m", inline, "--out", trained.root / "s.csv")["rows"] == 50
    assert "--url-env" in trained.run("check", "m", "select * from rows", status=2).stderr


def test_dask_workers_write_the_parts_of_a_folder(trained):
    distributed = pytest.importorskip("distributed")
    for number in range(2):
        trained.save(trained.table(30, first_id=5000 + 20 * number), f"in/{number}.parquet")
    job = trained.job(watch="in", id="id", score={"output": "answers"})
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        summary = trained.json("score", job, "--dask", cluster.scheduler_address)
    answers = pd.read_parquet(trained.root / "answers")
    assert summary["scored"] == len(answers) == answers["id"].nunique() == 50
    assert len(list((trained.root / "answers").iterdir())) == 2


def test_no_champion_or_no_output_is_explained(desk):
    rows = desk.save(desk.table(), "rows.csv")
    assert "where its answers go" in desk.json("score", desk.job(watch=rows), status=2)["error"]
    job = desk.job(watch=rows, score={"output": "answers"})
    assert "no champion to score with" in desk.json("score", job, status=2)["error"]
    assert not (desk.root / "answers").exists()
