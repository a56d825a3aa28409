"""Read a source whole, or as a stream."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fewshift.columns import Roles, Schema, as_frame, is_plain, match_names, name_key, sparse_frame
from fewshift.errors import InputError
from fewshift.readers._bytes import DAMAGE, pieces
from fewshift.readers._chunks import Chunk, Request, UnreadableRow, join
from fewshift.readers._delimited import read_delimited
from fewshift.readers._excel import read_excel
from fewshift.readers._files import find_format, list_files, partition_values, suffix
from fewshift.readers._options import ReadOptions, SqlQuery, setting
from fewshift.readers._parquet import (
    RowGroups,
    parquet_sizes,
    read_frame,
    read_parquet,
    split_parquet,
)
from fewshift.readers._records import read_json, read_svmlight
from fewshift.readers._sql import read_sql
from fewshift.readers._storage import open_file, open_ranges
from fewshift.readers._table import File, Table, combine, digest, places_in_one_file
from fewshift.readers._tidy import Tidier
from fewshift.readers._totals import Totals

Location = str | Path | SqlQuery
_Source = Location | RowGroups | pd.DataFrame
_READERS = {
    "csv": read_delimited,
    "parquet": read_parquet,
    "excel": read_excel,
    "jsonl": read_json,
    "svmlight": read_svmlight,
}


def read_table(
    location: _Source,
    options: ReadOptions | None = None,
    roles: Roles | None = None,
    schema: Schema | None = None,
    within: str | Path | None = None,
) -> Table:
    """Read a file, folder, pattern, query or data frame into memory.

    Label, id and group columns keep their text; a label is a number or a boolean only where that
    prints as the same text. A stray word stays in its number column, for `infer_schema` or the
    contract to report. A model's ``schema`` settles the kinds of its columns. ``within`` is the
    folder that a single file was found in, whose subfolders such as region=north give columns.
    """
    options, roles = options or ReadOptions(), roles or Roles()
    notes: list[str] = []
    tables, size = [], 0
    sources, listing = _sources(location, notes), isinstance(location, str | Path)
    for source, origin in sources:
        request = Request(origin, options, roles, schema, whole=True)
        tables.append(_whole(source, within or (location if listing else None), request))
        if len(sources) > 1:
            size += int(tables[-1].frame.memory_usage().sum())
            options.check_size(str(location), size)
    with _memory_for(origin if len(sources) == 1 else str(location), options):
        table = combine(tables, str(location) if listing else None)
    return replace(table, notes=(*notes, *table.notes))


def read_bytes(
    data: bytes | str,
    options: ReadOptions | None = None,
    roles: Roles | None = None,
    schema: Schema | None = None,
    origin: str = "the request",
    *,
    keep_blank_rows: bool = False,
) -> Table:
    """Read the content of a file, such as the body of a request."""
    options = options or ReadOptions()
    if isinstance(data, str):
        data, options = data.encode(errors="replace"), replace(options, encoding=None)
    request = Request(origin, options, roles or Roles(), schema, True, keep_blank=keep_blank_rows)
    return _whole(bytes(data), None, request)


def unpacked_size(data: bytes, most: int) -> int:
    """The bytes that `read_bytes` would unpack, counted until they pass ``most``."""
    size = 0
    with suppress(*DAMAGE, ValueError):  # the reader explains what is damaged
        raw = io.BytesIO(data)
        for part in parquet_sizes(raw) if data[:4] == b"PAR1" else map(len, pieces(raw, "")):
            if (size := size + part) > most:
                break
    return max(size, len(data))


def split_location(location: Location, rows: int = 500_000) -> list[Location | RowGroups]:
    """The parts of a source that can be read apart: its files, and a Parquet file's row groups."""
    parts: list[Any] = []
    for source, origin in _sources(location, []):
        groups = []
        if isinstance(source, str | Path) and suffix(source) in (".parquet", ".pq"):
            # Reading it as one part explains a damaged file.
            with open_ranges(source) as raw, suppress(pa.ArrowInvalid):
                groups = split_parquet(raw, origin, rows)
        parts += groups if len(groups) > 1 else [source]
    return parts


def read_batches(
    location: _Source,
    options: ReadOptions | None = None,
    roles: Roles | None = None,
    schema: Schema | None = None,
    needed: Collection[str] | None = None,
    notes: list[str] | None = None,
    within: str | Path | None = None,
    unreadable: list[UnreadableRow] | None = None,
) -> Iterator[pd.DataFrame]:
    """Read a few megabytes at a time. The index counts the rows of all batches, from 0.

    A stray word in a column of the schema is an error with its line, unless ``needed`` leaves the
    column out. Given a list as ``unreadable``, such rows and broken lines go there instead. A
    source without rows gives one empty frame. The reader's notes go to ``notes``.
    """
    done, frame = 0, pd.DataFrame()
    for table in stream_tables(location, options, roles, schema, notes, within, unreadable):
        frame = _without_strays(table, schema, needed, unreadable)
        if len(frame):
            yield frame.set_axis(pd.RangeIndex(done, done := done + len(frame)))
    if not done:
        yield frame


def stream_tables(
    location: _Source,
    options: ReadOptions | None = None,
    roles: Roles | None = None,
    schema: Schema | None = None,
    notes: list[str] | None = None,
    within: str | Path | None = None,
    unreadable: list[UnreadableRow] | None = None,
) -> Iterator[Table]:
    """Read a few megabytes at a time, as tables that know their lines. They may be empty."""
    options, roles = options or ReadOptions(), roles or Roles()
    notes = [] if notes is None else notes
    within = within or (location if isinstance(location, str | Path) else None)
    for source, origin in _sources(location, notes):
        request = Request(origin, options, roles, schema, False, notes, unreadable)
        tidier, totals = Tidier(request), Totals(request)
        with _memory_for(origin, options):
            for chunk in _chunks(source, within, request):
                yield _tidied(chunk, tidier, totals)
        tidier.note_gaps()


def _sources(location: _Source, notes: list[str]) -> list[tuple[_Source, str]]:
    if isinstance(location, RowGroups):
        return [(location, location.file)]
    if not isinstance(location, Location):
        return [(as_frame(location), "the data frame")]
    if isinstance(location, SqlQuery):
        return [(location, f"the query on ${location.url_env}")]
    if not (files := list_files(location, notes)):
        raise InputError(f"There is no table in {location}.")
    return [(file, str(file)) for file in files]


@contextmanager
def _memory_for(origin: str, options: ReadOptions) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            f"The memory ran out while reading {origin}, below the limit of "
            f"{options.max_gigabytes:g} GB. Take a sample of its rows, or use a larger machine. To "
            f"refuse such a table sooner, {setting('max_gigabytes')}."
        ) from None


def _chunks(source: _Source | bytes, within: Location | None, request: Request) -> Iterator[Chunk]:
    if isinstance(source, SqlQuery):
        yield from read_sql(source, request)
        return
    if isinstance(source, pd.DataFrame):
        yield from read_frame(source, request)
        return
    partitions = partition_values(request.origin, str(within), request) if within else {}
    part = source if isinstance(source, RowGroups) else None
    opened: Any = io.BytesIO if isinstance(source, bytes) else open_ranges if part else open_file
    with opened(part.file if part else source) as raw:
        try:
            read: Any = (
                partial(read_parquet, part=part) if part else _READERS[find_format(raw, request)]
            )
            for chunk in read(raw, request):
                cells = chunk.cells
                for name, value in partitions.items():
                    if name_key(name) not in map(name_key, cells.column_names):
                        column = pa.repeat(pa.scalar(value, pa.string()), len(cells))
                        cells = cells.append_column(name, column)
                yield replace(chunk, cells=cells)
        except DAMAGE as error:
            raise InputError(
                f"{request.origin} is cut off or damaged ({error}). Copy it again."
            ) from None


def _whole(source: _Source | bytes, within: Location | None, request: Request) -> Table:
    chunks, size, tidier = [], 0, Tidier(request)
    with _memory_for(request.origin, request.options):
        for chunk in _chunks(source, within, request):
            chunks.append(chunk)
            size += chunk.cells.get_total_buffer_size()
            request.check_size(size)
        table = _tidied(join(chunks), tidier, Totals(request))
        tidier.note_gaps()
        return replace(table, digest=digest(table.frame), notes=tuple(request.notes))


def _tidied(chunk: Chunk, tidier: Tidier, totals: Totals) -> Table:
    request = tidier.request

    def typed(rows: Chunk) -> pd.DataFrame:
        return tidier.frame(
            rows, lambda at: f"{rows.unit} {rows.numbers[at]:,} of {request.origin}"
        )

    frame = totals.frame_without(chunk, typed)
    if chunk.matrix is not None:
        frame = pd.concat([frame, sparse_frame(chunk.matrix)], axis=1)
    file = File(request.origin, chunk.unit, frozenset(map(name_key, frame.columns.tolist())))
    return Table(
        frame, "", request.origin, (), (file,), places_in_one_file(chunk.numbers[: len(frame)])
    )


def _without_strays(
    table: Table, schema: Schema | None, needed: Collection[str] | None, unreadable: list | None
) -> pd.DataFrame:
    if schema is None or schema.sparse:
        return table.frame
    reasons: dict[int, str] = {}
    frame, dtypes = table.frame, table.frame.dtypes.tolist()
    for column, at in zip(schema.columns, match_names(schema.names, frame.columns), strict=True):
        if at is None or is_plain(dtypes[at]) or not column.is_strict:
            continue
        cells = frame.iloc[:, at]
        if (needed is None or column.name in needed) and (wrong := column.parse(cells)[1]).any():
            if unreadable is None:
                raise column.refusal(cells, wrong, table.locate)
            for row in np.flatnonzero(wrong).tolist():
                error = column.refusal(
                    cells.iloc[[row]], wrong[[row]], [table.locate(row)].__getitem__
                )
                reasons.setdefault(row, str(error))
    if not reasons or unreadable is None:
        return frame
    rows = sorted(reasons)
    for row, found in zip(rows, frame.iloc[rows].to_dict("records"), strict=True):
        text = {name: None if pd.isna(cell) else str(cell) for name, cell in found.items()}
        unreadable.append(UnreadableRow(table.locate(row), reasons[row], text))
    return frame.drop(index=rows).infer_objects()
