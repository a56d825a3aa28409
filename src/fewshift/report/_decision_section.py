"""The part of the page that shows the trade-off between mistakes, and the decision taken in it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.report import _model_plots as plots
from fewshift.report._model_plots import Plot
from fewshift.report._plots import CLASSES, OTHER, unit_square
from fewshift.training import Outcome, OutOfFold

# More curves or points than these make the page larger and show nothing new.
_MOST_CURVES, _POINTS = 40, 250


@dataclass(frozen=True)
class _TradeOff:
    """What flagging one class gives at each threshold, and with the model's own decisions."""

    code: int
    rate: float
    flagged: NDArray
    hits: NDArray
    chosen_flagged: float
    chosen_hits: float

    @classmethod
    def of(cls, scored: OutOfFold, code: int) -> "_TradeOff":
        mass, member = scored.weights / scored.weights.sum(), scored.truth == code
        level = np.unique(-scored.predictions.probabilities[:, code], return_inverse=True)[1]
        flagged, hits = (np.bincount(level, part).cumsum() for part in (mass, mass * member))
        called, some = scored.predictions.codes == code, flagged > 0
        return cls(
            code, mass @ member, flagged[some], hits[some], mass @ called, mass @ (called & member)
        )

    @property
    def area(self) -> float:
        return np.diff(self.hits, prepend=0) @ (self.hits / self.flagged) / self.rate

    @property
    def points(self) -> tuple[NDArray, NDArray]:
        """Few enough thresholds to draw, closest where few rows are flagged."""
        kept = np.unique((np.linspace(0, 1, _POINTS) ** 2 * (len(self.hits) - 1)).astype(int))
        return self.flagged[kept], self.hits[kept]


def threshold_plots(outcome: Outcome, names: list[str]) -> list[Plot]:
    """Plot precision against recall, and for one class both, or the cost, against the flag rate."""
    scored, positive = outcome.scored, outcome.metric.positive
    present = np.flatnonzero(np.bincount(scored.truth, scored.weights)).tolist()
    if not (curves := [_TradeOff.of(scored, code) for code in present if positive in (None, code)]):
        return []
    by_rate = [] if positive is None else [_by_rate(curves[0], outcome.model.costs)]
    return [_precision_recall(curves, names), *by_rate]


def _precision_recall(curves: list[_TradeOff], names: list[str]) -> Plot:
    """Draw one curve for the positive class, or one for each class, the weakest in colour."""
    lines, dots, legend = [], [], []
    for place, curve in enumerate(sorted(curves, key=lambda c: c.area)[:_MOST_CURVES]):
        colour, (flagged, hits) = plots.class_colour(place), curve.points
        lines.append((hits / curve.rate, hits / flagged, colour))
        if colour != OTHER:
            legend.append((colour, f"{names[curve.code]} (area {curve.area:.2f})"))
            if curve.chosen_flagged:
                hit = curve.chosen_hits
                dots.append((hit / curve.rate, hit / curve.chosen_flagged, colour))
    chance = curves[0].rate if len(curves) == 1 else None
    if chance is not None:
        legend.append((OTHER, f"chance ({chance:.2f})"))
    elif len(curves) > len(legend):
        legend.append((OTHER, "stronger classes"))
    return Plot(plots.precision_recall(lines, dots, chance), tuple(legend))


def _by_rate(curve: _TradeOff, costs: NDArray | None) -> Plot:
    flagged, hits = curve.points
    if costs is not None and len(costs) == 2:
        prices = costs[::-1, ::-1] if curve.code == 0 else costs

        def cost(flagged: NDArray | float, hits: NDArray | float) -> NDArray:
            missed, alarms = curve.rate - hits, flagged - hits
            cells = np.array([[1 - curve.rate - alarms, alarms], [missed, hits]])
            return np.tensordot(prices, cells, 2)

        flagged, hits = np.append(0, flagged), np.append(0, hits)
        dot = curve.chosen_flagged, cost(curve.chosen_flagged, curve.chosen_hits), CLASSES[0]
        image = plots.cost_by_rate((flagged, cost(flagged, hits), CLASSES[0]), dot)
        return Plot(image, ((CLASSES[0], "cost per row"),))
    legend = (CLASSES[2], "recall"), (CLASSES[3], "precision")
    lines = [(flagged, hits / curve.rate, CLASSES[2]), (flagged, hits / flagged, CLASSES[3])]
    at, hit = curve.chosen_flagged, curve.chosen_hits
    dots = [(at, hit / curve.rate, CLASSES[2]), *([(at, hit / at, CLASSES[3])] if at else [])]
    return Plot(plots.with_lines(unit_square("rows flagged", "share"), lines, dots), legend)
