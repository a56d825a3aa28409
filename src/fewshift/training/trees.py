"""The learners of trees: LightGBM, and extremely randomised trees (Geurts et al. 2006).

The latter are grown here, since scikit-learn's take several times as long and would be the slowest
part of a fit.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.compiling import kernel
from fewshift.evaluation.answers import rare_rows
from fewshift.model.steps import Fill, Rebalance, StepPath, dense
from fewshift.model.trees import Forest, Trees
from fewshift.training.linear import ranks
from fewshift.training.scaling import affordable, as_numbers, numeric
from fewshift.training.view import Fitted, View, balanced_weights, is_wide_sparse

_ROUNDS, _MOST_TREES = 100, 10_000  # a round grows a tree for each class
# Trees get more leaves and a faster rate once this many rows lie outside the commonest class.
_ROWS_FOR_SMALL_TREES, _MOST_GROWTH = 2000, 5
_FOREST_ROWS = 20_000
_TREES = 32  # of each of the two kinds; the forest is the costliest member to fit and to ask
_GAP_RANK = -1.3  # below every value, so that a cut can part the gaps from the rest
_DOUBT = 0.02  # of each leaf goes to the class shares, so that no class is ever ruled out
_NODE_ROWS = 512  # a node's cut is chosen on at most this many of its rows


def plain_trees(view: View) -> Fitted:
    """Fit LightGBM's defaults with balanced class weights."""
    rows = view.labelled
    return _boosted(view, balanced_weights(rows.codes, rows.weights), {})


def boosted_trees(view: View, target_share: float) -> Fitted:
    """Fit regularised boosted trees, whose size suits the rows of the rarer classes."""
    size = len(view.labelled)
    width = view.labelled.values.size / size  # of a sparse table, the filled cells of a row
    rows = rare_rows(view.labelled.codes)
    growth = float(np.clip(np.sqrt(rows / _ROWS_FOR_SMALL_TREES), 1, _MOST_GROWTH))
    options = {
        "learning_rate": 0.075 * np.sqrt(growth),
        "num_leaves": int(12 * growth),
        "feature_fraction": 1.0 if width <= 3 else float(np.clip(30 / width, 0.1, 0.6)),
        "bagging_fraction": 0.8,
        "bagging_freq": int(size >= 50),
        "max_bin": 63 if growth == 1 else 255,
        # LightGBM's own limits would let a table of a few dozen rows learn nothing.
        "min_data_in_leaf": int(np.clip(size // 40, 1, 20)),
        "min_data_in_bin": 1,
        "min_data_per_group": int(np.clip(size // 40, 1, 100)),
        "lambda_l2": min(5.0, size / 100),
        "cat_smooth": min(20, size / 50),
    }
    return _boosted(view, view.weights(target_share), options)


def forest(view: View, target_share: float) -> Fitted:
    """Fit a forest to the columns' ranks. Half its trees cut a category by rates, half by levels."""
    width = len(view.levels)
    view = (numeric if is_wide_sparse(view.source.values) else affordable)(view, _FOREST_ROWS)
    numbers = np.count_nonzero(view.levels == 0)
    view = as_numbers(view, rates=True)
    values = dense(view.labelled.values)
    of_category = np.arange(values.shape[1]) >= numbers
    is_indicator = of_category & ((values == 0) | (values == 1)).all(axis=0)
    view = view.then(ranks(values, np.isnan(values).any(axis=0) * _GAP_RANK))
    rows, weights = view.labelled, view.weights(target_share).astype(np.float32)
    columns = np.ascontiguousarray(rows.values.T)
    shares = np.bincount(rows.codes, weights) / len(rows)
    # Leaves grow with the rows, since the blend needs smooth probabilities more than pure leaves.
    tries, least = max(2, round(1.5 * np.sqrt(min(width, len(columns))))), np.sqrt(len(rows)) / 6
    kinds = (~is_indicator, least), (2 - (of_category & ~is_indicator), least / 2)
    rng, trees, start = np.random.default_rng(view.given.seed), [], 0
    for odds, leaf in kinds * _TREES:
        draws = np.repeat(np.arange(len(columns)), odds)
        features, thresholds, lefts, totals = grow(
            columns, rows.codes, weights, draws, tries, max(1, int(leaf)), rng.integers(2**31)
        )
        leaves = (1 - _DOUBT) * totals / totals.sum(axis=1, keepdims=True) + _DOUBT * shares
        leaves *= np.isinf(thresholds)[:, None]
        trees.append(([start], features, thresholds, lefts + start, leaves))
        start += len(lefts)
    dtypes = np.uint32, np.uint32, np.float32, np.uint32, np.float32
    parts = zip(zip(*trees, strict=True), dtypes, strict=True)
    stored = Forest(*(np.concatenate(part).astype(dtype) for part, dtype in parts))
    return view.fitted((stored, Rebalance(shares)))


def _boosted(view: View, weights: NDArray, options: dict[str, Any]) -> Fitted:
    import lightgbm

    values, codes, n_classes = view.labelled.values, view.labelled.codes, view.given.n_classes
    goal: dict[str, Any] = {"objective": "binary"}
    if n_classes > 2:
        goal = {"objective": "multiclass", "num_class": n_classes}
    # Left alone, LightGBM picks its layout by a timing, which would not repeat.
    tall = values.shape[0] > 1000 * values.shape[1] or sparse.issparse(values)
    fixed = {"force_row_wise" if tall else "force_col_wise": True, "num_threads": 1, "verbose": -1}
    options = goal | options | fixed | {"seed": view.given.seed}
    categories = np.flatnonzero(view.levels).tolist()
    rows = lightgbm.Dataset(
        values, codes, weight=weights, categorical_feature=categories, params=options
    )
    booster = lightgbm.train(
        options, rows, min(_ROUNDS, _MOST_TREES // n_classes), keep_training_booster=True
    )
    trees = Trees(booster.model_to_string())
    shares = np.bincount(codes, weights) / weights.sum()
    return view.fitted((*_for_new_gaps(view), trees, Rebalance(shares)))


def _for_new_gaps(view: View) -> StepPath:
    """Give the median to a gap in a column that had none, which LightGBM would read as 0."""
    values = view.labelled.values
    if sparse.issparse(values) or view.scaled:
        return ()
    medians = np.median(values[:: 1 + len(values) // 1000], axis=0)
    learned = np.isnan(values.min(axis=0)) | (view.levels > 0)
    return (Fill(np.where(learned, np.nan, medians).astype(np.float32)),)


@kernel(reorder=True)
def grow(
    columns: NDArray,
    codes: NDArray,
    weights: NDArray,
    draws: NDArray,
    tries: int,
    least: int,
    seed: int,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return one tree's features, thresholds, left children and class totals, as ``Forest`` has them.

    ``columns`` is (n_features, n_rows), and ``draws`` lists those that may be cut. Each
    node takes the best of ``tries`` random cuts by Gini's index, and leaves have ``least`` rows.
    """
    np.random.seed(seed)
    size, n_classes = len(codes), codes.max() + 1
    room = 2 * size + 1
    features, lefts = np.zeros(room, np.uint32), np.arange(room).astype(np.uint32)
    thresholds, totals = np.full(room, np.inf, np.float32), np.zeros((room, n_classes), np.float32)
    spans, rows = np.zeros((room, 2), np.int64), np.arange(size).astype(np.uint32)
    sample, masses = np.empty(_NODE_ROWS, np.uint32), np.empty((n_classes, _NODE_ROWS), np.float32)
    cells = np.empty(_NODE_ROWS, np.float32)
    spans[0, 1], node, count = size, -1, 1
    while node + 1 < count:
        node += 1
        start, end = spans[node, 0], spans[node, 1]
        mixed = False
        for i in range(start, end):
            totals[node, codes[rows[i]]] += weights[rows[i]]
            mixed |= codes[rows[i]] != codes[rows[start]]
        if end - start < 2 * least or not mixed:
            continue
        stride, taken = 1 + (end - start) // _NODE_ROWS, 0
        for i in range(start + np.random.randint(stride), end, stride):
            sample[taken] = row = rows[i]
            for code in range(n_classes):
                masses[code, taken] = weights[row] * (codes[row] == code)
            taken += 1
        best, tried = 0.0, 0
        for _ in range(4 * tries):
            feature = draws[int(np.random.random() * len(draws))]
            low = high = columns[feature, sample[0]]
            for i in range(taken):
                cells[i] = cell = columns[feature, sample[i]]
                low, high = min(low, cell), max(high, cell)
            if low == high:
                continue
            cut = np.float32(low + np.random.random() * (high - low))
            purity = _purity(cells, masses, taken, cut, max(1, least // stride))
            if purity > best:
                best, features[node], thresholds[node] = purity, feature, cut
            tried += 1
            if tried >= tries and best > 0:
                break
        if best > 0:
            middle = start
            for i in range(start, end):
                row = rows[i]
                rows[i], rows[middle] = rows[middle], row
                middle += columns[features[node], row] <= thresholds[node]
            spans[count, 0], spans[count, 1] = start, middle
            spans[count + 1, 0], spans[count + 1, 1] = middle, end
            lefts[node] = count
            count += 2
    return features[:count], thresholds[:count], lefts[:count], totals[:count]


@kernel(reorder=True, inner=True)
def _purity(cells: NDArray, masses: NDArray, taken: int, cut: np.float32, least: int) -> float:
    """Return Σ class weight² / weight over both sides of a cut, or 0 if a side is too small."""
    count = 0
    for i in range(taken):
        count += cells[i] > cut
    right = left = right_squares = left_squares = 1e-12
    for code in range(len(masses) if least <= count <= taken - least else 0):
        above = below = np.float32(0)
        for i in range(taken):
            mass = masses[code, i]
            above += mass if cells[i] > cut else np.float32(0)
            below += np.float32(0) if cells[i] > cut else mass
        right, right_squares = right + float(above), right_squares + float(above * above)
        left, left_squares = left + float(below), left_squares + float(below * below)
    return right_squares / right + left_squares / left if right > 1e-12 else 0.0
