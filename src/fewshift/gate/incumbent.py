"""A model that fewshift did not make, set beside one that it did, on labelled target rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.gate.challenger import padded
from fewshift.gate.evidence import Survey, codes_among
from fewshift.gate.measures import Yardstick
from fewshift.gate.memory import Contender
from fewshift.gate.paired import Evidence, metric_margin
from fewshift.gate.policy import FEWEST_ROWS, Policy, Verdict, held
from fewshift.gate.rules import judge_proven
from fewshift.model.decision import AnsweredRows, DecisionRule, fit_decision
from fewshift.model.model import Model
from fewshift.tables.labels import match_labels
from fewshift.training.outcome import Outcome

# --- Giving a foreign model's probabilities the job's decision, chosen as fairly as our own.


_FOLDS = 5
# Penalties, in rows' log loss, that keep the temperature and the bias as they are when labels are few.
_ON_TEMPERATURE, _ON_BIAS = 2.0, 0.25
# Trees give probabilities of 0 and 1, which no temperature could soften.
_FLOOR = 1e-6


def decided_like(
    model: Model, classes: Sequence[Any], answers: Predictions, truth: NDArray, weights: NDArray
) -> Predictions:
    """Decide each row as ``model`` would, from probabilities that were calibrated without its fold.

    ``answers`` and ``truth`` are in the codes of ``classes``, with one more for any other class. The
    probabilities come back as they were, so a ranking's score does not change.
    """
    codes = codes_among(model.classes, classes)
    logs = np.log(answers.probabilities[:, codes] + _FLOOR)
    own = match_labels(classes, model.classes)[truth]
    folds = np.argsort(np.argsort(truth, kind="stable")) % _FOLDS
    rule, decided = DecisionRule.of(model.decision), answers.codes.copy()
    for fold in np.unique(folds):
        rest = (folds != fold) & (own >= 0)
        chances = _calibrated(logs, rest, own[rest], weights[rest] / weights.mean())
        rows = AnsweredRows(chances[rest], own[rest], weights[rest])
        blend = fit_decision(rule, model.blend, model.classes, model.positive, rows)
        decided[folds == fold] = codes[blend.decide(chances[folds == fold]).codes]
    return replace(answers, codes=decided)


def _calibrated(logs: NDArray, rows: NDArray, truth: NDArray, weights: NDArray) -> NDArray:
    """Fit a temperature and a bias for each class on some rows, and apply them to all."""

    def scores(given: NDArray, moves: NDArray) -> NDArray:
        return np.exp(moves[0]) * given + moves[1:]

    def loss(moves: NDArray) -> float:
        fit = log_softmax(scores(logs[rows], moves), axis=1)[np.arange(len(truth)), truth]
        return _ON_TEMPERATURE * moves[0] ** 2 + _ON_BIAS * moves[1:] @ moves[1:] - weights @ fit

    return softmax(scores(logs, minimize(loss, np.zeros(logs.shape[1] + 1)).x), axis=1)


# --- A model that fewshift did not make, set beside one that it did, on labelled target rows.


# In standard errors: the lead that `fresh` asks of a first version, which no probation can undo, and
# a lead that luck gives one time in forty.
_AHEAD_Z, _CLEAR_Z = 0.5, 2.0


@dataclass(frozen=True)
class Incumbent:
    """A foreign model's answers for the labelled target rows at the positions ``rows``.

    The answers are in a run's class codes, with one more for any other class. Without
    ``has_probabilities`` the probabilities only repeat the decisions.
    """

    uri: str
    rows: NDArray
    answers: Predictions
    has_probabilities: bool

    def fair_metric(self, metric: Metric) -> Metric:
        """Return the job's metric, unless it ranks rows and the incumbent only decides."""
        unfair = metric.ranks and not self.has_probabilities
        return Metric("balanced_accuracy", metric.positive) if unfair else metric

    def against(self, survey: Survey, rows: NDArray, answers: Predictions) -> Evidence:
        """Pair its answers, as the champion's, with another model's for some of its rows."""
        target = survey.sides[-1]
        own = self.answers.take(np.searchsorted(self.rows, rows))
        return Evidence(target.codes[rows], own, answers, target.weights[rows])


def rows_for_incumbent(survey: Survey) -> NDArray:
    """Return the positions of the labelled target rows."""
    target = survey.sides[-1]
    return np.flatnonzero((target.codes >= 0) & (target.weights > 0) & survey.has_target)


def judge_against_incumbent(
    survey: Survey,
    outcome: Outcome,
    challenger: Contender,
    incumbent: Incumbent,
    yardstick: Yardstick,
    policy: Policy,
    looks: int,
) -> Verdict:
    """Decide on a first version that has to beat the model in use today."""
    yardstick = Yardstick(incumbent.fair_metric(yardstick.metric), yardstick.costs, "incumbent")
    fitted = outcome.cross_fitted.target
    evidence, target = None, survey.sides[-1]
    if incumbent.has_probabilities:
        truth, weights = target.codes[incumbent.rows], target.weights[incumbent.rows]
        answers = decided_like(outcome.model, survey.classes, incumbent.answers, truth, weights)
        incumbent = replace(incumbent, answers=answers)
    if fitted is not None and (kept := np.isin(fitted.rows, incumbent.rows)).any():
        rows = fitted.rows[kept]
        evidence = incumbent.against(survey, rows, padded(fitted.predictions.take(kept)))
        evidence = replace(evidence, units=survey.examine(challenger, {1: rows}).units)
    if evidence is None or evidence.lacking(yardstick.metric):
        count = 0 if evidence is None else len(evidence.truth)
        reason = (
            f"It has to beat the incumbent on labelled target rows, and there are {count:,}. "
            f"Labels for at least {FEWEST_ROWS}, of every class, allow a test."
        )
        return held(reason, {"rows": count})
    gain = metric_margin(evidence, yardstick.deciding(evidence))
    # A few rare rows on the right side of a threshold must not outweigh a worse ranking.
    trails = metric_margin(evidence, yardstick.metric).value < -policy.tolerance
    is_ahead = gain.value > policy.min_gain and gain.z >= (_CLEAR_Z if trails else _AHEAD_Z)
    if policy.rule == "proven":
        verdict = judge_proven(evidence, yardstick, policy, looks)
        hint = "With `promotion.rule: fresh` it would be promoted."
        verdict = verdict.adding(hint if is_ahead and not verdict.promote else "")
    else:
        figures = yardstick.figures(evidence) | {"lead": gain.z}
        standing = "It beats" if is_ahead else "It does not clearly beat"
        verdict = Verdict(
            is_ahead, f"{standing} the incumbent: {yardstick.worded(figures)}.", figures
        )
    renamed = {key.replace("champion", "incumbent"): v for key, v in verdict.evidence.items()}
    if not incumbent.has_probabilities:
        del renamed["incumbent_brier"]
    elif yardstick.costs is not None or not yardstick.metric.ranks:
        verdict = verdict.adding("The incumbent was given the job's decision.")
    return replace(verdict, evidence=renamed)


def score_incumbent(
    survey: Survey, incumbent: Incumbent, champion: Contender | None, metric: Metric
) -> dict[str, Any]:
    """Score the incumbent, and the champion on the same rows where enough are new to it."""
    metric = incumbent.fair_metric(metric)
    found = unscored_incumbent(incumbent.uri, metric)
    evidence = incumbent.against(survey, incumbent.rows, incumbent.answers)
    if evidence.lacking(metric):
        return found
    if champion is not None and (paired := _beside(survey, incumbent, champion, metric)):
        evidence = paired
        found["champion_score"] = metric.score(paired.truth, paired.challenger, paired.weights)
        found["ahead"] = metric_margin(paired, metric).z <= -_CLEAR_Z
    score = metric.score(evidence.truth, evidence.champion, evidence.weights)
    return found | {"score": score, "rows": len(evidence.truth)}


def unscored_incumbent(uri: str, metric: Metric) -> dict[str, Any]:
    """Return the keys of `score_incumbent`, for a run that could not score it."""
    scores = {"score": None, "champion_score": None, "rows": 0, "ahead": False}
    return {"uri": uri, "metric": metric.name, **scores}


def _beside(
    survey: Survey, incumbent: Incumbent, champion: Contender, metric: Metric
) -> Evidence | None:
    try:
        rows = incumbent.rows[survey.unused(champion)[-1][incumbent.rows]]
        if len(rows) == 0:
            return None
        answers = survey.answers(champion.model, [survey.sides[-1].frame.iloc[rows]])
    except InputError:  # the champion cannot read these rows, as its health check says
        return None
    evidence = incumbent.against(survey, rows, answers)
    return None if evidence.lacking(metric) else evidence
