"""CSV and TSV. Arrow parses the blocks that are regular, and Python's csv module the others.

Arrow alone would not do: it cannot pad a short row or tell a stray quote, and it does not
know the line of a row once a cell has spanned lines. Python alone is many times slower.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, compress, islice, zip_longest
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.tables import layout
from fewshift.tables.cell_types import GAP_ARRAY, INTEGER
from fewshift.tables.cells import GAPS, setting
from fewshift.tables.chunks import CELL_BYTES, Chunk, Request
from fewshift.tables.column import NEARLY_ALL
from fewshift.tables.files import blocks, is_cut, line_count
from fewshift.tables.quotes import Record, split_records

_Parsed = tuple[pa.Table, np.ndarray]
_WHOLE = re.compile(INTEGER)
_FRACTION = re.compile(r"-?([0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?|[0-9][eE][-+][0-9]+)")
_DOUBTFUL = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SPACES = " \t\xa0\u3000\ufeff"
_MOST_THREADS = 8
# Fewer lines that leave out their last cells are rather damaged, unless most lines end with a gap.
_HABIT = 3


def read_delimited(raw: IO[bytes], request: Request) -> Iterator[Chunk]:
    """Yield a chunk for each block of lines. A file that is read whole is parsed on several threads."""
    stream = blocks(raw, request, has_quotes=True)
    lines, block = next(stream, (range(0), b""))
    dialect = _sniff(block, request)
    ends = [0, *(end.end() for end in islice(re.finditer(rb"\r\n?|\n|\Z", block), dialect.lines))]
    stream = chain([(lines[dialect.lines :], block[ends[-1] :])], stream)
    workers = min(os.cpu_count() or 1, _MOST_THREADS) if request.whole else 1
    with ThreadPoolExecutor(workers) as pool:
        while some := list(islice(stream, workers)):
            yield from pool.map(lambda part: _chunk(part[0], part[1], dialect, request), some)


@dataclass(frozen=True)
class _Dialect:
    """``lines`` stand before the data. ``types`` are the columns that start with plain numbers.

    The header has ``names``, of which those after the first ``least`` are blank. ``has_whole_line``
    is False if none of the first rows reaches that far, so that the header may be at fault.
    """

    delimiter: str
    names: list[str]
    least: int
    has_whole_line: bool
    lines: int
    decimal: str
    types: dict[str, pa.DataType]


def _sniff(block: bytes, request: Request) -> _Dialect:
    """Work out from its first lines how a file is written."""
    count = layout.HEAD_ROWS + (request.options.header or 0)
    size = min(len(block), max(200_000, 8 * block.find(b"\n"), 2_000 * (count - layout.HEAD_ROWS)))
    ends = re.compile(rb"[\r\n]|$")
    end = next(ends.finditer(block, size)).end()
    text = block[:end].decode()
    delimiter = request.options.delimiter
    if said := re.match(r'"?sep=(.)"?\1*(?=[\r\n])', text):
        delimiter, text = delimiter or said[1], text[said.end() :]
    request.check_width(max(map(text.partition("\n")[0].partition("\r")[0].count, ",;\t")))
    delimiter = delimiter or max(",\t;| ", key=lambda mark: _fit(text, mark, request))
    head = _head(text, delimiter, count, request) or list(split_records(text, delimiter, request))
    rows = [row for _, _, row in head]
    index, cells = layout.header_names(rows, [first for first, _, _ in head], request)
    body = rows[index + 1 :]
    if body and _has_row_names(text, delimiter, len(cells), body):
        cells = ["", *cells]
        request.note(
            "row_names", "each row has one cell more than the header: the first is the row's name."
        )
    names = layout.column_names(cells, request)
    if len(names) == 1 and re.search(r"[ :^~].*[ :^~]", cells[0]):
        request.note(
            "one_column", "it is read as one column (`read.delimiter` says what divides the cells)."
        )
    least = max((position + 1 for position, cell in enumerate(cells) if cell), default=0)
    whole = request.kind(names[least - 1]) == "label" or any(len(row) >= least for row in body)
    body = [row for row in body if len(row) == len(names)]
    decimal, types = _plain_numbers(body, names, delimiter, request)
    lines = head[index][1] if index >= 0 else 0
    return _Dialect(delimiter, names, least, whole, lines, decimal, types)


def _has_row_names(text: str, delimiter: str, width: int, body: list[list[str]]) -> bool:
    """Whether the rows start with names that have no header cell, as R writes them."""
    if not all(len(row) == width + 1 and row[-1].strip() for row in body[:5]):
        return False
    names = [row[0].strip() for row in body]
    counting = len(body) > 2 and names == [str(number + 1) for number in range(len(body))]
    # Among commas, a bare first cell may be the half of a number such as 1,5.
    plain = delimiter == "\t" or len(re.findall(r'[\r\n]"', text)) >= len(body)
    return counting or (plain and len(set(names)) == len(names))


def _fit(text: str, delimiter: str, request: Request) -> tuple:
    """How well a delimiter explains the lines; the greatest wins."""
    if delimiter not in text:
        # One column, whose cells may have a decimal comma.
        first, *rest = text[:2_000].strip().splitlines() or [""]
        alone = not re.search(r"[,;\t|]", first) and not re.search(r"[;\t|]|,.*,", "\n".join(rest))
        named = alone and not layout.value_share([first])
        return (layout.known_names([first], request.known), named, 0.5 * alone, 0)
    rows = [row for _, _, row in _head(text, delimiter, layout.HEADER_ROWS, request)]
    if not rows:
        return ()
    index = layout.find_header(rows, request.known)
    header, body = rows[index], rows[index + 1 :]
    width, count = Counter(len(row) for row in body or rows).most_common(1)[0]
    values = sum(map(layout.value_share, body[-5:])) / max(1, len(body[-5:]))
    known, named = layout.known_names(header, request.known), layout.value_share(header) <= 0.5
    if delimiter == " " and not re.search("[,;|\t]", text):
        aligned = count == len(body) > 1 and width - len(header) in (0, text.startswith('"'))
        if aligned and (width > 2 or request.options.header == 0):
            return (known, True, 0.75)
    if delimiter == " " and (values <= 0.5 or len(header) != width or re.search("[;|]", text)):
        return ()
    even = 0.0 if width == 1 else 1 + (len(header) == width) + (count >= 0.8 * len(body))
    if delimiter == " ":
        even = min(even, 0.75)
    return (known * (width > 1), named and width > 1, even, values, -index, width)


def _plain_numbers(
    body: list[list[str]], names: list[str], delimiter: str, request: Request
) -> tuple[str, dict[str, pa.DataType]]:
    """The decimal mark, and the columns that Arrow can convert while it parses, to spare the text."""
    columns = [{cell.strip() for cell in column} - GAPS for column in zip(*body, strict=True)]
    fractions = [[c for c in column if not _WHOLE.fullmatch(c)] for column in columns]
    marks = ["".join({*"".join(c)} & {*".,"}) * all(map(_FRACTION.fullmatch, c)) for c in fractions]
    doubts = [sum(bool(_DOUBTFUL.fullmatch(cell)) for cell in cells) for cells in fractions]
    proofs = Counter(
        m for m, n, cells in zip(marks, doubts, fractions, strict=True) if n < len(cells)
    )
    given = request.options.decimal_mark
    decimal = given or ("," if proofs[","] > proofs["."] else ".")
    sure = given or (delimiter == "," and not proofs[","])
    types = {}
    for at, name in enumerate(names) if body else ():
        style = getattr(request.trained(name), "style", None)
        # Where the model has the other mark, `CellTypes` must see cells such as 1.234.
        foreign = not given and style and style[-2] != decimal and doubts[at]
        if not columns[at] or request.keeps_text(name):
            continue
        if not fractions[at]:
            types[name] = pa.int64()
        elif marks[at] == decimal and (sure or doubts[at] < len(fractions[at])) and not foreign:
            types[name] = pa.float64()
    return decimal, types


def _chunk(lines: range, block: bytes, dialect: _Dialect, request: Request) -> Chunk:
    if not request.keep_blank and block.endswith((b"\n\n", b"\n\r\n")):
        block = block.rstrip(b"\r\n") + b"\n"
        lines = lines[: line_count(block)]
    parsed = _by_arrow(lines, block, dialect, request)
    cells, numbers = parsed or _by_python(lines, block, dialect, request)
    # Files that were joined end to end have their headers between them.
    if len(dialect.names) > 1 and set(cells.schema.types) == {pa.string()}:
        repeats = _rows_of(
            cells, lambda name: [name, ""] if layout.UNNAMED.fullmatch(name) else [name]
        )
        if repeats.any():
            request.note("headers_skipped", "lines that repeat the header are skipped.")
            cells, numbers = cells.filter(~repeats), numbers[~repeats]
    return Chunk(_typed(cells, dialect), numbers, "line", dialect.delimiter, dialect.decimal)


def _by_arrow(lines: range, block: bytes, dialect: _Dialect, request: Request) -> _Parsed | None:
    """A block's cells and their lines, if each line is one whole row."""
    delimiter, names = dialect.delimiter, dialect.names
    loose = b'"' in block and (block.count(b'"') % 2 or f'{delimiter} "'.encode() in block)
    if loose or delimiter == " " or len(names) == 1 or not lines:
        return None
    # Arrow would drop the zeros of a code such as 02139.
    may_be_codes = {
        n for n, kind in dialect.types.items() if kind == pa.int64() and not request.kind(n)
    }
    edge = rf"[\x{ord(delimiter):02x}\r\n]"
    padded = (
        may_be_codes
        and pc.match_substring_regex(block, rf'(^|{edge})[ "]*0\d+[ "]*({edge}|$)').as_py()
    )
    numbers = {n: kind for n, kind in dialect.types.items() if not (padded and n in may_be_codes)}
    for types in (numbers, {}):  # all as text, if a column turns out to have words
        with suppress(pa.ArrowInvalid):
            cells = arrow_csv.read_csv(
                pa.BufferReader(block),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(block) + 1
                ),
                arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()) | types,
                    null_values=list(GAPS),
                    decimal_point=dialect.decimal,
                    check_utf8=False,
                ),
            )
            regular = len(cells) == len(lines) and not _rows_of(cells, lambda _: [""]).any()
            return (cells, np.arange(lines.start, lines.stop)) if regular else None
    return None


def _by_python(lines: range, block: bytes, dialect: _Dialect, request: Request) -> _Parsed:
    """A block's cells, and the line on which each row starts."""
    width, rows, numbers = len(dialect.names), [], []
    records = list(split_records(block.decode(), dialect.delimiter, request, lines.start, width))
    request.check_size(CELL_BYTES * width * len(records), len(block))
    shortened = _shortened(records, dialect) - {lines[-1] if is_cut(block) else 0}
    for line, last, row in records:
        if (len(row) < dialect.least and last not in shortened) or any(map(str.strip, row[width:])):
            request.reject(line, request.fault(line, _ragged(row, dialect)))
        else:
            rows.append(row[:width])
            numbers.append(line)
    if shortened:
        request.note("lines_padded", "cells that are left out at the end of a line are gaps.")
    columns = (cells[1:] for cells in zip_longest(dialect.names, *rows, fillvalue=""))
    cells = pa.table([pa.array(column, pa.string()) for column in columns], names=dialect.names)
    return cells, np.array(numbers, np.int64)


def _shortened(records: list[Record], dialect: _Dialect) -> set[int]:
    """The last lines of the rows that only leave out empty cells at their end, as Excel's do.

    Such rows are a habit of the file, and have no word where the whole ones have numbers.
    """
    least = dialect.least
    whole = [row for _, _, row in records if len(row) >= least]
    if len(whole) == len(records) or not (whole or dialect.has_whole_line):
        return set()
    numeric = [
        layout.value_share(cells) > NEARLY_ALL
        for cells in zip(*whole[: layout.HEAD_ROWS], strict=False)
    ]
    starts = {layout.shape(row[0]) for row in whole[: layout.HEAD_ROWS]}  # unlike a footnote
    found = {
        last
        for _, last, row in records
        if len(row) < least and (len(row) > 1 or least == 2 or layout.shape(row[0]) in starts)
        if not any(layout.is_word(cell) for cell in compress(row, numeric))
    }
    gaps = len(found) + sum(not row[least - 1].strip() for row in whole)
    return found if len(found) >= _HABIT or gaps > len(records) / 2 else set()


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


def _typed(cells: pa.Table, dialect: _Dialect) -> pa.Table:
    """A block with the types of the others, in each column of text that allows it."""
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    for name, kind in dialect.types.items():
        if columns[name].type != pa.string():
            continue
        text, whole = pc.utf8_trim_whitespace(columns[name]), kind == pa.int64()
        text = pc.if_else(pc.is_in(text, GAP_ARRAY), None, text)
        unlike = r"^0\d" if whole else "[.]" if dialect.decimal == "," else ","
        if not pc.any(pc.match_substring_regex(text, unlike)).as_py():
            text = text if whole else pc.replace_substring(text, ",", ".")
            with suppress(pa.ArrowInvalid):
                # Where 1.234 is in no doubt, fractions may follow whole numbers.
                if dialect.delimiter == "," and dialect.decimal == ".":
                    columns[name] = text.cast(pa.float64())
                columns[name] = text.cast(kind)
    return pa.table(columns)


def _ragged(row: list[str], dialect: _Dialect) -> str:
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


def _head(text: str, delimiter: str, count: int, request: Request) -> list[Record]:
    found: list[Record] = []
    # The sample may end inside quotes. What is really there is met again when the rows are read.
    with suppress(InputError):
        silent = replace(request, notes=[], keep_blank=False)
        found.extend(islice(split_records(text, delimiter, silent), count))
    return found
