"""The whole gate: from a run's tables and a new model to a verdict, with the checks on the way."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from fewshift.drift.periods import calendar_columns
from fewshift.errors import InputError
from fewshift.evaluation.answers import Predictions
from fewshift.evaluation.comparison import expected_ranking_skill, ranking_skill
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Estimate
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.gate import rules
from fewshift.gate.data import GateData, GateTable, subsample
from fewshift.gate.evidence import Evidence, challenger_evidence, probation_evidence, why_untestable
from fewshift.gate.health import changed_features, newest_outages
from fewshift.gate.incumbent import Incumbent, judge_against_incumbent
from fewshift.gate.policy import GateState, Policy, Verdict, was_compared
from fewshift.gate.version import TrainingRecord, Version
from fewshift.tables.names import match_column
from fewshift.training.outcome import Outcome

# How much further than the champion's a challenger's mean probability may lie from the labels.
_FURTHER_OFF = 0.15
# On the development streams, challengers that shuffled labels had spoiled had a lower rank
# correlation than this with their champion.
_LEAST_AGREEMENT = 0.7
# New kinds of row make a source harder. This share of the champion's lead over a constant may go.
_HARDER_SOURCE = 0.15


def new_version(outcome: Outcome, data: GateData, previous: Version | None) -> Version:
    """Return a new model with all that later gates must know about it."""
    model, features = outcome.model, outcome.diagnosis.features if outcome.diagnosis else ()
    latest = [table.read_by(model).encoded(table.latest) for table in data.tables]
    in_runs, seasonal = calendar_columns(model.schema, latest)
    training = TrainingRecord(
        outcome.metric.name,
        outcome.positive,
        outcome.estimate,
        outcome.source_estimate.value,
        tuple(feature.name for feature in features if feature.state == "broken"),
        outcome.chance,
        in_runs,
        seasonal,
        outcome.measured.low,
    )
    return Version(model, data.remember(model, previous), training)


def decide(
    data: GateData,
    outcome: Outcome,
    champion: Version | None,
    policy: Policy,
    state: GateState,
    incumbent: Incumbent | None = None,
) -> Verdict:
    """Decide whether the model in ``outcome`` becomes the champion."""
    if state.pinned is not None:
        reason = (
            f"Version {state.pinned} is pinned by a rollback. `fewshift unpin {state.name}` "
            "lets the gate decide again."
        )
        return Verdict.held(reason, {})
    if data.leak is not None:
        return Verdict.failed(data.leak, {})
    if data.bias is not None:
        return Verdict.failed(data.bias.finding, {"label_delay": f"{data.bias.delay}d"})
    if champion is None:
        verdict = _decide_first(data, outcome, policy, state.looks, incumbent)
    else:
        without_ignored = replace(data, hidden=data.ignored(champion))
        verdict = _Challenge(without_ignored, outcome, champion, policy, state).verdict()
    if state.tested is not None and was_compared(verdict.record):
        reason = (
            f"No label is new since version {state.tested} was tested and held, so no look is "
            "spent. More labels would settle it, and --force tests anyway."
        )
        return Verdict.held(reason, {"rows": verdict.evidence["rows"]})
    dearer = _dearer_than_a_constant(outcome)
    return verdict.reporting(dearer) if dearer else verdict


def review_probation(data: GateData, champion: Version, predecessor: Version) -> Verdict | None:
    """Return the verdict that restores the predecessor, if later labels clearly favour it."""
    if data.leak or data.ignored(predecessor):  # it must not win its place back by such a column
        return None
    try:
        return rules.judge_probation(probation_evidence(data, champion, predecessor))
    except InputError:  # one of them cannot read the new rows
        return None


def _decide_first(
    data: GateData, outcome: Outcome, policy: Policy, looks: int, incumbent: Incumbent | None
) -> Verdict:
    verdict = rules.judge_first(outcome.metric, _beside_constants(outcome), policy, looks)
    if not verdict.promote:
        return verdict
    version = new_version(outcome, data, None)
    if incumbent is not None:
        verdict = judge_against_incumbent(data, outcome, version, incumbent, policy, looks)
    # Later versions have a champion's health check to say so.
    outages = newest_outages(data, version)
    return verdict.reporting(*(outage.finding for outage in outages if outage.matters))


@dataclass(frozen=True)
class _Challenge:
    """A challenger against a champion: which rule applies, and the sanity checks of ``fresh``."""

    data: GateData
    outcome: Outcome
    champion: Version
    policy: Policy
    state: GateState

    def verdict(self) -> Verdict:
        promote, hidden = self.state.promote_command, self.data.hidden
        try:
            verdict = self._by_rule()
        except InputError as error:
            reason = (
                f"The champion cannot score the new rows, so there is no comparison. {error} "
                f"To replace it, run {promote}."
            )
            return Verdict.held(reason, {"champion_unusable": True})
        if not hidden:
            return verdict
        ignored = Finding(
            "ignored_column",
            f"The champion reads {listed(hidden)}, which the job now ignores, and is judged without.",
            "note" if verdict.promote else "alert",
            hidden,
            advice=None if verdict.promote else f"To replace it anyway, run {promote}.",
        )
        return verdict.reporting(ignored).adding(ignored.text, ignored=list(hidden))

    def _by_rule(self) -> Verdict:
        evidence, policy, hidden = self._evidence, self.policy, self.data.hidden
        if evidence.lacking and hidden:
            # All that speaks for such a champion is a score that it may owe to the column.
            scores = _beside_constants(self.outcome)
            return rules.judge_first(self.outcome.metric, scores, policy, 0, "It is sound")
        if evidence.lacking:
            verdict = self._without_labels()
        elif policy.rule == "fresh" or hidden:  # then a draw is enough
            verdict = self._fresh()
        else:
            verdict = rules.judge_proven(evidence, policy, self.state.looks, self.data.capacity)
            if not verdict.promote and self._fresh().promote:
                verdict = verdict.adding(rules.FRESH_WOULD_PROMOTE)
        verdict = rules.guard_segments(verdict, evidence, policy)
        if self._decision_changed and not verdict.promote:
            return verdict.adding(
                "The champion does not follow the job's `decision`; to apply that now, run "
                f"{self.state.promote_command}."
            )
        if verdict.promote and policy.rule == "fresh" and not hidden:
            start = "Once approved, it" if policy.approval == "manual" else "It"
            return verdict.adding(f"{start} is on probation.", probation=True)
        return verdict

    def _fresh(self) -> Verdict:
        evidence, newest = self._evidence, self._evidence.newest
        score_fell = self.outcome.source_estimate.value < self._stored_score - self.policy.tolerance
        failed = (
            self._emptied_columns(score_fell=score_fell)
            or self._worse_on_source()
            or rules.misjoined_labels(newest)
            or self._no_skill()
            or self._one_class()
            or self._far_from_class_rates()
        )
        if failed:
            return Verdict.failed(failed, newest.figures)
        verdict = rules.judge_fresh(evidence, self.policy)
        return verdict.adding(new_labels=len(evidence), new_rare_labels=evidence.rare_rows)

    def _without_labels(self) -> Verdict:
        diagnosis = self.outcome.diagnosis
        # A target that differs from the source is no news to a champion adapted to its like.
        shifted = diagnosis is not None and diagnosis.shifted
        shifted = shifted and bool(changed_features(self.data, self.champion, diagnosis))
        scores = self._stored_score, self.outcome.source_estimate.value
        verdict = rules.judge_without_labels(self._evidence, self.policy, *scores, shifted=shifted)
        if not verdict.promote:
            return verdict.adding(_labels_left_out(self.data, self.champion, len(self._evidence)))
        if self.policy.rule == "fresh" and (
            failed := self._emptied_columns(score_fell=False) or self._one_class()
        ):
            return Verdict.failed(failed, verdict.evidence)
        return verdict

    def _emptied_columns(self, *, score_fell: bool) -> Finding | None:
        """Object if the source has lost every value of a column that the champion relies on.

        A column that is empty in the target too, and whose loss costs nothing, has been retired.
        """
        data = self.data
        lost = tuple(
            name
            for name in sorted(self.champion.model.needed.difference(data.hidden))
            if _is_empty(data.source, name) and (score_fell or not _is_empty(data.newest, name))
        )
        text = f"The source has no value in {listed(lost)}, which the champion relies on."
        advice = "Mend the export, or list the column under `ignore` to do without it."
        return Finding("empty_column", text, "alert", lost, advice=advice) if lost else None

    def _worse_on_source(self) -> Finding | None:
        """Object if the score on the source has surely fallen below the champion's stored one.

        A source can grow harder for good, so ranking the newest rows clearly better makes up for
        it. With a time column the two scores are forecasts of different periods, so a fall counts
        only if the champion, too, no longer predicts the source's labels.
        """
        outcome, stored = self.outcome, self._stored_score
        score, constant = outcome.source_estimate, outcome.source_chance
        # The stored score was about as uncertain as this one.
        doubt = np.sqrt(2) * (score.high - score.value)
        allowed = max(self.policy.tolerance, _HARDER_SOURCE * (stored - constant))
        if not stored - score.value > allowed + doubt:
            return None
        if self.data.roles.time is not None and _predicts_source(self.data, self.champion):
            return None
        if self._evidence.newest.compared_by("roc_auc").margin.z >= rules.CLEAR_Z:
            return None
        figures = (
            f"{outcome.metric.name} {score.value:.3f} ({score.low:.3f} to {score.high:.3f}) out of "
            f"fold, where the champion had {stored:.3f} and a constant has {constant:.3f}"
        )
        if score.low > constant:
            return Finding(
                "old_rows", f"It is worse on the source, beyond the tolerance: {figures}."
            )
        text = (
            f"The source's labels can no longer be predicted: {figures}. They may have been joined "
            "to the wrong rows."
        )
        return Finding("old_labels", text, "alert", advice=rules.CHECK_THE_JOIN)

    def _no_skill(self) -> Finding | None:
        """Object unless the challenger is better than a constant.

        A few labels of a rare class seldom show that. It is then enough to show it on the source,
        and to rank the newest table much as the champion does. A champion whose stored score
        showed no skill is no model to resemble.
        """
        newest = self._evidence.newest
        skill = ranking_skill(newest.challenger)
        score, constant = self.outcome.source_estimate, self.outcome.source_chance
        skilled_on_source = score.low > constant
        if skill.z >= (rules.SKILL_Z if skilled_on_source else rules.CLEAR_Z):
            return None
        if not skilled_on_source:
            further = "nor is it on the source"
        elif not self._stored_score - constant >= score.value - score.low:
            return None
        elif (alike := _rank_correlation(*self._on_newest_table)) < _LEAST_AGREEMENT:
            further = f"and it ranks the newest rows unlike the champion (correlation {alike:.2f})"
        else:
            return None
        text = (
            f"It is not clearly better than a constant on the {len(newest):,} newest labels (ROC "
            f"AUC {0.5 + skill.value:.3f}), {further}."
        )
        return Finding("constant", text, rows=len(newest))

    def _one_class(self) -> Finding | None:
        """Object if the challenger gives the newest table one answer, and the champion does not."""
        challenger, champion = self._on_newest_table
        if not self.data.is_one_sided(challenger) or self.data.is_one_sided(champion):
            return None
        answer, rows = quoted(self.data.classes[challenger.codes[0]]), len(challenger.codes)
        return Finding("one_class", f"It answers {answer} for all {rows:,} newest rows.", rows=rows)

    def _far_from_class_rates(self) -> Finding | None:
        """Object if its mean probabilities are much further from the labels than the champion's."""
        rates = self._evidence.newest.champion.class_rates
        challenger, champion = (said.probabilities.mean(axis=0) for said in self._on_newest_table)
        own, other = (np.abs(means - rates).sum() / 2 for means in (challenger, champion))
        if own <= other + _FURTHER_OFF:
            return None
        code = int(np.argmax(challenger - rates))
        text = (
            f"Its mean probability of {quoted(self.data.classes[code])} on the newest rows is "
            f"{challenger[code]:.1%}, but {rates[code]:.1%} of the newest labels are of that class."
        )
        return Finding("class_rates", text)

    @cached_property
    def _evidence(self) -> Evidence:
        outcome = self.outcome
        metric = self.data.metric(outcome.metric.name, outcome.positive, outcome.model)
        # A decision that was asked for on purpose is not held against a model.
        if self._decision_changed and metric.costs is None and not metric.ranks:
            metric = replace(metric, name="roc_auc")
        return challenger_evidence(self.data, self.champion, outcome, metric)

    @cached_property
    def _on_newest_table(self) -> tuple[Predictions, Predictions]:
        """The finished challenger's and the champion's predictions for a sample of it.

        Cross-fitted ones come from other fits, and without target labels from another path.
        """
        predict = self.data.predict_newest
        return predict(self.outcome.model), predict(self.champion.model)

    @property
    def _decision_changed(self) -> bool:
        return self.outcome.model.decision != self.champion.model.decision

    @property
    def _stored_score(self) -> float:
        """The champion's score on its source; NaN if it answers another question."""
        training, metric = self.champion.training, self.outcome.metric
        comparable = (training.metric, training.positive) == (metric.name, self.outcome.positive)
        comparable &= metric.ranks or not self._decision_changed
        return training.source_score if comparable and not self.data.hidden else np.nan


def _beside_constants(outcome: Outcome) -> list[tuple[Estimate, float]]:
    """Pair the headline, and the source's score if that is another, with a constant's score."""
    scores = [(outcome.measured, outcome.chance)]
    if outcome.rests_on == "target":
        scores.append((outcome.source_estimate, outcome.source_chance))
    return scores


def _dearer_than_a_constant(outcome: Outcome) -> Finding | None:
    """Alert if a new model's decisions cost more than one answer for every row would."""
    rows, costs, positive = outcome.scored, outcome.model.costs, outcome.metric.positive
    if costs is None:
        return None
    cost = Metric("cost", costs=costs)(rows)
    constants = np.average(costs[rows.truth], axis=0, weights=rows.weights)
    if cost <= constants.min() or np.isclose(cost, constants.min()):
        return None
    code = int(constants.argmin())
    constant = f"answering {quoted(outcome.model.classes[code])} for every row"
    if positive is not None and len(costs) == 2:
        constant = f"flagging {'every' if code == positive else 'no'} row"
    text = (
        f"Its decisions cost more than {constant} would: {cost:,.3f} a row against "
        f"{constants.min():,.3f}, on the {len(rows):,} rows of its score."
    )
    advice = "Check the job's `decision.costs`. If they are right, it needs more labels or columns."
    return Finding("dearer_than_constant", text, "alert", advice=advice)


def _labels_left_out(data: GateData, champion: Version, kept: int) -> str:
    """Say why labelled rows that the user may be counting on are not among those ``kept``."""
    unused, sentences = data.unused(champion), []
    if used := int(np.sum(data.in_target & (data.codes >= 0) & ~unused)):
        sentences.append(
            f"{counted(used, 'labelled target row')} cannot serve, because the champion learned "
            "from rows with the same id, group or values. If those are other rows, give the job "
            "an id that is unique across files."
        )
    if old := int(np.sum(unused & ~data.recent)):
        sentences.append(
            f"Not recent, though new to the champion: {counted(old, 'labelled row')}. A row is "
            "recent if its date, or the day it stood in a target, is within evidence_window of "
            "the newest labels."
        )
    if unlike := int(unused.sum()) - old - kept:
        sentences.append(
            f"Left out as unlike the target: {counted(unlike, 'labelled source row')}."
        )
    return " ".join(sentences)


def _is_empty(table: GateTable, name: str) -> bool:
    found = match_column(table.frame, name)
    return found is not None and bool(table.frame[found].isna().all())


def _predicts_source(data: GateData, champion: Version) -> bool:
    """Say whether the champion shows half the skill on the source that its probabilities promise."""
    try:
        answers = data.answers(champion, subsample(np.flatnonzero(data.scorable & ~data.in_target)))
    except InputError:  # the source's columns have changed
        return False
    if why_untestable(answers.truth, Metric()):
        return False
    return ranking_skill(answers).value > expected_ranking_skill(answers) / 2


def _rank_correlation(first: Predictions, second: Predictions) -> float:
    """Return the rank correlation of two models' probabilities, over all classes."""

    def centred(predictions: Predictions) -> NDArray:
        ranks = rankdata(predictions.probabilities, axis=0)
        return ranks - ranks.mean(axis=0)

    x, y = centred(first), centred(second)
    return float(np.sum(x * y) / (np.linalg.norm(x) * np.linalg.norm(y) or 1.0))
