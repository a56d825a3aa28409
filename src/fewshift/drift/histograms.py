"""Columns as histograms, and the test of whether two samples' histograms differ.

A table of histograms has the shape (n_bins, n_columns). Its last bin holds the gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from fewshift.tables.column import Column

# The tests of one column count as about this many independent ones, given that the tail bound
# exp(−evidence) is itself a few times too cautious.
_TESTS_PER_COLUMN = 4


@dataclass(frozen=True)
class ColumnChanges:
    """How each column differs between two samples; all arrays have the shape (n_columns,).

    ``distance`` is the Kolmogorov-Smirnov distance of the known values, at the bin edges. The
    masks say whether the values, or the share of gaps, differ both surely and by enough to matter.
    """

    distance: NDArray[np.float64]
    values_differ: NDArray[np.bool_]
    gaps_differ: NDArray[np.bool_]


@dataclass(frozen=True)
class ShareTest:
    """A binomial likelihood-ratio test of two shares, corrected for the width of the table.

    ``false_alarms`` is the chance of flagging any column of two tables that are alike.
    ``least_effect`` is Cohen's h; a shift by one standard deviation is about 0.8.
    """

    n_columns: int
    false_alarms: float
    least_effect: float

    def differ(self, p: NDArray, n: NDArray | float, q: NDArray, m: NDArray | float) -> NDArray:
        """Mask the shares ``p`` of ``n`` rows that differ from the shares ``q`` of ``m`` rows."""
        p, q = p.clip(0, 1), q.clip(0, 1)
        pooled = ((n * p + m * q) / np.maximum(n + m, 1e-300)).clip(1e-12, 1 - 1e-12)
        evidence = n * divergence(p, pooled) + m * divergence(q, pooled)
        needed = np.log(_TESTS_PER_COLUMN * self.n_columns / self.false_alarms)
        return (evidence > needed) & (np.abs(cohens_h(p, q)) >= self.least_effect)

    def compare(self, before: NDArray, n: float, after: NDArray, m: float) -> ColumnChanges:
        """Compare histograms of ``n`` and ``m`` rows, by the share below each edge.

        Unlike Kolmogorov and Smirnov's test, this sees the tails and rare indicators.
        """
        n_known, m_known = n * before[:-1].sum(axis=0), m * after[:-1].sum(axis=0)
        p, q = cumulative(before), cumulative(after)
        return ColumnChanges(
            distance=np.abs(p - q).max(axis=0) * ((n_known > 0) & (m_known > 0)),
            values_differ=self.differ(p, n_known, q, m_known).max(axis=0),
            gaps_differ=self.differ(before[-1], n, after[-1], m),
        )


def cohens_h(before: NDArray, after: NDArray) -> NDArray:
    """Return the size of a change in shares, on a scale where rare and common ones are as noisy."""
    return 2 * (np.arcsin(np.sqrt(after.clip(0, 1))) - np.arcsin(np.sqrt(before.clip(0, 1))))


def divergence(seen: NDArray | float, expected: NDArray | float) -> NDArray:
    """Return the log-likelihood ratio, per row, of a share that was seen against one expected."""
    return rel_entr(seen, expected) + rel_entr(1 - seen, 1 - expected)


def quantiles(values: NDArray, levels: NDArray) -> NDArray:
    """Return observed values at these levels, as (n_levels, n_columns); NaN for an empty column."""
    known = len(values) - np.isnan(values).sum(axis=0)
    places = np.rint(levels[:, None] * np.maximum(known - 1, 0)).astype(np.intp)
    return np.take_along_axis(np.sort(values, axis=0), places, axis=0)


def rounding(edges: NDArray, span: NDArray) -> NDArray:
    """Return how far a value may lie from each edge by rounding alone, as between file formats.

    Edges move out by this much, so that a common value stays in its bin. It is capped by the
    column's ``span``, for values that are large but close together.
    """
    return 2e-7 * np.minimum(np.abs(edges), np.where(span > 0, 1e3 * span, np.inf))


def binned(values: NDArray, edges: NDArray) -> NDArray[np.uint8]:
    """Return the number of edges below each value. Gaps get the last bin, ``len(edges) + 1``."""
    bins = np.isnan(values).astype(np.uint8) * np.uint8(len(edges) + 1)
    for edge in edges:
        bins += values > edge
    return bins


def histograms(bins: NDArray, n_bins: int, weights: NDArray | None = None) -> NDArray:
    """Return the share of the rows in each bin of each column."""
    width = bins.shape[1]
    cells = (bins.astype(np.intp) * width + np.arange(width)).ravel()
    each = None if weights is None else np.repeat(weights, width)
    counts = np.bincount(cells, each, n_bins * width).reshape(n_bins, width)
    return counts / np.maximum(counts.sum(axis=0), 1e-300)


def cumulative(shares: NDArray) -> NDArray:
    """Return the distribution function of the known values, at each edge."""
    below = shares[:-1].cumsum(axis=0)
    return below[:-1] / np.maximum(below[-1], 1e-300)


def mid_ranks(bins: NDArray, shares: NDArray) -> NDArray[np.float32]:
    """Return each value's rank among the rows behind ``shares``, from −½ to ½, and 0 for a gap."""
    middle = shares[:-1].cumsum(axis=0) - (shares[:-1] + shares[:-1].sum(axis=0)) / 2
    table = np.vstack([middle, np.zeros(shares.shape[1])]).astype(np.float32)
    return table[bins, np.arange(bins.shape[1])]


def level_counts(columns: Sequence[Column]) -> dict[int, int]:
    """Return each category's number of codes, by position. The last is for unlisted levels."""
    return {j: len(c.categories) + 1 for j, c in enumerate(columns) if c.kind == "category"}


def level_shares(cells: NDArray, n_levels: int, weights: NDArray | None = None) -> NDArray:
    """Return the share of each level among a category's cells that are not gaps."""
    known = ~np.isnan(cells)
    each = None if weights is None else weights[known]
    counts = np.bincount(cells[known].astype(np.intp), each, n_levels)
    return counts / max(counts.sum(), 1e-300)
