"""Saying which features are stable, moved or broken, and whether the class mix changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fewshift.errors import InputError
from fewshift.shift._bins import binned, difference, effective_rows, histograms, quantiles
from fewshift.shift._evidence import Measurements, describe
from fewshift.shift._findings import ShiftDiagnosis
from fewshift.shift._links import Links, class_links, feature_links, ranks
from fewshift.shift._mix import estimate_mix
from fewshift.shift._ranking import transport_scores
from fewshift.shift._tables import Matrix, as_matrix, dense, some_rows, some_rows_of_each

_LEVELS = np.linspace(0, 1, 17)
_BINS = 2 * len(_LEVELS) + 2
_MOST_ROWS = 4000
_MOST_CELLS = 2_000_000
_FALSE_ALARMS = 0.01
_LEAST_EFFECT = 0.25
_LEAST_OVERALL = 0.2


@dataclass(frozen=True)
class _Sample:
    values: NDArray
    codes: NDArray
    classes: NDArray


@dataclass(frozen=True)
class _Mixes:
    source: NDArray
    target: NDArray
    errors: NDArray
    explained: float


def diagnose_shift(
    source: Any,
    target: Any,
    feature_names: Sequence[str],
    *,
    source_labels: NDArray | None = None,
    target_labels: NDArray | None = None,
    seed: int = 0,
) -> ShiftDiagnosis:
    """Compare two float tables of shapes (n, d) and (m, d), dense with NaN for gaps or sparse.

    Labels are class codes from 0, with −1 for none. The source is first reweighted to the target's
    class mix, so that a change of mix alone flags no feature. A feature is then *broken* if it is
    stuck, empty, or no longer goes with the rest of its row, and *moved* if only its distribution
    changed. Large tables are sampled.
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
    ours, theirs = _samples(source, known, target, given, rng)
    mixes = _class_mixes(ours, theirs, known, given)
    weights = _weights(ours.classes, mixes.target)
    found = _measure(ours, weights, theirs, rng)
    features = describe(feature_names, scores, found)
    overall, surely_apart = _separation(ours.codes, weights, theirs.codes, rng)
    flagged = np.mean([feature.state != "stable" for feature in features])
    reliable = bool(flagged <= 0.5 or np.mean(given >= 0) >= 0.9)
    return ShiftDiagnosis(
        features=features,
        features_changed=bool(flagged > 0 or (surely_apart and overall >= _LEAST_OVERALL)),
        overall=overall,
        source_mix=tuple(mixes.source.tolist()) if labelled else (),
        target_mix=tuple(mixes.target.tolist()) if labelled else (),
        class_mix_changed=_mix_changed(mixes),
        mix_is_reliable=labelled and reliable,
        source_rows=source.shape[0],
        target_rows=target.shape[0],
    )


def _samples(
    source: Matrix, known: NDArray, target: Matrix, given: NDArray, rng: np.random.Generator
) -> tuple[_Sample, _Sample]:
    """The labelled rows that say what each class looked like, and a random part of the target.

    A class that the source lacks is represented by its labelled target rows.
    """
    most = min(_MOST_ROWS, max(300, _MOST_CELLS // source.shape[1]))
    rows = np.flatnonzero(known >= 0)
    rows = rows[some_rows_of_each(known[rows], most, rng)]
    new = np.flatnonzero((given >= 0) & ~np.isin(given, known[rows]))
    new = new[some_rows_of_each(given[new], most // 2, rng)]
    recent = some_rows(target.shape[0], most, rng)
    ours, theirs = np.vstack([dense(source, rows), dense(target, new)]), dense(target, recent)
    edges = np.sort(np.vstack([quantiles(ours, _LEVELS), quantiles(theirs, _LEVELS)]), axis=0)
    # Rounding, as between file formats, must not carry a common value across its edge.
    edges += 2e-7 * np.minimum(np.abs(edges), 1e3 * np.nan_to_num(edges[-1] - edges[0], nan=np.inf))
    return (
        _Sample(ours, binned(ours, edges), np.concatenate([known[rows], given[new]])),
        _Sample(theirs, binned(theirs, edges), given[recent]),
    )


def _class_mixes(ours: _Sample, theirs: _Sample, known: NDArray, given: NDArray) -> _Mixes:
    """Labelled target rows are only counted: they may have been picked, so speak for no others."""
    k = max(known.max(), given.max()) + 1
    before = np.bincount(known[known >= 0], minlength=k) / np.sum(known >= 0)
    after = np.bincount(given[given >= 0], minlength=k) / len(given)
    present = np.unique(ours.classes)
    unknown, codes = np.mean(given < 0), theirs.codes[theirs.classes < 0]
    pooled = (before + after + unknown * before) / 2
    errors = np.sqrt(pooled * (1 - pooled) * (1 / np.sum(known >= 0) + 1 / len(given)))
    if len(present) == 1 or len(codes) < 2:
        return _Mixes(before, after + unknown * before, errors, 1.0)
    shapes = np.stack([histograms(ours.codes[ours.classes == code], _BINS) for code in present])
    estimate = estimate_mix(
        shapes, before[present], len(ours.codes), histograms(codes, _BINS), codes
    )
    after[present] += unknown * estimate.shares
    errors[present] = np.maximum(errors[present], unknown * estimate.errors)
    return _Mixes(before, after, errors, estimate.explained)


def _mix_changed(mixes: _Mixes) -> bool:
    before, after = mixes.source, mixes.target.clip(0, 1)
    sure = np.abs(after - before) > -ndtri(_FALSE_ALARMS / (4 * len(before))) * mixes.errors
    large = 2 * np.abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before))) >= 0.15
    return bool(np.any(sure & large))


def _weights(classes: NDArray, mix: NDArray) -> NDArray:
    return (mix / np.maximum(np.bincount(classes, minlength=len(mix)), 1))[classes]


def _measure(
    ours: _Sample, weights: NDArray, theirs: _Sample, rng: np.random.Generator
) -> Measurements:
    before, after = histograms(ours.codes, _BINS, weights), histograms(theirs.codes, _BINS)
    change = difference(
        before, effective_rows(weights), after, len(theirs.codes),
        false_alarms=_FALSE_ALARMS, least_effect=_LEAST_EFFECT,
    )  # fmt: skip
    levels = np.array([0.05, 0.5, 0.95])
    our_spread, their_spread = quantiles(ours.values, levels), quantiles(theirs.values, levels)
    our_ranks = ranks(ours.codes, before, weights)
    their_ranks = ranks(theirs.codes, after, np.ones(len(theirs.codes)))
    usable = our_ranks.any(axis=0) & their_ranks.any(axis=0)
    links = feature_links(our_ranks, their_ranks, usable, change.values_differ)
    labelled = theirs.classes >= 0
    by_class = Links(links.source, links.target, np.zeros_like(links.lost))
    if labelled.sum() >= 10:
        by_class = class_links(
            our_ranks, ours.classes, their_ranks[labelled], theirs.classes[labelled]
        )
    return Measurements(
        source_spread=our_spread,
        target_spread=their_spread,
        source_gaps=before[-1],
        target_gaps=after[-1],
        source_at_median=weights @ (ours.values == their_spread[1]) / weights.sum(),
        target_at_median=np.mean(theirs.values == their_spread[1], axis=0),
        change=change,
        links=links,
        class_links=by_class,
    )


def _separation(
    ours: NDArray, weights: NDArray, theirs: NDArray, rng: np.random.Generator
) -> tuple[float, bool]:
    """2·AUC − 1 of a cross-fitted scorer of source against target, and whether it beats chance.

    The scorer adds up, over the columns, how much more of the target lies in a value's bin.
    """
    ours, weights = ours[weights > 0], weights[weights > 0]
    if min(len(ours), len(theirs)) < 4:
        return 0.0, False
    our_half, their_half = rng.permutation(len(ours)) % 2, rng.permutation(len(theirs)) % 2
    coarse = np.r_[np.arange(_BINS - 1) // 5, (_BINS - 2) // 5 + 1].astype(np.uint8)
    ours, theirs, columns = coarse[ours], coarse[theirs], np.arange(ours.shape[1])
    areas = []
    for half in (0, 1):
        fit, held = our_half == half, our_half != half
        before = histograms(ours[fit], int(coarse[-1]) + 1, weights[fit])
        after = histograms(theirs[their_half == half], int(coarse[-1]) + 1)
        votes = np.log((after + 0.02) / (before + 0.02))
        low = votes[ours[held], columns].sum(axis=1)
        high = np.sort(votes[theirs[their_half != half], columns].sum(axis=1))
        beaten = np.searchsorted(high, low, "left") + np.searchsorted(high, low, "right")
        areas.append(1 - np.average(beaten, weights=weights[held]) / (2 * len(high)))
    overall = 2 * float(np.mean(areas)) - 1
    # The halves train each other, so they count as one test on half of the rows.
    error = np.sqrt((2 / effective_rows(weights) + 2 / len(theirs)) / 3)
    return max(overall, 0.0), bool(overall > -ndtri(_FALSE_ALARMS / 4) * error)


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
