"""What every format is asked for, and the runs of rows that it hands back."""

import datetime
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.tables.cells import setting
from fewshift.tables.column import Column
from fewshift.tables.limits import MOST_COLUMNS, MOST_PACKING, PACKED_SHARE
from fewshift.tables.names import Roles, name_key
from fewshift.tables.options import ReadOptions, TableTooLarge
from fewshift.tables.schema import Schema

# The roles whose cells are keys, and so keep their text.
KEYS = ("label", "id", "group")
# What a cell takes in memory, however short it is.
CELL_BYTES = 8
_CHUNK_CELLS = 500_000
_TYPED = {str, bool, datetime.date, datetime.datetime, datetime.timedelta}


class UnreadableRow(NamedTuple):
    """A line that was left out: where it stands, and why."""

    place: str
    reason: str


@dataclass(frozen=True)
class Request:
    """One source to read, and what the job and the model say of it before any cell is read.

    ``whole`` is False for a stream, which has no limit on its length. ``notes`` collects what the
    user should be told, and ``unreadable`` the broken lines, which without it are errors.
    ``repeats`` has the new name of each column whose name an earlier one has, and that name.
    """

    origin: str
    options: ReadOptions
    roles: Roles
    schema: Schema | None
    notes: list[Finding] = field(default_factory=list)
    whole: bool = True
    unreadable: list[UnreadableRow] | None = None
    keep_blank: bool = False
    repeats: dict[str, str] = field(default_factory=dict)

    @cached_property
    def known(self) -> frozenset[str]:
        """The name keys by which a header can be recognised."""
        return frozenset(map(name_key, (*self._kinds, *self.roles.ignore)))

    def kind(self, name: str) -> str | None:
        """A column's role, or its kind if the job or the model has settled that."""
        return self._kinds.get(name) or self._kinds.get(name_key(name))

    def keeps_text(self, name: str) -> bool:
        return self.kind(name) in (*KEYS, "category", "text", "vector")

    def trained(self, name: str) -> Column | None:
        """The model's column of this name."""
        return self._columns.get(name_key(name))

    def matters(self, name: str) -> bool:
        """Whether a column's values are used, so that a doubtful one is an error."""
        unused = self.schema is not None and self.kind(name) is None
        return not unused and name_key(name) not in self._ignored

    def note(self, code: str, text: str, *columns: str, **fields: Any) -> None:
        """Tell the user something about this source, once."""
        note = Finding(code, f"{self.origin}: {text}", columns=columns, file=self.origin, **fields)
        if note not in self.notes:
            self.notes.append(note)

    def fault(self, line: int, message: str) -> InputError:
        return InputError(f"Line {line:,} of {self.origin} {message}")

    def reject(self, line: int, error: InputError) -> None:
        """Leave a line out if the caller collects unreadable rows, and else raise its error."""
        if self.unreadable is None:
            raise error from None
        self.unreadable.append(UnreadableRow(f"line {line:,} of {self.origin}", str(error)))

    def check_size(self, size: float, packed: float = math.inf, *, held: bool = False) -> None:
        """Refuse a table of so many bytes, which come from ``packed`` bytes of its file.

        A stream may have any size, unless all of it is ``held`` or its file is packed too densely.
        """
        limit = self.options.max_gigabytes
        if (self.whole or held) and size > limit * 1e9:
            problem = f"in memory, and the limit is {limit:g} GB"
        elif size > max(PACKED_SHARE * limit * 1e9, MOST_PACKING * packed):
            problem = (
                f"unpacked, and the limit is {PACKED_SHARE * limit:g} GB for a file that unpacks to "
                f"over {MOST_PACKING} times its size"
            )
        else:
            return
        raise TableTooLarge(
            f"{self.origin} would take {size / 1e9:,.3g} GB or more {problem}. Take a sample of its "
            f"rows or, with the memory for it, {setting('max_gigabytes')}."
        )

    def check_width(self, width: int) -> None:
        if width > MOST_COLUMNS:
            raise InputError(
                f"{self.origin} has {width:,} columns, and the limit is {MOST_COLUMNS:,}."
            )

    @cached_property
    def _ignored(self) -> frozenset[str]:
        return frozenset(map(name_key, self.roles.ignore))

    @cached_property
    def _kinds(self) -> dict[str, str]:
        kinds = {column.name: column.kind for column in self.schema.columns} if self.schema else {}
        roles = {
            name: role for role in ("time", *KEYS[::-1]) if (name := getattr(self.roles, role))
        }
        kinds |= {**self.roles.types, **roles}
        settled = set(map(name_key, kinds))
        kinds |= {name: "group" for name in self.roles.keys if name_key(name) not in settled}
        return {name_key(name): kind for name, kind in kinds.items()} | kinds

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return {name_key(c.name): c for c in self.schema.columns} if self.schema else {}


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
    """The rows in a chunk of a table with so many columns."""
    return max(256, _CHUNK_CELLS // max(1, width))


def from_values(values: Sequence[Any]) -> pa.Array:
    """Python's values as an Arrow column of their one type, or else as text."""
    types = set(map(type, values)) - {type(None)}
    aware = types == {datetime.datetime} and len({not v.tzinfo for v in values if v}) > 1
    if not aware and (types <= {int, float} or (len(types) == 1 and types <= _TYPED)):
        with suppress(OverflowError, pa.ArrowInvalid, UnicodeError):
            return pa.array(values)
    return pa.array([None if value is None else _spell(value) for value in values], pa.string())


def join(stream: Iterable[Chunk], request: Request) -> Chunk:
    """Chunks as one. A column whose type differs between them becomes floats or else text."""
    chunks, size = [], 0
    for chunk in stream:
        chunks.append(chunk)
        cells = chunk.cells
        size += max(cells.get_total_buffer_size(), CELL_BYTES * math.prod(cells.shape))
        request.check_size(size)
    tables = [chunk.cells for chunk in chunks]
    types = defaultdict(set)
    for column in chain(*dict.fromkeys(table.schema for table in tables)):
        types[column.name].add(column.type)
    for name, found in types.items():
        mixed = found - {pa.null()}
        for at, table in enumerate(tables) if len(mixed) > 1 else ():
            if (place := table.schema.get_field_index(name)) >= 0:
                widened = _widened(table[name], mixed, chunks[0].decimal)
                tables[at] = table.set_column(place, name, widened)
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


def _spell(value: Any) -> str:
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
