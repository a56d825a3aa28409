"""What a fit consists of: the folds, the recipes, the rows to score, and the units of work."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fewshift.metrics import Metric
from fewshift.recipes import Case, Drift, Recipe
from fewshift.shift import ShiftDiagnosis
from fewshift.training._classes import resolve_metric, stray_classes
from fewshift.training._dataset import Dataset
from fewshift.training._folds import Folds
from fewshift.training._outcome import KeptColumns
from fewshift.training._recency import recency_weights
from fewshift.training._scored_rows import ScoredRows
from fewshift.training._settings import Settings

HeldOut = tuple[int, ...]

_MOST_NAMES_IN_A_TITLE = 3


@dataclass(frozen=True)
class Unit:
    """Fits of recipes that share work. Each entry of ``held_out`` lists the folds that a fit lacks."""

    recipes: tuple[str, ...]
    held_out: tuple[HeldOut, ...]

    @property
    def rows(self) -> str:
        folds = ("+".join(str(fold + 1) for fold in folds) or "none" for folds in self.held_out)
        return "on all rows" if self.held_out == ((),) else f"holding out {', '.join(folds)}"

    @property
    def name(self) -> str:
        names, more = self.recipes[:_MOST_NAMES_IN_A_TITLE], self.recipes[_MOST_NAMES_IN_A_TITLE:]
        return f"{', '.join(names)}{f' and {len(more)} more' * bool(more)}, {self.rows}"


@dataclass(frozen=True)
class Strategy:
    """All that is learned from labels before a recipe is fitted.

    ``candidates`` maps the recipes that may enter the blend to their prior shares. A source row's
    weight halves for each ``half_life``, a share of the rows, that is newer.
    """

    diagnosis: ShiftDiagnosis | None
    drift: Drift
    case: Case
    recipes: tuple[Recipe, ...]
    candidates: dict[str, float]
    half_life: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """All that a worker needs.

    ``probe`` is a sample of the rows most like production's. ``strategies`` has one for the fit on
    all rows, under ``()``, and for each other fit one that never saw the labels that it holds out.
    With ``nested`` the candidates are also fitted without each pair of folds, so that a fold's blend
    is chosen on answers that never saw that fold.
    """

    dataset: Dataset
    settings: Settings
    folds: Folds
    scored_rows: ScoredRows
    probe: NDArray
    strategies: dict[HeldOut, Strategy]
    nested: bool = False
    deadline: float | None = None

    def without(self, held_out: HeldOut) -> "Plan":
        """Return the plan as the fit without these folds must see it."""
        return replace(self, strategies={(): self.strategies.get(held_out, self.strategy)})

    @property
    def strategy(self) -> Strategy:
        return self.strategies[()]

    @property
    def diagnosis(self) -> ShiftDiagnosis | None:
        return self.strategy.diagnosis

    @property
    def drift(self) -> Drift:
        return self.strategy.drift

    @property
    def case(self) -> Case:
        return self.strategy.case

    @property
    def candidates(self) -> dict[str, float]:
        return self.strategy.candidates

    @property
    def in_time(self) -> bool:
        """Whether the budget lets more work start."""
        return self.deadline is None or time.time() < self.deadline

    @cached_property
    def recency(self) -> NDArray:
        """The weight that each source row gets for its age."""
        return recency_weights(self.dataset.source, self.strategy.half_life)

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric(self.settings, self.dataset)

    @cached_property
    def strays(self) -> NDArray:
        """A mask of the classes that are too rare to score or to favour."""
        return stray_classes(self.dataset, self.settings.positive)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        """The recipes of every strategy, the baseline first."""
        every = (recipe for strategy in self.strategies.values() for recipe in strategy.recipes)
        return tuple({recipe.name: recipe for recipe in every}.values())

    def is_candidate(self, recipe: str) -> bool:
        """Tell whether any fold's blend may use a recipe."""
        return any(recipe in strategy.candidates for strategy in self.strategies.values())

    @property
    def held_out(self) -> list[HeldOut]:
        """The folds that each fit lacks: none, each one, and if nested each pair."""
        sizes = (0, 1, 2) if self.nested and self.folds.count > 2 else (0, 1)
        return [folds for size in sizes for folds in combinations(range(self.folds.count), size)]

    @property
    def units(self) -> tuple[Unit, ...]:
        """The work, family by family, so that a budget leaves some recipes whole."""
        families: dict[tuple, list[str]] = {}
        for recipe in self.recipes:
            families.setdefault(recipe.family, []).append(recipe.name)
        return tuple(unit for names in families.values() for unit in self._units_of(tuple(names)))

    @property
    def representation_units(self) -> tuple[Unit, ...]:
        """One for each representation that is learned, whatever classifiers follow it."""
        alike: dict[tuple, list[str]] = {}
        for recipe in self.recipes:
            if recipe.represent != "none":
                key = recipe.family, recipe.represent, recipe.most_rows
                alike.setdefault(key, []).append(recipe.name)
        return tuple(
            Unit(
                tuple(names),
                tuple(fit for unit in self._units_of(tuple(names)) for fit in unit.held_out),
            )
            for names in alike.values()
        )

    @property
    def selections(self) -> tuple[KeptColumns, ...]:
        """What each choice of ``keep`` leaves of the ranking."""
        names, order = (
            self.dataset.schema.feature_names,
            np.argsort(-self.drift.scores, kind="stable"),
        )
        found = {}
        for recipe in self.recipes:
            if recipe.keep is not None:
                kept, title = np.isin(order, recipe.features(self.drift)), f"keep {recipe.keep}"
                sides = (tuple(names[i] for i in order[mask]) for mask in (kept, ~kept))
                found[title] = KeptColumns(title, *sides)
        return tuple(found.values())

    def _units_of(self, names: tuple[str, ...]) -> list[Unit]:
        outer, pairs = (tuple(f for f in self.held_out if len(f) == size) for size in (1, 2))
        parts = [((),), outer[0::2], outer[1::2], pairs * any(map(self.is_candidate, names))]
        return [Unit(names, part) for part in parts if part]
