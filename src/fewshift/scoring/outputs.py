"""Where a job's answers go: a SQL table, or the folder of Parquet files that is written here.

Both take a run's answers all at once or not at all, and alone say which rows have one.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.findings import near
from fewshift.formats import FORMATS, require_readable
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input, scoring_output
from fewshift.pyfunc import PROBABILITY
from fewshift.scoring.shape import (
    Batch,
    KeyType,
    as_arrow,
    has_whole_ids,
    key_column,
    lost_race,
    other_shape,
    with_whole_key,
)
from fewshift.scoring.sql_output import SqlOutput
from fewshift.tables.names import AUDIT
from fewshift.tables.storage import absolute, move_file, open_file, storage, whole_file

_FORMAT_KEY = b"fewshift.scored_rows.format"
_FORMAT = {_FORMAT_KEY: str(FORMATS["scored_rows"])}
_INDEX, _INDEXED_KEY = ".index-", b"fewshift.scored_rows.parts"
# An index is built in memory, from this many files of at most this many rows.
_INDEXED_FILES, _SMALL_ROWS = 100, 5000
# What a killed run left, and the bundles of releases before 0.4.0, whose rows readers saw twice.
_LEFT_OVER = re.compile(r"\.+(part|index|bundle)-.*\.tmp|\.bundle-.*")
_FILE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx", ".gz")
_ATTACHED = b"fewshift"


def open_output(job: Job) -> "Output":
    """Return the job's output. Nothing is read or made yet."""
    output = scoring_output(job)
    if not isinstance(output, str):
        return SqlOutput(output.url_env, output.table, key_column(job))
    for read in (scoring_input(job), job.watch, job.source, job.target, job.labels):
        if isinstance(read, str) and Path(absolute(output)).is_relative_to(absolute(read)):
            raise InputError(
                f"score.output lies in {read}, so the job would read its own answers as rows. "
                "Name a folder outside it."
            )
    return Folder(output.rstrip("/"), key_column(job))


@dataclass
class Folder:
    """A folder on disk or in object storage, to which each run adds files.

    A file is written under a hidden name, and takes its own only when it is committed. Some readers
    open hidden files too, so whatever else is kept is attached to a file where no reader looks: to
    each part its record, and to an index, which has no rows, a copy of many small parts.

    `scan` sets the other fields. ``count`` counts the answers. Of the ``parts``, the ``small`` ones
    lack an index, and a ``stale`` index has lost a part. ``columns`` are those that any part has, and
    ``common`` those that all have.
    """

    location: str
    key: str
    key_type: KeyType = field(default_factory=KeyType)
    count: int = 0
    parts: list[str] = field(default_factory=list)
    small: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    columns: dict[str, pa.Field] = field(default_factory=dict)
    common: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return near(self.location)

    def read(self) -> Iterator[pd.DataFrame]:
        """Yield every answer."""
        return (answers for answers, _ in self.scan() if len(answers))

    def check(self) -> None:
        """Find the type of the key."""
        for name in _committed(self._names())[-1:]:
            with self._opened(name) as (file, _):
                self._check(file.schema_arrow, [self.key])

    def scan(
        self, columns: Sequence[str] | None = None, shape: pa.Schema | None = None
    ) -> Iterator[Batch]:
        """Yield some columns of every answer, and the record. Check the ``shape`` of new ones."""
        names = self._names()
        self.parts, self.small, self.stale, self.columns = _committed(names), [], [], {}
        unread, self.count = set(self.parts), 0
        for name in [*(name for name in names if name.startswith(_INDEX)), *self.parts]:
            if not (name.startswith(_INDEX) or name in unread):
                continue
            with self._opened(name) as (file, attached):
                noted = file.schema_arrow.metadata or {}
                holds = set(json.loads(noted.get(_INDEXED_KEY, "null")) or [name])
                if not holds <= unread:  # someone has removed one of its files
                    self.stale.append(name)
                    continue
                unread -= holds
                self._check(file.schema_arrow, shape.names if shape else [self.key])
                if name.startswith(_INDEX):
                    file = parquet.ParquetFile(io.BytesIO(next(attached)))
                elif file.metadata.num_rows <= _SMALL_ROWS:
                    self.small.append(name)
                self.count += file.metadata.num_rows
                yield from (Batch(rows.to_pandas()) for rows in file.iter_batches(columns=columns))
                yield from (Batch(pd.DataFrame(), block) for block in attached)

    def stage(self, batches: Iterable[Batch], shape: pa.Schema, name: str) -> None:
        """Write answers under a name that is not yet theirs. Any process may, and more than once."""
        is_whole = self.key_type.holds != "text" if self.parts else has_whole_ids(batches, self.key)
        shape = self._with_others(with_whole_key(shape) if is_whole else shape)
        tables = (as_arrow(answers, shape) for answers, _ in batches if len(answers))
        record = (block for _, block in batches if block)
        self._write(f".part-{name}.tmp", shape.with_metadata(_FORMAT), tables, record)

    def commit(self, names: Sequence[str], shape: pa.Schema) -> None:
        """Give staged files their names, and remove what other runs left. Again, it does nothing."""
        staged = {f"part-{name}.parquet": f".part-{name}.tmp" for name in names}
        present = self._names()
        if (found := set(_committed(present))) - {*self.parts, *staged}:
            raise lost_race(self)
        is_narrow = bool(self.parts) and not self.common >= set(shape.names)
        stale = [name for name in present if name.startswith(_INDEX)] if is_narrow else self.stale
        with storage(self.location, "write") as (system, path):
            for name in {*present} - {*staged.values()}:
                if _LEFT_OVER.fullmatch(name) or name in stale:
                    system.rm_file(f"{path}/{name}")
        for name in self.parts if is_narrow else ():
            self._widen(name, shape)
        for final, name in staged.items():
            if final not in found:
                move_file(f"{self.location}/{name}", f"{self.location}/{final}")
        for stop in range(_INDEXED_FILES, len(self.small) + 1, _INDEXED_FILES):
            self._index(self.small[stop - _INDEXED_FILES : stop])

    def _check(self, found: pa.Schema, wanted: Sequence[str]) -> None:
        number = (found.metadata or {}).get(_FORMAT_KEY, b"1").decode(errors="replace")
        require_readable("scored_rows", {"format": number}, name=f"The output {self}")
        # These are added, since a champion that knows a new class must go on scoring.
        wanted = [name for name in wanted if not name.startswith(PROBABILITY) and name != AUDIT]
        if lacking := [name for name in wanted if name not in found.names]:
            raise other_shape(self, lacking, "Name another folder, or restore the job's keys.")
        self.common = self.common & set(found.names) if self.columns else set(found.names)
        self.columns |= {column.name: column for column in found}
        is_whole = pa.types.is_integer(found.field(self.key).type)
        self.key_type = KeyType("whole numbers" if is_whole else "text")

    def _with_others(self, shape: pa.Schema) -> pa.Schema:
        """Add the folder's other columns, since readers expect the same ones in every file."""
        return pa.schema((self.columns | {column.name: column for column in shape}).values())

    def _widen(self, name: str, shape: pa.Schema) -> None:
        """Rewrite a part with nulls in the columns that it lacks."""
        with self._opened(name) as (file, attached):
            wider = file.schema_arrow
            added = [column for column in shape if column.name not in wider.names]
            for column in added:
                wider = wider.append(column)
            tables = (
                pa.table(
                    [*rows.columns, *(pa.nulls(len(rows), c.type) for c in added)], wider.names
                )
                for rows in file.iter_batches()
            )
            if added:
                self._write(name, wider, (table.cast(wider) for table in tables), attached)

    def _index(self, names: list[str]) -> None:
        tables, record = [], list[bytes]()
        for name in names:
            with self._opened(name) as (file, attached):
                tables.append(file.read())
                record += attached
        try:
            rows = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException:  # they differ in a type, and are read one by one
            return
        parquet.write_table(rows, copy := io.BytesIO())
        schema = rows.schema.with_metadata(_FORMAT | {_INDEXED_KEY: json.dumps(names)})
        name = f"{_INDEX}{PurePath(names[-1]).stem}.parquet"
        self._write(name, schema, (), [copy.getvalue(), *record])

    def _write(
        self, name: str, schema: pa.Schema, tables: Iterable[pa.Table], attached: Iterable[bytes]
    ) -> None:
        """Write a Parquet file, with blocks of bytes between its rows and its footer.

        Each block follows its length, and after the last stand their start and a mark.
        """
        with whole_file(f"{self.location}/{name}") as stream:
            with parquet.ParquetWriter(stream, schema) as file:
                for table in tables:
                    file.write_table(table)
            start = stream.seek(_footer_start(stream))
            footer = stream.read()
            stream.seek(start)
            for block in attached:
                stream.write(len(block).to_bytes(8, "little") + block)
            stream.write(start.to_bytes(8, "little") + _ATTACHED + footer)

    @contextmanager
    def _opened(self, name: str) -> Iterator[tuple[parquet.ParquetFile, Iterator[bytes]]]:
        with open_file(f"{self.location}/{name}") as stream:
            try:
                yield parquet.ParquetFile(stream), _attached(stream)
            except pa.ArrowInvalid:
                raise InputError(
                    f"The output, {self}, holds {name}, which is no Parquet file or is damaged. "
                    "Give the answers a folder of their own."
                ) from None

    def _names(self) -> list[str]:
        with storage(self.location) as (system, path):
            if system.isfile(path) or PurePath(path).suffix.lower() in _FILE_SUFFIXES:
                raise InputError(
                    f"score.output is the file {self}. Name a folder: each run adds a Parquet file."
                )
            return sorted(name[len(path) :].lstrip("/") for name in system.find(path))


Output = Folder | SqlOutput


def _footer_start(stream: IO[bytes]) -> int:
    return stream.seek(-8, io.SEEK_END) - int.from_bytes(stream.read(4), "little")


def _attached(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the blocks that `Folder._write` attached to a file, if it did."""
    end = stream.seek(max(0, _footer_start(stream) - 8 - len(_ATTACHED)))
    at = int.from_bytes(stream.read(8), "little")
    if stream.read(len(_ATTACHED)) != _ATTACHED:
        return
    while at < end:
        stream.seek(at)
        block = stream.read(int.from_bytes(stream.read(8), "little"))
        at = stream.tell()
        yield block


def _committed(names: list[str]) -> list[str]:
    shown = (name for name in names if not re.search(r"(^|/)[._]", name))
    return [name for name in shown if name.lower().endswith(_FILE_SUFFIXES)]
