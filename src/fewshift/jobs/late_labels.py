"""Labels that come late: joining them to their rows, and weighting them into a fair sample.

A label counts by the inverse of the share of its class that has come at its row's age. Where that
is unknown or tiny it is held back, as if it had not come. No later stage needs to know of delays.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, quoted
from fewshift.jobs.job import Job, duration_text
from fewshift.tables.dates import DAY, date_text, has_dates, parse_times
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import AT_HAND, SUGGESTED, Roles, find_column, match_column
from fewshift.tables.row_ids import match_ids, plain_ids
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import at_hand, sampling_weights

# Rows are complete at the age at which every class has this share of its labels.
_COMPLETE = 0.95
# A default label is wrong for each label that is still to come, so it waits for more of them.
_BEFORE_DEFAULT = 0.99
# A `label_delay` by which a class has less than this share is too short.
_TOO_FEW = 0.8
# Where a class has less than this share of its labels, those few are unlike the rest of it.
_LEAST_ARRIVED = 0.1
# Labels that take longer than any row is old are forecast from this last share of the ages.
_TAIL = 0.25
# Among several classes, one with fewer dated labels has no delay of its own to hold the others to.
_FEWEST_LABELS = 5
# Up to this share of rows, dates in the future are slips or placeholders, and do not move today.
_MISDATED = 0.01
# So is a label's date that lies this long after all but a few of the others.
_STRAY_SECONDS = 30 * DAY
# A date without a time of day is taken as midnight in UTC. That day ends this much later in the west.
_LATEST_END_OF_DAY = 1.5 * DAY
# With this share of labels that find no row, their ids are not those of the rows.
_ALMOST_ALL = 0.9
# Numbers in this range are seconds since 1970: the years 1973 to 2286.
_UNIX_SECONDS = (1e8, 1e10)


@dataclass(frozen=True)
class FairLabels:
    """The ``labels`` that may be learned from and scored on, with None for every other row.

    Rows are ``complete`` when they are old enough that nearly all their labels have come.
    ``weights`` are 1 for those, and less for the younger labels of a class that comes sooner than
    the others. ``held_back`` counts the labels left out, and ``note`` says what was done.
    """

    labels: NDArray
    weights: NDArray
    complete: NDArray
    held_back: int
    note: Finding | None


def join_labels(
    sides: Sequence[Table],
    late: Table,
    roles: Roles,
    schema: Schema | None,
    extra: Sequence[str],
    dated_by: str | None = None,
) -> tuple[list[Table], list[Finding]]:
    """Give the rows of some tables their ``late`` labels, with weights and any ``extra`` columns.

    Rows are found by their id. Without one, a file of labels must repeat the values of the
    ``schema``'s columns, as `fewshift suggest` writes them. Of two labels for one row, the later in
    the column ``dated_by`` counts, and else the last.
    """
    sides, label = sides[::-1], str(roles.label)  # among equal rows, the newest table's come first
    if (keys := _join_keys(late, sides, roles, schema)) is None:
        return list(sides[::-1]), []
    given = late.frame[find_column(late.frame, label, late.origin)]
    own = [table.frame.get(match_column(table.frame, label)) for table in sides]
    given_codes, *own_codes = encode_labels(given, *own).codes
    labels = pd.DataFrame({"key": keys[0], "new": given_codes, "new_at": dates_in(late, dated_by)})
    labels = labels[(labels["new"] >= 0) & (labels["key"] != 0)].reset_index(names="line")
    rows = pd.concat(
        pd.DataFrame(
            {"key": keys[1 + side], "side": side, "old": codes if len(codes) else -1}
            | {"old_at": dates_in(sides[side], dated_by)}
        )
        for side, codes in enumerate(own_codes)
    ).reset_index(names="row")
    open_rows = int(np.sum(rows["old"] < 0))
    rows = rows[rows["key"].isin(labels["key"])]

    # Only a key that names one row can correct a label. Otherwise it fills the gaps.
    shared = rows["key"].duplicated(keep=False)
    alone, gaps = rows[~shared], rows[shared & (rows["old"] < 0)]
    latest = labels.sort_values("new_at", kind="stable", na_position="first")
    latest = latest.drop_duplicates("key", keep="last")
    if roles.id is None:
        # Equal values are not one row, so each label goes to one of them.
        in_turn = (part.assign(turn=part.groupby("key").cumcount()) for part in (gaps, labels))
        pairs = pd.concat([alone.merge(latest), pd.merge(*in_turn)])
    else:
        _refuse_ambiguous(gaps, sides, roles, late)
        pairs = pd.concat([alone, gaps]).merge(latest)
    pairs = pairs[(pairs["old"] < 0) | ~(pairs["old_at"] > pairs["new_at"])]
    joined = [
        _filled(table, late, pairs[pairs["side"] == side], (label, SUGGESTED, *extra))
        for side, table in enumerate(sides)
    ]

    notes = []
    if not np.any(given_codes >= 0):
        text = f"{late.origin} has no label in its column {label!r}. Was it saved?"
        notes.append(Finding("no_late_labels", text, columns=(label,), file=late.origin))
    if unmatched := labels["line"][~labels["key"].isin(rows["key"])].tolist():
        count, first = len(unmatched), late.locate(unmatched[0])
        text = f"No row was found for {counted(count, 'label')}, the first in {first}."
        found = Finding("unmatched_labels", text, file=late.origin, rows=count)
        # Labels may reach further back than the rows do, but then most rows still get theirs.
        if count >= _ALMOST_ALL * len(labels) and 2 * len(pairs) < open_rows:
            text += f" That leaves {len(labels) - count:,} to learn from and to test on."
            key = "the same values" if roles.id is None else f"{quoted(roles.id)} alike"
            advice = f"Check that the labels and the rows spell {key}, and cover the same days."
            found = replace(found, text=text, severity="alert", advice=advice)
        notes.append(found)
    if count := int(((pairs["old"] >= 0) & (pairs["old"] != pairs["new"])).sum()):
        text = f"{late.origin} replaces the label of {counted(count, 'row')}."
        notes.append(Finding("replaced_labels", text, file=late.origin, rows=count))
    return joined[::-1], notes


def fair_labels(job: Job, rows: Table, *, replayed: bool = False) -> FairLabels:
    """Apply a job's label keys to its rows, whose late labels are joined.

    Today is the newest date of a row or a label. In a day that is ``replayed`` it is the newest
    row's, and a label that is dated later does not exist yet.
    """
    name = match_column(rows.frame, job.label)
    cells = np.full(len(rows.frame), None) if name is None else rows.frame[name].to_numpy(object)
    if not job.has_label_keys:
        return FairLabels(cells, np.ones(len(cells)), np.ones(len(cells), bool), 0, None)
    times = row_times(job, rows)
    if job.label_delay is None and job.label_time is None:
        raise InputError(
            "`default_label` needs `label_delay`, the age at which a row without a label takes "
            "it, or `label_time`, from which that age is measured."
        )
    today, labels = today_of(times), encode_labels(cells)
    codes, given = labels.codes[0], labels.codes[0] >= 0
    known = np.full(len(cells), np.nan)
    if job.label_time is not None and given.any():
        known = _label_times(job, rows, times, given)
        if replayed:
            given &= ~(known >= (today // DAY + 1) * DAY)
            codes = np.where(given, codes, -1)
        else:
            # A date in the future is a plan or a placeholder, unless the rows' own lie there too.
            codes = np.where((known > time.time() + DAY) & (today < time.time() + DAY), -1, codes)
            today = max(today, _newest_label(known[codes >= 0]))
    # A row without a time counts as the oldest, but its age cannot earn it a default label.
    ages = np.nan_to_num(today - times, nan=np.inf)
    delay, weights, sentences = job.label_delay, np.zeros(len(cells)), []
    if delays := _Delays.measure(rows, codes, known - times, ages, len(labels.classes)):
        if delay is None:
            share = _COMPLETE if job.default_label is None else _BEFORE_DEFAULT
            delay = max(delays.ages_with(share).values())
        if job.default_label is None:
            weights = delays.weights(codes, ages)
        sentences.append(delays.describe(labels.classes, delay))

    complete = ages >= (np.inf if delay is None else delay)
    weights[complete] = 1
    kept = (weights > 0) & (codes >= 0)
    fair = np.where(kept, cells, np.array(None))
    if held_back := int(np.sum(given & ~kept)):
        sentences.append(
            f"As of {date_text(today)}, {counted(held_back, 'label')} of young rows wait until they "
            "are a fair sample."
        )
    if job.default_label is not None:
        defaulted = complete & ~given & np.isfinite(ages)
        fair[defaulted] = _spelled_like(job.default_label, labels.classes)
        sentences.append(
            f"With no label after {_days_text(delay or 0)}, {counted(int(defaulted.sum()), 'row')} "
            f"count as {quoted(job.default_label)}."
        )
    note = Finding("late_labels", " ".join(sentences), columns=(job.label,), rows=held_back)
    return FairLabels(
        fair, np.where(kept, weights, 1), complete, held_back, note if sentences else None
    )


def require_fair_source(job: Job, rows: Table, count: int, fair: FairLabels) -> None:
    """Refuse label keys that leave no label in the source, which is the first ``count`` rows."""
    if pd.notna(fair.labels[:count]).any():
        return
    if not fair.held_back and job.default_label is None:
        return  # there is no label at all, as encoding will say
    times = row_times(job, rows)
    oldest = _days_text(today_of(times) - np.nanmin(times[:count], initial=np.inf))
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


def with_label_column(job: Job, labels: Table) -> Table:
    """Give a list of positives alone, such as chargebacks, the label column that it may lack."""
    if job.default_label is None or match_column(labels.frame, job.label):
        return labels
    if job.positive is None:
        raise InputError(
            f"{labels.origin} has no column {job.label!r}. If it lists the rows of one class, name "
            "that class as `positive`."
        )
    positive = int(job.positive) if job.positive.isdecimal() else job.positive
    return replace(labels, frame=labels.frame.assign(**{job.label: positive}))


def relabelled(
    tables: Sequence[Table], label: str, labels: NDArray, weights: NDArray
) -> list[Table]:
    """Give the rows of some tables other labels, in order, and one more factor in their weights."""
    found, start = [], 0
    for table in tables:
        frame, own = table.frame.copy(deep=False), slice(start, start := start + len(table.frame))
        frame[match_column(frame, label) or label] = pd.Series(labels[own], frame.index, object)
        if np.any(weights != 1):
            frame[AT_HAND] = weights[own] * at_hand(frame)
        found.append(replace(table, frame=frame))
    return found


def is_dated(job: Job, rows: Table) -> bool:
    """Say whether a table has the job's time column, with dates in it."""
    name = match_column(rows.frame, job.time)
    return name is not None and has_dates(rows.frame[name])


def row_times(job: Job, rows: Table) -> NDArray:
    """Return the rows' dates in seconds since 1970, which a job's durations need."""
    name = find_column(rows.frame, str(job.time), rows.origin)
    times = parse_times(rows.frame[name], rows.locate)
    known = times[~np.isnan(times)]
    is_unix = len(known) and _UNIX_SECONDS[0] < np.median(known) < _UNIX_SECONDS[1]
    if not len(known) or not (is_unix or has_dates(rows.frame[name])):
        found = f"numbers such as {known[0]:.10g}" if len(known) else "no value"
        raise InputError(
            f"The time column {quoted(name)} of {rows.origin} has {found}. The keys label_delay, "
            "label_time, default_label and target_window need dates, such as 2024-01-31."
        )
    return times


def stands_for(rows: Table) -> NDArray:
    """Return how many rows each one stands for, which is 1 unless the table is a sample."""
    weights = sampling_weights(rows.frame)
    return np.ones(len(rows.frame)) if weights is None else weights


def dates_in(table: Table, name: str | None) -> NDArray:
    """Return the times in a column, with NaN for a gap or if the table has no such column."""
    if (own := match_column(table.frame, name)) is None:
        return np.full(len(table.frame), np.nan)
    return parse_times(table.frame[own], table.locate)


def today_of(times: NDArray) -> float:
    """Return the newest time, but for a few that lie in the future."""
    known = times[np.isfinite(times)]
    future = known > time.time() + DAY
    return float(known[~future].max() if future.mean() <= _MISDATED else known.max())


@dataclass(frozen=True)
class _Delays:
    """``arrived`` is the share of each class's labels (down) that have come by each of the ``ages``.

    The shares are of the labels that ever come. A class that was not measured has NaN.
    """

    ages: NDArray
    arrived: NDArray

    @classmethod
    def measure(
        cls, rows: Table, codes: NDArray, delays: NDArray, row_ages: NDArray, classes: int
    ) -> Self | None:
        """Estimate the curves by Aalen and Johansen's cumulative incidence of competing risks.

        A row that has a label has waited for its delay, and one that is open (code −1) for its age.
        None if no label has a delay.
        """
        waits = np.where(codes >= 0, delays.clip(0, row_ages), row_ages)
        dated = np.isfinite(waits) & (row_ages >= 0)
        codes, weights = codes[dated], stands_for(rows)[dated]
        if not np.any(codes >= 0):
            return None
        ages, step = np.unique(waits[dated], return_inverse=True)
        waiting = np.cumsum(np.bincount(step, weights)[::-1])[::-1]
        events = np.stack([np.bincount(step, weights * (codes == c)) for c in range(classes)])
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

    def ages_with(self, share: float) -> dict[int, float]:
        """Return, for each measured class, the age by which it has this share of its labels."""
        reached = self.arrived >= share
        ages = np.where(reached.any(axis=1), self.ages[reached.argmax(axis=1)], np.inf)
        return {int(code): ages[code] for code in np.flatnonzero(~np.isnan(self.arrived[:, 0]))}

    def weights(self, codes: NDArray, ages: NDArray) -> NDArray:
        """Return the inverse of each label's chance to have come, in units of the slowest class's.

        The unit keeps an age with few labels from counting as much as one that has them all.
        """
        arrived = self.at(ages)
        slowest, own = np.nanmin(arrived, axis=0), arrived[codes, np.arange(len(codes))]
        shares = np.where(own > 0, slowest / np.where(own > 0, own, 1), 1)
        return np.where(slowest >= _LEAST_ARRIVED, shares, 0)

    def describe(self, classes: Sequence[Any], delay: float) -> str:
        """Give the fastest and the slowest class's median, and say if ``delay`` is too short."""
        medians = self.ages_with(0.5)
        by_speed = sorted(medians, key=medians.__getitem__)
        ends = dict.fromkeys((by_speed[0], by_speed[-1]))
        clauses = (f"{_days_text(medians[code])} for {quoted(classes[code])}" for code in ends)
        text = f"Half of the labels come within {' and '.join(clauses)}."
        if (least := np.nanmin(self.at(np.array([delay])))) < _TOO_FEW:
            text += f" After `label_delay`, one class has only {least:.0%}: raise it."
        return text


def _yet_to_come(ages: NDArray, hazards: NDArray, events: NDArray) -> NDArray:
    """Return the share of the rows still open at the greatest age that each class will get.

    Labels are taken to come for as long again, at the pace and in the mix of the last ages. Where
    they have stopped coming, the open rows will never have one, and count for no class.
    """
    tail = ages >= (1 - _TAIL) * ages[-1]
    mix = events[:, tail].sum(axis=1)
    return (1 - np.exp(-hazards[:, tail].sum() / _TAIL)) * mix / max(mix.sum(), 1)


def _label_times(job: Job, rows: Table, times: NDArray, labelled: NDArray) -> NDArray:
    name = match_column(rows.frame, job.label_time)
    if name is None:
        raise InputError(
            f"`label_time` names the column {quoted(job.label_time)}, which is neither in "
            f"{rows.origin} nor in the job's `labels`. If those are a query, select it too."
        )
    known = np.where(labelled, dates_in(rows, name), np.nan)
    if np.isnan(known).all():
        raise InputError(f"No label has a date in {quoted(name)}, the job's `label_time`.")
    # A label dated by its day alone may seem to come before a row of that day.
    slack = _LATEST_END_OF_DAY if np.any(times % DAY > 0) else DAY
    if (early := known <= times - slack).any():
        first = int(early.argmax())
        raise InputError(
            f"The label of {rows.locate(first)} is dated {date_text(known[first])} in "
            f"{quoted(name)}, before the row itself, {date_text(times[first])}; "
            f"{counted(int(early.sum()), 'label')} in all. Check that `label_time` is when the label "
            "became known, and that the labels are joined to the right rows."
        )
    return known


def _newest_label(known: NDArray) -> float:
    """Return the newest of the labels' dates, but for a few strays."""
    newest = np.sort(known[np.isfinite(known)])[-_FEWEST_LABELS:]
    return float(newest[newest <= newest[:1] + _STRAY_SECONDS].max(initial=-np.inf))


def _spelled_like(default: str, classes: tuple[Any, ...]) -> Any:
    """Spell the default label, which a job keeps as text, as the other labels are spelled."""
    others = {bool: (False, True), int: (), float: ()}
    kind = type(classes[0]) if classes else str
    known = tuple(dict.fromkeys((*classes, *others.get(kind, ()))))
    if (code := match_labels([default], known)[0]) >= 0:
        return known[code]
    return kind(default) if kind in (int, float) and default.lstrip("-").isdecimal() else default


def _days_text(seconds: float) -> str:
    """Spell a measured time in whole days, or in hours if it is under two."""
    if seconds < 2 * DAY:
        return counted(round(seconds / 3600), "hour")
    return counted(round(seconds / DAY), "day") if np.isfinite(seconds) else "any age seen"


def _join_keys(
    late: Table, sides: Sequence[Table], roles: Roles, schema: Schema | None
) -> list[NDArray] | None:
    """Return the keys of the labels and of each table's rows, or None if the rows are faulty.

    Their check or their encoding then says what is wrong.
    """
    if roles.id is not None:
        wanted, *own = (t.frame[find_column(t.frame, roles.id, t.origin)] for t in (late, *sides))
        keys, known = match_ids(wanted, pd.concat(map(plain_ids, own), ignore_index=True))
        return [keys, *np.split(known, np.cumsum(list(map(len, own)))[:-1])]
    if schema is None:
        return None
    try:
        prints = [schema.fingerprints(table.frame) for table in sides]
    except InputError:
        return None
    try:
        return [schema.fingerprints(late.frame), *prints]
    except InputError as error:
        raise InputError(
            f"The labels in {late.origin} cannot be matched to rows. Give the job an id "
            f"column, or keep every column in the file of labels. {error}"
        ) from None


def _refuse_ambiguous(
    gaps: pd.DataFrame, sides: Sequence[Table], roles: Roles, late: Table
) -> None:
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


def _filled(table: Table, late: Table, pairs: pd.DataFrame, names: Sequence[str]) -> Table:
    """Copy some columns' cells from each ``line`` of the labels to its ``row`` of the table."""
    frame = table.frame.copy(deep=False)
    for name in names:
        if len(pairs) and (column := match_column(late.frame, name)) is not None:
            own = match_column(frame, name)
            cells = np.full(len(frame), None) if own is None else frame[own].to_numpy(object).copy()
            cells[pairs["row"]] = late.frame[column].iloc[pairs["line"]].to_numpy(object)
            frame[name if own is None else own] = pd.Series(cells, frame.index, object)
    return replace(table, frame=frame)
