"""Whether the champion still works: its score on new labels, its answers, and its features."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, chance_level
from fewshift.evaluation.scores import Estimate, estimate
from fewshift.findings import counted, listed, quoted
from fewshift.gate.evidence import MOST_SCORED_ROWS, Survey, sampled
from fewshift.gate.measures import Yardstick, mean_cost, rare_in_words, yardstick_of
from fewshift.gate.memory import Claims, Contender
from fewshift.gate.outages import Outage, newest_outages
from fewshift.gate.paired import Evidence, class_rates, mean_of, rare_rows
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.gate.sanity import expected_rates, one_sided

# A smaller drop is not worth an alert, however sure.
_LEAST_DROP = 0.02
# A bootstrap of fewer rare rows cannot see how much luck is in them, so their score decides nothing.
_FEWEST_RARE_ROWS = 5
# Widens two 90% intervals, so that a sound champion raises about one false alarm in a hundred.
_CAUTION = 1.4
# Labels clear a champion whose features changed when they show no drop, or rule out one of this size.
_HARMLESS_DROP = 0.1
# A mean probability is far from a class's rate at this gap or, for a rare class, this odds ratio,
# and then only at this many standard errors.
_FAR_GAP, _FAR_ODDS, _SURE_Z = 0.15, 3.0, 3.0


@dataclass(frozen=True)
class Health:
    """How the champion is doing. ``changed`` are features that it relies on and that moved or broke.

    ``score``, ``chance``, ``labelled_rate`` and ``cost`` are of labelled rows that are new to it,
    ``flag_rate`` and ``mean_probability`` of the newest table, and the ``expected`` ones of its
    training. The rates are those of the positive class.

    >>> Health(False, "There are too few new labels to score it.", flag_rate=0.04).score is None
    True
    """

    degraded: bool
    message: str
    score: Estimate | None = None
    expected: float | None = None
    changed: tuple[str, ...] = ()
    chance: float | None = None
    expected_chance: float | None = None
    labelled_rate: float | None = None
    flag_rate: float | None = None
    mean_probability: float | None = None
    cost: float | None = None
    outages: tuple[Outage, ...] = ()


def check_health(survey: Survey, champion: Contender, diagnosis: ShiftDiagnosis | None) -> Health:
    """Check the champion against the newest rows, and the labels that it has not learned from."""
    try:
        changed = changed_features(survey, champion, diagnosis)
        answers = survey.answers(champion.model, [survey.sample()])
        outages = newest_outages(survey, champion)
        evidence, shows_change = _new_labels(survey, champion, changed)
    except InputError as error:
        return Health(degraded=True, message=f"It cannot score the new rows. {error}")
    claims, yardstick = champion.claims, yardstick_of(survey, champion)
    metric, figures = yardstick.metric, dict[str, Any]()
    sentences, faults, cleared = [], [], False
    if metric.positive is not None:
        figures["flag_rate"] = float(np.mean(answers.codes == metric.positive))
        figures["mean_probability"] = float(answers.probabilities[:, metric.positive].mean())
    if evidence is not None and metric.positive is not None:
        figures["labelled_rate"] = float(class_rates(evidence)[metric.positive])
    if evidence is not None:
        faults.append(_far_from_labels(evidence, survey, metric.positive))
    dropped = False
    if evidence is not None and not evidence.lacking(metric):
        truth, weights = evidence.truth, evidence.weights
        score = estimate(metric, truth, evidence.champion, weights, evidence.units)
        chance = chance_level(metric, truth, weights)
        figures |= {"score": score, "chance": chance}
        expected, claimed = _expected_now(claims, chance), claims.estimate
        doubt = _CAUTION * math.hypot(claimed.value - claimed.low, score.high - score.value)
        rare, drop = rare_rows(truth, metric), expected - score.value
        if rare >= _FEWEST_RARE_ROWS:
            dropped = drop > max(doubt, _LEAST_DROP)
            cleared = shows_change and (
                drop <= _LEAST_DROP or score.low >= expected - _HARMLESS_DROP
            )
            # A column that comes in runs, such as a monthly rate, moves every time.
            cleared |= set(changed) <= set(claims.in_runs or ())
        sentences.append(_score_in_words(claims, score, chance, rare_in_words(rare, metric)))
        if yardstick.costs is not None:
            figures["cost"] = mean_cost(evidence, evidence.champion, yardstick.costs)
            sentences.append(f"Its decisions cost {figures['cost']:,.3f} per row.")
            faults.append(_dearer_than_a_constant(evidence, yardstick))
    if one_sided(answers.codes, expected_rates(survey)):
        answer = quoted((*survey.classes, "a class that no label has")[answers.codes[0]])
        flags_none = metric.positive not in (None, answers.codes[0])
        start = "It flags no row: it answers" if flags_none else "It answers"
        faults.append(f"{start} {answer} for all {len(answers.codes):,} newest rows.")
    if failed := [outage.column for outage in outages if outage.matters]:
        faults.append(f"Its newest rows have an outage in {listed(failed)}.")
    sentences += filter(None, faults)
    if changed:
        sentences.append(
            f"{counted(len(changed), 'feature')} that it relies on moved or broke: "
            f"{listed(changed)}."
        )
    if "score" not in figures:
        sentences.append("There are too few new labels to score it.")
    return Health(
        dropped or any(faults) or (bool(changed) and not cleared),
        " ".join(sentences),
        expected=claims.estimate.value,
        changed=changed,
        outages=outages,
        expected_chance=claims.chance,
        **figures,
    )


def changed_features(
    survey: Survey, version: Contender, diagnosis: ShiftDiagnosis | None
) -> tuple[str, ...]:
    """Name the features that a version relies on and that broke or moved since it was trained."""
    relied = set(version.model.features) - set(version.claims.broken)
    features = diagnosis.features if diagnosis else ()
    broken = [f.name for f in features if f.state == "broken" and f.name in relied]
    return tuple(dict.fromkeys([*broken, *survey.far(version.model)]))


def _new_labels(
    survey: Survey, champion: Contender, changed: tuple[str, ...]
) -> tuple[Evidence | None, bool]:
    """Return the evidence about the champion, and whether its rows show the ``changed`` features."""
    model, masks = champion.model, survey.evidence_rows(champion)
    rows = {n: sampled(np.flatnonzero(mask), MOST_SCORED_ROWS) for n, mask in enumerate(masks)}
    # Weeks of good evidence must not hide a bad newest batch.
    if survey.has_target and (
        rare_rows(survey.sides[1].codes[rows[1]], Metric()) >= _FEWEST_RARE_ROWS
        or not (len(rows[0]) and survey.speak_for_production(champion, rows[0]))
    ):
        del rows[0]
    rows = {side: positions for side, positions in rows.items() if len(positions)}
    if sum(map(len, rows.values())) < FEWEST_ROWS:
        return None, False
    older = survey.has_target and 0 in rows and bool(changed)
    shows_change = not older or set(changed) <= set(survey.far(model, 0, rows[0]))
    return survey.examine(champion, rows), shows_change


def _expected_now(claims: Claims, chance: float) -> float:
    """Return the score that would be as far from chance to perfect as the claimed one was."""
    follows_base_rate = claims.metric in ("average_precision", "f1")
    if not follows_base_rate or claims.chance is None or claims.chance >= 1:
        return claims.estimate.value
    return chance + (1 - chance) * (claims.estimate.value - claims.chance) / (1 - claims.chance)


def _score_in_words(claims: Claims, score: Estimate, chance: float, rare: str) -> str:
    then = "" if claims.chance is None else f" and chance was {claims.chance:.3f}"
    return (
        f"Its {claims.metric} is {score.value:.3f} ({score.low:.3f} to {score.high:.3f}) on "
        f"{score.rows:,} new labelled rows, {rare}. Chance is {chance:.3f}. When it "
        f"was trained it had {claims.estimate.value:.3f}{then}."
    )


def _far_from_labels(evidence: Evidence, survey: Survey, positive: int | None) -> str | None:
    """Name the class whose mean probability is far from its share of the same rows, if one is."""
    probabilities, rates = evidence.champion.probabilities, class_rates(evidence)
    if rates.max() == 1:  # labels that are all alike were picked, and give no rate
        return None
    means = np.average(probabilities, axis=0, weights=evidence.weights)
    suspect = positive if len(survey.classes) == 2 else None
    code = int(np.abs(means - rates)[:-1].argmax()) if suspect is None else suspect
    gap = mean_of(probabilities[:, code] - (evidence.truth == code), evidence)
    pair: NDArray = np.clip([means[code], rates[code]], 1e-4, 1 - 1e-4)
    # A few rare labels can agree by luck, so the model's own variance is a floor.
    error = max(gap.error, math.sqrt(pair[0] * (1 - pair[0]) / len(evidence.truth)))
    is_far = abs(gap.value) > _FAR_GAP or np.ptp(logit(pair)) > math.log(_FAR_ODDS)
    if not is_far or abs(gap.value) < _SURE_Z * error:
        return None
    return (
        f"Its mean probability of {quoted(survey.classes[code])} is {means[code]:.1%} on new "
        f"labelled rows, of which {rates[code]:.1%} are of that class."
    )


def _dearer_than_a_constant(evidence: Evidence, yardstick: Yardstick) -> str | None:
    costs = yardstick.costs
    assert costs is not None
    constant = class_rates(evidence) @ costs
    excess = (
        costs[evidence.truth, evidence.champion.codes] - costs[evidence.truth, constant.argmin()]
    )
    if mean_of(excess, evidence).z < _SURE_Z:
        return None
    return f"Giving every row the same answer would cost {constant.min():,.3f}."
