"""IMLS, BMKR and GFC, reconstructed from the thesis's descriptions. Two classes, coded 0 and 1.

The thesis gives each a sentence, so the settings are ours, and none is tuned.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVR

from fewshift import ImbalancedMetricLearner

Mapping = Callable[[NDArray], NDArray]


def imls(X: NDArray, y: NDArray, seed: int, rounds: int = 3, near: int = 5) -> Mapping:
    """Iterative metric learning with sample selection: return the map into the learned space.

    Each round keeps the minority and the ``near`` majority rows nearest to each of its rows, and
    minimises the classical unweighted pair loss on them, in the space of the round before.
    """
    rare = y == np.bincount(y).argmin()
    common, L = np.flatnonzero(~rare), np.eye(X.shape[1])
    for _ in range(rounds):
        rows = X @ L.T
        index = NearestNeighbors(n_neighbors=min(near, len(common))).fit(rows[common])
        kept = np.union1d(np.flatnonzero(rare), common[index.kneighbors(rows[rare])[1]])
        learner = ImbalancedMetricLearner(
            n_neighbors=3, margin=1.0, class_weight=None, random_state=seed
        )
        L = learner.fit(rows[kept], y[kept]).components_ @ L
    return lambda rows: rows @ L.T


def bmkr(X: NDArray, y: NDArray, seed: int, rounds: int = 50, rate: float = 0.2) -> Mapping:
    """Boosted multiple kernel regression: return the function whose sign is the class.

    Each round fits an SVR with each kernel to the residuals of a sample of the rows, and adds the
    one that leaves the least squared error on all rows.
    """
    rng, signs = np.random.default_rng(seed), 2.0 * y - 1

    def kernels(rows: NDArray, anchors: NDArray) -> list[NDArray]:
        widths = 2.0 ** np.arange(-2, 3) / X.shape[1]
        gaussians = (rbf_kernel(rows, anchors, gamma=gamma) for gamma in widths)
        return [linear_kernel(rows, anchors) / X.shape[1], *gaussians]

    anchors = rng.permutation(len(X))[:1000]  # bounds the kernel matrices
    grams = kernels(X, X[anchors])
    weights, bias = np.zeros((len(grams), len(anchors))), signs.mean()
    residuals = signs - bias
    for _ in range(rounds):
        some = rng.permutation(len(anchors))[: min(len(anchors) // 2, 200)]
        fits = []
        for gram in grams:
            svr = SVR(kernel="precomputed")
            svr.fit(gram[np.ix_(anchors[some], some)], residuals[anchors[some]])
            support, dual = some[svr.support_], svr.dual_coef_[0]
            fits.append((gram[:, support] @ dual + svr.intercept_[0], support, dual, svr))
        best = int(np.argmin([np.sum((residuals - fit[0]) ** 2) for fit in fits]))
        scores, support, dual, svr = fits[best]
        weights[best, support] += rate * dual
        bias, residuals = bias + rate * svr.intercept_[0], residuals - rate * scores
    return lambda rows: sum(map(np.matmul, kernels(rows, X[anchors]), weights), bias)


def gfc(X: NDArray, y: NDArray, seed: int, rounds: int = 50, penalty: float = 0.01) -> Mapping:
    """Greedy feature construction: return the function whose sign is the class.

    Each round fits a·sin ω·x + b·cos ω·x to the residuals by gradient descent. The two waves join
    the features, and ridge regression on all of them gives the next residuals.
    """
    rng, signs, width = np.random.default_rng(seed), 2.0 * y - 1, X.shape[1]
    frequencies, residuals = np.empty((width, 0)), signs - signs.mean()

    def waves(rows: NDArray) -> NDArray:
        return np.hstack([np.sin(rows @ frequencies), np.cos(rows @ frequencies)])

    def loss(point: NDArray) -> tuple[float, NDArray]:
        (a, b), phases = point[:2], X @ point[2:]
        sine, cosine = np.sin(phases), np.cos(phases)
        errors = a * sine + b * cosine - residuals
        slopes = np.r_[errors @ sine, errors @ cosine, (errors * (a * cosine - b * sine)) @ X]
        return np.mean(errors**2) + penalty * point @ point, 2 * (slopes / len(X) + penalty * point)

    for _ in range(rounds):
        start = np.r_[0.1, 0.1, rng.normal(0, np.sqrt(2 / width), width)]
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 10})
        frequencies = np.column_stack([frequencies, found.x[2:]])
        features = waves(X)
        ridge = RidgeCV(np.geomspace(0.1, 1000, 5)).fit(features, signs)
        residuals = signs - ridge.predict(features)
    return lambda rows: ridge.predict(waves(rows))
