"""Which recipes a data set gets by default, and their prior shares of the blend.

A table gets the same recipes with a target as without. Only sensors and images whose columns have
shifted get others, which learn from the target's unlabelled rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewshift.evaluation.answers import rare_rows
from fewshift.findings import Finding, listed
from fewshift.model.sentences import SentenceEncoder
from fewshift.tables.text import prepared, texts_of
from fewshift.training.dataset import Dataset
from fewshift.training.kernels import overlap
from fewshift.training.recipes import (
    BASELINE,
    LINEAR_BASELINE,
    RECIPES,
    SELF_TRAINED_WORDS,
    TEXT_BASELINE,
    WORDS,
    Asked,
    Recipe,
)
from fewshift.training.scaling import KERNEL_ROWS, compact, like_columns, numeric
from fewshift.training.view import Drift, FitRows, View, stratified_rows
from fewshift.training.words import are_counts

# Every default plan tries the published methods, with a share of 0 unless they have earned one.
PUBLISHED = ("selected-linear", "iml-kernel", "map-linear", "fourier-linear")
# The words' share of the blend beside the learners of the other columns, before any row moves it.
_WORD_SHARE = 0.65
# A category's words are read if this share of production's rows has a level with fewer source rows
# than this. The learners of tables know the other levels.
_OFTEN_NEW, _FEW_ROWS = 1 / 3, 3
_TRAIT_ROWS = 1600  # enough to tell how far the classes overlap
# Self-training needs clusters. They show as so many columns in one unit, such as pixels; or as fewer
# numbers, of which such a share moved, on which a linear classifier errs this much of chance.
_LIKE_COLUMNS, _FEWEST_SENSORS, _MOVED_SENSORS, _MOST_OVERLAP = 100, 16, 0.25, 0.09
_FEWEST_ROWS_TO_REPRESENT = 20
_MOST_CLASSES_FOR_TREES = 200  # each takes its own trees, or a number in every leaf
# A learner of the target's labels alone needs this many of each class, and outside the commonest.
_LABELS_A_CLASS, _FEWEST_MINORITY_LABELS = 8, 15


@dataclass(frozen=True)
class Case:
    """The blend's prior shares, in any unit, and how readily labelled rows move them.

    ``on_source`` and ``on_target`` are penalties on moving the shares, and ``on_rate`` on moving the
    class rates, in units of one row's log loss. The first grows by ``per_row`` with each source row.
    Where features changed, the shares ``retreat`` up to so far towards their priors, and ``caution``
    bounds the factor on the log-odds. ``python -m benchmarks ablations`` varies them.
    """

    shares: dict[str, float]
    on_source: float
    on_target: float
    on_rate: float
    caution: tuple[float, float]
    per_row: float = 0
    retreat: float = 0


# Four unlike learners start level, and the source's rows decide. The others see a sample of them.
_LEARNERS = dict.fromkeys(("linear", "additive", "forest", "slow-trees"), 1.0)
_SAMPLED = dict.fromkeys(("map-linear", "fourier-linear"), 0.3)
TABLES = Case(
    _LEARNERS | _SAMPLED, on_source=30, on_target=100, on_rate=15, caution=(0.75, 1), retreat=0.5
)
# Kernels see the whole of a small table at little cost. Its few rows must move the shares further.
SMALL_TABLES = replace(
    TABLES,
    shares=TABLES.shares
    | dict.fromkeys(("linear", "narrow-kernel", "focused-kernel", "qda"), 0.35),
    on_source=10,
)
LABELLED_TABLES = replace(TABLES, shares=TABLES.shares | {"target-linear": 0.7})
# Source rows cannot judge what self-training learns from the target, so only a far better learner
# moves its shares. It is also too sure of itself, the more so with no label to hold on to.
_ON_CLUSTERS = "repaired-forest", "profile-lda", "profile-graph"
CLUSTERS = Case(
    dict.fromkeys(("shared-lda", "shared-kernel", *_ON_CLUSTERS), 1.0),
    on_source=0,
    per_row=2,
    on_target=500,
    on_rate=3,
    caution=(0.6, 0.6),
)
LABELLED_CLUSTERS = replace(
    CLUSTERS,
    shares=dict.fromkeys(("domain-lda", "domain-kernel", *_ON_CLUSTERS), 1.0),
    caution=(0.8, 0.8),
)


def case_of(dataset: Dataset, drift: Drift, seed: int) -> Case:
    """Return the default recipes of a data set."""
    labelled = dataset.target is not None and bool(dataset.target.trainable.any())
    if drift.features_changed and not is_all_words(dataset) and _has_clusters(dataset, drift, seed):
        return LABELLED_CLUSTERS if labelled else CLUSTERS
    if labelled:
        return LABELLED_TABLES
    return SMALL_TABLES if len(dataset.source) <= KERNEL_ROWS else TABLES


def _has_clusters(dataset: Dataset, drift: Drift, seed: int) -> bool:
    """Tell it from the source rows that are not the gate's evidence."""
    source, numbers = dataset.source, (dataset.levels == 0) & ~drift.trusted
    if numbers.sum() < _FEWEST_SENSORS:
        return False
    old = source.trainable & (True if dataset.recent is None else ~dataset.recent)
    old = old if 4 * old.sum() >= source.trainable.sum() else source.trainable
    rows = stratified_rows(source.codes, _TRAIT_ROWS, seed, among=old)
    present, codes = np.unique(source.codes[rows], return_inverse=True)
    view = View.alone(FitRows(source.values[rows], codes, np.ones(len(rows))), dataset.levels, seed)
    if min(like_columns(view), numbers.sum()) >= _LIKE_COLUMNS:
        return True
    if len(present) < 2 or drift.moved[numbers].mean() < _MOVED_SENSORS:
        return False
    error = overlap(compact(numeric(view)).source.values, codes, len(present), balanced=True)
    return error <= _MOST_OVERLAP * (1 - 1 / len(present))


def with_default(
    asked: Asked, shares: Mapping[str, float], dataset: Dataset
) -> tuple[dict[str, Recipe], dict[str, float]]:
    """Return the recipes, and the candidates' shares. One that is asked for has an average share."""
    recipes, default = {}, {}
    if asked.default:
        default = _with_words(dict.fromkeys(_on_trial(dataset), 0.0) | dict(shares), dataset)
        if len(dataset.classes) > _MOST_CLASSES_FOR_TREES:
            slow = "trees", "forest"
            default = {n: share for n, share in default.items() if RECIPES[n].classify not in slow}
        recipes = {name: RECIPES[name] for name in default}
        if dataset.target is None:
            recipes = {name: recipe for name, recipe in recipes.items() if recipe.keep is None}
    usual = sum(default.values() or [1]) / len(shares)
    recipes |= {recipe.name: recipe for recipe in asked.recipes}
    given = {name: default.get(name, 0.0) for name in recipes}
    given |= {recipe.name: default.get(recipe.name) or usual for recipe in asked.recipes}
    # Beside learners of many more rows, a trial earns no share, so it is only reported.
    if len(dataset.source) > KERNEL_ROWS:
        given = {name: share for name, share in given.items() if share or name not in PUBLISHED}
    return recipes, {name: share / sum(given.values()) for name, share in given.items()}


def suited(
    recipes: Mapping[str, Recipe], asked: Asked, dataset: Dataset
) -> tuple[tuple[Recipe, ...], list[Finding]]:
    """Return the recipes, the baselines first, without the slots that do not suit, and why not."""
    rules: list[tuple[str, Any, str]] = []
    if dataset.target is None:
        rules += [("keep", None, "there is no target"), ("adapt", "units", "there is no target")]
    if dataset.class_counts.sum() < _FEWEST_ROWS_TO_REPRESENT:
        rules.append(("represent", "none", f"under {_FEWEST_ROWS_TO_REPRESENT} rows have a label"))
    linear = TEXT_BASELINE if is_all_words(dataset) or _has_text(dataset) else LINEAR_BASELINE
    recipes, notes = {name: RECIPES[name] for name in (BASELINE, linear)} | dict(recipes), []
    for slot, neutral, reason in rules:
        used = [r for r in recipes.values() if getattr(r, slot) not in (neutral, "none", "repair")]
        recipes |= {r.name: r.without(slot) for r in used}
        if names := [r.name for r in used if r.name in {own.name for own in asked.recipes}]:
            title = "select" if slot == "keep" else slot
            text = f"The slot {title} is skipped in {listed(names)}, because {reason}."
            notes.append(Finding("slot_skipped", text))
    return tuple(recipes.values()), notes


def with_corpus(dataset: Dataset, text_model: str | None) -> Dataset:
    """Return the data set with its texts counted and encoded, which its fits then share."""
    if not _has_text(dataset):
        unused = Finding("text_model_unused", "No column holds text, so `text_model` is not used.")
        return replace(dataset, notes=(*dataset.notes, unused)) if text_model else dataset
    encoder = SentenceEncoder.named(text_model) if text_model else None
    values = prepared([table.values for table in dataset.tables], encoder)
    source, *target = (replace(t, values=v) for t, v in zip(dataset.tables, values, strict=True))
    return replace(dataset, source=source, target=target[0] if target else None)


def is_all_words(dataset: Dataset) -> bool:
    """Say whether the rows are sparse counts, or have only text."""
    only_text = all(column.kind == "text" for column in dataset.schema.columns)
    return only_text or are_counts(dataset.source.values)


def _with_words(shares: Mapping[str, float], dataset: Dataset) -> dict[str, float]:
    """Return the default recipes' shares with the words'. Where all is words, no others remain."""
    alone = is_all_words(dataset)
    # A category's few words cannot correct a guess, so they would only repeat it.
    adapt = alone or any(column.kind == "text" for column in dataset.schema.columns)
    name = SELF_TRAINED_WORDS if adapt and dataset.target is not None else WORDS
    if alone:
        return {name: 1.0}
    if not _has_text(dataset):
        return dict(shares)
    scale = (1 - _WORD_SHARE) / sum(shares.values())
    return {other: scale * share for other, share in shares.items()} | {name: _WORD_SHARE}


def _has_text(dataset: Dataset) -> bool:
    """Say whether there is a text column, or a category of phrases whose levels are often new."""
    for feature in texts_of(dataset.source.values):
        if not (levels := dataset.levels[feature]):
            return True
        source, newest = (dataset.tables[side].values[:, feature] for side in (0, -1))
        rows = np.bincount(source[~np.isnan(source)].astype(int), minlength=levels)
        rows[-1] = 0  # unseen and pooled levels
        rare = rows[newest[~np.isnan(newest)].astype(int)] < _FEW_ROWS
        if rare.sum() >= _OFTEN_NEW * len(newest):
            return True
    return False


def _on_trial(dataset: Dataset) -> list[str]:
    """Name the recipes that every default plan fits, whatever its shares are."""
    target = dataset.target
    codes = np.zeros(0, int) if target is None else target.codes[target.trainable]
    # With enough labels, one learner ignores the source, in case the rule itself has changed.
    alone = len(codes) >= _LABELS_A_CLASS * len(dataset.classes)
    alone = alone and rare_rows(codes) >= _FEWEST_MINORITY_LABELS
    return [
        *PUBLISHED,
        "slow-trees",
        *["map"] * (dataset.pool is not None),
        *["target-kernel"] * int(alone),
    ]
