"""Fitting one unit of work, and gathering the answers of all.

A unit reads only what it is given, so it runs anywhere, in any order.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import FewshiftError
from fewshift.model.steps import Constant, Matrix, Step, StepPath, Widen, follow_all
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import EncodedTable
from fewshift.training.folds import ScoredRows, Side
from fewshift.training.plan import HeldOutFolds, Plan, Unit
from fewshift.training.recipes import BASELINE, BASELINES, Recipe
from fewshift.training.view import FitInput, FitRows, Fitted, View, stratified_rows

# A fit that only serves to compare recipes sees at most this many labelled rows of each table. No
# recipe learns from more than the second number of unlabelled ones.
_MOST_ROWS_TO_COMPARE, _MOST_UNLABELLED_ROWS = 100_000, 20_000


@dataclass(frozen=True)
class Fit:
    """One fit of a recipe. Only the one with no fold held out keeps its path, in ``fitted``.

    ``answers`` are for the scored rows of the held-out folds, and ``probe`` for the plan's
    probe of target rows.
    """

    recipe: str
    held_out: HeldOutFolds
    seconds: float = 0.0
    answers: NDArray | None = None
    probe: NDArray | None = None
    fitted: Fitted | None = None
    error: str | None = None


@dataclass(frozen=True)
class RecipeAnswers:
    """Recipes' probabilities, as (n_recipes, n_rows, n_classes), for ``rows`` and the plan's probe."""

    recipes: list[str]
    rows: ScoredRows
    labelled: NDArray
    probe: NDArray


# By recipe and held-out folds: a learned representation, and the seconds that it took.
Representations = Mapping[tuple[str, HeldOutFolds], tuple[Step, float]]


class Fits:
    """A plan's fits by recipe and held-out folds. The order in which they come does not matter."""

    def __init__(self, plan: Plan, fits: Iterable[Fit]) -> None:
        self.plan = plan
        self.by_recipe: dict[str, dict[HeldOutFolds, Fit]] = defaultdict(dict)
        for fit in fits:
            self.by_recipe[fit.recipe][fit.held_out] = fit

    def fitted(self, recipe: str) -> Fitted:
        """Return a scored recipe's fit on all rows."""
        fitted = self.by_recipe[recipe][()].fitted
        assert fitted is not None
        return fitted

    def error(self, recipe: str) -> str | None:
        """Return the first error of a recipe's fits."""
        fits = self.by_recipe[recipe]
        return next((fits[key].error for key in sorted(fits) if fits[key].error), None)

    @cached_property
    def scored(self) -> list[str]:
        """The recipes that were fitted on all rows, and without each fold."""
        names = (recipe.name for recipe in self.plan.recipes)
        return [name for name in names if self._count(name, 0, 1) > self.plan.folds.count]

    def usable(self) -> list[str]:
        """Return the candidates that have all their fits, or else the baseline."""
        plan = self.plan
        nested = plan.nested and plan.folds.count > 2
        usable = [
            n for n in self.scored if n in plan.candidates and (self._nested(n) or not nested)
        ]
        if not usable and BASELINE not in self.scored:
            raise FewshiftError(f"No recipe could be fitted. {BASELINE}: {self.error(BASELINE)}")
        return usable or [BASELINE]

    def answers(self, recipes: list[str], without: int | None = None) -> RecipeAnswers:
        """Return each scored row's answers from the fits that lack its fold.

        With ``without``, that fold's rows are left out, and the fits lack it too where there are such.
        """
        plan, scored = self.plan, self.plan.scored_rows
        outer: HeldOutFolds = () if without is None else (without,)
        nested = bool(outer) and all(map(self._nested, recipes))
        labelled = np.zeros((len(recipes), len(scored), len(plan.dataset.classes)), np.float32)
        for fold in set(range(plan.folds.count)) - {without}:
            key = tuple(sorted((fold, *outer))) if nested else (fold,)
            own = scored.fold[np.isin(scored.fold, key)] == fold
            for index, recipe in enumerate(recipes):
                answers = np.asarray(self.by_recipe[recipe][key].answers)
                labelled[index, scored.fold == fold] = answers[own]
        probe = np.array([self.by_recipe[recipe][outer].probe for recipe in recipes])
        rows = scored.fold != without
        if outer and plan.nested and not nested:
            rows[:] = False  # the other folds' answers were learned from this one
        # The blend, like the recipes, should suit the recent rows.
        weights, in_source = scored.weights.astype(float), scored.side == Side.SOURCE
        weights[in_source] *= plan.recency[scored.rows[in_source]]
        scored = replace(scored, weights=weights)
        return RecipeAnswers(recipes, scored.take(rows), labelled[:, rows], probe)

    def _count(self, recipe: str, *sizes: int) -> int:
        fits = self.by_recipe[recipe].values()
        return sum(len(fit.held_out) in sizes and fit.error is None for fit in fits)

    def _nested(self, recipe: str) -> bool:
        count = self.plan.folds.count
        return count > 2 and self._count(recipe, 2) == count * (count - 1) // 2


@one_blas_thread()
def learn_representations(plan: Plan, unit: Unit) -> Representations:
    """Learn the representations of one of ``plan.representation_units``, inside the folds.

    One that fails is left out. ``fit_unit`` then meets the same failure, and records it.
    """
    learned = {}
    for recipe, held_out, view, _ in _fits_of(plan, unit):
        start = time.perf_counter()
        try:
            step = recipe.representation(view)
        except Exception:
            continue
        learned[recipe.name, held_out] = step, time.perf_counter() - start
    return learned


@one_blas_thread()
def fit_unit(plan: Plan, unit: Unit, representations: Representations | None = None) -> list[Fit]:
    """Fit a unit's recipes, and any representation that is not given.

    A failure is recorded, and a fit that the budget does not allow is left out.
    """
    fits, answered = [], dict[tuple, Fit]()
    for recipe, held_out, view, seen in _fits_of(plan, unit):
        step, seconds = (representations or {}).get((recipe.name, held_out), (None, 0.0))
        start = time.perf_counter() - seconds
        try:
            fitted = recipe.fit(view, step) if len(seen) > 1 else view.fitted((Constant(),))
            # A baseline is often the very fit of a candidate.
            if (key := (held_out, fitted.path, fitted.source_path)) not in answered:
                answered[key] = _answered(plan, recipe.name, held_out, fitted, seen)
            fit = replace(answered[key], recipe=recipe.name)
        except Exception as error:
            fit = Fit(recipe.name, held_out, error=f"{type(error).__name__}: {error}")
        fits.append(replace(fit, seconds=time.perf_counter() - start))
    return fits


def first_view(plan: Plan, held_out: HeldOutFolds, *, ships: bool = True) -> tuple[View, NDArray]:
    """Return what a fit without these folds may see, and the classes that its codes stand for.

    Of a large table, only a fit that ``ships`` with no fold held out gets every labelled row.
    """
    dataset, seed = plan.dataset, plan.settings.seed
    source, target = dataset.source, dataset.target or dataset.source.take(np.arange(0))
    most = _MOST_ROWS_TO_COMPARE if held_out or not ships else len(source) + len(target)
    in_source = source.trainable & ~np.isin(plan.folds.source, held_out)
    if not held_out:
        in_source &= ~plan.folds.spare
    in_target = ~np.isin(plan.folds.target, held_out)
    target = target.hiding(~target.trainable)
    source_rows = stratified_rows(source.codes, most, seed, among=in_source)
    known = stratified_rows(target.codes, most, seed, among=in_target & target.trainable)
    unknown = in_target & ~target.trainable
    target_rows = np.union1d(
        known, stratified_rows(target.codes, _MOST_UNLABELLED_ROWS, seed, among=unknown)
    )
    seen = np.union1d(source.codes[source_rows], target.codes[known])
    # The diagnosis cannot know a class that only the target has; its labels give its share.
    counts = np.bincount(target.codes[known], target.row_weights[known], len(dataset.classes))
    new = ~np.isin(seen, source.codes[source_rows]) * counts[seen] / (counts.sum() or 1)
    mix = (1 - new.sum()) * plan.drift.mix[seen] + new + 1e-3

    def rows(table: EncodedTable, taken: NDArray, recency: NDArray) -> FitRows:
        values = table.values if len(taken) == len(table) else table.values[taken]
        codes = np.where(table.codes[taken] < 0, -1, np.searchsorted(seen, table.codes[taken]))
        # Which rows got a label goes by their features, or by the class, which learners balance. So
        # these need little of the correction, and a few heavy rows would cost them much variance.
        milder = 1 if table.selection is None else np.sqrt(table.selection.clip(1e-9))
        return FitRows(values, codes, (table.row_weights * recency / milder)[taken])

    given = FitInput(
        source=rows(source, source_rows, plan.recency),
        # Labelled target rows count as the newest source rows do.
        target=rows(target, target_rows, plan.recency.max() ** target.trainable),
        levels=dataset.levels,
        n_classes=len(seen),
        mix=mix / mix.sum(),
        drift=plan.drift,
        pool=dataset.pool,
        seed=seed,
    )
    return View.of(given), seen


def answers_of(path: StepPath, values: Matrix, n_classes: int) -> NDArray:
    """Return a path's probabilities in single precision, or raise if they are none."""
    answers = follow_all([path], values, n_classes, np.float32)[0]
    if not (np.isfinite(answers).all() and (answers >= 0).all()):
        raise ArithmeticError("its probabilities are not all finite and at least 0")
    return answers


def _fits_of(plan: Plan, unit: Unit) -> Iterator[tuple[Recipe, HeldOutFolds, View, NDArray]]:
    """Yield the fits that are wanted and that the budget allows. Those of one fold share a view."""
    ships = any(name in plan.candidates for name in unit.recipes)
    for held_out in unit.held_out:
        view = None
        for recipe in plan.recipes:
            if recipe.name in unit.recipes and _wanted(plan, recipe, held_out):
                if view is None:
                    view, seen = first_view(plan, held_out, ships=ships)
                yield recipe, held_out, view, seen


def _wanted(plan: Plan, recipe: Recipe, held_out: HeldOutFolds) -> bool:
    if len(held_out) == 2 and not plan.is_blended(recipe.name):
        return False
    essential = recipe.name in BASELINES and len(held_out) < 2
    return essential or plan.in_time


def _answered(plan: Plan, name: str, held_out: HeldOutFolds, fitted: Fitted, seen: NDArray) -> Fit:
    """Return a fit with its answers to the probe and to the rows that it held out, or its path."""
    dataset, n_classes, probe = plan.dataset, len(plan.dataset.classes), None
    tail = (Widen(seen, n_classes),) if len(seen) < n_classes else ()
    path, source_path = fitted.path + tail, fitted.source_path + tail
    if len(held_out) < 2:
        probe = answers_of(path, dataset.tables[-1].values[plan.probe], n_classes)
    if not held_out:
        return Fit(name, held_out, probe=probe, fitted=Fitted(path, source_path, fitted.reads))
    scored = plan.scored_rows.take(np.isin(plan.scored_rows.fold, held_out))
    answers = np.empty((len(scored), n_classes), np.float32)
    for side, table, taken in zip(Side, dataset.tables, (source_path, path), strict=False):
        rows = scored.side == side
        answers[rows] = answers_of(taken, table.values[scored.rows[rows]], n_classes)
    return Fit(name, held_out, answers=answers, probe=probe)
