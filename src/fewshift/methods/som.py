"""The locally weighted self-organising map, and coding rows by their closeness to its prototypes."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from fewshift.errors import InputError
from fewshift.methods.estimator import (
    checked,
    checked_new,
    exported,
    require_choice,
    require_count,
    require_number,
)
from fewshift.methods.matrices import (
    Matrix,
    blocks,
    column_moments,
    principal_axes,
    squared_distances,
)
from fewshift.threads import one_blas_thread

_VARIANCE_FLOOR = 0.1  # or a feature that is constant near a unit would take all its weight
_ROWS_PER_NEIGHBOURHOOD = 200  # these place a mean within 0.07 deviations
_FEW_VALUES = 50  # a column that is filled in this many rows has its variance doubled


class _SparseTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def _rows(self, X: ArrayLike, *, fitting: bool = False) -> Matrix:
        """Return dense rows as they are, and sparse rows as a CSR array with one entry a cell."""
        rows = (checked if fitting else checked_new)(self, X, accept_sparse="csr")
        if not sparse.issparse(rows):
            return rows
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return sparse.csr_array(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@exported
class WeightedSOM(_SparseTransformer):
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
        shape = _grid_shape(self.shape)
        require_count("n_epochs", self.n_epochs)
        require_number("final_radius", self.final_radius)
        require_choice("weighted", self.weighted, True, False)
        rows = self._rows(X, fitting=True)
        rng = check_random_state(self.random_state)
        # Built from its end, so that a single epoch runs at the final radius.
        radii = np.geomspace(
            self.final_radius, max(*shape, 2 * self.final_radius) / 2, self.n_epochs
        )
        self.prototypes_, self.feature_weights_ = _train_map(
            rows, shape, radii[::-1], rng, weighted=self.weighted
        )
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        """Each row's nearest unit; ``divmod(unit, shape[1])`` is its place on the grid."""
        rows = self._rows(X)
        nearest = np.empty(rows.shape[0], dtype=np.intp)
        for block, squared, sizes in self._distances(rows, self.feature_weights_):
            # Units can coincide where rows are few. The first of them wins, rather than the one
            # that rounding favours, which would depend on the other rows of the block.
            least = squared.min(axis=1, keepdims=True)
            nearest[block] = (squared <= least + 1e-13 * (least + sizes)).argmax(axis=1)
        return nearest

    def transform(self, X: ArrayLike) -> NDArray:
        """Weighted distances ``‖π_j ⊙ (x − m_j)‖`` of shape (rows, units)."""
        rows = self._rows(X)
        result = np.empty((rows.shape[0], len(self.prototypes_)))
        for block, squared, _ in self._distances(rows, self.feature_weights_):
            np.sqrt(squared, out=result[block])
        return result

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Minus the quantisation error: the mean unweighted distance to the nearest prototype."""
        parts = self._distances(self._rows(X), np.ones_like(self.prototypes_))
        return -float(np.sqrt(np.concatenate([part[1].min(axis=1) for part in parts])).mean())

    def _distances(self, X: Matrix, weights: NDArray) -> Iterator[tuple[slice, NDArray, NDArray]]:
        """Yield blocks of rows with their squared distances to the units, and each unit's own size."""
        # Expanding the square cancels digits far from the origin, so dense rows are moved to it.
        dense = not sparse.issparse(X)
        origin = self.prototypes_.mean(axis=0) * dense
        quadratic, linear, sizes = _distance_terms(self.prototypes_ - origin, weights)
        for block in blocks(X.shape[0], max(len(sizes), X.shape[1] * dense)):
            rows = X[block] - origin if dense else X[block].astype(np.float64, copy=False)
            squared = (rows * rows) @ quadratic
            squared += rows @ linear
            squared += sizes
            yield block, np.maximum(squared, 0, out=squared), sizes

    @property
    def _n_features_out(self) -> int:
        return len(self.prototypes_)


@exported
class PrototypeEncoder(_SparseTransformer):
    """A representation, learned without labels, in which a linear model needs few of them.

    After Grozavu, Bennani and Labiod, "Feature space transformation for transfer learning". Rows
    are scaled, projected by a truncated SVD to ``u = xV·S^(−½)`` and brought to unit length. A
    ``WeightedSOM`` is trained on them, and a row's code is ``√softmax(−d / τ)`` of its squared
    distances d to the prototypes. Fit it on a large unlabelled pool, dense or sparse; then fit a
    linear model to the codes of the few labelled rows.

    Parameters
    ----------
    n_components : rank of the SVD; lower if the rows have a lower rank.
    shape, n_epochs : of the map.
    scaling : ``"standard"`` divides a column by its deviation and damps seldom-filled columns.
        ``"root"`` divides by the deviation's square root, which suits columns that share a unit.
        ``"paper"`` does too, and takes ``u = xV·S⁻¹`` without the unit length.
    coding : ``"soft"``, or ``"distance"`` for the paper's plain squared distances.
    temperature : τ as a share of the training mean of (mean d − min d). Lower is more local.
    pruning : given transfer labels, drop the units where a ``"majority"`` of the rows are
        labelled, or, as in the paper, ``"any"``.
    random_state : seeds the SVD and the map.

    Attributes
    ----------
    mean_, projection_ : before its length is set, u is ``(x − mean_) @ projection_``.
    map_ : the whole ``WeightedSOM``.
    units_ : the units kept, one for each column of the code.
    unit_labels_ : each unit's most frequent transfer label, or ``None``.
    bandwidth_ : τ.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> codes = PrototypeEncoder(random_state=0).fit(X[:1000]).transform(X)
    >>> model = RidgeClassifier().fit(codes[:30], y[:30])  # three labels a class
    >>> bool(model.score(codes[1000:], y[1000:]) > 0.7)
    True
    """

    def __init__(
        self,
        n_components: int = 20,
        *,
        shape: tuple[int, int] = (10, 10),
        scaling: str = "standard",
        coding: str = "soft",
        temperature: float = 0.15,
        pruning: str = "majority",
        n_epochs: int = 20,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.shape = shape
        self.scaling = scaling
        self.coding = coding
        self.temperature = temperature
        self.pruning = pruning
        self.n_epochs = n_epochs
        self.random_state = random_state

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: object = None, transfer_labels: ArrayLike | None = None) -> Self:
        """Learn the projection and the map from rows (rows, features); ``y`` is ignored.

        ``transfer_labels`` is as long as ``X``. It names the class of rows known to belong to
        *other* classes than those to be learned later, and is missing (``None`` or NaN)
        elsewhere. Where nothing is missing, −1 marks the unlabelled rows, as in scikit-learn.
        """
        self._check_arguments()
        rows = self._rows(X, fitting=True)
        codes, classes = _transfer_codes(transfer_labels, rows.shape[0])
        rng = check_random_state(self.random_state)

        self.mean_, self.projection_ = self._learn_projection(rows, rng)
        latent = np.vstack([self._latent(rows[block]) for block in self._blocks(rows)])
        seed = int(rng.randint(2**31 - 1))
        self.map_ = WeightedSOM(self.shape, n_epochs=self.n_epochs, random_state=seed).fit(latent)

        count = len(self.map_.prototypes_)
        self.units_, self.unit_labels_ = np.arange(count), [None] * count
        if classes:
            hits = self.map_.predict(latent)
            self.units_, self.unit_labels_ = _prune(hits, codes, classes, count, self.pruning)

        parts = (self._distances(latent[block]) for block in blocks(len(latent), count))
        gap = sum((d.mean(axis=1) - d.min(axis=1)).sum() for d in parts) / len(latent)
        self.bandwidth_ = self.temperature * float(gap if gap > 1e-12 else 1)
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Codes of shape (rows, units kept)."""
        rows = self._rows(X)
        result = np.empty((rows.shape[0], len(self.units_)))
        for block in self._blocks(rows):
            code = self._distances(self._latent(rows[block]))
            if self.coding == "soft":
                code -= code.min(axis=1, keepdims=True)
                code *= -0.5 / self.bandwidth_
                np.exp(code, out=code)
                code *= np.einsum("ij,ij->i", code, code)[:, None] ** -0.5
            result[block] = code
        return result

    def _learn_projection(
        self, rows: Matrix, rng: np.random.RandomState
    ) -> tuple[NDArray, NDArray]:
        rows = rows.astype(np.float64, copy=False)
        mean, variance = column_moments(rows)
        variance[variance == 0] = np.inf
        if self.scaling == "standard":
            # A column that is seldom filled has a tiny deviation, and dividing by that alone would
            # let one stray pixel or rare word decide a row's code.
            filled = (
                rows.count_nonzero(axis=0) if sparse.issparse(rows) else (rows != 0).sum(axis=0)
            )
            scale = np.sqrt(variance * (1 + _FEW_VALUES / np.maximum(filled, 1)))
        else:
            scale = variance**0.25
        axes, singular = principal_axes(rows, mean, self.n_components, rng, scale=scale)
        if len(axes) == 0:
            return mean, np.zeros((rows.shape[1], 1))
        power = 1 if self.scaling == "paper" else 0.5
        return mean, np.ascontiguousarray(axes.T / scale[:, None] / singular**power)

    def _latent(self, rows: Matrix) -> NDArray:
        if sparse.issparse(rows):
            latent = rows @ self.projection_ - self.mean_ @ self.projection_
        else:
            latent = (rows - self.mean_) @ self.projection_
        if self.scaling != "paper":
            latent /= np.maximum(np.linalg.norm(latent, axis=1, keepdims=True), 1e-8)
        return latent

    def _distances(self, latent: NDArray) -> NDArray:
        return squared_distances(latent, self.map_.prototypes_[self.units_])

    def _blocks(self, rows: Matrix) -> list[slice]:
        width = max(self.shape[0] * self.shape[1], 0 if sparse.issparse(rows) else rows.shape[1])
        return list(blocks(rows.shape[0], width))

    def _check_arguments(self) -> None:
        _grid_shape(self.shape)
        require_count("n_components", self.n_components)
        require_count("n_epochs", self.n_epochs)
        require_number("temperature", self.temperature)
        require_choice("scaling", self.scaling, "standard", "root", "paper")
        require_choice("coding", self.coding, "soft", "distance")
        require_choice("pruning", self.pruning, "majority", "any")

    @property
    def _n_features_out(self) -> int:
        return len(self.units_)


def _distance_terms(prototypes: NDArray, weights: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the factors of x², x and 1 in ``‖π_j ⊙ (x − m_j)‖²``, with a column for each unit j."""
    squared = weights**2
    quadratic, linear = map(np.ascontiguousarray, (squared.T, -2 * (squared * prototypes).T))
    return quadratic, linear, (squared * prototypes**2).sum(axis=1)


def smooth(values: NDArray, shape: tuple[int, int], radius: float) -> NDArray:
    """``Σ_l exp(−δ(j, l)² / 2σ²) · values[l]`` for each unit j, one grid axis at a time."""
    down, across = (
        np.exp(-0.5 * (np.subtract.outer(np.arange(n), np.arange(n)) / radius) ** 2) for n in shape
    )
    grid = (down @ values.reshape(shape[0], -1)).reshape(*shape, -1)
    return (across @ grid).reshape(values.shape)


def _train_map(
    X: Matrix, shape: tuple[int, int], radii: NDArray, rng: np.random.RandomState, *, weighted: bool
) -> tuple[NDArray, NDArray]:
    """Return prototypes and weights, by assigning rows to units and refitting those in turn."""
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
        sums = smooth(_sums_by_unit(sample, prototypes, weights), shape, radius)
        reached = sums[:, -1] > 1e-12
        means = sums[reached, :-1] / sums[reached, -1:]
        prototypes[reached] = means[:, width:]
        if weighted and varying.any():
            spread = np.maximum(means[:, :width] - means[:, width:] ** 2, 0)
            logs = -0.5 * np.log(spread + _VARIANCE_FLOOR)
            logs -= logs[:, varying].mean(axis=1, keepdims=True)
            weights[reached] = np.exp(logs * varying)
    return prototypes * unit + origin, weights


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


def _sums_by_unit(powers: Matrix, prototypes: NDArray, weights: NDArray) -> NDArray:
    rows, count = powers.shape[0], len(prototypes)
    table = np.vstack(_distance_terms(prototypes, weights), dtype=powers.dtype)
    best = np.concatenate([(powers[b] @ table).argmin(axis=1) for b in blocks(rows, count)])
    members = sparse.csc_array(
        (np.ones(rows, powers.dtype), best, np.arange(rows + 1)), shape=(count, rows)
    )
    if sparse.issparse(powers):
        return (members.tocsr() @ powers).toarray()
    return (members @ powers).astype(np.float64)


def _grid_shape(shape: Any) -> tuple[int, int]:
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise InputError(f"shape is {shape!r}: give the grid's rows and columns, such as (10, 10).")
    for side in shape:
        require_count("A side of shape", side)
    return int(shape[0]), int(shape[1])


def _transfer_codes(labels: ArrayLike | None, rows: int) -> tuple[NDArray, list]:
    """Each row's class number, −1 where it has no label, and the classes as plain values."""
    if labels is None:
        return np.full(rows, -1), []
    values = np.asarray(labels, dtype=object)
    if values.shape != (rows,):
        raise InputError(
            f"transfer_labels has shape {values.shape} but X has {rows} rows: "
            "give one entry a row, and None where a row has no label."
        )
    if not pd.isna(values).any():
        values = np.where(values == -1, np.array(None), values)
    codes, classes = pd.factorize(values)
    plain = (value.item() if isinstance(value, np.generic) else value for value in classes)
    return codes, [value if isinstance(value, int | float) else str(value) for value in plain]


def _prune(
    hits: NDArray, codes: NDArray, classes: list, count: int, rule: str
) -> tuple[NDArray, list]:
    """The units that the labelled rows leave free, and each unit's majority label."""
    votes = np.zeros((count, len(classes)), dtype=np.int64)
    np.add.at(votes, (hits[codes >= 0], codes[codes >= 0]), 1)
    labelled = votes.sum(axis=1)
    labels = [classes[vote.argmax()] if vote.any() else None for vote in votes]
    totals = np.bincount(hits, minlength=count)
    kept = np.flatnonzero(labelled <= (totals / 2 if rule == "majority" else 0))
    # Units that no row reaches always survive, and alone they would describe nothing.
    if (used := np.count_nonzero(totals[kept])) < 2:
        warnings.warn(
            f"Pruning would leave {used} of {count} units in use, so all are kept. Add "
            "unlabelled rows of the classes to be learned, or use a larger map.",
            stacklevel=4,  # Past fit and its decorator.
        )
        kept = np.arange(count)
    return kept, labels
