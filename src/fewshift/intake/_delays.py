"""How long each class's labels take to come, measured on rows of which some are still open."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Labels that take longer than any row is old are forecast from this last share of the ages.
_TAIL = 0.25
# Among several classes, one with fewer dated labels has no delay of its own to hold the others to.
_FEWEST_LABELS = 5


@dataclass(frozen=True)
class Delays:
    """``arrived`` is the share of each class's labels (down) that have come by each of the ``ages``.

    The shares are of the labels that ever come. A class that was not measured has NaN.
    """

    ages: NDArray
    arrived: NDArray

    @classmethod
    def measure(
        cls, codes: NDArray, waits: NDArray, classes: int, rows: NDArray | None = None
    ) -> Self:
        """Estimate the curves by Aalen and Johansen's cumulative incidence of competing risks.

        ``waits`` is the delay of a row that has a label, and the age of one that is open (code −1).
        In a sample, each stands for so many ``rows``.
        """
        ages, step = np.unique(waits, return_inverse=True)
        rows = np.ones(len(waits)) if rows is None else rows
        waiting = np.cumsum(np.bincount(step, rows)[::-1])[::-1]
        events = np.stack([np.bincount(step, rows * (codes == code)) for code in range(classes)])
        hazards = events / waiting
        still_open = np.cumprod(1 - hazards.sum(axis=0))
        incidence = np.cumsum(hazards * np.append(1, still_open[:-1]), axis=1)
        ever = incidence[:, -1] + still_open[-1] * _yet_to_come(ages, hazards, events)
        counts = events.sum(axis=1)
        measured = counts >= (_FEWEST_LABELS if np.sum(counts >= _FEWEST_LABELS) > 1 else 1)
        return cls(ages, incidence / np.where(measured, ever, np.nan)[:, None])

    def at(self, ages: NDArray) -> NDArray:
        """Return the share of each class's labels that rows of these ages have."""
        before = np.where(np.isnan(self.arrived[:, :1]), np.nan, 0.0)
        return np.hstack([before, self.arrived])[:, np.searchsorted(self.ages, ages, "right")]

    def age_for(self, share: float) -> NDArray:
        """Return the age by which each class has this share of its labels; NaN if none is seen."""
        reached = self.arrived >= share
        return np.where(reached.any(axis=1), self.ages[reached.argmax(axis=1)], np.nan)


def _yet_to_come(ages: NDArray, hazards: NDArray, events: NDArray) -> NDArray:
    """Return the share of the rows still open at the greatest age that each class will get.

    Labels are taken to come for as long again, at the pace and in the mix of the last ages. Where
    they have stopped coming, the open rows will never have one, and count for no class.
    """
    tail = ages >= (1 - _TAIL) * ages[-1]
    mix = events[:, tail].sum(axis=1)
    return (1 - np.exp(-hazards[:, tail].sum() / _TAIL)) * mix / max(mix.sum(), 1)
