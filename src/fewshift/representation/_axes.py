"""Principal axes of dense or sparse rows."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from fewshift.representation._input import Matrix

# Halko, Martinsson and Tropp (2011) advise about this many for a spectrum that falls slowly.
_SPARE_AXES, _POWER_STEPS = 20, 5
# An axis with less of the first one's variance is the rounding of single precision.
_ROUNDING = 1e-10


def principal_axes(
    X: Matrix,
    mean: NDArray,
    count: int,
    rng: np.random.RandomState | np.random.Generator,
    *,
    scale: NDArray | None = None,
    steps: int = _POWER_STEPS,
) -> tuple[NDArray, NDArray]:
    """Return about what `exact_axes` gives for ``(X − mean) / scale``, in time linear in its size.

    Randomised subspace iteration first narrows the columns. Sparse rows are centred inside the
    products and so stay sparse, which scikit-learn's randomised SVD cannot do.
    """
    if not sparse.issparse(X):
        X, mean = X - mean.astype(X.dtype), np.zeros_like(mean)
    inverse = 1 if scale is None else 1 / scale[:, None]

    def project(basis: NDArray) -> NDArray:
        basis = np.ascontiguousarray(basis * inverse, dtype=X.dtype)
        scores = X @ basis
        scores -= mean @ basis
        return scores

    width = min(count + _SPARE_AXES, *X.shape)
    basis = rng.standard_normal((X.shape[1], width))
    for _ in range(1 if width == min(X.shape) else steps):
        scores = project(basis)
        basis = np.linalg.qr((X.T @ scores - np.outer(mean, scores.sum(axis=0))) * inverse)[0]
    axes, singular = exact_axes(project(basis).astype(np.float64, copy=False), count, _ROUNDING)
    return signed(axes @ basis.T), singular


def exact_axes(
    centred: NDArray, count: int | None = None, least: float | None = None
) -> tuple[NDArray, NDArray]:
    """Return the leading axes (rank, features) and singular values, by the smaller Gram matrix.

    Axes with under ``least`` of the first one's variance are left out, so there may be none.
    """
    n, d = centred.shape
    gram = centred.T @ centred if d <= n else centred @ centred.T
    values, vectors = leading_eigenpairs(gram, count)
    real = values > max(values[0], 0) * (least or min(n, d) * 10 * np.finfo(float).eps)
    singular, vectors = np.sqrt(values[real]), vectors[real]
    return signed(vectors if d <= n else vectors @ centred / singular[:, None]), singular


def leading_eigenpairs(symmetric: NDArray, count: int | None) -> tuple[NDArray, NDArray]:
    """Return eigenvalues from the largest down, and their vectors as rows."""
    size = len(symmetric)
    if count is not None and 4 * count < size:
        values, vectors = linalg.eigh(symmetric, subset_by_index=(size - count, size - 1))
        # LAPACK's partial solver can come back short when many eigenvalues are equal.
        if len(values) == count:
            return values[::-1], vectors.T[::-1]
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1][:count], vectors.T[::-1][:count]


def signed(axes: NDArray) -> NDArray:
    """Return the axes with their largest entry positive, whichever sign LAPACK chose."""
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.ascontiguousarray(axes * np.where(largest < 0, -1, 1))
