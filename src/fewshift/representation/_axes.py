"""Leading principal axes of dense or sparse rows."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.representation._input import Rows

_SPARE_AXES = 20
_POWER_STEPS = 5


def principal_axes(
    X: Rows, mean: NDArray, scale: NDArray, count: int, rng: np.random.RandomState
) -> tuple[NDArray, NDArray]:
    """Right singular vectors (axes, features) and singular values of ``(X − mean) / scale``.

    Randomised subspace iteration (Halko, Martinsson and Tropp 2011), linear in the rows. Sparse
    rows are centred inside the products and so stay sparse, which scikit-learn's randomised SVD
    cannot do. Axes along which the rows do not vary are left out, so fewer than ``count`` may
    come back.
    """
    if not sparse.issparse(X):
        X, mean = X - mean.astype(X.dtype), np.zeros_like(mean)
    inverse = (1 / scale)[:, None]

    def project(basis: NDArray) -> NDArray:
        basis = np.ascontiguousarray(basis * inverse, dtype=X.dtype)
        scores = X @ basis
        scores -= mean @ basis
        return scores

    width = min(count + _SPARE_AXES, *X.shape)
    basis = rng.standard_normal((X.shape[1], width))
    for _ in range(1 if width == min(X.shape) else _POWER_STEPS):
        scores = project(basis)
        pulled = (X.T @ scores - np.outer(mean, scores.sum(axis=0))) * inverse
        basis = np.linalg.qr(pulled)[0]
    scores = project(basis).astype(np.float64, copy=False)
    energy, rotation = np.linalg.eigh(scores.T @ scores)
    kept = np.flatnonzero(energy > max(energy[-1], 0) * 1e-10)[::-1][:count]
    axes = (basis @ rotation[:, kept]).T
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return axes * signs[:, None], np.sqrt(energy[kept])
