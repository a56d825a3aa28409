"""Split rows by a column: into its values, ranges of a number, or periods of a date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import class_key, date_like, parse_times
from fewshift.wording import counted, quoted

_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
# As many values and periods as a table in a terminal shows well. Other numbers become quintiles.
_MOST_VALUES, _MOST_PERIODS, _RANGES = 30, 15, 5
# A job's segments are guarded as well as shown, and this holds any country's states or provinces.
MOST_IN_A_JOB = 100


@dataclass(frozen=True)
class Split:
    """Each segment's name and the positions of its rows. Every row is in exactly one.

    ``remark`` is a sentence, set when the column had too many values to give each a segment.
    ``categories`` counts the values of a column that has neither dates nor numbers.
    """

    segments: list[tuple[str, NDArray]]
    remark: str | None = None
    categories: int = 0


def split_rows(cells: pd.Series, period: str | None = None, *, most: int = _MOST_VALUES) -> Split:
    """Split rows by a column. Of more than ``most`` categories, the smaller ones are pooled.

    >>> [name for name, _ in split_rows(pd.Series(["north", "North ", None])).segments]
    ['north', '(empty)']
    """
    cells, remedy, categories = cells.reset_index(drop=True), None, 0
    if holds_dates(cells):
        codes, names = _periods(cells, period)
    elif cells.dtype.kind in "fiu":
        codes, names = _numbers(cells)
        if cells.nunique() > _MOST_VALUES:
            remedy = f"it is split into {counted(len(names), 'range')}."
    else:
        (codes, names), categories = _values(cells, most), cells.nunique()
        if codes.max(initial=-1) == len(names) - 1:
            remedy = (
                f"all but the {most - 1} commonest are pooled. Segment by a column with fewer "
                "values, such as a region in place of a shop."
            )
    segments = [(name, np.flatnonzero(codes == code)) for code, name in enumerate(names)]
    segments.append(("(empty)", np.flatnonzero(codes < 0)))
    remark = remedy and (
        f"Column {quoted(cells.name)} has {cells.nunique():,} values, too many for a segment each, "
        f"so {remedy}"
    )
    return Split([(name, rows) for name, rows in segments if len(rows)], remark, categories)


def holds_dates(cells: pd.Series) -> bool:
    """Tell whether every filled cell is a date."""
    filled = cells.dropna()
    return cells.dtype.kind == "M" or bool(len(filled) and date_like(filled).all())


def _periods(cells: pd.Series, period: str | None) -> tuple[NDArray, list[str]]:
    """Split dates by the period asked for, or by the shortest that gives a readable number."""
    moments = pd.Series(pd.to_datetime(np.floor(parse_times(cells)), unit="s"))
    for frequency in [_FREQUENCIES[period]] if period else _FREQUENCIES.values():
        codes, periods = pd.factorize(moments.dt.to_period(frequency), sort=True)
        if len(periods) <= _MOST_PERIODS:
            break
    return codes, (
        periods.start_time.strftime("%G-W%V") if frequency == "W" else periods.astype(str)
    ).tolist()


def _numbers(cells: pd.Series) -> tuple[NDArray, list[str]]:
    codes, values = pd.factorize(cells, sort=True)
    if len(values) <= _MOST_VALUES:
        return codes, [class_key(value) for value in values]
    edges = np.unique(
        np.quantile(codes[codes >= 0], np.arange(1, _RANGES) / _RANGES, method="lower")
    )
    edges = edges[edges < len(values) - 1]
    ends = zip([0, *(edges + 1)], [*edges, len(values) - 1], strict=True)
    names = [" to ".join(f"{values[at]:.10g}" for at in dict.fromkeys(pair)) for pair in ends]
    return np.where(codes < 0, -1, np.searchsorted(edges, codes)), names


def _values(cells: pd.Series, most: int) -> tuple[NDArray, list[str]]:
    """Give each category a segment, however it is spelled, and pool those beyond the largest."""
    text = cells.astype("str")
    keys = text.map({value: class_key(value) for value in text.dropna().unique()})
    sizes = keys.value_counts()
    shown = sorted(sizes.index if len(sizes) <= most else sizes.index[: most - 1])
    codes = pd.Index(shown).get_indexer(keys)
    names = [*text.groupby(keys).first()[shown], f"({len(sizes) - len(shown):,} others)"]
    return np.where((codes < 0) & keys.notna(), len(shown), codes), names
