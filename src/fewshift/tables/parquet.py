"""Parquet files, with what pandas has noted in them about its own types and index."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from fewshift.errors import InputError, UnavailableError
from fewshift.tables.chunks import CELL_BYTES, Chunk, Request, chunk_rows, from_values
from fewshift.tables.frames import cells_at
from fewshift.tables.layout import column_names
from fewshift.tables.storage import named_format, open_ranges

# Buffered, or a whole row group would be held at once. In nanoseconds, the year 9999 overflows.
_OPTIONS = {"pre_buffer": False, "buffer_size": 1 << 16, "coerce_int96_timestamp_unit": "us"}
# The most that a batch unpacks to on average, and the rows of one whose size nothing tells.
_CHUNK_BYTES, _FEW_ROWS = 64_000_000, 64


def read_parquet(raw: IO[bytes], request: Request, groups: range | None = None) -> Iterator[Chunk]:
    """Yield the rows of a file, or of some of its row ``groups``."""
    try:
        file = parquet.ParquetFile(raw, **_OPTIONS)
        facts, noted = file.metadata, file.schema_arrow.pandas_metadata or {}
        request.check_width(facts.num_columns)
        groups, size = groups or range(facts.num_row_groups), 0
        done, end = (sum(_row_counts(facts)[:group]) for group in (groups.start, groups.stop))
        packed = raw.seek(0, io.SEEK_END)
        for size in accumulate(parquet_sizes(raw, groups)):
            request.check_size(size, packed)
        rows = chunk_rows(facts.num_columns) * (8 if request.whole else 4)
        rows = max(1, min(rows, _CHUNK_BYTES * (end - done) // max(1, size)))
        batches = file.iter_batches(rows, groups, use_threads=request.whole)
        for batch in batches if end > done else [file.schema_arrow.empty_table()]:
            cells = _as_in_pandas(pa.table(batch), noted, done, facts.num_rows, request)
            yield _chunk(cells, done, request)
            done += len(batch)
    except (MemoryError, ConnectionError, PermissionError, TimeoutError):  # not the file's fault
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{request.origin} is cut off or not a Parquet file: {str(error).splitlines()[0]}"
        ) from None


def split_location(file: str, rows: int = 500_000) -> Sequence[range | None]:
    """Cut a Parquet file into runs of row groups of at least so many rows. None is a whole file."""
    counts, starts, held = [], [0], 0
    try:
        if named_format(file) == "parquet":
            with open_ranges(file) as raw, suppress(pa.ArrowInvalid):
                counts = _row_counts(parquet.read_metadata(raw))
    except UnavailableError:
        raise
    except InputError:  # reading it as one part explains a damaged file
        pass
    for end, count in enumerate(counts[:-1], 1):
        if (held := held + count) >= rows:
            starts.append(end)
            held = 0
    return [range(*ends) for ends in pairwise([*starts, len(counts)])] if starts[1:] else [None]


def parquet_sizes(raw: IO[bytes], groups: range | None = None) -> Iterator[int]:
    """Yield parts that add up to the bytes of the unpacked table: its cells, and then its text."""
    facts = parquet.read_metadata(raw)
    leaves = [facts.schema.column(at) for at in range(facts.num_columns)]
    widths = [max(CELL_BYTES, leaf.length) for leaf in leaves]
    texts = [at for at, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"]
    lists = [at for at, leaf in enumerate(leaves) if leaf.max_repetition_level]
    groups, size, width = groups or range(facts.num_row_groups), 0, sum(widths)
    for group in map(facts.row_group, groups):
        items = sum(widths[at] * group.column(at).num_values for at in lists)
        size += max(group.total_byte_size, width * group.num_rows + items)
    yield size
    if not texts or not groups:
        return
    # A long text that is stored once may stand in every row, which the footer does not tell. As a
    # dictionary it is not unpacked, but Arrow reads text that is stored by its changes only plain.
    first = facts.row_group(groups[0])
    coded = [at for at in texts if not any("DELTA" in way for way in first.column(at).encodings)]
    file = parquet.ParquetFile(raw, metadata=facts, read_dictionary=coded, **_OPTIONS)
    rows, text = chunk_rows(len(texts)) if coded == texts else _FEW_ROWS, 0
    for group in groups:  # one at a time, since each has its own dictionary
        for batch in file.reader.iter_batches(rows, [group], texts):
            text += sum(map(_text_bytes, batch.columns))
            yield max(text - size, 0)
            size = max(size, text)


def _text_bytes(column: pa.Array) -> int:
    if isinstance(column, pa.ExtensionArray):
        return _text_bytes(column.storage)
    if isinstance(column, pa.StructArray):
        return sum(map(_text_bytes, column.flatten()))
    if isinstance(column, pa.DictionaryArray):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    return _text_bytes(column.values) if pa.types.is_nested(column.type) else column.nbytes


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


def _row_counts(facts: parquet.FileMetaData) -> list[int]:
    return [facts.row_group(group).num_rows for group in range(facts.num_row_groups)]


def _as_arrow(cells: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(cells, from_pandas=True)
    return from_values(cells.astype(object).mask(cells.isna(), None).tolist())


def _as_in_pandas(
    cells: pa.Table, noted: dict, done: int, total: int, request: Request
) -> pa.Table:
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
            if len(labels) == total:  # or the note is about some other rows
                labels = labels[done : done + len(cells)]
                cells = cells.append_column(str(index["name"]), pa.array(labels, pa.int64()))
    return cells


def _chunk(cells: pa.Table, done: int, request: Request) -> Chunk:
    numbers = np.arange(done + 1, done + len(cells) + 1)
    while any(pa.types.is_struct(kind) for kind in cells.schema.types):
        cells = cells.flatten()
    names = column_names(cells.column_names, request)
    kept = [i for i, name in enumerate(names) if not re.fullmatch(r"__index_level_\d+__", name)]
    return Chunk(cells.rename_columns(names).select(kept).replace_schema_metadata(), numbers, "row")
