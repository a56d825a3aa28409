"""The rows that a diagnosis reads: a sample of each table, with every column as bins.

A category's codes have no order. Whatever needs a number (the links between columns, transport)
reads a score for each level instead, which does not depend on the codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtri

from fewshift.drift.histograms import (
    binned,
    histograms,
    level_shares,
    mid_ranks,
    quantiles,
    rounding,
)
from fewshift.drift.links import standardised
from fewshift.drift.periods import constant_together
from fewshift.evaluation.answers import effective_rows
from fewshift.methods.matrices import Matrix, float_rows, some_rows, some_rows_of_each

# The chance that a test of the diagnosis flags two tables that are alike.
FALSE_ALARMS = 0.01
# Both tables' quantiles at these levels are the edges. Two more bins hold the rest, and the gaps.
_EDGE_LEVELS = np.linspace(0, 1, 17)
N_BINS = 2 * len(_EDGE_LEVELS) + 2
# These rows find a shift of 0.3 standard deviations for sure. Wide tables get fewer.
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 4000, 300, 2_000_000

_LEVEL_ROWS = 5  # of both tables together, for a level to get a score of its own
# The commonest levels that set the scores' direction, and that get an indicator.
_MOST_SCALED, _MOST_INDICATORS = 24, 12
_MOST_CONTEXT = 200  # columns; more would cost time and hardly move the scores
_COMMON = 0.05  # a new level with this share of the target is worth naming


@dataclass(frozen=True)
class Sample:
    """Some rows as ``cells`` and as ``bins``, with their class codes (−1 for none).

    ``percentiles`` are each column's 5th, 50th and 95th, of shape (3, n_columns).
    """

    cells: NDArray
    bins: NDArray
    labels: NDArray
    percentiles: NDArray

    def __len__(self) -> int:
        return len(self.cells)


@dataclass(frozen=True)
class Samples:
    """Labelled rows that show what each class looked like, and a random part of the target.

    ``levels`` has the number of codes of each category, and ``periodic`` masks the columns that
    change only between periods.
    """

    source: Sample
    target: Sample
    edges: NDArray
    levels: dict[int, int]
    periodic: NDArray[np.bool_]

    @classmethod
    def draw(
        cls,
        source: Matrix,
        source_labels: NDArray,
        target: Matrix,
        target_labels: NDArray,
        levels: dict[int, int],
        periodic: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> Self:
        """Sample both tables. Labelled target rows stand in for a class that the source lacks."""
        most = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // source.shape[1]))
        labelled = np.flatnonzero(source_labels >= 0)
        labelled = labelled[some_rows_of_each(source_labels[labelled], most, rng)]
        lent = np.flatnonzero(
            (target_labels >= 0) & ~np.isin(target_labels, source_labels[labelled])
        )
        lent = lent[some_rows_of_each(target_labels[lent], most // 2, rng)]
        drawn = some_rows(target.shape[0], most, rng)
        old = np.vstack([float_rows(source, labelled), float_rows(target, lent)])
        new = float_rows(target, drawn)
        pool_new_levels(old, new, source, levels)
        numbers = with_level_scores(old, new, levels)
        before, after = (
            quantiles(table, np.r_[0.05, 0.5, 0.95, _EDGE_LEVELS]) for table in numbers
        )
        edges = np.sort(np.vstack([before[3:], after[3:]]), axis=0)
        cuts = edges + rounding(edges, before[-1] - before[3])
        old_labels = np.r_[source_labels[labelled], target_labels[lent]]
        return cls(
            Sample(old, binned(numbers[0], cuts), old_labels, before[:3]),
            Sample(new, binned(numbers[1], cuts), target_labels[drawn], after[:3]),
            edges,
            levels,
            periodic | constant_together(old, new),
        )

    def weights(self, mix: NDArray) -> NDArray:
        """Return the weights that give the source's rows this class mix."""
        labels = self.source.labels
        return (mix / np.maximum(np.bincount(labels, minlength=len(mix)), 1))[labels]

    def separation(
        self, mix: NDArray, columns: NDArray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        """Return how well some columns tell the tables apart at a class mix, and if that is sure.

        It is 2·AUC − 1 of a naive Bayes classifier, fitted on each half and scored on the other.
        """
        weights = self.weights(mix)
        old, weights = self.source.bins[:, columns][weights > 0], weights[weights > 0]
        new = self.target.bins[:, columns]
        if min(len(old), len(new)) < 4:
            return 0.0, False
        old_half, new_half = rng.permutation(len(old)) % 2, rng.permutation(len(new)) % 2
        coarse = np.r_[np.arange(N_BINS - 1) // 5, (N_BINS - 2) // 5 + 1].astype(np.uint8)
        old, new, n_bins, each = coarse[old], coarse[new], int(coarse[-1]) + 1, range(old.shape[1])
        areas = []
        for half in (0, 1):
            fitted, held_out = old_half == half, old_half != half
            before = histograms(old[fitted], n_bins, weights[fitted])
            log_ratios = np.log(
                (histograms(new[new_half == half], n_bins) + 0.02) / (before + 0.02)
            )
            low = log_ratios[old[held_out], each].sum(axis=1)
            high = np.sort(log_ratios[new[new_half != half], each].sum(axis=1))
            beaten = np.searchsorted(high, low, "left") + np.searchsorted(high, low, "right")
            areas.append(1 - np.average(beaten, weights=weights[held_out]) / (2 * len(high)))
        separation = 2 * float(np.mean(areas)) - 1
        # The halves train each other, so they count as one test on half of the rows.
        error = np.sqrt((2 / effective_rows(weights) + 2 / len(new)) / 3)
        return max(separation, 0.0), bool(separation > -ndtri(FALSE_ALARMS / 4) * error)


def pool_new_levels(old: NDArray, new: NDArray, source: Matrix, levels: dict[int, int]) -> None:
    """Give the code of unlisted levels to those that are new to each sample, in place.

    A level is new to a source row if no other has it. More rows of the source's kind would bring
    as many new levels as that (Good and Turing). A common new level that is listed keeps its name.
    """
    for j, n_levels in levels.items():
        cells = float_rows(source[:, [j]], np.arange(source.shape[0]))[:, 0]
        counts = np.bincount(cells[~np.isnan(cells)].astype(np.intp), minlength=n_levels)
        rare = level_shares(new[:, j], n_levels) < _COMMON
        old[np.isin(old[:, j], np.flatnonzero(counts == 1)), j] = n_levels - 1
        new[np.isin(new[:, j], np.flatnonzero((counts == 0) & rare)), j] = n_levels - 1


def indicators(old: NDArray, new: NDArray, columns: Sequence[int]) -> list[NDArray[np.float32]]:
    """Return for both samples an indicator of each of the old one's commonest levels."""
    places, levels = [], []
    for j in columns:
        codes, counts = np.unique(old[~np.isnan(old[:, j]), j], return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
        common = common[counts[common] >= _LEVEL_ROWS]
        places += [j] * len(common)
        levels += codes[common].tolist()
    return [(table[:, places] == levels).astype(np.float32) for table in (old, new)]


def with_level_scores(old: NDArray, new: NDArray, levels: dict[int, int]) -> list[NDArray]:
    """Return both samples with each level replaced by a score (optimal scaling).

    The scores are those that go best with the rest of the row. They are fitted on both samples at
    once, so that what they fit by chance is the same in both and cannot pass for a lost link.
    """
    if not levels:
        return [old, new]
    context, owners = _context(old, new, levels)
    cells = np.vstack([old, new])
    for j, n_levels in levels.items():
        if len(known := np.flatnonzero(~np.isnan(cells[:, j]))):
            codes = cells[known, j].astype(np.intp)
            codes[np.bincount(codes)[codes] < _LEVEL_ROWS] = n_levels - 1
            members = sparse.csr_array(
                (np.ones(len(known)), (codes, known)), (n_levels, len(cells))
            )
            sums = (members @ context)[:, owners != j]
            cells[known, j] = _level_scores(sums, np.bincount(codes, minlength=n_levels))[codes]
    return np.split(cells, [len(old)])


def _context(old: NDArray, new: NDArray, levels: dict[int, int]) -> tuple[NDArray, NDArray]:
    """Return ranks and indicators, standardised within each sample, and the column behind each."""
    numbers = [j for j in range(old.shape[1]) if j not in levels]
    numbers = numbers[:: len(numbers) // _MOST_CONTEXT + 1]
    coded = list(levels)[:: len(levels) * _MOST_INDICATORS // (2 * _MOST_CONTEXT) + 1]
    marks = [indicators(old, new, [j]) for j in coded]
    octiles, parts = np.linspace(0, 1, 9), []
    for side, table in enumerate((old, new)):
        bins = binned(table[:, numbers], quantiles(table[:, numbers], octiles))
        ranks = [mid_ranks(bins, histograms(bins, len(octiles) + 2))] if numbers else []
        part = np.hstack([*ranks, *(pair[side] for pair in marks)])
        parts.append(standardised(part) * np.sqrt(len(part)))
    return np.vstack(parts), np.r_[numbers, np.repeat(coded, [pair[0].shape[1] for pair in marks])]


def _level_scores(sums: NDArray, counts: NDArray) -> NDArray:
    """Return each level's mean along the direction in which the commonest levels differ most."""
    common = np.argsort(-counts, kind="stable")[:_MOST_SCALED]
    between = sums[common] / np.sqrt(np.maximum(counts[common], 1))[:, None]
    # Levels that nothing tells apart still differ, by how common they are.
    scores = 1e-3 * np.argsort(np.argsort(counts, kind="stable")) / len(counts)
    if between.any():
        direction = np.linalg.svd(between, full_matrices=False)[2][0]
        direction *= np.sign(direction[np.abs(direction).argmax()])
        scores += sums @ direction / (counts + _LEVEL_ROWS)
    return scores
