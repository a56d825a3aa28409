"""What a typical row looks like, as the point that explanations start from.

It is a table of each column's quantiles, so it holds no row of the user's. A column has one number
here: a category is its code, also where a model of format 1 reads indicators.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.columns import Schema
from fewshift.model.steps import Matrix, dense
from fewshift.shift import Profile, sample_values
from fewshift.text import Corpus, Texts, texts_of, with_texts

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
        for column, start, end in zip(schema.columns, *schema.parts[1:], strict=True):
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
    values, (starts, ends) = dense(values), schema.parts[1:]
    cells = values[:, starts]
    for index in np.flatnonzero(ends - starts > 1):
        block = values[:, starts[index] : ends[index]]
        cells[:, index] = block @ np.arange(1, block.shape[1] + 1) - 1
    return cells


class Features:
    """Turns the cells of some of a schema's parts back into encoded rows; the others are 0.

    A cell with words cannot be one number. The explained row's own is the marker −1 − its position,
    a made-up level has the level's words, and a made-up text has a length and no words.
    """

    def __init__(self, schema: Schema, columns: NDArray) -> None:
        owners, starts, ends = (side[columns] for side in schema.parts)
        self._schema, self._columns, self._starts = schema, columns, starts
        self._indicated = [(i, starts[i], ends[i]) for i in np.flatnonzero(ends - starts > 1)]
        self.worded = [i for i, owner in enumerate(owners) if schema.columns[owner].has_words]

    def cells(self, values: Matrix) -> NDArray:
        cells = to_columns(self._schema, values)[:, self._columns]
        cells[:, self.worded] = -1 - np.arange(len(cells))[:, None]
        return cells

    def __call__(self, cells: NDArray, rows: Any = None) -> NDArray:
        """``rows`` are the encoded rows that the markers stand for."""
        width, texts = len(self._schema.feature_names), {}
        if not self.worded and np.array_equal(self._starts, np.arange(width)):
            return cells
        values = np.zeros((len(cells), width), cells.dtype)
        values[:, self._starts] = cells
        for index, start, end in self._indicated:
            values[:, start:end] = cells[:, index, None] == np.arange(end - start)
            values[np.isnan(cells[:, index]), start:end] = np.nan
        for feature in self._starts[self.worded].tolist():
            strings = [*self._schema.feature_columns[feature].categories, ""]
            codes = np.fmin(values[:, feature], len(strings) - 1).astype(int)
            if (own := codes < 0).any():
                values[own, feature] = rows[-1 - codes[own], feature]
                strings += texts_of(rows)[feature].strings[::-1].tolist()
            texts[feature] = Texts(Corpus(np.array(strings, object)), codes % len(strings))
        return with_texts(values, texts)


def _starts_empty(schema: Schema) -> bool:
    return schema.sparse and len(schema.feature_names) == len(schema.columns) > _NARROW


def _levels(schema: Schema) -> NDArray:
    count = _QUANTILES if len(schema.parts[0]) <= _NARROW else _WIDE_QUANTILES
    return (np.arange(count) + 0.5) / count
