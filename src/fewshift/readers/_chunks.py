"""What every format is asked for, and the runs of rows that it hands back."""

import datetime
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fewshift.columns import Column, Roles, Schema, name_key
from fewshift.errors import InputError
from fewshift.readers._options import ReadOptions

CHUNK_CELLS = 500_000
_TYPED = {str, bool, datetime.date, datetime.datetime, datetime.timedelta}


class UnreadableRow(NamedTuple):
    """A row that was left out: where it stands, why, and its cells or its line as text."""

    place: str
    reason: str
    cells: dict[str, str | None]


@dataclass(frozen=True)
class Request:
    """One source to read. ``whole`` is False for a stream, which has no limit on its length."""

    origin: str
    options: ReadOptions
    roles: Roles
    schema: Schema | None
    whole: bool
    notes: list[str] = field(default_factory=list)
    unreadable: list[UnreadableRow] | None = None
    keep_blank: bool = False

    @cached_property
    def _kinds(self) -> dict[str, str]:
        kinds = {column.name: column.kind for column in self.schema.columns} if self.schema else {}
        roles = {role: getattr(self.roles, role) for role in ("time", "id", "group", "label")}
        kinds |= {**self.roles.types, **{name: role for role, name in roles.items() if name}}
        return {name_key(name): kind for name, kind in kinds.items()} | kinds

    def kind(self, name: str) -> str | None:
        """A column's role, or its kind if the job or the model has settled that."""
        return self._kinds.get(name) or self._kinds.get(name_key(name))

    @cached_property
    def known(self) -> frozenset[str]:
        """Name keys by which a header can be recognised."""
        return frozenset(map(name_key, (*self._kinds, *self.roles.ignore)))

    def keeps_text(self, name: str) -> bool:
        return self.kind(name) in ("label", "id", "group", "category", "text", "vector")

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return {name_key(c.name): c for c in self.schema.columns} if self.schema else {}

    def trained(self, name: str) -> Column | None:
        """The model's column of this name."""
        return self._columns.get(name_key(name))

    def matters(self, name: str) -> bool:
        """Whether a column's values are used, so that a doubtful one is an error."""
        unused = self.schema is not None and self.kind(name) is None
        return not unused and name_key(name) not in map(name_key, self.roles.ignore)

    def fault(self, line: int, message: str) -> InputError:
        return InputError(f"Line {line:,} of {self.origin} {message}")

    def reject(self, line: int, error: InputError, text: str) -> None:
        """Leave a line out if the caller collects unreadable rows, and else raise its error."""
        if self.unreadable is None:
            raise error from None
        place = f"line {line:,} of {self.origin}"
        self.unreadable.append(UnreadableRow(place, str(error), {"line": text}))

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
    if not aware and (types <= {int, float} or (len(types) == 1 and types <= _TYPED)):
        with suppress(OverflowError, pa.ArrowInvalid, UnicodeError):
            return pa.array(values)
    return pa.array([None if value is None else spell(value) for value in values], pa.string())


def spell(value: Any) -> str:
    """A typed cell as text that reads back as the same value."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float | Decimal):
        text = str(value)
        # A fourth decimal, so that 1.234 cannot be taken for a number in the thousands.
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode("utf-8", "backslashreplace")
    return str(value).encode("utf-8", "replace").decode()


def join(chunks: Sequence[Chunk]) -> Chunk:
    """Chunks as one. A column whose type differs between them becomes floats or else text."""
    tables = [chunk.cells for chunk in chunks]
    if any(table.schema != tables[0].schema for table in tables):
        kinds: dict[str, set] = {}
        for table in tables:
            for name, kind in zip(table.column_names, table.schema.types, strict=True):
                kinds.setdefault(name, set()).update({kind} - {pa.null()})
        mixed = {name: types for name, types in kinds.items() if len(types) > 1}
        for index, table in enumerate(tables):
            columns = [
                _widened(column, mixed[name], chunks[0].decimal) if name in mixed else column
                for name, column in zip(table.column_names, table.columns, strict=True)
            ]
            tables[index] = pa.table(columns, names=table.column_names)
    cells = pa.concat_tables(tables, promote_options="permissive")
    numbers, matrix = np.concatenate([chunk.numbers for chunk in chunks]), None
    if chunks[0].matrix is not None:
        width = max(chunk.matrix.shape[1] for chunk in chunks)
        for chunk in chunks:
            chunk.matrix.resize(chunk.matrix.shape[0], width)
        matrix = sparse.vstack([chunk.matrix for chunk in chunks])
    return replace(chunks[0], cells=cells, numbers=numbers, matrix=matrix)


def _widened(column: Any, kinds: set[pa.DataType], decimal: str | None) -> Any:
    if kinds == {pa.int64(), pa.float64()}:
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_duration(column.type):
        column = pa.array(column.to_pandas().dt.total_seconds())
    text = column.cast(pa.string())
    if not pa.types.is_floating(column.type):
        return text
    text = pc.replace_substring_regex(text, r"^(-?[0-9]+\.[0-9]{3})$", r"\10")
    return pc.replace_substring(text, ".", decimal or ".")
