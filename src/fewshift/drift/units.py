"""The scale of a column, and signs that its unit has changed.

A unit multiplies every size of a column alike: its median, its spread, its range. `differ_by` is
that test. Callers choose the size, and by the factor how sure they must be.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# Enough to tell a scaler's output from raw values, by their ranges.
_SCALER_FACTOR = 5.0
_FRACTIONS_OF_A_SECOND = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}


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
        if ends[0] == ends[1]:  # rounding would give a constant a spread
            return cls(float(ends[0]), 0.0)
        values = values.clip(*ends)
        centre = np.average(values, weights=weights)
        return cls(float(centre), float(np.average(abs(values - centre), weights=weights)))


def differ_by(size: Any, other: Any, factor: float) -> Any:
    """Say whether one of two positive sizes is at least ``factor`` times the other."""
    return (size >= factor * other) | (other >= factor * size)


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
