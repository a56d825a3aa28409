"""Noticing a target that has bypassed the earlier steps of a scikit-learn pipeline."""

import warnings

import numpy as np
from sklearn import get_config

from fewshift.model.steps import Matrix, dense
from fewshift.shift import sample_values

# Enough to tell a scaled column from a raw one, whose range differs by more than this factor.
_ROWS, _CELLS, _OTHER_SCALE = 2000, 200_000, 5
_ROUNDING = 1e-3


def warn_if_unprocessed(source: Matrix, target: Matrix, *, same_type: bool) -> None:
    """Warn if a column is on another scale in the target, and the source looks transformed.

    It does if only one of the two is still a data frame, or if the column is a scaler's output.
    """
    ours, theirs = (np.ma.masked_invalid(sample_values(t, _ROWS, _CELLS)) for t in (source, target))
    low, high, middle = ours.min(axis=0), ours.max(axis=0), np.ma.median(theirs, axis=0)
    ratio = theirs.ptp(axis=0) / (high - low)
    apart = (middle < low) | (middle > high) | (abs(np.ma.log(ratio)) > np.log(_OTHER_SCALE))
    columns = np.flatnonzero(np.ma.filled(apart & (ratio > 0), fill_value=False))
    if not len(columns):
        return
    cells = np.ma.masked_invalid(dense(source[:, columns[:1]]).astype(float))
    marks = (cells.mean(), cells.std()), (cells.min(), cells.max())
    scaled = any(np.allclose(mark, (0, 1), atol=_ROUNDING) for mark in marks)
    if not same_type or (scaled and not get_config()["enable_metadata_routing"]):
        warnings.warn(
            "X seems to have been scaled, and X_target not. A Pipeline passes X_target through its "
            "earlier steps only with transform_input=['X_target'], under "
            "sklearn.set_config(enable_metadata_routing=True).",
            stacklevel=3,
        )
