"""Shapley values of a black box, within a fixed number of evaluations for each row.

A walk starts at a made-up row and takes over the explained row's cells one step at a time. Each
column is credited with the change in log-odds at its step, so a walk adds up exactly. Every walk is
also taken in the opposite order, which shares an interaction of two columns evenly. Starts and
orders are fixed, so a row's explanation depends on nothing but the row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.profile import Profile
from fewshift.model.steps import Matrix, dense
from fewshift.tables.schema import Schema
from fewshift.tables.text import Corpus, Texts, texts_of, with_texts

# Evaluations for each row: with their overhead, they stay under 300 predictions.
_EVALUATIONS = 192
_MOST_PAIRS = 16
# A wider table gives a step of its own to the row's strongest columns, and groups the others.
_MOST_STEPS, _GROUPS = 48, 8
_CELLS_AT_ONCE = 4_000_000

LogOdds = Callable[[Matrix], NDArray]


@dataclass(frozen=True)
class _Start:
    """A made-up row, its log-odds, and the order in which walks from it take their steps."""

    cells: NDArray
    log_odds: NDArray
    order: NDArray


class Explainer:
    """Explains ``log_odds``, which maps encoded rows to (n_rows, n_outputs), by the ``columns``.

    Those are positions among the schema's parts. Made-up rows come from the profile's quantiles.
    """

    def __init__(
        self, schema: Schema, columns: NDArray, profile: Profile, log_odds: LogOdds
    ) -> None:
        self._schema, self._columns, self._log_odds = schema, columns, log_odds
        self._quantiles = profile.quantiles[:, columns]
        self._density = None if profile.density is None else profile.density[columns]
        self._features = _Features(schema, columns)
        self._steps = min(len(columns), _MOST_STEPS)

    def explain(self, values: Matrix, outputs: NDArray) -> tuple[NDArray, NDArray]:
        """Return each row's effects, (n_rows, n_columns), and its base, for its one of the outputs."""
        effects = np.zeros((values.shape[0], len(self._columns)))
        for span in self._blocks(values):
            effects[span] = self._effects(values[span], outputs[span, None])[..., 0]
        means = self._typical[0]
        base = np.mean([start.log_odds for start in self._starts], axis=0) + means.sum(axis=0)
        effects -= means.T[outputs]
        return effects, base[outputs]

    @property
    def importances(self) -> NDArray:
        """The mean size of each column's effect on typical rows."""
        return self._typical[1]

    @cached_property
    def _typical(self) -> tuple[NDArray, NDArray]:
        """The mean effects on typical rows, (n_columns, n_outputs), and the importances.

        Moving the means into the base rids an additive model's effects of the luck of a few starts.
        """
        n_outputs = len(self._starts[0].log_odds)
        if self._density is not None:
            sizes = np.abs(self._slopes * self._quantiles.T).mean(axis=1)
            return np.zeros((len(self._columns), n_outputs)), sizes * self._density
        values = self._features(_shuffled(self._quantiles, seed=1))
        outputs = np.broadcast_to(np.arange(n_outputs), (len(values), n_outputs))
        effects = np.concatenate(
            [self._effects(values[s], outputs[s]) for s in self._blocks(values)]
        )
        means = effects.mean(axis=0)
        return means, np.abs(effects - means).mean(axis=(0, 2))

    @cached_property
    def _starts(self) -> list[_Start]:
        """Rows that between them cover each column's distribution evenly."""
        pairs = min(_MOST_PAIRS, _EVALUATIONS // (2 * max(self._steps, 1)))
        if self._density is None:
            middles = (np.arange(pairs) + 0.5) / pairs * len(self._quantiles)
            cells = _shuffled(self._quantiles[middles.astype(int)], seed=0)
            log_odds = self._log_odds(self._features(cells))
        else:
            cells = np.zeros((pairs, 1), np.float32)
            log_odds = self._log_odds(sparse.csr_matrix((pairs, len(self._schema.columns))))
        random = np.random.RandomState(2)
        return [
            _Start(*start, random.permutation(self._steps))
            for start in zip(cells, log_odds, strict=True)
        ]

    def _blocks(self, values: Matrix) -> Iterator[slice]:
        width = values.shape[1]
        if self._density is not None:
            width = max(sparse.csr_matrix(values).getnnz(axis=1).max(initial=1), width // 50)
        size = max(1, _CELLS_AT_ONCE // (max(width, 32) * max(self._steps, 1)))
        return (slice(first, first + size) for first in range(0, values.shape[0], size))

    def _effects(self, values: Matrix, outputs: NDArray) -> NDArray:
        """Return the mean of all walks, as (n_rows, n_columns, n_outputs a row)."""
        if not len(self._columns):
            return np.zeros((len(outputs), 0, outputs.shape[1]))
        if self._density is not None:
            return self._sparse_effects(values, outputs)
        cells = self._features.cells(values)

        def evaluate(mixed: NDArray) -> NDArray:
            return self._log_odds(self._features(mixed.reshape(-1, cells.shape[1]), values))

        walks = _Walks(cells, outputs, evaluate)
        if cells.shape[1] <= _MOST_STEPS:
            return np.mean([walks.singly(start) for start in self._starts], axis=0)
        reach = np.ptp(self._curves, axis=1).max(axis=(0, 2))
        effects, worded = [], self._features.worded
        numbers = cells.copy()
        numbers[:, worded] = np.nan
        for start, curves in zip(self._starts, self._curves, strict=True):
            alone, beyond = _interpolated(self._knots, curves, numbers, outputs)
            strength = np.abs(alone).sum(axis=2) + reach * (0.25 + beyond)
            strength[:, worded] = np.inf
            effects.append(walks.grouped(start, alone, strength))
        return np.mean(effects, axis=0)

    @cached_property
    def _knots(self) -> NDArray:
        """Each column's ends and quartiles, of which two are the starts' own cells."""
        count = len(self._quantiles)
        return self._quantiles[[0, count // 4, count // 2, 3 * count // 4, -1]]

    @cached_property
    def _curves(self) -> NDArray:
        """What each knot alone does to each start: (n_starts, n_knots, n_columns, n_outputs)."""
        width = len(self._columns)
        size = max(1, _CELLS_AT_ONCE // len(self._schema.feature_names))
        curves = np.zeros((len(self._starts), *self._knots.shape, len(self._starts[0].log_odds)))
        for start, curve in zip(self._starts, curves, strict=True):
            changed = np.argwhere(_differ(self._knots, start.cells))
            for first in range(0, len(changed), size):
                knots, columns = changed[first : first + size].T
                cells = np.broadcast_to(start.cells, (len(knots), width)).copy()
                cells[np.arange(len(knots)), columns] = self._knots[knots, columns]
                curve[knots, columns] = self._log_odds(self._features(cells)) - start.log_odds
        return curves

    @cached_property
    def _slopes(self) -> NDArray:
        """What a unit of each column alone does to the empty row: (n_columns, n_outputs)."""
        sizes, count = self._quantiles[0], len(self._columns)
        shape = count, len(self._schema.columns)
        rows = sparse.csr_matrix((sizes, self._columns, np.arange(count + 1)), shape)
        return (self._log_odds(rows) - self._starts[0].log_odds) / sizes[:, None]

    def _sparse_effects(self, values: Matrix, outputs: NDArray) -> NDArray:
        """Walk from the empty row through each row's own cells, padded to one length."""
        rows = sparse.csr_matrix(values)[:, self._columns].sorted_indices()
        rows.eliminate_zeros()
        counts = np.diff(rows.indptr)
        filled = np.arange(max(counts.max(), 1)) < counts[:, None]
        cells, places = np.zeros(filled.shape, np.float32), np.zeros(filled.shape, int)
        cells[filled], places[filled] = rows.data, rows.indices

        def evaluate(mixed: NDArray) -> NDArray:
            kept = mixed != 0
            columns = np.broadcast_to(self._columns[places][:, None], mixed.shape)[kept]
            bounds = np.append(0, kept.sum(axis=2).cumsum())
            shape = len(bounds) - 1, len(self._schema.columns)
            return self._log_odds(sparse.csr_matrix((mixed[kept], columns, bounds), shape))

        walks = _Walks(cells, outputs, evaluate)
        alone = self._slopes[places[..., None], outputs[:, None]] * np.nan_to_num(cells)[..., None]
        found = [walks.grouped(start, alone, np.abs(alone).sum(axis=2)) for start in self._starts]
        effects = np.zeros((*rows.shape, outputs.shape[1]))
        effects[np.nonzero(filled)[0], places[filled]] = np.mean(found, axis=0)[filled]
        return effects


class _Features:
    """Turns the cells of some of a schema's parts back into encoded rows; the others are 0.

    A cell with words cannot be one number. The explained row's own is the marker −1 − its position,
    a made-up level has the level's words, and a made-up text has a length and no words.
    """

    def __init__(self, schema: Schema, columns: NDArray) -> None:
        self._schema, self._starts = schema, schema.parts[1][columns]
        owners = schema.parts[0][columns]
        self.worded = [i for i, owner in enumerate(owners) if schema.columns[owner].has_words]

    def cells(self, values: Matrix) -> NDArray:
        cells = dense(values)[:, self._starts]
        cells[:, self.worded] = -1 - np.arange(len(cells))[:, None]
        return cells

    def __call__(self, cells: NDArray, rows: Any = None) -> NDArray:
        """``rows`` are the encoded rows that the markers stand for."""
        width, texts = len(self._schema.feature_names), {}
        if not self.worded and np.array_equal(self._starts, np.arange(width)):
            return cells
        values = np.zeros((len(cells), width), cells.dtype)
        values[:, self._starts] = cells
        for feature in self._starts[self.worded].tolist():
            strings = [*self._schema.feature_columns[feature].categories, ""]
            codes = np.fmin(values[:, feature], len(strings) - 1).astype(int)
            if (own := codes < 0).any():
                values[own, feature] = rows[-1 - codes[own], feature]
                strings += texts_of(rows)[feature].strings[::-1].tolist()
            texts[feature] = Texts(Corpus(np.array(strings, object)), codes % len(strings))
        return with_texts(values, texts)


class _Walks:
    """Walks to some rows. ``evaluate`` gives the log-odds of (n_rows, n_steps, n_cells) cells."""

    def __init__(self, cells: NDArray, outputs: NDArray, evaluate: LogOdds) -> None:
        self._cells, self._outputs, self._evaluate = cells, outputs, evaluate
        self._ends = self._heights(cells[:, None])

    def singly(self, start: _Start) -> NDArray:
        """Return the effects when each cell has a step of its own."""
        return self._changes(start, np.arange(len(start.order))[None])

    def grouped(self, start: _Start, alone: NDArray, strength: NDArray) -> NDArray:
        """Return the effects when weak cells share steps.

        Each gets what it does ``alone``, and in proportion to that a part of what its step leaves.
        """
        differs = _differ(self._cells, start.cells)
        ranks = np.argsort(np.argsort(np.where(differs, -strength, 1), kind="stable"))
        singles = len(start.order) - _GROUPS
        labels = np.where(ranks < singles, ranks, singles + ranks % _GROUPS)
        changes, rows = self._changes(start, labels), np.arange(len(labels))[:, None]

        def of_step(parts: NDArray) -> NDArray:
            sums = np.zeros(changes.shape)
            np.add.at(sums, (rows, labels), parts)
            return sums[rows, labels]

        alone = alone * differs[..., None]
        sizes = (np.abs(alone) + 1e-9) * differs[..., None]
        shares = sizes / np.maximum(of_step(sizes), 1e-300)
        return alone + shares * (changes[rows, labels] - of_step(alone))

    def _changes(self, start: _Start, labels: NDArray) -> NDArray:
        """Return the change at the step of each label, as the mean of a walk and its opposite."""
        count, changes = len(start.order), []
        first = start.log_odds[self._outputs][:, None]
        for order in (start.order, count - 1 - start.order):
            taken = (
                order.astype(np.int8)[labels][:, None] < np.arange(1, count, dtype="i1")[:, None]
            )
            between = self._heights(np.where(taken, self._cells[:, None], start.cells))
            changes.append(np.diff(np.hstack([first, between, self._ends]), axis=1)[:, order])
        return np.mean(changes, axis=0)

    def _heights(self, mixed: NDArray) -> NDArray:
        log_odds = self._evaluate(mixed)
        log_odds = log_odds.reshape(*mixed.shape[:2], log_odds.shape[1])
        return np.take_along_axis(log_odds, self._outputs[:, None], axis=2)


def _interpolated(
    knots: NDArray, curves: NDArray, cells: NDArray, outputs: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each cell's effect by its column's curve, and its ranges beyond that, up to 10."""
    columns = np.arange(cells.shape[1])
    place = (knots[1:-1, None] <= cells).sum(axis=0)
    low, high = knots[place, columns], knots[place + 1, columns]
    with np.errstate(all="ignore"):
        along = np.nan_to_num((cells - low) / (high - low)).clip(0, 1)[..., None]
        outside = np.maximum(knots[0] - cells, cells - knots[-1]) / (knots[-1] - knots[0])
    below, above = (
        curves[p[..., None], columns[:, None], outputs[:, None]] for p in (place, place + 1)
    )
    gaps = np.isnan(cells)
    alone = np.where(gaps[..., None], 0, below + along * (above - below))
    return alone, np.where(gaps, 1, np.nan_to_num(outside).clip(0, 10))


def _differ(cells: NDArray, others: NDArray) -> NDArray:
    return (cells != others) & ~(np.isnan(cells) & np.isnan(others))


def _shuffled(quantiles: NDArray, seed: int) -> NDArray:
    """Shuffle each column by itself. RandomState's numbers are the same in every NumPy."""
    order = np.random.RandomState(seed).random_sample(quantiles.shape).argsort(axis=0)
    return np.take_along_axis(quantiles, order, axis=0)
