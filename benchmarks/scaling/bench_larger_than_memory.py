"""20,000,000 x 30 in one Parquet file, trained and scored by commands that are held to 3 GB."""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from benchmarks.commands import FEWSHIFT
from pyarrow import parquet
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

ROWS, GROUP_ROWS, CAP_BYTES = 20_000_000, 250_000, 3e9


def table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return rows of which about 1 in 300 is positive, and each one's true probability."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, rows), np.float32)
    odds = 0.8 * X[0] * X[1] + np.sin(2 * X[2]) + X[3:8].sum(axis=0) / 2 + (X[8] > 1) * X[9]
    chances = expit(odds - 7)
    frame = pd.DataFrame(X.T, dtype=float).add_prefix("x")
    labels = (rng.random(rows) < chances).astype(int)
    return frame.assign(id=np.arange(rows) + seed * rows, label=labels), chances


def scores(labels: pd.Series, chances: np.ndarray) -> dict[str, float]:
    return {
        "AUC": roc_auc_score(labels, chances),
        "average precision": average_precision_score(labels, chances),
        "mean probability / rate": chances.mean() / labels.mean(),
    }


def capped(folder: Path, *arguments: str) -> tuple[dict, dict[str, float]]:
    """Run a command, and kill it if its processes' resident memory adds up to more than the cap."""
    with tempfile.TemporaryFile() as out:
        process = psutil.Popen([FEWSHIFT, *arguments, "--json"], cwd=folder, stdout=out)
        peak, seconds = 0, dict[int, float]()
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
                for member in family if peak > CAP_BYTES else ():
                    member.kill()
            time.sleep(0.25)
        if process.returncode:
            raise subprocess.CalledProcessError(
                process.returncode, f"{arguments} at {peak:,} bytes"
            )
        out.seek(0)
        return json.load(out), {"CPU seconds": sum(seconds.values()), "peak GB": peak / 1e9}


def write_rows(path: Path, rows: int) -> None:
    groups = (pa.table(table(GROUP_ROWS, seed)[0]) for seed in range(1, rows // GROUP_ROWS + 1))
    with parquet.ParquetWriter(path, (first := next(groups)).schema, use_dictionary=False) as file:
        file.write_table(first)
        for group in groups:
            file.write_table(group)


def run(folder: Path, rows: int = ROWS) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        here, costs = Path(scratch), {}
        write_rows(here / "rows.parquet", rows)
        later, truth = table(1_000_000, 0)
        later.to_parquet(here / "later.parquet")
        flags = "--source", "rows.parquet", "--label", "label", "--id", "id", "--name", "large"
        summary, costs["train"] = capped(here, "train", *flags, "--metric", "average_precision")
        print(json.dumps(summary), costs, flush=True)
        scored, costs["predict on Dask, into a folder"] = capped(
            here, "predict", "large/1", "rows.parquet", "--out", "scores/", "--dask", "local"
        )
        assert (
            scored["rows"] == parquet.ParquetDataset(here / "scores").read(["id"]).num_rows == rows
        )
        capped(here, "predict", "large/1", "later.parquet", "--out", "answers.parquet")
        answers = pd.read_parquet(here / "answers.parquet")["probability_1"].to_numpy()
    found = {"fewshift": answers, "the true probabilities": truth}
    return {
        f"{rows:,} x 30": pd.DataFrame(costs).T,
        "On 1,000,000 new rows": pd.DataFrame(
            {name: scores(later["label"], chances) for name, chances in found.items()}
        ).T,
    }
