"""Which recipes a data set gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewshift.errors import InputError
from fewshift.recipes import (
    BASELINE,
    PUBLISHED,
    RECIPES,
    Drift,
    Recipe,
    Rows,
    Training,
    Traits,
    View,
    compact,
    like_columns,
    minority_rows,
    numeric,
    overlap,
    read_recipes,
    sample_rows,
)
from fewshift.training._dataset import Dataset
from fewshift.training._text import is_all_words, with_words
from fewshift.wording import listed

_TRAIT_ROWS = 1600
_LARGE = 20_000
_FEWEST_ROWS_TO_REPRESENT = 20
# A learner of the target's labels alone needs this many of each class, and outside the commonest.
_LABELS_A_CLASS, _FEWEST_MINORITY_LABELS = 8, 15


@dataclass(frozen=True)
class Asked:
    """The recipes that a user named, and whether the default ones go with them."""

    recipes: tuple[Recipe, ...]
    default: bool


def read_asked(entries: Sequence[Any] | None) -> Asked:
    """Read the setting ``recipes``. Raises InputError for one that cannot be made."""
    if isinstance(entries, str | Mapping) or hasattr(entries, "fit"):
        entries = [entries]
    named = [
        entry for entry in entries or () if not (isinstance(entry, str) and entry == "default")
    ]
    recipes: dict[str, Recipe] = {}
    for recipe in (recipe for entry in named for recipe in read_recipes(entry)):
        if recipes.setdefault(recipe.name, recipe) != recipe:
            raise InputError(
                f"Two recipes are called {recipe.name!r}. Give each as (name, estimator)."
            )
    return Asked(tuple(recipes.values()), not named or len(named) < len(entries or ()))


def traits_of(dataset: Dataset, drift: Drift, seed: int) -> Traits:
    """Measure what the portfolio's rule reads, on the source rows that are not the gate's evidence."""
    source, target = dataset.source, dataset.target
    if target is None:
        return Traits(has_target=False)
    traits = Traits(
        has_target=True,
        has_target_labels=bool(target.taught.any()),
        features_changed=drift.features_changed,
    )
    if is_all_words(dataset):  # many like columns, but no clusters
        return traits
    old = source.taught & (True if dataset.recent is None else ~dataset.recent)
    rows = np.flatnonzero(old if 4 * old.sum() >= source.taught.sum() else source.taught)
    rows = rows[sample_rows(source.codes[rows], _TRAIT_ROWS, seed)]
    present, codes = np.unique(source.codes[rows], return_inverse=True)
    given = Rows(source.values[rows], codes, np.ones(len(rows)))
    view, share = View.of(Training.alone(given, dataset.levels, seed)), 1.0
    if len(present) > 1:
        scaled = compact(numeric(view)).source.values
        share = overlap(scaled, codes, len(present), balanced=True) / (1 - 1 / len(present))
    return replace(traits, like_columns=int(like_columns(view)), overlap=share)


def with_default(
    asked: Asked, shares: Mapping[str, float], dataset: Dataset
) -> tuple[dict[str, Recipe], dict[str, float]]:
    """Return the candidates and their shares. One that is asked for has an average share."""
    recipes, default = {}, {}
    if asked.default:
        default = with_words(dict.fromkeys(_on_trial(dataset), 0.0) | dict(shares), dataset)
        recipes = {name: read_recipes(name)[0] for name in default}
        if dataset.target is None:
            recipes = {name: recipe for name, recipe in recipes.items() if recipe.keep is None}
    usual = 1 / len(shares)
    recipes |= {recipe.name: recipe for recipe in asked.recipes}
    given = {name: default.get(name, 0.0) for name in recipes}
    given |= {recipe.name: default.get(recipe.name) or usual for recipe in asked.recipes}
    return recipes, {name: share / sum(given.values()) for name, share in given.items()}


def suited(
    recipes: Mapping[str, Recipe], asked: Asked, dataset: Dataset
) -> tuple[tuple[Recipe, ...], list[str]]:
    """Return the recipes, the baseline first, without the slots that do not suit, and why not."""
    rules: list[tuple[str, Any, str]] = []
    if dataset.target is None:
        rules += [("keep", None, "there is no target"), ("adapt", "units", "there is no target")]
    if dataset.class_counts.sum() < _FEWEST_ROWS_TO_REPRESENT:
        rules.append(("represent", "none", f"under {_FEWEST_ROWS_TO_REPRESENT} rows have a label"))
    recipes, notes = {BASELINE: RECIPES[BASELINE], **recipes}, []
    for slot, neutral, reason in rules:
        used = [r for r in recipes.values() if getattr(r, slot) not in (neutral, "none", "repair")]
        recipes |= {r.name: r.without(slot) for r in used}
        if names := [r.name for r in used if r.name in {own.name for own in asked.recipes}]:
            title = "select" if slot == "keep" else slot
            notes.append(f"The slot {title} is skipped in {listed(names)}, because {reason}.")
    return tuple(recipes.values()), notes


def _on_trial(dataset: Dataset) -> list[str]:
    """Name the recipes that every default plan fits, and that rows may give a share."""
    target = dataset.target
    codes = np.zeros(0, int) if target is None else target.codes[target.taught]
    # With enough labels, one learner ignores the source, in case the rule itself has changed.
    alone = len(codes) >= _LABELS_A_CLASS * len(dataset.classes)
    alone = alone and minority_rows(codes) >= _FEWEST_MINORITY_LABELS
    # On a large table trees often take over, so there they must read repaired columns too.
    trees = "trees" if len(dataset.source) > _LARGE else "slow-trees"
    return [
        *PUBLISHED,
        trees,
        *["map"] * (dataset.pool is not None),
        *["target-kernel"] * int(alone),
    ]
