"""The one rule for rows: each has exactly one answer, or is set aside with its reason.

A row is its canonical id, or else its ``row_key``. `Ledger` decides the fate of every row that the
output lacks, or knows with other values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import quoted
from fewshift.jobs.job import Job
from fewshift.model.model import Model
from fewshift.scoring.record import Cells
from fewshift.scoring.shape import KeyType, key_column
from fewshift.tables.column import Column
from fewshift.tables.names import SUGGESTED, find_column
from fewshift.tables.row_ids import id_keys, mix, row_keys, value_hashes
from fewshift.tables.table import Table

# What the output knows of a row: nothing, its answer, its answer to other values, or only its id.
NEW, SAME, CHANGED, UNRECORDED = range(4)
# The codes of a row whose id has an answer to other values, and of one that a database refused.
REUSED, REFUSED = "reused_ids", "refused_rows"
# Of a column's faulty cells in a batch, this many are explained at length, which is slow.
_MOST_EXPLAINED = 100
_LISTED = {"id": "str", "place": "str", "reason": "str", "code": "str", "digest": np.uint64}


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
    """A table, its rows' ids or row keys, and their `id_keys`, with 0 for a missing id.

    Without an id, each row's ``row_origin`` ends in ``suffix``. Later steps add what the output
    ``knows`` of each row and, with an id, its ``cells`` and whether it ``follows`` one of that id.
    """

    table: Table
    ids: pd.Series
    keys: NDArray
    suffix: str = ""
    knows: NDArray | None = None
    cells: Cells | None = None
    follows: NDArray | None = None

    @classmethod
    def by_id(cls, table: Table, name: str, key_type: KeyType) -> "KeyedRows":
        ids = key_type.spelled(table.frame[find_column(table.frame, name, table.origin)])
        return cls(table, ids, id_keys(ids))

    @classmethod
    def by_turns(cls, table: Table, hashes: NDArray, turns: NDArray, suffix: str) -> "KeyedRows":
        return cls(table, ids := row_keys(hashes, turns), id_keys(ids), suffix)

    def known_as(self, state: int) -> NDArray:
        """Mask the rows of which the output knows this much."""
        assert self.knows is not None
        return self.knows == state

    def where(self, kept: NDArray) -> "KeyedRows":
        if kept.all():
            return self
        return KeyedRows(
            rows_at(self.table, kept),
            self.ids[kept].reset_index(drop=True),
            self.keys[kept],
            self.suffix,
            None if self.knows is None else self.knows[kept],
            self.cells and self.cells.take(kept),
            None if self.follows is None else self.follows[kept],
        )


def row_hashes(job: Job, table: Table) -> NDArray:
    """Hash the values that identify rows without an id."""
    return value_hashes(table.frame, skip=(job.label, job.label_time, SUGGESTED))


@dataclass
class Ledger:
    """The fate of a run's rows: each is admitted, set aside, or ``repeated`` and passed over.

    ``met`` has the keys that were admitted, ``values`` each mixed with its row's digest, and
    ``reread`` the keys of rows that were read just as they had been answered.
    """

    job: Job
    met: KeyCounts = field(default_factory=KeyCounts)
    values: KeyCounts = field(default_factory=KeyCounts)
    reread: KeyCounts = field(default_factory=KeyCounts)
    repeated: int = 0
    _aside: list[pd.DataFrame] = field(default_factory=list)

    def admit(self, rows: KeyedRows, model: Model, key_type: KeyType) -> KeyedRows:
        """Return the rows to answer or to record, and note why the others are not.

        A missing column is an error.
        """
        sound, digests = np.ones(len(rows.keys), bool), np.zeros(len(rows.keys), np.uint64)
        follows = np.zeros(len(rows.keys), bool)
        if rows.cells is not None and rows.follows is not None:
            digests = rows.cells.digests(Cells.compared(self.job, model))
            follows = (rows.follows | (self.met.count(rows.keys) > 0)) & (rows.keys != 0)
        for wrong, code, reasons in self._faults(rows, model, key_type):
            at = np.flatnonzero(wrong & sound)
            reasons = reasons(at) if callable(reasons) else reasons
            self._set_aside(rows, at, code, reasons, digests[at] * follows[at])
            sound[at] = False
        if (rows := rows.where(sound)).cells is None:  # then a row's key is its values
            return rows
        digests = digests[sound]
        is_open, values = ~rows.known_as(CHANGED), mix(rows.keys) + digests
        first, is_copy = np.zeros((2, len(digests)), bool)
        first[is_open] = self.met.turns(rows.keys[is_open]) == 0
        self.values.add(values[first])
        is_copy[~first] = self.values.count(values[~first]) > 0
        self.repeated += int((is_copy & rows.known_as(NEW)).sum())
        reused = np.flatnonzero(~first & ~is_copy)
        reason = f"Its {quoted(self.job.id)} was answered for a row with other values."
        self._set_aside(rows, reused, REUSED, reason, digests[reused])
        return rows.where(first)

    def put_aside(self, places: Sequence[str], code: str, reasons: object, **more: object) -> None:
        """Note rows, or files, with a reason for all or for each."""
        if len(places):
            columns = {"id": None, "place": places, "reason": reasons, "code": code, "digest": 0}
            self._aside.append(pd.DataFrame(columns | more).astype(_LISTED))

    @property
    def set_aside(self) -> pd.DataFrame:
        """What has no answer, without the faulty rows of which a later, sound copy has.

        Beside its ``id``, ``place`` and ``reason`` each has a ``code``. A row whose id an earlier
        one has is told from that by the ``digest`` of its values.
        """
        rows = pd.concat([pd.DataFrame(columns=list(_LISTED)).astype(_LISTED), *self._aside])
        keys = id_keys(rows["id"])
        has_copy = self.met.count(keys) + self.reread.count(keys) > 0
        is_corrected = has_copy & (rows["code"] == "faulty_cell") & (rows["digest"] == 0)
        return rows[~is_corrected].reset_index(drop=True)

    def overlaps(self, other: "Ledger") -> bool:
        return any(self.met.count(keys).any() for keys in other.met.runs)

    def add(self, other: "Ledger") -> None:
        """Take in the ledger of later rows, which must not overlap these."""
        for name in ("met", "values", "reread"):
            for keys in getattr(other, name).runs:
                getattr(self, name).add(keys)
        self.repeated += other.repeated
        self._aside += other._aside

    def _set_aside(
        self, rows: KeyedRows, at: NDArray, code: str, reasons: object, digests: NDArray
    ) -> None:
        places, ids = [rows.table.locate(row) for row in at], rows.ids.array[at].astype("str")
        self.put_aside(places, code, reasons, id=ids, digest=digests)

    def _faults(
        self, rows: KeyedRows, model: Model, key_type: KeyType
    ) -> Iterator[tuple[NDArray, str, Any]]:
        """Yield masks of rows without a usable id, or with a stray word where the model reads.

        Each has its code, and its reason or a function that gives those of some rows.
        """
        table, name, is_new = rows.table, quoted(key_column(self.job)), rows.known_as(NEW)
        try:
            model.schema.encode(table.frame.iloc[:0], model.needed if is_new.any() else ())
        except InputError as error:
            raise InputError(f"Nothing was scored. In {table.origin}: {error}") from None
        yield rows.keys == 0, "no_id", f"The row has no {name}."
        for misfits, holds in key_type.misfits(rows.ids):
            reason = f"The output's column {name} takes {holds}. Change its type, or the id."
            yield misfits.to_numpy(bool, na_value=False) & is_new, "unfit_id", reason
        for column, cells, wrong in model.schema.faulty_cells(table.frame, model.needed):
            yield wrong, "faulty_cell", partial(_refusals, column, cells, table)


def _refusals(column: Column, cells: pd.Series, table: Table, rows: NDArray) -> list[str]:
    def refusal(row: int) -> str:
        return str(column.refusal(cells.iloc[[row]], np.ones(1, bool), lambda _: table.locate(row)))

    others = cells.iloc[rows[_MOST_EXPLAINED:]]
    brief = (f"Column {quoted(column.name)} cannot hold {quoted(cell)}." for cell in others)
    return [*map(refusal, rows[:_MOST_EXPLAINED]), *brief]


def rows_at(table: Table, rows: NDArray) -> Table:
    """Take rows without the digest that `Table.take` computes."""
    places = table.places[rows]
    return replace(table, frame=table.frame.iloc[rows].reset_index(drop=True), places=places)
