"""The choices for a recipe's slot ``represent``. Each learns one step from a scaled view."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fewshift.methods.boosting import FourierBoostClassifier, LandmarkBoostClassifier
from fewshift.methods.landmarks import LandmarkKernelFeatures
from fewshift.methods.metric_learning import ImbalancedMetricLearner
from fewshift.methods.prototypes import PrototypeEncoder
from fewshift.model.steps import (
    Affine,
    Beside,
    Fill,
    Foreign,
    Native,
    Softmax,
    Step,
    StepPath,
    follow,
)
from fewshift.training.kernels import (
    balanced_mass,
    discriminant,
    focused_kernel,
    kernel_ridge,
    mean_square_distance,
    neighbours,
    quadratic,
)
from fewshift.training.linear import additive
from fewshift.training.scaling import KERNEL_ROWS, affordable, as_numbers, numeric, principal
from fewshift.training.trees import boosted_trees, forest, plain_trees
from fewshift.training.view import Fitted, View, sample_rows

# --- The choices for a recipe's slot ``classify``. Each fits a view.


# The most weight that labelled target rows get in the learners for mixed tables, and
# in those that put the target first.
_TARGET_SHARE, _TARGET_FIRST = 0.2, 0.6
_MOST_QUADRATIC_AXES = 64


def _discriminant(view: View) -> Fitted:
    view = principal(numeric(view), 512)
    rows = view.labelled
    shrinkage = float(np.clip(2 * len(view.levels) / len(rows), 0.02, 0.9))
    mass = balanced_mass(rows.codes, view.training.n_classes, rows.weights)
    return view.fitted((discriminant(rows.values, mass, shrinkage), Softmax(0.5)))


def _quadratic(view: View) -> Fitted:
    view = principal(numeric(view), _MOST_QUADRATIC_AXES)
    return view.fitted(quadratic(view.labelled, view.training.n_classes))


def _on_kernel_rows(view: View, learner: Callable[..., StepPath], **settings: float) -> Fitted:
    view = numeric(view, KERNEL_ROWS).once(principal, 256)
    return view.fitted(learner(view.labelled, view.training.n_classes, **settings))


def _target_kernel(view: View) -> Fitted:
    """Fit the target's labels alone, in case the rule changed; the source's if it has none."""
    view = numeric(view, KERNEL_ROWS).once(principal, 256)
    known = np.flatnonzero(view.target.codes >= 0)
    rows = view.target.take(known) if len(known) else view.labelled
    return view.fitted(kernel_ridge(rows, view.training.n_classes, 0.7, 0.5))


def _booster(view: View, kind: type) -> Fitted:
    view = numeric(view)
    rows, seed = view.labelled, view.training.seed
    model = kind(class_weight="balanced", n_jobs=1, random_state=seed)
    return view.fitted((Native(model.fit(rows.values, rows.codes, rows.weights), "predict_proba"),))


CLASSIFIERS: dict[str, Callable[[View], Fitted]] = {
    "logistic": partial(additive, curved=False, penalty=10.0, balanced=True),
    "linear": partial(additive, curved=False, penalty=60.0, target_share=_TARGET_SHARE),
    "additive": partial(additive, curved=True, penalty=20.0, target_share=_TARGET_SHARE),
    "target-linear": partial(additive, curved=False, penalty=100.0, target_share=_TARGET_FIRST),
    "target-forest": partial(forest, target_share=_TARGET_FIRST),
    "lda": _discriminant,
    "qda": _quadratic,
    "lightgbm": plain_trees,
    "trees": partial(boosted_trees, target_share=_TARGET_SHARE),
    "target-trees": partial(boosted_trees, target_share=0.9),
    "forest": partial(forest, target_share=_TARGET_SHARE),
    "kernel": partial(_on_kernel_rows, learner=kernel_ridge, gamma=1.0, noise=0.5),
    "narrow-kernel": partial(_on_kernel_rows, learner=kernel_ridge, gamma=4.0, noise=0.3),
    "focused-kernel": partial(_on_kernel_rows, learner=focused_kernel, noise=0.3),
    "target-kernel": _target_kernel,
    "neighbours": partial(_on_kernel_rows, learner=neighbours, count=5),
    "fourier-boost": partial(_booster, kind=FourierBoostClassifier),
    "landmark-boost": partial(_booster, kind=LandmarkBoostClassifier),
}


def own_classifier(view: View, estimator: Any) -> Fitted:
    """Fit a user's classifier. Categories become numbers, and gaps the mean if it takes none."""
    view = as_numbers(view)
    view = view if _takes_gaps(estimator) else _filled(view)
    model = clone(estimator)
    parameters = model.get_params()
    unseeded = [k for k, v in parameters.items() if k.endswith("random_state") and v is None]
    model.set_params(**dict.fromkeys(unseeded, view.training.seed))
    rows = view.labelled
    weighted = np.ptp(rows.weights) > 0 and has_fit_parameter(model, "sample_weight")
    model.fit(rows.values, rows.codes, **({"sample_weight": rows.weights} if weighted else {}))
    totals = np.bincount(rows.codes, rows.weights if weighted else None)
    balanced = any(k.endswith("class_weight") and v is not None for k, v in parameters.items())
    return view.fitted(
        (Foreign(model, np.ones(len(totals)) if balanced else totals / totals.sum()),)
    )


def _filled(view: View) -> View:
    rows = view.source.values
    if not isinstance(rows, np.ndarray):
        return view.then(Fill(np.zeros(rows.shape[1], np.float32)))
    known = ~np.isnan(rows)
    means = np.where(known, rows, 0).sum(axis=0, dtype=float) / np.maximum(known.sum(axis=0), 1)
    return view.then(Fill(means.astype(np.float32)))


def _takes_gaps(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.allow_nan


# --- The choices for a recipe's slot ``represent``. Each learns one step from a scaled view.


_MOST_AXES = 128
_MOST_POOL_CELLS = 10_000_000


def _metric(view: View) -> Any:
    rows = view.labelled
    learner = ImbalancedMetricLearner(max_iter=10, random_state=view.training.seed)
    return learner.fit(rows.values, rows.codes)


def _map(view: View) -> Any:
    """The map learns from every row, the pool's too; transfer labels prune its units."""
    rows, transfer = np.vstack([view.source.values, view.target.values]), None
    seed, pool = view.training.seed, view.training.pool
    if pool is not None:
        codes = np.full(pool.values.shape[0], -1) if pool.transfer is None else pool.transfer
        some = sample_rows(np.zeros_like(codes), _MOST_POOL_CELLS // pool.values.shape[1], seed)
        if np.any(codes[some] >= 0):
            transfer = np.r_[np.full(len(rows), np.nan), np.where(codes < 0, np.nan, codes)[some]]
        rows = np.vstack([rows, follow(view.source_path, pool.values[some])])
    side = int(np.clip(np.sqrt(len(rows) / 12), 2, 10))
    encoder = PrototypeEncoder(shape=(side, side), n_epochs=8, random_state=seed)
    return encoder.fit(rows, transfer_labels=transfer)


def _landmarks(view: View) -> Any:
    rows = view.labelled
    return LandmarkKernelFeatures(random_state=view.training.seed).fit(rows.values, rows.codes)


def _fourier(view: View) -> Any:
    rows, rounds = view.labelled, max(8, 24 // (view.training.n_classes - 1))
    booster = FourierBoostClassifier(
        rounds, class_weight="balanced", n_jobs=1, random_state=view.training.seed
    )
    return booster.fit(rows.values, rows.codes, rows.weights)


REPRESENTATIONS: dict[str, Callable[[View], Any]] = {
    "iml": _metric,
    "map": _map,
    "landmarks": _landmarks,
    "fourier": _fourier,
}


def representable(view: View, most: int) -> View:
    """Return the scaled rows that a representation is learned from and applied to."""
    return numeric(view, most).once(principal, _MOST_AXES)


def learn_representation(view: View, kind: str, most: int) -> Step:
    """Learn a metric, which replaces the columns, or a code, which stands beside them.

    A code is scaled to vary as much in all as the columns do.
    """
    view = representable(view, most)
    learned = Native(REPRESENTATIONS[kind](affordable(view, 20_000)), "transform")
    sample = view.source.values[:: 1 + len(view.source) // 300]
    code = learned(sample)
    gain = np.sqrt(mean_square_distance(sample) / mean_square_distance(code))
    evened = learned, Affine(code.mean(axis=0), np.full(code.shape[1], gain))
    return Beside((evened,) if kind == "iml" else ((), evened))
