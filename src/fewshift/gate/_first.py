"""The first champion, which has only a constant prediction to beat."""

import math

from scipy.special import ndtr, ndtri

from fewshift.gate._paired import allowed_risk
from fewshift.gate._policy import FEWEST_ROWS, Policy, Verdict
from fewshift.gate._verdicts import held, promoted
from fewshift.metrics import Estimate, Metric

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
