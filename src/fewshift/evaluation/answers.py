"""A model's answers beside their labels: the one thing that is scored, compared or calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.tables.labels import match_labels


@dataclass(frozen=True)
class Predictions:
    """A class code for each row, and an (n_rows, n_classes) table of probabilities.

    The code is not always the likeliest class, since it follows the model's decision.

    >>> Predictions(np.array([1, 0]), np.array([[0.7, 0.3], [0.9, 0.1]])).take([0]).codes.tolist()
    [1]
    """

    codes: NDArray[np.intp]
    probabilities: NDArray[np.floating]

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        codes = np.concatenate([part.codes for part in parts])
        return cls(codes, np.vstack([part.probabilities for part in parts]))

    @classmethod
    def certain(cls, codes: NDArray, n_classes: int) -> "Predictions":
        """Return the predictions of a model that gives classes and no probabilities."""
        return cls(codes, np.eye(n_classes)[codes])

    @property
    def n_classes(self) -> int:
        return self.probabilities.shape[1]

    def take(self, rows: NDArray) -> "Predictions":
        return Predictions(self.codes[rows], self.probabilities[rows])

    def recoded(self, codes: NDArray, n_classes: int) -> "Predictions":
        """Give each of the model's classes the code in ``codes``, among ``n_classes``."""
        return Predictions(codes[self.codes], self.probabilities @ np.eye(n_classes)[codes])


@dataclass(frozen=True, eq=False, init=False)
class Answers:
    """Rows' true class codes, a model's predictions for them, and how the rows count.

    ``weights`` are 1 unless given. Rows with the same value in ``groups``, such as one patient's
    or copies of one row, are one independent observation.

    >>> answers = Answers(np.array([0, 0, 0, 1]), Predictions.certain(np.array([0, 1, 0, 1]), 2))
    >>> answers.class_rates.tolist(), answers.confusion.tolist()
    ([0.75, 0.25], [[2, 1], [0, 1]])
    """

    truth: NDArray
    predictions: Predictions
    weights: NDArray
    groups: NDArray | None

    def __init__(
        self,
        truth: NDArray,
        predictions: Predictions,
        weights: NDArray | None = None,
        groups: NDArray | None = None,
    ) -> None:
        weights = np.ones(len(truth)) if weights is None else np.asarray(weights, float)
        vars(self).update(truth=truth, predictions=predictions, weights=weights, groups=groups)

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def codes(self) -> NDArray:
        return self.predictions.codes

    @property
    def probabilities(self) -> NDArray:
        return self.predictions.probabilities

    @cached_property
    def units(self) -> NDArray:
        """Each row's independent observation, numbered from 0."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]

    @property
    def class_rates(self) -> NDArray:
        """Each class's share of the rows' weight."""
        totals = np.bincount(self.truth, self.weights, self.predictions.n_classes)
        return totals / totals.sum()

    @property
    def confusion(self) -> NDArray:
        """Unweighted rows by true class (down) and predicted class (across)."""
        size = self.predictions.n_classes
        return np.bincount(self.truth * size + self.codes, minlength=size**2).reshape(size, size)

    def take(self, rows: NDArray) -> "Answers":
        groups = None if self.groups is None else self.groups[rows]
        return Answers(self.truth[rows], self.predictions.take(rows), self.weights[rows], groups)

    def answered(self, predictions: Predictions) -> "Answers":
        """Return the same rows with another model's predictions."""
        return replace(self, predictions=predictions)

    def extended(self, truth: NDArray, predictions: Predictions, weights: NDArray) -> "Answers":
        """Add rows, each an observation of its own."""
        added = self.units.max(initial=-1) + 1 + np.arange(len(truth))
        return Answers(
            np.concatenate([self.truth, truth]),
            Predictions.joined([self.predictions, predictions]),
            np.concatenate([self.weights, weights]),
            np.concatenate([self.units, added]),
        )


def codes_among(own: Sequence[Any], classes: Sequence[Any]) -> NDArray:
    """Return the code of each of a model's classes among others. One more code takes the rest.

    >>> codes_among(["ill", "dead", "well"], ["ill", "well"]).tolist()
    [0, 2, 1]
    """
    codes = match_labels(own, classes)
    return np.where(codes < 0, len(classes), codes)


def recoded_costs(costs: NDArray, codes: NDArray, n_classes: int) -> NDArray:
    """Lay a model's costs out by new codes. A mistake on a class that it lacks costs the most."""
    laid_out = costs.max() * (1 - np.eye(n_classes))
    laid_out[np.ix_(codes, codes)] = costs
    return laid_out


def rarest_class(truth: NDArray, positive: int | None = None) -> tuple[int, int]:
    """Return the code and the rows of the rarest class that a score needs.

    Those are the classes that the rows have, the positive one, and in any case two.

    >>> rarest_class(np.array([0, 2, 2, 0, 2])), rarest_class(np.zeros(9, int))
    ((0, 2), (1, 0))
    """
    counts = np.bincount(truth, minlength=max(2, (positive or 0) + 1))
    needed = (counts > 0) | (np.arange(len(counts)) == positive)
    code = int(np.argmin(counts if needed.sum() < 2 else np.where(needed, counts, np.inf)))
    return code, int(counts[code])


def rare_rows(truth: NDArray, positive: int | None = None) -> int:
    """Count the labelled rows outside the commonest class, or the positive ones if they are fewer.

    >>> rare_rows(np.array([0, 0, 0, 1, 2, -1])), rare_rows(np.array([0, 0, 0, 1, 2]), positive=2)
    (2, 1)
    """
    counts = np.bincount(truth[truth >= 0], minlength=(positive or 0) + 1)
    others = counts.sum() - counts.max()
    return int(others if positive is None else min(others, counts[positive]))


def effective_rows(weights: NDArray) -> float:
    """Return the number of equal rows that would tell as much as these weighted ones (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))
