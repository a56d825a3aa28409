"""What must be true of a challenger, and of the labels, before ``fresh`` compares it at all."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.findings import listed, quoted
from fewshift.gate.evidence import Survey, sampled
from fewshift.gate.memory import Contender
from fewshift.gate.paired import Evidence, metric_margin, promised_skill, ranking_skill
from fewshift.gate.policy import Policy, Verdict, held
from fewshift.tables.names import match_column
from fewshift.tables.weights import representative, sampling_weights
from fewshift.training.outcome import Outcome

# In standard errors. Shuffled labels pass as predictable about one time in ten.
SKILL_Z = 1.28
# Luck gives this lead one time in forty.
_CLEAR_Z = 2.0
# Sound labels fall this far short of what a champion promises about one time in two hundred.
_ALERT_Z = 2.6
# Fewer rows of a class than this may all go unflagged by a sound model.
_FEWEST_TO_FLAG = 5
# How much further than the champion's a challenger's mean probability may lie from the labels.
_FURTHER_OFF = 0.15
# On the development streams, challengers that shuffled labels had spoiled correlated less than this
# with their champion.
_ALIKE = 0.7
# New kinds of row make a source harder. This share of the champion's lead over a constant may go.
_HARDER_SOURCE = 0.15


def _objection(check: str, reason: str, *, alert: bool = False) -> Verdict:
    """Hold a challenger that is not sane. With ``alert`` the fault seems to lie in the data."""
    return held(reason, {"failed_check": check} | ({"alert": True} if alert else {}))


def misjoined_labels(newest: Evidence) -> Verdict | None:
    """Object if neither model predicts the newest labels, though the champion clearly should."""
    theirs = ranking_skill(newest, newest.champion)
    ours = ranking_skill(newest, newest.challenger)
    shortfall = promised_skill(newest, newest.champion) - theirs.value
    if max(ours.z, theirs.z) >= _CLEAR_Z or shortfall < _CLEAR_Z * theirs.error:
        return None
    reason = (
        f"Neither model predicts the {len(newest.truth):,} newest labels clearly better than a "
        f"constant: ROC AUC {0.5 + ours.value:.3f} for the challenger and {0.5 + theirs.value:.3f} "
        "for the champion. They may have been joined to the wrong rows, so they decide nothing."
    )
    # Holding a sound challenger costs a night, and a false alert costs trust, so that takes more.
    is_sure = max(ours.z, theirs.z) < SKILL_Z and shortfall >= _ALERT_Z * theirs.error
    return _objection("newest_labels", reason, alert=is_sure)


def no_skill(
    outcome: Outcome, stored: float, newest: Evidence, answers: Sequence[Predictions]
) -> Verdict | None:
    """Object unless the challenger is better than a constant.

    A few labels of a rare class seldom show that. It is then enough to show it on the source, and
    to rank the newest table much as the champion does. A champion whose ``stored`` source score
    showed no skill is no model to resemble.
    """
    skill = ranking_skill(newest, newest.challenger)
    score, constant = outcome.source_estimate, outcome.source_chance
    skilled_on_source = score.low > constant
    if skill.z >= (SKILL_Z if skilled_on_source else _CLEAR_Z):
        return None
    if not skilled_on_source:
        further = "nor is it on the source"
    elif not stored - constant >= score.value - score.low:
        return None
    elif (agreement := _agreement(*answers)) < _ALIKE:
        further = f"and it ranks the newest rows unlike the champion (correlation {agreement:.2f})"
    else:
        return None
    reason = (
        f"It is not clearly better than a constant on the {len(newest.truth):,} newest labels (ROC "
        f"AUC {0.5 + skill.value:.3f}), {further}."
    )
    return _objection("constant", reason)


def _agreement(ours: Predictions, theirs: Predictions) -> float:
    """Return the rank correlation of two models' probabilities, over all classes."""
    first, second = (rankdata(given.probabilities, axis=0) for given in (ours, theirs))
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return float(np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1.0))


def emptied_columns(survey: Survey, champion: Contender, *, score_fell: bool) -> Verdict | None:
    """Object if the source has lost every value of a column that the champion relies on.

    A column that is empty in the target too, and whose loss costs nothing, has been retired.
    """

    def is_empty(side: int, name: str) -> bool:
        frame = survey.sides[side].frame
        found = match_column(frame, name)
        return found is not None and bool(frame[found].isna().all())

    lost = [
        name
        for name in sorted(champion.model.needed.difference(survey.ignored(champion)))
        if is_empty(0, name) and (score_fell or not is_empty(-1, name))
    ]
    reason = (
        f"The source has no value in {listed(lost)}, which the champion relies on. Mend the "
        "export, or list the column under `ignore` to do without it."
    )
    return _objection("empty_column", reason, alert=True) if lost else None


def worse_on_old_rows(
    survey: Survey,
    outcome: Outcome,
    champion: Contender,
    stored: float,
    newest: Evidence,
    policy: Policy,
) -> Verdict | None:
    """Object if the score on the source has surely fallen below the champion's ``stored`` one.

    A source can grow harder for good, so ranking the newest rows clearly better makes up for it.
    With a time column the two scores are forecasts of different periods, so a fall counts only if
    the champion, too, has lost its hold on the source's labels.
    """
    score, constant = outcome.source_estimate, outcome.source_chance
    # The stored score was about as uncertain as this one.
    doubt = np.sqrt(2) * (score.high - score.value)
    allowed = max(policy.tolerance, _HARDER_SOURCE * (stored - constant))
    if not stored - score.value > allowed + doubt:
        return None
    if survey.roles.time is not None and _still_predicts_source(survey, champion):
        return None
    if metric_margin(newest, Metric("roc_auc", outcome.metric.positive)).z >= _CLEAR_Z:
        return None
    figures = (
        f"{outcome.metric.name} {score.value:.3f} ({score.low:.3f} to {score.high:.3f}) out of "
        f"fold, where the champion had {stored:.3f} and a constant has {constant:.3f}"
    )
    if score.low > constant:
        return _objection(
            "old_rows", f"It is worse on the source, beyond the tolerance: {figures}."
        )
    reason = (
        f"The source's labels can no longer be predicted: {figures}. They may have been joined to "
        "the wrong rows."
    )
    return _objection("old_labels", reason, alert=True)


def _still_predicts_source(survey: Survey, champion: Contender) -> bool:
    source = survey.sides[0]
    labelled = np.flatnonzero((source.codes >= 0) & (source.weights > 0))
    try:
        rows = survey.examine(champion, {0: sampled(labelled)})
    except InputError:  # the source's columns have changed
        return False
    if rows.lacking(Metric()):
        return False
    return ranking_skill(rows, rows.champion).value > promised_skill(rows, rows.champion) / 2


def odd_answers(
    survey: Survey, answers: Sequence[Predictions], rates: NDArray | None
) -> Verdict | None:
    """Object to what the finished model says of the newest table, unless the champion says it too.

    ``answers`` are the challenger's and the champion's. Cross-fitted ones come from other fits, and
    without target labels from another path. ``rates`` are the classes' shares of the newest labels.
    """
    (ours, theirs), expected = answers, expected_rates(survey)
    if one_sided(ours.codes, expected) and not one_sided(theirs.codes, expected):
        answer = quoted(survey.classes[ours.codes[0]])
        return _objection(
            "one_class", f"It answers {answer} for all {len(ours.codes):,} newest rows."
        )
    if rates is None:
        return None
    means = ours.probabilities.mean(axis=0)
    gaps = [np.abs(mean - rates).sum() / 2 for mean in (means, theirs.probabilities.mean(axis=0))]
    if gaps[0] <= gaps[1] + _FURTHER_OFF:
        return None
    code = int(np.argmax(means - rates))
    return _objection(
        "class_rates",
        f"Its mean probability of {quoted(survey.classes[code])} on the newest rows is "
        f"{means[code]:.1%}, but {rates[code]:.1%} of the newest labels are of that class.",
    )


def expected_rates(survey: Survey) -> NDArray:
    """Estimate the newest table's class rates: its labels, and for its other rows all labels."""
    size = len(survey.classes) + 1
    sides = [s.codes[representative(sampling_weights(s.frame), len(s.codes))] for s in survey.sides]
    counts = [np.bincount(codes[codes >= 0], minlength=size) for codes in sides]
    overall, newest = np.sum(counts, axis=0), sides[-1]
    return (counts[-1] + np.sum(newest < 0) * overall / overall.sum()) / len(newest)


def one_sided(decisions: NDArray, rates: NDArray) -> bool:
    """Say whether all rows get one answer, though at these class rates several deserve another."""
    others = (1 - rates[decisions[0]]) * len(decisions)
    return bool(np.ptp(decisions) == 0 and others >= _FEWEST_TO_FLAG)
