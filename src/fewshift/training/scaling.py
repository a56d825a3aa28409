"""Preparing a view's columns: repairing moved ones, and making dense, finite, scaled numbers."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.repairs import FEWEST_VALUES, matching
from fewshift.methods.matrices import principal_axes
from fewshift.model import steps
from fewshift.model.steps import Affine, Matrix, dense, stack_rows
from fewshift.training.view import View, is_wide_sparse, single, stratified_rows, subsample

Scaling = Literal["source", "shared", "per-domain", "profile"]

# The source and target rows of the methods that pair every two.
KERNEL_ROWS, _KERNEL_TARGET_ROWS = 1600, 1000
# What memory allows a learner whose cost is linear in the rows.
_MOST_ROWS, _MOST_CELLS = 100_000, 10_000_000
_AXES = 128  # of a compact view
_LIMIT = 8.0  # standard deviations, beyond which a scaled value is clipped
# With fewer columns, a row's length is information and not a nuisance.
_FEWEST_FOR_UNIT_ROWS = 24

_REPAIR_ROWS = 5000  # give a column's scale within 2%

# A level gets a column of its own if it is among this many, and has this share of the rows.
_MOST_INDICATORS, _LEAST_SHARE = 12, 0.02
# A level's class rates are drawn to the table's by this many made-up rows. One with fewer real rows
# than the second number gets the table's, since its rates would give its own labels away.
_PRIOR_ROWS, _FEWEST_FOR_RATES = 20, 8
_MOST_CLASSES = 4
_ENOUGH_COVERED = 0.8  # of the rows, by common levels


def repaired(view: View) -> View:
    """Undo the moves that cannot be real, in the target's rows."""
    gain, offset = np.ones(len(view.given.levels)), np.zeros(len(view.given.levels))
    for repair in view.given.drift.repairs:
        gain[repair.feature], offset[repair.feature] = repair.gain, repair.offset
    return _rescaled(view, gain[view.reads], offset[view.reads])


def matched(view: View) -> View:
    """Give the target's other moved columns the source's location and scale, real or not.

    The source is weighted to the target's class mix, so that a change of mix is not undone.
    """
    given, source, target = view.given, view.source, view.target
    moved = np.flatnonzero(given.drift.moved[view.reads])
    if len(moved) == 0 or len(target) < FEWEST_VALUES:
        return view
    most = int(np.clip(5_000_000 // len(moved), 500, _REPAIR_ROWS))
    rows = stratified_rows(source.codes, most, given.seed)
    recent = stratified_rows(np.zeros(len(target), int), most, given.seed)
    old, new = _cells(source.values, rows, moved), _cells(target.values, recent, moved)
    weights = mix_weights(source.codes[rows], given.mix)
    gain, offset = np.ones(len(view.reads)), np.zeros(len(view.reads))
    for column, before, after in zip(moved, old, new, strict=True):
        known = ~np.isnan(before)
        gain[column], offset[column] = matching(
            before[known], weights[known], after[~np.isnan(after)]
        )
    return _rescaled(view, gain, offset)


def affordable(view: View, most: int = _MOST_ROWS) -> View:
    """Sample as many rows as memory allows a learner whose cost is linear in them."""
    most = min(most, max(2000, _MOST_CELLS // len(view.levels)))
    most = min(most, max(len(view.source), len(view.target)))
    return view.once(subsample, most, most)


def numeric(view: View, most: int = _MOST_ROWS) -> View:
    """Return up to ``most`` rows of each table, on the source's scale unless they have a scale."""
    widest = len(view.levels) + _MOST_INDICATORS * int(np.count_nonzero(view.levels))
    view = affordable(view, min(most, max(2000, _MOST_CELLS // widest)))
    return view if view.scaled else view.once(scaled, "source")


def for_adapting(view: View, scaling: Scaling) -> View:
    """Return a scaled sample that is small enough for methods that pair every two rows."""
    return scaled(view.once(subsample, KERNEL_ROWS, _KERNEL_TARGET_ROWS), scaling)


def scaled(view: View, scaling: Scaling) -> View:
    """Take the square root of skewed columns, and standardise all.

    *source* and *shared* use one scale for both tables: the source's, or that of the two together.
    *per-domain* gives each table its own, at the target's class mix. *profile* is *shared* on rows
    that are first scaled to one size.
    """
    if is_wide_sparse(view.source.values):
        return replace(_sparse_axes(view, scaling), scaled=True)
    view = as_numbers(view)
    sample = dense(view.source.values[:: 1 + len(view.source) // 2000])
    if scaling == "source" and (clip := _outlier_bounds(sample)):
        view, sample = view.then(clip), clip(sample)
    view = view.then(steps.Root(_origins(sample)))
    weights = view.source.weights
    if scaling != "source":
        weights = mix_weights(view.source.codes, view.given.mix)
    if scaling == "profile":
        view = _profiles(view, weights)
    return replace(view.then(*_standardisers(view, scaling, weights)), scaled=True)


def as_numbers(view: View, *, rates: bool = False) -> View:
    """Put the number columns first, and then a 0/1 column for each common level of a category.

    A category with many rows in other levels also gets its class rates; with ``rates``, all do.
    """
    categories, numbers = np.flatnonzero(view.levels), np.flatnonzero(view.levels == 0)
    if len(categories) == 0:
        return view
    rows = view.labelled
    cells = dense(rows.values[:, categories]).T
    tables = []
    for column, levels in zip(cells, view.levels[categories], strict=True):
        codes = np.where(np.isnan(column), levels, column).astype(np.intp)
        counts = np.bincount(codes, minlength=levels + 1)
        common = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
        common = common[counts[common] >= _LEAST_SHARE * len(codes)]
        parts = [np.arange(levels + 1)[:, None] == common[: 1 if levels == 3 else None]]
        if rates or counts[common].sum() < _ENOUGH_COVERED * len(codes):
            parts.append(_rates(codes, counts, rows.codes))
        tables.append(np.hstack(parts, dtype=np.float32))
    paths = (steps.Columns(numbers),), (steps.Lookup(categories, tuple(tables)),)
    view_after = view.then(steps.Beside(paths))
    width = view_after.source.values.shape[1]
    trusted = np.pad(view.trusted[numbers], (0, width - len(numbers)), constant_values=True)
    return replace(view_after, levels=np.zeros(width, int), trusted=trusted)


def compact(view: View, *, unit_rows: bool = False) -> View:
    """Reduce a scaled view to its leading principal axes, if it is wide."""
    if unit_rows and len(view.levels) >= _FEWEST_FOR_UNIT_ROWS:
        view = view.then(steps.UnitRows())
    return principal(view, _AXES)


def principal(view: View, count: int) -> View:
    """Project a scaled view on its ``count`` leading axes, unless it has no more columns."""
    rows = np.vstack([view.source.values, view.target.values])
    if rows.shape[1] <= count:
        return view
    mean = rows.mean(axis=0)
    axes = _leading_axes(view, rows, mean, count)
    return view.then(steps.Linear(axes, -mean @ axes))


def sparse_rows(view: View) -> View:
    """Scale sparse rows so that rare columns count for more, as in tf-idf, and units do not."""
    rows = sparse.csr_matrix(view.source.values)
    width = rows.shape[1]
    filled = np.bincount(rows.indices, rows.data != 0, width)
    size = np.bincount(rows.indices, abs(np.nan_to_num(rows.data)), width) / np.maximum(filled, 1)
    rarity = np.log((1 + rows.shape[0]) / (1 + filled)) + 1
    gain = np.divide(rarity**2, size, out=np.zeros(width), where=size > 0)
    return view.then(steps.SparseRoot(gain.astype(np.float32)))


def like_columns(view: View) -> int:
    """Count the number columns of more than two values, if they all have like spreads."""
    if is_wide_sparse(view.source.values):
        return len(view.levels)
    rows = dense(view.source.values)[:, view.levels == 0]
    rows = rows[:, ~_two_valued(rows)]
    return rows.shape[1] * _one_unit(_moments(rows, np.ones(len(rows))).variance)


def mix_weights(codes: NDArray, mix: NDArray) -> NDArray:
    """Return row weights that give the classes these shares, short of resting them on a few rows."""
    counts = np.bincount(codes, minlength=len(mix))
    weights = (mix / (counts + 5 * mix * len(mix)))[codes]
    return weights / weights.sum()


def _cells(values: Matrix, rows: NDArray, columns: NDArray) -> NDArray:
    return np.ascontiguousarray(dense(values[rows][:, columns]).T, float)


def _rescaled(view: View, gain: NDArray, offset: NDArray) -> View:
    """Rescale the target's rows alone."""
    if np.all(gain == 1) and not offset.any():
        return view
    step = steps.Rescale(gain, offset)
    target = replace(view.target, values=step(view.target.values))
    return replace(view, target=target, path=(*view.path, step))


def _rates(levels: NDArray, counts: NDArray, classes: NDArray) -> NDArray:
    """Return each level's rates of the commonest classes."""
    totals = np.bincount(classes)
    shown = np.argsort(-totals, kind="stable")[: min(max(len(totals) - 1, 1), _MOST_CLASSES)]
    hits = np.column_stack([np.bincount(levels, classes == c, len(counts)) for c in shown])
    prior = totals[shown] / len(classes)
    rates = (hits + _PRIOR_ROWS * prior) / (counts[:, None] + _PRIOR_ROWS)
    return np.where(counts[:, None] >= _FEWEST_FOR_RATES, rates, prior)


def _standardisers(view: View, scaling: Scaling, weights: NDArray) -> tuple[Affine, ...]:
    """Return production's standardising step, and the source's if that is another."""
    rows = view.source.values
    source = _moments(rows, weights)
    if scaling == "source" or len(view.target) < 4:
        return (_standardiser(rows, source.mean, source.variance),)
    target = _moments(view.target.values, np.ones(len(view.target)))
    if scaling == "per-domain":
        # A column that the target rarely fills keeps the source's scale.
        own = target.count / (target.count + 4) * ~view.trusted
        mean = own * target.mean + (1 - own) * source.mean
        variance = own * target.variance + (1 - own) * source.variance
        return (
            _standardiser(rows, mean, np.where(source.variance > 0, variance, 0)),
            _standardiser(rows, source.mean, source.variance),
        )
    share = target.count / np.maximum(target.count + source.count, 1)
    gap = target.mean - source.mean
    variance = share * target.variance + (1 - share) * (source.variance + share * gap**2)
    return (_standardiser(rows, source.mean + share * gap, variance),)


def _outlier_bounds(rows: NDArray) -> steps.Clip | None:
    """Bound each column at twice its usual range beyond it, so that a wild value sets no scale."""
    ordered = np.sort(rows, axis=0)
    last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
    edge, every = np.ceil(last * 0.01).astype(int), np.arange(len(last))
    low, high = ordered[edge, every], ordered[last - edge, every]
    reach = np.where(high > low, 2 * (high - low), np.inf)
    bounds = np.nan_to_num(low) - reach, np.nan_to_num(high) + reach
    return steps.Clip(*bounds) if np.isfinite(reach).any() else None


def _two_valued(rows: NDArray) -> NDArray:
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    return ((rows == low) | (rows == high) | np.isnan(rows)).all(axis=0)


def _leading_axes(view: View, rows: Matrix, mean: NDArray, count: int) -> NDArray:
    """Return up to ``count`` axes as columns, and one of zeros if the rows do not vary."""
    axes = principal_axes(rows, mean, count, np.random.default_rng(view.given.seed), steps=2)[0]
    return np.ascontiguousarray(axes.T if len(axes) else np.zeros((len(mean), 1)), np.float32)


def _sparse_axes(view: View, scaling: Scaling) -> View:
    """Project a wide sparse view on its leading axes, and centre those."""
    view = sparse_rows(view)
    rows = stack_rows([view.source.values, view.target.values])
    axes = _leading_axes(view, rows, np.zeros(rows.shape[1], np.float32), _AXES)
    count = axes.shape[1]
    view = view.then(steps.Linear(axes, np.zeros(count, np.float32)))
    weights = mix_weights(view.source.codes, view.given.mix)
    source = _moments(view.source.values, weights)
    scale = np.full(count, 1 / np.sqrt(source.variance.mean() + 1e-30), np.float32)
    own = scaling == "per-domain" and len(view.target)
    centre = view.target.values.mean(axis=0) if own else source.mean
    return view.then(Affine(single(centre), scale), Affine(single(source.mean), scale))


@dataclass(frozen=True)
class _Moments:
    mean: NDArray
    variance: NDArray
    count: NDArray


def _moments(rows: NDArray, weights: NDArray) -> _Moments:
    known = np.isfinite(rows)
    mass = np.maximum(weights @ known, 1e-300)
    filled = np.where(known, rows, 0).astype(float)
    mean = weights @ filled / mass
    filled -= mean
    filled *= known
    variance = weights @ np.square(filled, out=filled) / mass
    return _Moments(mean, np.where(variance > 1e-13 * mean**2, variance, 0), known.sum(axis=0))


def _origins(rows: NDArray) -> NDArray:
    """Return where each skewed column's short tail ends: 0 if it has one sign, else its extreme."""
    moments = _moments(rows, np.ones(len(rows)))
    filled = np.where(np.isfinite(rows), rows, moments.mean.astype(np.float32))
    standard = single((filled - moments.mean) / np.sqrt(moments.variance + 1e-300)).clip(-99, 99)
    skew = np.mean(standard * standard * standard, axis=0)
    positive, negative = np.mean(filled >= 0, axis=0) > 0.95, np.mean(filled <= 0, axis=0) > 0.95
    cases = [(positive & (skew > -0.3)) | (negative & (skew < 0.3)), skew > 1, skew < -1]
    return single(np.select(cases, [0, filled.min(axis=0), filled.max(axis=0)], np.nan))


def _one_unit(variance: NDArray) -> bool:
    """Say whether many columns have like spreads, as pixels, counts and embeddings do."""
    live = variance[variance > 0]
    return len(live) >= 50 and np.quantile(live, 0.95) < 9 * np.median(live)


def _standardiser(rows: NDArray, mean: NDArray, variance: NDArray) -> Affine:
    """Return the step that standardises columns.

    Variances have a floor: a nearly constant column would turn its few other values into outliers.
    """
    if _one_unit(variance):
        floored = variance + 0.3 * variance.mean()
    else:
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        floored = np.fmax(variance, _two_valued(rows) * (high.astype(float) - low) ** 2 / 16)
    scale = np.divide(1, np.sqrt(floored), out=np.zeros(len(mean)), where=variance > 0)
    return Affine(single(mean), single(scale.clip(0, 1e30)), _LIMIT)


def _profiles(view: View, weights: NDArray) -> View:
    """Take out a factor common to a row's columns, such as a dose or an exposure."""
    moments = _moments(view.source.values, weights)
    size = np.sqrt(moments.variance + moments.mean**2)
    if _one_unit(moments.variance):
        size = np.full_like(size, size.mean())
    scale = np.divide(1, size, out=np.zeros(len(size)), where=size > 1e-30)
    # Centring first fills the gaps; the second step puts the origin back.
    view = view.then(Affine(single(moments.mean), single(scale), 100.0))
    view = view.then(Affine(single(-moments.mean * scale), np.ones(len(size), np.float32)))
    return view.then(steps.UnitRows())
