"""The steps on the path from an encoded row to probabilities.

Each is plain data and treats every row alone. Arithmetic follows the precision of the rows: single
while fitting, for speed, and double in a model, so that a batch's size cannot change an answer.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

Matrix = Any  # a dense array with NaN for gaps, or a CSR matrix

_ROWS_AT_ONCE = 512
_CELLS_AT_ONCE = 2_000_000


class Step(Protocol):
    def __call__(self, rows: Matrix) -> Matrix: ...


Path = tuple[Step, ...]


def follow(path: Iterable[Step], rows: Matrix) -> Matrix:
    for step in path:
        rows = step(rows)
    return rows


def follow_all(paths: Sequence[Path], rows: Matrix, n_classes: int, dtype: type) -> NDArray:
    """Probabilities of shape (n_paths, n_rows, n_classes). A shared first stretch is walked once."""
    answers: NDArray = np.empty((len(paths), rows.shape[0], n_classes), dtype)
    block = int(np.clip(_CELLS_AT_ONCE // rows.shape[1], 64, _ROWS_AT_ONCE))
    for start in range(0, rows.shape[0], block):
        span = slice(start, start + block)
        reached: dict[Path, Matrix] = {(): rows[span].astype(dtype)}
        for index, path in enumerate(paths):
            for depth, step in enumerate(path):
                if path[: depth + 1] not in reached:
                    reached[path[: depth + 1]] = step(reached[path[:depth]])
            answers[index, span] = reached[path]
    return answers


def dense(rows: Matrix) -> NDArray:
    return rows.toarray() if sparse.issparse(rows) else rows


def squared_distances(rows: NDArray, anchors: NDArray) -> NDArray:
    distances = rows @ anchors.T
    distances *= -2
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", anchors, anchors)
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True, eq=False)
class Columns:
    kept: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        return rows[:, self.kept]


@dataclass(frozen=True, eq=False)
class Affine:
    """(x − centre) · scale within ±limit. A gap becomes 0, which is the centre."""

    centre: NDArray
    scale: NDArray
    limit: float = 1e6

    def __call__(self, rows: Matrix) -> NDArray:
        rows = dense(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = ((rows - self.centre) * self.scale).astype(rows.dtype, copy=False)
        scaled[np.isnan(scaled)] = 0
        return np.clip(scaled, -self.limit, self.limit, out=scaled)


@dataclass(frozen=True, eq=False)
class Linear:
    """A projection, or a linear classifier's scores."""

    weights: NDArray
    bias: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        return rows @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class Kernel:
    """Σ coefficients · exp(−gamma · squared distance to an anchor)."""

    anchors: NDArray
    gamma: float
    coefficients: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        kernel = squared_distances(rows, self.anchors.astype(rows.dtype, copy=False))
        kernel *= -self.gamma
        return np.exp(kernel, out=kernel) @ self.coefficients


@dataclass(frozen=True, eq=False)
class Softmax:
    sharpness: float = 1.0

    def __call__(self, rows: NDArray) -> NDArray:
        return special.softmax(rows * self.sharpness, axis=1)


@dataclass(frozen=True, eq=False)
class Spread:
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


@lru_cache(maxsize=8)
def _booster(text: str) -> Any:
    from lightgbm import Booster

    return Booster(model_str=text)


@dataclass(frozen=True, eq=False)
class Trees:
    """LightGBM's model text."""

    text: str

    def __call__(self, rows: Matrix) -> NDArray:
        rows = sparse.csr_matrix(rows) if sparse.issparse(rows) else rows
        answers = _booster(self.text).predict(rows, num_threads=1)
        return np.column_stack([1 - answers, answers]) if answers.ndim == 1 else answers


@dataclass(frozen=True, eq=False)
class Native:
    """One of fewshift's own estimators, whose fitted state is plain data."""

    estimator: Any
    method: str

    def __call__(self, rows: Matrix) -> NDArray:
        return getattr(self.estimator, self.method)(rows)


@dataclass(frozen=True, eq=False)
class Foreign:
    """A user's classifier. Without probabilities, its scores or its votes stand in."""

    estimator: Any

    def __call__(self, rows: Matrix) -> NDArray:
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(rows))
        if not hasattr(self.estimator, "decision_function"):
            votes = np.asarray(self.estimator.predict(rows))
            return (votes[:, None] == self.estimator.classes_).astype(float)
        scores = np.asarray(self.estimator.decision_function(rows))
        return special.softmax(np.c_[-scores, scores] if scores.ndim == 1 else scores, axis=1)
