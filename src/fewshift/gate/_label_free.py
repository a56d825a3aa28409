"""What both rules do when the labels allow no comparison."""

import numpy as np
from scipy.stats import binom

from fewshift.gate._memory import Contender
from fewshift.gate._paired import Evidence
from fewshift.gate._policy import FEWEST_ROWS, Policy, Verdict
from fewshift.gate._survey import Survey
from fewshift.gate._verdicts import held, promoted
from fewshift.wording import counted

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
