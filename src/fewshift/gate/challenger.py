"""A new model as the gate sees it, and its answers paired with the champion's."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.results import ShiftDiagnosis
from fewshift.evaluation.metrics import Predictions
from fewshift.evaluation.scores import Estimate
from fewshift.gate.evidence import Survey
from fewshift.gate.memory import Claims, Contender
from fewshift.gate.outages import columns_in_runs
from fewshift.gate.paired import Evidence
from fewshift.training.outcome import Outcome


def contender(
    outcome: Outcome, survey: Survey, diagnosis: ShiftDiagnosis | None, previous: Contender | None
) -> Contender:
    """Return a new model with all that later gates must know about it."""
    model, metric = outcome.model, outcome.metric
    claims = Claims(
        metric.name,
        None if metric.positive is None else model.classes[metric.positive],
        outcome.estimate,
        outcome.source_estimate.value,
        tuple(f.name for f in diagnosis.features if f.state == "broken") if diagnosis else (),
        outcome.chance,
        columns_in_runs(model, survey),
    )
    return Contender(model, survey.remember(model, previous), claims)


def against_constants(outcome: Outcome) -> list[tuple[Estimate, float]]:
    """Pair the headline, and the source's score if that is another, with a constant's score."""
    on_source = [(outcome.source_estimate, outcome.source_chance)]
    return [
        (outcome.estimate, outcome.chance),
        *(on_source if outcome.rests_on == "target" else []),
    ]


def gather(survey: Survey, champion: Contender, outcome: Outcome) -> Evidence:
    """Pair the champion's answers with the challenger's cross-fitted ones, on the evidence rows.

    Source rows are left out where they would wrong a champion that was adapted to other rows.
    """
    masks, ours = survey.evidence_rows(champion), []
    rows: dict[int, NDArray] = {}
    for side, fitted in enumerate((outcome.cross_fitted.source, outcome.cross_fitted.target)):
        if fitted is None or not (kept := masks[side][fitted.rows]).any():
            continue
        if side == 1 or survey.speak_for_production(champion, fitted.rows[kept]):
            rows[side] = fitted.rows[kept]
            ours.append(fitted.predictions.take(kept))
    if not rows:
        nothing = Predictions(np.empty(0, np.intp), np.empty((0, 0)))
        return Evidence(nothing.codes, nothing, nothing)
    return replace(survey.examine(champion, rows), challenger=padded(Predictions.joined(ours)))


def padded(answers: Predictions) -> Predictions:
    """Add the column for classes that only another model has."""
    return replace(answers, probabilities=np.pad(answers.probabilities, ((0, 0), (0, 1))))
