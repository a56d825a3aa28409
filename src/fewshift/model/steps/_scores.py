"""Steps that turn columns into scores, and scores into probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fewshift.model.steps._paths import Matrix, squared_distances

POINT_FLOOR = 1e-4
_TILE_ROWS = 32  # whose kernel stays in the second cache


@dataclass(frozen=True, eq=False)
class Linear:
    """A projection, or a linear classifier's scores."""

    weights: NDArray
    bias: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        return rows @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class Kernel:
    """exp(−gamma · d²) for the distance d to each anchor; with ``pointed``, exp(−gamma · d)."""

    anchors: NDArray
    gamma: float
    pointed: bool = False

    def __call__(self, rows: NDArray) -> NDArray:
        kernel = squared_distances(rows, self.anchors.astype(rows.dtype, copy=False))
        if self.pointed:
            # The floor keeps rounding near an anchor from being magnified by the root.
            kernel += POINT_FLOOR / self.gamma**2
            np.sqrt(kernel, out=kernel)
        kernel *= -self.gamma
        return np.exp(kernel, out=kernel)


@dataclass(frozen=True, eq=False)
class KernelSum:
    """``Kernel`` and then ``Linear``, a few rows at a time.

    ``centres`` (n_features, n_anchors) and ``weights`` (n_classes, n_anchors) are single precision.
    """

    centres: NDArray
    gamma: float
    pointed: bool
    weights: NDArray
    bias: NDArray

    @cached_property
    def _lifted(self) -> NDArray:
        """Its product with [x, ‖x‖², 1] is the exponent, or with ``pointed`` its square."""
        centres = self.centres.astype(float)
        squares = np.einsum("ij,ij->j", centres, centres)
        terms = np.vstack([-2 * centres, np.ones(len(squares)), squares])
        terms *= self.gamma**2 if self.pointed else -self.gamma
        terms[-1] += POINT_FLOOR * self.pointed
        return terms.astype(np.float32)

    def __call__(self, rows: NDArray) -> NDArray:
        # BLAS rounds by the shape of a product, so every tile is filled up to one shape.
        size = len(rows)
        lifted = np.ones((size + -size % _TILE_ROWS, rows.shape[1] + 2), np.float32)
        lifted[size:, :-2] = 0
        lifted[:size, :-2], lifted[:size, -2] = rows, np.einsum("ij,ij->i", rows, rows)
        kernel = np.empty((_TILE_ROWS, self.centres.shape[1]), np.float32)
        scores = np.empty((len(lifted), len(self.bias)), np.float32)
        for start in range(0, size, _TILE_ROWS):
            tile = slice(start, start + _TILE_ROWS)
            np.matmul(lifted[tile], self._lifted, out=kernel)
            if self.pointed:
                np.negative(np.sqrt(np.abs(kernel, out=kernel), out=kernel), out=kernel)
            np.matmul(np.exp(kernel, out=kernel), self.weights.T, out=scores[tile])
        return scores[:size].astype(rows.dtype, copy=False) + self.bias.astype(rows.dtype)


@dataclass(frozen=True, eq=False)
class Forest:
    """The mean of trees' leaf values. Rows must have no gaps.

    A row goes from a node to ``lefts[node]``, or to the node after that if its value of
    ``features[node]`` is above the threshold. A leaf leads to itself.
    """

    roots: NDArray
    features: NDArray
    thresholds: NDArray
    lefts: NDArray
    values: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        from fewshift.model.steps._compiled import leaf_sums

        sums = np.zeros((len(rows), self.values.shape[1]))
        nodes = self.roots, self.features, self.thresholds, self.lefts, self.values
        leaf_sums(np.ascontiguousarray(rows, np.float32), *nodes, sums)
        return (sums / len(self.roots)).astype(rows.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The votes of the ``count`` nearest anchors; those as near as the last of them vote too."""

    anchors: NDArray
    votes: NDArray
    count: int

    def __call__(self, rows: NDArray) -> NDArray:
        distances = squared_distances(rows, self.anchors.astype(rows.dtype, copy=False))
        reach = np.partition(distances, self.count - 1, axis=1)[:, self.count - 1, None]
        tally = (distances <= reach * (1 + 1e-6) + 1e-9) @ self.votes
        tally = tally / tally.sum(axis=1, keepdims=True) + 0.1
        return tally / tally.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Each class's log density under a Student t; ``whiteners`` has the shape (n_classes, d, d)."""

    means: NDArray
    whiteners: NDArray
    bias: NDArray
    freedom: float

    def __call__(self, rows: NDArray) -> NDArray:
        pairs = zip(self.means, self.whiteners, strict=True)
        squares = np.column_stack([(((rows - m) @ w) ** 2).sum(axis=1) for m, w in pairs])
        return self.bias - (rows.shape[1] + self.freedom) / 2 * np.log1p(squares / self.freedom)


@dataclass(frozen=True, eq=False)
class Softmax:
    sharpness: float = 1.0

    def __call__(self, rows: NDArray) -> NDArray:
        return special.softmax(rows * self.sharpness, axis=1)


@dataclass(frozen=True, eq=False)
class Rebalance:
    """Divides the class ``shares`` that a learner saw out of its probabilities."""

    shares: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        odds = rows / self.shares
        return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Widen:
    """Widens probabilities over the classes that a learner saw to all of the model's classes."""

    seen: NDArray
    n_classes: int

    def __call__(self, rows: NDArray) -> NDArray:
        wide = np.zeros((len(rows), self.n_classes), rows.dtype)
        wide[:, self.seen] = rows
        return wide


@dataclass(frozen=True, eq=False)
class Constant:
    """The answer of a learner that saw a single class."""

    def __call__(self, rows: Matrix) -> NDArray:
        return np.ones((rows.shape[0], 1))


@dataclass(frozen=True, eq=False)
class Native:
    """One of fewshift's own estimators, whose fitted state is plain data."""

    estimator: Any
    method: str

    def __call__(self, rows: Matrix) -> NDArray:
        return getattr(self.estimator, self.method)(rows)


@dataclass(frozen=True, eq=False)
class Foreign:
    """A user's classifier, with the class ``shares`` that it learned divided out of its answers."""

    estimator: Any
    shares: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        if hasattr(self.estimator, "predict_proba"):
            answers = np.asarray(self.estimator.predict_proba(rows))
        elif hasattr(self.estimator, "decision_function"):
            scores = np.asarray(self.estimator.decision_function(rows))
            scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
            answers = special.softmax(scores, axis=1)
        else:
            votes = np.asarray(self.estimator.predict(rows))
            answers = votes[:, None] == np.arange(len(self.shares))
        answers = answers / self.shares
        return answers / answers.sum(axis=1, keepdims=True)
