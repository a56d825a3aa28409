"""Checks of arguments and rows for the metric learner, the map and the encoder."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fewshift.errors import InputError

Matrix = Any
"""A dense array or a CSR array of shape (rows, features)."""

_BLOCK_CELLS = 1 << 18  # A block of results this large stays in the processor's cache.


def checked(estimator: BaseEstimator, *arrays: Any, **options: Any) -> Any:
    """scikit-learn's validation, with its complaints raised as ``InputError``."""
    try:
        return validate_data(estimator, *arrays, dtype=[np.float64, np.float32], **options)
    except ValueError as error:
        raise InputError(str(error)) from error


def checked_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> Matrix:
    """Dense rows as they are, sparse rows as a CSR array with one entry a cell."""
    X = checked(estimator, X, accept_sparse="csr", reset=reset)
    if not sparse.issparse(X):
        return X
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return sparse.csr_array(X)


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices of the rows such that an intermediate result ``width`` wide stays small."""
    step = max(64, _BLOCK_CELLS // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def column_moments(X: Matrix) -> tuple[NDArray, NDArray]:
    """Each column's mean and variance; the variance is exactly 0 where only rounding varies."""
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
