"""What every format is asked for, and the runs of rows that it hands back."""

import datetime
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fewshift.errors import InputError
from fewshift.tables.cell_types import Hints
from fewshift.tables.options import ReadOptions

CHUNK_CELLS = 500_000
_TYPED = {str, bool, datetime.date, datetime.datetime, datetime.timedelta}


class UnreadableRow(NamedTuple):
    """A line that was left out: where it stands, why, and its text under the key "line"."""

    place: str
    reason: str
    cells: dict[str, str | None]


@dataclass(frozen=True)
class Request(Hints):
    """One source to read. ``whole`` is False for a stream, which has no limit on its length."""

    options: ReadOptions
    whole: bool = True
    unreadable: list[UnreadableRow] | None = None
    keep_blank: bool = False

    def fault(self, line: int, message: str) -> InputError:
        return InputError(f"Line {line:,} of {self.origin} {message}")

    def reject(self, line: int, error: InputError, text: str) -> None:
        """Leave a line out if the caller collects unreadable rows, and else raise its error."""
        if self.unreadable is None:
            raise error from None
        place = f"line {line:,} of {self.origin}"
        self.unreadable.append(UnreadableRow(place, str(error), {"line": text}))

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


def join(stream: Iterable[Chunk], request: Request) -> Chunk:
    """Chunks as one. A column whose type differs between them becomes floats or else text."""
    chunks, size = [], 0
    for chunk in stream:
        chunks.append(chunk)
        request.check_size(size := size + chunk.cells.get_total_buffer_size())
    tables = [chunk.cells for chunk in chunks]
    types = defaultdict(set)
    for field in chain(*dict.fromkeys(table.schema for table in tables)):
        types[field.name].add(field.type)
    for name, found in types.items():
        mixed = found - {pa.null()}
        for at, table in enumerate(tables) if len(mixed) > 1 else ():
            if (place := table.schema.get_field_index(name)) >= 0:
                tables[at] = table.set_column(
                    place, name, _widened(table[name], mixed, chunks[0].decimal)
                )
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
