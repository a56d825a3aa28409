"""Numbers that come with a unit, such as 50.88 kg, and durations, such as 1:24:48."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.columns._cells import spread
from fewshift.columns._locales import is_currency
from fewshift.columns._numbers import as_text, mask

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
