"""What a model stores about a table of events: how to read it, and which features it gives."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.findings import counted
from fewshift.tables.cells import Locate, row_namer, spread
from fewshift.tables.column import Column
from fewshift.tables.dates import DAY, Date, date_text
from fewshift.tables.row_ids import canonical_ids, id_keys, mix
from fewshift.tables.schema import column_from_dict, column_to_dict

Statistic = Literal[
    "count", "rate", "since_last", "since_first", "last", "last5", "mean", "sum", "max"
]

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
_UNITS = {"d": "day", "h": "hour", "m": "minute", "s": "second"}
_EVENT_WORDS = {
    "count": "number of {events} {window}",
    "rate": "{events} per {unit} {window}",
    "since_last": "{unit}s since the latest of the {events}",
    "since_first": "{unit}s since the first of the {events} {window}",
}
_NUMBER_WORDS = {
    "last": "{what} of the latest of the {events}",
    "last5": "mean {what} of the last 5 {events}",
    "mean": "mean {what} of {events} {window}",
    "sum": "total {what} of {events} {window}",
    "rate": "{what} of {events} per {unit} {window}",
    "max": "highest {what} of {events} {window}",
}
_FLAG_WORDS = {
    "last": "whether {what} in the latest of the {events}",
    "last5": "share of the last 5 {events} where {what}",
    "mean": "share of {events} where {what}, {window}",
    "sum": "number of {events} where {what}, {window}",
    "rate": "{events} per {unit} where {what}, {window}",
    "max": "any {events} where {what}, {window}",
}
# An event that is dated by its day is known this long before the day ends. It is exact in binary.
_INSTANT = 2.0**-10
# Keys that are their own canonical id: a whole number, a word too short for a UUID, and a UUID.
_PLAIN_KEY = re.compile(
    r"(?P<number>[1-9][0-9]{0,17})|[A-Za-z][!-~]{0,30}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
# For so few cells, pandas' parser of dates would take longer than the model does.
_FEW_CELLS = 20


def in_seconds(value: Any) -> Any:
    """Read a duration as a job file has it. Anything but text is returned as it is."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd]?)", value):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError("write seconds, or a number with a unit: 90s, 15m, 6h, 1d")


def duration_text(seconds: float) -> str:
    """Write a duration as a job file does, in the largest unit that divides it.

    >>> duration_text(7776000), duration_text(5400), duration_text(0.5)
    ('90d', '90m', '0.5s')
    """
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"


def read_times(column: Column, cells: pd.Series, locate: Locate | None = None) -> NDArray:
    """Return each cell's time, with NaN for a gap. Anything else is an error."""
    if len(cells) <= _FEW_CELLS and isinstance(column, Date):
        with suppress(TypeError, ValueError):
            moments = map(datetime.fromisoformat, cells.tolist())
            return np.array([m.replace(tzinfo=m.tzinfo or UTC).timestamp() for m in moments], float)
    times, wrong = column.parse(cells)
    if wrong.any():
        raise column.refusal(cells, wrong, locate or row_namer(cells))
    return np.where(np.isfinite(times), times, np.nan)


@dataclass(frozen=True)
class Feature:
    """A statistic of the events in a window, or of their ``column``, or of one ``level`` of it."""

    statistic: Statistic
    window: float
    column: str = ""
    level: str | None = None


@dataclass(frozen=True)
class Reading:
    """How the cells of a table of events become keys, times and values.

    Keys match as ids do, and ``forgives`` has what else they may differ in: "zeros" and "case". An
    event at one of the ``day_starts``, in seconds after midnight in UTC, is dated by its day alone, and
    is known ``day_length`` later. Whether events flow at all is noted once a ``tick``.
    """

    key: str
    time: Column
    tick: float
    forgives: tuple[str, ...] = ()
    day_starts: tuple[float, ...] = ()
    day_length: float = DAY
    columns: tuple[Column, ...] = ()

    @property
    def is_dated(self) -> bool:
        """Whether times are dates. Else they are plain numbers, in a unit of the user's."""
        return isinstance(self.time, Date)

    def spelled(self, cells: pd.Series) -> pd.Series:
        """Return the one text of each key."""
        text = canonical_ids(cells)
        if "zeros" in self.forgives:
            text = text.str.replace(r"^0+([0-9]+)$", r"\1", regex=True)
        return text.str.lower() if "case" in self.forgives else text

    def keys(self, cells: pd.Series) -> NDArray:
        """Hash keys. A gap gives 0."""
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "i":
            numbers = cells.to_numpy(np.int64)
            if np.abs(numbers).max(initial=0) < 10**18:  # as `id_keys` does, without its copies
                return mix(numbers.view(np.uint64))
        if len(cells) == 1 and (plain := _PLAIN_KEY.fullmatch(str(cells.iloc[0]))):
            # A request's one key, for which the rules' passes would take longer than the model does.
            if plain["number"]:
                return mix(np.array([int(plain[0])], np.uint64))
            text = plain[0].lower() if "case" in self.forgives else plain[0]
            if isinstance(cells.iloc[0], str):
                return pd.util.hash_array(np.array([text], object), categorize=False)
        codes, found = pd.factorize(cells)
        return spread(codes, id_keys(self.spelled(pd.Series(np.asarray(found)))), 0, np.uint64)

    def known_at(self, times: NDArray) -> NDArray:
        """Return when events became known, given the times that they bear."""
        return self._shifted(times, 0, self.day_length - _INSTANT)

    def dated_at(self, known: NDArray) -> NDArray:
        """Undo `known_at`."""
        return self._shifted(known, _INSTANT - self.day_length, _INSTANT - self.day_length)

    def span_text(self, span: float) -> str:
        return duration_text(span) if self.is_dated else f"{span:.15g}"

    def time_text(self, known: float) -> str:
        if not self.is_dated:
            return f"{known:.10g}"
        return date_text(known, with_time=not self.day_starts).replace("T", " ")

    def _shifted(self, times: NDArray, tested: float, by: float) -> NDArray:
        for start in self.day_starts:
            days = (times + (tested - start)) / DAY
            times = np.where(days == np.floor(days), times + by, times)
        return times


@dataclass(frozen=True)
class History:
    """The features that one table of events gives a row, from those before its time less the ``lag``.

    A feature of no events has its value in ``fills``. The other fields say what was usual in
    training: events ``began`` then, a silence beyond ``stale_after`` did not occur, and the share
    ``known`` of the rows had some history. ``usual`` has for each column its greatest share of gaps,
    and its least and greatest median.
    """

    name: str
    reading: Reading
    row_time: Column
    lag: float
    features: tuple[Feature, ...]
    fills: tuple[float, ...] = ()
    began: float = 0.0
    stale_after: float = 0.0
    known: float = 0.0
    usual: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        reading = stored["reading"]
        parts = {
            "time": column_from_dict(reading["time"]),
            "forgives": tuple(reading["forgives"]),
            "day_starts": tuple(reading["day_starts"]),
            "columns": tuple(map(column_from_dict, reading["columns"])),
        }
        fields = {
            "reading": Reading(**reading | parts),
            "row_time": column_from_dict(stored["row_time"]),
            "features": tuple(Feature(**feature) for feature in stored["features"]),
            "fills": tuple(stored["fills"]),
            "usual": tuple(map(tuple, stored["usual"])),
        }
        return cls(**{**stored, **fields})

    def to_dict(self) -> dict[str, Any]:
        stored, reading = asdict(self), self.reading
        stored["reading"]["time"] = column_to_dict(reading.time)
        stored["reading"]["columns"] = list(map(column_to_dict, reading.columns))
        return stored | {"row_time": column_to_dict(self.row_time)}

    @cached_property
    def horizon(self) -> float:
        """How far back any feature looks."""
        return max((feature.window for feature in self.features), default=0)

    @cached_property
    def unit(self) -> str:
        """The unit of the times since an event: the largest of which the horizon has several."""
        fitting = (unit for unit in _UNITS if self.horizon >= 3 * _SECONDS[unit])
        return next(fitting, "s") if self.reading.is_dated else ""

    @property
    def unit_length(self) -> float:
        return _SECONDS[self.unit]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The features' names, such as orders.count_30d and orders.value.mean_30d."""
        return tuple(map(self._name, self.features))

    @property
    def descriptions(self) -> dict[str, str]:
        """Each feature as a person would say it, by its name."""
        return dict(zip(self.names, map(self._described, self.features), strict=True))

    def filled(self, features: NDArray) -> NDArray:
        """Give the features that have no value theirs, in place."""
        np.copyto(features, np.array(self.fills, np.float32), where=~np.isfinite(features))
        return features

    def _described(self, feature: Feature) -> str:
        events, column, statistic = self.name.replace("_", " "), feature.column, feature.statistic
        window, unit = self.reading.span_text(feature.window), _UNITS.get(self.unit, "step")
        if self.reading.is_dated:
            window = counted(int(window[:-1]), _UNITS[window[-1]]).removeprefix("1 ")
        is_flag = any(c.name == column and c.kind == "boolean" for c in self.reading.columns)
        level = "true" if is_flag else feature.level
        what = column if level is None else f"{column} is {level}"
        words = _NUMBER_WORDS if level is None else _FLAG_WORDS
        phrase = (words if column else _EVENT_WORDS)[statistic]
        return phrase.format(events=events, what=what, unit=unit, window=f"in the last {window}")

    def _name(self, feature: Feature) -> str:
        words: dict[str, str] = {"last5": "mean_last5"}
        subject, statistic = feature.column, feature.statistic
        if feature.level is not None:
            subject += f"={feature.level}"
            words = {"mean": "share", "sum": "count", "last5": "share_last5"}
        word = words.get(statistic, statistic)
        if statistic.startswith("since"):
            word = f"{_UNITS[self.unit]}s_{word}" if self.unit else f"time_{word}"
        if statistic == "rate" and self.unit:
            word = f"per_{_UNITS[self.unit]}"
        if statistic not in ("since_last", "last", "last5"):
            word += f"_{self.reading.span_text(feature.window)}"
        return ".".join(filter(None, (self.name, subject, word)))
