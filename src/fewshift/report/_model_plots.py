"""The plots of a training outcome."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from fewshift.report._plots import CLASSES, INK, OTHER, SOURCE, address, new_axes, unit_square
from fewshift.training import RepresentationView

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
