"""One run of a job's scoring, in steps that are each a stream: read, admit, answer.

A large input is cut into parts, which other processes take through the same steps.
"""

import pickle
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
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
from fewshift.jobs.history import feeds_of
from fewshift.jobs.ingest import unchanging, unfinished
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input
from fewshift.model.model import Model
from fewshift.model.storage import Predictor
from fewshift.pyfunc import SCORED_AT, VERSION
from fewshift.registry.versions import Package
from fewshift.scoring.outputs import Folder, Output, open_output
from fewshift.scoring.predictions import Scorer, Tally
from fewshift.scoring.record import Block, Cells, Record, times_of
from fewshift.scoring.row_keys import Turns, take_turns
from fewshift.scoring.rows import (
    CHANGED,
    NEW,
    REFUSED,
    SAME,
    UNRECORDED,
    KeyCounts,
    KeyedRows,
    Ledger,
    row_hashes,
    rows_at,
)
from fewshift.scoring.shape import ROW_ORIGIN, Batch, answer_shape, key_column
from fewshift.scoring.sql_output import FEW_IDS, SqlOutput
from fewshift.tables.chunks import UnreadableRow
from fewshift.tables.names import AUDIT
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import Location, MapParts, Part, parts_of
from fewshift.tables.row_ids import audit_marks, id_keys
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
    model = package.model.with_events(feeds_of(job))
    return Scorer(Predictor(model, roles, job.read), job.score.reasons if job.score else 0)


def read_keyed(job: Job, scorer: Scorer, location: Location) -> Iterator[KeyedRows]:
    """Yield a location's rows under the keys of their answers, less those that cannot be read."""
    output, is_input = open_output(job), location == scoring_input(job)
    files = list_files(location) if isinstance(location, str) else [location]
    tables = (t for file in files for t in _tables(scorer, location, file, Ledger(job)))
    if job.id is None:  # outside the input, any answer to equal values is the row's
        yield from _by_turns(job, tables, output if is_input else None, [])
        return
    output.check()
    yield from (KeyedRows.by_id(table, job.id, output.key_type) for table in tables)


class ScoringRun:
    """One version answers every row of a run, whatever is promoted meanwhile.

    After `begin`, ``sources`` has the input's query, or those of its files that are complete.
    ``reads_all`` is False if those leave out some of the input. ``answered`` has the keys of the rows
    that the output has, unless the database leaves those out. ``newest`` are the last of the
    admitted rows, and ``staged`` names the files of answers that wait in a folder for `write`.
    """

    def __init__(self, job: Job, package: Package, version: int, output: Output) -> None:
        self.job, self.package, self.version, self.output = job, package, version, output
        self.input, self.shape = scoring_input(job), answer_shape(job, package.model)
        self.started = datetime.now(UTC)
        self.name = ""
        self.answered: KeyCounts | None = None
        self.record = Record()
        self.sources: list[Any] = []
        self.reads_all = True
        self._looked_up = 0
        self._doubts: list[Finding] = []
        self._forget()

    @property
    def model(self) -> Model:
        """The version's model, which reads its events where the job has them today."""
        return self.scorer.predictor.model

    @property
    def scored(self) -> int:
        return self.scorer.tally.stats.rows - len(self._refused)

    @property
    def flagged(self) -> int | None:
        if (positive := self.model.positive) is None:
            return None
        return self.scorer.tally.stats.answered(positive) - sum(self._refused)

    def begin(self) -> None:
        """Check the output and learn which rows it has. Calling it again starts afresh."""
        self._forget()
        # The name of its files sorts by time. It is new for each try, since a worker of an earlier
        # one may still stage a part of the same number, which then holds other rows.
        self.name = f"{self.started:%Y%m%dT%H%M%S}-{uuid4().hex[:8]}"
        self.sources, self.answered, self._looked_up = [self.input], None, 0
        if self.job.id and isinstance(self.input, SqlQuery) and isinstance(self.output, SqlOutput):
            self.record = Record.of([self.output.check(self.shape)], self.job, self.model)
            self.sources = [self.output.narrowed(self.input)]
        self.reads_all = self.sources == [self.input]
        if self.reads_all:
            self._scan()
        self._require_own_output()
        if isinstance(self.input, str):
            notes = self.scorer.tally.notes
            files = list_files(self.input, notes)
            busy = unfinished(files, self.job.settle_seconds)
            for file in busy:
                text = f"{file} is still being written, so it waits for the next run."
                notes.append(Finding("unfinished_file", text, file=str(file)))
            self.sources, self.reads_all = [file for file in files if file not in busy], not busy

    def read(self, sources: Iterable[Any]) -> Iterator[KeyedRows]:
        """Yield all rows of some sources. A broken line or a folder's damaged file is set aside."""
        tables = (table for source in sources for table in self._tables(source))
        if self.job.id is None:
            return _by_turns(self.job, tables, self.output, self._doubts)
        return (KeyedRows.by_id(table, self.job.id, self.output.key_type) for table in tables)

    def new(self, batches: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
        """Yield all rows but those that the output has answered just as they are."""
        for rows in batches:
            rows = rows if rows.knows is not None else self._compared(rows)
            if (unknown := ~rows.known_as(SAME)).any():
                yield rows.where(unknown)

    def admit(self, batches: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
        """Yield the new rows that can be answered, each once, and old ones that lack a record."""
        for rows in self.new(batches):
            rows = self.ledger.admit(rows, self.model, self.output.key_type)
            if (is_new := rows.known_as(NEW)).any():
                self._keep_newest((new := rows.where(is_new)).table)
                yield new
            if not is_new.all():
                self._unrecorded.append(self._block(rows.where(~is_new), late=True))

    def answer(self, batches: Iterable[KeyedRows]) -> Iterator[Batch]:
        """Yield each batch's rows for the output, and then the record of rows that lacked one."""
        for rows in batches:
            answers = self.scorer.answer(rows.table)
            added = {key_column(self.job): rows.ids, VERSION: self.version, SCORED_AT: self.started}
            if self.job.id is None:
                places = map(rows.table.locate, range(len(rows.ids)))
                added[ROW_ORIGIN] = [place + rows.suffix for place in places]
            if self.job.score and (share := self.job.score.audit):
                added[AUDIT] = audit_marks(rows.ids, self._flags(answers), share)
            yield Batch(pd.concat([answers, pd.DataFrame(added)], axis=1), self._block(rows))
        while self._unrecorded:
            yield Batch(pd.DataFrame(), self._unrecorded.pop())

    def answer_parts(self, map_parts: MapParts) -> Iterator[Batch]:
        """Have other processes read, admit and answer the input's parts, each as if it were all."""
        if not (parts := parts_of(self.input, [], self.sources)):
            return
        shared = self._afresh()  # a copy, since this run changes while parts are being sent out
        with unchanging([] if self.job.id else self.sources):
            if self.job.id is None:  # a row's turn depends on all the others
                hashes = list(map_parts(_hash_part, shared, parts))
                origins = [part.origin for part in parts]
                shared = self._afresh()
                shared._turns, self._doubts = take_turns(self.output, origins, hashes)
            for part, done in zip(parts, map_parts(_score_part, shared, parts), strict=True):
                if self.ledger.overlaps(done.ledger):  # it repeats rows of an earlier part
                    yield from self._score(part, "r")
                    continue
                self.ledger.add(done.ledger)
                self.scorer.tally.add(done.tally)
                self.staged += done.staged
                if done.newest is not None:
                    self._keep_newest(done.newest)
                yield from done.answers

    def write(self, answers: Spool[Batch] | list[Batch]) -> None:
        """Add all the answers at once. Doing it again adds nothing.

        A row that a database refuses, or would respell, is set aside.
        """
        if (
            not (answers or self.staged)
            and self.output.count
            and self.record.owner != self.job.name
        ):
            answers = [Batch(pd.DataFrame(), Block.empty(self.job, self.started).to_bytes())]
        if isinstance(self.output, SqlOutput):
            refused = self.output.add(answers, self.shape, self.name) if answers else {}
            for frame, _ in answers if refused and not self._refused else ():
                self._note_refused(frame, refused)
            return
        if answers and not self.staged:
            self.output.stage(answers, self.shape, self.name)
            self.staged.append(self.name)
        self.output.commit(self.staged, self.shape)

    def outages(self) -> tuple[Outage, ...]:
        """Find the outages in the newest rows."""
        if self.newest is None:
            return ()
        model, frame = self.model, self.newest.frame
        values = model.schema.encode(frame, model.needed).values
        time = None if times_of(frame, self.job.time) is None else self.job.time
        training = self.package.version.training
        calendar: dict[str, Any] = {"in_runs": training.in_runs, "seasonal": training.seasonal}
        return find_outages(model.monitor, frame, values.__getitem__, time, **calendar)

    def findings(self, broken: Collection[str] = ()) -> list[Finding]:
        """Warn of what was unusual. Nobody is advised to retrain on the ``broken`` columns."""
        findings = self.scorer.tally.findings(broken)
        findings = [replace(found, version=self.version) for found in findings]
        if count := self.ledger.repeated:
            name = str(self.job.id)
            text = (
                f"Passed over {counted(count, 'row')} whose {quoted(name)} and values an earlier row "
                f"has. An id gets one answer in {self.output}."
            )
            findings.append(Finding("repeated_ids", text, "warning", (name,), rows=count))
        if isinstance(self.output, SqlOutput) and not self.output.keeps_record:
            text = (
                f"This account can keep no record beside {self.output}, so neither an id that comes "
                "back with other values nor a second job on this output is noticed."
            )
            advice = "Let it create, read and add to the table whose name ends in _fewshift."
            findings.append(Finding("no_record", text, advice=advice))
        return [*findings, *self._doubts]

    def _forget(self) -> None:
        self.scorer, self.ledger = job_scorer(self.job, self.package), Ledger(self.job)
        self.newest: Table | None = None
        self.staged: list[str] = []
        self._turns: Sequence[Turns] = ()  # of each part
        self._doubts = []
        self._unrecorded: list[bytes] = []
        self._refused: list[bool] = []  # whether each was flagged

    def _afresh(self) -> "ScoringRun":
        """Return a copy that has read no row."""
        run = copy(self)
        run._forget()
        return run

    def _scan(self) -> None:
        answered, key = KeyCounts(), self.output.key

        def blocks() -> Iterator[bytes]:
            for answers, block in self.output.scan([key], self.shape):
                if len(answers):
                    answered.add(id_keys(self.output.key_type.spelled(answers[key])))
                yield block

        self.record, self.answered = Record.of(blocks(), self.job, self.model), answered

    def _require_own_output(self) -> None:
        owner = self.record.owner if self.output.count else None
        if owner not in (None, self.job.name, self.job.score and self.job.score.takes_over):
            raise InputError(
                f"The output, {self.output}, holds the answers of the job {quoted(owner)}, which "
                f"would pass for those of {quoted(self.job.name)}. Give each job its own output. If "
                f"this one replaces it, set `takes_over: {owner}` under `score:`."
            )

    def _compared(self, rows: KeyedRows) -> KeyedRows:
        """Add to rows what the output knows of each."""
        self._looked_up += len(rows.keys)
        if self.answered is None and self._looked_up > FEW_IDS:
            self._scan()
        if self.answered is None and isinstance(self.output, SqlOutput):
            answered = self.output.has(rows.ids)
        else:
            answered = (self.answered or KeyCounts()).count(rows.keys) > 0
        knows = np.where(answered & (rows.keys != 0), SAME, NEW)
        if self.job.id is None:
            return rows._replace(knows=knows)
        cells = Cells.of(rows.table.frame, self.job, self.model)
        if self.answered is not None:  # else the record was not read, and retraining compares
            recorded, changed = self.record.compare(rows.keys, cells)
            knows = np.select([knows == NEW, changed, recorded], [NEW, CHANGED, SAME], UNRECORDED)
        follows = (self.ledger.reread.count(rows.keys) > 0) | pd.Index(rows.keys).duplicated()
        self.ledger.reread.add(rows.keys[knows == SAME])
        return rows._replace(knows=knows, cells=cells, follows=follows)

    def _block(self, rows: KeyedRows, *, late: bool = False) -> bytes:
        block = Block.empty(self.job, self.started)
        if rows.cells is not None:
            block = block._replace(late=late, keys=rows.keys, cells=rows.cells)
        return block.to_bytes()

    def _flags(self, answers: pd.DataFrame) -> NDArray:
        if (positive := self.model.positive) is None:
            return np.zeros(len(answers), bool)
        return (answers["prediction"] == self.model.class_array[positive]).to_numpy()

    def _note_refused(self, answers: pd.DataFrame, refused: Mapping[int, str]) -> None:
        if len(answers):
            keys = id_keys(answers[self.output.key]).tolist()
            answers = answers[[key in refused for key in keys]]
            reasons = [f"The output refused it: {refused[key]}" for key in keys if key in refused]
            ids = answers[self.output.key].array
            self.ledger.put_aside([str(self.output)] * len(ids), REFUSED, reasons, id=ids)
            self._refused += self._flags(answers).tolist()

    def _tables(self, source: Any) -> Iterator[Table]:
        return _tables(self.scorer, self.input, source, self.ledger)

    def _keep_newest(self, table: Table) -> None:
        """Keep the newest rows: by the job's time, or else the last that were read."""
        if self.newest is not None:
            table = combine([self.newest, table], "the new rows")
        count = len(table.frame)
        most = max(_FEWEST_CHECKED_ROWS, _CHECKED_CELLS // table.frame.shape[1])
        if count > most:
            times = times_of(table.frame, self.job.time)
            order = np.arange(count) if times is None else np.argsort(times, kind="stable")
            table = rows_at(table, np.sort(order[-most:]))
        self.newest = table

    def _score(self, part: Part, mark: str = "") -> list[Batch]:
        """Take a part through all the steps, and return its answers, or stage them in a folder.

        ``mark`` keeps the file of a part that is scored again apart from its first one.
        """
        rows = self.read([part]) if self.job.id else self._with_turns(part)
        answers = Spool(self.answer(self.admit(rows)))
        if not (answers and isinstance(self.output, Folder)):
            return list(answers)
        self.output.stage(answers, self.shape, name := f"{self.name}-{part.number:05d}{mark}")
        self.staged.append(name)
        return []

    def _with_turns(self, part: Part) -> Iterator[KeyedRows]:
        turns, suffix = self._turns[part.number]
        for table in self._tables(part):
            own, turns = np.split(turns, [len(table.frame)])
            yield KeyedRows.by_turns(table, row_hashes(self.job, table), own, suffix)


class _ScoredPart(NamedTuple):
    """What a worker sends back of its run, which is without the model and the output's keys."""

    answers: list[Batch]
    staged: list[str]
    ledger: Ledger
    tally: Tally
    newest: Table | None


def _score_part(shared: ScoringRun, part: Part) -> _ScoredPart:
    run = shared._afresh()
    run._turns = shared._turns
    answers = run._score(part)
    return _ScoredPart(answers, run.staged, run.ledger, run.scorer.tally, run.newest)


def _hash_part(shared: ScoringRun, part: Part) -> NDArray:
    hashes = (row_hashes(shared.job, table) for table in shared._afresh()._tables(part))
    return np.concatenate([np.zeros(0, np.uint64), *hashes])


def _tables(scorer: Scorer, location: Location, source: Any, ledger: Ledger) -> Iterator[Table]:
    """Yield the tables of one of a location's sources, and set aside what cannot be read."""
    within = location if isinstance(location, str) else None
    file = source.location if isinstance(source, Part) else source
    broken: list[UnreadableRow] = []
    with unchanging([file] if isinstance(file, str | Path) else []):
        try:
            yield from (table for table in scorer.read(source, within, broken) if len(table.frame))
        except InputError as error:
            is_folder = within is not None and file_stamp(within) is None
            if not is_folder or isinstance(error, UnavailableError):
                raise
            origin = source.origin if isinstance(source, Part) else str(source)
            ledger.put_aside([origin], "unreadable_file", str(error))
    ledger.put_aside([line.place for line in broken], "broken_line", [why for _, why in broken])


def _by_turns(
    job: Job, tables: Iterable[Table], output: Output | None, doubts: list[Finding]
) -> Iterator[KeyedRows]:
    """Give rows without an id their keys, for which all must be read first."""
    spool, origins, hashes = Spool(tables), [], []
    for table in spool:
        origins.append(table.origin)
        hashes.append(row_hashes(job, table))
    turns, found = take_turns(output, origins, hashes, ordered=isinstance(scoring_input(job), str))
    doubts += found
    for table, own, (turn, suffix) in zip(spool, hashes, turns, strict=True):
        yield KeyedRows.by_turns(table, own, turn, suffix)
    spool.close()
