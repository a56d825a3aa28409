"""The columns that a model was trained on, and the one way from a raw table to its features."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, issparse

from fewshift.errors import InputError
from fewshift.findings import counted, listed, quoted
from fewshift.tables.cells import Locate, category_keys, row_namer, spread, strings
from fewshift.tables.column import Column
from fewshift.tables.frames import as_table, cells_at, is_plain, number_blocks, sparse_columns
from fewshift.tables.names import match_names, name_key, offer
from fewshift.tables.numbers import limits, spelled
from fewshift.tables.row_ids import cell_terms, hash_texts, mix, number_words
from fewshift.tables.text import Texts, with_texts
from fewshift.tables.vectors import parse_vectors

# --- What was unusual in rows that could still be encoded.


EXAMPLES = 3


@dataclass(frozen=True)
class Oddities:
    """Counts of cells by column. Those of several batches add up to those of the whole table.

    ``extra`` and ``moved`` are columns, and ``examples`` holds a few of the unseen categories.
    ``codes`` counts the codes for "missing" by column and code, and ``restyled`` the numbers whose
    decimal mark is not that of training.

    >>> (Oddities(5, gaps={"age": 1}) + Oddities(5, gaps={"age": 2})).notes
    ("3 gaps in 1 column: 'age'.",)
    """

    rows: int = 0
    extra: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    gaps: Mapping[str, int] = field(default_factory=dict)
    infinite: Mapping[str, int] = field(default_factory=dict)
    unseen: Mapping[str, int] = field(default_factory=dict)
    examples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    codes: Mapping[tuple[str, str], int] = field(default_factory=dict)
    restyled: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: "Oddities") -> "Oddities":
        return Oddities(
            self.rows + other.rows,
            _union(self.extra, other.extra),
            _union(self.moved, other.moved),
            Counter(self.gaps) + Counter(other.gaps),
            Counter(self.infinite) + Counter(other.infinite),
            Counter(self.unseen) + Counter(other.unseen),
            {
                name: _union(self.examples.get(name, ()), other.examples.get(name, ()))[:EXAMPLES]
                for name in (*self.examples, *other.examples)
            },
            Counter(self.codes) + Counter(other.codes),
            Counter(self.restyled) + Counter(other.restyled),
        )

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.extra:
            notes.append(
                f"{counted(len(self.extra), 'extra column')} ignored: {listed(self.extra)}."
            )
        if self.moved:
            notes.append(f"{counted(len(self.moved), 'column')} in another order, matched by name.")
        if self.infinite:
            cells = counted(sum(self.infinite.values()), "infinite or huge value")
            notes.append(f"{cells} taken as missing, in {listed(self.infinite)}.")
        if empty := [name for name, count in self.gaps.items() if count == self.rows]:
            notes.append(f"{counted(len(empty), 'column')} with no value at all: {listed(empty)}.")
        if some := {name: count for name, count in self.gaps.items() if count < self.rows}:
            cells, columns = counted(sum(some.values()), "gap"), counted(len(some), "column")
            notes.append(f"{cells} in {columns}: {listed(some)}.")
        if self.unseen:
            shown = [f"{listed(new)} in {name!r}" for name, new in self.examples.items()][:5]
            cells = counted(sum(self.unseen.values()), "cell")
            notes.append(f"Unseen categories in {cells}: {'; '.join(shown)}.")
        if self.codes:
            shown = [f"{code} in {quoted(name)}" for name, code in self.codes][:5]
            cells = counted(sum(self.codes.values()), "cell")
            notes.append(f'Codes for "missing" in {cells}, read as gaps: {"; ".join(shown)}.')
        if self.restyled:
            notes.append(
                f"The decimal mark differs from that of training in "
                f"{counted(sum(self.restyled.values()), 'cell')} of {listed(self.restyled)}. Cells "
                "that fit either mark, such as 1,234, are read as in training."
            )
        return tuple(notes)


@dataclass
class Tally:
    """Collects oddities while a table is encoded. ``blanked`` cells are NaN, yet were no gaps."""

    unseen: Counter = field(default_factory=Counter)
    examples: dict[str, tuple[str, ...]] = field(default_factory=dict)
    codes: Counter = field(default_factory=Counter)
    restyled: Counter = field(default_factory=Counter)
    blanked: Counter = field(default_factory=Counter)

    def add_cells(self, column: Column, cells: pd.Series, unseen: np.ndarray) -> None:
        if count := int(unseen.sum()):
            self.unseen[column.name] = count
            self.examples[column.name] = tuple(cells[unseen].astype(str).unique()[:EXAMPLES])
            self.blanked[column.name] += count if column.kind == "boolean" else 0
        if count := int(column.in_other_style(cells).sum()):
            self.restyled[column.name] = count

    def add_codes(self, column: Column, codes: np.ndarray) -> None:
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
            self.codes[column.name, spelled(code)] += int(count)
        self.blanked[column.name] += len(codes)


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


# --- The columns that a model was trained on, and the one way from a raw table to its features.


FORMAT = 3


@dataclass(frozen=True)
class Encoded:
    """Features as float32 (rows, features) with NaN for gaps, CSR for sparse input.

    >>> schema = Schema((Column("age", "number"),), ("age",))
    >>> schema.encode(pd.DataFrame({"age": [31, None]})).notes
    ("1 gap in 1 column: 'age'.",)
    """

    values: Any
    oddities: Oddities

    @property
    def notes(self) -> tuple[str, ...]:
        return self.oddities.notes


@dataclass(frozen=True)
class _Layout:
    """Where a table has each of the schema's columns, -1 where it lacks one."""

    positions: np.ndarray
    extra: tuple[str, ...]
    moved: tuple[str, ...]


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
    notes: tuple[str, ...] = field(default=(), compare=False)

    def to_dict(self) -> dict[str, Any]:
        defaults = [(f.name, f.default) for f in fields(Column)]
        return {
            "format": FORMAT,
            "columns": [
                {
                    key: list(value) if isinstance(value, tuple) else value
                    for key, default in defaults
                    if (value := getattr(column, key)) != default or default is MISSING
                }
                for column in self.columns
            ],
            "inputs": list(self.inputs),
            "set_aside": [list(pair) for pair in self.set_aside],
            "reserved": list(self.reserved),
            "named": self.named,
            "sparse": self.sparse,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Schema":
        if data["format"] > FORMAT:
            raise InputError(
                f"This model's columns are stored in format {data['format']}, and this fewshift "
                f"reads up to format {FORMAT}. Upgrade fewshift."
            )
        columns: list[dict[str, Any]] = [
            {
                key: tuple(value) if isinstance(value, list) else value
                for key, value in entry.items()
            }
            for entry in data["columns"]
        ]
        return cls(
            tuple(Column(**column) for column in columns),
            tuple(data["inputs"]),
            tuple((name, reason) for name, reason in data["set_aside"]),
            tuple(data["reserved"]),
            data["named"],
            data["sparse"],
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the feature columns."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.feature_names)

    @cached_property
    def feature_columns(self) -> tuple[Column, ...]:
        """The input column behind each feature, or its part."""
        return tuple(part for c in self.columns for part in c.parts for _ in part.feature_names)

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The column, first feature and end of each of the `Column.parts`.

        Each column's first part stands at the column's own position, and the others after those.
        """
        counts = np.array([len(column.parts) for column in self.columns], int)
        owners = np.repeat(np.arange(len(counts)), counts - 1)
        further = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
        starts = np.append(self.starts[:-1], self.starts[owners] + further)
        widths = np.append(np.where(counts > 1, 1, np.diff(self.starts)), np.ones(len(owners), int))
        return np.append(np.arange(len(counts)), owners), starts, starts + widths

    def by_column(self, figures: np.ndarray) -> np.ndarray:
        """Add up figures for the `parts`, along the last axis, to figures for the columns."""
        width = len(self.columns)
        sums = figures[..., :width].copy()
        np.add.at(sums.T, self.parts[0][width:], figures[..., width:].T)
        return sums

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each column's features start, and last their number."""
        return np.cumsum([0, *(len(column.feature_names) for column in self.columns)])

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.array([column.offset for column in self.columns])

    @cached_property
    def _limits(self) -> np.ndarray:
        """For each column, the range in which a number is just that. It may be empty."""
        return np.array([(0, 0) if c.missing or c.ticked else limits(c.span) for c in self.columns])

    @cached_property
    def _is_number(self) -> np.ndarray:
        return np.array([column.kind == "number" for column in self.columns], bool)

    @cached_property
    def _layouts(self) -> dict[tuple, _Layout]:
        return {}

    def encode(
        self, rows: Any, needed: Collection[str] | None = None, locate: Locate | None = None
    ) -> Encoded:
        """Encode a data frame, array or sparse matrix.

        ``needed`` names the input columns that the model uses. The others may be absent or hold
        anything, and their features are NaN where they cannot be read.
        """
        needed = None if needed is None else frozenset(needed)
        rows, layout, plain, thin, other = self._prepare(rows, needed)
        if len(thin):
            matrix = self._sparse(rows, layout.positions, thin)
            if not len(plain) + len(other):
                oddities = Oddities(rows.shape[0], layout.extra, layout.moved)
                return Encoded(self._encode_sparse(matrix, thin), oddities)
        values = np.full((rows.shape[0], self.starts[-1]), np.nan, np.float32)
        if self.sparse:
            values[:, self.starts[:-1][layout.positions < 0]] = 0
        tally = Tally()
        with np.errstate(over="ignore"):
            if len(thin):
                values[:, self.starts[thin]] = matrix.toarray() - self._offsets[thin]
            if len(plain):
                self._encode_plain(rows, layout.positions, plain, values, tally)
            for index in other:
                column, cells = self.columns[index], cells_at(rows, layout.positions[index])
                parsed, wrong = (
                    parse_vectors(cells, column.length) if column.length else column.parse(cells)
                )
                if needed is None or column.name in needed:
                    if wrong.any() and column.is_strict:
                        raise column.refusal(cells, wrong, locate or row_namer(cells))
                    tally.add_cells(column, cells, wrong)
                start, end = self.starts[index : index + 2]
                if column.kind == "category" and not column.coded:
                    values[:, start:end] = parsed[:, None] == np.arange(end - start)
                    values[np.isnan(parsed), start:end] = np.nan
                elif column.kind == "date":
                    values[:, start:end] = column.date_features(parsed)
                elif column.length:
                    values[:, start:end] = parsed
                else:
                    values[:, start] = _feature(column, parsed, wrong, tally)
        gaps, infinite = self._gaps(values, layout.positions, needed, tally)
        codes = {key: n for key, n in tally.codes.items() if needed is None or key[0] in needed}
        counts = (gaps, infinite, tally.unseen, tally.examples, codes, tally.restyled)
        values = with_texts(values, self._texts(rows, layout.positions))
        return Encoded(values, Oddities(len(values), layout.extra, layout.moved, *counts))

    def _texts(self, rows: Any, positions: np.ndarray) -> dict[int, Texts]:
        """The strings of the columns that have words, by the numbers of their features."""
        return {
            int(self.starts[index]): Texts.of(
                strings(cells_at(rows, positions[index]), column.not_missing)
                if positions[index] >= 0
                else [""] * rows.shape[0]
            )
            for index, column in enumerate(self.columns)
            if column.has_words
        }

    def _encode_plain(
        self, rows: Any, positions: np.ndarray, plain: np.ndarray, values: np.ndarray, tally: Tally
    ) -> None:
        """Fill in the columns of plain numbers, all at once but for those with more to do."""
        slots, offsets = self.starts[plain], self._offsets[plain]
        run = slots[-1] - slots[0] + 1 == len(slots)
        into = slice(slots[0], slots[-1] + 1) if run else slots
        low, high = self._limits[plain].T
        for span, block in number_blocks(rows, positions[plain]):
            values[span, into] = block - offsets if offsets.any() else block
            usual = ~(np.fmin.reduce(block) < low) & ~(np.fmax.reduce(block) > high) & (low < high)
            for at in np.flatnonzero(~usual):
                column = self.columns[plain[at]]
                values[span, slots[at]] = _feature(column, block[:, at], np.False_, tally)

    def positions(self, rows: Any) -> np.ndarray:
        """Where a table has each of the columns, -1 where it lacks one."""
        return self._prepare(rows, ())[1].positions

    def fingerprints(self, rows: Any, needed: Collection[str] | None = None) -> np.ndarray:
        """A uint64 for each row, from the names and canonical values of its feature columns.

        Numbers count as float32, and dates to the second. With ``needed``, only those columns do.
        """
        needed = None if needed is None else frozenset(needed)
        rows, layout, *groups = self._prepare(rows, needed)
        counts = np.array([needed is None or name in needed for name in self.names], bool)
        # A date that only runs on may say when a row was exported, and so differ for the same row.
        if (lasting := counts & ~np.array([column.runs_on for column in self.columns], bool)).any():
            counts = lasting
        plain, thin, other = (group[counts[group]] for group in groups)
        salts = hash_texts(name_key(name) for name in self.names)
        sums = np.zeros(rows.shape[0], np.uint64)
        if len(plain):
            for span, block in number_blocks(rows, layout.positions[plain]):
                sums[span] += cell_terms(number_words(block), salts[plain]).sum(axis=1)
        if len(thin):
            matrix = self._sparse(rows, layout.positions, thin)
            terms = cell_terms(number_words(matrix.data), salts[thin][matrix.indices])
            running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
            sums += np.diff(running[matrix.indptr])
        for index in other:
            column, cells = self.columns[index], cells_at(rows, layout.positions[index])
            if column.kind in ("category", "text"):
                codes, _, keys = category_keys(cells)
                hashes = hash_texts([*(key or "" for key in keys), ""])
                words = spread(codes, hashes[:-1], hashes[-1], np.uint64)
            elif column.kind == "date":
                seconds = np.nan_to_num(column.parse(cells)[0], nan=-(2.0**62))
                words = np.round(seconds).astype(np.int64).view(np.uint64)
            elif column.length:
                places = number_words(parse_vectors(cells, column.length)[0])
                words = cell_terms(places, mix(np.arange(column.length, dtype=np.uint64))).sum(
                    axis=1
                )
            else:
                words = number_words(column.parse(cells)[0])
            sums += cell_terms(words, salts[index])
        return mix(sums)

    def _prepare(
        self, rows: Any, needed: Collection[str] | None
    ) -> tuple[Any, _Layout, np.ndarray, np.ndarray, np.ndarray]:
        """The table, its layout, and our columns that it holds as plain, sparse and other cells."""
        rows = as_table(rows)
        if isinstance(rows, pd.DataFrame):
            layout = self._layout(tuple(rows.columns.tolist()))
            dtypes = rows.dtypes.tolist()
            is_thin = np.array([*(isinstance(d, pd.SparseDtype) for d in dtypes), False])
            is_flat = np.array([*(is_plain(dtype) for dtype in dtypes), False])
            thin, flat = is_thin[layout.positions], is_flat[layout.positions]
        else:
            if rows.shape[1] != len(self.inputs):
                raise InputError(
                    f"X has {rows.shape[1]} features, but the model is expecting "
                    f"{len(self.inputs)} features as input: {listed(self.inputs)}."
                )
            layout = self._layout(self.inputs)
            thin = np.full(len(self.columns), issparse(rows))
            flat = ~thin & is_plain(rows.dtype)
        present = layout.positions >= 0
        # A sparse file does not list the columns in which all its rows are zero.
        if not present.all() and not (self.sparse and thin.any()):
            absent = [self.names[index] for index in np.flatnonzero(~present)]
            if lacking := [name for name in absent if needed is None or name in needed]:
                spare = set(range(rows.shape[1])) - set(layout.positions.tolist())
                if isinstance(rows.columns, pd.RangeIndex):
                    raise InputError(
                        f"Rows without column names need {len(self.inputs)} values, in the order "
                        f"{listed(self.inputs, 30)}, and these have {rows.shape[1]}."
                    )
                hint = offer(lacking[0], rows.columns[sorted(spare)]) if spare else ""
                raise InputError(
                    f"The model needs {'the column' if len(lacking) == 1 else 'the columns'} "
                    f"{listed(lacking, 10)}, which the table lacks. "
                    + (hint if hint.startswith("Did") else "Add it, with gaps if need be.")
                )
        plain, thin = flat & self._is_number, thin & self._is_number
        other = present & ~plain & ~thin
        return rows, layout, np.flatnonzero(plain), np.flatnonzero(thin), np.flatnonzero(other)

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
        if len(self._layouts) >= 16:  # callers of a server choose the headers
            self._layouts.clear()
        positions = np.array([-1 if place is None else place for place in found], np.int64)
        layout = self._layouts[header] = _Layout(positions, extra, moved)
        return layout

    def _sparse(self, rows: Any, positions: np.ndarray, thin: np.ndarray) -> csr_matrix:
        if isinstance(rows, pd.DataFrame):
            return sparse_columns(rows, positions[thin].tolist())
        matrix = rows.copy() if len(thin) == rows.shape[1] else rows[:, positions[thin]]
        matrix.sum_duplicates()
        return matrix

    def _encode_sparse(self, matrix: csr_matrix, thin: np.ndarray) -> csr_matrix:
        if self._offsets[thin].any():
            matrix = csr_matrix(matrix.toarray() - self._offsets[thin])
        with np.errstate(over="ignore"):
            data = matrix.data.astype(np.float32)
        data[np.isinf(data)] = np.nan
        slots = self.starts[thin].astype(matrix.indices.dtype)[matrix.indices]
        return csr_matrix((data, slots, matrix.indptr), (matrix.shape[0], self.starts[-1]))

    def _gaps(
        self,
        values: np.ndarray,
        positions: np.ndarray,
        needed: Collection[str] | None,
        tally: Tally,
    ) -> tuple[dict[str, int], dict[str, int]]:
        """Count the gaps and the infinite values of the needed columns, and make gaps of both."""
        if np.isfinite(values).all():
            return {}, {}
        overflow = np.isinf(values)
        gaps, infinite = (
            {
                self.names[index]: int(counts[index])
                for index in np.flatnonzero((counts > 0) & (positions >= 0))
                if needed is None or self.names[index] in needed
            }
            for counts in (
                marks.sum(axis=0)[self.starts[:-1]] for marks in (np.isnan(values), overflow)
            )
        )
        values[overflow] = np.nan
        return dict(Counter(gaps) - tally.blanked), infinite


def _feature(column: Column, parsed: np.ndarray, wrong: Any, tally: Tally) -> np.ndarray:
    """A column's parsed cells as its one feature."""
    if column.coded:
        return np.where(wrong, len(column.categories), parsed)
    if column.ticked:
        parsed = np.where(np.isnan(parsed) & ~wrong, 0, parsed)
    if column.span and (is_code := column.is_missing_code(parsed)).any():
        tally.add_codes(column, parsed[is_code])
        parsed = np.where(is_code, np.nan, parsed)
    return parsed - column.offset
