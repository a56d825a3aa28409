"""Recipes from the ways in which a user writes them: names, estimators and slots."""

from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from itertools import product
from numbers import Integral
from typing import Any

from fewshift.errors import InputError
from fewshift.recipes._classifiers import CLASSIFIERS
from fewshift.recipes._recipe import ADAPTATIONS, Recipe
from fewshift.recipes._representations import REPRESENTATIONS
from fewshift.recipes._table import ALIASES, LEARNER_ALIASES, RECIPES

_NAMED = RECIPES | ALIASES
_SLOTS = ("select", "keep", "adapt", "represent", "classify")
_CHOICES = {
    "select": ("none", "transport"),
    "adapt": ADAPTATIONS,
    "represent": ("none", *REPRESENTATIONS),
}


def read_recipes(entry: Any) -> list[Recipe]:
    """Return the recipe that an entry of ``recipes`` stands for, or every point of its grid."""
    if isinstance(entry, Mapping):
        return _grid(entry)
    if isinstance(entry, str) and ":" not in entry:
        if entry not in _NAMED:
            raise InputError(
                f"No recipe is called {entry!r}. The recipes are {', '.join(RECIPES)}; "
                "'default' is the automatic plan, and 'module:attribute' an estimator of your own."
            )
        return [_NAMED[entry]]
    name, estimator = _own(entry)
    if name in _NAMED:
        raise InputError(f"{name!r} is the name of a built-in recipe. Give your own another.")
    return [Recipe(name, estimator, adapt="repair")]


def _grid(slots: Mapping[str, Any]) -> list[Recipe]:
    if unknown := [key for key in slots if key not in _SLOTS]:
        raise InputError(f"A recipe has no slot {unknown[0]!r}. The slots are {', '.join(_SLOTS)}.")
    defaults = {
        "select": "transport" if "keep" in slots else "none",
        "keep": 0.5,
        "classify": "logistic",
    }
    choices = []
    for slot in _SLOTS:
        given = slots.get(slot, defaults.get(slot))
        values = list(given) if isinstance(given, list | tuple) else [given]
        if not values:
            raise InputError(f"The recipe's slot {slot} is an empty list. Give it a value.")
        choices.append([_checked(slot, value) for value in values])
    if "keep" in slots and "transport" not in choices[0]:
        raise InputError("A recipe has `keep` but selects nothing. Write `select: transport`.")
    recipes = {}
    for select, keep, adapt, represent, (learner, classify) in product(*choices):
        if classify == "graph" and adapt != "self-training":
            raise InputError("The classifier graph needs `adapt: self-training`.")
        keep = keep if select == "transport" else None
        words = [f"keep {keep}" if keep else "none", adapt, represent, learner]
        name = " + ".join(word for word in words if word != "none")
        name = f"plain {name}" if name in _NAMED else name
        recipes[name] = Recipe(name, classify, keep, adapt, represent)
    return list(recipes.values())


def _checked(slot: str, value: Any) -> Any:
    if slot == "keep":
        return _amount(value)
    if slot == "classify" and not (isinstance(value, str) and ":" not in value):
        return _own(value)
    value, known = value or "none", _CHOICES.get(slot, (*CLASSIFIERS, "graph"))
    learner = LEARNER_ALIASES.get(value, value) if slot == "classify" else value
    if learner not in known:
        own = ", or module:attribute for an estimator of your own" * (slot == "classify")
        raise InputError(f"A recipe has {slot}: {value!r}. Choose among {', '.join(known)}{own}.")
    return (value, learner) if slot == "classify" else value


def _amount(value: Any) -> int | float:
    """Read a count or a share, which a job file gives as text."""
    try:
        whole = isinstance(value, Integral) or (isinstance(value, str) and value.isdigit())
        amount = int(value) if whole else float(value)
    except (TypeError, ValueError):
        amount = 0
    if isinstance(value, bool) or not (amount >= 1 if isinstance(amount, int) else 0 < amount <= 1):
        raise InputError(
            f"A recipe has keep: {value!r}. Give a count of features, or a share such as 0.5."
        )
    return amount


def _own(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, str):
        name, estimator = entry.partition(":")[2], _imported(entry)
    elif isinstance(entry, tuple | list) and len(entry) == 2:
        name, estimator = str(entry[0]), entry[1]
    else:
        name, estimator = type(entry).__name__, entry
    if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
        raise InputError(f"The recipe {entry!r} is not a scikit-learn classifier.")
    return name, estimator


def _imported(reference: str) -> Any:
    """An estimator, or a class or function that makes one."""
    module, _, attribute = reference.partition(":")
    try:
        found: Any = reduce(getattr, attribute.split("."), import_module(module))
        makes_one = isinstance(found, type) or (callable(found) and not hasattr(found, "fit"))
        return found() if makes_one else found
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The recipe {reference!r} cannot be loaded: {error}. Name an estimator as "
            "module:attribute, in a module that Python can import."
        ) from error
