"""A model's life so far: what each run found of the champion, and each decision, on one page."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from fewshift.findings import Finding, counted, near, quoted, texts
from fewshift.registry.life import Check, ColumnShift, checks_and_decisions
from fewshift.registry.state import read_model_state
from fewshift.registry.store import Store
from fewshift.report.pages import write_page
from fewshift.report.plots import GREEN, OTHER, SOURCE, STATES, TARGET, address, new_axes
from fewshift.report.served import served_sentences, served_tables
from fewshift.report.status import action_of, status_of
from fewshift.report.text import METRIC_NAMES, Block, Json, Line, findings_in

_MOST_COLUMNS = 9  # three lines of three plots
_MOST_SERVED_ROWS = 30  # every period, and a month of nightly versions
_MOST_PERIOD_TICKS = 4  # as many names of periods as fit under a third of the page
_MOST_DOTS = 80  # with more runs, dots would hide the line
_MINUTE = 1 / 1440  # in days, which are Matplotlib's unit of time
_RED, _GREY = STATES["broken"], STATES["stable"]
_DASHES = {"chance": "--", "expected": ":"}
_MARKS = {
    "held": ("|", _GREY),
    "moved": ("^", GREEN),
    "promoted": ("^", GREEN),
    "rolled_back": ("v", _RED),
}
# A quoted name, whose digits count, or else a number.
_NAME_OR_NUMBER = re.compile(r"""('[^']*'|"[^"]*")|\d+(?:[.,]\d+)*""")


@dataclass(frozen=True)
class Life:
    """Checks and decisions, oldest first. The other fields are as `fewshift status` has them.

    >>> Life("churn", None, False, (), (), ()).headline
    'There is no champion'
    """

    name: str
    champion: int | None
    pinned: bool
    alerts: Sequence[Finding]
    checks: Sequence[Check]
    decisions: Sequence[Json]
    waiting: int | None = None
    served: dict[str, Any] | None = None

    @property
    def headline(self) -> str:
        if self.champion is None:
            return "There is no champion"
        since = None
        for decision in self.decisions:
            since = (since or decision["time"]) if decision["champion"] == self.champion else None
        if since is None:
            return f"Version {self.champion} is the champion"
        return f"Version {self.champion} has been the champion since {since[:10]}"

    def to_dict(self) -> dict[str, Any]:
        found = asdict(self)
        return found | {"alerts": texts(self.alerts), "findings": found["alerts"]}

    def text(self, page: str) -> Iterator[Block]:
        yield Line(f"{self.headline}.")
        yield from self.alerts
        runs, decisions = counted(len(self.checks), "run"), counted(len(self.decisions), "decision")
        yield f"The report of {runs} and {decisions} is in {near(page)}."


def read_life(store: Store, name: str) -> Life:
    """Gather a model's runs and decisions, those of pruned versions too."""
    status = status_of(store, name)
    same = {key: status[key] for key in ("name", "champion", "pinned", "waiting", "served")}
    checks, decisions = checks_and_decisions(store, read_model_state(store, name))
    return Life(**same, alerts=findings_in(status), checks=checks, decisions=decisions)


def write_life_page(location: str | Path, life: Life) -> str:
    """Write the page, and return it."""
    checks, timeline = life.checks, _Timeline(life)
    scored, flagging, costed, shifted = (
        [check for check in checks if getattr(check, key) is not None]
        for key in ("score", "flag_rate", "cost", "shift")
    )
    by_score, by_class = defaultdict(list), defaultdict(list)
    for check in scored:
        by_score[_score_name(check)].append(check)
    for check in flagging:
        by_class[check.positive].append(check)
    return write_page(
        location,
        "life.html",
        life=life,
        served=life.served and _served_section(life.served),
        latest=scored[-1] if scored else None,
        score_name=_score_name,
        action_of=action_of,
        counts=Counter(decision["action"] for decision in life.decisions),
        scores=[(name, timeline.scores(some)) for name, some in by_score.items()],
        rates=[(positive, timeline.rates(some)) for positive, some in by_class.items()],
        costs=costed and timeline.costs(costed),
        overall=shifted and timeline.overall_shift(shifted),
        columns=[(*series[-1], timeline.column_shift(series)) for series in _column_series(checks)],
        groups=_grouped(life.decisions),
        degraded=_folded(
            (c.time, f"Version {c.champion}: {c.health}") for c in checks if c.degraded
        ),
        failures=_folded((check.time, check.error) for check in checks if check.error),
        notes=_folded((check.time, note) for check in checks for note in check.notes),
    )


def _metric_name(check: Check) -> str:
    return METRIC_NAMES.get(check.metric or "", check.metric or "score")


def _score_name(check: Check) -> str:
    name = _metric_name(check)
    return name if check.positive is None else f"{name} for class {quoted(check.positive)}"


def _column_series(checks: Sequence[Check]) -> list[list[tuple[Check, ColumnShift]]]:
    """Collect the series of the columns that the latest diagnosis put first."""
    latest = next((check.columns for check in reversed(checks) if check.columns), ())
    return [
        [(check, seen) for check in checks for seen in check.columns if seen.name == column.name]
        for column in latest[:_MOST_COLUMNS]
    ]


def _grouped(decisions: Sequence[Json]) -> list[list[Json]]:
    """Order the decisions newest first, with holds in a row as one group."""
    groups: list[list[Json]] = []
    for held, run in groupby(reversed(decisions), lambda decision: decision["action"] == "held"):
        alike = list(run)
        groups += [alike] if held else [[decision] for decision in alike]
    return groups


def _folded(messages: Iterable[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Merge dated messages that differ only in their figures, and put the most recent first.

    Each comes back in its latest wording, with its times. Past runs have kept these as sentences
    without codes, so the wording is all that can tell which belong together.
    """
    folded: dict[str, tuple[str, list[str]]] = {}
    for time, text in messages:
        pattern = _NAME_OR_NUMBER.sub(lambda found: found[1] or "#", text)
        _, times = folded.pop(pattern, (text, []))
        folded[pattern] = text, times if time in times else [*times, time]
    return list(reversed(folded.values()))


def _served_section(served: dict[str, Any]) -> dict[str, Any]:
    """Return the sentences, tables and titled plots of the section "As served"."""
    periods = [entry for entry in served["periods"] if entry["period"] != "(empty)"]
    scores = [entry["score"] and entry["score"]["value"] for entry in periods]
    series = {
        METRIC_NAMES[served["metric"]]: (scores, "chance"),
        "cost a row": ([entry["cost"] for entry in periods], "constant_cost"),
        "flagged": ([entry["flag_rate"] for entry in periods], None),
    }
    return {
        "sentences": served_sentences(served),
        "tables": served_tables(served, _MOST_SERVED_ROWS),
        "plots": [
            (title, _by_period(periods, np.array(values, float), baseline))
            for title, (values, baseline) in series.items()
            if sum(value is not None for value in values) > 1
        ],
    }


def _by_period(periods: Sequence[Json], values: NDArray, baseline: str | None) -> str:
    """Plot a figure beside the periods' key ``baseline``, or else a share that needs no labels."""
    axes, places = new_axes(3.4, 2.2), np.arange(len(periods))
    if baseline is None:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.plot(places, values, "-o", color=TARGET, markersize=4)
    else:
        axes.plot(
            places, np.array([entry[baseline] for entry in periods], float), "--", color=_GREY
        )
        axes.plot(places, values, "-o", color=SOURCE, markersize=4)
        # A dot is hollow while it may still change with late labels.
        hollow = [not entry["complete"] for entry in periods]
        axes.plot(places[hollow], values[hollow], "o", color=SOURCE, markersize=5, mfc="white")
    ticks = places[:: math.ceil(len(places) / _MOST_PERIOD_TICKS)]
    axes.set_xticks(ticks, [periods[at]["period"] for at in ticks])
    axes.set(xlim=(-0.5, len(places) - 0.5), ylim=(0, 1.15 * axes.get_ylim()[1]))
    return address(axes)


class _Timeline:
    """Draws plots that share one axis of time, with the decisions marked along the top."""

    def __init__(self, life: Life) -> None:
        self._decisions = life.decisions
        times = [check.time for check in life.checks]
        days = _days(times + [decision["time"] for decision in life.decisions])
        first, last = (days.min(), days.max()) if len(days) else (0.0, 0.0)
        margin = 0.02 * max(last - first, _MINUTE)
        self._span = (first - margin, last + margin)

    def scores(self, checks: Sequence[Check]) -> str:
        """Plot the score with its interval, what the champion claimed, and chance."""
        colours = {"chance": _GREY, "expected": TARGET, "score": SOURCE}
        axes = self._series(checks, _metric_name(checks[0]), colours)
        days = _days(check.time for check in checks)
        low, high = _values(checks, "score_low"), _values(checks, "score_high")
        if len(checks) <= _MOST_DOTS:
            axes.vlines(days, low, high, color=SOURCE, alpha=0.25, linewidth=4, zorder=1.9)
        else:
            axes.fill_between(days, low, high, color=SOURCE, alpha=0.18, linewidth=0)
        score, degraded = _values(checks, "score"), [check.degraded for check in checks]
        axes.plot(days[degraded], score[degraded], "o", color=_RED, markersize=5)
        # A run that rolls back goes on to check the restored version. This marks the score
        # of the one that was sent back.
        for decision in self._decisions:
            figures = decision["evidence"] if decision["action"] == "rolled_back" else {}
            if "champion" in figures and figures.get("metric") == checks[0].metric:
                sent_back = np.array([figures["champion"]], dtype=float)
                axes.plot(_days([decision["time"]]), sent_back, "X", color=_RED, markersize=7)
        return address(axes)

    def rates(self, checks: Sequence[Check]) -> str:
        """Plot the flag rate and the mean probability against the labelled rate."""
        colours = {"labelled_rate": GREEN, "flag_rate": TARGET, "mean_probability": SOURCE}
        axes = self._series(checks, "share of rows", colours)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return address(axes)

    def costs(self, checks: Sequence[Check]) -> str:
        axes = self._series(checks, "cost for each row", {"cost": SOURCE})
        axes.set_ylim(bottom=0)
        return address(axes)

    def overall_shift(self, checks: Sequence[Check]) -> str:
        axes = self._series(checks, "overall shift", {"shift": SOURCE}, height=1.9)
        axes.set(ylim=(-0.04, 1.04), yticks=(0, 0.5, 1))
        return address(axes)

    def column_shift(self, series: Sequence[tuple[Check, ColumnShift]]) -> str:
        """Plot one column's distance, coloured by its state."""
        axes = self._over_time(new_axes(3.3, 1.6), most_ticks=5)
        days = _days([check.time for check, _ in series])
        distances = np.array([column.distance for _, column in series], dtype=float)
        axes.plot(days, distances, color=OTHER, linewidth=1)
        few = len(series) <= _MOST_DOTS
        for state in ("stable", "moved", "broken") if few else ("moved", "broken"):
            shown = [column.state == state for _, column in series]
            size = 4.5 if few else 2
            axes.plot(days[shown], distances[shown], "o", color=STATES[state], markersize=size)
        axes.set(ylim=(-0.06, 1.06), yticks=(0, 0.5, 1))
        return address(axes)

    def _series(
        self, checks: Sequence[Check], label: str, colours: dict[str, str], height: float = 2.7
    ) -> Axes:
        """Start a plot as wide as the page, with a line for each field in ``colours``."""
        axes = self._over_time(new_axes(9.6, height, up=label), most_ticks=10)
        for action, (marker, colour) in _MARKS.items():
            days = _days([entry["time"] for entry in self._decisions if entry["action"] == action])
            axes.plot(
                days,
                np.full(len(days), 1.035),
                marker,
                color=colour,
                markersize=6 if len(days) <= _MOST_DOTS else 3,
                transform=axes.get_xaxis_transform(),
                clip_on=False,
            )
        days = _days(check.time for check in checks)
        for key, colour in colours.items():
            _line(axes, days, _values(checks, key), colour, _DASHES.get(key, "-"))
        return axes

    def _over_time(self, axes: Axes, most_ticks: int) -> Axes:
        locator = AutoDateLocator(UTC, minticks=2, maxticks=most_ticks)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, UTC, show_offset=False))
        axes.set_xlim(self._span)
        return axes


def _line(axes: Axes, days: NDArray, values: NDArray, colour: str, dashes: str) -> None:
    """Draw a series. A value between two gaps gets a dot, since no line reaches it."""
    few, known = len(days) <= _MOST_DOTS, np.pad(np.isfinite(values), 1)
    dotted = known[1:-1] & ((few and dashes == "-") | ~(known[:-2] | known[2:]))
    axes.plot(days, values, dashes, color=colour, linewidth=1.6 if few else 0.9)
    axes.plot(days[dotted], values[dotted], "o", color=colour, markersize=4.5 if few else 2)


def _days(times: Iterable[str]) -> NDArray:
    return np.asarray(date2num([datetime.fromisoformat(time) for time in times]))


def _values(checks: Sequence[Check], key: str) -> NDArray:
    return np.array([getattr(check, key) for check in checks], dtype=float)
