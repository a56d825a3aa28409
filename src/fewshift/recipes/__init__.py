"""The ways to build a model: four slots, their choices, and names for some of them."""

from fewshift.recipes._learners import overlap
from fewshift.recipes._portfolio import (
    PUBLISHED,
    Case,
    Portfolio,
    Traits,
    case_name,
    default_portfolio,
)
from fewshift.recipes._reading import read_recipes
from fewshift.recipes._recipe import BASELINE, Recipe, Stages
from fewshift.recipes._scaling import compact, like_columns, numeric, principal
from fewshift.recipes._table import ALIASES, RECIPES
from fewshift.recipes._training import (
    Drift,
    Fitted,
    Pool,
    Rows,
    Training,
    minority_rows,
    sample_rows,
)
from fewshift.recipes._view import View
from fewshift.recipes._words import SELF_TRAINED_WORDS, WORDS, are_counts

__all__ = [
    "ALIASES",
    "BASELINE",
    "PUBLISHED",
    "RECIPES",
    "SELF_TRAINED_WORDS",
    "WORDS",
    "Case",
    "Drift",
    "Fitted",
    "Pool",
    "Portfolio",
    "Recipe",
    "Rows",
    "Stages",
    "Training",
    "Traits",
    "View",
    "are_counts",
    "case_name",
    "compact",
    "default_portfolio",
    "like_columns",
    "minority_rows",
    "numeric",
    "overlap",
    "principal",
    "read_recipes",
    "sample_rows",
]
