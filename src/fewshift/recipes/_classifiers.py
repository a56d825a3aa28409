"""The choices for a recipe's slot ``classify``. Each fits a view."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fewshift.boosting import FourierBoostClassifier, LandmarkBoostClassifier
from fewshift.model.steps import Fill, Foreign, Native, Path, Softmax
from fewshift.recipes import _learners as learners
from fewshift.recipes._additive import additive
from fewshift.recipes._categories import as_numbers
from fewshift.recipes._forest import forest
from fewshift.recipes._scaling import KERNEL_ROWS, numeric, principal
from fewshift.recipes._training import Fitted
from fewshift.recipes._trees import boosted_trees, plain_trees
from fewshift.recipes._view import View

# The most weight that labelled target rows get in the learners for mixed tables, and
# in those that put the target first.
_TARGET_SHARE, _TARGET_FIRST = 0.2, 0.6
_MOST_QUADRATIC_AXES = 64


def _discriminant(view: View) -> Fitted:
    view = principal(numeric(view), 512)
    rows = view.labelled
    shrinkage = float(np.clip(2 * len(view.levels) / len(rows), 0.02, 0.9))
    mass = learners.balanced_mass(rows.codes, view.training.n_classes, rows.weights)
    return view.fitted((learners.discriminant(rows.values, mass, shrinkage), Softmax(0.5)))


def _quadratic(view: View) -> Fitted:
    view = principal(numeric(view), _MOST_QUADRATIC_AXES)
    return view.fitted(learners.quadratic(view.labelled, view.training.n_classes))


def _on_kernel_rows(view: View, learner: Callable[..., Path], **settings: float) -> Fitted:
    view = numeric(view, KERNEL_ROWS).once(principal, 256)
    return view.fitted(learner(view.labelled, view.training.n_classes, **settings))


def _target_kernel(view: View) -> Fitted:
    """Fit the target's labels alone, in case the rule changed; the source's if it has none."""
    view = numeric(view, KERNEL_ROWS).once(principal, 256)
    known = np.flatnonzero(view.target.codes >= 0)
    rows = view.target.take(known) if len(known) else view.labelled
    return view.fitted(learners.kernel_ridge(rows, view.training.n_classes, 0.7, 0.5))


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
    "kernel": partial(_on_kernel_rows, learner=learners.kernel_ridge, gamma=1.0, noise=0.5),
    "narrow-kernel": partial(_on_kernel_rows, learner=learners.kernel_ridge, gamma=4.0, noise=0.3),
    "focused-kernel": partial(_on_kernel_rows, learner=learners.focused_kernel, noise=0.3),
    "target-kernel": _target_kernel,
    "neighbours": partial(_on_kernel_rows, learner=learners.neighbours, count=5),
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
