"""LightGBM as the baseline, and in the forms that the blend uses."""

from typing import Any

import numpy as np

from fewshift.selection._dataset import stack
from fewshift.selection._steps import Trees
from fewshift.selection._training import Fitted, Training, balanced_weights


def fit_baseline(training: Training) -> Fitted:
    """LightGBM's defaults with balanced class weights, on every feature and every label."""
    from lightgbm import Dataset, train

    labelled = np.flatnonzero(training.target_codes >= 0)
    values = stack([training.source, training.target[labelled]])
    codes = np.concatenate([training.source_codes, training.target_codes[labelled]])
    options: dict[str, Any] = {"objective": "binary"}
    if training.n_classes > 2:
        options = {"objective": "multiclass", "num_class": training.n_classes}
    options |= {"num_threads": 1, "verbose": -1, "force_col_wise": True, "seed": training.seed}
    booster = train(options, Dataset(values, codes, weight=balanced_weights(codes)), 100)
    return Fitted((Trees(booster.model_to_string()),))
