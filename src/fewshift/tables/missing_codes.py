"""Numbers that stand for "missing", such as -999, and the ranges of columns by which they are told."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fewshift.tables.cells import class_key
from fewshift.tables.column import MEDIAN_SAMPLE
from fewshift.tables.frames import number_blocks

_NINES = [10**digits - 1 for digits in range(2, 11)]
_FRACTIONS = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9]
# The ends of the integer types, and the fill values of scientific formats.
_FILLS = [32767, 65535, 2**31 - 1, 2**32 - 1, 1e20, 1e30, 9.969209968386869e36]
_SIZES = np.array([*_NINES, *_FRACTIONS, *_FILLS], np.float64)
_EXACT = np.array([*_SIZES, *-_SIZES, -32768, -(2**31)])
# A file of float32 holds a fraction a little off. Whole codes must be exact: 1e8 is not 99999999.
_INEXACT = _EXACT[(np.round(_EXACT) != _EXACT) | (np.abs(_EXACT) >= 1e20)]
_CODES = np.union1d(_EXACT, _INEXACT.astype(np.float32))
# So often real values that only a heap of them below a column without negatives is a code.
_SMALL_CODES = (-9.0, -1.0)
_SMALLEST = 99
# A lone value must be this many times the column's largest, and a repeated one half of that.
_FAR = 4
_REPEATED = 5
# Amid at least so many other values, a code is so many times as common as the commonest.
_MANY_VALUES, _HEAP = 10, 3


def find_codes(
    numbers: np.ndarray, span: tuple[float, ...] = (), not_missing: Collection[str] = ()
) -> tuple[dict[float, int], tuple[float, ...]]:
    """The likely codes in a column with their counts, and the span of its other values.

    ``span`` is that of the rows seen before, and the result includes it.
    """
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    suspect = np.isin(values, [*_CODES, *_SMALL_CODES])
    suspect[suspect] = [not _is_listed(value, not_missing) for value in values[suspect]]
    ordinary, repeats = values[~suspect], counts[~suspect]
    known = [*span, *ordinary[:1], *ordinary[-1:]]
    found = {}
    for at in sorted(np.flatnonzero(suspect), key=lambda at: abs(values[at])):
        value, count = float(values[at]), int(counts[at])
        if known and _is_code(value, count, (min(known), max(known)), repeats, ordinary):
            found[value] = count
        else:
            known.append(value)
    return found, (float(min(known)), float(max(known))) if known else ()


def far_codes(span: tuple[float, ...], not_missing: Collection[str]) -> list[float]:
    """The usual codes that lie so far outside a column's span that they are gaps at first sight."""
    low, high = limits(span)
    far = _CODES[(low > _CODES) | (high < _CODES)].tolist()
    return [code for code in far if not _is_listed(code, not_missing)] if not_missing else far


def limits(span: tuple[float, ...], far: float = _FAR) -> tuple[float, float]:
    """The bounds beyond which a usual code is a gap, for ordinary values within ``span``."""
    if not span:
        return -np.inf, np.inf
    low, high = span
    return min(far * low, 1 - _SMALLEST), max(far * max(-low, high), _SMALLEST - 1)


def spelled(code: float) -> str:
    """A code as its table has it, without what a float32 has added."""
    return f"{code:.0f}" if code == round(code) and abs(code) < 1e20 else f"{code:.6g}"


def plain_spans(rows: Any, positions: np.ndarray) -> tuple[list[tuple[float, ...]], np.ndarray]:
    """The finite extremes of many columns of plain numbers in one pass, and some of their rows.

    A column has no span if it is empty, or if it may have codes and so needs `find_codes`.
    """
    low, high = np.full(len(positions), np.inf), np.full(len(positions), -np.inf)
    stride, samples = max(1, len(rows) // MEDIAN_SAMPLE), [np.empty((0, len(positions)))]
    for _, block in number_blocks(rows, positions):
        if np.isinf(block).any():
            block = np.where(np.isinf(block), np.nan, block)
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        samples.append(block[::stride].copy())
    sample = np.concatenate(samples)
    unsure = (low > high) | np.isin(low, _CODES) | np.isin(high, _CODES)
    deep, small = low < -999, np.isin(low, _SMALL_CODES)
    unsure[deep] |= np.isin(sample[:, deep], _CODES[_CODES <= -999]).any(axis=0)
    cells = sample[:, small]
    unsure[small] |= ~((cells < 0) & ~np.isin(cells, _SMALL_CODES)).any(axis=0)
    spans = zip(low.tolist(), high.tolist(), strict=True)
    return [() if flag else span for flag, span in zip(unsure, spans, strict=True)], sample


def _is_listed(value: float, not_missing: Collection[str]) -> bool:
    """Whether the user has named this number as a real value."""
    return class_key(spelled(value)) in map(class_key, not_missing)


def _is_code(
    value: float, count: int, span: tuple[float, float], repeats: np.ndarray, ordinary: np.ndarray
) -> bool:
    repeated, varied = count >= _REPEATED, len(ordinary) >= _MANY_VALUES
    if value in _SMALL_CODES:
        if span[0] < 0 or not (repeated and varied):
            return False
        # A thermometer's -1 is rarer than its 0 and 1, and lies next to them.
        return count > _HEAP * repeats[:2].max() or span[0] - value > span[1] - span[0]
    low, high = limits(span, _FAR / 2 if repeated else _FAR)
    if value < low or value > high:
        return True
    # Prices heap up at 999, but nothing real does at -999.
    rivals = repeats[ordinary != 0].max(initial=0)
    return value <= -999 and repeated and varied and count > _HEAP * rivals
