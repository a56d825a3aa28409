"""The default model on mixed tables with natural shift, beside the simple models."""

import time
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import peers
from benchmarks.classifier.cached_fits import Task, with_targets
from benchmarks.classifier.trials import OURS, by_family, record, variants

from fewshift import FewShiftClassifier
from fewshift.evaluation.answers import Predictions
from fewshift.threads import one_blas_thread
from fewshift.training.portfolio import PUBLISHED

CONDITIONS = {"no target labels": False, "100 target labels": True}
SIMPLE = ["logistic regression", "regularised LightGBM", peers.AVERAGE]


def peer_answers(task: Task) -> Iterator[tuple[str, Predictions]]:
    """The peers pool whatever labels there are, and decide by probability over class share."""
    pooled = pd.concat([task.source, task.target]).dropna(subset="label")
    codes = pd.Index(task.plan.dataset.classes).get_indexer(pooled.pop("label"))
    known, test = peers.with_categories(pooled, task.X_test)
    shares = np.bincount(codes) / len(codes)
    with one_blas_thread():
        chances = {
            k: make().fit(known, codes).predict_proba(test) for k, make in peers.PEERS.items()
        }
    for name, given in (chances | {peers.AVERAGE: peers.plain_average(chances)}).items():
        odds = given if name == peers.BALANCED_LIGHTGBM else given / shares
        yield name, Predictions(odds.argmax(axis=1), given)


def trial(task: Task) -> Iterator[dict]:
    rates = np.bincount(task.truth[task.truth >= 0]) / np.sum(task.truth >= 0)
    source = task.plan.dataset.source.codes
    others = task.stored(f"{task.labels}-peers", lambda: list(peer_answers(task)))
    for name, predictions in [*variants(task), *others]:
        off, beyond = np.nan, np.nan
        if len(task.plan.dataset.classes) == 2:
            off = 100 * abs(predictions.probabilities[:, 1].mean() - rates[1])
            beyond = off - 100 * abs(source.mean() - rates[1])
        yield record(task, name, predictions, rate_error=off, beyond_source=beyond)


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    models = rows.groupby("model", sort=False)
    families = by_family(rows, "roc_auc").drop(columns="mean")
    return (
        models[["roc_auc", "balanced_accuracy", "log_loss", "rate_error"]]
        .mean()
        .assign(
            worst_rate=models["rate_error"].max(),
            worst_beyond_source=models["beyond_source"].max(),
            worst_family=(families - families.loc[SIMPLE].max()).min(axis=1),
        )
    )


def fit_seconds(task: Task) -> dict[str, float]:
    """Return the CPU time of a whole default fit, of its published methods, and of LightGBM."""
    X, target = task.source.drop(columns="label"), task.target
    assert target is not None
    start = time.process_time()
    model = FewShiftClassifier().fit(
        X, task.source["label"], target.drop(columns="label"), target["label"]
    )
    ours, pooled = (
        time.process_time() - start,
        pd.concat([task.source, target]).dropna(subset="label"),
    )
    labels = pooled.pop("label").astype(str)
    known, start = peers.with_categories(pooled, task.X_test)[0], time.process_time()
    peers.PEERS[peers.BALANCED_LIGHTGBM]().fit(known, labels)
    seconds = {recipe["name"]: recipe["seconds"] for recipe in model.recipes_}
    published = sum(seconds.get(name, 0) for name in PUBLISHED) / sum(seconds.values())
    return {OURS: ours, "LightGBM": time.process_time() - start, "published share": published}


def run(folder: Path, seeds: Iterable[int] = (0, 1)) -> dict[str, pd.DataFrame]:
    tables, cache, times = {}, folder.parent / "cache", {}
    for protocol, (condition, labelled) in product(("tables", "more tables"), CONDITIONS.items()):
        tasks = [
            t for seed in seeds for t in with_targets(cache, protocol, seed, labelled=labelled)
        ]
        rows = pd.DataFrame([row for task in tasks for row in trial(task)])
        rows.to_csv(folder / f"{protocol}, {condition}.csv", index=False)
        tables[f"{protocol}, {condition}"] = summary(rows)
        tables[f"ROC AUC, {protocol}, {condition}"] = (
            by_family(rows, "roc_auc").loc[[OURS, *SIMPLE]].T
        )
        if protocol == "tables":  # the first pair of every other family
            times[condition] = pd.DataFrame(map(fit_seconds, tasks[:30:4])).mean()
    return tables | {"Seconds a fit": pd.DataFrame(times)}
