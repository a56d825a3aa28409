"""The nine scores that runs and evaluations report, and what a model without skill would get."""

import numpy as np
from numpy.typing import NDArray

from fewshift.metrics._scores import METRICS, Metric, Predictions, ratio

LOSSES = ("log_loss", "brier")
SCORES = (
    *("accuracy", "balanced_accuracy", "f1", "precision", "recall"),
    *("roc_auc", "average_precision", *LOSSES),
)
# Bounds what one confident mistake can cost, at 13.8.
_LEAST_PROBABILITY = 1e-6


def row_losses(truth: NDArray, probabilities: NDArray, kind: str) -> NDArray:
    """Each row's "brier" or "log_loss". With two classes Brier's runs from 0 to 1, else to 2."""
    probabilities = np.asarray(probabilities, np.float64)
    of_truth = probabilities[np.arange(len(truth)), truth]
    if kind == "log_loss":
        return -np.log(np.maximum(of_truth, _LEAST_PROBABILITY))
    squares = (probabilities**2).sum(axis=1) - of_truth**2 + (1 - of_truth) ** 2
    return squares / 2 if probabilities.shape[1] == 2 else squares


def weighted_scores(
    name: str, truth: NDArray, predictions: Predictions, positive: int | None, weights: NDArray
) -> NDArray:
    """One of `SCORES` for each row of ``weights``, which has the shape (n_weightings, n_rows)."""
    if not len(truth):
        return np.full(len(weights), np.nan)
    if name in LOSSES:
        losses = row_losses(truth, predictions.probabilities, name)
        return ratio(weights @ losses, weights.sum(axis=1))
    if name not in ("precision", "recall"):
        return Metric(name, positive).scores(truth, predictions, weights)
    classes = np.unique(truth) if positive is None else np.array([positive])
    member, called = truth[:, None] == classes, predictions.codes[:, None] == classes
    hits = weights @ (member & called)
    if name == "recall":
        return ratio(hits, weights @ member).mean(axis=1)
    return np.nan_to_num(ratio(hits, weights @ called)).mean(axis=1)


def all_scores(
    truth: NDArray, predictions: Predictions, positive: int | None, weights: NDArray | None = None
) -> dict[str, float]:
    """Every one of `SCORES`, NaN where the rows cannot give it.

    Without ``positive`` the scores of one class are averaged over the classes that the rows have.
    A class that is never predicted has the precision 0.
    """
    one = (np.ones(len(truth)) if weights is None else np.asarray(weights, float))[None, :]
    return {n: float(weighted_scores(n, truth, predictions, positive, one)[0]) for n in SCORES}


def chance_level(metric: Metric, truth: NDArray, weights: NDArray | None = None) -> float:
    """Return the best score that is to be had on these rows without reading them.

    For accuracy that is the commonest class, and for one class's F1 a flag on every row. Macro F1 is
    best with guesses at the class rates.

    >>> chance_level(Metric("average_precision", 1), np.array([0, 0, 0, 1]))
    0.25
    """
    totals = np.bincount(truth, weights, (metric.positive or 0) + 1)
    if not totals.sum():
        return np.nan
    rates, even = totals / totals.sum(), 1 / np.count_nonzero(totals)
    rate = even if metric.positive is None else rates[metric.positive]
    levels = {
        "accuracy": rates.max(),
        "balanced_accuracy": even,
        "f1": even if metric.positive is None else 2 * rate / (rate + 1),
        "roc_auc": 0.5,
        "average_precision": rate,
    }
    return float(levels[metric.name])


def chance_levels(
    truth: NDArray, predictions: Predictions, positive: int | None, weights: NDArray | None = None
) -> dict[str, float]:
    """Return a `chance_level` for each of `SCORES`.

    The losses are those of the class rates, and recall that of flagging as many rows as
    ``predictions`` do, at random.
    """
    n_classes = predictions.probabilities.shape[1]
    totals = np.bincount(truth, weights, n_classes)
    if not totals.sum():
        return dict.fromkeys(SCORES, np.nan)
    rates = totals / totals.sum()
    called = np.bincount(predictions.codes, weights, n_classes) / totals.sum()
    levels = {name: chance_level(Metric(name, positive), truth, weights) for name in METRICS}
    levels["precision"] = levels["average_precision"]
    levels["recall"] = called[np.flatnonzero(rates) if positive is None else [positive]].mean()
    for kind in LOSSES:
        levels[kind] = rates @ row_losses(
            np.arange(n_classes), np.tile(rates, (n_classes, 1)), kind
        )
    return {name: float(levels[name]) for name in SCORES}
