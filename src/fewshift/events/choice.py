"""Choosing a table's features from the training rows, and from the events before them.

No label is read, so the choice need not be made again inside each fold.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from fewshift.errors import InputError
from fewshift.events.checks import with_usual
from fewshift.events.features import Feature, History, Reading, Statistic, read_times
from fewshift.events.feed import Feed, Rows, event_cells, naming
from fewshift.events.schema import HistorySchema
from fewshift.events.timeline import Timeline
from fewshift.findings import Finding, counted, listed, quoted, texts
from fewshift.tables.categories import Boolean, Category
from fewshift.tables.column import Column, Context, thinned
from fewshift.tables.dates import DAY, Date, has_dates
from fewshift.tables.kinds import infer_column
from fewshift.tables.names import find_column, match_names
from fewshift.tables.numbers import Number
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table

# The windows on offer, each three to seven times the last: from a second to ten years.
_WINDOWS = (
    *(1, 5, 15, 60, 300, 900, 3600, 3 * 3600),
    *(days * DAY for days in (1, 7, 30, 90, 180, 365, 1095, 3650)),
)
# For times that are plain numbers.
_PLAIN_WINDOWS = tuple(float(f"{n}e{power}") for power in range(-3, 16) for n in (1, 3))
_MOST_WINDOWS = 7
# As a number, 20240201 would be 70 days after 20240131.
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\.0)?"
# A window is too short if it is empty for nine rows in ten. Only its count is offered then, down to
# one row in a hundred, since a burst of events may be as rare as the class that it tells of.
_LEAST_FILLED, _LEAST_COUNTED = 0.1, 0.01
# No longer window follows one that holds plenty of a typical key's events, nor a year that holds a
# few: it would hardly move, and scoring would have to read all its events.
_PLENTY, _FEW = 500, 5
# A window must hold this share of events more than the next shorter one.
_LEAST_GROWTH = 0.05
# Counts, sums and maxima are taken in windows that the table covers for this share of the rows.
_COVERED = 0.75
# The features of one table, more only for many columns or windows. Training time grows with them,
# and with few of both 80 scored no better than 24.
_USUAL_FEATURES, _MOST_FEATURES = 32, 64
_FOR_EACH_COLUMN, _FOR_EACH_WINDOW = 3, 10
# Summaries whose ranks correlate so closely over enough rows are one. Counts and times must be equal.
_ALIKE, _ROWS_TO_COMPARE = 0.95, 100
# A number runs on with the calendar if it has so many values, and their ranks follow time so closely.
_MANY_VALUES, _IN_STEP = 100, 0.99
# A table begins after this share of its ticks, so that a few mistyped dates do not count.
_STRAY = 0.002
# The levels of a category that are summarised, which must have this share of its cells.
_MOST_LEVELS, _LEAST_COVERED = 8, 0.25
# Rows and events enough to choose by.
_SAMPLE_ROWS, _SAMPLE_EVENTS = 3000, 100_000
# Whether events flow is noted each minute, or so many times in the rows' span of plain numbers.
_TICKS = 10_000


@dataclass(frozen=True)
class Link:
    """A table of events as the user names it, and the columns that tie it to the rows."""

    name: str
    key: str
    time: str
    row_time: str
    lag: float = 0.0
    ignore: tuple[str, ...] = ()


def with_history(
    flat: Schema, table: Table, links: Sequence[Link], feeds: Mapping[str, Feed]
) -> Schema:
    """Add to the schema of a training table the features that each of its feeds gives."""
    histories, notes = [], list(flat.notes)
    for link in links:
        history, found = choose_history(link, feeds[link.name], table)
        histories += [history] if history else []
        notes += found
    flat = replace(flat, notes=tuple(notes))
    if not (histories or flat.columns):
        raise InputError(" ".join(["No column is left to learn from.", *texts(notes)]))
    schema = HistorySchema.of(flat, tuple(histories), {h.name: feeds[h.name] for h in histories})
    if taken := sorted(schema.derived.intersection(flat.inputs)):
        raise InputError(
            f"{table.origin} has the column {listed(taken)}, which is also the name of a feature "
            "from its events. Ignore the column, or give the events another name."
        )
    return schema if histories else flat


def choose_history(link: Link, feed: Feed, table: Table) -> tuple[History | None, list[Finding]]:
    """Choose the features that a feed gives these rows. None if no row has an event before it."""
    find_column(table.frame, link.key, f"{table.origin}, the key of {link.name!r}")
    cells, dates = (event_cells(table, name) for name in (link.key, link.row_time))
    row_time = _time_column(dates, table)
    times = read_times(row_time, dates, table.locate)
    if not len(at := np.flatnonzero(~np.isnan(times) & cells.notna().to_numpy())):
        raise InputError(
            f"No row of {table.origin} has both {quoted(link.key)} and {quoted(link.row_time)}, "
            f"by which the events {link.name!r} are found."
        )
    with naming(link.name):
        return _chosen(link, feed, cells.iloc[at], times[at], row_time, dates)


def _chosen(
    link: Link, feed: Feed, cells: pd.Series, times: NDArray, row_time: Column, dates: pd.Series
) -> tuple[History | None, list[Finding]]:
    reading, events = _sample(link, feed, cells, times, row_time)
    if not len(events.frame):
        text = f"No training row has an earlier event in {link.name!r}, so it gives no features."
        return None, [Finding("no_earlier_events", text, "warning", file=link.name)]
    reading = _with_days(reading, events, dates)
    columns, notes = _columns(link, feed, events, reading), list[Finding]()
    rows = Rows(cells, reading.keys(cells), times)
    order = np.lexsort((rows.keys, rows.times))
    rows = rows.take(thinned(order[::-1], _SAMPLE_ROWS))
    everything = (Feature("count", np.inf),)
    history = History(link.name, replace(reading, columns=columns), row_time, link.lag, everything)
    history = _with_features(history, feed.timeline_of(history, rows), rows)
    if unused := [column.name for column in columns if column not in history.reading.columns]:
        text = (
            f"{counted(len(unused), 'column')} of the events {link.name!r} gave no feature, since "
            f"others tell the same or came first: {listed(unused, 10)}."
        )
        notes.append(Finding("events_unused", text, file=link.name))
    return history, notes


def _time_column(cells: pd.Series, table: Table) -> Column:
    is_compact = cells.dropna().head(100).astype("str").str.fullmatch(_COMPACT_DATE).all()
    kind = Date if is_compact or has_dates(cells) else Number
    if cells.dtype.kind in "Miuf":
        return kind(str(cells.name))
    found = kind.infer(cells, Context(cells.attrs, table.locate), forced=True)
    styled = found if isinstance(found, Column) else kind("")
    return kind(str(cells.name), style=styled.style, format=styled.format)


def _sample(
    link: Link, feed: Feed, cells: pd.Series, times: NDArray, row_time: Column
) -> tuple[Reading, Table]:
    """Settle how keys and times are read, and return the newest raw events that the rows can see."""
    end = times.max() - link.lag
    span = np.ptp(times) or abs(end) or 1
    tick = 60.0 if isinstance(row_time, Date) else float(2 ** np.floor(np.log2(span / _TICKS)))
    reading = Reading(link.key, replace(row_time, name=link.time), tick, ("zeros", "case"))
    wanted, kept, examples, matched = pd.Index(np.unique(reading.keys(cells))), None, [], False
    for table in feed.tables(reading):
        keys, dates = (event_cells(table, name) for name in (link.key, link.time))
        if not dates.notna().any():
            continue
        if kept is None:
            reading = replace(reading, time=replace(_time_column(dates, table), name=link.time))
            if type(reading.time) is not type(row_time):
                raise InputError(
                    f"The rows' time {quoted(row_time.name)} holds {row_time.kind}s, and "
                    f"{quoted(link.time)} of the events holds {reading.time.kind}s. "
                    "Give both as dates, or both as numbers in one unit."
                )
            examples = keys.dropna().head(100).unique().tolist()
        when = read_times(reading.time, dates, table.locate)
        own = wanted.get_indexer(reading.keys(keys)) >= 0
        matched |= bool(own.any())
        at = np.flatnonzero(own & (when < end))
        at = at[_newest(when[at])]
        part = table.frame.iloc[at].set_axis(when[at])
        kept = part if kept is None else pd.concat([kept, part])
        kept = kept.iloc[_newest(kept.index.to_numpy())]
        kept.attrs = table.frame.attrs
    if kept is None:
        raise InputError(f"The table has no event with a {quoted(link.time)}.")
    if not matched:
        raise InputError(
            f"No {quoted(link.key)} of the rows matches one of the events. The "
            f"rows have {listed(cells.head(100).unique(), 3)}, and the events {listed(examples, 3)}. "
            "Name the column that both share as `key`, and spell it alike in both."
        )
    events = Table(kept.reset_index(drop=True), "", "the events")
    forgives = _forgiven(reading, cells, event_cells(events, link.key))
    return replace(reading, forgives=forgives), events


def _newest(times: NDArray) -> NDArray:
    """Return the positions of the newest times, of which a sample is enough."""
    if len(times) <= _SAMPLE_EVENTS:
        return np.arange(len(times))
    least = np.partition(times, -_SAMPLE_EVENTS)[-_SAMPLE_EVENTS]
    return np.flatnonzero(times >= least)[-2 * _SAMPLE_EVENTS :]


def _forgiven(reading: Reading, rows: pd.Series, events: pd.Series) -> tuple[str, ...]:
    """Forgive leading zeros, and case if it is needed, unless that merges two keys of one table."""
    rows, events = rows.drop_duplicates(), events.drop_duplicates()

    def counts(*forgives: str) -> tuple[list[int], int]:
        sides = [np.unique(replace(reading, forgives=forgives).keys(s)) for s in (rows, events)]
        return list(map(len, sides)), len(np.intersect1d(sides[0], sides[1]))

    distinct = counts()[0]
    zeros = ("zeros",) if counts("zeros")[0] == distinct else ()
    folded, matches = counts(*zeros, "case")
    return (*zeros, "case") if folded == distinct and matches > counts(*zeros)[1] else zeros


def _with_days(reading: Reading, events: Table, row_times: pd.Series) -> Reading:
    """Find whether events are dated by their day: far more fall on midnight than on any other time.

    Such a day ends in the events' own zone or, if they have none, in that of the rows.
    """
    cells = event_cells(events, reading.time.name)
    if not reading.is_dated:
        return reading
    offsets = _utc_offsets(cells)
    starts = sorted({float(-offset % DAY) for offset in offsets} | {0.0})
    clock = pd.Series(read_times(reading.time, cells) % DAY).value_counts()
    others = clock.drop(starts, errors="ignore")
    if offsets and 0 not in offsets:
        starts.remove(0.0)
    if clock.reindex(starts).sum() <= 2 * others.to_numpy().max(initial=0):
        return reading
    west = 0 if any(offsets) else min(_utc_offsets(row_times), default=0)
    return replace(reading, day_starts=tuple(starts), day_length=DAY - west)


def _utc_offsets(cells: pd.Series) -> set[float]:
    """Return the offsets that a column's times had, or none if they had no zone."""
    if (zone := getattr(cells.dtype, "tz", None)) is None:
        return set(cells.attrs.get("utc_offsets", {}).get(cells.name, ()))
    year = pd.date_range(cells.max().tz_convert(None), periods=12, freq="-30D", tz="UTC")
    return {moment.utcoffset().total_seconds() for moment in year.tz_convert(zone)}


def _columns(link: Link, feed: Feed, events: Table, reading: Reading) -> tuple[Column, ...]:
    """Return the numbers, booleans and categories among the events' columns."""
    frame, names = events.frame, events.frame.columns.tolist()
    left_out = match_names([link.key, link.time, *link.ignore, *feed.roles.ignore], names)
    types = feed.roles.types
    kinds = dict(zip(match_names(list(types), names), types.values(), strict=True))
    context, columns = Context(frame.attrs, lambda _: events.origin), list[Column]()
    ages = pd.Series(read_times(reading.time, event_cells(events, link.time)))
    for at in (at for at in range(len(names)) if at not in left_out):
        cells = frame.iloc[:, at]
        column = infer_column(cells, context, kinds.get(at))
        if isinstance(column, Category):
            codes = pd.Series(column.parse(cells)[0]).dropna().astype(int)
            shares = codes[codes < len(column.categories)].value_counts().sort_index() / len(codes)
            shares = shares.nlargest(_MOST_LEVELS)
            levels = tuple(column.categories[code] for code in shares.index)
            if shares.sum() >= _LEAST_COVERED:
                columns.append(replace(column, categories=levels, rare=(), phrases=False))
        elif isinstance(column, Number | Boolean) and not _runs_on(column.parse(cells)[0], ages):
            columns.append(replace(column, offset=0.0))
    return tuple(columns)


def _runs_on(values: NDArray, times: pd.Series) -> bool:
    """Say whether a column grows with the calendar, as an invoice's number does."""
    known = ~np.isnan(values)
    if len(np.unique(values[known])) < _MANY_VALUES or times[known].nunique() < 2:
        return False
    return bool(pd.Series(values).corr(times, method="spearman") > _IN_STEP)


def _with_features(history: History, timeline: Timeline, rows: Rows) -> History:
    """Choose the windows, and then the features that tell something new about the rows."""
    ends = rows.times - history.lag
    ticks = timeline.ticks[timeline.ticks < ends.max()]
    history = replace(history, began=float(ticks[int(_STRAY * len(ticks))]))
    windows = _windows(history, timeline, rows)
    offered = tuple(_candidates(history.reading.columns, windows))
    # A last row, whose key no event has, shows which features have a value without history.
    keys, times = np.append(rows.keys, np.uint64(0)), np.append(rows.times, rows.times[0])
    found = timeline.features(replace(history, features=offered), keys, times)
    values = pd.DataFrame(np.where(np.isfinite(found), found, np.nan)[:-1])
    fills = np.where(np.isnan(found[-1]), values.median().fillna(0), found[-1])
    chosen = _distinct(np.where(values.isna(), fills, values), offered, len(windows.covered))
    features = tuple(offered[at] for at in chosen)
    history = replace(history, features=features, fills=tuple(fills[chosen].tolist()))
    used = {feature.column for feature in features}
    columns = tuple(column for column in history.reading.columns if column.name in used)
    history = replace(history, reading=replace(history.reading, columns=columns))
    return with_usual(history, ends, timeline.summaries(history, rows.keys, rows.times), ticks)


class _Windows(NamedTuple):
    """The windows on offer, shortest first.

    One that reaches back beyond the table's first event fills up as the calendar runs on. So only
    the ``covered`` ones have totals; the ``horizon`` has means, last values and rates.
    """

    rarely_filled: list[float]
    covered: list[float]
    horizon: float


def _windows(history: History, timeline: Timeline, rows: Rows) -> _Windows:
    is_dated, ends = history.reading.is_dated, rows.times - history.lag
    ladder = np.array(_WINDOWS if is_dated else _PLAIN_WINDOWS, float)
    counts = timeline.counts(rows.keys, ends, ladder)
    counts = counts[:, counts[-1] > 0] if counts[-1].any() else counts
    sizes, filled = counts.mean(axis=1), (counts > 0).mean(axis=1)
    before = np.append(0, np.median(counts, axis=1)[:-1])
    usable = np.diff(sizes, prepend=0) > _LEAST_GROWTH * sizes
    usable &= before < np.where(is_dated & (ladder > 365 * DAY), _FEW, _PLENTY)
    if is_dated:  # of events that come once a day, a second may hold as many as the day
        ladder = np.where(sizes == sizes[ladder == DAY], np.maximum(ladder, DAY), ladder)
    rare = ladder[usable & (filled >= _LEAST_COUNTED) & (filled < _LEAST_FILLED)].tolist()
    found = ladder[usable & (filled >= _LEAST_FILLED)].tolist() or [float(ladder[sizes.argmax()])]
    age = np.quantile(ends - history.began, 1 - _COVERED)
    covered = [window for window in found if window <= age] or found[:1]
    spaced = np.unique(np.linspace(0, len(covered) - 1, _MOST_WINDOWS).round().astype(int))
    return _Windows(rare[-2:], [covered[at] for at in spaced], found[-1])


def _candidates(columns: tuple[Column, ...], windows: _Windows) -> Iterator[Feature]:
    """Yield every feature on offer, those first that are most often of use.

    Each statistic goes round all columns before the next, so that the bound leaves out none of them.
    """
    rare, covered, horizon = windows
    short, middle, long = covered[0], covered[len(covered) // 2], covered[-1]
    rates: list[tuple[Statistic, float]] = [("rate", horizon)] if horizon > long else []
    yield from (Feature("count", window) for window in (*rare, *covered))
    yield Feature("since_last", horizon)
    yield from (Feature(*rate) for rate in (*rates, ("since_first", long)))
    rounds: list[tuple[Statistic, float]] = [("mean", horizon), ("last", horizon), *rates]
    rounds += [("sum", middle), ("mean", middle), ("max", middle), ("mean", short)]
    rounds += [("last5", horizon), ("sum", long)]
    for window in sorted(covered, key=lambda window: abs(np.log(window / middle))):
        rounds += [("mean", window), ("max", window)]
    rounds += [("sum", window) for window in covered]
    offers = []
    for turn, (statistic, window) in enumerate(dict.fromkeys(rounds)):
        for column in columns:
            # A category's levels share its place in the rounds, so they come up less often.
            pace = np.sqrt(max(len(column.categories), 1))
            for rank, level in enumerate(column.categories or [None]):
                if level is None or statistic != "max":
                    offers.append(
                        (turn * pace, rank, Feature(statistic, window, column.name, level))
                    )
    yield from (feature for *_, feature in sorted(offers, key=lambda offer: offer[:2]))


def _distinct(values: NDArray, offered: Sequence[Feature], windows: int) -> list[int]:
    """Return the first features that vary, and that are unlike those before them."""
    subjects = {(feature.column, feature.level) for feature in offered}
    wanted = max(_FOR_EACH_COLUMN * len(subjects), _FOR_EACH_WINDOW * (windows - 1))
    most = np.clip(wanted, _USUAL_FEATURES, _MOST_FEATURES)
    chosen: list[int] = []
    ranks, seen = np.zeros((len(values), most)), set()
    for at, feature in enumerate(offered):
        if len(chosen) == most:
            break
        own = rankdata(values[:, at]) - (len(values) + 1) / 2
        if own.any() and (cells := values[:, at].tobytes()) not in seen:
            own /= np.linalg.norm(own)
            may_be_alike = feature.column and len(values) >= _ROWS_TO_COMPARE
            if not (may_be_alike and np.abs(own @ ranks).max() >= _ALIKE):
                ranks[:, len(chosen)] = own
                chosen.append(at)
                seen.add(cells)
    return chosen or [0]
