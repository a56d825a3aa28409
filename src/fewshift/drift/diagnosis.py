"""Saying which features are stable, moved or broken, and whether the class mix changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtri

from fewshift.drift.categories import level_counts, pool_new_levels, scored
from fewshift.drift.class_mix import MixEstimator, matters, surely_changed
from fewshift.drift.mix import MixEvidence, mix_posterior, summarise
from fewshift.drift.periods import periodic_columns
from fewshift.drift.results import FeatureShift, LevelShare, ShiftDiagnosis, Spread, State
from fewshift.drift.samples import FALSE_ALARMS, Samples
from fewshift.drift.states import describe, states
from fewshift.errors import InputError
from fewshift.findings import quoted
from fewshift.methods.matrices import Matrix_tables as Matrix
from fewshift.methods.matrices import as_matrix
from fewshift.methods.ranking import TransportFeatureSelector, rows_to_rank
from fewshift.tables.column import Column
from fewshift.tables.text import WORD, Spans, Texts, joined, kinds, texts_of

# --- The diagnosis of a text column, by the words that its rows have.


_MOST_ROWS = 3000
_FEWEST_ROWS = 5  # that have a word, for it to be compared
_LEAST_EFFECT = 0.25  # Cohen's h, as for other columns: from 0% of the rows to 1.6%, or 20% to 31%
_NEARLY_ALL, _CLEARLY_FEWER = 0.95, 0.75
_MOST_LISTED, _MOST_NAMED = 8, 3


def with_word_changes(
    feature: FeatureShift, source: Texts, labels: NDArray, target: Texts, *, trusted: bool
) -> FeatureShift:
    """Judge a text column again by its words. ``feature`` is the verdict on its length and gaps.

    A word has changed if its share of the rows is one that no mix of the source's classes gives.
    Text is broken only when it is empty or stuck: new words are what self-training is for.
    """
    known = _some(np.flatnonzero((labels >= 0) & (source.strings != "")))
    ours, theirs = source[known], target[_some(np.flatnonzero(target.strings != ""))]
    old, new = (Spread(None, None, None, s.gaps, s.link) for s in (feature.source, feature.target))
    feature = replace(feature, source=old, target=new)
    if feature.target.gaps >= _NEARLY_ALL or not (len(ours) and len(theirs)):
        return feature
    commonest = theirs.corpus.strings[np.bincount(theirs.codes).argmax()]
    before, now = (float(np.mean(texts.strings == commonest)) for texts in (ours, theirs))
    if now >= _NEARLY_ALL and before <= _CLEARLY_FEWER and len(theirs) >= _FEWEST_ROWS:
        evidence = f"Stuck at {quoted(commonest)} in {now:.0%} of the target's filled cells."
        evidence += " It is trusted, so it is kept." * trusted
        state: State = "moved" if trusted else "broken"
        return replace(feature, state=state, evidence=evidence, distance=now - before)
    words, changed, distance = _compared(ours, labels[known], theirs)
    sentences = [
        f"{start}: {', '.join(map(_in_rows, some[:_MOST_NAMED]))}."
        for start, sign in (("Words that are now commoner", 1), ("Now rarer", -1))
        if (some := [word for word in words[:changed] if sign * (word.target - word.source) > 0])
    ]
    if feature.state != "stable":
        about_gaps = feature.evidence.startswith("Missing")
        sentences.append(feature.evidence if about_gaps else f"Its length: {feature.evidence}")
    return replace(
        feature,
        state="moved" if sentences else "stable",
        evidence=" ".join(sentences) or feature.evidence,
        distance=max(distance, feature.distance),
        levels=words,
    )


def _compared(
    ours: Texts, labels: NDArray, theirs: Texts
) -> tuple[tuple[LevelShare, ...], int, float]:
    """Return the words that changed most, how many of those surely did, and the distance."""
    both = joined([ours, theirs])
    keys = both.counts.keys[kinds(both.counts.keys) == WORD]
    present = both.counts.of_terms(keys).sign()
    common = np.flatnonzero(present.getnnz(axis=0) >= _FEWEST_ROWS)
    if not len(common):
        return (), 0, 0.0
    present = present[:, common].tocsc()
    groups = np.r_[np.unique(labels, return_inverse=True)[1], np.full(len(theirs), -1)]
    members = np.eye(groups.max() + 2)[groups]
    *classes, now = (present.T @ members / members.sum(axis=0)).T
    before = np.average(classes, axis=0, weights=members.sum(axis=0)[:-1])
    nearest = np.clip(now, np.min(classes, axis=0), np.max(classes, axis=0))
    effect = 2 * abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(nearest)))
    error = np.sqrt(1 / len(ours) + 1 / len(theirs))
    # The normal law is too bold about words that few rows have, so the error gets one row more.
    pooled = (nearest * len(ours) + now * len(theirs)) / len(both)
    one_row = 1 / min(len(ours), len(theirs))
    scores = abs(now - nearest) / (error * np.sqrt(pooled * (1 - pooled)) + one_row)
    sure = (effect >= _LEAST_EFFECT) & (scores > -ndtri(FALSE_ALARMS / 2 / len(common)))
    order = np.lexsort((-abs(now - before), ~sure))[:_MOST_LISTED]
    words = []
    for word in order:
        spans = Spans.of([both[present[:, word].indices[:1]].strings[0]])
        spelling = spans.spelling(int(np.argmax(spans.keys == keys[common[word]])))
        words.append(LevelShare(spelling, int(word), float(before[word]), float(now[word])))
    distance = abs(now - before)[sure].sum() / (now + before).sum()
    return tuple(words), int(sure[order].sum()), float(distance)


def _some(rows: NDArray) -> NDArray:
    return rows[:: 1 + len(rows) // _MOST_ROWS]


def _in_rows(word: LevelShare) -> str:
    return f"{quoted(word.level)} ({word.source:.0%} of rows to {word.target:.0%})"


# --- Saying which features are stable, moved or broken, and whether the class mix changed.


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
