"""Putting the sections of a report together."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.results import FeatureShift, ShiftDiagnosis
from fewshift.evaluation.metrics import chance_levels
from fewshift.evaluation.scores import calibration_bins, confusion_counts
from fewshift.findings import listed, quoted
from fewshift.model.model import Model
from fewshift.report.pages import METRIC_NAMES, Confusion, gist, write_page
from fewshift.report.plots import (
    CLASSES,
    OTHER,
    Plot,
    calibration,
    class_colour,
    cost_by_rate,
    learning_curve,
    precision_recall,
    representation,
    unit_square,
    with_lines,
)
from fewshift.report.plots import CLASSES as plots_CLASSES
from fewshift.report.plots import OTHER as plots_OTHER
from fewshift.report.plots import representation as plots_representation
from fewshift.report.shift_section import shift_section, shift_verdict
from fewshift.training.outcome import Outcome, OutOfFold

# --- What a report is made from.


@dataclass(frozen=True)
class ReportContent:
    """A diagnosis, a training outcome, or both, under a verdict in plain words.

    Without a ``headline`` the diagnosis gives the verdict. ``findings`` are labelled sentences, and
    with them the sections fold away. ``steps`` are commands with their purposes, ``links`` texts
    with their addresses, and ``facts`` labelled values such as the run's id. ``segments`` are a
    summary's, scored by ``metric`` for the class ``positive``.

    ``source`` and ``target`` are the diagnosed matrices, for the plots of single features.
    ``classes`` names the class codes, and is the outcome's by default. Without an outcome, the page
    shows what the ``champion`` relies on. Notes that are among ``earlier_notes``, whatever their
    counts, are folded. All text is shown as it is, except that a `quoted` part is set as code.
    """

    title: str
    headline: str = ""
    tone: Literal["good", "neutral", "warning"] = "neutral"
    alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()
    diagnosis: "ShiftDiagnosis | None" = None
    source: Any = None
    target: Any = None
    classes: tuple[Any, ...] = ()
    outcome: "Outcome | None" = None
    champion: "Model | None" = None
    earlier_notes: tuple[str, ...] = ()
    cautions: Sequence[str] = ()
    findings: Sequence[tuple[str, str]] = ()
    steps: Sequence[tuple[str, str]] = ()
    links: Sequence[tuple[str, str]] = ()
    segments: Sequence[dict[str, Any]] = ()
    metric: str = "balanced_accuracy"
    positive: Any = None


# --- The part of the page that shows the trade-off between mistakes, and the decision taken in it.


# More curves or points than these make the page larger and show nothing new.
_MOST_CURVES, _POINTS = 40, 250


@dataclass(frozen=True)
class _TradeOff:
    """What flagging one class gives at each threshold, and with the model's own decisions."""

    code: int
    rate: float
    flagged: NDArray
    hits: NDArray
    chosen_flagged: float
    chosen_hits: float

    @classmethod
    def of(cls, scored: OutOfFold, code: int) -> "_TradeOff":
        mass, member = scored.weights / scored.weights.sum(), scored.truth == code
        level = np.unique(-scored.predictions.probabilities[:, code], return_inverse=True)[1]
        flagged, hits = (np.bincount(level, part).cumsum() for part in (mass, mass * member))
        called, some = scored.predictions.codes == code, flagged > 0
        return cls(
            code, mass @ member, flagged[some], hits[some], mass @ called, mass @ (called & member)
        )

    @property
    def area(self) -> float:
        return np.diff(self.hits, prepend=0) @ (self.hits / self.flagged) / self.rate

    @property
    def points(self) -> tuple[NDArray, NDArray]:
        """Few enough thresholds to draw, closest where few rows are flagged."""
        kept = np.unique((np.linspace(0, 1, _POINTS) ** 2 * (len(self.hits) - 1)).astype(int))
        return self.flagged[kept], self.hits[kept]


def threshold_plots(outcome: Outcome, names: list[str]) -> list[Plot]:
    """Plot precision against recall, and for one class both, or the cost, against the flag rate."""
    scored, positive = outcome.scored, outcome.metric.positive
    present = np.flatnonzero(np.bincount(scored.truth, scored.weights)).tolist()
    if not (curves := [_TradeOff.of(scored, code) for code in present if positive in (None, code)]):
        return []
    by_rate = [] if positive is None else [_by_rate(curves[0], outcome.model.costs)]
    return [_precision_recall(curves, names), *by_rate]


def _precision_recall(curves: list[_TradeOff], names: list[str]) -> Plot:
    """Draw one curve for the positive class, or one for each class, the weakest in colour."""
    lines, dots, legend = [], [], []
    for place, curve in enumerate(sorted(curves, key=lambda c: c.area)[:_MOST_CURVES]):
        colour, (flagged, hits) = class_colour(place), curve.points
        lines.append((hits / curve.rate, hits / flagged, colour))
        if colour != OTHER:
            legend.append((colour, f"{names[curve.code]} (area {curve.area:.2f})"))
            if curve.chosen_flagged:
                hit = curve.chosen_hits
                dots.append((hit / curve.rate, hit / curve.chosen_flagged, colour))
    chance = curves[0].rate if len(curves) == 1 else None
    if chance is not None:
        legend.append((OTHER, f"chance ({chance:.2f})"))
    elif len(curves) > len(legend):
        legend.append((OTHER, "stronger classes"))
    return Plot(precision_recall(lines, dots, chance), tuple(legend))


def _by_rate(curve: _TradeOff, costs: NDArray | None) -> Plot:
    flagged, hits = curve.points
    if costs is not None and len(costs) == 2:
        prices = costs[::-1, ::-1] if curve.code == 0 else costs

        def cost(flagged: NDArray | float, hits: NDArray | float) -> NDArray:
            missed, alarms = curve.rate - hits, flagged - hits
            cells = np.array([[1 - curve.rate - alarms, alarms], [missed, hits]])
            return np.tensordot(prices, cells, 2)

        flagged, hits = np.append(0, flagged), np.append(0, hits)
        dot = curve.chosen_flagged, cost(curve.chosen_flagged, curve.chosen_hits), CLASSES[0]
        image = cost_by_rate((flagged, cost(flagged, hits), CLASSES[0]), dot)
        return Plot(image, ((CLASSES[0], "cost per row"),))
    legend = (CLASSES[2], "recall"), (CLASSES[3], "precision")
    lines = [(flagged, hits / curve.rate, CLASSES[2]), (flagged, hits / flagged, CLASSES[3])]
    at, hit = curve.chosen_flagged, curve.chosen_hits
    dots = [(at, hit / curve.rate, CLASSES[2]), *([(at, hit / at, CLASSES[3])] if at else [])]
    return Plot(with_lines(unit_square("rows flagged", "share"), lines, dots), legend)


# --- The part of the page that shows a training outcome.


def model_section(outcome: Outcome) -> dict[str, Any]:
    """Work out what the templates cannot. ``floor`` is the left end of the recipes' interval bars."""
    scored, curve, positive = outcome.scored, outcome.learning_curve, outcome.metric.positive
    names, metric = (
        [str(label) for label in outcome.model.classes],
        METRIC_NAMES[outcome.metric.name],
    )
    truth, answers, weights = scored.truth, scored.predictions, scored.weights
    scores = {r.name: r.estimate.value for r in outcome.recipes if r.estimate}
    ends = [
        found.low for found in (outcome.estimate, *(r.estimate for r in outcome.recipes)) if found
    ]
    others = [(plots_OTHER, "other classes")] * (len(names) > len(plots_CLASSES))
    return {
        "outcome": outcome,
        "metric": metric,
        "positive": None if positive is None else names[positive],
        "recipes": sorted(outcome.recipes, key=lambda r: -np.nan_to_num(scores.get(r.name, -1))),
        "floor": np.floor(10 * np.nanmin([*ends, 0.9])) / 10,
        "chance": chance_levels(truth, answers, positive, weights),
        "thresholds": threshold_plots(outcome, names),
        "calibration": calibration(
            calibration_bins(truth, answers.probabilities, positive, weights)
        ),
        "confusion": Confusion.of(confusion_counts(truth, answers.codes, len(names)), names),
        "learning_curve": curve and learning_curve(curve.rows, curve.scores, metric),
        "representations": [
            (view.name, base64.b64encode(plots_representation(view)).decode())
            for view in outcome.representations
        ],
        "class_legend": [*zip(plots_CLASSES, names, strict=False), *others],
    }


# --- The part of the page that shows what a model relies on, and sets that against the shift.


_MOST_LISTED, _MOST_CLASSES = 200, 12  # the page of a wide table, or of many classes, stays small
# The columns that matter are the most important ones, which between them have this share, and
# any other that has this much alone.
_TOGETHER, _ALONE = 0.8, 0.05


@dataclass(frozen=True)
class ColumnRow:
    """A column's share of the importance, and its diagnosis if there is one."""

    name: str
    importance: float
    matters: bool
    shift: FeatureShift | None

    @property
    def shifted(self) -> bool:
        return self.shift is not None and self.shift.state != "stable"


@dataclass(frozen=True)
class RelianceSection:
    """``rows`` are the most important columns, in order, of ``count`` that have any effect."""

    rows: list[ColumnRow]
    count: int
    headline: str
    alarming: bool
    footnotes: list[str]


def reliance_section(model: Model, diagnosis: ShiftDiagnosis | None) -> RelianceSection:
    shifts = {feature.name: feature for feature in diagnosis.features} if diagnosis else {}
    order = np.argsort(-model.importances, kind="stable")
    shares = model.importances[order]
    rows = [
        ColumnRow(
            name, share, share >= _ALONE or (share > 0 and before < _TOGETHER), shifts.get(name)
        )
        for name, share, before in zip(
            (model.schema.names[i] for i in order), shares, shares.cumsum() - shares, strict=True
        )
    ]
    used = [row for row in rows if row.importance > 0]
    alarming = [row for row in rows if row.matters and row.shifted]
    minor = [row for row in rows if row.shifted and not row.matters]
    groups = {
        "of little importance": [row.name for row in minor if row.importance > 0],
        "not used": [row.name for row in minor if not row.importance],
    }
    footnotes = [
        f"Shifted, but {why}: {listed(names, 12)}." for why, names in groups.items() if names
    ]
    footnotes += [
        f"In {quoted(model.schema.feature_names[use.feature])}, the words that speak most for "
        f"{quoted(label)} are {listed(words, len(words))}."
        for use in model.word_uses
        for label, words in zip(model.classes[:_MOST_CLASSES], use.words, strict=False)
        if words
    ]
    headline = _headline(used, alarming, minor)
    return RelianceSection(used[:_MOST_LISTED], len(used), headline, bool(alarming), footnotes)


def _headline(used: list[ColumnRow], alarming: list[ColumnRow], minor: list[ColumnRow]) -> str:
    if not used:
        return "No column changes the model's answer."
    if not alarming:
        leading = listed([row.name for row in used if row.matters][:3])
        calm = " No column that matters has shifted." if minor else ""
        return f"The model relies most on {leading}.{calm}"
    first, others = alarming[0], alarming[1:]
    assert first.shift is not None
    verb = "is broken" if first.shift.state == "broken" else "moved"
    headline = (
        f"{quoted(first.name)} has {first.importance:.0%} of the model's importance, and it "
        f"{verb}. {first.shift.evidence}"
    )
    if others:
        headline += (
            f" Also shifted, with {sum(row.importance for row in others):.0%} of the importance: "
            f"{listed(r.name for r in others)}."
        )
    return headline


# --- Putting the sections of a report together.


def write_report_page(location: str | Path, content: ReportContent) -> None:
    """Work out the sections that the content allows, and write them."""
    outcome, diagnosis = content.outcome, content.diagnosis
    classes = content.classes or (outcome.model.classes if outcome else ())
    headline, tone = content.headline, content.tone
    shift, model, shift_headline = None, None, ""
    details: tuple[str, ...] = ()
    if outcome:
        model = model_section(outcome)
    if diagnosis:
        shift = shift_section(diagnosis, content.source, content.target, classes)
        shift_headline, details = shift_verdict(diagnosis, classes)
        if not headline:
            headline, tone = shift_headline, "warning" if diagnosis.shifted else "good"
    relying = outcome.model if outcome else content.champion
    reliance = relying and reliance_section(relying, diagnosis)
    cautions = [*content.cautions, *([reliance.headline] if reliance and reliance.alarming else [])]
    notes = [note for note in content.notes if note not in cautions]
    earlier = set(map(gist, content.earlier_notes))
    write_page(
        location,
        "page.html",
        content=content,
        headline=headline or content.title,
        tone=tone,
        cautions=cautions,
        metric_names=METRIC_NAMES,
        shift_headline=shift_headline,
        shift_sentences=details,
        notes=[note for note in notes if gist(note) not in earlier],
        repeated_notes=[note for note in notes if gist(note) in earlier],
        reliance=reliance,
        shift=shift,
        model=model,
    )


def write_report(path: str | Path, content: ReportContent) -> Path:
    """Write one HTML page that needs no script, network or other file. Safe to call in threads."""
    write_report_page(path, content)
    return Path(path)


def representation_pictures(outcome: Outcome) -> dict[str, bytes]:
    """Draw each learned representation as a PNG, by its name."""
    return {view.name: representation(view) for view in outcome.representations}
