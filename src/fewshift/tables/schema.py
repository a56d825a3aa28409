"""The columns that a model was trained on, and the one way from a raw table to its features."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, issparse

from fewshift.errors import InputError
from fewshift.findings import Finding, listed
from fewshift.formats import FORMATS, upgrade
from fewshift.tables.cells import Locate, row_namer, strings
from fewshift.tables.column import Column
from fewshift.tables.frames import as_table, cells_at, is_plain, number_blocks, sparse_columns
from fewshift.tables.kinds import KINDS
from fewshift.tables.missing_codes import limits, spelled
from fewshift.tables.names import did_you_mean, match_names, name_key
from fewshift.tables.row_ids import column_terms, mix, name_salts, number_terms, row_sums
from fewshift.tables.text import Texts, with_texts

_EXAMPLES = 3
# The callers of a server choose the headers, so the layouts that are remembered need a bound.
_MOST_LAYOUTS = 16
# Where a header has each of a schema's columns, -1 where it lacks one; its extra and moved columns.
_Layout = tuple[np.ndarray, tuple[str, ...], tuple[str, ...]]
_COLUMN_DEFAULTS = [(f.name, f.default) for f in fields(Column)]


@dataclass(frozen=True)
class CellCounts:
    """What was unusual in encoded rows, by column. Batches' counts add up to the whole table's.

    ``extra`` and ``moved`` are columns, and ``examples`` holds a few of the unseen categories.
    ``codes`` counts the codes for "missing" by column and code, and ``restyled`` the numbers whose
    decimal mark is not that of training. ``findings`` are what else the encoding noticed.

    >>> (CellCounts(5, gaps={"age": 1}) + CellCounts(5, gaps={"age": 2})).gaps
    Counter({'age': 3})
    """

    rows: int = 0
    extra: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    gaps: Counter[str] = field(default_factory=Counter)
    infinite: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[str, ...]] = field(default_factory=dict)
    codes: Counter[tuple[str, str]] = field(default_factory=Counter)
    restyled: Counter[str] = field(default_factory=Counter)
    findings: tuple[Finding, ...] = ()

    def __add__(self, other: "CellCounts") -> "CellCounts":
        return CellCounts(
            self.rows + other.rows,
            _union(self.extra, other.extra),
            _union(self.moved, other.moved),
            Counter(self.gaps) + Counter(other.gaps),
            Counter(self.infinite) + Counter(other.infinite),
            Counter(self.unseen) + Counter(other.unseen),
            {
                name: _union(self.examples.get(name, ()), other.examples.get(name, ()))[:_EXAMPLES]
                for name in (*self.examples, *other.examples)
            },
            Counter(self.codes) + Counter(other.codes),
            Counter(self.restyled) + Counter(other.restyled),
            _union(self.findings, other.findings),
        )


@dataclass(frozen=True)
class Encoded:
    """Features as float32 (rows, features) with NaN for gaps, or CSR for sparse input."""

    values: Any
    counts: CellCounts


@dataclass(frozen=True)
class Schema:
    """Plain data that encodes each row by itself.

    ``inputs`` are the training table's columns without the roles, in order: an array is read by
    them. ``set_aside`` pairs those that are not among ``columns`` with the reason. ``reserved``
    are the role columns, which a table may have without remark. ``named`` is False when training
    had no column names. ``notes`` tell what inference did, and are not stored.

    >>> from fewshift.tables.inference import infer_schema
    >>> schema = infer_schema(pd.DataFrame({"age": [31, 45], "site": ["north", "south"]}))
    >>> schema.encode(pd.DataFrame({"site": ["South", "west"], "age": [52, -999]})).values.tolist()
    [[52.0, 1.0], [nan, 2.0]]
    """

    columns: tuple[Column, ...]
    inputs: tuple[str, ...]
    set_aside: tuple[tuple[str, str], ...] = ()
    reserved: tuple[str, ...] = ()
    named: bool = True
    sparse: bool = False
    notes: tuple[Finding, ...] = field(default=(), compare=False)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        data = upgrade("schema", stored)
        return cls(
            tuple(map(column_from_dict, data["columns"])),
            tuple(data["inputs"]),
            tuple((name, reason) for name, reason in data["set_aside"]),
            tuple(data["reserved"]),
            data["named"],
            data["sparse"],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMATS["schema"],
            "columns": list(map(column_to_dict, self.columns)),
            "inputs": list(self.inputs),
            "set_aside": [list(pair) for pair in self.set_aside],
            "reserved": list(self.reserved),
            "named": self.named,
            "sparse": self.sparse,
        }

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the feature columns."""
        return tuple(column.name for column in self.columns)

    @property
    def derived(self) -> frozenset[str]:
        """The names of the columns that a subclass computes, and that no table has."""
        return frozenset()

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.parts)

    @cached_property
    def feature_columns(self) -> tuple[Column, ...]:
        """The input column behind each feature, or its part."""
        return tuple(part for column in self.columns for part in column.parts.values())

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each column's features start, and last their number."""
        return np.cumsum([0, *(len(column.parts) for column in self.columns)])

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the feature of each of the `Column.parts`.

        Each column's first part stands at the column's own position, and the others after those.
        """
        owners = np.repeat(np.arange(len(self.columns)), np.diff(self.starts))
        features = np.append(self.starts[:-1], np.delete(np.arange(len(owners)), self.starts[:-1]))
        return owners[features], features

    def by_column(self, figures: np.ndarray) -> np.ndarray:
        """Add up figures for the `parts`, along the last axis, to figures for the columns."""
        width = len(self.columns)
        sums = figures[..., :width].copy()
        np.add.at(sums.T, self.parts[0][width:], figures[..., width:].T)
        return sums

    def positions(self, rows: Any) -> np.ndarray:
        """Where a table has each of the columns, -1 where it lacks one."""
        return self._match(rows, ()).positions

    def encode(
        self, rows: Any, needed: Collection[str] | None = None, locate: Locate | None = None
    ) -> Encoded:
        """Encode a data frame, array or sparse matrix.

        ``needed`` names the input columns that the model uses. The others may be absent or hold
        anything, and their features are NaN where they cannot be read.
        """
        table = self._match(rows, needed)
        counts = CellCounts(table.rows.shape[0], table.extra, table.moved)
        if table.sparse.any() and not (table.plain | table.other).any():
            return Encoded(self._encode_sparse(table), counts)
        values = np.full((counts.rows, self.starts[-1]), np.nan, np.float32)
        firsts, present = self.starts[:-1], table.positions >= 0
        if self.sparse:
            values[:, firsts[~present]] = 0
        blanked = np.zeros(len(self.columns), int)  # cells that become NaN, and yet are no gaps
        with np.errstate(over="ignore"):
            if table.sparse.any():
                dense = sparse_columns(table.rows, table.positions[table.sparse]).toarray()
                values[:, firsts[table.sparse]] = dense - self._offsets[table.sparse]
            unusual, found = self._fill_plain(table, values)
            met = (part[found > 0].tolist() for part in (*self._codes, found))
            for index, code, count in zip(*met, strict=True):
                blanked[index] += count
                if table.needed[index]:
                    counts.codes[self.names[index], spelled(code)] = count
            for index in np.flatnonzero(unusual | table.other):
                column, cells = self.columns[index], table.cells(index)
                features, wrong, codes, restyled = column.encode(cells)
                values[:, firsts[index] : self.starts[index + 1]] = features
                if not table.needed[index]:
                    continue
                if wrong.any():
                    if column.is_strict:
                        raise column.refusal(cells, wrong, locate or row_namer(cells))
                    examples = cells[wrong].astype(str).unique()[:_EXAMPLES]
                    counts.unseen[column.name] = int(wrong.sum())
                    counts.examples[column.name] = tuple(examples)
                if restyled:
                    counts.restyled[column.name] = restyled
                for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
                    counts.codes[column.name, spelled(code)] += int(count)
                blanked[index] = len(codes) + np.isnan(features[wrong, 0]).sum()
        if not np.isfinite(values).all():
            infinite = np.isinf(values)
            gaps, huge = (
                np.isnan(values).sum(axis=0)[firsts] - blanked,
                infinite.sum(axis=0)[firsts],
            )
            for counter, tally in ((counts.gaps, gaps), (counts.infinite, huge)):
                for index in np.flatnonzero((tally > 0) & present & table.needed):
                    counter[self.names[index]] = int(tally[index])
            values[infinite] = np.nan
        return Encoded(with_texts(values, self._texts(table)), counts)

    def faulty_cells(
        self, rows: Any, needed: Collection[str] | None = None
    ) -> Iterator[tuple[Column, pd.Series, np.ndarray]]:
        """Yield each column that `encode` would refuse, its cells, and a mask of the faulty ones."""
        table = self._match(rows, ())
        for index in np.flatnonzero(table.other & self._named(needed)):
            column, cells = self.columns[index], table.cells(index)
            may_fail = column.is_strict and not is_plain(cells.dtype)
            if may_fail and (wrong := column.parse(cells)[1]).any():
                yield column, cells, wrong

    def fingerprints(self, rows: Any, needed: Collection[str] | None = None) -> np.ndarray:
        """A uint64 for each row, from the names and canonical values of its feature columns.

        Numbers count as float32, and dates to the second. With ``needed``, only those columns do.
        """
        table, salts = self._match(rows, needed), name_salts(self.names)
        # A date that only runs on may say when a row was exported, and so differ for the same row.
        lasting = table.needed & np.array([not column.runs_on for column in self.columns], bool)
        used = lasting if lasting.any() else table.needed
        plain, sparse = table.plain & used, table.sparse & used
        matrix = sparse_columns(table.rows, table.positions[sparse])
        sums = row_sums(number_terms(matrix.data, salts[sparse][matrix.indices]), matrix.indptr)
        for span, block in number_blocks(table.rows, table.positions[plain]):
            sums[span] += number_terms(block, salts[plain]).sum(axis=1)
        for index in np.flatnonzero(table.other & used):
            sums += column_terms(self.columns[index], table.cells(index), salts[index])
        return mix(sums)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.array([column.offset for column in self.columns])

    @cached_property
    def _limits(self) -> np.ndarray:
        """For each column, the range in which a number is just that, unless it is a known code."""
        return np.reshape([limits(column.span) for column in self.columns], (-1, 2))

    @cached_property
    def _codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the value of each known code for "missing"."""
        pairs = [(at, code) for at, c in enumerate(self.columns) if c.span for code in c.missing]
        owners, codes = np.reshape(pairs, (-1, 2)).T
        return owners.astype(int), codes

    @cached_property
    def _is_ticked(self) -> np.ndarray:
        return np.array([column.ticked for column in self.columns], bool)

    @cached_property
    def _is_number(self) -> np.ndarray:
        return np.array([column.kind == "number" for column in self.columns], bool)

    @cached_property
    def _layouts(self) -> dict[tuple, _Layout]:
        return {}

    def _named(self, names: Collection[str] | None) -> np.ndarray:
        """Return a mask of the columns that have these names, or of all."""
        if names is None:
            return np.ones(len(self.columns), bool)
        return np.fromiter(map(frozenset(names).__contains__, self.names), bool)

    def _match(self, rows: Any, names: Collection[str] | None) -> "_Matched":
        """Find the columns in a table. If one of these ``names`` is absent, that is an error."""
        rows, needed = as_table(rows), self._named(names)
        if isinstance(rows, pd.DataFrame):
            layout, dtypes = self._layout(tuple(rows.columns.tolist())), rows.dtypes.tolist()
            # The last entry answers for the position -1.
            sparse = np.array([*(isinstance(d, pd.SparseDtype) for d in dtypes), False])[layout[0]]
            plain = np.array([*map(is_plain, dtypes), False])[layout[0]]
        elif rows.shape[1] == len(self.inputs):
            layout, sparse = self._layout(self.inputs), np.full(len(self.columns), issparse(rows))
            plain = ~sparse & is_plain(rows.dtype)
        else:
            raise InputError(
                f"X has {rows.shape[1]} features, but the model is expecting "
                f"{len(self.inputs)} features as input: {listed(self.inputs)}."
            )
        present = layout[0] >= 0
        # A sparse file does not list the columns in which all its rows are zero.
        if (lacking := needed & ~present).any() and not (self.sparse and sparse.any()):
            raise self._refusal(lacking, rows.columns, layout[0][present])
        plain, sparse = plain & self._is_number, sparse & self._is_number
        return _Matched(rows, *layout, needed, plain, sparse, present & ~plain & ~sparse)

    def _refusal(self, lacking: np.ndarray, header: pd.Index, taken: np.ndarray) -> InputError:
        if isinstance(header, pd.RangeIndex):
            return InputError(
                f"Rows without column names need {len(self.inputs)} values, in the order "
                f"{listed(self.inputs, 30)}, and these have {len(header)}."
            )
        names = [self.names[index] for index in np.flatnonzero(lacking)]
        return InputError(
            f"The model needs {'the column' if len(names) == 1 else 'the columns'} "
            f"{listed(names, 10)}, which the table lacks. "
            + (did_you_mean(names[0], header.delete(taken)) or "Add it, with gaps if need be.")
        )

    def _layout(self, header: tuple) -> _Layout:
        if (layout := self._layouts.get(header)) is not None:
            return layout
        unnamed = not self.named or header == tuple(range(len(header)))
        # With the other columns, so that the label "y" cannot stand in for a lost feature "Y".
        others = [name for name, _ in self.set_aside] + list(self.reserved)
        found = match_names([*self.names, *others], header)[: len(self.names)]
        if unnamed and len(header) == len(self.inputs) and set(found) == {None}:
            return self._layout(self.inputs)
        places = [place for place in found if place is not None]
        known = {name_key(name) for name in (*self.inputs, *self.reserved)}
        extra = tuple(str(name) for name in header if name_key(name) not in known)
        moved = tuple(str(header[a]) for a, b in zip(places, sorted(places), strict=True) if a != b)
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        positions = np.array([-1 if place is None else place for place in found], np.int64)
        layout = self._layouts[header] = positions, extra, moved
        return layout

    def _fill_plain(self, table: "_Matched", values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Encode all plain numbers at once.

        Returns a mask of the columns that need a closer look, and the cells of each of the `_codes`.
        """
        slots, offsets = self.starts[:-1][table.plain], self._offsets[table.plain]
        adjacent = len(slots) and slots[-1] - slots[0] + 1 == len(slots)
        into = slice(slots[0], slots[-1] + 1) if adjacent else slots
        (low, high), ticked = self._limits[table.plain].T, self._is_ticked[table.plain]
        owners, codes = self._codes
        mine = table.plain[owners]
        places, found = table.plain.cumsum()[owners[mine]] - 1, np.zeros(len(codes), int)
        unusual = np.zeros(len(self.columns), bool)
        for span, block in number_blocks(table.rows, table.positions[table.plain]):
            if ticked.any():
                block = np.where(ticked & np.isnan(block), 0, block)
            if (is_code := block[:, places] == codes[mine]).any():
                block, (rows, which) = block.copy(), is_code.nonzero()
                block[rows, places[which]] = np.nan
                found[mine] += is_code.sum(axis=0)
            values[span, into] = block - offsets if offsets.any() else block
            unusual[table.plain] |= (np.fmin.reduce(block) < low) | (np.fmax.reduce(block) > high)
        return unusual, found * ~unusual[owners]

    def _encode_sparse(self, table: "_Matched") -> csr_matrix:
        matrix = sparse_columns(table.rows, table.positions[table.sparse])
        if (offsets := self._offsets[table.sparse]).any():
            matrix = csr_matrix(matrix.toarray() - offsets)
        with np.errstate(over="ignore"):
            data = matrix.data.astype(np.float32)
        data[np.isinf(data)] = np.nan
        slots = self.starts[:-1][table.sparse].astype(matrix.indices.dtype)[matrix.indices]
        return csr_matrix((data, slots, matrix.indptr), (matrix.shape[0], self.starts[-1]))

    def _texts(self, table: "_Matched") -> dict[int, Texts]:
        """The strings of the columns that have words, by the numbers of their features."""
        return {
            int(self.starts[index]): Texts.of(
                strings(table.cells(index), column.not_missing)
                if table.positions[index] >= 0
                else [""] * table.rows.shape[0]
            )
            for index, column in enumerate(self.columns)
            if column.has_words
        }


class _Matched(NamedTuple):
    """A table, its `_Layout`, and masks of a schema's columns.

    Those that the table has are ``plain`` numbers, ``sparse`` numbers or ``other``.
    """

    rows: Any
    positions: np.ndarray
    extra: tuple[str, ...]
    moved: tuple[str, ...]
    needed: np.ndarray
    plain: np.ndarray
    sparse: np.ndarray
    other: np.ndarray

    def cells(self, index: int | np.integer) -> pd.Series:
        return cells_at(self.rows, self.positions[index])


def column_to_dict(column: Column) -> dict[str, Any]:
    """A column's name, its kind, and the fields that differ from their defaults."""
    entry: dict[str, Any] = {"name": column.name, "kind": column.kind}
    for key, default in _COLUMN_DEFAULTS:
        if (value := getattr(column, key)) != default:
            entry[key] = list(value) if isinstance(value, tuple) else value
    return entry


def column_from_dict(entry: Mapping[str, Any]) -> Column:
    given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()}
    return KINDS[given.pop("kind")](**given)


def _union(first: tuple, second: tuple) -> tuple:
    return tuple(dict.fromkeys(first + second))
