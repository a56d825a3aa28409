"""The transport ranking on Office-Caltech, and the adapters on the features it keeps."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.protocols import REPORTING_SEEDS, SHIFT_PAIRS, load
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from fewshift import (
    CoralAdapter,
    SubspaceAdapter,
    TransferComponentAdapter,
    TransportAdapter,
    TransportFeatureSelector,
)

FAMILIES = {"SURF": "office-surf", "GoogLeNet": "office-googlenet"}
SHARES = {"1/8": 1 / 8, "1/4": 1 / 4, "1/2": 1 / 2, "all": 1.0}
ADAPTERS = {
    "CORAL": CoralAdapter,
    "SA": SubspaceAdapter,
    "TCA": TransferComponentAdapter,
    "OT3": TransportAdapter,
}


@dataclass(frozen=True)
class Draw:
    family: str
    seed: int
    source: NDArray
    source_labels: NDArray
    target: NDArray
    target_labels: NDArray

    def accuracy(self, source: NDArray, target: NDArray) -> float:
        """Of the nearest neighbour, in percent, on some representation of these rows."""
        called = self.source_labels[pairwise_distances_argmin(target, source)]
        return 100 * float(np.mean(called == self.target_labels))

    def accuracy_of(self, columns: NDArray) -> float:
        return self.accuracy(self.source[:, columns], self.target[:, columns])


def domain(family: str, name: str) -> tuple[NDArray, NDArray]:
    X, y = load(f"shift/{family}/{name}")
    values = X.to_numpy(float)
    if family == "office-surf":
        values = values / values.sum(axis=1, keepdims=True)
    return scale(values), y.to_numpy()


def draws(seeds: Iterable[int]) -> Iterator[Draw]:
    """20 source rows a class (8 from dslr) against the whole target, for every ordered pair."""
    for title, family in FAMILIES.items():
        for old, new in SHIFT_PAIRS[family]:
            (X, y), target = domain(family, old), domain(family, new)
            for seed in seeds:
                rng, count = np.random.default_rng(seed), 8 if old == "dslr" else 20
                rows = np.concatenate(
                    [rng.permutation(np.flatnonzero(y == label))[:count] for label in np.unique(y)]
                )
                yield Draw(title, seed, X[rows], y[rows], *target)


def measure(draw: Draw, with_adapters: bool) -> Iterator[tuple[str, str, str, float, float]]:
    """Rows of (family, method, share kept, accuracy, seconds)."""
    selector = TransportFeatureSelector().fit(draw.source, X_target=draw.target)
    best = np.argsort(-selector.scores_, kind="stable")
    shuffled = np.random.default_rng(draw.seed).permutation(len(best))
    automatic = selector.get_support(indices=True)
    yield draw.family, "best first", "auto", draw.accuracy_of(automatic), np.nan
    for title, share in SHARES.items():
        count = int(share * len(best))
        for method, order in (
            ("best first", best),
            ("random", shuffled),
            ("worst first", best[::-1]),
        ):
            yield draw.family, method, title, draw.accuracy_of(order[:count]), np.nan
        source, target = draw.source[:, best[:count]], draw.target[:, best[:count]]
        for method, adapter in ADAPTERS.items() if with_adapters else ():
            start, model = time.process_time(), adapter()
            mapped = model.fit_transform(source, draw.source_labels, X_target=target)
            rows = model.transform(target)
            seconds = time.process_time() - start
            yield draw.family, method, title, draw.accuracy(mapped, rows), seconds


def plot(panels: dict[str, pd.DataFrame], path: Path) -> None:
    """A panel for each table and family, with a line for each of its methods."""
    figure = Figure(figsize=(4.2 * len(panels), 6.5), layout="constrained")
    grid = figure.subplots(len(FAMILIES), len(panels), squeeze=False)
    for row, family in zip(grid, FAMILIES, strict=True):
        for axes, (label, table) in zip(row, panels.items(), strict=True):
            for method, values in table.loc[family, list(SHARES)].iterrows():
                axes.plot(list(SHARES), values, "o-", label=method)
            axes.set(title=family, xlabel="features kept", ylabel=label)
            if family == "SURF":
                axes.legend(
                    frameon=False,
                    ncols=4,
                    loc="lower center",
                    bbox_to_anchor=(0.5, 1.08),
                    columnspacing=0.8,
                )
    figure.savefig(path, dpi=110)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        rows = [row for draw in draws(REPORTING_SEEDS) for row in measure(draw, draw.seed == 0)]
    results = pd.DataFrame(rows, columns=["family", "method", "kept", "accuracy", "seconds"])
    adapted = results["method"].isin(ADAPTERS)

    def means(chosen: pd.Series, column: str) -> pd.DataFrame:
        return results[chosen].pivot_table(column, ["family", "method"], "kept", sort=False)

    tables = {
        "1-NN accuracy": means(~adapted, "accuracy")[[*SHARES, "auto"]],
        "1-NN accuracy after adapting": means(adapted, "accuracy"),
        "CPU seconds to adapt": means(adapted, "seconds"),
    }
    plot(tables, folder / "ranking.png")
    return {
        title: table.set_axis([", ".join(key) for key in table.index])
        for title, table in tables.items()
    }
