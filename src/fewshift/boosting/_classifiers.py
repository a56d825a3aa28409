"""Gradient boosting over random Fourier features, as scikit-learn classifiers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, softmax
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state

from fewshift.boosting._rows import (
    TrainingRows,
    blocks,
    require_count,
    require_number,
    rows_to_score,
    standardise,
    training_rows,
)
from fewshift.errors import InputError

if TYPE_CHECKING:
    from fewshift.boosting._rounds import FitLearner


class _CosineBooster(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator, ABC
):
    """Boosting of learners h(x) = Σ_j q_j cos(ω_j·x − b_j). A subclass says how one is fitted."""

    n_estimators: int
    learning_rate: float
    gamma: float
    max_iter: int
    max_samples: int | None
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    class_weight: Any
    n_jobs: int | None
    random_state: Any

    @abstractmethod
    def _learner(self, rows: TrainingRows) -> tuple[int, "FitLearner"]:
        """The number of frequencies in a learner, and the function that fits one."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to finite numbers ``X`` (rows, features), on any scale, and two or more classes."""
        # Imported here so that a fitted model loads and predicts without Numba.
        from fewshift.boosting._rounds import Plan, boost

        self._check_arguments()
        rows = training_rows(self, X, y, sample_weight, self.class_weight)
        waves, fit_learner = self._learner(rows)
        plan = Plan(
            fit_learner,
            rounds=self.n_estimators,
            waves=waves,
            gamma=self.gamma,
            learning_rate=float(self.learning_rate),
            sample_size=self.max_samples,
            validation_fraction=self.validation_fraction if self.early_stopping else 0.0,
            patience=self.n_iter_no_change,
        )
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        ensembles = boost(rows, plan, seed, effective_n_jobs(self.n_jobs))

        self.classes_, self.mean_, self.scale_ = rows.classes, rows.mean, rows.scale
        self.frequencies_ = np.concatenate([each.frequencies for each in ensembles])
        self.phases_ = np.concatenate([each.phases for each in ensembles])
        self.frequency_weights_ = np.concatenate([each.shares for each in ensembles])
        self.estimator_weights_ = 2 * np.concatenate([each.steps for each in ensembles])
        self.intercept_ = 2 * np.array([each.intercept for each in ensembles])
        self.n_iter_ = np.array([len(each.steps) for each in ensembles])
        return self

    def decision_function(self, X: ArrayLike) -> NDArray:
        """Log-odds of the second class (rows,), or of each class against the rest (rows, classes)."""
        table = rows_to_score(self, X)
        scores = np.empty((len(table), len(self.intercept_)))
        starts = np.cumsum(self.n_iter_) - self.n_iter_
        for block, outputs in self._learner_outputs(table):
            outputs *= self.estimator_weights_
            scores[block] = np.add.reduceat(outputs, starts, axis=1) + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """Class probabilities (rows, classes), under the class weights of the fit."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        return softmax(log_expit(scores), axis=1)

    def predict(self, X: ArrayLike) -> NDArray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def transform(self, X: ArrayLike) -> NDArray:
        """The learned features: each learner's output in [−1, 1], class by class, round by round."""
        table = rows_to_score(self, X)
        features = np.empty((len(table), self._n_features_out))
        for block, outputs in self._learner_outputs(table):
            features[block] = outputs
        return features

    @property
    def _n_features_out(self) -> int:
        return len(self.phases_)

    def _learner_outputs(self, table: NDArray) -> Iterator[tuple[slice, NDArray]]:
        frequencies = self.frequencies_.reshape(self.phases_.size, -1)
        for block in blocks(len(table), max(frequencies.shape)):
            angles = standardise(table[block], self.mean_, self.scale_) @ frequencies.T
            angles -= self.phases_.reshape(-1)
            # The fit's own precision, at which NumPy's cosine is vectorised.
            waves = np.cos(angles, dtype=np.float32).reshape(-1, *self.phases_.shape)
            yield block, np.einsum("itj,tj->it", waves.astype(np.float64), self.frequency_weights_)

    def _check_arguments(self) -> None:
        require_count("n_estimators", self.n_estimators)
        require_count("max_iter", self.max_iter, least=0)
        require_count("n_iter_no_change", self.n_iter_no_change)
        if self.max_samples is not None:
            require_count("max_samples", self.max_samples)
        require_number("learning_rate", self.learning_rate, below=100)
        require_number("gamma", self.gamma, below=1e12)
        require_number("validation_fraction", self.validation_fraction, below=1)
        if not isinstance(self.early_stopping, bool | np.bool_):
            raise InputError(f"early_stopping must be True or False, not {self.early_stopping!r}.")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise InputError(f"n_jobs must be None, a thread count or -1, not {self.n_jobs!r}.")


class FourierBoostClassifier(_CosineBooster):
    """FOURIERDOC"""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 1.0,
        gamma: float = 1.0,
        reg_lambda: float = 0.0625,
        max_iter: int = 10,
        max_samples: int | None = 4096,
        early_stopping: bool = False,
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 10,
        class_weight: dict | str | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.gamma = gamma
        self.reg_lambda = reg_lambda
        self.max_iter = max_iter
        self.max_samples = max_samples
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _learner(self, rows: TrainingRows) -> tuple[int, "FitLearner"]:
        from fewshift.boosting._learners import fit_cosine

        require_number("reg_lambda", self.reg_lambda, zero=True)
        penalty, steps = float(self.reg_lambda), int(self.max_iter)

        def fit(problem: tuple, frequencies: NDArray, phases: NDArray, _shares: NDArray) -> None:
            fit_cosine(problem, frequencies, phases, penalty, steps)

        return 1, fit


class LandmarkBoostClassifier(_CosineBooster):
    """LANDMARKDOC"""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 1.0,
        gamma: float = 1.0,
        n_frequencies: int = 10,
        beta: float = 1.0,
        max_iter: int = 10,
        max_samples: int | None = 4096,
        early_stopping: bool = False,
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 10,
        class_weight: dict | str | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.gamma = gamma
        self.n_frequencies = n_frequencies
        self.beta = beta
        self.max_iter = max_iter
        self.max_samples = max_samples
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _learner(self, rows: TrainingRows) -> tuple[int, "FitLearner"]:
        from fewshift.boosting._learners import fit_landmark

        require_count("n_frequencies", self.n_frequencies)
        require_number("beta", self.beta, zero=True, below=1e12)
        sharpness, steps = float(self.beta * np.sqrt(len(rows.index))), int(self.max_iter)

        def fit(problem: tuple, frequencies: NDArray, phases: NDArray, shares: NDArray) -> None:
            fit_landmark(problem, frequencies, phases, shares, sharpness, steps)

        return self.n_frequencies, fit
