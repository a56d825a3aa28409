"""Batch training of a self-organising map whose units weight the features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.representation._input import Matrix, blocks, column_moments

_VARIANCE_FLOOR = 0.1  # or a feature that is constant near a unit would take all its weight
_ROWS_PER_NEIGHBOURHOOD = 200  # these place a mean within 0.07 deviations


@dataclass(frozen=True)
class Units:
    """Prototypes m and feature weights π, both (units, features)."""

    prototypes: NDArray
    weights: NDArray


class Distances:
    """Squared distances ``‖π_j ⊙ (x − m_j)‖²`` from rows to units, as matrix products."""

    def __init__(self, units: Units, *, centre: bool) -> None:
        # Expanding the square cancels digits far from the origin, so dense rows are moved to it.
        self.origin = units.prototypes.mean(axis=0) if centre else None
        prototypes = units.prototypes if self.origin is None else units.prototypes - self.origin
        squared = units.weights**2
        self.quadratic = np.ascontiguousarray(squared.T)
        self.linear = np.ascontiguousarray(-2 * (squared * prototypes).T)
        self.constant = (squared * prototypes**2).sum(axis=1)

    def __call__(self, X: Matrix) -> NDArray:
        X = X.astype(np.float64, copy=False) if self.origin is None else X - self.origin
        distances = (X * X) @ self.quadratic
        distances += X @ self.linear
        distances += self.constant
        return np.maximum(distances, 0, out=distances)


def squared_distances(left: NDArray, right: NDArray) -> NDArray:
    distances = left @ right.T
    distances *= -2
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return np.maximum(distances, 0, out=distances)


def distance_blocks(X: Matrix, units: Units) -> Iterator[tuple[slice, NDArray, NDArray]]:
    """Yield blocks of rows with their squared distances to the units, and each unit's own size."""
    dense = not sparse.issparse(X)
    distances = Distances(units, centre=dense)
    for block in blocks(X.shape[0], max(len(units.prototypes), X.shape[1] * dense)):
        yield block, distances(X[block]), distances.constant


def nearest_units(X: Matrix, units: Units) -> NDArray:
    """Return the unit at the least weighted distance from each row."""
    nearest = np.empty(X.shape[0], dtype=np.intp)
    for block, squared, sizes in distance_blocks(X, units):
        # Units can coincide where rows are few. The first of them wins, rather than the one that
        # rounding favours, which would depend on the other rows of the block.
        least = squared.min(axis=1, keepdims=True)
        nearest[block] = (squared <= least + 1e-13 * (least + sizes)).argmax(axis=1)
    return nearest


def smooth(values: NDArray, shape: tuple[int, int], radius: float) -> NDArray:
    """``Σ_l exp(−δ(j, l)² / 2σ²) · values[l]`` for each unit j, one grid axis at a time."""
    down, across = (
        np.exp(-0.5 * (np.subtract.outer(np.arange(n), np.arange(n)) / radius) ** 2) for n in shape
    )
    grid = (down @ values.reshape(shape[0], -1)).reshape(*shape, -1)
    return (across @ grid).reshape(values.shape)


def train_map(
    X: Matrix, shape: tuple[int, int], radii: NDArray, rng: np.random.RandomState, *, weighted: bool
) -> Units:
    """Alternate between assigning rows to units and refitting the units to their neighbourhoods."""
    (rows, width), count = X.shape, shape[0] * shape[1]
    mean, variance = column_moments(X)
    varying = variance > 0
    # In units of the mean deviation, float32 neither overflows nor underflows.
    unit = np.sqrt(variance[varying].mean()) if varying.any() else 1.0
    origin = np.zeros(width) if sparse.issparse(X) else mean
    powers = _powers(X, origin, unit, rng.permutation(rows))

    seeds = powers[np.arange(count) % rows][:, width:-1]
    prototypes = (seeds.toarray() if sparse.issparse(seeds) else seeds).astype(np.float64)
    weights = np.ones((count, width))
    for epoch, radius in enumerate(radii):
        # A wide neighbourhood averages over many units, so a sample of the rows settles it.
        enough = int(_ROWS_PER_NEIGHBOURHOOD * max(count / (2 * np.pi * radius**2), 10))
        sample = powers
        if enough < rows and epoch < len(radii) - 1:
            start = rng.randint(rows - enough + 1)
            sample = powers[start : start + enough]
        sums = smooth(_sums_by_unit(sample, Units(prototypes, weights)), shape, radius)
        reached = sums[:, -1] > 1e-12
        means = sums[reached, :-1] / sums[reached, -1:]
        prototypes[reached] = means[:, width:]
        if weighted and varying.any():
            spread = np.maximum(means[:, :width] - means[:, width:] ** 2, 0)
            logs = -0.5 * np.log(spread + _VARIANCE_FLOOR)
            logs -= logs[:, varying].mean(axis=1, keepdims=True)
            weights[reached] = np.exp(logs * varying)
    return Units(prototypes * unit + origin, weights)


def _powers(X: Matrix, origin: NDArray, unit: float, order: NDArray) -> Matrix:
    """Shuffled rows ``[x², x, 1]``: both the distances and the units' sums are linear in these."""
    rows, width = X.shape
    if sparse.issparse(X):
        scaled = X[order].astype(np.float64, copy=False) / unit
        ones = sparse.csr_array(np.ones((rows, 1)))
        return sparse.hstack([scaled * scaled, scaled, ones], format="csr")
    powers = np.ones((rows, 2 * width + 1), dtype=np.float32)
    for block in blocks(rows, width):
        scaled = (X[order[block]] - origin) / unit
        powers[block, :width], powers[block, width:-1] = scaled**2, scaled
    return powers


def _sums_by_unit(powers: Matrix, units: Units) -> NDArray:
    rows, count = powers.shape[0], len(units.prototypes)
    terms = Distances(units, centre=False)
    table = np.vstack([terms.quadratic, terms.linear, terms.constant], dtype=powers.dtype)
    best = np.concatenate([(powers[b] @ table).argmin(axis=1) for b in blocks(rows, count)])
    members = sparse.csc_array(
        (np.ones(rows, powers.dtype), best, np.arange(rows + 1)), shape=(count, rows)
    )
    if sparse.issparse(powers):
        return (members.tocsr() @ powers).toarray()
    return (members @ powers).astype(np.float64)
