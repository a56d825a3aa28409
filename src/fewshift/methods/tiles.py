"""A booster's training rows and their residuals, and the kernels that pass over all of them.

The kernels read the rows as tiles: standardised float32 blocks, feature by feature.
"""

# Numba's kernels take no keyword-only arguments.
# ruff: noqa: FBT001

import math
from collections.abc import Callable, Iterator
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
from fewshift.methods.waves import TrainingRows, column_scales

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


class Layout:
    """``tiles`` holds (squash(x, centre, scale) − mean) · gain; a constant column's gain is 0."""

    def __init__(self, rows: TrainingRows, threads: Threads, *, compress: bool) -> None:
        count = len(rows.index)
        self.centre, self.scale, varies = column_scales(rows.X, rows.index, compress=compress)
        self.tiles = tiles = _aligned_zeros(_tile_shape(count, len(varies)))
        sums, squares = moments = np.zeros((2, *tiles.shape[:2]))
        scaling = self.centre, self.scale
        threads.over_tiles(fill, tiles, rows.X, rows.index, scaling, tiles, moments)
        # A median lies within a standard deviation of the mean, so this difference loses no digits.
        self.mean = sums.sum(axis=0) / count
        self.gain = varies / np.sqrt(np.maximum(squares.sum(axis=0) / count - self.mean**2, 1e-40))
        shift, stretch = self.mean.astype(f32)[:, None], self.gain.astype(f32)[:, None]

        def standardise(first: int, last: int) -> None:
            for tile in tiles[first:last]:
                tile -= shift
                tile *= stretch

        threads.over_tiles(standardise, tiles)


class Residuals:
    """One class against the rest: the rows' ``margins`` so far, and what is left to learn.

    The ensemble starts at ``intercept``. ``weights`` sum to 1.
    """

    def __init__(
        self,
        tiles: NDArray,
        is_positive: NDArray,
        weights: NDArray,
        threads: Threads,
        logistic: bool,
    ) -> None:
        self._tiles, self._threads, self._logistic = tiles, threads, logistic
        share = np.clip(weights[is_positive].sum(), _SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
        self.intercept = 0.5 * math.log(share / (1 - share))
        if logistic:
            # A rare class's residuals start small. In units of their spread, one penalty suits all.
            weights = weights * math.cosh(self.intercept)
        vectors = _aligned_zeros((6, len(tiles), tiles.shape[2]))
        sign, own_weight, margin, weight, residual, self._output = vectors
        sign.reshape(-1)[: len(weights)] = np.where(is_positive, 1, -1)
        own_weight.reshape(-1)[: len(weights)] = weights
        weight += own_weight
        margin += self.intercept * sign
        self.margins = margin.reshape(-1)[: len(weights)]
        self._problem, self._state = (tiles, residual, weight, logistic), (sign, own_weight, margin)
        self._sums, self._running = np.zeros((len(tiles), 5)), np.zeros(len(tiles) + 1)
        advance(self._problem, self._state, 0.0, 0.0, self._output, self._running)

    def problems(self, most: int | None, count: int, rng: np.random.Generator) -> Iterator[list]:
        """Yield what each round's learner is fitted to: all rows, or ``most`` in ``count`` samples."""
        while most is None or len(self.margins) <= most:
            yield [self._problem]
        shape = _tile_shape(math.ceil(most / count), self._tiles.shape[1])
        samples = _aligned_zeros((count, *shape)), *_aligned_zeros((2, count, shape[0], shape[2]))
        problems = [(*sample, self._logistic) for sample in zip(*samples, strict=True)]
        while True:
            arguments = self._problem, self._running, rng.random(), samples
            self._threads.over_tiles(draw, self._tiles, *arguments)
            yield problems

    def add(self, learner: tuple, rate: float) -> tuple[float, float]:
        """Add (frequencies, phases, shares), and return its weight and the intercept's change."""
        problem, sums, running = self._problem, self._sums, self._running
        self._threads.over_tiles(evaluate, self._tiles, problem, *learner, self._output, sums)
        step, shift = choose_step(sums, running[-1], len(self.margins), self._logistic, rate)
        advance(problem, self._state, step, shift, self._output, running)
        return step, shift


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
