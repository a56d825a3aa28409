"""What kind of column some cells make, and how they are written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fewshift.columns._calendar import cycles_in
from fewshift.columns._categories import are_padded_codes, infer_category, whole_number_role
from fewshift.columns._cells import TRUTHS, Locate, strings
from fewshift.columns._column import Column
from fewshift.columns._dates import date_format, date_order, dates_among, order_of
from fewshift.columns._missing import find_codes, spelled
from fewshift.columns._numbers import (
    are_codes,
    as_text,
    decimal_votes,
    mostly_numbers,
    number_style,
    parse_numbers,
)
from fewshift.columns._quantities import (
    SECONDS,
    clock_format,
    common_unit,
    duration_like,
    without_unit,
)
from fewshift.columns._survey import SAMPLE
from fewshift.columns._vectors import json_cells, parse_vectors, vector_length
from fewshift.errors import InputError
from fewshift.text import is_prose
from fewshift.wording import quoted

# Up to this many amounts, such as "36 months" and "60 months", are as well learned as categories.
_FEW_AMOUNTS = 20
# Text that is no number, duration, amount or date, such as "north" or "s15".
_WORD = r"^(?:\PN+|\pL{1,2}[-_]?\d+)$"
_NEARLY_ALL = 0.9
# Enough cells to tell a kind by. A vector's are long, and each is ample evidence.
_KIND_SAMPLE, _VECTOR_SAMPLE = 20_000, 200
# The share of strays that amounts or durations may have. With more, the column is a category.
_STRAYS = 0.02
_DTYPE_KINDS = {"b": "boolean", "M": "date", **dict.fromkeys("fium", "number")}


@dataclass(frozen=True)
class Judge:
    """Makes the columns of one table. ``attrs`` is what its reader knew of how it was written."""

    attrs: Mapping[str, Any]
    locate: Locate
    notes: list[str] = field(default_factory=list)

    @property
    def not_missing(self) -> tuple[str, ...]:
        return tuple(map(str, self.attrs.get("not_missing", ())))

    def verdict(self, cells: pd.Series, forced: str | None) -> Column | str:
        """The column for cells of any type, or the reason to set them aside."""
        name = str(cells.name)
        if cells.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in column {quoted(name)}.")
        kind = forced or kind_of(cells)
        if kind == "vector":
            return self._vector(cells)
        cells = json_cells(cells)
        if kind == "category" and not forced and cells.dtype != "category":
            kind = "number" if _is_quantity(cells) else "text" if is_prose(cells) else kind
        if kind == "text":
            return Column(name, kind) if any(strings(cells)) else "empty"
        if kind == "category":
            return self._category(cells, wanted=bool(forced) or cells.dtype == "category")
        may_be_codes = kind == "number" and not forced
        # Codes that hardly repeat stay numbers, whose order may still tell something.
        padded = may_be_codes and cells.dtype.kind == "O" and are_padded_codes(cells)
        if padded and isinstance(codes := self._category(cells), Column):
            return codes
        column = self._spelled(cells, kind)
        values, wrong = column.parse(cells)
        if wrong.any():
            if may_be_codes and are_codes(values, cells[wrong].astype(str).to_numpy()):
                return self._category(cells)
            raise column.refusal(cells, wrong, self.locate)
        if may_be_codes and (role := whole_number_role(name, values)):
            return self._category(cells) if role == "category" else role
        filled = values[np.isfinite(values)]
        if not len(filled):
            return "empty"
        if filled.min() == filled.max():
            if len(filled) == len(values):
                return "constant"
            column = replace(column, ticked=bool(filled[0] == 1))
        if kind == "date":
            middle = np.sort(filled[:: max(1, len(filled) // SAMPLE)])
            offset, latest = float(middle[len(middle) // 2]), float(filled.max())
            return replace(column, offset=offset, latest=latest, cycles=cycles_in(filled))
        return self._measured(column, values) if kind == "number" else column

    def number(self, name: str, **facts: Any) -> Column:
        """A column of numbers that needed no parsing."""
        return Column(
            name,
            "number",
            style=self.attrs.get("styles", {}).get("number"),
            unit=SECONDS if name in self.attrs.get("durations", ()) else None,
            not_missing=tuple(word for word in self.not_missing if word[-1:].isdigit()),
            **facts,
        )

    def _vector(self, cells: pd.Series) -> Column | str:
        vectors, wrong = parse_vectors(cells)
        column = Column(str(cells.name), "vector", length=vectors.shape[1])
        if wrong.any():
            raise column.refusal(cells, wrong, self.locate)
        if np.isnan(vectors).all():
            return "empty"
        return "constant" if (vectors == vectors[0]).all() else column

    def _category(self, cells: pd.Series, *, wanted: bool = False) -> Column | str:
        return infer_category(cells, self.not_missing, self.notes, wanted=wanted)

    def _spelled(self, cells: pd.Series, kind: str) -> Column:
        """The column with the style, format and unit that its text has, or had in its file."""
        name, is_text = str(cells.name), cells.dtype.kind not in _DTYPE_KINDS
        if kind == "boolean":
            return Column(name, kind)
        if kind == "date":
            format = self.attrs.get("date_formats", {}).get(name)
            order = (date_order(cells)[0] if is_text else None) or order_of(format)
            order = order or self.attrs.get("styles", {}).get("date")
            format = format or (date_format(cells, order) if is_text else None)
            return Column(name, kind, style=order, format=format)
        column = self.number(name)
        if not is_text:
            return replace(column, unit=SECONDS) if cells.dtype.kind == "m" else column
        if _mostly_durations(_sample(cells)):
            return replace(column, unit=SECONDS, format=clock_format(cells))
        text = cells[cells.map(type).isin([str])] if cells.dtype == object else cells
        unit = common_unit(_sample(cells))
        bare = as_text(without_unit(text, unit) if unit else text)
        votes, either = decimal_votes(bare)
        points, commas = votes["."], votes[","]
        has = {mark: pc.any(pc.match_substring(bare, mark)).as_py() for mark in ".,"}
        style = column.style
        if commas > points:
            style = number_style(",", grouped=has["."])
        elif has[","] and (points or (unit and not style)):
            style = "1,234.5"
            if not points:
                example = quoted(text.iloc[either.argmax()])
                self.notes.append(
                    f"The comma in {example}, in {quoted(name)}, is taken to mark thousands."
                )
        return replace(column, unit=unit or column.unit, style=style)

    def _measured(self, column: Column, values: np.ndarray) -> Column:
        """The number column with its codes for "missing", its span and its offset."""
        codes, span = find_codes(values, (), column.not_missing)
        high = [code for code in codes if code > 0]
        # 999 may be "never" or "this much or more", which a gap tells only if it is the only kind.
        if high and (len(codes) > 1 or np.isnan(values).any()):
            codes = {code: count for code, count in codes.items() if code < 0}
            span = (span[0], max(high))
            self.notes.append(
                f"The value {' and '.join(map(spelled, high))} in {quoted(column.name)} may be a "
                "code, but stays a value, so that it can be told from the column's gaps. If it means "
                "the same, list it as `missing` under `read:` in the job file."
            )
        ordinary = values[np.isfinite(values) & ~np.isin(values, list(codes))]
        offset = offsets(ordinary[:: max(1, len(ordinary) // SAMPLE), None])[0]
        return replace(column, offset=float(offset), missing=tuple(sorted(codes)), span=span)


def offsets(sample: np.ndarray) -> np.ndarray:
    """The median of each column whose variation a float32 would blur, and 0 for the others."""
    ordered = np.sort(sample, axis=0)
    last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
    least, low, middle, high, most = (
        ordered[last * quarter // 4, np.arange(len(last))] for quarter in range(5)
    )
    width, size = np.where(high > low, high - low, most - least), np.abs(middle)
    far = (size / 1e4 > width) | ((size > 2**24) & (size / 2 > width))
    return np.where(far & (width > 0), middle, 0.0)


def _sample(cells: pd.Series) -> pd.Series:
    cells = cells.dropna()
    return cells.iloc[:: max(1, len(cells) // _KIND_SAMPLE)]


def kind_of(cells: pd.Series) -> str:
    """Infer a column's kind. `Judge` may yet find a category to be text, or amounts with a unit."""
    if cells.dtype == "category":
        return "category"
    if kind := _DTYPE_KINDS.get(cells.dtype.kind):
        return kind
    cells = _sample(cells)
    if vector_length(cells.iloc[:: max(1, len(cells) // _VECTOR_SAMPLE)]):
        return "vector"
    text = as_text(cells).drop_null()
    if not len(text):
        return "category"
    spellings = text.unique()
    words = {word.lower() for word in spellings[:20].to_pylist()}
    # "Yes" by itself stays a word: the column may have "Maybe" in later rows.
    mixed = len(words) > 1 and words <= {*TRUTHS[0], *TRUTHS[1]}
    if mixed or words <= set(TRUTHS[0]) or any(words == set(pair) for pair in TRUTHS):
        return "boolean"
    if pc.match_substring_regex(text, _WORD).true_count > _NEARLY_ALL * len(text):
        return "category"
    if _mostly_numbers(cells):
        return "number"
    dates = dates_among(cells)
    enough = dates > len(text) / 2 and dates >= min(len(text) - 1, _NEARLY_ALL * len(text))
    return "date" if enough else "category"


def _is_quantity(cells: pd.Series) -> bool:
    """Whether text is numbers that are written as durations or with a unit."""
    text = as_text(cells := _sample(cells)).drop_null()
    if pc.match_substring_regex(text, _WORD).true_count >= _NEARLY_ALL * len(text):
        return False
    if _mostly_durations(cells):
        return True
    unit = common_unit(cells) if len(text.unique()) > min(_FEW_AMOUNTS, len(text) / 2) else None
    return bool(unit and _mostly_numbers(without_unit(cells, unit), _STRAYS))


def _mostly_numbers(cells: pd.Series, most_words: float = 1.0) -> bool:
    for decimal in ".,":
        numbers, wrong = parse_numbers(cells, decimal)
        few = wrong.sum() <= max(1, most_words * len(cells))
        if few and mostly_numbers(numbers, cells[wrong].astype(str).to_numpy()):
            return True
    return False


def _mostly_durations(cells: pd.Series) -> bool:
    filled, durations = len(as_text(cells).drop_null()), int(duration_like(cells).sum())
    return durations > filled / 2 and filled - durations <= max(1, filled * _STRAYS)
