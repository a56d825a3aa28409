"""Scoring the parts of a large input in other processes, which know nothing of each other."""

import pickle
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fewshift.errors import InputError, UnavailableError
from fewshift.findings import counted, quoted
from fewshift.jobs.ingest import unchanging, unfinished
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input
from fewshift.pyfunc import Remarks, answer
from fewshift.registry.package import Package
from fewshift.scoring.keys import ROW_ORIGIN, KeyCounts, id_keys, key_column, plain_ids, row_ids
from fewshift.scoring.outputs import SCORED_AT, VERSION, Folder, Output, SqlOutput, answer_shape
from fewshift.tables.dates import parse_times
from fewshift.tables.files import list_files
from fewshift.tables.frames import is_plain
from fewshift.tables.names import match_column
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import stream_tables
from fewshift.tables.storage import file_stamp
from fewshift.tables.table import Table, combine

# --- Batches that wait on disk between two stages, so that memory does not grow with the rows.


T = TypeVar("T")


class Spool(Generic[T]):
    """Items in a file without a name, of which even a killed process leaves nothing behind.

    >>> spool = Spool(range(3))
    >>> list(spool), len(spool)
    ([0, 1, 2], 3)
    """

    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._starts = []
        for item in items:
            self._starts.append(self._file.tell())
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)

    def __len__(self) -> int:
        return len(self._starts)


# --- The steps of one scoring run, each a stream of batches: new rows, readable rows, answers.


# The newest rows that are kept for the checks: a few megabytes, and ample for any test.
_CHECKED_CELLS = 500_000
# Beyond this many, a column's format has changed, and more rows would say nothing new.
_MOST_LISTED = 10_000


class SetAside(NamedTuple):
    """A row, or a whole file, that could not be read. ``id`` is None if that is unknown too."""

    id: str | None
    place: str
    reason: str


class KeyedRows(NamedTuple):
    """A batch of rows, their ids, and the ids' hashes."""

    table: Table
    ids: pd.Series
    keys: NDArray

    def where(self, kept: NDArray) -> "KeyedRows":
        if kept.all():
            return self
        ids = self.ids[kept].reset_index(drop=True)
        return KeyedRows(_rows_at(self.table, kept), ids, self.keys[kept])


@dataclass
class Progress:
    """What a run has met so far. ``met`` has the ids that it answers or, without ids, all values."""

    met: KeyCounts = field(default_factory=KeyCounts)
    notes: list[str] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    unreadable: int = 0
    repeated: int = 0
    remarks: Remarks | None = None
    newest: Table | None = None

    @property
    def scored(self) -> int:
        return self.remarks.answered.rows if self.remarks else 0

    def put_aside(self, rows: Iterable[SetAside], count: int) -> None:
        self.unreadable += count
        self.set_aside += islice(rows, _MOST_LISTED - len(self.set_aside))

    def remark(self, remarks: Remarks | None) -> None:
        if remarks is not None:
            self.remarks = self.remarks + remarks if self.remarks else remarks


@dataclass
class ScoringRun:
    """One version answers every row of a run, whatever is promoted meanwhile.

    ``done`` has the keys of the rows that the output had when the run began, and ``inputs`` the
    input's query, or those of its files that were complete by then.
    """

    job: Job
    package: Package
    version: int
    output: Output
    done: KeyCounts = field(default_factory=KeyCounts)
    inputs: list[Any] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    token: str = field(default_factory=lambda: uuid4().hex[:8])

    @property
    def shape(self) -> pa.Schema:
        return answer_shape(self.job, self.package.contender.model)

    @property
    def name(self) -> str:
        """A name for the run's files that sorts by time."""
        return f"{self.started:%Y%m%dT%H%M%S}-{self.token}"

    def begin(self) -> None:
        """Check the output's shape and learn which rows it has. Calling it again starts afresh."""
        self.done, self.progress = KeyCounts(), Progress()
        for frame in self.output.read(self.shape):
            self.done.add(id_keys(plain_ids(frame[self.output.key])))
        self.inputs = self._finished_inputs()

    def _finished_inputs(self) -> list[Any]:
        location, notes = scoring_input(self.job), self.progress.notes
        if isinstance(location, SqlQuery):
            if self.job.id and self.done and isinstance(self.output, SqlOutput):
                return [self.output.narrowed(location)]
            return [location]
        files = list_files(location, notes)
        busy = unfinished(files, self.job.settle_seconds)
        notes += [f"{file} is still being written, so it waits for the next run." for file in busy]
        return [file for file in files if file not in busy]

    def new_rows(self, parts: Iterable[Any]) -> Iterator[KeyedRows]:
        """Yield the rows that the output lacks. A folder's damaged file is set aside."""
        location = scoring_input(self.job)
        within = location if isinstance(location, str) else None
        one_table = within is None or file_stamp(within) is not None
        for part in parts:
            with unchanging([part] if isinstance(part, str | Path) else []):
                for table in self._tables(part, within, alone=one_table):
                    ids = row_ids(self.job, table, self.progress.met)
                    keys = id_keys(ids)
                    if (new := (self.done.count(keys) == 0) | (keys == 0)).any():
                        yield KeyedRows(table, ids, keys).where(new)

    def _tables(self, part: Any, within: str | None, *, alone: bool) -> Iterator[Table]:
        job, progress, broken = self.job, self.progress, []  # type: ignore[var-annotated]
        roles = replace(self.package.roles, id=job.id, time=job.time)
        schema = self.package.contender.model.schema
        try:
            for table in stream_tables(
                part, job.read, roles, schema, progress.notes, within, broken
            ):
                if len(table.frame):
                    yield table
        except InputError as error:
            if alone or isinstance(error, UnavailableError):
                raise
            progress.put_aside([SetAside(None, str(getattr(part, "file", part)), str(error))], 1)
        progress.put_aside((SetAside(None, row.place, row.reason) for row in broken), len(broken))

    def readable(self, batches: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
        """Yield the rows that can be answered, each id once. A missing column is an error."""
        for rows in batches:
            rows = rows.where(self._sound(rows))
            if self.job.id is not None:
                first = self.progress.met.turns(rows.keys) == 0
                self.progress.repeated += int((~first).sum())
                rows = rows.where(first)
            if len(rows.keys):
                self.keep_newest(rows.table)
                yield rows

    def _sound(self, rows: KeyedRows) -> NDArray:
        """Mask the rows that have an id and no stray word in a column that the model reads."""
        model, (table, ids, _) = self.package.contender.model, rows
        try:
            model.schema.encode(table.frame.iloc[:0], model.needed)
        except InputError as error:
            raise InputError(f"Nothing was scored. In {table.origin}: {error}") from None
        faults: dict[int, Any] = dict.fromkeys(np.flatnonzero(ids.isna()).tolist())
        positions = model.schema.positions(table.frame)
        for column, at in zip(model.schema.columns, positions, strict=True):
            strict = column.is_strict and column.name in model.needed
            if strict and at >= 0 and not is_plain((cells := table.frame.iloc[:, at]).dtype):
                wrong = np.flatnonzero(column.parse(cells)[1]).tolist()
                faults |= dict.fromkeys(wrong, (column, cells))

        def set_aside(row: int) -> SetAside:
            place, reason = table.locate(row), f"The row has no {self.job.id!r}."
            if faults[row]:
                column, cells = faults[row]
                reason = str(column.refusal(cells.iloc[[row]], np.ones(1, bool), lambda _: place))
            return SetAside(None if pd.isna(ids[row]) else str(ids[row]), place, reason)

        self.progress.put_aside(map(set_aside, sorted(faults)), len(faults))
        return ~np.isin(np.arange(len(ids)), list(faults))

    def keep_newest(self, table: Table) -> None:
        """Keep the newest rows for the checks: by the job's time, or else the last that were read."""
        if self.progress.newest is not None:
            table = combine([self.progress.newest, table], "the new rows")
        most = max(1000, _CHECKED_CELLS // table.frame.shape[1])
        if len(table.frame) > most:
            order = np.argsort(_times(table.frame, self.job.time), kind="stable")
            table = _rows_at(table, np.sort(order[-most:]))
        self.progress.newest = table

    def answers(self, batches: Iterable[KeyedRows]) -> Iterator[pd.DataFrame]:
        """Yield each batch's rows for the output."""
        job, model = self.job, self.package.contender.model
        for table, ids, _ in batches:
            given = answer(model, table.frame, table.locate, job.score and job.score.reasons)
            self.progress.remark(given.remarks)
            added = {key_column(job): ids, VERSION: self.version, SCORED_AT: self.started}
            if job.id is None:
                added[ROW_ORIGIN] = [table.locate(row) for row in range(len(ids))]
            yield pd.concat([given.table, pd.DataFrame(added)], axis=1)

    @property
    def set_aside(self) -> list[SetAside]:
        """What could not be read, without the rows of which a later copy could."""
        listed = self.progress.set_aside
        keys = id_keys(pd.Series([row.id for row in listed], dtype="str"))
        mended = self.progress.met.count(keys) if self.job.id else np.zeros(len(keys))
        return [row for row, found in zip(listed, mended, strict=True) if not found]

    @property
    def unreadable(self) -> int:
        return self.progress.unreadable - len(self.progress.set_aside) + len(self.set_aside)

    def warnings(self, broken: Collection[str] = ()) -> list[str]:
        """Say what was unusual. Nobody is advised to retrain on the ``broken`` columns."""
        progress, notes = self.progress, list(self.progress.notes)
        if (remarks := progress.remarks) is not None:
            far = tuple(name for name in remarks.far if name not in broken)
            notes += replace(remarks, far=far).warnings
        if progress.repeated:
            notes.append(
                f"Passed over {counted(progress.repeated, 'row')} whose {quoted(self.job.id)} an "
                f"earlier row has. An id gets one answer in {self.output}."
            )
        return list(dict.fromkeys(notes))


def _times(frame: pd.DataFrame, time: str | None) -> NDArray:
    """Return the rows' times, or all zero if there are none or a stray word stands among them."""
    if (name := match_column(frame, time)) is not None:
        with suppress(InputError):
            return np.nan_to_num(parse_times(frame[name]), nan=-np.inf)
    return np.zeros(len(frame))


def _rows_at(table: Table, rows: NDArray) -> Table:
    """Take rows without the digest that `Table.take` computes."""
    places = None if table.places is None else table.places[rows]
    return replace(table, frame=table.frame.iloc[rows].reset_index(drop=True), places=places)


# --- Scoring the parts of a large input in other processes, which know nothing of each other.


@dataclass(frozen=True)
class ScoredPart:
    """A part's ``answers`` or, where the output is a folder, the name of its ``staged`` file."""

    part: Any
    progress: Progress
    answers: list[pd.DataFrame]
    staged: str | None = None


def score_part(run: ScoringRun, part: Any, _within: object = None) -> ScoredPart:
    """Answer a part as if it were the whole input. A folder's file is written, but not committed."""
    return _score(replace(run, progress=Progress()), part, "")


def accept_part(run: ScoringRun, scored: ScoredPart) -> ScoredPart:
    """Add a part to the run's progress. One that repeats an earlier part's rows is scored again."""
    ours, theirs = run.progress, scored.progress
    if any(ours.met.count(keys).any() for keys in theirs.met.runs):
        return _score(run, scored.part, "r")
    for keys in theirs.met.runs:
        ours.met.add(keys)
    ours.notes += theirs.notes
    ours.repeated += theirs.repeated
    ours.put_aside(theirs.set_aside, theirs.unreadable)
    ours.remark(theirs.remarks)
    if theirs.newest is not None:
        run.keep_newest(theirs.newest)
    return scored


def _score(run: ScoringRun, part: Any, mark: str) -> ScoredPart:
    complete = str(getattr(part, "file", part)) in map(str, run.inputs)
    answers = Spool(run.answers(run.readable(run.new_rows([part] * complete))))
    if not (answers and isinstance(run.output, Folder)):
        return ScoredPart(part, run.progress, list(answers))
    name = f"{run.name}-{sha256(repr(part).encode(errors='replace')).hexdigest()[:16]}{mark}"
    run.output.stage(answers, run.shape, name)
    return ScoredPart(part, run.progress, [], name)
