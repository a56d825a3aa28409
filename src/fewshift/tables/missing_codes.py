"""Numbers that stand for "missing", such as -999, and the ranges of columns by which they are told."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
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


@dataclass(frozen=True)
class Ranges:
    """Each column's finite extremes, with ``low > high`` if it has none, and some of the rows.

    One pass over many columns of plain numbers finds the few that need a closer look.
    """

    low: np.ndarray
    high: np.ndarray
    has_gaps: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, rows: Any, positions: np.ndarray) -> "Ranges":
        low, high = np.full(len(positions), np.inf), np.full(len(positions), -np.inf)
        has_gaps = np.zeros(len(positions), bool)
        stride, samples = max(1, len(rows) // MEDIAN_SAMPLE), []
        for _, block in number_blocks(rows, positions):
            if not (finite := np.isfinite(block)).all():
                block = np.where(finite, block, np.nan)
                has_gaps |= ~finite.all(axis=0)
            low = np.fmin(low, np.fmin.reduce(block, axis=0))
            high = np.fmax(high, np.fmax.reduce(block, axis=0))
            samples.append(block[::stride].copy())
        return cls(low, high, has_gaps, np.concatenate(samples))

    @cached_property
    def may_have_codes(self) -> np.ndarray:
        """A mask of the columns that end in a code for "missing", or have one in the sample."""
        found = np.isin(self.low, _CODES) | np.isin(self.high, _CODES)
        deep = np.flatnonzero(self.low < -999)
        found[deep] |= np.isin(self.sample[:, deep], _CODES[_CODES <= -999]).any(axis=0)
        small = np.flatnonzero(np.isin(self.low, _SMALL_CODES))
        cells = self.sample[:, small]
        found[small] |= ~((cells < 0) & ~np.isin(cells, _SMALL_CODES)).any(axis=0)
        return found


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
