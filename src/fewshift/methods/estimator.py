"""What the public estimators share: checks of arguments and rows, and the name they are stored by."""

from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fewshift.errors import InputError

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


def checked_new(estimator: BaseEstimator, X: Any, **options: Any) -> Any:
    """Validate the rows that a fitted estimator is to answer."""
    check_is_fitted(estimator)
    return checked(estimator, X, reset=False, **options)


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


def class_codes(labels: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sorted classes, and each label's place among them."""
    advice = "Give class labels that are all text or all whole numbers."
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"The labels mix types or have gaps. {advice}") from error
    if classes.dtype.kind == "f" and (fractions := classes[classes % 1 != 0]).size:
        raise InputError(f"Unknown label type: continuous. y holds {fractions[0]:g}. {advice}")
    if classes.dtype.kind == "O" and not isinstance(classes[0], str):
        raise InputError(f"Unknown label type: y holds objects such as {classes[0]!r}. {advice}")
    return classes, codes


def generator(random_state: Any) -> np.random.Generator:
    """Return a NumPy generator that scikit-learn's kind of ``random_state`` seeds."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31))
