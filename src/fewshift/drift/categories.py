"""Category columns, whose codes name levels and have no order.

The shares of the levels are compared as they are. Everything that needs a number (the ties between
columns, transport) reads a score for each level instead, which does not depend on the codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.bins import (
    binned,
    effective_rows,
    histograms,
    mid_ranks,
    quantiles,
    shares_differ,
)
from fewshift.drift.links import unit_columns
from fewshift.methods.matrices import Matrix_tables as Matrix
from fewshift.methods.matrices import dense
from fewshift.tables.column import Column

_FEWEST_ROWS = 5  # of both tables together, for a level to get a score of its own
# The commonest levels that set the scores' direction, that serve as context, and that are tested.
_MOST_SCALED, _MOST_INDICATORS, _MOST_TESTED = 24, 12, 30
_MOST_CONTEXT = 200  # columns; more would cost time and hardly move the scores
_COMMON = 0.05  # a new level with this share of the target is worth naming


@dataclass(frozen=True)
class LevelChange:
    """The shares of a category's levels among the known cells of each table.

    The last share is of the levels that the schema does not list: new ones, and pooled rare ones.
    ``distance`` is the share of rows that would have to change level, measured on held-out rows.
    """

    source: NDArray[np.float64]
    target: NDArray[np.float64]
    distance: float
    differs: bool


def level_counts(columns: Sequence[Column] | None) -> dict[int, int]:
    """The number of codes of each coded column, by position, with the one for unlisted levels."""
    return {j: len(c.categories) + 1 for j, c in enumerate(columns or ()) if c.coded}


def level_shares(cells: NDArray, n_levels: int, weights: NDArray | None = None) -> NDArray:
    """The share of each level among the cells that are not gaps."""
    known = ~np.isnan(cells)
    each = None if weights is None else weights[known]
    counts = np.bincount(cells[known].astype(np.intp), each, n_levels)
    return counts / max(counts.sum(), 1e-300)


def pool_new_levels(old: NDArray, new: NDArray, source: Matrix, levels: dict[int, int]) -> None:
    """Give the code of unlisted levels to those that are new to each sample, in place.

    A level is new to a source row if no other has it. More rows of the source's kind would bring
    as many new levels as that (Good and Turing). A common new level that is listed keeps its name.
    """
    for j, n_levels in levels.items():
        cells = dense(source[:, [j]], np.arange(source.shape[0]))[:, 0]
        counts = np.bincount(cells[~np.isnan(cells)].astype(np.intp), minlength=n_levels)
        rare = level_shares(new[:, j], n_levels) < _COMMON
        old[np.isin(old[:, j], np.flatnonzero(counts == 1)), j] = n_levels - 1
        new[np.isin(new[:, j], np.flatnonzero((counts == 0) & rare)), j] = n_levels - 1


def compare_levels(
    source: NDArray,
    weights: NDArray,
    target: NDArray,
    n_levels: int,
    needed: float,
    least_effect: float,
) -> LevelChange:
    """Test whether one category's levels are shared out differently in two tables.

    The commonest levels are tested one by one. To see a change that is spread over many rare ones,
    each half of the rows names the levels that grew, and the other half says by how much.
    """
    known = ~np.isnan(source) & (weights > 0)
    source, weights, target = source[known], weights[known], target[~np.isnan(target)]
    before, after = level_shares(source, n_levels, weights), level_shares(target, n_levels)
    if not (len(source) and len(target)):
        return LevelChange(before, after, 0.0, differs=False)
    tested = np.argsort(-(before + after), kind="stable")[:_MOST_TESTED]
    ours, theirs = before[tested], after[tested]
    n, m = effective_rows(weights), len(target)
    differs = bool(shares_differ(ours, n, theirs, m, needed, least_effect).any())
    distance = np.abs(ours - theirs).max()
    if min(len(source), m) >= 2:
        old = [level_shares(source[half::2], n_levels, weights[half::2]) for half in (0, 1)]
        new = [level_shares(target[half::2], n_levels) for half in (0, 1)]
        grown = [new[1 - half] > old[1 - half] for half in (0, 1)]
        was, now = (np.mean([side[0] @ grown[0], side[1] @ grown[1]]) for side in (old, new))
        # The halves choose for each other, so they count as one test on half of the rows.
        differs |= bool(now > was and shares_differ(was, n / 2, now, m / 2, needed, least_effect))
        distance = max(distance, now - was)
    return LevelChange(before, after, float(min(distance, 1)), differs)


def indicators(tables: Sequence[NDArray], columns: Sequence[int]) -> list[NDArray[np.float32]]:
    """For each table, 0 or 1 for the first table's commonest levels in these columns."""
    places, levels = [], []
    for j in columns:
        codes, counts = np.unique(tables[0][~np.isnan(tables[0][:, j]), j], return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
        common = common[counts[common] >= _FEWEST_ROWS]
        places += [j] * len(common)
        levels += codes[common].tolist()
    return [(table[:, places] == levels).astype(np.float32) for table in tables]


def scored(tables: Sequence[NDArray], levels: dict[int, int]) -> list[NDArray]:
    """The source and the target with each level replaced by a score (optimal scaling).

    The scores are those that go best with the rest of the row. They are fitted on both tables at
    once, so that what they fit by chance is the same in both and cannot pass for a lost tie.
    """
    if not levels:
        return list(tables)
    context, owners = _context(tables, levels)
    cells = np.vstack(tables)
    for j, n_levels in levels.items():
        known = np.flatnonzero(~np.isnan(cells[:, j]))
        codes = cells[known, j].astype(np.intp)
        if len(known):
            codes[np.bincount(codes)[codes] < _FEWEST_ROWS] = n_levels - 1
            members = sparse.csr_array(
                (np.ones(len(known)), (codes, known)), (n_levels, len(cells))
            )
            sums = (members @ context)[:, owners != j]
            cells[known, j] = _level_scores(sums, np.bincount(codes, minlength=n_levels))[codes]
    return np.split(cells, [len(tables[0])])


def _context(tables: Sequence[NDArray], levels: dict[int, int]) -> tuple[NDArray, NDArray]:
    """Ranks and indicators, standardised within each table, and the column behind each."""
    numbers = [j for j in range(tables[0].shape[1]) if j not in levels]
    numbers = numbers[:: len(numbers) // _MOST_CONTEXT + 1]
    coded = list(levels)[:: len(levels) * _MOST_INDICATORS // (2 * _MOST_CONTEXT) + 1]
    marks = [indicators(tables, [j]) for j in coded]
    parts = []
    for side, table in enumerate(tables):
        bins = binned(table[:, numbers], quantiles(table[:, numbers], np.linspace(0, 1, 9)))
        ranks = [mid_ranks(bins, histograms(bins, 11))] if numbers else []
        part = np.hstack([*ranks, *(pair[side] for pair in marks)])
        parts.append(unit_columns(part, np.ones(len(part))) * np.sqrt(len(part)))
    return np.vstack(parts), np.r_[numbers, np.repeat(coded, [pair[0].shape[1] for pair in marks])]


def _level_scores(sums: NDArray, counts: NDArray) -> NDArray:
    """Each level's mean along the direction in which the commonest levels differ most."""
    common = np.argsort(-counts, kind="stable")[:_MOST_SCALED]
    between = sums[common] / np.sqrt(np.maximum(counts[common], 1))[:, None]
    # Levels that nothing tells apart still differ, by how common they are.
    scores = 1e-3 * np.argsort(np.argsort(counts, kind="stable")) / len(counts)
    if between.any():
        direction = np.linalg.svd(between, full_matrices=False)[2][0]
        direction *= np.sign(direction[np.abs(direction).argmax()])
        scores += sums @ direction / (counts + _FEWEST_ROWS)
    return scores
