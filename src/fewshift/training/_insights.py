"""The learning curve and the pictures of representations, which only the report needs."""

from dataclasses import replace

import numpy as np

from fewshift.metrics import Predictions
from fewshift.model.steps import Beside, Native, Path, Widen, follow
from fewshift.recipes import View, sample_rows
from fewshift.representation import principal_axes
from fewshift.training._cross_fitting import Fits
from fewshift.training._fitting import answers_of, training_rows
from fewshift.training._outcome import LearningCurve, RecipeScore, RepresentationView
from fewshift.training._plan import Plan
from fewshift.training._scored_rows import Kind

_QUICK = (
    *("logistic", "linear", "additive", "kernel", "smooth-kernel"),
    *("forest", "trees", "random-trees"),
)
# These keep the curve's five fits to a second or two, and a picture legible.
_MOST_ROWS, _MOST_CELLS, _PICTURED_ROWS = 8000, 1_000_000, 600


def learning_curve(plan: Plan, scores: tuple[RecipeScore, ...]) -> LearningCurve | None:
    """Refit the best quick recipe on growing parts of the source, and score it on the first fold."""
    quick = {s.name: s.source.value for s in scores if s.name in _QUICK and s.source is not None}
    scored = plan.scored_rows
    scored = scored.take((scored.kind == Kind.SOURCE) & (scored.fold == 0))
    if not quick or len(scored) < 10:
        return None
    recipe = next(r for r in plan.recipes if r.name == max(quick, key=quick.__getitem__))
    whole, seen = training_rows(plan, (0,))
    codes, n_classes = whole.source.codes, len(plan.dataset.classes)
    if len(np.unique(codes)) < max(2, len(seen)):
        return None
    most = min(len(codes), _MOST_ROWS, max(500, _MOST_CELLS // len(whole.levels)))
    order = np.random.default_rng(plan.settings.seed).permutation(len(codes))
    one_of_each = np.unique(codes, return_index=True)[1]
    held, curve = plan.dataset.source.values[scored.rows], {}
    for size in most // 2 ** np.arange(4, -1, -1):
        rows = np.union1d(order[:size], one_of_each)
        part = replace(whole, source=whole.source.take(rows), target=whole.target.take(rows[:0]))
        answers = answers_of(
            (*recipe.fit(View.of(part)).path, Widen(seen, n_classes)), held, n_classes
        )
        predictions = Predictions(answers.argmax(axis=1), answers)
        curve[len(rows)] = plan.metric.score(scored.truth, predictions, scored.weights)
    values = np.array(list(curve.values()))
    return (
        None if np.isnan(values).any() else LearningCurve(recipe.name, np.array([*curve]), values)
    )


def representation_views(plan: Plan, fits: Fits) -> tuple[RepresentationView, ...]:
    """Place a sample of each table on the two leading axes of each learned representation."""
    dataset, views = plan.dataset, []
    for unit in plan.representation_units:
        name = next((name for name in unit.recipes if name in fits.scored), None)
        if name is None or not _up_to_code(fits.fitted(name).path):
            continue
        fitted, codes, truth = fits.fitted(name), [], []
        for table, path in zip(
            dataset.tables, (fitted.source_path or (), fitted.path), strict=False
        ):
            rows = np.flatnonzero(table.taught | (table is dataset.target))
            rows = rows[sample_rows(table.codes[rows], _PICTURED_ROWS, plan.settings.seed)]
            codes.append(follow(_up_to_code(path), table.values[rows].astype(float)))
            truth.append(table.codes[rows])
        centre = codes[0].mean(axis=0)
        axes = principal_axes(codes[0], centre, 2, np.random.default_rng(0))[0].T
        places = [
            np.pad((code - centre) @ axes, ((0, 0), (0, 2 - axes.shape[1]))) for code in codes
        ]
        views.append(
            RepresentationView(name, places[0], truth[0], places[1] if places[1:] else None)
        )
    return tuple(views)


def _up_to_code(path: Path) -> Path:
    """Return the steps to the learned code, without the columns that stand beside it."""
    for depth, step in enumerate(path):
        if isinstance(step, Beside) and isinstance(step.paths[-1][0], Native):
            return (*path[:depth], *step.paths[-1])
    return ()
