"""Find the table in a text file or a sheet: its header, and what people add around the data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fewshift.errors import InputError
from fewshift.findings import listed, quoted
from fewshift.tables.cell_types import INTEGER, CellTypes, all_match
from fewshift.tables.cells import GAPS, LOOSE_GAPS, as_text, setting, strings
from fewshift.tables.chunks import KEYS, Chunk, Request
from fewshift.tables.frames import positional_names, sparse_frame
from fewshift.tables.names import name_key
from fewshift.tables.numbers import parse_numbers
from fewshift.tables.table import Table

# The rows that are read to find the header and the types, and those of them that may be the header.
HEAD_ROWS, HEADER_ROWS = 200, 60
UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")
# So many cells of a row tell whether it holds names or values.
_TELLING_CELLS = 200
# Survey tools write one or two more rows of header. A row of data is as unlike the others as they
# are with less than this chance.
_MOST_SUBHEADERS, _TOO_UNLIKELY = 3, 1e-3
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d.,:/' -]*([eE][-+]?\d+)?[%)]?")
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|totaal|totale|sum|summe|somme|suma|gesamt)\s*:?\s*")
# A total is shown with fewer decimals than it has.
_TOTAL_TOLERANCE = 1e-4
_Grid = Sequence[Sequence[str]]


def header_names(rows: _Grid, numbers: Sequence[int], request: Request) -> tuple[int, list[str]]:
    """The position of the last row above the data, -1 if there is none, and the header's cells."""
    origin, line = request.origin, request.options.header
    if not rows:
        raise InputError(f"{origin} is empty.")
    if line == 0:
        return -1, positional_names(len(rows[0]))
    if line is not None and line not in numbers:
        raise InputError(f"`read.header` is {line}, but {origin} has nothing on that line.")
    index = find_header(rows, request.known) if line is None else list(numbers).index(line)
    names = [cell.strip().lstrip("\ufeff") for cell in rows[index]]
    if names[0].startswith("# ") and name_key(names[0]) not in request.known:
        names[0] = names[0][2:]  # as numpy.savetxt writes it
    counting = [name for name in names if name.isdigit()]
    numeric = (
        value_share([name for name in names if name not in GAPS]) > 0.5
        and not known_names(names, request.known)
        and counting != [str(position) for position in range(max(2, len(counting)))]
        and not _are_steady(names)
    )
    if line is None and (numeric or _like_the_rest(rows[index], rows[index + 1 :], request)):
        raise InputError(
            f"{origin} seems to have no header: line {numbers[index]:,} holds {listed(names, 4)}. "
            f"Add one, or {setting('header: 0')} to name the columns x0, x1 and so on. "
            f"If these are the names, set `header: {numbers[index]}`."
        )
    if index and line is None:
        text = f"the header is on line {numbers[index]:,}; what is above it is skipped."
        request.note("titles_skipped", text)
    for _ in range(_MOST_SUBHEADERS):
        if len(rows) <= index + 3 or not _is_subheader(rows[index + 1], rows[index + 2 :]):
            break
        index += 1
        text = f"line {numbers[index]:,} holds units or more of the header, and is skipped."
        request.note("units_skipped", text)
    return index, names


def find_header(rows: _Grid, known: Set[str]) -> int:
    """The position of the header among rows that are not blank.

    It is the first row that fills most of the table's width, unless a later one, still above the
    data, is fuller or has more of the ``known`` name keys.
    """
    filled = [len(row) - [*map(str.strip, row)].count("") for row in rows[:HEADER_ROWS]]
    body = sorted(filled[len(filled) // 2 :])
    usual = body[len(body) // 2]
    lengths = [len(row) for row in rows[:HEADER_ROWS]]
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
    most = known_names(rows[best], known)
    for index, row in enumerate(
        rows[: best + 20] if most < min(len(known), _TELLING_CELLS) else ()
    ):
        hits = known_names(row, known)
        # "Label:,diagnosis" in a preamble is not the header.
        if (
            hits > most
            and filled[min(index, HEADER_ROWS - 1)] > usual / 2
            and _is_header(rows, index, known)
        ):
            best, most = index, hits
    return best


def column_names(cells: Sequence[object], request: Request) -> list[str]:
    """Trimmed, distinct names. Blank and repeated ones are named as pandas names them."""
    request.check_width(len(cells))
    given = [str(cell).strip().encode(errors="replace").decode() for cell in cells]
    given = [re.sub(r"^'(?=[=+\-@])", "", name) for name in given]
    taken, turns, names = set(given), Counter[str](), []
    for position, cell in enumerate(given):
        name = stem = cell or f"Unnamed: {position}"
        while name in taken and (turns[stem] or not cell):
            name = f"{stem}.{max(turns[stem], 1)}"
            turns[stem] += name in taken
        if cell and name != cell:
            request.repeats[name] = cell
        turns[stem] += 1
        taken.add(name)
        names.append(name)
    return names


def value_share(row: Sequence[str]) -> float:
    """The share of a row's filled cells that look like numbers or dates."""
    cells = [cell.strip() for cell in row[:_TELLING_CELLS] if cell.strip()]
    return sum(bool(_VALUE.fullmatch(cell)) for cell in cells) / max(1, len(cells))


def is_word(cell: str) -> bool:
    """Whether a cell is no gap, and does not even start like a number."""
    return cell.strip().lower() not in LOOSE_GAPS and not re.match(r"(?i)\W*(\d|inf)", cell)


def shape(cell: str) -> str:
    """A cell with each number as 9, so that ids, amounts and dates recur as categories do."""
    return re.sub(r"-?\d+([.,]\d+)*", "9", cell.strip())


def chance_of_new(seen: Counter[str]) -> float:
    """The chance that one more cell is none of those seen (Good and Turing's estimate)."""
    return (sum(count == 1 for count in seen.values()) + 1) / (seen.total() + 1)


def known_names(row: Sequence[str], known: Set[str]) -> int:
    """How many of the names that the job and the model expect stand in a row."""
    return len(known & {*map(_key, row)}) if known else 0


def tidy_tables(chunks: Iterable[Chunk], request: Request) -> Iterator[Table]:
    """Yield one file's chunks as typed tables, less a saved index, empty columns and totals."""

    def typed(chunk: Chunk) -> pd.DataFrame:
        unnamed = _unnamed(chunk.cells, request)
        idle = [name for name, text in unnamed.items() if name in index or not text]
        return types.frame(replace(chunk, cells=chunk.cells.drop_columns(idle)))

    sums = pd.Series(dtype=float)  # of a stream's earlier chunks
    for count, chunk in enumerate(_without_repeats(chunk, request) for chunk in chunks):
        if count == 0:
            types, index = CellTypes(request, chunk.delimiter), _saved_index(chunk.cells, request)
        # A last row is left out if it is called a total and also adds up.
        frame = None
        if len(chunk.cells) > (0 if len(sums) else 2) and _ends_with_total(chunk):
            frame = typed(replace(chunk, cells=chunk.cells[:-1], numbers=chunk.numbers[:-1]))
        if frame is not None and _adds_up(_plus(sums, frame), chunk.cells):
            where = f"{chunk.unit} {chunk.numbers[-1]:,}"
            request.note("totals_skipped", f"{where} holds the totals, and is skipped.")
        else:
            frame = typed(chunk)
        if not request.whole:
            sums = _plus(sums, frame)
        if chunk.matrix is not None:
            frame = pd.concat([frame, sparse_frame(chunk.matrix)], axis=1)
        yield Table.numbered(frame, request.origin, chunk.unit, chunk.numbers[: len(frame)])
    types.note_gaps()


def _unnamed(cells: pa.Table, request: Request) -> dict[str, Any]:
    """The filled cells of each column that has no name, unless the job or the model knows it."""
    names = [name for name in cells.column_names if UNNAMED.fullmatch(name)]
    names = [name for name in names if name_key(name) not in request.known]
    return {name: as_text(cells[name].to_pandas()).drop_null() for name in names}


def _saved_index(cells: pa.Table, request: Request) -> set[str]:
    """The unnamed first columns that hold another whole number in each row."""
    names = {
        name
        for name, text in _unnamed(cells, request).items()
        if name.startswith("Unnamed: 0") and len(text.unique()) == len(cells)
        if all_match(text, INTEGER)
    }
    if names:
        request.note("index_skipped", "the unnamed first column is a saved index, and is skipped.")
    return names


def _ends_with_total(chunk: Chunk) -> bool:
    first = chunk.cells.select(range(min(3, chunk.cells.num_columns))).columns
    return chunk.matrix is None and any(_TOTAL.fullmatch(str(c[-1].as_py())) for c in first)


def _adds_up(sums: pd.Series, cells: pa.Table) -> bool:
    """Whether the last of the ``cells`` is, in any column, the sum of the rows before it."""
    sums = sums[(sums != 0) & sums.index.isin(cells.column_names)]
    last = pd.Series([cells[name][-1].as_py() for name in sums.index], dtype=object)
    readings = [parse_numbers(last, mark)[0] for mark in ".,"]
    return bool(np.isclose(readings, sums, _TOTAL_TOLERANCE, 0).any())


def _plus(sums: pd.Series, frame: pd.DataFrame) -> pd.Series:
    with np.errstate(invalid="ignore", over="ignore"):
        return sums.add(frame.select_dtypes("number").sum().astype(float), fill_value=0)


@lru_cache(2**12)
def _key(cell: str) -> str:
    return name_key(cell.lstrip("#"))


def _is_header(rows: _Grid, index: int, known: Set[str]) -> bool:
    """Whether a row names the columns, and is not data that holds a name, as "y" for yes."""
    row = rows[index]
    hits = [cell for cell in row if _key(cell) in known]
    body = [other for other in rows[:HEADER_ROWS] if other != row and len(other) == len(row)]
    recurs = any(cell in other for cell in hits[:3] for other in body if all(other)) or any(
        is_word(cell) and shape(cell) in map(shape, column)
        for cell, *column in zip(row[:_TELLING_CELLS], *body, strict=False)
    )
    return len(hits) > 2 or not (recurs or value_share(row) > 0.25)


def _is_subheader(row: Sequence[str], body: _Grid) -> bool:
    """Whether a row has nothing but words above numbers, or is too unlike all others to be data."""
    chances, words, above_numbers = [], 0, 0
    for at, cell in enumerate(map(str.strip, row[:_TELLING_CELLS])):
        cells = (other[at].strip() for other in body if at < len(other))
        column = [other for other in cells if other.lower() not in LOOSE_GAPS]
        if cell.lower() in LOOSE_GAPS:
            chances += [1 / (len(body) + 1)] * (at == 0 and len(column) == len(body))  # no id
            continue
        words, shapes, numeric = words + 1, Counter(map(shape, column)), value_share(column) > 0.5
        if shape(cell) not in shapes and (is_word(cell) or not numeric):
            chances.append(chance_of_new(shapes))
            above_numbers += numeric
        elif set(column) != {cell}:  # a survey names a tick box by the only answer that it takes
            return False
    unlike = sum(chance < 0.5 for chance in chances) > 1 and np.prod(chances) < _TOO_UNLIKELY
    return len(row) > 1 and words > 0 and (above_numbers == words or bool(unlike))


def _without_repeats(chunk: Chunk, request: Request) -> Chunk:
    """Drop the copies of a column that the job or the model needs, which must not differ from it."""
    cells, others = chunk.cells, []
    for copy, name in request.repeats.items():
        is_needed = request.kind(name) in (*KEYS, "time") or request.trained(name)
        if not is_needed or name_key(copy) in request.known:
            others.append(copy)
        elif np.array_equal(strings(cells[name].to_pandas()), strings(cells[copy].to_pandas())):
            cells = cells.drop_columns(copy)
        else:
            raise InputError(
                f"{request.origin} has more than one column named {quoted(name)}, and they differ. "
                "Rename the one that is not meant."
            )
    if others:
        text = f"repeated column names are numbered: {listed(others)}."
        request.note("names_numbered", text, *others)
    return replace(chunk, cells=cells)


def _like_the_rest(row: Sequence[str], body: _Grid, request: Request) -> bool:
    """Whether a row is data: it has no word above numbers, and its words recur in their columns."""
    body = [other for other in body if len(other) == len(row) and other != row]
    columns = [
        (cell.strip(), [value for value in map(str.strip, column) if value not in GAPS])
        for cell, column in zip(row[:_TELLING_CELLS], zip(*body, strict=True), strict=False)
        if cell.strip() not in GAPS
    ]
    words = [(cell, column) for cell, column in columns if not _VALUE.fullmatch(cell)]
    recurring = sum(cell in column for cell, column in words)
    return (
        recurring > known_names(row, request.known)
        and len(words) - recurring < len(columns) / 2
        and not any(value_share(column) > 0.5 and cell not in column for cell, column in words)
    )


def _are_steady(names: Sequence[str]) -> bool:
    """Whether numbers rise or fall throughout, as years and wavelengths do and data does not."""
    numbers = [float(name) for name in names if re.fullmatch(r"\d+(\.\d+)?", name)]
    ordered = sorted(set(numbers))
    even = len(numbers) >= 3 and len({b - a for a, b in pairwise(ordered)}) == 1
    return (even or len(numbers) >= 8) and numbers in (ordered, ordered[::-1])
