"""Choosing the rows most worth labelling."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.selection._model import Model
from fewshift.selection._steps import Matrix


@dataclass(frozen=True)
class Suggestions:
    """Positions of rows, and for each how many of the table's rows it stands for."""

    rows: NDArray
    weights: NDArray


def suggest_rows(model: Model, matrix: Matrix, count: int, seed: int = 0) -> Suggestions:
    rows = np.random.default_rng(seed).permutation(matrix.shape[0])[:count]
    return Suggestions(rows, np.full(len(rows), matrix.shape[0] / len(rows)))
