"""Coding rows by their closeness to the prototypes of a weighted map."""

import warnings
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fewshift.errors import InputError
from fewshift.methods.estimator import exported, require_choice, require_count, require_number
from fewshift.methods.matrices import Matrix, blocks, checked_rows, column_moments, principal_axes
from fewshift.methods.som import Units, WeightedSOM, grid_shape, nearest_units, squared_distances
from fewshift.threads import one_blas_thread

_FEW_VALUES = 50  # a column that is filled in this many rows has its variance doubled


@exported
class PrototypeEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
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
        rows = checked_rows(self, X, reset=True)
        codes, classes = _transfer_codes(transfer_labels, rows.shape[0])
        rng = check_random_state(self.random_state)

        self.mean_, self.projection_ = self._learn_projection(rows, rng)
        latent = np.vstack([self._latent(rows[block]) for block in self._blocks(rows)])
        seed = int(rng.randint(2**31 - 1))
        self.map_ = WeightedSOM(self.shape, n_epochs=self.n_epochs, random_state=seed).fit(latent)

        count = len(self.map_.prototypes_)
        self.units_, self.unit_labels_ = np.arange(count), [None] * count
        if classes:
            hits = nearest_units(latent, Units(self.map_.prototypes_, self.map_.feature_weights_))
            self.units_, self.unit_labels_ = _prune(hits, codes, classes, count, self.pruning)

        parts = (self._distances(latent[block]) for block in blocks(len(latent), count))
        gap = sum((d.mean(axis=1) - d.min(axis=1)).sum() for d in parts) / len(latent)
        self.bandwidth_ = self.temperature * float(gap if gap > 1e-12 else 1)
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Codes of shape (rows, units kept)."""
        check_is_fitted(self)
        rows = checked_rows(self, X, reset=False)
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
        grid_shape(self.shape)
        require_count("n_components", self.n_components)
        require_count("n_epochs", self.n_epochs)
        require_number("temperature", self.temperature)
        require_choice("scaling", self.scaling, "standard", "root", "paper")
        require_choice("coding", self.coding, "soft", "distance")
        require_choice("pruning", self.pruning, "majority", "any")

    @property
    def _n_features_out(self) -> int:
        return len(self.units_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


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
