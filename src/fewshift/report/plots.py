"""The plots of a diagnosis, each as the data address of an SVG image."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from fewshift.evaluation.scores import CalibrationBin
from fewshift.tables.dates import date_text
from fewshift.training.outcome import RepresentationView

# --- The report's plots, each as the data address of an SVG image.
#
# No text of the user's is drawn here: Matplotlib would read ``$x$`` as mathematics and lacks most
# scripts. Names stand in the page beside the image. Nothing touches pyplot or ``rcParams``, which
# all threads share.


SOURCE, TARGET = "#3b6fb6", "#e07b28"
STATES = {"broken": "#c2352b", "moved": "#d9a21b", "stable": "#8fa3b3"}
CLASSES = ("#3b6fb6", "#e07b28", "#2f9168", "#b04a8c", "#7a62c4", "#8c6239", "#1fa3b8", "#9a9a1f")
OTHER, INK, RULE = "#b9c2cb", "#55606b", "#e4e8ec"


def calibration(bins: Sequence[CalibrationBin]) -> str:
    """Draw observed shares against probabilities, up to the largest, so that a rare class shows."""
    said, seen, low, high = np.transpose([(b.predicted, b.observed, b.low, b.high) for b in bins])
    axes = new_axes(4.7, 3.2, "predicted probability", "observed share")
    top = min(1, 1.1 * max(said.max(), high.max()))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.plot([0, top], [0, top], "--", color=OTHER, linewidth=1)
    axes.vlines(said, low, high, color=SOURCE, alpha=0.35, linewidth=2)
    axes.plot(said, seen, "o", color=SOURCE, markersize=5)
    return address(axes)


def new_axes(width: float, height: float, across: str = "", up: str = "") -> Axes:
    """Make axes in the pages' style; the size is in inches, of which a page is 9.6 wide."""
    # Fixed margins, in inches, save the extra drawing pass of a layout engine.
    left, bottom = 0.68 if up else 0.52, 0.48 if across else 0.36
    box = (left / width, bottom / height, 1 - (left + 0.2) / width, 1 - (bottom + 0.16) / height)
    axes = Figure(figsize=(width, height)).add_axes(box)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(OTHER)
    axes.tick_params(colors=INK, labelsize=8.5, length=0, pad=4)
    axes.locator_params(nbins=4)
    axes.grid(axis="y", color=RULE)
    axes.set_axisbelow(True)
    axes.set_xlabel(across, color=INK, fontsize=9)
    axes.set_ylabel(up, color=INK, fontsize=9)
    return axes


def unit_square(across: str, up: str) -> Axes:
    axes = new_axes(4.7, 3.2, across, up)
    ticks, labels = np.linspace(0, 1, 5), ["0%", "25%", "50%", "75%", "100%"]
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.04))
    return axes


def address(axes: Axes) -> str:
    """Draw the axes' figure as the `src` of an image."""
    image = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(image, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode("ascii")


# --- The plots of a training outcome.


Line = tuple[Any, Any, str]  # across, up and colour


@dataclass(frozen=True)
class Plot:
    """An image, and the colour and text of each entry of its legend."""

    image: str
    legend: tuple[tuple[str, str], ...] = ()


def class_colour(place: int) -> str:
    return CLASSES[place] if place < len(CLASSES) else OTHER


def precision_recall(lines: Sequence[Line], dots: Sequence[Line], chance: float | None) -> str:
    axes = unit_square("recall", "precision")
    if chance is not None:
        axes.plot([0, 1], [chance, chance], "--", color=OTHER, linewidth=1)
    return with_lines(axes, lines, dots)


def cost_by_rate(line: Line, dot: Line) -> str:
    axes = new_axes(4.7, 3.2, "rows flagged", "cost per row")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, 1.05 * line[1].max() or 1)
    return with_lines(axes, [line], [dot])


def with_lines(axes: Axes, lines: Sequence[Line], dots: Sequence[Line]) -> str:
    for across, up, colour in reversed(lines):
        axes.plot(across, up, color=colour, linewidth=0.8 if colour == OTHER else 1.7)
    for across, up, colour in dots:
        axes.plot(across, up, "o", color=colour, markeredgecolor="white", markersize=10)
    return address(axes)


def learning_curve(rows: NDArray, scores: NDArray, metric: str) -> str:
    axes = new_axes(4.7, 3.2, "labelled rows", metric)
    axes.plot(np.log(rows), scores, "o-", color=SOURCE, markersize=5)
    axes.set_xticks(np.log(rows), [f"{count:,.0f}" for count in rows])
    return address(axes)


def representation(view: RepresentationView) -> bytes:
    """Draw the source's rows by class, and beside them the target's on the same axes, as a PNG."""
    tables = [view.source_xy] if view.target_xy is None else [view.source_xy, view.target_xy]
    figure = Figure(figsize=(2.4 * len(tables), 2.6))
    low, high = np.nanquantile(np.vstack(tables), [0.005, 0.995], axis=0)
    margin = 0.08 * (high - low) + 1e-9
    codes = view.source_codes
    # The rarest class is drawn last, and so on top.
    order = np.argsort(-np.bincount(codes + 1)[codes + 1], kind="stable")
    for place, title in enumerate(("source", "target")[: len(tables)]):
        axes = figure.add_axes(((place + 0.02) / len(tables), 0.02, 0.96 / len(tables), 0.88))
        across, up = tables[place].T
        if place == 0:
            colours = [class_colour(code) if code >= 0 else OTHER for code in codes[order]]
            axes.scatter(across[order], up[order], s=7, c=colours, alpha=0.65, linewidths=0)
        else:
            axes.scatter(across, up, s=7, color=INK, alpha=0.4, linewidths=0)
        limits = np.transpose([low - margin, high + margin])
        axes.set(xlim=limits[0], ylim=limits[1], xticks=[], yticks=[])
        axes.spines[:].set_color(OTHER)
        axes.set_title(title, color=INK, fontsize=9, pad=4)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return image.getvalue()


# --- The plots of a diagnosis, each as the data address of an SVG image.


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
