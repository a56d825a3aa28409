"""A model's score and its rates of mistakes in each segment, with 90% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaincinv

from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.evaluation.scores import Judged, estimate, rarest_class
from fewshift.findings import counted, quoted
from fewshift.tables.cells import class_key
from fewshift.tables.dates import date_like, parse_times

# --- Split rows by a column: into its values, ranges of a number, or periods of a date.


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


# --- A model's score and its rates of mistakes in each segment, with 90% intervals.


RATES = ("recall", "false_alarm_rate", "flag_rate")
# Enough to place the ends of a 90% interval within a tenth of its width.
_DRAWS = 200


def segment_scores(
    segments: Mapping[str, Sequence[tuple[str, NDArray]]],
    rows: Judged,
    answers: Predictions,
    metric: Metric,
) -> list[dict[str, Any]]:
    """Return an entry for each column's segments, which are names with positions in ``rows``.

    The rates are about the class ``rows.positive``. A figure that the rows cannot give is None.

    >>> truth, sites = np.array([0, 1, 0, 1]), {"site": [("a", [0, 1]), ("b", [2, 3])]}
    >>> answers = Predictions(np.array([0, 1, 1, 1]), np.full((4, 2), 0.5))
    >>> rows = Judged(truth, np.ones(4), np.arange(4), positive=1)
    >>> [(s["value"], s["flag_rate"]["value"]) for s in segment_scores(sites, rows, answers, Metric())]
    [('a', 0.5), ('b', 1.0)]
    """
    return [
        {"column": str(column), "value": name, **_scores(rows.take(at), answers.take(at), metric)}
        for column, parts in segments.items()
        for name, at in parts
    ]


def _scores(rows: Judged, answers: Predictions, metric: Metric) -> dict[str, Any]:
    member, flagged = rows.truth == rows.positive, answers.codes == rows.positive
    score = None
    # On rows of one class, any metric but accuracy is undefined or says nothing of the model.
    if rows.weights.any() and (metric.name == "accuracy" or np.ptp(rows.truth) > 0):
        found = estimate(metric, rows.truth, answers, rows.weights, rows.groups, _DRAWS)
        score = _interval(found.value, found.low, found.high)
    among = member, ~member, np.ones_like(member)
    return {
        "rows": len(member),
        "positive_rows": None if rows.positive is None else int(member.sum()),
        "rarest_rows": rarest_class(rows.truth, metric)[1],
        "score": score,
        **{key: _share(flagged, rows, mask) for key, mask in zip(RATES, among, strict=True)},
    }


def _share(hit: NDArray, rows: Judged, among: NDArray) -> dict[str, float] | None:
    """Return a share with Jeffreys' interval, at the effective number of independent groups."""
    weights = rows.weights[among]
    if not weights.any() or rows.positive is None:
        return None
    share = float(np.average(hit[among], weights=weights))
    by_group = np.bincount(np.unique(rows.groups[among], return_inverse=True)[1], weights)
    count = by_group.sum() ** 2 / (by_group @ by_group)
    low, high = betaincinv(count * share + 0.5, count * (1 - share) + 0.5, [0.05, 0.95])
    return _interval(share, min(low, share), max(high, share))


def _interval(value: float, low: float, high: float) -> dict[str, float] | None:
    if np.isnan(value):
        return None
    return {"value": float(value), "low": float(low), "high": float(high)}
