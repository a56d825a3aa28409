"""The name under which an estimator is stored."""

from numbers import Integral, Real
from typing import TypeVar

import numpy as np

from fewshift.errors import InputError

# --- Checks of an estimator's constructor arguments.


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


# --- The name under which an estimator is stored.


_Class = TypeVar("_Class", bound=type)


def exported(cls: _Class) -> _Class:
    """Make pickle and skops record ``fewshift.Name``, so that the class's module is free to move."""
    cls.__module__ = "fewshift"
    return cls
