"""Gathering the fits' answers, and blending each fold's by a choice that never saw its labels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import FewshiftError
from fewshift.metrics import Predictions
from fewshift.recipes import BASELINE, Fitted
from fewshift.training._choice import RecipeAnswers, choose
from fewshift.training._fitting import Fit, UnitResult
from fewshift.training._plan import HeldOut, Plan
from fewshift.training._scored_rows import Kind


class Fits:
    """A plan's fits by recipe and held-out folds. The order of the results does not matter."""

    def __init__(self, plan: Plan, results: Iterable[UnitResult]) -> None:
        self.plan = plan
        self.by_recipe: dict[str, dict[HeldOut, Fit]] = defaultdict(dict)
        for result in results:
            for fit in result.fits:
                self.by_recipe[fit.recipe][fit.held_out] = fit

    def fitted(self, recipe: str) -> Fitted:
        fitted = self.by_recipe[recipe][()].fitted
        assert fitted is not None
        return fitted

    def error(self, recipe: str) -> str | None:
        fits = self.by_recipe[recipe]
        return next((fits[key].error for key in sorted(fits) if fits[key].error), None)

    @cached_property
    def scored(self) -> list[str]:
        """The recipes that were fitted on all rows, and without each fold."""
        return [
            r.name for r in self.plan.recipes if self._count(r.name, 0, 1) > self.plan.folds.count
        ]

    @cached_property
    def usable(self) -> list[str]:
        """The candidates with all their fits; failing those, the baseline."""
        return self._usable(self.plan)

    def _usable(self, plan: Plan) -> list[str]:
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
        plan, folds = self.plan, self.plan.scored_rows.fold
        nested = without is not None and all(map(self._nested, recipes))
        labelled = np.zeros((len(recipes), len(folds), len(plan.dataset.classes)), np.float32)
        for fold in set(range(plan.folds.count)) - {without}:
            key = (
                (min(fold, without), max(fold, without))
                if nested and without is not None
                else (fold,)
            )
            own = folds[np.isin(folds, key)] == fold
            for index, recipe in enumerate(recipes):
                labelled[index, folds == fold] = _given(self.by_recipe[recipe][key].answers)[own]
        whole: HeldOut = () if without is None else (without,)
        unlabelled = np.stack([_given(self.by_recipe[name][whole].unlabelled) for name in recipes])
        rows = folds != without
        if without is not None and plan.nested and not nested:
            rows[:] = False  # the other folds' answers were learned from this one
        # The blend, like the recipes, should suit the recent rows.
        scored = plan.scored_rows
        weights, ours = scored.weights.astype(float), scored.kind == Kind.SOURCE
        weights[ours] *= plan.without(whole).recency[scored.rows[ours]]
        scored = replace(scored, weights=weights)
        return RecipeAnswers(recipes, scored.take(rows), labelled[:, rows], unlabelled)

    def cross_fitted(self, recipes: list[str] | None = None) -> Predictions:
        """Answer every scored row by the blend that is chosen without its fold.

        It blends ``recipes``, or else the candidates of that fold's strategy.
        """
        scored, n_classes = self.plan.scored_rows, len(self.plan.dataset.classes)
        codes, probabilities = np.zeros(len(scored), np.intp), np.zeros((len(scored), n_classes))
        for fold in np.unique(scored.fold).tolist():
            plan = self.plan.without((fold,))
            names = recipes or self._usable(plan)
            choice, given = (
                choose(plan, self.answers(names, fold), fold),
                self.answers(names).labelled,
            )
            for kind, blend in zip(Kind, (choice.source, choice.production), strict=True):
                rows = (scored.fold == fold) & (scored.kind == kind)
                found = blend.predict(given[:, rows])
                codes[rows], probabilities[rows] = found.codes, found.probabilities
        return Predictions(codes, probabilities)

    def alone(self, recipe: str) -> Predictions:
        """Answer every scored row by one recipe, with the decisions that it would make by itself.

        The baseline answers as plain LightGBM does, with its likeliest class.
        """
        plan = self.plan
        if recipe != BASELINE and (plan.metric.name == "f1" or plan.settings.decision):
            return self.cross_fitted([recipe])
        return as_predictions(plan, recipe, self.answers([recipe]).labelled[0])

    def _count(self, recipe: str, *sizes: int) -> int:
        fits = self.by_recipe[recipe].values()
        return sum(len(fit.held_out) in sizes and fit.error is None for fit in fits)

    def _nested(self, recipe: str) -> bool:
        count = self.plan.folds.count
        return count > 2 and self._count(recipe, 2) == count * (count - 1) // 2


def as_predictions(plan: Plan, recipe: str, answers: NDArray) -> Predictions:
    """Put the class shares, which recipes treat as equal, back into a recipe's answers."""
    odds = answers if recipe == BASELINE else answers * plan.dataset.class_counts
    codes = (odds if plan.metric.name == "accuracy" else answers).argmax(axis=1)
    return Predictions(codes, odds / odds.sum(axis=1, keepdims=True))


def _given(answers: NDArray | None) -> NDArray:
    assert answers is not None
    return answers
