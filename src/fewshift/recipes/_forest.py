"""Extremely randomised trees on the columns' ranks and the categories' class rates."""

import numpy as np

from fewshift.model.steps import Forest, Rebalance, dense
from fewshift.recipes._additive import ranks
from fewshift.recipes._categories import as_numbers
from fewshift.recipes._scaling import affordable, numeric
from fewshift.recipes._training import Fitted
from fewshift.recipes._view import View, is_wide_sparse

_MOST_ROWS = 20_000
_TREES = 32  # of each of the two kinds; the forest is the costliest member to fit and to ask
_GAP_RANK = -1.3  # below every value, so that a cut can part the gaps from the rest
_DOUBT = 0.02  # of each leaf goes to the class shares, so that no class is ever ruled out


def forest(view: View, target_share: float) -> Fitted:
    """Fit a forest, in which half the trees cut a category by class rates and half by levels."""
    from fewshift.recipes._growing import grow

    width = len(view.levels)
    view = (numeric if is_wide_sparse(view.source.values) else affordable)(view, _MOST_ROWS)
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
    rng, trees, start = np.random.default_rng(view.training.seed), [], 0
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
