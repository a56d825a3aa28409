"""The pages' style of plot, and the plots of a model's answers.

No text of the user's is drawn in any plot: Matplotlib would read ``$x$`` as mathematics, and lacks
most scripts. Names stand in the page beside the image. Nothing touches pyplot or ``rcParams``, which
all threads share.
"""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from fewshift.evaluation.answers import Answers
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import CalibrationBin
from fewshift.training.outcome import RepresentationView

SOURCE, TARGET, GREEN, PURPLE = "#3b6fb6", "#e07b28", "#2f9168", "#b04a8c"
CLASSES = (SOURCE, TARGET, GREEN, PURPLE, "#7a62c4", "#8c6239", "#1fa3b8", "#9a9a1f")
STATES = {"broken": "#c2352b", "moved": "#d9a21b", "stable": "#8fa3b3"}
OTHER, INK, RULE = "#b9c2cb", "#55606b", "#e4e8ec"
# More curves or points than these make the page larger and show nothing new.
_MOST_CURVES, _MOST_POINTS = 40, 250
_HALF_PAGE = 4.7, 3.2


class Plot(NamedTuple):
    """An image's address, and the colour and text of each entry of its legend."""

    image: str
    legend: list[tuple[str, str]]


def new_axes(width: float, height: float, across: str = "", up: str = "") -> Axes:
    """Make axes in the pages' style. The size is in inches, of which a page is 9.6 wide."""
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


def address(axes: Axes) -> str:
    """Draw the axes' figure in SVG, as the ``src`` of an image."""
    image, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(image, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return data_address(image.getvalue(), "svg+xml")


def data_address(image: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def calibration(bins: Sequence[CalibrationBin]) -> str:
    """Plot observed shares against probabilities, up to the largest, so that a rare class shows."""
    said, seen, low, high = np.transpose([(b.predicted, b.observed, b.low, b.high) for b in bins])
    axes = new_axes(*_HALF_PAGE, "predicted probability", "observed share")
    top = min(1, 1.1 * max(said.max(), high.max()))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.plot([0, top], [0, top], "--", color=OTHER, linewidth=1)
    axes.vlines(said, low, high, color=SOURCE, alpha=0.35, linewidth=2)
    axes.plot(said, seen, "o", color=SOURCE, markersize=5)
    return address(axes)


def thresholds(
    answers: Answers, positive: int | None, costs: NDArray | None, names: Sequence[str]
) -> list[Plot]:
    """Plot precision against recall, and for one class both, or the cost, against the flag rate."""
    present = np.flatnonzero(answers.class_rates).tolist()
    if not (codes := [code for code in present if positive in (None, code)]):
        return []
    plots = [_precision_recall(answers, codes, names)]
    if positive is not None and costs is not None and len(costs) == 2:
        plots.append(_cost_by_flag_rate(answers, positive, costs))
    elif positive is not None:
        plots.append(_shares_by_flag_rate(answers, positive))
    return plots


def learning_curve(rows: NDArray, scores: NDArray, metric: str) -> str:
    axes = new_axes(*_HALF_PAGE, "labelled rows", metric)
    axes.plot(np.log(rows), scores, "o-", color=SOURCE, markersize=5)
    axes.set_xticks(np.log(rows), [f"{count:,.0f}" for count in rows])
    return address(axes)


def representation(view: RepresentationView) -> bytes:
    """Draw the source's rows by class, and beside them the target's on the same axes, as a PNG."""
    tables = [view.source_xy] if view.target_xy is None else [view.source_xy, view.target_xy]
    figure = Figure(figsize=(2.4 * len(tables), 2.6))
    low, high = np.nanquantile(np.vstack(tables), [0.005, 0.995], axis=0)
    margin = 0.08 * (high - low) + 1e-9
    limits, codes = np.transpose([low - margin, high + margin]), view.source_codes
    # The rarest class is drawn last, and so on top.
    order = np.argsort(-np.bincount(codes + 1)[codes + 1], kind="stable")
    for place, title in enumerate(("source", "target")[: len(tables)]):
        axes = figure.add_axes(((place + 0.02) / len(tables), 0.02, 0.96 / len(tables), 0.88))
        across, up = tables[place].T
        if title == "source":
            colours = [_colour(code) for code in codes[order]]
            axes.scatter(across[order], up[order], s=7, c=colours, alpha=0.65, linewidths=0)
        else:
            axes.scatter(across, up, s=7, color=INK, alpha=0.4, linewidths=0)
        axes.set(xlim=limits[0], ylim=limits[1], xticks=[], yticks=[])
        axes.spines[:].set_color(OTHER)
        axes.set_title(title, color=INK, fontsize=9, pad=4)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return image.getvalue()


def class_legend(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the legend of `representation`."""
    others = [(OTHER, "other classes")] if len(names) > len(CLASSES) else []
    return [*zip(CLASSES, names, strict=False), *others]


def _precision_recall(answers: Answers, codes: Sequence[int], names: Sequence[str]) -> Plot:
    """Draw a curve for each class, the weakest in colour."""
    axes, legend = _unit_square("recall", "precision"), []
    areas = {code: Metric("average_precision", code)(answers) for code in codes}
    rates = answers.class_rates
    for place, code in enumerate(sorted(codes, key=areas.__getitem__)[:_MOST_CURVES]):
        colour, (flagged, hits) = _colour(place), _flagged_and_hits(answers, code)
        with np.errstate(invalid="ignore"):
            _curve(axes, hits / rates[code], hits / flagged, colour, place)
        if colour != OTHER:
            legend.append((colour, f"{names[code]} (area {areas[code]:.2f})"))
    if len(codes) == 1:
        axes.plot([0, 1], [rates[codes[0]]] * 2, "--", color=OTHER, linewidth=1, zorder=1.9)
        legend.append((OTHER, f"chance ({rates[codes[0]]:.2f})"))
    elif len(codes) > len(legend):
        legend.append((OTHER, "stronger classes"))
    return Plot(address(axes), legend)


def _shares_by_flag_rate(answers: Answers, positive: int) -> Plot:
    axes = _unit_square("rows flagged", "share")
    flagged, hits = _flagged_and_hits(answers, positive)
    _curve(axes, flagged, hits / answers.class_rates[positive], GREEN)
    with np.errstate(invalid="ignore"):
        _curve(axes, flagged, hits / flagged, PURPLE, 1)
    return Plot(address(axes), [(GREEN, "recall"), (PURPLE, "precision")])


def _cost_by_flag_rate(answers: Answers, positive: int, costs: NDArray) -> Plot:
    # The curve starts where no row is flagged.
    flagged, hits = (np.append(0, shares) for shares in _flagged_and_hits(answers, positive))
    rate, alarms = answers.class_rates[positive], flagged - hits
    confusion = np.array([[1 - rate - alarms, alarms], [rate - hits, hits]])
    cost = np.tensordot(costs[::-1, ::-1] if positive == 0 else costs, confusion, 2)
    axes = new_axes(*_HALF_PAGE, "rows flagged", "cost per row")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, 1.05 * cost.max() or 1)
    _curve(axes, flagged, cost, SOURCE)
    return Plot(address(axes), [(SOURCE, "cost per row")])


def _flagged_and_hits(answers: Answers, code: int) -> tuple[NDArray, NDArray]:
    """Return the shares of all rows that are flagged as a class, and rightly so.

    They are for falling thresholds, closest where few rows are flagged. The last entry is for the
    model's own decisions.
    """
    weights, member = answers.weights / answers.weights.sum(), answers.truth == code
    level = np.unique(-answers.probabilities[:, code], return_inverse=True)[1]
    flagged, hits = (np.bincount(level, part).cumsum() for part in (weights, weights * member))
    some, called = np.flatnonzero(flagged), answers.codes == code
    kept = some[np.unique((np.linspace(0, 1, _MOST_POINTS) ** 2 * (len(some) - 1)).astype(int))]
    own_flagged, own_hits = weights @ called, weights @ (called & member)
    return np.append(flagged[kept], own_flagged), np.append(hits[kept], own_hits)


def _curve(axes: Axes, across: NDArray, up: NDArray, colour: str, place: int = 0) -> None:
    """Draw a line below those of earlier places. The last point, the model's own, is a dot."""
    width, height = 0.8 if colour == OTHER else 1.7, 2 + 1 / (place + 1)
    axes.plot(across[:-1], up[:-1], color=colour, linewidth=width, zorder=height)
    if colour != OTHER:
        axes.plot(across[-1], up[-1], "o", color=colour, mec="white", markersize=10, zorder=4)


def _unit_square(across: str, up: str) -> Axes:
    axes = new_axes(*_HALF_PAGE, across, up)
    ticks, labels = np.linspace(0, 1, 5), ["0%", "25%", "50%", "75%", "100%"]
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.04))
    return axes


def _colour(place: int) -> str:
    return CLASSES[place] if 0 <= place < len(CLASSES) else OTHER
