import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer


@pytest.fixture
def halves():
    """Makes two random halves of the breast-cancer table: source, labels, target, labels."""
    X, y = load_breast_cancer(return_X_y=True)

    def split(seed=0):
        old, new = np.array_split(np.random.default_rng(seed).permutation(len(X)), 2)
        return X[old], y[old], X[new], y[new]

    return split


@pytest.fixture
def correlated():
    """Makes rows whose columns share three hidden factors."""

    def rows(n, d, seed=0):
        loadings = np.random.default_rng(d).normal(size=(3, d))
        loadings /= np.linalg.norm(loadings, axis=0)
        rng = np.random.default_rng(seed)
        return rng.normal(size=(n, 3)) @ loadings + 0.4 * rng.normal(size=(n, d))

    return rows
