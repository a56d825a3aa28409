"""Logistic regression by truncated Newton steps, for very many weights with a prior for each.

Word models are refitted many times with few labels changed, and then need only a step or two.
"""

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import Matrix

_MOST_DIRECTIONS = 12  # of conjugate gradients, in one step
_SMALL_RESIDUAL = 0.01  # as a share of the gradient's squared length
_MOST_HALVINGS = 6


class DesignMatrix:
    """Blocks of features side by side, and a last column of ones for the bias."""

    def __init__(self, blocks: list[Matrix]) -> None:
        self.blocks, self._transposed = blocks, [block.T for block in blocks]
        self.ends = np.cumsum([block.shape[1] for block in blocks])

    def scores(self, table: NDArray) -> NDArray:
        """Return the rows' scores under weights of the shape (n_features + 1, n_outputs)."""
        *planes, bias = np.split(table, self.ends)
        return sum((block @ plane for block, plane in zip(self.blocks, planes, strict=True)), bias)

    def totals(self, errors: NDArray) -> NDArray:
        """Return the product of the transposed design and (n_rows, n_outputs) values."""
        return np.vstack([*(block @ errors for block in self._transposed), errors.sum(axis=0)])


def log_chances(scores: NDArray) -> NDArray:
    """Return log probabilities of every class. Two classes have one output, their log-odds."""
    if scores.shape[1] == 1:
        return -np.logaddexp(0, np.hstack([scores, -scores]))
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def newton(
    design: DesignMatrix, mass: NDArray, spread: NDArray, steps: int, start: NDArray | None = None
) -> NDArray:
    """Minimise −Σ mass · log p + Σ (weight / spread)² / 2, and return the weights.

    ``mass`` is (n_rows, n_classes). ``spread``, the prior's standard deviation, has the shape of
    the weights, (n_features + 1, n_outputs). The search runs in its units.
    """
    outputs, weights = spread.shape[1], mass.sum(axis=1, keepdims=True)
    point = np.zeros_like(spread) if start is None else start / spread
    scores = design.scores(point * spread)

    def loss(scores: NDArray, point: NDArray) -> float:
        return float(np.vdot(point, point) / 2 - np.vdot(mass, log_chances(scores)))

    for _ in range(steps):
        chances = np.exp(log_chances(scores))[:, -outputs:]
        slope = point + spread * design.totals(weights * chances - mass[:, -outputs:])
        move, change = _newton_move(design, spread, slope, chances, weights)
        before = loss(scores, point)
        for size in 0.5 ** np.arange(_MOST_HALVINGS, dtype=np.float32):
            if loss(scores + size * change, point + size * move) < before:
                scores, point = scores + size * change, point + size * move
                break
    return point * spread


def _newton_move(
    design: DesignMatrix, spread: NDArray, slope: NDArray, chances: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray]:
    """Solve Hessian · move = −slope roughly. Return the move, and the change in the scores."""
    move, change, residual = np.zeros_like(slope), np.zeros_like(chances), -slope
    direction, ones = residual.copy(), np.ones((chances.shape[1], 1), chances.dtype)
    first = size = np.vdot(residual, residual)
    for _ in range(_MOST_DIRECTIONS):
        if size <= _SMALL_RESIDUAL * first:
            break
        along = design.scores(direction * spread)
        weighted = chances * along
        bent = direction + spread * design.totals(
            weights * (weighted - chances * (weighted @ ones))
        )
        length = size / np.vdot(direction, bent)
        move += length * direction
        change += length * along
        residual -= length * bent
        size, last = np.vdot(residual, residual), size
        direction = residual + size / last * direction
    return move, change
