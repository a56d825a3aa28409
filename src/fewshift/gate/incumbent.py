"""A model that fewshift did not make, set beside one that it did, on labelled target rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions, codes_among
from fewshift.evaluation.comparison import compare
from fewshift.evaluation.metrics import Metric
from fewshift.gate.data import GateData
from fewshift.gate.evidence import Evidence, cross_fitted, why_untestable
from fewshift.gate.policy import FEWEST_ROWS, Policy, Verdict
from fewshift.gate.rules import CLEAR_Z, FRESH_WOULD_PROMOTE, judge_proven
from fewshift.gate.version import Version
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.model.model import Model
from fewshift.tables.labels import match_labels
from fewshift.training.outcome import Outcome

# In standard errors: the lead that `fresh` asks of a first version, which no probation can undo.
_AHEAD_Z = 0.5
_FOLDS = 5
# Penalties, in rows' log loss, that keep the temperature and the bias as they are when labels are few.
_ON_TEMPERATURE, _ON_BIAS = 2.0, 0.25
# Trees give probabilities of 0 and 1, which no temperature could soften.
_FLOOR = 1e-6


@dataclass(frozen=True)
class Incumbent:
    """A foreign model's predictions for the `rows_for_incumbent`.

    They are in a run's class codes, with one more for any other class. Without
    ``has_probabilities`` the probabilities only repeat the decisions.
    """

    predictions: Predictions
    has_probabilities: bool

    def fair_metric(self, metric: Metric) -> Metric:
        """Return the job's metric, unless it ranks rows and the incumbent only decides."""
        unfair = metric.ranks and not self.has_probabilities
        return replace(metric, name="balanced_accuracy") if unfair else metric

    def answers(self, data: GateData, rows: NDArray, version: Version | None = None) -> Answers:
        """Return its answers for some of its rows, with copies as ``version`` would know them."""
        places = np.searchsorted(rows_for_incumbent(data), rows)
        return data.with_labels(rows, self.predictions.take(places), version)


def rows_for_incumbent(data: GateData) -> NDArray:
    """Return the labelled target rows."""
    return np.flatnonzero(data.scorable & data.in_target)


def judge_against_incumbent(
    data: GateData,
    outcome: Outcome,
    challenger: Version,
    incumbent: Incumbent,
    policy: Policy,
    looks: int,
) -> Verdict:
    """Decide on a first version that has to beat the model in use today."""
    metric, labelled = incumbent.fair_metric(data.metric_of(challenger)), rows_for_incumbent(data)
    fitted, predictions = cross_fitted(data, outcome)
    kept = np.isin(fitted, labelled)
    rows, predictions = fitted[kept], predictions.take(kept)
    if why_untestable(data.codes[rows], metric):
        reason = (
            f"It has to beat the incumbent on labelled target rows, and there are {len(rows):,}. "
            f"Labels for at least {FEWEST_ROWS}, of every class, allow a test."
        )
        return Verdict.held(reason, {"rows": len(rows)})
    if incumbent.has_probabilities:
        own = incumbent.answers(data, labelled)
        decided = decided_like(outcome.model, data.classes, own.predictions, own.truth, own.weights)
        incumbent = replace(incumbent, predictions=decided)
    answers = incumbent.answers(data, rows, challenger)
    verdict = _judge(Evidence(answers, predictions, metric, rival="incumbent"), policy, looks)
    if not incumbent.has_probabilities:
        figures = {key: v for key, v in verdict.evidence.items() if key != "incumbent_brier"}
        return replace(verdict, evidence=figures)
    if metric.costs is not None or not metric.ranks:
        return verdict.adding("The incumbent was given the job's decision.")
    return verdict


def score_incumbent(
    data: GateData, incumbent: Incumbent | None, champion: Version | None, metric: Metric
) -> dict[str, Any]:
    """Score the incumbent if it has answered, and the champion too if enough rows are new to it."""
    metric = metric if incumbent is None else incumbent.fair_metric(metric)
    rows = rows_for_incumbent(data)
    found: dict[str, Any] = {"metric": metric.name, "score": None, "champion_score": None}
    found |= {"rows": 0, "ahead": False}
    if incumbent is None or why_untestable(data.codes[rows], metric):
        return found
    answers = incumbent.answers(data, rows)
    if champion is not None:
        with suppress(InputError):  # it cannot read these rows, as its health check says
            rows = rows[data.unused(champion)[rows]]
            if not why_untestable(data.codes[rows], metric):
                rival = data.predict(champion.model, rows)
                answers = incumbent.answers(data, rows)
                paired = compare(answers, rival, metric)
                found |= {"champion_score": paired.values[1], "ahead": paired.margin.z >= CLEAR_Z}
    return found | {"score": metric(answers), "rows": len(answers)}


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
        rows = Answers(own[rest], model.blend.decide(chances[rest]), weights[rest])
        blend = fit_decision(rule, model.blend, model.classes, model.positive, rows)
        decided[folds == fold] = codes[blend.decide(chances[folds == fold]).codes]
    return replace(answers, codes=decided)


def _judge(evidence: Evidence, policy: Policy, looks: int) -> Verdict:
    gain = evidence.deciding.margin
    # A few rare rows on the right side of a threshold must not outweigh a worse ranking.
    trails = evidence.compared_by(evidence.metric.name).gain < -policy.tolerance
    is_ahead = gain.value > policy.min_gain and gain.z >= (CLEAR_Z if trails else _AHEAD_Z)
    if policy.rule == "proven":
        verdict = judge_proven(evidence, policy, looks)
        return verdict.adding(FRESH_WOULD_PROMOTE if is_ahead and not verdict.promote else "")
    start = "It beats" if is_ahead else "It does not clearly beat"
    reason = f"{start} the incumbent: {evidence.in_words()}."
    return Verdict(promote=is_ahead, reason=reason, evidence=evidence.figures | {"lead": gain.z})


def _calibrated(logs: NDArray, rows: NDArray, truth: NDArray, weights: NDArray) -> NDArray:
    """Fit a temperature and a bias for each class on some rows, and apply them to all."""

    def scores(given: NDArray, moves: NDArray) -> NDArray:
        return np.exp(moves[0]) * given + moves[1:]

    def loss(moves: NDArray) -> float:
        fit = log_softmax(scores(logs[rows], moves), axis=1)[np.arange(len(truth)), truth]
        return _ON_TEMPERATURE * moves[0] ** 2 + _ON_BIAS * moves[1:] @ moves[1:] - weights @ fit

    return softmax(scores(logs, minimize(loss, np.zeros(logs.shape[1] + 1)).x), axis=1)
