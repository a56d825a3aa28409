"""Choosing the rows most worth labelling."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from fewshift.errors import InputError
from fewshift.model.model import Model
from fewshift.model.steps import Matrix, follow
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import feature_levels
from fewshift.training.scaling import compact, numeric, principal
from fewshift.training.view import FitRows, View

# Limits that keep the clustering to about a second, on any table.
_MOST_ROWS, _MOST_CLUSTERS, _AXES = 5000, 300, 32


@dataclass(frozen=True)
class Suggestions:
    """Positions of rows, and for each how many of the table's rows it stands for."""

    rows: NDArray
    weights: NDArray


def suggest_rows(model: Model, matrix: Matrix, count: int, seed: int = 0) -> Suggestions:
    """Split the encoded rows into ``count`` strata of like rows, and draw one row from each.

    The strata cover every kind of row, which random rows do not, and are finest where the model
    expects a rare class. A row's weight is the inverse of its chance to be drawn (Horvitz and
    Thompson, 1952), so weighted scores are unbiased however wrong the model is.
    """
    if count < 1:
        raise InputError(f"The count is {count}. Ask for at least one row.")
    total = matrix.shape[0]
    if count >= total:
        return Suggestions(np.arange(total), np.ones(total))
    rng = np.random.default_rng(seed)
    probabilities = model.predict_encoded(matrix).probabilities
    need = _need(probabilities)
    sample, stands_for = _sample(need, max(_MOST_ROWS, 2 * count), rng)
    mass = need[sample] * stands_for
    with one_blas_thread():
        space = _space(model, matrix[sample], probabilities[sample], seed)
        strata = _strata(space, mass, count, rng)
    drawn = np.array([rng.choice(rows, p=mass[rows] / mass[rows].sum()) for rows in strata])
    return Suggestions(sample[drawn], [mass[rows].sum() for rows in strata] / need[sample[drawn]])


def _need(probabilities: NDArray) -> NDArray:
    """Share out the labels so that each class, however rare, claims an equal part of them.

    With two classes, no row gets less than half of an even share, which bounds the weights.
    """
    return (probabilities / (probabilities.mean(axis=0) + 1e-12)).mean(axis=1)


def _sample(need: NDArray, size: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Draw about ``size`` rows in proportion to their need, and say how many each stands for."""
    if len(need) <= size:
        return np.arange(len(need)), np.ones(len(need))
    certain = np.zeros(len(need), bool)
    while True:
        chance = np.where(certain, 1, need * (size - certain.sum()) / need[~certain].sum())
        if chance.max() <= 1:
            break
        certain |= chance > 1
    # Systematic sampling in random order gives each row its chance, and a fixed size.
    order = rng.permutation(len(need))
    hits = np.diff(np.floor(chance[order].cumsum() + rng.random()), prepend=0) > 0
    rows = np.sort(order[hits])
    return rows, 1 / chance[rows]


def _space(model: Model, rows: Matrix, probabilities: NDArray, seed: int) -> NDArray:
    """Place rows by their own leading axes and by the model's answers, with an equal say."""
    sound = np.flatnonzero(model.relies_on)
    given = FitRows(rows[:, sound], np.zeros(rows.shape[0], int), np.ones(rows.shape[0]))
    view = View.alone(given, feature_levels(model.schema)[sound], seed)
    axes = follow(principal(compact(numeric(view), unit_rows=True), _AXES).path, given.values)
    parts = axes, np.sqrt(probabilities)
    return np.hstack([part / np.sqrt(part.var(axis=0).sum() + 1e-12) for part in parts])


def _strata(space: NDArray, mass: NDArray, count: int, rng: np.random.Generator) -> list[NDArray]:
    """Cluster the rows, and halve the heaviest clusters so that no draw carries much weight."""
    n_clusters = min(count - count // 4, _MOST_CLUSTERS)
    clusters = KMeans(n_clusters, n_init=1, random_state=rng.integers(2**31))
    with warnings.catch_warnings(), threadpool_limits(1, "openmp"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        found = clusters.fit_predict(space, sample_weight=mass)
    strata = [np.flatnonzero(found == cluster) for cluster in np.unique(found)]
    while len(strata) < count:
        members = strata.pop(int(np.argmax([mass[s].sum() * (len(s) > 1) for s in strata])))
        along = space[members, space[members].var(axis=0).argmax()]
        members = members[np.argsort(along, kind="stable")]
        running = mass[members].cumsum()
        cut = np.searchsorted(running, running[-1] / 2, "right").clip(1, len(members) - 1)
        strata += np.split(members, [cut])
    return strata
