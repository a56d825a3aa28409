"""The whole gate in one function: a run's tables and two models in, a verdict out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.findings import listed
from fewshift.gate.challenger import against_constants, contender, gather
from fewshift.gate.evidence import Survey, costs_by_code
from fewshift.gate.health import changed_features
from fewshift.gate.incumbent import Incumbent, judge_against_incumbent
from fewshift.gate.measures import Yardstick, dearer_than_a_constant
from fewshift.gate.memory import Contender
from fewshift.gate.outages import newest_outages
from fewshift.gate.paired import Evidence, class_rates, rare_rows
from fewshift.gate.policy import Policy, Verdict, held, was_compared
from fewshift.gate.rules import (
    guard_segments,
    judge_first,
    judge_fresh,
    judge_proven,
    judge_without_labels,
    labels_left_out,
)
from fewshift.gate.sanity import (
    emptied_columns,
    misjoined_labels,
    no_skill,
    odd_answers,
    worse_on_old_rows,
)
from fewshift.training.outcome import Outcome


@dataclass(frozen=True)
class Standing:
    """What a model's history means for the decision on ``version``.

    ``looks`` counts the tests against the champion, or for a first one. ``pinned`` is the champion's
    number if it is pinned, and ``tested`` the version that was held on the very same labels.

    >>> Standing("churn", version=7, looks=2).promote_command
    '`fewshift promote churn 7`'
    """

    name: str = "NAME"
    version: int | str = "VERSION"
    looks: int = 0
    pinned: int | None = None
    tested: int | None = None

    @property
    def promote_command(self) -> str:
        return f"`fewshift promote {self.name} {self.version}`"


def decide(
    survey: Survey,
    outcome: Outcome,
    champion: Contender | None,
    diagnosis: ShiftDiagnosis | None,
    policy: Policy,
    standing: Standing,
    incumbent: Incumbent | None = None,
) -> Verdict:
    """Decide whether the model in ``outcome`` becomes the champion."""
    if standing.pinned is not None:
        reason = (
            f"Version {standing.pinned} is pinned by a rollback. `fewshift unpin {standing.name}` "
            "lets the gate decide again."
        )
        return held(reason)
    if survey.lopsided is not None:
        figures = {"failed_check": "lopsided_labels", "label_delay": f"{survey.lopsided.delay}d"}
        return held(survey.lopsided.alert, figures | {"alert": True})
    if champion is None:
        verdict = _decide_first(survey, outcome, policy, standing.looks, incumbent)
    else:
        without = replace(survey, hidden=survey.ignored(champion))
        verdict = _Contest(without, outcome, champion, diagnosis, policy, standing).verdict()
    if standing.tested is not None and was_compared(verdict.record):
        reason = (
            f"No label is new since version {standing.tested} was tested and held, so no look is "
            "spent. More labels would settle it, and --force tests anyway."
        )
        return held(reason, {"rows": verdict.evidence["rows"]})
    if dearer := dearer_than_a_constant(outcome):
        return verdict.adding(dearer, alert=True)
    return verdict


def _decide_first(
    survey: Survey, outcome: Outcome, policy: Policy, looks: int, incumbent: Incumbent | None
) -> Verdict:
    first = judge_first(outcome.metric, against_constants(outcome), policy, looks)
    if not first.promote:
        return first
    challenger, yardstick = contender(outcome, survey, None, None), _job_yardstick(survey, outcome)
    if incumbent is not None:
        first = judge_against_incumbent(
            survey, outcome, challenger, incumbent, yardstick, policy, looks
        )
    # Later versions have a champion's health check to say so.
    alerts = [outage.alert for outage in newest_outages(survey, challenger) if outage.matters]
    return first.adding(" ".join(alerts), alert=True) if alerts else first


def _job_yardstick(survey: Survey, outcome: Outcome) -> Yardstick:
    return Yardstick(outcome.metric, costs_by_code(outcome.model, survey.classes))


@dataclass(frozen=True)
class _Contest:
    """A challenger against a champion."""

    survey: Survey
    outcome: Outcome
    champion: Contender
    diagnosis: ShiftDiagnosis | None
    policy: Policy
    standing: Standing

    def verdict(self) -> Verdict:
        promote, hidden = self.standing.promote_command, self.survey.hidden
        try:
            verdict = self._compared()
        except InputError as error:
            reason = (
                f"The champion cannot score the new rows, so there is no comparison. {error} "
                f"To replace it, run {promote}."
            )
            return held(reason, {"champion_unusable": True})
        if not hidden:
            return verdict
        fact = f"The champion reads {listed(hidden)}, which the job now ignores, and is judged without."
        if verdict.promote:
            return verdict.adding(fact, ignored=list(hidden))
        return verdict.adding(
            f"{fact} To replace it anyway, run {promote}.", ignored=list(hidden), alert=True
        )

    def _compared(self) -> Verdict:
        evidence = gather(self.survey, self.champion, self.outcome)
        lacking = evidence.lacking(self.outcome.metric)
        if lacking and self.survey.hidden:
            # All that speaks for such a champion is a score that it may owe to the column.
            scores = against_constants(self.outcome)
            return judge_first(self.outcome.metric, scores, self.policy, 0, "It is sound")
        if lacking:
            verdict = self._without_labels(lacking, evidence)
        elif self.policy.rule == "fresh" or self.survey.hidden:  # then a draw is enough
            verdict = self._fresh(evidence)
        else:
            verdict = judge_proven(
                evidence, self._yardstick, self.policy, self.standing.looks, self.survey.capacity
            )
            if not verdict.promote and self._fresh(evidence).promote:
                verdict = verdict.adding("With `promotion.rule: fresh` it would be promoted.")
        verdict = guard_segments(verdict, evidence, evidence.cells, self._yardstick, self.policy)
        if self._decision_changed and not verdict.promote:
            verdict = verdict.adding(
                "The champion does not follow the job's `decision`; to apply that now, run "
                f"{self.standing.promote_command}."
            )
        if verdict.promote and self.policy.rule == "fresh" and not self.survey.hidden:
            verdict = verdict.adding("It is on probation.", probation=True)
        return verdict

    def _fresh(self, evidence: Evidence) -> Verdict:
        survey, outcome, champion = self.survey, self.outcome, self.champion
        newest = evidence.target_part(outcome.metric) or evidence
        stored, policy = self._stored_score, self.policy
        score_fell = outcome.source_estimate.value < stored - policy.tolerance
        objection = (
            emptied_columns(survey, champion, score_fell=score_fell)
            or worse_on_old_rows(survey, outcome, champion, stored, newest, policy)
            or misjoined_labels(newest)
            or no_skill(outcome, stored, newest, self._answers)
            or odd_answers(survey, self._answers, class_rates(newest))
        )
        if objection is None:
            verdict = judge_fresh(evidence, self._yardstick, self.policy)
            return verdict.adding(
                new_labels=len(evidence.truth),
                new_rare_labels=rare_rows(evidence.truth, outcome.metric),
            )
        return objection.adding(**self._yardstick.figures(newest))

    def _without_labels(self, lacking: str, evidence: Evidence) -> Verdict:
        survey, champion, diagnosis = self.survey, self.champion, self.diagnosis
        # A target that differs from the source is no news to a champion adapted to its like.
        shifted = diagnosis is not None and diagnosis.shifted
        shifted = shifted and bool(changed_features(survey, champion, diagnosis))
        scores = self._stored_score, self.outcome.source_estimate.value
        verdict = judge_without_labels(lacking, evidence, self.policy, *scores, shifted=shifted)
        if not verdict.promote:
            return verdict.adding(labels_left_out(survey, champion, len(evidence.truth)))
        if self.policy.rule == "fresh" and (
            objection := emptied_columns(survey, champion, score_fell=False)
            or odd_answers(survey, self._answers, None)
        ):
            return objection.adding(**verdict.evidence)
        return verdict

    @cached_property
    def _answers(self) -> list[Predictions]:
        """The finished challenger's and the champion's answers for a sample of the newest table."""
        models = self.outcome.model, self.champion.model
        return [self.survey.answers(model, [self.survey.sample()]) for model in models]

    @property
    def _decision_changed(self) -> bool:
        return self.outcome.model.decision != self.champion.model.decision

    @property
    def _yardstick(self) -> Yardstick:
        """The job's, except that a decision asked for on purpose is not held against a model."""
        yardstick = _job_yardstick(self.survey, self.outcome)
        if self._decision_changed and yardstick.costs is None and not yardstick.metric.ranks:
            return Yardstick(Metric("roc_auc", yardstick.metric.positive))
        return yardstick

    @property
    def _stored_score(self) -> float:
        """The champion's score on its source; NaN if it answers another question."""
        claims, metric = self.champion.claims, self.outcome.metric
        positive = None if metric.positive is None else self.survey.classes[metric.positive]
        comparable = (claims.metric, claims.positive) == (metric.name, positive)
        comparable &= metric.ranks or not self._decision_changed
        return claims.source_score if comparable and not self.survey.hidden else np.nan
