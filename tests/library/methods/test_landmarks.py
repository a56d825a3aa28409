import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_digits, make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from fewshift import LandmarkKernelFeatures
from fewshift.errors import InputError

X, y = make_circles(300, noise=0.1, factor=0.4, random_state=0)


def features(*arguments, **keywords):
    return LandmarkKernelFeatures(*arguments, **{"random_state": 0, **keywords})


@pytest.mark.slow
@parametrize_with_checks([LandmarkKernelFeatures()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_weights_and_features_follow_the_published_formulas():
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = features(5, n_frequencies=7, beta=2).fit(X, y, weight)
    scaled = np.arcsinh((X - model.center_) / model.scale_)
    for t, landmark in enumerate(model.landmarks_):
        others = (landmark != X).any(axis=1)
        waves = np.cos((scaled[~others] - scaled) @ model.frequencies_[t].T)
        agreement = np.where(y == y[~others], 1, -1)[:, None] * waves
        loss = (1 - np.average(agreement, axis=0, weights=weight * others)) / 2
        shares = softmax(-2 * np.sqrt(len(y)) * loss)
        assert_allclose(model.frequency_weights_[t], shares, atol=1e-5)
        assert_allclose(model.transform(X)[:, t], waves @ shares, atol=1e-5)


def test_with_equal_weights_the_kernel_is_gaussian():
    model = features(3, n_frequencies=20_000, beta=0, focus=0, compress_tails=False, gamma=0.8)
    raw = X * [1e4, 1e-4]
    model.fit(raw, y)
    distances = (((raw[:, None] - model.landmarks_) / raw.std(axis=0)) ** 2).sum(axis=2)
    assert_allclose(model.transform(raw), np.exp(-0.8 / 2 * distances), atol=0.03)


def test_gives_a_linear_model_a_curved_boundary_in_a_search():
    pipeline = make_pipeline(features(), LogisticRegression())
    search = GridSearchCV(pipeline, {"landmarkkernelfeatures__n_landmarks": [1, 50]}).fit(X, y)
    assert search.best_estimator_[0].landmarks_.shape == (50, 2)
    assert search.best_score_ > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("max_samples", [None, 300])
def test_separates_ten_classes(max_samples):
    pixels, digit = load_digits(return_X_y=True)
    model = make_pipeline(features(max_samples=max_samples), StandardScaler(), LinearSVC())
    assert model.fit(pixels[::2], digit[::2]).score(pixels[1::2], digit[1::2]) > 0.9


def test_landmarks_are_distinct_and_cover_every_class():
    assert len(features().fit(np.tile(X[:8], (20, 1)), np.tile(y[:8], 20)).landmarks_) == 8
    landmarks = features(3).fit(X, np.r_[2, y[1:]]).landmarks_
    assert (landmarks == X[0]).all(axis=1).any()


def test_balancing_shares_the_landmarks_between_classes():
    rare = X[:, 0] > 0.8
    plain, balanced = (
        (features(30, class_weight=weight).fit(X, rare).landmarks_[:, 0] > 0.8).sum()
        for weight in (None, "balanced")
    )
    assert plain < 8 < balanced


def test_a_seed_repeats_exactly_and_survives_skops():
    stored = skops.io.dumps(features().fit(X, y))
    loaded = skops.io.loads(stored, trusted=[LandmarkKernelFeatures])
    assert_array_equal(loaded.transform(X), features().fit(X[::-1], y[::-1]).transform(X))
    assert not np.allclose(loaded.transform(X), features(random_state=1).fit_transform(X, y))


@pytest.mark.parametrize("name", ["n_landmarks", "n_frequencies", "gamma", "beta", "max_samples"])
def test_a_bad_argument_is_named(name):
    with pytest.raises(InputError, match=name):
        features(**{name: -1}).fit(X, y)
