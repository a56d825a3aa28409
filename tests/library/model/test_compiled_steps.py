"""The compiled steps against plain references."""

import numpy as np
import pytest

from fewshift.model.steps import Kernel, KernelSum, Linear, Polynomials
from fewshift.model.trees import Forest
from fewshift.training.linear import ranks
from fewshift.training.trees import grow

ROWS = np.random.default_rng(0).normal(size=(700, 7)).astype(np.float32)


@pytest.mark.parametrize("pointed", [False, True])
def test_a_kernel_sum_is_a_kernel_and_a_plane_whatever_the_batch(pointed):
    anchors, rows = ROWS[:300], 2 * ROWS[300:].astype(float)
    plane = Linear(ROWS[400:, :3], np.ones(3))
    step = KernelSum(anchors.T.copy(), 0.3, pointed, plane.weights.T.copy(), plane.bias)
    np.testing.assert_allclose(step(rows), plane(Kernel(anchors, 0.3, pointed)(rows)), atol=5e-5)
    assert np.array_equal(step(rows[5:6]), step(rows)[5:6])


def test_ranks_follow_the_values_and_ties_share_their_middle():
    values = np.column_stack([np.exp(5 * ROWS[:, 0]), ROWS[:, 1] > 0.5]).astype(np.float32)
    step = ranks(values, np.array([-2.0, 0.0]))
    truth = 2 * np.argsort(np.argsort(values[:, 0])) / 700 - 1
    np.testing.assert_allclose(step(values)[:, 0], truth, atol=0.07)
    share = values[:, 1].mean()
    found = step(np.array([[np.nan, 0], [np.inf, 1]]))
    np.testing.assert_allclose(found, [[-2, -share], [1, 1 - share]], atol=0.002)


def test_polynomials_are_legendres_and_a_gap_gives_zeros():
    x = np.array([-1, -0.3, 0.8, np.nan])
    expected = np.nan_to_num(np.polynomial.legendre.legvander(x, 3)[:, 1:]) * [1, 2, 3]
    np.testing.assert_allclose(Polynomials((1, 2, 3))(x[:, None]), expected)


def test_each_row_reaches_the_leaf_that_counted_it():
    codes, weights = (ROWS[:, 0] > ROWS[:, 1]).astype(np.intp), np.ones(700, np.float32)
    features, thresholds, lefts, totals = grow(ROWS.T.copy(), codes, weights, np.arange(7), 3, 5, 1)
    leaves = np.flatnonzero(np.isinf(thresholds))
    own = np.eye(len(lefts), dtype=np.float32)
    reached = Forest(np.zeros(1, np.uint32), features, thresholds, lefts, own)(ROWS)
    np.testing.assert_array_equal((reached.T @ np.eye(2)[codes])[leaves], totals[leaves])
    assert totals[leaves].sum(axis=1).min() >= 4
    assert totals[leaves].max(axis=1).sum() > 0.85 * 700
