"""Growing extremely randomised trees (Geurts et al. 2006), compiled.

scikit-learn's take several times as long, and would be the slowest part of a fit.
"""

import numpy as np
from numpy.typing import NDArray

from fewshift.compiling import kernel

_MOST_ROWS = 512  # a node's cut is chosen on at most this many of its rows


@kernel(reorder=True)
def grow(
    columns: NDArray,
    codes: NDArray,
    weights: NDArray,
    draws: NDArray,
    tries: int,
    least: int,
    seed: int,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return one tree's features, thresholds, left children and class totals, as ``Forest`` has them.

    ``columns`` is (n_features, n_rows), and ``draws`` lists those that may be cut. Each
    node takes the best of ``tries`` random cuts by Gini's index, and leaves have ``least`` rows.
    """
    np.random.seed(seed)
    size, n_classes = len(codes), codes.max() + 1
    room = 2 * size + 1
    features, lefts = np.zeros(room, np.uint32), np.arange(room).astype(np.uint32)
    thresholds, totals = np.full(room, np.inf, np.float32), np.zeros((room, n_classes), np.float32)
    spans, rows = np.zeros((room, 2), np.int64), np.arange(size).astype(np.uint32)
    sample, masses = np.empty(_MOST_ROWS, np.uint32), np.empty((n_classes, _MOST_ROWS), np.float32)
    cells = np.empty(_MOST_ROWS, np.float32)
    spans[0, 1], node, count = size, -1, 1
    while node + 1 < count:
        node += 1
        start, end = spans[node, 0], spans[node, 1]
        mixed = False
        for i in range(start, end):
            totals[node, codes[rows[i]]] += weights[rows[i]]
            mixed |= codes[rows[i]] != codes[rows[start]]
        if end - start < 2 * least or not mixed:
            continue
        stride, taken = 1 + (end - start) // _MOST_ROWS, 0
        for i in range(start + np.random.randint(stride), end, stride):
            sample[taken] = row = rows[i]
            for code in range(n_classes):
                masses[code, taken] = weights[row] * (codes[row] == code)
            taken += 1
        best, tried = 0.0, 0
        for _ in range(4 * tries):
            feature = draws[int(np.random.random() * len(draws))]
            low = high = columns[feature, sample[0]]
            for i in range(taken):
                cells[i] = cell = columns[feature, sample[i]]
                low, high = min(low, cell), max(high, cell)
            if low == high:
                continue
            cut = np.float32(low + np.random.random() * (high - low))
            purity = _purity(cells, masses, taken, cut, max(1, least // stride))
            if purity > best:
                best, features[node], thresholds[node] = purity, feature, cut
            tried += 1
            if tried >= tries and best > 0:
                break
        if best > 0:
            middle = start
            for i in range(start, end):
                row = rows[i]
                rows[i], rows[middle] = rows[middle], row
                middle += columns[features[node], row] <= thresholds[node]
            spans[count, 0], spans[count, 1] = start, middle
            spans[count + 1, 0], spans[count + 1, 1] = middle, end
            lefts[node] = count
            count += 2
    return features[:count], thresholds[:count], lefts[:count], totals[:count]


@kernel(reorder=True, inner=True)
def _purity(cells: NDArray, masses: NDArray, taken: int, cut: np.float32, least: int) -> float:
    """Return Σ class weight² / weight over both sides of a cut, or 0 if a side is too small."""
    count = 0
    for i in range(taken):
        count += cells[i] > cut
    right = left = right_squares = left_squares = 1e-12
    for code in range(len(masses) if least <= count <= taken - least else 0):
        above = below = np.float32(0)
        for i in range(taken):
            mass = masses[code, i]
            above += mass if cells[i] > cut else np.float32(0)
            below += np.float32(0) if cells[i] > cut else mass
        right, right_squares = right + float(above), right_squares + float(above * above)
        left, left_squares = left + float(below), left_squares + float(below * below)
    return right_squares / right + left_squares / left if right > 1e-12 else 0.0
