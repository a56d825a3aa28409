"""Imbalanced metric learning."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from fewshift.errors import InputError
from fewshift.methods.estimator import (
    checked,
    checked_new,
    class_codes,
    exported,
    require_choice,
    require_count,
    require_number,
)
from fewshift.methods.matrices import blocks, column_moments, principal_axes
from fewshift.threads import one_blas_thread

# A step costs rows × features × rank, and the neighbour search rows², so both are bounded.
_FULL_RANK_LIMIT, _LOW_RANK = 128, 64
_ONE_BATCH_LIMIT, _BATCH, _STEPS_PER_BATCH = 12_000, 4096, 5
_CANDIDATES_PER_ROW = 4  # so that partners in a batch are nearly as close as in all rows


@exported
class ImbalancedMetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A Mahalanobis metric under which a rare class counts as much as a common one.

    IML, of Gautheron, Habrard, Morvant and Sebban (2020). Each row is paired with its nearest rows
    of the same class and of other classes. With D a pair's squared distance after the map L,
    L-BFGS minimises ::

        Σ_similar w·[D − 1]₊  +  Σ_dissimilar w·[1 + margin − D]₊  +  λ‖LᵀL − I‖²

    where w is the share of rows outside the class of the pair's first row. Columns are
    standardised first. Use it ahead of a nearest-neighbour or kernel model.

    Parameters
    ----------
    n_components : rows of L. By default all features up to 128 of them, and 64 beyond that.
    n_neighbors : similar and dissimilar partners of each row; fewer where a class is too small.
    margin : how far dissimilar pairs are pushed, in squared distance.
    regularization : λ.
    pairs : ``"neighbors"``, or ``"random"`` for partners drawn at random.
    class_weight : ``"balanced"``, or ``None`` for w = ½. With ``None`` this is the paper's ML2,
        and with random pairs as well, its ML1.
    n_fourier_features : if given, L acts on this many random Fourier features of the rows, which
        makes the metric non-linear.
    gamma : of the kernel ``exp(−γ‖x − x′‖²)`` behind those features; by default 1 / (2 · features).
    batch_size : rows of a mini-batch, which is redrawn every five steps. ``None`` uses all rows,
        in a time that grows with their square; ``"auto"`` takes 4,096, and up to 12,000 rows only once.
    max_iter : steps of L-BFGS in all.
    random_state : seeds batches, random pairs, Fourier features and the low-rank start.

    Attributes
    ----------
    components_ : L, (components, features or Fourier features).
    mean_, scale_ : the standardisation.
    frequencies_, phases_ : the Fourier features, or ``None``.
    stability_ : the uniform stability constant β, infinite when λ is 0. Compare it between fits;
        it is far too loose for an error bar.
    n_iter_ : steps taken.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = load_wine(return_X_y=True)
    >>> model = make_pipeline(ImbalancedMetricLearner(random_state=0), KNeighborsClassifier(3))
    >>> bool(model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9)
    True
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 7,
        margin: float = 300.0,
        regularization: float = 10.0,
        pairs: str = "neighbors",
        class_weight: str | None = "balanced",
        n_fourier_features: int | None = None,
        gamma: float | None = None,
        batch_size: int | Literal["auto"] | None = "auto",
        max_iter: int = 25,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.margin = margin
        self.regularization = regularization
        self.pairs = pairs
        self.class_weight = class_weight
        self.n_fourier_features = n_fourier_features
        self.gamma = gamma
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric from rows (rows, features) and their classes."""
        self._check_arguments()
        rows, labels = checked(self, X, y)
        classes, codes = class_codes(labels)
        if len(classes) < 2:
            raise InputError(f"y holds 1 class, {classes.tolist()[0]!r}: a metric needs two.")
        rng = check_random_state(self.random_state)

        self.mean_, variance = column_moments(rows)
        self.scale_ = np.sqrt(np.where(variance > 0, variance, 1.0))
        self.frequencies_ = self.phases_ = None
        if self.n_fourier_features is not None:
            gamma = self.gamma or 0.5 / max(int(np.count_nonzero(variance)), 1)
            shape = rows.shape[1], self.n_fourier_features
            self.frequencies_ = rng.normal(0, np.sqrt(2 * gamma), shape)
            self.phases_ = rng.uniform(0, 2 * np.pi, self.n_fourier_features)

        order = np.argsort(codes, kind="stable")
        features = np.empty((len(rows), self.n_fourier_features or rows.shape[1]), np.float32)
        for block in blocks(len(rows), max(rows.shape[1], features.shape[1])):
            features[block] = self._features(rows[order[block]])

        counts = np.bincount(codes)
        balanced = self.class_weight == "balanced"
        weights = 1 - counts / len(rows) if balanced else np.full(len(counts), 0.5)
        self.components_, self.n_iter_ = self._learn(features, counts, weights, rng)
        self.stability_ = _stability(features, counts, weights, self.regularization)
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Rows in a space (rows, components) whose Euclidean distance is the learned metric."""
        rows = checked_new(self, X)
        mapped = np.empty((len(rows), len(self.components_)))
        for block in blocks(len(rows), max(rows.shape[1], self.components_.shape[1])):
            mapped[block] = self._features(rows[block]) @ self.components_.T
        return mapped

    def _features(self, rows: NDArray) -> NDArray:
        standard = (rows - self.mean_) / self.scale_
        if self.frequencies_ is None:
            return standard
        return np.sqrt(2) * np.cos(standard @ self.frequencies_ + self.phases_)

    def _learn(
        self, features: NDArray, counts: NDArray, weights: NDArray, rng: np.random.RandomState
    ) -> tuple[NDArray, int]:
        rows, width = features.shape
        rank = self.n_components or (width if width <= _FULL_RANK_LIMIT else _LOW_RANK)
        if rank > width:
            raise InputError(f"n_components is {rank}, but there are {width} feature(s): lower it.")
        span = None
        if rank < width and 2 * rows < width:
            # The start and every gradient lie in the span of the rows: work in its coordinates.
            span, triangle = np.linalg.qr(features.T)
            features = np.ascontiguousarray(triangle.T)
        L = np.eye(width) if rank == width else _leading_axes(features, rank, rng)

        auto = self.batch_size == "auto"
        size = min(_BATCH if self.batch_size == "auto" else self.batch_size or rows, rows)
        one_batch = size == rows or (auto and rows <= _ONE_BATCH_LIMIT)
        per_batch = self.max_iter if one_batch else _STEPS_PER_BATCH
        steps, visited = 0, []
        for done in range(0, self.max_iter, per_batch):
            batch = draw_batch(counts, size, rng)
            pairs = make_pairs(
                features, batch, weights, self.n_neighbors, rng if self.pairs == "random" else None
            )
            loss = PairLoss(features, pairs, self.margin, self.regularization)
            L, taken = descend(loss, L, min(per_batch, self.max_iter - done))
            steps += taken
            visited.append(L)
        # Each batch pulls the map towards itself; the mean of the later ones cancels that noise.
        L = np.mean(visited[len(visited) // 2 :], axis=0)
        return (L if span is None else L @ span.T), max(steps, 1)

    def _check_arguments(self) -> None:
        for name in ("n_neighbors", "max_iter"):
            require_count(name, getattr(self, name))
        for name in ("n_components", "n_fourier_features"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.batch_size not in ("auto", None):
            require_count("batch_size", self.batch_size)
        require_number("margin", self.margin, zero=True)
        require_number("regularization", self.regularization, zero=True)
        if self.gamma is not None:
            require_number("gamma", self.gamma)
        require_choice("pairs", self.pairs, "neighbors", "random")
        require_choice("class_weight", self.class_weight, "balanced", None)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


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
    """Draw about ``size`` rows to pair, and a wider sample in which to find their partners.

    The rows must be sorted by class. Both samples are shared evenly between the classes, as far as
    their sizes allow: a uniform draw would often miss the rare class, whose pairs weigh most.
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


class PairLoss:
    """``Σ_similar w[D − 1]₊ + Σ_dissimilar w[1 + margin − D]₊ + λ‖LᵀL − I‖²`` and its gradient.

    ``D`` is a pair's squared distance after the map ``L`` of shape (components, features). The
    rows are mapped once and differenced afterwards, so no pairs × features table is ever built.
    """

    def __init__(self, X: NDArray, pairs: Pairs, margin: float, regularization: float) -> None:
        used = np.zeros(len(X), dtype=bool)
        used[pairs.first] = used[pairs.second] = True
        number, order = np.cumsum(used) - 1, np.argsort(pairs.first, kind="stable")
        self.rows = X[used]
        self.first, self.second = number[pairs.first[order]], number[pairs.second[order]]
        self.bound = np.where(pairs.similar, 1.0, 1.0 + margin)[order]
        self.slope = np.where(pairs.similar, pairs.weight, -pairs.weight)[order]
        self.regularization = regularization
        count = len(self.rows)
        starts = np.searchsorted(self.first, np.arange(count + 1))
        self.graph = sparse.csr_array(
            (np.zeros(len(order), X.dtype), self.second, starts), shape=(count, count)
        )

    def __call__(self, L: NDArray) -> tuple[float, NDArray]:
        mapped = self.rows @ L.T.astype(self.rows.dtype)
        distances = np.empty(len(self.first), mapped.dtype)
        for block in blocks(len(distances), 4 * len(L)):
            gaps = mapped.take(self.first[block], axis=0)
            gaps -= mapped.take(self.second[block], axis=0)
            np.einsum("ij,ij->i", gaps, gaps, out=distances[block])
        losses = self.slope * (distances - self.bound)

        # The pairs that pay form a weighted graph, and the gradient is 2·(Laplacian · XLᵀ)ᵀ·X.
        self.graph.data[:] = edges = self.slope * (losses > 0)
        degrees = sum(np.bincount(end, edges, len(mapped)) for end in (self.first, self.second))
        laplacian = mapped * np.asarray(degrees, mapped.dtype)[:, None]
        laplacian -= self.graph @ mapped
        laplacian -= self.graph.T @ mapped
        # ‖LᵀL − I‖² = ‖LLᵀ − I‖² + features − components, which needs no features² matrix.
        excess = L @ L.T - np.eye(len(L))
        penalty = np.square(excess).sum() + L.shape[1] - L.shape[0]
        value = np.maximum(losses, 0).sum() + self.regularization * penalty
        gradient = 2 * (laplacian.T @ self.rows) + 4 * self.regularization * excess @ L
        return float(value), gradient


def descend(loss: PairLoss, L: NDArray, steps: int) -> tuple[NDArray, int]:
    """Return ``L`` after up to ``steps`` steps of L-BFGS, and the number taken."""

    def flat(values: NDArray) -> tuple[float, NDArray]:
        value, gradient = loss(values.reshape(L.shape))
        return value, gradient.ravel()

    result = optimize.minimize(
        flat, L.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": steps}
    )
    return result.x.reshape(L.shape), int(result.nit)


def _even_shares(counts: NDArray, total: int) -> NDArray:
    shares = np.zeros_like(counts)
    for done, c in enumerate(np.argsort(counts, kind="stable")):
        shares[c] = min(counts[c], max(2, (total - shares.sum()) // (len(counts) - done)))
    return shares


def _nearest(queries: NDArray, candidates: NDArray, k: int, *, skip_self: bool = False) -> NDArray:
    """Find each query's ``k`` nearest candidates. With ``skip_self``, query i is candidate i.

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
    """Return the columns of each row's largest values, which are overwritten.

    Unlike a partition, repeated argmax breaks ties the same way on every processor.
    """
    at, columns = np.arange(len(values)), np.empty((len(values), k), dtype=np.intp)
    for slot in range(k):
        columns[:, slot] = values.argmax(axis=1)
        values[at, columns[:, slot]] = -np.inf
    return columns


def _leading_axes(features: NDArray, rank: int, rng: np.random.RandomState) -> NDArray:
    axes = principal_axes(features, features.mean(axis=0, dtype=np.float64), rank, rng)[0]
    # Components beyond the rows' own rank stay zero, so the output is always as wide as asked.
    return np.pad(axes, ((0, rank - len(axes)), (0, 0)))


def _stability(features: NDArray, counts: NDArray, weights: NDArray, strength: float) -> float:
    """β = 2q²(a(2ρ − 1) + 2(1 − ρ)) / (λm), with the rarest class as the positive one."""
    if strength == 0:
        return float("inf")
    q = 4 * float(np.einsum("ij,ij->i", features, features).max())
    rho, a = counts.min() / len(features), weights[counts.argmin()]
    return float(2 * q**2 * (a * (2 * rho - 1) + 2 * (1 - rho)) / (strength * len(features)))
