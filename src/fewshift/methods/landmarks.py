"""Similarities to training rows, each under a kernel learned for that row."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from fewshift.methods.boosting_rows import (
    TrainingRows,
    require_kernel_arguments,
    rows_to_score,
    training_rows,
)
from fewshift.methods.estimator import exported, require_count, require_number
from fewshift.methods.waves import (
    column_scales,
    cosines,
    draw_frequencies,
    learned_features,
    squash,
)


@exported
class LandmarkKernelFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Kernel values against landmarks, for a linear model to follow (PBRFF, Letarte et al. 2019).

    A landmark z is a training row with random frequencies ω_j of its own, and its feature is
    Σ q_j cos(ω_j·(z − x)). With s = +1 for rows of its class and −1 for the rest, a frequency's
    loss is L_j = (1 − mean s·cos(ω_j·(z − x)))/2 over the other rows, and its weight is
    q_j ∝ exp(−beta·√rows·L_j). Use it to give a linear model a curved boundary.

    Parameters
    ----------
    n_landmarks : int
        Features to make; at most one for each distinct training row.
    n_frequencies : int
        Frequencies a landmark.
    gamma : float
        Frequencies are drawn with variance 2·gamma/d on the d standardised columns.
    focus : float
        How unevenly each landmark attends to the columns; 0 treats all alike.
    compress_tails : bool
        Pass columns through an inverse hyperbolic sine about their median before standardising.
    beta : float
        How strongly the better frequencies are favoured; 0 weights them equally.
    max_samples : int or None
        With more distinct rows than this, the losses are estimated on this many draws.
    class_weight : None, "balanced" or dict
        Like sample weights, it weights both the losses and the choice of landmarks.
    random_state : int, RandomState or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.svm import LinearSVC
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = load_wine(return_X_y=True)
    >>> model = make_pipeline(LandmarkKernelFeatures(random_state=0), LinearSVC())
    >>> bool(model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9)
    True
    """

    def __init__(
        self,
        n_landmarks: int = 100,
        *,
        n_frequencies: int = 32,
        gamma: float = 0.25,
        focus: float = 2.0,
        compress_tails: bool = True,
        beta: float = 1.0,
        max_samples: int | None = 8192,
        class_weight: dict | str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_landmarks = n_landmarks
        self.n_frequencies = n_frequencies
        self.gamma = gamma
        self.focus = focus
        self.compress_tails = compress_tails
        self.beta = beta
        self.max_samples = max_samples
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to finite numbers ``X`` (rows, features), on any scale, and two or more classes."""
        self._check_arguments()
        rows = training_rows(self, X, y, sample_weight, self.class_weight)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        landmarks = _choose_landmarks(rows, self.n_landmarks, rng)
        judges, weight = _choose_judges(rows, self.max_samples, rng)
        table = rows.X[rows.index[judges]]

        centre, scale, varies = column_scales(rows.X, rows.index, compress=self.compress_tails)
        points = squash(rows.X[rows.index[landmarks]], centre, scale)
        spread = squash(table, centre, scale).std(axis=0)
        varies &= spread > 1e-12 * np.abs(points).max(axis=0)
        _, frequencies = draw_frequencies(
            varies, len(landmarks), self.n_frequencies, self.gamma, self.focus, rng
        )
        frequencies /= np.where(varies, spread, 1.0)
        phases = np.einsum("tjk,tk->tj", frequencies, points)

        agreement, total = np.zeros(phases.shape), np.zeros((len(landmarks), 1))
        for block, waves in cosines(table, centre, scale, frequencies, phases):
            others = weight[block, None] * (judges[block, None] != landmarks)
            alike = rows.codes[judges[block], None] == rows.codes[landmarks]
            agreement += np.einsum("it,itj->tj", np.where(alike, others, -others), waves)
            total[:, 0] += others.sum(axis=0)
        loss = (1 - agreement / np.where(total > 0, total, 1)) / 2

        self.center_, self.scale_ = centre, scale
        self.landmarks_ = rows.X[rows.index[landmarks]].astype(np.float64)
        self.frequencies_, self.phases_ = frequencies, phases
        self.frequency_weights_ = softmax(-self.beta * np.sqrt(len(rows.index)) * loss, axis=1)
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Each row's similarity to each landmark, in [−1, 1]."""
        return learned_features(self, rows_to_score(self, X))

    @property
    def _n_features_out(self) -> int:
        return len(self.phases_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_arguments(self) -> None:
        require_count("n_landmarks", self.n_landmarks)
        require_count("n_frequencies", self.n_frequencies)
        require_kernel_arguments(self)
        require_number("beta", self.beta, zero=True, below=1e12)


def _choose_landmarks(rows: TrainingRows, count: int, rng: np.random.Generator) -> NDArray:
    """One row of every class, however rare, then others by weight and without replacement."""
    order = np.argsort(-np.log(rows.weight) - rng.gumbel(size=len(rows.weight)))
    _, firsts = np.unique(rows.codes[order], return_index=True)
    return np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)[:count]])[:count]


def _choose_judges(
    rows: TrainingRows, limit: int | None, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """The rows on which losses are measured, with their weights."""
    if limit is None or len(rows.weight) <= limit:
        return np.arange(len(rows.weight)), rows.weight
    return np.unique(rng.choice(len(rows.weight), limit, p=rows.weight), return_counts=True)
