"""Columns that follow the calendar, so that a later table differs in them without any fault.

The schema knows a date's cycles. Other columns, such as a monthly index, show it by how much
neighbouring rows agree beyond chance. A little agreement is enough to hold back an alarm. It takes
much to change what a model learns, and such a column is called periodic.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.methods.matrices import Matrix, float_rows
from fewshift.tables.column import Column
from fewshift.tables.schema import Schema

_RUNS_AGREEMENT, _PERIODIC_AGREEMENT = 0.2, 0.75
_MOST_PAIRS, _MOST_CELLS = 2000, 500_000  # of neighbouring rows, to bound the time
_FEWEST_CHANGES = 20  # that rows in a random order would show, for their absence to mean anything
_LONGEST_STAY = 3  # at one value, in units of the source's longest period
_FEWEST_TOGETHER = 3  # two constant columns may only be copies of one that failed


def cyclic(features: Sequence[Column]) -> NDArray[np.bool_]:
    """Mask the features that are a date's hour, weekday or other cycle. They are never compared."""
    return np.array([bool(feature.cycles) for feature in features], bool)


def columns_in_runs(schema: Schema, tables: Sequence[Matrix]) -> tuple[str, ...]:
    """Name the columns whose values come in runs, in encoded tables that are in order of time.

    One value for a whole batch is nothing new in those.
    """
    if schema.sparse:
        return ()
    rows = np.vstack([t if isinstance(t, np.ndarray) else t.toarray() for t in tables])
    firsts = zip(schema.names, schema.starts, strict=False)
    return tuple(name for name, feature in firsts if _comes_in_runs(rows[:, feature]))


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
    periodic = _rarely_changing(source, order)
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


def _comes_in_runs(cells: NDArray) -> bool:
    """Say whether neighbouring cells agree beyond chance, in their values or their ranks."""
    known = cells[~np.isnan(cells)]
    shares = np.unique(known, return_counts=True)[1] / len(known)
    if len(shares) < 2:
        return True
    in_value = 1 - np.mean(known[1:] != known[:-1]) / (1 - shares @ shares)
    ranks = pd.Series(known).rank().to_numpy() - (len(known) + 1) / 2
    in_rank = ranks[1:] @ ranks[:-1] / (ranks @ ranks)
    # Beyond three standard errors, so that a small table does not excuse columns by luck.
    return max(in_value, in_rank) > max(_RUNS_AGREEMENT, 3 / np.sqrt(len(known)))


def _rarely_changing(source: Matrix, order: NDArray) -> NDArray[np.bool_]:
    """Mask the columns whose neighbouring cells nearly always agree, from a sample of pairs."""
    pairs = min(len(order) - 1, _MOST_PAIRS, max(200, _MOST_CELLS // source.shape[1]))
    places = np.linspace(0, len(order) - 2, pairs).astype(np.intp)
    first, second = float_rows(source, order[places]), float_rows(source, order[places + 1])
    shuffled = second[np.random.default_rng(0).permutation(pairs)]
    changes, by_chance = (
        ((first < other) | (first > other)).sum(axis=0) for other in (second, shuffled)
    )
    return (by_chance >= _FEWEST_CHANGES) & (changes <= (1 - _PERIODIC_AGREEMENT) * by_chance)
