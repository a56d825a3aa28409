"""Turn the chunks of any format into frames, without what a spreadsheet adds around the data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fewshift.errors import InputError
from fewshift.findings import listed
from fewshift.tables.cell_types import KEYS, Typist, all_match
from fewshift.tables.cells import GAPS, LOOSE_GAPS, setting
from fewshift.tables.chunks import Chunk, Request, from_values
from fewshift.tables.names import name_key
from fewshift.tables.numbers import as_text, parse_numbers
from fewshift.tables.options import check_width
from fewshift.tables.vectors import lists_as_text

# --- Find the header among the first rows of a text file or a sheet.


_Grid = Sequence[Sequence[str]]
HEAD_ROWS = 200
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d.,:/' -]*([eE][-+]?\d+)?[%)]?")
UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")


def value_share(row: Sequence[str]) -> float:
    """The share of a row's filled cells that look like numbers or dates."""
    cells = [cell.strip() for cell in row[:200] if cell.strip()]
    return sum(bool(_VALUE.fullmatch(cell)) for cell in cells) / max(1, len(cells))


def known_names(row: Sequence[str], request: Request) -> int:
    return len(request.known.intersection(map(_key, row))) if request.known else 0


@lru_cache(2**12)
def _key(cell: str) -> str:
    return name_key(cell.lstrip("#"))


def find_header(rows: _Grid, request: Request) -> int:
    """The position of the header among rows that are not blank.

    It is the first row that fills most of the table's width, unless a later one, still above the
    data, is fuller or has more of the names that the job and the model expect.
    """
    filled = [len(row) - [*map(str.strip, row)].count("") for row in rows[:60]]
    body = sorted(filled[len(filled) // 2 :])
    usual = body[len(body) // 2]
    lengths = [len(row) for row in rows[:60]]
    length = Counter(reversed(lengths)).most_common(1)[0][0]
    wide = [
        index
        for index, count in enumerate(filled)
        if (count > usual / 2 or (count == usual - 1 and not rows[index][0].strip()))
        and not (rows[index][0].startswith("#") and lengths[index] != length)
    ]
    best = wide[0] if wide else 0
    numeric = any(value_share(row) for row in rows[len(filled) // 2 : len(filled)])
    for index in wide[1:]:
        if numeric and value_share(rows[index]) == 0 and filled[index] > filled[best]:
            best = index
        elif filled[index] >= usual:
            break
    most = known_names(rows[best], request)
    for index, row in enumerate(rows[: best + 20] if request.known else ()):
        hits = known_names(row, request)
        # "Label:,diagnosis" in a preamble is not the header.
        if hits > most and filled[min(index, 59)] > usual / 2 and _names(rows, index, request):
            best, most = index, hits
    return best


def _names(rows: _Grid, index: int, request: Request) -> bool:
    """Whether a row names the columns, and is not data that holds a name, as "y" for yes."""
    row = rows[index]
    hits = [cell for cell in row if _key(cell) in request.known]
    body = [other for other in rows[:60] if other is not row and len(other) == len(row)]
    recurs = any(cell in other for cell in hits[:3] for other in body if all(other))
    return len(hits) > 2 or not (recurs or value_share(row) > 0.25)


def header_names(rows: _Grid, numbers: Sequence[int], request: Request) -> tuple[int, list[str]]:
    """The position of the last row above the data, -1 if there is none, and the header's cells."""
    origin, line = request.origin, request.options.header
    if not rows:
        raise InputError(f"{origin} is empty.")
    if line == 0:
        return -1, [f"x{position}" for position in range(len(rows[0]))]
    if line is not None and line not in numbers:
        raise InputError(f"`read.header` is {line}, but {origin} has nothing on that line.")
    index = find_header(rows, request) if line is None else list(numbers).index(line)
    names = [cell.strip().lstrip("\ufeff") for cell in rows[index]]
    if names[0].startswith("# ") and name_key(names[0]) not in request.known:
        names[0] = names[0][2:]  # as numpy.savetxt writes it
    counting = [name for name in names if name.isdigit()]
    numeric = (
        value_share([name for name in names if name not in GAPS]) > 0.5
        and not known_names(names, request)
        and counting != [str(position) for position in range(max(2, len(counting)))]
        and not _steady(names)
    )
    if line is None and (numeric or _like_the_rest(rows[index], rows[index + 1 :], request)):
        raise InputError(
            f"{origin} seems to have no header: line {numbers[index]:,} holds {listed(names, 4)}. "
            f"Add one, or {setting('header: 0')} to name the columns x0, x1 and so on. "
            f"If these are the names, set `header: {numbers[index]}`."
        )
    if index and line is None:
        request.note(f"the header is on line {numbers[index]:,}; what is above it is skipped.")
    if len(rows) > index + 3 and _holds_units(rows[index + 1], rows[index + 2 :]):
        index += 1
        request.note(f"line {numbers[index]:,} holds units and no values, and is skipped.")
    return index, names


def _holds_units(row: Sequence[str], body: _Grid) -> bool:
    """Whether a row has nothing but words above numbers, each of which stands there only."""
    words = {at: cell for at, cell in enumerate(row) if cell.strip().lower() not in LOOSE_GAPS}
    columns = ([other[at] for other in body if at < len(other)] for at in words)
    return (
        bool(words)
        and len(row) > 1
        and all(
            not re.match(r"(?i)\W*(\d|inf)", word)
            and word not in column
            and value_share(column) > 0.5
            for word, column in zip(words.values(), columns, strict=True)
        )
    )


def _like_the_rest(row: Sequence[str], body: _Grid, request: Request) -> bool:
    """Whether a row is data: it has no word above numbers, and its words recur in their columns."""
    body = [other for other in body if len(other) == len(row) and other != row]
    columns = [
        (cell.strip(), [value for value in map(str.strip, column) if value not in GAPS])
        for cell, column in zip(row[:200], zip(*body, strict=True), strict=False)
        if cell.strip() not in GAPS
    ]
    words = [(cell, column) for cell, column in columns if not _VALUE.fullmatch(cell)]
    recurring = sum(cell in column for cell, column in words)
    return (
        recurring > known_names(row, request)
        and len(words) - recurring < len(columns) / 2
        and not any(value_share(column) > 0.5 and cell not in column for cell, column in words)
    )


def _steady(names: Sequence[str]) -> bool:
    """Whether numbers rise or fall throughout, as years and wavelengths do and data does not."""
    numbers = [float(name) for name in names if re.fullmatch(r"\d+(\.\d+)?", name)]
    ordered = sorted(set(numbers))
    even = len(numbers) >= 3 and len({b - a for a, b in pairwise(ordered)}) == 1
    return (even or len(numbers) >= 8) and numbers in (ordered, ordered[::-1])


def column_names(cells: Sequence[object], origin: str) -> list[str]:
    """Trimmed, distinct names. A blank one is named as pandas names it."""
    check_width(origin, len(cells))
    names = [str(cell).strip() or f"Unnamed: {position}" for position, cell in enumerate(cells)]
    names = [re.sub(r"^'(?=[=+\-@])", "", name.encode(errors="replace").decode()) for name in names]
    for position, name in enumerate(names):
        if UNNAMED.fullmatch(name) and not str(cells[position]).strip() and names.count(name) > 1:
            names[position] += ".1"
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{origin} has more than one column named {listed(twice)}. Rename one.")
    return names


# --- Turn the chunks of any format into frames, without what a spreadsheet adds around the data.


_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|totaal|totale|sum|summe|somme|suma|gesamt)\s*:?\s*")
# A total is shown with fewer decimals than it has.
_TOTAL_TOLERANCE = 1e-4
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class Tidier:
    """Tidies the chunks of one file, of which ``first`` tells how it is written."""

    def __init__(self, request: Request, first: Chunk) -> None:
        self.request = request
        self.typist = Typist(request, first.delimiter, first.decimal)
        self.sums = pd.Series(dtype=float)
        self.indices = {
            name
            for name, text in self._unnamed(first.cells).items()
            if name.startswith("Unnamed: 0") and len(text.unique()) == len(first.cells)
            if all_match(text, r"-?(0|[1-9][0-9]*)")
        }
        if self.indices:
            request.note("the unnamed first column is a saved index, and is skipped.")

    def frame(self, chunk: Chunk) -> pd.DataFrame:
        """The chunk's rows, less a last one that is called a total and also adds up."""
        cells = chunk.cells
        if len(cells) > (0 if len(self.sums) else 2) and chunk.matrix is None:
            start = cells.select(range(min(3, cells.num_columns))).columns
            if any(_TOTAL.fullmatch(str(column[-1].as_py())) for column in start):
                frame = self._typed(replace(chunk, cells=cells[:-1]))
                sums = self._sums_with(frame)
                sums = sums[(sums != 0) & sums.index.isin(cells.column_names)]
                last = pd.Series([cells[name][-1].as_py() for name in sums.index], dtype=object)
                if np.isclose(
                    [parse_numbers(last, m)[0] for m in ".,"], sums, _TOTAL_TOLERANCE, 0
                ).any():
                    where = f"{chunk.unit} {chunk.numbers[-1]:,}"
                    self.request.note(f"{where} holds the totals, and is skipped.")
                    return frame
        frame = self._typed(chunk)
        if not self.request.whole:
            self.sums = self._sums_with(frame)
        return frame

    def _sums_with(self, frame: pd.DataFrame) -> pd.Series:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.sums.add(frame.select_dtypes("number").sum().astype(float), fill_value=0)

    def _unnamed(self, cells: pa.Table) -> dict[str, Any]:
        names = [name for name in cells.column_names if UNNAMED.fullmatch(name)]
        names = [name for name in names if name_key(name) not in self.request.known]
        return {name: as_text(cells[name].to_pandas()).drop_null() for name in names}

    def _typed(self, chunk: Chunk) -> pd.DataFrame:
        request, styles = self.request, self.typist.styles
        idle = [
            n for n, text in self._unnamed(chunk.cells).items() if n in self.indices or not text
        ]
        cells = chunk.cells.drop_columns(idle)
        columns = {}
        for name, column in zip(cells.column_names, cells.columns, strict=True):
            if column.type == pa.float64() and chunk.decimal:
                styles.see_floats(name, column, chunk.decimal)
            columns[name] = self._simple(name, column)
        typed = {name: column for name, column in columns.items() if isinstance(column, pd.Series)}
        texts = {name: c for name, c in columns.items() if name not in typed and c.type in _TEXT}
        typed |= self.typist.typed(
            texts, lambda at: f"{chunk.unit} {chunk.numbers[at]:,} of {request.origin}"
        )
        plain = {name: column for name, column in columns.items() if name not in typed}
        frame = (
            pa.table(plain).to_pandas() if plain else pd.DataFrame(index=range(len(chunk.cells)))
        )
        if typed:
            frame = pd.concat([frame, pd.DataFrame(typed)], axis=1)[list(columns)]
        if request.options.missing:
            codes = parse_numbers(pd.Series(request.options.missing))[0]
            for name, numbers in frame.select_dtypes("number").items():
                if (gaps := numbers.isin(codes[~np.isnan(codes)])).any():
                    exact = request.keeps_text(name) and numbers.dtype.kind == "i"
                    frame[name] = (numbers.astype("Int64") if exact else numbers).mask(gaps)
        facts = {
            "styles": styles.summary(),
            "date_formats": dict(self.typist.formats),
            "durations": tuple(f.name for f in cells.schema if pa.types.is_duration(f.type)),
            "not_missing": request.options.not_missing,
        }
        frame.attrs = {key: value for key, value in facts.items() if value}
        return frame

    def _simple(self, name: str, column: Any) -> Any:
        """A column as text, as an Arrow type that pandas takes well, or as a finished series."""
        stored, types = column.type, pa.types
        if stored in (pa.float64(), pa.float32(), *_TEXT):
            return column
        kind = self.request.kind(name)
        if types.is_dictionary(stored):
            column = column.cast(stored := stored.value_type)
            if kind in (None, "category") and stored in _TEXT:
                return self.typist.words(name, column).astype("category")
            if kind in (None, "category") and types.is_integer(stored):
                return _integers(column).astype("category")
            return self._simple(name, column)
        if types.is_integer(stored):
            return _integers(column) if kind in KEYS and column.null_count else column
        if types.is_boolean(stored):
            return column.to_pandas().astype("boolean") if column.null_count else column
        if types.is_timestamp(stored) or types.is_date(stored):
            return column.cast(pa.timestamp("us"), safe=False)
        if types.is_duration(stored):
            return column.to_pandas().dt.total_seconds()
        if types.is_null(stored) or types.is_floating(stored) or types.is_decimal(stored):
            column = column.cast(pa.string()) if types.is_decimal(stored) else column
            return column.cast(pa.string() if kind in KEYS else pa.float64())
        if types.is_floating(getattr(stored, "value_type", stored)) and kind in (None, "vector"):
            return lists_as_text(column)
        return from_values(column.to_pylist()).cast(pa.string())


def _integers(column: Any) -> pd.Series:
    return column.to_pandas(types_mapper={column.type: pd.Int64Dtype()}.get)
