"""FourierBoost beside default LightGBM at 100,000 x 20, on one thread and on two."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.methods.bench_boosting_speed import (
    LARGE,
    THREADS,
    clusters,
    fit_seconds,
    fourier,
    lightgbm,
)
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.datasets import make_hastie_10_2

TEST_ROWS = 50_000


def sphere(rows: int) -> tuple[NDArray, NDArray]:
    """Inside or outside a sphere in ten columns, beside ten columns of noise."""
    X, y = make_hastie_10_2(rows, random_state=0)
    return np.c_[X, np.random.default_rng(0).normal(size=X.shape)], y


def large_set(make_data: Callable[[int], tuple[NDArray, NDArray]]) -> pd.DataFrame:
    X, y = make_data(LARGE + TEST_ROWS)
    models: dict[str, Callable[..., BaseEstimator]] = {
        "FourierBoost": fourier,
        "FourierBoost, no sampling": partial(fourier, max_samples=None),
        "LightGBM": lightgbm,
    }
    table = pd.DataFrame(index=list(models))
    for name, make in models.items():
        for threads in THREADS:
            model = make(n_jobs=threads)
            table.loc[name, f"seconds, {threads}t"] = fit_seconds(model, X[:LARGE], y[:LARGE], 2)
        table.loc[name, "accuracy"] = 100 * model.score(X[LARGE:], y[LARGE:])
    for threads in THREADS:
        times = table[f"seconds, {threads}t"]
        table[f"times faster, {threads}t"] = times["LightGBM"] / times
    return table


def run(folder: Path) -> dict[str, pd.DataFrame]:
    return {f"100,000 x 20, {make.__name__}": large_set(make) for make in (clusters, sphere)}
