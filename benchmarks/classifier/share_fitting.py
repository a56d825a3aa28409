"""The shares at which recipes blend best over many tasks.

A task's loss is its log loss over its classes' entropy, at its own best temperature and, with two
classes, its own best intercept. So the shares are for ranking, and calibration is a later step.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.special import softmax

from fewshift.model.blend import votes

# A penalty on the shares' squares keeps a few families from putting all the weight on one recipe.
SPREAD = 0.01
SMALLEST_SHARE, MOST_RECIPES = 0.04, 8


class _Loss:
    def __init__(self, answers: NDArray, truth: NDArray) -> None:
        known = truth >= 0
        given, self.truth = votes(answers[:, known]), truth[known]
        self.shape, self.rows = given.shape[:0:-1], np.arange(known.sum())
        self.votes = np.ascontiguousarray(given.transpose(0, 2, 1)).reshape(len(given), -1)
        rates = (np.bincount(self.truth, minlength=given.shape[2]) + 0.5) / len(self.truth)
        self.offset, self.entropy = np.log(rates)[:, None], -rates @ np.log(rates)
        self.free = np.array([[0.0], [1.0]]) if len(rates) == 2 else np.zeros((len(rates), 1))

    def __call__(
        self, shares: NDArray, temperature: float, intercept: float
    ) -> tuple[float, NDArray]:
        """Return the loss, and its slopes by the shares, the temperature and the intercept."""
        blended = (shares.astype(np.float32) @ self.votes).reshape(self.shape)
        errors = softmax(temperature * blended + self.offset + intercept * self.free, axis=0)
        scale = 1 / len(self.rows) / self.entropy
        loss = -np.log(errors[self.truth, self.rows] + 1e-12).sum()
        errors[self.truth, self.rows] -= 1
        by_share = self.votes @ errors.ravel().astype(np.float32)
        slopes = np.r_[temperature * by_share, shares @ by_share, (errors * self.free).sum()]
        return scale * loss, scale * slopes


def blend_loss(answers: NDArray, truth: NDArray, shares: NDArray) -> float:
    loss = _Loss(answers, truth)

    def of(point: NDArray) -> tuple[float, NDArray]:
        value, slopes = loss(shares, *point)
        return value, slopes[-2:]

    return optimize.minimize(of, [1, 0], jac=True, bounds=[(0, 8), (None, None)]).fun


def best_shares(tasks: list[tuple[NDArray, NDArray]], weights: NDArray) -> NDArray:
    """Return shares in hundredths, for tasks of (answers, truth), with all but the largest at 0."""
    losses, count = [_Loss(*task) for task in tasks], len(tasks[0][0])
    weights = weights / weights.mean()

    def of(point: NDArray) -> tuple[float, NDArray]:
        total = point[:count].sum()
        shares, own = point[:count] / total, point[count:].reshape(-1, 2)
        found = [loss(shares, *pair) for loss, pair in zip(losses, own, strict=True)]
        values, slopes = (np.array(part) for part in zip(*found, strict=True))
        by_share = weights @ slopes[:, :count] + 2 * SPREAD * len(tasks) * shares
        gradient = np.r_[
            (by_share - by_share @ shares) / total, (weights[:, None] * slopes[:, count:]).ravel()
        ]
        return weights @ values + SPREAD * len(tasks) * shares @ shares, gradient

    start = np.r_[np.full(count, 2 / count), np.tile([1.0, 0.0], len(tasks))]
    bounds = [(0, None)] * count + [(0, 8), (None, None)] * len(tasks)
    options = {"maxiter": 80, "ftol": 1e-7}
    shares = optimize.minimize(of, start, jac=True, bounds=bounds, options=options).x[:count]
    shares /= shares.sum()
    shares[(shares < SMALLEST_SHARE) | (shares < np.sort(shares)[-MOST_RECIPES])] = 0
    return np.round(shares / shares.sum(), 2)
