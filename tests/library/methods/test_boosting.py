import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_circles, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fewshift import FourierBoostClassifier, LandmarkBoostClassifier
from fewshift.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
either_loss = pytest.mark.parametrize("loss", ["log_loss", "exponential"])


@pytest.fixture(params=[FourierBoostClassifier, LandmarkBoostClassifier])
def booster(request):
    return lambda **arguments: request.param(**{"random_state": 0, **arguments})


def rings(rows=400, seed=0):
    return make_circles(rows, noise=0.1, factor=0.4, random_state=seed)


def three_classes(rows=300, features=8):
    return make_classification(rows, features, n_informative=5, n_classes=3, random_state=0)


@parametrize_with_checks(
    [
        FourierBoostClassifier(),
        FourierBoostClassifier(30, loss="exponential", max_iter=0, early_stopping=True, n_jobs=2),
        LandmarkBoostClassifier(),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@either_loss
def test_learns_a_curved_boundary(booster, loss):
    assert booster(loss=loss).fit(*rings()).score(*rings(seed=1)) > 0.98


def test_learns_ten_classes_from_raw_pixels(booster):
    X, y = load_digits(return_X_y=True)
    assert booster().fit(X[::3], y[::3]).score(X[1::3], y[1::3]) > 0.94


def test_moving_the_frequencies_beats_keeping_them():
    X, y = make_classification(1500, 40, n_informative=6, random_state=0)
    moved, kept = (
        FourierBoostClassifier(max_iter=steps, random_state=0).fit(X[:700], y[:700])
        for steps in (10, 0)
    )
    assert moved.score(X[700:], y[700:]) > kept.score(X[700:], y[700:]) + 0.03


def test_exponential_loss_takes_the_published_steps(booster):
    X, y = three_classes()
    sign = np.where(y == 0, 1, -1)
    model = booster(n_estimators=8, loss="exponential", learning_rate=1).fit(X, sign)
    H = np.full(len(y), np.log((sign > 0).sum() / (sign < 0).sum()) / 2)
    for h, weight in zip(model.transform(X).T, model.estimator_weights_, strict=True):
        w = np.exp(-sign * H)
        alpha = np.log((w.sum() + w @ (sign * h)) / (w.sum() - w @ (sign * h))) / 2
        assert weight / 2 == pytest.approx(alpha, abs=1e-4)
        H += alpha * h
    assert_allclose(model.decision_function(X), 2 * H, atol=1e-3)


@pytest.mark.parametrize("intercept", [0, -5])
def test_probabilities_are_near_the_true_ones(booster, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 5))
    truth = 1 / (1 + np.exp(-intercept - 1.5 * X[:, 0] + X[:, 1]))
    y = rng.random(len(X)) < truth
    chance = booster().fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    assert log_loss(y[4000:], chance) < log_loss(y[4000:], truth[4000:]) + 0.025
    assert chance.mean() == pytest.approx(truth.mean(), rel=0.2)


def test_scores_are_linear_in_the_learned_features(booster):
    X, y = three_classes()
    model = booster(n_estimators=20).fit(X, y)
    features = model.transform(X)
    assert features.shape == (300, 60) == (len(X), len(model.get_feature_names_out()))
    assert abs(features).max() <= 1 + 1e-9
    by_class = (features * model.estimator_weights_).reshape(300, 3, 20).sum(axis=2)
    assert_allclose(model.decision_function(X), by_class + model.intercept_, atol=1e-12)


def test_works_as_either_step_of_a_searched_pipeline(booster):
    features = make_pipeline(booster(n_estimators=20), LogisticRegression())
    assert features.fit(*rings()).score(*rings(seed=1)) > 0.97
    pipeline = make_pipeline(StandardScaler(), booster())
    rounds = f"{pipeline.steps[-1][0]}__n_estimators"
    assert GridSearchCV(pipeline, {rounds: [1, 30]}).fit(*rings()).best_params_ == {rounds: 30}


def test_a_weight_is_exactly_that_many_copies_in_any_order(booster):
    X, y = three_classes()
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, len(y))
    copies = rng.permutation(np.repeat(np.arange(len(y)), counts))
    weighted, copied = booster().fit(X, y, counts), booster().fit(X[copies], y[copies])
    assert_array_equal(weighted.predict_proba(X), copied.predict_proba(X))


def test_class_weights_are_sample_weights(booster):
    X, y = rings()
    by_class = booster(class_weight={1: 4}).fit(X, y)
    by_row = booster().fit(X, y, np.where(y, 4, 1))
    assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_balancing_finds_more_of_the_rare_class(booster):
    X, y = make_classification(4000, 6, weights=[0.95], class_sep=0.5, random_state=0)
    plain, balanced = (
        recall_score(y[1000:], booster(class_weight=w).fit(X[:1000], y[:1000]).predict(X[1000:]))
        for w in (None, "balanced")
    )
    assert balanced > plain + 0.1


def test_a_class_without_weight_is_never_predicted(booster):
    X, y = three_classes()
    assert booster().fit(X, y, y != 1).predict_proba(X)[:, 1].max() < 1e-6


def test_early_stopping_ends_soon_on_noise_and_keeps_signal(booster):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 10)), rng.integers(3, size=600)
    model = booster(n_estimators=500, early_stopping=True).fit(X, y)
    assert model.n_iter_.max() < 60
    assert model.transform(X).shape[1] == model.n_iter_.sum()
    assert booster(early_stopping=True).fit(*rings()).score(*rings(seed=1)) > 0.98


@either_loss
def test_sampling_residuals_costs_little_accuracy(booster, loss):
    X, y = make_classification(16000, 8, n_informative=4, random_state=0)
    models = [booster(loss=loss, max_samples=size).fit(X[:8000], y[:8000]) for size in (1024, None)]
    assert not np.allclose(*(model.decision_function(X[:100]) for model in models))
    sampled, full = (model.score(X[8000:], y[8000:]) for model in models)
    assert sampled == pytest.approx(full, abs=0.01)


@pytest.mark.parametrize("classes", [2, 3])
def test_threads_change_nothing(booster, classes):
    X, y = make_classification(40_000, 60, n_informative=5, n_classes=classes, random_state=0)
    one, *others = (
        booster(n_estimators=4, n_jobs=count).fit(X, y).decision_function(X[:99])
        for count in (1, 2, 7)
    )
    assert_array_equal(others, [one, one])


def test_a_seed_repeats_exactly_even_from_several_threads(booster):
    X, y = three_classes()
    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(
            lambda seed: booster(random_state=seed).fit(X, y).predict_proba(X), [1, 1, 2]
        )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("compress_tails", [True, False])
def test_units_do_not_matter(booster, compress_tails):
    X, y = rings()
    other = X * [1e-6, 1e6] + [1e3, -1e9]
    plain, rescaled = (
        booster(n_estimators=5, compress_tails=compress_tails).fit(table, y).predict_proba(table)
        for table in (X, other)
    )
    assert_allclose(plain, rescaled, atol=0.02)


def test_a_wild_training_value_does_not_flatten_its_column(booster):
    X, y = rings()
    X[0, 0], X[1, 1] = 1e12, -99999
    assert booster().fit(X, y).score(*rings(seed=1)) > 0.98


def test_a_column_that_was_constant_is_ignored(booster):
    X, y = rings()
    model = booster().fit(np.c_[X, np.full(len(X), 0.1)], y)
    assert_array_equal(*(model.predict_proba(np.c_[X, np.full(len(X), v)]) for v in (0.1, 1e300)))


def test_a_column_set_in_a_few_of_many_rows_still_counts():
    X = np.c_[np.random.default_rng(0).normal(size=20_000), np.arange(20_000) < 3]
    model = FourierBoostClassifier(random_state=0).fit(X, X[:, 1])
    assert_array_equal(model.predict(X), X[:, 1])


def test_survives_skops(booster):
    X, y = three_classes()
    frame = pd.DataFrame(X).add_prefix("x")
    model = booster().fit(frame, np.array(["a", "b", "c"])[y])
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[type(model)])
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_prediction_never_imports_numba():
    models = [kind().fit(*rings()) for kind in (FourierBoostClassifier, LandmarkBoostClassifier)]
    script = (
        "import pickle, sys\n"
        "for model in pickle.load(sys.stdin.buffer):\n"
        "    model.predict_proba([[0, 0]]), model.transform([[0, 0]])\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(models), check=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 0),
        ("n_estimators", 2.5),
        ("loss", "hinge"),
        ("learning_rate", 0),
        ("gamma", np.nan),
        ("focus", -1),
        ("max_iter", -1),
        ("max_samples", 0.5),
        ("early_stopping", "auto"),
        ("validation_fraction", 1),
        ("class_weight", "even"),
        ("class_weight", {"x": 2}),
        ("class_weight", {0: -1}),
        ("n_jobs", 0),
    ],
)
def test_a_bad_argument_is_named(booster, name, value):
    with pytest.raises(InputError, match=name):
        booster(**{name: value}).fit(*rings())


def test_bad_data_is_explained(booster):
    X, y = rings()
    for arguments, message in [
        ((np.where(X > 1, np.nan, X), y), "NaN"),
        ((X, np.zeros_like(y)), "two classes"),
        ((X, y, y), "two classes"),
        ((X, y, -y), "negative"),
        ((X, y, y[:5]), "one weight a row"),
        ((X, np.where(y, "a", None)), "labels"),
    ]:
        with pytest.raises(InputError, match=message):
            booster().fit(*arguments)
    with pytest.raises(InputError, match="expecting 2 features"):
        booster().fit(X, y).predict(X[:, :1])
