"""The boosting loop: one class against the rest, round by round, on threads."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.boosting._passes import advance, draw, evaluate, fill_tiles
from fewshift.boosting._rows import STANDARD_LIMIT, TrainingRows

# Tiles are a multiple of this wide, so that the widest unrolled vector loop leaves no remainder.
_LANES = 64
_TILE_VALUES = 1 << 15
# Below this many values a pass ends sooner than another thread wakes.
_THREAD_VALUES = 1 << 20
_RESIDUAL_CAP = 4.0
_LARGEST_EDGE = 0.999
_SMALLEST_SHARE = 1e-12

# Takes (tiles, residual, weight), then frequencies, phases and shares to fit in place.
FitLearner = Callable[[tuple, NDArray, NDArray, NDArray], None]


@dataclass(frozen=True)
class Plan:
    fit_learner: FitLearner
    rounds: int
    waves: int  # frequencies a learner
    gamma: float
    learning_rate: float
    sample_size: int | None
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


@dataclass(frozen=True)
class _Threads:
    pool: ThreadPoolExecutor
    count: int

    def over_tiles(self, kernel: Callable, tiles: NDArray, *arguments: Any) -> None:
        """Kernels write one result a tile, so the way that tiles are shared out changes nothing."""
        count = min(self.count, tiles.size // _THREAD_VALUES + 1)
        if count == 1:
            kernel(*arguments, 0, len(tiles))
            return
        mine, *others = pairwise(len(tiles) * part // count for part in range(count + 1))
        running = [self.pool.submit(kernel, *arguments, *span) for span in others]
        kernel(*arguments, *mine)
        for future in running:
            future.result()


def boost(rows: TrainingRows, plan: Plan, seed: int, threads: int) -> list[Ensemble]:
    """One ensemble for the second of two classes, or one for each of more."""
    positives = [1] if len(rows.classes) == 2 else list(range(len(rows.classes)))
    split_rng, *rngs = np.random.default_rng(seed).spawn(1 + len(positives))
    held_out = _held_out(rows, plan.validation_fraction, split_rng)
    tiles = _empty_tiles(len(rows.index), len(rows.mean))
    with ThreadPoolExecutor(threads) as pool:
        layout = rows.X, rows.index, rows.mean, rows.scale, STANDARD_LIMIT, tiles
        _Threads(pool, threads).over_tiles(fill_tiles, tiles, *layout)
        # Each class takes a thread, and the threads left over help with its passes.
        team = _Threads(pool, max(threads // len(positives), 1))

        def one(positive: int, rng: np.random.Generator) -> Ensemble:
            return _boost_class(rows, tiles, positive, held_out, plan, rng, team)

        spread_classes = threads > 1 and len(positives) > 1
        return list((pool.map if spread_classes else map)(one, positives, rngs))


def _boost_class(
    rows: TrainingRows,
    tiles: NDArray,
    positive: int,
    held_out: NDArray,
    plan: Plan,
    rng: np.random.Generator,
    threads: _Threads,
) -> Ensemble:
    is_positive = rows.codes == positive
    training = rows.weight.copy()
    training[held_out] = 0
    training /= training.sum()
    share = np.clip(training[is_positive].sum(), _SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
    intercept = 0.5 * math.log(share / (1 - share))

    sign, weight, margin, residual, output = _aligned_zeros((5, len(tiles), tiles.shape[2]))
    sign.reshape(-1)[: len(training)] = np.where(is_positive, 1, -1)
    weight.reshape(-1)[: len(training)] = training
    margin += intercept * sign
    problem = tiles, residual, weight
    sample = _sample_space(len(training), tiles.shape[1], plan.sample_size)

    frequencies = rows.draw_frequencies(plan.gamma, (plan.rounds, plan.waves), rng)
    phases, shares = np.zeros(frequencies.shape[:2]), np.ones(frequencies.shape[:2])
    steps, edges = np.zeros(plan.rounds), np.zeros(len(tiles))
    mass = advance(problem, 0.0, output, sign, margin, _RESIDUAL_CAP)
    kept, least = 0, math.inf
    for done, learner in enumerate(zip(frequencies, phases, shares, strict=True), start=1):
        if sample:
            draw(problem, mass, rng.random(), sample)
        plan.fit_learner(sample or problem, *learner)
        threads.over_tiles(evaluate, tiles, problem, *learner, output, edges)
        edge = min(max(math.fsum(edges.tolist()) / mass, -_LARGEST_EDGE), _LARGEST_EDGE)
        step = steps[done - 1] = plan.learning_rate * math.atanh(edge)
        mass = advance(problem, step, output, sign, margin, _RESIDUAL_CAP)
        if not len(held_out):
            kept = done
            continue
        loss = (np.logaddexp(0, -2 * margin.reshape(-1)[held_out]) * rows.weight[held_out]).sum()
        if loss < least:
            kept, least = done, loss
        elif done - kept >= plan.patience:
            break
    return Ensemble(intercept, steps[:kept], frequencies[:kept], phases[:kept], shares[:kept])


def _held_out(rows: TrainingRows, fraction: float, rng: np.random.Generator) -> NDArray:
    """A stratified share of the rows; none, unless at least two classes can spare one."""
    parts = []
    for code in range(len(rows.classes) if fraction else 0):
        members = np.flatnonzero(rows.codes == code)
        if (count := min(round(fraction * len(members)), len(members) - 1)) > 0:
            parts.append(rng.choice(members, count, replace=False))
    return np.sort(np.concatenate(parts)) if len(parts) > 1 else np.empty(0, np.intp)


def _sample_space(rows: int, features: int, size: int | None) -> tuple | None:
    if size is None or rows <= size:
        return None
    tiles = _empty_tiles(size, features)
    return (tiles, *_aligned_zeros((2, len(tiles), tiles.shape[2])))


def _empty_tiles(rows: int, features: int) -> NDArray:
    """Room for the rows in equal tiles, each small enough to be read twice from the cache."""
    groups = math.ceil(rows / _LANES)
    count = math.ceil(groups / min(max(_TILE_VALUES // (features * _LANES), 2), 16))
    return _aligned_zeros((count, features, math.ceil(groups / count) * _LANES))


def _aligned_zeros(shape: tuple[int, ...]) -> NDArray:
    """Float32 zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)
