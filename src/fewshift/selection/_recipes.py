"""The table of recipes."""

from collections.abc import Sequence
from typing import Any

from fewshift.selection._dataset import Dataset
from fewshift.selection._training import Recipe, Stages
from fewshift.selection._trees import fit_baseline
from fewshift.shift import ShiftDiagnosis

BASELINE = "lightgbm"
RECIPES = {BASELINE: Recipe(BASELINE, Stages(classifier="LightGBM"), fit_baseline, BASELINE)}


def planned_recipes(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, asked: Sequence[Any] | None
) -> tuple[tuple[Recipe, ...], tuple[str, ...]]:
    return tuple(RECIPES.values()), tuple(RECIPES)
