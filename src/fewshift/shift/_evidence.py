"""From the measurements of a feature to its state, and a sentence that says why."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.shift._bins import Difference
from fewshift.shift._findings import FeatureShift, Spread, State
from fewshift.shift._links import Links

_NEARLY_ALL = 0.95
_CLEARLY_FEWER = 0.75


@dataclass(frozen=True)
class Measurements:
    """Arrays over the columns. Spreads are the 5th, 50th and 95th percentiles, of shape (3, d).

    ``source_at_median`` and ``target_at_median`` are the shares of rows that equal the target's
    median exactly, which is the value that a stuck feature is stuck at.
    """

    source_spread: NDArray
    target_spread: NDArray
    source_gaps: NDArray
    target_gaps: NDArray
    source_at_median: NDArray
    target_at_median: NDArray
    change: Difference
    links: Links
    class_links: Links


def describe(
    names: Sequence[str], scores: NDArray, found: Measurements
) -> tuple[FeatureShift, ...]:
    distances = np.maximum(found.change.distance, np.abs(found.source_gaps - found.target_gaps))
    sources = _spreads(found.source_spread, found.source_gaps, found.links.source)
    targets = _spreads(found.target_spread, found.target_gaps, found.links.target)
    features = []
    for j, name in enumerate(names):
        state, evidence = _verdict(found, j)
        features.append(
            FeatureShift(
                str(name), state, float(scores[j]), evidence, float(distances[j]),
                sources[j], targets[j],
            )
        )  # fmt: skip
    return tuple(features)


def _spreads(percentiles: NDArray, gaps: NDArray, links: NDArray) -> list[Spread]:
    return [
        Spread(None, None, None, gap, link)
        if gap == 1 or np.isnan(low)
        else Spread(low, median, high, gap, link)
        for low, median, high, gap, link in np.vstack([percentiles, gaps, links]).T.tolist()
    ]


def _verdict(found: Measurements, j: int) -> tuple[State, str]:
    if fault := _fault(found, j):
        return "broken", fault
    changes = []
    if found.change.values_differ[j]:
        changes.append(_movement(found, j))
    if found.change.gaps_differ[j]:
        changes.append(_gaps(found, j))
    if changes:
        return "moved", " ".join(changes)
    return "stable", "No clear change."


def _fault(found: Measurements, j: int) -> str | None:
    gaps_before, gaps_now = found.source_gaps[j], found.target_gaps[j]
    if found.change.gaps_differ[j] and gaps_now >= _NEARLY_ALL and gaps_before <= _CLEARLY_FEWER:
        return _gaps(found, j)
    before, now = found.source_at_median[j], found.target_at_median[j]
    if (
        found.change.values_differ[j]
        and now >= _NEARLY_ALL * (1 - gaps_now)
        and before <= _CLEARLY_FEWER * (1 - gaps_before)
    ):
        value = _number(found.target_spread[1, j])
        return f"Stuck at {value} in {now:.0%} of target rows, against {before:.0%} in the source."
    for links, partner in ((found.links, "the other features"), (found.class_links, "the class")):
        if links.lost[j]:
            before, now = links.source[j], links.target[j]
            how = "Now runs against" if now < -before / 2 else "No longer goes with"
            return f"{how} {partner}: the correlation fell from {before:.2f} to {now:z.2f}."
    return None


def _gaps(found: Measurements, j: int) -> str:
    before, now = found.source_gaps[j], found.target_gaps[j]
    return f"Missing in {now:.0%} of target rows, against {before:.0%} in the source."


def _movement(found: Measurements, j: int) -> str:
    (low, median, high), (new_low, new_median, new_high) = (
        found.source_spread[:, j],
        found.target_spread[:, j],
    )
    before, now = found.source_at_median[j], found.target_at_median[j]
    if abs(now - before) >= 0.8 * found.change.distance[j]:
        value = _number(new_median)
        return f"Equals {value} in {now:.0%} of target rows, against {before:.0%} in the source."
    return (
        f"The median went from {_number(median)} to {_number(new_median)}, and the usual range from "
        f"{_number(low)} … {_number(high)} to {_number(new_low)} … {_number(new_high)}."
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.3g}"
