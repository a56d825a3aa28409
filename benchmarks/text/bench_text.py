"""The default model on text, beside TF-IDF with logistic regression and skrub's default pipeline."""

import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.protocols import ShiftSplit
from benchmarks.text import corpora
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from fewshift import FewShiftClassifier

TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"
Labels = pd.Series | None


def default(split: ShiftSplit, labels: Labels, **settings: Any) -> Any:
    return FewShiftClassifier(**settings).fit(
        split.X_source, split.y_source, split.X_target, labels
    )


def with_encoder(split: ShiftSplit, labels: Labels) -> Any:
    return default(split, labels, text_model=TEXT_MODEL)


def skrub_pipeline(split: ShiftSplit, labels: Labels) -> Any:
    from skrub import tabular_pipeline

    rows, y = corpora.labelled(split, labels)
    both = pd.concat([split.X_source, split.X_target], ignore_index=True)
    return tabular_pipeline("classifier").fit(both.iloc[rows], y.to_numpy())


MODELS: dict[str, tuple[Callable[[ShiftSplit, Labels], Any], tuple[str, ...]]] = {
    "fewshift": (default, ("reviews", "sentences", "task_types", "car_classes")),
    corpora.PEER: (corpora.tfidf_regression, ("reviews", "sentences", "task_types", "car_classes")),
    "skrub": (skrub_pipeline, ("sentences", "task_types", "car_classes")),
    "fewshift with text_model": (with_encoder, ("sentences",)),
}


def score(model: Any, split: ShiftSplit) -> float:
    """Return the accuracy on reviews, and else the ROC AUC, as a mean over the known classes."""
    if split.family == "reviews":
        return float(np.mean(model.predict(split.X_test) == split.y_test))
    known = split.y_test.isin(model.classes_)
    chances, truth = model.predict_proba(split.X_test[known]), split.y_test[known]
    columns = zip(model.classes_, chances.T, strict=True)
    return float(np.mean([roc_auc_score(truth == c, p) for c, p in columns if (truth == c).any()]))


def trials(split: ShiftSplit, models: Any = MODELS) -> Iterator[dict[str, Any]]:
    for count in (0,) if split.family == "reviews" else (0, 100):
        for name in models:
            fit, families = MODELS[name]
            if split.family in families:
                start = time.process_time()
                model = fit(split, split.first_labels(count) if count else None)
                seconds = time.process_time() - start
                yield {
                    "family": split.family, "pair": split.name, "labels": count, "model": name,
                    "score": 100 * score(model, split), "seconds": seconds,
                }  # fmt: skip


def run(folder: Path) -> dict[str, pd.DataFrame]:
    tables = list(protocols.more_tables(text=True))
    with threadpool_limits(1):
        default(tables[-1], None)  # loads the compiled code
        splits = chain(corpora.sentences(), corpora.reviews(), tables)
        rows = pd.DataFrame([row for split in splits for row in trials(split)])
    rows.to_csv(folder / "pairs.csv", index=False)
    scores, seconds = (
        rows.pivot_table(figure, ["family", "labels"], "model") for figure in ("score", "seconds")
    )
    return {
        "Scores": scores,
        "CPU seconds for a fit": seconds,
        "Times the peer's": seconds.div(seconds[corpora.PEER], axis=0),
    }
