"""The default model on mixed tables with natural shift, beside the simple models."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import peers
from benchmarks.classifier.cached_fits import Task, with_targets
from benchmarks.classifier.trials import OURS, by_family, record, variants

from fewshift.metrics import Predictions
from fewshift.threads import one_blas_thread

CONDITIONS = {"no target labels": False, "100 target labels": True}
FAR_OFF = 0.2


def peer_answers(task: Task) -> Iterator[tuple[str, Predictions, float]]:
    """The peers pool whatever labels there are, and decide by probability over class share."""
    pooled = pd.concat([task.source, task.target]).dropna(subset="label")
    codes = pd.Index(task.plan.dataset.classes).get_indexer(pooled.pop("label"))
    known, test = peers.with_categories(pooled, task.X_test)
    shares, chances, seconds = np.bincount(codes) / len(codes), {}, {}
    for name, make in peers.PEERS.items():
        start = time.process_time()
        with one_blas_thread():
            model = make().fit(known, codes)
        seconds[name], chances[name] = time.process_time() - start, model.predict_proba(test)
    seconds[peers.AVERAGE] = sum(seconds.values()) - seconds[peers.BALANCED_LIGHTGBM]
    for name, given in (chances | {peers.AVERAGE: peers.plain_average(chances)}).items():
        odds = given if name == peers.BALANCED_LIGHTGBM else given / shares
        yield name, Predictions(odds.argmax(axis=1), given), seconds[name]


def trial(task: Task) -> Iterator[dict]:
    ours, seconds, published = task.fit_default()
    rates, source = np.bincount(task.truth) / len(task.truth), task.plan.dataset.source.codes
    source_is_near = abs(np.bincount(source) / len(source) - rates).max() <= FAR_OFF
    others = [*peer_answers(task), *((*variant, np.nan) for variant in variants(task))]
    for name, predictions, taken in [(OURS, ours, seconds), *others]:
        off = (
            abs(predictions.probabilities.mean(axis=0) - rates).max() if len(rates) == 2 else np.nan
        )
        more = {"published": published} if name == OURS else {}
        far = bool(off > FAR_OFF and source_is_near)
        yield record(
            task, name, predictions, seconds=taken, rate_error=100 * off, far_off=far, **more
        )


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    models = rows.groupby("model", sort=False)
    table = models[
        ["roc_auc", "balanced_accuracy", "log_loss", "rate_error", "seconds", "published"]
    ].mean()
    families = by_family(rows, "roc_auc").drop(columns="mean")
    return table.assign(
        far_off=models["far_off"].sum(),
        worst_family=(families - families.loc["logistic regression"]).min(axis=1),
        times_lightgbm=table["seconds"] / table.loc[peers.BALANCED_LIGHTGBM, "seconds"],
    )


def run(
    folder: Path, seed: int = 0, conditions: dict[str, bool] = CONDITIONS
) -> dict[str, pd.DataFrame]:
    tables, cache = {}, folder / "cache"
    for condition, labelled in conditions.items():
        tasks = [task for task in with_targets(cache, seed, labelled) if task.protocol == "tables"]
        tasks[-1].fit_default()  # loads the compiled code
        rows = pd.DataFrame([row for task in tasks for row in trial(task)])
        rows.to_csv(folder / f"{condition}.csv", index=False)
        tables[f"Means over 30 pairs, {condition}"] = summary(rows)
        tables[f"ROC AUC, {condition}"] = by_family(rows, "roc_auc").head(8).T
    shutil.rmtree(cache)
    return tables
