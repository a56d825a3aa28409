"""History's time and memory beside DuckDB and Featuretools, from a database, and in a server.

The peers are run by the Python that $PEERS_PYTHON names, and are left out without it.
"""

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.measure import peak_gigabytes
from starlette.testclient import TestClient

from fewshift import EventAggregator
from fewshift.events import feed
from fewshift.jobs.encoding import encode_tables
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job_file import load_job
from fewshift.jobs.rows import assemble
from fewshift.model.storage import Predictor
from fewshift.pyfunc import answer
from fewshift.tables.options import SqlQuery
from fewshift.training.train import train
from fewshift_flows.serving.app import Follower, Service

START, DAYS = np.datetime64("2020-01-01", "us"), 1460


def write_tables(folder: Path, rows: int, events: int, keys: int) -> None:
    """Four years of events in no order, with three numbers and a category, and rows of the last."""
    random = np.random.default_rng(0)

    def times(count: int, first: int) -> np.ndarray:
        return START + random.integers(first * 86400, DAYS * 86400, count).astype("m8[s]")

    kinds = pd.Categorical.from_codes(random.integers(4, size=events), ["a", "b", "c", "d"])
    pd.DataFrame(
        {
            "k": random.integers(keys, size=events),
            "t": times(events, 0),
            "value": random.lognormal(3, 1, events).round(2),
            "items": random.poisson(3, events),
            "score": random.normal(size=events),
            "kind": kinds,
        }
    ).to_parquet(folder / "events.parquet")
    flat = {f"x{n}": random.normal(size=rows) for n in range(5)}
    flat["label"] = flat["x0"] + random.normal(size=rows) > 1
    cases = {
        "id": np.arange(rows),
        "k": random.integers(keys, size=rows),
        "t": times(rows, DAYS - 365),
    }
    pd.DataFrame(cases | flat).to_parquet(folder / "rows.parquet")


def ours(folder: Path) -> tuple[float, float, int]:
    """CPU seconds to choose the features and to work them out, from the files, and their number."""
    rows = pd.read_parquet(folder / "rows.parquet", columns=["k", "t"])
    EventAggregator(rows[:200].assign(x=np.arange(200) % 7), "k", "t").fit_transform(
        rows[:200]
    )  # compiles
    start = time.process_time()
    aggregator = EventAggregator(str(folder / "events.parquet"), "k", "t").fit(rows)
    fitted = time.process_time()
    found = aggregator.transform(rows)
    seconds = time.process_time() - fitted
    found[:10_000].to_parquet(folder / "ours.parquet")
    stored = zip(aggregator.descriptions_, aggregator._stored["history"]["features"], strict=True)
    (folder / "features.json").write_text(json.dumps([f | {"name": name} for name, f in stored]))
    return fitted - start, seconds, len(aggregator.descriptions_)


def at_size(rows: int, events: int, keys: int, peers: tuple[str, ...]) -> dict[str, dict]:
    size, figures = f"{rows:,} rows, {events:,} events", {}
    with tempfile.TemporaryDirectory() as scratch:
        peak_gigabytes(write_tables, folder := Path(scratch), rows, events, keys)
        (fit, seconds, width), peak = peak_gigabytes(ours, folder)
        figures[f"{size}: fewshift"] = {"CPU s": seconds, "GB": peak, "features": width, "fit": fit}
        for peer in peers if (python := os.environ.get("PEERS_PYTHON")) else ():
            command = [python, "-I", str(Path(__file__).with_name("peers.py")), peer, scratch]
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            figures[f"{size}: {peer}"] = dict(zip(("CPU s", "GB", "features"), found, strict=True))
            if peer == "duckdb":
                own = pd.read_parquet(folder / "ours.parquet").filter(regex=r"\.(count|sum)_")
                other = pd.read_parquet(folder / "peer.parquet", columns=list(own))[: len(own)]
                np.testing.assert_allclose(own, other, rtol=1e-5, atol=1e-4)
    return figures


def predictor(folder: Path, **keys: object) -> Predictor:
    flags = {"name": "m", "source": str(folder / "rows.parquet"), "label": "label", "id": "id"}
    job = load_job(None, flags | {"time": "t", "ignore": "k", "settle_seconds": 0, **keys})
    dataset = encode_tables(job, assemble(job, ingest(job)))
    model = train(dataset, job.settings(None)).model
    unread = {name: entry.table for name, entry in job.events.items()}
    return Predictor(model.with_events(unread), job.roles, job.read)


def served_milliseconds(served: Predictor, rows: pd.DataFrame) -> float:
    """The median CPU time of a request for one row, less that of the test client's own work."""

    class Finder:
        name, number, created = "m", 1, 0

        def find(self) -> "Finder":
            return self

        def load(self, _version: object) -> Predictor:
            return served

    follower, times = Follower(Finder()), []
    follower.refresh()
    with TestClient(Service(follower)) as client:
        for record in json.loads(rows.to_json(orient="records", date_format="iso")):
            start = time.process_time()
            client.get("/ping")
            middle = time.process_time()
            client.post("/invocations", json={"dataframe_records": [record]}).raise_for_status()
            times.append(time.process_time() - middle - (middle - start))
    return 1000 * float(np.median(times))


def from_database(served: Predictor, folder: Path, rows: pd.DataFrame) -> dict[str, float]:
    events = pd.read_parquet(folder / "events.parquet")
    with closing(sqlite3.connect(folder / "events.db")) as database:
        events.to_sql("events", database, index=False, chunksize=100_000)
        database.execute("create index by_key on events (k, t)")
    os.environ["EVENTS_URL"] = f"sqlite:///{folder}/events.db"
    model = served.model.with_events({"e": SqlQuery("EVENTS_URL", "select * from events")})
    stream, read = feed.stream_tables, []
    feed.stream_tables = lambda *given: (read.append(len(t.frame)) or t for t in stream(*given))
    start = time.process_time()
    answer(model, rows)
    feed.stream_tables = stream
    own = int(events.k.isin(rows.k).sum())
    return {
        "events": len(events),
        "of the keys": own,
        "read": sum(read),
        "CPU s": time.process_time() - start,
    }


def in_use() -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(folder := Path(scratch), 1500, 2_000_000, 20_000)
        rows = pd.read_parquet(folder / "rows.parquet").drop(columns="label")
        events = {"e": {"table": str(folder / "events.parquet"), "key": "k", "time": "t"}}
        models = {"flat": predictor(folder), "history": predictor(folder, events=events)}
        new = rows[:1000].assign(t=START + np.timedelta64(DAYS, "D"))
        read = from_database(models["history"], folder, new)
        times = {kind: served_milliseconds(served, rows[:300]) for kind, served in models.items()}
    return {
        "1,000 new rows from SQLite": pd.DataFrame([read]),
        "One row through serve": pd.Series(times).to_frame("CPU ms"),
    }


def run(_folder: Path) -> dict[str, pd.DataFrame]:
    figures = at_size(200, 20_000, 100, ("duckdb", "featuretools"))
    figures |= at_size(1_000_000, 2_000_000, 100_000, ("duckdb",))
    figures |= at_size(1_000_000, 20_000_000, 100_000, ("duckdb",))
    return {"Working out history": pd.DataFrame(figures).T, **in_use()}
