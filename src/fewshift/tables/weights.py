"""Reading the kinds of weight that rows can have."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import counted, listed

# --- The column by which a sample of a larger table says how many rows each of its own stands for.


STANDS_FOR = "fewshift_weight"


def sampling_weights(frame: pd.DataFrame) -> NDArray | None:
    """Return how many rows each row stands for, or None if the frame is not a sample."""
    return frame[STANDS_FOR].fillna(1).to_numpy(float) if STANDS_FOR in frame.columns else None


def representative(weights: NDArray | None, rows: int) -> NDArray:
    """Return positions that are a simple random sample of the whole table, for unweighted counts.

    >>> representative(np.array([1e-9, 20, 20]), 3).tolist(), representative(None, 2).tolist()
    ([1, 2], [0, 1])
    """
    if weights is None or not rows:
        return np.arange(rows)
    return np.flatnonzero(np.random.default_rng(0).random(rows) * weights.max() < weights)


# --- Reading the kinds of weight that rows can have.


def row_weights(given: Any, codes: NDArray, side: str) -> NDArray | None:
    """Read the user's weights. Every labelled row needs one; 0 leaves the row out."""
    if given is None:
        return None
    cells, weights = _numbers(given, codes, f"The {side}", "row weights")
    if (wrong := ~((weights >= 0) & np.isfinite(weights)) & (codes >= 0)).any():
        raise InputError(
            f"The {side} has the row weight {listed(cells[wrong], 1)} in row {wrong.argmax() + 1}. "
            "Give every labelled row a number of 0 or more."
        )
    if side == "source" and not weights[codes >= 0].any():
        raise InputError("Every row weight of the source is zero. Give some rows a weight above 0.")
    return np.where(codes >= 0, weights, 1.0)


def with_sampling(
    weights: NDArray | None, stands_for: Any, codes: NDArray
) -> tuple[NDArray | None, NDArray | None]:
    """Return the row weights times a sample's own, and those alone.

    They have a mean of 1 in each table's labelled rows: a label is as much evidence in a table that
    was sampled as in one that was not.
    """
    if (
        stands_for is None
        or np.ptp(shares := np.nan_to_num(np.array(stands_for, float), nan=1)) == 0
    ):
        return weights, None
    shares /= shares[codes >= 0].mean() if np.any(codes >= 0) else 1
    return np.where(codes >= 0, shares, 1) * (1 if weights is None else weights), shares


def selection_weights(given: Any, codes: NDArray) -> NDArray | None:
    """Read the weights of suggested rows. A row without one counts as an average one."""
    cells, weights = _numbers(given, codes, "The target", "selection weights")
    wrong = cells.notna().to_numpy() & ~((weights > 0) & np.isfinite(weights)) & (codes >= 0)
    if wrong.any():
        raise InputError(
            f"The target has the selection weight {listed(cells[wrong], 1)}. Weights are numbers "
            "above 0, as `fewshift suggest` writes them."
        )
    known = ~np.isnan(weights) & (codes >= 0)
    return np.where(known, weights / weights[known].mean(), 1.0) if known.any() else None


def _numbers(given: Any, codes: NDArray, table: str, what: str) -> tuple[pd.Series, NDArray]:
    values = np.asarray(given)
    if values.shape != codes.shape:
        raise InputError(
            f"{table} has {counted(len(codes), 'row')} but {values.size} {what}. Give one for each row."
        )
    cells = pd.Series(values)
    return cells, pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
