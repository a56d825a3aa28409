import numpy as np
import pytest
from sklearn import metrics as reference

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions, codes_among
from fewshift.evaluation.comparison import compare, score_together
from fewshift.evaluation.metrics import SCORES, Metric, scorecard
from fewshift.evaluation.scores import score, share

ACCURACY = Metric("accuracy")


def predictions(truth, rng, skill=1.5, n_classes=2):
    # Rounded, so that many scores tie.
    logits = np.round(skill * np.eye(n_classes)[truth] + rng.normal(size=(len(truth), n_classes)))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return Predictions(probabilities.argmax(axis=1), probabilities)


def paired(answers, rival, metric):
    return score_together([rival, answers], [metric])[1][metric.name]


def width(interval):
    return interval.high - interval.low


@pytest.fixture
def rng():
    return np.random.default_rng(100)


@pytest.mark.parametrize(("n_classes", "positive"), [(2, 0), (2, 1), (4, None), (4, 2)])
def test_every_score_equals_scikit_learns(rng, n_classes, positive):
    truth, weights = rng.integers(0, n_classes, 300), rng.random(300)
    given = predictions(truth, rng, n_classes=n_classes)
    about, weighted = (
        range(n_classes) if positive is None else [positive],
        {"sample_weight": weights},
    )

    def averaged(name, said):
        function = getattr(reference, f"{name}_score")
        return np.mean([function(truth == code, said[:, code], **weighted) for code in about])

    assert scorecard(Answers(truth, given, weights), positive) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, given.codes, **weighted),
            "balanced_accuracy": reference.balanced_accuracy_score(truth, given.codes, **weighted),
            **{
                n: averaged(n, np.eye(n_classes)[given.codes])
                for n in ("f1", "precision", "recall")
            },
            **{n: averaged(n, given.probabilities) for n in ("roc_auc", "average_precision")},
            "log_loss": reference.log_loss(truth, given.probabilities, **weighted),
            "brier": reference.brier_score_loss(truth, given.probabilities, **weighted),
        }
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_column_for_other_classes_leaves_the_brier_score_on_its_scale(rng, n_classes):
    truth, classes = rng.integers(0, n_classes, 50), list("abc")[:n_classes]
    given = predictions(truth, rng, n_classes=n_classes)
    wider = given.recoded(codes_among(classes, classes), n_classes + 1)
    assert Metric("brier", n_classes=n_classes)(Answers(truth, wider)) == pytest.approx(
        reference.brier_score_loss(truth, given.probabilities)
    )


def test_a_job_cannot_choose_every_score():
    with pytest.raises(InputError, match="balanced_accuracy"):
        Metric.of_job("precision")


def test_chance_is_the_best_that_answers_without_skill_reach(rng):
    truth = (rng.random(40_000) < 0.1).astype(int)
    blind, rates = Answers(truth, predictions(truth, rng, 0)), np.tile([0.9, 0.1], (len(truth), 1))
    never, always = (
        scorecard(Answers(truth, Predictions(truth * 0 + c, rates)), 1) for c in (0, 1)
    )
    reached = scorecard(blind, 1) | {
        name: never[name] for name in ("accuracy", "log_loss", "brier")
    }
    chance = {name: Metric(name, 1).chance(blind) for name in SCORES}
    assert chance == pytest.approx(reached | {"f1": always["f1"]}, abs=0.015)


@pytest.mark.parametrize("truth", [[0], [1], [0, 0, 0], [1, 1]])
def test_rows_of_one_class_have_no_ranking(rng, truth):
    answers = Answers(np.array(truth), predictions(np.array(truth), rng))
    assert np.isnan(score(answers, Metric("roc_auc", 1)).value)
    assert paired(answers, answers, Metric("roc_auc", 1)).verdict == "unclear"


def test_ten_right_answers_are_not_certainty():
    truth = np.arange(10) % 2
    found = score(Answers(truth, Predictions.certain(truth, 2)), Metric())
    assert found.value == found.high == 1
    assert 0.7 < found.low < 0.9


def test_the_interval_of_a_few_rows_covers_the_true_score_nine_times_in_ten(rng):
    truth, covered = np.arange(40) % 2, []
    for _ in range(300):
        codes = np.where(rng.random(40) < 0.8, truth, 1 - truth)
        found = score(Answers(truth, Predictions.certain(codes, 2)), Metric())
        covered.append(found.low <= 0.8 <= found.high)
    assert 0.84 < np.mean(covered) < 0.96


@pytest.mark.slow
def test_every_interval_and_difference_covers_the_true_value(rng):
    truth = (rng.random(100_000) < 0.15).astype(int)
    first, second = (Answers(truth, predictions(truth, rng, skill)) for skill in (1.5, 2))
    hits = []
    for metric in (Metric(name, 1) for name in SCORES):
        true, gain = metric(first), metric(second) - metric(first)
        for rows in rng.integers(0, len(truth), (30, 200)):
            found = score(first.take(rows), metric)
            change = paired(second.take(rows), first.take(rows), metric).difference
            hits.append([found.low <= true <= found.high, change.low <= gain <= change.high])
    assert np.mean(hits, axis=0) == pytest.approx([0.9, 0.9], abs=0.07)


def test_a_large_table_has_the_textbook_interval(rng):
    truth = (rng.random(200_000) < 0.002).astype(int)
    answers = Answers(truth, predictions(truth, rng))
    for name, rows in (("accuracy", len(truth)), ("recall", truth.sum())):
        found = score(answers, Metric(name, 1))
        expected = 2 * 1.645 * np.sqrt(found.value * (1 - found.value) / rows)
        assert width(found) == pytest.approx(expected, rel=0.15)
        assert (found.low + found.high) / 2 == pytest.approx(found.value, abs=expected / 8)


def test_copies_within_a_group_add_no_certainty(rng):
    truth, copies = rng.integers(0, 2, 100), np.repeat(np.arange(100), 9)
    once = Answers(truth, predictions(truth, rng), groups=np.arange(100))
    for interval in (lambda a: score(a, ACCURACY), lambda a: share(a, a.codes == 1)):
        assert width(interval(once.take(copies))) == pytest.approx(width(interval(once)), rel=0.2)


def test_a_small_gain_on_the_same_rows_is_seen_and_none_is_not(rng):
    truth = rng.integers(0, 2, 1000)
    first = Answers(truth, predictions(truth, rng, skill=0.5))
    codes = np.where(np.arange(1000) < 40, truth, first.codes)
    mended = first.answered(Predictions(codes, first.probabilities))
    cost = Metric("cost", costs=np.array([[0, 1], [10, 0]]))
    assert score(mended, ACCURACY).low < score(first, ACCURACY).high
    for metric in (ACCURACY, cost):
        better = compare(mended, first.predictions, metric)
        assert paired(mended, first, metric).verdict == "better"
        assert better.margin.z > 2 and better.p_value() < 0.05
        worse = compare(first, mended.predictions, metric)
        assert (paired(first, mended, metric).verdict, worse.p_value()) == ("worse", 1)
    same = {paired(first, first, Metric(name, 1)).verdict for name in SCORES}
    assert same == {"unclear"}
    (_, alarms), (missed, _) = first.confusion
    assert cost(first) == pytest.approx((alarms + 10 * missed) / 1000)
    assert cost.chance(first) == pytest.approx(np.mean(truth == 0))
