"""The part of the page that shows a training outcome."""

import base64
from typing import Any

import numpy as np

from fewshift.metrics import calibration_bins, chance_levels, confusion_counts
from fewshift.report import _model_plots, _plots
from fewshift.report._confusion import Confusion
from fewshift.report._decision_section import threshold_plots
from fewshift.report._wording import METRIC_NAMES
from fewshift.training import Outcome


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
    others = [(_plots.OTHER, "other classes")] * (len(names) > len(_plots.CLASSES))
    return {
        "outcome": outcome,
        "metric": metric,
        "positive": None if positive is None else names[positive],
        "recipes": sorted(outcome.recipes, key=lambda r: -np.nan_to_num(scores.get(r.name, -1))),
        "floor": np.floor(10 * np.nanmin([*ends, 0.9])) / 10,
        "chance": chance_levels(truth, answers, positive, weights),
        "thresholds": threshold_plots(outcome, names),
        "calibration": _plots.calibration(
            calibration_bins(truth, answers.probabilities, positive, weights)
        ),
        "confusion": Confusion.of(confusion_counts(truth, answers.codes, len(names)), names),
        "learning_curve": curve and _model_plots.learning_curve(curve.rows, curve.scores, metric),
        "representations": [
            (view.name, base64.b64encode(_model_plots.representation(view)).decode())
            for view in outcome.representations
        ],
        "class_legend": [*zip(_plots.CLASSES, names, strict=False), *others],
    }
