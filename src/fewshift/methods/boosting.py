"""Boosting over random Fourier features, and landmark features, as scikit-learn estimators."""

import math
from abc import ABC, abstractmethod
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
from sklearn.utils import Tags, check_random_state

from fewshift.errors import InputError
from fewshift.methods.estimator import exported, require_choice, require_count, require_number
from fewshift.methods.waves import (
    TrainingRows,
    column_scales,
    cosines,
    draw_frequencies,
    learned_features,
    learner_outputs,
    require_kernel_arguments,
    rows_to_score,
    squash,
    training_rows,
)

if TYPE_CHECKING:
    from fewshift.methods.boosting_rounds import FitLearner


class _CosineBooster(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator, ABC
):
    """Boosting of learners h(x) = Σ_j q_j cos(ω_j·x − b_j). A subclass says how one is fitted."""

    n_estimators: int
    loss: str
    learning_rate: float
    gamma: float
    focus: float
    compress_tails: bool
    max_iter: int
    max_samples: int | None
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    class_weight: Any
    n_jobs: int | None
    random_state: Any

    _samples_a_round = 1

    @abstractmethod
    def _learner(self, rows: TrainingRows) -> tuple[int, "FitLearner"]:
        """The number of frequencies in a learner, and the function that fits one."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to finite numbers ``X`` (rows, features), on any scale, and two or more classes."""
        # Imported here so that a fitted model loads and predicts without Numba.
        from fewshift.methods.boosting_rounds import RoundSettings, boost

        self._check_arguments()
        rows = training_rows(self, X, y, sample_weight, self.class_weight)
        waves, fit_learner = self._learner(rows)
        plan = RoundSettings(
            fit_learner,
            logistic=self.loss == "log_loss",
            rounds=self.n_estimators,
            waves=waves,
            gamma=self.gamma,
            focus=self.focus,
            compress=self.compress_tails,
            learning_rate=float(self.learning_rate),
            sample_size=self.max_samples,
            samples_a_round=self._samples_a_round,
            validation_fraction=self.validation_fraction if self.early_stopping else 0.0,
            patience=self.n_iter_no_change,
        )
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        layout, ensembles = boost(rows, plan, seed, effective_n_jobs(self.n_jobs))

        self.classes_, self.center_, self.scale_ = rows.classes, layout.centre, layout.scale
        self.frequencies_ = np.concatenate([each.frequencies for each in ensembles])
        self.phases_ = np.concatenate([each.phases for each in ensembles])
        self.frequency_weights_ = np.concatenate([each.shares for each in ensembles])
        self.estimator_weights_ = 2 * np.concatenate([each.steps for each in ensembles])
        self.intercept_ = 2 * np.array([each.intercept for each in ensembles])
        self.n_iter_ = np.array([len(each.steps) for each in ensembles])
        return self

    def decision_function(self, X: ArrayLike) -> NDArray:
        """Log-odds of the second of two classes (rows,), or of each class (rows, classes)."""
        table = rows_to_score(self, X)
        scores = np.empty((len(table), len(self.intercept_)))
        starts = np.cumsum(self.n_iter_) - self.n_iter_
        for block, outputs in learner_outputs(self, table):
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
        """The learners' outputs in [−1, 1], class by class and round by round."""
        return learned_features(self, rows_to_score(self, X))

    @property
    def _n_features_out(self) -> int:
        return len(self.phases_)

    def _check_arguments(self) -> None:
        require_count("n_estimators", self.n_estimators)
        require_count("max_iter", self.max_iter, least=0)
        require_count("n_iter_no_change", self.n_iter_no_change)
        require_kernel_arguments(self)
        require_number("learning_rate", self.learning_rate, below=10)
        require_number("validation_fraction", self.validation_fraction, below=1)
        require_choice("loss", self.loss, "log_loss", "exponential")
        require_choice("early_stopping", self.early_stopping, True, False)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise InputError(f"n_jobs must be None, a thread count or -1, not {self.n_jobs!r}.")


@exported
class FourierBoostClassifier(_CosineBooster):
    """Gradient boosting of cosines with learned frequencies (GBRFF2, Gautheron et al. 2020).

    A round draws a frequency ω, sets the phase b of h(x) = cos(ω·x − b) to suit the residuals r,
    moves both by L-BFGS to raise mean r·h − λ‖ω‖², and adds a multiple of h to the model. It suits
    dense numeric tables with few rows and a smooth boundary. Trees do better on many rows with
    sharp thresholds.

    Parameters
    ----------
    n_estimators : int
        Rounds of boosting; with more than two classes, for each class against the rest.
    loss : {"log_loss", "exponential"}
        The paper's loss is the exponential. The log loss gives better probabilities.
    learning_rate : float
        Shrinks every step.
    gamma : float
        Frequencies are drawn with variance 2·gamma/d on the d standardised columns.
    focus : float
        How unevenly each learner attends to the columns; 0 treats all alike.
    compress_tails : bool
        Pass columns through an inverse hyperbolic sine about their median before standardising.
    regularization : float
        λ = regularization·√(d / rows). Higher is smoother.
    max_iter : int
        L-BFGS steps a round. 0 keeps the drawn frequencies, which is GBRFF1.5.
    max_samples : int or None
        With more distinct rows than this, a learner is fitted to about this many, drawn by their
        residuals. Its step is still set on all rows. None never samples.
    early_stopping : bool
        Hold out ``validation_fraction`` of each class, stop after ``n_iter_no_change`` rounds that
        do not lower its log loss, and keep the best round.
    class_weight : None, "balanced" or dict
    n_jobs : int or None
        Threads; -1 for every core. The model is the same for any count.
    random_state : int, RandomState or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = FourierBoostClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> bool(model.score(X[1::2], y[1::2]) > 0.9)
    True
    >>> model.transform(X).shape  # 20 learners for each of 3 classes
    (178, 60)
    """

    # A second sample resumes the descent, and undoes what the first one's noise put into ω.
    _samples_a_round = 2

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.5,
        gamma: float = 0.5,
        focus: float = 2.0,
        compress_tails: bool = True,
        regularization: float = 0.2,
        max_iter: int = 10,
        max_samples: int | None = 16384,
        early_stopping: bool = False,
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 10,
        class_weight: dict | str | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.loss = loss
        self.learning_rate = learning_rate
        self.gamma = gamma
        self.focus = focus
        self.compress_tails = compress_tails
        self.regularization = regularization
        self.max_iter = max_iter
        self.max_samples = max_samples
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _learner(self, rows: TrainingRows) -> tuple[int, "FitLearner"]:
        from fewshift.methods.weak_learners import fit_cosine

        require_number("regularization", self.regularization, zero=True)
        strength, steps = float(self.regularization), int(self.max_iter)

        def fit(
            problem: tuple, reach: NDArray, omega: NDArray, phases: NDArray, _: NDArray
        ) -> None:
            # The gradient that noise alone gives a frequency is about √(features / rows) long.
            penalty = strength * math.sqrt(np.count_nonzero(reach) / len(rows.index))
            fit_cosine(problem, reach, omega, phases, penalty, steps)

        return 1, fit


@exported
class LandmarkBoostClassifier(_CosineBooster):
    """Gradient boosting of kernels on learned landmarks (GBRFF1, Gautheron et al. 2020).

    A round draws frequencies ω_j, moves a landmark z so that h(x) = Σ q_j cos(ω_j·(z − x)) fits the
    residuals, weights each frequency by its own loss L_j as q_j ∝ exp(−beta·√rows·L_j), and adds a
    multiple of h to the model. ``FourierBoostClassifier`` is faster and usually more accurate; this
    one gives smoother features through ``transform``.

    Parameters
    ----------
    n_estimators : int
        Rounds of boosting; with more than two classes, for each class against the rest.
    loss : {"log_loss", "exponential"}
        The paper's loss is the exponential. The log loss gives better probabilities.
    learning_rate : float
        Shrinks every step.
    gamma : float
        Frequencies are drawn with variance 2·gamma/d on the d standardised columns.
    focus : float
        How unevenly each learner attends to the columns; 0 treats all alike.
    compress_tails : bool
        Pass columns through an inverse hyperbolic sine about their median before standardising.
    n_frequencies : int
        Frequencies a learner.
    beta : float
        How strongly the better frequencies are favoured; 0 weights them equally.
    max_iter : int
        L-BFGS steps that move a landmark, from the mean row.
    max_samples : int or None
        With more distinct rows than this, a learner is fitted to about this many, drawn by their
        residuals. Its step is still set on all rows. None never samples.
    early_stopping : bool
        Hold out ``validation_fraction`` of each class, stop after ``n_iter_no_change`` rounds that
        do not lower its log loss, and keep the best round.
    class_weight : None, "balanced" or dict
    n_jobs : int or None
        Threads; -1 for every core. The model is the same for any count.
    random_state : int, RandomState or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LandmarkBoostClassifier(20, random_state=0).fit(X[::2], y[::2])
    >>> bool(model.score(X[1::2], y[1::2]) > 0.9)
    True
    >>> model.transform(X).shape  # 20 learners for each of 3 classes
    (178, 60)
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        loss: str = "log_loss",
        learning_rate: float = 1.0,
        gamma: float = 1.0,
        focus: float = 4.0,
        compress_tails: bool = True,
        n_frequencies: int = 10,
        beta: float = 1.0,
        max_iter: int = 10,
        max_samples: int | None = 8192,
        early_stopping: bool = False,
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 10,
        class_weight: dict | str | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.loss = loss
        self.learning_rate = learning_rate
        self.gamma = gamma
        self.focus = focus
        self.compress_tails = compress_tails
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
        from fewshift.methods.weak_learners import fit_landmark

        require_count("n_frequencies", self.n_frequencies)
        require_number("beta", self.beta, zero=True, below=1e12)
        sharpness, steps = float(self.beta * math.sqrt(len(rows.index))), int(self.max_iter)

        def fit(
            problem: tuple, _reach: NDArray, frequencies: NDArray, phases: NDArray, shares: NDArray
        ) -> None:
            fit_landmark(problem, frequencies, phases, shares, sharpness, steps)

        return self.n_frequencies, fit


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
        sample, weight = _loss_sample(rows, self.max_samples, rng)
        table = rows.X[rows.index[sample]]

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
            others = weight[block, None] * (sample[block, None] != landmarks)
            alike = rows.codes[sample[block], None] == rows.codes[landmarks]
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
    """Draw one row of every class, however rare, then others by weight, without replacement."""
    order = np.argsort(-np.log(rows.weight) - rng.gumbel(size=len(rows.weight)))
    _, firsts = np.unique(rows.codes[order], return_index=True)
    return np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)[:count]])[:count]


def _loss_sample(
    rows: TrainingRows, limit: int | None, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return the rows on which losses are measured, with their weights."""
    if limit is None or len(rows.weight) <= limit:
        return np.arange(len(rows.weight)), rows.weight
    return np.unique(rng.choice(len(rows.weight), limit, p=rows.weight), return_counts=True)
