"""The choices for a recipe's slots ``classify`` and ``represent``, as two tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fewshift.methods.boosting import (
    FourierBoostClassifier,
    LandmarkBoostClassifier,
    LandmarkKernelFeatures,
)
from fewshift.methods.metric_learning import ImbalancedMetricLearner
from fewshift.methods.som import PrototypeEncoder
from fewshift.model.steps import Affine, Beside, Fill, Foreign, Native, Step, follow
from fewshift.training.kernels import (
    focused_kernel,
    kernel_ridge,
    lda,
    mean_square_distance,
    neighbours,
    qda,
)
from fewshift.training.linear import additive
from fewshift.training.scaling import affordable, as_numbers, numeric, principal
from fewshift.training.self_training import self_trained_discriminant, self_trained_kernel
from fewshift.training.trees import boosted_trees, forest, plain_trees
from fewshift.training.view import Fitted, View, stratified_rows
from fewshift.training.words import words

# The most weight that labelled target rows get in the learners for mixed tables, and in those that
# put the target first.
_TARGET_SHARE, _TARGET_FIRST = 0.2, 0.6
# The principal axes and the rows that a representation is learned from, and the pool's cells.
_REPRESENTED_AXES, _REPRESENTATION_ROWS, _POOL_CELLS = 128, 20_000, 10_000_000

FitView = Callable[[View], Fitted]


@dataclass(frozen=True)
class Learner:
    """A classifier, and all that a plan must know of it.

    ``self_train`` guesses the target's labels inside the learner's own algebra; one without it is
    refitted on its guesses. One that can only self-train names the learner ``without_target``.
    """

    fit: FitView
    self_train: FitView | None = None
    without_target: str | None = None
    # It reads every row and the words of text, so it takes no slot and has recipes of its own.
    reads_text: bool = False
    # It shares scaled rows with other learners, and so is fitted in one unit with them.
    shares_work: bool = True
    # It reads no unlabelled row, so without target labels one fit serves every way of rescaling.
    reads_labels_only: bool = False
    # It learns from the target's labels however few they are.
    takes_few_labels: bool = False
    # It is cheap enough to be refitted for a learning curve.
    quick: bool = False


def own_learner(estimator: Any) -> Learner:
    """Return the entry of a user's scikit-learn classifier."""
    return Learner(partial(_own_classifier, estimator=estimator), takes_few_labels=True)


def representable(view: View, most: int) -> View:
    """Return the scaled rows that a representation is learned from and applied to."""
    return numeric(view, most).once(principal, _REPRESENTED_AXES)


def learn_representation(view: View, kind: str, most: int) -> Step:
    """Learn a metric, which replaces the columns, or a code, which stands beside them.

    A code is scaled to vary as much in all as the columns do.
    """
    view = representable(view, most)
    learned = Native(REPRESENTATIONS[kind](affordable(view, _REPRESENTATION_ROWS)), "transform")
    sample = view.source.values[:: 1 + len(view.source) // 300]
    code = learned(sample)
    gain = np.sqrt(mean_square_distance(sample) / mean_square_distance(code))
    evened = learned, Affine(code.mean(axis=0), np.full(code.shape[1], gain))
    return Beside((evened,) if kind == "iml" else ((), evened))


def _booster(view: View, kind: type) -> Fitted:
    view = numeric(view)
    rows, seed = view.labelled, view.given.seed
    model = kind(class_weight="balanced", n_jobs=1, random_state=seed)
    return view.fitted((Native(model.fit(rows.values, rows.codes, rows.weights), "predict_proba"),))


def _own_classifier(view: View, estimator: Any) -> Fitted:
    """Fit a user's classifier. Categories become numbers, and gaps the mean if it takes none."""
    view = as_numbers(view)
    if not (hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.allow_nan):
        view = _filled(view)
    model = clone(estimator)
    parameters = model.get_params()
    unseeded = [k for k, v in parameters.items() if k.endswith("random_state") and v is None]
    model.set_params(**dict.fromkeys(unseeded, view.given.seed))
    rows = view.labelled
    weighted = np.ptp(rows.weights) > 0 and has_fit_parameter(model, "sample_weight")
    model.fit(rows.values, rows.codes, **({"sample_weight": rows.weights} if weighted else {}))
    totals = np.bincount(rows.codes, rows.weights if weighted else None)
    balanced = any(k.endswith("class_weight") and v is not None for k, v in parameters.items())
    return view.fitted(
        (Foreign(model, np.ones(len(totals)) if balanced else totals / totals.sum()),)
    )


def _filled(view: View) -> View:
    """Fill each gap with the source's mean, or in a sparse table with 0."""
    rows = view.source.values
    if not isinstance(rows, np.ndarray):
        return view.then(Fill(np.zeros(rows.shape[1], np.float32)))
    known = ~np.isnan(rows)
    means = np.where(known, rows, 0).sum(axis=0, dtype=float) / np.maximum(known.sum(axis=0), 1)
    return view.then(Fill(means.astype(np.float32)))


def _metric(view: View) -> Any:
    rows = view.labelled
    learner = ImbalancedMetricLearner(max_iter=10, random_state=view.given.seed)
    return learner.fit(rows.values, rows.codes)


def _map(view: View) -> Any:
    """Fit a map to every row, the pool's too. Transfer labels prune its units."""
    rows, transfer = np.vstack([view.source.values, view.target.values]), None
    seed, pool = view.given.seed, view.given.pool
    if pool is not None:
        codes = np.full(pool.values.shape[0], -1) if pool.transfer is None else pool.transfer
        some = stratified_rows(np.zeros_like(codes), _POOL_CELLS // pool.values.shape[1], seed)
        if np.any(codes[some] >= 0):
            transfer = np.r_[np.full(len(rows), np.nan), np.where(codes < 0, np.nan, codes)[some]]
        rows = np.vstack([rows, follow(view.source_path, pool.values[some])])
    side = int(np.clip(np.sqrt(len(rows) / 12), 2, 10))
    encoder = PrototypeEncoder(shape=(side, side), n_epochs=8, random_state=seed)
    return encoder.fit(rows, transfer_labels=transfer)


def _landmarks(view: View) -> Any:
    rows = view.labelled
    return LandmarkKernelFeatures(random_state=view.given.seed).fit(rows.values, rows.codes)


def _fourier(view: View) -> Any:
    rows, rounds = view.labelled, max(8, 24 // (view.given.n_classes - 1))
    booster = FourierBoostClassifier(
        rounds, class_weight="balanced", n_jobs=1, random_state=view.given.seed
    )
    return booster.fit(rows.values, rows.codes, rows.weights)


_lines, _curves = partial(additive, curved=False), partial(additive, curved=True)
_wide_kernel = partial(kernel_ridge, gamma=1.0, noise=0.5)
_regression = partial(Learner, reads_labels_only=True, quick=True)
_ensemble = partial(_regression, shares_work=False)
_target_first = partial(Learner, takes_few_labels=True)

LEARNERS: dict[str, Learner] = {
    "logistic": _regression(partial(_lines, penalty=10.0, balanced=True)),
    "linear": _regression(partial(_lines, penalty=60.0, target_share=_TARGET_SHARE)),
    "additive": _regression(partial(_curves, penalty=20.0, target_share=_TARGET_SHARE)),
    "target-linear": _target_first(partial(_lines, penalty=100.0, target_share=_TARGET_FIRST)),
    "target-forest": _target_first(partial(forest, target_share=_TARGET_FIRST)),
    "lda": Learner(lda, self_trained_discriminant),
    "qda": Learner(qda),
    "lightgbm": Learner(plain_trees, shares_work=False),
    "trees": _ensemble(partial(boosted_trees, target_share=_TARGET_SHARE)),
    "target-trees": _target_first(partial(boosted_trees, target_share=0.9)),
    "forest": _ensemble(partial(forest, target_share=_TARGET_SHARE)),
    "kernel": Learner(_wide_kernel, partial(self_trained_kernel, smooth=False), quick=True),
    "narrow-kernel": Learner(partial(kernel_ridge, gamma=4.0, noise=0.3)),
    "focused-kernel": Learner(partial(focused_kernel, noise=0.3)),
    "target-kernel": _target_first(partial(kernel_ridge, gamma=0.7, noise=0.5, target_only=True)),
    "neighbours": Learner(partial(neighbours, count=5)),
    "fourier-boost": Learner(partial(_booster, kind=FourierBoostClassifier)),
    "landmark-boost": Learner(partial(_booster, kind=LandmarkBoostClassifier)),
    "graph": Learner(
        _wide_kernel, partial(self_trained_kernel, smooth=True), without_target="kernel"
    ),
    "words": Learner(
        partial(words, self_train=False), partial(words, self_train=True), reads_text=True
    ),
}
REPRESENTATIONS: dict[str, Callable[[View], Any]] = {
    "iml": _metric,
    "map": _map,
    "landmarks": _landmarks,
    "fourier": _fourier,
}
