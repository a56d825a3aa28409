"""Ranking and selecting features by optimal transport (Gautheron, Redko and Lartizien, 2018)."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fewshift.errors import FewshiftError, InputError
from fewshift.methods.estimator import checked_target, exported, generator, require_choice
from fewshift.methods.matrices import Matrix, float_rows, some_rows, squared_distances
from fewshift.methods.waves import draw_frequencies

# Exact transport takes about a second at the first size, and is done in blocks beyond it.
_EXACT_ROWS, _BLOCK_ROWS = 2000, 500
# A sample of 100 MB at most, but of enough rows to pair. The Fourier cost pairs them many times.
_MOST_CELLS, _FEWEST_ROWS, _MOST_ROWS, _MOST_FOURIER_ROWS = 12_000_000, 200, 20_000, 5000
_FEATURES_AT_ONCE = 4096  # a coupling of 130 MB
_SIMPLEX_STEPS, _SINKHORN_STEPS = 10**9, 10**6  # so many that only a real failure reaches them
# The Fourier cost's, chosen on the ranking protocol and on shuffled columns, with seeds from 100.
_BLOCKS, _WAVES_A_BLOCK = 8, 128
_GAMMA = 0.15
_FOCUS = 8.0
_SHARPNESS = 2.0


@exported
class TransportFeatureSelector(SelectorMixin, BaseEstimator):
    """Keep the features that play the same part in the source and the target.

    Each table is standardised by itself, and its rows are paired with the other's by exact optimal
    transport. The source's columns are then coupled with the target's by entropic transport on
    log(1 + squared distance). A feature's score is the mass that stays on it. An offset or a new
    unit does not lower the score; values that no longer fit their rows do. It needs no labels, and
    pays most before a distance-based model.

    Gaps count as the column's mean, and sparse input is accepted. Large tables are sampled and
    matched in blocks.

    Gautheron, Redko and Lartizien, "Feature selection for unsupervised domain adaptation using
    optimal transport", 2018.

    Parameters
    ----------
    n_features : int, float or "auto"
        A count (all features if there are fewer), a share in (0, 1], or "auto", which drops the
        features that score far below the others.
    cost : {"euclidean", "fourier"}
        What pairing two rows costs: their squared distance, or a weighted sum over random Fourier
        features, learned so that columns which no longer fit their rows count less. That is
        slower, and puts shuffled columns last more often.
    random_state : int, RandomState or None
        Seeds the samples and blocks of large tables, and the Fourier features.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features_in_,)
        Higher for features more alike, and 0 for one that is constant on either side. All equal
        without a target.
    support_ : ndarray of bool of shape (n_features_in_,)
        The features kept; all of them without a target.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, _ = load_breast_cancer(return_X_y=True)
    >>> source, target = X[::2], X[1::2].copy()
    >>> target[:, 0] *= 1000  # a new unit does no harm
    >>> target[:, 3] *= -1
    >>> selector = TransportFeatureSelector(29).fit(source, X_target=target)
    >>> (~selector.get_support()).nonzero()[0].tolist()
    [3]
    """

    __metadata_request__fit: ClassVar = {"X_target": True}
    cost = "euclidean"  # for selectors that were pickled without it

    def __init__(
        self,
        n_features: int | float | str = "auto",
        *,
        cost: str = "euclidean",
        random_state: Any = 0,
    ) -> None:
        self.n_features = n_features
        self.cost = cost
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, X_target: Any = None) -> Self:
        """Rank the columns of the source ``X`` against ``X_target``. ``y`` is ignored."""
        _check_amount(self.n_features)
        require_choice("cost", self.cost, "euclidean", "fourier")
        options = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        source = validate_data(self, X, **options)
        target = checked_target(self, X_target, **options)
        width = source.shape[1]
        if target is None:
            self.scores_, self.support_ = np.full(width, 1 / width), np.ones(width, bool)
        else:
            rng, fourier = generator(self.random_state), self.cost == "fourier"
            self.scores_ = _transport_scores(source, target, rng, fourier=fourier)
            self.support_ = best_features(self.scores_, self.n_features)
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def best_features(scores: NDArray, n_features: int | float | str) -> NDArray[np.bool_]:
    """Mask the features that a selector with this ``n_features`` keeps: at least one."""
    if isinstance(n_features, str):
        count = _automatic_count(scores)
    elif isinstance(n_features, Integral):
        count = int(n_features)
    else:
        count = round(n_features * len(scores))
    keep = np.zeros(len(scores), bool)
    keep[np.argsort(-scores, kind="stable")[: max(count, 1)]] = True
    return keep


def _transport_scores(
    source: Matrix, target: Matrix, rng: np.random.Generator, *, fourier: bool
) -> NDArray[np.float64]:
    """Score how alike each feature is in tables of shapes (n, d) and (m, d); higher is more alike.

    Rows are paired by exact transport. Entropic transport then couples the source's columns with
    the target's, and a feature's score is the mass that stays on it: at most 1/d, and about 1/d²
    by chance. A feature that is constant or empty on either side scores 0.

    Large tables are sampled, and matched in blocks. With ``fourier``, rows are paired under a
    learned cost instead of the squared distance.
    """
    most_rows = _MOST_FOURIER_ROWS if fourier else _MOST_ROWS
    old, new = map(_standardised, rows_to_rank(source, target, most_rows, rng))
    scores = np.zeros(source.shape[1])
    varied = old.any(axis=0) & new.any(axis=0)
    if not varied.any():
        return scores
    if not varied.all():
        old, new = old[:, varied], new[:, varied]
    old_rows, new_rows = (_fourier_match if fourier else matched_rows)(old, new, rng)
    old, new = old[old_rows], new[new_rows]
    scores[varied] = _column_scores(old, new, rng)
    return scores


def rows_to_rank(
    source: Matrix, target: Matrix, most_rows: int, rng: np.random.Generator
) -> list[NDArray]:
    """Return a dense random sample of each table."""
    most = min(most_rows, max(_FEWEST_ROWS, _MOST_CELLS // source.shape[1]))
    return [float_rows(table, some_rows(table.shape[0], most, rng)) for table in (source, target)]


def _standardised(values: NDArray) -> NDArray:
    """Bring columns to mean 0 and deviation 1, in place. Gaps and constant columns become 0."""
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
    source: NDArray, target: NDArray, rng: np.random.Generator, exact_rows: int = _EXACT_ROWS
) -> tuple[NDArray, NDArray]:
    """Return row numbers that pair each row of the smaller table with one of the other."""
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
        new[partners(squared_distances(source[old], target[new]))]
        for old, new in zip(few, many, strict=True)
    ]
    return np.concatenate(few), np.concatenate(found)


def partners(cost: NDArray, most_steps: int = _SIMPLEX_STEPS) -> NDArray:
    """Return for each row of the cost the column that gets most of its mass, or the nearest such."""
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


def _fourier_match(
    source: NDArray, target: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Pair standardised rows under the cost Σ_k q_k·(1 − cos ω_k·(x − x′)).

    Each frequency attends to a few columns. The rows are first paired with equal q. A frequency on
    which those pairs disagree, as they do where a column no longer fits its rows, then loses
    weight: q_k ∝ exp(−2·z_k), with z_k its standardised loss. The squared distance of
    [cos, sin]·√q is twice this cost.
    """
    tables = source, target
    features = [np.empty((len(table), 2, _BLOCKS, _WAVES_A_BLOCK), np.float32) for table in tables]
    varies = np.ones(source.shape[1], bool)
    for block in range(_BLOCKS):
        frequencies = draw_frequencies(varies, _WAVES_A_BLOCK, 1, _GAMMA, _FOCUS, rng)[1][:, 0]
        for table, waves in zip(tables, features, strict=True):
            angles = (table @ frequencies.T).astype(np.float32)
            waves[:, 0, block], waves[:, 1, block] = np.cos(angles), np.sin(angles)
    old, new = (waves.reshape(len(waves), -1) for waves in features)
    old_rows, new_rows = matched_rows(old, new, rng)
    paired = np.mean((old[old_rows] - new[new_rows]) ** 2, axis=0).reshape(2, -1).sum(axis=0)
    unpaired = (old.var(axis=0) + new.var(axis=0)).reshape(2, -1).sum(axis=0)
    losses = paired / np.maximum(unpaired, 1e-12)
    roots = np.tile(np.sqrt(softmax(-_SHARPNESS * losses / max(losses.std(), 1e-6))), 2)
    return matched_rows(old * roots, new * roots, rng)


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


def _automatic_count(scores: NDArray) -> int:
    """Count the features that keep over half as much mass above chance as the median one does."""
    ranked = scores[scores > 0]
    if len(ranked) == 0:
        return len(scores)
    typical = np.median(ranked)
    chance = min(1 / len(ranked) ** 2, typical)
    return int(np.sum(ranked >= (typical + chance) / 2))


def _check_amount(n_features: Any) -> None:
    if isinstance(n_features, Integral):
        valid = int(n_features) >= 1 and not isinstance(n_features, bool)
    elif isinstance(n_features, Real):
        valid = 0 < float(n_features) <= 1
    else:
        valid = isinstance(n_features, str) and n_features == "auto"
    if not valid:
        raise InputError(
            f"n_features is {n_features!r}. Give a count of 1 or more, a share in (0, 1], or 'auto'."
        )
