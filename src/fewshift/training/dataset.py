"""From raw tables to the encoded rows that every later stage reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from fewshift.drift.monitor import cell_findings
from fewshift.errors import InputError
from fewshift.findings import Finding, counted, listed
from fewshift.model.steps import Matrix, dense, stack_rows
from fewshift.tables.dates import parse_times
from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.labels import check_classes, encode_labels, match_labels
from fewshift.tables.names import STANDS_FOR, Roles, find_column, match_column
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.schema import Schema
from fewshift.tables.weights import (
    representative,
    selection_weights,
    user_weights,
    with_sampling,
)
from fewshift.training.view import Pool


@dataclass(frozen=True)
class EncodedTable:
    """Encoded rows. A code of −1 is no label and a group of −1 no group; tables share both codes.

    ``weights`` say what each label counts, with a mean of 1 in the labelled rows of both tables. They
    are the user's, times ``stands_for``, which undoes the sampling of a larger table, times
    ``selection``, which undoes which rows got a label.
    """

    values: Matrix
    codes: NDArray
    groups: NDArray | None = None
    times: NDArray | None = None
    ids: NDArray | None = None
    weights: NDArray | None = None
    stands_for: NDArray | None = None
    selection: NDArray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def row_weights(self) -> NDArray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def representative(self) -> NDArray:
        """The positions of rows that describe the whole table when they are counted as they are."""
        return representative(self.stands_for, len(self))

    @property
    def own_weights(self) -> NDArray:
        """The user's weights alone, which are those of the `representative` rows."""
        factors = (f for f in (self.stands_for, self.selection) if f is not None)
        undoing = np.where(self.codes >= 0, np.prod([np.ones(len(self)), *factors], axis=0), 1)
        return np.divide(self.row_weights, undoing, out=np.ones(len(self)), where=undoing > 0)

    @property
    def trainable(self) -> NDArray:
        """A mask of the rows that have a label and some weight."""
        return (self.codes >= 0) & (self.row_weights > 0)

    @property
    def units(self) -> NDArray | None:
        """The groups, in which a row without one stands alone."""
        if self.groups is None:
            return None
        return np.where(self.groups < 0, -1 - np.arange(len(self)), self.groups)

    @property
    def ages(self) -> NDArray:
        """For each row, the share of the rows that are newer. A row without a time is old."""
        assert self.times is not None
        return 1 - rankdata(np.nan_to_num(self.times, nan=-np.inf), "max") / len(self)

    def take(self, rows: NDArray) -> "EncodedTable":
        parts: list[Any] = [None if part is None else part[rows] for part in vars(self).values()]
        return EncodedTable(*parts)

    def hiding(self, rows: NDArray) -> "EncodedTable":
        """Return the table without the labels of the rows in a mask."""
        return replace(self, codes=np.where(rows, -1, self.codes))


@dataclass(frozen=True)
class Dataset:
    """A job's encoded tables, which keep every row that they were given, in order.

    ``recent`` marks the source rows that are the gate's evidence. ``new_levels`` has examples of the
    categories that only the target has.
    """

    schema: Schema
    classes: tuple[Any, ...]
    source: EncodedTable
    target: EncodedTable | None = None
    pool: Pool | None = None
    recent: NDArray | None = None
    notes: tuple[Finding, ...] = ()
    new_levels: Mapping[str, Sequence[str]] | None = None

    @property
    def tables(self) -> tuple[EncodedTable, ...]:
        return (self.source,) if self.target is None else (self.source, self.target)

    @property
    def levels(self) -> NDArray:
        return feature_levels(self.schema)

    @property
    def class_counts(self) -> NDArray:
        """The labelled rows of each class, in both tables."""
        codes = np.concatenate([table.codes for table in self.tables])
        return np.bincount(codes[codes >= 0], minlength=len(self.classes))


@dataclass(frozen=True)
class RawTable:
    """A table as its owner has it: a frame, array or sparse matrix, and what goes with its rows.

    ``weights`` are the user's, and ``stands_for`` those of a sample. The rows of a ``job`` may
    also say how they came by their labels.
    """

    rows: Any
    labels: Any = None
    groups: Any = None
    times: Any = None
    weights: Any = None
    ids: Any = None
    stands_for: Any = None
    job: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, roles: Roles) -> "RawTable":
        """Read what goes with the rows from the columns that hold it."""
        names = (roles.label, roles.group, roles.time, roles.weight, roles.id, STANDS_FOR)
        found = (match_column(frame, name) if name else None for name in names)
        columns: list[Any] = [None if name is None else frame[name] for name in found]
        return replace(cls(frame, *columns), job=True)


def feature_levels(schema: Schema) -> NDArray:
    """Return the number of codes of each category feature, and 0 for the others."""
    return np.array(
        [(c.kind == "category") * (len(c.categories) + 1) for c in schema.feature_columns]
    )


def build_dataset(
    source: pd.DataFrame,
    target: pd.DataFrame | None,
    roles: Roles,
    *,
    pool: pd.DataFrame | None = None,
    transfer_labels: Any = None,
    recent: NDArray | None = None,
    schema: Schema | None = None,
    trust: Sequence[str] = (),
) -> Dataset:
    """Encode frames that hold their own role columns. ``transfer_labels`` is as long as ``pool``."""
    find_column(source, str(roles.label), "the source")
    return encode_dataset(
        RawTable.of(source, roles),
        None if target is None else RawTable.of(target, roles),
        None if pool is None else RawTable(pool, transfer_labels),
        roles=roles,
        recent=recent,
        schema=schema,
        trust=trust,
    )


def encode_dataset(
    source: RawTable,
    target: RawTable | None = None,
    pool: RawTable | None = None,
    *,
    roles: Roles | None = None,
    recent: NDArray | None = None,
    schema: Schema | None = None,
    trust: Sequence[str] = (),
) -> Dataset:
    """Encode the tables by the source's schema. Source rows without a label join the pool."""
    sides = {"source": source} if target is None else {"source": source, "target": target}
    labels = encode_labels(*(raw.labels for raw in sides.values()))
    check_classes(source.labels, roles)
    _check_length("labels", labels.codes[0], "source", _length(source.rows))
    if target is not None:
        _check_minus_one(labels.classes, labels.codes[0])
    schema = schema or infer_schema(source.rows, roles, labels.codes[0])
    if target is not None:
        schema = for_target(schema, source.rows, target.rows, trust, labels.codes[1] >= 0)
    notes = [*schema.notes, *labels.notes]
    tables: dict[str, EncodedTable] = {}
    for (side, raw), codes, groups in zip(
        sides.items(), labels.codes, _group_codes(list(sides.values())), strict=True
    ):
        encoded = schema.encode(raw.rows)
        if encoded.values.shape[0] == 0:
            text = "The target has no rows, so the model is not adapted."
            notes.append(Finding("empty_target", text))
            continue
        values = _like(encoded.values, tables["source"].values) if tables else encoded.values
        tables[side] = _encoded_table(side, raw, values, codes, groups)
        notes += [
            replace(f, text=f"In the {side}: {f.text}") for f in cell_findings(encoded.counts)
        ]
        notes += _repeated_ids(side, tables[side])
    _check_classes(labels.classes, tables["source"].codes)
    _check_length("recent marks", recent, "source", len(tables["source"]))
    tables = _evenly_weighted(tables, labels.classes)
    return Dataset(
        schema,
        labels.classes,
        tables["source"],
        tables.get("target"),
        _pool(schema, tables["source"], pool),
        None if recent is None else np.asarray(recent, bool),
        tuple(notes),
        encoded.counts.examples,
    )


def checked_classes(source: pd.DataFrame, roles: Roles) -> tuple[Any, ...]:
    """Return the classes of a source, or refuse its labels, weights or times as encoding would."""
    raw = RawTable.of(source, roles)
    labels = encode_labels(raw.labels)
    check_classes(raw.labels, roles)
    table = _encoded_table("source", raw, np.empty((len(source), 0)), labels.codes[0], None)
    _check_classes(labels.classes, table.codes)
    _evenly_weighted({"source": table}, labels.classes)
    return labels.classes


def _encoded_table(
    side: str, raw: RawTable, values: Matrix, codes: NDArray, groups: NDArray | None
) -> EncodedTable:
    """Check and read what goes with one table's encoded rows."""
    count, weights = values.shape[0], None
    codes = np.full(count, -1) if raw.labels is None else codes
    times = None if raw.times is None else parse_times(pd.Series(raw.times))
    for what, column in (("labels", codes), ("groups", groups), ("times", times)):
        _check_length(what, column, side, count)

    def locate(row: int) -> str:
        return f"row {row + 1} of the {side}"

    if raw.weights is not None:
        weights = user_weights(raw.weights, codes >= 0, locate)
        if side == "source" and not weights[codes >= 0].any():
            raise InputError(
                "Every row weight of the source is zero. Give some rows a weight above 0."
            )
    ids = None if raw.ids is None else fingerprint_values(raw.ids)
    weights, stands_for = with_sampling(weights, raw.stands_for, codes)
    selection = selection_weights(raw.rows, codes >= 0, locate) if raw.job else None
    if selection is not None:
        weights = selection if weights is None else weights * selection
    return EncodedTable(values, codes, groups, times, ids, weights, stands_for, selection)


def _repeated_ids(side: str, table: EncodedTable) -> list[Finding]:
    ids = table.ids
    if ids is None or not (repeats := int(pd.Series(ids[ids != 0]).duplicated().sum())):
        return []
    text = f"In the {side}, the id of {counted(repeats, 'row')} repeats an earlier one."
    advice = "An id should name one row; a column that several rows share is a `group`."
    return [Finding("repeated_ids", text, rows=repeats, advice=advice)]


def _evenly_weighted(tables: dict[str, EncodedTable], classes: tuple) -> dict[str, EncodedTable]:
    """Scale the row weights to a mean of 1. A table without any counts as average rows."""
    given = [t.weights[t.trainable] for t in tables.values() if t.weights is not None]
    if not given:
        return tables
    weighted = np.unique(np.hstack([table.codes[table.trainable] for table in tables.values()]))
    _check_classes(tuple(classes[code] for code in weighted), tables["source"].codes)
    known = np.concatenate(given)
    mean = known.mean() if len(known) else 1.0
    return {
        side: table if table.weights is None else replace(table, weights=table.weights / mean)
        for side, table in tables.items()
    }


def _length(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)


def _like(values: Matrix, source: Matrix) -> Matrix:
    """Make encoded rows sparse or dense, as the source is."""
    return sparse.csr_matrix(values) if sparse.issparse(source) else dense(values)


def _check_length(what: str, column: Any, side: str, count: int) -> None:
    if column is not None and len(column) != count:
        raise InputError(
            f"The {side} has {counted(count, 'row')} but {len(column)} {what}. Give one for each "
            "row, and leave it missing where it is not known."
        )


def _check_minus_one(classes: tuple[Any, ...], source_codes: NDArray) -> None:
    if (code := match_labels([-1], classes)[0]) >= 0 and code not in source_codes:
        raise InputError(
            "The target has the label -1, which the source lacks. Leave an unlabelled row's label "
            "empty (None or NaN), not -1. If -1 is a new class, give it another name."
        )


def _check_classes(classes: tuple[Any, ...], source_codes: NDArray) -> None:
    if source_codes.max() < 0:
        raise InputError("No source row has a label. Check the label column.")
    if len(classes) < 2:
        raise InputError(
            f"The labels have one class only, {listed(classes)}. A classifier needs rows of at "
            "least two."
        )


def _group_codes(tables: list[RawTable]) -> list[NDArray | None]:
    """Number the groups across the tables; a row without one gets −1."""
    prints = [None if raw.groups is None else fingerprint_values(raw.groups) for raw in tables]
    known = np.unique(
        np.concatenate([np.zeros(1, np.uint64), *(p for p in prints if p is not None)])
    )
    return [None if p is None else np.searchsorted(known, p) - 1 for p in prints]


def _pool(schema: Schema, source: EncodedTable, raw: RawTable | None) -> Pool | None:
    """Put the source's unlabelled rows below the user's pool."""
    unlabelled = source.values[np.flatnonzero(source.codes < 0)]
    if raw is None:
        return Pool(unlabelled) if unlabelled.shape[0] else None
    values = _like(schema.encode(raw.rows).values, source.values)
    transfer = None
    if raw.labels is not None:
        transfer = encode_labels(raw.labels).codes[0]
        _check_length("transfer labels", transfer, "pool", values.shape[0])
        transfer = np.concatenate([transfer, np.full(unlabelled.shape[0], -1)])
    return Pool(stack_rows([values, unlabelled]), transfer)
