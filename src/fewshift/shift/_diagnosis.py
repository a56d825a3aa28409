"""Saying which features are stable, moved or broken, and whether the class mix changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.columns import Column
from fewshift.errors import InputError
from fewshift.shift._class_mix import MixEstimator
from fewshift.shift._evidence import describe, states
from fewshift.shift._findings import ShiftDiagnosis
from fewshift.shift._ranking import transport_scores
from fewshift.shift._samples import Samples
from fewshift.shift._tables import Matrix, as_matrix

_LEAST_OVERALL = 0.2
_SAME_MIX = 0.05


def diagnose_shift(
    source: Any,
    target: Any,
    feature_names: Sequence[str],
    *,
    columns: Sequence[Column] | None = None,
    source_labels: NDArray | None = None,
    target_labels: NDArray | None = None,
    seed: int = 0,
) -> ShiftDiagnosis:
    """Compare two float tables of shapes (n, d) and (m, d), dense with NaN for gaps or sparse.

    Labels are class codes from 0, with −1 for none. The source is first reweighted to the target's
    class mix, so that a change of mix alone flags no feature. A feature is then *broken* if it is
    stuck, empty, or no longer goes with the rest of its row, and *moved* if only its distribution
    changed. Large tables are sampled. With the ``columns`` behind the features, the evidence is
    given in their own values.
    """
    source, target = as_matrix(source, "source"), as_matrix(target, "target")
    _check_shapes(source, target, feature_names)
    known = _checked_labels(source_labels, source.shape[0], "source")
    given = _checked_labels(target_labels, target.shape[0], "target")
    labelled = bool(known.max() >= 0)
    if not labelled:
        known, given = np.zeros_like(known), np.full_like(given, -1)
    rng = np.random.default_rng(seed)
    scores = transport_scores(source, target, rng, most_rows=3000, exact_rows=1000)
    samples = Samples.of(source, known, target, given, rng)
    estimator = MixEstimator(samples, known, given)
    rough = estimator.rough(rng)
    found = samples.measure(rough)
    first = states(found)
    mix = estimator.refined(first, found.change.values_differ, rng)
    # Changed features may have misled the rough mix, and it may in turn have blamed sound ones.
    if np.any(first != "stable") and np.abs(mix.shares - rough).sum() / 2 > _SAME_MIX:
        found = samples.measure(mix.shares)
    features = describe(feature_names, scores, found, columns)
    overall, sure = samples.separation(mix.shares, np.arange(len(features)), rng)
    flagged = any(feature.state != "stable" for feature in features)
    return ShiftDiagnosis(
        features=features,
        features_changed=flagged or (sure and overall >= _LEAST_OVERALL),
        overall=overall,
        source_mix=tuple(estimator.before.tolist()) if labelled else (),
        target_mix=tuple(mix.shares.tolist()) if labelled else (),
        class_mix_changed=mix.changed,
        mix_is_reliable=labelled and mix.reliable,
        source_rows=source.shape[0],
        target_rows=target.shape[0],
    )


def _check_shapes(source: Matrix, target: Matrix, names: Sequence[str]) -> None:
    for side, table in (("source", source), ("target", target)):
        if 0 in table.shape:
            raise InputError(f"The {side} is empty, so there is no shift to measure.")
        if table.shape[1] != len(names):
            raise InputError(
                f"The {side} has {table.shape[1]} columns for {len(names)} feature names."
            )


def _checked_labels(labels: NDArray | None, n_rows: int, side: str) -> NDArray[np.intp]:
    if labels is None:
        return np.full(n_rows, -1)
    codes = np.asarray(labels)
    if codes.shape != (n_rows,) or codes.dtype.kind not in "iub" or codes.min() < -1:
        raise InputError(
            f"The {side} labels must be {n_rows} whole class codes, with -1 for an unlabelled row."
        )
    return codes.astype(np.intp)
