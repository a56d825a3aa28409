"""How much each label counts: the user's weight, times the inverse of its chance of being at hand.

A label is at hand if its row was sampled, if it was sought, by `suggest` or by a review, and if it
has come by now. Each of these leaves its factor in a column of the rows, and they are read here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.tables.names import AT_HAND, STANDS_FOR, SUGGESTED, match_column
from fewshift.tables.numbers import parse_numbers


def label_weights(
    frame: pd.DataFrame, column: str | None, labelled: NDArray, locate: Callable[[int], str]
) -> NDArray:
    """Return what each labelled row counts in a score: the product of the weights that it has.

    ``column`` is the job's `weight`, and ``locate`` names a row for an error.

    >>> frame = pd.DataFrame({"amount": [2, 4, 1], "selection_weight": [1, 3, None]})
    >>> label_weights(frame, "amount", np.ones(3, bool), str).tolist()
    [1.0, 6.0, 1.0]
    """

    weights = sampling_weights(frame)
    weights = np.ones(len(frame)) if weights is None else weights
    if (name := match_column(frame, column)) is not None:
        weights = weights * user_weights(frame[name], labelled, locate)
    selection = selection_weights(frame, labelled, locate)
    return weights if selection is None else weights * selection


def selection_weights(
    frame: pd.DataFrame, labelled: NDArray, locate: Callable[[int], str]
) -> NDArray | None:
    """Return the weights that undo which of a table's rows got a label, or None if all are equal.

    Labelled rows have a mean of 1, and the others 1.

    >>> frame = pd.DataFrame({"selection_weight": [1, 3, 8], "fewshift_label_weight": [1, 1, 0]})
    >>> selection_weights(frame, np.array([True, True, False]), str).tolist()
    [0.5, 1.5, 1.0]
    """
    weights = at_hand(frame)
    if (name := match_column(frame, SUGGESTED)) is not None:
        weights = weights * np.nan_to_num(suggested_weights(frame[name], labelled, locate), nan=1)
    if not labelled.any() or np.ptp(weights[labelled]) == 0:
        return None
    return np.where(labelled, weights / weights[labelled].mean(), 1.0)


def user_weights(given: Any, labelled: NDArray, locate: Callable[[int], str]) -> NDArray:
    """Read the user's weights. Every labelled row needs one, and 0 leaves it out. Others get 1."""
    cells, weights = _numbers(given, labelled)
    faulty = labelled & ~(np.isfinite(weights) & (weights >= 0))
    _refuse(faulty, cells, locate, "Give every labelled row a number of 0 or more.")
    return np.where(labelled, weights, 1.0)


def suggested_weights(given: Any, labelled: NDArray, locate: Callable[[int], str]) -> NDArray:
    """Read the weights of labelled suggested rows, scaled to a mean of 1. Other rows have NaN.

    Those count as average ones, since nothing is known of their chance.
    """
    cells, weights = _numbers(given, labelled)
    known = labelled & np.isfinite(weights) & (weights > 0)
    advice = "Leave it as `fewshift suggest` wrote it, a number above 0, or empty."
    _refuse(labelled & cells.notna().to_numpy() & ~known, cells, locate, advice)
    return np.where(known, weights / (weights[known].mean() if known.any() else 1), np.nan)


def at_hand(frame: pd.DataFrame) -> NDArray:
    """Return the factor that delays and reviews have put in each label's weight."""
    return frame[AT_HAND].fillna(1).to_numpy(float) if AT_HAND in frame else np.ones(len(frame))


def is_suggested(frame: pd.DataFrame) -> NDArray:
    """Mask the rows that `fewshift suggest` chose."""
    name = match_column(frame, SUGGESTED)
    return np.zeros(len(frame), bool) if name is None else parse_numbers(frame[name])[0] > 0


def sampling_weights(frame: pd.DataFrame) -> NDArray | None:
    """Return how many rows each row stands for, or None if the frame is not a sample."""
    return frame[STANDS_FOR].fillna(1).to_numpy(float) if STANDS_FOR in frame.columns else None


def with_sampling(
    weights: NDArray | None, stands_for: Any, codes: NDArray
) -> tuple[NDArray | None, NDArray | None]:
    """Return the user's weights times a sample's own, and those alone.

    They have a mean of 1 in each table's labelled rows: a label is as much evidence in a table that
    was sampled as in one that was not.
    """
    if stands_for is None:
        return weights, None
    shares, labelled = np.nan_to_num(np.array(stands_for, float), nan=1), codes >= 0
    if np.ptp(shares) == 0:
        return weights, None
    shares /= shares[labelled].mean() if labelled.any() else 1
    return np.where(labelled, shares, 1) * (1 if weights is None else weights), shares


def representative(weights: NDArray | None, rows: int) -> NDArray:
    """Return positions that are a simple random sample of the whole table, for unweighted counts.

    >>> representative(np.array([1e-9, 20, 20]), 3).tolist(), representative(None, 2).tolist()
    ([1, 2], [0, 1])
    """
    if weights is None or not rows:
        return np.arange(rows)
    return np.flatnonzero(np.random.default_rng(0).random(rows) * weights.max() < weights)


def _numbers(given: Any, labelled: NDArray) -> tuple[pd.Series, NDArray]:
    values = given if isinstance(given, pd.Series) else np.asarray(given)
    if values.shape != labelled.shape:
        raise InputError(
            f"There are {counted(len(labelled), 'row')} but {counted(values.size, 'weight')}. Give "
            "one for each row."
        )
    cells = pd.Series(values)
    return cells, parse_numbers(cells)[0]


def _refuse(faulty: NDArray, cells: pd.Series, locate: Callable[[int], str], advice: str) -> None:
    if faulty.any():
        at = int(faulty.argmax())
        name = "The row weight" if cells.name is None else f"The weight {quoted(cells.name)}"
        cell = "empty" if pd.isna(cells.iloc[at]) else quoted(cells.iloc[at])
        raise InputError(f"{name} is {cell} in {locate(at)}. {advice}")
