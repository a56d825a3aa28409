"""Logistic regression on the columns or on a smooth curve of each, and its solver.

Truncated Newton steps fit very many weights with a prior for each. A model that is refitted with
few labels or priors changed needs only a step or two.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.model.steps import (
    Columns,
    Indicators,
    Linear,
    Matrix,
    Polynomials,
    Ranks,
    Softmax,
    StepPath,
    Sum,
    dense,
    follow,
)
from fewshift.training.scaling import affordable, scaled, sparse_rows
from fewshift.training.view import Fitted, View, balanced_weights, is_wide_sparse, selected

_KNOTS = 32
# The prior's scale for each degree of a column's curve: bends cost more than slopes.
_DEGREES = (1.0, 0.6, 0.4, 0.3)
# Wider tables get straight lines, which their rows can pay for.
_MOST_CURVED_COLUMNS = 200
_SPARSE_PENALTY = 0.1  # rows of unit length need large weights
_TUNING_ROUNDS, _TUNING_STEPS, _MOST_STEPS = 3, 3, 12
_BIAS_SPREAD = 3.0  # the prior's standard deviation, in log-odds
_PRIOR_WEIGHTS = 4  # a group's penalty is drawn to the usual one as by this many made-up weights
_MOST_DIRECTIONS = 12  # of conjugate gradients, in one step
_SMALL_RESIDUAL = 0.01  # as a share of the gradient's squared length
_MOST_HALVINGS = 6
_SETTLED = 3e-4  # a step that saves less of the loss is the last


def additive(
    view: View, *, curved: bool, penalty: float, target_share: float = 0.0, balanced: bool = False
) -> Fitted:
    """Fit one term for each column: a line or curve for a number, and a weight for each level.

    A column with gaps gets a weight for them. Curves are of the values' ranks, so that heavy tails
    and wild values do no harm, and each column's penalty is then chosen by the evidence.
    """
    if is_wide_sparse(view.source.values):
        view = sparse_rows(view)
        rows = view.labelled
        weights = balanced_weights(rows.codes, rows.weights)
        steps = _regression([rows.values], rows.codes, weights, _SPARSE_PENALTY)
        return view.fitted((*steps, Softmax()))
    view = affordable(view)
    rows, weights = view.labelled, view.weights(target_share)
    weights = balanced_weights(rows.codes, weights) if balanced else weights
    terms: list[StepPath] = [()]
    if not view.scaled:
        terms = [view.once(_curve_term if curved else number_term), view.once(level_term)]
        terms = [term for term in terms if term]
    blocks = [follow(term, rows.values) for term in terms]
    groups = list(map(_columns_behind, terms, blocks)) if curved else None
    steps = _regression(blocks, rows.codes, weights, penalty, groups)
    steps[0].bias[:] -= np.log(np.bincount(rows.codes, weights))
    parts = tuple((*term, step) for term, step in zip(terms, steps, strict=True))
    return view.fitted((*(parts[0] if len(parts) == 1 else (Sum(parts),)), Softmax()))


def ranks(values: NDArray, gaps: NDArray) -> Ranks:
    """Return the step that ranks new values among these. Equal values share their middle rank."""
    ordered = np.sort(values[:: 1 + len(values) // 5000], axis=0).T
    knots, places = np.zeros((2, len(ordered), _KNOTS), np.float32)
    for column, cells in enumerate(ordered):
        if len(cells := cells[np.isfinite(cells)]):
            knots[column] = cells[np.linspace(0, len(cells) - 1, _KNOTS).round().astype(int)]
            ends = (np.searchsorted(cells, knots[column], side) for side in ("left", "right"))
            places[column] = sum(ends) / len(cells) - 1
    return Ranks(knots, places, gaps.astype(np.float32))


def number_term(view: View) -> StepPath:
    """Return the steps that standardise a view's number columns, if it has any."""
    numbers = tuple(np.flatnonzero(view.levels == 0).tolist())
    if not numbers:
        return ()
    return scaled(selected(view, numbers), "source").path[len(view.path) :]


def level_term(view: View) -> StepPath:
    """Return the step that marks a view's levels and gaps, if it has any."""
    gaps = np.isnan(dense(view.labelled.values)).any(axis=0)
    columns = np.flatnonzero((view.levels > 0) | gaps)
    return (Indicators(columns, np.maximum(view.levels[columns], 1)),) if len(columns) else ()


class DesignMatrix:
    """Blocks of features side by side, and a last column of ones for the bias."""

    def __init__(self, blocks: list[Matrix]) -> None:
        self.blocks, self._transposed = blocks, [block.T for block in blocks]
        self.ends = np.cumsum([block.shape[1] for block in blocks])

    def scores(self, table: NDArray) -> NDArray:
        """Return the rows' scores under weights of the shape (n_features + 1, n_outputs)."""
        *parts, bias = np.split(table, self.ends)
        return sum((block @ part for block, part in zip(self.blocks, parts, strict=True)), bias)

    def totals(self, errors: NDArray) -> NDArray:
        """Return the product of the transposed design and (n_rows, n_outputs) values."""
        return np.vstack([*(block @ errors for block in self._transposed), errors.sum(axis=0)])

    def by_block(self, table: NDArray) -> list[NDArray]:
        """Return each block's weights and then the bias, with a column for every class."""
        return np.split(np.hstack([-table, table]) / 2 if table.shape[1] == 1 else table, self.ends)


def log_probabilities(scores: NDArray) -> NDArray:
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
        return float(np.vdot(point, point) / 2 - np.vdot(mass, log_probabilities(scores)))

    least = loss(scores, point)
    for _ in range(steps):
        probabilities, before = np.exp(log_probabilities(scores))[:, -outputs:], least
        slope = point + spread * design.totals(weights * probabilities - mass[:, -outputs:])
        move, change = _newton_move(design, spread, slope, probabilities, weights)
        for size in 0.5 ** np.arange(_MOST_HALVINGS, dtype=np.float32):
            if (found := loss(scores + size * change, point + size * move)) < before:
                scores, point, least = scores + size * change, point + size * move, found
                break
        if before - least < _SETTLED * before:
            break
    return point * spread


def _newton_move(
    design: DesignMatrix, spread: NDArray, slope: NDArray, probabilities: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray]:
    """Solve Hessian · move = −slope roughly. Return the move, and the change in the scores."""
    move, change, residual = np.zeros_like(slope), np.zeros_like(probabilities), -slope
    direction, ones = residual.copy(), np.ones((probabilities.shape[1], 1), probabilities.dtype)
    first = size = np.vdot(residual, residual)
    for _ in range(_MOST_DIRECTIONS):
        if size <= _SMALL_RESIDUAL * first:
            break
        along = design.scores(direction * spread)
        weighted = probabilities * along
        bent = direction + spread * design.totals(
            weights * (weighted - probabilities * (weighted @ ones))
        )
        length = size / np.vdot(direction, bent)
        move += length * direction
        change += length * along
        residual -= length * bent
        size, last = np.vdot(residual, residual), size
        direction = residual + size / last * direction
    return move, change


def _regression(
    blocks: list[Matrix],
    codes: NDArray,
    weights: NDArray,
    penalty: float,
    groups: list[NDArray] | None = None,
) -> list[Linear]:
    """Minimise the weighted log loss + Σ penalty · weight² / 2, and return a step for each block.

    With ``groups``, each group of weights gets a penalty by the evidence: MacKay's (1992) update
    with a diagonal Hessian. It is drawn to that of all groups, and that to ``penalty``.
    """
    mass = ((codes[:, None] == np.arange(codes.max() + 1)) * weights[:, None]).astype(np.float32)
    # Two classes need only their difference, which is twice as large as each one's weights.
    outputs, halving = (1, 0.5) if mass.shape[1] == 2 else (mass.shape[1], 1.0)
    design, totals = DesignMatrix(blocks), np.log(mass.sum(axis=0) + 1e-9)
    table = np.zeros((design.ends[-1] + 1, outputs), np.float32)
    table[-1] = (totals - totals.mean())[-outputs:] / halving
    penalties = np.full(design.ends[-1], penalty)

    def solved(steps: int) -> NDArray:
        spread = np.append((halving * penalties) ** -0.5, _BIAS_SPREAD).astype(np.float32)
        return newton(design, mass, np.repeat(spread[:, None], outputs, axis=1), steps, table)

    if groups:
        starts = np.cumsum([0, *(group.max() + 1 for group in groups)])
        group = np.concatenate([g + start for g, start in zip(groups, starts, strict=False)])
        squares = DesignMatrix([_squared(block) for block in blocks])
        for _ in range(_TUNING_ROUNDS):
            table = solved(_TUNING_STEPS)
            chances = np.exp(log_probabilities(design.scores(table)))[:, -outputs:]
            curvature = squares.totals(mass.sum(1)[:, None] * (chances * (1 - chances) + 1e-3))[:-1]
            pinned = np.bincount(
                group, (curvature / (curvature + halving * penalties[:, None])).sum(1)
            )
            sizes = np.bincount(group, halving * (table[:-1] ** 2).sum(axis=1))
            usual = (pinned.sum() + _PRIOR_WEIGHTS) / (sizes.sum() + _PRIOR_WEIGHTS / penalty)
            penalties = ((pinned + _PRIOR_WEIGHTS) / (sizes + _PRIOR_WEIGHTS / usual))[group]
    *parts, bias = design.by_block(solved(_MOST_STEPS).astype(np.float32))
    return [Linear(part, bias[0] * (number == 0)) for number, part in enumerate(parts)]


def _squared(block: Matrix) -> Matrix:
    """Square each cell. A sparse block shares its indices with the result, which spares memory."""
    if not sparse.issparse(block):
        return block * block
    block = block.tocsr()
    return sparse.csr_matrix((block.data**2, block.indices, block.indptr), block.shape)


def _curve_term(view: View) -> StepPath:
    """Return the steps to polynomials of the number columns' ranks."""
    numbers = np.flatnonzero(view.levels == 0)
    if not 0 < len(numbers) <= _MOST_CURVED_COLUMNS:
        return view.once(number_term)
    values = dense(view.labelled.values[:, numbers])
    return Columns(numbers), ranks(values, np.full(len(numbers), np.nan)), Polynomials(_DEGREES)


def _columns_behind(term: StepPath, block: Matrix) -> NDArray:
    """Number the block's features by the column that each comes from."""
    last, features = term[-1] if term else None, np.arange(block.shape[1])
    if isinstance(last, Indicators):
        return np.repeat(np.arange(len(last.levels)), last.levels + 1)
    return (
        features % (len(features) // len(_DEGREES)) if isinstance(last, Polynomials) else features
    )
