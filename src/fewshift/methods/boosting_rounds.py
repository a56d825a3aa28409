"""The boosting loop, and the kernels that pass over every training row.

One class is boosted against the rest, round by round, on threads. The kernels read the rows as
tiles: standardised float32 blocks, feature by feature.
"""

# Numba's kernels take no keyword-only arguments.
# ruff: noqa: FBT001

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from numpy.typing import NDArray

from fewshift.compiling import kernel
from fewshift.methods.simd import ASINH_LIMIT, asinh, exp, project, sincos
from fewshift.methods.waves import TrainingRows, column_scales, draw_frequencies

# Tiles are a multiple of this wide, so that the widest unrolled vector loop leaves no remainder.
_LANES = 64
_TILE_VALUES = 1 << 15
# Below this many values a pass ends sooner than another thread wakes.
_THREAD_VALUES = 1 << 20
_SMALLEST_SHARE = 1e-12
_LARGEST = float(np.finfo(np.float64).max)
_LARGEST_EDGE = 0.96
_LARGEST_STEP = 8.0
# Added, over the number of rows, to a learner's variance: steps are timid while rows are few.
_DAMPING_ROWS = 200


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


def boost(
    rows: TrainingRows, plan: RoundSettings, seed: int, threads: int
) -> tuple[Layout, list[Ensemble]]:
    """Fit one ensemble for the second of two classes, or one for each of more."""
    positives = [1] if len(rows.classes) == 2 else list(range(len(rows.classes)))
    split_rng, *rngs = np.random.default_rng(seed).spawn(1 + len(positives))
    held_out = _held_out(rows, plan.validation_fraction, split_rng)
    with ThreadPoolExecutor(threads) as pool:
        layout = _lay_out(rows, Threads(pool, threads), compress=plan.compress)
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

    vectors = _aligned_zeros((6, len(tiles), tiles.shape[2]))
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
    shape = _tile_shape(math.ceil(plan.sample_size / count), features)
    return (_aligned_zeros((count, *shape)), *_aligned_zeros((2, count, shape[0], shape[2])))


def _lay_out(rows: TrainingRows, threads: Threads, *, compress: bool) -> Layout:
    centre, scale, varies = column_scales(rows.X, rows.index, compress=compress)
    tiles = _aligned_zeros(_tile_shape(len(rows.index), len(centre)))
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


def _tile_shape(rows: int, features: int) -> tuple[int, int, int]:
    """The shape that holds the rows in equal tiles, each small enough for the cache."""
    groups = math.ceil(rows / _LANES)
    count = math.ceil(groups / min(max(_TILE_VALUES // (features * _LANES), 2), 16))
    return count, features, math.ceil(groups / count) * _LANES


def _aligned_zeros(shape: tuple[int, ...]) -> NDArray:
    """Float32 zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


@kernel()
def fingerprint(X: NDArray, codes: NDArray, keys: NDArray) -> None:
    """A 64-bit hash of each row and its class."""
    row = np.empty(X.shape[1])
    bits = row.view(u64)
    for i in range(len(X)):
        for j in range(len(row)):
            row[j] = X[i, j] + 0.0  # turns −0 into 0
        key = u64(codes[i]) * u64(0xD6E8FEB86659FD93)
        for j in range(len(row)):
            mixed = bits[j] + u64(j + 1) * u64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> u64(30))) * u64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> u64(27))) * u64(0x94D049BB133111EB)
            key += mixed ^ (mixed >> u64(31))
        keys[i] = key


@kernel()
def fill(
    X: NDArray, index: NDArray, scaling: tuple, tiles: NDArray, sums: NDArray, first: int, last: int
) -> None:
    """Write ``squash(X[index], *scaling)`` to the tiles, and their Σ u and Σ u² to ``sums``."""
    centre, scale = scaling
    width = tiles.shape[2]
    values = np.empty((len(centre), width))
    for t in range(first, last):
        members = index[t * width : (t + 1) * width]
        for i in range(len(members)):
            for j in range(len(centre)):
                values[j, i] = X[members[i], j]
        for j in range(len(centre)):
            column, out = values[j, : len(members)], tiles[t, j, : len(members)]
            middle, unit, wild = centre[j], scale[j], 0
            for i in range(len(out)):
                column[i] = (column[i] - middle) / unit
                wild += abs(column[i]) > ASINH_LIMIT
                out[i] = asinh(f32(max(min(column[i], ASINH_LIMIT), -ASINH_LIMIT)))
            for i in range(len(out) if wild else 0):
                out[i] = math.asinh(max(min(column[i], _LARGEST), -_LARGEST))
            sums[0, t, j], sums[1, t, j] = _moments(out)


@kernel(reorder=True, inner=True)
def _moments(values: NDArray) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(values)):
        total += np.float64(values[i])
        squares += np.float64(values[i]) ** 2
    return total, squares


@kernel(reorder=True)
def evaluate(
    problem: tuple,
    frequencies: NDArray,
    phases: NDArray,
    shares: NDArray,
    output: NDArray,
    sums: NDArray,
    first: int,
    last: int,
) -> None:
    """Write h = Σ share·cos(ω·x − phase) to ``output``, and what a step needs to ``sums``.

    A tile's sums are Σ g, Σ g·h, Σ c, Σ c·h and Σ c·h², where g = weight·r is the slope of the loss
    and c = weight·|r|·(2 − |r|) is the curvature of the log loss.
    """
    tiles, residual, weight, _ = problem
    scratch = np.empty(tiles.shape[2], f32)
    for t in range(first, last):
        for i in range(len(scratch)):
            output[t, i] = 0
        for j in range(len(frequencies)):
            project(tiles[t], frequencies[j], f32(-phases[j]), scratch)
            share = f32(shares[j])
            for i in range(len(scratch)):
                output[t, i] += share * sincos(scratch[i])[1]
        slope = edge = bend = bend_h = bend_hh = f32(0)
        for i in range(len(scratch)):
            h, g = output[t, i], weight[t, i] * residual[t, i]
            c = abs(g) * (f32(2) - abs(residual[t, i]))
            slope += g
            edge += g * h
            bend += c
            bend_h += c * h
            bend_hh += c * h * h
        sums[t, 0], sums[t, 1], sums[t, 2] = slope, edge, bend
        sums[t, 3], sums[t, 4] = bend_h, bend_hh


@kernel()
def choose_step(
    sums: NDArray, mass: float, rows: int, logistic: bool, rate: float
) -> tuple[float, float]:
    """The learner's weight α and the intercept's change, from the sums of ``evaluate``."""
    slope = edge = bend = bend_h = bend_hh = 0.0
    for t in range(len(sums)):
        slope, edge, bend = slope + sums[t, 0], edge + sums[t, 1], bend + sums[t, 2]
        bend_h, bend_hh = bend_h + sums[t, 3], bend_hh + sums[t, 4]
    if not logistic:
        # atanh(Σwyh / Σw) = ½ ln[(Σw + Σwyh) / (Σw − Σwyh)]
        return rate * math.atanh(_within(edge / mass, _LARGEST_EDGE)), 0.0
    # A damped Newton step in both, so that a learner's mean does not count against it.
    bend = max(bend, 1e-30)
    mean = bend_h / bend
    variance = max(bend_hh / bend - mean * mean, 0.0) + _DAMPING_ROWS / rows
    step = rate * _within((edge - mean * slope) / (bend * variance), _LARGEST_STEP)
    return step, rate * _within(slope / bend, 1.0) - step * mean


@kernel(inner=True)
def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel(reorder=True)
def advance(
    problem: tuple, state: tuple, step: float, shift: float, output: NDArray, running: NDArray
) -> None:
    """Add step·h + shift to H, renew the residuals, and write the running Σ weight·|r| by tile.

    ``state`` is (y, the row's own weight, the margin yH). The product weight·r is the slope of the
    loss: y·exp(−yH), or 2y / (1 + exp(2yH)) for the log loss. Either way |r| ≤ 2, so that a
    learner's exp(−r·h) cannot overflow; the excess of exp(−yH) goes to the weight.
    """
    _, residual, weight, logistic = problem
    sign, own_weight, margin = state
    running[0], length, lift = 0.0, f32(step), f32(shift)
    for t in range(len(margin)):
        total = f32(0)
        for i in range(margin.shape[1]):
            margin[t, i] += sign[t, i] * (length * output[t, i] + lift)
        if logistic:
            for i in range(margin.shape[1]):
                size = f32(2) / (f32(1) + exp(f32(2) * margin[t, i]))
                residual[t, i] = sign[t, i] * size
                total += weight[t, i] * size
        else:
            for i in range(margin.shape[1]):
                full = exp(-margin[t, i])
                size = full if full < f32(2) else f32(2)
                residual[t, i] = sign[t, i] * size
                weight[t, i] = own_weight[t, i] * (full / size)
                total += own_weight[t, i] * full
        running[t + 1] = running[t] + np.float64(total)


@kernel()
def draw(
    problem: tuple, running: NDArray, offset: float, samples: tuple, first: int, last: int
) -> None:
    """Add to ``samples`` the rows of these tiles that are drawn, in proportion to weight·|r|.

    ``running`` is that mass before each tile, and then in all. The draw is systematic, from
    ``offset`` in [0, 1), so each tile knows its places in the samples and threads can share the
    work. ``samples`` is (tiles, residual, weight), each with a leading axis of samples, which take
    the drawn rows in turn. Weights undo a row's chance, so that loss and gradient are unbiased.
    """
    tiles, residual, weight, _ = problem
    sample_tiles, sample_residual, sample_weight = samples
    count, width, size = len(sample_weight), sample_weight.shape[2], sample_weight.size
    density = size / running[-1]
    picks, own = np.empty(size + 1, np.uint32), np.empty(width, np.uint32)
    for t in range(first, last):
        start = min(int(running[t] * density + offset), size)
        end = size if t == len(tiles) - 1 else min(int(running[t + 1] * density + offset), size)
        ahead = running[t] * density + offset - start
        _pick(weight[t], residual[t], density, ahead, picks[: end - start + 1])
        for s in range(count):
            place, stop = (start - s + count - 1) // count, (end - s + count - 1) // count
            while place < stop:
                slot, at = divmod(place, width)
                taken = min(stop - place, width - at)
                for k in range(taken):
                    i = own[k] = picks[(place + k) * count + s - start]
                    sample_residual[s, slot, at + k] = residual[t, i]
                    # Rounding can end a tile's draw on a row that has no weight.
                    sample_weight[s, slot, at + k] = (
                        count / (density * abs(residual[t, i])) if weight[t, i] > 0 else 0
                    )
                for j in range(tiles.shape[1]):
                    source, target = tiles[t, j], sample_tiles[s, slot, j, at:]
                    for k in range(u64(taken)):
                        target[k] = source[own[k]]
                place += taken


@kernel(inner=True)
def _pick(weight: NDArray, residual: NDArray, density: float, ahead: float, picks: NDArray) -> None:
    """Write the row in which the running mass passes 1, 2, ... to all but the last of ``picks``.

    Every row writes itself to the next place, where the one that reaches it stays. That spares a
    branch which no processor can predict.
    """
    spare = u64(len(picks) - 1)
    for k in range(len(picks)):
        picks[k] = 0
    for i in range(len(weight)):
        picks[min(u64(np.int64(ahead)), spare)] = i
        ahead += density * (weight[i] * abs(residual[i]))
    # A heavy row takes the places that it leapt over too.
    for k in range(1, len(picks)):
        picks[k] = max(picks[k], picks[k - 1])
