"""Kernels that pass over every training row: to find its copies, and once or twice a round."""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from numpy.typing import NDArray

from fewshift.boosting._vector import exp, kernel, project, sincos

_LARGEST_EDGE = 0.96
_LARGEST_STEP = 8.0
# Added, over the number of rows, to a learner's variance: steps are timid while rows are few.
_DAMPING_ROWS = 200


@kernel()
def fingerprint(X: NDArray, codes: NDArray, keys: NDArray) -> None:
    """A 64-bit hash of each row and its class."""
    row = np.empty(X.shape[1])
    bits = row.view(u64)
    for i in range(len(X)):
        for j in range(len(row)):
            row[j] = X[i, j] + 0.0  # turns −0 into 0
        key = u64(codes[i]) * u64(0xD6E8FEB86659FD93)
        for j in range(len(row)):
            mixed = bits[j] + u64(j + 1) * u64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> u64(30))) * u64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> u64(27))) * u64(0x94D049BB133111EB)
            key += mixed ^ (mixed >> u64(31))
        keys[i] = key


@kernel(reorder=True)
def evaluate(
    problem: tuple,
    frequencies: NDArray,
    phases: NDArray,
    shares: NDArray,
    output: NDArray,
    sums: NDArray,
    first: int,
    last: int,
) -> None:
    """Write h = Σ share·cos(ω·x − phase) to ``output``, and what a step needs to ``sums``.

    A tile's sums are Σ g, Σ g·h, Σ c, Σ c·h and Σ c·h², where g = weight·r is the slope of the loss
    and c = weight·|r|·(2 − |r|) is the curvature of the log loss.
    """
    tiles, residual, weight, _ = problem
    scratch = np.empty(tiles.shape[2], f32)
    for t in range(first, last):
        for i in range(len(scratch)):
            output[t, i] = 0
        for j in range(len(frequencies)):
            project(tiles[t], frequencies[j], f32(-phases[j]), scratch)
            share = f32(shares[j])
            for i in range(len(scratch)):
                output[t, i] += share * sincos(scratch[i])[1]
        slope = edge = bend = bend_h = bend_hh = f32(0)
        for i in range(len(scratch)):
            h, g = output[t, i], weight[t, i] * residual[t, i]
            c = abs(g) * (f32(2) - abs(residual[t, i]))
            slope += g
            edge += g * h
            bend += c
            bend_h += c * h
            bend_hh += c * h * h
        sums[t, 0], sums[t, 1], sums[t, 2] = slope, edge, bend
        sums[t, 3], sums[t, 4] = bend_h, bend_hh


@kernel()
def choose_step(
    sums: NDArray, mass: float, rows: int, logistic: bool, rate: float
) -> tuple[float, float]:
    """The learner's weight α and the intercept's change, from the sums of ``evaluate``."""
    slope = edge = bend = bend_h = bend_hh = 0.0
    for t in range(len(sums)):
        slope, edge, bend = slope + sums[t, 0], edge + sums[t, 1], bend + sums[t, 2]
        bend_h, bend_hh = bend_h + sums[t, 3], bend_hh + sums[t, 4]
    if not logistic:
        # atanh(Σwyh / Σw) = ½ ln[(Σw + Σwyh) / (Σw − Σwyh)]
        return rate * math.atanh(_within(edge / mass, _LARGEST_EDGE)), 0.0
    # A damped Newton step in both, so that a learner's mean does not count against it.
    bend = max(bend, 1e-30)
    mean = bend_h / bend
    variance = max(bend_hh / bend - mean * mean, 0.0) + _DAMPING_ROWS / rows
    step = rate * _within((edge - mean * slope) / (bend * variance), _LARGEST_STEP)
    return step, rate * _within(slope / bend, 1.0) - step * mean


@kernel(inner=True)
def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel(reorder=True)
def advance(problem: tuple, state: tuple, step: float, shift: float, output: NDArray) -> float:
    """Add step·h + shift to H and renew the residuals. Returns Σ weight·|r|.

    ``state`` is (y, the row's own weight, the margin yH). The product weight·r is the slope of the
    loss: y·exp(−yH), or 2y / (1 + exp(2yH)) for the log loss. Either way |r| ≤ 2, so that a
    learner's exp(−r·h) cannot overflow; the excess of exp(−yH) goes to the weight.
    """
    _, residual, weight, logistic = problem
    sign, own_weight, margin = state
    mass, length, lift = 0.0, f32(step), f32(shift)
    for t in range(len(margin)):
        total = f32(0)
        for i in range(margin.shape[1]):
            margin[t, i] += sign[t, i] * (length * output[t, i] + lift)
        if logistic:
            for i in range(margin.shape[1]):
                size = f32(2) / (f32(1) + exp(f32(2) * margin[t, i]))
                residual[t, i] = sign[t, i] * size
                total += weight[t, i] * size
        else:
            for i in range(margin.shape[1]):
                full = exp(-margin[t, i])
                size = full if full < f32(2) else f32(2)
                residual[t, i] = sign[t, i] * size
                weight[t, i] = own_weight[t, i] * (full / size)
                total += own_weight[t, i] * full
        mass += np.float64(total)
    return mass


@kernel()
def draw(problem: tuple, mass: float, offset: float, sample: tuple) -> None:
    """Fill ``sample`` with rows drawn in proportion to weight·|r|, whose sum is ``mass``.

    The draw is systematic, from ``offset`` in [0, 1). Rows are weighted by the inverse of their
    chance, so that the sample's loss and gradient are unbiased.
    """
    tiles, residual, weight, _ = problem
    sample_tiles, sample_residual, sample_weight, _ = sample
    width = sample_weight.shape[1]
    spacing = mass / sample_weight.size
    ahead, slot, start = offset * spacing, 0, 0
    picks = np.empty(width, np.uint32)
    for t in range(len(tiles)):
        i = 0
        while slot < len(sample_tiles):
            # Pick rows until this tile ends or the sample's is full...
            end = start
            while end < width:
                while ahead >= 0 and i < tiles.shape[2]:
                    ahead -= weight[t, i] * abs(residual[t, i])
                    i += 1
                if ahead >= 0:
                    break
                picks[end] = i - 1
                sample_residual[slot, end] = residual[t, i - 1]
                sample_weight[slot, end] = spacing / abs(residual[t, i - 1])
                ahead, end = ahead + spacing, end + 1
            # ...then copy them feature by feature, which reads memory forwards.
            for j in range(tiles.shape[1]):
                source, target = tiles[t, j], sample_tiles[slot, j]
                for place in range(u64(start), u64(end)):
                    target[place] = source[picks[place]]
            if end < width:
                start = end
                break
            slot, start = slot + 1, 0
    # Rounding may leave the last place unfilled.
    if slot < len(sample_tiles):
        sample_weight[slot, start] = 0
