"""The whole gate in one function: tonight's tables and two models in, a verdict out."""

import numpy as np

from fewshift.errors import InputError
from fewshift.gate._decision import LabelFree, Policy, Verdict, judge, judge_first
from fewshift.gate._evidence import Survey, gather
from fewshift.gate._memory import Contender
from fewshift.metrics import Estimate, Predictions
from fewshift.selection import Evidence, Outcome


def decide(
    tonight: Survey,
    outcome: Outcome,
    champion: Contender | None,
    policy: Policy,
    *,
    looks: int,
    shifted: bool,
) -> Verdict:
    """``looks`` counts the earlier tests against this champion."""
    if champion is None:
        return judge_first(outcome.metric, _against_constants(outcome))
    try:
        evidence = gather(tonight, champion, outcome)
    except InputError as error:
        reason = f"The champion cannot score the new rows, so there is no comparison. {error}"
        return Verdict(False, reason, {"champion_unusable": True})
    comparable = champion.claims.metric == outcome.metric.name
    stored = champion.claims.source_score if comparable else np.nan
    label_free = LabelFree(shifted, stored, outcome.source_estimate.value)
    return judge(evidence, outcome.metric, policy, looks, label_free)


def _against_constants(outcome: Outcome) -> list[tuple[Estimate, float]]:
    pairs = [(outcome.source_estimate, outcome.constant.value)]
    if outcome.rests_on == "target" and outcome.cross_fitted.target is not None:
        pairs.insert(0, (outcome.estimate, _best_constant(outcome, outcome.cross_fitted.target)))
    return pairs


def _best_constant(outcome: Outcome, rows: Evidence) -> float:
    certain = np.eye(len(outcome.model.classes))
    always = (np.full(len(rows.truth), code) for code in np.unique(rows.truth))
    return max(
        outcome.metric.score(rows.truth, Predictions(codes, certain[codes]), rows.weights)
        for codes in always
    )
