"""Whether events arrive later than their ``lag`` allows.

A table does not say when its events came. So each run counts the events before some of its newest
rows, and the next run counts them again: any more have come late.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.events.features import Feature, History
from fewshift.events.feed import Feed, Rows, naming
from fewshift.events.schema import HistorySchema, rows_of
from fewshift.findings import Finding, counted, quoted
from fewshift.tables.dates import DAY

# The lags that may be advised: for dates, and for times that are plain numbers.
_LAGS = (
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 480, 720)),
    *(DAY * days for days in (1, 2, 3, 4, 5, 6, 7, 10, 14, 21, 30, 45, 60, 90, 180)),
)
_PLAIN_LAGS = tuple(float(f"{n}e{power}") for power in range(12) for n in (1, 2, 5))
_COUNTED_ROWS = 500
# Fewer late events than this, or a smaller share of those of their age, are stragglers.
_FEWEST_LATE, _LEAST_SHARE = 3, 0.05
# The share of the late events that the advised lag covers.
_COVERED = 0.95


def recount(
    schema: HistorySchema,
    frame: pd.DataFrame,
    earlier: Mapping[str, Any],
    lags: Mapping[str, float],
) -> tuple[list[Finding], dict[str, Any]]:
    """Count the ``earlier`` run's rows again, and return the alerts and the counts for the next run.

    ``lags`` are the job's, which may have been raised since the model was trained.
    """
    findings, counts = [], {}
    for history in schema.histories:
        name, feed = history.name, schema.feeds[history.name]
        new = _newest(history, frame)
        about = [history.reading.key, history.reading.time.name, history.lag]
        last = earlier.get(name, {})
        if last.get("about") != about:
            last = {"keys": [], "times": [], "ages": [], "counts": []}
        with naming(name):
            again, counts[name] = _counts(history, feed, last, new)
        counts[name]["about"] = about
        late = np.maximum(np.diff(again, prepend=0) - np.diff(last["counts"], prepend=0), 0)
        if late.sum() >= _FEWEST_LATE:
            at = int(np.searchsorted(np.cumsum(late), _COVERED * late.sum()))
            is_usual = late[: at + 1].sum() >= _LEAST_SHARE * again[at]
            if is_usual and (needed := history.lag + last["ages"][at]) > lags.get(name, 0):
                findings.append(_late_alert(history, int(late.sum()), needed))
    return findings, counts


def _newest(history: History, frame: pd.DataFrame) -> dict[str, list]:
    """Return the keys and times of the newest rows, one for each key, and the ages to count at."""
    rows = rows_of(history, frame)
    order = np.argsort(-rows.times, kind="stable")
    order = order[(rows.keys[order] != 0) & ~np.isnan(rows.times[order])]
    rows = rows.take(order[~pd.Index(rows.keys[order]).duplicated()][:_COUNTED_ROWS])
    ages = np.array(_LAGS if history.reading.is_dated else _PLAIN_LAGS) - history.lag
    ages = [*ages[(ages > 0) & (ages < history.horizon)].tolist(), history.horizon]
    keys = history.reading.spelled(rows.cells).tolist()
    return {"keys": keys, "times": rows.times.tolist(), "ages": ages}


def _counts(
    history: History, feed: Feed, last: Mapping[str, Any], new: dict[str, Any]
) -> tuple[NDArray, dict[str, Any]]:
    """Count the events that the last run's rows and the new ones see, in one reading."""
    cells = pd.Series([*last["keys"], *new["keys"]], dtype="str")
    rows = Rows(cells, history.reading.keys(cells), np.array([*last["times"], *new["times"]]))
    if not len(cells):
        return np.zeros(0), new | {"counts": [0] * len(new["ages"])}
    widest = replace(history, features=(Feature("count", max([*last["ages"], *new["ages"]])),))
    timeline, found = feed.timeline_of(widest, rows), []
    for own, at in zip(
        (last, new), np.split(np.arange(len(cells)), [len(last["keys"])]), strict=True
    ):
        ends = rows.times[at] - history.lag
        found.append([int(row.sum()) for row in timeline.counts(rows.keys[at], ends, own["ages"])])
    return np.array(found[0]), new | {"counts": found[1]}


def _late_alert(history: History, count: int, needed: float) -> Finding:
    name, lag = history.name, history.reading.span_text(needed)
    text = (
        f"The events {quoted(name)} arrive up to {lag} late: {counted(count, 'event')} that the last "
        "run's rows should have seen came after it. So the model is trained on fresher history than "
        "it gets, and does worse than its scores say."
    )
    advice = f"Unless that was a single delay, set `lag: {lag}` under `events.{name}`, and train."
    return Finding("late_events", text, "alert", (name,), name, advice=advice)
