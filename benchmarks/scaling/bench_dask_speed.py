"""The fitting stage of real flow runs: on local threads, and on one and two Dask workers."""

import logging
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.measure import peak_gigabytes
from sklearn.datasets import make_classification

ROWS, FEATURES = 100_000, 50
_WARM_UP_ROWS = 300
_THREADS, _ONE, _TWO, _LOCAL = (
    "local threads",
    "a scheduler with 1 worker",
    "a scheduler with 2 workers",
    "--dask local, start included",
)


class _Stopwatch(logging.Handler):
    """The flow announces each stage, so the time between two announcements is a stage's."""

    def __init__(self) -> None:
        super().__init__()
        self.moments: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.moments[record.getMessage().split()[0]] = time.perf_counter()


def _write_tables(folder: Path, rows: int) -> dict[str, str]:
    """A source, and a target a quarter its size with 200 labels and a fifth of the features moved."""
    X, y = make_classification(
        rows + rows // 4, FEATURES, n_informative=15, weights=[0.9], random_state=0
    )
    X[rows:, : FEATURES // 5] += 1
    frame = pd.DataFrame(X).add_prefix("x").assign(label=np.where(y, "rare", "common"))
    frame.loc[rows + 200 :, "label"] = None
    paths = {role: str(folder / f"{role}-{rows}.parquet") for role in ("source", "target")}
    frame[:rows].to_parquet(paths["source"], index=False)
    frame[rows:].to_parquet(paths["target"], index=False)
    return paths


def _measure(rows: int) -> pd.DataFrame:
    from fewshift.jobs.job import Job
    from fewshift.jobs.workspace import Workspace
    from fewshift_flows.dask import local_cluster
    from fewshift_flows.deploy.local_run import trainer
    from fewshift_flows.settings import quieten_libraries

    for variable in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
        os.environ.pop(variable, None)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    stopwatch = _Stopwatch()
    quieten_libraries()
    logging.getLogger("fewshift").setLevel(logging.INFO)
    logging.getLogger("fewshift").addHandler(stopwatch)
    figures: dict[str, dict[str, float]] = {}
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        small, large = _write_tables(root, _WARM_UP_ROWS), _write_tables(root, rows)
        train = stack.enter_context(trainer(Workspace(root)))

        def time_run(title: str, dask: str | None, warm_up: bool = True) -> None:
            # Each job is new, so that no run has a champion to check.
            keys = {"label": "label", "settle_seconds": 0, "dask": dask}
            if warm_up:
                train(Job.model_validate({"name": f"warm-{len(figures)}", **keys, **small}))
            start = time.perf_counter()
            summary = train(Job.model_validate({"name": f"timed-{len(figures)}", **keys, **large}))
            figures[title] = {
                "fitting, s": stopwatch.moments["Choosing"] - stopwatch.moments["Fitting"],
                "whole run, s": time.perf_counter() - start,
                "score": summary["score"]["value"],
            }

        time_run(_THREADS, None)
        for title, workers in ((_ONE, 1), (_TWO, 2)):
            with local_cluster(workers) as address:
                time_run(title, address)
        time_run(_LOCAL, "local", warm_up=False)
    return pd.DataFrame(figures).T


def run(folder: Path, rows: int = ROWS) -> dict[str, pd.DataFrame]:
    # In a process of its own, because Prefect reads its settings once.
    runs, _ = peak_gigabytes(_measure, rows)
    runs["fitting against threads"] = runs["fitting, s"] / runs["fitting, s"][_THREADS]
    return {f"The default recipes on {rows:,} rows and {FEATURES} features, on two cores": runs}
