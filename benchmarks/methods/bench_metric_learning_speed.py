"""Time and memory of ImbalancedMetricLearner, beside scikit-learn's NCA."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.measure import peak_gigabytes, seconds
from matplotlib.figure import Figure
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from threadpoolctl import threadpool_limits

from fewshift import ImbalancedMetricLearner


def against_nca() -> pd.DataFrame:
    models = {"IML": ImbalancedMetricLearner(), "NCA": NeighborhoodComponentsAnalysis()}
    with threadpool_limits(1):
        times = {
            split.name: {
                f"{name} seconds": seconds(partial(model.fit, split.X_train, split.y_train), 2)
                for name, model in models.items()
            }
            for split in protocols.imbalanced([0])
        }
    table = pd.DataFrame(times).T
    table.loc["total"] = table.sum()
    table["times faster"] = table["NCA seconds"] / table["IML seconds"]
    return table


def fit_seconds(rows: int, features: int) -> float:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(0, 0.3, rows) > 2.2
    return seconds(partial(ImbalancedMetricLearner(random_state=0).fit, X, y), 2)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    peers = against_nca()
    shapes = [(1000, 50), (10_000, 50), (100_000, 50), (1_000_000, 50), (1000, 4096)]
    sizes = pd.DataFrame(
        [peak_gigabytes(fit_seconds, *shape) for shape in shapes],
        index=[f"{rows:,} x {features:,}" for rows, features in shapes],
        columns=["seconds", "peak GB"],
    )
    sizes["times a tenth of the rows"] = (sizes["seconds"] / sizes["seconds"].shift()).iloc[:-1]

    figure = Figure(figsize=(7, 6), layout="constrained")
    times = peers.drop(index="total", columns="times faster").sort_values("NCA seconds")
    times.plot.barh(ax=figure.subplots(), logx=True, width=0.8, title="Seconds a fit, one thread")
    figure.savefig(folder / "metric_learning_speed.png", dpi=110)
    return {"Fit time against NCA": peers, "Large tables": sizes}
