"""Adapters that are linear maps: CORAL, subspace alignment and transfer components."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin

from fewshift.arguments import require_count, require_number
from fewshift.naming import exported
from fewshift.representation import exact_axes, leading_eigenpairs, signed
from fewshift.shift._adapter import Adapter
from fewshift.shift._tables import dense, generator, some_rows

# Axes come from a sample of 80 MB at most, whose Gram matrix is solved in a few seconds.
_MOST_CELLS, _LARGEST_EIGENPROBLEM = 10_000_000, 2048


@exported
class CoralAdapter(OneToOneFeatureMixin, Adapter):
    """Give the source the target's mean and covariance (CORAL).

    A source row x becomes (x − μₛ)(Cₛ + λI)^(−½)(Cₜ + λI)^½ + μₜ; target rows stay as they are.
    Use it on standardised features whose correlations have changed. The roots are kept as principal
    axes, so no d × d matrix is formed when features outnumber rows.

    Sun, Feng and Saenko, "Return of frustratingly easy domain adaptation", 2016.

    Parameters
    ----------
    regularization : float
        λ, in the features' squared units.
    random_state : int, RandomState or None
        Seeds the sample that a large table's covariance is taken from.

    Attributes
    ----------
    source_mean_, target_mean_ : ndarray of shape (n_features_in_,)
    source_axes_, target_axes_ : ndarray of shape (rank, n_features_in_)
        The principal axes of each domain; empty without a target.
    source_gains_, target_gains_ : ndarray of shape (rank,)
        The factor by which whitening, and then recolouring, stretches each axis.

    Examples
    --------
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> adapter = CoralAdapter(regularization=1e-6)
    >>> moved = adapter.fit_transform(source, X_target=2 * target + 5)
    >>> np.allclose(np.cov(moved.T), np.cov(2 * target.T), atol=1e-3), round(float(moved.mean()))
    (True, 5)
    """

    def __init__(self, *, regularization: float = 1.0, random_state: Any = 0) -> None:
        self.regularization = regularization
        self.random_state = random_state

    def _learn(self, source: NDArray, y: Any, target: NDArray | None) -> None:
        require_number("regularization", self.regularization)
        rng = generator(self.random_state)
        if target is None:
            # One row has no axes, which makes both maps the identity.
            source = target = np.zeros((1, source.shape[1]))
        self.source_mean_, variances, self.source_axes_ = _described(source, rng)
        self.source_gains_ = (1 + variances / self.regularization) ** -0.5
        self.target_mean_, variances, self.target_axes_ = _described(target, rng)
        self.target_gains_ = (1 + variances / self.regularization) ** 0.5

    def _map_source(self, rows: NDArray) -> NDArray:
        rows = rows - self.source_mean_
        rows += (rows @ self.source_axes_.T * (self.source_gains_ - 1)) @ self.source_axes_
        rows += (rows @ self.target_axes_.T * (self.target_gains_ - 1)) @ self.target_axes_
        return rows + self.target_mean_


@exported
class SubspaceAdapter(ClassNamePrefixFeaturesOutMixin, Adapter):
    """Align the source's leading principal axes with the target's (SA).

    With the axes as the columns of Pₛ and Pₜ, M = PₛᵀPₜ minimises ‖PₛM − Pₜ‖. A source row becomes
    (x − μₛ)PₛM and a target row (x − μₜ)Pₜ. Use it on wide data; without a target it is PCA.

    Fernando, Habrard, Sebban and Tuytelaars, "Unsupervised visual domain adaptation using subspace
    alignment", 2013.

    Parameters
    ----------
    n_components : int
        The number of axes, or the rank of the target if that is lower.
    random_state : int, RandomState or None
        Seeds the sample that a large table's axes are taken from.

    Attributes
    ----------
    source_mean_, target_mean_ : ndarray of shape (n_features_in_,)
    source_components_, target_components_ : ndarray of shape (n_components, n_features_in_)

    Examples
    --------
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> adapter = SubspaceAdapter(2).fit(source, X_target=target + 5)
    >>> adapter.transform_source(source).shape, adapter.transform(target[:1] + 5).shape
    ((200, 2), (1, 2))
    """

    def __init__(self, n_components: int = 80, *, random_state: Any = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def _learn(self, source: NDArray, y: Any, target: NDArray | None) -> None:
        require_count("n_components", self.n_components)
        rng = generator(self.random_state)
        self.source_mean_, _, ours = _described(source, rng, self.n_components)
        self.target_mean_, theirs = self.source_mean_, ours
        if target is not None:
            self.target_mean_, _, theirs = _described(target, rng, self.n_components)
        # A target of one repeated row has no axes of its own.
        self.target_components_ = theirs if len(theirs) else _at_least_one(ours)
        self.source_components_ = self.target_components_ @ ours.T @ ours

    def _map_source(self, rows: NDArray) -> NDArray:
        return (rows - self.source_mean_) @ self.source_components_.T

    def _map_target(self, rows: NDArray) -> NDArray:
        return (rows - self.target_mean_) @ self.target_components_.T

    @property
    def _n_features_out(self) -> int:
        return len(self.target_components_)


@exported
class TransferComponentAdapter(ClassNamePrefixFeaturesOutMixin, Adapter):
    """Project both domains on directions that keep variance and close the gap of their means (TCA).

    With K the linear kernel of all centred rows and L the matrix of their mean discrepancy, the
    directions are the leading eigenvectors of (KLK + μI)⁻¹K². They are found in the basis of the
    rows' principal axes, so K is never formed. Each has unit length, less the share of its penalty
    that is the gap, so the gap shrinks even when every direction is kept. Both domains share one
    map; without a target it is PCA.

    Pan, Tsang, Kwok and Yang, "Domain adaptation via transfer component analysis", 2011.

    Parameters
    ----------
    n_components : int
        The number of directions, or the rank of the rows if that is lower.
    regularization : float
        μ. The larger it is, the more of the gap is left.
    random_state : int, RandomState or None
        Seeds the sample that large tables' directions are taken from.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features_in_,)
    components_ : ndarray of shape (n_components, n_features_in_)

    Examples
    --------
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> target[:, 0] += 5
    >>> adapter = TransferComponentAdapter(2).fit(source, X_target=target)
    >>> gap = adapter.transform(target).mean(axis=0) - adapter.transform_source(source).mean(axis=0)
    >>> bool(np.linalg.norm(gap) < 0.5)
    True
    """

    def __init__(
        self, n_components: int = 80, *, regularization: float = 1.0, random_state: Any = 0
    ) -> None:
        self.n_components = n_components
        self.regularization = regularization
        self.random_state = random_state

    def _learn(self, source: NDArray, y: Any, target: NDArray | None) -> None:
        require_count("n_components", self.n_components)
        require_number("regularization", self.regularization)
        rng = generator(self.random_state)
        tables = [source] if target is None else [source, target]
        rows = np.vstack([_sample(table, rng, len(tables)) for table in tables])
        self.mean_ = _centre(rows)
        axes, lengths = exact_axes(rows)
        if len(axes) == 0:
            self.components_ = _at_least_one(axes)
            return
        gap = source.mean(axis=0, dtype=float) - tables[-1].mean(axis=0, dtype=float)
        gap = lengths * (axes @ gap) / np.sqrt(self.regularization)
        # The penalty is I + gap·gapᵀ, and its inverse root is I − correction·gapᵀ.
        root = np.sqrt(1 + gap @ gap)
        correction = gap / (root * (1 + root))
        kept = np.diag((lengths / lengths[0]) ** 4)
        kept -= np.outer(correction, gap @ kept)
        kept -= np.outer(kept @ gap, correction)
        vectors = leading_eigenpairs(kept, self.n_components)[1]
        vectors = vectors - np.outer(vectors @ gap, correction)
        directions = (vectors * lengths) @ axes
        sizes = np.maximum(np.linalg.norm(directions, axis=1), np.finfo(float).tiny)
        self.components_ = signed(directions * (np.linalg.norm(vectors, axis=1) / sizes)[:, None])

    def _map_source(self, rows: NDArray) -> NDArray:
        return (rows - self.mean_) @ self.components_.T

    def _map_target(self, rows: NDArray) -> NDArray:
        return self._map_source(rows)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


def _sample(table: NDArray, rng: np.random.Generator, shared_by: int = 1) -> NDArray:
    n, d = table.shape
    most = _MOST_CELLS // d if d <= _LARGEST_EIGENPROBLEM else _LARGEST_EIGENPROBLEM
    return dense(table, some_rows(n, most // shared_by, rng))


def _centre(rows: NDArray) -> NDArray:
    """Subtract the mean in place, in two steps so that a constant column becomes exactly zero."""
    first = rows[0].copy()
    rows -= first
    rest = rows.mean(axis=0)
    rows -= rest
    return first + rest


def _described(
    table: NDArray, rng: np.random.Generator, most: int | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """The mean of a table, and the variances and directions of its leading principal axes."""
    rows = _sample(table, rng)
    _centre(rows)
    axes, singular = exact_axes(rows, most)
    return table.mean(axis=0, dtype=float), singular**2 / max(len(rows) - 1, 1), axes


def _at_least_one(axes: NDArray) -> NDArray:
    """Constant rows give one column of zeros, since the next step cannot take a table of none."""
    return axes if len(axes) else np.zeros((1, axes.shape[1]))
