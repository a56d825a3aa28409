"""The column by which a sample of a larger table says how many rows each of its own stands for."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
