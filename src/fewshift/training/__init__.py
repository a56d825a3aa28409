"""Cross-fitting and blending: from two tables to a model and its honest score."""

from fewshift.training._classes import positive_code, resolve_metric
from fewshift.training._classifier import FewShiftClassifier
from fewshift.training._conclusion import conclude
from fewshift.training._dataset import Dataset, build_dataset
from fewshift.training._drift import measure_shift
from fewshift.training._fitting import UnitResult, fit_unit, learn_representations
from fewshift.training._folds import linked
from fewshift.training._outcome import (
    KeptColumns,
    LearningCurve,
    Outcome,
    OutOfFold,
    RepresentationView,
)
from fewshift.training._plan import Plan, Unit
from fewshift.training._recipe_choice import read_asked
from fewshift.training._runner import Runner, Work
from fewshift.training._settings import Settings
from fewshift.training._suggestions import suggest_rows
from fewshift.training._training import fit_locally, make_plan, train

__all__ = [
    "Dataset",
    "FewShiftClassifier",
    "KeptColumns",
    "LearningCurve",
    "OutOfFold",
    "Outcome",
    "Plan",
    "RepresentationView",
    "Runner",
    "Settings",
    "Unit",
    "UnitResult",
    "Work",
    "build_dataset",
    "conclude",
    "fit_locally",
    "fit_unit",
    "learn_representations",
    "linked",
    "make_plan",
    "measure_shift",
    "positive_code",
    "read_asked",
    "resolve_metric",
    "suggest_rows",
    "train",
]
