import numpy as np
import pytest
from sklearn import metrics as reference

from fewshift.errors import InputError
from fewshift.evaluation.metrics import METRICS, Metric, Predictions
from fewshift.evaluation.scores import estimate


def answers(classes, rows=200, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=rows)
    # Rounded, so that many scores tie.
    scores = np.round(rng.random((rows, classes)) + 0.4 * np.eye(classes)[truth], 1)
    return truth, Predictions(scores.argmax(axis=1), scores), rng.random(rows) + 0.1


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None), (4, 2)])
def test_scores_equal_scikit_learns(name, classes, positive):
    truth, predictions, weights = answers(classes)
    about = range(classes) if positive is None else [positive]
    function = getattr(reference, f"{name}_score")
    if name.endswith("accuracy"):
        expected = function(truth, predictions.codes, sample_weight=weights)
    else:
        said = np.eye(classes)[predictions.codes] if name == "f1" else predictions.probabilities
        expected = np.mean([function(truth == c, said[:, c], sample_weight=weights) for c in about])
    assert Metric(name, positive).score(truth, predictions, weights) == pytest.approx(expected)


def test_one_class_has_no_roc_auc():
    _, predictions, _ = answers(2)
    assert np.isnan(estimate(Metric("roc_auc", 1), np.ones(200, int), predictions).value)


def test_an_unknown_metric_lists_the_known():
    with pytest.raises(InputError, match="balanced_accuracy"):
        Metric("precision")


def test_ten_right_answers_are_not_certainty():
    truth = np.arange(10) % 2
    score = estimate(Metric(), truth, Predictions(truth, np.eye(2)[truth]))
    assert score.value == score.high == 1
    assert 0.7 < score.low < 0.9


def test_the_interval_covers_the_true_score_nine_times_in_ten():
    rng, truth = np.random.default_rng(0), np.arange(40) % 2
    covered = []
    for _ in range(300):
        codes = np.where(rng.random(40) < 0.8, truth, 1 - truth)
        score = estimate(Metric(), truth, Predictions(codes, np.eye(2)[codes]))
        covered.append(score.low <= 0.8 <= score.high)
    assert 0.84 < np.mean(covered) < 0.96


def test_copies_in_one_group_do_not_narrow_the_interval():
    truth, predictions, _ = answers(2, rows=40)
    copies = np.repeat(np.arange(40), 25)
    alone, grouped = (
        estimate(Metric(), truth[copies], predictions.take(copies), groups=groups)
        for groups in (None, copies)
    )
    assert grouped.high - grouped.low > 3 * (alone.high - alone.low)
