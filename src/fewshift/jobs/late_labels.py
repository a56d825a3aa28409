"""Applying `label_delay`, `label_time` and `default_label`: which labels are a fair sample today.

Labels that would overstate their class are held back, as if they had not come yet. What is left is
a fair sample at every age, so no later stage needs to know of delays.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.gate.evidence import has_dates
from fewshift.gate.lopsided import DAY
from fewshift.jobs.delivery import Tables
from fewshift.jobs.drafting import source_schema
from fewshift.jobs.job import Job, duration_text
from fewshift.tables.cells import class_key
from fewshift.tables.dates import date_text, parse_times
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import STANDS_FOR, sampling_weights

# --- How long each class's labels take to come, measured on rows of which some are still open.


# Labels that take longer than any row is old are forecast from this last share of the ages.
_TAIL = 0.25
# Among several classes, one with fewer dated labels has no delay of its own to hold the others to.
_FEWEST_LABELS = 5


@dataclass(frozen=True)
class Delays:
    """``arrived`` is the share of each class's labels (down) that have come by each of the ``ages``.

    The shares are of the labels that ever come. A class that was not measured has NaN.
    """

    ages: NDArray
    arrived: NDArray

    @classmethod
    def measure(
        cls, codes: NDArray, waits: NDArray, classes: int, rows: NDArray | None = None
    ) -> Self:
        """Estimate the curves by Aalen and Johansen's cumulative incidence of competing risks.

        ``waits`` is the delay of a row that has a label, and the age of one that is open (code −1).
        In a sample, each stands for so many ``rows``.
        """
        ages, step = np.unique(waits, return_inverse=True)
        rows = np.ones(len(waits)) if rows is None else rows
        waiting = np.cumsum(np.bincount(step, rows)[::-1])[::-1]
        events = np.stack([np.bincount(step, rows * (codes == code)) for code in range(classes)])
        hazards = events / waiting
        still_open = np.cumprod(1 - hazards.sum(axis=0))
        incidence = np.cumsum(hazards * np.append(1, still_open[:-1]), axis=1)
        ever = incidence[:, -1] + still_open[-1] * _yet_to_come(ages, hazards, events)
        counts = events.sum(axis=1)
        measured = counts >= (_FEWEST_LABELS if np.sum(counts >= _FEWEST_LABELS) > 1 else 1)
        return cls(ages, incidence / np.where(measured, ever, np.nan)[:, None])

    def at(self, ages: NDArray) -> NDArray:
        """Return the share of each class's labels that rows of these ages have."""
        before = np.where(np.isnan(self.arrived[:, :1]), np.nan, 0.0)
        return np.hstack([before, self.arrived])[:, np.searchsorted(self.ages, ages, "right")]

    def age_for(self, share: float) -> NDArray:
        """Return the age by which each class has this share of its labels; NaN if none is seen."""
        reached = self.arrived >= share
        return np.where(reached.any(axis=1), self.ages[reached.argmax(axis=1)], np.nan)


def _yet_to_come(ages: NDArray, hazards: NDArray, events: NDArray) -> NDArray:
    """Return the share of the rows still open at the greatest age that each class will get.

    Labels are taken to come for as long again, at the pace and in the mix of the last ages. Where
    they have stopped coming, the open rows will never have one, and count for no class.
    """
    tail = ages >= (1 - _TAIL) * ages[-1]
    mix = events[:, tail].sum(axis=1)
    return (1 - np.exp(-hazards[:, tail].sum() / _TAIL)) * mix / max(mix.sum(), 1)


# --- Applying `label_delay`, `label_time` and `default_label`: which labels are a fair sample today.
#
# Labels that would overstate their class are held back, as if they had not come yet. What is left is
# a fair sample at every age, so no later stage needs to know of delays.


# Rows are complete at the age at which every class has this share of its labels.
NEARLY_ALL = 0.95
# A `label_delay` by which a class has less than this share is too short.
_MOST = 0.8
# A default label is wrong for each label that is still to come, so it waits for more of them.
_BEFORE_DEFAULT = 0.99
# Where a class has less than this share of its labels, those few are unlike the rest of it.
_LEAST_ARRIVED = 0.1
# Up to this share of rows, dates in the future are slips or placeholders, and do not move today.
_STRAY = 0.01
# Numbers in this range are seconds since 1970: the years 1973 to 2286.
_UNIX_SECONDS = (1e8, 1e10)


@dataclass(frozen=True)
class FairLabels:
    """The ``labels`` that may be learned from and scored on, with None for every other row.

    Rows are ``complete`` when they are old enough that nearly all their labels have come.
    ``held_back`` counts the labels left out, and ``note`` says what was done.
    """

    labels: pd.Series
    complete: NDArray
    held_back: int = 0
    note: str | None = None


def has_label_keys(job: Job) -> bool:
    return any(key is not None for key in (job.label_delay, job.label_time, job.default_label))


def fair_labels(
    job: Job, rows: Table, today: float | None = None, *, replayed: bool = False
) -> FairLabels:
    """Apply a job's label keys to all its rows, whose late labels are joined.

    ``today`` is in seconds since 1970; by default it is the newest time in the rows. A label that
    is dated later waits, and in a day that is ``replayed`` its row is as if it had none.
    """
    name = match_column(rows.frame, job.label)
    cells: Any = (
        np.full(len(rows.frame), None) if name is None else rows.frame[name].to_numpy(object)
    )
    if not has_label_keys(job) or not len(cells):
        return FairLabels(pd.Series(cells, dtype=object), np.ones(len(cells), bool))
    times = row_times(job, rows)
    today = today_of(times) if today is None else today
    # A row without a time counts as the oldest, but its age cannot earn it a default label.
    ages = np.nan_to_num(today - times, nan=np.inf)
    labels = encode_labels(cells)
    given = codes = labels.codes[0]
    delay, kept, measured = job.label_delay, np.zeros(len(cells), bool), ""
    if job.label_time is not None and np.any(given >= 0):
        known = _label_times(job, rows, times, given >= 0)
        codes = np.where(known >= today + DAY, -1, given)
        given = codes if replayed else given
        delays = _measure(
            codes, known - times, ages, len(labels.classes), sampling_weights(rows.frame)
        )
        if delays is not None:
            share = NEARLY_ALL if job.default_label is None else _BEFORE_DEFAULT
            needed = delays.age_for(share)[~np.isnan(delays.arrived[:, 0])]
            delay = np.nan_to_num(needed, nan=np.inf).max() if delay is None else delay
            if job.default_label is None:
                kept = _draws(job, rows, times) < _fair_shares(delays, codes, ages)
            measured = _delays_in_words(delays, labels.classes)
            if np.nanmin(arrived := delays.at(np.array([delay]))) < _MOST:
                measured += (
                    f" After `label_delay`, one class has only {np.nanmin(arrived):.0%}: raise it."
                )
    elif delay is None and job.label_time is None:
        raise InputError(
            "`default_label` needs `label_delay`, the age at which a row without a label takes "
            "it, or `label_time`, from which that age is measured."
        )
    complete = ages >= (np.inf if delay is None else delay)
    kept = (kept | complete) & (codes >= 0)
    fair = cells.copy()
    fair[~kept] = None
    sentences = [measured] if measured else []
    if held_back := int(np.sum((given >= 0) & ~kept)):
        sentences.append(
            f"As of {date_text(today)}, {counted(held_back, 'label')} of young rows wait until they "
            "are a fair sample."
        )
    if job.default_label is not None:
        silent = complete & (given < 0) & np.isfinite(ages)
        fair[silent] = _like(job.default_label, labels.classes)
        sentences.append(
            f"With no label after {days_text(delay or 0)}, {counted(int(silent.sum()), 'row')} "
            f"count as {quoted(job.default_label)}."
        )
    return FairLabels(
        pd.Series(fair, dtype=object), complete, held_back, " ".join(sentences) or None
    )


def with_fair_labels(job: Job, tables: Tables) -> Tables:
    """Leave only fair labels in a run's source and target."""
    if not has_label_keys(job):
        return tables
    columns = (job.label, job.id, job.time, job.label_time, STANDS_FOR)
    rows = combine([_narrowed(table, columns) for table in tables.sides], tables.source.origin)
    fair, older = fair_labels(job, rows), len(tables.source.frame)
    if fair.labels[:older].isna().all():
        _refuse_too_young(job, rows, older, fair)
    parts = fair.labels[:older], fair.labels[older:]
    source, *target = (
        relabelled(t, job.label, p) for t, p in zip(tables.sides, parts, strict=False)
    )
    return replace(
        tables,
        source=source,
        target=target[0] if target else None,
        notes=(*tables.notes, *filter(None, [fair.note])),
        held_back=fair.held_back,
    )


def relabelled(table: Table, label: str, labels: pd.Series) -> Table:
    """Return a table with other labels, in the same order."""
    frame = table.frame.copy(deep=False)
    frame[match_column(frame, label) or label] = labels.set_axis(frame.index)
    return replace(table, frame=frame)


def row_times(job: Job, rows: Table) -> NDArray:
    """Return the rows' dates in seconds since 1970, which a job's durations need."""
    name = find_column(rows.frame, str(job.time), rows.origin)
    times = parse_times(rows.frame[name], rows.locate)
    known = times[~np.isnan(times)]
    is_unix = len(known) and _UNIX_SECONDS[0] < np.median(known) < _UNIX_SECONDS[1]
    if not len(known) or not (is_unix or has_dates(rows.frame, name)):
        found = f"numbers such as {known[0]:.10g}" if len(known) else "no value"
        raise InputError(
            f"The time column {quoted(name)} of {rows.origin} has {found}. The keys label_delay, "
            "label_time, default_label and target_window need dates, such as 2024-01-31."
        )
    return times


def today_of(times: NDArray) -> float:
    """Return the newest time, but for a few that lie in the future."""
    known = times[np.isfinite(times)]
    future = known > time.time() + DAY
    return float(known[~future].max() if future.mean() <= _STRAY else known.max())


def days_text(seconds: float) -> str:
    """Spell a measured time in whole days, or in hours if it is under two."""
    if seconds < 2 * DAY:
        return counted(round(seconds / 3600), "hour")
    return counted(round(seconds / DAY), "day") if np.isfinite(seconds) else "any age seen"


def _narrowed(table: Table, names: tuple[str | None, ...]) -> Table:
    found = dict.fromkeys(match_column(table.frame, name) for name in names)
    return replace(table, frame=table.frame[[name for name in found if name is not None]])


def _label_times(job: Job, rows: Table, times: NDArray, labelled: NDArray) -> NDArray:
    name = match_column(rows.frame, job.label_time)
    if name is None:
        raise InputError(
            f"`label_time` names the column {quoted(job.label_time)}, which is neither in "
            f"{rows.origin} nor in the job's `labels`. If those are a query, select it too."
        )
    known = np.where(labelled, parse_times(rows.frame[name], rows.locate), np.nan)
    if np.isnan(known).all():
        raise InputError(f"No label has a date in {quoted(name)}, the job's `label_time`.")
    # A label dated by its day alone may seem to come before a row of that day.
    if (early := known <= times - DAY).any():
        first = int(early.argmax())
        raise InputError(
            f"The label of {rows.locate(first)} is dated {date_text(known[first])} in "
            f"{quoted(name)}, before the row itself, {date_text(times[first])}; "
            f"{counted(int(early.sum()), 'label')} in all. Check that `label_time` is when the label "
            "became known, and that the labels are joined to the right rows."
        )
    return known


def _measure(
    codes: NDArray, delays: NDArray, ages: NDArray, classes: int, weights: NDArray | None
) -> Delays | None:
    waits = np.where(codes >= 0, delays.clip(0, ages), ages)
    dated = np.isfinite(waits) & (ages >= 0)
    if not np.any(codes[dated] >= 0):
        return None
    return Delays.measure(
        codes[dated], waits[dated], classes, None if weights is None else weights[dated]
    )


def _fair_shares(delays: Delays, codes: NDArray, ages: NDArray) -> NDArray:
    """Return the chance to keep each label, so that every class has the slowest one's share."""
    arrived = delays.at(ages)
    slowest, own = np.nanmin(arrived, axis=0), arrived[codes, np.arange(len(codes))]
    shares = np.where(own > 0, slowest / np.where(own > 0, own, 1), 1)
    return np.where(slowest >= _LEAST_ARRIVED, shares, 0)


def _draws(job: Job, rows: Table, times: NDArray) -> NDArray:
    """Give each row a number from 0 to 1 that it has in every run, so that a kept label stays."""
    if (name := match_column(rows.frame, job.id)) is not None:
        keys = pd.DataFrame({"id": fingerprint_values(rows.frame[name])})
    else:
        keys = pd.DataFrame({"time": times, "turn": pd.Series(times).groupby(times).cumcount()})
    return pd.util.hash_pandas_object(keys, index=False).to_numpy() / 2.0**64


def _delays_in_words(delays: Delays, classes: tuple[Any, ...]) -> str:
    halves = np.nan_to_num(delays.age_for(0.5), nan=np.inf)
    codes = np.flatnonzero(~np.isnan(delays.arrived[:, 0]))
    ends = dict.fromkeys(codes[np.argsort(halves[codes], kind="stable")][[0, -1]])
    clauses = (f"{days_text(halves[code])} for {quoted(classes[code])}" for code in ends)
    return f"Half of the labels come within {' and '.join(clauses)}."


def _like(default: str, classes: tuple[Any, ...]) -> Any:
    """Spell the default label, which a job keeps as text, as the other labels are spelled."""
    others = {bool: (False, True), int: (), float: ()}
    kind = type(classes[0]) if classes else str
    for label in (*classes, *others.get(kind, ())):
        if class_key(label) == class_key(default):
            return label
    return kind(default) if kind in (int, float) and default.lstrip("-").isdecimal() else default


def _refuse_too_young(job: Job, rows: Table, older: int, fair: FairLabels) -> None:
    if not fair.held_back and job.default_label is None:
        return  # there is no label at all, as encoding will say
    times = row_times(job, rows)
    oldest = days_text(today_of(times) - np.nanmin(times[:older], initial=np.inf))
    if job.label_delay is None:
        raise InputError(
            f"No row of the source is old enough for its label to be a fair sample: the oldest is "
            f"{oldest} old. {fair.note} Add older rows."
        )
    remedy = "" if job.label_time else ", or give `label_time` so that younger labels can be used"
    raise InputError(
        f"`label_delay` is {duration_text(job.label_delay)}, and no labelled row of the source is "
        f"that old: the oldest row is {oldest} older than the newest. Add older rows, shorten the "
        f"delay{remedy}."
    )


# --- Joining labels that arrive in another file to the rows they belong to.


WEIGHT = "selection_weight"


def label_rows(job: Job, rows: Table, labels: Table | None) -> FairLabels:
    """Join late labels to all of a job's rows, and apply its label keys."""
    tables = Tables(rows, labels=labels and named_labels(job, labels))
    return fair_labels(job, join_labels(tables, job.roles, job.label_time).source)


def named_labels(job: Job, labels: Table) -> Table:
    """Give a list of positives alone, such as chargebacks, the label column that it may lack."""
    if job.default_label is None or match_column(labels.frame, job.label):
        return labels
    if job.positive is None:
        raise InputError(
            f"{labels.origin} has no column {job.label!r}. If it lists the rows of one class, name "
            "that class as `positive`."
        )
    positive = int(job.positive) if job.positive.isdecimal() else job.positive
    return relabelled(labels, job.label, pd.Series([positive] * len(labels.frame)))


def join_labels(tables: Tables, roles: Roles, dates: str | None = None) -> Tables:
    """Give the source's and the target's rows their late labels, and those labels' ``dates``.

    Rows are found by their id. Without one, a file of labels must repeat the rows' values, as
    `fewshift suggest` writes them.
    """
    if (late := tables.labels) is None:
        return tables
    sides = tables.sides[::-1]  # the target's rows come first
    if roles.id is not None:
        ids = (t.frame[find_column(t.frame, roles.id, t.origin)] for t in (late, *sides))
        late_keys, *keys = map(fingerprint_values, ids)
        return _join(tables, late, roles, late_keys, keys, dates)
    try:
        schema = source_schema(tables.source, roles)
        keys = [schema.fingerprints(table.frame) for table in sides]
    except InputError:  # the rows themselves are faulty, as their check or their encoding will say
        return tables
    try:
        late_keys = schema.fingerprints(late.frame)
    except InputError as error:
        raise InputError(
            f"The labels in {late.origin} cannot be matched to rows. Give the job an id "
            f"column, or keep every column in the file of labels. {error}"
        ) from None
    return _join(tables, late, roles, late_keys, keys, dates)


def _join(
    tables: Tables,
    late: Table,
    roles: Roles,
    late_keys: NDArray,
    keys: list[NDArray],
    dates: str | None,
) -> Tables:
    label, sides = str(roles.label), tables.sides[::-1]
    given = late.frame[find_column(late.frame, label, late.origin)]
    columns = [table.frame.get(match_column(table.frame, label)) for table in sides]
    given_codes, *own_codes = encode_labels(given, *columns).codes
    labels = pd.DataFrame({"key": late_keys, "new": given_codes}).reset_index(names="line")
    labels = labels[(labels["new"] >= 0) & (labels["key"] != 0)]
    rows = pd.concat(
        pd.DataFrame({"key": keys[side], "side": side, "old": codes if len(codes) else -1})
        for side, codes in enumerate(own_codes)
    ).reset_index(names="row")
    rows = rows[rows["key"].isin(labels["key"])]
    # Only a key that names one row can correct a label. Otherwise it fills the gaps.
    shared = rows["key"].duplicated(keep=False)
    alone, gaps = rows[~shared], rows[shared & (rows["old"] < 0)]
    latest = labels.drop_duplicates("key", keep="last")
    if roles.id is None:
        # Equal values are not one row, so each label goes to one of them.
        ours, theirs = (part.assign(turn=part.groupby("key").cumcount()) for part in (gaps, labels))
        pairs = pd.concat([alone.merge(latest), ours.merge(theirs)])
    else:
        _refuse_ambiguous(gaps, sides, roles, late)
        pairs = pd.concat([alone, gaps]).merge(latest)
    joined = []
    for side, table in enumerate(sides):
        frame, found = table.frame.copy(deep=False), pairs[pairs["side"] == side]
        for name in filter(None, (label, WEIGHT, dates)):
            if len(found) and (column := match_column(late.frame, name)) is not None:
                _fill(frame, name, found["row"].to_numpy(), late.frame[column].iloc[found["line"]])
        joined.append(replace(table, frame=frame))
    notes = []
    if not np.any(given_codes >= 0):
        notes.append(f"{late.origin} has no label in its column {label!r}. Was it saved?")
    if strays := labels["line"][~labels["key"].isin(rows["key"])].tolist():
        notes.append(
            f"No row was found for {counted(len(strays), 'label')}, the first in "
            f"{late.locate(strays[0])}."
        )
    if corrected := int(((pairs["old"] >= 0) & (pairs["old"] != pairs["new"])).sum()):
        notes.append(f"{late.origin} replaces the label of {counted(corrected, 'row')}.")
    target = joined[0] if len(joined) > 1 else None
    return replace(tables, source=joined[-1], target=target, notes=(*tables.notes, *notes))


def _refuse_ambiguous(gaps: pd.DataFrame, sides: list[Table], roles: Roles, late: Table) -> None:
    """Refuse unlabelled rows that share an id, unless they are copies from overlapping exports."""
    twins = gaps[gaps["key"].duplicated(keep=False)]
    if twins.empty:
        return
    cells = combine([table.take(twins["row"][twins["side"] == i]) for i, table in enumerate(sides)])
    values = cells.frame.drop(
        columns=[match_column(cells.frame, name) for name in (roles.label, roles.id)],
        errors="ignore",
    )
    keys = twins["key"].to_numpy()
    different = pd.Series(keys).duplicated() & ~values.set_index(keys).reset_index().duplicated()
    if different.any():
        second = int(different.argmax())
        first = int(np.argmax(keys == keys[second]))
        raise InputError(
            f"A label in {late.origin} fits two rows with the same {roles.id!r}: "
            f"{cells.locate(first)} and {cells.locate(second)}. The id must name one row across all "
            "files; a column that several rows share is a `group`."
        )


def _fill(frame: pd.DataFrame, name: str, rows: NDArray, values: pd.Series) -> None:
    own = match_column(frame, name)
    cells = np.full(len(frame), None) if own is None else frame[own].to_numpy(object, copy=True)
    cells[rows] = values.to_numpy(object)
    frame[name if own is None else own] = pd.Series(cells, frame.index, object)
