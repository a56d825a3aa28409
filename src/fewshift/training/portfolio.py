"""Which recipes a data set gets by default, and their prior shares of the blend.

``python -m benchmarks portfolio`` derives ``portfolio.json`` from cached predictions.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from fewshift.evaluation.answers import rare_rows
from fewshift.findings import Finding, listed
from fewshift.model.sentences import SentenceEncoder
from fewshift.tables.text import prepared, texts_of
from fewshift.training.dataset import Dataset
from fewshift.training.kernels import overlap
from fewshift.training.recipes import BASELINE, RECIPES, SELF_TRAINED_WORDS, WORDS, Asked, Recipe
from fewshift.training.scaling import compact, like_columns, numeric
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
_LARGE_TABLE = 20_000
_FEWEST_ROWS_TO_REPRESENT = 20
# A learner of the target's labels alone needs this many of each class, and outside the commonest.
_LABELS_A_CLASS, _FEWEST_MINORITY_LABELS = 8, 15


@dataclass(frozen=True)
class Case:
    """The blend's prior shares, and how readily labelled rows move them.

    ``on_source`` and ``on_target`` are penalties on moving the shares, and ``on_rate`` on moving the
    class rates, in units of one row's log loss. ``on_drift`` adds to the first, for each unit of the
    source's summed log loss times the tables' separation. Where features changed, ``caution`` scales
    the log-odds. These take ``mix_belief`` of the class mix's estimated change, and the mean
    probability then takes ``rate_belief`` of the change that it does not show already.
    """

    shares: dict[str, float]
    on_source: float
    on_drift: float = 0
    on_target: float = 0
    on_rate: float = 0
    caution: float = 1
    mix_belief: float = 0
    rate_belief: float = 0


@dataclass(frozen=True)
class Traits:
    """What the rule reads.

    ``like_columns`` counts measurements that are all in one unit, such as pixels or an embedding.
    ``overlap`` is a linear classifier's error on the source, as a share of chance's.
    """

    has_target: bool
    has_target_labels: bool = False
    features_changed: bool = False
    like_columns: int = 0
    overlap: float = 1.0


@dataclass(frozen=True)
class Portfolio:
    """Self-training needs clusters: many like columns, or classes that lie well apart."""

    least_columns: int
    most_overlap: float
    cases: dict[str, Case]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Portfolio":
        cases = {name: Case(**case) for name, case in stored["cases"].items()}
        return cls(stored["least_columns"], stored["most_overlap"], cases)

    def is_clustered(self, traits: Traits) -> bool:
        apart = traits.features_changed and traits.overlap <= self.most_overlap
        return apart or traits.like_columns >= self.least_columns

    def case(self, traits: Traits, *, clustered: bool | None = None) -> Case:
        """Return the case that the rule picks, or the one on a given side of it."""
        clustered = self.is_clustered(traits) if clustered is None else clustered
        return self.cases[case_name(traits, clustered=clustered)]


def case_name(traits: Traits, *, clustered: bool) -> str:
    """Return the key of a case in portfolio.json."""
    if not traits.has_target:
        return "no target"
    return ("clustered" if clustered else "mixed") + ", labelled" * traits.has_target_labels


@cache
def default_portfolio() -> Portfolio:
    text = files(__package__).joinpath("portfolio.json").read_text(encoding="utf-8")
    return Portfolio.from_dict(json.loads(text))


def traits_of(dataset: Dataset, drift: Drift, seed: int) -> Traits:
    """Measure what the portfolio's rule reads, on the source rows that are not the gate's evidence."""
    source, target = dataset.source, dataset.target
    if target is None:
        return Traits(has_target=False)
    traits = Traits(
        has_target=True,
        has_target_labels=bool(target.trainable.any()),
        features_changed=drift.features_changed,
    )
    if is_all_words(dataset):  # many like columns, but no clusters
        return traits
    old = source.trainable & (True if dataset.recent is None else ~dataset.recent)
    old = old if 4 * old.sum() >= source.trainable.sum() else source.trainable
    rows = stratified_rows(source.codes, _TRAIT_ROWS, seed, among=old)
    present, codes = np.unique(source.codes[rows], return_inverse=True)
    given = FitRows(source.values[rows], codes, np.ones(len(rows)))
    view, share = View.alone(given, dataset.levels, seed), 1.0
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
        default = _with_words(dict.fromkeys(_on_trial(dataset), 0.0) | dict(shares), dataset)
        recipes = {name: RECIPES[name] for name in default}
        if dataset.target is None:
            recipes = {name: recipe for name, recipe in recipes.items() if recipe.keep is None}
    usual = 1 / len(shares)
    recipes |= {recipe.name: recipe for recipe in asked.recipes}
    given = {name: default.get(name, 0.0) for name in recipes}
    given |= {recipe.name: default.get(recipe.name) or usual for recipe in asked.recipes}
    return recipes, {name: share / sum(given.values()) for name, share in given.items()}


def suited(
    recipes: Mapping[str, Recipe], asked: Asked, dataset: Dataset
) -> tuple[tuple[Recipe, ...], list[Finding]]:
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
    others = {other: share * (1 - _WORD_SHARE) for other, share in shares.items()}
    return others | {name: _WORD_SHARE}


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
    """Name the recipes that every default plan fits, and that rows may give a share."""
    target = dataset.target
    codes = np.zeros(0, int) if target is None else target.codes[target.trainable]
    # With enough labels, one learner ignores the source, in case the rule itself has changed.
    alone = len(codes) >= _LABELS_A_CLASS * len(dataset.classes)
    alone = alone and rare_rows(codes) >= _FEWEST_MINORITY_LABELS
    # On a large table trees often take over, so there they must read repaired columns too.
    trees = "trees" if len(dataset.source) > _LARGE_TABLE else "slow-trees"
    return [
        *PUBLISHED,
        trees,
        *["map"] * (dataset.pool is not None),
        *["target-kernel"] * int(alone),
    ]
