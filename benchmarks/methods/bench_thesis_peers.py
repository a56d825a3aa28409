"""The thesis's other peers beside the methods that it compares them with."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.methods.bench_metric_learning import f1
from benchmarks.methods.thesis_peers import bmkr, gfc, imls
from lightgbm import LGBMClassifier
from threadpoolctl import threadpool_limits

from fewshift import FourierBoostClassifier, ImbalancedMetricLearner

# Tuned, on these sets and a sixteenth (Gautheron 2020). FourierBoost is the thesis's GBRFF2.
PUBLISHED_ACCURACY = {"BMKR": 88.4, "GFC": 85.7, "LightGBM": 89.0, "FourierBoost": 89.1}


def accuracies(split: protocols.Split) -> dict[str, float]:
    X, y, seed = split.X_train, split.y_train, split.seed
    models = {
        "BMKR": bmkr(X, y, seed),
        "GFC": gfc(X, y, seed),
        "LightGBM": LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1).fit(X, y).predict,
        "FourierBoost": FourierBoostClassifier(n_jobs=1, random_state=seed).fit(X, y).predict,
    }
    return {
        name: 100 * np.mean((model(split.X_test) > 0) == split.y_test)
        for name, model in models.items()
    }


def f1_scores(split: protocols.Split) -> dict[str, float]:
    X, y, seed = split.X_train, split.y_train, split.seed
    return {
        "Euclidean": f1(split, np.asarray),
        "IMLS": f1(split, imls(X, y, seed)),
        "IML": f1(split, ImbalancedMetricLearner(random_state=seed).fit(X, y).transform),
    }


def run(folder: Path, seeds: Iterable[int] = (0, 1)) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        small = pd.DataFrame(map(accuracies, protocols.small_data(seeds))).mean()
        rare = pd.DataFrame(map(f1_scores, protocols.imbalanced(seeds))).mean()
    return {
        "Small-data accuracy": pd.DataFrame({"here": small, "published": PUBLISHED_ACCURACY}),
        "Imbalanced F1 of 3-NN": rare.to_frame("here"),
    }
