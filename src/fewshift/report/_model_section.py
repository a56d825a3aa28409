"""The part of the page that shows a training outcome."""

import base64
from dataclasses import dataclass

import numpy as np

from fewshift.metrics import Estimate, calibration_bins, chance_levels, confusion_counts
from fewshift.recipes import Stages
from fewshift.report import _model_plots, _plots
from fewshift.report._confusion import Confusion
from fewshift.report._decision_section import DecisionSection, decision_section
from fewshift.report._wording import METRIC_NAMES, class_name
from fewshift.training import Outcome
from fewshift.wording import counted


@dataclass(frozen=True)
class RecipeRow:
    """A line of the table of recipes. ``role`` is "model", "baseline" or "recipe"."""

    name: str
    role: str
    detail: str
    estimate: Estimate | None
    weight: float | None = None
    seconds: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class ModelSection:
    """``floor`` is the score at the left end of the recipes' interval bars.

    Each of ``scores`` is a name, the model's score and the chance level.
    """

    outcome: Outcome
    metric: str
    positive: str | None
    recipes: list[RecipeRow]
    floor: float
    scores: list[tuple[str, float, float]]
    decision: DecisionSection
    calibration: str
    confusion: Confusion
    learning_curve: str | None
    representations: list[tuple[str, str]]
    class_legend: list[tuple[str, str]]


def model_section(outcome: Outcome) -> ModelSection:
    classes, metric = outcome.model.classes, METRIC_NAMES[outcome.metric.name]
    names = [class_name(classes, code) for code in range(len(classes))]
    scored, curve = outcome.scored, outcome.learning_curve
    positive = outcome.metric.positive
    chance = chance_levels(scored.truth, scored.predictions, positive, scored.weights)
    recipes = _recipe_rows(outcome)
    lowest = min((c.estimate.low for c in recipes if c.estimate), default=0)
    return ModelSection(
        outcome=outcome,
        metric=metric,
        positive=None if positive is None else names[positive],
        recipes=recipes,
        floor=min(np.floor(lowest * 10) / 10, 0.9),
        scores=[(METRIC_NAMES[key], value, chance[key]) for key, value in outcome.metrics.items()],
        decision=decision_section(outcome, names, positive),
        calibration=_plots.calibration(
            calibration_bins(
                scored.truth, scored.predictions.probabilities, positive, scored.weights
            )
        ),
        confusion=Confusion.of(
            confusion_counts(scored.truth, scored.predictions.codes, len(names)), names
        ),
        learning_curve=_model_plots.learning_curve(curve.rows, curve.scores, metric)
        if curve
        else None,
        representations=[
            (view.name, _png_address(_model_plots.representation(view)))
            for view in outcome.representations
        ],
        class_legend=_class_legend(names),
    )


def _recipe_rows(outcome: Outcome) -> list[RecipeRow]:
    def known(estimate: Estimate | None) -> Estimate | None:
        return estimate if estimate and np.isfinite(estimate.value) else None

    recipes = [
        RecipeRow(
            recipe.name,
            "baseline" if recipe.name == outcome.baseline.name else "recipe",
            _in_words(recipe.stages),
            known(recipe.target if outcome.rests_on == "target" else recipe.source),
            recipe.weight,
            recipe.seconds,
            f"Failed: {recipe.error}"
            if recipe.error
            else recipe.skipped and f"Skipped: {recipe.skipped}",
        )
        for recipe in outcome.recipes
    ]
    recipes.sort(key=lambda recipe: -recipe.estimate.value if recipe.estimate else 1)
    detail = "the blend, with the cost of choosing it"
    return [RecipeRow("The new model", "model", detail, known(outcome.estimate)), *recipes]


def _in_words(stages: Stages) -> str:
    steps = [text for slot, text in vars(stages).items() if slot != "keep" and text != "none"]
    return " → ".join(steps) + (
        f" ({counted(int(stages.keep), 'column')})" if stages.keep.isdigit() else ""
    )


def _class_legend(names: list[str]) -> list[tuple[str, str]]:
    others = [(_plots.OTHER, "other classes")] if len(names) > len(_plots.CLASSES) else []
    return [*zip(_plots.CLASSES, names, strict=False), *others]


def _png_address(image: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(image).decode("ascii")
