"""Time, quality and memory of the weighted map beside MiniSom, and of the sparse encoder."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.measure import peak_gigabytes, seconds
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from fewshift import PrototypeEncoder, WeightedSOM

SIDE = 30
WORDS = 47_000


def clusters(rows: int) -> NDArray:
    return scale(make_blobs(rows, 20, centers=30, cluster_std=3, random_state=0)[0])


def quality(X: NDArray, prototypes: NDArray) -> dict[str, float]:
    """Mean distance to the nearest unit, and how often the two nearest do not touch on the grid."""
    distances, units = NearestNeighbors(n_neighbors=2).fit(prototypes).kneighbors(X)
    apart = np.abs(np.diff(np.divmod(units, SIDE))).max(axis=0) > 1
    return {"quantisation error": distances[:, 0].mean(), "topographic error": apart.mean()}


def minisom_epoch(X: NDArray, sigma: float) -> dict[str, float]:
    from minisom import MiniSom

    som = MiniSom(SIDE, SIDE, X.shape[1], sigma=sigma, random_seed=0)
    som.random_weights_init(X)
    took = seconds(partial(som.train, X, len(X), random_order=True), 1)
    return {"seconds": took} | quality(X, som.get_weights().reshape(SIDE**2, -1))


def weighted_map(X: NDArray, **arguments: float) -> dict[str, float]:
    som = WeightedSOM((SIDE, SIDE), random_state=0).set_params(**arguments)
    return {"seconds": seconds(partial(som.fit, X))} | quality(X, som.prototypes_)


def map_seconds(rows: int) -> float:
    return seconds(partial(WeightedSOM((SIDE, SIDE), random_state=0).fit, clusters(rows)), 2)


def sparse_encoder_seconds(rows: int) -> float:
    X = sparse.random_array((rows, WORDS), density=0.002, format="csr", rng=0)
    return seconds(partial(PrototypeEncoder(random_state=0).fit_transform, X), 1)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    tables = {
        "clusters": clusters(20_000),
        "noise": np.random.default_rng(0).standard_normal((20_000, 20)),
    }
    results = {}
    with threadpool_limits(1):
        for name, X in tables.items():
            results[f"{name}: WeightedSOM"] = weighted_map(X)
            results[f"{name}: WeightedSOM, radius 0.7"] = weighted_map(X, final_radius=0.7)
            results |= {f"{name}: MiniSom, sigma {s}": minisom_epoch(X, s) for s in (1, 3)}
    peers = pd.DataFrame(results).T

    sizes = {}
    for name, job in {"map": map_seconds, "sparse encoder": sparse_encoder_seconds}.items():
        tenth = np.nan
        for rows in (20_000, 200_000):
            took, peak = peak_gigabytes(job, rows)
            sizes[f"{name}, {rows:,} rows"], tenth = (took, peak, took / tenth), took
    growth = pd.DataFrame(sizes, index=["seconds", "peak GB", "times a tenth of the rows"]).T

    figure = Figure(figsize=(11, 3.5), layout="constrained")
    for axes, column in zip(figure.subplots(1, 3, sharey=True), peers, strict=True):
        peers[column][::-1].plot.barh(ax=axes, title=column)
    figure.savefig(folder / "map_speed.png", dpi=110)
    return {"A 30 x 30 map on 20,000 x 20": peers, "Ten times the rows": growth}
