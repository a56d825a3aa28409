"""Estimating the classes of unlabelled rows from their columns' distributions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

_ROUNDS = 8


@dataclass(frozen=True)
class MixEstimate:
    """Class shares and their standard errors, of shape (n_classes,).

    ``explained`` is the part of the typical column's change that the new shares account for.
    """

    shares: NDArray
    errors: NDArray
    explained: float


def estimate_mix(
    classes: NDArray, prior: NDArray, n: float, target: NDArray, codes: NDArray
) -> MixEstimate:
    """Find the blend of the classes that looks most like the target, column by column.

    ``classes`` (n_classes, n_bins, d) are histograms of ``n`` labelled rows, whose shares are
    ``prior``. ``target`` (n_bins, d) is the histogram of the binned rows ``codes``. The fit is least
    squares on the distribution functions, reweighted so that a column that no blend explains (it has
    moved, or is broken) loses its say.
    """
    k, _, d = classes.shape
    curves, wanted = classes.cumsum(axis=1), target.cumsum(axis=0)
    before = np.tensordot(prior, curves, 1)
    curves, wanted = curves - before, wanted - before
    grams = np.einsum("abj,cbj->jac", curves, curves, optimize=True)
    moments = np.einsum("abj,bj->ja", curves, wanted)
    change = (wanted**2).sum(axis=0)
    pooled = (before + wanted / 2).clip(0, 1)
    noise = (pooled * (1 - pooled)).sum(axis=0) * (1 / n + 1 / len(codes)) + 1e-9
    shares, misfit, trust = prior, change, np.ones(d)
    for _ in range(_ROUNDS):
        trust = 1 / (noise * (1 + misfit / (3 * noise)) ** 2)
        gram = np.tensordot(trust, grams, 1)
        shares = _on_simplex(gram, trust @ moments, prior)
        misfit = np.maximum(change - 2 * moments @ shares + grams @ shares @ shares, 0)
    # The estimate is a mean over rows, so the spread of one row's pull on it gives its error.
    pulls = (curves * trust)[:, ::-1].cumsum(axis=1)[:, ::-1]
    by_row = np.stack([pull[codes, np.arange(d)].sum(axis=1) for pull in pulls], axis=1)
    centre = np.eye(k) - 1 / k
    inverse = np.linalg.pinv(centre @ gram @ centre, rcond=1e-8, hermitian=True)
    errors = (by_row @ inverse).std(axis=0) * np.sqrt(1 / n + 1 / len(codes))
    left, whole = np.log1p(misfit / noise).sum(), np.log1p(change / noise).sum()
    return MixEstimate(shares, errors, float(1 - left / whole) if whole > 0 else 0.0)


def _on_simplex(gram: NDArray, moment: NDArray, prior: NDArray) -> NDArray:
    """Minimise sᵀGs − 2mᵀs over shares s; where the data do not decide, stay at the prior."""
    k = len(prior)
    scale = np.trace(gram) / k
    if not scale > 1e-9:
        return prior
    ridge, total = 1e-6, 1e4
    root = np.linalg.cholesky(gram / scale + ridge * np.eye(k) + total)
    right = np.linalg.solve(root, moment / scale + ridge * prior + total)
    shares = nnls(root.T, right, maxiter=100 * k)[0]
    return shares / shares.sum()
