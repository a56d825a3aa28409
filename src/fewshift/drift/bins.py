"""Columns as quantile bins, and the test of whether two binned samples differ."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

# The tests of one column count as about this many independent ones, given that the tail bound
# exp(−evidence) is itself a few times too cautious.
_TESTS_PER_COLUMN = 4


@dataclass(frozen=True)
class ColumnChanges:
    """How each column differs between two samples; all arrays have the shape (n_columns,).

    ``distance`` is the largest gap between the distribution functions of the known values (the
    Kolmogorov-Smirnov distance at the bin edges). The flags say whether the values, or the share
    of gaps, differ both surely and by enough to matter.
    """

    distance: NDArray[np.float64]
    values_differ: NDArray[np.bool_]
    gaps_differ: NDArray[np.bool_]


def quantiles(values: NDArray, levels: NDArray) -> NDArray:
    """Observed values at these levels, of shape (n_levels, n_columns); NaN for an empty column."""
    known = len(values) - np.isnan(values).sum(axis=0)
    places = np.rint(levels[:, None] * np.maximum(known - 1, 0)).astype(np.intp)
    return np.take_along_axis(np.sort(values, axis=0), places, axis=0)


def rounding(edges: NDArray, span: NDArray) -> NDArray:
    """How far a value may stray from each edge by rounding alone, as between file formats.

    Edges move out by this much, so that a common value stays in its bin. It is capped by the
    column's ``span``, for values that are large but close together.
    """
    return 2e-7 * np.minimum(np.abs(edges), np.where(span > 0, 1e3 * span, np.inf))


def binned(values: NDArray, edges: NDArray) -> NDArray[np.uint8]:
    """The number of edges below each value. Gaps get the last bin, ``len(edges) + 1``."""
    codes = np.isnan(values).astype(np.uint8) * np.uint8(len(edges) + 1)
    for edge in edges:
        codes += values > edge
    return codes


def histograms(codes: NDArray, n_bins: int, weights: NDArray | None = None) -> NDArray:
    """The share of rows in each bin, of shape (n_bins, n_columns)."""
    width = codes.shape[1]
    cells = (codes.astype(np.intp) * width + np.arange(width)).ravel()
    each = None if weights is None else np.repeat(weights, width)
    counts = np.bincount(cells, each, n_bins * width).reshape(n_bins, width)
    return counts / np.maximum(counts.sum(axis=0), 1e-300)


def mid_ranks(codes: NDArray, shares: NDArray) -> NDArray[np.float32]:
    """Each value's rank among the rows behind ``shares``, from −½ to ½, and 0 for a gap."""
    middle = shares[:-1].cumsum(axis=0) - (shares[:-1] + shares[:-1].sum(axis=0)) / 2
    table = np.vstack([middle, np.zeros(shares.shape[1])]).astype(np.float32)
    return table[codes, np.arange(codes.shape[1])]


def cumulative(shares: NDArray) -> NDArray:
    """The distribution function of the known values, at each edge."""
    below = shares[:-1].cumsum(axis=0)
    return below[:-1] / np.maximum(below[-1], 1e-300)


def effective_rows(weights: NDArray) -> float:
    """The number of equally weighted rows that would be as informative (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def difference(
    ours: NDArray, n: float, theirs: NDArray, m: float, *, false_alarms: float, least_effect: float
) -> ColumnChanges:
    """Compare histograms of ``n`` and ``m`` rows.

    Each edge gets a binomial likelihood-ratio test, which unlike Kolmogorov-Smirnov's sees the tails
    and rare indicators. ``false_alarms`` is the chance of flagging any column of equal tables.
    ``least_effect`` is Cohen's h; a shift by one deviation is about 0.8.
    """
    needed = evidence_needed(ours.shape[1], false_alarms)
    our_known, their_known = n * ours[:-1].sum(axis=0), m * theirs[:-1].sum(axis=0)
    p, q = cumulative(ours), cumulative(theirs)
    return ColumnChanges(
        np.abs(p - q).max(axis=0) * ((our_known > 0) & (their_known > 0)),
        shares_differ(p, our_known, q, their_known, needed, least_effect).max(axis=0),
        shares_differ(ours[-1], n, theirs[-1], m, needed, least_effect),
    )


def evidence_needed(n_columns: int, false_alarms: float) -> float:
    """The log-likelihood ratio that one test must pass, in a table of this width."""
    return float(np.log(_TESTS_PER_COLUMN * n_columns / false_alarms))


def shares_differ(
    p: NDArray, n: NDArray | float, q: NDArray, m: NDArray | float, needed: float, effect: float
) -> NDArray[np.bool_]:
    """Whether shares of ``n`` and ``m`` rows differ surely, and by Cohen's h of ``effect``."""
    p, q = p.clip(0, 1), q.clip(0, 1)
    pooled = ((n * p + m * q) / np.maximum(n + m, 1e-300)).clip(1e-12, 1 - 1e-12)
    evidence = sum(
        rows * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
        for share, rows in ((p, n), (q, m))
    )
    large = 2 * np.abs(np.arcsin(np.sqrt(p)) - np.arcsin(np.sqrt(q))) >= effect
    return (evidence > needed) & large
