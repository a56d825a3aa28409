"""`fewshift score` from SQLite to SQLite, beside a script of pandas and LightGBM."""

import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import psutil
import yaml

COLUMNS = 20
_WHOLE = "1,000 more, as the whole command"
FEWSHIFT = [sys.executable, "-m", "fewshift_flows"]
# The flow's steps without Prefect, MLflow's records and the checks, whose cost is bounded. Python's
# collector is set as the command sets it. Each side prints the CPU seconds of its start.
STEPS = """
import atexit, gc, time
from pathlib import Path
from fewshift_flows.settings import quieten_libraries
quieten_libraries()
atexit.register(gc.freeze)
from fewshift.jobs.job_file import load_job
from fewshift.registry.store import open_store
from fewshift.registry.versions import load_version
from fewshift.scoring.outputs import open_output
from fewshift.scoring.run import ScoringRun, Spool
job = load_job(Path("job.yaml"), {})
run = ScoringRun(job, load_version(open_store(Path()), "m", 1), 1, open_output(job))
print(time.process_time())
run.begin()
rows = Spool(run.new(run.read(run.sources)))
run.write(Spool(run.answer(Spool(run.admit(rows)))))
"""
SCRIPT = """
import atexit, gc, sqlite3, time, lightgbm, pandas as pd
atexit.register(gc.freeze)
db, model = sqlite3.connect("rows.db"), lightgbm.Booster(model_file="model.txt")
print(time.process_time())
db.execute("create table if not exists theirs (id integer primary key, prediction, chance, scored_at)")
rows = pd.read_sql("select * from rows where id not in (select id from theirs)", db)
chance = model.predict(rows.drop(columns="id"))
answers = rows[["id"]].assign(prediction=chance > 0.5, chance=chance, scored_at=pd.Timestamp.now())
answers.to_sql("theirs", db, if_exists="append", index=False)
"""


def table(first: int, count: int) -> pd.DataFrame:
    values = np.random.default_rng(first).normal(size=(count, COLUMNS))
    return pd.DataFrame(values).add_prefix("x").assign(id=np.arange(first, first + count))


def cost(command: list[str], folder: Path) -> tuple[float, float, float]:
    """CPU seconds of a command with its servers, those after its start, and its peak gigabytes."""

    def seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    env = os.environ | {"DB": "sqlite:///rows.db", "OMP_NUM_THREADS": "1"}
    start, peak = seconds(), 0
    process = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    total, said = seconds() - start, process.stdout.read()
    return total, total - float(said) if "-c" in command else np.nan, peak / 1e9


def prepare(folder: Path) -> None:
    """Train both sides' LightGBM on the same rows."""
    source = table(10**9, 3000)
    label = (source.x0 * source.x1 + source.x2 + source.x3 > 2).astype(int)
    source.assign(label=label).to_parquet(folder / "source.parquet")
    peer = lightgbm.LGBMClassifier(verbose=-1).fit(source.drop(columns="id"), label)
    peer.booster_.save_model(folder / "model.txt")
    job = {"name": "m", "source": "source.parquet", "label": "label", "id": "id"}
    score = {
        "input": {"url_env": "DB", "query": "select * from rows"},
        "output": {"url_env": "DB", "table": "ours"},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job | {"recipes": "lightgbm", "score": score}))
    cost([*FEWSHIFT, "train", "job.yaml"], folder)


def run(_folder: Path) -> dict[str, pd.DataFrame]:
    cases = {"100,000 new": 100_000, "1,000,000 new": 1_000_000, "1,000 more": 1_001_000}
    cases[_WHOLE] = 1_002_000
    found, rows = {}, 0
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(sqlite3.connect(Path(scratch, "rows.db"))) as database,
    ):
        prepare(folder := Path(scratch))
        for case, total in cases.items():
            if case.endswith("new"):
                database.executescript("drop table if exists ours; drop table if exists theirs")
            table(rows, total - rows).to_sql("rows", database, if_exists="append", index=False)
            rows = total
            whole, steps = [*FEWSHIFT, "score", "job.yaml"], [sys.executable, "-c", STEPS]
            ours = cost(whole if case == _WHOLE else steps, folder)
            found[case] = (*ours, *cost([sys.executable, "-c", SCRIPT], folder))
            print(case, found[case], file=sys.stderr)
            for name in ("ours", "theirs"):
                assert database.execute(f"select count(*) from {name}").fetchall() == [(total,)]
    figures = "CPU s", "after its start", "GB"
    columns = [f"{who}, {what}" for who in ("fewshift", "script") for what in figures]
    return {"Scoring a table": pd.DataFrame.from_dict(found, "index", columns=columns)}
