"""A job's history, cut into periods, and the tables that it would have had at the end of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import counted
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import dates_in, fair_labels, relabelled
from fewshift.jobs.rows import Screening, Tables, existing_contract, join_tables
from fewshift.tables.dates import date_text, has_dates, parse_times
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.row_ids import id_keys, value_hashes
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import STANDS_FOR

_USUAL_PERIODS = 10
# One to start from, one to retrain on, and one to score.
_FEWEST_PERIODS = 3
# Late labels give a first version once two classes have this many.
_FEWEST_TO_START = 10


@dataclass(frozen=True)
class Period:
    """A stretch of history, from its ``first`` to its ``last`` day, file or row, with all labels."""

    first: str
    last: str
    rows: Table

    @property
    def name(self) -> str:
        return self.first if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(frozen=True)
class LabelBudget:
    """How many ``rows`` of a period the job sees, how many ``labels`` it gets, and how late.

    None is all of them. ``delay`` is in periods. The first period comes with all of its labels.

    >>> LabelBudget(labels=100, delay=1).rows is None
    True
    """

    labels: int | None = None
    rows: int | None = None
    delay: int = 0

    def __post_init__(self) -> None:
        _require_at_least("labels_per_period", self.labels, 0)
        _require_at_least("rows_per_period", self.rows, 1)
        _require_at_least("delay", self.delay, 0)


def read_history(job: Job, contract_path: Path) -> Tables:
    """Read a job's rows as a run does, but all as the source, and without writing anything.

    A watched file that would stop a run is skipped with a note, as later runs skip it.
    """
    contract = existing_contract(job, contract_path)
    ingested = Screening(stops=False).screen(job, ingest(job), contract)
    tables = join_tables(job, ingested, contract, split=False)
    rows = tables.source
    tables.require_roles()
    if contract is None:  # a first run also refuses to ignore or retype a column that is not there
        job.roles.resolve(rows.frame, rows.origin)
    return replace(tables, source=_without_copies(job, rows), labels=None)


def check_cut(count: int | None, by: str | None) -> None:
    """Refuse a way to cut that suits no history, before a long one is read."""
    _require_at_least("periods", count, _FEWEST_PERIODS)
    if by not in (None, "time", "file"):
        raise InputError(f"by is {by!r}. Give 'time' or 'file'.")


def cut_into_periods(
    history: Table, roles: Roles, count: int | None = None, by: str | None = None
) -> tuple[list[Period], str]:
    """Cut rows into ``count`` periods, and say whether that was by "time", "file" or "row".

    Rows of one time, or of one file, stay together, so there may be fewer periods.
    """
    files = history.places[:, 0]
    if by == "time" and roles.time is None:
        raise InputError("The job has no `time` column to go by. Name one, or use --by file.")
    by = by or ("time" if roles.time else "file" if np.any(files) else "row")
    times = np.full(len(files), np.nan)
    if roles.time is not None:
        column = history.frame[find_column(history.frame, roles.time, history.origin)]
        times = parse_times(column, history.locate)
    # A row without a time counts as the oldest, as in a watched table.
    known = np.nan_to_num(times, nan=-np.inf)
    if by == "file":
        medians = pd.Series(known).groupby(files).median()
        steps = medians.rank(method="first").loc[files].to_numpy()
    else:
        steps = known if by == "time" else np.arange(len(files))
    step, sizes = np.unique(steps, return_inverse=True, return_counts=True)[1:]
    count = count or (len(sizes) if by == "file" else _USUAL_PERIODS)
    if count < len(sizes):
        # Periods have equal numbers of files, or else of rows.
        sizes = np.ones_like(sizes) if by == "file" else sizes
        step = ((np.cumsum(sizes) - sizes) * count // sizes.sum())[step]
    members = [np.flatnonzero(step == number) for number in np.unique(step)]
    if len(members) < _FEWEST_PERIODS:
        raise InputError(
            f"By {by}, the job's rows make only {counted(len(members), 'period')}. A backtest "
            f"needs {_FEWEST_PERIODS}: one to start from, one to retrain on, and one to score."
        )
    periods = [
        Period(*_ends(history, by, rows, times[rows], roles.time), history.take(rows))
        for rows in members
    ]
    return periods, by


def from_first_labels(periods: Sequence[Period], job: Job) -> Sequence[Period]:
    """Join the first periods, until enough late labels had come by their end to train on."""
    if not job.has_label_keys:
        return periods
    for count in range(1, len(periods) - _FEWEST_PERIODS + 2):
        rows = combine([period.rows for period in periods[:count]])
        codes = _codes(fair_labels(job, rows, replayed=True).labels)
        if np.sum(np.bincount(codes[codes >= 0]) >= _FEWEST_TO_START) >= 2:
            return [Period(periods[0].first, periods[count - 1].last, rows), *periods[count:]]
    raise InputError(
        f"The labels come too late for a backtest: by the end of {periods[-_FEWEST_PERIODS].name}, "
        f"no two classes had {_FEWEST_TO_START} that were a fair sample. Add older rows."
    )


def rounds_of(periods: Sequence[Period], job: Job, budget: LabelBudget) -> Iterator[list[Table]]:
    """Yield the source and the target at the end of each period but the last, which is only scored.

    The first round has no target. After it, a period is the target once. Its labelled rows join the
    source as soon as both it is over and their labels have come, and are a fair sample.
    """
    rng, seen, chosen = np.random.default_rng(job.seed), list[Table](), list[NDArray]()
    for number, final in enumerate(with_final_labels(periods, job)[:-1]):
        drawn = _some(np.arange(len(final.frame)), budget.rows, rng)
        seen.append(periods[number].rows.take(drawn))
        chosen.append(np.ones(len(drawn), bool))
        if number:
            labelled = np.flatnonzero(_codes(_labels(job, final)[drawn]) >= 0)
            picked = _some(labelled, budget.labels, rng)
            chosen[-1] = np.isin(np.arange(len(drawn)), picked) | (budget.labels is None)
        rows, period = combine(seen), np.repeat(np.arange(number + 1), list(map(len, chosen)))
        come = np.concatenate(chosen) & (period <= max(number - budget.delay, 0))
        fair = fair_labels(job, rows, replayed=True)
        labels = np.where(come, fair.labels, np.array(None))
        (rows,), older = (
            relabelled([rows], job.label, labels, fair.weights),
            period < max(number, 1),
        )
        source = rows.take(older & (_codes(labels) >= 0))
        if not len(source.frame):
            raise InputError(f"The first period, {periods[0].name}, has no label to start from.")
        yield [source, rows.take(~older)] if number else [source]


def with_final_labels(periods: Sequence[Period], job: Job) -> list[Table]:
    """Return each period's rows with the labels that are a fair sample today, to score models on."""
    rows = [period.rows for period in periods]
    fair = fair_labels(job, combine(rows))
    return relabelled(rows, job.label, fair.labels, fair.weights)


def _without_copies(job: Job, rows: Table) -> Table:
    """Keep one copy of a row that stands in several exports, the one with the latest label."""
    if job.id is None or len(rows.files) < 2:
        return rows
    ids = id_keys(rows.frame[find_column(rows.frame, job.id, rows.origin)])
    # An export that numbers its rows anew repeats ids but not values.
    cells = value_hashes(rows.frame, skip=(job.id, job.label, job.label_time, STANDS_FOR))
    order = np.lexsort((-dates_in(rows, job.label_time), pd.isna(_labels(job, rows))))
    repeated = pd.DataFrame({"id": ids, "cells": cells}).iloc[order].duplicated().sort_index()
    return rows.take(~(repeated.to_numpy() & (ids != 0)))


def _ends(
    history: Table, by: str, rows: NDArray, times: NDArray, time: str | None
) -> tuple[str, str]:
    """Name a period's first and last row, file or time."""
    if by == "row":
        return f"rows {rows[0] + 1:,}", f"{rows[-1] + 1:,}"
    if by == "file":
        first, last = (history.files[n] for n in history.places[rows[[0, -1]], 0])
        return PurePath(first.origin).name, PurePath(last.origin).name
    if np.isnan(times).all():
        return "no time", "no time"
    dated = has_dates(history.frame[match_column(history.frame, time)])
    spell = date_text if dated else "{:.10g}".format
    return spell(np.nanmin(times)), spell(np.nanmax(times))


def _labels(job: Job, rows: Table) -> NDArray:
    return rows.frame[find_column(rows.frame, job.label, rows.origin)].to_numpy(object)


def _codes(labels: NDArray) -> NDArray:
    return encode_labels(labels).codes[0]


def _some(rows: NDArray, count: int | None, rng: np.random.Generator) -> NDArray:
    return np.sort(rng.permutation(rows)[:count])


def _require_at_least(name: str, count: int | None, least: int) -> None:
    if count is not None and count < least:
        raise InputError(f"{name} is {count}. Give at least {least}.")
