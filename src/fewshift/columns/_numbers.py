"""Numbers as people write them: 1,234.5 or 1.234,5, 12 %, $5, (3.2)."""

import unicodedata
from collections import Counter
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.columns._cells import LOOSE_GAPS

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
