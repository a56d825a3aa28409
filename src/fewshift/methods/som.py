"""The locally weighted self-organising map."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fewshift.errors import InputError
from fewshift.methods.estimator import exported, require_choice, require_count, require_number
from fewshift.methods.matrices import Matrix, blocks, checked_rows, column_moments
from fewshift.threads import one_blas_thread

# --- Batch training of a self-organising map whose units weight the features.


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


# --- The locally weighted self-organising map.


@exported
class WeightedSOM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A self-organising map in which every unit learns which features matter to it.

    The lwo-SOM of Grozavu, Bennani and Labiod, "Feature space transformation for transfer
    learning". With χ(i) the unit of row i and K a Gaussian on the grid that narrows each epoch,
    it minimises ``Σ_i Σ_j K(j, χ(i)) ‖π_j ⊙ (x_i − m_j)‖²`` over prototypes m and weights π. A
    unit's weights multiply to 1; without that constraint the minimum is π = 0.

    Use it to summarise or draw a table, dense or sparse, and to see which features shape its
    clusters. Columns should be on comparable scales.

    Parameters
    ----------
    shape : the grid's rows and columns. Units are numbered row by row.
    n_epochs : rounds of batch training.
    final_radius : the Gaussian's deviation in the last epoch, in grid cells. The default fits the
        rows closely; 0.7 or more gives a smoother map, better for drawing.
    weighted : ``False`` keeps every weight at 1, which is Kohonen's batch map.
    random_state : seeds the first prototypes and the samples of the early epochs.

    Attributes
    ----------
    prototypes_ : (units, features), in the units of the input.
    feature_weights_ : (units, features). A constant column keeps the weight 1.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, _ = load_iris(return_X_y=True)
    >>> som = WeightedSOM((3, 4), random_state=0).fit(X)
    >>> som.prototypes_.shape, som.predict(X).shape
    ((12, 4), (150,))
    >>> float(som.feature_weights_[0].prod().round(3))
    1.0
    """

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        n_epochs: int = 20,
        final_radius: float = 0.3,
        weighted: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.shape = shape
        self.n_epochs = n_epochs
        self.final_radius = final_radius
        self.weighted = weighted
        self.random_state = random_state

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Train the map on rows (rows, features); ``y`` is ignored."""
        shape = grid_shape(self.shape)
        require_count("n_epochs", self.n_epochs)
        require_number("final_radius", self.final_radius)
        require_choice("weighted", self.weighted, *(True, False))
        rows = checked_rows(self, X, reset=True)
        rng = check_random_state(self.random_state)
        # Built from its end, so that a single epoch runs at the final radius.
        radii = np.geomspace(
            self.final_radius, max(*shape, 2 * self.final_radius) / 2, self.n_epochs
        )
        units = train_map(rows, shape, radii[::-1], rng, weighted=self.weighted)
        self.prototypes_, self.feature_weights_ = units.prototypes, units.weights
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        """Each row's nearest unit; ``divmod(unit, shape[1])`` is its place on the grid."""
        return nearest_units(*self._rows_and_units(X))

    def transform(self, X: ArrayLike) -> NDArray:
        """Weighted distances ``‖π_j ⊙ (x − m_j)‖`` of shape (rows, units)."""
        rows, units = self._rows_and_units(X)
        result = np.empty((rows.shape[0], len(units.prototypes)))
        for block, squared, _ in distance_blocks(rows, units):
            np.sqrt(squared, out=result[block])
        return result

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Minus the quantisation error: the mean unweighted distance to the nearest prototype."""
        rows, units = self._rows_and_units(X)
        parts = distance_blocks(rows, Units(units.prototypes, np.ones_like(units.weights)))
        return -float(np.sqrt(np.concatenate([part[1].min(axis=1) for part in parts])).mean())

    def _rows_and_units(self, X: ArrayLike) -> tuple[Matrix, Units]:
        check_is_fitted(self)
        return checked_rows(self, X, reset=False), Units(self.prototypes_, self.feature_weights_)

    @property
    def _n_features_out(self) -> int:
        return len(self.prototypes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def grid_shape(shape: Any) -> tuple[int, int]:
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise InputError(f"shape is {shape!r}: give the grid's rows and columns, such as (10, 10).")
    for side in shape:
        require_count("A side of shape", side)
    return int(shape[0]), int(shape[1])
