"""Awkward tables give finite results from all three estimators that are sums of cosines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

from fewshift import FourierBoostClassifier, LandmarkBoostClassifier, LandmarkKernelFeatures

pytestmark = pytest.mark.filterwarnings("error")

MODELS = [
    FourierBoostClassifier(),
    FourierBoostClassifier(loss="exponential", learning_rate=1, regularization=0, focus=0),
    FourierBoostClassifier(early_stopping=True, class_weight="balanced", max_samples=64),
    FourierBoostClassifier(max_iter=0, compress_tails=False),
    LandmarkBoostClassifier(),
    LandmarkBoostClassifier(loss="exponential", early_stopping=True, max_samples=64),
    LandmarkKernelFeatures(),
    LandmarkKernelFeatures(class_weight="balanced", max_samples=16, compress_tails=False),
]


def tables():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 5))
    y = (X[:, 0] > 0).astype(int)
    return {
        **{f"a class of {k}": (X, np.arange(80) < k) for k in (1, 2, 3)},
        "a third class of 1": (X, np.r_[2, y[1:]]),
        "two rows": (X[:2], np.array([0, 1])),
        "a constant column": (np.c_[X, np.full(80, 0.1)], y),
        "only constant columns": (np.ones((80, 3)), y),
        "duplicate and collinear columns": (np.c_[X, X, X[:, 0] - 2 * X[:, 1]], y),
        "conflicting labels": (np.r_[X, X], np.r_[y, 1 - y]),
        "one feature": (X[:, :1], y),
        "two features": (X[:, :2], y),
        "more features than rows": (rng.normal(size=(12, 300)), y[:12]),
        **{f"values near {size}": (X * size, y) for size in (1e6, 1e-6, 1e300, 1e-300)},
        "a small spread about 1e6": (1e6 + X * 1e-3, y),
        "1 in 1000": (rng.normal(size=(2002, 3)), np.arange(2002) < 2),
        "separable": (X + 20 * y[:, None], y),
        "pure noise": (X, rng.integers(2, size=80)),
        "text labels": (X, np.array(["no", "yes"], object)[y]),
        "integers": ((X * 3).astype(int), y),
    }


TABLES = tables()


def assert_finite(model, X):
    assert (abs(model.transform(X)) <= 1 + 1e-9).all()
    if is_classifier(model):
        assert np.isfinite(model.decision_function(X)).all()
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("name", TABLES)
def test_results_are_finite(name):
    X, y = TABLES[name]
    for model in MODELS:
        fitted = clone(model).set_params(random_state=0).fit(X, y)
        assert_finite(fitted, X)
        assert_finite(fitted, np.array([[1e300], [-1e300], [0]]).repeat(X.shape[1], axis=1))


@pytest.mark.parametrize("kind", [FourierBoostClassifier, LandmarkBoostClassifier])
class TestAnswers:
    @pytest.mark.parametrize("name", ["separable", "text labels", "values near 1e-300", "two rows"])
    def test_easy_tables_are_learned(self, kind, name):
        X, y = TABLES[name]
        assert kind(random_state=0).fit(X, y).score(X, y) > 0.97

    @pytest.mark.parametrize("name", ["only constant columns", "conflicting labels"])
    def test_with_nothing_to_learn_the_answer_is_the_prior(self, kind, name):
        X, y = TABLES[name]
        assert_allclose(kind(random_state=0).fit(X, y).predict_proba(X)[:, 1], y.mean(), atol=1e-3)

    @pytest.mark.parametrize("loss", ["log_loss", "exponential"])
    def test_long_fits_of_separable_data_do_not_overflow(self, kind, loss):
        X, y = TABLES["separable"]
        model = kind(3000, loss=loss, learning_rate=1.5, max_samples=64, random_state=0).fit(X, y)
        assert_finite(model, X)
        assert_array_equal(model.predict(X), y)

    @pytest.mark.parametrize("loss", ["log_loss", "exponential"])
    def test_weights_may_span_many_orders(self, kind, loss):
        X, y = TABLES["two features"]
        assert_finite(kind(loss=loss, random_state=0).fit(X, y, np.where(y, 1e-100, 1e100)), X)


@given(
    arrays(float, (9, 2), elements=st.floats(allow_nan=False, allow_infinity=False)),
    st.sampled_from(MODELS),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy")  # scikit-learn sums X to check it
def test_any_finite_table_gives_finite_results(X, model):
    assert_finite(clone(model).set_params(random_state=0).fit(X, np.arange(9) % 3), X)
