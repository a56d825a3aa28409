"""A job's rows so far, cut into periods by their time or their file."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import Roles, date_text, find_column, fingerprint_values, parse_times
from fewshift.errors import InputError
from fewshift.gate import has_dates
from fewshift.intake import Tables, join_labels, named_labels, training_roles
from fewshift.jobs.job import Job
from fewshift.readers import Location, Table, combine, list_files, read_table
from fewshift.wording import counted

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
