import numpy as np
import pytest
from sklearn import metrics

from fewshift.evaluation.metrics import SCORES, Predictions, all_scores, chance_levels
from fewshift.evaluation.scores import Judged


def answers(truth, rng, skill=1.5, n_classes=2):
    logits = skill * np.eye(n_classes)[truth] + rng.normal(size=(len(truth), n_classes))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return Predictions(probabilities.argmax(axis=1), probabilities)


def judged(truth, groups=None, **more):
    groups = np.arange(len(truth)) if groups is None else groups
    return Judged(truth, np.ones(len(truth)), groups, 1, **more)


def width(score):
    return score.high - score.low


@pytest.mark.parametrize("n_classes", [2, 4])
def test_all_scores_agree_with_scikit_learn(n_classes):
    rng = np.random.default_rng(100)
    truth, weights = rng.integers(0, n_classes, 300), rng.random(300)
    given, two = answers(truth, rng, n_classes=n_classes), n_classes == 2
    decided, weighted = (truth, given.codes), {"sample_weight": weights}
    ranked = (truth, given.probabilities[:, 1]) if two else (np.eye(4)[truth], given.probabilities)
    averaged = weighted | {"average": "binary" if two else "macro"}
    assert all_scores(truth, given, 1 if two else None, weights) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(*decided, **weighted),
            "balanced_accuracy": metrics.balanced_accuracy_score(*decided, **weighted),
            "f1": metrics.f1_score(*decided, **averaged),
            "precision": metrics.precision_score(*decided, **averaged),
            "recall": metrics.recall_score(*decided, **averaged),
            "roc_auc": metrics.roc_auc_score(*ranked, **weighted),
            "average_precision": metrics.average_precision_score(*ranked, **weighted),
            "log_loss": metrics.log_loss(truth, given.probabilities, **weighted),
            "brier": metrics.brier_score_loss(truth, given.probabilities, **weighted),
        }
    )


def test_chance_is_the_best_that_answers_without_skill_reach():
    rng = np.random.default_rng(100)
    truth = (rng.random(40_000) < 0.1).astype(int)
    blind, rates = answers(truth, rng, skill=0), np.tile([0.9, 0.1], (len(truth), 1))
    chance, random = chance_levels(truth, blind, 1), all_scores(truth, blind, 1)
    never, always = (all_scores(truth, Predictions(truth * 0 + code, rates), 1) for code in (0, 1))
    reached = random | {name: never[name] for name in ("accuracy", "log_loss", "brier")}
    assert chance == pytest.approx(reached | {"f1": always["f1"]}, abs=0.015)


@pytest.mark.slow
def test_intervals_and_differences_cover_the_true_values():
    rng = np.random.default_rng(100)
    truth = (rng.random(100_000) < 0.15).astype(int)
    both = [answers(truth, rng), answers(truth, rng, skill=2)]
    true = [all_scores(truth, given, 1) for given in both]
    hits = []
    for rows in rng.integers(0, len(truth), (30, 200)):
        first, second = judged(truth[rows]).compare([given.take(rows) for given in both])
        for name in SCORES:
            score, change = first.scores[name], second.differences[name]
            gain = true[1][name] - true[0][name]
            hits.append(
                [score.low <= true[0][name] <= score.high, change.low <= gain <= change.high]
            )
    assert np.mean(hits, axis=0) == pytest.approx([0.9, 0.9], abs=0.07)


def test_a_small_gain_on_the_same_rows_is_seen_and_none_is_not():
    rng = np.random.default_rng(100)
    truth = rng.integers(0, 2, 1000)
    first = answers(truth, rng, skill=0.5)
    mended = np.where(np.arange(1000) < 40, truth, first.codes)
    cards = judged(truth, costs=np.array([[0, 1], [10, 0]])).compare(
        [first, Predictions(mended, first.probabilities), first]
    )
    assert cards[1].scores["accuracy"].low < cards[0].scores["accuracy"].high
    assert [cards[1].differences[name].verdict for name in ("accuracy", "cost")] == ["better"] * 2
    assert {change.verdict for change in cards[2].differences.values()} == {"unclear"}
    (_, alarms), (missed, _) = cards[0].confusion
    assert cards[0].scores["cost"].value == pytest.approx((alarms + 10 * missed) / 1000)
    assert cards[0].scores["cost"].chance == pytest.approx(np.mean(truth == 0))


def test_a_large_table_has_the_textbook_interval():
    rng = np.random.default_rng(100)
    truth = (rng.random(200_000) < 0.002).astype(int)
    (card,) = judged(truth).compare([answers(truth, rng)])
    for name, rows in (("accuracy", len(truth)), ("recall", truth.sum())):
        share = card.scores[name].value
        expected = 2 * 1.645 * np.sqrt(share * (1 - share) / rows)
        assert width(card.scores[name]) == pytest.approx(expected, rel=0.15)


def test_copies_within_a_group_add_no_certainty():
    rng = np.random.default_rng(100)
    truth, copies = rng.integers(0, 2, 100), np.repeat(np.arange(100), 9)
    given = answers(truth, rng)
    (once,) = judged(truth).compare([given])
    (grouped,) = judged(truth[copies], copies).compare([given.take(copies)])
    assert width(grouped.scores["accuracy"]) == pytest.approx(
        width(once.scores["accuracy"]), rel=0.2
    )


@pytest.mark.parametrize("truth", [[0], [1], [0, 0, 0], [1, 1]])
def test_rows_of_one_class_have_no_ranking(truth):
    truth = np.array(truth)
    first, second = judged(truth).compare([answers(truth, np.random.default_rng(0))] * 2)
    assert np.isnan(first.scores["roc_auc"].value)
    assert second.differences["roc_auc"].verdict == "unclear"
