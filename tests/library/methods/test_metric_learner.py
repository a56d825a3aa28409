import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_circles
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from fewshift import ImbalancedMetricLearner
from fewshift.errors import InputError
from fewshift.methods.metric_learning import (
    PairLoss,
    _leading_axes,
    _nearest,
    descend,
    draw_batch,
    make_pairs,
)

COUNTS = np.array([30, 8, 3, 1])
CLASSES = np.repeat(np.arange(4), COUNTS)
WEIGHTS = 1 - COUNTS / COUNTS.sum()
ROWS = np.random.default_rng(0).normal(size=(42, 5))


def all_pairs(rng=None):
    return make_pairs(ROWS, draw_batch(COUNTS, 42, np.random.RandomState(0)), WEIGHTS, 3, rng)


def buried_signal(rows, noise, classes=2):
    """Rare classes told apart by the first two columns alone."""
    rng = np.random.default_rng(1)
    y = np.where(rng.random(rows) < 0.2, rng.integers(1, classes, rows), 0)
    X = rng.normal(size=(rows, 2 + noise))
    X[:, :2] += np.array([[0, 0], [3, 3], [-3, 3]])[y]
    return scale(X), y


def held_out(model, X, y):
    Z = X if model is None else model.fit(X[::2], y[::2]).transform(X)
    predicted = KNeighborsClassifier(3).fit(Z[::2], y[::2]).predict(Z[1::2])
    return balanced_accuracy_score(y[1::2], predicted)


def test_partners_are_the_nearest_rows_of_each_kind():
    pairs, distances = all_pairs(), cdist(ROWS, ROWS)
    for row in range(len(ROWS)):
        order = np.argsort(distances[row])[1:]
        for similar in (True, False):
            found = pairs.second[(pairs.first == row) & (pairs.similar == similar)]
            assert_array_equal(found, order[(CLASSES[order] == CLASSES[row]) == similar][:3])
    assert_allclose(pairs.weight, WEIGHTS[CLASSES[pairs.first]])


@given(st.integers(2, 900), st.integers(1, 9))
def test_the_grouped_search_is_exact_among_repeated_rows(rows, k):
    X, k = np.random.default_rng(rows).integers(-4, 5, (rows, 3)).astype(float), min(k, rows - 1)
    distances = cdist(X, X) + np.diag(np.full(rows, np.inf))
    found = _nearest(X, X, k, skip_self=True)
    assert_allclose(np.take_along_axis(distances, found, 1), np.sort(distances)[:, :k])
    assert (np.diff(np.sort(found)) > 0).all()


def test_random_partners_respect_the_classes():
    pairs = all_pairs(np.random.RandomState(0))
    assert_array_equal(CLASSES[pairs.first] == CLASSES[pairs.second], pairs.similar)
    assert (pairs.first != pairs.second).all()
    assert (pairs.second != all_pairs().second).mean() > 0.5


def test_a_batch_keeps_the_rare_class_and_stands_for_all_rows():
    counts, weights = np.array([5000, 5]), np.array([0.001, 0.999])
    X = np.random.default_rng(0).normal(size=(5005, 2))
    pairs = make_pairs(X, draw_batch(counts, 64, np.random.RandomState(0)), weights, 3)
    rare = pairs.first >= 5000
    assert len(set(pairs.first)) == 64
    assert len(set(pairs.first[rare])) == 5
    assert_array_equal(rare == (pairs.second >= 5000), pairs.similar)
    assert_allclose([pairs.weight[~rare].sum(), pairs.weight[rare].sum()], 6 * counts * weights)


@pytest.mark.parametrize("rank", [5, 2])
def test_loss_and_gradient_match_the_definition(rank):
    pairs, L = all_pairs(), np.random.default_rng(1).normal(size=(rank, 5)) / 2
    M = L.T @ L
    expected = 0.7 * np.square(M - np.eye(5)).sum()
    for i, j, similar, w in zip(*vars(pairs).values(), strict=True):
        D = (ROWS[i] - ROWS[j]) @ M @ (ROWS[i] - ROWS[j])
        expected += w * max(D - 1 if similar else 1 + 2.5 - D, 0)
    loss = PairLoss(ROWS, pairs, margin=2.5, regularization=0.7)
    value, gradient = loss(L)
    assert value == pytest.approx(expected)

    nudges = 1e-6 * np.eye(L.size).reshape(-1, *L.shape)
    differences = [(loss(L + nudge)[0] - loss(L - nudge)[0]) / 2e-6 for nudge in nudges]
    assert_allclose(gradient.ravel(), differences, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "classes"),
    [({}, 2), ({}, 3), ({"n_components": 2}, 3), ({"batch_size": 200}, 2)],
)
def test_it_finds_a_rare_class_under_noise(arguments, classes):
    X, y = buried_signal(1200, 40, classes)
    learned = held_out(ImbalancedMetricLearner(**arguments, random_state=0), X, y)
    assert learned > max(0.88, held_out(None, X, y) + 0.05)


def test_fourier_features_see_what_a_linear_map_cannot():
    X, y = make_circles(600, noise=0.08, factor=0.5, random_state=0)
    linear = held_out(ImbalancedMetricLearner(1, random_state=0), X, y)
    curved = held_out(ImbalancedMetricLearner(1, n_fourier_features=64, random_state=0), X, y)
    assert linear < 0.85 < 0.95 < curved


def test_fourier_features_approximate_the_gaussian_kernel():
    model = ImbalancedMetricLearner(2, n_fourier_features=8000, gamma=0.2, random_state=0)
    features = model.fit(ROWS, CLASSES)._features(ROWS)
    assert_allclose(features @ features.T / 8000, rbf_kernel(scale(ROWS), gamma=0.2), atol=0.06)


def test_working_in_the_span_of_wide_rows_changes_nothing():
    X = scale(np.random.default_rng(0).normal(size=(42, 200)))
    model = ImbalancedMetricLearner(30, n_neighbors=3, max_iter=3, random_state=0).fit(X, CLASSES)
    rng = np.random.RandomState(0)
    pairs = make_pairs(X, draw_batch(COUNTS, 42, rng), WEIGHTS, 3)
    loss = PairLoss(X, pairs, model.margin, model.regularization)
    L, _ = descend(loss, _leading_axes(X, 30, rng), 3)
    assert_allclose(pdist(model.transform(X)), pdist(X @ L.T), rtol=1e-3)


def test_wide_tables_get_a_low_rank_by_default():
    X = np.random.default_rng(0).normal(size=(42, 500))
    assert ImbalancedMetricLearner().fit(X, CLASSES).components_.shape == (64, 500)


def test_strong_regularization_keeps_the_euclidean_metric():
    L = ImbalancedMetricLearner(regularization=1e7).fit(ROWS, CLASSES).components_
    assert_allclose(L.T @ L, np.eye(5), atol=1e-3)


def test_units_of_the_columns_do_not_matter():
    moved = ROWS * [1e6, 1e-6, 1, 1, 1] + [0, 0, 1e6, 0, 0]
    plain, scaled = (ImbalancedMetricLearner().fit_transform(X, CLASSES) for X in (ROWS, moved))
    assert_allclose(plain, scaled, atol=0.02)


def test_class_weights_matter_only_under_imbalance():
    def gap(y):
        iml, ml2 = (ImbalancedMetricLearner(class_weight=w) for w in ("balanced", None))
        return np.abs(iml.fit(ROWS, y).components_ - ml2.fit(ROWS, y).components_).max()

    assert gap(np.arange(42) < 21) == 0
    assert gap(np.arange(42) < 6) > 0.1


@pytest.mark.parametrize(("class_weight", "a"), [("balanced", 6 / 7), (None, 0.5)])
def test_stability_constant(class_weight, a):
    model = ImbalancedMetricLearner(regularization=2, class_weight=class_weight)
    q, rho = 4 * np.square(scale(ROWS)).sum(axis=1).max(), 1 / 7
    expected = 2 * q**2 * (a * (2 * rho - 1) + 2 * (1 - rho)) / (2 * 42)
    assert model.fit(ROWS, np.arange(42) < 6).stability_ == pytest.approx(expected, rel=1e-5)
    assert model.set_params(regularization=0).fit(ROWS, CLASSES).stability_ == np.inf


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["ill"] * 42, "1 class, 'ill'"),
        (np.linspace(0, 1, 42), "class label"),
        (["ill", "well", None] * 14, "class label"),
    ],
)
def test_unusable_labels_are_explained(y, message):
    with pytest.raises(InputError, match=message):
        ImbalancedMetricLearner().fit(ROWS, y)
