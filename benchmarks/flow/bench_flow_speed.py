"""The command line's start-up, a small run beside an empty flow, and predict's memory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from benchmarks.commands import FEWSHIFT, fewshift, measured
from benchmarks.measure import seconds
from sklearn.datasets import make_classification

EMPTY_FLOW = """
import fewshift_flows.cli  # only for its settings, which turn telemetry off
import great_expectations, mlflow, prefect
prefect.flow(lambda: None, name="empty")()
"""
FLAGS = ("--source", "source.csv", "--target", "target.csv", "--label", "label", "--name", "m")


def tables(rows: int, columns: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A source, and a target in which a fifth of the features have moved."""
    X, y = make_classification(2 * rows, columns, n_informative=12, weights=[0.85], random_state=0)
    frame = pd.DataFrame(X.astype("float32")).add_prefix("x")
    frame.iloc[rows:, : columns // 5] += 2
    return frame[:rows].assign(label=y[:rows]), frame[rows:]


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        here = Path(scratch)
        source, target = tables(500, 30)
        source.to_csv(here / "source.csv", index=False)
        target.to_csv(here / "target.csv", index=False)
        own = {
            "PREFECT_HOME": str(here / "empty"),
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
        }

        def quietly(*command: str) -> None:
            subprocess.run(command, env=os.environ | own, capture_output=True, check=True)

        times = {
            "fewshift --help": seconds(lambda: quietly(FEWSHIFT, "--help")),
            "empty embedded flow": seconds(lambda: quietly(sys.executable, "-c", EMPTY_FLOW)),
            "train, 500 x 30": seconds(lambda: fewshift(here, "train", *FLAGS, "--force")),
        }
        streaming = {}
        for rows in (100_000, 1_000_000):
            target.sample(rows, replace=True, random_state=0).to_csv(here / "many.csv", index=False)
            streaming[f"{rows:,} rows"] = measured(
                here, "predict", "m", "many.csv", "--out", "p.csv"
            )
    table = pd.DataFrame({"seconds": times})
    table["against the empty flow"] = table["seconds"] / times["empty embedded flow"]
    return {
        "Warm commands, best of three": table,
        "predict on a CSV file": pd.DataFrame(streaming, ["seconds", "peak GB"]).T,
    }
