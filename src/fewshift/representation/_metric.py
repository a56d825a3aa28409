"""Imbalanced metric learning."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fewshift.errors import InputError
from fewshift.representation._axes import principal_axes
from fewshift.representation._input import (
    blocks,
    checked,
    column_moments,
    require_choice,
    require_count,
    require_number,
)
from fewshift.representation._pair_loss import PairLoss, descend
from fewshift.representation._pairs import draw_batch, make_pairs

_FULL_RANK_LIMIT = 128
_LOW_RANK = 64
_STEPS_PER_BATCH = 10


class ImbalancedMetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A Mahalanobis metric under which a rare class counts as much as a common one."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        margin: float = 100.0,
        regularization: float = 10.0,
        pairs: str = "neighbors",
        class_weight: str | None = "balanced",
        n_fourier_features: int | None = None,
        gamma: float | None = None,
        batch_size: int | None = 2048,
        max_iter: int = 40,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.margin = margin
        self.regularization = regularization
        self.pairs = pairs
        self.class_weight = class_weight
        self.n_fourier_features = n_fourier_features
        self.gamma = gamma
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric from rows (rows, features) and their classes."""
        self._check_arguments()
        rows, labels = checked(self, X, y)
        codes = _class_codes(labels)
        rng = check_random_state(self.random_state)

        self.mean_, variance = column_moments(rows)
        self.scale_ = np.sqrt(np.where(variance > 0, variance, 1.0))
        self.frequencies_ = self.phases_ = None
        if self.n_fourier_features is not None:
            gamma = self.gamma or 1 / max(np.count_nonzero(variance), 1)
            shape = rows.shape[1], self.n_fourier_features
            self.frequencies_ = rng.normal(0, np.sqrt(2 * gamma), shape)
            self.phases_ = rng.uniform(0, 2 * np.pi, self.n_fourier_features)

        order = np.argsort(codes, kind="stable")
        features = np.empty((len(rows), self.n_fourier_features or rows.shape[1]), np.float32)
        for block in blocks(len(rows), max(rows.shape[1], features.shape[1])):
            features[block] = self._features(rows[order[block]])

        counts = np.bincount(codes)
        balanced = self.class_weight == "balanced"
        weights = 1 - counts / len(rows) if balanced else np.full(len(counts), 0.5)
        self.components_, self.n_iter_ = self._learn(features, counts, weights, rng)
        self.stability_ = _stability(features, counts, weights, self.regularization)
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Rows in a space (rows, components) whose Euclidean distance is the learned metric."""
        check_is_fitted(self)
        rows = checked(self, X, reset=False)
        mapped = np.empty((len(rows), len(self.components_)))
        for block in blocks(len(rows), max(rows.shape[1], self.components_.shape[1])):
            mapped[block] = self._features(rows[block]) @ self.components_.T
        return mapped

    def _features(self, rows: NDArray) -> NDArray:
        standard = (rows - self.mean_) / self.scale_
        if self.frequencies_ is None:
            return standard
        return np.sqrt(2) * np.cos(standard @ self.frequencies_ + self.phases_)

    def _learn(
        self, features: NDArray, counts: NDArray, weights: NDArray, rng: np.random.RandomState
    ) -> tuple[NDArray, int]:
        edges = np.concatenate([[0], np.cumsum(counts)])
        size = min(self.batch_size or len(features), len(features))
        per_batch = self.max_iter if size == len(features) else _STEPS_PER_BATCH
        pair_rng = rng if self.pairs == "random" else None
        L, steps, visited = _start(features, self.n_components, rng), 0, []
        for done in range(0, self.max_iter, per_batch):
            batch = draw_batch(edges, size, rng)
            pairs = make_pairs(features, edges, batch, self.n_neighbors, weights, pair_rng)
            loss = PairLoss(features, pairs, self.margin, self.regularization)
            L, taken = descend(loss, L, min(per_batch, self.max_iter - done))
            steps += taken
            visited.append(L)
        # Each batch pulls the map towards itself; the mean of the later ones cancels that noise.
        return np.mean(visited[len(visited) // 2 :], axis=0), max(steps, 1)

    def _check_arguments(self) -> None:
        for name in ("n_neighbors", "max_iter"):
            require_count(name, getattr(self, name))
        for name in ("n_components", "n_fourier_features", "batch_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_number("margin", self.margin, allow_zero=True)
        require_number("regularization", self.regularization, allow_zero=True)
        if self.gamma is not None:
            require_number("gamma", self.gamma)
        require_choice("pairs", self.pairs, "neighbors", "random")
        require_choice("class_weight", self.class_weight, "balanced", None)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _class_codes(labels: Any) -> NDArray:
    try:
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold one class label a row, all of one type. {error}") from error
    if len(classes) < 2:
        raise InputError(f"y holds 1 class, {classes.tolist()[0]!r}: a metric needs two or more.")
    return codes


def _start(features: NDArray, rank: int | None, rng: np.random.RandomState) -> NDArray:
    """The identity, or the leading principal axes for a map of lower rank."""
    width = features.shape[1]
    rank = rank or (width if width <= _FULL_RANK_LIMIT else _LOW_RANK)
    if rank > width:
        raise InputError(f"n_components is {rank}, but there are {width} feature(s): lower it.")
    if rank == width:
        return np.eye(width)
    mean = features.mean(axis=0, dtype=np.float64)
    axes, _ = principal_axes(features, mean, np.ones(width), rank, rng)
    # Components beyond the rows' own rank stay zero, so the output is always as wide as asked.
    return np.vstack([axes, np.zeros((rank - len(axes), width))])


def _stability(features: NDArray, counts: NDArray, weights: NDArray, strength: float) -> float:
    """β = 2q²(a(2ρ − 1) + 2(1 − ρ)) / (λm), with the rarest class as the positive one."""
    if strength == 0:
        return float("inf")
    q = 4 * float(np.einsum("ij,ij->i", features, features).max())
    rho, a = counts.min() / len(features), weights[counts.argmin()]
    return float(2 * q**2 * (a * (2 * rho - 1) + 2 * (1 - rho)) / (strength * len(features)))
