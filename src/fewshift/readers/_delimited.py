"""CSV and TSV. Arrow parses the blocks that are regular, and Python's csv module the others."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fewshift.columns import GAPS, setting
from fewshift.errors import InputError
from fewshift.readers._bytes import blocks, line_count
from fewshift.readers._chunks import Chunk, Request
from fewshift.readers._dialect import Dialect, records, sniff
from fewshift.readers._header import UNNAMED
from fewshift.wording import counted, quoted

_Parsed = tuple[pa.Table, np.ndarray]
_SPACES = " \t\xa0\u3000\ufeff"
_GAPS = pa.array(sorted(GAPS))


def read_delimited(raw: IO[bytes], request: Request) -> Iterator[Chunk]:
    stream = blocks(raw, request, quoted=True)
    lines, block = next(stream, (range(0), b""))
    if not block.strip():
        raise InputError(f"{request.origin} is empty.")
    dialect = sniff(block, request)
    ends = [0, *(end.end() for end in islice(re.finditer(rb"\r\n?|\n", block), dialect.lines))]
    stream = chain([(lines[dialect.lines :], block[ends[-1] :])], stream)
    with ThreadPoolExecutor(workers := min(os.cpu_count() or 1, 8) if request.whole else 1) as pool:
        while some := list(islice(stream, workers)):
            yield from pool.map(lambda part: _chunk(part[0], part[1], dialect, request), some)


def _chunk(lines: range, block: bytes, dialect: Dialect, request: Request) -> Chunk:
    if not request.keep_blank and block.endswith((b"\n\n", b"\n\r\n")):
        block = block.rstrip(b"\r\n") + b"\n"
        lines = lines[: line_count(block)]
    cells, numbers = _by_arrow(lines, block, dialect, request) or _by_python(
        lines, block, dialect, request
    )
    # Files that were joined end to end have their headers between them.
    if len(dialect.names) > 1 and set(cells.schema.types) == {pa.string()}:
        repeats = _rows_of(cells, lambda name: [name, ""] if UNNAMED.fullmatch(name) else [name])
        if repeats.any():
            request.note("lines that repeat the header are skipped.")
            cells, numbers = cells.filter(~repeats), numbers[~repeats]
    return Chunk(_typed(cells, dialect), numbers, "line", dialect.delimiter, dialect.decimal)


def _by_arrow(lines: range, block: bytes, dialect: Dialect, request: Request) -> _Parsed | None:
    """A block's cells and their lines, if each line is one whole row."""
    delimiter, names = dialect.delimiter, dialect.names
    loose = b'"' in block and (block.count(b'"') % 2 or f'{delimiter} "'.encode() in block)
    if loose or delimiter == " " or len(names) == 1 or not lines:
        return None
    # Arrow would drop the zeros of a code such as 02139.
    open_ = {n for n, kind in dialect.types.items() if kind == pa.int64() and not request.kind(n)}
    edge = rf"[\x{ord(delimiter):02x}\r\n]"
    padded = open_ and pc.match_substring_regex(block, rf'(^|{edge})[ "]*0\d+[ "]*{edge}').as_py()
    for types in (
        {n: kind for n, kind in dialect.types.items() if not (padded and n in open_)},
        {},
    ):
        with suppress(pa.ArrowInvalid):
            cells = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()) | types,
                    null_values=list(GAPS),
                    decimal_point=dialect.decimal,
                    check_utf8=False,
                ),
            )
            regular = len(cells) == len(lines) and not _rows_of(cells, lambda _: [""]).any()
            return (cells, np.arange(lines.start, lines.stop)) if regular else None
    return None


def _by_python(lines: range, block: bytes, dialect: Dialect, request: Request) -> _Parsed:
    """A block's cells, and the line on which each row starts."""
    width, cells, numbers = len(dialect.names), [], []
    found = records(
        block.decode(), dialect.delimiter, request, lines.start, width * request.keep_blank
    )
    for line, _, row in found:
        if len(row) != width and (len(row) < dialect.least or any(map(str.strip, row[width:]))):
            request.reject(
                line, request.fault(line, _ragged(row, dialect)), dialect.delimiter.join(row)
            )
        else:
            cells += row[:width] + [""] * (width - len(row))
            numbers.append(line)
    columns = [pa.array(cells[position::width], pa.string()) for position in range(width)]
    return pa.table(columns, names=dialect.names), np.array(numbers, np.int64)


def _rows_of(cells: pa.Table, spellings: Callable[[str], list[str]]) -> np.ndarray:
    """A mask of the rows whose every cell is a gap among numbers, or text spelled as its name says."""
    found = np.ones(len(cells), bool)
    for at, name in enumerate(cells.column_names):
        if not found.any():
            break
        if (column := cells.column(at)).type == pa.string():
            found &= pc.is_in(pc.utf8_trim(column, _SPACES), pa.array(spellings(name))).to_numpy()
        else:
            found &= column.is_null().to_numpy()
    return found


def _typed(cells: pa.Table, dialect: Dialect) -> pa.Table:
    """A block with the types of the others, in each column of text that allows it."""
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    for name, kind in dialect.types.items():
        if columns[name].type != pa.string():
            continue
        text, whole = pc.utf8_trim_whitespace(columns[name]), kind == pa.int64()
        text = pc.if_else(pc.is_in(text, _GAPS), None, text)
        unlike = r"^0\d" if whole else "[.]" if dialect.decimal == "," else ","
        if not pc.any(pc.match_substring_regex(text, unlike)).as_py():
            text = text if whole else pc.replace_substring(text, ",", ".")
            with suppress(pa.ArrowInvalid):
                if (dialect.delimiter, dialect.decimal) == (
                    ",",
                    ".",
                ):  # fractions after whole numbers
                    columns[name] = text.cast(pa.float64())
                columns[name] = text.cast(kind)
    return pa.table(columns)


def _ragged(row: list[str], dialect: Dialect) -> str:
    cause = (
        "The file may be cut off, or the line is not part of the table."
        if len(row) < len(dialect.names)
        else f"A cell that holds {dialect.delimiter!r} must stand in double quotes."
    )
    return (
        f"has {counted(len(row), 'cell')}, but the header has {len(dialect.names):,}: "
        f"{quoted(dialect.delimiter.join(row))}. {cause} If the header or the delimiter was "
        f"mistaken, {setting('header` or `delimiter')}."
    )
