"""The steps that take an encoded row to probabilities, and following a path of them.

Each is plain data and treats every row alone. Arithmetic follows the precision of the rows: single
while fitting, for speed, and double in a model, so that a batch's size cannot change an answer.
The steps of trees are in `trees`, and those of text in `words`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from fewshift.compiling import kernel
from fewshift.methods.matrices import Matrix as Matrix
from fewshift.methods.matrices import squared_distances
from fewshift.tables.text import stacked

# Added under a Laplace kernel's root, which would otherwise magnify rounding near an anchor.
LAPLACE_FLOOR = 1e-4
# Rows and cells that follow a path at once: enough to hide the cost of a call, and few enough to
# stay in the processor's cache.
_BLOCK_ROWS, _BLOCK_CELLS = 4096, 250_000
_TILE_ROWS = 32  # whose kernel stays in the second cache


class Step(Protocol):
    def __call__(self, rows: Matrix) -> Matrix: ...


StepPath = tuple[Step, ...]


def follow(path: Iterable[Step], rows: Matrix) -> Matrix:
    """Pass rows through each step in turn."""
    for step in path:
        rows = step(rows)
    return rows


def follow_all(paths: Sequence[StepPath], rows: Matrix, n_classes: int, dtype: type) -> NDArray:
    """Return probabilities of shape (n_paths, n_rows, n_classes). Shared steps are taken once."""
    answers: NDArray = np.empty((len(paths), rows.shape[0], n_classes), dtype)
    anchors = [len(getattr(step, "anchors", ())) for path in paths for step in path]
    block = int(np.clip(_BLOCK_CELLS // max([rows.shape[1], *anchors]), 128, _BLOCK_ROWS))
    for start in range(0, rows.shape[0], block):
        span = slice(start, start + block)
        reached: dict[StepPath, Matrix] = {(): rows[span].astype(dtype)}
        for index, path in enumerate(paths):
            for depth, step in enumerate(path):
                if path[: depth + 1] not in reached:
                    reached[path[: depth + 1]] = step(reached[path[:depth]])
            answers[index, span] = reached[path]
    return answers


def dense(rows: Matrix) -> NDArray:
    return rows.toarray() if sparse.issparse(rows) else rows


def stack_rows(blocks: list[Matrix]) -> Matrix:
    """Put blocks of encoded rows, with their texts, below each other."""
    blocks = [block for block in blocks if block.shape[0]] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else stacked(blocks)


# Steps that combine paths


@dataclass(frozen=True, eq=False)
class Beside:
    """The columns of several paths side by side. An empty path passes the rows on."""

    paths: tuple[StepPath, ...]

    def __call__(self, rows: Matrix) -> NDArray:
        return np.hstack([dense(follow(path, rows)) for path in self.paths], dtype=rows.dtype)


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of several paths' scores."""

    paths: tuple[StepPath, ...]

    def __call__(self, rows: Matrix) -> NDArray:
        return np.sum([follow(path, rows) for path in self.paths], axis=0)


# Steps from columns to other columns


@dataclass(frozen=True, eq=False)
class Columns:
    """Keeps some columns."""

    kept: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        return rows[:, self.kept]


@dataclass(frozen=True, eq=False)
class Fill:
    """Fills each column's gaps with its value."""

    values: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        if sparse.issparse(rows):
            gaps = np.isnan(rows.data)
            return _with_cells(rows, np.where(gaps, self.values[rows.indices], rows.data))
        return np.where(np.isnan(rows), self.values, rows)


@dataclass(frozen=True, eq=False)
class Rescale:
    """x · gain + offset. Gaps stay gaps, and sparse rows stay sparse."""

    gain: NDArray
    offset: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        if sparse.issparse(rows):
            every_row = sparse.csr_matrix(np.ones((rows.shape[0], 1)))
            offsets = (every_row @ sparse.csr_matrix(self.offset)).astype(rows.dtype)
            return _with_cells(rows, rows.data * self.gain[rows.indices]) + offsets
        with np.errstate(over="ignore"):
            return (rows * self.gain + self.offset).astype(rows.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Root:
    """The signed square root of x − origin, which evens out the variance of counts and sizes.

    A column whose origin is NaN is left as it is.
    """

    origin: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        rows = dense(rows)
        shifted = rows - self.origin
        return np.where(np.isnan(self.origin), rows, np.copysign(np.sqrt(abs(shifted)), shifted))


@dataclass(frozen=True, eq=False)
class SparseRoot:
    """The signed square root of x · gain, in rows of unit length. A gap becomes 0."""

    gain: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        rows = sparse.csr_matrix(rows)
        cells = np.nan_to_num(rows.data) * self.gain[rows.indices]
        totals = np.repeat(_with_cells(rows, abs(cells)).sum(axis=1).A1, np.diff(rows.indptr))
        return _with_cells(rows, np.copysign(np.sqrt(abs(cells) / (totals + 1e-30)), cells))


@dataclass(frozen=True, eq=False)
class UnitRows:
    """Scales each row to a mean square of 1."""

    def __call__(self, rows: NDArray) -> NDArray:
        squares = np.einsum("ij,ij->i", rows, rows)[:, None] / rows.shape[1]
        return rows / np.sqrt(squares + 1e-12)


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
class Clip:
    """Clips values to each column's bounds. Gaps stay gaps."""

    low: NDArray
    high: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        return np.clip(dense(rows), self.low, self.high)


@dataclass(frozen=True, eq=False)
class Ranks:
    """Each value's place from −1 to 1 between a column's ``knots``. A gap takes ``gaps``' value."""

    knots: NDArray
    places: NDArray
    gaps: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        rows = np.ascontiguousarray(dense(rows))
        ranks = np.empty_like(rows)
        _interpolate(rows, self.knots, self.places, self.gaps, ranks)
        return ranks


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Legendre polynomials of degree 1 and up, each times its scale. A gap gives zeros."""

    scales: tuple[float, ...]

    def __call__(self, rows: NDArray) -> NDArray:
        terms = np.empty((len(rows), len(self.scales), rows.shape[1]), rows.dtype)
        _legendre(np.ascontiguousarray(rows), np.array(self.scales, float), terms)
        return terms.reshape(len(rows), terms.shape[1] * terms.shape[2])


@dataclass(frozen=True, eq=False)
class Indicators:
    """A sparse matrix that marks each cell's slot.

    A column of ``levels`` codes has a slot for each and one more for a gap. A column of numbers has
    one level, so it only tells gaps from values.
    """

    columns: NDArray
    levels: NDArray

    @cached_property
    def starts(self) -> NDArray:
        """Each column's first slot, and then the number of slots."""
        return np.r_[0, np.cumsum(self.levels + 1)]

    def __call__(self, rows: Matrix) -> Matrix:
        cells = dense(rows[:, self.columns])
        levels = self.levels.astype(np.float32)
        slots = np.where(np.isnan(cells), levels, cells.clip(0, levels - 1)).astype(np.int32)
        slots += self.starts[:-1].astype(np.int32)
        ends = np.arange(len(cells) + 1, dtype=np.int32) * len(self.columns)
        ones = np.ones(slots.size, rows.dtype)
        return sparse.csr_matrix((ones, slots.ravel(), ends), (len(cells), self.starts[-1]))


@dataclass(frozen=True, eq=False)
class Lookup:
    """Replaces each category column by its code's row in a table, whose last row is for gaps."""

    columns: NDArray
    tables: tuple[NDArray, ...]

    def __call__(self, rows: Matrix) -> NDArray:
        cells = dense(rows[:, self.columns])
        codes = np.where(np.isnan(cells), -1, cells).astype(np.intp).T
        found = [table[column] for table, column in zip(self.tables, codes, strict=True)]
        return np.hstack(found, dtype=rows.dtype)


# Steps from columns to scores, and from scores to probabilities


@dataclass(frozen=True, eq=False)
class Linear:
    """A projection, or a linear classifier's scores."""

    weights: NDArray
    bias: NDArray

    def __call__(self, rows: Matrix) -> NDArray:
        return rows @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class Kernel:
    """exp(−gamma · d²) for the distance d to each anchor; if ``pointed``, Laplace's exp(−gamma · d)."""

    anchors: NDArray
    gamma: float
    pointed: bool = False

    def __call__(self, rows: NDArray) -> NDArray:
        gram = squared_distances(rows, self.anchors.astype(rows.dtype, copy=False))
        if self.pointed:
            gram += LAPLACE_FLOOR / self.gamma**2
            np.sqrt(gram, out=gram)
        gram *= -self.gamma
        return np.exp(gram, out=gram)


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
        terms[-1] += LAPLACE_FLOOR * self.pointed
        return terms.astype(np.float32)

    def __call__(self, rows: NDArray) -> NDArray:
        # BLAS rounds by the shape of a product, so every tile is filled up to one shape.
        size = len(rows)
        lifted = np.ones((size + -size % _TILE_ROWS, rows.shape[1] + 2), np.float32)
        lifted[size:, :-2] = 0
        lifted[:size, :-2], lifted[:size, -2] = rows, np.einsum("ij,ij->i", rows, rows)
        gram = np.empty((_TILE_ROWS, self.centres.shape[1]), np.float32)
        scores = np.empty((len(lifted), len(self.bias)), np.float32)
        for start in range(0, size, _TILE_ROWS):
            tile = slice(start, start + _TILE_ROWS)
            np.matmul(lifted[tile], self._lifted, out=gram)
            if self.pointed:
                np.negative(np.sqrt(np.abs(gram, out=gram), out=gram), out=gram)
            np.matmul(np.exp(gram, out=gram), self.weights.T, out=scores[tile])
        return scores[:size].astype(rows.dtype, copy=False) + self.bias.astype(rows.dtype)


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


def _with_cells(rows: Matrix, cells: NDArray) -> Matrix:
    return sparse.csr_matrix((cells.astype(rows.dtype), rows.indices, rows.indptr), rows.shape)


@kernel()
def _interpolate(
    rows: NDArray, knots: NDArray, places: NDArray, gaps: NDArray, out: NDArray
) -> None:
    """Follow each column's broken line, which is level beyond its ends. Knots may repeat."""
    last = knots.shape[1] - 1
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            x, passed = np.float32(rows[i, j]), 0
            for k in range(last + 1):
                passed += knots[j, k] <= x
            low, high = max(passed - 1, 0), min(passed, last)
            place = places[j, low]
            if low < high:
                part = (x - knots[j, low]) / (knots[j, high] - knots[j, low])
                place += part * (places[j, high] - place)
            out[i, j] = gaps[j] if np.isnan(x) else place


@kernel()
def _legendre(rows: NDArray, scales: NDArray, terms: NDArray) -> None:
    """Fill ``terms`` (n_rows, n_degrees, n_columns) by Bonnet's recursion. A gap gives zeros."""
    width = rows.shape[1]
    x, before, term = np.empty(width), np.empty(width), np.empty(width)
    for i in range(len(rows)):
        for j in range(width):
            known = not np.isnan(rows[i, j])
            x[j] = term[j] = rows[i, j] if known else 0.0
            before[j] = known
        for degree in range(1, len(scales) + 1):
            scale, fade = scales[degree - 1], degree / (degree + 1)
            for j in range(width):
                terms[i, degree - 1, j] = scale * term[j]
                before[j], term[j] = term[j], (1 + fade) * x[j] * term[j] - fade * before[j]
