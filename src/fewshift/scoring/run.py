"""One run of a job's scoring, in steps that are each a stream: read, admit, answer.

A large input is cut into parts, which other processes take through the same steps.
"""

import pickle
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.drift.outages import Outage, find_outages
from fewshift.errors import InputError, UnavailableError
from fewshift.findings import Finding, counted, quoted
from fewshift.jobs.ingest import unchanging, unfinished
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input
from fewshift.model.storage import Predictor
from fewshift.pyfunc import SCORED_AT, VERSION
from fewshift.registry.versions import Package
from fewshift.scoring.outputs import Folder, Output, SqlOutput, answer_shape
from fewshift.scoring.predictions import Scorer, Tally
from fewshift.scoring.rows import (
    ROW_ORIGIN,
    KeyCounts,
    KeyedRows,
    Ledger,
    SetAside,
    key_column,
    rows_at,
)
from fewshift.tables.chunks import UnreadableRow
from fewshift.tables.dates import parse_times
from fewshift.tables.names import match_column
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import MapParts, Part, parts_of
from fewshift.tables.row_ids import id_keys, plain_ids
from fewshift.tables.storage import file_stamp, list_files
from fewshift.tables.table import Table, combine

T = TypeVar("T")

# The newest rows that are kept for the checks: a few megabytes, and ample for any test.
_CHECKED_CELLS, _FEWEST_CHECKED_ROWS = 500_000, 1000


class Spool(Generic[T]):
    """Items that wait between two steps in a file without a name, which no kill can leave behind.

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


def job_scorer(job: Job, package: Package) -> Scorer:
    """Return a scorer that reads as the job does today, whichever job made the version."""
    roles = replace(package.roles, id=job.id, time=job.time)
    return Scorer(Predictor(package.model, roles, job.read), job.score.reasons if job.score else 0)


class ScoringRun:
    """One version answers every row of a run, whatever is promoted meanwhile.

    After `begin`, ``answered`` has the keys of the rows that the output has, and ``sources`` the
    input's query, or those of its files that are complete. ``reads_all`` is False if those leave out
    some of the input. ``newest`` are the last of the admitted rows, and ``staged`` names the files of
    answers that wait in a folder for `write`.
    """

    def __init__(self, job: Job, package: Package, version: int, output: Output) -> None:
        self.job, self.package, self.version, self.output = job, package, version, output
        self.input, self.shape = scoring_input(job), answer_shape(job, package.model)
        self.started = datetime.now(UTC)
        self.name = ""
        self.answered = KeyCounts()
        self.sources: list[Any] = []
        self.reads_all = True
        self._forget()

    @property
    def scored(self) -> int:
        return self.scorer.tally.stats.rows

    def begin(self) -> None:
        """Check the output's shape and learn which rows it has. Calling it again starts afresh."""
        self._forget()
        # The name of its files sorts by time. It is new for each try, since a worker of an earlier
        # one may still stage a part of the same number, which then holds other rows.
        self.name = f"{self.started:%Y%m%dT%H%M%S}-{uuid4().hex[:8]}"
        self.answered = KeyCounts()
        for frame in self.output.read(self.shape):
            self.answered.add(id_keys(plain_ids(frame[self.output.key])))
        if isinstance(self.input, SqlQuery):
            query = self.input
            if self.job.id and self.answered and isinstance(self.output, SqlOutput):
                query = self.output.narrowed(query)
            self.sources, self.reads_all = [query], query == self.input
            return
        notes = self.scorer.tally.notes
        files = list_files(self.input, notes)
        busy = unfinished(files, self.job.settle_seconds)
        for file in busy:
            text = f"{file} is still being written, so it waits for the next run."
            notes.append(Finding("unfinished_file", text, file=str(file)))
        self.sources, self.reads_all = [file for file in files if file not in busy], not busy

    def read(self, sources: Iterable[Any]) -> Iterator[KeyedRows]:
        """Yield all rows of some sources. A broken line or a folder's damaged file is set aside."""
        for source in sources:
            file = source.location if isinstance(source, Part) else source
            with unchanging([file] if isinstance(file, str | Path) else []):
                for table in self._tables(source):
                    yield KeyedRows.of(self.job, table, self.ledger.met)

    def new(self, batches: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
        """Yield the rows that the output lacks, as it does any row without an id."""
        for rows in batches:
            if (lacking := (self.answered.count(rows.keys) == 0) | (rows.keys == 0)).any():
                yield rows.where(lacking)

    def admit(self, batches: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
        """Yield the new rows that can be answered, each once."""
        for rows in self.new(batches):
            if len((rows := self.ledger.admit(rows, self.package.model)).keys):
                self._keep_newest(rows.table)
                yield rows

    def answer(self, batches: Iterable[KeyedRows]) -> Iterator[pd.DataFrame]:
        """Yield each batch's rows for the output."""
        for table, ids, _ in batches:
            added = {key_column(self.job): ids, VERSION: self.version, SCORED_AT: self.started}
            if self.job.id is None:
                added[ROW_ORIGIN] = [table.locate(row) for row in range(len(ids))]
            yield pd.concat([self.scorer.answer(table), pd.DataFrame(added)], axis=1)

    def answer_parts(self, map_parts: MapParts) -> Iterator[pd.DataFrame]:
        """Have other processes read, admit and answer the input's parts, each as if it were all."""
        if not (parts := parts_of(self.input, [], self.sources)):
            return
        # A copy, since this run changes while parts are still being sent out.
        for part, done in zip(parts, map_parts(_score_part, self._afresh(), parts), strict=True):
            if self.ledger.overlaps(done.ledger):  # it repeats rows of an earlier part
                yield from self._score(part, "r")
                continue
            self.ledger.add(done.ledger)
            self.scorer.tally.add(done.tally)
            self.staged += done.staged
            if done.newest is not None:
                self._keep_newest(done.newest)
            yield from done.answers

    def write(self, answers: Spool[pd.DataFrame]) -> None:
        """Add all the answers to the output, or none. Doing it again adds nothing."""
        if answers:
            self.output.add(answers, self.shape, self.name)
        elif isinstance(self.output, Folder):
            self.output.commit(self.staged)

    def outages(self) -> tuple[Outage, ...]:
        """Find the outages in the newest rows."""
        if self.newest is None:
            return ()
        model, frame = self.package.model, self.newest.frame
        values = model.schema.encode(frame, model.needed).values
        time = None if _times(frame, self.job.time) is None else self.job.time
        in_runs = self.package.version.training.may_stay_constant
        return find_outages(model.monitor, frame, values.__getitem__, time, in_runs=in_runs)

    def findings(self, broken: Collection[str] = ()) -> list[Finding]:
        """Warn of what was unusual. Nobody is advised to retrain on the ``broken`` columns."""
        findings = self.scorer.tally.findings(broken)
        if count := self.ledger.repeated:
            name = str(self.job.id)
            text = (
                f"Passed over {counted(count, 'row')} whose {quoted(name)} an earlier row has. An id "
                f"gets one answer in {self.output}."
            )
            findings.append(Finding("repeated_ids", text, "warning", (name,), rows=count))
        return findings

    def _forget(self) -> None:
        self.scorer, self.ledger = job_scorer(self.job, self.package), Ledger(self.job)
        self.newest: Table | None = None
        self.staged: list[str] = []

    def _afresh(self) -> "ScoringRun":
        """Return a copy that has read no row."""
        run = copy(self)
        run._forget()
        return run

    def _tables(self, source: Any) -> Iterator[Table]:
        within = self.input if isinstance(self.input, str) else None
        file = source.origin if isinstance(source, Part) else str(source) if within else None
        broken: list[UnreadableRow] = []
        try:
            yield from (t for t in self.scorer.read(source, within, broken) if len(t.frame))
        except InputError as error:
            is_folder = within is not None and file_stamp(within) is None
            if not is_folder or isinstance(error, UnavailableError):
                raise
            reason = Finding("unreadable_file", str(error), "alert", file=file)
            self.ledger.put_aside([SetAside(None, str(file), reason)], 1)
        lines = (
            SetAside(None, line.place, Finding("broken_line", line.reason, "alert", file=file))
            for line in broken
        )
        self.ledger.put_aside(lines, len(broken))

    def _keep_newest(self, table: Table) -> None:
        """Keep the newest rows: by the job's time, or else the last that were read."""
        if self.newest is not None:
            table = combine([self.newest, table], "the new rows")
        count = len(table.frame)
        most = max(_FEWEST_CHECKED_ROWS, _CHECKED_CELLS // table.frame.shape[1])
        if count > most:
            times = _times(table.frame, self.job.time)
            order = np.arange(count) if times is None else np.argsort(times, kind="stable")
            table = rows_at(table, np.sort(order[-most:]))
        self.newest = table

    def _score(self, part: Part, mark: str = "") -> list[pd.DataFrame]:
        """Take a part through all the steps, and return its answers, or stage them in a folder.

        ``mark`` keeps the file of a part that is scored again apart from its first one.
        """
        answers = Spool(self.answer(self.admit(self.read([part]))))
        if not (answers and isinstance(self.output, Folder)):
            return list(answers)
        self.output.stage(answers, self.shape, name := f"{self.name}-{part.number:05d}{mark}")
        self.staged.append(name)
        return []


class _ScoredPart(NamedTuple):
    """What a worker sends back of its run, which is without the model and the output's keys."""

    answers: list[pd.DataFrame]
    staged: list[str]
    ledger: Ledger
    tally: Tally
    newest: Table | None


def _score_part(shared: ScoringRun, part: Part) -> _ScoredPart:
    run = shared._afresh()
    answers = run._score(part)
    return _ScoredPart(answers, run.staged, run.ledger, run.scorer.tally, run.newest)


def _times(frame: pd.DataFrame, time: str | None) -> NDArray | None:
    """Return the rows' times, or None if there are none or a stray word stands among them."""
    if (name := match_column(frame, time)) is not None:
        with suppress(InputError):
            return np.nan_to_num(parse_times(frame[name]), nan=-np.inf)
    return None
