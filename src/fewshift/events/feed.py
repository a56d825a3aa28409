"""Where events are, and reading no more of them than some rows need."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.events import database
from fewshift.events.features import History, Reading, read_times
from fewshift.events.timeline import Events, Summaries, Timeline
from fewshift.tables.frames import cells_at
from fewshift.tables.names import Roles, find_column
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.tables.read import Location, MapParts, Part, map_here, parts_of, stream_tables
from fewshift.tables.row_ids import mix
from fewshift.tables.schema import Schema
from fewshift.tables.storage import file_stamp, list_files
from fewshift.tables.table import Table

# Beyond this many keys, one pass over a database's table is quicker than asking for each.
_MOST_KEYS_ASKED = 20_000
# Work on more events than this is divided by key. Sorting them takes about 4 GB.
_EVENTS_AT_ONCE = 50_000_000
# A table in memory is parsed in runs of this many rows, which bounds the copies.
_ROWS_AT_ONCE = 2_000_000
# A backtest has new models in each round, and uses no more than these at a time.
_MODELS_AT_ONCE = 6
# A server spends at most one part in so many of its time on keeping its events fresh.
_REFRESH_PAUSE = 10


class Rows(NamedTuple):
    """Rows that want their history: their keys as written and as hashed, and their times."""

    cells: pd.Series
    keys: NDArray
    times: NDArray

    def take(self, at: NDArray) -> "Rows":
        return Rows(self.cells.iloc[at], self.keys[at], self.times[at])

    @property
    def hashes(self) -> NDArray:
        return mix(self.keys ^ mix(self.times.view(np.uint64)))


@dataclass(frozen=True, kw_only=True)
class _Share(Part):
    """The rows of some keys, for which one process reads the whole table."""

    rows: Rows


@dataclass(eq=False)
class Feed:
    """A table of events at a location or in a data frame, which is read when rows first need it.

    A first batch of rows reads only its own keys' recent events. If more batches follow, or if the
    feed ``holds`` its events, as a server's does, all are sorted once and kept.

    A run gives the ``table`` that it has read, or of one too large for that a ``sample`` and the
    number of ``events``. ``roles`` has the kinds that the contract settles, and what it leaves out.
    Its ``lag`` holds for a model that was trained with a shorter one too, which would else be judged
    on events that it never gets in time. ``workspace`` is where the job was trained.
    """

    location: Any
    options: ReadOptions = field(default_factory=ReadOptions)
    table: Table | None = None
    sample: Table | None = None
    events: int = 0
    roles: Roles = field(default_factory=Roles)
    holds: bool = False
    lag: float = 0.0
    workspace: str | None = None

    def __post_init__(self) -> None:
        self._whole: dict[Reading, Timeline] = {}
        self._prepared: dict[History, tuple[pd.Index, Summaries]] = {}
        self._asked: dict[Reading, int] = {}
        self._too_large = False
        self._stamp: object = None
        self._doubted: object = None
        self._next_refresh = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """Leave all events behind: another process reads those that it needs."""
        return vars(replace(self, table=None, sample=None))

    @property
    def seen(self) -> Table:
        """What a run has read: the table or its sample, with the digest of the whole."""
        table = self.table or self.sample
        assert table is not None
        return table

    def at(self, location: Location) -> "Feed":
        """Return a feed that reads another place in the same way."""
        return Feed(location, self.options)

    def within(self, workspace: Path) -> "Feed":
        """Follow a table that lay in the job's workspace to this one, which may be a moved copy."""
        if self.workspace and isinstance(self.location, str):
            with suppress(ValueError):  # it lay elsewhere, or this workspace lacks it
                moved = workspace.resolve() / Path(self.location).relative_to(self.workspace)
                if list_files(moved):
                    return replace(self, location=str(moved), workspace=str(workspace.resolve()))
        return self

    def summaries(self, history: History, rows: Rows) -> Summaries:
        """Summarise the events before each row. Every row has a key and a time."""
        if history in self._prepared:
            hashes, found = self._prepared[history]
            if ((at := hashes.get_indexer(rows.hashes)) >= 0).all():
                return found.take(at)
        return self._timeline(history, rows).summaries(history, rows.keys, rows.times, self.lag)

    def prepare(self, history: History, rows: Rows, map_parts: MapParts | None = None) -> None:
        """Work out the features of all rows that will be asked about, in one reading.

        The work on a large table is divided by key, among ``map_parts``' processes if it is given.
        """
        rows = rows.take(np.flatnonzero(~pd.Index(rows.hashes).duplicated()))
        count = 1 + self.events // _EVENTS_AT_ONCE + (map_parts is not None and not self.table)
        shares = [np.flatnonzero(rows.keys % np.uint64(count) == n) for n in range(count)]
        # A worker checks that it sees a part's file, and a query is read here.
        is_divided = count > 1 and self.table is None
        first = parts_of(self.location, [])[0] if is_divided else Part(None, history.name)
        parts = [_Share(**vars(first), rows=rows.take(at)) for at in shares if len(at)]
        divide = map_parts if map_parts and is_divided else map_here
        if done := list(divide(_summarise_part, (replace(self), history), parts)):
            *by_row, firsts = zip(*done, strict=True)
            found = Summaries._make([*map(np.concatenate, by_row), firsts[0]])
            self._prepared[history] = pd.Index(rows.hashes[np.hstack(shares)]), found
            self._prepared = _newest_few(self._prepared)

    def _timeline(self, history: History, rows: Rows) -> Timeline:
        """Return sorted events, among which are all that the rows can see."""
        reading = history.reading
        if reading in self._whole:
            return self._whole[reading]
        earlier = self._asked.get(reading, 0)
        self._asked[reading] = earlier + len(rows.keys)
        is_query = isinstance(self.location, SqlQuery) and self.table is None
        many = earlier > (_MOST_KEYS_ASKED if is_query else 0)
        if (self.holds or many) and not self._too_large and (whole := self._read(history)):
            self._whole = _newest_few(self._whole | {reading: whole})
            return whole
        return self.timeline_of(history, rows)

    def timeline_of(self, history: History, rows: Rows) -> Timeline:
        """Read the rows' own keys' recent events."""
        timeline = self._read(history, rows)
        assert timeline is not None
        return timeline

    def refresh(self, history: History) -> None:
        """Follow a table that has changed. Events that are held are replaced once they are read."""
        if self.table is not None or (self.holds and time.monotonic() < self._next_refresh):
            return
        start, held = time.monotonic(), self._whole.get(history.reading)
        if (stamp := self._stamp_now(history.reading)) != self._stamp:
            whole = self._read(history) if self.holds and not self._too_large else None
            # A file that has lost events may be half written, unless it is the same next time.
            if held and whole and len(whole.times) < len(held.times) and stamp != self._doubted:
                self._doubted = stamp
            else:
                self._whole, self._asked = {history.reading: whole} if whole else {}, {}
                self._stamp = stamp
        self._next_refresh = start + _REFRESH_PAUSE * (time.monotonic() - start)

    def tables(self, reading: Reading, location: Location | None = None) -> Iterator[Table]:
        """Yield the raw events in runs, of the feed's own location unless another is given."""
        frame = self.location if self.table is None else self.table.frame
        if isinstance(frame, pd.DataFrame):
            for start in range(0, max(len(frame), 1), _ROWS_AT_ONCE):
                part = frame.iloc[(span := slice(start, start + _ROWS_AT_ONCE))]
                if self.table is None:
                    yield Table.numbered(part, "the table", "row", start + np.arange(len(part)) + 1)
                else:
                    yield replace(self.table, frame=part, places=self.table.places[span])
            return
        roles = replace(self.roles, group=reading.key, time=reading.time.name)
        # A schema tells the reader the kinds, and that no other column matters.
        columns = (reading.time, *reading.columns)
        schema = Schema(columns, ()) if reading.columns else None
        yield from stream_tables(location or self.location, self.options, roles, schema)

    def _stamp_now(self, reading: Reading) -> object:
        """Return what changes when the table does, or something new if that cannot be told."""
        if isinstance(self.location, str | Path):
            return [(file, file_stamp(file)) for file in list_files(self.location)]
        is_polled = self.holds and isinstance(self.location, SqlQuery)
        return database.stamp(self.location, reading) if is_polled else object()

    def _read(self, history: History, rows: Rows | None = None) -> Timeline | None:
        """Sort some rows' events, or all. None if all would take more memory than is allowed."""
        reading, batches, ticks, size = history.reading, [], [np.zeros(0)], 0
        places: list[Any] = [None]
        if rows is not None:
            wanted, ends = pd.Index(np.unique(rows.keys)), rows.times - history.lag
            start, end = ends.min() - history.horizon, ends.max()
            is_query = isinstance(self.location, SqlQuery) and self.table is None
            if is_query and len(wanted) <= _MOST_KEYS_ASKED:
                source = database.Source.of(self.location, reading)
                places = source.recent(rows.cells, start, end)
        for table in (table for place in places for table in self.tables(reading, place)):
            if not len(table.frame):
                continue
            keys, times = _keys_and_times(reading, table)
            ticks.append(pd.unique(np.floor(times / reading.tick)))
            kept = (keys != 0) & ~np.isnan(times)
            if rows is not None:
                kept &= (times >= start) & (times < end) & (wanted.get_indexer(keys) >= 0)
            batches.append(_events(history, table, keys, times, np.flatnonzero(kept)))
            size += int(kept.sum()) * (32 + 4 * len(reading.columns))  # with what sorting takes
            if rows is None and size > self.options.max_gigabytes * 1e9:
                self._too_large = True
                return None
        moments = np.unique(np.concatenate(ticks)) * reading.tick
        moments = moments[~np.isnan(moments)]
        if rows is not None and places != [None]:
            # The other keys' events were not read, so only the newest of all tells of a silence.
            moments = moments[moments < end][-1:]
            if not len(moments) or end - moments[0] > history.stale_after:
                moments = np.sort(np.append(moments, source.newest(end)))[-1:]
            moments = np.append(-np.inf, moments) if source.times else moments
        return Timeline.of(batches, (column.name for column in reading.columns), moments)


def _newest_few(kept: dict) -> dict:
    return dict(list(kept.items())[-_MODELS_AT_ONCE:])


def _keys_and_times(reading: Reading, table: Table) -> tuple[NDArray, NDArray]:
    """Return some raw events' hashed keys, and when they were known."""
    keys = reading.keys(event_cells(table, reading.key))
    times = read_times(reading.time, event_cells(table, reading.time.name), table.locate)
    return keys, reading.known_at(times)


def event_cells(table: Table, column: str) -> pd.Series:
    name = find_column(table.frame, column, table.origin)
    return cells_at(table.frame, table.frame.columns.get_loc(name))


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Have an error of the block say which of the events it is about."""
    try:
        yield
    except InputError as error:
        error.args = (f"The events {name!r} cannot be used. {error}",)
        raise


def _events(history: History, table: Table, keys: NDArray, times: NDArray, at: NDArray) -> Events:
    values = []
    for column in history.reading.columns:
        cells = event_cells(table, column.name).iloc[at]
        found = column.encode(cells)
        if column.is_strict and found.wrong.any():
            raise column.refusal(cells, found.wrong, lambda row: table.locate(at[row]))
        with np.errstate(over="ignore"):
            numbers = found.values[:, 0].astype(np.float32)
        numbers[np.isinf(numbers)] = np.nan
        values.append(numbers)
    return Events(keys[at], times[at], values)


def _summarise_part(shared: tuple[Feed, History], part: Any) -> Summaries:
    (feed, history), rows = shared, part.rows
    return feed.timeline_of(history, rows).summaries(history, rows.keys, rows.times, feed.lag)
