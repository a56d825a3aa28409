"""Recipes: one choice for each of four slots, the named ones, and the ways to write them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib import import_module
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.methods.adapters import (
    CoralAdapter,
    SubspaceAdapter,
    TransferComponentAdapter,
    TransportAdapter,
)
from fewshift.methods.ranking import best_features
from fewshift.model.steps import Affine, Native, Step
from fewshift.training.kernels import mean_square_distance
from fewshift.training.learners import (
    LEARNERS,
    REPRESENTATIONS,
    Learner,
    learn_representation,
    own_learner,
    representable,
)
from fewshift.training.scaling import Scaling, compact, for_adapting, matched, repaired
from fewshift.training.self_training import self_trained
from fewshift.training.view import Drift, Fitted, View, selected, without_few_labels
from fewshift.training.words import are_counts

BASELINE, WORDS, SELF_TRAINED_WORDS = "lightgbm", "words", "self-trained-words"
# What a team would run otherwise, on every column as it comes. Text takes the last for the second.
LINEAR_BASELINE, TEXT_BASELINE = "logistic-regression", "plain-words"
BASELINES = BASELINE, LINEAR_BASELINE, TEXT_BASELINE
ADAPTERS = {
    "coral": CoralAdapter,
    "sa": SubspaceAdapter,
    "tca": TransferComponentAdapter,
    "ot3": TransportAdapter,
}
_SLOTS = ("select", "keep", "adapt", "represent", "classify")
_CHOICES = {
    "select": ("none", "transport"),
    "adapt": ("none", "units", "repair", "self-training", *ADAPTERS),
    "represent": ("none", *REPRESENTATIONS),
    "classify": tuple(name for name, learner in LEARNERS.items() if not learner.reads_text),
}


@dataclass(frozen=True)
class Stages:
    """A recipe in words. Every recipe has the same fields, so that runs can be compared.

    ``keep`` is the number of features that it read, once it has been fitted.
    """

    scaling: str = "none"
    selection: str = "none"
    adaptation: str = "none"
    representation: str = "none"
    classifier: str = "none"
    keep: str = "all"


@dataclass(frozen=True)
class Recipe:
    """One way to build a model. Its probabilities treat all classes as equally common.

    ``keep`` is the count or share of features that transport selects, and None selects none.
    ``classify`` names a built-in learner, or is an estimator. ``scaling`` is that of self-training
    and the adapters. ``most_rows`` bounds the rows of each table from the representation on.
    """

    name: str
    classify: Any
    keep: int | float | None = None
    adapt: str = "none"
    represent: str = "none"
    scaling: Scaling = "per-domain"
    most_rows: int = 100_000

    @property
    def learner(self) -> Learner:
        is_named = isinstance(self.classify, str)
        return LEARNERS[self.classify] if is_named else own_learner(self.classify)

    @property
    def stages(self) -> Stages:
        own = self.classify if isinstance(self.classify, str) else type(self.classify).__name__
        return Stages(
            self.scaling if self.learns_from_target else "source",
            "none" if self.keep is None else "transport",
            self.adapt,
            self.represent,
            own,
        )

    @property
    def learns_from_target(self) -> bool:
        """Whether it is fitted to the target's unlabelled rows, which source rows cannot judge."""
        return self.adapt == "self-training" or self.adapt in ADAPTERS

    @property
    def family(self) -> tuple:
        """What recipes have in common when they share work, and so are fitted together."""
        if self.learner.reads_text:
            return (self.classify,)
        unscaled = self.represent == "none" and not self.learns_from_target
        alone = self.classify if unscaled and not self.learner.shares_work else None
        adapt = self.adapt if self.learns_from_target else None
        return str(self.keep), adapt, self.stages.scaling, alone

    def without(self, slot: str) -> "Recipe":
        """Return the recipe with nothing in the slot ``keep``, ``adapt`` or ``represent``."""
        if slot == "adapt":
            return replace(
                self, adapt="none", classify=self.learner.without_target or self.classify
            )
        return replace(self, keep=None) if slot == "keep" else replace(self, represent="none")

    def features(self, drift: Drift) -> NDArray:
        """Return the features that it reads. Only the baselines read broken ones."""
        if self.name in BASELINES or drift.broken.all():
            return np.arange(len(drift.broken))
        sound = np.flatnonzero(~drift.broken)
        if self.keep is None:
            return sound
        return sound[best_features(drift.scores[sound], self.keep) | drift.trusted[sound]]

    def representation(self, view: View) -> Step:
        """Learn the slot ``represent``."""
        prepared = self._prepared(self._with_its_labels(view))
        return prepared.once(learn_representation, self.represent, self.most_rows)

    def fit(self, view: View, representation: Step | None = None) -> Fitted:
        """Fit every slot to a fit's first view, but for a representation already learned."""
        learner, self_trains = self.learner, self.adapt == "self-training"
        if learner.reads_text and are_counts(view.source.values):
            # A word that only one table has is not broken, and a count has no unit to repair.
            prepared = view
        elif learner.reads_text:  # it scales the other columns by itself
            prepared = (replace(self, adapt="units") if self_trains else self)._prepared(view)
        else:
            view = self._with_its_labels(view)
            prepared = self._prepared(view)
        if self.represent != "none":
            step = representation or self.representation(view)
            prepared = representable(prepared, self.most_rows).once(View.then, step)
        if self_trains and learner.self_train:
            return learner.self_train(prepared)
        if self_trains:
            return self_trained(prepared, learner.fit)
        if prepared.scaled or not learner.reads_labels_only or (view.target.codes >= 0).any():
            return prepared.once(learner.fit)
        plain = replace(self, adapt="none")._prepared(view)
        fitted = plain.once(learner.fit)
        return replace(fitted, path=prepared.path + fitted.path[len(plain.path) :])

    def _with_its_labels(self, view: View) -> View:
        """Return the view with the labels that this recipe learns from."""
        pooled = not (self.learns_from_target or self.learner.takes_few_labels)
        return view.once(without_few_labels) if pooled else view

    def _prepared(self, view: View) -> View:
        """Take the steps of the slots ``select`` and ``adapt``."""
        view = view.once(selected, tuple(self.features(view.given.drift).tolist()))
        if self.adapt == "none":
            return view
        view = view.once(repaired)
        if not self.learns_from_target:
            return view.once(matched) if self.adapt == "repair" else view
        view = view.once(for_adapting, self.scaling)
        if self.adapt in ADAPTERS:
            return view.once(compact).once(_aligned, self.adapt)
        return view.once(compact, unit_rows=self.scaling != "profile")


@dataclass(frozen=True)
class Asked:
    """The recipes that a user named, and whether the default ones go with them."""

    recipes: tuple[Recipe, ...]
    default: bool


# The default plan tries each published representation on few rows, so that it costs little. IML,
# whose cost grows fastest and which has no share in the portfolio, gets the fewest.
_TRIAL_ROWS, _IML_TRIAL_ROWS = 600, 300

_in_units = partial(Recipe, adapt="units")
_self_trained = partial(Recipe, adapt="self-training")

_TABLE = (
    Recipe(BASELINE, "trees"),
    Recipe(LINEAR_BASELINE, "linear"),
    Recipe(TEXT_BASELINE, "words"),
    _in_units("slow-trees", "trees"),
    *(Recipe(f"repaired-{name}", name, adapt="repair") for name in ("additive", "forest")),
    *(_self_trained(f"shared-{k}", k, scaling="shared") for k in ("lda", "kernel")),
    *(_self_trained(f"domain-{k}", k) for k in ("lda", "kernel", "graph")),
    *(_self_trained(f"profile-{k}", k, scaling="profile") for k in ("lda", "graph")),
    _self_trained("selected-kernel", "kernel", keep=0.5),
    _in_units("selected-linear", "linear", keep=0.5),
    _in_units("iml-kernel", "kernel", represent="iml", most_rows=_IML_TRIAL_ROWS),
    _in_units("map-linear", "linear", represent="map", most_rows=_TRIAL_ROWS),
    _in_units("fourier-linear", "linear", represent="fourier", most_rows=_TRIAL_ROWS),
    _in_units("map", "logistic", represent="map"),
    _in_units(WORDS, "words"),
    _self_trained(SELF_TRAINED_WORDS, "words", scaling="source"),
)  # fmt: skip
# A classifier by itself reads columns in their old units, and an adapter feeds logistic regression.
RECIPES: dict[str, Recipe] = {
    **{name: _in_units(name, name) for name, it in LEARNERS.items() if not it.without_target},
    **{name: Recipe(name, "logistic", adapt=name) for name in ADAPTERS},
    **{recipe.name: recipe for recipe in _TABLE},
}


def read_asked(entries: Sequence[Any] | None) -> Asked:
    """Read the setting ``recipes``: names, grids of slots and estimators.

    Raises InputError for one that cannot be made.
    """
    if isinstance(entries, str | Mapping) or hasattr(entries, "fit"):
        entries = [entries]
    named = [
        entry for entry in entries or () if not (isinstance(entry, str) and entry == "default")
    ]
    recipes: dict[str, Recipe] = {}
    for recipe in (recipe for entry in named for recipe in _read_entry(entry)):
        if recipes.setdefault(recipe.name, recipe) != recipe:
            raise InputError(
                f"Two recipes are called {recipe.name!r}. Give each as (name, estimator)."
            )
    return Asked(tuple(recipes.values()), not named or len(named) < len(entries or ()))


def _read_entry(entry: Any) -> list[Recipe]:
    """Return the recipe that an entry of ``recipes`` stands for, or every point of its grid."""
    if isinstance(entry, Mapping):
        return _grid(entry)
    if isinstance(entry, str) and ":" not in entry:
        if entry not in RECIPES:
            raise InputError(
                f"No recipe is called {entry!r}. The recipes are {', '.join(RECIPES)}; "
                "'default' is the automatic plan, and 'module:attribute' an estimator of your own."
            )
        return [RECIPES[entry]]
    name, estimator = _own(entry)
    if name in RECIPES:
        raise InputError(f"{name!r} is the name of a built-in recipe. Give your own another.")
    return [Recipe(name, estimator, adapt="units")]


def _grid(slots: Mapping[str, Any]) -> list[Recipe]:
    """Return a recipe for each combination of the slots' values."""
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
        keep = keep if select == "transport" else None
        words = [f"keep {keep}" if keep else "none", adapt, represent, learner]
        name = " + ".join(word for word in words if word != "none")
        name = f"plain {name}" if name in RECIPES else name
        recipes[name] = recipe = Recipe(name, classify, keep, adapt, represent)
        if recipe.learner.without_target and adapt != "self-training":
            raise InputError(f"The classifier {learner} needs `adapt: self-training`.")
    return list(recipes.values())


def _checked(slot: str, value: Any) -> Any:
    """Check one value of a slot. That of ``classify`` comes back as a name and a classifier."""
    if slot == "keep":
        return _amount(value)
    if slot == "classify" and not (isinstance(value, str) and ":" not in value):
        return _own(value)
    value, known = value or "none", _CHOICES[slot]
    if value not in known:
        own = ", or module:attribute for an estimator of your own" * (slot == "classify")
        raise InputError(f"A recipe has {slot}: {value!r}. Choose among {', '.join(known)}{own}.")
    return (value, value) if slot == "classify" else value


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
    """Return the name and the estimator of a user's own recipe."""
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
    """Import an estimator, or a class or function that makes one."""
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


def _aligned(view: View, adapter: str) -> View:
    """Map both tables by an adapter, and give its columns a mean variance of 1 again."""
    source, target = view.source, view.target.values if len(view.target) > 1 else None
    fitted = ADAPTERS[adapter](random_state=view.given.seed).fit(
        source.values, source.codes, target
    )
    view = view.then(Native(fitted, "transform"), Native(fitted, "transform_source"))
    width = len(view.levels)
    gain = np.sqrt(2 * width / mean_square_distance(view.labelled.values))
    return view.then(Affine(np.zeros(width, np.float32), np.full(width, gain, np.float32)))
