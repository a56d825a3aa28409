"""Telling a column in a new unit from one whose population changed.

A unit multiplies every size of a column alike: its median, its spread, its range. `differ_by` is
that test. Callers choose the size, and by the factor how sure they must be.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

# No population spreads this much more or less than another, nor lies this many spreads away.
GROSS_FACTOR, _GROSS_DISTANCE = 4.0, 2.0
# A smaller factor is a unit only if the spread follows the centre, within this share of its log.
_MILD_FACTOR, _SPREAD_TOLERANCE = 1.2, 0.6
# Enough to tell a scaler's output from raw values, by their ranges.
_SCALER_FACTOR = 5.0
_FRACTIONS_OF_A_SECOND = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
# Signs of a new scale in normal scores: 3% of the values in the source's outer 1%, under 0.4 of
# its spread, or a residual variance that is 15% larger.
_OUTER_Z, _MOST_OUTSIDE, _LEAST_SPREAD, _MOST_RESIDUAL = 2.58, 0.03, 0.4, 1.15


@dataclass(frozen=True)
class Scale:
    """The mean and the mean absolute deviation of some values."""

    centre: float
    spread: float

    @classmethod
    def of(cls, values: NDArray, weights: NDArray | None = None) -> Self:
        """Measure values without gaps, with the outer hundredths clipped."""
        weights = np.ones(len(values)) if weights is None else weights
        ends = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
        values = values.clip(*ends)
        centre = np.average(values, weights=weights)
        return cls(float(centre), float(np.average(abs(values - centre), weights=weights)))


def differ_by(size: Any, other: Any, factor: float) -> Any:
    """Say whether one of two positive sizes is at least ``factor`` times the other."""
    return (size >= factor * other) | (other >= factor * size)


def is_new_unit(before: Scale, after: Scale, *, sure: bool) -> bool:
    """Say whether a column changed its unit. If it must be ``sure``, only a gross change counts.

    A milder unit scales the centre and the spread by one factor, and moves the centre far. A new
    population seldom does both.

    >>> kilograms, pounds = Scale(70, 20), Scale(154, 44)
    >>> is_new_unit(kilograms, pounds, sure=False), is_new_unit(kilograms, pounds, sure=True)
    (True, False)
    """
    distance = abs(before.centre - after.centre)
    if distance > _GROSS_DISTANCE * max(before.spread, after.spread):
        return True
    if differ_by(before.spread, after.spread, GROSS_FACTOR):
        return True
    if sure or before.centre * after.centre <= 0 or distance < (before.spread + after.spread) / 2:
        return False
    growth, widening = np.log([after.centre / before.centre, after.spread / before.spread])
    follows = abs(widening - growth) < _SPREAD_TOLERANCE * abs(growth)
    return bool(follows and differ_by(abs(before.centre), abs(after.centre), _MILD_FACTOR))


def rescaled_columns(source: NDArray, target: NDArray) -> NDArray:
    """Return the columns whose range differs as a scaler would make it, or lies elsewhere."""
    before, after = np.ma.masked_invalid(source), np.ma.masked_invalid(target)
    ranges, middle = (before.ptp(axis=0), after.ptp(axis=0)), np.ma.median(after, axis=0)
    elsewhere = (middle < before.min(axis=0)) | (middle > before.max(axis=0))
    rescaled = (elsewhere | differ_by(*ranges, _SCALER_FACTOR)) & (ranges[0] > 0) & (ranges[1] > 0)
    return np.flatnonzero(np.ma.filled(rescaled, fill_value=False))


def duration_unit(value: float, low: float, high: float) -> tuple[str, float] | None:
    """Return the unit, and its factor, in which a value is near a known range of seconds."""
    for unit, factor in _FRACTIONS_OF_A_SECOND.items():
        if low / 2 <= value / factor <= 2 * high:
            return unit, factor
    return None


def is_subpopulation(source: NDArray, target: NDArray, moved: NDArray) -> bool:
    """Say whether the ``moved`` columns show a selection of the source's rows, and no new unit.

    Older patients move a column as a unit does, and must not be rescaled. A unit shows in one of
    three ways: values leave the source's range, shrink into a small part of it, or no longer agree
    with the rest of their row.
    """
    before, after = _normal_scores(source, source), _normal_scores(target, source)
    outside = np.mean(abs(after[:, moved]) > _OUTER_Z, axis=0)
    if outside.max() > _MOST_OUTSIDE + 0.4 / np.sqrt(len(after)):
        return False
    filled = np.mean(~np.isnan(target[:, moved]), axis=0)
    least_variance = _LEAST_SPREAD**2 * filled * before[:, moved].var(axis=0)
    if np.any(after[:, moved].var(axis=0) < least_variance):
        return False
    n, d = before.shape
    precision = np.linalg.inv(before.T @ before / n + 0.02 * np.eye(d))
    usual, found = (np.mean((z @ precision[:, moved]) ** 2, axis=0) for z in (before, after))
    # The source's own residuals are too small by about 2d/n, since it fitted the precision.
    return bool(np.mean(found / (usual + 1e-9)) < _MOST_RESIDUAL + 2 * d / n)


def _normal_scores(values: NDArray, source: NDArray) -> NDArray:
    """Return each value's rank among the source's as a normal quantile, and 0 for a gap."""
    scores = np.zeros(values.shape)
    for j, cells in enumerate(values.T):
        known = np.sort(source[~np.isnan(source[:, j]), j])
        below = np.searchsorted(known, cells, "left") + np.searchsorted(known, cells, "right")
        scores[:, j] = ndtri((below + 1) / (2 * len(known) + 2)) * ~np.isnan(cells)
    return scores
