"""Keeping the features that look alike in the source and the target."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fewshift.arguments import require_choice
from fewshift.errors import InputError
from fewshift.naming import exported
from fewshift.shift._ranking import transport_scores
from fewshift.shift._tables import checked_target, generator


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
            self.scores_ = transport_scores(source, target, rng, fourier=fourier)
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
    """The mask of the features that a selector with this ``n_features`` keeps: at least one."""
    _check_amount(n_features)
    if isinstance(n_features, str):
        count = _automatic_count(scores)
    elif isinstance(n_features, Integral):
        count = int(n_features)
    else:
        count = round(n_features * len(scores))
    keep = np.zeros(len(scores), bool)
    keep[np.argsort(-scores, kind="stable")[: max(count, 1)]] = True
    return keep


def _automatic_count(scores: NDArray) -> int:
    """The features that keep over half as much mass above chance as the median one does."""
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
