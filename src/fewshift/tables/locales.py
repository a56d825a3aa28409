"""Each country's words for dates and signs for money, from Babel's copy of Unicode CLDR."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

_WORDS = re.compile(r"[^\s\d.,/:()'’\u060c\u200e\u200f-]+")
_LOCAL_CLOCK = re.compile(
    r"(\d{1,2}) ?[:時时시] ?(\d\d?) ?[分분]?(?::? ?(\d\d?(?:\.\d+)?)[秒초]?)?"
)
# "At", as in "à", "um" and "a las", which Babel does not have.
_BEFORE_CLOCK = r"(?: [a-zà-žа-я]{1,4}\.?){1,2} +:"


@cache
def main_locales() -> dict[str, Any]:
    """Each country's main locale by its name.

    Loading their data takes about a second, so only cells of the right shape lead here.
    """
    from babel.core import Locale, UnknownLocaleError, get_global

    names = {"en", "zh"}
    for tag in filter(re.compile("und_[A-Z]{2}").fullmatch, get_global("likely_subtags")):
        with suppress(UnknownLocaleError):
            names.add(str(Locale.parse(tag)))
    # Of those that read a column alike, a schema stores the first, so the order is fixed.
    return {name: Locale.parse(name) for name in sorted(sorted(names), key=len)}


@cache
def is_currency(text: str) -> bool:
    """Whether text is an ISO code such as EUR, or a country's own sign such as Rp or zł."""
    from babel import numbers

    return numbers.is_currency(text) or any(
        text.rstrip(".") == numbers.get_currency_symbol(code, locale).rstrip(".")
        for locale in main_locales().values()
        for code in numbers.get_territory_currencies(locale.territory or "US")
    )


class Language:
    """The months' numbers by name, the hours that a.m. and p.m. add, and all other words of a date."""

    def __init__(self, name: str) -> None:
        from babel import Locale

        locale = Locale.parse(name)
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
                year = f"20{year}"[-4:]
                hour, minute, second = clock.groups("0") if clock else "000"
                for word, added in self.halves.items():
                    if re.search(rf"(?<![a-z]){re.escape(word)} *:|: *{re.escape(word)}", rest):
                        hour = str(int(hour) % 12 + added)
                time = f"{hour:0>2}:{minute:0>2}:{second:0>2}"
                return f"{year}-{self.months[month[1]]:02}-{day:0>2} {time}"
        return None


language = cache(Language)


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
