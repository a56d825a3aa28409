"""A run's report: the verdict, and folded below it the scores, the columns, the shift and the notes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.drift.features import FeatureShift
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import calibration
from fewshift.findings import listed, quoted
from fewshift.jobs.job import Job
from fewshift.model.model import Model
from fewshift.report import plots
from fewshift.report.pages import Confusion, write_page
from fewshift.report.shift import Shift
from fewshift.report.text import METRIC_NAMES, Json
from fewshift.training.outcome import Outcome

# These keep the page of a wide table, or of many classes, small.
_MOST_LISTED, _MOST_NAMED, _MOST_CLASSES = 200, 12, 12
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
) -> str:
    """Write a run's report, and return it.

    ``subject`` is the run's training or, without one, the champion. ``origins`` has the place of
    each table, by its role.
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
        reliance=model and _reliance(model, shift.diagnosis if shift else None),
        shift=shift,
        facts={"Run": summary["run_id"]} | {role.title(): at for role, at in origins.items()},
    )


def _scores(outcome: Outcome) -> dict[str, Any]:
    """Work out what the page shows of a training. ``floor`` is the left end of the intervals' axis."""
    answers, curve, positive = outcome.scored, outcome.learning_curve, outcome.metric.positive
    names, metric = list(map(str, outcome.model.classes)), METRIC_NAMES[outcome.metric.name]
    estimates = {recipe.name: recipe.estimate for recipe in outcome.recipes if recipe.estimate}
    values = {name: np.nan_to_num(estimate.value) for name, estimate in estimates.items()}
    lows = [estimate.low for estimate in (outcome.estimate, *estimates.values())]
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
    importance: float
    matters: bool
    shift: FeatureShift | None

    @property
    def shifted(self) -> bool:
        return self.shift is not None and self.shift.state != "stable"


def _reliance(model: Model, diagnosis: ShiftDiagnosis | None) -> dict[str, Any]:
    """Set what a model relies on against the shift. ``count`` columns have any effect."""
    shifts = {feature.name: feature for feature in diagnosis.features} if diagnosis else {}
    columns, before = [], 0.0
    for at in np.argsort(-model.importances, kind="stable"):
        name, share = model.schema.names[at], model.importances[at]
        matters = share >= _ALONE or (share > 0 and before < _TOGETHER)
        columns.append(_Column(name, share, matters, shifts.get(name)))
        before += share
    used = [column for column in columns if column.importance > 0]
    shifted = [column for column in columns if column.shifted]
    alarming = [column for column in shifted if column.matters]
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
    if alarming:
        headline = _shifted_sentence(*alarming)
    elif used:
        headline = f"The model relies most on {listed([c.name for c in used if c.matters][:3])}."
        headline += " No column that matters has shifted." if shifted else ""
    else:
        headline = "No column changes the model's answer."
    return {
        "columns": used[:_MOST_LISTED],
        "count": len(used),
        "headline": headline,
        "alarming": bool(alarming),
        "footnotes": footnotes,
    }


def _shifted_sentence(first: _Column, *others: _Column) -> str:
    assert first.shift is not None
    verb = "is broken" if first.shift.state == "broken" else "moved"
    text = (
        f"{quoted(first.name)} has {first.importance:.0%} of the model's importance, and it "
        f"{verb}. {first.shift.evidence}"
    )
    if others:
        share, names = sum(c.importance for c in others), listed(c.name for c in others)
        text += f" Also shifted, with {share:.0%} of the importance: {names}."
    return text
