"""The objective of imbalanced metric learning, and its minimisation."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from fewshift.representation._pairs import Pairs


class PairLoss:
    """``Σ_similar w[D − 1]₊ + Σ_dissimilar w[1 + margin − D]₊ + λ‖LᵀL − I‖²`` and its gradient.

    ``D`` is a pair's squared distance after the map ``L`` of shape (components, features). The
    rows are mapped once and differenced afterwards, so no pairs × features table is ever built.
    """

    def __init__(self, X: NDArray, pairs: Pairs, margin: float, regularization: float) -> None:
        ends = np.column_stack([pairs.first, pairs.second]).ravel()
        used = np.bincount(ends, minlength=len(X)) > 0
        ends = (np.cumsum(used) - 1)[ends]
        count = len(pairs.first)
        signs = np.tile(np.array([1, -1], dtype=X.dtype), count)
        self.rows = X[used]
        self.difference = sparse.csr_array(
            (signs, ends, np.arange(0, 2 * count + 1, 2)), shape=(count, len(self.rows))
        )
        self.scatter = self.difference.T.tocsr()
        self.bound = np.where(pairs.similar, 1.0, 1.0 + margin)
        self.slope = np.where(pairs.similar, pairs.weight, -pairs.weight)
        self.regularization = regularization

    def __call__(self, L: NDArray) -> tuple[float, NDArray]:
        gaps = self.difference @ (self.rows @ L.T.astype(self.rows.dtype))
        losses = self.slope * (np.einsum("ij,ij->i", gaps, gaps) - self.bound)
        active = self.slope * (losses > 0)
        gaps *= active.astype(gaps.dtype)[:, None]
        # ‖LᵀL − I‖² = ‖LLᵀ − I‖² + features − components, which needs no features² matrix.
        excess = L @ L.T - np.eye(len(L))
        penalty = np.square(excess).sum() + L.shape[1] - L.shape[0]
        value = np.maximum(losses, 0).sum() + self.regularization * penalty
        gradient = 2 * ((self.scatter @ gaps).T @ self.rows) + 4 * self.regularization * excess @ L
        return float(value), gradient


def descend(loss: PairLoss, L: NDArray, steps: int) -> tuple[NDArray, int]:
    """``L`` after up to ``steps`` steps of L-BFGS, and the number taken."""

    def flat(values: NDArray) -> tuple[float, NDArray]:
        value, gradient = loss(values.reshape(L.shape))
        return value, gradient.ravel()

    result = optimize.minimize(
        flat, L.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": steps}
    )
    return result.x.reshape(L.shape), int(result.nit)
