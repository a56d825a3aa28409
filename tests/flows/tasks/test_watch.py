import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from fewshift.errors import UnavailableError
from fewshift.registry.versions import load_version
from fewshift.tables.write import write_table
from fewshift_flows.tasks import stage


@pytest.fixture
def hook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/s3cret", received
        server.shutdown()


def test_a_folder_grows_labels_come_late_and_a_bad_file_stops_one_run(desk, hook):
    url, events = hook
    (desk.root / "labels").mkdir()

    def retrain(status=0):
        return desk.train(watch="in", labels="labels", id="id", webhook=url, status=status)

    desk.save(desk.table(), "in/day9.csv")
    assert retrain()["rows"] == {"source": 120, "target": 0, "target_labelled": 0}

    tenth = desk.table(60, 1, drifted=True, first_id=1000)
    desk.save(tenth.drop(columns="label"), "in/day10.parquet")
    assert retrain()["outcome"] == "held"

    eleventh = desk.table(50, 2, drifted=True, first_id=2000).drop(columns="label")
    desk.save(eleventh.drop(columns="b"), "in/day11.csv")
    (desk.root / "in" / "day12.csv").write_text("id,a,b,c,d,e\n1,2,3,4,5,6\n7,8")
    refusal = retrain(status=3)["error"]
    assert "day11.csv" in refusal and "day12.csv" in refusal
    skipping = retrain()
    assert skipping["outcome"] == "unchanged"
    assert [found["code"] for found in skipping["findings"]].count("skipped_file") == 2

    desk.save(eleventh, "in/day11.csv")
    desk.save(tenth[["id", "label"]].astype({"id": int}), "labels/first.csv")
    last = retrain()
    assert last["rows"] == {"source": 180, "target": 50, "target_labelled": 0}
    assert (last["outcome"], last["evidence"]["rows"]) == ("promoted", 60)

    assert [sent["event"] for sent in events] == [
        "promoted",
        "held",
        "degraded",
        "failed",
        "promoted",
    ]
    assert events[-1]["version"] == 3
    assert not [
        p for p in desk.root.glob("mlruns/**/*") if p.is_file() and b"s3cret" in p.read_bytes()
    ]


def test_a_bucket_of_chargebacks_is_watched_and_its_credentials_are_logged_nowhere(desk, s3):
    rows = desk.table(240).assign(visits=2, day=pd.date_range("2024-01-01", periods=240))
    chargebacks = rows[rows["label"] == "ill"].assign(known=rows["day"] + pd.Timedelta(days=40))
    chargebacks = chargebacks[chargebacks["known"] <= rows["day"].max()]
    write_table(f"{s3}/in/1.parquet", [rows.drop(columns="label")])
    write_table(f"{s3}/labels/1.parquet", [chargebacks[["id", "known"]]])
    keys = {"watch": f"{s3}/in/", "labels": f"{s3}/labels/", "id": "id", "weight": "visits"}
    keys |= {"time": "day", "label_time": "known", "target_window": "100d", "recipes": ["logistic"]}
    summary = desk.train(**keys, default_label="well", positive="ill")
    assert summary["rows"] == {"source": 140, "target": 100, "target_labelled": 60}
    assert summary["outcome"] == "promoted" and not summary["alerts"]
    assert not {"visits", "known"} & set(load_version(desk.store, "m", 1).model.schema.names)
    assert not [p for p in desk.root.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def test_passing_faults_are_retried_and_bad_data_is_not(prefect, monkeypatch):
    from prefect import flow

    monkeypatch.setattr(stage, "RETRY_SECONDS", [0.0, 0.0])
    faults = [UnavailableError("away"), UnavailableError("away"), None, ValueError("bad"), None]

    @stage.stage("read", retry=True)
    def read():
        if fault := faults.pop(0):
            raise fault

    with pytest.raises(ValueError, match="bad"):
        flow(lambda: (read(), read()), name="retries")()
    assert faults == [None]
