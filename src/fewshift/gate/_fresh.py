"""The rule ``fresh``: a challenger that learned from newer labels wins unless they lean against it."""

from scipy.special import ndtri

from fewshift.gate._margins import brier_margin, metric_margin
from fewshift.gate._paired import Evidence
from fewshift.gate._policy import Policy, Verdict
from fewshift.gate._verdicts import held, promoted
from fewshift.gate._yardstick import Yardstick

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
