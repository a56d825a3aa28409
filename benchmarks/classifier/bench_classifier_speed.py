"""FewShiftClassifier's time to fit and to answer, beside LightGBM, on one thread unless said."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.measure import peak_gigabytes, seconds
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer

from fewshift import FewShiftClassifier


def peer(threads: int = 1) -> LGBMClassifier:
    return LGBMClassifier(class_weight="balanced", verbose=-1, n_jobs=threads)


def large(ours: bool, rows: int = 1_000_000) -> tuple[float, float, float]:
    """Wall and CPU seconds and accuracy, with a target of a tenth in which three features moved."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + rows // 5, 50), np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2 > rng.normal(
        size=len(X)
    )
    X[rows:, 2:5] = 3 * X[rows:, 2:5] + 2
    seen = rows + rows // 10
    start = time.perf_counter(), time.process_time()
    if ours:
        model = FewShiftClassifier(n_jobs=2).fit(X[:rows], y[:rows], X[rows:seen])
    else:
        model = peer(2).fit(X[:rows], y[:rows])
    taken = time.perf_counter() - start[0], time.process_time() - start[1]
    return *taken, 100 * model.score(X[seen:], y[seen:])


def many_categories(ours: bool) -> None:
    """Fit and answer 200,000 rows of 30 text columns with 60 categories each."""
    rng = np.random.default_rng(0)
    codes, names = rng.integers(60, size=(200_000, 30)), np.array([f"c{i}" for i in range(60)])
    y = rng.normal(size=60)[codes[:, :5]].sum(axis=1) > rng.normal(size=len(codes))
    X = pd.DataFrame({f"x{j}": pd.array(names[codes[:, j]], "str") for j in range(30)})
    model, X = (FewShiftClassifier(n_jobs=2), X) if ours else (peer(2), X.astype("category"))
    model.fit(X, y).predict_proba(X)


def wide(columns: int, rows: int = 200) -> dict[str, float]:
    """CPU seconds to fit a table of which 20 columns tell the class, beside a shifted target."""
    rng, y = np.random.default_rng(0), np.arange(2 * rows) % 2
    X = rng.standard_normal((2 * rows, columns), np.float32)
    X[:, :20] += 0.7 * y[:, None]
    X[rows:] += rng.normal(0, 0.5, columns)
    fits = {
        "LightGBM": partial(peer().fit, X[:rows], y[:rows]),
        "no target": partial(FewShiftClassifier().fit, X[:rows], y[:rows]),
        "shifted target": partial(FewShiftClassifier().fit, X[:rows], y[:rows], X[rows:]),
    }
    taken = {}
    for name, fit in fits.items():
        start = time.process_time()
        fit()
        taken[name] = time.process_time() - start
    return taken


def run(folder: Path) -> dict[str, pd.DataFrame]:
    X, y = load_breast_cancer(return_X_y=True)
    target = X[269:].copy()
    target[:, :5] *= 10
    labels = np.where(np.arange(300) < 20, y[269:], np.nan)
    fits: dict[str, Any] = {
        "LightGBM": partial(peer().fit, X[:500], y[:500]),
        "no target": partial(FewShiftClassifier().fit, X[:500], y[:500]),
        "shifted target": partial(FewShiftClassifier().fit, X[:500], y[:500], target),
        "with 20 labels": partial(FewShiftClassifier().fit, X[:500], y[:500], target, labels),
    }
    gas = next(protocols.shift(families=["gas"]))
    models: dict[str, Any] = {
        "LightGBM": peer().fit(gas.X_source, gas.y_source),
        "fewshift": FewShiftClassifier().fit(gas.X_source, gas.y_source, gas.X_target),
    }
    rows = gas.X_test.sample(1000, replace=True, random_state=0)
    latency = {
        name: [1000 * seconds(partial(model.predict_proba, rows[:n]), 20) for n in (1, 1000)]
        for name, model in models.items()
    }
    measured = {"LightGBM": peak_gigabytes(large, False), "fewshift": peak_gigabytes(large, True)}
    return {
        "Seconds to fit 500 x 30": pd.DataFrame(
            {"seconds": {k: seconds(v) for k, v in fits.items()}}
        ),
        "CPU seconds for 200 rows": pd.DataFrame(
            {f"{d:,} columns": wide(d) for d in (2000, 20_000)}
        ),
        "Milliseconds to answer gas rows": pd.DataFrame(latency, ["1 row", "1000 rows"]).T,
        "Peak GB for 200,000 rows of 30 x 60 categories": pd.DataFrame(
            {"GB": [peak_gigabytes(many_categories, ours)[1] for ours in (False, True)]},
            ["LightGBM", "fewshift"],
        ),
        "1,000,000 x 50 on two threads": pd.DataFrame(
            {name: [*figures, peak] for name, (figures, peak) in measured.items()},
            ["seconds", "CPU seconds", "accuracy", "peak GB"],
        ).T,
    }
