"""Segments of a table's rows, by the values of a column, and a model's figures in each."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.evaluation.answers import Answers, rarest_class
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Interval, score, share
from fewshift.findings import Finding, counted, quoted
from fewshift.tables.cells import class_key, distinct
from fewshift.tables.dates import date_like, parse_times
from fewshift.tables.spellings import are_codes, spellings, strict_key

_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
# As many values and periods as a table in a terminal shows well. Other numbers become quintiles.
_MOST_VALUES, _MOST_PERIODS, _RANGES = 30, 15, 5
# A job's segments are guarded as well as shown, and this holds any country's states or provinces.
MOST_IN_A_JOB = 100
RATES = ("recall", "false_alarm_rate", "flag_rate")


@dataclass(frozen=True)
class Split:
    """Each segment's name and the positions of its rows. Every row is in exactly one.

    ``remark`` is set when the column had too many values to give each a segment.
    ``categories`` counts the values of a column that has neither dates nor numbers.
    """

    segments: list[tuple[str, NDArray]]
    remark: Finding | None = None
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
    remark = None
    if remedy:
        count = f"Column {quoted(cells.name)} has {cells.nunique():,} values"
        text = f"{count}, too many for a segment each, so {remedy}"
        remark = Finding("segments_pooled", text, columns=(str(cells.name),))
    return Split([(name, rows) for name, rows in segments if len(rows)], remark, categories)


def score_segments(
    segments: Mapping[str, Sequence[tuple[str, NDArray]]], answers: Answers, metric: Metric
) -> list[dict[str, Any]]:
    """Return an entry for each column's segments, which are names with positions in ``answers``.

    The `RATES` are about the metric's positive class. A figure that the rows cannot give is None.

    >>> from fewshift.evaluation.answers import Predictions
    >>> answers = Answers(np.array([0, 1, 0, 1]), Predictions.certain(np.array([0, 1, 1, 1]), 2))
    >>> sites = {"site": [("a", [0, 1]), ("b", [2, 3])]}
    >>> [s["flag_rate"]["value"] for s in score_segments(sites, answers, Metric(positive=1))]
    [0.5, 1.0]
    """
    return [
        {"column": str(column), "value": name, **_figures(answers.take(rows), metric)}
        for column, parts in segments.items()
        for name, rows in parts
    ]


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
    key_of = strict_key if are_codes(spellings(*distinct(text))) else class_key
    keys = text.map({value: key_of(value) for value in text.dropna().unique()})
    sizes = keys.value_counts()
    shown = sorted(sizes.index if len(sizes) <= most else sizes.index[: most - 1])
    codes = pd.Index(shown).get_indexer(keys)
    names = [*text.groupby(keys).first()[shown], f"({len(sizes) - len(shown):,} others)"]
    return np.where((codes < 0) & keys.notna(), len(shown), codes), names


def _figures(answers: Answers, metric: Metric) -> dict[str, Any]:
    member, flagged = answers.truth == metric.positive, answers.codes == metric.positive
    found: dict[str, Interval | None] = dict.fromkeys(("score", *RATES))
    # On rows of one class, any metric but accuracy is undefined or says nothing of the model.
    if answers.weights.any() and (metric.name == "accuracy" or np.ptp(answers.truth) > 0):
        scored = score(answers, metric)
        if not np.isnan(scored.value):
            found["score"] = Interval(scored.value, scored.low, scored.high)
    if metric.positive is not None:
        for rate, among in zip(RATES, (member, ~member, None), strict=True):
            found[rate] = share(answers, flagged, among)
    return {
        "rows": len(answers),
        "positive_rows": None if metric.positive is None else int(member.sum()),
        "rarest_rows": rarest_class(answers.truth, metric.positive)[1],
        **{key: interval and asdict(interval) for key, interval in found.items()},
    }
