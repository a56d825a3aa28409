"""Checking the two tables, and taking dense samples of them."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.errors import InputError

if TYPE_CHECKING:  # predicting takes samples too, and starts without scikit-learn
    from sklearn.base import BaseEstimator

Matrix: TypeAlias = NDArray | sparse.csr_array | sparse.csr_matrix


def checked_target(estimator: "BaseEstimator", X_target: Any, **options: Any) -> Any:
    """``X_target`` as a matrix with the columns of ``X``, or None if it has no rows."""
    from sklearn.utils.validation import validate_data

    if X_target is None or getattr(X_target, "shape", ())[:1] == (0,):
        return None
    try:
        return validate_data(estimator, X_target, reset=False, **options)
    except ValueError as error:
        raise InputError(
            f"X_target must be a table of numbers with the columns of X. {error}"
        ) from error


def as_matrix(table: Any, name: str) -> Matrix:
    """A two-dimensional array or CSR matrix, not copied if it already is one."""
    matrix = table.tocsr() if sparse.issparse(table) else np.asarray(table)
    if matrix.ndim != 2:
        raise InputError(f"The {name} must have rows and columns; its shape is {matrix.shape}.")
    return matrix


def generator(random_state: Any) -> np.random.Generator:
    from sklearn.utils import check_random_state

    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def some_rows(n_rows: int, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """All row numbers, or ``most`` random ones, in ascending order."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, most, replace=False))


def some_rows_of_each(classes: NDArray, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """About ``most`` random rows, with rare classes over-represented so that none is lost."""
    if len(classes) <= most:
        return np.arange(len(classes))
    members = [np.flatnonzero(classes == code) for code in np.unique(classes)]
    least = max(1, most // (10 * len(members)))
    taken = [
        rows[some_rows(len(rows), max(least, most * len(rows) // len(classes)), rng)]
        for rows in members
    ]
    return np.sort(np.concatenate(taken))


def dense(matrix: Matrix, rows: NDArray) -> NDArray[np.float64]:
    """A float copy of some rows, in which infinite values are gaps."""
    part = matrix[rows]
    values = np.asarray(part if isinstance(part, np.ndarray) else part.toarray(), np.float64)
    values[np.isinf(values)] = np.nan
    return values


def sample_values(table: Any, most_rows: int, most_cells: int) -> NDArray[np.float64]:
    """A dense sample of a table, always the same one, of at least 100 rows if it has them."""
    matrix = as_matrix(table, "table")
    most = min(most_rows, max(100, most_cells // max(matrix.shape[1], 1)))
    return dense(matrix, some_rows(matrix.shape[0], most, np.random.default_rng(0)))
