"""Columns that follow the calendar, so that a later table differs in them without any fault.

The schema knows a date's cycles. Other columns show it by how much neighbouring rows agree beyond
chance. A monthly rate is *in runs*: its neighbours are equal. A temperature is *seasonal*: they are
close. A little agreement is enough to hold back an alarm. It takes much to change what a model
learns, and a column in such long runs is called *periodic*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.methods.matrices import Matrix, float_rows
from fewshift.tables.column import Column
from fewshift.tables.schema import Schema

# The share of the disagreement between random rows that neighbours must lack.
_SOME_AGREEMENT, _PERIODIC_AGREEMENT = 0.2, 0.75
_SURE = 3  # standard errors, so that a small table does not excuse columns by luck
_MOST_PAIRS, _MOST_CELLS = 2000, 500_000  # of neighbouring rows, to bound the time
_FEWEST_CHANGES = 20  # that rows in a random order would show, for their absence to mean anything
# Shuffled rows show a monthly rate by a target of about this many values or fewer, which at most
# this share of the source's rows have.
_FEW_VALUES, _MOST_SHARED = 6, 0.5
_LONGEST_STAY = 3  # at one value, in units of the source's longest period
_FEWEST_TOGETHER = 3  # two constant columns may only be copies of one that failed


def cyclic(features: Sequence[Column]) -> NDArray[np.bool_]:
    """Mask the features that are a date's hour, weekday or other cycle. They are never compared."""
    return np.array([bool(feature.cycles) for feature in features], bool)


def calendar_columns(
    schema: Schema, tables: Sequence[Matrix]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name the columns in runs, and the seasonal ones, of encoded tables that are in order of time.

    One value for a whole batch is nothing new in the first. The second, which include them, move
    far by themselves. One step, within a table or between two, is drift, and shows neither.
    """
    if schema.sparse:
        return (), ()
    firsts = [table[:, schema.starts[:-1]] for table in tables]
    samples = [_Neighbours.of(table, np.arange(table.shape[0])) for table in firsts]
    changes, by_chance = np.sum([pairs.changes(pairs.no_step) for pairs in samples], axis=0)
    in_runs = by_chance - changes > np.maximum(_SOME_AGREEMENT * by_chance, _SURE * by_chance**0.5)
    in_runs |= np.all([pairs.is_periodic | pairs.is_constant for pairs in samples], axis=0)
    if len(samples) > 1:
        in_runs |= np.fromiter(_have_moved_on(samples[0].rows, samples[-1].rows), bool)
    gaps, by_chance = np.sum([pairs.rank_gaps(pairs.no_step) for pairs in samples], axis=0)
    # The steps leave at least half of the pairs.
    least = max(_SOME_AGREEMENT, _SURE / np.sqrt(1 + sum(len(p.rows) for p in samples) / 2))
    names, seasonal = np.array(schema.names, object), in_runs | (gaps < (1 - least) * by_chance)
    return tuple(names[in_runs]), tuple(names[seasonal])


def periodic_columns(
    source: Matrix, source_times: NDArray | None, target_times: NDArray | None, target_rows: int
) -> NDArray[np.bool_]:
    """Mask the columns whose value rarely changes from one row of the source to the next.

    Without times, the order of the rows stands in for them. A column does not count if the target
    is far longer than the column ever stayed at one value.
    """
    timed = source_times is not None and np.isfinite(source_times).sum() > 1
    clock = np.asarray(source_times if timed else np.arange(source.shape[0]), float)
    order = np.argsort(clock, kind="stable")[: np.isfinite(clock).sum()]
    periodic = _Neighbours.of(source, order).is_periodic
    length = float(target_rows)
    if timed:
        known = np.empty(0) if target_times is None else target_times[np.isfinite(target_times)]
        length = float(np.ptp(np.quantile(known, [0.01, 0.99]))) if len(known) else 0.0
    for j in np.flatnonzero(periodic):
        values = float_rows(source[:, [j]], order)[:, 0]
        values, moments = values[~np.isnan(values)], clock[order][~np.isnan(values)]
        starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
        longest = np.diff(np.r_[moments[starts], moments[-1]]).max()
        # Rows do not come at a steady rate, so values that seldom return must do without times.
        moves_on = not timed and len(starts) <= 2 * len(np.unique(values))
        periodic[j] = moves_on or length <= _LONGEST_STAY * longest
    return periodic


def constant_together(source: NDArray, target: NDArray) -> NDArray[np.bool_]:
    """Mask the columns that are constant in the target, and that one of them fixes in the source.

    This shows periodic columns, or those of a site, in rows of any order.
    """
    together = np.zeros(source.shape[1], bool)
    constant = np.flatnonzero((target == target[0]).all(axis=0))
    # A column that is nearly always one value would be fixed by any other.
    medians = np.sort(source[:, constant], axis=0)[len(source) // 2]
    constant = constant[(source[:, constant] == medians).mean(axis=0) <= 0.75]
    for j in constant if len(constant) >= _FEWEST_TOGETHER else ():
        values, first, groups = np.unique(source[:, j], return_index=True, return_inverse=True)
        if 3 <= len(values) <= len(source) / 10:
            cells = source[:, constant]
            fixed = constant[(cells == cells[first[groups]]).mean(axis=0) >= 0.99]
            together[fixed] |= len(fixed) >= _FEWEST_TOGETHER
    return together


@dataclass(frozen=True)
class _Neighbours:
    """A sample of ``rows`` in order of time, and the row that ``follows`` each in its table.

    Every measure sets those pairs beside pairs of strangers, which agree only by chance.
    """

    rows: NDArray
    follows: NDArray

    @classmethod
    def of(cls, table: Matrix, order: NDArray) -> Self:
        pairs = min(len(order) - 1, _MOST_PAIRS, max(200, _MOST_CELLS // table.shape[1]))
        places = np.linspace(0, len(order) - 2, pairs).astype(np.intp)
        return cls(float_rows(table, order[places]), float_rows(table, order[places + 1]))

    @property
    def is_periodic(self) -> NDArray[np.bool_]:
        changes, by_chance = self.changes()
        return (by_chance >= _FEWEST_CHANGES) & (changes <= (1 - _PERIODIC_AGREEMENT) * by_chance)

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        least, most = (end.reduce(self.rows, initial=np.nan) for end in (np.fmin, np.fmax))
        return ~(least < most)

    @cached_property
    def no_step(self) -> NDArray[np.bool_]:
        """Mask the strangers that lie on the same side of their column's likeliest step."""
        count = len(self.rows)
        before = np.arange(1, count + 1)[:, None]
        sums = np.nancumsum(self._ranks[0], axis=0)
        steps = (sums**2 / (before * (count + 1 - before))).argmax(axis=0) if count else 0
        is_early = np.broadcast_to(before <= steps + 1, self.rows.shape)
        return is_early == is_early[self._strangers]

    def changes(self, among: NDArray | np.bool_ = np.True_) -> NDArray:
        """Count the unequal neighbours, and the unequal strangers, of each column."""
        others = self.follows, self.follows[self._strangers]
        return np.array([(((self.rows < o) | (self.rows > o)) & among).sum(axis=0) for o in others])

    def rank_gaps(self, among: NDArray) -> NDArray:
        """Add up the squared gaps in rank between neighbours, and between strangers."""
        rows, follows = self._ranks
        others = follows, follows[self._strangers]
        return np.array([np.nansum((rows - other) ** 2 * among, axis=0) for other in others])

    @cached_property
    def _strangers(self) -> NDArray:
        return np.random.default_rng(0).permutation(len(self.rows))

    @cached_property
    def _ranks(self) -> list[NDArray]:
        """The ranks of both halves of the pairs, from −½ to ½."""
        both = np.vstack([self.rows, self.follows])
        ranks = pd.DataFrame(both).rank().to_numpy() / (np.sum(~np.isnan(both), axis=0) + 1)
        return np.split(ranks - 0.5, 2)


def _have_moved_on(source: NDArray, target: NDArray) -> Iterator[bool]:
    """Tell for each column whether the target has a few values, which the source seldom has."""
    for old, new in zip(source.T, target.T, strict=True):
        values, counts = np.unique(new[~np.isnan(new)], return_counts=True)
        is_few = (
            counts.sum() >= _FEWEST_CHANGES and _FEW_VALUES * counts @ counts >= counts.sum() ** 2
        )
        yield is_few and np.isin(old, values).mean() <= _MOST_SHARED
