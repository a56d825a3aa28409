"""Time and memory of the ranking, the adapters and the diagnosis on large and on wide tables."""

import time
from pathlib import Path

import numpy as np
import ot
import pandas as pd
from benchmarks.measure import peak_gigabytes
from benchmarks.methods.bench_ranking import ADAPTERS
from numpy.typing import NDArray

from fewshift import TransportFeatureSelector
from fewshift.drift.diagnosis import diagnose_shift

CASES = (
    ("one exact POT solve", 5_000, 100),
    ("ranking", 10_000, 100),
    ("ranking", 100_000, 100),
    ("ranking", 1_000, 4_096),
    ("diagnosis", 500, 30),
    ("diagnosis", 1_000, 4_096),
    ("diagnosis", 1_000_000, 50),
    *((name, rows, width) for name in ADAPTERS for rows, width in ((100_000, 100), (500, 4_096))),
)


def tables(rows: int, width: int) -> tuple[NDArray, NDArray, NDArray]:
    """A source, its labels, and a target whose first tenth of the features is shuffled."""
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((8, width), np.float32)
    source, target = (
        rng.standard_normal((rows, 8), np.float32) @ loadings
        + rng.standard_normal((rows, width), np.float32)
        for _ in range(2)
    )
    target[:, : width // 10] = rng.permuted(target[:, : width // 10], axis=0)
    return source, (source[:, -1] > 0).astype(int), target


def timed(method: str, rows: int, width: int) -> tuple[float, float]:
    """Seconds, and the share of the shuffled features that the method puts last or calls broken."""
    source, labels, target = tables(rows, width)
    damaged, found = width // 10, np.nan
    start = time.perf_counter()
    if method == "ranking":
        scores = TransportFeatureSelector().fit(source, X_target=target).scores_
        found = np.mean(np.argsort(scores)[:damaged] < damaged)
    elif method == "diagnosis":
        names = [str(column) for column in range(width)]
        diagnosis = diagnose_shift(source, target, names, source_labels=labels)
        found = diagnosis.mask("broken")[:damaged].mean()
    elif method in ADAPTERS:
        ADAPTERS[method]().fit_transform(source, labels, X_target=target)
    else:
        ot.emd([], [], ot.dist(source.astype(float), target.astype(float)), numItermax=10**9)
    return time.perf_counter() - start, found


def run(folder: Path) -> dict[str, pd.DataFrame]:
    measured = {}
    for method, rows, width in CASES:
        (seconds, found), gigabytes = peak_gigabytes(timed, method, rows, width)
        measured[f"{method}, {rows:,} x {width:,}"] = seconds, gigabytes, found
    columns = ["seconds", "peak GB", "shuffled features found"]
    return {"Rows a side x features": pd.DataFrame.from_dict(measured, "index", columns=columns)}
