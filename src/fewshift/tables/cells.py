"""What a cell means, whichever format and library delivered it."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.errors import InputError

Locate = Callable[[int], str]
"""Names the row at a position as its owner sees it, such as "line 7 of scans.csv"."""

# A superset of what pandas.read_csv drops, so that its frames encode like those of our reader.
GAPS = frozenset(
    [
        *("", "NA", "N/A", "n/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "-NaN", "-nan"),
        *("NaT", "NULL", "null", "Null", "None", "?", "\\N", "#N/A", "#N/A N/A", "#NA", "#NV"),
        *("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"),
        *("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
    ]
)
# Among numbers, dates and booleans these cannot be a value, as they could among categories.
LOOSE_GAPS = frozenset(
    {gap.lower() for gap in GAPS}
    | {"-", "--", "---", "–", "—", ".", "..", "missing", "nil", "n.a", "(null)", "(blank)"}
)
TRUTHS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("off", "on"))
_LOOSE_GAP_ARRAY = pa.array(sorted(LOOSE_GAPS), pa.large_string())
# What stands in for a boolean among objects, where True would be taken for 1.
_BOOLEANS = {f"\ue000{truth}": truth for truth in (False, True)}
_WHOLE = re.compile(r"([+-]?)0*([0-9]+?)(?:\.0*)?")
_FRACTION = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-][0-9]{1,3})?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")


class Place(str):
    """What a `Locate` returns when it knows the row's ``file``."""

    file: str


class CellError(InputError):
    """A cell that cannot be read. ``file`` is where it stands, if that is known."""

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message)
        self.file = place.file if isinstance(place, Place) else None


def row_namer(rows: pd.DataFrame | pd.Series) -> Locate:
    """Name rows by their count from 1, by the index where that is a count, as in a stream."""
    index = rows.index
    first = index.start if isinstance(index, pd.RangeIndex) and index.step == 1 else 0
    return lambda position: f"row {first + position + 1:,}"


def setting(example: str) -> str:
    """The words that tell a user where to set a key of ``read``."""
    return f"set `{example}` under `read:` in the job file, or with --read KEY=VALUE"


def canonical(value: Any) -> str:
    """One spelling for a value: 1, 1.0 and " 01" agree, and so do True and "TRUE".

    Fingerprints in stored models rest on this, so what it returns must never change.
    """
    if isinstance(value, bytes):
        value = value.decode("utf-8", "backslashreplace")
    if isinstance(value, float | np.floating | Decimal):
        # Through text, so that a float32 meets the decimal that it was written as.
        number = float(str(value))
        exact = isinstance(value, Decimal) and number.is_integer()
        return str(int(value)) if exact else _spell(number)
    if isinstance(value, datetime.date | np.datetime64):
        return _spell_moment(pd.Timestamp(value))
    text = " ".join(str(value).split())
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    if text[:1].isalpha():
        return text.lower() if text.lower() in TRUTHS[0] else text
    if whole := _WHOLE.fullmatch(text):
        return ("-" if whole[1] == "-" and whole[2] != "0" else "") + whole[2]
    if _FRACTION.fullmatch(text) and math.isfinite(float(text)):
        return _spell(float(text))
    if _MOMENT.fullmatch(text):
        moment = pd.to_datetime(text, format="ISO8601", errors="coerce")
        return text if moment is pd.NaT else _spell_moment(moment)
    return text


def _spell(number: float) -> str:
    return str(int(number)) if number.is_integer() else f"{number:.15g}"


def _spell_moment(moment: pd.Timestamp) -> str:
    if moment.tzinfo is not None:
        moment = moment.tz_convert(None)
    return moment.isoformat().removesuffix("T00:00:00")


def class_key(value: Any) -> str:
    """The form in which two spellings of one class, or of one category, are equal."""
    return canonical(value).casefold()


def category_key(value: Any, not_missing: Collection[str] = ()) -> str | None:
    """A cell's `class_key`, or None if it spells a gap."""
    return None if is_gap(value, not_missing) else class_key(value)


def is_gap(value: Any, not_missing: Collection[str] = ()) -> bool:
    return isinstance(value, str) and (word := value.strip()) in GAPS and word not in not_missing


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """A code for each row, -1 where it is null, and the value behind each code."""
    if cells.dtype == object:
        codes, values = pd.factorize(np.fromiter(map(_hashable, cells.to_numpy()), object))
        return codes, [_BOOLEANS.get(value, value) for value in values]
    codes, values = pd.factorize(cells.array)
    is_float = getattr(values.dtype, "kind", "") == "f"  # tolist() would widen a float32
    return codes, list(np.asarray(values)) if is_float else values.tolist()


def _hashable(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return f"\ue000{value}"
    return str(value) if isinstance(value, list | dict | set | np.ndarray) else value


def spread(codes: np.ndarray, values: Any, gap: Any, dtype: Any = np.float64) -> np.ndarray:
    """Per-row values from per-code values."""
    return np.append(np.asarray(values, dtype=dtype), np.asarray([gap], dtype=dtype))[codes]


def map_cells(
    cells: pd.Series, function: Callable[[Any], Any], gap: Any, dtype: Any = np.float64
) -> np.ndarray:
    """Apply a function once to each distinct value. A null cell gives ``gap``."""
    codes, values = distinct(cells)
    return spread(codes, list(map(function, values)), gap, dtype)


def strings(cells: pd.Series, not_missing: Collection[str] = ()) -> np.ndarray:
    """Each cell as text in its canonical spelling, and "" for a gap."""
    gaps = GAPS.difference(not_missing)
    return map_cells(cells, lambda v: "" if (text := canonical(v)) in gaps else text, "", object)


def as_text(series: pd.Series) -> pa.Array:
    """The cells as trimmed text, null where they spell a gap."""
    if not isinstance(series.dtype, pd.StringDtype):
        series = series.astype(object).astype("str")
    text = pa.array(series.array, from_pandas=True).cast(pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _LOOSE_GAP_ARRAY), None, text)


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow's booleans as NumPy's, with False for null."""
    return flags.fill_null(fill_value=False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the cells in which a regular expression is found."""
    return mask(pc.match_substring_regex(text, pattern))


def json_cells(cells: pd.Series) -> pd.Series:
    """The cells with each list as its JSON text, which is how a file's reader gives it."""
    if not may_have_lists(cells):
        return cells
    found = [as_json(c) if isinstance(c, list | tuple | np.ndarray) else c for c in cells.tolist()]
    return pd.Series(found, cells.index, object, cells.name)


def may_have_lists(cells: pd.Series) -> bool:
    return cells.dtype == object or getattr(cells.dtype, "type", None) is list


def as_json(cell: Any) -> str:
    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(cell, default=plain)
