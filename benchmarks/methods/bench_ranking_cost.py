"""The selector's learned Fourier cost beside the Euclidean one."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.methods.bench_diagnosis import SHUFFLED_TABLES, halves, table
from benchmarks.methods.bench_ranking import SHARES, draws
from benchmarks.protocols import REPORTING_SEEDS
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fewshift import TransportFeatureSelector

COSTS = ("euclidean", "fourier")


def worst_first(source: NDArray, target: NDArray, cost: str) -> NDArray:
    scores = TransportFeatureSelector(cost=cost).fit(source, X_target=target).scores_
    return np.argsort(-scores, kind="stable")[::-1]


def accuracies() -> Iterator[dict]:
    for draw in draws(REPORTING_SEEDS):
        for cost in COSTS:
            start = time.process_time()
            best = worst_first(draw.source, draw.target, cost)[::-1]
            row = {"case": f"{draw.family}, {cost}", "CPU seconds": time.process_time() - start}
            yield row | {
                title: draw.accuracy_of(best[: int(share * len(best))])
                for title, share in SHARES.items()
            }


def shuffles() -> Iterator[dict]:
    """The percentage of three shuffled columns that are ranked last."""
    for name in SHUFFLED_TABLES:
        X, _ = table(name)
        for seed in range(10):
            rng = np.random.default_rng(seed)
            old, new = halves(len(X), rng)
            target, hit = X[new], rng.choice(X.shape[1], 3, replace=False)
            for column in hit:
                target[:, column] = rng.permutation(target[:, column])
            found = {cost: np.isin(hit, worst_first(X[old], target, cost)[:3]) for cost in COSTS}
            yield {"table": name} | {method: 100 * hits.mean() for method, hits in found.items()}


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        ranked = pd.DataFrame(accuracies()).groupby("case", sort=False).mean()
        shuffled = pd.DataFrame(shuffles()).groupby("table", sort=False).mean()
    shuffled.loc["mean"] = shuffled.mean()
    return {"1-NN accuracy": ranked, "Shuffled columns found": shuffled}
