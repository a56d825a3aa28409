"""The types of a job's values. A job file's scalars are all text, so numbers are made here."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Discriminator, Field, PlainSerializer, Tag

from fewshift.readers import SqlQuery

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}


class SqlTable(BaseModel, frozen=True, extra="forbid"):
    """A table to write to, in the database whose URL the variable ``url_env`` holds."""

    url_env: str = Field(pattern=r"^[A-Za-z_]\w*$")
    table: str = Field(min_length=1)


def _in_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd]?)", value):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError("write seconds, or a number with a unit: 90s, 15m, 6h, 1d")


def duration_text(seconds: float) -> str:
    """Write a duration as a job file does, in the largest unit that divides it.

    >>> duration_text(7776000), duration_text(5400), duration_text(0.5)
    ('90d', '90m', '0.5s')
    """
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


def _with_numbers(value: Any) -> Any:
    """Turn the text of numbers into numbers, at any depth. Keys, which may be classes, stay text."""
    if isinstance(value, Mapping):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE]-?\d+)?", value):
        # `keep: 1` is one column, and `keep: 1.0` all of them.
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return value


def _recipe(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _with_numbers(value)
    if not isinstance(value, str):
        raise ValueError("write a recipe's name, or its slots as in {select: transport, keep: 10}")
    return value


Location = Annotated[
    Annotated[str, Tag("path")] | Annotated[SqlQuery, Tag("sql")],
    Discriminator(lambda value: "path" if isinstance(value, str) else "sql"),
]
Output = Annotated[
    Annotated[str, Tag("path")] | Annotated[SqlTable, Tag("sql")],
    Discriminator(lambda value: "path" if isinstance(value, str) else "sql"),
]
Seconds = Annotated[float, BeforeValidator(_in_seconds), Field(gt=0)]
Duration = Annotated[Seconds, PlainSerializer(duration_text, when_used="json")]
Delay = Annotated[
    float,
    BeforeValidator(_in_seconds),
    Field(ge=0),
    PlainSerializer(duration_text, when_used="json"),
]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Numbers = Annotated[dict[str, Any], BeforeValidator(_with_numbers)]
Recipes = Annotated[
    tuple[Annotated[str | dict[str, Any], BeforeValidator(_recipe)], ...], BeforeValidator(_as_list)
]
