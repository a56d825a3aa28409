"""Numbers as people write them: 1,234.5 or 1.234,5, 12 %, $5, (3.2), 50.88 kg and 1:24:48."""

import unicodedata
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.findings import quoted
from fewshift.tables.categories import FEW_LEVELS, ID_NAME, ROW_NAME, Category
from fewshift.tables.cells import as_text, mask, matches
from fewshift.tables.column import (
    MEDIAN_SAMPLE,
    NEARLY_ALL,
    Column,
    Context,
    Features,
    Sample,
    thinned,
)
from fewshift.tables.missing_codes import far_codes, find_codes, spelled
from fewshift.tables.units import (
    PRINTED_DURATION,
    SECONDS,
    SLIPS,
    are_durations,
    clock_format,
    common_unit,
    parse_durations,
    without_unit,
)

_PLAIN = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"
_SPACES = " '’\u00a0\u202f\u2009"
# Any currency sign, with the letters that tell R$ from US$, but not the factor of K€ or M€.
_MONEY = r"(?:(?:[A-Z]{2,3}|[^\W\d_a-zKMB])?\p{Sc}[A-Z]{0,2})"
_BLANK = r"[\s\x{a0}\x{202f}]*"
# Each style by its example, with the decimal marks to try in turn.
_STYLES: dict[str | None, tuple[str | None, ...]] = {
    None: (None,),
    "1,234.5": (".", None),
    "1.234,5": (",", None),
    "1234,5": (None, ","),
}
_CODE = r"[A-Za-z]{1,4}[-_ ]?[0-9][0-9A-Za-z.-]*|[0-9]{4,}[A-Z]{1,2}"
_REAL = (int, float, Decimal, np.number)
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}
# Up to this many amounts, such as "36 months" and "60 months", are as well learned as categories.
_FEW_AMOUNTS = 20
# Fewer whole numbers than this may all differ, or follow each other without a gap, by chance.
_FEWEST_IDS, _FEWEST_COUNTED = 8, 50


class Number(Column):
    """A number, less an ``offset`` that lets a float32 keep the digits that vary.

    ``style`` is an example, such as "1.234,5", of how text is read. The text may have the ``unit``,
    or one that converts into it.
    Durations have the unit "seconds", and a ``format`` if 59:30 is minutes and seconds. In a
    ``ticked`` column, which training had as 1 or blank, a blank is 0.

    The codes in ``missing`` are gaps, and so is any usual code that lies far outside ``span``, the
    range of the other values in training, unless it is in ``not_missing``. `parse` keeps them.

    >>> Number("weight", unit="kg").parse(pd.Series(["50.5 kg", "7", "n/a"]))[0].tolist()
    [50.5, 7.0, nan]
    """

    kind = "number"
    dtypes = "fium"
    is_strict = True

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if cls.are_bare(sample):
            return True
        if sample.word_share >= NEARLY_ALL:
            return False
        if are_durations(sample.text):
            return True
        varied = len(sample.text.unique()) > min(_FEW_AMOUNTS, len(sample.text) / 2)
        unit = common_unit(sample.text) if varied else None
        return bool(unit and _are_numbers(without_unit(sample.cells, unit)[0], SLIPS))

    @staticmethod
    def are_bare(sample: Sample) -> bool:
        """Say whether cells are numbers that have no unit and are no durations."""
        return sample.word_share <= NEARLY_ALL and _are_numbers(sample.cells)

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        if not forced and cells.dtype.kind == "O" and _are_padded_codes(cells):
            codes = Category.infer(cells, context, forced=False)
            # Codes that hardly repeat stay numbers, whose order may still tell something.
            if isinstance(codes, Column):
                return codes
        column = cls.as_read(str(cells.name), context)._as_written(cells, context)
        values, wrong = column.parse(cells)
        if wrong.any():
            if not forced and _are_codes(values, cells[wrong]):
                return Category.infer(cells, context, forced=False)
            raise column.refusal(cells, wrong, context.locate)
        if not forced and (role := whole_number_role(column.name, values)):
            return Category.infer(cells, context, forced=False) if role == "category" else role
        varied = column._if_varied(values)
        return varied if isinstance(varied, str) else varied._with_range(values, context)

    @classmethod
    def as_read(cls, name: str, context: Context, **fields: Any) -> Self:
        """Return a column with the style and unit that the table's reader found in its files."""
        return cls(
            name,
            style=context.style(cls.kind),
            unit=SECONDS if name in context.attrs.get("durations", ()) else None,
            not_missing=tuple(word for word in context.not_missing if word[-1:].isdigit()),
            **fields,
        )

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        numbers, wrong = _parse_styled(cells, self.style)
        if not wrong.any():
            return numbers, wrong
        numbers, rows = numbers.copy(), np.flatnonzero(wrong)
        words = cells.iloc[rows]
        if self.unit == SECONDS:
            numbers[rows] = parse_durations(words, self.format)
        elif not self.unit:  # a model that learned seconds as plain numbers, given a timedelta
            text = as_text(words)
            if (printed := matches(text, f"^{PRINTED_DURATION}$") & matches(text, ":")).any():
                numbers[rows[printed]] = parse_durations(words[printed])
        if self.unit and len(left := rows[np.isnan(numbers[rows])]):
            bare, factors = without_unit(cells.iloc[left], self.unit)
            numbers[left] = _parse_styled(bare, self.style)[0] * factors
        return numbers, wrong & np.isnan(numbers)

    def encode(self, cells: pd.Series) -> Features:
        numbers, wrong = self.parse(cells)
        numbers, codes, restyled = self._blanks_as_zero(numbers, wrong), numbers[:0], 0
        if self.span:
            is_code = np.isin(numbers, [*far_codes(self.span, self.not_missing), *self.missing])
            numbers, codes = np.where(is_code, np.nan, numbers), numbers[is_code]
        if self.style and cells.dtype.kind not in "fiubm":
            votes = decimal_votes(as_text(without_unit(_only_text(cells), self.unit)[0]))[0]
            restyled = votes["," if self.style.endswith(".5") else "."]
        return Features((numbers - self.offset)[:, None], wrong, codes, restyled)

    @property
    def description(self) -> str:
        if self.ticked:
            return super().description
        text = "duration" if self.unit == SECONDS else self.kind
        text += f" in {self.unit}" if self.unit else ""
        codes = " and ".join(map(spelled, self.missing))
        return f"{text}, {codes} for missing" if codes else text

    def _fault(self, cell: pd.Series, place: str, others: int) -> str:
        if parse_numbers(without_unit(cell, self.unit)[0])[1].any():
            return super()._fault(cell, place, others)
        return (
            f"Column {quoted(self.name)} has {quoted(cell.iloc[0])} in {place}, which may be a "
            "fraction or a number in the thousands. Give it as a number, or set `decimal` under "
            "`read:` in the job file."
        )

    def _as_written(self, cells: pd.Series, context: Context) -> Self:
        """Return the column with the unit, format and style that its own cells show."""
        if cells.dtype.kind in "fiubmM":
            return replace(self, unit=SECONDS) if cells.dtype.kind == "m" else self
        if are_durations((sample := Sample(cells)).text):
            return replace(self, unit=SECONDS, format=clock_format(cells))
        text, unit, style = _only_text(cells), common_unit(sample.text), self.style
        bare = as_text(without_unit(text, unit)[0])
        votes, either = decimal_votes(bare)
        if votes[","] > votes["."]:
            style = number_style(",", grouped=bool(matches(bare, r"\.").any()))
        elif matches(bare, ",").any() and (votes["."] or (unit and not style)):
            style = number_style(".", grouped=True)
            if not votes["."]:
                where = f"{quoted(text.iloc[either.argmax()])}, in {quoted(self.name)}"
                note = f"The comma in {where}, is taken to mark thousands."
                context.note("thousands_assumed", self.name, note)
        return replace(self, unit=unit or self.unit, style=style)

    def _with_range(self, values: np.ndarray, context: Context) -> Self:
        """Return the column with its codes for "missing", its span and its offset."""
        codes, span = find_codes(values, (), self.not_missing)
        high = [code for code in codes if code > 0]
        # 999 may be "never" or "this much or more", which a gap tells only if it is the only kind.
        if high and (len(codes) > 1 or np.isnan(values).any()):
            codes = {code: count for code, count in codes.items() if code < 0}
            span = (span[0], max(high))
            context.note(
                "code_kept_as_value",
                self.name,
                f"The value {' and '.join(map(spelled, high))} in {quoted(self.name)} may be a "
                "code, but stays a value, so that it can be told from the column's gaps. If it means "
                "the same, list it as `missing` under `read:` in the job file.",
            )
        ordinary = values[np.isfinite(values) & ~np.isin(values, list(codes))]
        offset = offsets(thinned(ordinary, MEDIAN_SAMPLE)[:, None])[0]
        return replace(self, offset=float(offset), missing=tuple(sorted(codes)), span=span)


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
        real = (isinstance(v, _REAL) and not isinstance(v, np.timedelta64) for v in cells)
        typed = np.fromiter(real, bool, len(cells))
        if typed.any():  # real numbers among text are not subject to its decimal mark
            numbers = np.empty(len(cells))
            numbers[typed] = cells[typed].astype(np.float64)
            numbers[~typed], fine[~typed] = parse_numbers(series[~typed], decimal)
            return numbers, fine
    text = as_text(series)
    numbers = _text_numbers(text, decimal or ".")
    if decimal is None and (commas := matches(text, ",")).any():
        other = np.where(commas, _text_numbers(text, ","), np.nan)
        numbers = np.select([np.isnan(numbers), np.isnan(other)], [other, numbers], np.nan)
    return numbers, np.isnan(numbers) & mask(text.is_valid())


def decimal_votes(text: pa.Array) -> tuple[Counter, np.ndarray]:
    """How many cells are numbers only with each decimal mark, and a mask of those that fit either."""
    point, comma = _text_numbers(text, "."), _text_numbers(text, ",")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    proofs = {".": int(np.sum(by_point & ~by_comma)), ",": int(np.sum(by_comma & ~by_point))}
    return +Counter(proofs), by_point & by_comma & (point != comma)


def number_style(decimal: str | None, *, grouped: bool) -> str | None:
    """The one of `_STYLES` with this decimal mark, and with or without thousands."""
    if decimal == ",":
        return "1.234,5" if grouped else "1234,5"
    return "1,234.5" if decimal and grouped else None


def offsets(sample: np.ndarray) -> np.ndarray:
    """The median of each column whose variation a float32 would blur, and 0 for the others."""
    ordered = np.sort(sample, axis=0)
    last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
    least, low, middle, high, most = (
        ordered[last * quarter // 4, np.arange(len(last))] for quarter in range(5)
    )
    width, size = np.where(high > low, high - low, most - least), np.abs(middle)
    # A float32 has seven digits, of which three must be left to vary, and whole numbers up to 2**24.
    far = (size / 1e4 > width) | ((size > 2**24) & (size / 2 > width))
    return np.where(far & (width > 0), middle, 0.0)


def whole_number_role(name: str, numbers: np.ndarray) -> str | None:
    """Whether whole numbers are "id-like", the codes of a "category", or neither."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < _FEWEST_IDS or (numbers != np.round(numbers)).any():
        return None
    if ID_NAME.search(name):
        return "category"
    if ROW_NAME.search(name):
        return "id-like" if len(np.unique(numbers)) > min(FEW_LEVELS, len(numbers) / 2) else None
    gapless = len(numbers) >= _FEWEST_COUNTED and np.ptp(numbers) == len(numbers) - 1
    return "id-like" if gapless and len(np.unique(numbers)) == len(numbers) else None


def turned_to_codes(cells: pd.Series) -> bool:
    """Whether a column that was taken for numbers has several codes with letters, such as V10."""
    if cells.dtype.kind in "fiubmM":
        return False
    numbers, wrong = parse_numbers(cells)
    several = 1 < wrong.sum() < np.isfinite(numbers).sum()
    return bool(several and _are_codes(numbers, cells[wrong]))


def _are_codes(numbers: np.ndarray, words: pd.Series) -> bool:
    """Whether the words among numbers are codes like V10, and the numbers no measurements."""
    numbers, spellings = numbers[~np.isnan(numbers)], words.astype(str).str.strip()
    # One cell must be plainly a code: 12O and l23 are slips.
    codes = spellings.str.fullmatch(_CODE if len(words) > 1 else "[A-HJ-NP-Z]{1,3}[0-9]{2,}")
    if not len(words) or codes.mean() < 0.8:
        return False
    if spellings.nunique() >= 5 or not len(numbers):
        return True
    whole = np.mean(numbers == np.round(numbers)) > 0.5
    repeated = len(words) > 1 and len(np.unique(numbers)) <= len(numbers) / 5
    return bool(numbers.min() >= 0 and (whole or repeated))


def _are_padded_codes(cells: pd.Series) -> bool:
    """Whether digits are codes such as 02139, and no months or amounts filled up with zeros."""
    text = as_text(cells).drop_null()
    digits, padded, filled_up = (
        matches(text, pattern).sum() for pattern in (r"^\d+$", r"^0\d\d", "^00")
    )
    amounts = filled_up > len(text) / 2 and len(text.unique()) > FEW_LEVELS
    return bool(padded) and digits == len(text) and not amounts


def _are_numbers(cells: pd.Series, most_words: float = 1.0) -> bool:
    """Whether cells are numbers with either decimal mark, but for at most a share of slips."""
    for decimal in ".,":
        numbers, wrong = parse_numbers(cells, decimal)
        few = wrong.sum() <= max(1, most_words * len(cells))
        if few and _are_slips(numbers, cells[wrong]):
            return True
    return False


def _are_slips(numbers: np.ndarray, words: pd.Series) -> bool:
    """Whether the words are slips in a number column, and not categories like 1, 2, "more"."""
    numbers = numbers[~np.isnan(numbers)]
    total = len(numbers) + len(words)
    if len(numbers) < max(1, len(words)) or _are_codes(numbers, words):
        return False
    if len(words) <= max(1, SLIPS * total) and len(numbers) >= 2 * len(words):
        return True
    if not np.all(numbers == np.round(numbers)):
        return len(np.unique(numbers)) > 5
    few = words.astype(str).nunique() <= 5 or len(words) <= 0.1 * total
    return few and len(np.unique(numbers)) > 20


def _only_text(cells: pd.Series) -> pd.Series:
    """The cells without the real numbers among them, which have no decimal mark."""
    return cells[cells.map(type).isin([str])] if cells.dtype == object else cells


def _parse_styled(series: pd.Series, style: str | None) -> tuple[np.ndarray, np.ndarray]:
    """As `parse_numbers`, where a style from `_STYLES` settles the cells that fit either mark."""
    first, *others = _STYLES[style]
    numbers, wrong = parse_numbers(series, first)
    for decimal in others if wrong.any() else ():
        numbers, rows = numbers.copy(), np.flatnonzero(wrong)
        numbers[rows], wrong[rows] = parse_numbers(series.iloc[rows], decimal)
    return numbers, wrong


def _text_numbers(text: pa.Array, decimal: str = ".") -> np.ndarray:
    """Trimmed text as float64, NaN where it is not a number with this decimal mark."""
    if decimal == ".":
        try:
            return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    percent = np.zeros(len(text), bool)
    if matches(text, r"[^0-9.,eE+-]|-$").any():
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
    if matches(text, r"[^\P{Nd}0-9]|[\x{ff01}-\x{ff0f}\p{Cf}]").any():
        text = pa.array([cell and cell.translate(_ascii()) for cell in text.to_pylist()], text.type)
    text = pc.replace_substring(text, "−", "-")
    text = pc.replace_substring_regex(text, f"^([+-]?){_MONEY}{_BLANK}|{_BLANK}{_MONEY}$", r"\1")
    in_brackets = rf"^\({_MONEY}?{_BLANK}([0-9].*?){_BLANK}{_MONEY}?\)$"
    text = pc.replace_substring_regex(text, in_brackets, r"-\1")
    text = pc.replace_substring_regex(text, "([0-9])[.,][-–—]$", r"\1")  # a round price
    text = pc.replace_substring_regex(text, r"^([0-9.,]*[0-9])-$", r"-\1")
    return pc.replace_substring_regex(text, f"{_BLANK}%$", ""), mask(pc.ends_with(text, "%"))
