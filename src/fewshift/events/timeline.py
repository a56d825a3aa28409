"""Events as arrays that are sorted by key and time, and the statistics of their windows.

A window is cut where a multiple of its length falls, and each piece is added up from that cut
(van Herk 1992). That takes time linear in the events and the rows, as running totals would. Unlike
those it touches no event outside the window, so a feature has the same bits whatever else was read.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.compiling import kernel
from fewshift.events.features import Feature, History

_LAST = {"last": 1, "last5": 5}
# A rate is taken over at least this part of its window, or the table's first days would be all noise.
_LEAST_PART = 0.1


class Events(NamedTuple):
    """Events' hashed keys, the times at which they were known, and a float32 array for each column."""

    keys: NDArray
    times: NDArray
    values: list[NDArray]


class Summaries(NamedTuple):
    """Rows' ``features``, with NaN where no event gives one, and what the feed's checks read.

    For each row, ``latest`` has the values of its own last event, which was ``latest_at``, and
    ``newest`` the time of any key's last one. ``first`` is that of the table's first.
    """

    features: NDArray
    latest: NDArray
    latest_at: NDArray
    newest: NDArray
    first: float

    def take(self, rows: NDArray) -> "Summaries":
        return Summaries(*(part[rows] for part in self[:4]), first=self.first)  # type: ignore[misc]


@dataclass(frozen=True, eq=False)
class Timeline:
    """The events of the n-th of the sorted ``keys`` lie from ``starts[n]`` on, oldest first.

    ``ticks`` are the sorted times at which the table has any event, of these keys or of others.
    """

    keys: NDArray
    starts: NDArray
    times: NDArray
    values: dict[str, NDArray]
    ticks: NDArray

    @classmethod
    def of(cls, batches: list[Events], names: Iterable[str], ticks: NDArray) -> Self:
        """Sort events. The batches are emptied meanwhile, so that only one column is held twice."""
        parts = [[batch.keys, batch.times, *batch.values] for batch in batches]
        batches.clear()

        def next_column(dtype: type) -> NDArray:
            return np.concatenate([np.zeros(0, dtype), *(part.pop(0) for part in parts)])

        codes, keys = pd.factorize(next_column(np.uint64), sort=True)
        starts = np.append(0, np.cumsum(np.bincount(codes, minlength=len(keys))))
        order = _grouped(codes, starts)
        del codes
        times = next_column(np.float64)[order]
        for key in np.flatnonzero(_is_unsorted(times, starts)):
            span = slice(starts[key], starts[key + 1])
            by_time = times[span].argsort(kind="stable")
            order[span], times[span] = order[span][by_time], times[span][by_time]
        values = {name: next_column(np.float32)[order] for name in names}
        return cls(keys, starts, times, values, ticks)

    def counts(self, keys: NDArray, ends: NDArray, ages: Iterable[float]) -> NDArray:
        """Count each key's events within each of some ``ages`` before its end, as (ages, rows)."""
        first, last = self._spans(keys)
        stop = _search(self.times, first, last, ends)
        return np.array([stop - _search(self.times, first, stop, ends - age) for age in ages])

    def summaries(
        self, history: History, keys: NDArray, times: NDArray, lag: float = 0
    ) -> Summaries:
        """Summarise the events that each row can see. None is from the last ``lag`` before it."""
        ends, columns = times - history.lag, history.reading.columns
        first, last = self._spans(keys)
        stop = _search(self.times, first, last, ends)
        some = stop > _search(self.times, first, stop, ends - history.horizon)
        latest_at, newest = np.full((2, len(keys)), np.nan)
        latest, at = np.zeros((len(keys), len(columns)), np.float32), stop[some] - 1
        latest_at[some] = self.times[at]
        for place, column in enumerate(columns):
            latest[some, place] = self.values[column.name][at]
        before = np.searchsorted(self.ticks, ends)
        newest[before > 0] = self.ticks[before[before > 0] - 1]
        features = self.features(history, keys, times, lag)
        return Summaries(features, latest, latest_at, newest, self.ticks[:1].min(initial=np.inf))

    def features(self, history: History, keys: NDArray, times: NDArray, lag: float = 0) -> NDArray:
        """Return rows' features as float32, with NaN where there is no event to take one from."""
        order = np.lexsort((times, keys))
        ends = times[order] - history.lag
        first, last = self._spans(keys[order])
        stop = _search(self.times, first, last, times[order] - max(history.lag, lag))

        # Features are taken in an order in which those that share work follow each other.
        @lru_cache(1)
        def piece(window: float, events: int) -> tuple[NDArray, NDArray]:
            start = _search(self.times, first, stop, ends - window)
            if events and len(self.times):  # with all others of the same time, which have no order
                oldest = self.times[np.maximum(stop - events, 0)]
                start = _search(self.times, start, stop, oldest)
                return start, start
            return start, _search(self.times, start, stop, np.floor(ends / window) * window)

        @lru_cache(1)
        def totals(window: float, events: int, column: str, level: int) -> NDArray:
            return _totals(self.values[column], level, *piece(window, events), stop)

        def covered(window: float) -> NDArray:
            """The part of a window since the table began, in the history's unit."""
            return np.clip(ends - history.began, _LEAST_PART * window, window) / history.unit_length

        def statistic(feature: Feature, work: tuple[float, int, str, int]) -> NDArray:
            if feature.column:
                total, count, most = totals(*work)
                if feature.statistic == "max":
                    return np.where(count > 0, most, np.nan)
                if feature.statistic == "rate":
                    return total / covered(feature.window)
                return total if feature.statistic == "sum" else total / count
            start = piece(*work[:2])[0]
            if feature.statistic == "count":
                return stop - start
            if feature.statistic == "rate":
                return (stop - start) / covered(feature.window)
            ages = np.full(len(ends), feature.window if feature.statistic == "since_last" else 0.0)
            at, some = stop - 1 if feature.statistic == "since_last" else start, stop > start
            ages[some] = ends[some] - history.reading.dated_at(self.times[at[some]])
            return (np.minimum(ages, feature.window) + history.lag) / history.unit_length

        found = np.empty((len(history.features), len(order)), np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            for work, at in _plan(history):
                found[at, order] = statistic(history.features[at], work)
        return found.T

    def _spans(self, keys: NDArray) -> tuple[NDArray, NDArray]:
        """Return where each key's events start and stop."""
        left, right = (np.searchsorted(self.keys, keys, side) for side in ("left", "right"))
        return self.starts[left], self.starts[right]


def _plan(history: History) -> list[tuple[tuple[float, int, str, int], int]]:
    """Pair each feature's position with its window, its last events, its column and its level."""
    levels = {column.name: column.categories for column in history.reading.columns}
    plan = []
    for at, feature in enumerate(history.features):
        code = -1 if feature.level is None else levels[feature.column].index(feature.level)
        plan.append(((feature.window, _LAST.get(feature.statistic, 0), feature.column, code), at))
    return sorted(plan)


@kernel()
def _grouped(codes: NDArray, starts: NDArray) -> NDArray:
    """Return the order of a stable counting sort."""
    order, free = np.empty(len(codes), np.int64), starts.copy()
    for at in range(len(codes)):
        order[free[codes[at]]] = at
        free[codes[at]] += 1
    return order


@kernel()
def _is_unsorted(times: NDArray, starts: NDArray) -> NDArray:
    found = np.zeros(len(starts) - 1, np.bool_)
    for key in range(len(found)):
        for at in range(starts[key] + 1, starts[key + 1]):
            found[key] |= times[at] < times[at - 1]
    return found


@kernel()
def _search(times: NDArray, starts: NDArray, stops: NDArray, limits: NDArray) -> NDArray:
    """For each span of sorted times, find the first that is not below its limit."""
    found = np.empty(len(limits), np.int64)
    for row in range(len(limits)):
        low, high = starts[row], stops[row]
        while low < high:
            middle = (low + high) // 2
            if times[middle] < limits[row]:
                low = middle + 1
            else:
                high = middle
        found[row] = low
    return found


@kernel()
def _totals(values: NDArray, level: int, starts: NDArray, cuts: NDArray, stops: NDArray) -> NDArray:
    """Return the sum, count and maximum of each span's values, without gaps, as (3, spans).

    With a ``level``, a value is whether it is that. Spans are sorted, and those that follow each
    other with the same cut share the work: forwards from the cut, and then backwards.
    """
    found = np.zeros((3, len(cuts)))
    for step in (1, -1):
        cut, at, total, count, most = -1, 0, 0.0, 0, -np.inf
        for turn in range(len(cuts)):
            row = turn if step == 1 else len(cuts) - 1 - turn
            end = stops[row] if step == 1 else starts[row]
            if cuts[row] != cut or (end - at) * step < 0:
                cut, at, total, count, most = cuts[row], cuts[row], 0.0, 0, -np.inf
            while at != end:
                value = np.float64(values[at if step == 1 else at - 1])
                at += step
                if not np.isnan(value):
                    value = value if level < 0 else np.float64(value == level)
                    total, count, most = total + value, count + 1, max(most, value)
            found[0, row] += total
            found[1, row] += count
            found[2, row] = most if step == 1 else max(most, found[2, row])
    return found
