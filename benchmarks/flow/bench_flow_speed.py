"""A small run and unchanged ones beside an empty flow, and how soon Ctrl-C ends a run."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from benchmarks.commands import FEWSHIFT, background, fewshift
from benchmarks.measure import seconds
from sklearn.datasets import make_classification

# It imports Prefect alone, and our settings, which turn telemetry off.
EMPTY_FLOW = """
from fewshift_flows.settings import quieten_libraries
quieten_libraries()
import prefect
prefect.flow(lambda: None, name="empty")()
"""
FLAGS = ("--source", "source.csv", "--target", "target.csv", "--label", "label", "--name", "m")
STAGES = ("Validating", "Fitting", "Registering")


def tables(rows: int, columns: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A source, and a target in which a fifth of the features have moved."""
    X, y = make_classification(2 * rows, columns, n_informative=12, weights=[0.85], random_state=0)
    frame = pd.DataFrame(X.astype("float32")).add_prefix("x")
    frame.iloc[rows:, : columns // 5] += 2
    return frame[:rows].assign(label=y[:rows]), frame[rows:]


def interrupted(folder: Path, stage: str) -> tuple[float, int]:
    """Return the seconds from Ctrl-C at a stage to the command's end, and the processes left."""
    process = psutil.Popen(
        [FEWSHIFT, "train", *FLAGS, "--force"],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    next(line for line in process.stderr if line.startswith(stage))
    time.sleep(0.5)
    family, start = process.children(recursive=True), time.perf_counter()
    process.send_signal(signal.SIGINT)
    process.communicate()
    ended, left = time.perf_counter() - start, 0
    for member in family:
        with suppress(psutil.NoSuchProcess):
            left += member.status() != psutil.STATUS_ZOMBIE
    return ended, left


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        here = Path(scratch)
        for table, name in zip(tables(500, 30), ("source", "target"), strict=True):
            table.to_csv(here / f"{name}.csv", index=False)
        own = os.environ | {
            "PREFECT_HOME": str(here / "empty"),
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
        }

        def empty() -> None:
            subprocess.run([sys.executable, "-c", EMPTY_FLOW], env=own, check=True)

        def train(*flags: str) -> None:
            fewshift(here, "train", *FLAGS, *flags)

        times = {
            "empty flow": seconds(empty, 2),
            "train, 500 x 30": seconds(lambda: train("--force"), 2),
            "first unchanged run": seconds(train, 1),
            "later unchanged run": seconds(train, 1),
        }
        with background([FEWSHIFT, "ui", "--mlflow-port", "0", "--prefect-port", "0"], here) as ui:
            while ui.poll() is None and "Runs:" not in (here / "background.log").read_text():
                time.sleep(0.5)
            times["the same beside `ui`"] = seconds(train, 1)
        stops = {stage: interrupted(here, stage) for stage in STAGES}
    table = pd.DataFrame({"seconds": times})
    table["against the empty flow"] = table["seconds"] / times["empty flow"]
    return {
        "Whole commands": table,
        "Ctrl-C": pd.DataFrame(stops, ["seconds", "processes left"]).T,
    }
