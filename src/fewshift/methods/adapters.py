"""Domain adapters: CORAL, subspace alignment, transfer components and optimal transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)

from fewshift.errors import InputError
from fewshift.methods.estimator import (
    FLOATS,
    checked,
    checked_new,
    checked_target,
    exported,
    generator,
    require_count,
    require_number,
)
from fewshift.methods.matrices import (
    exact_axes,
    float_rows,
    leading_eigenpairs,
    signed,
    some_rows,
    some_rows_of_each,
    squared_distances,
)

_ROWS_AT_ONCE = 1024
# Axes come from a sample of 80 MB at most, whose Gram matrix is solved in a few seconds.
_MOST_CELLS, _LARGEST_EIGENPROBLEM = 10_000_000, 2048
_TRANSPORTED_ROWS = 2000  # a plan of this side takes a few seconds
_ROUNDS, _ROUGH_STEPS, _SINKHORN_STEPS = 10, 20, 20_000  # as many rounds as POT makes
_LARGEST_EXPONENT = 200


class Adapter(TransformerMixin, BaseEstimator, ABC):
    """One map for source rows and one for target rows.

    A pipeline trains on ``fit_transform``'s source rows and scores ``transform``'s target rows.
    """

    __metadata_request__fit: ClassVar = {"X_target": True}

    def fit(self, X: Any, y: Any = None, X_target: Any = None) -> Self:
        """Learn both maps from the source ``X`` and ``X_target``. With no target they agree."""
        self._learn(checked(self, X), y, checked_target(self, X_target, dtype=FLOATS))
        return self

    def fit_transform(self, X: Any, y: Any = None, X_target: Any = None) -> NDArray:
        """Fit, and return the mapped source rows."""
        return self.fit(X, y, X_target).transform_source(X)

    def transform(self, X: Any) -> NDArray:
        """Map rows of the target domain, each by itself."""
        return self._in_blocks(self._map_target, X)

    def transform_source(self, X: Any) -> NDArray:
        """Map rows of the source domain, each by itself."""
        return self._in_blocks(self._map_source, X)

    def _in_blocks(self, mapping: Callable[[NDArray], NDArray], X: Any) -> NDArray:
        rows = checked_new(self, X)
        mapped = np.empty((len(rows), mapping(rows[:0]).shape[1]))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            mapped[block] = mapping(rows[block])
        return mapped

    @abstractmethod
    def _learn(self, source: NDArray, y: Any, target: NDArray | None) -> None: ...

    @abstractmethod
    def _map_source(self, rows: NDArray) -> NDArray: ...

    def _map_target(self, rows: NDArray) -> NDArray:
        return rows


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
        self.source_mean_, _, source_axes = _described(source, rng, self.n_components)
        self.target_mean_, target_axes = self.source_mean_, source_axes
        if target is not None:
            self.target_mean_, _, target_axes = _described(target, rng, self.n_components)
        # A target of one repeated row has no axes of its own.
        self.target_components_ = target_axes if len(target_axes) else _at_least_one(source_axes)
        self.source_components_ = self.target_components_ @ source_axes.T @ source_axes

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


@exported
class TransportAdapter(OneToOneFeatureMixin, Adapter):
    """Move each source row to the mean of the target rows it is transported to (OT3).

    The plan γ minimises ⟨γ, C⟩ − ε·entropy(γ) + η·Σ √(mass that a target row gets from a class),
    where C is the squared distance in units of its typical spread. The last term makes a target row
    draw on few classes; it is left out when ``y`` is None. Target rows stay as they are. Use it for
    a non-linear shift with an unchanged class mix.

    Up to about 2,000 rows a side are transported. Any other source row moves as its nearest
    transported row does.

    Courty, Flamary and Tuia, "Domain adaptation with regularized optimal transport", 2014.

    Parameters
    ----------
    regularization : float
        ε. The larger it is, the more target rows each mean spreads over.
    class_regularization : float
        η.
    random_state : int, RandomState or None
        Seeds the sample of large tables.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features_in_,)
        The mean of the transported source rows.
    anchors_, displacements_ : ndarray of shape (n_anchors, n_features_in_)
        Those rows less ``mean_``, and how far each moves; empty without a target.

    Examples
    --------
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> moved = TransportAdapter().fit_transform(source, source[:, 0] > 0, X_target=target + 5)
    >>> moved.mean(axis=0).round().tolist()
    [5.0, 5.0, 5.0]
    """

    def __init__(
        self,
        *,
        regularization: float = 0.2,
        class_regularization: float = 0.5,
        random_state: Any = 0,
    ) -> None:
        self.regularization = regularization
        self.class_regularization = class_regularization
        self.random_state = random_state

    def _learn(self, source: NDArray, y: Any, target: NDArray | None) -> None:
        require_number("regularization", self.regularization)
        require_number("class_regularization", self.class_regularization, zero=True)
        if target is None:
            self.mean_ = np.zeros(source.shape[1])
            self.anchors_ = self.displacements_ = np.empty((0, source.shape[1]))
            return
        rng = generator(self.random_state)
        classes = _class_codes(y, len(source))
        taken = some_rows_of_each(classes, _TRANSPORTED_ROWS, rng)
        anchors = float_rows(source, taken)
        goals = float_rows(target, some_rows(len(target), _TRANSPORTED_ROWS, rng))
        # A rare class is over-represented among the anchors, but keeps its true mass.
        mass = (np.bincount(classes) / np.bincount(classes[taken]))[classes[taken]] / len(source)
        mean = anchors.mean(axis=0)
        cost = _unitless(squared_distances(anchors - mean, goals - goals.mean(axis=0)))
        plan = class_sparse_plan(
            cost, mass, classes[taken], self.regularization, self.class_regularization
        )
        self.mean_, self.anchors_ = mean, anchors - mean
        self.displacements_ = plan @ goals / plan.sum(axis=1, keepdims=True) - anchors

    def _map_source(self, rows: NDArray) -> NDArray:
        if len(self.anchors_) == 0:
            return rows
        nearest = squared_distances(rows - self.mean_, self.anchors_).argmin(axis=1)
        return rows + self.displacements_[nearest]


def class_sparse_plan(
    cost: NDArray, mass: NDArray, classes: NDArray, entropy: float, sparsity: float
) -> NDArray:
    """Return the plan of POT's ``sinkhorn_lpl1_mm``, with warm starts and a check that it converged.

    Each round replaces the concave class term by its tangent, and solves that by Sinkhorn. Only
    the last round's plan is kept, so the others are solved roughly.
    """
    import ot

    received = np.full(cost.shape[1], 1 / cost.shape[1])
    tolerance = 1e-3 * np.linalg.norm(received)
    members = (classes == np.arange(classes.max() + 1)[:, None]).astype(float)
    penalty, scalings = np.zeros((len(members), len(received))), None
    rough_rounds = _ROUNDS - 1 if sparsity > 0 and len(members) > 1 else 0
    for steps in [*[_ROUGH_STEPS] * rough_rounds, _SINKHORN_STEPS]:
        # The cap keeps the kernel of a far outlier from underflowing to zero.
        exponent = np.minimum((cost + penalty[classes]) / entropy, _LARGEST_EXPONENT)
        plan, log = ot.sinkhorn(
            mass, received, exponent, 1, numItermax=steps, stopThr=tolerance,
            warmstart=scalings, log=True, warn=False,
        )  # fmt: skip
        scalings = np.log(log["u"]), np.log(log["v"])
        penalty = sparsity * 0.5 / np.sqrt(members @ plan + 1e-3)
        penalty -= penalty.min(axis=0)
    if not np.linalg.norm(plan.sum(axis=0) - received) <= 2 * tolerance:
        raise InputError(
            f"The transport plan did not converge at regularization={entropy!r}. Raise it."
        )
    return plan


def _sample(table: NDArray, rng: np.random.Generator, shared_by: int = 1) -> NDArray:
    n, d = table.shape
    most = _MOST_CELLS // d if d <= _LARGEST_EIGENPROBLEM else _LARGEST_EIGENPROBLEM
    return float_rows(table, some_rows(n, most // shared_by, rng))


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
    """Return the mean of a table, and the variances and directions of its leading principal axes."""
    rows = _sample(table, rng)
    _centre(rows)
    axes, singular = exact_axes(rows, most)
    return table.mean(axis=0, dtype=float), singular**2 / max(len(rows) - 1, 1), axes


def _at_least_one(axes: NDArray) -> NDArray:
    """Constant rows give one column of zeros, since the next step cannot take a table of none."""
    return axes if len(axes) else np.zeros((1, axes.shape[1]))


def _unitless(cost: NDArray) -> NDArray:
    """Divide a cost by its mean, after taking out the row and column offsets that no plan needs."""
    cost -= cost.min(axis=1, keepdims=True)
    cost -= cost.min(axis=0)
    return cost / (cost.mean() or 1)


def _class_codes(y: Any, n_rows: int) -> NDArray:
    if y is None:
        return np.zeros(n_rows, np.intp)
    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"y has the shape {labels.shape}. Give one class for each of {n_rows} rows."
        )
    labels = labels.astype(str) if labels.dtype == object else labels
    return np.unique(labels.ravel(), return_inverse=True)[1]
