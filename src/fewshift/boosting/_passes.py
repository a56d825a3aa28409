"""Kernels that pass over every training row: to lay the rows out, and once or twice a round."""

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from numpy.typing import NDArray

from fewshift.boosting._vector import exp, kernel, project, sincos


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


@kernel()
def moments(
    X: NDArray, rows: NDArray, weight: NDArray, unit: NDArray, mean: NDArray, variance: NDArray
) -> None:
    """Weighted mean and variance of ``X[rows] * unit``, by Welford's update from zeros."""
    seen = 0.0
    for i in range(len(rows)):
        seen += weight[i]
        share, row = weight[i] / seen, X[rows[i]]
        for j in range(len(row)):
            gap = row[j] * unit[j] - mean[j]
            mean[j] += share * gap
            variance[j] = (1 - share) * (variance[j] + share * gap * gap)


@kernel()
def fill_tiles(
    X: NDArray,
    rows: NDArray,
    mean: NDArray,
    scale: NDArray,
    limit: float,
    tiles: NDArray,
    first: int,
    last: int,
) -> None:
    """Write the standardised ``X[rows]``, clipped to ±limit, into ``tiles[first:last]``."""
    width = tiles.shape[2]
    values = np.empty((16, X.shape[1]), f32)
    for t in range(first, last):
        # Sixteen rows at a time fill whole cache lines of the tile.
        for group in range(width // 16):
            for i in range(16):
                place = t * width + 16 * group + i
                row = X[rows[place if place < len(rows) else 0]]
                for j in range(len(row)):
                    value = (row[j] - mean[j]) / scale[j]
                    value = value if value < limit else limit
                    values[i, j] = value if value > -limit else -limit
            for j in range(len(mean)):
                for i in range(16):
                    tiles[t, j, 16 * group + i] = values[i, j]


@kernel(reorder=True)
def evaluate(
    problem: tuple,
    frequencies: NDArray,
    phases: NDArray,
    shares: NDArray,
    output: NDArray,
    edges: NDArray,
    first: int,
    last: int,
) -> None:
    """Write h = Σ share·cos(ω·x − phase) to ``output``, and Σ weight·r·h of each tile to ``edges``."""
    tiles, residual, weight = problem
    scratch = np.empty(tiles.shape[2], f32)
    for t in range(first, last):
        for i in range(len(scratch)):
            output[t, i] = 0
        for j in range(len(frequencies)):
            project(tiles[t], frequencies[j], f32(-phases[j]), scratch)
            share = f32(shares[j])
            for i in range(len(scratch)):
                output[t, i] += share * sincos(scratch[i])[1]
        edge = f32(0)
        for i in range(len(scratch)):
            edge += weight[t, i] * residual[t, i] * output[t, i]
        edges[t] = edge


@kernel(reorder=True)
def advance(
    problem: tuple, step: float, output: NDArray, sign: NDArray, margin: NDArray, cap: float
) -> float:
    """Add step·h to the model and renew r = y·min(exp(−yH), cap). Returns Σ weight·|r|."""
    _, residual, weight = problem
    mass, length, most = 0.0, f32(step), f32(cap)
    for t in range(len(margin)):
        total = f32(0)
        for i in range(margin.shape[1]):
            moved = margin[t, i] + length * sign[t, i] * output[t, i]
            size = exp(-moved)
            size = size if size < most else most
            margin[t, i], residual[t, i] = moved, sign[t, i] * size
            total += weight[t, i] * size
        mass += total
    return mass


@kernel()
def draw(problem: tuple, mass: float, offset: float, sample: tuple) -> None:
    """Fill ``sample`` with rows drawn in proportion to weight·|r|, whose sum is ``mass``.

    The draw is systematic, from ``offset`` in [0, 1). Rows are weighted by the inverse of their
    chance, so that the sample's loss and gradient are unbiased.
    """
    tiles, residual, weight = problem
    sample_tiles, sample_residual, sample_weight = sample
    width = sample_weight.shape[1]
    left = sample_weight.size
    spacing = mass / left
    ahead, slot, place = offset * spacing, 0, 0
    for t in range(len(tiles)):
        for i in range(tiles.shape[2]):
            ahead -= weight[t, i] * abs(residual[t, i])
            while ahead < 0 and left:
                for j in range(tiles.shape[1]):
                    sample_tiles[slot, j, place] = tiles[t, j, i]
                sample_residual[slot, place] = residual[t, i]
                sample_weight[slot, place] = spacing / abs(residual[t, i])
                ahead, left, place = ahead + spacing, left - 1, place + 1
                if place == width:
                    slot, place = slot + 1, 0
    # Rounding may leave the last place unfilled.
    if left:
        sample_weight[slot, place] = 0
