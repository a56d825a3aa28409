"""The rule ``proven``: a challenger replaces the champion only when it is shown to be better."""

import math

from scipy.special import ndtri

from fewshift.gate._paired import Evidence, allowed_risk, compare
from fewshift.gate._policy import Policy, Verdict
from fewshift.gate._verdicts import held, promoted
from fewshift.gate._yardstick import Yardstick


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
