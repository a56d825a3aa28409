"""Asking a database for the recent events of some keys, and for no others.

A condition may let more events through than are needed, but never fewer. So a column is narrowed
only if a sample shows that the database compares its cells as fewshift reads them.
"""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any, Self
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.events.features import Reading, read_times
from fewshift.tables.dates import DAY
from fewshift.tables.names import match_names, offer
from fewshift.tables.options import SqlQuery
from fewshift.tables.row_ids import UUID as UUID_TEXT
from fewshift.tables.sql import Selection, database

# The rows that show how a table spells its keys and its times.
_SAMPLE_ROWS = 200
# Oracle takes 1,000 values in a list, and SQL Server 2,100 in a statement.
_VALUES_IN_A_LIST = 900
# The database may keep another zone, and an event that is dated by its day is known a day later.
_DAYS_OF_ROOM = 2
# The first and the last moment that every database can compare.
_EARLIEST, _LATEST = -2e9, 2e11


@dataclass(frozen=True)
class Source:
    """A query as a table to select from, its columns ``key`` and ``time``, and cells of both."""

    query: SqlQuery
    reading: Reading
    table: Any
    key: Any
    time: Any
    keys: list[Any]
    times: list[Any]

    @classmethod
    def of(cls, query: Any, reading: Reading) -> Self:
        import sqlalchemy as sql

        # A colon would start a parameter, and a last comment would swallow the bracket.
        text = query.query.strip().rstrip(";").replace(":", r"\:") + "\n"
        table = sql.text(text).columns().subquery("events")
        rows = _fetch(query, sql.select(sql.text("*")).select_from(table).limit(_SAMPLE_ROWS))
        columns = []
        for name in (reading.key, reading.time.name):
            if (at := match_names([name], rows.columns)[0]) is None:
                raise InputError(
                    f"There is no column {name!r} in the query on ${query.url_env}. "
                    + offer(name, rows.columns)
                )
            columns.append(rows.iloc[:, at].dropna())
        keys, times = columns
        key: Any = sql.column(keys.name)
        time: Any = sql.column(times.name)
        return cls(query, reading, table, key, time, keys.tolist(), times.tolist())

    def recent(self, keys: pd.Series, start: float, end: float) -> list[Selection]:
        """Return selections that have, each once, the keys' events between two times."""
        import sqlalchemy as sql

        statement = sql.select(sql.text("*")).select_from(self.table)
        if self._sorts_by_time:
            statement = statement.where(self.time.between(self._at(start, -1), self._at(end, 1)))
        statements = [statement]
        if (values := self._spellings(keys)) is not None:
            key = sql.func.lower(self.key) if self._is_folded else self.key
            statements = [statement.where(key.in_(some)) for some in _lists(values)]
        return [Selection(self.query.url_env, self.query.query, each) for each in statements]

    def newest(self, end: float) -> NDArray:
        """Return when the newest event of any key was known, unless it is far later than ``end``."""
        import sqlalchemy as sql

        statement = sql.select(self.time).select_from(self.table).distinct()
        if self._sorts_by_time:
            statement = sql.select(sql.func.max(self.time)).select_from(self.table)
            statement = statement.where(self.time <= self._at(end, 1))
        cells = _fetch(self.query, statement).iloc[:, 0].dropna().infer_objects()
        return self.reading.known_at(read_times(self.reading.time, cells))

    @property
    def _sorts_by_time(self) -> bool:
        if not self.reading.is_dated:
            return _all_are(self.times, int | float | Decimal)
        if _all_are(self.times, str):
            return all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in self.times)
        return _all_are(self.times, date)

    def _at(self, time: float, side: int) -> Any:
        """Spell a time as the column does, with room on one side."""
        if not self.reading.is_dated:
            return float(time + side)
        seconds = np.clip(time + side * _DAYS_OF_ROOM * DAY, _EARLIEST, _LATEST)
        day = datetime.fromtimestamp(seconds, UTC).date()
        return day.isoformat() if isinstance(self.times[0], str) else day

    @property
    def _is_folded(self) -> bool:
        return "case" in self.reading.forgives and _all_are(self.keys, str)

    def _spellings(self, cells: pd.Series) -> list[Any] | None:
        """Return all values that the database may have for these keys, or None if it cannot be told."""
        texts = self.reading.spelled(cells).dropna().unique().tolist()
        if _all_are(self.keys, int | float | Decimal) and all(key % 1 == 0 for key in self.keys):
            # SQLite may have words further down a column that starts with numbers.
            are_whole = all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in texts)
            return sorted(set(map(int, texts))) if are_whole else None
        if _all_are(self.keys, UUID):
            return [UUID(text) for text in texts if re.match(UUID_TEXT, text)]
        if not _all_are(self.keys, str) or (self._is_folded and not "".join(texts).isascii()):
            return None
        widths = {len(key) for key in self.keys if key.isdigit()}

        def forms(text: str) -> set[str]:
            found = {text, *(text.zfill(width) for width in widths if text.isdigit())}
            if re.match(UUID_TEXT, text):
                found |= {text.replace("-", ""), f"{{{text}}}"}
                found |= {form.upper() for form in found}
            return found

        spelled = self.reading.spelled(pd.Series(self.keys)).fillna("")
        for key, text in zip(self.keys, spelled, strict=True):
            if text and (key.lower() if self._is_folded else key) not in forms(text):
                return None
        written = () if self._is_folded else cells.dropna().astype("str")
        return sorted({form for text in texts for form in forms(text)}.union(written))


def stamp(query: SqlQuery, reading: Reading) -> object:
    """Return something that changes when events are added or removed."""
    import sqlalchemy as sql

    source = Source.of(query, reading)
    statement = sql.select(sql.func.count(), sql.func.max(source.time)).select_from(source.table)
    return _fetch(query, statement).iloc[0].tolist()


def _lists(values: list[Any]) -> list[list[Any]]:
    """Cut values into lists. Those that a collation may take for equal stay in one."""
    lists: list[list[Any]] = []

    def loose(value: Any) -> str:
        letters = unicodedata.normalize("NFKD", str(value)).strip().casefold()
        return "".join(letter for letter in letters if not unicodedata.combining(letter))

    for _, alike in groupby(sorted(values, key=loose), loose):
        if not lists or len(lists[-1]) >= _VALUES_IN_A_LIST:
            lists.append([])
        lists[-1] += alike
    return lists


def _fetch(query: SqlQuery, statement: Any) -> pd.DataFrame:
    """Return a statement's rows as the driver gives them."""
    with database(query.url_env, f"the query on ${query.url_env}") as connection:
        result = connection.execute(statement)
        return pd.DataFrame(result.all(), columns=list(result.keys()), dtype=object)


def _all_are(cells: list[Any], kinds: Any) -> bool:
    return bool(cells) and all(isinstance(cell, kinds) for cell in cells)
