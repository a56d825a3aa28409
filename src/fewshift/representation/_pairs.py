"""The similar and dissimilar pairs from which a metric is learned. Rows arrive sorted by class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.representation._input import blocks

_CANDIDATES_PER_ROW = 4  # so that partners in a batch are nearly as close as in all rows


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
    parts, stop = [], 0
    for c, paired in enumerate(batch.paired):
        size = len(batch.candidates[c])
        start, stop = stop, stop + size
        n_own, n_other = min(k, size - 1), min(k, len(pool) - size)
        if rng is None:
            rows = pool[start : start + paired]
            own = _nearest(rows, pool[start:stop], n_own, skip_self=True)
            other = _nearest(rows, np.vstack([pool[stop:], pool[:start]]), n_other)
        else:
            own = np.arange(paired)[:, None] + rng.randint(1, max(size, 2), (paired, n_own))
            other = rng.randint(0, len(pool) - size, (paired, n_other))
        # The other classes are numbered from the end of this one, wrapping round.
        partners = np.hstack([start + own % size, (stop + other) % len(pool)])
        first = np.repeat(numbers[start : start + paired], n_own + n_other)
        similar = np.tile(np.arange(n_own + n_other) < n_own, paired)
        weight = np.full(len(first), weights[c] * batch.counts[c] / paired)
        parts.append((first, numbers[partners.ravel()], similar, weight))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _even_shares(counts: NDArray, total: int) -> NDArray:
    shares = np.zeros_like(counts)
    for done, c in enumerate(np.argsort(counts, kind="stable")):
        shares[c] = min(counts[c], max(2, (total - shares.sum()) // (len(counts) - done)))
    return shares


def _nearest(queries: NDArray, candidates: NDArray, k: int, *, skip_self: bool = False) -> NDArray:
    """Each query's ``k`` nearest candidates, exactly. With ``skip_self``, query i is candidate i.

    Candidates are dealt into groups. The k nearest lie in the k groups whose best members are
    nearest, so one pass over the distances leaves a few dozen to choose from.
    """
    nearest = np.empty((len(queries), k), dtype=np.intp)
    if k == 0:
        return nearest
    depth = max(1, int(np.sqrt(len(candidates)) / k))
    groups = -(-len(candidates) // depth)
    # [q, 1] · [c, −‖c‖²/2] orders the candidates as the distance does. Padding is never close.
    table = np.zeros((depth * groups, candidates.shape[1] + 1), dtype=candidates.dtype)
    table[:, -1] = -1e30
    table[: len(candidates), :-1] = candidates
    table[: len(candidates), -1] = np.einsum("ij,ij->i", candidates, candidates) / -2
    queries = np.column_stack([queries, np.ones(len(queries), queries.dtype)])
    for block in blocks(len(queries), len(table)):
        closeness = queries[block] @ table.T
        at = np.arange(len(closeness))[:, None]
        if skip_self:
            closeness[at, at + block.start] = -np.inf
        best = _largest(closeness.reshape(-1, depth, groups).max(axis=1), k)
        members = (best[:, :, None] + groups * np.arange(depth)).reshape(len(best), -1)
        nearest[block] = members[at, _largest(closeness[at, members], k)]
    return nearest


def _largest(values: NDArray, k: int) -> NDArray:
    """Columns of each row's largest values, which are overwritten.

    Unlike a partition, repeated argmax breaks ties the same way on every processor.
    """
    at, columns = np.arange(len(values)), np.empty((len(values), k), dtype=np.intp)
    for slot in range(k):
        columns[:, slot] = values.argmax(axis=1)
        values[at, columns[:, slot]] = -np.inf
    return columns
