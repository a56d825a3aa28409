"""One pass over many columns of plain numbers, to find the few that need a closer look."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fewshift.columns._frames import number_blocks
from fewshift.columns._missing import CODES, SMALL_CODES

SAMPLE = 1_000


@dataclass(frozen=True)
class Extremes:
    """For each column its finite extremes, with ``low > high`` if it has none, and some rows."""

    low: np.ndarray
    high: np.ndarray
    has_gaps: np.ndarray
    sample: np.ndarray

    @cached_property
    def may_have_codes(self) -> np.ndarray:
        """A mask of the columns that end in a code for "missing", or have one in the sample."""
        found = np.isin(self.low, CODES) | np.isin(self.high, CODES)
        deep = np.flatnonzero(self.low < -999)
        found[deep] |= np.isin(self.sample[:, deep], CODES[CODES <= -999]).any(axis=0)
        small = np.flatnonzero(np.isin(self.low, SMALL_CODES))
        cells = self.sample[:, small]
        found[small] |= ~((cells < 0) & ~np.isin(cells, SMALL_CODES)).any(axis=0)
        return found


def survey_numbers(rows: Any, positions: np.ndarray) -> Extremes:
    low, high = np.full(len(positions), np.inf), np.full(len(positions), -np.inf)
    has_gaps = np.zeros(len(positions), bool)
    stride, samples = max(1, len(rows) // SAMPLE), []
    for _, block in number_blocks(rows, positions):
        if not (finite := np.isfinite(block)).all():
            block = np.where(finite, block, np.nan)
            has_gaps |= ~finite.all(axis=0)
        low = np.fmin(low, np.fmin.reduce(block, axis=0))
        high = np.fmax(high, np.fmax.reduce(block, axis=0))
        samples.append(block[::stride].copy())
    return Extremes(low, high, has_gaps, np.concatenate(samples))
