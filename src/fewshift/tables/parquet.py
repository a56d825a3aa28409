"""Parquet files, with what pandas has noted in them about its own types and index."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.tables.chunks import Chunk, Request, chunk_rows, from_values
from fewshift.tables.frames import cells_at
from fewshift.tables.layout import column_names
from fewshift.tables.options import check_width

# Buffered, or a whole row group would be held at once. In nanoseconds, the year 9999 overflows.
_OPTIONS = {"pre_buffer": False, "buffer_size": 1 << 16, "coerce_int96_timestamp_unit": "us"}


@dataclass(frozen=True)
class RowGroups:
    """Some row groups of a Parquet file, and the number of rows before them.

    >>> RowGroups("claims.parquet", range(2, 4), 200_000).file
    'claims.parquet'
    """

    file: str
    groups: range
    first_row: int


def split_parquet(raw: IO[bytes], name: str, rows: int) -> list[RowGroups]:
    """A file in runs of whole row groups, each but the last with at least so many rows."""
    facts, parts = parquet.read_metadata(raw), []
    start = first_row = done = 0
    for end in range(1, facts.num_row_groups + 1):
        done += facts.row_group(end - 1).num_rows
        if done - first_row >= rows or end == facts.num_row_groups:
            parts.append(RowGroups(name, range(start, end), first_row))
            start, first_row = end, done
    return parts


def read_parquet(
    raw: IO[bytes], request: Request, part: RowGroups | None = None
) -> Iterator[Chunk]:
    """Yield the rows of a file, or of a ``part`` of it."""
    try:
        file = parquet.ParquetFile(raw, **_OPTIONS)
        check_width(request.origin, file.metadata.num_columns)
        for size in accumulate(parquet_sizes(raw)) if request.whole and not part else ():
            request.check_size(size)
        noted, done = file.schema_arrow.pandas_metadata or {}, part.first_row if part else 0
        rows = chunk_rows(file.metadata.num_columns) * (8 if request.whole else 4)
        for batch in file.iter_batches(rows, part and part.groups, use_threads=request.whole):
            cells = _as_in_pandas(pa.Table.from_batches([batch]), noted, done, file, request)
            yield _chunk(cells, done, request)
            done += len(batch)
        if not done:
            cells = _as_in_pandas(file.schema_arrow.empty_table(), noted, 0, file, request)
            yield _chunk(cells, 0, request)
    except (MemoryError, ConnectionError, PermissionError, TimeoutError):  # not the file's fault
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{request.origin} is cut off or not a Parquet file: {str(error).splitlines()[0]}"
        ) from None


def parquet_sizes(raw: IO[bytes]) -> Iterator[int]:
    """Parts that add up to the bytes of the unpacked table: its cells, and then its text."""
    file = parquet.ParquetFile(raw)
    facts = file.metadata
    stored = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
    yield (size := max(stored, 8 * facts.num_rows * facts.num_columns))
    # A long text that is stored once may stand in every row, which the footer does not tell.
    types = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if names := [field.name for field in file.schema_arrow if field.type in types]:
        file, text = parquet.ParquetFile(raw, read_dictionary=names, **_OPTIONS), 0
        for batch in file.iter_batches(columns=names):
            for column in batch.columns:
                lengths = pc.binary_length(column.dictionary).take(column.indices)
                text += pc.sum(lengths).as_py() or 0
            yield max(text - size, 0)
            size = max(size, text)


def read_frame(frame: pd.DataFrame, request: Request) -> Iterator[Chunk]:
    """A data frame, as if it had been saved as Parquet."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    if isinstance(frame.columns, pd.RangeIndex):
        frame = frame.add_prefix("x")
    rows = max(1, len(frame)) if request.whole else chunk_rows(frame.shape[1])
    for done in range(0, max(1, len(frame)), rows):
        some = frame.iloc[done : done + rows]
        columns = [_as_arrow(cells_at(some, at)) for at in range(frame.shape[1])]
        yield _chunk(pa.table(columns, names=list(map(str, frame))), done, request)


def _as_arrow(cells: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(cells, from_pandas=True)
    return from_values(cells.astype(object).mask(cells.isna(), None).tolist())


def _as_in_pandas(cells: pa.Table, noted: dict, done: int, file: Any, request: Request) -> pa.Table:
    """With periods as dates, codes as categories, and a named index that is stored as a range."""
    for facts in noted.get("columns", ()):
        name, kind = facts.get("field_name"), str(facts.get("numpy_type"))
        if not (kind.startswith("period[") or facts.get("pandas_type") == "categorical"):
            continue
        # A model that learned the bare numbers goes on reading them.
        if (at := cells.schema.get_field_index(name)) < 0 or request.kind(name) == "number":
            continue
        column = cells[name].combine_chunks()
        column = getattr(column, "storage", column)
        if pa.types.is_integer(column.type) and kind.startswith("period["):
            ordinals = column.fill_null(pd.NaT.value).to_numpy()
            periods = pd.PeriodIndex.from_ordinals(ordinals, freq=kind[7:-1])
            cells = cells.set_column(at, name, pa.array(periods.to_timestamp()))
        elif pa.types.is_integer(column.type):
            cells = cells.set_column(at, name, column.dictionary_encode())
    for index in noted.get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *cells.column_names):
            labels = range(index["start"], index["stop"], index["step"])
            if len(labels) == file.metadata.num_rows:  # or the note is about some other rows
                labels = labels[done : done + len(cells)]
                cells = cells.append_column(str(index["name"]), pa.array(labels, pa.int64()))
    return cells


def _chunk(cells: pa.Table, done: int, request: Request) -> Chunk:
    numbers = np.arange(done + 1, done + len(cells) + 1)
    while any(pa.types.is_struct(kind) for kind in cells.schema.types):
        cells = cells.flatten()
    names = column_names(cells.column_names, request.origin)
    kept = [i for i, name in enumerate(names) if not re.fullmatch(r"__index_level_\d+__", name)]
    return Chunk(cells.rename_columns(names).select(kept).replace_schema_metadata(), numbers, "row")
