"""The sections of the page of a model's life."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from fewshift.report._frame import write_page
from fewshift.report._life_plots import Timeline
from fewshift.report._served_section import served_section
from fewshift.report._wording import METRIC_NAMES, gist
from fewshift.report.brief import action_of
from fewshift.report.life import Check, ColumnShift, Life
from fewshift.wording import quoted

_MOST_COLUMNS = 9  # three lines of three plots


@dataclass(frozen=True)
class _Folded:
    """The latest wording of a message, and the times of the runs that gave it."""

    text: str
    times: list[str]


def write_life_page(location: str | Path, life: Life) -> str:
    """Write the page, and return it."""
    checks, timeline = life.checks, Timeline(life)
    scored = [check for check in checks if check.score is not None]
    rated = [check for check in checks if check.flag_rate is not None]
    costed = [check for check in checks if check.cost is not None]
    shifted = [check for check in checks if check.shift is not None]
    by_metric, by_class = defaultdict(list), defaultdict(list)
    for check in scored:
        by_metric[_metric_name(check)].append(check)
    for check in rated:
        by_class[check.positive].append(check)
    return write_page(
        location,
        "life.html",
        life=life,
        served=life.served and served_section(life.served),
        latest=scored[-1] if scored else None,
        metric_name=_metric_name,
        counts=Counter(decision["action"] for decision in life.decisions),
        action_of=action_of,
        scores=[
            (name, timeline.scores(some, name.partition(" for ")[0]))
            for name, some in by_metric.items()
        ],
        rates=[(positive, timeline.rates(some)) for positive, some in by_class.items()],
        costs=timeline.costs(costed) if costed else None,
        overall=timeline.overall_shift(shifted) if shifted else None,
        columns=[
            (series[-1][0], series[-1][1], timeline.column_shift(series))
            for series in _columns_that_matter(checks)
        ],
        groups=_grouped(life.decisions),
        degraded=_folded(
            [(c.time, f"Version {c.champion}: {c.health}") for c in checks if c.degraded]
        ),
        failures=_folded([(check.time, check.error) for check in checks if check.error]),
        notes=_folded([(check.time, note) for check in checks for note in check.notes]),
    )


def _metric_name(check: Check) -> str:
    name = METRIC_NAMES.get(check.metric or "", check.metric or "score")
    return name if check.positive is None else f"{name} for class {quoted(check.positive)}"


def _columns_that_matter(checks: Sequence[Check]) -> list[list[tuple[Check, ColumnShift]]]:
    """Collect the series of the columns that the latest diagnosis put first."""
    latest = next((check.columns for check in reversed(checks) if check.columns), ())
    return [
        [(check, seen) for check in checks for seen in check.columns if seen.name == column.name]
        for column in latest[:_MOST_COLUMNS]
    ]


def _grouped(decisions: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Order the decisions newest first, with holds in a row as one group."""
    groups: list[list[dict[str, Any]]] = []
    for held, run in groupby(reversed(decisions), lambda decision: decision["action"] == "held"):
        alike = list(run)
        groups += [alike] if held else [[decision] for decision in alike]
    return groups


def _folded(messages: Sequence[tuple[str, str]]) -> list[_Folded]:
    """Merge the messages that differ only in their figures. The most recent comes first."""
    folded: dict[str, _Folded] = {}
    for time, text in messages:
        earlier = folded.pop(gist(text), _Folded(text, []))
        folded[gist(text)] = _Folded(text, [*earlier.times, time])
    return list(reversed(folded.values()))
