"""Reading all that a job names: finished files only, and of a large table a sample."""

import hashlib
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Self

import numpy as np
import pandas as pd
import psutil

from fewshift.errors import InputError, UnavailableError
from fewshift.events.feed import Feed, naming
from fewshift.findings import Finding
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import with_label_column
from fewshift.jobs.sampling import Contents, LabelIndex, or_fault, sample_files
from fewshift.tables.names import Roles, answer_columns, match_column
from fewshift.tables.options import ReadOptions, SqlQuery, TableTooLarge
from fewshift.tables.read import Location, MapParts, map_here, read_table, stream_tables
from fewshift.tables.storage import Stamp, file_stamp, list_files, open_file
from fewshift.tables.table import Table, combine, digest
from fewshift.tables.weights import STANDS_FOR

# A table up to this size is read whole, whatever its rows. It holds 1,000,000 rows of 50 numbers.
WHOLE_GIGABYTES = 0.5

File = Path | str  # on disk, or at a URL


@dataclass(frozen=True)
class Ingested:
    """What each of a job's locations holds, not yet checked, split or joined.

    A watched job's folders are read file by file, so that one file can be refused alone. Each such
    file has its name and a hash of its bytes in ``digests``, and is a table or else ``unreadable``.
    ``logs`` are the rows of `fewshift serve --log` with the answers that the tables have lost.
    """

    source: Table | None = None
    target: Table | None = None
    pool: Table | None = None
    transfer: Table | None = None
    watch: Sequence[Table] = ()
    labels: Sequence[Table] = ()
    digests: Mapping[str, str] = field(default_factory=dict)
    unreadable: Mapping[str, InputError] = field(default_factory=dict)
    notes: tuple[Finding, ...] = ()
    events: Mapping[str, Feed] = field(default_factory=dict)
    logs: Sequence[pd.DataFrame] = ()

    @classmethod
    def of(cls, rows: Table, labels: Table | None = None) -> Self:
        """Wrap rows and late labels that the caller has read."""
        return cls(rows, labels=[] if labels is None else [labels])

    def digest(self) -> str:
        """Hash all that was read, and all that was said of it."""
        tables: tuple[Table | None, ...]
        tables = (self.source, self.target, self.pool, self.transfer, *self.watch, *self.labels)
        tables += tuple(feed.seen for feed in self.events.values())
        outline = [table and (table.origin, table.digest, table.notes) for table in tables]
        given = outline, self.digests, self.unreadable, self.notes
        return hashlib.sha256(repr(given).encode()).hexdigest()[:32]


def ingest(job: Job, map_parts: MapParts = map_here) -> Ingested:
    """Read a job's tables. Nothing is judged here, and nothing is written."""
    reader = _Reader(job, map_parts)
    # Labels are never sampled, and they come first: they say which rows are of a rare class.
    labels = reader.growing(job.labels, whole=True)
    reader.labels = [with_label_column(job, table) for table in labels]
    windowed = job.target_window is not None
    source, target = (reader.table(at, keep_newest=windowed) for at in (job.source, job.target))
    pool, transfer = reader.table(job.pool), reader.table(job.transfer)
    watch, labels = reader.growing(job.watch, whole=False), reader.labels
    if reader.has_sampled:  # then the rows of all tables need weights
        source, target = source and _weighted(source), target and _weighted(target)
        watch = list(map(_weighted, watch))
        if (index := reader.label_index) is not None:
            labels = index.for_kept_rows(labels, [t for t in (source, target, *watch) if t])
    events = reader.events()
    about_files = reader.digests, reader.unreadable, tuple(reader.notes)
    return Ingested(
        source, target, pool, transfer, watch, labels, *about_files, events, reader.logs
    )


def unfinished(files: Sequence[File], quiet_seconds: float) -> set[File]:
    """Return the files that change, or are open for writing, once the newest has settled."""
    before = _stamps(files)
    newest = max((stamp.modified for stamp in before.values()), default=0)
    time.sleep(min(max(newest + quiet_seconds - time.time(), 0), quiet_seconds))
    writing = _open_for_writing()
    held = {file for file in before if isinstance(file, Path) and file.resolve() in writing}
    return held.union(_changed(before))


@contextmanager
def unchanging(files: Sequence[File]) -> Iterator[None]:
    """Void whatever the block read or found wrong, if a file changed meanwhile."""
    before = _stamps(files)
    try:
        yield
    finally:
        if changed := _changed(before):
            raise _still_written(changed[0])


class _Reader:
    """Reads a job's locations within bounded memory, and collects what there is to say of them."""

    def __init__(self, job: Job, map_parts: MapParts) -> None:
        self.job, self.map_parts = job, map_parts
        self.bounded = replace(job.read, max_gigabytes=min(job.read.max_gigabytes, WHOLE_GIGABYTES))
        self.labels: list[Table] = []
        self.has_sampled = False
        self.digests: dict[str, str] = {}
        self.unreadable: dict[str, InputError] = {}
        self.notes: list[Finding] = []
        self.logs: list[pd.DataFrame] = []

    def table(
        self, location: Location | None, *, whole: bool = False, keep_newest: bool = False
    ) -> Table | None:
        """Read a file, a folder or a query as one table, which must be finished and readable."""
        if location is None:
            return None
        files = [] if isinstance(location, SqlQuery) else list_files(location)
        if busy := unfinished(files, self.job.settle_seconds):
            raise _still_written(min(busy, key=str))
        is_pipe = isinstance(location, str) and Path(location).is_fifo()  # which is read only once
        with unchanging(files):
            table = None if whole or is_pipe else self._bounded(location, keep_newest=keep_newest)
            return table or self._read(location, self.job.read)

    def growing(self, location: Location | None, *, whole: bool) -> list[Table]:
        """Read a location that may still be empty, and a watched job's folder file by file."""
        if isinstance(location, str) and file_stamp(location) is None:
            if self.job.watch is not None:
                return self._folder(location, whole=whole)
            if not list_files(location):
                return []
        table = self.table(location, whole=whole, keep_newest=True)
        return [] if table is None else [table]

    def events(self) -> dict[str, Feed]:
        """Read each table of events once, however many names it has. Events are never sampled."""
        read: dict[tuple[Location, str], Feed] = {}
        for name, entry in self.job.events.items():
            if (entry.table, entry.time) not in read:
                with naming(name):
                    read[entry.table, entry.time] = self._feed(entry.table, entry.time)
        entries = self.job.events.items()
        return {name: replace(read[e.table, e.time], lag=e.lag) for name, e in entries}

    def _feed(self, location: Location, time: str) -> Feed:
        """Hold a small table. Of a large one keep the digest and the last rows, and read it again."""
        entries = [entry for entry in self.job.events.values() if entry.table == location]
        ignored = set.intersection(*(set(entry.ignore) for entry in entries))
        roles = Roles(time=time, ignore=tuple(sorted(ignored)), keys=self.job.roles.keys)
        files = [] if isinstance(location, SqlQuery) else list_files(location)
        if busy := unfinished(files, self.job.settle_seconds):
            raise _still_written(min(busy, key=str))
        with suppress(TableTooLarge), unchanging(files):
            table = read_table(location, self.bounded, roles)
            return Feed(location, self.job.read, table, events=len(table.frame))
        whole, count, last = hashlib.sha256(), 0, deque[Table](maxlen=2)
        with unchanging(files):
            for table in stream_tables(location, self.job.read, roles, notes=self.notes):
                if len(table.frame):
                    whole.update(digest(table.frame).encode())
                    count += len(table.frame)
                    last.append(table)
        origin = location if isinstance(location, str) else last[0].origin
        sample = replace(combine(last, origin), digest=whole.hexdigest()[:32])
        return Feed(location, self.job.read, sample=sample, events=count)

    def _bounded(self, location: Location, *, keep_newest: bool) -> Table | None:
        """Read a small table, or sample a large one. None if all of a large one's rows fit."""
        with suppress(TableTooLarge):
            table = self._read(location, self.bounded)
            if len(table.frame) <= (self.job.max_rows or np.inf):
                return table
            del table  # before the sample takes its place
        files = list_files(location, self.notes) if isinstance(location, str) else [location]
        tables = []
        for content in self._sample(location, files, keep_newest=keep_newest).values():
            if isinstance(content, InputError):
                raise content
            tables.append(content)
        return combine(tables, location if isinstance(location, str) else None) if tables else None

    def _folder(self, folder: str, *, whole: bool) -> list[Table]:
        listed = list_files(folder, self.notes)
        busy = unfinished(listed, self.job.settle_seconds)
        for file in filter(busy.__contains__, listed):
            text = f"{file} is still being written, so it waits for the next run."
            self.notes.append(Finding("unfinished_file", text, file=str(file)))
        files = [file for file in listed if file not in busy]
        digests = {str(file): f"{PurePath(file).name}:{_digest(file)}" for file in files}
        contents = Contents() if whole else self._bounded_files(folder, files)
        if not any(isinstance(content, Table) for content in contents.values()):
            unread = [file for file in files if str(file) not in contents]
            contents |= {str(file): self._file(folder, file, self.job.read) for file in unread}
        tables = []
        for origin in filter(contents.__contains__, digests):  # a sample may keep none of a file
            self.digests[origin] = digests[origin]
            if isinstance(content := contents[origin], InputError):
                self.unreadable[origin] = content
            else:
                tables.append(content)
        return tables

    def _bounded_files(self, folder: str, files: Sequence[File]) -> Contents:
        """Read a folder's files until they are too many rows or bytes, and then sample them."""
        contents, rows, size = Contents(), 0, 0
        for file in files:
            contents[str(file)] = content = self._file(folder, file, self.bounded)
            if isinstance(content, Table):
                rows, size = rows + len(content.frame), size + content.frame.memory_usage().sum()
            fits = rows <= (self.job.max_rows or rows) and size <= self.bounded.max_gigabytes * 1e9
            if isinstance(content, TableTooLarge) or not fits:
                del contents, content  # before the sample takes their place
                with unchanging(files):
                    return self._sample(folder, files, keep_newest=True)
        return contents

    def _file(self, folder: str, file: File, options: ReadOptions) -> Table | InputError:
        def read() -> Table:
            with unchanging([file]):
                return self._read(file, options, folder)

        return or_fault(read)

    def _read(self, location: Location, options: ReadOptions, within: str | None = None) -> Table:
        return self._without_answers(read_table(location, options, self.job.roles, within=within))

    def _sample(
        self, location: Location, files: Sequence[Location], *, keep_newest: bool
    ) -> Contents:
        contents, note = sample_files(
            self.job, location, files, self.label_index, self.map_parts, keep_newest=keep_newest
        )
        if note is not None:
            self.has_sampled = True
            self.notes.append(note)
        return {
            origin: self._without_answers(content) if isinstance(content, Table) else content
            for origin, content in contents.items()
        }

    def _without_answers(self, table: Table) -> Table:
        """Drop a model's own answers from the rows that `fewshift serve --log` kept."""
        if not (columns := answer_columns(table.frame.columns)):
            return table
        self.logs.append(table.frame)
        return replace(table, frame=table.frame.drop(columns=columns))

    @cached_property
    def label_index(self) -> LabelIndex | None:
        usable = [t for t in self.labels if match_column(t.frame, self.job.label) is not None]
        return LabelIndex.of(combine(usable), self.job.roles) if usable else None


def _weighted(table: Table) -> Table:
    has_weights = STANDS_FOR in table.frame.columns
    return table if has_weights else replace(table, frame=table.frame.assign(**{STANDS_FOR: 1.0}))


def _digest(file: File) -> str:
    """Hash a file's bytes, or the tag of an object, which spares a second download."""
    try:
        if (stamp := file_stamp(file)) and stamp.etag:
            return hashlib.sha256(f"{stamp.size} {stamp.etag}".encode()).hexdigest()[:32]
        with open_file(file) as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
    except UnavailableError:
        raise
    except InputError:
        return "unreadable"


def _still_written(file: File) -> UnavailableError:
    return UnavailableError(f"{file} is still being written. Run again when it is complete.")


def _stamps(files: Sequence[File]) -> dict[File, Stamp]:
    return {file: stamp for file in files if (stamp := file_stamp(file))}


def _changed(before: dict[File, Stamp]) -> list[File]:
    return [file for file, stamp in before.items() if file_stamp(file) != stamp]


def _open_for_writing() -> set[Path]:
    """Find the files of stalled writers. Only Linux tells the mode, and of visible processes."""
    if not psutil.LINUX:
        return set()
    return {
        Path(file.path)
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if file.mode != "r"
    }
