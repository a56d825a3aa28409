"""Dense or sparse rows in NumPy alone: samples, moments, distances and principal axes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from fewshift.errors import InputError

Matrix = Any  # (rows, features): a dense array with NaN for gaps, or a CSR matrix

_BLOCK_CELLS = 1 << 18  # a block of results this large stays in the processor's cache
# Halko, Martinsson and Tropp (2011) advise about this many for a spectrum that falls slowly.
_SPARE_AXES, _POWER_STEPS = 20, 5
# An axis with less of the first one's variance is the rounding of single precision.
_ROUNDING = 1e-10


def as_matrix(table: Any, name: str) -> Matrix:
    """Return a two-dimensional array or CSR matrix, not copied if it already is one."""
    matrix = table.tocsr() if sparse.issparse(table) else np.asarray(table)
    if matrix.ndim != 2:
        raise InputError(f"The {name} must have rows and columns; its shape is {matrix.shape}.")
    return matrix


def some_rows(n_rows: int, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return all row numbers, or ``most`` random ones, in ascending order."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, most, replace=False))


def some_rows_of_each(classes: NDArray, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return about ``most`` random rows, with more of rare classes so that none is lost."""
    if len(classes) <= most:
        return np.arange(len(classes))
    members = [np.flatnonzero(classes == code) for code in np.unique(classes)]
    least = max(1, most // (10 * len(members)))
    taken = [
        rows[some_rows(len(rows), max(least, most * len(rows) // len(classes)), rng)]
        for rows in members
    ]
    return np.sort(np.concatenate(taken))


def float_rows(matrix: Matrix, rows: NDArray) -> NDArray[np.float64]:
    """Return a float copy of some rows, in which infinite values are gaps."""
    part = matrix[rows]
    values = np.asarray(part if isinstance(part, np.ndarray) else part.toarray(), np.float64)
    values[np.isinf(values)] = np.nan
    return values


def sample_values(table: Any, most_rows: int, most_cells: int) -> NDArray[np.float64]:
    """Return a dense sample of a table, always the same one, of at least 100 rows if it has them."""
    matrix = as_matrix(table, "table")
    most = min(most_rows, max(100, most_cells // max(matrix.shape[1], 1)))
    return float_rows(matrix, some_rows(matrix.shape[0], most, np.random.default_rng(0)))


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Return slices of the rows such that an intermediate result ``width`` wide stays small."""
    step = max(64, _BLOCK_CELLS // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def column_moments(X: Matrix) -> tuple[NDArray, NDArray]:
    """Return each column's mean and variance; the variance is exactly 0 where only rounding varies."""
    rows, width = X.shape
    squares: Any
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            mean = np.bincount(X.indices, X.data, width) / rows
            squares = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, width)
            squares = squares + (rows - np.bincount(X.indices, minlength=width)) * mean**2
        else:
            # Measuring from the first row keeps a constant column's mean exact.
            first = X[0].astype(np.float64)
            mean = first + sum((X[b] - first).sum(axis=0) for b in blocks(rows, width)) / rows
            squares = sum(((X[b] - mean) ** 2).sum(axis=0) for b in blocks(rows, width))
    if not np.isfinite(squares).all():
        column = int(np.argmin(np.isfinite(squares)))
        raise InputError(f"Column {column} holds values too large to square: rescale it.")
    variance = squares / rows
    return mean, np.where(np.sqrt(variance) > 1e-12 * np.abs(mean), variance, 0.0)


def squared_distances(left: NDArray, right: NDArray) -> NDArray:
    """Return the squared distance between each left and each right row."""
    distances = left @ right.T
    distances *= -2
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return np.maximum(distances, 0, out=distances)


def principal_axes(
    X: Matrix,
    mean: NDArray,
    count: int,
    rng: np.random.RandomState | np.random.Generator,
    *,
    scale: NDArray | None = None,
    steps: int = _POWER_STEPS,
) -> tuple[NDArray, NDArray]:
    """Return about what `exact_axes` gives for ``(X − mean) / scale``, in time linear in its size.

    Randomised subspace iteration first narrows the columns. Sparse rows are centred inside the
    products and so stay sparse, which scikit-learn's randomised SVD cannot do.
    """
    if not sparse.issparse(X):
        X, mean = X - mean.astype(X.dtype), np.zeros_like(mean)
    inverse = 1 if scale is None else 1 / scale[:, None]

    def project(basis: NDArray) -> NDArray:
        basis = np.ascontiguousarray(basis * inverse, dtype=X.dtype)
        scores = X @ basis
        scores -= mean @ basis
        return scores

    width = min(count + _SPARE_AXES, *X.shape)
    basis = rng.standard_normal((X.shape[1], width))
    for _ in range(1 if width == min(X.shape) else steps):
        scores = project(basis)
        basis = np.linalg.qr((X.T @ scores - np.outer(mean, scores.sum(axis=0))) * inverse)[0]
    axes, singular = exact_axes(project(basis).astype(np.float64, copy=False), count, _ROUNDING)
    return signed(axes @ basis.T), singular


def exact_axes(
    centred: NDArray, count: int | None = None, least: float | None = None
) -> tuple[NDArray, NDArray]:
    """Return the leading axes (rank, features) and singular values, by the smaller Gram matrix.

    Axes with under ``least`` of the first one's variance are left out, so there may be none.
    """
    n, d = centred.shape
    gram = centred.T @ centred if d <= n else centred @ centred.T
    values, vectors = leading_eigenpairs(gram, count)
    real = values > max(values[0], 0) * (least or min(n, d) * 10 * np.finfo(float).eps)
    singular, vectors = np.sqrt(values[real]), vectors[real]
    return signed(vectors if d <= n else vectors @ centred / singular[:, None]), singular


def leading_eigenpairs(symmetric: NDArray, count: int | None) -> tuple[NDArray, NDArray]:
    """Return eigenvalues from the largest down, and their vectors as rows."""
    size = len(symmetric)
    if count is not None and 4 * count < size:
        values, vectors = linalg.eigh(symmetric, subset_by_index=(size - count, size - 1))
        # LAPACK's partial solver can come back short when many eigenvalues are equal.
        if len(values) == count:
            return values[::-1], vectors.T[::-1]
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1][:count], vectors.T[::-1][:count]


def signed(axes: NDArray) -> NDArray:
    """Return the axes with their largest entry positive, whichever sign LAPACK chose."""
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.ascontiguousarray(axes * np.where(largest < 0, -1, 1))
