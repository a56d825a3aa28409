"""The rules on made-up answers: their error rates, and what each of them can see."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.comparison import ranking_skill
from fewshift.evaluation.metrics import METRICS, Metric
from fewshift.evaluation.scores import Estimate
from fewshift.gate.evidence import Evidence
from fewshift.gate.policy import Policy, Verdict, probation_fallback
from fewshift.gate.rules import (
    guard_segments,
    judge_first,
    judge_fresh,
    judge_proven,
    judge_without_labels,
)

from .runs import FRESH, PROVEN

BALANCED = Metric(positive=1)


def evidence(truth, champion_right, challenger_right, metric=BALANCED, **rows):
    truth = np.asarray(truth, int)

    def said(right):
        return Predictions.certain(np.where(right, truth, 1 - truth), 2)

    return Evidence(Answers(truth, said(champion_right), **rows), said(challenger_right), metric)


def duel(rows, wins, losses, **options):
    place = np.arange(rows)
    return evidence(place % 2, place >= wins, (place < wins) | (place >= wins + losses), **options)


def verdict(rows, policy=PROVEN, looks=0, known=(False, 0.9, 0.9)):
    if rows.lacking:
        return judge_without_labels(rows, policy, *known[1:], shifted=known[0])
    return judge_proven(rows, policy, looks)


def answers(chances, threshold=0.5):
    return Predictions((chances > threshold).astype(int), np.column_stack([1 - chances, chances]))


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (9, 3), (20, 12)])
def test_on_accuracy_it_is_the_exact_sign_test(wins, losses):
    exact = binomtest(wins, wins + losses, alternative="greater").pvalue
    risk = verdict(duel(200, wins, losses, metric=Metric("accuracy"))).evidence["risk"]
    assert 0.75 * exact < risk < 1.5 * exact


def test_all_looks_together_spend_no_more_than_the_error_rate():
    assert 0.099 < sum(PROVEN.allowed_risk(look) for look in range(1, 10_000)) < 0.1


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_promotes_a_clear_gain_and_holds_a_loss(name):
    assert verdict(duel(200, 40, 4, metric=Metric(name, 1))).promote
    assert not verdict(duel(200, 4, 40, metric=Metric(name, 1))).promote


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
    old, new = (Predictions.certain(codes, 10) for codes in (champion, truth))
    assert verdict(Evidence(Answers(truth, old), new, Metric())).evidence["risk"] == pytest.approx(
        1 / 8, rel=0.25
    )


def test_wins_within_one_group_are_one_win():
    assert verdict(duel(100, 20, 0)).promote
    assert not verdict(duel(100, 20, 0, groups=np.arange(100) // 20)).promote


def test_selection_weights_count():
    weights = np.where(np.arange(100) < 20, 0.1, 1.0)
    assert verdict(duel(100, 20, 5)).promote
    assert not verdict(duel(100, 20, 5, weights=weights)).promote


@pytest.mark.parametrize("truth", [[], [0, 1] * 4, [0] * 50])
def test_too_little_evidence_holds_without_spending_a_look(truth):
    held = verdict(evidence(truth, False, True))
    assert (held.promote, held.look) == (False, None)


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
        return judge_proven(duel(100, 8, 5), Policy(), 0, capacity).reason

    assert "more labelled rows" in reason(5000)
    assert "more labelled rows" not in reason(150) and "evidence_window" in reason(150)


def test_a_coin_seldom_becomes_the_first_champion_in_thirty_tries():
    rng, metric = np.random.default_rng(0), Metric(positive=1)

    def coin():
        value = rng.binomial(100, 0.5) / 100
        reach = 1.645 * np.sqrt(value * (1 - value) / 100)
        return Estimate(value, value - reach, value + reach, 100)

    def is_crowned():
        tries = ((coin(), coin()) for _ in range(30))
        verdicts = (
            judge_first(metric, [(score, 0.5) for score in pair], PROVEN, looks)
            for looks, pair in enumerate(tries)
        )
        return any(verdict.promote for verdict in verdicts)

    assert sum(is_crowned() for _ in range(500)) <= 60


def test_worse_probabilities_hold_and_so_do_worse_decisions():
    rng = np.random.default_rng(0)
    chances = rng.random(400)
    truth = (rng.random(400) < chances).astype(int)
    equal = Evidence(Answers(truth, answers(chances)), answers(chances), BALANCED)
    assert judge_fresh(equal, FRESH).promote
    assert not judge_fresh(
        replace(equal, predictions=answers((chances > 0.5) * 1.0)), FRESH
    ).promote
    eager = replace(equal, predictions=answers(chances, 0.1))
    assert not judge_fresh(eager, FRESH).promote and not judge_proven(eager, PROVEN, 0).promote
    # The same decisions are the cheaper ones when a miss costs ten false alarms.
    costly = replace(eager, metric=replace(BALANCED, costs=np.array([[0, 1.0], [10, 0]])))
    found = judge_fresh(costly, FRESH)
    assert found.promote and judge_proven(costly, PROVEN, 0).promote
    assert found.evidence["champion_cost"] == pytest.approx(
        np.mean(np.where(truth, 10 * (chances <= 0.5), chances > 0.5))
    )


@pytest.mark.parametrize("seed", range(6))
def test_no_decision_depends_on_the_scale_of_the_brier_loss_or_of_the_costs(seed):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(size=300)
    truth = (rng.random(300) < expit(2 * log_odds)).astype(int)
    first, second = (
        answers(expit(2 * log_odds + noise * rng.normal(size=300))) for noise in (1, seed / 2)
    )

    def decisions(n_classes, currency):
        metric = Metric(
            positive=1, costs=currency * np.array([[0, 1], [3, 0]]), n_classes=n_classes
        )
        rows = Evidence(Answers(truth, first), second, metric)
        fresh, proven = (
            judge_fresh(rows, FRESH),
            judge_proven(rows, replace(PROVEN, min_gain=0.01), 0),
        )
        return fresh.promote, fresh.evidence["lead"], proven.promote, proven.evidence["risk"]

    assert decisions(2, 1.0) == pytest.approx(decisions(3, 1e-12))


@pytest.mark.parametrize("classes", [2, 5])
def test_the_standard_errors_are_those_of_luck(classes):
    rng, skills, leads = np.random.default_rng(0), [], []
    for _ in range(200):
        chances = (rng.dirichlet(np.ones(classes), 80) for _ in range(2))
        first, second = (Predictions(p.argmax(axis=1), p) for p in chances)
        champion = Answers(rng.integers(classes, size=80), first, rng.uniform(0.2, 2, 80))
        skills.append(ranking_skill(champion).z)
        leads.append(Evidence(champion, second, Metric()).compared_by("brier").margin.z)
    assert np.std([skills, leads], axis=1) == pytest.approx([1, 1], abs=0.2)


def population(seed):
    rng = np.random.default_rng(seed)
    log_odds = 2 * rng.normal(size=3000) - 2
    return rng, log_odds, (rng.logistic(size=3000) < log_odds).astype(int)


def guarded(truth, champion, challenger, sites):
    cells = {"site": pd.Series([f"s{site}" for site in sites])}
    old, new = answers(expit(champion)), answers(expit(challenger))
    rows = Evidence(Answers(truth, old), new, Metric("roc_auc", 1), cells=cells)
    return guard_segments(Verdict.promoted("It is better.", {}, look=2), rows, PROVEN)


def test_a_challenger_that_is_better_overall_is_held_for_one_segment():
    rng, log_odds, truth = population(1)
    sites = rng.integers(6, size=3000)
    champion = log_odds + 1.5 * rng.normal(size=3000)
    challenger = np.where(sites == 2, -2, log_odds)
    assert roc_auc_score(truth, challenger) > roc_auc_score(truth, champion)
    held = guarded(truth, champion, challenger, sites)
    assert (held.promote, held.look, held.evidence["segment"]["value"]) == (False, 2, "s2")
    assert [(found.code, found.columns) for found in held.findings] == [("segment", ("site",))]


def test_many_small_segments_do_not_hold_an_equal_challenger():
    for seed in range(4):
        rng, log_odds, truth = population(seed)
        rivals = log_odds + 0.7 * rng.normal(size=(2, 3000))
        passed = guarded(truth, *rivals, rng.integers(60, size=3000))
        assert passed.promote and passed.evidence["segments_tested"] >= 58


@dataclass
class Past:
    action: str
    version: int
    previous: int
    evidence: dict = field(default_factory=dict)


def test_probation_lasts_until_enough_labels_have_tested_the_champion():
    history = [Past("promoted", 2, 1, {"probation": True}), Past("held", 3, 2, {"rows": 5000})]
    assert probation_fallback(history) == 1
    passed = Past("held", 4, 2, {"new_labels": 1000})
    for last in (passed, Past("rolled_back", 1, 2), Past("promoted", 3, 2), Past("moved", 3, 2)):
        assert probation_fallback([*history, last]) is None


@pytest.mark.parametrize(("audited", "passes"), [(40, True), (800, False)])
def test_a_thin_audit_without_a_miss_does_not_show_that_flagging_more_is_worse(audited, passes):
    truth = np.r_[np.arange(200) < 60, np.zeros(audited)].astype(int)
    at, chances = np.arange(len(truth)), np.c_[0.9 - 0.5 * truth, 0.1 + 0.5 * truth]
    flags = (Predictions((at < 200 + more).astype(int), chances) for more in (0, audited // 5))
    champion = Answers(truth, next(flags), np.where(at < 200, 1, 800 / audited))
    evidence = Evidence(champion, next(flags), Metric("f1", 1, np.array([[0, 1], [10, 0.0]])))
    assert judge_fresh(evidence, Policy(rule="fresh")).promote == passes
