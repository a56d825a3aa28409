"""Which moves of a column are undone, and on what evidence.

A move that could be real is left alone, since undoing it would make older patients young again.
Three kinds cannot be: a new unit, a counter that ran on, and a move that the columns which were tied
to it did not follow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fewshift.drift.units import Scale, differ_by
from fewshift.findings import Finding, listed, quoted

Evidence = Literal["unit", "counter", "ties"]

FEWEST_VALUES = 8  # of a column in each table, to measure its scale
_MOST_LEVELS = 12  # so few values that the source also has are codes, which have no scale
_MANY_ZEROS = 0.2  # the share of a column from which its zeros mean none
# No population's values are this many times another's, or lie this many deviations away. A factor
# of ten, measured on few rows, still passes. The smaller factor will do if the values do not overlap.
_GROSS_FACTOR, _GROSS_DISTANCE, _FACTOR_APART = 7.0, 8.0, 3.0
# Smaller changes of unit, as a gain and an offset. They count, in both directions, if they fit closely.
# With a factor under two and no offset, real moves would fit too often.
_CONVERSIONS = {
    ("kilograms", "pounds"): (2.2046, 0.0),
    ("inches", "centimetres"): (2.54, 0.0),
    ("metres", "feet"): (3.2808, 0.0),
    ("gallons", "litres"): (3.7854, 0.0),
    ("Celsius", "Fahrenheit"): (1.8, 32.0),
}
# A close fit leaves the centre and the spread within these shares, beyond sampling error. A column
# whose centre is less certain than the first share would fit some conversion by chance.
_CENTRE_TOLERANCE, _SPREAD_TOLERANCE = 0.03, 0.15
_PARTS = np.linspace(0.15, 0.85, 8)  # the quantiles that a factor must move alike
_COUNTER_CORRELATION = 0.9  # with the rows' order; a season that warms up has less
# The share of a column's variance that the others must explain. From a half on, undoing a real move
# would leave it further from their prediction than it was.
_LEAST_TIE = 0.5
# Undone, its squared error must be near the source's, but for the slack that a scale measured on few
# rows leaves, and many times smaller than as it is.
_NEAR_USUAL, _SLACK, _CLEARLY_NEARER = 1.5, 0.1, 4.0
_MOST_PARTNERS = 200  # bounds the time on a wide table
# Signs of a new scale in normal scores: 3% of the values in the source's outer 1%, under 0.4 of
# its spread, or a residual variance that is 15% larger.
_OUTER_Z, _MOST_OUTSIDE, _LEAST_SPREAD, _MOST_RESIDUAL = 2.58, 0.03, 0.4, 1.15
_MOST_TOLD = 3  # columns whose evidence a finding spells out


@dataclass(frozen=True)
class Repair:
    """x · gain + offset gives a feature its old scale. ``reason`` follows its name in a sentence."""

    feature: int
    gain: float
    offset: float
    evidence: Evidence
    reason: str


def find_repairs(
    source: NDArray, weights: NDArray, clock: NDArray, target: NDArray, moved: NDArray
) -> list[Repair]:
    """Return the repairs of those ``moved`` columns whose move cannot be real.

    The tables are dense samples of number columns. ``weights`` give the source's rows the target's
    class mix, and ``clock`` has their times or their order.

    >>> ages = np.random.default_rng(0).normal(45, 8, (500, 1))
    >>> def undone(later):
    ...     found = find_repairs(ages, np.ones(500), np.arange(500), later, np.array([True]))
    ...     return [round(1 / repair.gain) for repair in found]
    >>> undone(ages * 12), undone(ages + 30)
    ([12], [])
    """
    repairs, doubtful = [], {}
    for j in np.flatnonzero(moved).tolist():
        known = ~np.isnan(source[:, j])
        before, after = source[known, j], target[~np.isnan(target[:, j]), j]
        gain, offset = matching(before, weights[known], after)
        if (gain, offset) == (1, 0):
            continue
        if _counts_on(before, clock[known], after):
            reason = "grew with the source's rows and has run on past them, as a counter does"
            repairs.append(Repair(j, gain, offset, "counter", reason))
        elif unit := _new_unit(before, weights[known], after, gain, offset):
            repairs.append(Repair(j, unit[0], unit[1], "unit", unit[2]))
        else:
            doubtful[j] = gain, offset
    target = target.copy()
    for repair in repairs:
        target[:, repair.feature] = target[:, repair.feature] * repair.gain + repair.offset
    reason = "moved, while the columns that predict it stayed where they were"
    untied = _left_its_ties(source, target, doubtful)
    return repairs + [Repair(j, *doubtful[j], "ties", reason) for j in untied]


def matching(before: NDArray, weights: NDArray, after: NDArray) -> tuple[float, float]:
    """Return the gain and the offset that give a column's new values the scale of its old ones."""
    if min(len(weights[weights > 0]), len(after)) < FEWEST_VALUES:
        return 1.0, 0.0
    levels = np.unique(after)
    if len(levels) <= _MOST_LEVELS and np.isin(levels, before).all():
        return 1.0, 0.0
    if min(np.mean(before == 0), np.mean(after == 0)) > _MANY_ZEROS:  # only the unit can change
        some = (before != 0) & (weights > 0)
        if min(some.sum(), np.count_nonzero(after)) < FEWEST_VALUES:
            return 1.0, 0.0
        old = Scale.of(abs(before[some]), weights[some])
        return old.centre / Scale.of(abs(after[after != 0])).centre, 0.0
    old, new = Scale.of(before, weights), Scale.of(after)
    if min(old.spread, new.spread) <= 0:
        return 1.0, 0.0
    gain = old.spread / new.spread
    return gain, old.centre - gain * new.centre


def repair_findings(repairs: Sequence[Repair], names: Sequence[str]) -> Iterator[Finding]:
    """Say what was undone, in one finding for each kind of evidence."""
    for evidence in dict.fromkeys(repair.evidence for repair in repairs):
        alike = [repair for repair in repairs if repair.evidence == evidence]
        columns = tuple(names[repair.feature] for repair in alike)
        told = "; ".join(f"{quoted(names[r.feature])} {r.reason}" for r in alike[:_MOST_TOLD])
        more = f" Likewise {listed(columns[_MOST_TOLD:])}." if columns[_MOST_TOLD:] else ""
        advice = "If such a change is real, name the column in `trust`."
        them = "them their" if columns[1:] else "it its"
        text = f"{told}.{more} The model gives {them} old scale."
        yield Finding("move_undone", text, columns=columns, advice=advice)


def is_subpopulation(source: NDArray, target: NDArray, moved: NDArray) -> bool:
    """Say whether the ``moved`` columns show a mere selection of the source's rows.

    Anything else shows in one of three ways: values leave the source's range, shrink into a small
    part of it, or no longer agree with the rest of their row.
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


def _counts_on(before: NDArray, clock: NDArray, after: NDArray) -> bool:
    """Say whether values rose with the source's rows, and most of the target's lie beyond them."""
    if np.median(after) <= before.max() or clock.min() == clock.max():
        return False
    rise = np.corrcoef(_ranks(before, before), _ranks(clock, clock))[0, 1]
    return bool(rise >= _COUNTER_CORRELATION)


def _new_unit(
    before: NDArray, weights: NDArray, after: NDArray, gain: float, offset: float
) -> tuple[float, float, str] | None:
    """Return the gain, the offset and the reason if only a unit or an origin explains the move.

    ``gain`` and ``offset`` are those that match the scales. A factor alone is preferred where it
    fits, since it is measured far better.
    """
    old, new = Scale.of(before, weights), Scale.of(after)
    (low, high), (new_low, new_high) = (np.quantile(v, [0.1, 0.9]) for v in (before, after))
    apart, error = new_low > high or new_high < low, np.sqrt(1 / len(before) + 1 / len(after))
    factor, varies = _factor(before, weights, after), low < high and new_low < new_high
    zeros = max(np.mean(before == 0), np.mean(after == 0)) > _MANY_ZEROS

    def spreads_by(times: float) -> bool:
        off = abs(np.log(times * (high - low) / (new_high - new_low)))
        return bool(off < _SPREAD_TOLERANCE + 3 * error)

    for units, (times, plus) in _CONVERSIONS.items() if varies and not zeros else ():
        for a, b, (was, now) in ((times, plus, units), (1 / times, -plus / times, units[::-1])):
            margin, luck = _CENTRE_TOLERANCE * abs(new.centre), error * new.spread
            near = abs(a * old.centre + b - new.centre) < margin + 2 * luck
            if near and luck < margin and spreads_by(a) and (apart or not plus):
                return 1 / a, -b / a, f"changed just as from {was} to {now}"
    large = factor is not None and differ_by(factor, 1, _FACTOR_APART if apart else _GROSS_FACTOR)
    # Zeros mean none in any unit, and a change in their share says nothing against one.
    if factor and large and (not varies or zeros or spreads_by(factor)):
        size, way = float(f"{max(factor, 1 / factor):.2g}"), "larger" if factor > 1 else "smaller"
        return 1 / factor, 0.0, f"is {size:,g} times {way} all through its range, as in a new unit"
    if not varies:
        return None
    widening = (new_high - new_low) / (high - low)
    # A narrow band is a selection of rows, unless it lies nearer to 0 than any of them did.
    possible = widening > 1 or abs(new.centre) < abs(before).min() or low > 0 > new_low
    if possible and differ_by(widening, 1, _GROSS_FACTOR) and spreads_by(1 / gain):
        return gain, offset, f"spreads {widening:,.3g} times as far as it did, as in a new unit"
    deviations = abs(new.centre - old.centre) / max(before.std(), after.std())
    if deviations >= _GROSS_DISTANCE:
        return gain, offset, f"lies {deviations:,.0f} deviations away, as from a new origin"
    return None


def _factor(before: NDArray, weights: NDArray, after: NDArray) -> float | None:
    """Return the factor by which small and large values alike grew, if there is one.

    It is a power of ten wherever the quantiles, which disagree by chance, allow one.
    """
    some, new = (before != 0) & (weights > 0), after[after != 0]
    if min(some.sum(), len(new)) < FEWEST_VALUES:
        return None
    old = np.quantile(abs(before[some]), _PARTS, weights=weights[some], method="inverted_cdf")
    powers = np.log10(np.quantile(abs(new), _PARTS, method="inverted_cdf") / old)
    power = np.median(powers)
    if np.abs(powers - power).max() > np.log10(2):
        return None
    is_round = abs(power - round(power)) <= 0.01 + 2 * powers.std()
    return float(10.0 ** (round(power) if is_round else power))


def _left_its_ties(
    source: NDArray, target: NDArray, undoing: dict[int, tuple[float, float]]
) -> list[int]:
    """Return the columns that agree with those that stayed only once their move is undone.

    Half of the source's rows fit a ridge regression, and the others show its usual error.
    """
    columns, others = list(undoing), np.setdiff1d(np.arange(source.shape[1]), list(undoing))
    if not columns or not len(others):
        return []
    others = others[:: 1 + len(others) // _MOST_PARTNERS]
    gains, offsets = np.transpose([*undoing.values()])
    old, new = (_normal_scores(table[:, others], source[:, others]) for table in (source, target))
    before, as_is, undone = (
        _normal_scores(values, source[:, columns])
        for values in (source[:, columns], target[:, columns], target[:, columns] * gains + offsets)
    )
    gram = old[::2].T @ old[::2] + len(others) * np.eye(len(others))
    slopes = np.linalg.solve(gram, old[::2].T @ before[::2])
    usual = np.mean((before - old @ slopes)[1::2] ** 2, axis=0)
    known = ~np.isnan(target[:, columns])
    as_is, undone = (np.mean((z - new @ slopes) ** 2, axis=0, where=known) for z in (as_is, undone))
    tied = usual <= (1 - _LEAST_TIE) * before.var(axis=0)
    mended = (undone <= _NEAR_USUAL * usual + _SLACK) & (as_is >= _CLEARLY_NEARER * undone)
    return np.array(columns)[tied & mended].tolist()


def _ranks(values: NDArray, among: NDArray) -> NDArray:
    """Return each value's middle rank among others, between 0 and 1."""
    known = np.sort(among[~np.isnan(among)])
    below = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
    return (below + 1) / (2 * len(known) + 2)


def _normal_scores(values: NDArray, source: NDArray) -> NDArray:
    """Return each value's rank among the source's as a normal quantile, and 0 for a gap."""
    ranks = np.column_stack([_ranks(new, old) for new, old in zip(values.T, source.T, strict=True)])
    return ndtri(ranks) * ~np.isnan(values)
