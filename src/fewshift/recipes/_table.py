"""The named recipes. Each is a short name for one choice of the slots."""

from functools import partial

from fewshift.recipes._recipe import ADAPTERS, BASELINE, Recipe
from fewshift.recipes._words import SELF_TRAINED_WORDS, WORDS

# The default plan tries each published representation on few rows, so that it costs little. IML,
# whose cost grows fastest and which has no share in the portfolio, gets the fewest.
_TRIAL_ROWS, _IML_TRIAL_ROWS = 600, 300

_repaired = partial(Recipe, adapt="repair")
_in_units = partial(Recipe, adapt="units")
_self_trained = partial(Recipe, adapt="self-training")

_TABLE = (
    Recipe(BASELINE, "lightgbm"),
    _in_units("slow-trees", "trees"),
    *(_in_units(name, name) for name in ("linear", "additive", "forest", "target-linear")),
    *(_repaired(f"repaired-{name}", name) for name in ("additive", "forest")),
    *(_repaired(k, k) for k in ("trees", "qda", "narrow-kernel", "focused-kernel", "target-kernel")),
    *(_self_trained(f"shared-{k}", k, scaling="shared") for k in ("lda", "kernel")),
    *(_self_trained(f"domain-{k}", k) for k in ("lda", "kernel", "graph")),
    *(_self_trained(f"profile-{k}", k, scaling="profile") for k in ("lda", "graph")),
    _self_trained("selected-kernel", "kernel", keep=0.5),
    _in_units("selected-linear", "linear", keep=0.5),
    _in_units("iml-kernel", "kernel", represent="iml", most_rows=_IML_TRIAL_ROWS),
    _in_units("map-linear", "linear", represent="map", most_rows=_TRIAL_ROWS),
    _in_units("fourier-linear", "linear", represent="fourier", most_rows=_TRIAL_ROWS),
    _repaired("map", "logistic", represent="map"),
    _in_units(WORDS, "words"),
    _self_trained(SELF_TRAINED_WORDS, "words", scaling="source"),
)  # fmt: skip
# A recipe is here because some default plan fits it.
RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in _TABLE}

# Learners that were no better than another, by the name of the one that now stands in.
LEARNER_ALIASES = {"slow-trees": "trees", "random-trees": "trees", "smooth-kernel": "kernel"}
_ALIASES = (
    *(_repaired(k, k) for k in ("logistic", "lda", "kernel", "neighbours", "target-trees")),
    *(_repaired(k, k) for k in ("fourier-boost", "landmark-boost")),
    *(Recipe(name, "logistic", adapt=name) for name in ADAPTERS),
    _repaired("random-trees", "trees"),
    _in_units("smooth-kernel", "kernel"),
    _in_units("target-forest", "target-forest"),
    _self_trained("shared-graph", "graph", scaling="shared"),
    _self_trained("selected-graph", "graph", keep=0.5),
    _self_trained("iml-graph", "graph", represent="iml"),
    _repaired("iml", "neighbours", represent="iml", most_rows=5000),
    _repaired("landmark-features", "logistic", represent="landmarks"),
    _repaired("transport-selection", "kernel", keep=0.5),
)
# Released names that no default plan fits. They are accepted and not offered.
ALIASES: dict[str, Recipe] = {recipe.name: recipe for recipe in _ALIASES}
