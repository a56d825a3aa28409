"""Discriminant, kernel and neighbour classifiers on scaled rows. Classes count equally."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from fewshift.methods.matrices import squared_distances
from fewshift.model.steps import (
    LAPLACE_FLOOR,
    Kernel,
    Linear,
    Neighbours,
    Quadratic,
    Softmax,
    StepPath,
)
from fewshift.training.scaling import KERNEL_ROWS, numeric, principal
from fewshift.training.view import FitRows, Fitted, View, balanced_weights

# The principal axes that a wider table is reduced to, where the cost is their square or cube.
_LDA_AXES, _QDA_AXES, _KERNEL_AXES = 512, 64, 256


def one_hot(codes: NDArray, n_classes: int) -> NDArray:
    return (codes[:, None] == np.arange(n_classes)).astype(np.float32)


def mean_square_distance(rows: NDArray) -> float:
    """Return the mean squared distance between two of the rows."""
    return max(2 * float(rows.var(axis=0).sum()), 1e-6)


def discriminant(rows: NDArray, mass: NDArray, shrinkage: float) -> Linear:
    """Fit LDA, its covariance shrunk to a sphere. ``mass`` (n_rows, n_classes) weights the rows."""
    mass = mass.astype(np.float32)
    totals = mass.sum(axis=0)
    means = mass.T @ rows / np.maximum(totals, 1e-12)[:, None]
    scaled = (rows - means[mass.argmax(axis=1)]) * np.sqrt(mass.sum(axis=1))[:, None]
    covariance = (1 - shrinkage) * (scatter := (scaled.T @ scaled).astype(float) / totals.sum())
    covariance.flat[:: len(scatter) + 1] += shrinkage * np.trace(scatter) / len(scatter) + 1e-4
    weights = np.linalg.solve(covariance, means.T)
    bias = -0.5 * np.sum(means.T * weights, axis=0)
    return Linear(weights.astype(np.float32), bias.astype(np.float32))


def balanced_mass(codes: NDArray, n_classes: int, weights: NDArray | None = None) -> NDArray:
    """Return each row's weight in each class, so that the classes weigh the same and 1 in all."""
    return one_hot(codes, n_classes) * (balanced_weights(codes, weights) / len(codes))[:, None]


def overlap(rows: NDArray, codes: NDArray, n_classes: int, *, balanced: bool = False) -> float:
    """Return a linear discriminant's two-fold error rate, which tells how far the classes overlap."""
    half = np.empty(len(codes), bool)
    half[np.argsort(codes, kind="stable")] = np.arange(len(codes)) % 2
    if len(codes) < 4:
        return 0.5
    wrong = np.empty(len(codes))
    for fit in (half, ~half):
        linear = discriminant(rows[fit], balanced_mass(codes[fit], n_classes), 0.05)
        wrong[~fit] = linear(rows[~fit]).argmax(axis=1) != codes[~fit]
    return float(np.average(wrong, weights=balanced_weights(codes) if balanced else None))


def lda(view: View) -> Fitted:
    """Fit a linear discriminant, shrunk the more the fewer rows it has for its columns."""
    view = principal(numeric(view), _LDA_AXES)
    rows = view.labelled
    shrinkage = float(np.clip(2 * len(view.levels) / len(rows), 0.02, 0.9))
    mass = balanced_mass(rows.codes, view.given.n_classes, rows.weights)
    return view.fitted((discriminant(rows.values, mass, shrinkage), Softmax(0.5)))


def qda(view: View) -> Fitted:
    """Fit heavy-tailed QDA. A small class borrows its shape from the others (Friedman 1989)."""
    view = principal(numeric(view), _QDA_AXES)
    rows = view.labelled
    width = len(view.levels)
    members = [rows.take(np.flatnonzero(rows.codes == c)) for c in range(view.given.n_classes)]
    means = np.array([np.average(m.values, axis=0, weights=m.weights) for m in members], float)
    shapes = [np.atleast_2d(np.cov(m.values.T, aweights=m.weights, bias=True)) for m in members]
    pooled = np.mean(shapes, axis=0)
    sphere = ((0.01 + 0.3 * width / len(rows)) * np.trace(pooled) / width + 1e-4) * np.eye(width)
    whiteners = []
    for member, shape in zip(members, shapes, strict=True):
        borrowed = 0.5 * width / (width + len(member))
        root = np.linalg.cholesky((1 - borrowed) * shape + borrowed * pooled + sphere)
        whiteners.append(np.linalg.inv(root).T)
    bias = np.array([np.log(np.diag(whitener)).sum() for whitener in whiteners])
    return view.fitted((Quadratic(means, np.array(whiteners), bias, 8.0), Softmax(0.5)))


def kernel_ridge(view: View, gamma: float, noise: float, *, target_only: bool = False) -> Fitted:
    """Fit Gaussian kernel ridge; ``gamma`` is relative to the mean squared distance.

    ``target_only`` fits the target's labels alone if it has any, in case the rule changed.
    """
    view = _for_kernels(view)
    known = np.flatnonzero(view.target.codes >= 0)
    rows = view.target.take(known) if target_only and len(known) else view.labelled
    kernel = Kernel(rows.values, gamma / mean_square_distance(rows.values))
    return view.fitted(_ridge_steps(kernel, rows, view.given.n_classes, noise))


def focused_kernel(view: View, noise: float) -> Fitted:
    """Fit Laplace kernel ridge, and again after stretching the directions in which it changes most.

    One round of a recursive feature machine (Radhakrishnan et al. 2022).
    """
    view = _for_kernels(view)
    given, n_classes = view.labelled, view.given.n_classes
    rows, codes = given.values, given.codes
    first = Kernel(rows, mean_square_distance(rows) ** -0.5, pointed=True)
    distances = np.sqrt(squared_distances(rows, rows) + LAPLACE_FLOOR / first.gamma**2)
    gram = np.exp(-first.gamma * distances)
    coefficients = _coefficients(gram, given, n_classes, noise)
    gram /= distances
    np.fill_diagonal(gram, 0)
    some = slice(None, None, 1 + len(rows) * (n_classes - 1) // 3000)
    weights = np.sqrt(balanced_weights(codes), dtype=np.float32)[some, None]
    outer = np.zeros((rows.shape[1],) * 2)
    for column in coefficients.T[: 1 if n_classes == 2 else None]:
        slopes = gram[some] @ (rows * column[:, None]) - (gram[some] @ column)[:, None] * rows[some]
        outer += (slopes * weights).T @ (slopes * weights)
    sizes, axes = np.linalg.eigh(outer / (np.trace(outer) + 1e-30))
    stretch = Linear((axes * np.sqrt(sizes.clip(0) + 1e-6)).astype(np.float32), 0 * rows[0])
    rows = stretch(rows)
    kernel = Kernel(rows, mean_square_distance(rows) ** -0.5, pointed=True)
    return view.fitted((stretch, *_ridge_steps(kernel, given, n_classes, noise)))


def neighbours(view: View, count: int) -> Fitted:
    """Fit a vote of the nearest rows, in which rare classes count for more."""
    view = _for_kernels(view)
    rows = view.labelled
    weights = np.sqrt(balanced_weights(rows.codes, rows.weights))[:, None]
    votes = (one_hot(rows.codes, view.given.n_classes) * weights).astype(np.float32)
    return view.fitted((Neighbours(rows.values.astype(np.float32), votes, min(count, len(rows))),))


def _for_kernels(view: View) -> View:
    return numeric(view, KERNEL_ROWS).once(principal, _KERNEL_AXES)


def _coefficients(gram: NDArray, given: FitRows, n_classes: int, noise: float) -> NDArray:
    """Solve kernel ridge. Adding 1 to the kernel gives it an intercept, the coefficients' sum."""
    wanted, gram = one_hot(given.codes, n_classes) - np.float32(1 / n_classes), gram + 1
    gram.flat[:: len(gram) + 1] += noise / balanced_weights(given.codes, given.weights) + 0.002
    factor = linalg.cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, wanted, check_finite=False)


def _ridge_steps(kernel: Kernel, given: FitRows, n_classes: int, noise: float) -> StepPath:
    """Return the steps of kernel ridge on the kernel's anchors, which have the ``given`` labels."""
    coefficients = _coefficients(kernel(kernel.anchors), given, n_classes, noise)
    sharpness = 3 + 2 * float(np.log(n_classes / 2))
    return kernel, Linear(coefficients, coefficients.sum(axis=0)), Softmax(sharpness)
