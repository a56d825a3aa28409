"""The labelled rows that are predicted out of fold."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fewshift.training._dataset import Dataset
from fewshift.training._folds import Folds

# These give an interval of about ±0.005, or as many more as it takes to find the rarest class's.
_MOST_SOURCE_ROWS_SCORED, _MOST_EVIDENCE_ROWS, _RAREST_ROWS = 20_000, 100_000, 200


class Kind(IntEnum):
    SOURCE = 0  # a source row, through the source's path
    TARGET = 1  # a labelled target row


@dataclass(frozen=True)
class ScoredRows:
    """The labelled rows that are predicted out of fold. ``rows`` are positions in their table."""

    kind: NDArray
    rows: NDArray
    fold: NDArray
    truth: NDArray
    weights: NDArray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: NDArray) -> "ScoredRows":
        return ScoredRows(*(getattr(self, field.name)[rows] for field in fields(self)))


def rows_to_score(dataset: Dataset, folds: Folds, strays: NDArray, seed: int) -> ScoredRows:
    """Choose the rows: on large data a sample, with the gate's evidence first.

    Each class but the ``strays`` is drawn at the same rate, so the sample needs no weights.
    """
    source, rng = dataset.source, np.random.default_rng(seed)
    recent = source.taught & (False if dataset.recent is None else dataset.recent)
    # A rare class needs more rows in all before it has enough of its own.
    counts = np.bincount(source.codes[source.taught & ~strays[source.codes]])
    enough = max(_RAREST_ROWS * counts.sum() / counts[counts > 0].min(), recent.sum())
    limits = (
        int(np.clip(enough, _MOST_SOURCE_ROWS_SCORED, _MOST_EVIDENCE_ROWS)),
        _MOST_EVIDENCE_ROWS,
    )
    columns = []
    for kind, table, fold, most in zip(
        Kind, dataset.tables, (folds.source, folds.target), limits, strict=False
    ):
        rows = np.flatnonzero(table.taught & ~strays[table.codes])
        order = rng.random(len(rows)) - (recent[rows] if kind == Kind.SOURCE else 0)
        rows = np.sort(rows[np.argsort(order)[:most]])
        weights = table.row_weights[rows]
        if kind == Kind.TARGET and dataset.weights is not None:
            weights = weights * dataset.weights[rows]
        columns.append((np.full(len(rows), kind), rows, fold[rows], table.codes[rows], weights))
    return ScoredRows(*(np.concatenate(column) for column in zip(*columns, strict=True)))
