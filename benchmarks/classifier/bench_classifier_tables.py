"""The default model on mixed tables with natural shift, beside the simple models."""

import time
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import peers, protocols
from benchmarks.classifier.trials import OURS, by_family, counts_unseen, fitted, scored, scores
from benchmarks.protocols import ShiftSplit

from fewshift.evaluation.answers import Predictions
from fewshift.threads import one_blas_thread

PROTOCOLS = {"tables": protocols.tables, "more tables": protocols.more_tables}
CONDITIONS = {"no target labels": 0, "100 target labels": 100}
SIMPLE = ["logistic regression", "regularised LightGBM", peers.AVERAGE]


def ours(split: ShiftSplit, labels: pd.Series) -> dict:
    start = time.process_time()
    model = fitted(split, labels)
    return {"model": OURS, "seconds": time.process_time() - start} | scores(model, split)


def others(split: ShiftSplit, labels: pd.Series) -> Iterator[dict]:
    """The peers pool whatever labels there are, and decide by probability over class share."""
    X = pd.concat([split.X_source, split.X_target[labels.notna()]])
    codes, classes = pd.factorize(pd.concat([split.y_source, labels.dropna()]), sort=True)
    known, test = peers.with_categories(X, split.X_test)
    shares, chances, seconds = np.bincount(codes) / len(codes), {}, {}
    for name, make in peers.PEERS.items():
        start = time.process_time()
        model = make().fit(known, codes)
        seconds[name], chances[name] = time.process_time() - start, model.predict_proba(test)
    for name, given in (chances | {peers.AVERAGE: peers.plain_average(chances)}).items():
        odds = given if name == peers.BALANCED_LIGHTGBM else given / shares
        answers = Predictions(odds.argmax(axis=1), given)
        card = scored(answers, list(classes), split.y_test, unseen=counts_unseen(split))
        yield {"model": name, "seconds": seconds.get(name)} | card


def trial(split: ShiftSplit, count: int) -> list[dict]:
    labels, about = split.first_labels(count), {"family": split.family, "pair": split.name}
    with one_blas_thread():
        return [about | row for row in (ours(split, labels), *others(split, labels))]


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    figures = ["roc_auc", "balanced_accuracy", "log_loss", "seconds"]
    means = rows.groupby("model", sort=False)[figures].mean()
    families = by_family(rows, "roc_auc").drop(columns="mean")
    return means.assign(
        times_lightgbm=means["seconds"] / means["seconds"][peers.BALANCED_LIGHTGBM],
        worst_family=(families - families.loc[SIMPLE].max()).min(axis=1),
    )


def run(folder: Path, seeds: Iterable[int] = (0, 1)) -> dict[str, pd.DataFrame]:
    tables = {}
    trial(next(protocols.tables()), 100)  # loads the compiled code
    for (protocol, splits), (condition, count) in product(PROTOCOLS.items(), CONDITIONS.items()):
        title = f"{protocol}, {condition}"
        rows = pd.DataFrame(row for seed in seeds for s in splits(seed) for row in trial(s, count))
        rows.to_csv(folder / f"{title}.csv", index=False)
        tables[title] = summary(rows)
        tables[f"ROC AUC, {title}"] = by_family(rows, "roc_auc").loc[[OURS, *SIMPLE]].T
    return tables
