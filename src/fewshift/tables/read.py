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

from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.tables import storage
from fewshift.tables.chunks import Chunk, Request, UnreadableRow, join
from fewshift.tables.delimited import read_delimited
from fewshift.tables.excel import read_excel
from fewshift.tables.files import DAMAGE, find_format, pieces
from fewshift.tables.frames import as_frame
from fewshift.tables.layout import tidy_tables
from fewshift.tables.names import Roles, name_key
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.tables.parquet import parquet_sizes, read_frame, read_parquet, split_location
from fewshift.tables.records import read_json, read_svmlight
from fewshift.tables.schema import Schema
from fewshift.tables.sql import read_sql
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
    """A file or some of its row ``groups``; or else a query, a data frame or a file's content.

    ``origin`` names it as the user would. ``within`` is the folder or pattern below which folders
    such as region=north/ are columns. `parts_of` gives it its ``number`` and its file's ``size``.
    """

    location: Any
    origin: str
    within: str | Path | None = None
    groups: range | None = None
    number: int = 0
    size: int | None = None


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
    notes: list[Finding] = []
    parts = _parts(location, notes, within)
    origin = storage.origin_of(location) if isinstance(location, str | Path) else parts[0].origin
    request = Request(origin, options or ReadOptions(), roles or Roles(), schema)
    tables, size = [], 0
    for part in parts:
        tables.append(_whole(part, request))
        if len(parts) > 1:  # a single file has been measured while it was read
            request.check_size(size := size + tables[-1].frame.memory_usage().sum())
    with _explained(request):
        table = combine(tables, origin)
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
    request = Request(origin, options, roles or Roles(), schema, keep_blank=keep_blank_rows)
    return _whole(Part(bytes(data), origin), request)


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
    notes = [] if notes is None else notes
    given = options or ReadOptions(), roles or Roles(), schema, notes
    for part in _parts(location, notes, within):
        yield from _tables(part, Request(part.origin, *given, whole=False, unreadable=unreadable))


def unpacked_size(data: bytes, most: int) -> int:
    """The bytes that `read_bytes` would unpack, counted until they pass ``most``."""
    size = 0
    with suppress(*DAMAGE, ValueError, pa.ArrowException):  # the reader explains what is damaged
        raw = io.BytesIO(data)
        for part in parquet_sizes(raw) if data[:4] == b"PAR1" else map(len, pieces(raw, "")):
            if (size := size + part) > most:
                break
    return max(size, len(data))


def parts_of(location: Any, notes: list[Finding], files: Sequence[Any] | None = None) -> list[Part]:
    """Cut a location, or some of its ``files``, into parts that can be read from any folder."""
    parts: list[Part] = []
    for part in _parts(location, notes, files=files):
        if part.within is None:
            return [part]
        stamp = storage.file_stamp(file := _anchored(part.location))
        within, size = _anchored(part.within), stamp.size if stamp else None
        for groups in split_location(file) if stamp else [None]:
            parts.append(Part(file, part.origin, within, groups, len(parts), size))
    return parts


def map_here(work: Callable[[Any, Part], Any], shared: Any, parts: Sequence[Part]) -> Iterator[Any]:
    """Work through the parts in this process."""
    return (work(shared, part) for part in parts)


def _anchored(location: str | Path) -> str:
    """Make a path absolute without following its links, which may leave the folder."""
    return str(location if storage.is_url(location) else Path(location).expanduser().absolute())


def _parts(
    location: _Source, notes: list[Finding], within: Any = None, files: Sequence[Any] | None = None
) -> list[Part]:
    """A part for each of a location's files, or the one part that any other source is."""
    if isinstance(location, Part):
        return [location]
    if isinstance(location, SqlQuery):
        return [Part(location, f"the query on ${location.url_env}")]
    if not isinstance(location, str | Path):
        return [Part(as_frame(location), "the data frame")]
    if files is None and not (files := storage.list_files(location, notes)):
        raise InputError(f"There is no table in {location}.")
    return [Part(file, storage.origin_of(file), within or location) for file in files]


def _whole(part: Part, request: Request) -> Table:
    """All of a part's rows, with their digest and the notes on them."""
    request = replace(request, origin=part.origin, notes=[], repeats={})
    (table,) = _tables(part, request)
    with _explained(request):
        return replace(table, digest=digest(table.frame), notes=tuple(request.notes))


def _tables(part: Part, request: Request) -> Iterator[Table]:
    """Yield a table for each chunk. A whole read is a stream of one chunk, and so typed at once."""
    with _explained(request):
        chunks = _chunks(part, request)
        for_typing = [join(chunks, request)] if request.whole else chunks
        yield from tidy_tables((_with_folders(c, part, request) for c in for_typing), request)


def _chunks(part: Part, request: Request) -> Iterator[Chunk]:
    source = part.location
    if isinstance(source, SqlQuery):
        yield from read_sql(source, request)
    elif isinstance(source, pd.DataFrame):
        yield from read_frame(source, request)
    elif part.groups:
        with storage.open_ranges(source) as raw:
            yield from read_parquet(raw, request, part.groups)
    else:
        with io.BytesIO(source) if isinstance(source, bytes) else storage.open_file(source) as raw:
            yield from _READERS[find_format(raw, request)](raw, request)


def _with_folders(chunk: Chunk, part: Part, request: Request) -> Chunk:
    """A chunk with the columns that its file's folders give, as region=north/ does.

    They are those below ``within``, and higher ones that the job or the model names.
    """
    if part.within is None:
        return chunk
    given = Path(part.within).expanduser().parts
    depth = len(list(takewhile(lambda folder: not storage.PATTERN.search(folder), given)))
    found, cells = {}, chunk.cells
    for level, folder in enumerate(Path(part.location).parts[:-1]):
        name, sign, value = map(unquote, folder.partition("="))
        if name and sign and (level >= depth or request.kind(name)):
            found[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    for name, cell in found.items():
        if name_key(name) not in map(name_key, cells.column_names):
            cells = cells.append_column(name, pa.repeat(pa.scalar(cell, pa.string()), len(cells)))
    return replace(chunk, cells=cells)


@contextmanager
def _explained(request: Request) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(
            f"{request.origin} is cut off or damaged ({error}). Copy it again."
        ) from None
    except MemoryError:
        raise InputError(
            f"The memory ran out while reading {request.origin}. Take a sample of its rows, or use "
            "a larger machine."
        ) from None
