"""Columns that change only from one period to the next, such as a monthly index.

A target that covers one period holds one value of such a column, which is no fault.
"""

import numpy as np
from numpy.typing import NDArray

from fewshift.methods.matrices import Matrix_tables as Matrix
from fewshift.methods.matrices import dense

_MOST_PAIRS = 2000
_MOST_CELLS = 500_000
_FEWEST_CHANGES = 20  # that rows in a random order would show, for their absence to mean anything
_MOST_CHANGES = 0.25  # as a share of those
_LONGEST_STAY = 3  # in units of the source's longest period
_FEWEST_TOGETHER = 3


def periodic_columns(
    source: Matrix, source_times: NDArray | None, target_times: NDArray | None, target_rows: int
) -> NDArray[np.bool_]:
    """The columns whose value rarely changes between rows that follow each other in the source.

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
        values = dense(source[:, [j]], order)[:, 0]
        values, moments = values[~np.isnan(values)], clock[order][~np.isnan(values)]
        starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
        longest = np.diff(np.r_[moments[starts], moments[-1]]).max()
        # Rows do not come at a steady rate, so values that seldom return must do without times.
        moves_on = not timed and len(starts) <= 2 * len(np.unique(values))
        periodic[j] = moves_on or length <= _LONGEST_STAY * longest
    return periodic


def constant_together(source: NDArray, target: NDArray) -> NDArray[np.bool_]:
    """The columns that are constant in the target, and that one such column fixes in the source.

    This shows periods, or sites, in rows of any order. It takes three columns, since two may only
    be copies of one that failed.
    """
    together = np.zeros(source.shape[1], bool)
    constant = np.flatnonzero((target == target[0]).all(axis=0))
    # A column that is nearly always one value would be fixed by any other.
    usual = (source[:, constant] == np.sort(source[:, constant], axis=0)[len(source) // 2]).mean(0)
    constant = constant[usual <= 0.75]
    for j in constant if len(constant) >= _FEWEST_TOGETHER else ():
        values, first, groups = np.unique(source[:, j], return_index=True, return_inverse=True)
        if 3 <= len(values) <= len(source) / 10:
            cells = source[:, constant]
            fixed = constant[(cells == cells[first[groups]]).mean(axis=0) >= 0.99]
            together[fixed] |= len(fixed) >= _FEWEST_TOGETHER
    return together


def _rarely_changing(source: Matrix, order: NDArray) -> NDArray[np.bool_]:
    pairs = min(len(order) - 1, _MOST_PAIRS, max(200, _MOST_CELLS // source.shape[1]))
    places = np.linspace(0, len(order) - 2, pairs).astype(np.intp)
    first, second = dense(source, order[places]), dense(source, order[places + 1])
    strangers = second[np.random.default_rng(0).permutation(pairs)]
    changes, by_chance = (
        ((first < other) | (first > other)).sum(axis=0) for other in (second, strangers)
    )
    return (by_chance >= _FEWEST_CHANGES) & (changes <= _MOST_CHANGES * by_chance)
