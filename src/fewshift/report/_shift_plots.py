"""The plots of a diagnosis, each as the data address of an SVG image."""

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from fewshift.columns import date_text
from fewshift.report._plots import SOURCE, STATES, TARGET, address, new_axes

# What a small plot can show apart: features with stems, dots, values as bars, and bins.
_MOST_STEMS, _MOST_DOTS, _MOST_BARS, _BINS = 100, 400, 8, 30


def ranking(scores: NDArray, states: NDArray) -> str:
    """Plot similarity from the most alike feature to the least."""
    axes = new_axes(9.6, 2.0, "features, from the most alike to the least", "similarity")
    order = np.argsort(-scores, kind="stable")
    places = np.arange(1, len(order) + 1)
    for state in ("stable", "moved", "broken"):
        shown = np.flatnonzero(states[order] == state)
        shown = shown[:: len(shown) // _MOST_DOTS + 1]
        heights = scores[order][shown]
        if len(order) <= _MOST_STEMS:
            axes.vlines(places[shown], 0, heights, color=STATES[state], linewidth=1.5)
        size = 5 if len(order) <= _MOST_STEMS else 3
        axes.plot(places[shown], heights, "o", color=STATES[state], markersize=size, clip_on=False)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return address(axes)


def distributions(source: NDArray, target: NDArray, *, dates: bool = False) -> str:
    """Plot two histograms on one scale. The outermost bars take in the outliers."""
    axes = new_axes(3.3, 1.9)
    samples = [values[np.isfinite(values)] for values in (source, target)]
    ends = np.ravel([np.quantile(values, [0.005, 0.995]) for values in samples if len(values)])
    levels = np.unique(np.concatenate(samples))
    if 0 < len(levels) <= _MOST_BARS:
        places = np.arange(len(levels))
        for values, side, colour in zip(samples, (-0.2, 0.2), (SOURCE, TARGET), strict=True):
            shares = (values[:, None] == levels).sum(axis=0) / max(len(values), 1)
            axes.bar(places + side, shares, 0.38, color=colour)
        labels = [date_text(level) if dates else f"{level:.4g}" for level in levels]
        axes.set_xticks(places, labels, rotation=45 if dates and len(levels) > 3 else 0)
    elif len(levels):
        low, high = (ends.min(), ends.max()) if np.ptp(ends) > 0 else (levels[0], levels[-1])
        for values, colour in zip(samples, (SOURCE, TARGET), strict=True):
            counts, edges = np.histogram(
                (values.clip(low, high) - low) / (high - low), _BINS, (0, 1)
            )
            shares, edges = counts / max(len(values), 1), low + edges * (high - low)
            axes.stairs(shares, edges, fill=True, color=colour, alpha=0.3)
            axes.stairs(shares, edges, color=colour, linewidth=1.2)
        if dates:
            ticks = low + np.array([0.1, 0.5, 0.9]) * (high - low)
            axes.set_xticks(ticks, [date_text(tick) for tick in ticks])
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return address(axes)


def relation(source: NDArray, target: NDArray) -> str:
    """Plot two columns against each other, in both tables."""
    axes = new_axes(3.3, 1.9)
    for pairs, colour in ((source, SOURCE), (target, TARGET)):
        pairs = pairs[:: len(pairs) // (_MOST_DOTS // 2) + 1]
        axes.plot(*pairs.T, "o", color=colour, markersize=2.6, alpha=0.6, markeredgewidth=0)
    return address(axes)
