"""Numbers that stand for "missing", such as -999."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.tables.cells import LOOSE_GAPS, class_key, spread
from fewshift.tables.locales import is_currency

# --- Numbers as people write them: 1,234.5 or 1.234,5, 12 %, $5, (3.2).


_LOOSE_GAPS = pa.array(sorted(LOOSE_GAPS), pa.large_string())
_PLAIN = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"
_SPACES = " '’\u00a0\u202f\u2009"
# Any currency sign, with the letters that tell R$ from US$, but not the factor of K€ or M€.
_MONEY = r"(?:(?:[A-Z]{2,3}|[^\W\d_a-zKMB])?\p{Sc}[A-Z]{0,2})"
_BLANK = r"[\s\x{a0}\x{202f}]*"
# Each style by its example, with the decimal marks to try in turn.
STYLES: dict[str | None, tuple[str | None, ...]] = {
    None: (None,),
    "1,234.5": (".", None),
    "1.234,5": (",", None),
    "1234,5": (None, ","),
}
_CODE = r"[A-Za-z]{1,4}[-_ ]?[0-9][0-9A-Za-z.-]*|[0-9]{4,}[A-Z]{1,2}"
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}


def as_text(series: pd.Series) -> pa.Array:
    """The cells as trimmed text, null where they spell a gap."""
    if not isinstance(series.dtype, pd.StringDtype):
        series = series.astype(object).astype("str")
    text = pa.array(series.array, from_pandas=True).cast(pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _LOOSE_GAPS), None, text)


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(fill_value=False).to_numpy(zero_copy_only=False)


def parse_numbers(series: pd.Series, decimal: str | None = ".") -> tuple[np.ndarray, np.ndarray]:
    """A float64 for each row, NaN for gaps, and a mask of the rows that are not numbers.

    With ``decimal=None`` each cell must settle the mark by itself, as 1,5 does and 1,500 does not.
    """
    fine = np.zeros(len(series), bool)
    if series.dtype.kind in "fiub":
        return series.to_numpy(np.float64, na_value=np.nan), fine
    if series.dtype.kind == "m":
        return series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan), fine
    if series.dtype == object:
        cells = series.to_numpy()
        if pd.api.types.infer_dtype(cells, skipna=True) in _NUMERIC_OBJECTS:
            return np.where(pd.isna(cells), np.nan, cells).astype(np.float64), fine
        typed = np.array(
            [
                isinstance(v, int | float | Decimal | np.number)
                and not isinstance(v, np.timedelta64)
                for v in cells
            ],
            bool,
        )
        if typed.any():  # real numbers among text are not subject to its decimal mark
            numbers = np.empty(len(cells))
            numbers[typed] = cells[typed].astype(np.float64)
            numbers[~typed], fine[~typed] = parse_numbers(series[~typed], decimal)
            return numbers, fine
    text = as_text(series)
    numbers = text_numbers(text, decimal or ".")
    wrong = np.isnan(numbers) & mask(text.is_valid())
    if decimal is None and pc.any(pc.match_substring(text, ",")).as_py():
        commas = mask(pc.match_substring(text, ","))
        other = text_numbers(text, ",")
        torn = commas & ~np.isnan(numbers) & ~np.isnan(other)
        numbers = np.where(torn, np.nan, np.where(wrong & commas, other, numbers))
        wrong = np.isnan(numbers) & mask(text.is_valid())
    return numbers, wrong


def text_numbers(text: pa.Array, decimal: str = ".") -> np.ndarray:
    """Trimmed text as float64, NaN where it is not a number with this decimal mark."""
    if decimal == ".":
        try:
            return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    percent = np.zeros(len(text), bool)
    if pc.any(pc.match_substring_regex(text, r"[^0-9.,eE+-]|-$")).as_py():
        text, percent = _undecorated(text)
    marks = ("," if decimal == "." else ".") + _SPACES
    # Groups of two before the last are the Indian lakh and crore.
    grouped = rf"^[+-]?[1-9][0-9]{{0,2}}(([{marks}][0-9]{{3}})*|(,[0-9]{{2}})+)[{marks}][0-9]{{3}}"
    is_grouped = pc.match_substring_regex(text, rf"{grouped}([{decimal}][0-9]*)?$")
    if pc.any(is_grouped).as_py():
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, f"[{marks}]", ""), text)
    if decimal == ",":
        text = pc.if_else(pc.match_substring(text, "."), None, pc.replace_substring(text, ",", "."))
    text = pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None)
    numbers = pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(percent, numbers / 100, numbers)


@cache
def _ascii() -> dict[int, str]:
    """A table from other scripts' digits, and from full-width and Arabic marks, to ASCII."""
    signs = list(map(chr, range(128, 2**16)))
    table = {sign: str(int(sign)) for sign in signs if sign.isdecimal()}
    table |= {sign: "" for sign in signs if unicodedata.category(sign) == "Cf"}
    return str.maketrans(table | dict(zip("％（）＋，－．٪٫٬", "%()+,-.%.,", strict=True)))


def _undecorated(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Without currency and percent signs, with an ordinary minus, and where the percents were."""
    if pc.any(pc.match_substring_regex(text, r"[^\P{Nd}0-9]|[\x{ff01}-\x{ff0f}\p{Cf}]")).as_py():
        text = pa.array([cell and cell.translate(_ascii()) for cell in text.to_pylist()], text.type)
    text = pc.replace_substring(text, "−", "-")
    text = pc.replace_substring_regex(text, f"^([+-]?){_MONEY}{_BLANK}|{_BLANK}{_MONEY}$", r"\1")
    text = pc.replace_substring_regex(
        text, rf"^\({_MONEY}?{_BLANK}([0-9].*?){_BLANK}{_MONEY}?\)$", r"-\1"
    )
    text = pc.replace_substring_regex(text, "([0-9])[.,][-–—]$", r"\1")  # a round price
    text = pc.replace_substring_regex(text, r"^([0-9.,]*[0-9])-$", r"-\1")
    return pc.replace_substring_regex(text, f"{_BLANK}%$", ""), mask(pc.ends_with(text, "%"))


def parse_styled(series: pd.Series, style: str | None) -> tuple[np.ndarray, np.ndarray]:
    """As `parse_numbers`, where a style from `STYLES` settles the cells that fit either mark."""
    first, *others = STYLES[style]
    numbers, wrong = parse_numbers(series, first)
    for decimal in others if wrong.any() else ():
        numbers, rows = numbers.copy(), np.flatnonzero(wrong)
        numbers[rows], wrong[rows] = parse_numbers(series.iloc[rows], decimal)
    return numbers, wrong


def decimal_votes(text: pa.Array) -> tuple[Counter, np.ndarray]:
    """How many cells are numbers only with each decimal mark, and a mask of those that fit either."""
    point, comma = text_numbers(text, "."), text_numbers(text, ",")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    votes = Counter(
        {".": int((by_point & ~by_comma).sum()), ",": int((by_comma & ~by_point).sum())}
    )
    return +votes, by_point & by_comma & (point != comma)


def number_style(decimal: str | None, *, grouped: bool) -> str | None:
    """The one of `STYLES` with this decimal mark, and with or without thousands."""
    return {(".", True): "1,234.5", (",", True): "1.234,5", (",", False): "1234,5"}.get(
        (decimal or "", grouped)
    )


def are_codes(numbers: np.ndarray, words: np.ndarray) -> bool:
    """Whether the words among numbers are codes like V10, and the numbers no measurements."""
    numbers, spellings = numbers[~np.isnan(numbers)], pd.Series(words, dtype="str").str.strip()
    # One cell must be plainly a code: 12O and l23 are slips.
    codes = spellings.str.fullmatch(_CODE if len(words) > 1 else "[A-HJ-NP-Z]{1,3}[0-9]{2,}")
    if not len(words) or codes.mean() < 0.8:
        return False
    if spellings.nunique() >= 5 or not len(numbers):
        return True
    whole = np.mean(numbers == np.round(numbers)) > 0.5
    repeated = len(words) > 1 and len(np.unique(numbers)) <= len(numbers) / 5
    return bool(numbers.min() >= 0 and (whole or repeated))


def turned_to_codes(cells: pd.Series) -> bool:
    """Whether a column that was taken for numbers has several codes with letters, such as V10."""
    if cells.dtype.kind in "fiubmM":
        return False
    numbers, wrong = parse_numbers(cells)
    several = 1 < wrong.sum() < np.isfinite(numbers).sum()
    return bool(several and are_codes(numbers, cells[wrong].astype(str).to_numpy()))


def mostly_numbers(numbers: np.ndarray, words: np.ndarray) -> bool:
    """Whether the words are strays in a number column, and not categories like 1, 2, "more"."""
    numbers = numbers[~np.isnan(numbers)]
    total = len(numbers) + len(words)
    if len(numbers) < max(1, len(words)) or are_codes(numbers, words):
        return False
    if len(words) <= max(1, 0.02 * total) and len(numbers) >= 2 * len(words):
        return True
    if not np.all(numbers == np.round(numbers)):
        return len(np.unique(numbers)) > 5
    few = len(set(words.tolist())) <= 5 or len(words) <= 0.1 * total
    return few and len(np.unique(numbers)) > 20


# --- Numbers that come with a unit, such as 50.88 kg, and durations, such as 1:24:48.


SECONDS = "seconds"
MINUTES_FIRST = "m:ss"
_AMOUNT = r"(?P<amount>[-+−(]?[.,]?\d(?:[\d.,'’\pZ]*\d)?\)?)"
_UNIT_LAST = rf"^{_AMOUNT}\pZ*(?P<unit>[\pL°][\pL\pM°/²³^.]*[23]?)$"
_UNIT_FIRST = rf"^([-−]?)(\pL[\pL\pM/.]*)\pZ*{_AMOUNT}$"
_LONGEST_SIGN = 5
_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
# As pandas and Python print a timedelta. Nothing else looks like it.
PRINTED_DURATION = rf"-?\d+ days?(?:,? \+?{_CLOCK})?"
_DURATION = (
    rf"^(?:{PRINTED_DURATION}|-?{_CLOCK}|\d\d?:[0-5]\d(?::[0-5]\d)? ?[AaPp][Mm]"
    r"|P(?:\d+D)?T(?:[\d.]+[HMS])+|(?:\d+ ?(?:d|h|min|m|s) ?){2,4})$"
)


def duration_like(cells: pd.Series) -> np.ndarray:
    """A mask of the cells that have the shape of a duration or a time of day."""
    return mask(pc.match_substring_regex(as_text(cells), _DURATION))


def clock_format(cells: pd.Series) -> str | None:
    """`MINUTES_FIRST` where a column writes 59:30 beside 1:02:10. Else 59:30 is hours and minutes."""
    text = as_text(cells)
    short, long, under_an_hour = (
        pc.match_substring_regex(text, pattern).true_count
        for pattern in (r"^\d+:\d\d$", r"^\d+:\d\d:\d\d", r"^0+:\d\d:\d\d")
    )
    # A clock that leaves out zero seconds does so in one cell of 60.
    return MINUTES_FIRST if long and not under_an_hour and short > long / 10 else None


def parse_durations(cells: pd.Series, format: str | None = None) -> np.ndarray:
    """Seconds for each cell that has the shape of a duration, and NaN for the others."""
    codes, text = pd.factorize(pd.Series(as_text(cells), dtype="str"))
    text = pd.Series(text).where(lambda text: duration_like(text))
    half = text.str.extract(r"(?i)([ap])m$", expand=False).str.lower()
    text = text.str.replace(r"(?i) ?[ap]m$", "", regex=True)
    whole = r"\g<1>0:\2" if format == MINUTES_FIRST else r"\1\2:00"
    text = text.str.replace(re.compile(r"^(-?)(\d+:\d\d)$"), whole, regex=True)
    seconds = pd.to_timedelta(text, errors="coerce").dt.total_seconds()
    seconds = seconds.where(half.isna(), seconds % 43_200 + 43_200 * (half == "p"))
    return spread(codes, seconds, np.nan)


def common_unit(cells: pd.Series) -> str | None:
    """The unit that most of the filled cells have, if there is one."""
    text = as_text(cells).drop_null()
    units = pd.Series(_split(text)[1], dtype="str").dropna()
    units = units[units.groupby(units.map(_unit_key)).transform("size") > len(text) / 2]
    if not len(units):
        return None
    # What stands before a number, as in "Room 12", is a unit only if it is a currency.
    first = pc.match_substring_regex(text, _UNIT_FIRST).true_count > len(text) / 2
    unit = str(units.mode()[0])
    is_code = len(unit) == 1 and not pc.match_substring_regex(text, r"[\pZ,]").true_count  # R10.84
    return (
        None if first and (is_code or len(unit) > _LONGEST_SIGN or not is_currency(unit)) else unit
    )


def without_unit(cells: pd.Series, unit: str) -> pd.Series:
    """The cells as text, less the unit in those that have this one."""
    text = as_text(cells)
    amounts, units = _split(text)
    own = [
        name
        for name in units.unique().drop_null().to_pylist()
        if _unit_key(name) == _unit_key(unit)
    ]
    bare = pc.if_else(pc.is_in(units, pa.array(own, units.type)), amounts, text)
    return pd.Series(bare, dtype="str")


def _unit_key(unit: str) -> str:
    """The form in which "Year" and "years" are one unit, and "mW" and "MW" are not."""
    unit = unit.removesuffix(".")
    first = unit[0] if unit[0] in "mM" and len(unit) <= 3 else unit[0].lower()
    return first + (unit[1:].lower().removesuffix("s") if len(unit) > 2 else unit[1:].lower())


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    text = pc.replace_substring_regex(text, r"\p{Cf}", "")
    text = pc.replace_substring_regex(text, _UNIT_FIRST, r"\1\3 \2")
    parts = pc.extract_regex(pc.utf8_trim_whitespace(text), _UNIT_LAST)
    return pc.struct_field(parts, "amount"), pc.struct_field(parts, "unit")


# --- Numbers that stand for "missing", such as -999.


_NINES = [10**digits - 1 for digits in range(2, 11)]
_FRACTIONS = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9]
# The ends of the integer types, and the fill values of scientific formats.
_FILLS = [32767, 65535, 2**31 - 1, 2**32 - 1, 1e20, 1e30, 9.969209968386869e36]
_SIZES = np.array([*_NINES, *_FRACTIONS, *_FILLS], np.float64)
_CODES = np.array([*_SIZES, *-_SIZES, -32768, -(2**31)])
# A file of float32 holds a fraction a little off. Whole codes must be exact: 1e8 is not 99999999.
_INEXACT = _CODES[(np.round(_CODES) != _CODES) | (np.abs(_CODES) >= 1e20)]
CODES = np.union1d(_CODES, _INEXACT.astype(np.float32))
# So often real values that only a heap of them below a column without negatives is a code.
SMALL_CODES = (-9.0, -1.0)
_SMALLEST = 99
# A lone value must be this many times the column's largest, and a repeated one half of that.
_FAR = 4
_REPEATED = 5
_HEAP = 3
_MANY_VALUES = 10


def limits(span: tuple[float, ...], far: float = _FAR) -> tuple[float, float]:
    """The bounds beyond which one of `CODES` is a gap, for ordinary values within ``span``."""
    if not span:
        return -np.inf, np.inf
    low, high = span
    return min(far * low, 1 - _SMALLEST), max(far * max(-low, high), _SMALLEST - 1)


def find_codes(
    numbers: np.ndarray, span: tuple[float, ...] = (), not_missing: Collection[str] = ()
) -> tuple[dict[float, int], tuple[float, ...]]:
    """The likely codes in a column with their counts, and the span of its other values.

    ``span`` is that of the rows seen before, and the result includes it.
    """
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    suspect = np.isin(values, [*CODES, *SMALL_CODES])
    suspect[suspect] = [not is_listed(value, not_missing) for value in values[suspect]]
    ordinary, repeats = values[~suspect], counts[~suspect]
    known = [*span, *ordinary[:1], *ordinary[-1:]]
    found = {}
    for at in sorted(np.flatnonzero(suspect), key=lambda at: abs(values[at])):
        value, count = float(values[at]), int(counts[at])
        if known and _is_code(value, count, (min(known), max(known)), repeats, ordinary):
            found[value] = count
        else:
            known.append(value)
    return found, (float(min(known)), float(max(known))) if known else ()


def spelled(code: float) -> str:
    """A code as its table has it, without what a float32 has added."""
    return f"{code:.0f}" if code == round(code) and abs(code) < 1e20 else f"{code:.6g}"


def is_listed(value: float, not_missing: Collection[str]) -> bool:
    """Whether the user has named this number as a real value."""
    return class_key(spelled(value)) in map(class_key, not_missing)


def _is_code(
    value: float, count: int, span: tuple[float, float], repeats: np.ndarray, ordinary: np.ndarray
) -> bool:
    repeated, varied = count >= _REPEATED, len(ordinary) >= _MANY_VALUES
    if value in SMALL_CODES:
        if span[0] < 0 or not (repeated and varied):
            return False
        # A thermometer's -1 is rarer than its 0 and 1, and lies next to them.
        return count > _HEAP * repeats[:2].max() or span[0] - value > span[1] - span[0]
    low, high = limits(span, _FAR / 2 if repeated else _FAR)
    if value < low or value > high:
        return True
    # Prices heap up at 999, but nothing real does at -999.
    rivals = repeats[ordinary != 0].max(initial=0)
    return value <= -999 and repeated and varied and count > _HEAP * rivals
