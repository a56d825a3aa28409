"""Dates as people write them, without a guess between 01/02 and 02/01, and their cycles in UTC."""

import calendar
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from fewshift.findings import quoted
from fewshift.tables.cells import CellError, Locate, as_text, matches, row_namer, spread
from fewshift.tables.column import (
    MEDIAN_SAMPLE,
    NEARLY_ALL,
    Column,
    Context,
    Features,
    Sample,
    thinned,
)
from fewshift.tables.numbers import Number, main_locales, parse_numbers

DAY = 86_400.0
_HOUR = 3_600
# The seconds in each cycle. The year is the Gregorian mean, which keeps to the calendar within 2 days.
_CYCLES = {"hour": DAY, "weekday": 7 * DAY, "season": 365.2425 * DAY}
# In fewer turns, a cycle cannot be told from a drift.
_LEAST_TURNS = 1.5
# Local midnights fall on two hours of UTC, one in summer and one in winter.
_LEAST_HOURS = 3

_CLOCK = r"(?:[T ,]+\d{1,2}:\d\d.*)?$"
_MONTH = rf"(?:{'|'.join([*calendar.month_name[1:], *calendar.month_abbr[1:]])}|sept)\.?"
_NTH = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = rf"^\d{{4}}(?:[-/.] ?\d{{1,2}}[-/.] ?\d{{1,2}}\.?{_CLOCK}|-(?:0[1-9]|1[0-2])$)"
# With dots, a short year needs padded fields: 1.2.10 is a version.
_YEAR_LAST = (
    r"^(?:\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)|\d{1,2}\. ?\d{1,2}\. ?\d{4}\.?|\d\d\.\d\d\.\d\d)"
    + _CLOCK
)
_IN_WORDS = (
    rf"^(?:[a-z]{{3,9}},? )?(?:{_NTH}\.?[-/ ]?{_MONTH}[-/, ]*(?:\d{{4}}|\d\d)"
    rf"|{_MONTH}[- ]{_NTH}[-, ]+\d{{4}}|{_MONTH}[- ]\d{{4}}|\d{{4}}[- ]{_MONTH}[- ]{_NTH}){_CLOCK}"
)
_FIELDS = (
    r"^(?P<first>\d{1,2})(?P<mark>[-/.]) ?(?P<second>\d{1,2})[-/.] ?"
    r"(?P<year>\d{4}|\d\d)\.?(?P<rest>.*)"
)
# An abbreviation such as CST stands for several time zones.
_NAMED_ZONE = re.compile(r":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])? ?(?![AP]M|UTC|GMT)[A-Z]{2,5}$")
_FORMAT_SAMPLE, _LANGUAGE_SAMPLE = 200, 24
# Stands before a locale's name in place of a format.
_IN_LANGUAGE = "language:"
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_WORDS = re.compile(r"[^\s\d.,/:()'’\u060c\u200e\u200f-]+")
_LOCAL_CLOCK = re.compile(
    r"(\d{1,2}) ?[:時时시] ?(\d\d?) ?[分분]?(?::? ?(\d\d?(?:\.\d+)?)[秒초]?)?"
)
# "At", as in "à", "um" and "a las", which Babel does not have.
_BEFORE_CLOCK = r"(?: [a-zà-žа-я]{1,4}\.?){1,2} +:"
# A day and a year around other text, or a year first, and then perhaps a time of day.
_LOCAL_DATE = (
    r"^\D*(\d\d?\D\D+(\d\d?\D+)?\d{4}|\d\d?[-/. ]\D+[-/. ]\d\d|\d{4}\D+(\d\d?\D+)?\d\d?)"
    r"(\D+\d\d? ?[:時时시][\d\D]*|\D*)$"
)


class Date(Column):
    """Seconds since 1970, less ``offset``, and a sine and a cosine for each of the ``cycles``.

    ``style`` is the order of day and month, and ``format`` how training wrote dates. A date after
    ``latest`` counts as that moment, so that a model does not drift as the calendar runs on. A
    column that only ``runs_on`` gives its cycles alone.
    """

    kind = "date"
    dtypes = "M"
    is_strict = True

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if sample.word_share > NEARLY_ALL:
            return False
        dates, filled = _dates_among(sample.cells), len(sample.text)
        return dates > filled / 2 and dates >= min(filled - 1, NEARLY_ALL * filled)

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        name, is_text = str(cells.name), cells.dtype.kind not in "fiubmM"
        format = context.attrs.get("date_formats", {}).get(name)
        order = _proven_order(cells)[0] if is_text else None
        order = order or _order_of(format) or context.style(cls.kind)
        format = format or (date_format(cells, order) if is_text else None)
        column = cls(name, style=order, format=format)
        seconds = column._parse_all(cells, context.locate)
        if isinstance(varied := column._if_varied(seconds), str):
            return varied
        filled = seconds[np.isfinite(seconds)]
        some = np.sort(thinned(filled, MEDIAN_SAMPLE))
        offset, latest = float(some[len(some) // 2]), float(filled.max())
        return replace(column, offset=offset, latest=latest, cycles=cycles_in(filled))

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        return parse_dates(cells, self.style, self.format)

    def encode(self, cells: pd.Series) -> Features:
        seconds, wrong = self.parse(cells)
        time = np.minimum(seconds, np.inf if self.latest is None else self.latest) - self.offset
        waves = cycle_features(seconds, self.cycles)
        return Features(np.column_stack(waves if self.runs_on else [time, *waves]), wrong)

    @property
    def parts(self) -> dict[str, Column]:
        waves: dict[str, Column] = {
            f"{self.name} ({cycle}, {wave})": Number(self.name, cycles=(cycle,))
            for cycle in self.cycles
            for wave in ("sine", "cosine")
        }
        return waves if self.runs_on else {self.name: replace(self, cycles=()), **waves}

    @property
    def description(self) -> str:
        how = "only" if self.runs_on else "with"
        return f"date, {how} its {', '.join(self.cycles)}" if self.cycles else self.kind

    def _fault(self, cell: pd.Series, place: str, others: int) -> str:
        order, either = _proven_order(cell)
        if not self.style and either.any():
            return unclear_date(self.name, cell.iloc[0], place)
        if self.style and order and order != self.style and not parse_dates(cell)[1].any():
            return (
                f"Column {quoted(self.name)} has {quoted(cell.iloc[0])} in {place}, which is "
                f"{_ORDERS[order]}, but its dates in training were {_ORDERS[self.style]}. Write them "
                "all that way, or as 2024-01-31."
            )
        return super()._fault(cell, place, others)


def parse_dates(
    series: pd.Series, order: str | None = None, format: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 in UTC, NaN for gaps, and a mask of the rows that are not dates.

    Each cell is read by itself: in ``format`` if it fits, else in any usual spelling. Without an
    order, 01/02/2024 is not a date and 13/02/2024 is.
    """
    if series.dtype.kind == "M":
        return _seconds(pd.to_datetime(series, utc=True)), np.zeros(len(series), bool)
    codes, spellings = pd.factorize(pd.Series(as_text(series), dtype="str"))
    # One cell with nanoseconds would put 9999-12-31 out of range for all.
    text = pd.Series(spellings).str.replace(r"(:\d\d[.,]\d{6})\d+", r"\1", regex=True)
    ways = [
        lambda rest: _formatted(rest.where(rest.str.match(_YEAR_FIRST)), "ISO8601"),
        lambda rest: _any_spelling(rest.where(date_like(rest)), order),
        lambda rest: _counted_dates(parse_numbers(rest)[0]),
        lambda rest: _formatted(rest, name) if (name := _language_format(rest)) else np.nan,
    ]
    seconds = _formatted(text, format) if format else np.full(len(text), np.nan)
    for way in ways:
        if (unread := np.isnan(seconds)).any():
            seconds[unread] = way(text[unread])
    return spread(codes, seconds, np.nan), spread(codes, np.isnan(seconds), np.False_, bool)


def parse_times(series: pd.Series, locate: Locate | None = None) -> np.ndarray:
    """A float64 that sorts the rows in time: numbers as they are, dates as seconds since 1970.

    Gaps are NaN. Anything else is an error.
    """
    locate = locate or row_namer(series)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    order = None
    if series.dtype.kind not in "fiubMm" and _dates_among(series):
        order, either = _proven_order(series)
        if order is None and either.any():
            first = int(either.argmax())
            place = locate(first)
            raise CellError(unclear_date(series.name, series.iloc[first], place), place)
        times, wrong = parse_dates(series, order)
    else:
        times, wrong = parse_dates(series) if series.dtype.kind == "M" else parse_numbers(series)
    if wrong.any():
        first = int(wrong.argmax())
        raise CellError(
            f"The time column {quoted(series.name)} has {quoted(series.iloc[first])} in "
            f"{locate(first)}. It must hold only dates, such as 2024-01-31, or only numbers.",
            locate(first),
        )
    return times


def has_dates(times: pd.Series) -> bool:
    """Whether a time column has days to count; plain numbers give only an order."""
    cells = times.dropna().head(100)
    return cells.dtype.kind == "M" or bool(pd.to_numeric(cells, errors="coerce").isna().any())


def date_text(seconds: float, *, with_time: bool = False) -> str:
    """Seconds since 1970 as the day, or the nearest minute."""
    # The half minute also mends a midnight that a float32 has put a few seconds early.
    return str(np.datetime64(round(seconds + 30), "s").astype("M8[m]" if with_time else "M8[D]"))


def as_moments(seconds: np.ndarray) -> np.ndarray:
    """Seconds since 1970 as datetime64, to the microsecond."""
    gaps = np.isnan(seconds)
    ticks = np.round(np.where(gaps, 0, seconds) * 1e6).astype(np.int64).view("datetime64[us]")
    return np.where(gaps, np.datetime64("NaT", "us"), ticks)


def cycles_in(seconds: np.ndarray) -> tuple[str, ...]:
    """The cycles that some moments go round more than once, and in steps shorter than a turn.

    >>> cycles_in(np.arange(30.0) * 86_400)
    ('weekday',)
    """
    days = np.unique(seconds // DAY)
    step = np.median(np.diff(days)) * DAY if len(days) > 1 else np.inf
    fine = {
        "hour": len(np.unique(seconds % DAY // _HOUR)) >= _LEAST_HOURS,
        "weekday": step < _CYCLES["weekday"],
        "season": step < _CYCLES["season"] / 2,
    }
    span = np.ptp(seconds)
    return tuple(
        name for name, turn in _CYCLES.items() if fine[name] and span >= _LEAST_TURNS * turn
    )


def cycle_features(seconds: np.ndarray, cycles: tuple[str, ...]) -> list[np.ndarray]:
    """The sine and cosine of each cycle, so that 23:59 lies beside 00:01."""
    features = []
    for name in cycles:
        moments = seconds if name == "hour" else seconds // DAY * DAY
        angle = 2 * np.pi * (moments % _CYCLES[name]) / _CYCLES[name]
        features += [np.sin(angle), np.cos(angle)]
    return features


def date_like(series: pd.Series) -> np.ndarray:
    """A mask of the cells that have the shape of a date."""
    pattern = f"(?i){_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}"
    return matches(as_text(series), pattern)


def order_votes(text: pa.Array) -> tuple[Counter, np.ndarray]:
    """How many cells prove "dmy" and "mdy", and a mask of those that fit either."""
    text = pc.if_else(pc.match_substring_regex(text, _YEAR_LAST), text, None)
    fields = pc.extract_regex(text, r"^(?P<a>\d+)[-/.] ?(?P<b>\d+)")
    first, second = (np.asarray(pc.struct_field(fields, name).cast("float64")) for name in "ab")
    # Nobody writes the month first with dots.
    dotted = matches(text, r"^\d+\.") & (second <= 12)
    votes = Counter(dmy=int(((first > 12) | dotted).sum()), mdy=int((second > 12).sum()))
    return +votes, (first <= 12) & (second <= 12) & (first != second)


def unclear_date(name: object, value: object, place: str) -> str:
    """The message for a date such as 01/02/2024, whose order nothing settles."""
    return (
        f"Column {quoted(name)} has {quoted(value)} in {place}, which may be day first or month "
        "first. Write dates as 2024-01-31, or set `date_order: dmy` or `date_order: mdy` under "
        "`read:` in the job file, or with --read KEY=VALUE."
    )


def date_format(series: pd.Series, order: str | None = None) -> str | None:
    """The format that pandas finds in dates that are written as text, if most of them have it."""
    text = pd.Series(as_text(series).drop_null()[:_FORMAT_SAMPLE], dtype="str")
    if not len(text):
        return None
    if language := _language_format(thinned(series, _FORMAT_SAMPLE)):
        return language
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        format = guess_datetime_format(
            text[0], dayfirst=order == "dmy" and not text[0][:4].isdigit()
        )
    if format is None or "%Z" in format or _order_of(format) not in (None, order):
        return None
    parsed, expected = _formatted(text, format), parse_dates(text, order)[0]
    fits = ~np.isnan(parsed)
    return format if fits.mean() > 0.5 and (parsed == expected)[fits].all() else None


def _order_of(format: str | None) -> str | None:
    """The order of a format that starts with the day and the month as numbers."""
    fields = re.findall("%.", format or "")[:2]
    return {"%d%m": "dmy", "%m%d": "mdy"}.get("".join(fields))


def _proven_order(series: pd.Series) -> tuple[str | None, np.ndarray]:
    """The order that most cells prove, if any does, and a mask of those that need it."""
    votes, either = order_votes(as_text(series))
    return max(votes, key=votes.__getitem__, default=None), either


def _dates_among(series: pd.Series) -> int:
    """How many cells have the shape of a date, in numbers or with the month in any one language."""
    shaped = date_like(series)
    if not (language := _language_format(series)):
        return int(shaped.sum())
    others = Counter(as_text(series[~shaped]).drop_null().to_pylist())
    as_iso = _language(language).as_iso
    return int(shaped.sum()) + sum(count for cell, count in others.items() if as_iso(cell))


def _formatted(text: pd.Series, format: str) -> np.ndarray:
    if format.startswith(_IN_LANGUAGE):
        iso = text.map(_language(format).as_iso, na_action="ignore")
        return _formatted(iso.astype("str"), "ISO8601")
    return _seconds(pd.to_datetime(text, format=format, utc=True, errors="coerce"))


def _any_spelling(text: pd.Series, order: str | None) -> np.ndarray:
    """Dates in numbers are put year first, since pandas would swap a day and month that misfit."""
    text = text.str.replace(r"^(\d{4})\. ?(\d\d?)\. ?(\d\d?)\.?", r"\1-\2-\3", regex=True)
    fields = text.str.extract(_FIELDS).dropna()
    first, second, year = (fields[part].astype(int) for part in ("first", "second", "year"))
    month_first = second > 12 if order is None else pd.Series(order == "mdy", fields.index)
    is_open = (first <= 12) & (second <= 12) & (first != second) & (fields["mark"] != ".")
    if order == "ymd":
        first, year = year, first
    year += np.select([year > 99, year < 69], [0, 2000], 1900)
    day, month = first.where(~month_first, second), second.where(~month_first, first)
    parts = (part.astype("str").str.zfill(2) for part in (month, day))
    written = year.astype("str").str.cat(list(parts), sep="-") + fields["rest"]
    text = text.mask(text.index.isin(fields.index), written.mask(is_open & (order is None)))
    text = text.mask(text.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)") | text.str.contains(_NAMED_ZONE))
    seconds = _formatted(text, "ISO8601")
    unread = np.isnan(seconds)
    seconds[unread] = _formatted(text[unread].str.replace(r"(\d),+ ", r"\1 ", regex=True), "mixed")
    return seconds


def _seconds(moments: pd.Series) -> np.ndarray:
    ticks = moments.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / 1e6)


def _counted_dates(numbers: np.ndarray) -> np.ndarray:
    """20240131, a spreadsheet's day number, or a count since 1970 in a unit told by its size."""
    size = np.abs(numbers)
    unit = np.select([size >= 1e17, size >= 1e14, size >= 1e10, size >= 1e8], [1e9, 1e6, 1e3, 1], 0)
    seconds = numbers / np.where((unit > 0) & (size < 1e19), unit, np.nan)
    serial = (numbers >= 10_000) & (numbers < 80_000)
    seconds[serial] = np.round((numbers[serial] - 25_569) * DAY)
    compact = (numbers >= 19000101) & (numbers <= 21991231) & (numbers == np.round(numbers))
    if compact.any():
        days = pd.Series(numbers[compact].astype(np.int64).astype(str))
        seconds[compact] = _seconds(pd.to_datetime(days, format="%Y%m%d", errors="coerce"))
    return seconds


def _language_format(series: pd.Series) -> str | None:
    """The language of the dates that pandas cannot read, if they are many and read only one way.

    >>> _language_format(pd.Series(["18 sierpnia 2024", "2 listopada 2024"]))
    'language:pl_PL'
    """
    text = as_text(series)
    if not (local := matches(text, _LOCAL_DATE) & matches(text, r"\pL")).any():
        return None
    shaped = date_like(series)
    cells = text.filter(local & ~shaped).unique()[:_LANGUAGE_SAMPLE].to_pylist()
    # German and Dutch share most of their short months with English, so both shapes count.
    if not cells or (local | shaped).sum() <= (len(text) - text.null_count) / 2:
        return None
    formats = (_IN_LANGUAGE + name for name in main_locales())
    found = {format: tuple(map(_language(format).as_iso, cells)) for format in formats}
    best = min(found, key=lambda format: found[format].count(None))
    unread = found[best].count(None)
    readings = {dates for dates in found.values() if dates.count(None) == unread}
    return best if len(readings) == 1 and unread < len(cells) / 2 else None


class _Language:
    """The months' numbers by name, the hours that a.m. and p.m. add, and all other words of a date."""

    def __init__(self, format: str) -> None:
        from babel import Locale

        locale = Locale.parse(format.removeprefix(_IN_LANGUAGE))
        self.months, days = (
            {
                _plain(word).rstrip("."): n
                for use in names.values()
                for size in ("abbreviated", "wide")
                for n, word in use[size].items()
            }
            for names in (locale.months, locale.days)
        )
        periods = locale.day_periods["format"]["abbreviated"]
        self.halves = {_plain(periods[half]): hours for half, hours in (("pm", 12), ("am", 0))}
        patterns = [*locale.date_formats.values(), *locale.datetime_formats.values()]
        literals = [re.sub(r"'([^']*)'|[A-Za-z{}]", r" \1 ", str(pattern)) for pattern in patterns]
        words = _WORDS.findall(_plain(" ".join([*days, *self.halves, *literals])))
        self.fillers = re.compile(f"{_BEFORE_CLOCK}|{_any_of(words)}")
        self.month = re.compile(rf"(?:(?<!\d)0?|(?=\D))({_any_of(self.months)})(?!(?<=\d)\d)")

    def as_iso(self, cell: str) -> str | None:
        """A date of this language, with or without a time of day, in ISO 8601."""
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), _plain(cell))
        if clock := _LOCAL_CLOCK.search(text):
            text = text.replace(clock[0], " : ")
        # Each is tried, since a weekday may hold a month's name, as "mardi" does.
        for month in self.month.finditer(text):
            rest = f"{text[: month.start()]} {text[month.end() :]}"
            numbers = re.findall(r"\d+", rest)
            is_dated = sorted(map(len, numbers)) in ([1, 2], [2, 2], [1, 4], [2, 4])
            if is_dated and not _WORDS.search(self.fillers.sub("", rest)):
                day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
                year = ("20" if year < "69" else "19") + year if len(year) == 2 else year
                hour, minute, second = clock.groups("0") if clock else "000"
                for word, added in self.halves.items():
                    if re.search(rf"(?<![a-z]){re.escape(word)} *:|: *{re.escape(word)}", rest):
                        hour = str(int(hour) % 12 + added)
                time = f"{hour:0>2}:{minute:0>2}:{second:0>2}"
                return f"{year}-{self.months[month[1]]:02}-{day:0>2} {time}"
        return None


_language = cache(_Language)


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
