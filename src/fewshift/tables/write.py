"""Write a table batch by batch, so that it appears whole or not at all."""

import csv
import gzip
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.tables.chunks import from_values
from fewshift.tables.limits import SHEET_COLUMNS, SHEET_ROWS
from fewshift.tables.storage import whole_file

_BREAK = re.compile(r"[\r\n]")
# What a spreadsheet would compute. Numbers, bare signs and words like "-ve" compute nothing.
_FORMULA = re.compile(r"\s*(=.|[-+@])", re.DOTALL)
_HARMLESS = re.compile(r"[-+](\d*[.,]?\d+\.?([eE][-+]?\d+)?%?|[-+/]*|[^\W\d_]+)")


def write_table(path: str | Path, batches: Iterable[pd.DataFrame] | pd.DataFrame) -> int:
    """Write frames with the same columns in the format of the suffix, and count their rows."""
    name = Path(path).name.lower()
    packed = name.endswith(".gz")
    kind = Path(name.removesuffix(".gz")).suffix
    if kind not in _WRITERS or (packed and kind in (".parquet", ".xlsx")):
        raise InputError(
            f"Cannot tell a format from the name {path}. End it with one of "
            f"{', '.join(_WRITERS)}; text formats may add .gz."
        )
    rows = 0

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal rows
        columns = None
        for frame in [batches] if isinstance(batches, pd.DataFrame) else batches:
            frame = frame.rename(columns=str)
            if columns is None:
                columns = frame.columns
            elif not frame.columns.equals(columns):
                if extra := [column for column in frame.columns if column not in columns]:
                    raise InputError(f"Only later rows have the column {extra[0]!r} for {path}.")
                frame = frame.reindex(columns=columns)
            rows += len(frame)
            yield frame
        if columns is None:
            yield pd.DataFrame()

    with (
        whole_file(path) as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else nullcontext(raw) as stream,
    ):
        _WRITERS[kind](stream, frames())
    return rows


def _inert(value: Any) -> Any:
    """A cell with a quote before text that a spreadsheet would compute."""
    if isinstance(value, str) and _FORMULA.match(value) and not _HARMLESS.fullmatch(value):
        return "'" + value
    return value


def _delimited(stream: IO[bytes], frames: Iterator[pd.DataFrame], delimiter: str = ",") -> None:
    for count, frame in enumerate(frames):
        frame = frame.rename(columns=_inert)
        # With a line break in any cell, all are quoted: no line then looks like a row of its own.
        breaks = any(map(_BREAK.search, frame.columns))
        for position in np.flatnonzero([kind.kind == "O" for kind in frame.dtypes]):
            cells = frame.iloc[:, position].astype(object)
            texts = [value for value in cells.unique() if isinstance(value, str)]
            if any(_inert(text) is not text for text in texts):
                frame.isetitem(position, pd.Series(map(_inert, cells), cells.index, object))
            breaks |= any(map(_BREAK.search, texts))
        for position in np.flatnonzero(frame.dtypes == "float64"):  # Python prints them faster
            frame.isetitem(position, frame.iloc[:, position].astype(object))
        quoting = csv.QUOTE_ALL if breaks else csv.QUOTE_MINIMAL
        text = frame.to_csv(
            sep=delimiter, index=False, header=count == 0, lineterminator="\n", quoting=quoting
        )
        stream.write(text.encode(errors="replace"))


def _rows(frame: pd.DataFrame) -> Iterator[tuple]:
    """The rows as Python's own values, with None for gaps and infinities."""
    columns = []
    for _, column in frame.items():
        if column.dtype == np.float32:  # as the decimal that it prints as
            column = column.astype(str).astype(np.float64)
        gaps = column.isna() | (np.isinf(column) if column.dtype.kind == "f" else False)
        cells = column.astype(object).mask(gaps, None).tolist()
        columns.append([cell.item() if isinstance(cell, np.generic) else cell for cell in cells])
    return zip(*columns, strict=True)


def _json_lines(stream: IO[bytes], frames: Iterator[pd.DataFrame]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for frame in frames:
        names = frame.columns.tolist()
        lines = (encode(dict(zip(names, row, strict=True))) + "\n" for row in _rows(frame))
        stream.write("".join(lines).encode(errors="replace"))


def _parquet(stream: IO[bytes], frames: Iterator[pd.DataFrame]) -> None:
    """Batches wait in a temporary file, since the last may widen a type and the file has one."""
    with tempfile.TemporaryFile() as waiting:
        schemas: list[pa.Schema] = []
        for table in map(_arrow, frames):
            schemas.append(_common(schemas[-1], table) if schemas else table.schema)
            with pa.ipc.new_stream(waiting, table.schema) as batch:
                batch.write_table(table)
        waiting.seek(0)
        with parquet.ParquetWriter(stream, schemas[-1]) as writer:
            for _ in schemas:
                writer.write_table(pa.ipc.open_stream(waiting).read_all().cast(schemas[-1]))


def _arrow(frame: pd.DataFrame) -> pa.Table:
    columns = []
    for _, column in frame.items():
        if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype | pd.SparseDtype):
            columns.append(from_values([cell for (cell,) in _rows(column.to_frame())]))
        else:
            columns.append(pa.array(column, from_pandas=True))
    return pa.table(columns, names=frame.columns.tolist())


def _common(schema: pa.Schema, table: pa.Table) -> pa.Schema:
    """Types that hold what has been written and a new batch, such as text after numbers."""
    fields = []
    for field, column in zip(schema, table.columns, strict=True):
        if column.type != field.type and column.null_count < len(column):
            pair = [pa.schema([field]), pa.schema([field.with_type(column.type)])]
            try:
                field = pa.unify_schemas(pair, promote_options="permissive").field(0)
            except pa.ArrowException:
                field = field.with_type(pa.large_string())
        fields.append(field)
    return pa.schema(fields)


def _excel(stream: IO[bytes], frames: Iterator[pd.DataFrame]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("fewshift")

    def cell(value: Any) -> Any:
        if isinstance(value, pd.Timestamp):
            return value.tz_convert(None) if value.tzinfo else value
        if isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 1e15):
            return value
        # As typed text: not a formula, and not a long id rounded to 15 digits.
        text = Cell(sheet, 1, 1, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"
        return text

    rows = 1
    try:
        for count, frame in enumerate(frames):
            rows += len(frame)
            if rows > SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS:
                raise InputError(
                    f"A sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, and this "
                    "table has more. Write .csv or .parquet."
                )
            for row in chain([frame.columns] if count == 0 else [], _rows(frame)):
                sheet.append([cell(value) for value in row])
    except BaseException:
        sheet.close()  # or its half-written XML complains when it is collected
        raise
    book.save(stream)


_WRITERS: dict[str, Any] = {
    ".csv": _delimited,
    ".tsv": lambda stream, frames: _delimited(stream, frames, "\t"),
    ".parquet": _parquet,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".xlsx": _excel,
}
