"""Each compiled kernel against plain float64 NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, softmax

from fewshift.methods.simd import EXP_LIMIT, asinh, exp, sincos
from fewshift.methods.tiles import advance, choose_step, draw, evaluate, fill
from fewshift.methods.waves import squash
from fewshift.methods.weak_learners import cosine_loss, fit_cosine, fit_landmark, landmark_loss

TILES, WIDTH = 3, 64
ROWS = TILES * WIDTH

either_loss = pytest.mark.parametrize("logistic", [True, False], ids=["log", "exponential"])
# Below, at and past the four features that a vector pass takes.
any_width = pytest.mark.parametrize("features", [1, 4, 7])


def tiled(values):
    blocks = values.reshape(-1, WIDTH, *values.shape[1:])
    return np.ascontiguousarray(np.moveaxis(blocks, 1, -1), np.float32)


def make_problem(features, logistic):
    rng = np.random.default_rng(features)
    X = rng.normal(size=(ROWS, features))
    residual = np.sign(X[:, 0] + 0.5 * rng.normal(size=ROWS)) * rng.uniform(0.1, 2, ROWS)
    weight = rng.dirichlet(np.ones(ROWS))
    return X, residual, weight, (tiled(X), tiled(residual), tiled(weight), logistic)


def cost(agreement, logistic):
    return -agreement if logistic else np.exp(-agreement)


def central_differences(function, point):
    steps = 1e-6 * np.eye(len(point))
    return np.array([function(point + step) - function(point - step) for step in steps]) / 2e-6


@given(st.floats(-1000, 1000, width=32))
def test_sine_and_cosine(x):
    assert_allclose(sincos(np.float32(x)), (np.sin(x), np.cos(x)), atol=1e-6 + 2e-7 * abs(x))


@given(st.floats(-EXP_LIMIT, EXP_LIMIT, width=32))
def test_exponential(x):
    assert exp(np.float32(x)) == pytest.approx(np.exp(x), rel=1e-5, abs=0)


@pytest.mark.parametrize("sign", [-1, 1])
def test_exponential_saturates(sign):
    assert exp(np.float32(sign * 1e30)) == exp(np.float32(sign * EXP_LIMIT))


@either_loss
@any_width
def test_cosine_loss_and_gradient(features, logistic):
    X, residual, weight, problem = make_problem(features, logistic)
    rng = np.random.default_rng(0)
    reach, point = rng.uniform(0.2, 2, features), rng.normal(size=features + 1)

    def reference(point):
        h = np.cos(X @ (reach * point[:-1]) - point[-1])
        return weight @ cost(residual * h, logistic) + 0.1 * point[:-1] @ point[:-1]

    gradient = np.empty_like(point)
    loss = cosine_loss(point, problem, (reach, 0.1), gradient, np.empty(WIDTH, np.float32))
    assert loss == pytest.approx(reference(point), abs=1e-5)
    assert_allclose(gradient, central_differences(reference, point), atol=1e-5)


@either_loss
@any_width
def test_landmark_loss_and_gradient(features, logistic):
    X, residual, weight, problem = make_problem(features, logistic)
    rng = np.random.default_rng(0)
    frequencies, point = rng.normal(size=(5, features)), rng.normal(size=features)
    angles = X @ frequencies.T
    waves = tiled(np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(ROWS, -1))

    def reference(point):
        return weight @ cost(residual * np.cos((point - X) @ frequencies.T).mean(axis=1), logistic)

    gradient, scratch = np.empty_like(point), np.empty(WIDTH, np.float32)
    loss = landmark_loss(point, (waves, *problem[1:]), frequencies, gradient, scratch)
    assert loss == pytest.approx(reference(point), abs=1e-5)
    assert_allclose(gradient, central_differences(reference, point), atol=1e-5)


def test_without_steps_the_frequency_stays_and_the_phase_is_best():
    X, residual, weight, problem = make_problem(4, True)
    drawn = np.array([[0.5, -0.2, 0.1, 0.3]])
    frequencies, phases = drawn.copy(), np.zeros(1)
    fit_cosine(problem, np.ones(4), frequencies, phases, 0.1, 0)
    grid = np.linspace(-np.pi, np.pi, 2001)
    edges = (weight * residual) @ np.cos(X @ drawn.T - grid)
    assert_array_equal(frequencies, drawn)
    assert phases[0] == pytest.approx(grid[edges.argmax()], abs=0.004)


@either_loss
def test_descent_gains_nearly_all_that_scipy_can(logistic):
    X, residual, weight, problem = make_problem(7, logistic)

    def reference(point):
        h = np.cos(X @ point[:-1] - point[-1])
        return weight @ cost(residual * h, logistic) + 0.05 * point[:-1] @ point[:-1]

    losses = []
    for steps in (0, 1, 3, 50):
        frequencies, phases = np.full((1, 7), 0.2), np.zeros(1)
        fit_cosine(problem, np.ones(7), frequencies, phases, 0.05, steps)
        losses.append(reference(point := np.append(frequencies, phases)))
    assert (np.diff(losses) < 0).all()
    assert losses[0] - losses[-1] > 0.97 * (losses[0] - minimize(reference, point).fun)


@either_loss
def test_landmark_moves_and_frequencies_are_weighted_by_their_loss(logistic):
    X, residual, weight, problem = make_problem(4, logistic)
    frequencies = np.random.default_rng(0).normal(size=(6, 4))
    phases, shares = np.zeros(6), np.zeros(6)
    fit_landmark(problem, frequencies, phases, shares, 5.0, 10)

    landmark = np.linalg.lstsq(frequencies, phases)[0]
    assert_allclose(frequencies @ landmark, phases, atol=1e-9)
    before, after = (residual[:, None] * np.cos((z - X) @ frequencies.T) for z in (0, landmark))
    assert weight @ cost(after.mean(1), logistic) < weight @ cost(before.mean(1), logistic)
    assert_allclose(shares, softmax(-5 * weight @ cost(after, logistic)), atol=1e-5)


@any_width
def test_evaluate(features):
    X, residual, weight, problem = make_problem(features, True)
    rng = np.random.default_rng(0)
    frequencies, phases, shares = rng.normal(size=(3, features)), rng.random(3), rng.random(3)
    output, sums = np.empty((TILES, WIDTH), np.float32), np.empty((TILES, 5))
    evaluate(problem, frequencies, phases, shares, output, sums, 0, TILES)

    h = np.cos(X @ frequencies.T - phases) @ shares
    slope, bend = weight * residual, weight * abs(residual) * (2 - abs(residual))
    assert_allclose(output.ravel(), h, atol=1e-5)
    assert_allclose(sums.sum(0), [slope.sum(), slope @ h, bend.sum(), bend @ h, bend @ h**2], 1e-4)


def test_the_log_loss_step_is_newtons_in_the_weight_and_the_intercept():
    slope, edge, bend, bend_h, bend_hh = totals = np.array([0.05, 0.2, 0.9, 0.3, 0.5])
    step = choose_step(np.outer([0.25, 0.75], totals), 1.0, 10**12, True, 1.0)
    assert_allclose(step, np.linalg.solve([[bend_hh, bend_h], [bend_h, bend]], [edge, slope]))
    assert 0 < choose_step(totals[None], 1.0, 50, True, 1.0)[0] < step[0] / 2


@either_loss
def test_advance_gives_the_slope_of_the_loss_with_bounded_residuals(logistic):
    _, residual, weight, problem = make_problem(1, logistic)
    sign, h, margin = np.sign(residual), np.cos(np.arange(ROWS)), np.linspace(-15, 15, ROWS)
    state = tiled(sign), tiled(weight), tiled(margin)
    advance(problem, state, 0.3, -0.1, tiled(h), running := np.empty(TILES + 1))

    margin += sign * (0.3 * h - 0.1)
    slope = weight * (2 * expit(-2 * margin) if logistic else np.exp(-margin))
    assert_allclose(state[2].ravel(), margin, atol=1e-5)
    assert_allclose((problem[1] * problem[2]).ravel(), sign * slope, rtol=1e-4)
    assert_allclose(running, np.r_[0, slope.cumsum()[WIDTH - 1 :: WIDTH]], rtol=1e-4)
    assert abs(problem[1]).max() <= 2


@either_loss
def test_absurd_margins_do_not_overflow(logistic):
    _, residual, weight, problem = make_problem(1, logistic)
    state = tiled(np.sign(residual)), tiled(weight), tiled(np.resize([-1e6, 1e6], ROWS))
    advance(problem, state, 0.0, 0.0, tiled(np.zeros(ROWS)), running := np.empty(TILES + 1))
    assert 0 < running[-1] < np.inf
    assert np.isfinite(problem[1:3]).all()
    assert problem[1].all()


def drawn(problem, count, tiles, offset, spans):
    masses = (problem[2] * abs(problem[1])).sum(axis=1, dtype=float)
    shapes = (count, tiles, 3, WIDTH), (count, tiles, WIDTH), (count, tiles, WIDTH)
    samples = tuple(np.full(shape, np.nan, np.float32) for shape in shapes)
    for span in spans:
        draw(problem, np.r_[0, masses.cumsum()], offset, samples, *span)
    return samples


@pytest.mark.parametrize(("count", "tiles"), [(1, 1), (1, 5), (2, 1), (2, 3)])
@pytest.mark.parametrize("offset", [0.01, 0.37, 0.99])
@pytest.mark.parametrize("spans", [[(0, 3)], [(2, 3), (0, 2)]], ids=["whole", "shared"])
def test_draw_is_a_systematic_sample_with_inverse_weights(count, tiles, offset, spans):
    X, residual, weight, problem = make_problem(3, True)
    weight[::5] = problem[2].reshape(-1)[::5] = 0
    samples = drawn(problem, count, tiles, offset, spans)

    running, size = np.cumsum(weight * abs(residual)), count * tiles * WIDTH
    spacing = running[-1] / size
    every = np.searchsorted(running, (1 - offset + np.arange(size)) * spacing)
    for turn, sample in enumerate(zip(*samples, strict=True)):
        picks = every[turn::count]
        assert_array_equal(sample[0], tiled(X[picks]))
        assert_array_equal(sample[1], tiled(residual[picks]))
        assert_allclose(sample[2], tiled(count * spacing / abs(residual[picks])), rtol=1e-6)


@pytest.mark.parametrize("offset", [0.0, np.nextafter(1, 0)])
def test_a_row_without_weight_never_counts_in_a_sample(offset):
    *_, problem = make_problem(3, True)
    problem[2][:, 40:] = problem[2][1] = 0
    problem[1][problem[2] == 0] = 0
    _, residual, weight = drawn(problem, 2, 2, offset, [(0, 3)])
    assert np.isfinite(weight).all() and not weight[residual == 0].any()
    assert np.count_nonzero(weight) >= weight.size - TILES


@given(st.floats(-(2.0**59), 2.0**59, width=32, allow_subnormal=False))
def test_inverse_hyperbolic_sine(x):
    assert asinh(np.float32(x)) == pytest.approx(np.arcsinh(x), rel=1e-6, abs=0)


def test_tiles_hold_the_squashed_rows_however_wild():
    rng = np.random.default_rng(0)
    X, index = rng.standard_cauchy((150, 3)), rng.permutation(150)
    X[:2, 1] = 1e300, -np.finfo(float).max
    X.flags.writeable = False
    scaling = np.array([0.3, 1e-3, 0]), np.array([2, 0.5, 2.0**30])
    tiles, sums = np.zeros((TILES, 3, WIDTH), np.float32), np.zeros((2, TILES, 3))
    fill(X, index, scaling, tiles, sums, 0, TILES)

    expected = squash(X[index], *scaling)
    assert_allclose(tiles, tiled(np.pad(expected, ((0, ROWS - 150), (0, 0)))), rtol=1e-6)
    assert_allclose(sums.sum(axis=1), [expected.sum(axis=0), (expected**2).sum(axis=0)], 1e-4)
