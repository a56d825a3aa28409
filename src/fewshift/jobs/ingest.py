"""Reading everything that a job names. Nothing is judged here."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import numpy as np
import psutil

from fewshift.errors import InputError, UnavailableError
from fewshift.jobs.delivery import Delivered, Delivery
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import named_labels
from fewshift.jobs.sampling import LateLabels, sample_files
from fewshift.tables.files import list_files
from fewshift.tables.names import answer_columns, match_column
from fewshift.tables.options import ReadOptions, SqlQuery, TableTooLarge
from fewshift.tables.read import Location, MapParts, map_here, read_table
from fewshift.tables.storage import Stamp, file_stamp, open_file
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import STANDS_FOR

# --- Telling finished files from those that are still being written.


File = Path | str  # on disk, or at a URL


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
            raise still_written(changed[0])


def still_written(file: File) -> UnavailableError:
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


# --- Reading a job's rows within bounded memory: whole where they are small, and else as a sample.


# A table up to this size is read whole, whatever its rows. It holds 1,000,000 rows of 50 numbers.
WHOLE_GIGABYTES = 0.5

Contents = dict[str, Table | InputError]


@dataclass
class WholeReader:
    """Reads every row of a job's location."""

    job: Job

    def table(self, location: Location, *, streamed: bool = False) -> Table:
        """Read a file, a folder or a query. A ``streamed`` one ends with the job's target."""
        return _without_answers(read_table(location, self.job.read, self.job.roles))

    def files(self, folder: str, files: Sequence[File]) -> Contents:
        """Read a watched folder's files, each to its rows or to the reason why it has none."""
        return dict(self._each(folder, files, self.job.read))

    def _each(
        self, folder: str, files: Sequence[File], options: ReadOptions
    ) -> Iterator[tuple[str, Table | InputError]]:
        for file in files:
            try:
                with unchanging([file]):
                    table = read_table(file, options, self.job.roles, within=folder)
                yield str(file), _without_answers(table)
            except UnavailableError:
                raise
            except InputError as error:
                yield str(file), error


@dataclass
class BoundedReader(WholeReader):
    """Samples a run's large tables, and remembers which late ``labels`` met their rows."""

    labels: Sequence[Delivered]
    map_parts: MapParts
    notes: list[str]
    _late: LateLabels | None = None
    _met: list[np.ndarray] = field(default_factory=list)

    def table(self, location: Location, *, streamed: bool = False) -> Table:
        if isinstance(location, str) and Path(location).is_fifo():  # which cannot be read twice
            return super().table(location)
        with suppress(TableTooLarge):
            table = read_table(location, self._modest, self.job.roles)
            if len(table.frame) <= (self.job.max_rows or len(table.frame)):
                return _without_answers(table)
            del table  # before the sample takes its place
        files = list_files(location, self.notes) if isinstance(location, str) else [location]
        tables = []
        for content in self._sample(location, files, streamed=streamed).values():
            if isinstance(content, InputError):
                raise content
            tables.append(content)
        if not tables:
            return super().table(location)
        return combine(tables, location if isinstance(location, str) else None)

    def files(self, folder: str, files: Sequence[File]) -> Contents:
        contents, rows, size = Contents(), 0, 0
        for origin, content in self._each(folder, files, self._modest):
            contents[origin] = content
            if isinstance(content, Table):
                rows, size = rows + len(content.frame), size + content.frame.memory_usage().sum()
            too_large = (
                isinstance(content, TableTooLarge) or size > self._modest.max_gigabytes * 1e9
            )
            if too_large or rows > (self.job.max_rows or rows):
                del contents, content  # before the sample takes their place
                with unchanging(files):
                    contents = self._sample(folder, files, streamed=True)
                if not any(isinstance(content, Table) for content in contents.values()):
                    readable = [file for file in files if str(file) not in contents]
                    contents.update(super().files(folder, readable))
                break
        return contents

    def finished(self, delivery: Delivery) -> Delivery:
        """Weigh every row of a run in which some are sampled, and drop labels of rows left out."""
        if not self._met:
            return delivery
        source, target = (
            table and _weighted(table) for table in (delivery.source, delivery.target)
        )
        stream = tuple(
            replace(part, content=_weighted(part.content))
            if isinstance(part.content, Table)
            else part
            for part in delivery.stream
        )
        delivery = replace(delivery, source=source, target=target, stream=stream)
        if (late := self._late) is None:
            return delivery
        left_out = np.zeros(len(late.keys) + 1, bool)  # the last is for rows without a late label
        left_out[np.concatenate(self._met)] = True
        for table in (source, target, *(part.content for part in delivery.stream)):
            if isinstance(table, Table):
                left_out[late.find(table.frame)] = False

        def of_kept_rows(part: Delivered) -> Delivered:
            if not isinstance(table := part.content, Table):
                return part
            kept = ~left_out[late.find(table.frame)]
            kept[:1] |= not kept.any()  # or the contract would take it for an empty file
            return replace(part, content=table.take(kept))

        return replace(delivery, labels=tuple(map(of_kept_rows, delivery.labels)))

    @property
    def _modest(self) -> ReadOptions:
        return replace(
            self.job.read, max_gigabytes=min(self.job.read.max_gigabytes, WHOLE_GIGABYTES)
        )

    def _sample(self, location: Location, files: Sequence[Location], *, streamed: bool) -> Contents:
        job = self.job
        tables = [named_labels(job, p.content) for p in self.labels if isinstance(p.content, Table)]
        tables = [table for table in tables if match_column(table.frame, job.label) is not None]
        if tables and self._late is None:
            self._late = LateLabels.of(combine(tables), job.roles)
        sample = sample_files(job, location, files, self._late, self.map_parts, streamed=streamed)
        if sample.note:
            self._met.append(sample.labelled)
            name = location if isinstance(location, str) else "The query"
            self.notes.append(f"{name} {sample.note}")
        return {
            origin: _without_answers(content) if isinstance(content, Table) else content
            for origin, content in sample.tables.items()
        }


def _weighted(table: Table) -> Table:
    has_weights = STANDS_FOR in table.frame.columns
    return table if has_weights else replace(table, frame=table.frame.assign(**{STANDS_FOR: 1.0}))


def _without_answers(table: Table) -> Table:
    """Drop a model's own answers from the rows that `fewshift serve --log` kept."""
    columns = answer_columns(table.frame.columns)
    return replace(table, frame=table.frame.drop(columns=columns)) if columns else table


# --- Reading everything that a job names. Nothing is judged here.


def ingest(job: Job, map_parts: MapParts = map_here) -> Delivery:
    """Read a job's tables, of a large one a sample. A watched job's folders are read file by file."""
    notes: list[str] = []
    # Labels are never sampled, and they come first: they say which rows are of a rare class.
    labels = _read_growing(job, job.labels, WholeReader(job), notes)
    reader = BoundedReader(job, labels, map_parts, notes)
    streamed = job.target_window is not None
    source, target = (_read(job, at, reader, streamed=streamed) for at in (job.source, job.target))
    pool, transfer = (_read(job, at, reader) for at in (job.pool, job.transfer))
    stream = _read_growing(job, job.watch, reader, notes)
    return reader.finished(Delivery(source, target, pool, transfer, stream, labels, tuple(notes)))


def _read(
    job: Job, location: Location | None, reader: WholeReader, *, streamed: bool = False
) -> Table | None:
    if location is None:
        return None
    files = [] if isinstance(location, SqlQuery) else list_files(location)
    if busy := unfinished(files, job.settle_seconds):
        raise still_written(min(busy, key=str))
    with unchanging(files):
        return reader.table(location, streamed=streamed)


def _read_growing(
    job: Job, location: Location | None, reader: WholeReader, notes: list[str]
) -> tuple[Delivered, ...]:
    """Read a location that may still be empty."""
    if isinstance(location, str) and file_stamp(location) is None:
        if job.watch is not None:
            files = list_files(location, notes)
            busy = unfinished(files, job.settle_seconds)
            notes += [
                f"{file} is still being written, so it waits for the next run."
                for file in files
                if file in busy
            ]
            marks = {str(file): _mark(file) for file in files if file not in busy}
            contents = reader.files(location, [file for file in files if file not in busy])
            return tuple(Delivered(at, contents[at], marks[at]) for at in marks if at in contents)
        if not list_files(location):
            return ()
    table = _read(job, location, reader, streamed=True)
    return () if table is None else (Delivered(table.origin, table),)


def _mark(file: Path | str) -> str:
    """Return a file's digest with its name, so that each of two equal bad files is reported."""
    try:
        return f"{PurePath(file).name}:{_digest(file)}"
    except UnavailableError:
        raise
    except InputError:
        return f"{PurePath(file).name}:unreadable"


def _digest(file: Path | str) -> str:
    """Hash a file's bytes, or the tag of an object, which spares a second download."""
    if (stamp := file_stamp(file)) and stamp.etag:
        return hashlib.sha256(f"{stamp.size} {stamp.etag}".encode()).hexdigest()[:32]
    with open_file(file) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
