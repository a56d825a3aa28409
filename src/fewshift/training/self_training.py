"""Learning from the target's unlabelled rows, into a model that answers new rows one at a time.

The learners guess the target's labels, hold the guesses to the expected class mix, trust the
surest share of each class, and refit; the share grows to all. Given labels are never overruled.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import softmax

from fewshift.methods.matrices import squared_distances
from fewshift.model.steps import Kernel, Linear, Softmax, follow
from fewshift.training.kernels import (
    balanced_mass,
    discriminant,
    mean_square_distance,
    one_hot,
    overlap,
)
from fewshift.training.view import Fitted, View, balanced_weights

_ROUNDS = 10
_MIX_STRENGTH = 0.55  # how hard guesses are drawn to the expected class mix, from 0 to 1


def self_trained_discriminant(view: View) -> Fitted:
    """Fit shrinkage LDA to the source and the guessed target, which count the same in the end."""
    n_classes = view.given.n_classes
    shrinkage = view.once(_softness)
    rows = np.vstack([view.source.values, view.target.values])
    source = balanced_mass(view.source.codes, n_classes, view.source.weights)
    known = view.target.codes >= 0
    given = np.zeros((len(view.target), n_classes))
    if known.any():
        trust = known.sum() / (known.sum() + 100 * shrinkage)
        given[known] = balanced_mass(
            view.target.codes[known], n_classes, view.target.weights[known]
        ) * (0.1 + trust)
    first = linear = discriminant(rows, np.vstack([source, given]), shrinkage)
    rounds = 0 if known.all() else _ROUNDS if known.any() else 2 * _ROUNDS
    for step in range(rounds):
        guesses = _guesses(linear(view.target.values), view.target.codes, view.given.mix)
        codes, sure = _surest(guesses, (step + 1) / rounds)
        guessed = balanced_mass(codes, n_classes) * (sure * len(codes) / (len(codes) + 20))[:, None]
        linear = discriminant(rows, np.vstack([source, given + guessed]), shrinkage)
    sample = view.target.values if len(view.target) >= 10 else view.source.values
    return view.fitted(_calibrated(linear, sample), _calibrated(first, view.source.values))


def self_trained_kernel(view: View, *, smooth: bool) -> Fitted:
    """Fit kernel ridge. A row's next guess leaves its last one out, so it cannot confirm itself.

    With ``smooth``, guesses are first averaged over the target's neighbour graph; given labels, one
    pass that spreads them along that graph takes the place of the rounds.
    """
    process = view.once(_Process)
    codes, n_classes = view.target.codes, view.given.n_classes
    known, centre = codes >= 0, np.float32(1 / n_classes)
    wanted = one_hot(codes, n_classes) - centre - process.mean
    dual_coef = np.zeros_like(wanted)
    if known.any():
        block = process.covariance[np.ix_(known, known)]
        dual_coef[known] = np.linalg.solve(block + np.diag(process.noise[known]), wanted[known])
    if known.all():
        return process.fitted(view, dual_coef)
    graph = view.once(_graph) if smooth else None
    precision = view.once(_precision)
    if graph is not None and known.any():
        scores = process.along_graph(graph, known, wanted)
        guesses = _guesses(scores, codes, view.given.mix, sharpness=3.0).astype(np.float32)
        return process.fitted(view, precision @ (guesses - centre - process.mean))
    scores = process.mean + process.covariance @ dual_coef
    for step in range(_ROUNDS):
        called, sure = _surest(_guesses(scores, codes, view.given.mix, graph), (step + 1) / _ROUNDS)
        aims = np.where((sure | known)[:, None], one_hot(called, n_classes) - centre, scores)
        dual_coef = precision @ (aims - process.mean)
        scores = aims - dual_coef / np.diag(precision)[:, None]
    return process.fitted(view, dual_coef)


def self_trained(view: View, learner: Callable[[View], Fitted]) -> Fitted:
    """Refit any other learner with the surest half of its guesses as labels, and then with all."""
    first = fitted = learner(view)
    target, mix = view.target, view.given.mix
    for share in (0.5, 1.0) if np.any(target.codes < 0) else ():
        answers = follow(fitted.path[len(view.path) :], target.values)
        called, sure = _surest(_guesses(np.log(answers + 1e-3), target.codes, mix), share)
        codes = np.where(sure, called, target.codes)
        fitted = learner(replace(view, target=replace(target, codes=codes)))
    return replace(fitted, source_path=first.source_path)


class _Process:
    """A Gaussian process at the target's rows, given the source's labels: a mean and a covariance.

    The target has a part of its own, which only its labels can teach.
    """

    def __init__(self, view: View) -> None:
        source, target, n_classes = view.source, view.target, view.given.n_classes
        softness, size, known = view.once(_softness), len(source), target.codes >= 0
        gamma = (1.0 if known.any() else 1.6) / mean_square_distance(source.values)
        self._source_kernel = Kernel(source.values, gamma)
        self._kernel = Kernel(np.vstack([source.values, target.values]), gamma)
        gram = self._source_kernel(source.values)
        gram.flat[:: size + 1] += softness / balanced_weights(source.codes, source.weights) + 0.002
        root = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        self._solve = partial(linalg.solve_triangular, root, lower=True, check_finite=False)
        self._fit = self._solve(one_hot(source.codes, n_classes) - np.float32(1 / n_classes))
        self._features = self._kernel(target.values)
        self._reach = self._solve(self._features[:, :size].T)
        self._variance = 1 + float(known.sum() / (known.sum() + 20))  # with the target's own part
        self.mean = self._reach.T @ self._fit
        self.covariance = self._variance * self._features[:, size:] - self._reach.T @ self._reach
        self.noise = np.full(len(known), 0.3 if known.any() else 1.0, np.float32)
        if known.any():
            weights = balanced_weights(target.codes[known], target.weights[known])
            self.noise[known] = 0.002 + softness / n_classes / weights * 2

    def along_graph(self, graph: NDArray, known: NDArray, wanted: NDArray) -> NDArray:
        """Return the target's scores when rows whose walks end alike also share their labels."""
        walks = graph / np.linalg.norm(graph, axis=1, keepdims=True)
        towards = self.covariance[:, known] + walks @ walks[known].T
        among = towards[known] + np.diag(self.noise[known])
        return self.mean + towards @ np.linalg.solve(among, wanted[known])

    def fitted(self, view: View, dual_coef: NDArray) -> Fitted:
        """Write it as kernel steps. The source's path has no part of the target."""
        of_source = self._solve(self._fit - self._reach @ dual_coef, trans="T")
        weights = np.vstack([of_source, self._variance * dual_coef])
        bias = _balancing_intercept(self._features @ weights, view.target.codes, view.given.mix)
        linear, last = _calibrated(Linear(weights, bias), self._features)
        plain = Linear(self._solve(self._fit, trans="T"), np.zeros(len(bias), np.float32))
        return view.fitted((self._kernel, linear, last), (self._source_kernel, plain, last))


def _softness(view: View) -> float:
    """Return a regularisation: 0.02 for classes that lie well apart, up to 0.7 as they overlap."""
    error = overlap(view.source.values, view.source.codes, view.given.n_classes)
    return float(np.clip(5 * error, 0.02, 0.7))


def _precision(view: View) -> NDArray:
    process = view.once(_Process)
    noisy = process.covariance + np.diag(process.noise)
    return linalg.inv(noisy, assume_a="pos", check_finite=False)


def _graph(view: View) -> NDArray:
    """Return for each target row where a random walk over nearest neighbours comes to rest."""
    rows = view.target.values
    if len(rows) < 3:
        return np.eye(len(rows), dtype=np.float32)
    distances = squared_distances(rows, rows)
    np.fill_diagonal(distances, np.inf)
    labelled = np.any(view.target.codes >= 0)
    count, going_on = min(5 if labelled else 7, len(rows) // 20 + 1), 0.95 if labelled else 0.8
    links = np.zeros_like(distances)
    np.put_along_axis(links, np.argpartition(distances, count, axis=1)[:, :count], 1, axis=1)
    links += links.T
    degrees = links.sum(axis=1)
    laplacian = np.diag(degrees) - going_on * links
    return (1 - going_on) * linalg.inv(laplacian, assume_a="pos", check_finite=False) * degrees


def _balancing_intercept(scores: NDArray, codes: NDArray, mix: NDArray) -> NDArray:
    """Return the intercept that the fit would have if the target's classes were equally common."""
    if len(scores) < 10:
        return np.zeros(len(mix), np.float32)
    guesses = _guesses(scores, codes, mix)
    weights = guesses @ (1 / (guesses.sum(axis=0) + 1))
    return -np.average(scores, axis=0, weights=weights).astype(np.float32)


def _spread(scores: NDArray) -> float:
    if len(scores) == 0:
        return 0.3
    return max(float(np.std(scores - scores.mean(axis=1, keepdims=True))), 1e-3)


def _calibrated(linear: Linear, rows: NDArray) -> tuple[Linear, Softmax]:
    """Give the scores a fixed spread, since self-training is overconfident by an unknown amount."""
    return linear, Softmax((1.0 if len(linear.bias) == 2 else 1.5) / _spread(linear(rows)))


def _guesses(
    scores: NDArray,
    codes: NDArray,
    mix: NDArray,
    graph: NDArray | None = None,
    sharpness: float = 2.0,
) -> NDArray:
    """Return probabilities whose class totals are drawn to ``mix`` by unbalanced Sinkhorn scaling."""
    known = codes >= 0
    given = one_hot(codes[known], len(mix))
    guesses = softmax(scores * (sharpness / _spread(scores)), axis=1)
    guesses[known] = given
    guesses = (guesses if graph is None else graph @ guesses).clip(1e-9).astype(float)
    lift = np.ones(len(mix))
    for _ in range(20):
        totals = (1 / (guesses @ lift)) @ guesses / len(guesses)
        lift = (mix / totals) ** _MIX_STRENGTH
    guesses *= lift
    guesses /= guesses.sum(axis=1, keepdims=True)
    guesses[known] = given
    return guesses


def _surest(guesses: NDArray, share: float) -> tuple[NDArray, NDArray]:
    """Return each row's likeliest class, and whether it is in the surest ``share`` of that class."""
    codes = guesses.argmax(axis=1)
    counts = np.bincount(codes)
    order = np.lexsort((-guesses.max(axis=1), codes))
    rank = np.empty(len(codes), int)
    rank[order] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return codes, rank < share * counts[codes]
