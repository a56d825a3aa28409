"""Boosting over random Fourier features. Numba is imported when a model is fitted, not before."""

from fewshift.boosting._classifiers import FourierBoostClassifier, LandmarkBoostClassifier
from fewshift.boosting._rows import (
    TrainingRows,
    require_kernel_arguments,
    rows_to_score,
    training_rows,
)
from fewshift.boosting._scaling import column_scales, squash
from fewshift.boosting._waves import cosines, draw_frequencies, learned_features

__all__ = [
    "FourierBoostClassifier",
    "LandmarkBoostClassifier",
    "TrainingRows",
    "column_scales",
    "cosines",
    "draw_frequencies",
    "learned_features",
    "require_kernel_arguments",
    "rows_to_score",
    "squash",
    "training_rows",
]
