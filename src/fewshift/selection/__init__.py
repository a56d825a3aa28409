"""Recipes, cross-fitting and blending: from two tables to a model and its honest score.

The stages, in order: ``build_dataset``, ``measure_shift``, ``make_plan``, ``fit_unit`` for each of
the plan's units on any executor, and ``conclude``.
"""

from fewshift.selection._classifier import FewShiftClassifier
from fewshift.selection._conclusion import conclude
from fewshift.selection._dataset import Dataset, build_dataset
from fewshift.selection._folds import linked
from fewshift.selection._model import Model
from fewshift.selection._outcome import (
    CrossFitted,
    Evidence,
    LearningCurve,
    MapView,
    Outcome,
    RecipeScore,
)
from fewshift.selection._plan import Plan, Settings, Unit, make_plan, measure_shift, positive_code
from fewshift.selection._recipes import BASELINE, RECIPES
from fewshift.selection._storage import load_model, save_model
from fewshift.selection._suggestions import Suggestions, suggest_rows
from fewshift.selection._training import Stages
from fewshift.selection._work import UnitResult, fit_locally, fit_unit

__all__ = [
    "BASELINE",
    "RECIPES",
    "CrossFitted",
    "Dataset",
    "Evidence",
    "FewShiftClassifier",
    "LearningCurve",
    "MapView",
    "Model",
    "Outcome",
    "Plan",
    "RecipeScore",
    "Settings",
    "Stages",
    "Suggestions",
    "Unit",
    "UnitResult",
    "build_dataset",
    "conclude",
    "fit_locally",
    "fit_unit",
    "linked",
    "load_model",
    "make_plan",
    "measure_shift",
    "positive_code",
    "save_model",
    "suggest_rows",
]
