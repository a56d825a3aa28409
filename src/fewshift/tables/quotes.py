"""Split delimited text into records, telling the quotes that enclose a cell from those inside one.

Many writers of TSV never quote. In their files a cell may start with a quote, and another, lines
later, end with one. By the rules of CSV, all the rows between them would be one cell.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

from fewshift.tables.chunks import Request
from fewshift.tables.layout import HEAD_ROWS, chance_of_new, shape
from fewshift.tables.limits import LONGEST_LINE

Record = tuple[int, int, list[str]]
"""A record's first line, last line and cells."""

# Prose hardly holds these delimiters, so their files do without quotes.
_RARE_IN_TEXT = "\t|\x01\x1f"
# So many lines of one cell do not all have a row's number of those delimiters by chance.
_MANY_LINES = 5
# A column is regular if at most this share of its cells has a shape that the others lack.
_IRREGULAR = 0.2
# Follows a text's last line, so that a quote that is left open shows by swallowing it.
_END = "\0"
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


def split_records(
    text: str, delimiter: str, request: Request, start: int = 1, width: int = 0
) -> Iterator[Record]:
    """Yield the records that are not blank. Without a ``width``, it is that of the widest line."""

    @cache
    def shapes() -> dict[int, Counter[str]]:
        rows = [row for first, last, row in records if first == last and len(row) == width]
        columns = (Counter(map(shape, cells)) for cells in zip(*rows[:HEAD_ROWS], strict=True))
        return {at: seen for at, seen in enumerate(columns) if chance_of_new(seen) <= _IRREGULAR}

    lines = io.StringIO(text, newline="").readlines()
    if delimiter == " ":
        lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
    records = list(_by_quotes(lines, delimiter))
    width = width or max((len(row) for first, last, row in records if first == last), default=0)
    is_rare = delimiter in _RARE_IN_TEXT
    for first, last, row in records:
        found = [(first, last, row)]
        if last > first or (is_rare and len(row) != width and '"' in lines[first - 1]):
            own = lines[first - 1 : last]
            bare = [line.rstrip("\r\n").split(delimiter) for line in own]
            is_open = last > first and (last > len(lines) or _runs_on(own, delimiter))
            if is_open:
                is_stray = is_rare and own[0][-1] in "\r\n" and _fit(bare, width)
            else:
                are_rows = len(bare[0]) == width and _fit(bare, width) and not _all_quoted(bare)
                is_plain = len(row) != width or (is_rare and len(own) >= _MANY_LINES)
                may_be = is_rare or len(own) > 2
                is_stray = are_rows and (is_plain or (may_be and _are_like(bare, shapes())))
            if is_stray:
                note = "quotes that enclose no cell are read as part of the text."
                request.note("stray_quotes", note)
                found = [(line, line, cells) for line, cells in enumerate(bare, first)]
            elif is_open:
                problem = "opens a quote that is not closed. The file may be cut off."
                raise request.fault(start + first - 1, problem)
        for begin, end, cells in found:
            if any(map(str.strip, cells)) or (request.keep_blank and max(1, len(cells)) == width):
                yield start + begin - 1, start + end - 1, cells or [""]


def _by_quotes(lines: list[str], delimiter: str) -> Iterator[Record]:
    """Yield the records by the rules of CSV. One with an open quote ends after the last line."""
    reader, last = csv.reader([*lines, _END], delimiter=delimiter, skipinitialspace=True), 0
    for row in reader:
        first, last = last + 1, reader.line_num
        if first <= len(lines):
            yield first, last, row


def _runs_on(lines: list[str], delimiter: str) -> bool:
    """Whether a record has several lines only because a lone quote met another."""
    tight = [re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n])', '"', line) for line in lines]
    try:
        list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False


def _fit(rows: list[list[str]], width: int) -> bool:
    """Whether each line could be a row, which may leave out its last cells."""
    return width > 1 and all(1 < len(row) <= width for row in rows if row != [""])


def _all_quoted(rows: list[list[str]]) -> bool:
    """Whether the lines come from a writer that quotes every cell, as fewshift's does."""
    first, last = rows[0], rows[-1]
    has_whole = any(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in (*first, *last))
    return has_whole and first[0][:1] == last[-1][-1:] == '"'


def _are_like(rows: list[list[str]], shapes: dict[int, Counter[str]]) -> bool:
    """Whether lines have, in each regular column, the ``shapes`` of the other rows."""
    rows = [row for row in rows if row != [""]]
    return bool(shapes) and all(
        sum(at < len(row) and shape(row[at].strip('"')) not in seen for row in rows)
        <= _IRREGULAR * len(rows)
        for at, seen in shapes.items()
    )
