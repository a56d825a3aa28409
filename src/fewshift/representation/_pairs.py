"""The similar and dissimilar pairs from which a metric is learned.

Rows arrive sorted by class, and class ``c`` is rows ``edges[c]:edges[c + 1]``.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fewshift.representation._input import blocks


@dataclass(frozen=True)
class Pairs:
    """Row numbers of each pair, whether the two share a class, and the pair's weight."""

    first: NDArray
    second: NDArray
    similar: NDArray
    weight: NDArray


def draw_batch(edges: NDArray, size: int, rng: np.random.RandomState) -> list[NDArray]:
    """About ``size`` row numbers, by class, shared as evenly as the classes' sizes allow.

    A uniform draw would often miss the rare class, whose pairs carry the most weight.
    """
    counts = np.diff(edges)
    quotas = np.zeros_like(counts)
    for done, c in enumerate(np.argsort(counts, kind="stable")):
        quotas[c] = min(counts[c], max(1, (size - quotas.sum()) // (len(counts) - done)))
    return [
        start + (np.arange(count) if quota == count else np.sort(rng.permutation(count)[:quota]))
        for start, count, quota in zip(edges, counts, quotas, strict=False)
    ]


def make_pairs(
    X: NDArray,
    edges: NDArray,
    batch: list[NDArray],
    k: int,
    class_weights: NDArray,
    rng: np.random.RandomState | None = None,
) -> Pairs:
    """Pair each row of the batch with ``k`` rows of its class and ``k`` of the others.

    Partners are the nearest among all rows, or random ones when ``rng`` is given. Weights are
    scaled so that the batch's sum estimates the sum over all rows.
    """
    half_norms = np.einsum("ij,ij->i", X, X) / 2
    parts = []
    for (start, stop), rows, weight in zip(pairwise(edges), batch, class_weights, strict=True):
        size = stop - start
        counts = min(k, size - 1), min(k, len(X) - size)
        if rng is None:
            partners = _nearest(X, half_norms, rows, slice(start, stop), *counts)
        else:
            own = rng.randint(1, max(size, 2), (len(rows), counts[0]))
            other = rng.randint(0, len(X) - size, (len(rows), counts[1]))
            partners = np.hstack(
                [start + (rows[:, None] - start + own) % size, (stop + other) % len(X)]
            )
        similar = np.tile(np.arange(sum(counts)) < counts[0], len(rows))
        weights = np.full(partners.size, weight * size / len(rows))
        parts.append((np.repeat(rows, sum(counts)), partners.ravel(), similar, weights))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _nearest(
    X: NDArray, half_norms: NDArray, rows: NDArray, own: slice, n_own: int, n_other: int
) -> NDArray:
    partners = np.empty((len(rows), n_own + n_other), dtype=np.intp)
    for block in blocks(len(rows), len(X)):
        # Orders the candidates as the distance does. For a small k, repeated argmax is several
        # times faster than a partition, and it breaks ties the same way everywhere.
        closeness = X[rows[block]] @ X.T
        closeness -= half_norms
        at = np.arange(len(closeness))
        closeness[at, rows[block]] = -np.inf
        inside = closeness[:, own].copy()
        closeness[:, own] = -np.inf
        for slot in range(n_own + n_other):
            among, offset = (inside, own.start) if slot < n_own else (closeness, 0)
            best = among.argmax(axis=1)
            among[at, best] = -np.inf
            partners[block, slot] = best + offset
    return partners
