"""Fit times of the boosters beside default LightGBM, warm and on equal threads."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.measure import seconds
from benchmarks.protocols import small_data
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

from fewshift import FourierBoostClassifier, LandmarkBoostClassifier, LandmarkKernelFeatures

THREADS = (1, 2)
LARGE = 100_000

fourier = partial(FourierBoostClassifier, random_state=0)
lightgbm = partial(LGBMClassifier, random_state=0, verbose=-1)


def fit_seconds(model: BaseEstimator, X: NDArray, y: NDArray, repeats: int = 3) -> float:
    return seconds(lambda: model.fit(X, y), repeats)


def clusters(rows: int) -> tuple[NDArray, NDArray]:
    return make_classification(
        rows, 20, n_informative=10, n_clusters_per_class=4, flip_y=0.05, random_state=0
    )


def small_sets() -> pd.DataFrame:
    records: dict[str, dict[str, float]] = {}
    for split in small_data(seeds=[0]):
        record = records[split.name] = {}
        for threads in THREADS:
            ours, peer = (
                fit_seconds(make(n_jobs=threads), split.X_train, split.y_train, repeats=5)
                for make in (fourier, lightgbm)
            )
            record[f"FourierBoost ms, {threads}t"] = 1000 * ours
            record[f"LightGBM ms, {threads}t"] = 1000 * peer
            record[f"times faster, {threads}t"] = peer / ours
    table = pd.DataFrame(records).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table


def ten_times_the_rows() -> pd.DataFrame:
    X, y = clusters(10 * LARGE)
    models = {
        "FourierBoost": fourier(n_jobs=max(THREADS)),
        "LandmarkBoost": LandmarkBoostClassifier(n_jobs=max(THREADS), random_state=0),
        "Landmark features": LandmarkKernelFeatures(random_state=0),
    }
    table = pd.DataFrame(index=list(models))
    sizes = LARGE // 10, LARGE, 10 * LARGE
    for name, model in models.items():
        for rows in sizes:
            table.loc[name, f"seconds, {rows:,}"] = fit_seconds(model, X[:rows], y[:rows], 2)
    for rows in sizes[1:]:
        ratio = table[f"seconds, {rows:,}"] / table[f"seconds, {rows // 10:,}"]
        table[f"growth to {rows:,}"] = ratio
    return table


def plot(table: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(6.5, 5), layout="constrained")
    axes = figure.subplots()
    for name in ("FourierBoost", "LightGBM"):
        axes.plot(table[f"{name} ms, 1t"], table.index, "o", label=name)
    axes.set(xscale="log", xlabel="milliseconds a fit", title="Fit time on one thread")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with threadpool_limits(max(THREADS), "blas"):
        small = small_sets()
        plot(small, folder / "fit_times.png")
        return {
            "Fit time on the small sets": small,
            "Ten times the rows": ten_times_the_rows(),
        }
