"""Boosting over random Fourier features, and landmark features, as scikit-learn estimators."""

import math
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, softmax
from sklearn.base import ClassifierMixin

from fewshift.errors import InputError
from fewshift.methods.estimator import (
    checked_new,
    exported,
    generator,
    require_choice,
    require_count,
    require_number,
)
from fewshift.methods.waves import (
    CosineSums,
    TrainingRows,
    column_scales,
    cosines,
    draw_frequencies,
    squash,
)

# The compiled modules are imported while fitting, so that a fitted model predicts without Numba.
if TYPE_CHECKING:
    from fewshift.methods.tiles import Layout, Residuals


class _CosineBooster(ClassifierMixin, CosineSums, ABC):
    """Boosts each class against the rest, on threads. A subclass says how one learner is fitted."""

    n_estimators: int
    loss: str
    learning_rate: float
    max_iter: int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    n_jobs: int | None
    random_state: Any

    _samples_a_round = 1

    @abstractmethod
    def _fit_learner(self, problem: tuple, reach: NDArray, learner: tuple, n_rows: int) -> None:
        """Fit a learner's frequencies, phases and shares in place."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to finite numbers ``X`` (rows, features), on any scale, and two or more classes."""
        from fewshift.methods.tiles import Layout, Residuals, Threads

        rows = self._training_rows(X, y, sample_weight)
        positives = [1] if len(rows.classes) == 2 else range(len(rows.classes))
        split_rng, *rngs = generator(self.random_state).spawn(1 + len(positives))
        held = _held_out(rows, self.validation_fraction * self.early_stopping, split_rng)
        weights = rows.weight.copy()
        weights[held] = 0
        weights /= weights.sum()
        threads, logistic = effective_n_jobs(self.n_jobs), self.loss == "log_loss"
        with ThreadPoolExecutor(threads) as pool:
            layout = Layout(rows, Threads(pool, threads), compress=self.compress_tails)
            # Each class takes a thread, and the threads left over help with its passes.
            team = Threads(pool, max(threads // len(positives), 1))

            def one(positive: int, rng: np.random.Generator) -> tuple:
                residuals = Residuals(layout.tiles, rows.codes == positive, weights, team, logistic)
                return self._boost(layout, residuals, held, rows.weight[held], rng)

            each = pool.map if threads > 1 and len(positives) > 1 else map
            intercepts, steps, *learners = zip(*each(one, positives, rngs), strict=True)

        self.classes_, self.center_, self.scale_ = rows.classes, layout.centre, layout.scale
        self.frequencies_, self.phases_, self.frequency_weights_ = map(np.concatenate, learners)
        self.estimator_weights_ = 2 * np.concatenate(steps)
        self.intercept_ = 2 * np.array(intercepts)
        self.n_iter_ = np.array([len(own) for own in steps])
        return self

    def decision_function(self, X: ArrayLike) -> NDArray:
        """Log-odds of the second of two classes (rows,), or of each class (rows, classes)."""
        table = checked_new(self, X)
        scores = np.empty((len(table), len(self.intercept_)))
        starts = np.cumsum(self.n_iter_) - self.n_iter_
        for block, outputs in self._outputs(table):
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

    def _boost(
        self,
        layout: "Layout",
        residuals: "Residuals",
        held: NDArray,
        held_weights: NDArray,
        rng: np.random.Generator,
    ) -> tuple:
        """Return one class's H(x) = intercept + Σ_t steps_t · Σ_j shares_tj · cos(ω_tj·x − phases_tj).

        That is the intercept, steps, frequencies, phases and shares, of the rounds that are kept.
        """
        rounds, waves = self.n_estimators, getattr(self, "n_frequencies", 1)
        reaches, frequencies = draw_frequencies(
            layout.gain > 0, rounds, waves, self.gamma, self.focus, rng
        )
        phases, shares = np.zeros((rounds, waves)), np.ones((rounds, waves))
        steps, shifts = np.zeros((2, rounds))
        problems = residuals.problems(self.max_samples, self._samples_a_round, rng)
        kept, least = 0, math.inf
        for t, learner in enumerate(zip(frequencies, phases, shares, strict=True)):
            for problem in next(problems):
                self._fit_learner(problem, reaches[t], learner, len(residuals.margins))
            steps[t], shifts[t] = residuals.add(learner, float(self.learning_rate))
            if not len(held):
                kept = t + 1
                continue
            loss = (np.logaddexp(0, -2 * residuals.margins[held]) * held_weights).sum()
            if loss < least:
                kept, least = t + 1, loss
            elif t + 1 - kept >= self.n_iter_no_change:
                break
        # With the standardisation folded in, prediction needs the squashed columns alone.
        frequencies = frequencies[:kept] * layout.gain
        phases = phases[:kept] + np.einsum("tjk,k->tj", frequencies, layout.mean)
        intercept = residuals.intercept + shifts[:kept].sum()
        return intercept, steps[:kept], frequencies, phases, shares[:kept]

    def _check_arguments(self) -> None:
        super()._check_arguments()
        require_count("n_estimators", self.n_estimators)
        require_count("max_iter", self.max_iter, least=0)
        require_count("n_iter_no_change", self.n_iter_no_change)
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

    def _fit_learner(self, problem: tuple, reach: NDArray, learner: tuple, n_rows: int) -> None:
        from fewshift.methods.weak_learners import fit_cosine

        # The gradient that noise alone gives a frequency is about √(features / rows) long.
        penalty = float(self.regularization) * math.sqrt(np.count_nonzero(reach) / n_rows)
        fit_cosine(problem, reach, *learner[:2], penalty, int(self.max_iter))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        require_number("regularization", self.regularization, zero=True)


@exported
class LandmarkBoostClassifier(_CosineBooster):
    """Gradient boosting of kernels on learned landmarks (GBRFF1, Gautheron et al. 2020).

    A round draws frequencies ω_j, moves a landmark z so that h(x) = Σ q_j cos(ω_j·(z − x)) fits the
    residuals, weights each frequency by its own loss L_j as q_j ∝ exp(−beta·√rows·L_j), and adds a
    multiple of h to the model. ``FourierBoostClassifier`` is faster and usually more accurate; this
    one gives smoother features through ``transform``.

    Parameters
    ----------
    n_frequencies : int
        Frequencies a learner.
    beta : float
        How strongly the better frequencies are favoured; 0 weights them equally.
    max_iter : int
        L-BFGS steps that move a landmark, from the mean row.
    n_estimators, loss, learning_rate, gamma, focus, compress_tails, max_samples, early_stopping,
    validation_fraction, n_iter_no_change, class_weight, n_jobs, random_state
        As in ``FourierBoostClassifier``.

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

    def _fit_learner(self, problem: tuple, reach: NDArray, learner: tuple, n_rows: int) -> None:
        from fewshift.methods.weak_learners import fit_landmark

        fit_landmark(problem, *learner, float(self.beta * math.sqrt(n_rows)), int(self.max_iter))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        require_count("n_frequencies", self.n_frequencies)
        require_number("beta", self.beta, zero=True, below=1e12)


@exported
class LandmarkKernelFeatures(CosineSums):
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
        rows, rng = self._training_rows(X, y, sample_weight), generator(self.random_state)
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

    def _check_arguments(self) -> None:
        super()._check_arguments()
        require_count("n_landmarks", self.n_landmarks)
        require_count("n_frequencies", self.n_frequencies)
        require_number("beta", self.beta, zero=True, below=1e12)


def _held_out(rows: TrainingRows, fraction: float, rng: np.random.Generator) -> NDArray:
    """Draw a stratified share of the rows; none, unless at least two classes can spare one."""
    parts = []
    for code in range(len(rows.classes) if fraction else 0):
        members = np.flatnonzero(rows.codes == code)
        if (count := min(round(fraction * len(members)), len(members) - 1)) > 0:
            parts.append(rng.choice(members, count, replace=False))
    return np.sort(np.concatenate(parts)) if len(parts) > 1 else np.empty(0, np.intp)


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
