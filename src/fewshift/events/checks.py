"""Whether a feed is as it was in training. These checks stand in for those of history's columns."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.events.features import History
from fewshift.events.timeline import Summaries
from fewshift.findings import Finding, Severity, quoted
from fewshift.tables.dates import DAY

FEED_CODES = ("stale_events", "events_cut_short", "events_changed", "no_history")

# A feed is stale after this many times a silence that nearly all training rows stay within.
_STALE_FACTOR, _NEARLY_ALL = 3, 0.98
# A silence of this part of the shortest window changes too little to tell of.
_HARMLESS = 0.1
# Fewer late rows than this in a large batch are mistyped dates, and no sign of a stale feed.
_FEWEST_STALE_ROWS = 10
# Keys have changed their form if a batch in which so many rows should have history has none.
_EXPECTED_KNOWN = 100
# A column is judged by runs of so many events. The newest has changed if its share of gaps is this
# much above that of every run in training, or its median this many times beyond theirs, and further
# than they lie apart.
_RUN, _MORE_GAPS, _OTHER_UNIT = 30, 0.5, 4


def with_usual(history: History, ends: NDArray, found: Summaries, ticks: NDArray) -> History:
    """Note what is usual for the training rows, which see the events before their ``ends``."""
    gaps, sizes = (pd.DataFrame(figures) for figures in _runs(history, found))
    ranges = pd.DataFrame([gaps.max().fillna(1), sizes.min().fillna(0), sizes.max().fillna(0)])
    return replace(
        history,
        stale_after=_stale_after(history, ticks, ends - found.newest),
        known=float(np.mean(~np.isnan(found.latest_at))),
        usual=tuple(map(tuple, ranges.T.to_numpy(float).tolist())),
    )


def feed_findings(history: History, ends: NDArray, found: Summaries) -> Iterator[Finding]:
    """Check a feed for some rows. No text depends on their number, so batches repeat a finding."""
    name, reading = quoted(history.name), history.reading

    def finding(code: str, text: str, advice: str, severity: Severity = "alert") -> Finding:
        return Finding(code, text, severity, (history.name,), history.name, advice=advice)

    stale = (ends - found.newest > history.stale_after) & np.isfinite(found.newest)
    if np.isposinf(found.first):
        text = f"The table of the events {name} is empty, so every row looks new."
        yield finding("stale_events", text, "Check where it comes from.")
    elif stale.sum() >= min(_FEWEST_STALE_ROWS, len(ends) / 2):
        yield finding(
            "stale_events",
            f"The events {name} are stale: they stop at "
            f"{reading.time_text(found.newest[stale].max())}, over "
            f"{reading.span_text(history.stale_after)} before the rows, which is far longer than "
            "usual. These rows' history lacks its newest part.",
            "Check where they come from. If they always come this late, set their `lag`.",
        )
    elif found.first > max(history.began, ends.min() - history.horizon) + history.stale_after:
        yield finding(
            "events_cut_short",
            f"The events {name} start at {reading.time_text(found.first)}, and the model looks back "
            f"{reading.span_text(history.horizon)}. These rows' history is cut short.",
            "Keep the older events in the table.",
        )
    elif history.known * len(ends) >= _EXPECTED_KNOWN and np.isnan(found.latest_at).all():
        text = f"No row has a recent event in {name}, and {history.known:.0%} usually have."
        advice = f"Unless all are new, check that both tables spell {quoted(reading.key)} alike."
        yield finding("no_history", text, advice, "warning")
    elif len(ends) >= _RUN and (changes := list(_changes(history, found))):
        text = f"In the newest events of {name}, {' and '.join(changes)}. Their history misleads."
        yield finding("events_changed", text, "Check where they come from.")


def _changes(history: History, found: Summaries) -> Iterator[str]:
    gaps, sizes = _runs(history, found, most=1)
    for at, column in enumerate(history.reading.columns if len(gaps) else ()):
        most_gaps, low, high = history.usual[at]
        if gaps[0, at] > most_gaps + _MORE_GAPS:
            yield f"{quoted(column.name)} is empty" + " or unknown" * bool(column.categories)
        elif low and max(sizes[0, at] / high, low / sizes[0, at]) > max(_OTHER_UNIT, high / low):
            way = "larger" if sizes[0, at] > high else "smaller"
            yield f"{quoted(column.name)} is far {way} than ever, as if in another unit"


def _runs(history: History, found: Summaries, most: int | None = None) -> tuple[NDArray, NDArray]:
    """Return the share of gaps and the median size in runs of the rows' latest events, newest first.

    Both are (runs, columns). A level that is not summarised counts as a gap, and has no size.
    """
    columns, at = history.reading.columns, np.flatnonzero(~np.isnan(found.latest_at))
    at = at[np.argsort(-found.latest_at[at], kind="stable")]
    # Rows of one key share their latest event, which counts once.
    events = pd.DataFrame(found.latest[at]).assign(at=found.latest_at[at]).drop_duplicates()
    count = min(len(events) // _RUN, most or len(events))
    values = events.to_numpy()[: count * _RUN, :-1].reshape(count, _RUN, len(columns))
    levels = np.array([len(column.categories) or np.inf for column in columns])
    sizes = np.ma.masked_where(~(np.abs(values) > 0) | np.isfinite(levels), np.abs(values))
    is_typical = sizes.count(axis=1) >= _RUN / 2
    medians = np.ma.median(sizes, axis=1).filled(np.nan) if values.size else is_typical
    return (~(values < levels)).mean(axis=1), np.where(is_typical, medians, np.nan)


def _stale_after(history: History, ticks: NDArray, silences: NDArray) -> float:
    """Return the silence beyond which a feed is stale, rounded up to some unit."""
    gaps = np.sort(np.diff(ticks, prepend=ticks[0]))
    # Rows may come at a few moments only, so the pause in which a random moment falls counts too.
    pause = gaps[np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)]
    usual = np.quantile(np.nan_to_num(silences), _NEARLY_ALL)
    shortest = min(feature.window for feature in history.features)
    limit = max(_STALE_FACTOR * max(usual, pause, history.reading.tick), _HARMLESS * shortest)
    units = (DAY, 3600, 60) if history.reading.is_dated else (10 ** np.floor(np.log10(limit)),)
    unit = next(unit for unit in units if limit >= unit)
    return float(np.ceil(limit / unit) * unit)
