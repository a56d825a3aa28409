"""From the fitted units to the model, its scores and the gate's evidence."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.profile import Profile
from fewshift.evaluation.answers import Predictions
from fewshift.evaluation.metrics import all_scores, chance_level
from fewshift.evaluation.scores import Estimate, estimate, rarest_class
from fewshift.methods.matrices import principal_axes
from fewshift.methods.prototypes import PrototypeEncoder
from fewshift.model import steps
from fewshift.model.blend import Decision
from fewshift.model.model import Member, Model
from fewshift.model.steps import Beside, Kernel, Linear, Native, Step, StepPath, Widen, follow
from fewshift.tables.weights import representative
from fewshift.threads import one_blas_thread
from fewshift.training.blending import Fits, choose, unseen_chances
from fewshift.training.fitting import UnitResult, answers_of, training_rows
from fewshift.training.folds import Kind
from fewshift.training.forecast import evidence_notes, is_enough, table_to_score
from fewshift.training.outcome import (
    CrossFitted,
    Forecast,
    LearningCurve,
    Outcome,
    RecipeScore,
    RepresentationView,
    TableAnswers,
)
from fewshift.training.plan import Plan
from fewshift.training.recipes import BASELINE, Recipe
from fewshift.training.view import View, sample_rows

# --- The members' paths in the form that answers fastest.


_ANCHOR_COUNTS = (256, 512)
# Fewer anchors must give the same class to this share of rows, and explain this much of the scores.
_LEAST_AGREEMENT, _LEAST_EXPLAINED = 0.995, 0.93
_RIDGE = 1e-3  # keeps the weights small enough for single precision


def for_serving(paths: list[StepPath]) -> list[StepPath]:
    """Join each kernel and the planes that read it into one step, and write maps as plain steps."""
    planes: dict[Kernel, list[Linear]] = defaultdict(list)
    for kernel, plane in (pair for path in paths for pair in pairwise(path)):
        if isinstance(kernel, Kernel) and isinstance(plane, Linear):
            planes[kernel].append(plane)
    swaps: dict[Step, Step] = {
        step: Beside(tuple(sum(map(_plain, part), ()) for part in step.paths))
        for path in paths
        for step in path
        if isinstance(step, Beside)
    }
    for kernel, readers in planes.items():
        weights = np.hstack([plane.weights for plane in readers])
        whole = Linear(weights, np.concatenate([plane.bias for plane in readers]))
        fewer, plane = thinned(kernel, whole, len(readers))
        centres, weights = (
            np.ascontiguousarray(part.T, np.float32) for part in (fewer.anchors, plane.weights)
        )
        swaps[kernel] = steps.KernelSum(centres, kernel.gamma, kernel.pointed, weights, plane.bias)
        columns = np.split(np.arange(len(plane.bias)), len(readers))
        swaps |= dict(zip(readers, map(steps.Columns, columns), strict=True))
    return [tuple(swaps.get(step, step) for step in path) for path in paths]


def thinned(kernel: Kernel, plane: Linear, members: int = 1) -> tuple[Kernel, Linear]:
    """Return a kernel of fewer anchors, and its plane, if they score rows as these do.

    The plane is fitted to the scores of the anchors themselves, and checked on a quarter of them that
    it never saw. Its columns are those of several ``members`` side by side.
    """
    if not (counts := [count for count in _ANCHOR_COUNTS if 3 * count <= len(kernel.anchors)]):
        return kernel, plane
    rows = np.random.default_rng(0).permutation(kernel.anchors)
    scores, held = plane(kernel(rows)).astype(float), len(rows) // 4
    for count in counts:
        fewer = Kernel(rows[-count:], kernel.gamma, kernel.pointed)
        features = np.column_stack([fewer(rows), np.ones(len(rows))])
        gram = features[held:].T @ features[held:] + _RIDGE * np.eye(count + 1)
        table = np.linalg.solve(gram, features[held:].T @ scores[held:])
        ours, theirs = (
            s.reshape(held, members, -1) for s in (features[:held] @ table, scores[:held])
        )
        agreement = np.mean(ours.argmax(axis=2) == theirs.argmax(axis=2))
        unexplained = np.mean((ours - theirs) ** 2) / (theirs.var(axis=0).mean() + 1e-30)
        if agreement >= _LEAST_AGREEMENT and 1 - unexplained >= _LEAST_EXPLAINED:
            return fewer, Linear(table[:-1], table[-1])
    return kernel, plane


def _plain(step: Step) -> StepPath:
    """Write a map's code, √softmax(−distance / bandwidth), in steps that need no scikit-learn."""
    if not isinstance(encoder := getattr(step, "estimator", None), PrototypeEncoder):
        return (step,)
    axes, units = encoder.projection_, encoder.map_.prototypes_[encoder.units_].astype(float)
    # A row's own length is the same for every unit, so the softmax drops it.
    nearness = Linear(2 * units.T / np.sqrt(axes.shape[1]), -np.square(units).sum(axis=1))
    code = steps.Softmax(1 / encoder.bandwidth_), steps.Root(np.zeros(len(units)))
    return Linear(axes, -encoder.mean_ @ axes), steps.UnitRows(), nearness, *code


# --- The learning curve and the pictures of representations, which only the report needs.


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


def _up_to_code(path: StepPath) -> StepPath:
    """Return the steps to the learned code, without the columns that stand beside it."""
    for depth, step in enumerate(path):
        if isinstance(step, Beside) and isinstance(step.paths[-1][0], Native):
            return (*path[:depth], *step.paths[-1])
    return ()


# --- From the fitted units to the model, its scores and the gate's evidence.


Sides = dict[Kind, TableAnswers]

_TABLES: tuple[Literal["source", "target"], ...] = "source", "target"
# The bootstrap's rows times draws, for the model and for each recipe, and the range of its draws.
_CELLS, _RECIPE_CELLS, _DRAWS = 1_000_000, 200_000, (40, 200)


def conclude(
    plan: Plan,
    results: Iterable[UnitResult],
    forecast: Forecast | None = None,
    *,
    for_report: bool = True,
) -> Outcome:
    """Choose the blend, and score that way of choosing. The order of the results does not matter."""
    fits = Fits(plan, results)
    with one_blas_thread():
        outcome = _conclude(plan, fits, forecast)
        if not for_report:
            return outcome
        return replace(
            outcome,
            learning_curve=learning_curve(plan, outcome.recipes) if plan.in_time else None,
            representations=representation_views(plan, fits),
        )


def _conclude(plan: Plan, fits: Fits, forecast: Forecast | None) -> Outcome:
    dataset, notes = plan.dataset, [*plan.dataset.notes, *plan.strategy.notes]
    if fits.usable == [BASELINE] and list(plan.candidates) != [BASELINE]:
        notes.append(f"No other recipe finished, so the model is plain {BASELINE}.")
    crossed = _sides(plan, fits.cross_fitted())
    model = _model(plan, fits, crossed[Kind.SOURCE])
    answered = crossed | ({forecast.kind: forecast.model} if forecast else {})
    rests_on = forecast.kind if forecast else table_to_score(plan)
    scored = answered[rests_on]
    metrics, table = _metrics(plan, scored), _TABLES[rests_on]
    if decision := model.blend.decision:
        notes += filter(None, [decision.shortfall])
        decision = _achieved(decision, scored, metrics, table)
        model = replace(model, blend=replace(model.blend, decision=decision))
    estimates = {kind: _estimate(plan, kind, answered[kind]) for kind in {rests_on, Kind.SOURCE}}
    source = answered[Kind.SOURCE]
    notes += evidence_notes(plan, rests_on, scored.truth)
    shares = dict(zip((m.recipe for m in model.members), model.blend.shares.tolist(), strict=True))
    recipes = tuple(
        _recipe_score(fits, recipe, shares, rests_on, forecast) for recipe in plan.recipes
    )
    evidence = crossed[Kind.SOURCE]
    if dataset.target is not None:
        recent = np.zeros(len(dataset.source), bool) if dataset.recent is None else dataset.recent
        evidence = evidence.take(recent[evidence.rows])
    broken = np.flatnonzero(plan.drift.broken & ~model.relies_on)
    return Outcome(
        model=model,
        metric=plan.metric,
        recipes=recipes,
        baseline=next(score for score in recipes if score.name == BASELINE),
        estimate=estimates[rests_on],
        rests_on=table,
        source_estimate=estimates[Kind.SOURCE],
        source_chance=chance_level(plan.metric, source.truth, source.weights),
        cross_fitted=CrossFitted(
            evidence if len(evidence.rows) else None, crossed.get(Kind.TARGET)
        ),
        scored=scored,
        dropped=tuple(dataset.schema.feature_names[index] for index in broken),
        notes=tuple(notes),
        learning_curve=None,
        metrics=metrics,
        selections=plan.selections,
        forecast=forecast is not None,
        chance=chance_level(plan.metric, scored.truth, scored.weights),
        rarest_class=dataset.classes[rarest_class(scored.truth, plan.metric)[0]],
        too_few=not is_enough(plan, scored.truth),
        diagnosis=plan.diagnosis,
    )


def _model(plan: Plan, fits: Fits, source: TableAnswers) -> Model:
    dataset, answers = plan.dataset, fits.answers(fits.usable)
    blend, newest = choose(plan, answers).production, dataset.tables[-1].values
    if (stands_for := dataset.tables[-1].stands_for) is not None:
        newest = newest[dataset.tables[-1].representative]
    kept = np.flatnonzero(blend.shares > 0)
    names = [fits.usable[index] for index in kept]
    relies_on = np.zeros(newest.shape[1], bool)
    for fitted in map(fits.fitted, names):
        relies_on[slice(None) if fitted.reads is None else fitted.reads] = True
    paths = for_serving([fits.fitted(name).path for name in names])
    members = tuple(map(Member, names, paths))
    profile = Profile.of(newest, dataset.schema.feature_columns)
    model = Model(dataset.schema, dataset.classes, members, blend.of(kept), relies_on, profile)
    typical = source.predictions.probabilities
    if dataset.target is not None:
        typical = unseen_chances(plan, answers, blend)
    elif stands_for is not None:
        typical = typical[representative(stands_for[source.rows], len(typical))]
    return model.completed(newest, plan.metric.positive, typical)


def _achieved(
    decision: Decision, rows: TableAnswers, metrics: dict[str, float], table: str
) -> Decision:
    """Report a decision's results on the rows of the score, not on those that set its threshold."""
    flagged = bool(np.any(rows.predictions.codes == decision.positive))
    return replace(
        decision,
        recall=metrics["recall"] if np.any(rows.truth == decision.positive) else None,
        precision=metrics["precision"] if flagged else None,
        cost=decision.mean_cost(rows.truth, rows.predictions.codes, rows.weights),
        rests_on=table,
        rows=len(rows.rows),
    )


def _sides(plan: Plan, predictions: Predictions) -> Sides:
    """Part the answers to the scored rows by their table."""
    scored = plan.scored_rows
    whole = TableAnswers(scored.rows, scored.truth, predictions, scored.weights)
    return {kind: whole.take(scored.kind == kind) for kind in Kind if np.any(scored.kind == kind)}


def _estimate(plan: Plan, kind: Kind, rows: TableAnswers, effort: int = _CELLS) -> Estimate:
    groups: NDArray | None = plan.dataset.tables[kind].groups
    if groups is not None:
        groups = np.where(groups[rows.rows] < 0, -1 - rows.rows, groups[rows.rows])
    draws = int(np.clip(effort // len(rows.rows), *_DRAWS))
    return estimate(plan.metric, rows.truth, rows.predictions, rows.weights, groups, draws)


def _metrics(plan: Plan, rows: TableAnswers) -> dict[str, float]:
    return all_scores(rows.truth, rows.predictions, plan.metric.positive, rows.weights)


def _recipe_score(
    fits: Fits, recipe: Recipe, shares: dict[str, float], rests_on: Kind, forecast: Forecast | None
) -> RecipeScore:
    plan, name = fits.plan, recipe.name
    sides: Sides = {}
    if name in fits.scored:
        sides = _sides(plan, fits.alone(name))
        if rests_on == Kind.SOURCE:  # too few target rows for the model are too few for a recipe
            sides.pop(Kind.TARGET, None)
        if forecast is not None and name in forecast.recipes:
            sides[rests_on] = replace(forecast.model, predictions=forecast.recipes[name])
        elif forecast is not None:
            sides = {}
    scores = {kind: _estimate(plan, kind, rows, _RECIPE_CELLS) for kind, rows in sides.items()}
    error, unfinished = fits.error(name), name in plan.candidates and name not in fits.usable
    return RecipeScore(
        name,
        replace(recipe.stages, keep=str(len(recipe.features(plan.drift)))),
        scores.get(Kind.SOURCE),
        scores.get(Kind.TARGET),
        shares.get(name, 0.0),
        sum(fit.seconds for fit in fits.by_recipe[name].values()),
        error,
        "the budget ran out" if unfinished and error is None else None,
        _metrics(plan, sides[rests_on]) if rests_on in sides else {},
    )
