"""A table cut into parts that other processes can read, and the shape of whatever runs them."""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from fewshift.errors import InputError, UnavailableError
from fewshift.tables.cells import setting
from fewshift.tables.chunks import Chunk, Request, UnreadableRow, join
from fewshift.tables.delimited import read_delimited
from fewshift.tables.excel import read_excel
from fewshift.tables.files import DAMAGE, find_format, list_files, partition_values, pieces, suffix
from fewshift.tables.frames import as_frame, is_plain, sparse_frame
from fewshift.tables.layout import Tidier
from fewshift.tables.names import Roles, match_names, name_key
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.tables.parquet import (
    RowGroups,
    parquet_sizes,
    read_frame,
    read_parquet,
    split_parquet,
)
from fewshift.tables.records import read_json, read_svmlight
from fewshift.tables.schema import Schema
from fewshift.tables.sql import read_sql
from fewshift.tables.storage import file_stamp, is_url, open_file, open_ranges
from fewshift.tables.table import Table, combine, digest

# --- Read a source whole, or as a stream.


Location = str | Path | SqlQuery
_Source: TypeAlias = Location | RowGroups | pd.DataFrame
_READERS: dict[str, Any] = {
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
    request, size = _request(options, roles, schema), 0
    tables: list[Table] = []
    for source, own, folder in _sources(location, request, within):
        tables += _tables(source, replace(own, notes=[]), folder)
        if len(tables) > 1:
            size += sum(table.frame.memory_usage().sum() for table in tables[-1 if size else 0 :])
            request.options.check_size(str(location), size)
    origin = str(location) if isinstance(location, str | Path) else tables[0].origin
    with _memory_for(replace(request, origin=origin)):
        table = combine(tables, origin)
    return replace(table, notes=(*request.notes, *table.notes))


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
    request = _request(options, roles, schema, origin=origin, keep_blank=keep_blank_rows)
    if isinstance(data, str):
        data = data.encode(errors="replace")
        request = replace(request, options=replace(request.options, encoding=None))
    return next(_tables(bytes(data), request, None))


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
    for source, request, _ in _sources(location, _request(None, None, None)):
        groups = []
        if isinstance(source, str | Path) and suffix(source) in (".parquet", ".pq"):
            # Reading it as one part explains a damaged file.
            with open_ranges(source) as raw, suppress(pa.ArrowInvalid):
                groups = split_parquet(raw, request.origin, rows)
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
) -> Iterator[pd.DataFrame]:
    """Read a few megabytes at a time. The index counts the rows of all batches, from 0.

    A stray word in a column of the schema is an error with its line, unless ``needed`` leaves the
    column out. A source without rows gives one empty frame. The reader's notes go to ``notes``.
    """
    done, frame = 0, pd.DataFrame()
    for table in stream_tables(location, options, roles, schema, notes, within):
        if len(frame := table.frame):
            if schema is not None and not schema.sparse:
                _refuse_strays(table, schema, needed)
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
    """Read a few megabytes at a time, as tables that know their lines. They may be empty.

    Given a list as ``unreadable``, a broken line goes there and is no error.
    """
    notes = [] if notes is None else notes
    request = _request(options, roles, schema, notes=notes, whole=False, unreadable=unreadable)
    for found in _sources(location, request, within):
        yield from _tables(*found)


def _request(
    options: ReadOptions | None, roles: Roles | None, schema: Schema | None, **more: Any
) -> Request:
    return Request(
        more.pop("origin", ""), options or ReadOptions(), roles or Roles(), schema, **more
    )


def _sources(
    location: _Source, request: Request, within: Any = None
) -> list[tuple[Any, Request, Any]]:
    """Each source with its request, and the folder whose subfolders give it columns."""
    if isinstance(location, str | Path):
        if not (files := list_files(location, request.notes)):
            raise InputError(f"There is no table in {location}.")
        return [(file, replace(request, origin=str(file)), within or location) for file in files]
    if isinstance(location, RowGroups):
        return [(location, replace(request, origin=location.file), within)]
    is_query = isinstance(location, SqlQuery)
    origin = f"the query on ${location.url_env}" if is_query else "the data frame"
    return [
        (as_frame(location) if not is_query else location, replace(request, origin=origin), None)
    ]


@contextmanager
def _memory_for(request: Request) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            f"The memory ran out while reading {request.origin}, below the limit of "
            f"{request.options.max_gigabytes:g} GB. Take a sample of its rows, or use a larger "
            f"machine. To refuse such a table sooner, {setting('max_gigabytes')}."
        ) from None


def _tables(source: Any, request: Request, within: Any) -> Iterator[Table]:
    """One table for each chunk of a stream, or else one of all the rows, with its digest."""
    partitions = partition_values(request.origin, within, request) if within else {}
    tidier = None
    with _memory_for(request):
        chunks = _chunks(source, request)
        for chunk in [join(chunks, request)] if request.whole else chunks:
            for name, value in partitions.items():
                if name_key(name) not in map(name_key, (cells := chunk.cells).column_names):
                    column = pa.repeat(pa.scalar(value, pa.string()), len(cells))
                    chunk = replace(chunk, cells=cells.append_column(name, column))
            frame = (tidier := tidier or Tidier(request, chunk)).frame(chunk)
            if chunk.matrix is not None:
                frame = pd.concat([frame, sparse_frame(chunk.matrix)], axis=1)
            table = Table(frame, "", request.origin).numbered(
                chunk.unit, chunk.numbers[: len(frame)]
            )
            if not request.whole:
                yield table
        if tidier:
            tidier.typist.note_gaps()
        if request.whole:
            yield replace(table, digest=digest(frame), notes=tuple(request.notes))


def _chunks(source: Any, request: Request) -> Iterator[Chunk]:
    try:
        if isinstance(source, SqlQuery):
            yield from read_sql(source, request)
        elif isinstance(source, pd.DataFrame):
            yield from read_frame(source, request)
        elif isinstance(source, RowGroups):
            with open_ranges(source.file) as raw:
                yield from read_parquet(raw, request, source)
        else:
            with io.BytesIO(source) if isinstance(source, bytes) else open_file(source) as raw:
                yield from _READERS[find_format(raw, request)](raw, request)
    except DAMAGE as error:
        raise InputError(
            f"{request.origin} is cut off or damaged ({error}). Copy it again."
        ) from None


def _refuse_strays(table: Table, schema: Schema, needed: Collection[str] | None) -> None:
    frame, dtypes = table.frame, table.frame.dtypes.tolist()
    for column, at in zip(schema.columns, match_names(schema.names, frame.columns), strict=True):
        if at is None or is_plain(dtypes[at]) or not column.is_strict:
            continue
        cells = frame.iloc[:, at]
        if (needed is None or column.name in needed) and (wrong := column.parse(cells)[1]).any():
            raise column.refusal(cells, wrong, table.locate)


# --- A table cut into parts that other processes can read, and the shape of whatever runs them.


@dataclass(frozen=True)
class Part:
    """A file or some of its row groups, by a path that holds in any folder; or else a whole query.

    ``within`` is what the user named, below which folders such as region=north/ are columns, and
    ``named`` is that as it was written. ``size`` is the file's, or None where there is no file.
    """

    number: int
    location: Any
    file: str
    size: int | None = None
    within: str | None = None
    named: str | None = None


MapParts = Callable[[Callable[[Any, Part], Any], Any, Sequence[Part]], Iterator[Any]]
"""Given ``work``, ``shared`` and the parts, yields ``work(shared, part)`` for each in order."""


def map_here(work: Callable[[Any, Part], Any], shared: Any, parts: Sequence[Part]) -> Iterator[Any]:
    """Work through the parts in this process. An error spells a path as the user did."""
    for part in parts:
        yield work_on(work, shared, part)


def work_on(work: Callable[[Any, Part], Any], shared: Any, part: Part) -> Any:
    try:
        return work(shared, part)
    except InputError as error:
        error.args = (_respelled(str(error), part.within, part.named),)
        raise


def parts_of(location: Any, notes: list[str], files: Sequence[Any] | None = None) -> list[Part]:
    """Cut a location, or some of its ``files``, in the order of the rows."""
    if not isinstance(location, str):
        return [Part(0, location, "the query")]
    parts: list[Part] = []
    for file in map(_anchored, list_files(location, notes) if files is None else files):
        stamp, pieces = file_stamp(file), list[Any]([file])
        try:
            pieces = split_location(file) if stamp else pieces
        except UnavailableError:
            raise
        except InputError:  # reading it says so again
            pass
        for piece in pieces:
            size = stamp.size if stamp else None
            parts.append(Part(len(parts), piece, file, size, _anchored(location), location))
    if not parts and files is None:
        raise InputError(f"There is no table in {location}.")
    return parts


def respelled(text: str, location: Any) -> str:
    """Spell the paths in a note on a location's parts as the user spelled the location."""
    return _respelled(text, _anchored(location), location) if isinstance(location, str) else text


def _respelled(text: str, within: str | None, named: str | None) -> str:
    here = within.removesuffix(str(Path(named).expanduser())) if within and named else ""
    return text.replace(here, "") if len(here) > 1 and here != within else text


def _anchored(location: str | Path) -> str:
    """Make a path absolute without following its links, which may leave the folder."""
    return str(location if is_url(location) else Path(location).expanduser().absolute())
