"""Read a source whole or as a stream, or cut it into parts that other processes can read."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from fewshift.errors import InputError, UnavailableError
from fewshift.findings import Finding
from fewshift.tables.cells import setting
from fewshift.tables.chunks import Chunk, Request, UnreadableRow, join
from fewshift.tables.delimited import read_delimited
from fewshift.tables.excel import read_excel
from fewshift.tables.files import DAMAGE, find_format, pieces
from fewshift.tables.frames import as_frame, sparse_frame
from fewshift.tables.layout import FileFrames
from fewshift.tables.names import Roles, name_key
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
from fewshift.tables.storage import (
    PATTERN,
    file_stamp,
    is_url,
    list_files,
    named_format,
    open_file,
    open_ranges,
)
from fewshift.tables.table import Table, combine, digest

_READERS: dict[str, Any] = {
    "csv": read_delimited,
    "parquet": read_parquet,
    "excel": read_excel,
    "jsonl": read_json,
    "svmlight": read_svmlight,
}


@dataclass(frozen=True)
class Part:
    """A file or some of its row groups, by a path that holds in any folder; or else a whole query.

    ``origin`` names it as the user would. ``size`` is the file's, or None where there is no file.
    ``within`` is the folder or pattern below which folders such as region=north/ are columns.
    """

    number: int
    location: Any
    file: str
    origin: str
    size: int | None = None
    within: str | None = None


Location = str | Path | SqlQuery
_Source: TypeAlias = Location | Part | pd.DataFrame
MapParts = Callable[[Callable[[Any, Part], Any], Any, Sequence[Part]], Iterator[Any]]
"""Given ``work``, ``shared`` and the parts, yields ``work(shared, part)`` for each in order."""


def read_table(
    location: _Source,
    options: ReadOptions | None = None,
    roles: Roles | None = None,
    schema: Schema | None = None,
    within: str | Path | None = None,
) -> Table:
    """Read a file, folder, pattern, query or data frame into memory.

    Label, id and group columns keep their text; a label is a number or a boolean only where that
    prints as the same text. A word among numbers stays in its column, for `infer_schema` or the
    contract to report. A model's ``schema`` settles the kinds of its columns. ``within`` is the
    folder that a single file was found in, whose subfolders such as region=north give columns.
    """
    request = Request(_origin(location), options or ReadOptions(), roles or Roles(), schema)
    tables: list[Table] = []
    size = 0
    for source, own, partitions in _sources(location, request, within):
        tables += _tables(source, replace(own, notes=[]), partitions)
        if len(tables) > 1:  # a single file has been measured while it was read
            size += sum(table.frame.memory_usage().sum() for table in tables[-1 if size else 0 :])
            request.check_size(size)
    with _memory_for(request):
        table = combine(tables, request.origin)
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
    options = options or ReadOptions()
    if isinstance(data, str):
        data, options = data.encode(errors="replace"), replace(options, encoding=None)
    request = Request(origin, options, roles or Roles(), schema, keep_blank=keep_blank_rows)
    return next(_tables(bytes(data), request, {}))


def stream_tables(
    location: _Source,
    options: ReadOptions | None = None,
    roles: Roles | None = None,
    schema: Schema | None = None,
    notes: list[Finding] | None = None,
    within: str | Path | None = None,
    unreadable: list[UnreadableRow] | None = None,
) -> Iterator[Table]:
    """Read a few megabytes at a time, as tables that know their lines. They may be empty.

    Given a list as ``unreadable``, a broken line goes there and is no error. What the reader
    notes goes to ``notes``. A word among numbers stays, for `Schema.encode` to refuse.
    """
    request = Request(
        _origin(location),
        options or ReadOptions(),
        roles or Roles(),
        schema,
        [] if notes is None else notes,
        whole=False,
        unreadable=unreadable,
    )
    for found in _sources(location, request, within):
        yield from _tables(*found)


def unpacked_size(data: bytes, most: int) -> int:
    """The bytes that `read_bytes` would unpack, counted until they pass ``most``."""
    size = 0
    with suppress(*DAMAGE, ValueError):  # the reader explains what is damaged
        raw = io.BytesIO(data)
        for part in parquet_sizes(raw) if data[:4] == b"PAR1" else map(len, pieces(raw, "")):
            if (size := size + part) > most:
                break
    return max(size, len(data))


def parts_of(location: Any, notes: list[Finding], files: Sequence[Any] | None = None) -> list[Part]:
    """Cut a location, or some of its ``files``, in the order of the rows."""
    if not isinstance(location, str):
        return [Part(0, location, "the query", _origin(location))]
    parts: list[Part] = []
    for named in _listed(location, notes) if files is None else files:
        stamp = file_stamp(file := _anchored(named))
        size = stamp.size if stamp else None
        for piece in split_location(file) if stamp else [file]:
            parts.append(Part(len(parts), piece, file, str(named), size, _anchored(location)))
    return parts


def split_location(file: str, rows: int = 500_000) -> Sequence[str | RowGroups]:
    """Return a Parquet file as runs of row groups of at least so many rows, and any other whole."""
    groups = []
    if named_format(file) == "parquet":
        try:
            with open_ranges(file) as raw, suppress(pa.ArrowInvalid):
                groups = split_parquet(raw, file, rows)
        except UnavailableError:
            raise
        except InputError:  # reading it as one part explains a damaged file
            pass
    return groups if len(groups) > 1 else [file]


def map_here(work: Callable[[Any, Part], Any], shared: Any, parts: Sequence[Part]) -> Iterator[Any]:
    """Work through the parts in this process."""
    return (work(shared, part) for part in parts)


def _origin(location: _Source) -> str:
    if isinstance(location, str | Path):
        return str(location)
    if isinstance(location, SqlQuery):
        return f"the query on ${location.url_env}"
    return location.origin if isinstance(location, Part) else "the data frame"


def _anchored(location: str | Path) -> str:
    """Make a path absolute without following its links, which may leave the folder."""
    return str(location if is_url(location) else Path(location).expanduser().absolute())


def _listed(location: str | Path, notes: list[Finding]) -> list[Any]:
    if not (files := list_files(location, notes)):
        raise InputError(f"There is no table in {location}.")
    return files


def _sources(
    location: Any, request: Request, within: Any
) -> Iterator[tuple[Any, Request, dict[str, str | None]]]:
    """Yield each file, query or frame with its own request, and the columns that its folders give."""
    if isinstance(location, Part) and location.within is None:
        location = location.location
    if isinstance(location, str | Path):
        for file in _listed(location, request.notes):
            yield (
                file,
                replace(request, origin=str(file)),
                _partitions(file, within or location, request),
            )
    elif isinstance(location, Part):
        yield location.location, request, _partitions(location.file, location.within, request)
    else:
        yield location if isinstance(location, SqlQuery) else as_frame(location), request, {}


def _partitions(file: str | Path, within: Any, request: Request) -> dict[str, str | None]:
    """The columns that a file's folders give, as region=north/ does.

    They are those below ``within``, and higher ones that the job or the model names.
    """
    fixed = takewhile(lambda part: not PATTERN.search(part), Path(within).expanduser().parts)
    depth = len(list(fixed))
    found = {}
    for level, folder in enumerate(Path(file).parts[:-1]):
        name, sign, value = map(unquote, folder.partition("="))
        if name and sign and (level >= depth or request.kind(name)):
            found[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    return found


def _tables(source: Any, request: Request, partitions: dict[str, str | None]) -> Iterator[Table]:
    """One table for each chunk of a stream, or else one of all the rows, with its digest."""
    frames = None
    with _memory_for(request):
        chunks = _chunks(source, request)
        for chunk in [join(chunks, request)] if request.whole else chunks:
            for name, value in partitions.items():
                if name_key(name) not in map(name_key, (cells := chunk.cells).column_names):
                    column = pa.repeat(pa.scalar(value, pa.string()), len(cells))
                    chunk = replace(chunk, cells=cells.append_column(name, column))
            frames = frames or FileFrames(request, chunk)
            frame = frames.frame(chunk)
            if chunk.matrix is not None:
                frame = pd.concat([frame, sparse_frame(chunk.matrix)], axis=1)
            numbers = chunk.numbers[: len(frame)]
            table = Table(frame, "", request.origin).numbered(chunk.unit, numbers)
            if not request.whole:
                yield table
        if frames:
            frames.types.note_gaps()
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
