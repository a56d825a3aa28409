"""A model with what later gates must know of it: the rows that it learned from, and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.evaluation.scores import Estimate
from fewshift.model.model import Model
from fewshift.tables.names import Roles, match_column
from fewshift.tables.row_ids import column_fingerprints, id_fingerprints

# Below this share of distinct rows, equal values do not show that two ids are one row.
_MOSTLY_DISTINCT = 0.9


@dataclass(frozen=True)
class Version:
    """A model, the rows that it knows, and how it did in training."""

    model: Model
    memory: "Memory"
    training: "TrainingRecord"


@dataclass(frozen=True)
class TrainingRecord:
    """What a version scored out of fold when it was trained, and the features broken by then.

    ``chance`` is a constant prediction's score on the rows of ``estimate``, if that is known.
    ``measured_low`` is where its interval begins without the allowance for the next period.
    In the columns ``in_runs`` one value for a whole batch is nothing new, and the ``seasonal`` ones
    move far by themselves.
    """

    metric: str
    positive: Any
    estimate: Estimate
    source_score: float
    broken: tuple[str, ...]
    chance: float | None = None
    in_runs: tuple[str, ...] = ()
    seasonal: tuple[str, ...] = ()
    measured_low: float | None = None


@dataclass(frozen=True)
class Fingerprints:
    """Each row's id, group and values as uint64. An id or a group that is missing is 0.

    ``ids`` are canonical. Versions from before 0.4.0 remember the ``spelled_ids``.
    """

    ids: NDArray
    groups: NDArray
    values: NDArray
    spelled_ids: NDArray

    @classmethod
    def of(
        cls, frame: pd.DataFrame, roles: Roles, model: Model, values: NDArray | None = None
    ) -> Self:
        """Fingerprint rows by the columns that ``model`` needs, which any row it can score has.

        Give the fingerprints of the ``values`` if they are known already.
        """
        if values is None:
            values = model.schema.fingerprints(frame, model.needed)
        name, spelled = match_column(frame, roles.id), column_fingerprints(frame, roles.id)
        ids = spelled if name is None else id_fingerprints(frame[name])
        return cls(ids, column_fingerprints(frame, roles.group), values, spelled)

    @classmethod
    def joined(cls, parts: Sequence["Fingerprints"]) -> Self:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def take(self, rows: NDArray) -> "Fingerprints":
        return Fingerprints(*(field[rows] for field in vars(self).values()))

    @property
    def keys(self) -> NDArray:
        """Each row's id, or else its values."""
        return np.where(self.ids != 0, self.ids, self.values)


@dataclass(frozen=True)
class Memory:
    """Fingerprints of the rows whose labels a version used, and when production rows arrived.

    ``arrived`` has a time for each of the sorted ``keys``: −inf for a row that was never new.
    """

    ids: NDArray
    groups: NDArray
    values: NDArray
    values_identify: bool
    keys: NDArray
    arrived: NDArray

    @classmethod
    def of(cls, used: Fingerprints, keys: NDArray, arrived: NDArray) -> Self:
        """Remember the ``used`` rows, and the first arrival that is given for each key."""
        ids, groups, values = used.ids, used.groups, used.values
        distinct = np.unique(values)
        keys, first = np.unique(keys, return_index=True)
        return cls(
            np.unique(ids[ids != 0]),
            np.unique(groups[groups != 0]),
            distinct,
            not ids.all() or len(distinct) >= _MOSTLY_DISTINCT * len(values),
            keys,
            arrived[first],
        )

    def used(self, rows: Fingerprints) -> NDArray:
        """Mask the rows whose label, or whose group's, the version learned from."""
        by_value = np.isin(rows.values, self.values) & self.known_by_values(rows)
        return (
            by_value | self.has_ids(rows.ids, rows.spelled_ids) | np.isin(rows.groups, self.groups)
        )

    def has_ids(self, ids: NDArray, spelled: NDArray) -> NDArray:
        """Mask the ids of the rows that the version learned from, given both their fingerprints."""
        return np.isin(ids, self.ids) | np.isin(spelled, self.ids)

    def known_by_values(self, rows: Fingerprints) -> NDArray:
        """Mask the rows for which equal values mean the same row.

        Values count beside ids where they tell rows apart, since an export may number rows anew.
        """
        return self.values_identify | (rows.ids == 0)

    def arrival(self, rows: Fingerprints) -> NDArray:
        """Return when each row first stood in production data; NaN if it is not remembered."""
        if not len(self.keys):
            return np.full(len(rows.ids), np.nan)
        keys, other = rows.keys, np.flatnonzero(rows.spelled_ids != rows.ids)
        other = other[np.isin(rows.spelled_ids[other], self.keys)]
        keys[other] = rows.spelled_ids[other]
        place = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[place] == keys, self.arrived[place], np.nan)
