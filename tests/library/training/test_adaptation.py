"""The default plan under each kind of change, and under none."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, f1_score

from fewshift import FewShiftClassifier

pytestmark = pytest.mark.slow


def parts(frame):
    return frame.drop(columns="label"), frame.label


def score(model, frame):
    X, y = parts(frame)
    return balanced_accuracy_score(y, model.predict(X))


def test_a_moved_feature_is_rescaled_and_a_broken_one_dropped(table):
    target = table(900, seed=1)
    target[["a", "b"]] = target[["a", "b"]] * 10 + 30
    target["c"] = np.random.default_rng(0).permutation(target.c)
    model = FewShiftClassifier().fit(*parts(table(300)), parts(target[:300])[0])
    assert model.dropped_features_ == ["c"]
    assert score(model, target[300:].drop(columns="c")) > 0.85


def test_a_change_of_class_mix_is_not_rescaled_away(table):
    target = table(1400, seed=1, shares=(0.1, 0.9))
    model = FewShiftClassifier().fit(*parts(table(300, shares=(0.7, 0.3))), parts(target[:400])[0])
    assert score(model, target[400:]) > 0.85
    assert model.predict_proba(parts(target)[0])[:, 1].mean() == pytest.approx(0.9, abs=0.04)


def test_other_rows_of_the_same_population_are_not_rescaled():
    X = np.random.default_rng(0).uniform(size=(2400, 4))
    y = np.floor(X[:, 0] * 4) % 2 == 0
    upper = np.flatnonzero((X[:, 0] > 0.4) & (np.arange(2400) >= 400))
    model = FewShiftClassifier().fit(X[:400], y[:400], X[upper[:300]])
    assert model.score(X[upper[300:]], y[upper[300:]]) > 0.95


def test_a_class_that_only_the_target_has_is_learned(table):
    target = table(400, seed=1, shares=(0.35, 0.35, 0.3), gap=4)
    X, y = parts(target[:150])
    few = y.where(y.groupby(y).cumcount() < 4)
    model = FewShiftClassifier().fit(*parts(table(150, gap=4)), X, few)
    assert model.classes_.tolist() == ["no", "odd", "yes"]
    assert score(model, target[150:]) > 0.8


def test_enough_target_labels_overrule_the_source(table):
    target = table(500, seed=1)
    target["label"] = target.label.map({"yes": "no", "no": "yes"})
    model = FewShiftClassifier().fit(*parts(table(250)), *parts(target[:100]))
    assert score(model, target[100:]) > 0.78


def test_it_keeps_up_with_lightgbm_where_trees_are_right():
    X = np.random.default_rng(0).uniform(size=(2600, 12))
    y = (X[:, 0] > 0.3) & (X[:, 1] > 0.4) | (np.floor(X[:, 2] * 6) % 3 == 0)
    peer = LGBMClassifier(verbose=-1, n_jobs=1).fit(X[:600], y[:600])
    model = FewShiftClassifier(metric="accuracy").fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > peer.score(X[600:], y[600:]) - 0.015


def test_the_source_moves_the_shares_when_the_target_is_like_it():
    X = np.random.default_rng(0).uniform(size=(1600, 10))
    y = (np.floor(X[:, 0] * 5) % 2 == 0) ^ (X[:, 1] > 0.7)
    model = FewShiftClassifier().fit(X[:900], y[:900], X[900:1200])
    assert {recipe["name"]: recipe["weight"] for recipe in model.recipes_}["slow-trees"] > 0.5
    assert model.score(X[1200:], y[1200:]) > 0.93


def test_a_shift_of_the_features_is_not_counted_again_as_a_new_class_mix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4))
    y = rng.random(6000) < expit(2 * X[:, 0] - 2)
    later = 900 + np.flatnonzero(rng.random(5100) < expit(2 * X[900:, 0] - 1))
    model = FewShiftClassifier(recipes=["linear"]).fit(X[:900], y[:900], X[later])
    assert y[later].mean() > y[:900].mean() + 0.15
    assert model.predict_proba(X[later])[:, 1].mean() == pytest.approx(y[later].mean(), abs=0.06)


def test_probabilities_are_calibrated_and_the_threshold_suits_the_metric(table):
    source, (X, y) = table(600, shares=(0.92, 0.08), gap=2), parts(table(5000, 1, (0.92, 0.08), 2))
    models = {
        metric: FewShiftClassifier(metric=metric, recipes=["logistic"]).fit(*parts(source))
        for metric in ("accuracy", "f1", "balanced_accuracy")
    }
    called = {metric: model.predict(X) for metric, model in models.items()}
    counts = [np.sum(labels == "yes") for labels in called.values()]
    assert counts[0] < counts[1] < counts[2]
    assert max(called, key=lambda metric: f1_score(y, called[metric], pos_label="yes")) == "f1"
    chance = models["f1"].predict_proba(X)[:, 1]
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 1)):
        rows = (low < chance) & (chance <= high)
        assert np.mean(y[rows] == "yes") == pytest.approx(chance[rows].mean(), abs=0.1)


def test_mixed_types_and_gaps():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "colour": rng.choice(["red", "green", "blue", None], 400),
            "size": np.where(rng.random(400) < 0.2, np.nan, rng.lognormal(size=400)),
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(99, size=400), "D"),
        }
    )
    y = (X.colour == "red") | X["size"].isna()
    assert FewShiftClassifier().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95


def test_a_wide_sparse_table():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    topics = rng.random((500, 60)) < np.where(np.arange(60) % 2 == y[:, None], 0.2, 0.02)
    X = sparse.hstack([topics, sparse.random(500, 5000, 0.003, rng=rng)], "csr", float)
    assert FewShiftClassifier().fit(X[:200], y[:200], X[200:300]).score(X[300:], y[300:]) > 0.9


def test_a_sparse_table_whose_full_column_moved():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    full = rng.normal(4 * y) + 20 * (np.arange(600) >= 200)
    X = sparse.hstack([full[:, None], sparse.random(600, 3000, 0.002, rng=rng)], "csr")
    model = FewShiftClassifier(recipes=["trees", "logistic", "domain-kernel"])
    model.fit(X[:200], y[:200], X[200:400])
    assert not any(recipe["problem"] for recipe in model.recipes_)
    assert model.score(X[400:], y[400:]) > 0.9
