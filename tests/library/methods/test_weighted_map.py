import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs

from fewshift import WeightedSOM
from fewshift.methods import som as _grid

BLOBS = make_blobs(400, 4, centers=6, random_state=0)[0]


def weighted_distances(X, prototypes, weights):
    return np.linalg.norm(weights * (X[:, None] - prototypes), axis=2)


def grid_kernel(shape, radius):
    places = np.argwhere(np.ones(shape))
    return np.exp(-cdist(places, places, "sqeuclidean") / (2 * radius**2))


def test_smoothing_matches_the_full_kernel():
    values = np.random.default_rng(0).normal(size=(15, 4))
    assert_allclose(_grid.smooth(values, (3, 5), 1.3), grid_kernel((3, 5), 1.3) @ values)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_training_matches_plain_numpy(container):
    m = BLOBS[np.random.RandomState(0).permutation(400)[:6]]
    pi = np.ones_like(m)
    for radius in np.geomspace(1.5, 0.3, 4):
        K = grid_kernel((2, 3), radius)[weighted_distances(BLOBS, m, pi).argmin(axis=1)]
        K /= K.sum(axis=0)
        m = K.T @ BLOBS
        pi = (K.T @ BLOBS**2 - m**2 + 0.1 * BLOBS.var(axis=0).mean()) ** -0.5
        pi /= pi.prod(axis=1, keepdims=True) ** (1 / 4)
    model = WeightedSOM((2, 3), n_epochs=4, random_state=0).fit(container(BLOBS))
    assert_allclose(model.prototypes_, m, atol=1e-4)
    assert_allclose(model.feature_weights_, pi, rtol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.coo_array])
def test_outputs_match_plain_numpy(container):
    model = WeightedSOM((4, 5), random_state=0).fit(BLOBS)
    expected = weighted_distances(BLOBS, model.prototypes_, model.feature_weights_)
    assert_allclose(model.transform(container(BLOBS)), expected, atol=1e-6)
    assert_array_equal(model.predict(container(BLOBS)), expected.argmin(axis=1))
    error = cdist(BLOBS, model.prototypes_).min(axis=1).mean()
    assert model.score(container(BLOBS)) == pytest.approx(-error)


@pytest.mark.parametrize("seed", range(10))
def test_units_that_coincide_are_chosen_alike_in_any_batch(seed):
    X = np.random.default_rng(seed).random((20, 3))
    model = WeightedSOM(random_state=seed).fit(X)
    assert_array_equal(model.predict(X), [model.predict([row])[0] for row in X])


def test_weights_favour_features_that_shape_clusters():
    rng = np.random.default_rng(0)
    signal = np.repeat(rng.choice([-1, 1], (1500, 2)), 2, axis=1) + rng.normal(0, 0.2, (1500, 4))
    X = np.column_stack([signal, rng.normal(size=(1500, 8)), np.full(1500, 7.0)])
    weights = WeightedSOM((5, 5), random_state=0).fit(X).feature_weights_
    assert weights[:, :4].mean(axis=0).min() > weights[:, 4:].mean(axis=0).max()
    assert_allclose(weights.prod(axis=1), 1)
    assert_array_equal(weights[:, -1], 1)
    assert_array_equal(WeightedSOM(weighted=False).fit(X).feature_weights_, 1)


def test_a_wider_final_radius_trades_fit_for_smoothness():
    tight, loose = (WeightedSOM(final_radius=r, random_state=0).fit(BLOBS) for r in (0.3, 2))
    steps = [np.abs(np.diff(m.prototypes_.reshape(10, 10, 4), 2, 0)).mean() for m in (tight, loose)]
    assert tight.score(BLOBS) > loose.score(BLOBS)
    assert steps[1] < steps[0] / 2


def test_the_grid_unfolds_over_a_square():
    X = np.random.default_rng(0).random((20_000, 2))
    model = WeightedSOM((8, 8), random_state=0).fit(X)
    assert spearmanr(pdist(model.prototypes_), pdist(np.argwhere(np.ones((8, 8)))))[0] > 0.95
    assert -model.score(X) < 0.05  # A perfect 8 × 8 lattice gives 0.048.


@pytest.mark.parametrize(("factor", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_a_common_unit_and_origin_do_not_matter(factor, offset):
    model, moved = WeightedSOM((3, 3), random_state=0), BLOBS * factor + offset
    assert_allclose(model.fit_transform(moved) / factor, model.fit_transform(BLOBS), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (40, 40)])
@pytest.mark.parametrize("X", [BLOBS[:1], BLOBS[:3], sparse.csr_array((5, 4))])
def test_any_grid_fits_next_to_no_data(shape, X):
    assert WeightedSOM(shape, random_state=0).fit(X).score(X) > -pdist(BLOBS[:3]).max()
