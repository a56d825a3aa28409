"""Folds that keep duplicates, ids and groups together, and the rows that are scored out of fold."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.tables.row_ids import feature_hashes
from fewshift.training.dataset import Dataset, EncodedTable

# A table with this few distinct rows repeats them by chance. Holding out every copy of one would
# test the model on a kind of row that it will never meet unprepared.
_FEW_DISTINCT = 16
_MOST_PLACED_ONE_BY_ONE = 20_000  # more groups even out when they are dealt in turn
# Each fold has this many stretches of time. With one, the folds' class rates and calibrations would
# differ so much that their answers could not be pooled.
_STRETCHES = 12
_MOST_ROWS_FOR_FOUR, _MOST_CELLS_FOR_FOUR = 900, 500_000
# These give an interval of about ±0.005, or as many more as it takes to find the rarest class's.
_MOST_SOURCE_ROWS_SCORED, _MOST_EVIDENCE_ROWS, _RAREST_ROWS = 20_000, 100_000, 200

# A source with more labelled rows ships fits that saw far more than those out of fold did. It spares
# so many to calibrate them on, which gives a rare class's mean probability within about 2%, of the
# classes that have enough.
_MOST_ROWS_UNSPARED, _SPARE_ROWS, _ROWS_TO_SPARE_ANY = 150_000, 50_000, 100


class Side(IntEnum):
    """A table's position among a data set's. Source rows are answered by the source's path."""

    SOURCE = 0
    TARGET = 1


@dataclass(frozen=True)
class ScoredRows:
    """The labelled rows that are predicted out of fold. ``rows`` are positions in their table."""

    side: NDArray
    rows: NDArray
    fold: NDArray
    truth: NDArray
    weights: NDArray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: NDArray) -> "ScoredRows":
        return ScoredRows(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Folds:
    """The fold of each source and target row; −1 for an unlabelled one, which is never held out.

    ``spare`` masks the source rows that the fits on all rows leave out, to be calibrated on.
    """

    count: int
    source: NDArray
    target: NDArray
    spare: NDArray
    notes: tuple[Finding, ...] = ()


def assign_folds(dataset: Dataset, seed: int) -> Folds:
    """Deal the rows by table and class, or in stretches of time where they have times."""
    tables = dataset.tables
    codes = np.concatenate([table.codes for table in tables])
    labelled = np.flatnonzero(np.concatenate([table.trainable for table in tables]))
    in_target = labelled >= len(dataset.source)
    bundle, notes = _bundles(tables, labelled)
    count = min(3 if _is_costly(dataset) else 4, bundle.max() + 1)
    if count < 2:
        raise InputError(
            "Groups and repeated rows tie every labelled row together, so none can be held out. "
            "Add rows of another group, or leave the group column out."
        )
    # Labelled target rows are the scarce ones, so they decide where their bundle goes.
    order = np.argsort(~in_target, kind="stable")
    leader = order[np.unique(bundle[order], return_index=True)[1]]
    sizes = np.bincount(bundle)
    fold = None
    if any(table.times is not None for table in tables):
        times = np.concatenate([np.arange(len(t)) if t.times is None else t.times for t in tables])
        fold = _folds_in_stretches(times[labelled][leader], in_target[leader], sizes, count)
    if fold is None or len(np.unique(fold)) < 2:
        strata = codes[labelled][leader] + len(dataset.classes) * ~in_target[leader]
        fold = _folds_by_stratum(strata, sizes, count, np.random.default_rng(seed))
        if _come_in_runs(dataset.source):
            old = ~in_target[leader]
            fold[old] = _folds_in_stretches(leader[old], strata[old], sizes[old], count)
    used, fold = np.unique(fold, return_inverse=True)
    folds = np.full(len(codes), -1)
    folds[labelled] = fold[bundle]
    source, target = np.split(folds, [len(dataset.source)])
    return Folds(len(used), source, target, _spare_rows(dataset.source, seed), notes)


def rows_to_score(dataset: Dataset, folds: Folds, negligible: NDArray, seed: int) -> ScoredRows:
    """Choose the rows: on large data a sample, with the gate's evidence first.

    Each class but the ``negligible`` is drawn at the same rate, so the sample needs no weights.
    """
    source, rng = dataset.source, np.random.default_rng(seed)
    recent = source.trainable & (False if dataset.recent is None else dataset.recent)
    # A rare class needs more rows in all before it has enough of its own.
    counts = np.bincount(source.codes[source.trainable & ~negligible[source.codes]])
    enough = max(_RAREST_ROWS * counts.sum() / counts[counts > 0].min(), recent.sum())
    limits = (
        int(np.clip(enough, _MOST_SOURCE_ROWS_SCORED, _MOST_EVIDENCE_ROWS)),
        _MOST_EVIDENCE_ROWS,
    )
    columns = []
    for side, table, fold, most in zip(
        Side, dataset.tables, (folds.source, folds.target), limits, strict=False
    ):
        rows = np.flatnonzero(table.trainable & ~negligible[table.codes])
        order = rng.random(len(rows)) - (recent[rows] if side == Side.SOURCE else 0)
        rows = np.sort(rows[np.argsort(order)[:most]])
        weights = table.row_weights[rows]
        columns.append((np.full(len(rows), side), rows, fold[rows], table.codes[rows], weights))
    return ScoredRows(*(np.concatenate(column) for column in zip(*columns, strict=True)))


def identities(tables: tuple[EncodedTable, ...]) -> tuple[NDArray, NDArray]:
    """Return the groups and the ids of all the tables' rows, as keys for `linked`."""
    groups = [np.zeros(len(t), int) if t.groups is None else t.groups + 1 for t in tables]
    ids = [np.zeros(len(t), np.uint64) if t.ids is None else t.ids for t in tables]
    return np.concatenate(groups), np.concatenate(ids)


def linked(*keys: NDArray) -> NDArray:
    """Number the sets of rows that share a key of any kind, directly or not. 0 is no key."""
    count = size = len(keys[0])
    rows, nodes = [], []
    for key in keys:
        rows.append(np.flatnonzero(key))
        distinct, node = np.unique(key[rows[-1]], return_inverse=True)
        nodes.append(size + node)
        size += len(distinct)
    links = np.concatenate(rows), np.concatenate(nodes)
    graph = sparse.coo_array((np.ones(len(links[0])), links), (size, size))
    component = connected_components(graph, directed=False)[1][:count]
    # Numbered by the first key, so that the order of the rows does not matter.
    order = np.argsort(keys[0], kind="stable")
    first, place = np.unique(component[order], return_index=True, return_inverse=True)[1:]
    numbers = np.empty(count, np.intp)
    numbers[order] = np.argsort(np.argsort(first))[place]
    return numbers


def _spare_rows(source: EncodedTable, seed: int) -> NDArray:
    """Draw the rows of a large source, in whole groups, that calibrate the model that ships."""
    rows, size = source.trainable, len(source)
    if rows.sum() <= _MOST_ROWS_UNSPARED:
        return np.zeros(size, bool)
    units = (
        np.arange(size) if source.units is None else np.unique(source.units, return_inverse=True)[1]
    )
    share = min(0.1, _SPARE_ROWS / rows.sum())
    spare = rows & (np.random.default_rng(seed).random(size) < share)[units]
    counts, taken = (
        np.bincount(source.codes[m], minlength=source.codes.max() + 1) for m in (rows, spare)
    )
    return spare & ((counts >= _ROWS_TO_SPARE_ANY) & (taken < counts / 2))[source.codes]


def _is_costly(dataset: Dataset) -> bool:
    """Tell whether a fourth fold would cost more than its few more rows in each fit are worth."""
    values, n_classes = dataset.source.values, len(dataset.classes)
    cells = values.size * (n_classes if n_classes > 2 else 1)
    return len(dataset.source) > _MOST_ROWS_FOR_FOUR or cells > _MOST_CELLS_FOR_FOUR


def _bundles(
    tables: tuple[EncodedTable, ...], rows: NDArray
) -> tuple[NDArray, tuple[Finding, ...]]:
    """Number the sets of rows that are linked by equal values, a group or an id."""
    hashes = np.concatenate([feature_hashes(table.values) for table in tables])[rows]
    bundle = np.unique(hashes, return_inverse=True)[1]
    notes: tuple[Finding, ...] = ()
    distinct = bundle.max() + 1
    if distinct <= min(_FEW_DISTINCT, len(rows) / 2):
        text = f"There are only {distinct} distinct rows, so equal rows may be in any fold."
        notes = (Finding("few_distinct_rows", text),)
        bundle = np.arange(len(rows))
    return linked(bundle + 1, *(keys[rows] for keys in identities(tables))), notes


def _come_in_runs(table: EncodedTable) -> bool:
    """Tell whether neighbouring rows share their class surely more often than by chance.

    They are then of one day or place. Across folds, they would favour learners that memorise.
    """
    codes = table.codes[table.trainable]
    chance = np.sum((np.bincount(codes) / len(codes)) ** 2)
    beyond = np.sum(codes[1:] == codes[:-1]) / max(len(codes) - 1, 1) - chance
    return len(codes) > _MOST_ROWS_FOR_FOUR and beyond > 4 * (1 - chance) / np.sqrt(len(codes))


def _folds_in_stretches(times: NDArray, strata: NDArray, sizes: NDArray, count: int) -> NDArray:
    """Deal each stratum's bundles to the folds in stretches of time."""
    fold = np.zeros(len(times), int)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        members = members[np.argsort(times[members], kind="stable")]
        middle = np.cumsum(sizes[members]) - sizes[members] / 2
        fold[members] = middle * count * _STRETCHES // sizes[members].sum() % count
    return fold


def _folds_by_stratum(
    strata: NDArray, sizes: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """Give each bundle, the largest first, to the fold that has least of its stratum."""
    order = np.lexsort((rng.random(len(sizes)), -sizes, strata))
    fold = np.empty(len(sizes), int)
    if sizes.max() == 1 or len(sizes) > _MOST_PLACED_ONE_BY_ONE:
        fold[order] = np.arange(len(sizes)) % count
        return fold
    load = np.zeros((strata.max() + 1, count))
    overall = np.zeros(count)
    for bundle in order:
        fold[bundle] = lightest = np.argmin(load[strata[bundle]] + overall / (sizes.size * 1e6))
        load[strata[bundle], lightest] += sizes[bundle]
        overall[lightest] += sizes[bundle]
    return fold
