"""Choosing a table's features from the training rows, and from the events before them.

No label is read, so the choice need not be made again inside each fold.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from fewshift.errors import InputError
from fewshift.events.features import Feature, History, Reading, read_times
from fewshift.events.feed import Feed, Rows, event_cells, naming
from fewshift.events.schema import HistorySchema
from fewshift.events.timeline import Timeline
from fewshift.findings import Finding, counted, listed, quoted, texts
from fewshift.tables.categories import Boolean, Category
from fewshift.tables.column import Column, Context, thinned
from fewshift.tables.dates import DAY, Date, has_dates
from fewshift.tables.kinds import infer_column
from fewshift.tables.names import find_column, match_column, match_names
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
_MOST_WINDOWS = 5
# A window is too short if it is empty for nine rows in ten. One that holds thousands of a key's
# events is too long: it hardly moves, and scoring would have to read them all.
_LEAST_FILLED, _PLENTY, _FEW, _LEAST_GROWTH = 0.1, 500, 5, 0.05
# The features of one table. Training time grows with them, and more gained nothing.
MOST_FEATURES = 40
# Two features whose ranks correlate so closely are one.
_ALIKE, _EQUAL = 0.95, 1 - 1e-9
# The levels of a category that are summarised, which must have this share of its cells.
_MOST_LEVELS, _LEAST_COVERED = 8, 0.25
# Rows and events enough to choose by.
_SAMPLE_ROWS, _SAMPLE_EVENTS = 4000, 100_000
# A feed is stale after this many times a silence that nearly all training rows stay within.
_STALE_FACTOR, _NEARLY_ALL = 3, 0.98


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
    frame = table.frame
    cells = frame[find_column(frame, link.key, f"{table.origin}, the key of {link.name!r}")]
    row_time = _time_column(frame[find_column(frame, link.row_time, table.origin)], table)
    times = read_times(row_time, frame[row_time.name], table.locate)
    if not len(at := np.flatnonzero(~np.isnan(times) & cells.notna().to_numpy())):
        raise InputError(
            f"No row of {table.origin} has both {quoted(link.key)} and {quoted(link.row_time)}, "
            f"by which the events {link.name!r} are found."
        )
    with naming(link.name):
        return _chosen(link, feed, cells.iloc[at], times[at], row_time, frame[row_time.name])


def _chosen(
    link: Link, feed: Feed, cells: pd.Series, times: NDArray, row_time: Column, dates: pd.Series
) -> tuple[History | None, list[Finding]]:
    reading, events = _sample(link, feed, cells, times, row_time)
    if not len(events.frame):
        text = f"No training row has an earlier event in {link.name!r}, so it gives no features."
        return None, [Finding("no_earlier_events", text, "warning", file=link.name)]
    reading = _with_days(reading, events, dates)
    columns, notes = _columns(link, feed, events, reading), []
    rows = Rows(cells, reading.keys(cells), times)
    order = np.lexsort((rows.keys, rows.times))
    rows = rows.take(
        order[np.linspace(0, len(order) - 1, min(len(order), _SAMPLE_ROWS)).astype(int)]
    )
    everything = (Feature("count", np.inf),)
    history = History(link.name, replace(reading, columns=columns), row_time, link.lag, everything)
    history = _with_features(history, feed.timeline_of(history, rows), rows)
    used = {feature.column for feature in history.features}
    if unused := [column.name for column in columns if column.name not in used]:
        text = (
            f"{counted(len(unused), 'column')} of the events {link.name!r} gave no feature, since "
            f"others tell the same or came first: {listed(unused, 10)}."
        )
        notes.append(Finding("events_unused", text, file=link.name))
    reading = replace(reading, columns=tuple(column for column in columns if column.name in used))
    return replace(history, reading=reading), notes


def _time_column(cells: pd.Series, table: Table) -> Column:
    kind = Date if has_dates(cells) else Number
    found = kind.infer(
        thinned(cells.dropna(), 1000), Context(cells.attrs, table.locate), forced=True
    )
    styled = found if isinstance(found, Column) else kind("")
    return kind(str(cells.name), style=styled.style, format=styled.format)


def _sample(
    link: Link, feed: Feed, cells: pd.Series, times: NDArray, row_time: Column
) -> tuple[Reading, Table]:
    """Settle how keys and times are read, and return the newest raw events that the rows can see."""
    end = times.max() - link.lag
    tick = 60.0 if isinstance(row_time, Date) else _PLAIN_WINDOWS[0]
    tick = max(tick, 2.0 ** np.floor(np.log2(max(np.ptp(times), 1) / 1e6)))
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
        return list(map(len, sides)), len(np.intersect1d(*sides))

    distinct = counts()[0]
    zeros = ("zeros",) if counts("zeros")[0] == distinct else ()
    folded, matches = counts(*zeros, "case")
    return (*zeros, "case") if folded == distinct and matches > counts(*zeros)[1] else zeros


def _with_days(reading: Reading, events: Table, row_times: pd.Series) -> Reading:
    """Find whether events are dated by their day: far more fall on midnight than on any other time.

    Such a day ends in the events' own zone or, if they have none, in that of the rows.
    """
    cells = events.frame[match_column(events.frame, reading.time.name)]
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
    kinds = dict(
        zip(match_names(list(feed.roles.types), names), feed.roles.types.values(), strict=True)
    )
    context, columns = Context(frame.attrs, lambda _: events.origin), []
    ages = pd.Series(read_times(reading.time, frame.iloc[:, left_out[1]]))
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
    if len(np.unique(values[known])) < 100 or times[known].nunique() < 2:
        return False
    return bool(pd.Series(values).corr(times, method="spearman") > 0.99)


def _with_features(history: History, timeline: Timeline, rows: Rows) -> History:
    """Choose the windows, and then the features that tell something new about the rows."""
    ends = rows.times - history.lag
    windows, horizon = _windows(history, timeline, rows)
    offered = tuple(_candidates(history.reading.columns, windows, horizon))
    values = timeline.features(replace(history, features=offered), rows.keys, rows.times)
    values[~np.isfinite(values)] = np.nan
    fills = pd.DataFrame(values).median().fillna(0).to_numpy(copy=True)
    chosen = _distinct(np.where(np.isnan(values), fills, values), offered)
    history = replace(history, features=tuple(offered[at] for at in chosen))
    empty = np.zeros(1, np.uint64), rows.times[:1]
    nothing = timeline.features(history, *empty)[0]
    ticks = timeline.ticks[timeline.ticks < ends.max()]
    history = replace(
        history, fills=tuple(np.where(np.isnan(nothing), fills[chosen], nothing).tolist())
    )
    return replace(
        history,
        began=float(ticks[0]),
        stale_after=_stale_after(history, ticks, ends - timeline.newest(ends), windows[0]),
        known=float(history.has_any(values[:, chosen]).mean()),
    )


def _windows(history: History, timeline: Timeline, rows: Rows) -> tuple[list[float], float]:
    """Return the windows for counts and sums, and the longer horizon for means and last values.

    A window that reaches back beyond the table's first event fills up as the calendar runs on.
    """
    ladder = np.array(_WINDOWS if history.reading.is_dated else _PLAIN_WINDOWS, float)
    ends = rows.times - history.lag
    counts = timeline.counts(rows.keys, ends, [*ladder, np.inf])
    counts = counts[:-1, counts[-1] > 0] if counts[-1].any() else counts[:-1]
    sizes, typical = counts.mean(axis=1), np.median(counts, axis=1)
    before = np.append(0, typical[:-1])
    usable = ((counts > 0).mean(axis=1) >= _LEAST_FILLED) & (before < _PLENTY)
    usable &= (before < _FEW) | (ladder <= 365 * DAY) | (not history.reading.is_dated)
    # Windows that hold the same events are one: the shortest, or a day for events that come daily.
    usable &= np.diff(sizes, prepend=0) > _LEAST_GROWTH * sizes
    found = ladder[usable].tolist() or [ladder[np.argmax(sizes)]]
    if history.reading.is_dated and sizes[ladder == found[0]] == sizes[ladder == DAY]:
        found[0] = max(found[0], DAY)
    age = np.quantile(ends - timeline.ticks[0], AGE_Q)
    covered = [window for window in found if window <= age] or found[:1]
    horizon = found[min(len(covered) - 1 + EXTRA, len(found) - 1)]
    spaced = np.unique(np.linspace(0, len(covered) - 1, _MOST_WINDOWS).round().astype(int))
    return [float(covered[at]) for at in spaced], float(horizon)


AGE_Q, EXTRA = 0.5, 1


def _candidates(
    columns: tuple[Column, ...], windows: list[float], horizon: float
) -> Iterator[Feature]:
    """Yield every feature on offer, those first that are most often of use."""
    longest = windows[-1]
    yield Feature("since_last", longest)
    yield from (Feature("count", window) for window in reversed(windows))
    yield Feature("since_first", longest)
    subjects = [
        (rank, column.name, level)
        for column in columns
        for rank, level in enumerate(column.categories or [None])
    ]
    subjects.sort(key=lambda subject: subject[0])
    middle = windows[len(windows) // 2]
    rounds = [("mean", horizon), ("last", horizon), ("mean", middle), ("sum", middle)]
    rounds += [("max", middle), ("mean", windows[0]), ("last5", horizon), ("sum", longest)]
    rounds += [(s, w) for w in (windows[0], *reversed(windows)) for s in ("mean", "max", "sum")]
    for statistic, window in dict.fromkeys(rounds):
        for _, name, level in subjects:
            if level is None or statistic != "max":
                yield Feature(statistic, window, name, level)


def _distinct(values: NDArray, offered: Sequence[Feature]) -> list[int]:
    """Return the first columns that vary, and that are unlike those before them."""
    chosen: list[int] = []
    ranks = np.zeros((len(values), MOST_FEATURES))
    for at in range(values.shape[1]):
        own = rankdata(values[:, at]) - (len(values) + 1) / 2
        if own.any() and len(chosen) < MOST_FEATURES:
            own /= np.linalg.norm(own)
            if np.abs(own @ ranks).max() < (_ALIKE if offered[at].column else _EQUAL):
                ranks[:, len(chosen)] = own
                chosen.append(at)
    return chosen or [0]


def _stale_after(history: History, ticks: NDArray, silences: NDArray, shortest: float) -> float:
    """Return the silence beyond which a feed is stale, rounded up to a few of some unit."""
    gaps = np.sort(np.diff(ticks, prepend=ticks[0]))
    # Rows may come at a few moments only, so the pause in which a random moment falls counts too.
    pause = gaps[np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)]
    usual = np.quantile(np.nan_to_num(silences), _NEARLY_ALL)
    limit = max(_STALE_FACTOR * max(usual, pause, history.reading.tick), shortest / 10)
    units = (DAY, 3600, 60) if history.reading.is_dated else (10 ** np.floor(np.log10(limit)),)
    unit = next((unit for unit in units if limit >= unit), 60)
    return float(np.ceil(limit / unit) * unit)
