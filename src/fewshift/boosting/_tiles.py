"""The training rows as the kernels read them: standardised float32 blocks, feature by feature."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.boosting._passes import fill
from fewshift.boosting._rows import TrainingRows
from fewshift.boosting._scaling import column_scales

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
