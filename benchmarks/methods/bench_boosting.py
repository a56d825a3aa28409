"""Accuracy of the boosters and the landmark features beside LightGBM and an RBF SVM."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.protocols import Split, small_data
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from fewshift import FourierBoostClassifier, LandmarkBoostClassifier, LandmarkKernelFeatures

Models = dict[str, Callable[[int], BaseEstimator]]

GRID = {"gamma": [0.25, 1.0], "regularization": [0.05, 0.2, 0.8]}
PUBLISHED: dict[str, Any] = {"loss": "exponential", "focus": 0, "compress_tails": False}
ROW_COUNTS = (20, 40, 80, 160, 320)


def tuned(seed: int) -> GridSearchCV:
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    # On a few dozen rows a fold, accuracy is too coarse to rank settings.
    return GridSearchCV(
        FourierBoostClassifier(random_state=seed), GRID, scoring="neg_log_loss", cv=folds
    )


MODELS: Models = {
    "FourierBoost": lambda seed: FourierBoostClassifier(random_state=seed),
    "LandmarkBoost": lambda seed: LandmarkBoostClassifier(random_state=seed),
    "Landmark features + linear SVM": lambda seed: make_pipeline(
        LandmarkKernelFeatures(random_state=seed), LinearSVC(random_state=seed)
    ),
    "LightGBM": lambda seed: LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1),
    "RBF SVM": lambda _: SVC(),
}
VARIANTS: Models = {
    "FourierBoost, tuned": tuned,
    "FourierBoost, max_iter=0": lambda seed: FourierBoostClassifier(max_iter=0, random_state=seed),
    "FourierBoost, paper settings": lambda seed: FourierBoostClassifier(
        learning_rate=1, gamma=1, **PUBLISHED, random_state=seed
    ),
    "LandmarkBoost, paper settings": lambda seed: LandmarkBoostClassifier(
        **PUBLISHED, random_state=seed
    ),
}
FEW_ROW_MODELS: Models = {
    **{name: MODELS[name] for name in ("FourierBoost", "LandmarkBoost", "LightGBM")},
    # At its default of 20 rows a leaf, LightGBM cannot split 20 rows at all.
    "LightGBM, 3 rows a leaf": lambda seed: LGBMClassifier(
        min_child_samples=3, random_state=seed, n_jobs=1, verbose=-1
    ),
}


def score(models: Models, splits: Iterable[Split]) -> pd.DataFrame:
    records = []
    for split in splits:
        for name, make in models.items():
            model = make(split.seed).fit(split.X_train, split.y_train)
            accuracy = 100 * np.mean(model.predict(split.X_test) == split.y_test)
            loss = np.nan
            if hasattr(model, "predict_proba"):
                loss = log_loss(split.y_test, model.predict_proba(split.X_test))
            records.append((split.name, name, accuracy, loss))
    return pd.DataFrame(records, columns=["set", "model", "accuracy", "log loss"])


def shrunk(splits: Iterable[Split], rows: int) -> Iterator[Split]:
    """At most ``rows`` training rows, standardised on those alone, and the same test rows."""
    for split in splits:
        X, y = split.X_train, split.y_train
        if len(y) > rows + 1:
            X, _, y, _ = train_test_split(
                X, y, train_size=rows, stratify=y, random_state=split.seed
            )
        scaler = StandardScaler().fit(X)
        yield replace(
            split, X_train=scaler.transform(X), y_train=y, X_test=scaler.transform(split.X_test)
        )


def plot(curves: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(curve, marker="o", linestyle="--" if "LightGBM" in name else "-", label=name)
    axes.set(xscale="log", xlabel="training rows, at most", ylabel="accuracy (%)")
    axes.set_title("Mean accuracy over 15 sets as rows get fewer")
    axes.set_xticks(curves.index, map(str, curves.index))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    splits = list(small_data())
    scores = score(MODELS | VARIANTS, splits)
    by_set = scores.pivot_table("accuracy", "set", "model")[list(MODELS)]
    curves = pd.DataFrame(
        {
            rows: score(FEW_ROW_MODELS, shrunk(splits, rows)).groupby("model")["accuracy"].mean()
            for rows in ROW_COUNTS
        }
    ).T.rename_axis("rows")
    plot(curves, folder / "fewer_rows.png")
    return {
        "Small-data protocol": scores.groupby("model", sort=False)[["accuracy", "log loss"]].mean(),
        "Accuracy by set": by_set,
        "Accuracy as rows get fewer": curves,
    }
