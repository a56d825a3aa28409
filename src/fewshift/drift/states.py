"""From the measurements of a feature to its state, and a sentence that says why."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.bins import ColumnChanges
from fewshift.drift.categories import LevelChange
from fewshift.drift.links import Links
from fewshift.drift.results import FeatureShift, LevelShare, Spread
from fewshift.findings import listed, quoted
from fewshift.tables.column import Column
from fewshift.tables.dates import date_text

# A column is stuck or empty at the first share of rows, if the source had at most the second.
_NEARLY_ALL, _CLEARLY_FEWER = 0.95, 0.75
# Once this share of the columns has moved, only a correlation that falls this far is a fault.
_BROAD_SHIFT, _LARGE_FALL = 0.25, 0.7
# The levels that a report can show, and the change of share that is worth a sentence.
_MOST_LEVELS, _NOTABLE = 8, 0.02

Spell = Callable[[float, int], str]


@dataclass(frozen=True)
class Measurements:
    """Arrays over the columns. Spreads are the 5th, 50th and 95th percentiles, of shape (3, d).

    ``source_at_median`` and ``target_at_median`` are the shares of rows that equal the target's
    median exactly, which is the value that a stuck feature is stuck at. ``widest_gap`` (3, d) is
    the value where the distributions differ most, and the share above it in each table. A
    category's commonest level stands for its median, and ``levels`` compares all of its levels.
    """

    widest_gap: NDArray
    source_spread: NDArray
    target_spread: NDArray
    source_gaps: NDArray
    target_gaps: NDArray
    source_at_median: NDArray
    target_at_median: NDArray
    source_at_own_median: NDArray
    change: ColumnChanges
    links: Links
    class_links: Links
    levels: dict[int, LevelChange]
    periodic: NDArray[np.bool_]


def states(found: Measurements) -> NDArray[np.str_]:
    """The state of each column, as the data alone show it."""
    moved = found.change.values_differ | found.change.gaps_differ
    broken = _emptied(found) | _stuck(found)
    # A shuffle leaves a category's shares as they were; with other levels come other ties.
    relevelled = np.isin(np.arange(len(moved)), list(found.levels)) & found.change.values_differ
    # A broad shift is a new population, in which a loose tie may really be gone.
    least_fall = _LARGE_FALL if moved.mean() > _BROAD_SHIFT else 0
    for links in (found.links, found.class_links):
        broken |= links.lost & (links.source - links.target >= least_fall) & ~relevelled
        moved |= links.lost
    moved[list(found.links.estranged)] = True
    return np.where(broken, "broken", np.where(moved, "moved", "stable"))


def describe(
    names: Sequence[str],
    scores: NDArray,
    found: Measurements,
    columns: Sequence[Column] | None,
    trusted: NDArray[np.bool_],
    new_levels: Mapping[str, Sequence[str]],
) -> tuple[FeatureShift, ...]:
    """Each feature's state and evidence, in its column's own values."""
    columns = columns or [Column(name, "number") for name in names]
    offsets = np.array([column.offset for column in columns])
    found = replace(
        found,
        source_spread=found.source_spread + offsets,
        target_spread=found.target_spread + offsets,
        widest_gap=found.widest_gap + np.outer([1, 0, 0], offsets),
    )
    distances = np.maximum(found.change.distance, np.abs(found.source_gaps - found.target_gaps))
    sources = _spreads(found.source_spread, found.source_gaps, found.links.source)
    targets = _spreads(found.target_spread, found.target_gaps, found.links.target)
    emptied, stuck = _emptied(found), _stuck(found)
    features = []
    for j, state in enumerate(states(found).tolist()):
        is_date = columns[j].kind == "date"
        spell = _date if is_date else _number
        change = found.levels.get(j)
        shares = () if change is None else _level_shares(change, columns[j])
        if change is not None:
            sources[j], targets[j] = (
                replace(side[j], low=None, median=None, high=None) for side in (sources, targets)
            )
        if columns[j].cycles:
            evidence = "Follows the calendar, so it is not compared."
        elif state == "stable":
            evidence = "No clear change."
        elif emptied[j]:
            evidence = _gaps(found, j)
        elif change is not None and change.differs:
            gappy = max(found.source_gaps[j], found.target_gaps[j]) >= 0.01
            examples = new_levels.get(columns[j].name, ())
            levels = _level_changes(shares, examples, stuck=stuck[j], gappy=gappy)
            evidence = " ".join([levels, *_other_changes(found, j, names)])
        elif stuck[j]:
            evidence = f"Stuck at {_commonest(found, j, spell)}"
        elif state == "broken":
            evidence = _lost_link(found, j)
        else:
            movement = [_movement(found, j, spell)] if found.change.values_differ[j] else []
            evidence = " ".join(movement + _other_changes(found, j, names))
        if state == "moved" and found.periodic[j]:
            evidence += " In the source it seldom changes within a period."
        if state == "broken" and trusted[j]:
            state, evidence = "moved", f"{evidence} It is trusted, so it is kept."
        features.append(
            FeatureShift(
                str(names[j]), state, float(scores[j]), evidence, float(distances[j]),
                sources[j], targets[j], float(offsets[j]), is_date,
                bool(found.periodic[j]), shares,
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


def _emptied(found: Measurements) -> NDArray[np.bool_]:
    gone = (found.target_gaps >= _NEARLY_ALL) & (found.source_gaps <= _CLEARLY_FEWER)
    return found.change.gaps_differ & gone


def _stuck(found: Measurements) -> NDArray[np.bool_]:
    """One value has taken over. A feature that was nearly constant anyway must be wholly so."""
    ours, theirs = 1 - found.source_gaps, 1 - found.target_gaps
    was_varied = found.source_at_own_median <= _CLEARLY_FEWER * ours
    # So must a category whose majority only grew: populations differ so, and failed feeds do not.
    coded = list(found.levels)
    was_varied[coded] &= found.source_at_median[coded] <= ours[coded] / 2
    return (
        found.change.values_differ
        & ~found.periodic
        & (found.target_at_median >= np.where(was_varied, _NEARLY_ALL, 1 - 1e-9) * theirs)
        & (found.source_at_median <= _CLEARLY_FEWER * ours)
    )


def _lost_link(found: Measurements, j: int) -> str:
    by_features = found.links.lost[j]
    links = found.links if by_features else found.class_links
    before, now = links.source[j], links.target[j]
    how = "Now runs against" if now < -before / 2 else "No longer goes with"
    partner = "the other features" if by_features else "the class"
    return f"{how} {partner}: the correlation fell from {before:.2f} to {now:z.2f}."


def _level_shares(change: LevelChange, column: Column) -> tuple[LevelShare, ...]:
    """The levels whose shares changed most, in that order."""
    present = np.flatnonzero(change.source + change.target > 0)
    order = np.argsort(-np.abs(change.target - change.source)[present], kind="stable")
    names = (*column.categories, None)
    return tuple(
        LevelShare(names[code], int(code), float(change.source[code]), float(change.target[code]))
        for code in present[order[:_MOST_LEVELS]]
    )


def _level_changes(
    shares: Sequence[LevelShare], examples: Sequence[str], *, stuck: bool, gappy: bool
) -> str:
    """Name the levels that grew and shrank most, and new ones; of two levels, one says it all."""
    changes = [share.target - share.source for share in shares]
    grown, shrunk = shares[int(np.argmax(changes))], shares[int(np.argmin(changes))]
    new = [s for s in shares if s.level is None and s.target - s.source >= _NOTABLE]
    named = [s for s in shares if s in (grown, shrunk, *new)]
    named = [grown] if stuck or len(shares) <= 2 else named
    rows = "the target's filled cells" if gappy else "target rows"
    sentences = []
    for share in named:
        if share.level is not None:
            what = f"Stuck at {quoted(share.level)}" if stuck else f"Equals {quoted(share.level)}"
        else:
            what = "New or rare levels" if share.source else "New levels"
            what += f", such as {listed(examples[:3])}," if examples else ""
        sentences.append(f"{what} {_in_rows(share.source, share.target, rows)}")
    if max(map(abs, changes)) < _NOTABLE:
        sentences.insert(0, "The shares of many levels changed, each a little.")
    return " ".join(sentences)


def _other_changes(found: Measurements, j: int, names: Sequence[str]) -> list[str]:
    sentences = []
    if found.change.gaps_differ[j]:
        sentences.append(_gaps(found, j))
    if found.links.lost[j] or found.class_links.lost[j]:
        sentences.append(_lost_link(found, j))
    if j in found.links.estranged:
        partner = names[found.links.estranged[j]]
        sentences.append(f"No longer goes with {partner}; one of the two may be broken.")
    return sentences


def _gaps(found: Measurements, j: int) -> str:
    return f"Missing {_in_rows(found.source_gaps[j], found.target_gaps[j])}"


def _commonest(found: Measurements, j: int, spell: Spell) -> str:
    shares = _in_rows(found.source_at_median[j], found.target_at_median[j])
    return f"{spell(found.target_spread[1, j], 5)} {shares}"


def _in_rows(before: float, now: float, rows: str = "target rows") -> str:
    return f"in {now:z.0%} of {rows}, against {before:z.0%} in the source."


def _movement(found: Measurements, j: int, spell: Spell) -> str:
    if abs(found.target_at_median[j] - found.source_at_median[j]) >= 0.8 * found.change.distance[j]:
        return f"Equals {_commonest(found, j, spell)}"
    values = np.r_[found.source_spread[:, j], found.target_spread[:, j]]
    if len(np.unique(values)) <= 3 or values[1] == values[4]:
        edge, before, now = found.widest_gap[:, j]
        return f"Above {spell(edge, 5)} {_in_rows(before, now)}"
    # Values that are large but close together need more digits to look different.
    digits = 3 + int(np.log10(max(np.abs(values).max() / (np.ptp(values) or np.inf), 1)))
    low, median, high, new_low, new_median, new_high = (spell(v, digits) for v in values)
    return (
        f"The median was {median} and is {new_median}. Nine in ten values lay between {low} and "
        f"{high}, and now lie between {new_low} and {new_high}."
    )


def _date(seconds: float, digits: int) -> str:
    """With the time of day only where the days alone would look the same."""
    return date_text(seconds, with_time=digits > 6)


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:z,.{digits}g}"
