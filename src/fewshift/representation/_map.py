"""The locally weighted self-organising map."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fewshift.arguments import require_choice, require_count, require_number
from fewshift.errors import InputError
from fewshift.naming import exported
from fewshift.representation._grid import Units, distance_blocks, nearest_units, train_map
from fewshift.representation._input import Matrix, checked_rows
from fewshift.threads import one_blas_thread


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
