"""Kernels that fit one weak learner h to the residuals r, by minimising Σ weight·cost(r·h).

A ``problem`` is (tiles, residual, weight, logistic). The tiles are (tiles, features, rows a tile);
residuals and weights are (tiles, rows a tile), with no weight on the padding. Rows are float32;
parameters and sums across tiles are float64.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from fewshift.compiling import kernel
from fewshift.methods.simd import accumulate, dot, exp, inlined, project, sincos

_HALVINGS = 12
_SUFFICIENT_DECREASE = 1e-4
# A step that gains less than this is lost in the float32 rounding of a loss.
_RESOLUTION = 1e-6
# The descent ends at a step that adds less than this share to its gain; later rounds do the rest.
_TOLERANCE = 0.01


@inlined
def _cost(agreement: f32, logistic: bool) -> tuple[f32, f32]:
    """A row's cost and minus its derivative: exp(−r·h), or for the log loss its tangent −r·h.

    The exponential also holds r²h²/2, as if the step were 1. Once the signal left is weak, that
    term rewards a learner for staying near zero more than for being right.
    """
    if logistic:
        return -agreement, f32(1)
    cost = exp(-agreement)
    return cost, cost


@kernel(reorder=True)
def cosine_loss(
    point: NDArray, problem: tuple, prior: tuple, gradient: NDArray, scratch: NDArray
) -> float:
    """Σ weight·cost(r·cos(ω·x − b)) + penalty·‖v‖² at ``point`` = (v, b), and its gradient.

    ``prior`` is (reach, penalty) and ω = reach·v. In v the penalty is round, which L-BFGS needs
    to get anywhere in ten steps.
    """
    tiles, residual, weight, logistic = problem
    reach, penalty = prior
    features = tiles.shape[1]
    frequency = np.empty(features)
    for j in range(features):
        frequency[j], gradient[j] = reach[j] * point[j], 0.0
    loss = gradient[features] = 0.0
    for t in range(len(tiles)):
        project(tiles[t], frequency, f32(-point[features]), scratch)
        total = turn = f32(0)
        for i in range(len(scratch)):
            sine, cosine = sincos(scratch[i])
            cost, fall = _cost(residual[t, i] * cosine, logistic)
            slope = weight[t, i] * fall * residual[t, i] * sine
            scratch[i] = slope
            total += weight[t, i] * cost
            turn += slope
        accumulate(tiles[t], scratch, gradient)
        gradient[features] -= turn
        loss += np.float64(total)
    for j in range(features):
        loss += penalty * point[j] * point[j]
        gradient[j] = reach[j] * gradient[j] + 2 * penalty * point[j]
    return loss


@kernel(reorder=True)
def landmark_loss(
    point: NDArray, problem: tuple, frequencies: NDArray, gradient: NDArray, scratch: NDArray
) -> float:
    """Σ weight·cost(r·mean_j cos(ω_j·(z − x))) at ``point`` = z, and its gradient.

    The tiles hold cos ω_j·x and sin ω_j·x in turn. The learner is linear in those, so moving the
    landmark costs neither a pass over the features nor a cosine a row.
    """
    waves, residual, weight, logistic = problem
    count = len(frequencies)
    mix, by_wave = np.empty(2 * count), np.empty(2 * count)
    for j in range(count):
        angle = dot(frequencies[j], point)
        mix[2 * j], mix[2 * j + 1] = math.cos(angle) / count, math.sin(angle) / count
        by_wave[2 * j] = by_wave[2 * j + 1] = 0.0
    loss = 0.0
    for t in range(len(waves)):
        project(waves[t], mix, f32(0), scratch)
        total = f32(0)
        for i in range(len(scratch)):
            cost, fall = _cost(residual[t, i] * scratch[i], logistic)
            scratch[i] = -weight[t, i] * fall * residual[t, i]
            total += weight[t, i] * cost
        accumulate(waves[t], scratch, by_wave)
        loss += np.float64(total)
    for k in range(len(point)):
        gradient[k] = 0.0
    for j in range(count):
        slope = mix[2 * j] * by_wave[2 * j + 1] - mix[2 * j + 1] * by_wave[2 * j]
        for k in range(len(point)):
            gradient[k] += slope * frequencies[j, k]
    return loss


@kernel(inner=True)
def _loss(
    point: NDArray,
    problem: tuple,
    prior: tuple | None,
    frequencies: NDArray | None,
    gradient: NDArray,
    scratch: NDArray,
) -> float:
    # Numba cannot cache a function that takes another, but it prunes the branch of a None.
    loss = 0.0
    if prior is not None:
        loss = cosine_loss(point, problem, prior, gradient, scratch)
    if frequencies is not None:
        loss = landmark_loss(point, problem, frequencies, gradient, scratch)
    return loss


@kernel(inner=True)
def _descent_direction(
    gradient: NDArray, moves: NDArray, changes: NDArray, pairs: int, out: NDArray
) -> None:
    """The two-loop recursion of L-BFGS; with no history, the unit vector down the gradient."""
    size = len(out)
    shares, curvatures = np.empty(pairs), np.empty(pairs)
    for j in range(size):
        out[j] = -gradient[j]
    for back in range(pairs):
        k = pairs - 1 - back
        curvatures[k] = dot(moves[k], changes[k])
        share = shares[k] = dot(moves[k], out) / curvatures[k]
        for j in range(size):
            out[j] -= share * changes[k, j]
    if pairs:
        scale = curvatures[pairs - 1] / dot(changes[pairs - 1], changes[pairs - 1])
    else:
        scale = 1 / (math.sqrt(dot(gradient, gradient)) + 1e-30)
    for j in range(size):
        out[j] *= scale
    for k in range(pairs):
        share = shares[k] - dot(changes[k], out) / curvatures[k]
        for j in range(size):
            out[j] += share * moves[k, j]


@kernel(inner=True)
def _minimise(
    point: NDArray,
    problem: tuple,
    prior: tuple | None,
    frequencies: NDArray | None,
    steps: int,
    scratch: NDArray,
) -> None:
    """Move ``point`` by at most ``steps`` of L-BFGS with backtracking. The loss never rises."""
    size = len(point)
    moves, changes = np.empty((steps, size)), np.empty((steps, size))
    gradient, direction = np.empty(size), np.empty(size)
    trial, trial_gradient = np.empty(size), np.empty(size)
    start = loss = trial_loss = _loss(point, problem, prior, frequencies, gradient, scratch)
    pairs = np.int64(0)
    for _ in range(steps):
        _descent_direction(gradient, moves, changes, pairs, direction)
        slope, length = dot(gradient, direction), 1.0
        if not slope < -_RESOLUTION:
            return
        for _ in range(_HALVINGS):
            for j in range(size):
                trial[j] = point[j] + length * direction[j]
            trial_loss = _loss(trial, problem, prior, frequencies, trial_gradient, scratch)
            if trial_loss <= loss + _SUFFICIENT_DECREASE * length * slope:
                break
            length *= 0.5
        if not trial_loss < loss:
            return
        for j in range(size):
            moves[pairs, j] = trial[j] - point[j]
            changes[pairs, j] = trial_gradient[j] - gradient[j]
            point[j], gradient[j] = trial[j], trial_gradient[j]
        # The loss is not convex, and a pair of negative curvature would turn the next step uphill.
        if dot(moves[pairs], changes[pairs]) > 1e-12:
            pairs += 1
        if loss - trial_loss < _RESOLUTION + _TOLERANCE * (start - trial_loss):
            return
        loss = trial_loss


@kernel(reorder=True)
def fit_cosine(
    problem: tuple,
    reach: NDArray,
    frequencies: NDArray,
    phases: NDArray,
    penalty: float,
    steps: int,
) -> None:
    """Fit h = cos(ω·x − b) in place, from the drawn ω = ``frequencies[0]``; b is ``phases[0]``."""
    tiles, residual, weight, _ = problem
    features = tiles.shape[1]
    scratch, point = np.empty(tiles.shape[2], f32), np.empty(features + 1)
    for j in range(features):
        point[j] = frequencies[0, j] / reach[j] if reach[j] > 0 else 0.0
    along = across = f32(0)
    for t in range(len(tiles)):
        project(tiles[t], frequencies[0], f32(0), scratch)
        for i in range(len(scratch)):
            sine, cosine = sincos(scratch[i])
            along += weight[t, i] * residual[t, i] * cosine
            across += weight[t, i] * residual[t, i] * sine
    # This phase minimises the loss to first order in r.
    point[features] = math.atan2(across, along)
    if steps:
        _minimise(point, problem, (reach, penalty), None, steps, scratch)
    for j in range(features):
        frequencies[0, j] = reach[j] * point[j]
    phases[0] = point[features]


@kernel(reorder=True)
def fit_landmark(
    problem: tuple,
    frequencies: NDArray,
    phases: NDArray,
    shares: NDArray,
    sharpness: float,
    steps: int,
) -> None:
    """Fit h = Σ q_j cos(ω_j·(z − x)) in place.

    ``phases`` receives ω_j·z, and ``shares`` q_j ∝ exp(−sharpness·L_j), L_j being ω_j's own loss.
    """
    tiles, residual, weight, logistic = problem
    count, width = len(frequencies), tiles.shape[2]
    scratch, waves = np.empty(width, f32), np.empty((len(tiles), 2 * count, width), f32)
    for t in range(len(tiles)):
        for j in range(count):
            project(tiles[t], frequencies[j], f32(0), scratch)
            for i in range(width):
                waves[t, 2 * j + 1, i], waves[t, 2 * j, i] = sincos(scratch[i])
    landmark = np.empty(tiles.shape[1])
    for k in range(len(landmark)):
        landmark[k] = 0.0
    _minimise(landmark, (waves, residual, weight, logistic), None, frequencies, steps, scratch)

    least = 1e300
    for j in range(count):
        phases[j] = dot(frequencies[j], landmark)
        cosine, sine = f32(math.cos(phases[j])), f32(math.sin(phases[j]))
        loss = f32(0)
        for t in range(len(tiles)):
            for i in range(width):
                alone = cosine * waves[t, 2 * j, i] + sine * waves[t, 2 * j + 1, i]
                loss += weight[t, i] * _cost(residual[t, i] * alone, logistic)[0]
        shares[j] = loss
        least = shares[j] if shares[j] < least else least
    total = 0.0
    for j in range(count):
        shares[j] = math.exp(-sharpness * (shares[j] - least))
        total += shares[j]
    for j in range(count):
        shares[j] /= total
