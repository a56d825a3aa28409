"""Reading everything that a job names. Nothing is judged here."""

import hashlib
from pathlib import Path, PurePath

from fewshift.errors import InputError, UnavailableError
from fewshift.intake._bounded import BoundedReader, WholeReader
from fewshift.intake._settling import still_written, unchanging, unfinished
from fewshift.intake._tables import Delivered, Delivery
from fewshift.jobs.job import Job
from fewshift.readers import (
    Location,
    SqlQuery,
    Table,
    file_stamp,
    list_files,
    open_file,
)
from fewshift.readers.parts import MapParts, map_here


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
