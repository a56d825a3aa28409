"""What both rules do when the labels allow no comparison."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from fewshift.gate._paired import Evidence
from fewshift.gate._policy import FEWEST_ROWS, Policy, Verdict
from fewshift.gate._verdicts import held, promoted

_NEEDED = f"Labels for at least {FEWEST_ROWS} recent rows, of every class, allow a test."
# Nothing speaks for a label-free promotion but a guess, so a hint against it is enough.
_HINT = 0.15


@dataclass(frozen=True)
class LabelFree:
    """What is known without labels: whether shift was found, and out-of-fold source scores."""

    shifted: bool
    champion: float
    challenger: float


def judge_without_labels(
    lacking: str, evidence: Evidence, policy: Policy, known: LabelFree
) -> Verdict:
    """Decide on a challenger that cannot be tested, for the reason ``lacking``."""
    rows = len(evidence.truth)
    if policy.without_labels == "hold":
        return held(f"{lacking} {_NEEDED}", {"rows": rows})
    figures = {
        "rows": rows,
        "label_free": True,
        "shifted": known.shifted,
        "champion_source": known.champion,
        "challenger_source": known.challenger,
    }
    scores = f"its source score is {known.challenger:.3f} against {known.champion:.3f}"
    if objection := _labels_against(evidence):
        return held(f"{lacking} {objection} {_NEEDED}", figures)
    if not known.shifted:
        return held(f"{lacking} No shift calls for a new model. {_NEEDED}", figures)
    if not known.challenger >= known.champion - policy.tolerance:
        reason = f"{lacking} Shift was found, but {scores}, beyond the tolerance. {_NEEDED}"
        return held(reason, figures)
    reason = (
        f"The job says without_labels: promote, shift was found, and {scores}. "
        "This is label-free advice, not proof that it is better."
    )
    return promoted(reason, figures)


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
