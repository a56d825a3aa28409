"""A run's report: the verdict beside the scores and the columns that moved, and the rest folded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.drift.features import FeatureShift
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import calibration
from fewshift.findings import counted, listed, quoted
from fewshift.gate.rules import DOUBTED
from fewshift.gate.version import TrainingRecord
from fewshift.jobs.job import Job
from fewshift.model.model import Model
from fewshift.report import plots
from fewshift.report.pages import Confusion, write_page
from fewshift.report.shift import Shift
from fewshift.report.text import METRIC_NAMES, Json
from fewshift.training.outcome import Outcome

# These keep the page of a wide table, or of many classes, small.
_MOST_LISTED, _MOST_NAMED, _MOST_CLASSES = 200, 12, 12
# As many columns as fit on the first screen, below the scores.
_MOST_LEADING = 5
# The columns that matter are the most important ones, which between them have this share, and
# any other that has this much alone.
_TOGETHER, _ALONE = 0.8, 0.05


def write_run_page(
    location: str | Path,
    summary: Json,
    job: Job,
    origins: Mapping[str, str],
    shift: Shift | None,
    subject: Outcome | Model | None,
    champion: TrainingRecord | None = None,
) -> str:
    """Write a run's report, and return it.

    ``subject`` is the run's training or, without one, the champion. ``origins`` has the place of
    each table, by its role. ``champion`` is what the run's champion claimed when it was trained.
    """
    outcome = subject if isinstance(subject, Outcome) else None
    model = subject.model if isinstance(subject, Outcome) else subject
    return write_page(
        location,
        "run.html",
        summary=summary,
        job=job,
        outcome=outcome,
        scores=outcome and _scores(outcome),
        comparison=_comparison(summary, champion),
        reliance=model and _reliance(model, shift.diagnosis if shift else None, summary),
        shift=shift,
        facts={"Run": summary["run_id"]} | {role.title(): at for role, at in origins.items()},
    )


class _Score(NamedTuple):
    name: str
    kind: str
    value: float
    low: float
    high: float


class _Group(NamedTuple):
    """Scores on the same rows, which alone can be compared."""

    title: str
    chance: float | None
    scores: list[_Score]


def _comparison(summary: Json, champion: TrainingRecord | None) -> dict[str, Any] | None:
    """Return the groups of scores for the first screen, and the ends of their one axis."""
    if not (groups := [group for group in _groups(summary, champion) if group.scores]):
        return None
    drawn = [end for group in groups for score in group.scores for end in score[2:]]
    drawn += [group.chance for group in groups if group.chance is not None]
    ends = np.floor(20 * min(drawn) - 0.2) / 20, np.ceil(20 * max(drawn) + 0.2) / 20
    return {"groups": groups, "ends": np.clip(ends, 0, 1)}


def _groups(summary: Json, champion: TrainingRecord | None) -> Iterator[_Group]:
    gate, own, health = summary["evidence"], summary["score"], summary["health"]
    new = f"Version {summary['version']}, new"
    old = f"Version {health['version']}, champion" if health else "The champion"
    if health and health["version"] != summary["champion"]:
        old = f"Version {health['version']}, replaced"
    paired = [*_score(old, "champion", gate), *_score("The incumbent", "incumbent", gate)]
    doubt = ", with labels in doubt" if gate.get("failed_check") == DOUBTED else ""
    if doubt:  # the champion's score on them says nothing of it
        paired = []
    if own:
        scores = [*_score(new, "challenger", own, "value")]
        if paired and (gate["rows"], gate["challenger"]) == (own["rows"], own["value"]):
            scores, paired, champion = [*scores, *paired], [], None
        scores += _score(f"Baseline: {own.get('baseline_name')}", "baseline", own)
        rows = counted(own["rows"], f"{own['rests_on']} row")
        rows = f"the latest {rows}" if own["forecast"] else f"{rows}, out of fold"
        yield _Group(f"{METRIC_NAMES[own['metric']]} on {rows}{doubt}", own["chance"], scores)
    if paired:
        title = f"{METRIC_NAMES[gate['metric']]} on the gate's {counted(gate['rows'], 'row')}"
        yield _Group(title, gate["chance"], [*_score(new, "challenger", gate), *paired])
    elif champion:
        name = METRIC_NAMES[champion.metric]
        if now := health and health["score"]:
            title = f"{name} on {counted(now['rows'], 'new label')}"
            yield _Group(title, health["chance"], _score(old, "champion", now, "value"))
        if not (now and own):
            then = _score(old, "champion", vars(champion.estimate), "value")
            yield _Group(f"{name} when it was trained, on other rows", champion.chance, then)


def _score(name: str, kind: str, figures: Json, key: str | None = None) -> list[_Score]:
    """Read a score and its interval, under the key ``kind`` or ``value``, if the figures have it."""
    value, start = figures.get(key or kind), "" if key else f"{kind}_"
    if value is None or np.isnan(value):
        return []
    ends = np.array([figures.get(f"{start}{end}") for end in ("low", "high")], float)
    return [_Score(name, kind, value, *np.nan_to_num(ends, nan=value))]


def _scores(outcome: Outcome) -> dict[str, Any]:
    """Work out what the page shows of a training. ``floor`` is the left end of the intervals' axis."""
    answers, curve, positive = outcome.scored, outcome.learning_curve, outcome.metric.positive
    names, metric = list(map(str, outcome.model.classes)), METRIC_NAMES[outcome.metric.name]
    estimates = {recipe.name: recipe.estimate for recipe in outcome.recipes if recipe.estimate}
    values = {name: np.nan_to_num(estimate.value) for name, estimate in estimates.items()}
    lows = [estimate.low for estimate in (outcome.measured, *estimates.values())]
    pictures = ((view.name, plots.representation(view)) for view in outcome.representations)
    return {
        "positive": None if positive is None else names[positive],
        "recipes": sorted(outcome.recipes, key=lambda recipe: -values.get(recipe.name, -1)),
        "floor": np.floor(10 * np.nanmin([*lows, 0.9])) / 10,
        "chance": {name: Metric(name, positive).chance(answers) for name in outcome.metrics},
        "thresholds": plots.thresholds(answers, positive, outcome.model.costs, names),
        "calibration": plots.calibration(calibration(answers, positive)),
        "confusion": Confusion.of(answers.confusion, names),
        "learning_curve": curve and plots.learning_curve(curve.rows, curve.scores, metric),
        "representations": {name: plots.data_address(png) for name, png in pictures},
        "class_legend": plots.class_legend(names),
    }


@dataclass(frozen=True)
class _Column:
    """A column's share of the importance, and its diagnosis if there is one."""

    name: str
    title: str
    importance: float
    matters: bool
    shift: FeatureShift | None
    undone: bool

    @property
    def shifted(self) -> bool:
        return self.shift is not None and self.shift.state != "stable"


def _reliance(model: Model, diagnosis: ShiftDiagnosis | None, summary: Json) -> dict[str, Any]:
    """Set what a model relies on against the shift. ``count`` columns have any effect."""
    shifts = {feature.name: feature for feature in diagnosis.features} if diagnosis else {}
    undone = {name for change in summary.get("undone", ()) for name in change["columns"]}
    columns, before = [], 0.0
    for at in np.argsort(-model.importances, kind="stable"):
        name, share = model.schema.names[at], model.importances[at]
        matters = share >= _ALONE or (share > 0 and before < _TOGETHER)
        columns.append(
            _Column(name, model.described(name), share, matters, shifts.get(name), name in undone)
        )
        before += share
    used = [column for column in columns if column.importance > 0]
    shifted = [column for column in columns if column.shifted]
    minor = {
        "of little importance": [c.name for c in shifted if c.importance > 0 and not c.matters],
        "not used": [c.name for c in shifted if not c.importance],
    }
    footnotes = [
        f"Shifted, but {why}: {listed(names, _MOST_NAMED)}."
        for why, names in minor.items()
        if names
    ]
    footnotes += [
        f"In {quoted(model.schema.feature_names[use.feature])}, the words that speak most for "
        f"{quoted(label)} are {listed(words, len(words))}."
        for use in model.word_uses
        for label, words in zip(model.classes[:_MOST_CLASSES], use.words, strict=False)
        if words
    ]
    leading = [*shifted, *(column for column in used if not column.shifted)][:_MOST_LEADING]
    headline = "No column has moved" if diagnosis else "What the model relies on most"
    if shifted:
        share = sum(column.importance for column in shifted)
        headline = (
            f"{counted(len(shifted), 'column')} moved or broke, with {share:.0%} of the importance"
        )
    return {
        "columns": used[:_MOST_LISTED],
        "count": len(used),
        "widest": used[0].importance if used else 1,
        "leading": leading,
        "headline": headline,
        "footnotes": footnotes,
    }
