"""The area under the learning curve."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fewshift.errors import InputError
from fewshift.methods.estimator import require_count

_SIZES = (1, 2, 4, 8, 16, 32, 64)


def alc_score(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_draws: int = 20,
    random_state: int | np.random.RandomState | None = 0,
) -> float:
    """How quickly a linear model learns the classes ``y`` from the representation ``X``.

    For each class and n = 1, 2, 4 … 64, draw n of its rows and n of the others (at most half of
    either), and score the remaining rows along the difference of the two means. The AUC, averaged
    over classes and ``n_draws`` draws, is a curve over log₂ n. The score is twice the area under
    it, on unit width, minus 1: 0 is chance, and 1 means that one label a side is enough.

    This follows the score of the Unsupervised and Transfer Learning Challenge (Guyon et al. 2011).
    ``X`` is (rows, features), dense or sparse, and should not be the rows that the representation
    was fitted on. A class of one row cannot be both learned and scored, so it only serves as a
    negative. The seed is fixed by default so that two representations meet the same draws.
    """
    # scikit-learn takes a second to import, which the other metrics should not pay.
    from sklearn.utils import check_array, check_random_state

    require_count("n_draws", n_draws)
    try:
        rows = check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
    except ValueError as error:
        raise InputError(str(error)) from error
    rng = check_random_state(random_state)
    curves = [
        [_mean_auc(rows, positive, size, n_draws, rng) for size in _SIZES]
        for positive in _one_against_rest(y, rows.shape[0])
    ]
    return float(2 * np.trapezoid(np.mean(curves, axis=0)) / (len(_SIZES) - 1) - 1)


def _one_against_rest(y: ArrayLike, rows: int) -> list[NDArray]:
    labels = np.asarray(y, dtype=object)
    if labels.shape != (rows,):
        raise InputError(f"y has shape {labels.shape} but X has {rows} rows: give one label a row.")
    codes, _ = pd.factorize(labels)
    if codes.min() < 0:
        raise InputError(f"y is missing in row {codes.argmin()}: score the labelled rows only.")
    tasks = [codes == c for c, size in enumerate(np.bincount(codes)) if 2 <= size <= rows - 2]
    if not tasks:
        raise InputError("ALC needs a class with two rows inside it and two outside: add labels.")
    return tasks


def _mean_auc(X: Any, positive: NDArray, size: int, draws: int, rng: Any) -> float:
    sides = np.flatnonzero(positive), np.flatnonzero(~positive)
    total = 0.0
    for _ in range(draws):
        inside, outside = (
            np.split(rng.permutation(side), [min(size, len(side) // 2)]) for side in sides
        )
        direction = X[inside[0]].mean(axis=0) - X[outside[0]].mean(axis=0)
        scores = X @ np.asarray(direction).ravel()
        high, low = np.sort(scores[inside[1]]), np.sort(scores[outside[1]])
        # The two searches differ by the ties, which count half.
        below = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
        total += below.mean() / (2 * len(low))
    return total / draws
