"""What every format is asked for, and the runs of rows that it hands back."""

import datetime
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fewshift.columns import Roles, Schema, name_key
from fewshift.readers._options import ReadOptions

CHUNK_CELLS = 500_000


@dataclass(frozen=True)
class Request:
    """One source to read. ``whole`` is False for a stream, which has no limit on its length."""

    origin: str
    options: ReadOptions
    roles: Roles
    schema: Schema | None
    whole: bool
    notes: list[str] = field(default_factory=list)

    @cached_property
    def kinds(self) -> dict[str, str]:
        """By name key, the kinds that the job or the model has settled."""
        kinds = {name_key(c.name): c.kind for c in self.schema.columns} if self.schema else {}
        kinds |= {name_key(name): kind for name, kind in self.roles.types.items()}
        if self.roles.time:
            kinds[name_key(self.roles.time)] = "time"
        roles = {"id": self.roles.id, "group": self.roles.group, "label": self.roles.label}
        return kinds | {name_key(name): role for role, name in roles.items() if name}

    @cached_property
    def known(self) -> frozenset[str]:
        """Name keys by which a header can be recognised."""
        return frozenset({*self.kinds, *map(name_key, self.roles.ignore)})

    def keeps_text(self, name: str) -> bool:
        return self.kinds.get(name_key(name)) in ("label", "id", "group", "category")

    def note(self, text: str) -> None:
        if (note := f"{self.origin}: {text}") not in self.notes:
            self.notes.append(note)

    def check_size(self, size: float) -> None:
        if self.whole:
            self.options.check_size(self.origin, size)


@dataclass(frozen=True)
class Chunk:
    """Rows whose columns are typed or still text, and the line or row number of each.

    ``delimiter`` is that of a text file, and ``decimal`` the mark that its typed numbers had.
    ``matrix`` holds the features of a sparse file.
    """

    cells: pa.Table
    numbers: np.ndarray
    unit: str = "line"
    delimiter: str | None = None
    decimal: str | None = None
    matrix: Any = None


def chunk_rows(width: int) -> int:
    return max(256, CHUNK_CELLS // max(1, width))


def from_rows(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> pa.Table:
    """Rows of Python values as a table. A column of mixed types becomes text."""
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([from_values(column) for column in columns], names=list(names))


def from_values(values: Sequence[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    aware = types == {datetime.datetime} and len({not v.tzinfo for v in values if v}) > 1
    if types <= {int, float} or types in ({str}, {bool}, {datetime.date}, {datetime.datetime}):
        try:
            if not aware:
                return pa.array(values)
        except (OverflowError, pa.ArrowInvalid, UnicodeError):
            pass
    if types == {datetime.timedelta}:
        return pa.array(values)
    return pa.array([None if value is None else spell(value) for value in values], pa.string())


def spell(value: Any) -> str:
    """A typed cell as text that reads back as the same value."""
    if isinstance(value, float | Decimal):
        text = str(value)
        # A fourth decimal, so that 1.234 cannot be taken for a number in the thousands.
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode("utf-8", "backslashreplace")
    return str(value).encode("utf-8", "replace").decode()
