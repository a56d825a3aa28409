"""Scores with an interval, by the Bayesian bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.metrics._scores import Metric, Predictions

_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """A score, its 90% interval, the rows it rests on, and how many are of the rarest class.

    ``rarest_rows`` is None in what releases before 0.3 stored.

    >>> codes = np.array([0, 1] * 5)
    >>> perfect = estimate(Metric("accuracy"), codes, Predictions(codes, np.eye(2)[codes]))
    >>> perfect.value, perfect.low < 0.9
    (1.0, True)
    """

    value: float
    low: float
    high: float
    rows: int
    rarest_rows: int | None = None


def rarest_class(truth: NDArray, metric: Metric) -> tuple[int, int]:
    """Return the code and the rows of the rarest class that a score needs.

    Those are the classes that the rows have, the positive one, and in any case two.

    >>> rarest_class(np.array([0, 2, 2, 0, 2]), Metric()), rarest_class(np.zeros(9, int), Metric())
    ((0, 2), (1, 0))
    """
    counts = np.bincount(truth, minlength=max(2, (metric.positive or 0) + 1))
    needed = (counts > 0) | (np.arange(len(counts)) == metric.positive)
    code = int(np.argmin(counts if needed.sum() < 2 else np.where(needed, counts, np.inf)))
    return code, int(counts[code])


def resampled_weights(
    weights: NDArray, groups: NDArray | None, draws: int, rng: np.random.Generator
) -> Iterator[NDArray]:
    """Bayesian bootstrap weightings, in blocks of bounded size. A group shares one draw."""
    unit = np.arange(len(weights)) if groups is None else np.unique(groups, return_inverse=True)[1]
    block = max(1, _CELLS_AT_ONCE // len(weights))
    for start in range(0, draws, block):
        drawn = rng.standard_exponential((min(block, draws - start), unit.max() + 1))
        yield drawn[:, unit] * weights


def estimate(
    metric: Metric,
    truth: NDArray,
    predictions: Predictions,
    weights: NDArray | None = None,
    groups: NDArray | None = None,
    draws: int = 400,
) -> Estimate:
    """Score the rows and say how far the score could be off.

    A plain bootstrap gives ten right answers the interval [1, 1]. So half a right and half a wrong
    row join the resampled ones, spread over the classes, as in Jeffreys' interval for a share.
    """
    rows, rarest = len(truth), rarest_class(truth, metric)[1]
    weights = np.ones(rows) if weights is None else weights
    value = metric.score(truth, predictions, weights)
    if np.isnan(value):
        return Estimate(value, value, value, rows, rarest)
    longer_truth, longer = padded(truth, predictions)
    rng = np.random.default_rng(0)
    scores = []
    for block in resampled_weights(weights / weights.mean(), groups, draws, rng):
        prior = prior_weights(len(block), len(longer_truth) - rows, rng)
        scores.append(metric.scores(longer_truth, longer, np.hstack([block, prior])))
    low, high = np.nanquantile(np.concatenate(scores), [0.05, 0.95])
    return Estimate(value, min(float(low), value), max(float(high), value), rows, rarest)


def padded(truth: NDArray, predictions: Predictions) -> tuple[NDArray, Predictions]:
    """The rows, and after them a right and a wrong answer for each class that they have."""
    n_classes = predictions.probabilities.shape[1]
    present = np.unique(truth)
    called = np.concatenate([present, (present + 1) % n_classes])
    added = Predictions(called, np.eye(n_classes)[called])
    return np.concatenate([truth, present, present]), Predictions.joined([predictions, added])


def prior_weights(draws: int, added: int, rng: np.random.Generator) -> NDArray:
    """Draws for the rows that `padded` adds, which together count as one row."""
    return rng.gamma(1 / added, size=(draws, added))
