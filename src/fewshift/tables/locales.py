"""Currencies and dates as the world's languages write them, from Babel's copy of Unicode CLDR.

Loading the languages takes about a second, so only cells of the right shape lead here.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pandas as pd

_WORDS = re.compile(r"[^\s\d.,/:()'’\u060c\u200e\u200f-]+")
_CLOCK = re.compile(r"(\d{1,2}) ?[:時时시] ?(\d\d?) ?[分분]?(?::? ?(\d\d?(?:\.\d+)?)[秒초]?)?")
# "At", as in "à", "um" and "a las", which Babel does not have.
_BEFORE_CLOCK = r"(?: [a-zà-žа-я]{1,4}\.?){1,2} +:"
# A day and a year around other text, or a year first, and then perhaps a time of day.
LOCAL_DATE = (
    r"^\D*(\d\d?\D\D+(\d\d?\D+)?\d{4}|\d\d?[-/. ]\D+[-/. ]\d\d|\d{4}\D+(\d\d?\D+)?\d\d?)"
    r"(\D+\d\d? ?[:時时시][\d\D]*|\D*)$"
)
_SAMPLE = 24
_SIZES = ("abbreviated", "wide")


@cache
def _locales() -> dict[str, Any]:
    """The main locale of each country, by its name."""
    from babel import Locale, localedata
    from babel.core import get_global

    likely = [
        tag.split("_")
        for key, tag in get_global("likely_subtags").items()
        if re.fullmatch("und_[A-Z]{2}", key)
    ]
    names = [
        next(filter(localedata.exists, ("_".join(tag), f"{tag[0]}_{tag[2]}", "en")))
        for tag in likely
    ]
    # Of those that read a column alike, a schema stores the first, so the order is fixed.
    ordered = sorted({"en", "zh", *names}, key=lambda name: (len(name), name))
    return {name: Locale.parse(name) for name in ordered}


@cache
def is_currency(text: str) -> bool:
    """Whether text is an ISO code such as EUR, or a country's own sign such as Rp or zł."""
    from babel import numbers

    return numbers.is_currency(text) or any(
        text.rstrip(".") == numbers.get_currency_symbol(code, locale).rstrip(".")
        for locale in _locales().values()
        for code in numbers.get_territory_currencies(locale.territory or "US")
    )


@dataclass(frozen=True)
class _Language:
    """The months' numbers by name, the hours that a.m. and p.m. add, and all other words of a date."""

    months: dict[str, int]
    halves: dict[str, int]
    fillers: re.Pattern

    @cached_property
    def _month(self) -> re.Pattern:
        return re.compile(rf"(?:(?<!\d)0?|(?=\D))({_any_of(self.months)})(?!(?<=\d)\d)")

    def as_iso(self, cell: str) -> str | None:
        """A date of this language, with or without a time of day, in ISO 8601."""
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), _plain(cell))
        if clock := _CLOCK.search(text):
            text = text.replace(clock[0], " : ")
        # Each is tried, since a weekday may hold a month's name, as "mardi" does.
        for month in self._month.finditer(text):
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


@cache
def _language(name: str) -> _Language:
    from babel import Locale

    locale = Locale.parse(name)
    months, days = (
        {
            _plain(word).rstrip("."): n
            for use in names.values()
            for size in _SIZES
            for n, word in use[size].items()
        }
        for names in (locale.months, locale.days)
    )
    periods = locale.day_periods["format"]["abbreviated"]
    halves = {_plain(periods[half]): hours for half, hours in (("pm", 12), ("am", 0))}
    formats = [*locale.date_formats.values(), *locale.datetime_formats.values()]
    literals = [re.sub(r"'([^']*)'|[A-Za-z{}]", r" \1 ", str(format)) for format in formats]
    words = _WORDS.findall(_plain(" ".join([*days, *halves, *literals])))
    return _Language(months, halves, re.compile(f"{_BEFORE_CLOCK}|{_any_of(words)}"))


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def date_language(text: pd.Series) -> str | None:
    """The language in which most cells are dates. Two that would read them differently give None.

    >>> date_language(pd.Series(["18 sierpnia 2024", "2 listopada 2024"]))
    'pl_PL'
    """
    cells = text.drop_duplicates()[:_SAMPLE].tolist()
    found = {name: tuple(map(_language(name).as_iso, cells)) for name in _locales()}
    best = min(found, key=lambda name: found[name].count(None))
    rivals = {dates for dates in found.values() if dates.count(None) == found[best].count(None)}
    return best if len(rivals) == 1 and found[best].count(None) < len(cells) / 2 else None


def local_dates(text: pd.Series, language: str | None) -> pd.Series:
    """Cells in ISO 8601, and gaps for those that are no dates of this language."""
    read = _language(language).as_iso if language else lambda _: None
    return text.map(read, na_action="ignore").astype("str")
