"""What the public estimators share: checks of arguments and rows, and the name they are stored by."""

from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from fewshift.errors import InputError
from fewshift.methods.matrices import Matrix

FLOATS = [np.float64, np.float32]
_Class = TypeVar("_Class", bound=type)


def exported(cls: _Class) -> _Class:
    """Make pickle and skops record ``fewshift.Name``, so that the class's module is free to move."""
    cls.__module__ = "fewshift"
    return cls


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_number(name: str, value: object, *, zero: bool = False, below: float = np.inf) -> None:
    number = float(value) if isinstance(value, Real) else np.nan
    if not (0 < number < below or (zero and number == 0)):
        limits = "of zero or more" if zero else "above zero"
        limits += f" and below {below:g}" if below < np.inf else ""
        raise InputError(f"{name} must be a finite number {limits}, not {value!r}.")


def require_choice(name: str, value: object, *choices: object) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def checked(estimator: BaseEstimator, *arrays: Any, **options: Any) -> Any:
    """Validate as scikit-learn does, and raise its complaints as ``InputError``."""
    try:
        return validate_data(estimator, *arrays, dtype=FLOATS, **options)
    except ValueError as error:
        raise InputError(str(error)) from error


def checked_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> Matrix:
    """Return dense rows as they are, and sparse rows as a CSR array with one entry a cell."""
    X = checked(estimator, X, accept_sparse="csr", reset=reset)
    if not sparse.issparse(X):
        return X
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return sparse.csr_array(X)


def checked_target(estimator: BaseEstimator, X_target: Any, **options: Any) -> Any:
    """Return ``X_target`` as a matrix with the columns of ``X``, or None if it has no rows."""
    if X_target is None or getattr(X_target, "shape", ())[:1] == (0,):
        return None
    try:
        return validate_data(estimator, X_target, reset=False, **options)
    except ValueError as error:
        raise InputError(
            f"X_target must be a table of numbers with the columns of X. {error}"
        ) from error


def generator(random_state: Any) -> np.random.Generator:
    """Return a NumPy generator that scikit-learn's kind of ``random_state`` seeds."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31))
