import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import scale

from fewshift import TransportFeatureSelector
from fewshift.errors import FewshiftError, InputError
from fewshift.methods.ranking import matched_rows, partners


def scores(source, target):
    return TransportFeatureSelector().fit(source, X_target=target).scores_


def test_scores_follow_the_published_steps(correlated):
    source, target = scale(correlated(30, 6)), scale(correlated(90, 6, seed=1))
    cost = cdist(source, target, "sqeuclidean")
    plan = ot.emd([], [], cost)
    matched = target[np.where(plan > 1 / 180, cost, np.inf).argmin(axis=1)]
    columns = cdist(scale(source, axis=1).T, scale(matched, axis=1).T, "sqeuclidean")
    expected = ot.sinkhorn([], [], np.log1p(columns), 1).diagonal()
    assert_allclose(scores(source, target), expected, rtol=1e-4)
    assert_allclose(scores(target, source), expected, rtol=1e-4)


def test_offsets_and_units_do_not_change_the_scores(halves):
    source, _, target, _ = halves()
    moved = target * np.logspace(-6, 6, 30) + np.arange(30) / 1000
    assert_allclose(scores(source, moved), scores(source, target), rtol=1e-4)


def test_mirrored_stuck_and_empty_features_are_dropped(halves):
    source, _, target, _ = halves()
    target[:, 2], target[:, 7], target[:, 20] = -target[:, 2], 0.1, np.nan
    target[::9, 10] = np.nan
    selector = TransportFeatureSelector(27).fit(source, X_target=target)
    assert_array_equal(np.flatnonzero(~selector.get_support()), [2, 7, 20])
    automatic = TransportFeatureSelector().fit(source, X_target=target).get_support()
    assert not automatic[[2, 7, 20]].any() and automatic.sum() >= 24


@pytest.mark.parametrize(("rows", "width"), [((2500, 2100), 20), ((80, 70), 4200)])
def test_tables_ranked_in_blocks_put_noise_last(correlated, rows, width):
    source, target = correlated(rows[0], width), correlated(rows[1], width, seed=1)
    noisy = width // 10
    target[:, :noisy] = np.random.default_rng(0).normal(size=(len(target), noisy))
    assert np.mean(np.argsort(scores(source, target))[:noisy] < noisy) > 0.9


def test_blocks_pair_every_row_of_the_smaller_table_once(correlated):
    source, target = correlated(1500, 3), correlated(1100, 3, seed=1)
    ours, theirs = matched_rows(source, target, np.random.default_rng(0), exact_rows=100)
    assert_array_equal(np.sort(theirs), np.arange(1100))
    assert np.corrcoef(source[ours, 0], target[theirs, 0])[0, 1] > 0.9


@pytest.mark.filterwarnings("ignore:numItermax")
def test_an_unfinished_solve_is_an_error():
    with pytest.raises(FewshiftError, match="did not finish"):
        partners(np.random.default_rng(0).random((50, 60)), most_steps=5)


def test_of_two_features_the_one_with_a_new_shape_ranks_last():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(300, 2)), rng.normal(size=(300, 2))
    target[:, 0] = target[:, 0] > 1.5
    low, high = scores(source, target)
    assert 0 < low < high <= 0.5


def test_sparse_tables_rank_like_dense_ones(correlated):
    source, target = (correlated(80, 10, seed).clip(0) for seed in (0, 1))
    assert_allclose(
        scores(sparse.csr_array(source), sparse.csc_matrix(target)), scores(source, target)
    )


@pytest.mark.parametrize(
    ("amount", "kept"), [(1, 1), (4, 4), (99, 10), (0.5, 5), (1.0, 10), (0.01, 1)]
)
def test_a_count_or_a_share_is_kept(correlated, amount, kept):
    source = correlated(50, 10)
    selector = TransportFeatureSelector(amount)
    assert selector.fit_transform(source, X_target=correlated(50, 10, 1)).shape == (50, kept)
    assert selector.scores_[selector.support_].min() == np.sort(selector.scores_)[-kept]
    assert selector.fit(source).get_support().all()


@pytest.mark.parametrize("amount", [0, -1, 1.5, 0.0, "half", None, True])
def test_a_senseless_amount_is_refused(correlated, amount):
    with pytest.raises(InputError, match="n_features"):
        TransportFeatureSelector(amount).fit(correlated(9, 3))


def test_the_fourier_cost_puts_shuffled_columns_last_more_often(halves):
    found = {"euclidean": 0, "fourier": 0}
    for seed in range(6):
        source, _, target, _ = halves(seed)
        hit = np.random.default_rng(seed).choice(30, 3, replace=False)
        for step, column in enumerate(hit, start=1):
            target[:, column] = np.roll(target[:, column], step)
        for cost in found:
            selector = TransportFeatureSelector(27, cost=cost).fit(source, X_target=target)
            found[cost] += np.sum(~selector.get_support()[hit])
    assert found["fourier"] >= 15 and found["fourier"] > found["euclidean"]


@pytest.mark.parametrize(("rows", "width"), [(2, 1), (3, 5), (40, 2), (40, 60)])
def test_the_fourier_cost_repeats_and_ignores_units(rows, width):
    source, target = np.random.default_rng(0).normal(size=(2, rows, width))
    selector = TransportFeatureSelector(cost="fourier")
    scores = selector.fit(source, X_target=target).scores_
    assert np.all(scores > 0) and np.all(selector.fit(source, X_target=source).scores_ > 0)
    assert np.allclose(selector.fit(source, X_target=8 * target + 1).scores_, scores)


def test_an_unknown_cost_is_refused():
    with pytest.raises(InputError, match="cost"):
        TransportFeatureSelector(cost="cosine").fit(np.eye(3))
