"""Dates as people write them, without a guess between 01/02 and 02/01, and their cycles in UTC."""

import calendar
import datetime
import re
import warnings
from collections import Counter
from dataclasses import replace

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
from fewshift.tables.locales import Language, language, main_locales
from fewshift.tables.numbers import Number, parse_numbers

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
_TIME = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_USUAL_TIME = r"^[^\s:]+[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?$"
# What programs write around a time of day, and its usual spelling, in the order of rewriting.
_RESPELLINGS = {
    r"[\x{a0}\x{202f}]|\s{2,}| at ": " ",
    "−": "-",
    # The year after the time, as C, Java and Ruby have it, and a web server's log.
    rf"^(.*\pL.*) (\d?{_TIME}(?: [A-Z]{{1,5}})?(?: ?[-+][\d:]+)?) (\d{{4}})$": r"\1 \3 \2",
    r"^\[?(\d\d?[-/]?\pL{3}[-/]?\d{2,4}):(\d\d:[^\]]*)\]?$": r"\1 \2",
    # An offset says all. pandas would reverse the sign of GMT+8, and refuse a zone's name beside it.
    rf"({_TIME}) ?\(?(?:GMT|UTC?)? ?([-+])(\d\d?):?(\d\d)?\)?(?: ?[\[(\pL].*)?$": r"\1\2 0\3:\4 00",
    # The last rule padded both fields with zeros, and this one drops those that are spare.
    r"([-+]) 0?(\d\d):(?:(\d\d) 00| (00))$": r"\1\2:\3\4",
    r"(Z|GMT|UTC) ?[\[(].*[\])]$": r"\1",
}
# What MySQL, SAP and others write for no date.
_ZERO_DATE = r"^(0000([-/.]?00){2}|(00?[-/.]){2}(00){1,2})([ T][0:.]*(Z|[-+][\d:]+)?)?$"
# Years ahead. Dates that fall due lie within the first, and follow the present in steps of at most
# the last. Two-digit years between the first and the second show a column of the past, such as births.
_DUE_WITHIN, _HALF_A_CENTURY, _STEP = 30, 50, 10
# That of POSIX, by which 01/01/70 is the start of its clock.
_USUAL_LAST_YEAR = 2068
_FORMAT_SAMPLE, _LANGUAGE_SAMPLE = 200, 24
# Stands before a locale's name in place of a format.
_IN_LANGUAGE = "language:"
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
# Unlike "18 to 24 years", which is not worth loading every language for.
_MAY_HAVE_MONTH = r"[A-Za-z]{3}.*\d|[^\PL\x00-\x7f]"
# A day and a year around other text, or a year first, and then perhaps a time of day.
_LOCAL_DATE = (
    r"^\D*(\d\d?\D\D+(\d\d?\D+)?\d{4}|\d\d?[-/. ]\D+[-/. ]\d\d|\d{4}\D+(\d\d?\D+)?\d\d?)"
    r"(\D+\d\d? ?[:時时시][\d\D]*|\D*)$"
)


class Date(Column):
    """Seconds since 1970, less ``offset``, and a sine and a cosine for each of the ``cycles``.

    ``style`` is the order of day and month, and ``format`` how training wrote dates. A date after
    ``latest`` counts as that moment, so that a model does not drift as the calendar runs on. A
    column that only ``runs_on`` gives its cycles alone. A year of two digits is one of the hundred
    that end with ``last_year``.
    """

    kind = "date"
    dtypes = "M"
    is_strict = True

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if sample.word_share > NEARLY_ALL:
            return False
        dates, filled = _dates_among(sample.cells), int((~matches(sample.text, _ZERO_DATE)).sum())
        return dates > filled / 2 and dates >= min(filled - 1, NEARLY_ALL * filled)

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        name, is_text = str(cells.name), cells.dtype.kind not in "fiubmM"
        format = context.attrs.get("date_formats", {}).get(name)
        order = _proven_order(cells)[0] if is_text else None
        order = order or _order_of(format) or context.style(cls.kind)
        format = format or (date_format(cells, order) if is_text else None)
        column = cls(name, style=order, format=format, last_year=last_year_of(cells, order, format))
        seconds = column._parse_all(cells, context.locate)
        if isinstance(varied := column._if_varied(seconds), str):
            return varied
        filled = seconds[np.isfinite(seconds)]
        some = np.sort(thinned(filled, MEDIAN_SAMPLE))
        offset, latest = float(some[len(some) // 2]), float(filled.max())
        column = replace(column, offset=offset, latest=latest, cycles=cycles_in(filled))
        return replace(column, last_year=_last_year_around(_years(filled)))

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        return parse_dates(cells, self.style, self.format, self.known_last_year)

    @property
    def known_last_year(self) -> int:
        """``last_year``, or without it what the median and the latest date of training suggest."""
        if self.last_year or self.latest is None:
            return self.last_year or _USUAL_LAST_YEAR
        known = [2 * self.offset - self.latest, self.offset, self.latest]
        return _last_year_around(_years(np.array(known)))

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
    series: pd.Series,
    order: str | None = None,
    format: str | None = None,
    last_year: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 in UTC, NaN for gaps, and a mask of the rows that are not dates.

    Each cell is read by itself: in ``format`` if it fits, else in any usual spelling. Without an
    order, 01/02/2024 is not a date and 13/02/2024 is. Without a ``last_year`` for years of two
    digits, it is `last_year_of` the cells.
    """
    if series.dtype.kind == "M":
        return _seconds(pd.to_datetime(series, utc=True)), np.zeros(len(series), bool)
    codes, seconds, short = _distinct_dates(series, order, format)
    if short.any():
        years = _years(seconds[short])
        centuries = ((last_year or _last_year_by_today(years)) - years) // 100
        months = as_moments(seconds[short]).astype("M8[M]")
        seconds[short] += ((months + 1_200 * centuries).astype("M8[s]") - months).astype(float)
    return spread(codes, seconds, np.nan), spread(codes, np.isnan(seconds), np.False_, bool)


def last_year_of(series: pd.Series, order: str | None, format: str | None) -> int | None:
    """The last of the hundred years that a column's two-digit years stand for, if it has any."""
    if series.dtype.kind in "fiubmM" or _has_century(_date_text(series)).all():
        return None
    _, seconds, short = _distinct_dates(series, order, format)
    return _last_year_by_today(_years(seconds[short])) if short.any() else None


def utc_offsets(series: pd.Series) -> tuple[int, ...]:
    """The offsets, in seconds, that a sample of some dates or their text has. Naive ones have none."""
    some = thinned(series, MEDIAN_SAMPLE).dropna()
    if some.dtype.kind == "M":
        return tuple(sorted({int(t.utcoffset().total_seconds()) for t in some if t.tzinfo}))
    zones = pc.extract_regex(_date_text(some), rf"{_TIME} ?(?P<zone>[-+]\d\d:\d\d|Z|GMT|UTC)$")
    found = pc.struct_field(zones, "zone").drop_null().unique().to_pylist()
    return tuple(sorted({_offset_seconds(zone) for zone in found}))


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
    return matches(_date_text(series), pattern)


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
    text = pd.Series(_date_text(series).drop_null()[:_FORMAT_SAMPLE], dtype="str")
    if not len(text):
        return None
    if in_words := _language_format(thinned(series, _FORMAT_SAMPLE)):
        return in_words
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        format = guess_datetime_format(
            text[0], dayfirst=order == "dmy" and not text[0][:4].isdigit()
        )
    if format is None or "%Z" in format or _order_of(format) not in (None, order):
        return None
    parsed, expected = parse_dates(text, order, format)[0], parse_dates(text, order)[0]
    fits = ~np.isnan(_formatted(text, format))
    return format if fits.mean() > 0.5 and (parsed == expected)[fits].all() else None


def _date_text(series: pd.Series) -> pa.Array:
    """The cells as text in the usual spellings of a time, null where they spell no date."""
    text = as_text(series)
    text = pc.if_else(pc.match_substring_regex(text, _ZERO_DATE), None, text)
    if (unusual := matches(text, ":") & ~matches(text, _USUAL_TIME)).any():
        cells = text.filter(unusual)
        for pattern, usual in _RESPELLINGS.items():
            cells = pc.replace_substring_regex(cells, pattern, usual)
        text = pc.replace_with_mask(text, unusual, cells)
    return text


def _distinct_dates(
    series: pd.Series, order: str | None, format: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A code for each row, each code's seconds, and a mask of those whose century is still open."""
    codes, spellings = pd.factorize(pd.Series(_date_text(series), dtype="str"))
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
    return codes, seconds, ~np.isnan(seconds) & ~_has_century(pa.array(text))


def _has_century(text: pa.Array) -> np.ndarray:
    """A mask of the cells that have four digits before any time of day, are a number, or are null."""
    return matches(text.fill_null("0"), r"^[^:]*\p{Nd}{4}|^[-+]?[\d, ]+(\.\d*)?([eE].*)?$")


def _years(seconds: np.ndarray) -> np.ndarray:
    return as_moments(seconds).astype("M8[Y]").astype(int) + 1970


def _last_year_by_today(years: np.ndarray) -> int:
    """This year, or a later one if some years, known but for their century, run on from it."""
    today, last = datetime.date.today().year, 0
    ahead = np.unique((years - today) % 100).tolist()
    if not any(_DUE_WITHIN < year <= _HALF_A_CENTURY for year in ahead):
        for year in ahead:
            last = year if year <= min(last + _STEP, _DUE_WITHIN) else last
    return today + last


def _last_year_around(years: np.ndarray) -> int:
    """The last of the hundred years that have known ones in their middle, or end with them."""
    years = years[(years > 1900) & (years < 2100)]  # the others stand for "never" and "always"
    if not len(years):
        return _USUAL_LAST_YEAR
    middle = (years.min() + years.max()) // 2
    return int(max(years.max(), min(middle + _HALF_A_CENTURY, _USUAL_LAST_YEAR)))


def _offset_seconds(zone: str) -> int:
    sign = -1 if zone[0] == "-" else 1
    return 0 if zone.isalpha() else sign * (int(zone[1:3]) * _HOUR + int(zone[4:]) * 60)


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
    if not (in_words := _language_format(series)):
        return int(shaped.sum())
    others = Counter(as_text(series[~shaped]).drop_null().to_pylist())
    as_iso = _language(in_words).as_iso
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
    year += 2000 * (year < 100)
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


def _language(format: str) -> Language:
    return language(format.removeprefix(_IN_LANGUAGE))


def _language_format(series: pd.Series) -> str | None:
    """The language of the dates that pandas cannot read, if they are many and read only one way.

    >>> _language_format(pd.Series(["18 sierpnia 2024", "2 listopada 2024"]))
    'language:pl_PL'
    """
    text = as_text(series)
    if not (local := matches(text, _LOCAL_DATE) & matches(text, _MAY_HAVE_MONTH)).any():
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
