"""Which rows of a job's input get an answer: each row once, and none that cannot be read.

A row is its id or, without one, its values and its turn among equal rows. `Ledger` decides the fate
of every row that a run reads.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.jobs.job import Job
from fewshift.model.model import Model
from fewshift.tables.column import Column
from fewshift.tables.names import SUGGESTED, find_column
from fewshift.tables.row_ids import id_keys, plain_ids, row_keys, value_hashes
from fewshift.tables.table import Table

# Without an id, the output has these two. A change to how keys are made needs another column name.
ROW_KEY, ROW_ORIGIN = "row_key", "row_origin"
# Beyond this many rows set aside, a column's format has changed, and more would say nothing new.
_MOST_LISTED = 10_000


def key_column(job: Job) -> str:
    return job.id or ROW_KEY


class KeyCounts:
    """A multiset of uint64 keys, at 8 bytes each, as sorted runs that merge when alike in size.

    >>> counts = KeyCounts()
    >>> counts.add(np.array([7, 5, 7], np.uint64))
    >>> counts.turns(np.array([7, 1, 1], np.uint64)).tolist()
    [2, 0, 1]
    """

    def __init__(self) -> None:
        self.runs: list[NDArray] = []

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def add(self, keys: NDArray) -> None:
        keys = keys.copy()
        while self.runs and len(self.runs[-1]) <= 2 * len(keys):
            keys = np.concatenate([self.runs.pop(), keys])
        keys.sort()
        self.runs.append(keys)

    def count(self, keys: NDArray) -> NDArray:
        order = np.argsort(keys)  # sorted keys are found with far fewer cache misses
        wanted, counts = keys[order], np.zeros(len(keys), np.int64)
        for run in self.runs:
            counts[order] += run.searchsorted(wanted, "right") - run.searchsorted(wanted)
        return counts

    def turns(self, keys: NDArray) -> NDArray:
        """Add keys, and return for each how many equal ones came before it."""
        before = self.count(keys) + pd.Series(keys).groupby(keys).cumcount().to_numpy()
        self.add(keys)
        return before


class KeyedRows(NamedTuple):
    """A table, its rows' ids or row keys, and the hashes of those, with 0 for a missing id."""

    table: Table
    ids: pd.Series
    keys: NDArray

    @classmethod
    def of(cls, job: Job, table: Table, met: KeyCounts) -> "KeyedRows":
        """Identify a table's rows. Without an id, ``met`` counts the values of the rows so far."""
        if job.id is not None:
            ids = plain_ids(table.frame[find_column(table.frame, job.id, table.origin)])
        else:
            hashes = value_hashes(table.frame, skip=(job.label, job.label_time, SUGGESTED))
            ids = row_keys(hashes, met.turns(hashes))
        return cls(table, ids, id_keys(ids))

    def where(self, kept: NDArray) -> "KeyedRows":
        if kept.all():
            return self
        ids = self.ids[kept].reset_index(drop=True)
        return KeyedRows(rows_at(self.table, kept), ids, self.keys[kept])


class SetAside(NamedTuple):
    """A row, or a whole file, that could not be read. ``id`` is None if that is unknown too."""

    id: str | None
    place: str
    reason: Finding

    def to_dict(self) -> dict[str, str | None]:
        """Return it as a line of set_aside.csv."""
        return {"id": self.id, "place": str(self.place), "reason": str(self.reason)}


@dataclass
class Ledger:
    """The fate of a run's new rows: each is admitted, set aside, or ``repeated`` and passed over.

    ``met`` has the ids that were admitted or, without ids, the values of every row that was read.
    """

    job: Job
    met: KeyCounts = field(default_factory=KeyCounts)
    repeated: int = 0
    _listed: list[SetAside] = field(default_factory=list)
    _unlisted: int = 0

    def admit(self, rows: KeyedRows, model: Model) -> KeyedRows:
        """Return the rows to answer, and note why the others are not. A missing column is an error."""
        rows = rows.where(self._readable(rows, model))
        if self.job.id is None:
            return rows
        first = self.met.turns(rows.keys) == 0
        self.repeated += int((~first).sum())
        return rows.where(first)

    def put_aside(self, rows: Iterable[SetAside], count: int) -> None:
        """Note ``count`` rows or files, of which only as many are made as can be listed."""
        listed = list(islice(rows, _MOST_LISTED - len(self._listed)))
        self._listed += listed
        self._unlisted += count - len(listed)

    @property
    def set_aside(self) -> list[SetAside]:
        """What could not be read, without the rows of which a later copy could."""
        if self.job.id is None:
            return self._listed
        admitted = self.met.count(id_keys(pd.Series([row.id for row in self._listed], dtype="str")))
        return [row for row, found in zip(self._listed, admitted, strict=True) if not found]

    @property
    def unreadable(self) -> int:
        """How many rows and files are set aside, listed or not."""
        return len(self.set_aside) + self._unlisted

    def overlaps(self, other: "Ledger") -> bool:
        return any(self.met.count(keys).any() for keys in other.met.runs)

    def add(self, other: "Ledger") -> None:
        """Take in the ledger of later rows, which must not overlap these."""
        for keys in other.met.runs:
            self.met.add(keys)
        self.repeated += other.repeated
        self.put_aside(other._listed, len(other._listed) + other._unlisted)

    def _readable(self, rows: KeyedRows, model: Model) -> NDArray:
        """Mask the rows that have an id and no stray word in a column that the model reads."""
        table, ids, _ = rows
        try:
            model.schema.encode(table.frame.iloc[:0], model.needed)
        except InputError as error:
            raise InputError(f"Nothing was scored. In {table.origin}: {error}") from None
        faults: dict[int, tuple[Column, pd.Series] | None]
        faults = dict.fromkeys(np.flatnonzero(ids.isna()).tolist())
        for column, cells, wrong in model.schema.faulty_cells(table.frame, model.needed):
            faults |= dict.fromkeys(np.flatnonzero(wrong).tolist(), (column, cells))

        def set_aside(row: int) -> SetAside:
            place = table.locate(row)
            code, name, text = "no_id", str(self.job.id), f"The row has no {self.job.id!r}."
            if fault := faults[row]:
                column, cells = fault
                refusal = column.refusal(cells.iloc[[row]], np.ones(1, bool), lambda _: place)
                code, name, text = "faulty_cell", column.name, str(refusal)
            reason = Finding(code, text, "alert", (name,), place.file)
            return SetAside(None if pd.isna(ids[row]) else str(ids[row]), place, reason)

        self.put_aside(map(set_aside, sorted(faults)), len(faults))
        return ~np.isin(np.arange(len(ids)), list(faults))


def rows_at(table: Table, rows: NDArray) -> Table:
    """Take rows without the digest that `Table.take` computes."""
    places = table.places[rows]
    return replace(table, frame=table.frame.iloc[rows].reset_index(drop=True), places=places)
