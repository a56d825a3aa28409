"""The list of the kinds of column, and the calls that decide a column's kind or check its cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import quoted
from fewshift.tables.categories import Boolean, Category, Text
from fewshift.tables.cells import json_cells
from fewshift.tables.column import Column, Context, Sample
from fewshift.tables.dates import Date
from fewshift.tables.numbers import Number, parse_numbers, turned_to_codes
from fewshift.tables.units import SECONDS, clock_format
from fewshift.tables.vectors import Vector

KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (Vector, Boolean, Number, Date, Text, Category)
}
"""Every kind by its name in job files, contracts and schemas, in the order in which they are tried."""
STYLES = ("1,234.5", "1.234,5", "1234,5", "dmy", "mdy", "ymd")
"""How a column may write its numbers or dates."""


def kind_of(cells: pd.Series) -> type[Column]:
    """Return the kind of a column's dtype, or else the first kind that recognises its cells.

    >>> kind_of(pd.Series(["yes", "no"])).kind, kind_of(pd.Series(["31/01/2024"])).kind
    ('boolean', 'date')
    """
    if cells.dtype == "category":
        return Category
    typed = [kind for kind in KINDS.values() if cells.dtype.kind in kind.dtypes]
    sample = Sample(cells)
    return typed[0] if typed else next(kind for kind in KINDS.values() if kind.recognises(sample))


def converted_kind(cells: pd.Series) -> str | None:
    """Return the kind to whose dtype a reader converts text, which then settles it for `kind_of`.

    Numbers with a unit stay text, as do all the other kinds, since a dtype would lose something.
    """
    sample = Sample(cells)
    return (
        Number.kind if Number.are_bare(sample) else Date.kind if Date.recognises(sample) else None
    )


def infer_column(cells: pd.Series, context: Context, forced: str | None = None) -> Column | str:
    """Return the column that training cells make, or the reason to set them aside."""
    if cells.dtype.kind == "c":
        raise InputError(f"Complex data not supported, in column {quoted(cells.name)}.")
    kind = KINDS[forced] if forced else kind_of(cells)
    return kind.infer(cells if kind is Vector else json_cells(cells), context, forced=bool(forced))


class Parsed(NamedTuple):
    """Cells as float64, and masks of those of another kind and of those that are new levels."""

    values: np.ndarray
    wrong: np.ndarray
    unseen: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.values) & ~self.wrong & ~self.unseen


def parse_as(
    cells: pd.Series,
    kind: str,
    *,
    unit: str | None = None,
    style: str | None = None,
    categories: Sequence[object] | None = None,
    missing: Sequence[float] | None = None,
) -> Parsed:
    """Parse cells of which only the kind is known, as in a contract. ``missing`` codes become NaN.

    Without ``categories``, a category takes any level. Codes such as V57 among whole numbers are
    new levels, since training will make a category of that column.

    >>> parse_as(pd.Series(["5 kg", "-9", "heavy"]), "number", unit="kg", missing=[-9]).wrong
    array([False, False,  True])
    """
    levels, context = tuple(map(str, categories or ())), Context(cells.attrs, str)
    column = KINDS[kind](
        str(cells.name),
        style=(context.style("number") or style or "1,234.5") if unit else style,
        categories=levels,
        format=clock_format(cells) if unit == SECONDS else None,
        unit=unit,
        not_missing=context.not_missing,
    )
    values, faulty = column.parse(cells)
    values, none = np.where(np.isin(values, missing or ()), np.nan, values), np.zeros_like(faulty)
    if isinstance(column, Category):
        if not levels:
            return Parsed(values, none, none)
        # Numbers all the way down a column of words are codes, or another column's values.
        words = parse_numbers(pd.Series(levels))[1].all()
        are_levels = bool(not words or (values >= 0).any() or parse_numbers(cells)[1].any())
    else:
        are_levels = bool(kind == Number.kind and faulty.any() and turned_to_codes(cells))
    return Parsed(values, none, faulty) if are_levels else Parsed(values, faulty, none)
