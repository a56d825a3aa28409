import numpy as np
import pytest
from scipy.stats import binomtest

from fewshift.errors import InputError
from fewshift.evaluation.metrics import METRICS, Metric, Predictions
from fewshift.evaluation.scores import Estimate
from fewshift.gate.measures import Yardstick
from fewshift.gate.paired import Evidence, allowed_risk, compare
from fewshift.gate.policy import Policy
from fewshift.gate.rules import judge_first, judge_proven, judge_without_labels

NO_SHIFT = (False, 0.9, 0.9)
BALANCED = Metric(positive=1)


def evidence(truth, champion_right, challenger_right, **options):
    truth = np.asarray(truth, int)

    def answers(right):
        codes = np.where(right, truth, 1 - truth)
        return Predictions(codes, np.eye(2)[codes])

    return Evidence(truth, answers(champion_right), answers(challenger_right), **options)


def duel(rows, wins, losses, **options):
    place = np.arange(rows)
    return evidence(place % 2, place >= wins, (place < wins) | (place >= wins + losses), **options)


def verdict(rows, policy=None, looks=0, metric=BALANCED, known=NO_SHIFT):
    if lacking := rows.lacking(metric):
        return judge_without_labels(lacking, rows, policy or Policy(), *known[1:], shifted=known[0])
    return judge_proven(rows, Yardstick(metric), policy or Policy(), looks)


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (9, 3), (20, 12)])
def test_on_accuracy_it_is_the_exact_sign_test(wins, losses):
    exact = binomtest(wins, wins + losses, alternative="greater").pvalue
    risk = compare(duel(200, wins, losses), Metric("accuracy")).risk
    assert 0.75 * exact < risk < 1.5 * exact


def test_all_looks_together_spend_no_more_than_the_error_rate():
    assert 0.099 < sum(allowed_risk(0.9, look) for look in range(1, 10_000)) < 0.1


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_promotes_a_clear_gain_and_holds_a_loss(name):
    assert verdict(duel(200, 40, 4), metric=Metric(name, 1)).promote
    assert not verdict(duel(200, 4, 40), metric=Metric(name, 1)).promote


def test_a_later_look_needs_more_and_says_how_much():
    rows = duel(100, 12, 3)
    assert verdict(rows).promote
    held = verdict(rows, looks=9)
    assert (held.promote, held.look) == (False, 10)
    assert "more labelled rows" in held.reason


def test_min_gain_must_be_shown_not_merely_seen():
    rows = duel(200, 24, 4)
    assert verdict(rows, Policy(min_gain=0.02)).promote
    assert not verdict(rows, Policy(min_gain=0.09)).promote


def test_agreement_on_two_positives_proves_nothing_about_positives():
    truth = np.arange(200) < 2
    assert not verdict(evidence(truth, np.arange(200) < 170, np.ones(200, bool))).promote


def test_luck_in_classes_of_one_row_is_seen_as_luck():
    truth, rows = np.r_[np.zeros(40, int), 1:10], np.arange(49)
    champion = np.where(rows >= 46, 0, truth)
    models = (Predictions(codes, np.eye(10)[codes]) for codes in (champion, truth))
    assert compare(Evidence(truth, *models), Metric()).risk == pytest.approx(1 / 8, rel=0.25)


def test_wins_within_one_group_are_one_win():
    assert verdict(duel(100, 20, 0)).promote
    assert not verdict(duel(100, 20, 0, units=np.arange(100) // 20)).promote


def test_selection_weights_count():
    weights = np.where(np.arange(100) < 20, 0.1, 1.0)
    assert verdict(duel(100, 20, 5)).promote
    assert not verdict(duel(100, 20, 5, weights=weights)).promote


@pytest.mark.parametrize("truth", [[], [0, 1] * 4, [0] * 50])
def test_too_little_evidence_holds_without_spending_a_look(truth):
    held = verdict(evidence(truth, False, True))
    assert (held.promote, held.look) == (False, None)
    assert "Labels for at least" in held.reason


@pytest.mark.parametrize(
    ("known", "promoted"),
    [
        ((True, 0.90, 0.89), True),
        ((False, 0.90, 0.95), False),
        ((True, 0.90, 0.85), False),
        ((True, np.nan, 0.95), False),
    ],
)
def test_without_labels_promote_needs_shift_and_a_like_source_score(known, promoted):
    nothing = evidence([], False, True)
    found = verdict(nothing, Policy(without_labels="promote"), known=known)
    assert found.promote == promoted
    assert found.evidence["label_free"]
    assert not verdict(nothing, known=known).promote


def test_the_first_version_must_clearly_beat_a_constant():
    good, lucky, bad = (Estimate(v, v - 0.1, v + 0.1, 50) for v in (0.8, 0.55, 0.3))
    assert judge_first(BALANCED, [(lucky, 0.5), (good, 0.5)], Policy(), 0).promote
    assert not judge_first(BALANCED, [(lucky, 0.5)], Policy(), 0).promote
    assert not judge_first(BALANCED, [(bad, 0.5), (good, 0.5)], Policy(), 0).promote


@pytest.mark.slow
def test_a_challenger_that_is_no_better_is_rarely_promoted_over_many_nights():
    rng, promoted = np.random.default_rng(0), 0
    for _ in range(60):
        champion = rng.random(400) < 0.8
        for look, rows in enumerate(range(100, 401, 50)):
            differs = rng.random(rows) < np.where(champion[:rows], 0.125, 0.5)
            seen = evidence(np.arange(rows) % 2, champion[:rows], champion[:rows] ^ differs)
            if verdict(seen, looks=look).promote:
                promoted += 1
                break
    assert promoted <= 6


@pytest.mark.parametrize("keys", [{"confidence": 90}, {"min_gain": -0.1}, {"evidence_window": 0}])
def test_a_policy_refuses_values_that_would_open_the_gate(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        Policy(**keys)


def test_a_reason_asks_for_no_more_labels_than_the_window_holds():
    def reason(capacity):
        return judge_proven(duel(100, 8, 5), Yardstick(BALANCED), Policy(), 0, capacity).reason

    assert "more labelled rows" in reason(5000)
    assert "more labelled rows" not in reason(150) and "evidence_window" in reason(150)
