"""The binned rows that a diagnosis reads, and what is measured on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fewshift.drift.bins import (
    binned,
    cumulative,
    difference,
    effective_rows,
    evidence_needed,
    histograms,
    mid_ranks,
    quantiles,
    rounding,
)
from fewshift.drift.categories import compare_levels, pool_new_levels, scored
from fewshift.drift.links import Links, class_links, feature_links, unit_columns
from fewshift.drift.periods import constant_together
from fewshift.drift.states import Measurements
from fewshift.methods.matrices import Matrix_tables as Matrix
from fewshift.methods.matrices import dense, some_rows, some_rows_of_each

_LEVELS = np.linspace(0, 1, 17)
# Cohen's h of about 0.3 deviations: less is a trifle, and these rows find that much for sure.
_LEAST_EFFECT, _MOST_ROWS, _MOST_CELLS = 0.25, 4000, 2_000_000
_FEWEST_LABELS = 10  # of the target, for a correlation with the class
BINS = 2 * len(_LEVELS) + 2
FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class BinnedRows:
    """Some rows, their bins, their classes (−1 for none) and each column's usual range.

    ``cells`` are the rows as given; in ``values`` a category's codes have become scores.
    """

    cells: NDArray
    values: NDArray
    codes: NDArray
    classes: NDArray
    spread: NDArray


@dataclass(frozen=True)
class Samples:
    """Labelled rows that say what each class looked like, and a random part of the target.

    ``levels`` has the number of codes of each category column, and ``periodic`` marks the columns
    that change only between periods.
    """

    source: BinnedRows
    target: BinnedRows
    edges: NDArray
    levels: dict[int, int]
    periodic: NDArray[np.bool_]

    @classmethod
    def of(
        cls,
        source: Matrix,
        known: NDArray,
        target: Matrix,
        given: NDArray,
        levels: dict[int, int],
        periodic: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> Self:
        """Sample both tables. Labelled target rows stand for a class that the source lacks."""
        most = min(_MOST_ROWS, max(300, _MOST_CELLS // source.shape[1]))
        old = np.flatnonzero(known >= 0)
        old = old[some_rows_of_each(known[old], most, rng)]
        new = np.flatnonzero((given >= 0) & ~np.isin(given, known[old]))
        new = new[some_rows_of_each(given[new], most // 2, rng)]
        recent = some_rows(target.shape[0], most, rng)
        cells = np.vstack([dense(source, old), dense(target, new)]), dense(target, recent)
        pool_new_levels(*cells, source, levels)
        tables, classes = scored(cells, levels), np.r_[known[old], given[new]]
        ours, theirs = (quantiles(values, np.r_[0.05, 0.5, 0.95, _LEVELS]) for values in tables)
        edges = np.sort(np.vstack([ours[3:], theirs[3:]]), axis=0)
        cuts = edges + rounding(edges, ours[-1] - ours[3])
        return cls(
            BinnedRows(cells[0], tables[0], binned(tables[0], cuts), classes, ours[:3]),
            BinnedRows(cells[1], tables[1], binned(tables[1], cuts), given[recent], theirs[:3]),
            edges,
            levels,
            periodic | constant_together(*cells),
        )

    def weights(self, mix: NDArray) -> NDArray:
        """The weights that give the source's rows this class mix."""
        classes = self.source.classes
        return (mix / np.maximum(np.bincount(classes, minlength=len(mix)), 1))[classes]

    def measure(self, mix: NDArray) -> Measurements:
        """Compare every column of the target with the source's at this class mix."""
        ours, theirs, weights = self.source, self.target, self.weights(mix)
        before, after = histograms(ours.codes, BINS, weights), histograms(theirs.codes, BINS)
        change = difference(
            before, effective_rows(weights), after, len(theirs.codes),
            false_alarms=FALSE_ALARMS, least_effect=_LEAST_EFFECT,
        )  # fmt: skip
        needed = evidence_needed(before.shape[1], FALSE_ALARMS)
        levels = {
            j: compare_levels(
                ours.cells[:, j], weights, theirs.cells[:, j], n, needed, _LEAST_EFFECT
            )
            for j, n in self.levels.items()
        }
        for j, found in levels.items():
            change.distance[j], change.values_differ[j] = found.distance, found.differs
        # Ties to a period's value are ties to time, which a later table need not repeat.
        our_ranks = mid_ranks(ours.codes, before) * ~self.periodic
        their_ranks = mid_ranks(theirs.codes, after) * ~self.periodic
        links = feature_links(
            unit_columns(our_ranks, weights),
            weights,
            unit_columns(their_ranks, np.ones(len(their_ranks))),
            change.values_differ,
        )
        labelled = theirs.classes >= 0
        by_class = Links(links.source, links.target, np.zeros_like(links.lost))
        if labelled.sum() >= _FEWEST_LABELS:
            shown = np.bincount(theirs.classes[labelled], minlength=len(mix))
            by_class = class_links(
                our_ranks, ours.classes, self.weights(shown),
                their_ranks[labelled], theirs.classes[labelled],
            )  # fmt: skip
        above = 1 - cumulative(before), 1 - cumulative(after)
        widest = np.abs(above[0] - above[1]).argmax(axis=0), np.arange(before.shape[1])
        medians = ours.spread[1].copy(), theirs.spread[1].copy()
        for j, found in levels.items():
            medians[0][j], medians[1][j] = found.source.argmax(), found.target.argmax()
        return Measurements(
            widest_gap=np.stack([self.edges[widest], above[0][widest], above[1][widest]]),
            source_spread=ours.spread,
            target_spread=theirs.spread,
            source_gaps=before[-1],
            target_gaps=after[-1],
            source_at_median=np.average(ours.cells == medians[1], axis=0, weights=weights),
            target_at_median=np.mean(theirs.cells == medians[1], axis=0),
            source_at_own_median=np.mean(ours.cells == medians[0], axis=0),
            change=change,
            links=links,
            class_links=by_class,
            levels=levels,
            periodic=self.periodic,
        )

    def separation(
        self, mix: NDArray, columns: NDArray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        """How well these columns tell the tables apart at this mix, and whether it beats chance."""
        ours, theirs = self.source.codes[:, columns], self.target.codes[:, columns]
        return _separation(ours, self.weights(mix), theirs, rng)


def _separation(
    ours: NDArray, weights: NDArray, theirs: NDArray, rng: np.random.Generator
) -> tuple[float, bool]:
    """2·AUC − 1 of a cross-fitted scorer of source against target, and whether it beats chance.

    The scorer adds up, over the columns, how much more of the target lies in a value's bin.
    """
    ours, weights = ours[weights > 0], weights[weights > 0]
    if min(len(ours), len(theirs)) < 4:
        return 0.0, False
    our_half, their_half = rng.permutation(len(ours)) % 2, rng.permutation(len(theirs)) % 2
    coarse = np.r_[np.arange(BINS - 1) // 5, (BINS - 2) // 5 + 1].astype(np.uint8)
    ours, theirs, columns = coarse[ours], coarse[theirs], np.arange(ours.shape[1])
    areas = []
    for half in (0, 1):
        fit, held = our_half == half, our_half != half
        before = histograms(ours[fit], int(coarse[-1]) + 1, weights[fit])
        after = histograms(theirs[their_half == half], int(coarse[-1]) + 1)
        votes = np.log((after + 0.02) / (before + 0.02))
        low = votes[ours[held], columns].sum(axis=1)
        high = np.sort(votes[theirs[their_half != half], columns].sum(axis=1))
        beaten = np.searchsorted(high, low, "left") + np.searchsorted(high, low, "right")
        areas.append(1 - np.average(beaten, weights=weights[held]) / (2 * len(high)))
    overall = 2 * float(np.mean(areas)) - 1
    # The halves train each other, so they count as one test on half of the rows.
    error = np.sqrt((2 / effective_rows(weights) + 2 / len(theirs)) / 3)
    return max(overall, 0.0), bool(overall > -ndtri(FALSE_ALARMS / 4) * error)
