"""The training rows as the kernels read them: standardised float32 blocks, feature by feature."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.methods.boosting_passes import advance, choose_step, draw, evaluate, fill
from fewshift.methods.boosting_rows import TrainingRows
from fewshift.methods.waves import column_scales, draw_frequencies

# --- The training rows as the kernels read them: standardised float32 blocks, feature by feature.


# Tiles are a multiple of this wide, so that the widest unrolled vector loop leaves no remainder.
_LANES = 64
_TILE_VALUES = 1 << 15
# Below this many values a pass ends sooner than another thread wakes.
_THREAD_VALUES = 1 << 20


@dataclass(frozen=True)
class Threads:
    pool: ThreadPoolExecutor
    count: int

    def over_tiles(self, kernel: Callable, tiles: NDArray, *arguments: Any) -> None:
        """Call ``kernel(*arguments, first, last)`` on spans of the tiles.

        Kernels write one result a tile, so the way that tiles are shared out changes nothing.
        """
        if self.count == 1 or tiles.size < _THREAD_VALUES:
            kernel(*arguments, 0, len(tiles))
            return
        count = min(self.count, tiles.size // _THREAD_VALUES + 1)
        mine, *others = pairwise(len(tiles) * part // count for part in range(count + 1))
        running = [self.pool.submit(kernel, *arguments, *span) for span in others]
        kernel(*arguments, *mine)
        for future in running:
            future.result()


@dataclass(frozen=True)
class Layout:
    """``tiles`` holds (squash(x, centre, scale) − mean) · gain; a constant column's gain is 0."""

    tiles: NDArray
    centre: NDArray
    scale: NDArray
    mean: NDArray
    gain: NDArray


def lay_out(rows: TrainingRows, threads: Threads, *, compress: bool) -> Layout:
    centre, scale, varies = column_scales(rows.X, rows.index, compress=compress)
    tiles = aligned_zeros(tile_shape(len(rows.index), len(centre)))
    sums, squares = moments = np.zeros((2, *tiles.shape[:2]))
    threads.over_tiles(fill, tiles, rows.X, rows.index, (centre, scale), tiles, moments)
    # A median lies within a standard deviation of the mean, so this difference loses no digits.
    mean = sums.sum(axis=0) / len(rows.index)
    spread = np.sqrt(np.maximum(squares.sum(axis=0) / len(rows.index) - mean**2, 1e-40))
    gain = varies / spread
    shift, stretch = mean.astype(np.float32)[:, None], gain.astype(np.float32)[:, None]

    def standardise(first: int, last: int) -> None:
        for tile in tiles[first:last]:
            tile -= shift
            tile *= stretch

    threads.over_tiles(standardise, tiles)
    return Layout(tiles, centre, scale, mean, gain)


def tile_shape(rows: int, features: int) -> tuple[int, int, int]:
    """The shape that holds the rows in equal tiles, each small enough for the cache."""
    groups = math.ceil(rows / _LANES)
    count = math.ceil(groups / min(max(_TILE_VALUES // (features * _LANES), 2), 16))
    return count, features, math.ceil(groups / count) * _LANES


def aligned_zeros(shape: tuple[int, ...]) -> NDArray:
    """Float32 zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


# --- The boosting loop: one class against the rest, round by round, on threads.


_SMALLEST_SHARE = 1e-12


# Takes the problem, each feature's reach, then frequencies, phases and shares to fit.
FitLearner = Callable[[tuple, NDArray, NDArray, NDArray, NDArray], None]


@dataclass(frozen=True)
class RoundSettings:
    fit_learner: FitLearner
    logistic: bool
    rounds: int
    waves: int  # frequencies a learner
    gamma: float
    focus: float
    compress: bool
    learning_rate: float
    sample_size: int | None
    samples_a_round: int
    validation_fraction: float  # zero for no early stopping
    patience: int


@dataclass(frozen=True)
class Ensemble:
    """H(x) = intercept + Σ_t steps_t · Σ_j shares_tj · cos(frequencies_tj·x − phases_tj)."""

    intercept: float
    steps: NDArray
    frequencies: NDArray
    phases: NDArray
    shares: NDArray


def boost(
    rows: TrainingRows, plan: RoundSettings, seed: int, threads: int
) -> tuple[Layout, list[Ensemble]]:
    """One ensemble for the second of two classes, or one for each of more."""
    positives = [1] if len(rows.classes) == 2 else list(range(len(rows.classes)))
    split_rng, *rngs = np.random.default_rng(seed).spawn(1 + len(positives))
    held_out = _held_out(rows, plan.validation_fraction, split_rng)
    with ThreadPoolExecutor(threads) as pool:
        layout = lay_out(rows, Threads(pool, threads), compress=plan.compress)
        # Each class takes a thread, and the threads left over help with its passes.
        team = Threads(pool, max(threads // len(positives), 1))

        def one(positive: int, rng: np.random.Generator) -> Ensemble:
            return _boost_class(rows, layout, positive, held_out, plan, rng, team)

        spread_classes = threads > 1 and len(positives) > 1
        return layout, list((pool.map if spread_classes else map)(one, positives, rngs))


def _boost_class(
    rows: TrainingRows,
    layout: Layout,
    positive: int,
    held_out: NDArray,
    plan: RoundSettings,
    rng: np.random.Generator,
    threads: Threads,
) -> Ensemble:
    tiles = layout.tiles
    is_positive = rows.codes == positive
    training = rows.weight.copy()
    training[held_out] = 0
    training /= training.sum()
    share = np.clip(training[is_positive].sum(), _SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
    intercept = 0.5 * math.log(share / (1 - share))

    if plan.logistic:
        # A rare class's residuals start small. In units of their spread, one penalty suits all.
        training *= math.cosh(intercept)

    vectors = aligned_zeros((6, len(tiles), tiles.shape[2]))
    sign, own_weight, margin, weight, residual, output = vectors
    sign.reshape(-1)[: len(training)] = np.where(is_positive, 1, -1)
    own_weight.reshape(-1)[: len(training)] = training
    weight += own_weight
    margin += intercept * sign
    problem, state = (tiles, residual, weight, plan.logistic), (sign, own_weight, margin)
    samples = _sample_space(len(training), tiles.shape[1], plan)
    subproblems = [(*sample, plan.logistic) for sample in zip(*samples, strict=True)] or [problem]

    reaches, frequencies = draw_frequencies(
        layout.gain > 0, plan.rounds, plan.waves, plan.gamma, plan.focus, rng
    )
    phases, shares = np.zeros(frequencies.shape[:2]), np.ones(frequencies.shape[:2])
    steps, shifts, sums = np.zeros(plan.rounds), np.zeros(plan.rounds), np.zeros((len(tiles), 5))
    running = np.zeros(len(tiles) + 1)
    advance(problem, state, 0.0, 0.0, output, running)
    kept, least = 0, math.inf
    for done, learner in enumerate(zip(frequencies, phases, shares, strict=True), start=1):
        if samples:
            threads.over_tiles(draw, tiles, problem, running, rng.random(), samples)
        for subproblem in subproblems:
            plan.fit_learner(subproblem, reaches[done - 1], *learner)
        threads.over_tiles(evaluate, tiles, problem, *learner, output, sums)
        step, shift = choose_step(
            sums, running[-1], len(training), plan.logistic, plan.learning_rate
        )
        steps[done - 1], shifts[done - 1] = step, shift
        advance(problem, state, step, shift, output, running)
        if not len(held_out):
            kept = done
            continue
        loss = (np.logaddexp(0, -2 * margin.reshape(-1)[held_out]) * rows.weight[held_out]).sum()
        if loss < least:
            kept, least = done, loss
        elif done - kept >= plan.patience:
            break
    # With the standardisation folded in, prediction needs the squashed columns alone.
    frequencies = frequencies[:kept] * layout.gain
    phases = phases[:kept] + np.einsum("tjk,k->tj", frequencies, layout.mean)
    return Ensemble(
        intercept + shifts[:kept].sum(), steps[:kept], frequencies, phases, shares[:kept]
    )


def _held_out(rows: TrainingRows, fraction: float, rng: np.random.Generator) -> NDArray:
    """A stratified share of the rows; none, unless at least two classes can spare one."""
    parts = []
    for code in range(len(rows.classes) if fraction else 0):
        members = np.flatnonzero(rows.codes == code)
        if (count := min(round(fraction * len(members)), len(members) - 1)) > 0:
            parts.append(rng.choice(members, count, replace=False))
    return np.sort(np.concatenate(parts)) if len(parts) > 1 else np.empty(0, np.intp)


def _sample_space(rows: int, features: int, plan: RoundSettings) -> tuple:
    """Room for a round's samples, as ``draw`` fills it; nothing if learners see every row."""
    if plan.sample_size is None or rows <= plan.sample_size:
        return ()
    count = plan.samples_a_round
    shape = tile_shape(math.ceil(plan.sample_size / count), features)
    return (aligned_zeros((count, *shape)), *aligned_zeros((2, count, shape[0], shape[2])))
