"""The name under which an estimator is stored."""

from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def exported(cls: _Class) -> _Class:
    """Make pickle and skops record ``fewshift.Name``, so that the class's module is free to move."""
    cls.__module__ = "fewshift"
    return cls
