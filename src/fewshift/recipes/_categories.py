"""Categories as numbers, for the learners that cannot read codes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import Beside, Columns, Lookup, dense
from fewshift.recipes._view import View

# A level gets a column of its own if it is among this many, and has this share of the rows.
MOST_INDICATORS, _LEAST_SHARE = 12, 0.02
# A level's class rates are drawn to the table's by this many made-up rows. One with fewer real rows
# than _FEWEST_ROWS gets the table's, since its rates would give its own labels away.
_PRIOR_ROWS, _FEWEST_ROWS = 20, 8
_MOST_CLASSES = 4
_ENOUGH_COVERED = 0.8  # of the rows, by common levels


def as_numbers(view: View, *, rates: bool = False) -> View:
    """Put the number columns first, and then a 0/1 column for each common level of a category.

    A category with many rows in other levels also gets its class rates; with ``rates``, all do.
    """
    categories, numbers = np.flatnonzero(view.levels), np.flatnonzero(view.levels == 0)
    if len(categories) == 0:
        return view
    rows = view.labelled
    cells = dense(rows.values[:, categories]).T
    tables = []
    for column, levels in zip(cells, view.levels[categories], strict=True):
        codes = np.where(np.isnan(column), levels, column).astype(np.intp)
        counts = np.bincount(codes, minlength=levels + 1)
        common = np.argsort(-counts, kind="stable")[:MOST_INDICATORS]
        common = common[counts[common] >= _LEAST_SHARE * len(codes)]
        parts = [np.arange(levels + 1)[:, None] == common[: 1 if levels == 3 else None]]
        if rates or counts[common].sum() < _ENOUGH_COVERED * len(codes):
            parts.append(_rates(codes, counts, rows.codes))
        tables.append(np.hstack(parts, dtype=np.float32))
    view_after = view.then(Beside(((Columns(numbers),), (Lookup(categories, tuple(tables)),))))
    width = view_after.source.values.shape[1]
    trusted = np.pad(view.trusted[numbers], (0, width - len(numbers)), constant_values=True)
    return replace(view_after, levels=np.zeros(width, int), trusted=trusted)


def _rates(levels: NDArray, counts: NDArray, classes: NDArray) -> NDArray:
    totals = np.bincount(classes)
    shown = np.argsort(-totals, kind="stable")[: min(max(len(totals) - 1, 1), _MOST_CLASSES)]
    hits = np.column_stack([np.bincount(levels, classes == c, len(counts)) for c in shown])
    prior = totals[shown] / len(classes)
    rates = (hits + _PRIOR_ROWS * prior) / (counts[:, None] + _PRIOR_ROWS)
    return np.where(counts[:, None] >= _FEWEST_ROWS, rates, prior)
