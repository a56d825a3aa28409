"""From the fitted units to the model, its scores and the gate's evidence."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np

from fewshift.drift.profile import Profile
from fewshift.evaluation.answers import Answers, Predictions, effective_rows
from fewshift.evaluation.metrics import scorecard
from fewshift.evaluation.scores import score
from fewshift.findings import Finding
from fewshift.methods.matrices import principal_axes
from fewshift.methods.som import PrototypeEncoder
from fewshift.model import steps
from fewshift.model.blend import Blend, votes
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.model.model import Member, Model
from fewshift.model.steps import Beside, Kernel, Linear, Native, Step, StepPath, Widen, follow
from fewshift.tables.weights import representative
from fewshift.threads import one_blas_thread
from fewshift.training.blending import (
    Choice,
    Votes,
    choose,
    cross_fitted,
    fit_stacking,
    probe_probabilities,
    recipe_alone,
)
from fewshift.training.fitting import Fits, RecipeAnswers, answers_of, first_view
from fewshift.training.folds import Side
from fewshift.training.forecast import evidence_notes, is_enough, table_to_score
from fewshift.training.interval import period_scores, widened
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
from fewshift.training.recipes import BASELINE, BASELINES, Recipe
from fewshift.training.view import View, stratified_rows

_TABLES: tuple[Literal["source", "target"], ...] = "source", "target"
# The bootstrap's draws. Each recipe's score has a limit on rows times draws, down to the fewest.
_DRAWS, _FEWEST_DRAWS, _RECIPE_CELLS = 200, 40, 200_000
# The numbers of anchors that a kernel is tried with, to answer faster.
_ANCHOR_COUNTS = (256, 512)
# Fewer anchors must give the same class to this share of rows, and explain this much of the scores.
_LEAST_AGREEMENT, _LEAST_EXPLAINED = 0.995, 0.93
_RIDGE = 1e-3  # keeps the weights small enough for single precision
# Penalties on calibrating, in rows' log losses. The temperature moves only on the evidence of many
# rare rows. The bias is all but free, since the rows are weighted to the class rates of the source.
_ON_TEMPERATURE, _ON_BIAS = 8.0, 1e-3
# These keep the learning curve's five fits to a second or two, and a picture legible.
_CURVE_ROWS, _CURVE_CELLS, _PICTURED_ROWS = 8000, 1_000_000, 600


@one_blas_thread()
def conclude(fits: Fits, forecast: Forecast | None = None, *, for_report: bool = False) -> Outcome:
    """Choose the blend, and score that way of choosing."""
    plan, dataset, metric = fits.plan, fits.plan.dataset, fits.plan.metric
    notes = [*dataset.notes, *plan.notes]
    if fits.usable() == [BASELINE] and list(plan.candidates) != [BASELINE]:
        text = f"No other recipe finished, so the model is {BASELINE} alone."
        notes.append(Finding("only_baseline", text))
    out_of_fold = _by_table(plan, cross_fitted(fits))
    answered = out_of_fold | ({forecast.side: forecast.model} if forecast else {})
    rests_on = forecast.side if forecast else table_to_score(plan)
    scored, model = answered[rests_on], _model(fits, out_of_fold)
    if decision := model.blend.decision:
        if decision.shortfall:
            notes.append(Finding("decision_shortfall", decision.shortfall))
        # Its results are those on the rows of the score, not on those that set its threshold.
        decision = decision.measured(scored, _TABLES[rests_on])
        model = replace(model, blend=replace(model.blend, decision=decision))
    notes += evidence_notes(plan, rests_on, scored.truth)
    estimates = {side: score(answered[side], metric, _DRAWS) for side in {rests_on, Side.SOURCE}}
    periods = period_scores(dataset, out_of_fold, metric)
    shares = dict(zip((m.recipe for m in model.members), model.blend.shares.tolist(), strict=True))
    recipes = tuple(_recipe_score(fits, r, shares, rests_on, forecast) for r in plan.recipes)
    evidence = out_of_fold[Side.SOURCE]
    if dataset.target is not None:
        recent = np.zeros(len(dataset.source), bool) if dataset.recent is None else dataset.recent
        evidence = evidence.take(recent[evidence.rows])
    broken = np.flatnonzero(plan.drift.broken & ~model.relies_on)
    return Outcome(
        model=model,
        baselines={name: _alone(fits, name, model) for name in fits.scored if name in BASELINES},
        metric=metric,
        recipes=recipes,
        estimate=widened(estimates[rests_on], periods),
        measured=estimates[rests_on],
        periods=periods,
        rests_on=_TABLES[rests_on],
        source_estimate=estimates[Side.SOURCE],
        source_chance=metric.chance(answered[Side.SOURCE]),
        cross_fitted=CrossFitted(evidence or None, out_of_fold.get(Side.TARGET)),
        scored=scored,
        dropped=tuple(dataset.schema.feature_names[index] for index in broken),
        notes=tuple(notes),
        selections=plan.selections,
        forecast=forecast is not None,
        too_few=not is_enough(plan, scored.truth),
        diagnosis=plan.diagnosis,
        learning_curve=_learning_curve(plan, recipes) if for_report and plan.in_time else None,
        representations=_representation_views(fits) if for_report else (),
    )


def _model(fits: Fits, out_of_fold: dict[Side, TableAnswers]) -> Model:
    """Blend the fits on all rows into the model that ships."""
    plan, dataset, answers = fits.plan, fits.plan.dataset, fits.answers(fits.usable())
    blend = _calibrated(fits, answers, choose(plan, answers), out_of_fold)
    newest = dataset.tables[-1].values
    if dataset.tables[-1].stands_for is not None:
        newest = newest[dataset.tables[-1].representative]
    kept = np.flatnonzero(blend.shares > 0)
    names = [answers.recipes[index] for index in kept]
    relies_on = np.zeros(newest.shape[1], bool)
    for fitted in map(fits.fitted, names):
        relies_on[fitted.reads] = True
    paths = for_serving([fits.fitted(name).path for name in names])
    members = tuple(map(Member, names, paths))
    profile, positive = Profile.of(dataset.schema, newest), plan.metric.positive
    model = Model(
        dataset.schema, dataset.classes, members, blend.of(kept), relies_on, profile, positive
    )
    if dataset.target is not None:
        typical = probe_probabilities(plan, answers, blend)
    else:  # the labelled rows, as common as they are among all, whatever the user's weights
        source = out_of_fold[Side.SOURCE]
        stands_for = source.weights / dataset.source.own_weights[source.rows]
        typical = source.probabilities[representative(stands_for, len(source))]
    return model.adapted_to(newest, typical)


def _calibrated(
    fits: Fits, answers: RecipeAnswers, choice: Choice, out_of_fold: dict[Side, TableAnswers]
) -> Blend:
    """Return production's blend, corrected by what its members make of the source's spare rows.

    Of a large table, the fits that answer out of fold see a sample, and those that ship many times as
    many rows. Their trees differ in how sure they are, and so by a fifth in the mean probability of a
    rare class, which lies in the few surest rows.
    """
    plan, dataset, blend = fits.plan, fits.plan.dataset, choice.production
    source, spare, n_classes = dataset.source, plan.folds.spare, len(dataset.classes)
    present, truth = np.unique(source.codes[spare], return_inverse=True)
    if len(present) < 2:
        return blend
    members = np.flatnonzero(choice.source.weights)
    paths = (fits.fitted(answers.recipes[index]).source_path for index in members)
    given = np.stack([answers_of(path, source.values[spare], n_classes) for path in paths])
    scores = np.tensordot(choice.source.weights[members], votes(given), 1)[None, :, present]
    labelled, mass = source.trainable, source.row_weights * plan.recency
    totals = np.bincount(source.codes[labelled], mass[labelled])[present]
    weights = mass[spare] * (totals / np.bincount(truth, mass[spare]))[truth]
    weights *= effective_rows(weights) / weights.sum()
    rows, before = Votes(scores, truth, weights), choice.source.bias[present]
    factor, after = fit_stacking(rows, np.ones(1), before, 0, _ON_TEMPERATURE, _ON_BIAS)
    # A class without spare rows keeps its odds against the commonest.
    shift = np.full(n_classes, (after - before)[totals.argmax()])
    shift[present] = after - before
    blend = replace(blend, weights=factor * blend.weights, bias=blend.bias + shift)
    if (target := dataset.target) is None:
        return blend
    # A threshold that rests on the target's own probabilities must follow them.
    predictions = blend.decide(probe_probabilities(plan, answers, blend))
    own = Answers(target.codes[plan.probe], predictions, target.own_weights[plan.probe])
    rule, positive = DecisionRule.of(plan.settings.decision), plan.metric.positive
    on_source, on_target = map(out_of_fold.get, Side)
    return fit_decision(rule, blend, dataset.classes, positive, on_source, on_target, own)


def _alone(fits: Fits, recipe: str, model: Model) -> Model:
    """Return the model with one recipe in the place of its blend."""
    fitted, blend = fits.fitted(recipe), choose(fits.plan, fits.answers([recipe])).production
    reads = np.isin(np.arange(len(model.relies_on)), fitted.reads)
    members = (Member(recipe, fitted.path),)
    return replace(model, members=members, blend=blend, relies_on=reads, word_uses=())


def _by_table(plan: Plan, predictions: Predictions) -> dict[Side, TableAnswers]:
    """Part the answers to the scored rows by their table. One with no such rows is absent."""
    found = {}
    for side, table in zip(Side, plan.dataset.tables, strict=False):
        if (mask := plan.scored_rows.side == side).any():
            part = plan.scored_rows.take(mask)
            units = None if table.groups is None else np.asarray(table.units)[part.rows]
            answered = predictions.take(mask)
            found[side] = TableAnswers(part.rows, part.truth, answered, part.weights, units)
    return found


def _recipe_score(
    fits: Fits, recipe: Recipe, shares: dict[str, float], rests_on: Side, forecast: Forecast | None
) -> RecipeScore:
    plan, name = fits.plan, recipe.name
    answered: dict[Side, Answers] = {}
    if name in fits.scored and (forecast is None or name in forecast.recipes):
        answered |= _by_table(plan, recipe_alone(fits, name))
        if rests_on == Side.SOURCE:  # too few target rows for the model are too few for a recipe
            answered.pop(Side.TARGET, None)
        if forecast is not None:
            answered[rests_on] = forecast.model.answered(forecast.recipes[name])
    scores = {
        side: score(rows, plan.metric, min(max(_RECIPE_CELLS // len(rows), _FEWEST_DRAWS), _DRAWS))
        for side, rows in answered.items()
    }
    error, unfinished = fits.error(name), name in plan.candidates and name not in fits.usable()
    return RecipeScore(
        name,
        replace(recipe.stages, keep=str(len(recipe.features(plan.drift)))),
        scores.get(Side.SOURCE),
        scores.get(Side.TARGET),
        shares.get(name, 0.0),
        sum(fit.seconds for fit in fits.by_recipe[name].values()),
        error,
        "the budget ran out" if unfinished and error is None else None,
        scorecard(answered[rests_on], plan.metric.positive) if rests_on in answered else {},
    )


def for_serving(paths: list[StepPath]) -> list[StepPath]:
    """Return the members' paths in the form that answers fastest.

    A kernel and the linear steps that read it become one step, and a map becomes plain steps.
    """
    readouts: dict[Kernel, list[Linear]] = defaultdict(list)
    for kernel, linear in (pair for path in paths for pair in pairwise(path)):
        if isinstance(kernel, Kernel) and isinstance(linear, Linear):
            readouts[kernel].append(linear)
    swaps: dict[Step, Step] = {
        step: Beside(tuple(sum(map(_plain, part), ()) for part in step.paths))
        for path in paths
        for step in path
        if isinstance(step, Beside)
    }
    for kernel, readers in readouts.items():
        weights = np.hstack([linear.weights for linear in readers])
        whole = Linear(weights, np.concatenate([linear.bias for linear in readers]))
        fewer, linear = _thinned(kernel, whole, len(readers))
        centres, weights = (
            np.ascontiguousarray(part.T, np.float32) for part in (fewer.anchors, linear.weights)
        )
        swaps[kernel] = steps.KernelSum(centres, kernel.gamma, kernel.pointed, weights, linear.bias)
        columns = np.split(np.arange(len(linear.bias)), len(readers))
        swaps |= dict(zip(readers, map(steps.Columns, columns), strict=True))
    return [tuple(swaps.get(step, step) for step in path) for path in paths]


def _thinned(kernel: Kernel, linear: Linear, members: int = 1) -> tuple[Kernel, Linear]:
    """Return a kernel of fewer anchors, and its linear step, if they score rows as these do.

    That step is fitted to the scores of the anchors themselves, and checked on a quarter of them that
    it never saw. Its columns are those of several ``members`` side by side.
    """
    if not (counts := [count for count in _ANCHOR_COUNTS if 3 * count <= len(kernel.anchors)]):
        return kernel, linear
    rows = np.random.default_rng(0).permutation(kernel.anchors)
    scores, held = linear(kernel(rows)).astype(float), len(rows) // 4
    for count in counts:
        fewer = Kernel(rows[-count:], kernel.gamma, kernel.pointed)
        features = np.column_stack([fewer(rows), np.ones(len(rows))])
        gram = features[held:].T @ features[held:] + _RIDGE * np.eye(count + 1)
        table = np.linalg.solve(gram, features[held:].T @ scores[held:])
        thin, full = (
            s.reshape(held, members, -1) for s in (features[:held] @ table, scores[:held])
        )
        agreement = np.mean(thin.argmax(axis=2) == full.argmax(axis=2))
        unexplained = np.mean((thin - full) ** 2) / (full.var(axis=0).mean() + 1e-30)
        if agreement >= _LEAST_AGREEMENT and 1 - unexplained >= _LEAST_EXPLAINED:
            return fewer, Linear(table[:-1], table[-1])
    return kernel, linear


def _plain(step: Step) -> StepPath:
    """Write a map's code, √softmax(−distance / bandwidth), in steps that need no scikit-learn."""
    if not isinstance(encoder := getattr(step, "estimator", None), PrototypeEncoder):
        return (step,)
    axes, units = encoder.projection_, encoder.map_.prototypes_[encoder.units_].astype(float)
    # A row's own length is the same for every unit, so the softmax drops it.
    nearness = Linear(2 * units.T / np.sqrt(axes.shape[1]), -np.square(units).sum(axis=1))
    code = steps.Softmax(1 / encoder.bandwidth_), steps.Root(np.zeros(len(units)))
    return Linear(axes, -encoder.mean_ @ axes), steps.UnitRows(), nearness, *code


def _learning_curve(plan: Plan, scores: tuple[RecipeScore, ...]) -> LearningCurve | None:
    """Refit the best quick recipe on growing parts of the source, and score it on the first fold."""
    recipes = {r.name: r for r in plan.recipes if r.learner.quick and r.name == r.classify}
    quick = {s.name: s.source.value for s in scores if s.source and s.name in recipes}
    scored = plan.scored_rows
    scored = scored.take((scored.side == Side.SOURCE) & (scored.fold == 0))
    if not quick or len(scored) < 10:
        return None
    recipe = recipes[max(quick, key=quick.__getitem__)]
    view, seen = first_view(plan, (0,))
    whole = view.given
    codes, n_classes = whole.source.codes, len(plan.dataset.classes)
    if len(np.unique(codes)) < max(2, len(seen)):
        return None
    most = min(len(codes), _CURVE_ROWS, max(500, _CURVE_CELLS // len(whole.levels)))
    order = np.random.default_rng(plan.settings.seed).permutation(len(codes))
    one_of_each = np.unique(codes, return_index=True)[1]
    held, curve = plan.dataset.source.values[scored.rows], {}
    for size in most // 2 ** np.arange(4, -1, -1):
        rows = np.union1d(order[:size], one_of_each)
        part = replace(whole, source=whole.source.take(rows), target=whole.target.take(rows[:0]))
        path = *recipe.fit(View.of(part)).path, Widen(seen, n_classes)
        answers = answers_of(path, held, n_classes)
        predictions = Predictions(answers.argmax(axis=1), answers)
        curve[len(rows)] = plan.metric(Answers(scored.truth, predictions, scored.weights))
    values = np.array(list(curve.values()))
    return (
        None if np.isnan(values).any() else LearningCurve(recipe.name, np.array([*curve]), values)
    )


def _representation_views(fits: Fits) -> tuple[RepresentationView, ...]:
    """Place a sample of each table on the two leading axes of each learned representation."""
    plan, dataset, views = fits.plan, fits.plan.dataset, []
    for unit in plan.representation_units:
        name = next((name for name in unit.recipes if name in fits.scored), None)
        if name is None or not _up_to_code(fits.fitted(name).path):
            continue
        fitted, codes, truth = fits.fitted(name), [], []
        for table, path in zip(dataset.tables, (fitted.source_path, fitted.path), strict=False):
            shown = table.trainable | (table is dataset.target)
            rows = stratified_rows(table.codes, _PICTURED_ROWS, plan.settings.seed, among=shown)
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
