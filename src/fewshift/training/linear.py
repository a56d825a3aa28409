"""Logistic regression: on the columns or on a smooth curve of each, and its two solvers.

L-BFGS fits tables. Truncated Newton steps fit very many weights with a prior for each: word models
are refitted many times with few labels changed, and then need only a step or two.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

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
_TUNING_ROUNDS = 3
_PRIOR_WEIGHTS = 4  # a group's penalty is drawn to the usual one as by this many made-up weights
_MOST_DIRECTIONS = 12  # of conjugate gradients, in one step
_SMALL_RESIDUAL = 0.01  # as a share of the gradient's squared length
_MOST_HALVINGS = 6


def additive(
    view: View, *, curved: bool, penalty: float, target_share: float = 0.0, balanced: bool = False
) -> Fitted:
    """Fit one term for each column: a line or curve for a number, and a weight for each level.

    A column with gaps gets a weight for them. Curves are of the values' ranks, so that heavy tails
    and wild values do no harm, and each column's penalty is then chosen by the evidence.
    """
    n_classes = view.given.n_classes
    if is_wide_sparse(view.source.values):
        view = sparse_rows(view)
        rows = view.labelled
        weights = balanced_weights(rows.codes, rows.weights)
        problem = _Problem([rows.values], rows.codes, weights, n_classes)
        return view.fitted((*problem.solved(_SPARSE_PENALTY), Softmax()))
    view = affordable(view)
    rows, weights = view.labelled, view.weights(target_share)
    weights = balanced_weights(rows.codes, weights) if balanced else weights
    terms: list[StepPath] = [()]
    if not view.scaled:
        terms = [view.once(_curve_term if curved else number_term), view.once(level_term)]
        terms = [term for term in terms if term]
    blocks = [follow(term, rows.values) for term in terms]
    problem = _Problem(blocks, rows.codes, weights, n_classes)
    if curved:
        groups = [_columns_behind(term, block) for term, block in zip(terms, blocks, strict=True)]
        steps = problem.tuned(penalty, groups)
    else:
        steps = problem.solved(penalty)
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

    for _ in range(steps):
        probabilities = np.exp(log_probabilities(scores))[:, -outputs:]
        slope = point + spread * design.totals(weights * probabilities - mass[:, -outputs:])
        move, change = _newton_move(design, spread, slope, probabilities, weights)
        before = loss(scores, point)
        for size in 0.5 ** np.arange(_MOST_HALVINGS, dtype=np.float32):
            if loss(scores + size * change, point + size * move) < before:
                scores, point = scores + size * change, point + size * move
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


class _Problem:
    """The weighted log loss + Σ penalty · weight² / 2, minimised over a linear step for each block."""

    def __init__(
        self, blocks: list[Matrix], codes: NDArray, weights: NDArray, n_classes: int
    ) -> None:
        self._outputs = 1 if n_classes == 2 else n_classes  # two classes need only their difference
        self._truth = (codes[:, None] == np.arange(n_classes)[-self._outputs :]).astype(np.float32)
        self._weights = weights.astype(np.float32)[:, None]
        self._design = DesignMatrix(blocks)
        self._squares = DesignMatrix([_squared(block) for block in blocks])
        self._table = np.zeros((self._design.ends[-1] + 1, self._outputs))
        totals = np.log(np.bincount(codes, weights, n_classes))
        self._table[-1] = totals[1] - totals[0] if n_classes == 2 else totals - totals.mean()

    def solved(self, penalty: float) -> list[Linear]:
        """Return the steps for one penalty on every weight."""
        self._minimise(np.full(len(self._table) - 1, penalty), 60)
        return self._steps()

    def tuned(self, penalty: float, groups: list[NDArray]) -> list[Linear]:
        """Return the steps with a penalty for each group of weights, chosen by the evidence.

        MacKay's (1992) update with a diagonal Hessian. Each group's penalty is drawn to that of all
        groups, and that to ``penalty``.
        """
        starts = np.cumsum([0, *(group.max() + 1 for group in groups)])
        group = np.concatenate([g + start for g, start in zip(groups, starts, strict=False)])
        penalties = np.full(len(group), penalty)
        for _ in range(_TUNING_ROUNDS):
            self._minimise(penalties, 12)
            curvature = self._curvature()[:-1]
            pinned = (curvature / (curvature + penalties[:, None] * self._halving)).sum(axis=1)
            sizes = (self._table[:-1] ** 2).sum(axis=1) * self._halving
            pinned, sizes = np.bincount(group, pinned), np.bincount(group, sizes)
            usual = (pinned.sum() + _PRIOR_WEIGHTS) / (sizes.sum() + _PRIOR_WEIGHTS / penalty)
            penalties = ((pinned + _PRIOR_WEIGHTS) / (sizes + _PRIOR_WEIGHTS / usual))[group]
        self._minimise(penalties, 40)
        return self._steps()

    @property
    def _halving(self) -> float:
        """A difference of two classes' weights is twice as large as each."""
        return 0.5 if self._outputs == 1 else 1.0

    def _scores(self, table: NDArray) -> tuple[NDArray, NDArray]:
        """Return each row's scores, and the log of the sum of their exponentials."""
        scores = self._design.scores(table.astype(np.float32))
        if self._outputs == 1:
            return scores, np.maximum(scores, 0) + np.log1p(np.exp(-abs(scores)))
        top = scores.max(axis=1, keepdims=True)
        return scores, top + np.log(np.exp(scores - top).sum(axis=1, keepdims=True))

    def _curvature(self) -> NDArray:
        probabilities = np.exp(np.subtract(*self._scores(self._table)))
        spread = self._weights * (probabilities * (1 - probabilities) + 1e-3)
        return self._squares.totals(spread)

    def _minimise(self, penalties: NDArray, steps: int) -> None:
        penalties = np.append(penalties * self._halving, 0)[:, None]
        # Steps are scaled by each weight's curvature, or the rare levels' would barely move.
        unit = 1 / np.sqrt(self._curvature() + penalties)

        def loss(flat: NDArray) -> tuple[float, NDArray]:
            table = flat.reshape(unit.shape) * unit
            scores, totals = self._scores(table)
            losses = totals - (self._truth * scores).sum(axis=1, keepdims=True)
            errors = (np.exp(scores - totals) - self._truth) * self._weights
            slopes = self._design.totals(errors)
            value = np.sum(self._weights * losses, dtype=float) + np.sum(penalties * table**2) / 2
            return value, ((slopes + penalties * table) * unit).ravel()

        options = {"maxiter": steps, "ftol": 1e-5, "maxcor": 8}
        start = (self._table / unit).ravel()
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        self._table = found.x.reshape(unit.shape) * unit

    def _steps(self) -> list[Linear]:
        *parts, bias = self._design.by_block(self._table.astype(np.float32))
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
