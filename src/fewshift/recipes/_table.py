"""The named recipes. Each is a short name for one choice of the slots."""

from functools import partial

from fewshift.recipes._recipe import ADAPTERS, BASELINE, Recipe
from fewshift.recipes._words import SELF_TRAINED_WORDS, WORDS

# The default plan tries each published representation on this many rows, so that it costs little.
_TRIAL_ROWS = 600

_repaired = partial(Recipe, adapt="repair")
_in_units = partial(Recipe, adapt="units")
_self_trained = partial(Recipe, adapt="self-training")

_TABLE = (
    Recipe(BASELINE, "lightgbm"),
    *(_in_units(name, name) for name in ("linear", "additive", "slow-trees", "forest")),
    *(_in_units(name, name) for name in ("smooth-kernel", "target-linear", "target-forest")),
    *(
        _repaired(name, name)
        for name in (
            "logistic", "lda", "qda", "trees", "random-trees", "target-trees", "kernel",
            "narrow-kernel", "focused-kernel", "target-kernel", "neighbours", "fourier-boost",
            "landmark-boost",
        )
    ),
    *(_repaired(f"repaired-{name}", name) for name in ("additive", "forest")),
    *(_self_trained(f"shared-{k}", k, scaling="shared") for k in ("lda", "kernel", "graph")),
    *(_self_trained(f"domain-{k}", k) for k in ("lda", "kernel", "graph")),
    *(_self_trained(f"selected-{k}", k, keep=0.5) for k in ("kernel", "graph")),
    *(_self_trained(f"profile-{k}", k, scaling="profile") for k in ("lda", "graph")),
    _in_units("selected-linear", "linear", keep=0.5),
    _in_units("iml-kernel", "kernel", represent="iml", most_rows=_TRIAL_ROWS),
    _in_units("map-linear", "linear", represent="map", most_rows=_TRIAL_ROWS),
    _in_units("fourier-linear", "linear", represent="fourier", most_rows=_TRIAL_ROWS),
    _self_trained("iml-graph", "graph", represent="iml"),
    _repaired("iml", "neighbours", represent="iml", most_rows=5000),
    _repaired("map", "logistic", represent="map"),
    _repaired("landmark-features", "logistic", represent="landmarks"),
    _repaired("transport-selection", "kernel", keep=0.5),
    _in_units(WORDS, "words"),
    _self_trained(SELF_TRAINED_WORDS, "words", scaling="source"),
    *(Recipe(name, "logistic", adapt=name) for name in ADAPTERS),
)  # fmt: skip
RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in _TABLE}
