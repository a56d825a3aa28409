"""LightGBM's trees give LightGBM's answers, where LightGBM is absent too."""

import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
from scipy import sparse

from fewshift.model.trees import Trees


def table(seed, gaps):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(900, 6)) * (rng.random((900, 6)) < 0.8)
    X[:, 2], X[:, 4] = rng.integers(0, 90, 900), rng.integers(0, 5, 900)
    signal = X[:, 0] + np.sin(3 * X[:, 1]) + (X[:, 2] % 3 == 0) + (X[:, 4] == 1)
    X[:, gaps] = np.where(rng.random((900, len(gaps))) < 0.2, np.nan, X[:, gaps])
    return X, signal


def booster(n_classes, **options):
    X, signal = table(0, [0, 2])
    y = np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))
    goal = {"objective": "multiclass", "num_class": n_classes}
    options |= goal if n_classes > 2 else {"objective": "binary"}
    options |= {"verbose": -1, "num_threads": 1, "min_data_per_group": 3, "cat_smooth": 1}
    return lightgbm.train(options, lightgbm.Dataset(X, y, categorical_feature=[2, 4]), 15)


@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_matrix])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"min_gain_to_split": 25}, {"min_data_in_leaf": 900}])
def test_the_answers_are_lightgbms(form, n_classes, options):
    fitted = booster(n_classes, **options)
    rows = table(1, [0, 1, 2, 3, 4])[0]
    rows[:6, 2] = -1, -0.5, 95, 96, 1e6, 2.5
    rows[6:8, 0] = np.inf, -np.inf
    expected = fitted.predict(form(rows), num_threads=1)
    if n_classes == 2:
        expected = np.column_stack([1 - expected, expected])
    np.testing.assert_allclose(Trees(fitted.model_to_string())(form(rows)), expected, atol=1e-12)


@pytest.mark.slow
def test_a_model_answers_without_lightgbm():
    script = """
import pickle, sys
sys.modules["lightgbm"] = None
import fewshift.pyfunc
trees, rows = pickle.load(sys.stdin.buffer)
print(trees(rows).shape)
"""
    given = pickle.dumps((Trees(booster(2).model_to_string()), np.zeros((3, 6))))
    assert subprocess.check_output([sys.executable, "-c", script], input=given).strip() == b"(3, 2)"
