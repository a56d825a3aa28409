"""Excel workbooks, through openpyxl.

`pandas.read_excel` would hold a whole sheet at once, read an id that is shown as 007 as 7, and take
a formula without a saved value for a gap.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain, islice, zip_longest
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fewshift.errors import InputError
from fewshift.findings import listed, quoted
from fewshift.tables.cells import setting
from fewshift.tables.chunks import CELL_BYTES, Chunk, Request, chunk_rows, from_values
from fewshift.tables.files import DAMAGE
from fewshift.tables.layout import HEAD_ROWS, column_names, find_header, header_names, known_names
from fewshift.tables.limits import SHEET_ROWS
from fewshift.tables.names import match_names, name_key
from fewshift.tables.units import SECONDS

_Numbered = Iterator[tuple[int, list[Any]]]
# Parsing a sheet's XML is this much slower than parsing as many bytes of CSV.
_WEIGHT = 8
_ROWS_TO_CHOOSE_BY = 30


def read_excel(raw: IO[bytes], request: Request) -> Iterator[Chunk]:
    """Yield the rows of the sheet that holds the table."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles that we do not read
    try:
        # zipfile unpacks no more than a member declares. A stream too holds all the strings.
        members = zipfile.ZipFile(raw).infolist()
        packed = sum(member.compress_size for member in members)
        request.check_size(_WEIGHT * sum(m.file_size for m in members), packed, held=True)
        book = openpyxl.load_workbook(raw, read_only=True)
        yield from _chunks(_rows(raw, _sheet(raw, book.worksheets, request)), packed, request)
    except InputError:
        raise
    except (*DAMAGE, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"{request.origin} is cut off or not an .xlsx workbook ({error}). Save it again."
        ) from None


def _sheet(raw: IO[bytes], sheets: list[Any], request: Request) -> Any:
    """The sheet that the job names, or else the only one whose table has the most expected names."""
    titles = [sheet.title for sheet in sheets]
    if (wanted := request.options.sheet) is not None:
        (position,) = match_names([wanted], titles)
        if position is None and str(wanted) not in map(str, range(1, len(sheets) + 1)):
            raise InputError(f"{request.origin} has no sheet {wanted!r}, only {listed(titles)}.")
        return sheets[int(wanted) - 1 if position is None else position]
    heads = {
        sheet.title: head
        for sheet in sheets
        if sheet.sheet_state == "visible"
        if (head := [_text(row) for _, row in islice(_rows(raw, sheet), _ROWS_TO_CHOOSE_BY)])
    }
    if not heads:
        raise InputError(f"{request.origin} is empty.")
    # Found without the known names, or a data dictionary's row of one would be its header.
    headers = {title: head[find_header(head, set())] for title, head in heads.items()}
    ranks = {
        title: _rank(head, headers[title], [*headers.values()], request)
        for title, head in heads.items()
    }
    best, *rivals = (title for title, rank in ranks.items() if rank == max(ranks.values()))
    if rivals:
        raise InputError(
            f"{request.origin} has tables on the sheets {listed([best, *rivals])}. "
            f"To choose one, {setting(f'sheet: {best}')}."
        )
    if len(ranks) > 1:
        request.note("sheet_chosen", f"read the sheet {best!r} (`read.sheet` names another).")
    return sheets[titles.index(best)]


def _rank(
    head: list[list[str]], header: list[str], headers: list[list[str]], request: Request
) -> tuple:
    """A cover is no table, and a data dictionary lists another sheet's names down a column."""
    is_table = sum(len(row) - row.count("") > 1 for row in head) > 1
    describes = any(
        len({*map(name_key, column)} & names) > max(1, min(len(names), len(head)) / 2)
        for names in ({*map(name_key, other)} - {""} for other in headers if other is not header)
        for column in zip_longest(*head)
    )
    anywhere = max(known_names(row, request.known) for row in head)
    return is_table, known_names(header, request.known), not describes, anywhere


def _rows(raw: IO[bytes], sheet: Any) -> _Numbered:
    """The number and cells of each row that is not blank. A formula gives its saved value, if any."""

    def numbered(sheet: Any) -> _Numbered:
        sheet.reset_dimensions()  # some writers state them wrongly
        return enumerate(map(list, sheet.iter_rows()), 1)

    def saved_rows() -> _Numbered:
        from openpyxl import load_workbook

        yield from numbered(load_workbook(raw, read_only=True, data_only=True)[sheet.title])

    saved = saved_rows()  # read only as far as there are formulas
    for number, row in numbered(sheet):
        if number > SHEET_ROWS:
            raise ValueError(f"a sheet has at most {SHEET_ROWS:,} rows")
        if any(cell.data_type == "f" for cell in row):
            pairs = zip(row, next(values for at, values in saved if at == number), strict=True)
            row = [
                cell if kept.value is None and kept.data_type == "n" else kept
                for cell, kept in pairs
            ]
        while row and _value(row[-1]) is None and row[-1].data_type != "f":
            row.pop()
        if row:
            yield number, row


def _value(cell: Any) -> Any:
    value = None if cell is None or cell.data_type == "f" else cell.value
    # An id typed as 7 and shown as 007 is what the user sees.
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return None if isinstance(value, str) and not value.strip() else value


def _text(row: list[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in map(_value, row)]


def _chunks(rows: _Numbered, packed: int, request: Request) -> Iterator[Chunk]:
    head = list(islice(rows, HEAD_ROWS + (request.options.header or 0)))
    width = max((len(row) for _, row in head), default=0)
    text = [_text(row) + [""] * (width - len(row)) for _, row in head]
    index, cells = header_names(text, [number for number, _ in head], request)
    names, rows = column_names(cells, request), chain(head[index + 1 :], rows)
    in_days: dict[str, bool] = {}
    size = 0
    while (some := list(islice(rows, chunk_rows(width)))) or not in_days:
        if wide := next((row[-1] for _, row in some if len(row) > width), None):
            raise InputError(
                f"Row {wide.row:,} of {request.origin} has {wide.value!r} to the right of the "
                "table. Clear the cell, or give its column a header."
            )
        # A text is stored once, however many cells have it.
        texts = (cell.value for _, row in some for cell in row if type(cell.value) is str)
        request.check_size(
            size := size + CELL_BYTES * width * len(some) + sum(map(len, texts)), packed
        )
        columns: dict[str, Any] = {}
        column: list[Any]
        for name, *column in zip_longest(names, *(row for _, row in some)):
            _refuse_unsaved(name, column, request)
            values = list(map(_value, column))
            if name not in in_days:  # the first chunk settles it
                in_days[name] = _holds_days(name, column, request)
            if in_days[name]:
                values = [timedelta(v) if type(v) in (int, float) else v for v in values]
            columns[name] = from_values(values)
        yield Chunk(pa.table(columns), np.array([number for number, _ in some], np.int64), "row")


def _refuse_unsaved(name: str, cells: list[Any], request: Request) -> None:
    unsaved = next((cell for cell in cells if cell and cell.data_type == "f"), None)
    if unsaved and request.matters(name):
        raise InputError(
            f"Cell {unsaved.coordinate} of {request.origin}, in column {quoted(name)}, is a formula "
            "with no saved value. Open the workbook in a spreadsheet, recalculate and save it."
        )


def _holds_days(name: str, cells: list[Any], request: Request) -> bool:
    """Whether a column holds durations as pandas writes them: days, shown as whole numbers."""
    numbers = [cell for cell in cells if type(_value(cell)) in (int, float)]
    if not numbers or any(cell.number_format != "0" for cell in numbers):
        return False
    if request.schema is not None:
        days = getattr(request.trained(name), "unit", None) == SECONDS
    else:  # whole seconds, in steps that no decimal fraction has
        seconds = np.array([cell.value for cell in numbers], float) * 86_400
        whole = np.abs(seconds).max() < 1e11 and np.abs(seconds - seconds.round()).max() < 1e-4
        days = whole and 3_600 % np.gcd.reduce([86_400, *seconds.round().astype(np.int64)]) == 0
    if days:
        text = f"column {quoted(name)} holds durations in days, which are read as seconds."
        request.note("days_as_seconds", text, name)
    return days
