"""A model's life so far: what each run found of the champion, and each decision, on one page."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from fewshift.findings import Finding, counted, near, quoted, texts
from fewshift.registry.life import Check, ColumnShift, checks_and_decisions
from fewshift.registry.state import read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import load_version
from fewshift.report.pages import write_page
from fewshift.report.plots import GREEN, OTHER, PURPLE, SOURCE, STATES, TARGET, address, new_axes
from fewshift.report.served import served_sentences, served_tables
from fewshift.report.status import action_of, status_of
from fewshift.report.text import METRIC_NAMES, Block, Json, Line, findings_in

_MOST_COLUMNS = 8  # with the overall shift, three lines of three plots
_MOST_SERVED_ROWS = 30  # every period, and a month of nightly versions
_MOST_PERIOD_TICKS = 4  # as many names of periods as fit under a plot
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
_SIZE = 4.7, 2.5  # half a page, which a phone shows whole
_RATES = {
    "flag_rate": (TARGET, "flagged"),
    "labelled_rate": (GREEN, "labelled rate"),
    "mean_probability": (SOURCE, "mean probability"),
}
_MARKS_IN_WORDS = "▲ promoted, | held, ▼ rolled back"


@dataclass(frozen=True)
class Life:
    """Checks and decisions, oldest first. ``described`` has the champion's columns in words.

    The other fields are as `fewshift status` has them.

    >>> Life("churn", None, False, (), (), ()).headline
    'There is no champion'
    """

    name: str
    champion: int | None
    pinned: bool
    findings: Sequence[Finding]
    checks: Sequence[Check]
    decisions: Sequence[Json]
    waiting: int | None = None
    served: dict[str, Any] | None = None
    described: Mapping[str, str] = field(default_factory=dict)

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
        shown = {key: value for key, value in asdict(self).items() if key != "described"}
        return shown | {"alerts": texts(self.findings, "alert")}

    def text(self, page: str) -> Iterator[Block]:
        yield Line(f"{self.headline}.")
        yield from self.findings
        runs, decisions = counted(len(self.checks), "run"), counted(len(self.decisions), "decision")
        yield f"The report of {runs} and {decisions} is in {near(page)}."


def read_life(store: Store, name: str) -> Life:
    """Gather a model's runs and decisions, those of pruned versions too."""
    status = status_of(store, name)
    same = {key: status[key] for key in ("name", "champion", "pinned", "waiting", "served")}
    checks, decisions = checks_and_decisions(store, read_model_state(store, name))
    life = Life(**same, findings=findings_in(status), checks=checks, decisions=decisions)
    if not (status["champion_figures"] or {}).get("history"):
        return life
    model = load_version(store, name, status["champion"]).model
    return replace(life, described={column: model.described(column) for column in model.needed})


class _Figure(NamedTuple):
    """A plot over time, with the colour and text of each entry of its legend."""

    title: str
    image: str
    legend: Sequence[tuple[str, str]]
    caption: str = ""


def write_life_page(location: str | Path, life: Life) -> str:
    """Write the page, and return it."""
    checks, served, timeline = life.checks, life.served, _Timeline(life)
    as_served, by_run = _served_figures(served) if served else {}, timeline.figures(checks)
    # What production really did says more than a run's check, where both have a figure.
    scored = [check for check in checks if check.score is not None]
    figures = as_served.get("score", [])
    figures += by_run["score"] if len(scored) > 1 or not figures else []
    for kind in ("cost", "recall", "rates"):
        figures += as_served.get(kind) or by_run.get(kind, [])
    shifted = [check for check in checks if check.shift is not None]
    return write_page(
        location,
        "life.html",
        life=life,
        figures=figures,
        sentences=served and served_sentences(served),
        tables=served and served_tables(served, _MOST_SERVED_ROWS),
        latest=scored[-1] if scored else None,
        score_name=_score_name,
        action_of=action_of,
        counts=Counter(decision["action"] for decision in life.decisions),
        overall=shifted and timeline.overall_shift(shifted),
        columns=[(*series[-1], timeline.column_shift(series)) for series in _column_series(checks)],
        groups=_grouped(life.decisions),
        degraded=_spells(checks, lambda check: check.degraded and check.champion),
        failures=_spells(checks, lambda check: check.error),
        notes=next((check.notes for check in reversed(checks) if not check.error), ()),
    )


def _score_name(check: Check) -> str:
    name = METRIC_NAMES.get(check.metric or "", check.metric or "score")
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


def _spells(checks: Sequence[Check], state: Callable[[Check], object]) -> list[list[Check]]:
    """Return each stretch of runs in a row that were in the same true ``state``, newest first."""
    return [list(runs) for found, runs in groupby(checks, state) if found][::-1]


def _served_figures(served: Json) -> dict[str, list[_Figure]]:
    """Plot production's answers by period, under the kinds of figure that two periods have."""
    periods = [entry for entry in served["periods"] if entry["period"] != "(empty)"]
    metric, chance = METRIC_NAMES[served["metric"]], (_GREY, "chance")
    kinds = {
        "score": (metric, {"chance": chance, "score": (SOURCE, "score, with its 90% interval")}),
        "recall": (
            "precision and recall",
            {"precision": (PURPLE, "precision"), "recall": (GREEN, "recall")},
        ),
        "rates": ("probabilities beside the labels", _RATES),
        "cost": (
            "cost per row",
            {"constant_cost": (_GREY, "the best single answer"), "cost": (SOURCE, "the model")},
        ),
    }
    figures = {}
    for kind, (title, lines) in kinds.items():
        series = {key: np.array([_with_ends(entry, key) for entry in periods]) for key in lines}
        known = {key: ys for key, ys in series.items() if len(ys) and np.isfinite(ys).sum(0)[0] > 1}
        if known:
            complete = np.array([entry["complete"] for entry in periods])
            axes = new_axes(*_SIZE)
            for key, values in known.items():
                _by_period(axes, values, lines[key][0], complete | (key == "flag_rate"))
            ticks = np.arange(0, len(periods), math.ceil(len(periods) / _MOST_PERIOD_TICKS))
            axes.set_xticks(ticks, [periods[at]["period"] for at in ticks])
            axes.set(xlim=(-0.5, len(periods) - 0.5), ylim=(0, None))
            if kind in ("recall", "rates"):
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            legend = [lines[key] for key in reversed(known)]
            caption = "" if complete.all() else "○ labels are still coming"
            figures[kind] = [_Figure(f"As served: {title}", address(axes), legend, caption)]
    return figures


def _with_ends(entry: Json, key: str) -> NDArray:
    """Return a period's figure and the ends of its interval, with NaN for what is not known."""
    found, ends = entry.get(key), entry.get(f"{key}_interval")
    if isinstance(found, dict):
        found, ends = found["value"], found
    return np.array([found, *((ends or {}).get(end) for end in ("low", "high"))], float)


def _by_period(axes: Axes, values: NDArray, colour: str, final: NDArray) -> None:
    """Draw a series with its intervals. A dot is hollow while late labels may still move it."""
    places, (value, low, high) = np.arange(len(values)), values.T
    if colour == _GREY:
        axes.plot(places, value, "--", color=colour)
        return
    axes.vlines(places, low, high, color=colour, alpha=0.25, linewidth=4)
    axes.plot(places, value, "-o", color=colour, markersize=4)
    axes.plot(places[~final], value[~final], "o", color=colour, markersize=5, mfc="white")


class _Timeline:
    """Draws plots that share one axis of time, with the decisions marked along the top."""

    def __init__(self, life: Life) -> None:
        self._decisions = life.decisions
        times = [check.time for check in life.checks]
        days = _days(times + [decision["time"] for decision in life.decisions])
        first, last = (days.min(), days.max()) if len(days) else (0.0, 0.0)
        margin = 0.02 * max(last - first, _MINUTE)
        self._span = (first - margin, last + margin)

    def figures(self, checks: Sequence[Check]) -> dict[str, list[_Figure]]:
        """Plot what the runs found of the champion, by the kind of figure."""
        by_score, by_class = defaultdict(list), defaultdict(list)
        for check in checks:
            if check.score is not None:
                by_score[_score_name(check)].append(check)
            if check.flag_rate is not None:
                by_class[check.positive].append(check)
        costed = [check for check in checks if check.cost is not None]
        return {
            "score": [self._scores(name, some) for name, some in by_score.items()],
            "rates": [self._rates(positive, some) for positive, some in by_class.items()],
            "cost": [self._costs(costed)] if costed else [],
        }

    def _scores(self, name: str, checks: Sequence[Check]) -> _Figure:
        """Plot the score with its interval, what the champion claimed, and chance."""
        axes = self._series(checks, {"chance": _GREY, "expected": TARGET, "score": SOURCE})
        legend = [(SOURCE, "score"), (TARGET, "when trained"), (_GREY, "chance")]
        days = _days(check.time for check in checks)
        low, high = _values(checks, "score_low"), _values(checks, "score_high")
        if len(checks) <= _MOST_DOTS:
            axes.vlines(days, low, high, color=SOURCE, alpha=0.25, linewidth=4, zorder=1.9)
        else:
            axes.fill_between(days, low, high, color=SOURCE, alpha=0.18, linewidth=0)
        score, degraded = _values(checks, "score"), [check.degraded for check in checks]
        axes.plot(days[degraded], score[degraded], "o", color=_RED, markersize=5)
        legend += [(_RED, "degraded")] * any(degraded)
        caption = _MARKS_IN_WORDS
        # A run that rolls back goes on to check the restored version. This marks the score
        # of the one that was sent back.
        for decision in self._decisions:
            figures = decision["evidence"] if decision["action"] == "rolled_back" else {}
            if "champion" in figures and figures.get("metric") == checks[0].metric:
                sent_back = np.array([figures["champion"]], dtype=float)
                axes.plot(_days([decision["time"]]), sent_back, "X", color=_RED, markersize=7)
                caption = f"{_MARKS_IN_WORDS}, ✖ failed probation"
        return _Figure(f"At each run: {name} on new labels", address(axes), legend, caption)

    def _rates(self, positive: str | None, checks: Sequence[Check]) -> _Figure:
        axes = self._series(checks, {key: colour for key, (colour, _) in _RATES.items()})
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        title = f"At each run: the rate of class {quoted(positive)}"
        return _Figure(title, address(axes), list(_RATES.values())[::-1])

    def _costs(self, checks: Sequence[Check]) -> _Figure:
        axes = self._series(checks, {"cost": SOURCE})
        axes.set_ylim(bottom=0)
        return _Figure("At each run: cost per row on new labels", address(axes), ())

    def overall_shift(self, checks: Sequence[Check]) -> str:
        axes = self._series(checks, {"shift": SOURCE}, size=(3.3, 1.6))
        axes.set(ylim=(-0.06, 1.06), yticks=(0, 0.5, 1))
        return address(axes)

    def column_shift(self, series: Sequence[tuple[Check, ColumnShift]]) -> str:
        """Plot one column's distance, coloured by its state."""
        axes = self._over_time(new_axes(3.3, 1.6))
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
        self, checks: Sequence[Check], colours: dict[str, str], size: tuple[float, float] = _SIZE
    ) -> Axes:
        """Start a plot with a line for each field in ``colours``."""
        axes = self._over_time(new_axes(*size))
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

    def _over_time(self, axes: Axes) -> Axes:
        locator = AutoDateLocator(UTC, minticks=2, maxticks=6)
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
