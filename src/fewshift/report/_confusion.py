"""A confusion matrix that fits a page."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_LARGEST_MATRIX = 30  # as many columns as a laptop's screen holds


@dataclass(frozen=True)
class Confusion:
    """Row counts by true and predicted class; with very many classes, the most confused ones."""

    names: list[str]
    counts: list[list[int]]
    totals: list[int]
    left_out: int

    @classmethod
    def of(cls, counts: NDArray, names: list[str]) -> Self:
        mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        shown = np.sort(np.argsort(-mistakes, kind="stable")[:_LARGEST_MATRIX])
        return cls(
            [names[code] for code in shown],
            counts[np.ix_(shown, shown)].tolist(),
            counts.sum(axis=1)[shown].tolist(),
            len(names) - len(shown),
        )
