"""What sampling needs to know of each row: its draw, its class, and how new it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import (
    Roles,
    Schema,
    class_key,
    encode_labels,
    fingerprint_values,
    infer_schema,
    match_column,
    parse_times,
)
from fewshift.errors import InputError
from fewshift.readers import Table

_LINES_IN_A_FILE = 2.0**34


@dataclass(frozen=True)
class LateLabels:
    """The labels that come in a table of their own, by the sorted ``keys`` of their rows.

    A key is a row's id or, without one, its values in the columns of ``schema``.
    """

    keys: NDArray
    codes: NDArray
    classes: tuple[str, ...]
    id: str | None
    schema: Schema | None

    @classmethod
    def of(cls, labels: Table, roles: Roles) -> Self:
        schema = None if roles.id else infer_schema(labels.frame, roles, None, labels.locate)
        keys = row_keys(labels.frame, roles.id, schema)
        codes, classes = _classes(labels.frame, roles.label)
        known = np.flatnonzero((codes >= 0) & (keys != 0))[::-1]  # the last label of a row counts
        keys, first = np.unique(keys[known], return_index=True)
        return cls(keys, codes[known[first]].astype(np.int32), classes, roles.id, schema)

    def find(self, frame: pd.DataFrame) -> NDArray:
        """Return each row's position among the keys, or −1."""
        keys = row_keys(frame, self.id, self.schema)
        if not len(self.keys):
            return np.full(len(keys), -1)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, at, -1)


@dataclass(frozen=True)
class RowFacts:
    """``draws`` are random 64-bit numbers that a row has in every run. ``codes`` index ``classes``,
    whose last, "", is that of the unlabelled. ``late`` are the positions of the rows' late labels.
    """

    draws: NDArray
    codes: NDArray
    classes: tuple[str, ...]
    recency: NDArray
    late: NDArray


@dataclass(frozen=True)
class RowDescriber:
    """Works out the facts of any batch. ``order`` numbers the files, oldest first."""

    roles: Roles
    seed: int
    order: Mapping[str, int]
    late: LateLabels | None

    def __call__(self, batch: Table) -> RowFacts:
        frame, lines = batch.frame, np.asarray(batch.places)[:, 1]
        codes, classes = _classes(frame, self.roles.label)
        late = np.zeros(0, int)
        if self.late is not None:
            found = self.late.find(frame)
            late = found[found >= 0]
            codes[found >= 0] = len(classes) + self.late.codes[late]
            classes += self.late.classes
        # By id, a row keeps its draw wherever it stands, and rows that share one stay together.
        name = fingerprint_values([PurePath(batch.origin).name])
        ids = row_keys(frame, self.roles.id, None)
        keys = np.where(ids != 0, ids, name + lines.astype(np.uint64))
        draws = pd.util.hash_array(keys ^ pd.util.hash_array(np.array([self.seed])))
        if (time := match_column(frame, self.roles.time)) is not None:
            recency = np.nan_to_num(parse_times(frame[time], batch.locate), nan=-np.inf)
        else:
            recency = self.order.get(batch.origin, 0) * _LINES_IN_A_FILE + lines
        return RowFacts(draws, codes % (len(classes) + 1), (*classes, ""), recency, late)


def row_keys(frame: pd.DataFrame, id_column: str | None, schema: Schema | None) -> NDArray:
    """Return fingerprints of the rows' ids or values. A column that is lacking gives 0."""
    if (name := match_column(frame, id_column)) is not None:
        return fingerprint_values(frame[name])
    try:
        return np.zeros(len(frame), np.uint64) if schema is None else schema.fingerprints(frame)
    except InputError:  # validation will name the column
        return np.zeros(len(frame), np.uint64)


def _classes(frame: pd.DataFrame, label: str | None) -> tuple[NDArray, tuple[str, ...]]:
    if (name := match_column(frame, label)) is None:
        return np.full(len(frame), -1), ()
    labels = encode_labels(frame[name])
    return labels.codes[0].copy(), tuple(map(class_key, labels.classes))
