"""Holding a challenger that is clearly worse in one segment, however well it does overall."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit
from scipy.stats import binom

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Estimate
from fewshift.evaluation.segments import MOST_IN_A_JOB, split_rows
from fewshift.findings import counted, quoted
from fewshift.gate.evidence import MOST_SCORED_ROWS, Survey, sampled
from fewshift.gate.measures import Yardstick, yardstick_of
from fewshift.gate.memory import Contender
from fewshift.gate.paired import (
    Evidence,
    allowed_risk,
    brier_losses,
    brier_margin,
    compare,
    mean_of,
    metric_margin,
    ranking_skill,
    rare_rows,
)
from fewshift.gate.policy import FEWEST_ROWS, Policy, Verdict, held, promoted
from fewshift.gate.sanity import SKILL_Z, misjoined_labels

# --- The first champion, which has only a constant prediction to beat.


_INTERVAL_Z = float(ndtri(0.95))


def judge_first(
    metric: Metric,
    scores: list[tuple[Estimate, float]],
    policy: Policy,
    looks: int,
    praise: str = "The first champion",
) -> Verdict:
    """Decide on a version that has no champion to beat, after ``looks`` others have failed.

    One of ``scores`` must lie above its constant, and no interval below. The tries share one error
    rate, as those against a champion do, or else a coin would get through in the end.
    """
    scores = [(score, constant) for score, constant in scores if not math.isnan(score.value)]
    if not scores:
        return held("There are too few labelled rows to score it.")
    look = looks + 1
    allowed = allowed_risk(policy.confidence, look)
    risks = [min(len(scores) * _risk(*pair), 1.0) for pair in scores]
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
        reason = f"{praise}: it beats a constant prediction, {shown}."
        return promoted(reason, figures, look)
    reason = (
        f"It does not clearly beat a constant prediction: {shown} "
        f"(p = {risks[place]:.2g}, and look {look} allows {allowed:.2g}). "
        "More labelled rows, or columns that say more about the label, would settle it."
    )
    return held(reason, figures, look)


def _risk(score: Estimate, constant: float) -> float:
    error = max(score.value - score.low, 1e-9) / _INTERVAL_Z
    return float(ndtr((constant - score.value) / error))


# --- What both rules do when the labels allow no comparison.


_NEEDED = f"Labels for at least {FEWEST_ROWS} recent rows, of every class, allow a test."
# Nothing speaks for a label-free promotion but a guess, so a hint against it is enough.
_HINT = 0.15


def judge_without_labels(
    lacking: str,
    evidence: Evidence,
    policy: Policy,
    champion: float,
    challenger: float,
    *,
    shifted: bool,
) -> Verdict:
    """Decide on a challenger that cannot be tested, for the reason ``lacking``, by source scores."""
    rows = len(evidence.truth)
    if policy.without_labels == "hold":
        return held(f"{lacking} {_NEEDED}", {"rows": rows})
    figures = {
        "rows": rows,
        "label_free": True,
        "shifted": shifted,
        "champion_source": champion,
        "challenger_source": challenger,
    }
    scores = f"its source score is {challenger:.3f} against {champion:.3f}"
    if objection := _labels_against(evidence):
        return held(f"{lacking} {objection} {_NEEDED}", figures)
    if not shifted:
        return held(f"{lacking} No shift calls for a new model. {_NEEDED}", figures)
    if not challenger >= champion - policy.tolerance:
        reason = f"{lacking} Shift was found, but {scores}, beyond the tolerance. {_NEEDED}"
        return held(reason, figures)
    reason = (
        f"The job says without_labels: promote, shift was found, and {scores}. "
        "This is label-free advice, not proof that it is better."
    )
    return promoted(reason, figures)


def labels_left_out(survey: Survey, champion: Contender, kept: int) -> str:
    """Say why labelled rows that the user may be counting on are not among those ``kept``."""
    sides, unused, sentences = survey.sides, survey.unused(champion), []
    if survey.has_target and (used := int(np.sum((sides[1].codes >= 0) & ~unused[1]))):
        sentences.append(
            f"{counted(used, 'labelled target row')} cannot serve, because the champion learned "
            "from rows with the same id, group or values. If those are other rows, give the job "
            "an id that is unique across files."
        )
    if old := sum(int(np.sum(m & ~side.recent)) for m, side in zip(unused, sides, strict=True)):
        sentences.append(
            f"Not recent, though new to the champion: {counted(old, 'labelled row')}. A row is "
            "recent if its date, or the day it stood in a target, is within evidence_window of "
            "the newest labels."
        )
    if foreign := sum(int(mask.sum()) for mask in unused) - old - kept:
        sentences.append(
            f"Left out as unlike the target: {counted(foreign, 'labelled source row')}."
        )
    return " ".join(sentences)


def _labels_against(evidence: Evidence) -> str | None:
    """Say how labels that are too few or too alike for a test still speak against a challenger."""
    ours = evidence.challenger.codes == evidence.truth
    theirs = evidence.champion.codes == evidence.truth
    rows, wins, losses = len(ours), int(np.sum(ours & ~theirs)), int(np.sum(theirs & ~ours))
    worse = binom.cdf(wins, wins + losses, 0.5) < _HINT
    mostly_wrong = binom.cdf(ours.sum(), rows, 0.5) < _HINT
    # Missing most of a rare class is no fault in a challenger that misses clearly fewer.
    better = binom.cdf(losses, wins + losses, 0.5) < _HINT
    if not worse and (better or not mostly_wrong):
        return None
    return (
        f"They speak against it all the same: it gets {np.sum(~ours):,} of them wrong, and the "
        f"champion {np.sum(~theirs):,}."
    )


# --- The rule ``fresh``: a challenger that learned from newer labels wins unless they lean against it.


# Labels lean against a challenger whose Brier loss is higher by this many standard errors, and by
# this share: between two models that are nearly the same, a trifle can be sure.
_LEAN_Z, _LEAST_LOSS = 1.0, 0.03
# With this many rows of the rare class, the target needs no help from the source.
_ENOUGH_RARE_ROWS = 20


def judge_fresh(evidence: Evidence, yardstick: Yardstick, policy: Policy) -> Verdict:
    """Compare a sane challenger with the champion on the Brier score; the job's metric can veto.

    Only target rows show the challenger as it would run, so they decide. Where they are few and
    show no clear lead, it must also pass with the recent source rows added.
    """
    target = evidence.target_part(yardstick.metric)
    if target is None or len(target.truth) == len(evidence.truth):
        return _judge(evidence, yardstick, policy)
    alone = _judge(target, yardstick, policy)
    is_clear = alone.evidence["lead"] >= ndtri(policy.confidence)
    if not alone.promote or is_clear or alone.evidence["rare_rows"] >= _ENOUGH_RARE_ROWS:
        return alone
    return _judge(evidence, yardstick, policy)


def _judge(evidence: Evidence, yardstick: Yardstick, policy: Policy) -> Verdict:
    lead = brier_margin(evidence).z
    figures = yardstick.figures(evidence) | {"lead": lead, "min_gain": policy.min_gain}
    scores = yardstick.worded(figures, brier=True)
    if (
        lead < -_LEAN_Z
        and figures["challenger_brier"] > (1 + _LEAST_LOSS) * figures["champion_brier"]
    ):
        return held(f"Its probabilities are worse than the champion's: {scores}.", figures)
    metric = yardstick.deciding(evidence)
    gain = metric_margin(evidence, metric)
    if gain.value < -policy.tolerance and gain.z < ndtri((1 - policy.confidence) / 2):
        return held(f"It is worse in {metric.name}: {scores}.", figures)
    if policy.min_gain and gain.value < policy.min_gain:
        return held(f"It is not better by min_gain {policy.min_gain:g}: {scores}.", figures)
    standing = "they favour it" if min(lead, gain.value) > 0 else "it is level within their noise"
    if gain.value <= 0 and lead >= ndtri(policy.confidence):
        standing = "its probabilities are clearly better"
    return promoted(f"It has learned from newer labels, and {standing}: {scores}.", figures)


# --- The rule ``proven``: a challenger replaces the champion only when it is shown to be better.


def judge_proven(
    evidence: Evidence, yardstick: Yardstick, policy: Policy, looks: int, capacity: float = math.inf
) -> Verdict:
    """Decide on a challenger, after ``looks`` earlier tests against the same champion.

    ``capacity`` is the number of labels that the evidence window can hold.
    """
    look = looks + 1
    allowed = allowed_risk(policy.confidence, look)
    tested, gain, risk = _test(evidence, yardstick, policy.min_gain)
    figures = yardstick.figures(tested)
    figures |= {"risk": risk, "allowed_risk": allowed, "min_gain": policy.min_gain}
    scores, test = (
        yardstick.worded(figures),
        f"p = {risk:.2g}, and look {look} allows {allowed:.2g}",
    )
    if risk <= allowed:
        return promoted(f"It is better: {scores} ({test}).", figures, look)
    if gain <= policy.min_gain:
        margin = f" by min_gain {policy.min_gain:g}" if policy.min_gain else ""
        return held(f"It is not better{margin}: {scores}.", figures, look)
    more = _rows_to_settle(risk, figures["rows"], allowed_risk(policy.confidence, look + 1))
    if len(evidence.truth) + more <= capacity:
        rare = math.ceil(more * figures["rare_rows"] / figures["rows"])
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
    return held(reason, figures, look)


def _test(
    evidence: Evidence, yardstick: Yardstick, min_gain: float
) -> tuple[Evidence, float, float]:
    """Return the rows that decide, the gain on them, and the p-value.

    Only target rows show the challenger as it would run, so source rows can neither outvote nor
    dilute them: the target must show a gain, and then may prove it alone or with the source. Those
    are two tests, so the better p-value is doubled.
    """
    target = evidence.target_part(yardstick.metric)
    if target is None or len(target.truth) == len(evidence.truth):
        result = compare(evidence, yardstick.deciding(evidence), min_gain)
        return evidence, result.gain, result.risk
    alone = compare(target, yardstick.deciding(target), min_gain)
    if alone.gain <= min_gain:
        return target, alone.gain, 1.0
    pooled = compare(evidence, yardstick.deciding(evidence), min_gain)
    rows, result = (evidence, pooled) if pooled.risk < alone.risk else (target, alone)
    return rows, result.gain, min(2 * result.risk, 1.0)


def _rows_to_settle(risk: float, rows: int, allowed: float) -> int:
    """Count the rows to add, given that a z-score grows with their square root; at most tenfold."""
    seen = max(-ndtri(risk), 1e-3)
    factor = min((ndtri(allowed) / seen) ** 2, 10.0)
    return max(10, math.ceil(rows * (factor - 1) / 10) * 10)


# --- Probation: labels that came after a promotion under ``fresh`` can undo it.


# The confidence in each of the two scores, so that an equal champion is sent back by about one
# review in a hundred. The rare rows make the variance, so they are the degrees of freedom.
_SURE = 0.995


def review_probation(survey: Survey, champion: Contender, predecessor: Contender) -> Verdict | None:
    """Return the verdict that restores the predecessor, if later labels clearly favour it.

    They must favour it in the Brier score or the job's metric, and not the champion in the other.
    """
    if survey.ignored(predecessor):  # it must not win its place back by such a column
        return None
    try:
        evidence = _later_evidence(survey, champion, predecessor)
    except InputError:  # one of them cannot read the new rows
        return None
    yardstick = yardstick_of(survey, champion)
    if evidence is None or evidence.lacking(yardstick.metric):
        return None
    # Weeks of old evidence must not hide a bad newest batch, nor may misjoined labels decide.
    for rows in filter(None, (evidence.target_part(yardstick.metric), evidence)):
        if misjoined_labels(rows) or ranking_skill(rows, rows.challenger).z < SKILL_Z:
            return None
        leads = brier_margin(rows).z, metric_margin(rows, yardstick.deciding(rows)).z
        if min(leads) < 0:
            return None
        if max(leads) >= stdtrit(rare_rows(rows.truth, yardstick.metric), _SURE):
            figures = yardstick.figures(rows) | {"probation": True}
            scores = yardstick.worded(figures, brier=True)
            return promoted(f"Later labels favour its predecessor: {scores}.", figures)
    return None


def _later_evidence(survey: Survey, champion: Contender, predecessor: Contender) -> Evidence | None:
    """Pair both versions' answers on the recent rows new to both. The predecessor challenges."""
    masks = zip(survey.evidence_rows(champion), survey.unused(predecessor), strict=True)
    rows = {}
    for side, (later, unused) in enumerate(masks):
        positions = sampled(np.flatnonzero(later & unused), MOST_SCORED_ROWS)
        if len(positions) and (side == 1 or survey.speak_for_production(champion, positions)):
            rows[side] = positions
    if not rows:
        return None
    frames = [survey.sides[side].frame.iloc[positions] for side, positions in rows.items()]
    answers = survey.answers(predecessor.model, frames)
    return replace(survey.examine(champion, rows), challenger=answers)


# --- Holding a challenger that is clearly worse in one segment, however well it does overall.


# A smaller segment can show next to nothing, and testing it would only take power from the others.
_FEWEST_ROWS = 30
# The bootstrap of a metric is too sure of itself with fewer rows of a class.
_FEWEST_OF_A_CLASS = 10
# Two sound fits of the same data differ by about this share of a segment's Brier loss.
_BRIER_TOLERANCE = 0.05


def guard_segments(
    verdict: Verdict, evidence: Evidence, cells: pd.DataFrame, yardstick: Yardstick, policy: Policy
) -> Verdict:
    """Turn a promotion into a hold if the challenger is clearly worse in some segment.

    ``cells`` has the job's segment columns, with a line for each evidence row. All segments share
    one error rate, half of ``1 - confidence``, so that their number does not hold sound versions.
    """
    if not verdict.promote or cells.empty:
        return verdict
    parts = [
        (str(column), name, _part(evidence, rows))
        for column in cells
        for name, rows in split_rows(cells[column], most=MOST_IN_A_JOB).segments
        if len(rows) >= _FEWEST_ROWS
    ]
    risks = [
        len(parts) * _risk_segment_guard(part, yardstick, policy.tolerance) for _, _, part in parts
    ]
    if min(risks, default=1) > (1 - policy.confidence) / 2:
        return verdict.adding(segments_tested=len(parts))
    column, name, part = parts[int(np.argmin(risks))]
    figures = yardstick.figures(part)
    if part.lacking(yardstick.metric):
        scores = (
            f"a Brier loss of {figures['challenger_brier']:.4f} against the champion's "
            f"{figures['champion_brier']:.4f}, on {counted(figures['rows'], 'labelled row')}"
        )
    else:
        scores = yardstick.worded(figures, brier=True)
    reason = (
        f"It passes overall, but is clearly worse where {quoted(column)} is {quoted(name)}: "
        f"{scores}. Check that segment's rows and labels."
    )
    found = {
        "failed_check": "segment",
        "segment": {"column": column, "value": name, **figures, "risk": min(risks)},
        "segments_tested": len(parts),
    }
    kept = {key: value for key, value in verdict.evidence.items() if key != "probation"}
    return replace(verdict, promote=False, reason=reason, evidence=kept | found)


def _part(evidence: Evidence, rows: NDArray) -> Evidence:
    answers = evidence.champion.take(rows), evidence.challenger.take(rows)
    units = None if evidence.units is None else evidence.units[rows]
    return Evidence(evidence.truth[rows], *answers, evidence.row_weights[rows], units)


def _risk_segment_guard(part: Evidence, yardstick: Yardstick, tolerance: float) -> float:
    """Return the p-value of "no worse than is tolerated", in probabilities and in the job's metric.

    Each sees what the other cannot: a ranking is blind to probabilities that all fell, and the Brier
    loss to a changed threshold. The two tests share the segment's error rate.
    """
    return 2 * min(_brier_risk(part), _metric_risk(part, yardstick, tolerance))


def _brier_risk(part: Evidence) -> float:
    tolerated = (1 + _BRIER_TOLERANCE) * brier_losses(part.truth, part.champion)
    gains = tolerated - brier_losses(part.truth, part.challenger)
    margin = mean_of(gains, part)
    if margin.value >= 0:
        return 1.0
    # With a rare class a few rows make all the variance, and are all the degrees of freedom.
    squares = np.bincount(part.row_units, part.row_weights * gains) ** 2
    return float(stdtr(squares.sum() ** 2 / (squares @ squares), margin.z))


def _metric_risk(part: Evidence, yardstick: Yardstick, tolerance: float) -> float:
    counts = np.bincount(part.truth)
    fewest = len(part.truth) - counts.max()
    if fewest < _FEWEST_OF_A_CLASS or part.lacking(yardstick.metric):
        return 1.0
    margin = metric_margin(part, yardstick.deciding(part))
    z = replace(margin, value=margin.value + tolerance).z
    return float(np.nan_to_num(stdtr(fewest - 1, z), nan=1.0))
