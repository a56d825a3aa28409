"""What an output keeps beside its answers: whose they are, and what each row held when scored.

The record is a series of blocks. A block is a line of JSON, and then for some rows their `id_keys`
and a 16-bit hash of each of their cells, from which no value can be read back.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.formats import FORMATS, upgrade
from fewshift.jobs.job import Job
from fewshift.model.model import Model
from fewshift.scoring.outputs import Output
from fewshift.tables.dates import parse_times
from fewshift.tables.frames import cells_at, is_plain, number_blocks
from fewshift.tables.names import find_column, match_column, match_names, name_key
from fewshift.tables.row_ids import column_terms, id_keys, mix, name_salts, number_terms

# A column in the record is "kind:name". Cells that were read as another kind cannot be compared.
Columns = tuple[str, ...]


class Cells(NamedTuple):
    """The hashes of rows' cells, as (rows, columns). They are the same in every file format."""

    columns: Columns
    hashes: NDArray

    @classmethod
    def of(cls, frame: pd.DataFrame, job: Job, model: Model) -> "Cells":
        """Hash the job's time and those of the model's columns that a frame has.

        A date that only runs on is left out: it may say when the row was exported.
        """
        lasting = [column for column in model.schema.columns if not column.runs_on]
        found = match_names([column.name for column in lasting], frame.columns.tolist())
        places = np.array([at for at in found if at is not None], int)
        columns = [column for column, at in zip(lasting, found, strict=True) if at is not None]
        salts, dtypes = name_salts(column.name for column in columns), frame.dtypes.tolist()
        pairs = zip(columns, places, strict=True)
        plain = np.array([c.kind == "number" and is_plain(dtypes[at]) for c, at in pairs], bool)
        hashes = np.zeros((len(frame), len(columns)), np.uint16)
        for span, block in number_blocks(frame, places[plain]):
            hashes[span, plain] = number_terms(block, salts[plain])
        for at in np.flatnonzero(~plain):
            hashes[:, at] = column_terms(columns[at], cells_at(frame, places[at]), salts[at])
        names = [_recorded(column.kind, column.name) for column in columns]
        if (times := times_of(frame, job.time)) is not None:
            names.append(_recorded("time", job.time))
            hashes = np.column_stack([hashes, mix(times.round().view(np.uint64)).astype(np.uint16)])
        return cls(tuple(names), hashes)

    @staticmethod
    def compared(job: Job, model: Model) -> Columns:
        """Return the columns that make a row another: its time, and what its answer depends on."""
        needed = set(model.needed)
        names = (_recorded(c.kind, c.name) for c in model.schema.columns if c.name in needed)
        return (*names, _recorded("time", job.time))

    def take(self, rows: NDArray) -> "Cells":
        return Cells(self.columns, self.hashes[rows])

    def digests(self, columns: Sequence[str]) -> NDArray:
        """Return a uint64 for each row, from those of some columns that it has."""
        factors = name_salts(self.columns) * np.isin(self.columns, columns).astype(np.uint64)
        return np.einsum("ij,j", self.hashes, factors, dtype=np.uint64)


class Block(NamedTuple):
    """Some rows' cells as a run of ``job`` read them ``at`` a time.

    They are ``late`` if the rows had been answered before, by a run that kept no record.
    """

    job: str
    at: str
    late: bool
    keys: NDArray
    cells: Cells

    @classmethod
    def empty(cls, job: Job, at: datetime) -> "Block":
        """Return a block that only says whose the output is."""
        cells = Cells((), np.zeros((0, 0), np.uint16))
        return cls(job.name, at.isoformat(), False, np.zeros(0, np.uint64), cells)  # noqa: FBT003

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Block":
        line, _, body = bytes(stored).partition(b"\n")
        head = upgrade("scored_cells", json.loads(line), name="The record of the job's output")
        keys, columns = np.frombuffer(body, "<u8", head["rows"]), tuple(head["columns"])
        hashes = np.frombuffer(body, "<u2", offset=keys.nbytes).reshape(len(keys), len(columns))
        return cls(head["job"], head["at"], head["late"], keys, Cells(columns, hashes))

    def to_bytes(self) -> bytes:
        head: dict[str, Any] = {"format": FORMATS["scored_cells"], "job": self.job, "at": self.at}
        head |= {"late": self.late, "rows": len(self.keys), "columns": self.cells.columns}
        body = self.keys.astype("<u8").tobytes() + self.cells.hashes.astype("<u2").tobytes()
        return json.dumps(head).encode() + b"\n" + body


@dataclass(frozen=True)
class Record:
    """The job that wrote last, and for each of the sorted ``keys`` a digest of its row.

    A digest is of those `Cells.compared` that the row had, which are ``layouts[layout]``.
    """

    owner: str | None = None
    layouts: Sequence[Columns] = ()
    keys: NDArray = field(default_factory=lambda: np.zeros(0, np.uint64))
    digests: NDArray = field(default_factory=lambda: np.zeros(0, np.uint64))
    layout: NDArray = field(default_factory=lambda: np.zeros(0, np.uint16))

    @classmethod
    def of(cls, blocks: Iterable[bytes], job: Job, model: Model) -> Self:
        compared = set(Cells.compared(job, model))
        layouts: dict[Columns, int] = defaultdict(lambda: len(layouts))
        read = []
        for block in map(Block.from_bytes, filter(None, blocks)):
            own = tuple(sorted(compared.intersection(block.cells.columns)))
            layout = np.full(len(block.keys), layouts[own], np.uint16)
            read.append((block.at, block.job, block.keys.copy(), block.cells.digests(own), layout))
        if not read:
            return cls()
        # A row whose answer was deleted is scored again, and then its newest entry counts.
        _, jobs, *arrays = zip(*sorted(read, key=lambda entry: entry[0], reverse=True), strict=True)
        keys, digests, layout = map(np.concatenate, arrays)
        keys, newest = np.unique(keys, return_index=True)
        return cls(jobs[0], list(layouts), keys, digests[newest], layout[newest])

    def compare(self, keys: NDArray, cells: Cells) -> tuple[NDArray, NDArray]:
        """Mask the rows that are recorded, and those of them that hold other values now."""
        changed = np.zeros(len(keys), bool)
        if not len(self.keys):
            return changed, changed
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        recorded = self.keys[at] == keys
        for number in np.unique(self.layout[at[recorded]]):
            if {*(columns := self.layouts[number])} <= {*cells.columns}:
                own = recorded & (self.layout[at] == number)
                changed[own] = cells.take(own).digests(columns) != self.digests[at[own]]
        return recorded, changed


def changed_cells(output: Output, job: Job, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    """Say of each cell of the model's columns and the time whether it changed since it was scored.

    It is NA where the record cannot tell, as for a row that was never scored.
    """
    if job.id is None:
        return pd.DataFrame(index=frame.index)
    now, ids = Cells.of(frame, job, model), frame[find_column(frame, job.id)]
    changed, newest = np.full(now.hashes.shape, -1, np.int8), np.zeros(len(frame))
    columns, keys = pd.Index(now.columns), None
    for block in (Block.from_bytes(stored) for _, stored in output.scan([job.id]) if stored):
        if keys is None:  # the scan has found the key's type by now
            order = np.argsort(keys := id_keys(output.key_type.spelled(ids)))
            keys = keys[order]
        first, counts = keys.searchsorted(block.keys), keys.searchsorted(block.keys, "right")
        entries = np.repeat(np.arange(len(first)), counts - first)
        rows = order[first[entries] + np.arange(len(entries)) - entries.searchsorted(entries)]
        later = newest[rows] <= (time := datetime.fromisoformat(block.at).timestamp())
        rows, entries, found = rows[later], entries[later], columns.get_indexer(block.cells.columns)
        newest[rows], changed[rows] = time, -1
        if not block.late:
            cells = np.ix_(rows, found[found >= 0])
            changed[cells] = now.hashes[cells] != block.cells.hashes[np.ix_(entries, found >= 0)]
    names = {_recorded(c.kind, c.name): c.name for c in model.schema.columns}
    flags = {
        names.get(column, job.time): pd.arrays.BooleanArray(cells == 1, cells < 0)
        for column, cells in zip(now.columns, changed.T, strict=True)
    }
    return pd.DataFrame(flags, frame.index)


def times_of(frame: pd.DataFrame, time: str | None) -> NDArray | None:
    """Return the rows' times, or None if there are none or a stray word stands among them."""
    if (name := match_column(frame, time)) is not None:
        with suppress(InputError):
            return np.nan_to_num(parse_times(frame[name]), nan=-np.inf)
    return None


def _recorded(kind: str, name: str | None) -> str:
    return f"{kind}:{name_key(name)}"
