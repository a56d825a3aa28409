"""Giving moved features the source's location and scale again."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import Matrix, Rescale, dense
from fewshift.training.view import View, sample_rows

Extent = Literal["all", "gross", "units"]

_MOST_ROWS = 5000
_FEWEST_VALUES = 8
_MOST_LEVELS = 12


def repaired(view: View, extent: Extent) -> View:
    """Rescale the target's moved columns: *all*, those in a *gross*ly new scale, or in new *units*.

    The source is weighted to the target's class mix, so that a change of mix is not undone.
    """
    training, source, target = view.training, view.source, view.target
    moved = np.flatnonzero(training.drift.moved[view.reads])
    if len(moved) == 0 or len(target) < _FEWEST_VALUES:
        return view
    most = int(np.clip(5_000_000 // len(moved), 500, _MOST_ROWS))
    rows = sample_rows(source.codes, most, training.seed)
    recent = sample_rows(np.zeros(len(target), int), most, training.seed)
    ours, theirs = _cells(source.values, rows, moved), _cells(target.values, recent, moved)
    weights = mix_weights(source.codes[rows], training.mix)
    gain, offset = np.ones(len(view.reads)), np.zeros(len(view.reads))
    for column, before, after in zip(moved, ours, theirs, strict=True):
        known = ~np.isnan(before)
        gain[column], offset[column] = _affine(
            before[known], weights[known], after[~np.isnan(after)], extent
        )
    if np.all(gain == 1) and not offset.any():
        return view
    step = Rescale(gain, offset)
    return replace(
        view, target=replace(target, values=step(target.values)), path=(*view.path, step)
    )


def mix_weights(codes: NDArray, mix: NDArray) -> NDArray:
    """Row weights that give the classes these shares, short of resting them on a few rows."""
    counts = np.bincount(codes, minlength=len(mix))
    weights = (mix / (counts + 5 * mix * len(mix)))[codes]
    return weights / weights.sum()


def _cells(values: Matrix, rows: NDArray, columns: NDArray) -> NDArray:
    return np.ascontiguousarray(dense(values[rows][:, columns]).T, float)


def _affine(
    before: NDArray, weights: NDArray, after: NDArray, extent: Extent
) -> tuple[float, float]:
    if min(len(before), len(after)) < _FEWEST_VALUES:
        return 1.0, 0.0
    levels, gross = np.unique(after), extent != "all"
    if len(levels) <= _MOST_LEVELS and np.isin(levels, before).all():
        return 1.0, 0.0  # The same few values in other shares are not a new scale.
    zeros = np.mean(before == 0), np.mean(after == 0)
    if min(zeros) > 0.2:  # Zero still means none, so only the unit can have changed.
        if max(zeros) == 1:
            return 1.0, 0.0
        some = before != 0
        gain = np.average(abs(before[some]), weights=weights[some]) / abs(after[after != 0]).mean()
        return (1.0 if gross and 1 / 4 < gain < 4 else gain), 0.0
    centre, spread = _location_and_scale(before, weights)
    their_centre, their_spread = _location_and_scale(after, np.ones(len(after)))
    if min(spread, their_spread) <= 0:
        return 1.0, 0.0
    gain = spread / their_spread
    far = abs(centre - their_centre) > 2 * max(spread, their_spread) or not 1 / 4 < gain < 4
    far = far or (extent == "units" and _is_new_unit(centre, spread, their_centre, their_spread))
    if gross and (not far or max(zeros) > 0.2):
        return 1.0, 0.0
    return gain, centre - gain * their_centre


def _is_new_unit(centre: float, spread: float, their_centre: float, their_spread: float) -> bool:
    """Tell a milder change of unit from a new population.

    A unit scales the centre and the spread by one factor, and moves the centre far. A population
    seldom does both.
    """
    if centre * their_centre <= 0 or abs(centre - their_centre) < (spread + their_spread) / 2:
        return False
    growth, widening = np.log([their_centre / centre, their_spread / spread])
    return bool(abs(growth) > np.log(1.2) and abs(widening - growth) < 0.6 * abs(growth))


def _location_and_scale(values: NDArray, weights: NDArray) -> tuple[float, float]:
    """The mean and the mean absolute deviation, with the outer hundredths drawn in."""
    ends = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    values = values.clip(*ends)
    centre = np.average(values, weights=weights)
    return float(centre), float(np.average(abs(values - centre), weights=weights))
