"""The similar and dissimilar pairs from which a metric is learned. Rows arrive sorted by class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.representation._input import blocks

_CANDIDATES_PER_ROW = 4


@dataclass(frozen=True)
class Batch:
    """By class: its size, the rows that may be partners, and how many of the first get pairs."""

    counts: NDArray
    candidates: list[NDArray]
    paired: NDArray


@dataclass(frozen=True)
class Pairs:
    """Row numbers of each pair, whether the two share a class, and the pair's weight."""

    first: NDArray
    second: NDArray
    similar: NDArray
    weight: NDArray


def draw_batch(counts: NDArray, size: int, rng: np.random.RandomState) -> Batch:
    """About ``size`` rows to pair, and a wider sample around them in which to find partners.

    Both are shared evenly between the classes, as far as their sizes allow: a uniform draw would
    often miss the rare class, whose pairs carry the most weight.
    """
    paired, wanted = _even_shares(counts, size), _even_shares(counts, size * _CANDIDATES_PER_ROW)
    starts = np.cumsum(counts) - counts
    candidates = [
        start + (np.arange(count) if share == count else rng.permutation(count)[:pool])
        for start, count, share, pool in zip(starts, counts, paired, wanted, strict=True)
    ]
    return Batch(counts, candidates, paired)


def make_pairs(
    X: NDArray, batch: Batch, weights: NDArray, k: int, rng: np.random.RandomState | None = None
) -> Pairs:
    """Pair each row of the batch with ``k`` candidates of its class and ``k`` of the others.

    Partners are the nearest, or random ones when ``rng`` is given. The classes' ``weights`` are
    scaled so that the batch's sum estimates the sum over all rows.
    """
    numbers = np.concatenate(batch.candidates)
    pool = X[numbers]
    half_norms = np.einsum("ij,ij->i", pool, pool) / 2
    parts, stop = [], 0
    for c, paired in enumerate(batch.paired):
        size = len(batch.candidates[c])
        start, stop = stop, stop + size
        rows = np.arange(start, start + paired)
        n_own, n_other = min(k, size - 1), min(k, len(pool) - size)
        if rng is None:
            partners = _nearest(pool, half_norms, rows, slice(start, stop), n_own, n_other)
        else:
            own = rows[:, None] - start + rng.randint(1, max(size, 2), (paired, n_own))
            other = stop + rng.randint(0, len(pool) - size, (paired, n_other))
            partners = np.hstack([start + own % size, other % len(pool)])
        first = np.repeat(numbers[rows], n_own + n_other)
        similar = np.tile(np.arange(n_own + n_other) < n_own, paired)
        weight = np.full(len(first), weights[c] * batch.counts[c] / paired)
        parts.append((first, numbers[partners.ravel()], similar, weight))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _even_shares(counts: NDArray, total: int) -> NDArray:
    shares = np.zeros_like(counts)
    for done, c in enumerate(np.argsort(counts, kind="stable")):
        shares[c] = min(counts[c], max(2, (total - shares.sum()) // (len(counts) - done)))
    return shares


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
