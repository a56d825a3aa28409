"""The gate's rules, as pure functions from evidence and a policy to a verdict."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit
from scipy.stats import binom

from fewshift.evaluation.answers import rare_rows
from fewshift.evaluation.comparison import expected_ranking_skill, mean_of, ranking_skill
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Estimate
from fewshift.evaluation.segments import MOST_IN_A_JOB, split_rows
from fewshift.findings import Finding, Severity, counted, quoted
from fewshift.gate.evidence import Evidence
from fewshift.gate.policy import FEWEST_ROWS, Policy, Verdict

# In standard errors: leads that luck gives one time in ten, and one time in forty.
SKILL_Z, CLEAR_Z = 1.28, 2.0
# The failed check by which the gate says that the newest labels decide nothing.
DOUBTED = "newest_labels"
CHECK_THE_JOIN = "Check a few of these labels against their rows, and how the two are joined."
FRESH_WOULD_PROMOTE = "With `promotion.rule: fresh` it would be promoted."

# The standard errors between a score and the end of its 90% interval.
_INTERVAL_Z = float(ndtri(0.95))
# Labels lean against a challenger whose Brier loss is higher by this many standard errors, and by
# this share: between two models that are nearly the same, a trifle can be sure.
_LEAN_Z, _LEAST_LOSS = 1.0, 0.03
# With this many rows of the rare class, the target needs no help from the source.
_ENOUGH_RARE_ROWS = 20
# Nothing speaks for a label-free promotion but a guess, so this p-value against it is enough.
_HINT = 0.15
# The confidence in each of probation's two scores, so that an equal champion is sent back by about
# one review in a hundred.
_PROBATION_CONFIDENCE = 0.995
# Sound labels fall this far short of what a champion promises about one time in two hundred.
_MISJOINED_Z = 2.6
# So far short is a fault even where luck leaves a model a hint of skill.
_COLLAPSED_Z = 4.0
# A smaller segment can show next to nothing, and testing it would only take power from the others.
_FEWEST_SEGMENT_ROWS = 30
# The bootstrap of a metric is too sure of itself with fewer rows of a class.
_FEWEST_OF_A_CLASS = 10
# Two sound fits of the same data differ by about this share of a segment's Brier loss.
_BRIER_TOLERANCE = 0.05


def judge_first(
    metric: Metric,
    scores: Sequence[tuple[Estimate, float]],
    policy: Policy,
    looks: int,
    opening: str = "The first champion",
) -> Verdict:
    """Decide on a version that has only a constant to beat, after ``looks`` others have failed.

    One of ``scores`` must lie above its constant, and no interval below. The tries share one error
    rate, as those against a champion do, or else a coin would get through in the end.
    """
    scores = [(score, constant) for score, constant in scores if not math.isnan(score.value)]
    if not scores:
        return Verdict.held("There are too few labelled rows to score it.", {})
    look = looks + 1
    allowed = policy.allowed_risk(look)
    risks = [min(len(scores) * _risk_of_no_skill(*pair), 1.0) for pair in scores]
    below = [place for place, (score, constant) in enumerate(scores) if score.high < constant]
    above = [place for place, risk in enumerate(risks) if risk <= allowed]
    place = (below or above or [0])[0]
    score, constant = scores[place]
    shown = (
        f"{metric.name} {score.value:.3f} ({score.low:.3f} to {score.high:.3f}) "
        f"against {constant:.3f}, on {score.rows:,} rows"
    )
    if score.rarest_rows is not None and score.rarest_rows < FEWEST_ROWS:
        shown += f", only {score.rarest_rows} of them of the rarest class, which tells little"
    figures = {"rows": score.rows, "challenger": score.value, "constant": constant}
    figures |= {"risk": risks[place], "allowed_risk": allowed}
    if above and not below:
        reason = f"{opening}: it beats a constant prediction, {shown}."
        return Verdict.promoted(reason, figures, look)
    reason = (
        f"It does not clearly beat a constant prediction: {shown} "
        f"(p = {risks[place]:.2g}, and look {look} allows {allowed:.2g}). "
        "More labelled rows, or columns that say more about the label, would settle it."
    )
    return Verdict.held(reason, figures, look)


def judge_fresh(evidence: Evidence, policy: Policy) -> Verdict:
    """Promote a challenger that learned from newer labels, unless they lean against it.

    Only target rows show the challenger as it would run, so they decide. Where they are few and
    show no clear lead, it must also pass with the recent source rows added.
    """
    if (target := evidence.target_part) is not None:
        alone = _judge_by_brier(target, policy)
        is_clear = alone.evidence["lead"] >= ndtri(policy.confidence)
        if not alone.promote or is_clear or target.rare_rows >= _ENOUGH_RARE_ROWS:
            return alone
    return _judge_by_brier(evidence, policy)


def judge_proven(
    evidence: Evidence, policy: Policy, looks: int, capacity: float = math.inf
) -> Verdict:
    """Promote a challenger that is shown to be better, after ``looks`` tests against its champion.

    ``capacity`` is the number of labels that the evidence window can hold.
    """
    look = looks + 1
    allowed = policy.allowed_risk(look)
    tested, risk = _test_gain(evidence, policy.min_gain)
    figures = tested.figures | {"risk": risk, "allowed_risk": allowed, "min_gain": policy.min_gain}
    scores, test = tested.in_words(), f"p = {risk:.2g}, and look {look} allows {allowed:.2g}"
    if risk <= allowed:
        return Verdict.promoted(f"It is better: {scores} ({test}).", figures, look)
    if tested.deciding.gain <= policy.min_gain:
        margin = f" by min_gain {policy.min_gain:g}" if policy.min_gain else ""
        return Verdict.held(f"It is not better{margin}: {scores}.", figures, look)
    more = _rows_to_settle(risk, len(tested), policy.allowed_risk(look + 1))
    if len(evidence) + more <= capacity:
        rare = math.ceil(more * tested.rare_rows / len(tested))
        advice = (
            f"If the gain is real, about {more:,} more labelled rows, {rare:,} of them of the rarer "
            "classes, would settle it."
        )
    else:
        advice = (
            f"At their present pace, the labels of {policy.evidence_window:g} days cannot settle "
            "a gain of this size: raise evidence_window, or label rows faster."
        )
    reason = f"It may be better, but that could be luck: {scores} ({test}). {advice}"
    return Verdict.held(reason, figures, look)


def judge_without_labels(
    evidence: Evidence, policy: Policy, champion: float, challenger: float, *, shifted: bool
) -> Verdict:
    """Decide by the two models' source scores, where the evidence allows no test."""
    lacking = evidence.lacking
    needed = f"Labels for at least {FEWEST_ROWS} recent rows, of every class, allow a test."
    if policy.without_labels == "hold":
        return Verdict.held(f"{lacking} {needed}", {"rows": len(evidence)})
    figures = {
        "rows": len(evidence),
        "label_free": True,
        "shifted": shifted,
        "champion_source": champion,
        "challenger_source": challenger,
    }
    scores = f"its source score is {challenger:.3f} against {champion:.3f}"
    if objection := _labels_against(evidence):
        return Verdict.held(f"{lacking} {objection} {needed}", figures)
    if not shifted:
        return Verdict.held(f"{lacking} No shift calls for a new model. {needed}", figures)
    if not challenger >= champion - policy.tolerance:
        reason = f"{lacking} Shift was found, but {scores}, beyond the tolerance. {needed}"
        return Verdict.held(reason, figures)
    reason = (
        f"The job says without_labels: promote, shift was found, and {scores}. "
        "This is label-free advice, not proof that it is better."
    )
    return Verdict.promoted(reason, figures)


def judge_probation(evidence: Evidence) -> Verdict | None:
    """Return the verdict that restores the predecessor, if later labels clearly favour it.

    They must favour it in the Brier loss or the job's metric, and not the champion in the other.
    """
    if evidence.lacking:
        return None
    # Weeks of old evidence must not hide a bad newest batch, nor may misjoined labels decide.
    for rows in filter(None, (evidence.target_part, evidence)):
        if misjoined_labels(rows) or ranking_skill(rows.challenger).z < SKILL_Z:
            return None
        leads = rows.compared_by("brier").margin.z, rows.deciding.margin.z
        if min(leads) < 0:
            return None
        # The rare rows make the variance, so they are the degrees of freedom.
        if max(leads) >= stdtrit(rows.rare_rows, _PROBATION_CONFIDENCE):
            reason = f"Later labels favour its predecessor: {rows.in_words(brier=True)}."
            figures = {"probation": True, "gain": rows.deciding.gain}
            return Verdict.promoted(reason, rows.figures | figures)
    return None


def rollback_finding(verdict: Verdict, policy: Policy, restored: int, sent_back: int) -> Finding:
    """Tell of a rollback. If only the probabilities were worse, nothing is left for anyone to mend."""
    text = f"Rolled back to version {restored}. {verdict.reason}"
    advice = f"Check the answers that version {sent_back} gave, and what it was trained on."
    harmed = verdict.evidence["gain"] > policy.tolerance
    return Finding("rolled_back", text, "alert" if harmed else "warning", advice=advice)


def misjoined_labels(newest: Evidence) -> Finding | None:
    """Object if neither model predicts the newest labels, though the champion clearly should."""
    champion, challenger = ranking_skill(newest.champion), ranking_skill(newest.challenger)
    best = max(champion.z, challenger.z)
    shortfall = expected_ranking_skill(newest.champion) - champion.value
    if best >= CLEAR_Z or shortfall < CLEAR_Z * champion.error:
        return None
    text = (
        f"Neither model predicts the {len(newest):,} newest labels clearly better than a "
        f"constant: ROC AUC {0.5 + challenger.value:.3f} for the challenger and "
        f"{0.5 + champion.value:.3f} for the champion. They may have been joined to the wrong "
        "rows, so they decide nothing."
    )
    # Holding a sound challenger costs a night, and a false alert costs trust, so that takes more.
    is_sure = shortfall >= (_MISJOINED_Z if best < SKILL_Z else _COLLAPSED_Z) * champion.error
    severity: Severity = "alert" if is_sure else "note"
    return Finding(DOUBTED, text, severity, rows=len(newest), advice=CHECK_THE_JOIN)


def guard_segments(verdict: Verdict, evidence: Evidence, policy: Policy) -> Verdict:
    """Turn a promotion into a hold if the challenger is clearly worse in some segment.

    All segments share one error rate, half of ``1 - confidence``, so that their number does not
    hold sound versions.
    """
    if not verdict.promote or not evidence.cells:
        return verdict
    parts = [
        (column, name, evidence.take(rows))
        for column, cells in evidence.cells.items()
        for name, rows in split_rows(cells, most=MOST_IN_A_JOB).segments
        if len(rows) >= _FEWEST_SEGMENT_ROWS
    ]
    # A ranking is blind to probabilities that all fell, and the Brier loss to a changed threshold.
    risks = [
        2 * len(parts) * min(_brier_risk(part), _metric_risk(part, policy.tolerance))
        for _, _, part in parts
    ]
    if min(risks, default=1) > (1 - policy.confidence) / 2:
        return verdict.adding(segments_tested=len(parts))
    column, name, part = parts[int(np.argmin(risks))]
    scores = part.in_words(brier=True)
    if part.lacking:
        scores = (
            f"a Brier loss of {part.figures['challenger_brier']:.4f} against the champion's "
            f"{part.figures['champion_brier']:.4f}, on {counted(len(part), 'labelled row')}"
        )
    check = Finding(
        "segment",
        f"It passes overall, but is clearly worse where {quoted(column)} is {quoted(name)}: {scores}.",
        columns=(column,),
        rows=len(part),
        advice="Check that segment's rows and labels.",
    )
    worst = {"column": column, "value": name, **part.figures, "risk": min(risks)}
    figures = verdict.evidence | {"segment": worst, "segments_tested": len(parts)}
    return replace(Verdict.failed(check, figures), look=verdict.look)


def _risk_of_no_skill(score: Estimate, constant: float) -> float:
    error = max(score.value - score.low, 1e-9) / _INTERVAL_Z
    return float(ndtr((constant - score.value) / error))


def _judge_by_brier(evidence: Evidence, policy: Policy) -> Verdict:
    """Compare the two models' Brier losses. The job's metric can veto."""
    brier = evidence.compared_by("brier")
    lead, (challenger, champion) = brier.margin.z, brier.values
    figures = evidence.figures | {"lead": lead, "min_gain": policy.min_gain}
    scores = evidence.in_words(brier=True)
    if lead < -_LEAN_Z and challenger > (1 + _LEAST_LOSS) * champion:
        return Verdict.held(f"Its probabilities are worse than the champion's: {scores}.", figures)
    gain, at_best = evidence.deciding.gain, evidence.deciding.with_unseen_miss()
    if at_best.gain < -policy.tolerance and at_best.margin.z < ndtri((1 - policy.confidence) / 2):
        name = evidence.metric.name if evidence.metric.costs is None else "savings"
        return Verdict.held(f"It is worse in {name}: {scores}.", figures)
    if policy.min_gain and gain < policy.min_gain:
        reason = f"It is not better by min_gain {policy.min_gain:g}: {scores}."
        return Verdict.held(reason, figures)
    result = "they favour it" if min(lead, gain) > 0 else "it is level within their noise"
    if gain <= 0 and lead >= ndtri(policy.confidence):
        result = "its probabilities are clearly better"
    return Verdict.promoted(f"It has learned from newer labels, and {result}: {scores}.", figures)


def _test_gain(evidence: Evidence, min_gain: float) -> tuple[Evidence, float]:
    """Return the rows that decide, and the p-value of a gain of at most ``min_gain`` on them.

    Only target rows show the challenger as it would run, so source rows can neither outvote nor
    dilute them: the target must show a gain, and then may prove it alone or with the source. Those
    are two tests, so the better p-value is doubled.
    """
    if (target := evidence.target_part) is None:
        return evidence, evidence.deciding.p_value(min_gain)
    if target.deciding.gain <= min_gain:
        return target, 1.0
    alone, pooled = target.deciding.p_value(min_gain), evidence.deciding.p_value(min_gain)
    return evidence if pooled < alone else target, min(2 * alone, 2 * pooled, 1.0)


def _rows_to_settle(risk: float, rows: int, allowed: float) -> int:
    """Count the rows to add, given that a z-score grows with their square root; at most tenfold."""
    seen = max(-ndtri(risk), 1e-3)
    factor = min((ndtri(allowed) / seen) ** 2, 10.0)
    return max(10, math.ceil(rows * (factor - 1) / 10) * 10)


def _labels_against(evidence: Evidence) -> str | None:
    """Say how labels that are too few or too alike for a test still speak against a challenger."""
    truth = evidence.champion.truth
    challenger, champion = evidence.challenger.codes == truth, evidence.champion.codes == truth
    wins, losses = int(np.sum(challenger & ~champion)), int(np.sum(champion & ~challenger))
    worse = binom.cdf(wins, wins + losses, 0.5) < _HINT
    mostly_wrong = binom.cdf(challenger.sum(), len(truth), 0.5) < _HINT
    # Missing most of a rare class is no fault in a challenger that misses clearly fewer.
    better = binom.cdf(losses, wins + losses, 0.5) < _HINT
    if not worse and (better or not mostly_wrong):
        return None
    return (
        f"They speak against it all the same: it gets {np.sum(~challenger):,} of them wrong, and "
        f"the champion {np.sum(~champion):,}."
    )


def _brier_risk(part: Evidence) -> float:
    """Return the p-value of "its Brier loss in this segment is no higher than is tolerated"."""
    brier, answers = Metric("brier"), part.champion
    gains = (1 + _BRIER_TOLERANCE) * brier.losses(answers) - brier.losses(part.challenger)
    margin = mean_of(gains, answers)
    if margin.value >= 0:
        return 1.0
    # With a rare class a few rows make all the variance, and are all the degrees of freedom.
    squares = np.bincount(answers.units, answers.weights * gains) ** 2
    return float(stdtr(squares.sum() ** 2 / (squares @ squares), margin.z))


def _metric_risk(part: Evidence, tolerance: float) -> float:
    """Return the p-value of "its score in this segment is no lower than is tolerated"."""
    fewest = rare_rows(part.champion.truth)
    if fewest < _FEWEST_OF_A_CLASS or part.lacking:
        return 1.0
    margin = part.deciding.margin
    z = replace(margin, value=margin.value + tolerance).z
    return float(np.nan_to_num(stdtr(fewest - 1, z), nan=1.0))
