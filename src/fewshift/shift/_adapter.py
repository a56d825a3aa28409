"""What every domain adapter offers: one map for source rows and one for target rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fewshift.shift._tables import checked_target

_FLOATS = [np.float64, np.float32]
_ROWS_AT_ONCE = 1024


class Adapter(TransformerMixin, BaseEstimator, ABC):
    """A pipeline trains on ``fit_transform``'s source rows and scores ``transform``'s target rows."""

    __metadata_request__fit: ClassVar = {"X_target": True}

    def fit(self, X: Any, y: Any = None, X_target: Any = None) -> Self:
        """Learn both maps from the source ``X`` and ``X_target``. With no target they agree."""
        source = validate_data(self, X, dtype=_FLOATS)
        self._learn(source, y, checked_target(self, X_target, dtype=_FLOATS))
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
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=_FLOATS, reset=False)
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
