"""Choosing the blend."""

import numpy as np
from numpy.typing import NDArray

from fewshift.selection._blend import Blend
from fewshift.selection._plan import Panel, Plan
from fewshift.selection._training import Recipe


def choose(
    plan: Plan, recipes: list[Recipe], answers: NDArray, panel: Panel, held_out: int | None
) -> Blend:
    even = np.zeros(len(plan.dataset.classes))
    return Blend(np.full(len(recipes), 1 / len(recipes)), 1.0, even, even)
