"""Feature ranking by optimal transport (Gautheron, Redko and Lartizien, 2018)."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import FewshiftError
from fewshift.representation import squared_distances
from fewshift.shift._fourier_cost import fourier_match
from fewshift.shift._tables import Matrix, dense, some_rows

# Exact transport takes about a second at the first size, and is done in blocks beyond it.
_EXACT_ROWS, _BLOCK_ROWS = 2000, 500
# A sample of 100 MB at most, but of enough rows to pair. The Fourier cost pairs them many times.
_MOST_CELLS, _FEWEST_ROWS, _MOST_ROWS, _MOST_FOURIER_ROWS = 12_000_000, 200, 20_000, 5000
_FEATURES_AT_ONCE = 4096  # a coupling of 130 MB
_SIMPLEX_STEPS, _SINKHORN_STEPS = 10**9, 10**6  # so many that only a real failure reaches them


def transport_scores(
    source: Matrix, target: Matrix, rng: np.random.Generator, *, fourier: bool = False
) -> NDArray[np.float64]:
    """How alike each feature is in two tables of shapes (n, d) and (m, d); higher is more alike.

    Rows are paired by exact transport. Entropic transport then couples the source's columns with
    the target's, and a feature's score is the mass that stays on it: at most 1/d, and about 1/d²
    by chance. A feature that is constant or empty on either side scores 0.

    Large tables are sampled, and matched in blocks. With ``fourier``, rows are paired under a
    learned cost instead of the squared distance.
    """
    most_rows = _MOST_FOURIER_ROWS if fourier else _MOST_ROWS
    ours, theirs = map(standardised, rows_to_rank(source, target, most_rows, rng))
    scores = np.zeros(source.shape[1])
    varied = ours.any(axis=0) & theirs.any(axis=0)
    if not varied.any():
        return scores
    if not varied.all():
        ours, theirs = ours[:, varied], theirs[:, varied]
    match = partial(matched_rows, rng=rng, exact_rows=_EXACT_ROWS)
    our_rows, their_rows = (
        fourier_match(ours, theirs, match, rng) if fourier else match(ours, theirs)
    )
    ours, theirs = ours[our_rows], theirs[their_rows]
    scores[varied] = _column_scores(ours, theirs, rng)
    return scores


def rows_to_rank(
    source: Matrix, target: Matrix, most_rows: int, rng: np.random.Generator
) -> list[NDArray]:
    """Return a dense random sample of each table."""
    most = min(most_rows, max(_FEWEST_ROWS, _MOST_CELLS // source.shape[1]))
    return [dense(table, some_rows(table.shape[0], most, rng)) for table in (source, target)]


def standardised(values: NDArray) -> NDArray:
    """Columns at mean 0 and deviation 1, in place. Gaps and constant columns become 0."""
    gaps = np.isnan(values)
    known = np.maximum(len(values) - gaps.sum(axis=0), 1)
    # Subtracting a value of the column makes a constant one exactly zero, which its mean may not.
    values -= np.fmin.reduce(values, axis=0)
    values[gaps] = 0
    span = values.max(axis=0)
    values /= np.where(span > 0, span, 1)
    values -= values.sum(axis=0) / known
    values[gaps] = 0
    deviation = np.sqrt(np.einsum("ij,ij->j", values, values) / known)
    values /= np.where(deviation > 0, deviation, 1)
    return values


def matched_rows(
    source: NDArray, target: NDArray, rng: np.random.Generator, exact_rows: int
) -> tuple[NDArray, NDArray]:
    """Row numbers that pair each row of the smaller table with one of the other."""
    if len(source) > len(target):
        return matched_rows(target, source, rng, exact_rows)[::-1]
    if len(source) * len(target) <= exact_rows**2:
        return np.arange(len(source)), partners(squared_distances(source, target))
    n_blocks = -(-len(source) // _BLOCK_ROWS)
    few = np.array_split(rng.permutation(len(source)), n_blocks)
    many = [
        rows[: 4 * _BLOCK_ROWS] for rows in np.array_split(rng.permutation(len(target)), n_blocks)
    ]
    found = [
        theirs[partners(squared_distances(source[ours], target[theirs]))]
        for ours, theirs in zip(few, many, strict=True)
    ]
    return np.concatenate(few), np.concatenate(found)


def partners(cost: NDArray, most_steps: int = _SIMPLEX_STEPS) -> NDArray:
    """For each row of the cost, the column that gets most of its mass; of equals, the nearest."""
    import ot

    n, m = cost.shape
    cost = cost.astype(np.float64, copy=False)
    # Whole masses keep the simplex exact, so that equal flows compare as equal.
    plan, log = ot.emd(
        np.full(n, float(m)), np.full(m, float(n)), cost, numItermax=most_steps, log=True
    )
    if log["warning"] is not None:
        raise FewshiftError(f"Matching {n} rows with {m} did not finish: {log['warning']}")
    heaviest = plan > plan.max(axis=1, keepdims=True) - 0.5
    return np.where(heaviest, cost, np.inf).argmin(axis=1)


def _column_scores(source: NDArray, target: NDArray, rng: np.random.Generator) -> NDArray:
    n, d = source.shape
    if d <= 2:
        # Standardising a row of two values leaves only a sign, and the two diagonal entries of a
        # 2 × 2 coupling are always equal. So each column competes with an unrelated one instead.
        own, unrelated = 1 / (1 + ((source - target) ** 2).sum(axis=0)), 1 / (1 + 2 * n)
        return own / (own + unrelated) / d
    for table in (source, target):
        table -= table.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.einsum("ij,ij->i", table, table) / d)[:, None]
        table /= np.where(deviation > 1e-9, deviation, np.inf)
    if d <= _FEATURES_AT_ONCE:
        return _coupling_diagonal(source, target)
    # A random share of the columns stands in for all the rivals of a feature.
    scores = np.empty(d)
    for group in np.array_split(rng.permutation(d), -(-4 * d // _FEATURES_AT_ONCE)):
        scores[group] = (
            _coupling_diagonal(source[:, group], target[:, group]) * (len(group) / d) ** 2
        )
    return scores


def _coupling_diagonal(source: NDArray, target: NDArray) -> NDArray:
    import ot

    cost = squared_distances(source.T, target.T)
    np.log1p(cost, out=cost)
    mass = np.full(len(cost), 1 / len(cost))
    tolerance = 1e-6 * np.linalg.norm(mass)
    plan = ot.sinkhorn(
        mass, mass, cost, 1, numItermax=_SINKHORN_STEPS, stopThr=tolerance, warn=False
    )
    if not np.linalg.norm(plan.sum(axis=0) - mass) <= 2 * tolerance:
        raise FewshiftError(f"Coupling {len(cost)} features did not converge, so none is ranked.")
    return plan.diagonal().copy()
