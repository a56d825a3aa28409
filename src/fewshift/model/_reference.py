"""What a typical row looks like, as the point that explanations start from.

It is a table of each column's quantiles, so it holds no row of the user's. A column has one number
here: a category is its code, also where a model of format 1 reads indicators.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.columns import Schema
from fewshift.model.steps import Matrix, dense
from fewshift.shift import Profile, sample_values

# Wider tables get fewer quantiles; wider sparse ones start from the empty row.
_NARROW = 256
_QUANTILES, _WIDE_QUANTILES = 100, 32


@dataclass(frozen=True, eq=False)
class Reference:
    """``quantiles`` has the shape (n_quantiles, n_columns); each column is sorted, with gaps last.

    A wide sparse table has one row of them, each column's mean size where it is not 0, and as
    ``density`` the share of such cells.
    """

    quantiles: NDArray
    density: NDArray | None = None

    @classmethod
    def of(cls, schema: Schema, values: Matrix) -> Self:
        """Summarise encoded rows."""
        if _starts_empty(schema):
            sizes = abs(sparse.csr_matrix(values))
            sizes.data = np.nan_to_num(sizes.data)
            totals, counts = sizes.sum(axis=0).A1, (sizes > 0).sum(axis=0).A1
            means = np.divide(totals, counts, out=np.ones(len(totals)), where=counts > 0)
            return cls(means[None].astype(np.float32), counts / values.shape[0])
        cells = np.sort(to_columns(schema, sample_values(values, 4000, 1_000_000)), axis=0)
        return cls(cells[(_levels(schema) * len(cells)).astype(int)].astype(np.float32))

    @classmethod
    def from_profile(cls, schema: Schema, profile: Profile) -> Self:
        """Approximate the quantiles of a model of format 1, which stored only nine of each feature."""
        edges, shares = profile.edges, profile.shares.astype(float)
        above_zero = (shares[:-2] * (edges > 0.5)).sum(axis=0)
        if _starts_empty(schema):
            sizes = np.where(edges[-1] > 1e-6, edges[-1], 1)
            density = (shares[:-2] * (edges > sizes * 1e-3)).sum(axis=0)
            return cls(sizes[None].astype(np.float32), density)
        levels, columns = _levels(schema), []
        for column, start, end in zip(schema.columns, *_spans(schema), strict=True):
            if end - start > 1:
                points, mass = np.arange(end - start), above_zero[start:end]
            else:
                points, mass = edges[:, start], shares[:-2, start]
                if column.kind in ("boolean", "category"):
                    points = points.round()
                else:
                    # A bin lies at its middle, unless a quantile repeats its upper edge.
                    middles = (points + np.append(points[1], points[:-1])) / 2
                    points = np.where(np.diff(points, append=np.inf) == 0, points, middles)
            places = np.searchsorted(mass.cumsum(), levels)
            gap = np.nan if shares[-1, start] > 0 else points[mass.argmax()]
            columns.append(np.sort(np.append(points, gap)[places]))
        return cls(np.column_stack(columns).astype(np.float32))


def to_columns(schema: Schema, values: Matrix) -> NDArray:
    """Encoded rows with one number a part: indicators become a code, −1 if none is set."""
    values, (starts, ends) = dense(values), _spans(schema)
    cells = values[:, starts]
    for index in np.flatnonzero(ends - starts > 1):
        block = values[:, starts[index] : ends[index]]
        cells[:, index] = block @ np.arange(1, block.shape[1] + 1) - 1
    return cells


class Features:
    """Turns the cells of some columns back into encoded rows; the other columns are 0."""

    def __init__(self, schema: Schema, columns: NDArray) -> None:
        starts, ends = (bounds[columns] for bounds in _spans(schema))
        self._width, self._starts = len(schema.feature_names), starts
        self._in_order = bool((np.diff(starts) > 0).all())
        self._indicated = [(i, starts[i], ends[i]) for i in np.flatnonzero(ends - starts > 1)]

    def __call__(self, cells: NDArray) -> NDArray:
        if cells.shape[1] == self._width and self._in_order:
            return cells
        values = np.zeros((len(cells), self._width), cells.dtype)
        values[:, self._starts] = cells
        for index, start, end in self._indicated:
            values[:, start:end] = cells[:, index, None] == np.arange(end - start)
            values[np.isnan(cells[:, index]), start:end] = np.nan
        return values


def _spans(schema: Schema) -> tuple[NDArray, NDArray]:
    """Where the features of each of the schema's parts start and end."""
    return schema.parts[1:]


def _starts_empty(schema: Schema) -> bool:
    return schema.sparse and len(schema.feature_names) == len(schema.columns) > _NARROW


def _levels(schema: Schema) -> NDArray:
    count = _QUANTILES if len(schema.parts[0]) <= _NARROW else _WIDE_QUANTILES
    return (np.arange(count) + 0.5) / count
