"""CSV and TSV. Arrow parses the blocks that are regular, and Python's csv module the others."""

import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fewshift.columns import GAPS
from fewshift.errors import InputError
from fewshift.readers._bytes import blocks, line_count
from fewshift.readers._chunks import Chunk, Request
from fewshift.readers._dialect import Dialect, records, sniff
from fewshift.readers._header import UNNAMED
from fewshift.readers._options import setting
from fewshift.wording import counted, quoted

_GAPS = pa.array(sorted(GAPS))


def read_delimited(raw: IO[bytes], request: Request) -> Iterator[Chunk]:
    stream = blocks(raw, request, quoted=True)
    lines, block = next(stream)
    if not block.strip():
        raise InputError(f"{request.origin} is empty.")
    dialect = sniff(block, request)
    ends = [0, *(end.end() for end in islice(re.finditer(rb"\r\n?|\n", block), dialect.lines))]
    stream = chain([(lines[dialect.lines :], block[ends[-1] :])], stream)
    workers = min(os.cpu_count() or 1, 8) if request.whole else 1
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for lines, block in stream:
            pending.append(pool.submit(_chunk, lines, block, dialect, request))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _chunk(lines: range, block: bytes, dialect: Dialect, request: Request) -> Chunk:
    cells, numbers = _parse(lines, block, dialect, request)
    if set(cells.schema.types) == {pa.string()}:
        data = ~_repeats_header(cells)
        if not data.all():
            request.note("lines that repeat the header are skipped.")
        cells, numbers = _typed(cells.filter(data), dialect), numbers[data]
    return Chunk(cells, numbers, "line", dialect.delimiter, dialect.decimal)


def _parse(
    lines: range, block: bytes, dialect: Dialect, request: Request
) -> tuple[pa.Table, np.ndarray]:
    """A block's cells, and the line on which each row starts."""
    if not request.keep_blank and block.endswith((b"\n\n", b"\n\r\n")):
        block = block.rstrip(b"\r\n") + b"\n"
        lines = lines[: line_count(block)]
    regular = dialect.delimiter != " " and len(dialect.names) > 1
    if regular and b'"' in block:
        regular = block.count(b'"') % 2 == 0 and f'{dialect.delimiter} "'.encode() not in block
    for types in (dialect.types, {}) if regular and lines else ():
        with suppress(pa.ArrowInvalid):
            table = _by_arrow(block, dialect, types)
            if len(table) == len(lines) and not _may_have_blank_rows(table):
                return table, np.arange(lines.start, lines.stop)
            break
    width = len(dialect.names)
    cells: list[str] = []
    numbers = []
    for line, _, row in records(
        block.decode(), dialect.delimiter, request, lines.start, width * request.keep_blank
    ):
        if len(row) != width:
            if len(row) < dialect.least or any(map(str.strip, row[width:])):
                error = request.fault(line, _ragged(row, dialect))
                request.reject(line, error, dialect.delimiter.join(row))
                continue
            row = row[:width] + [""] * (width - len(row))
        cells += row
        numbers.append(line)
    columns = [pa.array(cells[position::width], pa.string()) for position in range(width)]
    return pa.table(columns, names=dialect.names), np.array(numbers, np.int64)


def _by_arrow(block: bytes, dialect: Dialect, types: dict[str, pa.DataType]) -> pa.Table:
    return csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(block) + 1),
        csv.ParseOptions(delimiter=dialect.delimiter, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(dialect.names, pa.string()) | types,
            null_values=list(GAPS),
            decimal_point=dialect.decimal,
            check_utf8=False,
        ),
    )


def _may_have_blank_rows(cells: pa.Table) -> bool:
    blank = np.ones(len(cells), bool)
    for position in range(cells.num_columns):
        column = cells.column(position)
        if column.type == pa.string():
            column = pc.equal(pc.utf8_trim_whitespace(column), "")
            blank &= column.to_numpy()
        else:
            blank &= column.is_null().to_numpy()
        if not blank.any():
            return False
    return True


def _repeats_header(cells: pa.Table) -> np.ndarray:
    """The header lines between files that were joined end to end."""
    repeats = np.full(len(cells), cells.num_columns > 1)
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if not repeats.any():
            break
        spellings = pa.array([name, ""] if UNNAMED.fullmatch(name) else [name])
        repeats &= pc.is_in(pc.utf8_trim(column, " \ufeff"), spellings).to_numpy()
    return repeats


def _typed(cells: pa.Table, dialect: Dialect) -> pa.Table:
    """A block of text with the types of the others, in each column that allows it."""
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    for name, kind in dialect.types.items():
        text = pc.utf8_trim_whitespace(columns[name])
        text = pc.if_else(pc.is_in(text, _GAPS), None, text)
        if dialect.decimal == "," and kind == pa.float64():
            if pc.any(pc.match_substring(text, ".")).as_py():
                continue
            text = pc.replace_substring(text, ",", ".")
        try:
            columns[name] = text.cast(kind)
        except pa.ArrowInvalid:
            if (dialect.delimiter, dialect.decimal) == (",", "."):  # fractions after whole numbers
                with suppress(pa.ArrowInvalid):
                    columns[name] = text.cast(pa.float64())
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
