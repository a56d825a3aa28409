"""A schema whose last columns are history, which it works out from a raw row's keys and time.

So whoever encodes rows for a model gets that model's own history, and no table ever holds it.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.events.checks import feed_findings
from fewshift.events.features import History, read_times
from fewshift.events.feed import Feed, Rows, naming
from fewshift.findings import Finding, listed
from fewshift.formats import FORMATS, upgrade
from fewshift.redaction import without_secrets
from fewshift.tables.cells import Locate
from fewshift.tables.column import Column
from fewshift.tables.frames import as_table, cells_at
from fewshift.tables.names import did_you_mean, match_column
from fewshift.tables.numbers import Number
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.tables.read import MapParts
from fewshift.tables.row_ids import mix
from fewshift.tables.schema import Encoded, Schema
from fewshift.tables.table import Table


@dataclass(frozen=True)
class HistorySchema(Schema):
    """The flat columns, and then the features of each of the ``histories``, read from its feed."""

    histories: tuple[History, ...] = ()
    feeds: Mapping[str, Feed] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        flat = (column for column in self.columns if column.name not in self.derived)
        added = (Number(name) for history in self.histories for name in history.names)
        object.__setattr__(self, "columns", (*flat, *added))

    @classmethod
    def of(cls, flat: Schema, histories: tuple[History, ...], feeds: Mapping[str, Feed]) -> Self:
        given = {part.name: getattr(flat, part.name) for part in fields(Schema)}
        return cls(**given, histories=histories, feeds=feeds)

    def to_dict(self) -> dict[str, Any]:
        """Return it as stored. A location is stored without credentials."""
        stored = super().to_dict()
        tables = [
            {"history": history.to_dict(), **_feed_to_dict(self.feeds[history.name])}
            for history in self.histories
        ]
        flat = stored["columns"][: len(self.columns) - len(self.derived)]
        return stored | {"columns": flat, "events": {"format": FORMATS["history"], "all": tables}}

    @cached_property
    def derived(self) -> frozenset[str]:
        return frozenset(name for history in self.histories for name in history.names)

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """Each history feature as a person would say it, by its name."""
        return {n: text for history in self.histories for n, text in history.descriptions.items()}

    @property
    def links(self) -> tuple[str, ...]:
        """The columns by which a row finds its events: the keys, and last its time."""
        keys = dict.fromkeys(history.reading.key for history in self.histories)
        return (*keys, self.histories[0].row_time.name)

    def dated(self, rows: pd.DataFrame, now: str) -> pd.DataFrame:
        """Give the rows that have no time that of ``now``, if times are dates."""
        history = self.histories[0]
        name = match_column(rows, history.row_time.name)
        if not history.reading.is_dated or (name is not None and not rows[name].hasnans):
            return rows
        if name is None:
            return rows.assign(**{history.row_time.name: now})
        return rows.assign(**{name: rows[name].astype(object).fillna(now)})

    def with_events(self, places: Mapping[str, Any]) -> Self:
        """Return the schema that reads some of its tables from other feeds or locations."""
        feeds = {
            name: place if isinstance(place := places.get(name, feed), Feed) else feed.at(place)
            for name, feed in self.feeds.items()
        }
        return replace(self, feeds=feeds)

    def refresh(self) -> None:
        for history in self.histories:
            with naming(history.name):
                self.feeds[history.name].refresh(history)

    def prepare(self, tables: Sequence[Table], map_parts: MapParts | None = None) -> None:
        """Work out these rows' history now, so that encoding any of them reads nothing."""
        for history in self.histories if tables else ():
            parts = (rows_of(history, table.frame, table.locate) for table in tables)
            cells, keys, times = zip(*parts, strict=True)
            rows = Rows(pd.concat(cells), np.hstack(keys), np.hstack(times))
            with naming(history.name):
                self.feeds[history.name].prepare(history, rows.take(_complete(rows)), map_parts)

    def encode(
        self, rows: Any, needed: Collection[str] | None = None, locate: Locate | None = None
    ) -> Encoded:
        encoded = super().encode(rows, self._flat(needed), locate)
        gaps, findings = Counter(encoded.counts.gaps), []
        start = self.starts[-1] - len(self.derived)
        for history in self.histories:
            into = encoded.values[:, start : (start := start + len(history.features))]
            if needed is None or any(name in needed for name in history.names):
                own = rows_of(history, rows, locate)
                into[:], found = features_of(history, self.feeds[history.name], own)
                findings += found
                empty = {history.reading.key: own.keys == 0}
                empty[history.row_time.name] = np.isnan(own.times)
                gaps |= {name: int(mask.sum()) for name, mask in empty.items()}
            history.filled(into)
        return replace(encoded, counts=replace(encoded.counts, gaps=gaps, findings=tuple(findings)))

    def unfilled(self, rows: Any) -> Iterator[NDArray]:
        """Yield each history's features of raw rows, with NaN where no event gives one."""
        for history in self.histories:
            yield features_of(history, self.feeds[history.name], rows_of(history, rows))[0]

    def faulty_cells(
        self, rows: Any, needed: Collection[str] | None = None
    ) -> Iterator[tuple[Column, pd.Series, np.ndarray]]:
        yield from super().faulty_cells(rows, self._flat(needed))
        column = self.histories[0].row_time
        cells = _cells(rows, column.name)
        if (wrong := column.parse(cells)[1]).any():
            yield column, cells, wrong

    def fingerprints(self, rows: Any, needed: Collection[str] | None = None) -> np.ndarray:
        """Fingerprint rows by their flat columns, keys and time, and never by any event."""
        prints = super().fingerprints(rows, self._flat(needed))
        for history in self.histories:
            prints = mix(prints + rows_of(history, rows).hashes)
        return prints

    def _flat(self, needed: Collection[str] | None) -> frozenset[str]:
        return frozenset(self.names if needed is None else needed) - self.derived


def read_schema(stored: Mapping[str, Any]) -> Schema:
    """Build a stored schema, with or without history."""
    flat = Schema.from_dict(stored)
    if "events" not in stored:
        return flat
    tables = upgrade("history", stored["events"])["all"]
    histories = tuple(History.from_dict(entry["history"]) for entry in tables)
    feeds = {entry["history"]["name"]: _feed_from_dict(entry) for entry in tables}
    return HistorySchema.of(flat, histories, feeds)


def rows_of(history: History, rows: Any, locate: Locate | None = None) -> Rows:
    """Read the keys and the times of raw rows."""
    keys, times = (_cells(rows, name) for name in (history.reading.key, history.row_time.name))
    return Rows(keys, history.reading.keys(keys), read_times(history.row_time, times, locate))


def features_of(history: History, feed: Feed, rows: Rows) -> tuple[NDArray, list[Finding]]:
    """Return rows' features, with NaN where no event gives one, and what is wrong with the feed."""
    at, shape = _complete(rows), (len(rows.keys), len(history.features))
    if len(at) < len(rows.keys) or not len(at):
        features, findings = np.full(shape, np.nan, np.float32), list[Finding]()
        if len(at):
            features[at], findings = features_of(history, feed, rows.take(at))
        return features, findings
    with naming(history.name):
        found = feed.summaries(history, rows)
    return found.features, list(feed_findings(history, rows.times - history.lag, found))


def _cells(rows: Any, name: str) -> pd.Series:
    is_frame = isinstance(rows := as_table(rows), pd.DataFrame)
    if not is_frame or (found := match_column(rows, name)) is None:
        raise InputError(
            f"The model needs the column {listed([name])}, by which it finds each row's earlier "
            "events, and the table lacks it. "
            + (did_you_mean(name, rows.columns) if is_frame else "Give the columns their names.")
        )
    return cells_at(rows, rows.columns.get_loc(found))


def _complete(rows: Rows) -> NDArray:
    """Return the positions of the rows that have a key and a time. The others have no history."""
    return np.flatnonzero((rows.keys != 0) & ~np.isnan(rows.times))


def _feed_to_dict(feed: Feed) -> dict[str, Any]:
    place = feed.location
    table = asdict(place) if isinstance(place, SqlQuery) else without_secrets(str(place))
    return {"table": table, "read": asdict(feed.options), "workspace": feed.workspace}


def _feed_from_dict(stored: Mapping[str, Any]) -> Feed:
    place = SqlQuery(**stored["table"]) if isinstance(stored["table"], dict) else stored["table"]
    return Feed(place, ReadOptions(**stored["read"]), workspace=stored["workspace"])
