"""Saying which features are stable, moved or broken, and whether the class mix changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.columns import Column
from fewshift.errors import InputError
from fewshift.shift._categories import level_counts, pool_new_levels, scored
from fewshift.shift._class_mix import MixEstimator, matters, surely_changed
from fewshift.shift._evidence import describe, states
from fewshift.shift._findings import ShiftDiagnosis
from fewshift.shift._mix_posterior import MixEvidence, mix_posterior, summarise
from fewshift.shift._periods import periodic_columns
from fewshift.shift._ranking import rows_to_rank
from fewshift.shift._samples import Samples
from fewshift.shift._selector import TransportFeatureSelector
from fewshift.shift._tables import Matrix, as_matrix
from fewshift.shift._word_changes import with_word_changes
from fewshift.text import texts_of

_MOST_RANKED_ROWS = 3000  # ranked in about a second
_LEAST_OVERALL = 0.2  # an AUC of 0.6 between the tables
_SAME_MIX = 0.05  # a smaller correction of the mix would change no verdict
_WIDEST_RELIABLE = 0.2  # the interval that 100 random labels give an even mix, with room


def diagnose_shift(
    source: Any,
    target: Any,
    feature_names: Sequence[str],
    *,
    columns: Sequence[Column] | None = None,
    source_labels: NDArray | None = None,
    target_labels: NDArray | None = None,
    source_times: NDArray | None = None,
    target_times: NDArray | None = None,
    trusted: NDArray | None = None,
    new_levels: Mapping[str, Sequence[str]] | None = None,
    scores: NDArray | None = None,
    seed: int = 0,
) -> ShiftDiagnosis:
    """Compare two float tables of shapes (n, d) and (m, d), dense with NaN for gaps or sparse.

    Labels are class codes from 0, with −1 for none. The source is first reweighted to the target's
    class mix, so that a change of mix alone flags no feature. A feature is then *broken* if it is
    stuck, empty, or no longer goes with the rest of its row, and *moved* if only its distribution
    changed. Large tables are sampled.

    With the ``columns`` behind the features, the evidence is given in their own values, and coded
    ones are compared as categories; ``new_levels`` gives examples of their unseen levels by name.
    The rows' times, or else their order, show which columns are constant within each period: those
    are not stuck. A feature in the mask ``trusted`` is never broken. The transport ranking reads
    no label, so an earlier diagnosis of the same tables can lend its ``scores``.
    """
    ours, theirs = texts_of(source), texts_of(target)
    source, target = as_matrix(source, "source"), as_matrix(target, "target")
    _check_shapes(source, target, feature_names)
    # Two stretches of time always differ in their places in the calendar, which is no drift.
    cyclic = np.array([bool(column.cycles) for column in columns or ()], bool)
    if cyclic.any() and not (sparse.issparse(source) or sparse.issparse(target)):
        source, target = (np.where(cyclic, 0, table) for table in (source, target))
    (n, width), m = source.shape, target.shape[0]
    known = _checked_labels(source_labels, n, "source")
    given = _checked_labels(target_labels, m, "target")
    times = _vector(source_times, n, "source times"), _vector(target_times, m, "target times")
    marks = _vector(trusted, width, "marks of trusted features")
    labelled = bool(known.max() >= 0)
    if not labelled:
        known, given = np.zeros_like(known), np.full_like(given, -1)
    rng, levels = np.random.default_rng(seed), level_counts(columns)
    scores = _ranking(source, target, levels, seed) if scores is None else scores
    periodic = periodic_columns(source, *times, m)
    samples = Samples.of(source, known, target, given, levels, periodic, rng)
    estimator = MixEstimator(samples, known, given)
    rough = estimator.rough(rng)
    found = samples.measure(rough)
    first = states(found)
    mix = estimator.refined(first, found.change.values_differ, rng)
    # Changed features may have misled the rough mix, and it may in turn have blamed sound ones.
    if np.any(first != "stable") and np.abs(mix.shares - rough).sum() / 2 > _SAME_MIX:
        found = samples.measure(mix.shares)
    kept = np.zeros(width, bool) if marks is None else marks > 0
    features = describe(feature_names, scores, found, columns, kept, new_levels or {})
    features = tuple(
        with_word_changes(feature, ours[j], known, theirs[j], trusted=bool(kept[j]))
        if j in ours and j in theirs and j not in levels
        else feature
        for j, feature in enumerate(features)
    )
    overall, sure = samples.separation(mix.shares, np.arange(width), rng)
    flagged = any(feature.state != "stable" for feature in features)
    rows = 1 / (1 / len(samples.source.cells) + 1 / len(samples.target.cells))
    said = MixEvidence(tuple(mix.shares.tolist()), tuple(mix.errors.tolist()), overall * rows**0.5)
    diagnosis = ShiftDiagnosis(
        features=features,
        features_changed=flagged or (sure and overall >= _LEAST_OVERALL),
        overall=overall,
        source_mix=tuple(estimator.before.tolist()) if labelled else (),
        target_mix=(),
        class_mix_changed=mix.changed,
        mix_is_reliable=labelled and mix.reliable,
        source_rows=n,
        target_rows=m,
        raw_mix=said.shares if labelled else (),
        mix_evidence=said if labelled else None,
    )
    return with_labels(diagnosis, given)


def with_labels(
    diagnosis: ShiftDiagnosis, target_codes: NDArray, weights: NDArray | None = None
) -> ShiftDiagnosis:
    """Estimate a diagnosis's class mix again with the target's labels; the features stay as judged.

    ``target_codes`` has a class code for each target row, or −1. Labelled rows are counted, and
    speak for the others as far as they can be a random sample. If they were drawn with unequal
    chances, ``weights`` says for how many rows each stands.
    """
    codes = _checked_labels(target_codes, diagnosis.target_rows, "target")
    weights = _vector(weights, len(codes), "weights")
    if diagnosis.mix_evidence is None:
        return diagnosis
    evidence = diagnosis.mix_evidence.widened(int(codes.max()) + 1)
    before = np.pad(diagnosis.source_mix, (0, len(evidence.shares) - len(diagnosis.source_mix)))
    posterior = mix_posterior(before, evidence, codes, weights)
    mix, low, high = summarise(posterior, codes)
    changed, reliable = diagnosis.class_mix_changed, diagnosis.mix_is_reliable
    if np.any(codes >= 0):
        changed = surely_changed(posterior, before, diagnosis.source_rows, len(codes))
        reliable = reliable or bool(np.max(high - low) <= _WIDEST_RELIABLE)
    else:
        changed = changed and matters(mix, before)
    return replace(
        diagnosis,
        source_mix=tuple(before.tolist()),
        target_mix=tuple(mix.tolist()),
        target_mix_low=tuple(low.tolist()),
        target_mix_high=tuple(high.tolist()),
        class_mix_changed=changed,
        mix_is_reliable=reliable,
        labelled_rows=int(np.sum(codes >= 0)),
    )


def _ranking(source: Matrix, target: Matrix, levels: dict[int, int], seed: int) -> NDArray:
    """Return the public selector's scores on a sample, with each category's levels as numbers."""
    cells = rows_to_rank(source, target, _MOST_RANKED_ROWS, np.random.default_rng(seed))
    pool_new_levels(cells[0], cells[1], source, levels)
    ours, theirs = scored(cells, levels)
    return TransportFeatureSelector(random_state=seed).fit(ours, X_target=theirs).scores_


def _vector(values: Any, length: int, name: str) -> NDArray[np.float64] | None:
    if values is not None and np.shape(values) != (length,):
        raise InputError(f"The {name} must be {length} numbers; their shape is {np.shape(values)}.")
    return None if values is None else np.asarray(values, float)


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
