"""Times and earlier targets: forecasts and recency."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fewshift.evaluation.answers import Answers
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.forecast import is_enough
from fewshift.training.recency import best_half_life

TIMED = Roles("label", time="day")


def months(rows, slopes, rates=0.0, seed=0, start=0):
    """Rows in time order, whose rule and class rate change from one equal period to the next."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    slope, rate = (
        np.repeat(part, rows // len(slopes)) for part in np.broadcast_arrays(slopes, rates)
    )
    label = rng.random(rows) < expit(slope * a + b / 2 + rate)
    return pd.DataFrame(
        {"a": a, "b": b, "day": start + np.arange(rows), "label": label.astype(int)}
    )


@pytest.mark.slow
def test_the_score_is_a_forecast_of_the_latest_rows(fitted):
    source = months(800, [3, 3, 3, 0])
    settings = {"metric": "roc_auc", "recipes": ["linear"]}
    timed = fitted(source, roles=TIMED, **settings)
    assert timed.forecast and timed.scored.rows.tolist() == list(range(600, 800))
    assert (
        timed.estimate.value
        < 0.62
        < 0.75
        < fitted(source.drop(columns="day"), **settings).estimate.value
    )


def test_after_a_change_of_rule_the_score_is_that_of_the_next_rows(fitted):
    rows = months(4000, [-0.15] * 3 + [1.5] * 5).drop(columns="b")
    outcome = fitted(rows[:2000], roles=TIMED, metric="roc_auc", recipes=["logistic"])
    predictions = outcome.model.predict(rows[2000:])[0]
    later = outcome.metric(Answers(rows.label[2000:].to_numpy(), predictions))
    assert later > 0.75 and outcome.estimate.value == pytest.approx(later, abs=0.1)
    assert outcome.estimate.low > outcome.chance


@pytest.mark.slow
def test_too_few_target_labels_of_a_class_give_way_to_the_source(fitted):
    source, target = months(600, [2], -2), months(80, [2], -2, seed=1, start=600)
    target["label"] = np.where(target.index == 70, 1, 0)
    asked = {"recipes": ["lightgbm"], "decision": {"costs": {"missed": 5, "false_alarm": 1}}}
    outcome = fitted(source, target, TIMED, metric="average_precision", **asked)
    assert outcome.model.blend.decision.recall == outcome.metrics["recall"]
    assert (outcome.rests_on, outcome.too_few, outcome.rarest_class) == ("source", False, 1)
    assert outcome.estimate.rarest_rows == outcome.scored.truth.sum() >= 10
    assert outcome.metrics["average_precision"] == outcome.estimate.value
    assert "few_target_labels" in [note.code for note in outcome.notes]


@pytest.mark.parametrize(
    ("counts", "enough"),
    [([500, 500, 2], False), ([10, 10, 10], True), ([4] * 10, True), ([90], False)],
)
def test_a_mean_over_many_classes_needs_fewer_rows_of_each(table, planned, counts, enough):
    plan = planned(table(30, shares=(0.4, 0.3, 0.3)), recipes=["lightgbm"])
    assert is_enough(plan, np.repeat(np.arange(len(counts)), counts)) == enough


def test_with_too_few_anywhere_the_score_cannot_be_told(fitted):
    rows = months(100, [0]).assign(label=np.arange(100) % 25 == 0)
    outcome = fitted(rows, roles=TIMED, recipes=["lightgbm"])
    assert outcome.too_few and outcome.estimate.rarest_rows == 4
    assert "too_few_to_score" in [note.code for note in outcome.notes]


@pytest.mark.slow
def test_the_latest_labels_cannot_change_their_forecast(fitted):
    source = months(400, [2])
    flipped = source.assign(label=source.label.where(source.index < 300, 1 - source.label))
    ours, theirs = (
        fitted(rows, roles=TIMED, recipes=["linear"], positive=1).scored
        for rows in (source, flipped)
    )
    assert ours.rows.min() >= 266 and np.array_equal(ours.rows, theirs.rows)
    assert np.array_equal(ours.predictions.probabilities, theirs.predictions.probabilities)


def test_recent_rows_count_for_more_only_where_that_forecasts_better():
    turning, steady = (
        best_half_life(build_dataset(months(1200, slopes), None, TIMED), seed=0)
        for slopes in ([-2, -2, 2, 2], [2])
    )
    assert turning <= 1 / 4 and steady is None


@pytest.mark.slow
def test_a_rising_rate_does_not_put_the_blend_below_its_members(fitted):
    target = months(1200, [1] * 4, [-3, -2, -1, 0.5], seed=1, start=600)
    recipes = ["linear", "additive"]
    outcome = fitted(
        months(600, [1], -3), target, TIMED, metric="average_precision", recipes=recipes
    )
    assert (
        outcome.estimate.value >= min(score.estimate.value for score in outcome.recipes[2:]) - 0.005
    )
    evidence = outcome.cross_fitted.target
    assert len(evidence.rows) == 1200
    chances = evidence.predictions.probabilities[:, 1]
    assert np.corrcoef(chances, np.arange(1200))[0, 1] > -0.08


def test_recent_source_rows_are_not_rescaled_as_the_target_is(table, fitted):
    source, target = table(300, gap=4), table(100, seed=1, gap=4).drop(columns="label")
    outcome = fitted(
        source, target * 10 + 80, data={"recent": source.index >= 150}, recipes=["linear"]
    )
    evidence = outcome.cross_fitted.source
    assert np.mean(evidence.predictions.codes == evidence.truth) > 0.9
