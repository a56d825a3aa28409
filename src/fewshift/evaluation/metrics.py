"""The nine scores that runs and evaluations report, and what a model without skill would get."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.errors import InputError

# --- The five metrics, computed for many weightings of the same rows at once.


MetricName = Literal["balanced_accuracy", "f1", "accuracy", "roc_auc", "average_precision"]
METRICS: tuple[str, ...] = get_args(MetricName)


@dataclass(frozen=True)
class Predictions:
    """A model's answers: a class code for each row, and an (n_rows, n_classes) probability table.

    The code is not always the likeliest class, since the decision threshold suits the metric.

    >>> Predictions(np.array([1, 0]), np.array([[0.7, 0.3], [0.9, 0.1]])).take([0]).codes.tolist()
    [1]
    """

    codes: NDArray[np.intp]
    probabilities: NDArray[np.floating]

    @classmethod
    def joined(cls, parts: list["Predictions"]) -> "Predictions":
        codes = np.concatenate([part.codes for part in parts])
        return cls(codes, np.vstack([part.probabilities for part in parts]))

    def take(self, rows: NDArray) -> "Predictions":
        return Predictions(self.codes[rows], self.probabilities[rows])


@dataclass(frozen=True)
class Metric:
    """A metric over class codes.

    ``positive`` is the class that F1, ROC AUC and average precision are about; with ``None`` they
    are macro-averaged. Macro averages run over the classes that the rows really have.

    >>> codes = np.array([0, 1, 1, 1])
    >>> Metric("f1", positive=1).score(np.array([0, 0, 0, 1]), Predictions(codes, np.eye(2)[codes]))
    0.5
    """

    name: str = "balanced_accuracy"
    positive: int | None = None

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise InputError(f"Unknown metric {self.name!r}. Choose one of {', '.join(METRICS)}.")

    @property
    def ranks(self) -> bool:
        """Whether the metric reads probabilities instead of decisions."""
        return self.name in ("roc_auc", "average_precision")

    def score(
        self, truth: NDArray, predictions: Predictions, weights: NDArray | None = None
    ) -> float:
        """The score, or NaN where the rows cannot give one (ROC AUC on a single class)."""
        weights = np.ones(len(truth)) if weights is None else weights
        return float(self.scores(truth, predictions, weights[None, :])[0])

    def scores(self, truth: NDArray, predictions: Predictions, weights: NDArray) -> NDArray:
        """One score for each row of ``weights``, which has the shape (n_weightings, n_rows)."""
        right = truth == predictions.codes
        if self.name == "accuracy":
            return ratio(weights @ right, weights.sum(axis=1))
        one_class = self.positive is not None and self.name != "balanced_accuracy"
        classes = np.array([self.positive]) if one_class else np.unique(truth)
        if len(truth) == 0:
            return np.full(len(weights), np.nan)
        member = truth[:, None] == classes
        if self.ranks:
            rank = _roc_auc if self.name == "roc_auc" else _average_precision
            columns = [
                rank(*_by_score(member[:, i], predictions.probabilities[:, code], weights))
                for i, code in enumerate(classes)
            ]
            return np.mean(columns, axis=0)
        hits, actual = weights @ (member & right[:, None]), weights @ member
        if self.name == "balanced_accuracy":
            return ratio(hits, actual).mean(axis=1)
        called = weights @ (predictions.codes[:, None] == classes)
        return ratio(2 * hits, actual + called).mean(axis=1)


def ratio(top: NDArray, bottom: NDArray) -> NDArray:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _by_score(member: NDArray, score: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """The positive and the negative weight at each distinct score, highest score first."""
    levels, level = np.unique(-score, return_inverse=True)
    rows = np.arange(len(score))
    ties = sparse.csr_array((np.ones(len(score)), (level, rows)), (len(levels), len(score)))
    return (ties @ (weights * member).T).T, (ties @ (weights * ~member).T).T


def _roc_auc(positive: NDArray, negative: NDArray) -> NDArray:
    above = positive.cumsum(axis=1) - positive / 2
    return ratio((above * negative).sum(axis=1), positive.sum(axis=1) * negative.sum(axis=1))


def _average_precision(positive: NDArray, negative: NDArray) -> NDArray:
    precision = np.nan_to_num(ratio(positive.cumsum(axis=1), (positive + negative).cumsum(axis=1)))
    return ratio((precision * positive).sum(axis=1), positive.sum(axis=1))


# --- The nine scores that runs and evaluations report, and what a model without skill would get.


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
