"""The nine scores that runs and evaluations report, and what a model without skill would get."""

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.metrics._scores import Metric, Predictions, ratio

LOSSES = ("log_loss", "brier")
SCORES = (
    *("accuracy", "balanced_accuracy", "f1", "precision", "recall"),
    *("roc_auc", "average_precision", *LOSSES),
)
# Bounds what one confident mistake can cost, at 13.8.
_LEAST_PROBABILITY = 1e-6


def row_losses(truth: NDArray, probabilities: NDArray, kind: str) -> NDArray:
    """Each row's "brier" or "log_loss". With two classes Brier's runs from 0 to 1, else to 2."""
    if kind not in LOSSES:
        raise InputError(f"Unknown loss {kind!r}. Choose one of {', '.join(LOSSES)}.")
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


def chance_levels(
    truth: NDArray, predictions: Predictions, positive: int | None, weights: NDArray | None = None
) -> dict[str, float]:
    """For each of `SCORES`, what is to be had on these rows without reading them.

    That is the best constant answer: the commonest class for accuracy, the class rates for the
    losses, and for F1 a flag on every row. Recall, and F1 without ``positive``, are those of
    flagging as many rows as ``predictions`` do, at random.
    """
    n_classes = predictions.probabilities.shape[1]
    totals = np.bincount(truth, weights, n_classes)
    if not totals.sum():
        return dict.fromkeys(SCORES, np.nan)
    rates = totals / totals.sum()
    called = np.bincount(predictions.codes, weights, n_classes) / totals.sum()
    present = np.flatnonzero(rates)
    rate, flagged = (
        shares[present if positive is None else [positive]] for shares in (rates, called)
    )
    f1 = 2 * rate * flagged / (rate + flagged) if positive is None else 2 * rate / (rate + 1)
    constant = np.tile(rates, (n_classes, 1))
    losses = {kind: rates @ row_losses(np.arange(n_classes), constant, kind) for kind in LOSSES}
    levels = {
        "accuracy": rates.max(),
        "balanced_accuracy": 1 / len(present),
        "f1": f1.mean(),
        "precision": rate.mean(),
        "recall": flagged.mean(),
        "roc_auc": 0.5,
        "average_precision": rate.mean(),
    }
    return {name: float(level) for name, level in (levels | losses).items()}


def chance_level(
    metric: Metric, truth: NDArray, predictions: Predictions, weights: NDArray | None = None
) -> float:
    """Return one metric's entry of `chance_levels`."""
    return chance_levels(truth, predictions, metric.positive, weights)[metric.name]
