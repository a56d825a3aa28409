"""Fitting one unit of work. It reads only what it is given, so it runs anywhere, in any order."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import Constant, Matrix, Step, StepPath, Widen, follow_all
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import EncodedTable
from fewshift.training.folds import Kind
from fewshift.training.plan import HeldOut, Plan, Unit
from fewshift.training.recipes import BASELINE, Recipe
from fewshift.training.view import Fitted, Rows, Training, View, sample_rows

# A fit that only serves to compare recipes sees at most this many labelled rows of each table. No
# recipe learns from more than the second number of unlabelled ones.
_MOST_ROWS_TO_COMPARE, _MOST_UNLABELLED_ROWS = 100_000, 20_000


@dataclass(frozen=True)
class Fit:
    """One fit of a recipe. Only the one with no fold held out keeps its path, in ``fitted``.

    ``answers`` are for the scored rows of the held-out folds, and ``unlabelled`` for the plan's
    ``probe`` of target rows.
    """

    recipe: str
    held_out: HeldOut
    seconds: float = 0.0
    answers: NDArray | None = None
    unlabelled: NDArray | None = None
    fitted: Fitted | None = None
    error: str | None = None


@dataclass(frozen=True)
class UnitResult:
    """A unit's fits, less those that the budget did not allow."""

    unit: Unit
    fits: tuple[Fit, ...]


# By recipe and held-out folds: a learned representation, and the seconds that it took.
Representations = Mapping[tuple[str, HeldOut], tuple[Step, float]]


def learn_representations(plan: Plan, unit: Unit) -> Representations:
    """Learn the representations of one of ``plan.representation_units``, inside the folds.

    One that fails is left out. ``fit_unit`` then meets the same failure, and records it.
    """
    learned = {}
    with one_blas_thread():
        for recipe, held_out, view, _ in _fits_of(plan, unit):
            start = time.perf_counter()
            try:
                step = recipe.representation(view)
            except Exception:
                continue
            learned[recipe.name, held_out] = step, time.perf_counter() - start
    return learned


def fit_unit(plan: Plan, unit: Unit, representations: Representations | None = None) -> UnitResult:
    """Fit a unit's recipes, and any representation that is not given. A failure is recorded."""
    fits = []
    with one_blas_thread():
        for recipe, held_out, view, seen in _fits_of(plan, unit):
            step, seconds = (representations or {}).get((recipe.name, held_out), (None, 0.0))
            start = time.perf_counter() - seconds
            try:
                fitted = recipe.fit(view, step) if len(seen) > 1 else Fitted((Constant(),))
                fit = _answered(plan, Fit(recipe.name, held_out), fitted, seen)
            except Exception as error:
                fit = Fit(recipe.name, held_out, error=f"{type(error).__name__}: {error}")
            fits.append(replace(fit, seconds=time.perf_counter() - start))
    return UnitResult(unit, tuple(fits))


def training_rows(plan: Plan, held_out: HeldOut, *, ships: bool = True) -> tuple[Training, NDArray]:
    """Return what a fit without these folds may see, and the classes that its codes stand for.

    Of a large table, only a fit that ``ships`` with no fold held out gets every labelled row.
    """
    plan = plan.without(held_out)
    dataset, seed = plan.dataset, plan.settings.seed
    source, target = dataset.source, dataset.tables[-1]
    ours = np.flatnonzero(source.taught & ~np.isin(plan.folds.source, held_out))
    their_codes = np.where(target.taught, target.codes, -1)
    theirs = np.flatnonzero(~np.isin(plan.folds.target, held_out))
    known, unknown = theirs[their_codes[theirs] >= 0], theirs[their_codes[theirs] < 0]
    if held_out or not ships:
        ours = ours[sample_rows(source.codes[ours], _MOST_ROWS_TO_COMPARE, seed)]
        known = known[sample_rows(their_codes[known], _MOST_ROWS_TO_COMPARE, seed)]
    unknown = unknown[sample_rows(their_codes[unknown], _MOST_UNLABELLED_ROWS, seed)]
    theirs = np.sort(np.concatenate([known, unknown]))
    our_codes, their_codes = source.codes[ours], their_codes[theirs]
    seen = np.union1d(our_codes, their_codes[their_codes >= 0])
    # The diagnosis cannot know a class that only the target has; its labels give its share.
    given = np.bincount(their_codes[their_codes >= 0], minlength=len(dataset.classes))
    new = ~np.isin(seen, our_codes) * given[seen] / max(given.sum(), 1)
    mix = (1 - new.sum()) * plan.drift.mix[seen] + new + 1e-3

    def rows(table: EncodedTable, taken: NDArray, codes: NDArray, weights: NDArray) -> Rows:
        values = table.values if len(taken) == len(table) else table.values[taken]
        return Rows(values, np.where(codes < 0, -1, np.searchsorted(seen, codes)), weights[taken])

    training = Training(
        source=rows(source, ours, our_codes, source.row_weights * plan.recency),
        # Labelled target rows count as the newest source rows do.
        target=rows(
            target, theirs, their_codes, target.row_weights * plan.recency.max() ** target.taught
        ),
        levels=dataset.levels,
        n_classes=len(seen),
        mix=mix / mix.sum(),
        drift=plan.drift,
        pool=dataset.pool,
        seed=seed,
    )
    return training, seen


def answers_of(path: StepPath, values: Matrix, n_classes: int) -> NDArray:
    """Return a path's probabilities in single precision, or raise if they are none."""
    answers = follow_all([path], values, n_classes, np.float32)[0]
    if not (np.isfinite(answers).all() and (answers >= 0).all()):
        raise ArithmeticError("its probabilities are not all finite and at least 0")
    return answers


def _fits_of(plan: Plan, unit: Unit) -> Iterator[tuple[Recipe, HeldOut, View, NDArray]]:
    """Yield the fits that are wanted and that the budget allows. Those of one fold share a view."""
    ships = any(map(plan.is_candidate, unit.recipes))
    for held_out in unit.held_out:
        view = None
        for recipe in plan.recipes:
            if recipe.name in unit.recipes and _wanted(plan, recipe, held_out):
                if view is None:
                    training, seen = training_rows(plan, held_out, ships=ships)
                    view = View.of(training)
                yield recipe, held_out, view, seen


def _wanted(plan: Plan, recipe: Recipe, held_out: HeldOut) -> bool:
    if len(held_out) == 2 and not plan.is_candidate(recipe.name):
        return False
    essential = recipe.name == BASELINE and len(held_out) < 2
    return essential or plan.in_time


def _answered(plan: Plan, fit: Fit, fitted: Fitted, seen: NDArray) -> Fit:
    dataset, n_classes = plan.dataset, len(plan.dataset.classes)
    tail = (Widen(seen, n_classes),) if len(seen) < n_classes else ()
    path, source_path = fitted.path + tail, (fitted.source_path or fitted.path) + tail
    if len(fit.held_out) < 2:
        probe = dataset.tables[-1].values[plan.probe]
        fit = replace(fit, unlabelled=answers_of(path, probe, n_classes))
    if not fit.held_out:
        return replace(fit, fitted=Fitted(path, source_path, fitted.reads))
    scored = plan.scored_rows.take(np.isin(plan.scored_rows.fold, fit.held_out))
    answers = np.empty((len(scored), n_classes), np.float32)
    for kind, table, taken in zip(Kind, dataset.tables, (source_path, path), strict=False):
        rows = scored.kind == kind
        answers[rows] = answers_of(taken, table.values[scored.rows[rows]], n_classes)
    return replace(fit, answers=answers)
