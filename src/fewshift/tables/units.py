"""What stands beside a number: a unit, a magnitude as in $56.7M, or the fields of a duration."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.tables.cells import as_text, matches, spread
from fewshift.tables.locales import is_currency

# What a column has as its unit if it holds durations, and if it holds amounts such as 537K.
SECONDS, MAGNITUDES = "seconds", "thousands or millions"
# The share of other words that can be slips. With more, a column is rather a category.
SLIPS = 0.02

_AMOUNT = r"(?P<amount>[-+−(]?[.,]?\d(?:[\d.,'’\pZ]*\d)?\)?)"
_UNIT_LAST = rf"^{_AMOUNT}\pZ*(?P<unit>[\pL°][\pL\pM°/²³^.]*[23]?)$"
_UNIT_FIRST = rf"^([-−]?)(\pL[\pL\pM/.]*)\pZ*{_AMOUNT}$"
_LONGEST_SIGN = 5

_PREFIXES = {"µ": -6, "m": -3, "c": -2, "": 0, "k": 3, "M": 6, "G": 9}
# Units that convert into each other, with their sizes.
_FAMILIES = (
    {"B": 1, "byte": 1}
    | {f"{prefix}B": 1e3**power for power, prefix in enumerate("kMGTP", 1)}
    | {f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGTP", 1)},
    *(
        {prefix + base: 10.0 ** _PREFIXES[prefix] for prefix in ("", *prefixes)}
        # Not every prefix for each, since MG and ML are mostly mg and ml in capitals.
        for bases, prefixes in (("g m l", "µmck"), ("W Wh Hz bps", "kMG"))
        for base in bases.split()
    ),
    {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3_600, "hr": 3_600}
    | {"hour": 3_600, "day": 86_400, "week": 604_800, "month": 2_629_746, "year": 31_556_952},
)
_POWERS = {
    name: power
    for power, names in {
        3: "k K thousand Tsd",
        4: "万 萬 만",
        5: "lakh lakhs lac",
        6: "m M MM mn mln Mio million millions",
        7: "Cr crore crores",
        8: "亿 億 억",
        9: "b B bn Bn Mrd billion billions",
        12: "T tn trillion",
    }.items()
    for word in names.split()
    for name in ([word, word.lower(), word.title()] if len(word) > 1 else [word])
    if name not in ("mm", "Mm")
}
# Beside bare numbers, these are rather units such as 300 K, or the letters of flats and seats.
_MAY_BE_UNIT = r"\d ?(m|MM|b|B|T| K| M)$"
_MAGNITUDE = (
    r"^(?:[A-Z]{3} ?)?(?P<before>.*\d)\pZ*"
    rf"(?P<magnitude>{'|'.join([*_POWERS, ''])})\.?\+?(?P<after>\)|\pZ*\p{{Sc}})?(?: [A-Z]{{3}})?$"
)

_MINUTES_FIRST = "m:ss"
_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
# As pandas and Python print a timedelta. Nothing else looks like it.
PRINTED_DURATION = rf"-?\d+ days?(?:,? \+?{_CLOCK})?"
# ISO 8601 without months and years, which have no fixed length, and "1h 30m".
_IN_FIELDS = r"P\d+[DW]|P(?:\d+D)?T(?:[\d.]+[HMS])+|(?:\d+ ?(?:d|h|min|m|s) ?){2,4}"
_FIELD_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_DURATION = (
    rf"^(?:{PRINTED_DURATION}|-?{_CLOCK}|\d\d?:[0-5]\d(?::[0-5]\d)? ?[AaPp][Mm]|{_IN_FIELDS})$"
)


def common_unit(text: pa.Array) -> str | None:
    """The unit of most of the filled cells, or of those that convert into it, if there is one."""
    if _have_magnitudes(text):
        return MAGNITUDES
    units = pd.Series(_split(text)[1], dtype="str").dropna()
    if not len(units):
        return None
    unit = str(units[(keys := units.map(_unit_key)) == keys.mode()[0]].mode()[0])
    if keys.isin(list(_sizes(unit))).sum() <= len(text) / 2:
        return None
    # What stands before a number, as in "Room 12", is a unit only if it is a currency.
    first = matches(text, _UNIT_FIRST).mean() > 0.5
    is_code = len(unit) == 1 and not matches(text, r"[\pZ,]").any()  # R10.84
    if first and (is_code or len(unit) > _LONGEST_SIGN or not is_currency(unit)):
        return None
    return unit


def without_unit(cells: pd.Series, unit: str | None) -> tuple[pd.Series, np.ndarray]:
    """The cells less this unit or one that converts into it, and the factor for each one's number.

    >>> bare, factors = without_unit(pd.Series(["2 kg", "500 g", "3 lb"]), "kg")
    >>> bare.tolist(), factors.tolist()
    (['2', '500', '3 lb'], [1.0, 0.001, 1.0])
    """
    if not unit:
        return cells, np.ones(len(cells))
    text = as_text(cells)
    amounts, units = _split_magnitudes(text) if unit == MAGNITUDES else _split(text)
    codes, names = pd.factorize(pd.Series(units, dtype="str"))
    if unit == MAGNITUDES:
        sizes = [10.0 ** _POWERS.get(name, 0) for name in names]
    else:
        sizes = [_sizes(unit).get(_unit_key(name), np.nan) for name in names]
    factors = spread(codes, sizes, np.nan)
    bare = pc.if_else(np.isnan(factors), text, amounts)
    return pd.Series(bare, dtype="str"), np.nan_to_num(factors, nan=1)


def are_durations(text: pa.Array) -> bool:
    filled, durations = len(text), matches(text, _DURATION).sum()
    return durations > filled / 2 and filled - durations <= max(1, filled * SLIPS)


def parse_durations(cells: pd.Series, format: str | None = None) -> np.ndarray:
    """Seconds for each cell that has the shape of a duration, and NaN for the others."""
    codes, text = pd.factorize(pd.Series(as_text(cells), dtype="str"))
    text = pd.Series(text).where(lambda text: matches(as_text(text), _DURATION))
    # pandas cannot read a field of three digits, as in PT120M.
    in_fields = matches(as_text(text), f"^(?:{_IN_FIELDS})$")
    fields = [_field_seconds(cell) for cell in text[in_fields]]
    half = text.str.extract(r"(?i) ?([ap])m$", expand=False).str.lower()
    text = text.mask(in_fields).str.replace(r"(?i) ?[ap]m$", "", regex=True)
    whole = r"\g<1>0:\2" if format == _MINUTES_FIRST else r"\1\2:00"
    text = text.str.replace(re.compile(r"^(-?)(\d+:\d\d)$"), whole, regex=True)
    seconds = pd.to_timedelta(text, errors="coerce").dt.total_seconds()
    seconds = seconds.where(half.isna(), seconds % 43_200 + 43_200 * (half == "p"))
    seconds[in_fields] = np.array(fields, float)
    return spread(codes, seconds, np.nan)


def clock_format(cells: pd.Series) -> str | None:
    """`_MINUTES_FIRST` where a column writes 59:30 beside 1:02:10. Else 59:30 is hours and minutes."""
    text = as_text(cells)
    short, long, under_an_hour = (
        matches(text, pattern).sum()
        for pattern in (r"^\d+:\d\d$", r"^\d+:\d\d:\d\d", r"^0+:\d\d:\d\d")
    )
    # A clock that leaves out zero seconds does so in one cell of 60.
    return _MINUTES_FIRST if long and not under_an_hour and short > long / 10 else None


def _field_seconds(cell: str) -> float:
    fields = re.findall(r"([\d.]+) ?([wdhms])", cell.lower())
    if not all(re.fullmatch(r"\d+\.?\d*|\.\d+", number) for number, _ in fields):
        return np.nan
    return sum(float(number) * _FIELD_SECONDS[letter] for number, letter in fields)


def _have_magnitudes(text: pa.Array) -> bool:
    """Say whether suffixes are no unit: they stand with money, or the cells have several sizes."""
    suffixes = _split_magnitudes(text)[1]
    if not (names := set(suffixes.unique().to_pylist()) - {None, ""}):
        return False
    with_suffix = text.filter(pc.not_equal(suffixes, ""))
    money = matches(with_suffix, r"\p{Sc}|^[A-Z]{3} ?\d|\pL\.? [A-Z]{3}$").mean() > 0.5
    has_bare = matches(text, r"^[-+]?[\d.,]+\+?$").mean() > SLIPS
    is_plain = not matches(with_suffix, _MAY_BE_UNIT).all()
    return bool(money or (has_bare and is_plain) or len({_POWERS[name] for name in names}) > 1)


def _split_magnitudes(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's amount, with any currency sign, and its magnitude or ""; or nulls."""
    parts = pc.extract_regex(text, _MAGNITUDE)
    before, after = (pc.struct_field(parts, name) for name in ("before", "after"))
    amounts = pc.binary_join_element_wise(before, after, pa.scalar("", text.type))
    return amounts, pc.struct_field(parts, "magnitude")


@cache
def _sizes(unit: str) -> dict[str, float]:
    """The `_unit_key` of each unit that converts into this one, with its size in it."""
    own = _unit_key(unit)
    for family in _FAMILIES:
        if own in (sizes := {_unit_key(name): size for name, size in family.items()}):
            return {key: size / sizes[own] for key, size in sizes.items()}
    return {own: 1.0}


def _unit_key(unit: str) -> str:
    """The form in which "Year" and "years" are one unit, and "mW" and "MW" are not."""
    unit = unit.removesuffix(".")
    first = unit[0] if unit[0] in "mM" and len(unit) <= 3 else unit[0].lower()
    return first + (unit[1:].lower().removesuffix("s") if len(unit) > 2 else unit[1:].lower())


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's amount and unit, or nulls."""
    text = pc.replace_substring_regex(text, r"\p{Cf}", "")
    text = pc.replace_substring_regex(text, _UNIT_FIRST, r"\1\3 \2")
    parts = pc.extract_regex(pc.utf8_trim_whitespace(text), _UNIT_LAST)
    return pc.struct_field(parts, "amount"), pc.struct_field(parts, "unit")
