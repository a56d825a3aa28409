"""Logistic regression on the columns themselves, or on a smooth curve of each."""

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import (
    Columns,
    Indicators,
    Matrix,
    Path,
    Polynomials,
    Ranks,
    Softmax,
    Sum,
    dense,
    follow,
)
from fewshift.recipes._logistic import Problem
from fewshift.recipes._scaling import affordable, scaled, sparse_rows
from fewshift.recipes._training import Fitted, Rows, balanced_weights
from fewshift.recipes._view import View, is_wide_sparse, selected

_KNOTS = 32
# The prior's scale for each degree of a column's curve: bends cost more than slopes.
_DEGREES = (1.0, 0.6, 0.4, 0.3)
# Wider tables get straight lines, which their rows can pay for.
_MOST_CURVED_COLUMNS = 200


def additive(
    view: View, *, curved: bool, penalty: float, target_share: float = 0.0, balanced: bool = False
) -> Fitted:
    """Fit one term for each column: a line or curve for a number, and a weight for each level.

    A column with gaps gets a weight for them. Curves are of the values' ranks, so that heavy tails
    and wild values do no harm, and each column's penalty is then chosen by the evidence.
    """
    n_classes = view.training.n_classes
    if is_wide_sparse(view.source.values):
        view = sparse_rows(view)
        return view.fitted(logistic(view.labelled, n_classes, 0.1))
    view = affordable(view)
    rows, weights = view.labelled, view.weights(target_share)
    weights = balanced_weights(rows.codes, weights) if balanced else weights
    terms: list[Path] = [()]
    if not view.scaled:
        terms = [view.once(_curves if curved else _lines), view.once(_indicators)]
        terms = [term for term in terms if term]
    blocks = [follow(term, rows.values) for term in terms]
    problem = Problem(blocks, rows.codes, weights, n_classes)
    if curved:
        groups = [_columns_behind(term, block) for term, block in zip(terms, blocks, strict=True)]
        planes = problem.tuned(penalty, groups)
    else:
        planes = problem.solved(penalty)
    planes[0].bias[:] -= np.log(np.bincount(rows.codes, weights))
    parts = tuple((*term, plane) for term, plane in zip(terms, planes, strict=True))
    return view.fitted((*(parts[0] if len(parts) == 1 else (Sum(parts),)), Softmax()))


def logistic(rows: Rows, n_classes: int, penalty: float) -> Path:
    """Fit a plane to rows that are already scaled, and may be sparse. Classes count equally."""
    weights = balanced_weights(rows.codes, rows.weights)
    return *Problem([rows.values], rows.codes, weights, n_classes).solved(penalty), Softmax()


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


def _lines(view: View) -> Path:
    numbers = tuple(np.flatnonzero(view.levels == 0).tolist())
    if not numbers:
        return ()
    return scaled(selected(view, numbers), "source").path[len(view.path) :]


def _curves(view: View) -> Path:
    numbers = np.flatnonzero(view.levels == 0)
    if not 0 < len(numbers) <= _MOST_CURVED_COLUMNS:
        return view.once(_lines)
    values = dense(view.labelled.values[:, numbers])
    return Columns(numbers), ranks(values, np.full(len(numbers), np.nan)), Polynomials(_DEGREES)


def _indicators(view: View) -> Path:
    gaps = np.isnan(dense(view.labelled.values)).any(axis=0)
    columns = np.flatnonzero((view.levels > 0) | gaps)
    return (Indicators(columns, np.maximum(view.levels[columns], 1)),) if len(columns) else ()


def _columns_behind(term: Path, block: Matrix) -> NDArray:
    """Number the block's features by the column that each comes from."""
    last, features = term[-1] if term else None, np.arange(block.shape[1])
    if isinstance(last, Indicators):
        return np.repeat(np.arange(len(last.levels)), last.levels + 1)
    return (
        features % (len(features) // len(_DEGREES)) if isinstance(last, Polynomials) else features
    )
