"""Probation: labels that came after a promotion under ``fresh`` can undo it."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from fewshift.errors import InputError
from fewshift.gate._margins import brier_margin, metric_margin, ranking_skill
from fewshift.gate._memory import Contender
from fewshift.gate._paired import Evidence, rare_rows
from fewshift.gate._policy import Verdict
from fewshift.gate._sanity import SKILL_Z, misjoined_labels
from fewshift.gate._survey import MOST_SCORED_ROWS, Survey, sampled
from fewshift.gate._verdicts import promoted
from fewshift.gate._yardstick import yardstick_of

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
