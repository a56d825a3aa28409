"""The tables that a job would have had at the end of each period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import counted
from fewshift.gate.evidence import has_dates
from fewshift.jobs.delivery import Tables
from fewshift.jobs.drafting import training_roles
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import (
    fair_labels,
    has_label_keys,
    join_labels,
    named_labels,
    relabelled,
)
from fewshift.tables.dates import date_text, parse_times
from fewshift.tables.files import list_files
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.read import Location, read_table
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.table import Table, combine

# --- A job's rows so far, cut into periods by their time or their file.


_USUAL_PERIODS = 10
# One to start from, one to retrain on, and one to score.
FEWEST_PERIODS = 3


@dataclass(frozen=True)
class Period:
    """A stretch of history: its rows with the labels that they have by now, and a name for it."""

    name: str
    rows: Table


def read_history(job: Job, contract: Path) -> tuple[Tables, Roles]:
    """Read all of a job's rows as one source, with their late labels. Nothing is written."""

    def read(location: Location | None, *, may_be_empty: bool = False) -> Table | None:
        if location is None:
            return None
        if may_be_empty and isinstance(location, str) and not list_files(location):
            return None
        return read_table(location, job.read, job.roles)

    parts = [
        read(job.source),
        read(job.target),
        read(job.watch, may_be_empty=job.source is not None),
    ]
    whole = combine([part for part in parts if part is not None])
    if contract.exists():
        roles = training_roles(job, contract, whole)
    else:
        roles = job.roles if job.labels else job.roles.resolve(whole.frame, whole.origin)
    labels = read(job.labels, may_be_empty=True)
    tables = Tables(
        whole, None, labels and named_labels(job, labels), read(job.pool), read(job.transfer)
    )
    tables = join_labels(tables, roles, job.label_time)
    find_column(tables.source.frame, job.label, whole.origin)
    roles = replace(roles, ignore=(*roles.ignore, *filter(None, [job.label_time])))
    return replace(_without_copies(tables, roles), labels=None), roles


def _without_copies(tables: Tables, roles: Roles) -> Tables:
    """Keep one copy of a row that stands in several exports, a labelled one if there is any."""
    whole = tables.source
    if roles.id is None or len(whole.files) < 2 or whole.places is None:
        return tables
    ids = fingerprint_values(whole.frame[find_column(whole.frame, roles.id, whole.origin)])
    label = find_column(whole.frame, str(roles.label), whole.origin)
    order = np.argsort(whole.frame[label].isna().to_numpy(), kind="stable")
    # An export that numbers its rows anew repeats ids but not values.
    cells = pd.util.hash_pandas_object(whole.frame.drop(columns=label), index=False).to_numpy()
    repeated = pd.DataFrame({"id": ids, "cells": cells}).iloc[order].duplicated().sort_index()
    return replace(tables, source=whole.take(~(repeated.to_numpy() & (ids != 0))))


def cut_into_periods(
    history: Table, roles: Roles, count: int | None = None, by: str | None = None
) -> tuple[list[Period], str]:
    """Cut rows into ``count`` periods, and say whether that was by "time", "file" or "row".

    Rows of one time, or of one file, stay together, so there may be fewer periods.
    """
    files = np.zeros(len(history.frame), int) if history.places is None else history.places[:, 0]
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
        before = np.arange(len(sizes)) if by == "file" else np.cumsum(sizes) - sizes
        step = (before * count // (len(sizes) if by == "file" else len(files)))[step]
    members = [np.flatnonzero(step == number) for number in np.unique(step)]
    if len(members) < FEWEST_PERIODS:
        raise InputError(
            f"By {by}, the job's rows make only {counted(len(members), 'period')}. A backtest "
            f"needs {FEWEST_PERIODS}: one to start from, one to retrain on, and one to score."
        )
    periods = [
        Period(_name(history, by, rows, times[rows], roles.time), history.take(rows))
        for rows in members
    ]
    return periods, by


def _name(history: Table, by: str, rows: NDArray, times: NDArray, time: str | None) -> str:
    if by == "row":
        return f"rows {rows[0] + 1:,} to {rows[-1] + 1:,}"
    if by == "file":
        assert history.places is not None
        ends = [PurePath(history.files[n].origin).name for n in history.places[rows[[0, -1]], 0]]
    elif np.isnan(times).all():
        return "no time"
    else:
        span = np.nanmin(times), np.nanmax(times)
        ends = [date_text(end) if has_dates(history.frame, time) else f"{end:.10g}" for end in span]
    return " to ".join(dict.fromkeys(ends))


# --- The tables that a job would have had at the end of each period.


# Late labels give a first version once two classes have this many.
_FEWEST_TO_START = 10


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


@dataclass(frozen=True)
class Round:
    """One run of the job, at the end of the period ``number``. The first, 0, has no target."""

    number: int
    source: Table
    target: Table | None


def rounds_of(periods: Sequence[Period], job: Job, budget: LabelBudget) -> Iterator[Round]:
    """Yield a round for each period but the last, which is only scored.

    A period is the target once. Its labelled rows join the source as soon as both it is over and
    their labels have come, and are a fair sample by the job's label keys.
    """
    rng, seen, chosen = np.random.default_rng(job.seed), list[Table](), list[NDArray]()
    for number, (period, final) in enumerate(
        zip(periods[:-1], settled(periods, job), strict=False)
    ):
        drawn = _some(np.arange(len(period.rows.frame)), budget.rows, rng)
        seen.append(period.rows.take(drawn))
        known = np.flatnonzero(
            _codes(final.frame[match_column(final.frame, job.label)].iloc[drawn]) >= 0
        )
        limited = number > 0 and budget.labels is not None
        picked = _some(known, budget.labels, rng) if number else known
        chosen.append(np.isin(np.arange(len(drawn)), picked) | (not limited))
        rows, of = combine(seen), np.repeat(np.arange(number + 1), [len(mask) for mask in chosen])
        come = np.concatenate(chosen) & (of <= max(number - budget.delay, 0))
        labels = fair_labels(job, rows, replayed=True).labels.where(come)
        rows, older = relabelled(rows, job.label, labels), of < max(number, 1)
        source = rows.take(older & (_codes(labels) >= 0))
        if not len(source.frame):
            raise InputError(f"The first period, {period.name}, has no label to start from.")
        yield Round(number, source, rows.take(~older) if number else None)


def settled(periods: Sequence[Period], job: Job) -> list[Table]:
    """Return each period's rows with the labels that are a fair sample today, to score models on."""
    labels = fair_labels(job, combine([period.rows for period in periods])).labels
    ends = np.cumsum([len(period.rows.frame) for period in periods])
    return [
        relabelled(period.rows, job.label, labels[end - len(period.rows.frame) : end])
        for period, end in zip(periods, ends, strict=True)
    ]


def from_first_labels(periods: Sequence[Period], job: Job) -> Sequence[Period]:
    """Join the first periods, until enough late labels had come by their end to train on."""
    if not has_label_keys(job):
        return periods
    for count in range(1, len(periods) - FEWEST_PERIODS + 2):
        rows = combine([period.rows for period in periods[:count]])
        codes = _codes(fair_labels(job, rows, replayed=True).labels)
        if np.sum(np.bincount(codes[codes >= 0]) >= _FEWEST_TO_START) >= 2:
            ends = periods[0].name.split(" to ")[0], periods[count - 1].name.split(" to ")[-1]
            return [Period(" to ".join(dict.fromkeys(ends)), rows), *periods[count:]]
    raise InputError(
        f"The labels come too late for a backtest: by the end of {periods[-FEWEST_PERIODS].name}, "
        f"no two classes had {_FEWEST_TO_START} that were a fair sample. Add older rows."
    )


def _codes(labels: pd.Series) -> NDArray:
    return encode_labels(labels).codes[0]


def _some(rows: NDArray, count: int | None, rng: np.random.Generator) -> NDArray:
    return np.sort(rng.permutation(rows)[:count])
