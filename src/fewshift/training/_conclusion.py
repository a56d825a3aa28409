"""From the fitted units to the model, its scores and the gate's evidence."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.columns.sampled import representative
from fewshift.metrics import Estimate, Predictions, all_scores, chance_level, estimate, rarest_class
from fewshift.model import Decision, Member, Model
from fewshift.recipes import BASELINE, Recipe
from fewshift.shift import Profile
from fewshift.threads import one_blas_thread
from fewshift.training._choice import choose, unseen_chances
from fewshift.training._cross_fitting import Fits
from fewshift.training._evidence import evidence_notes, is_enough, table_to_score
from fewshift.training._fitting import UnitResult
from fewshift.training._insights import learning_curve, representation_views
from fewshift.training._outcome import CrossFitted, Forecast, Outcome, OutOfFold, RecipeScore
from fewshift.training._plan import Plan
from fewshift.training._scored_rows import Kind
from fewshift.training._serving import for_serving

Sides = dict[Kind, OutOfFold]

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


def _model(plan: Plan, fits: Fits, source: OutOfFold) -> Model:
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
    decision: Decision, rows: OutOfFold, metrics: dict[str, float], table: str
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
    whole = OutOfFold(scored.rows, scored.truth, predictions, scored.weights)
    return {kind: whole.take(scored.kind == kind) for kind in Kind if np.any(scored.kind == kind)}


def _estimate(plan: Plan, kind: Kind, rows: OutOfFold, effort: int = _CELLS) -> Estimate:
    groups: NDArray | None = plan.dataset.tables[kind].groups
    if groups is not None:
        groups = np.where(groups[rows.rows] < 0, -1 - rows.rows, groups[rows.rows])
    draws = int(np.clip(effort // len(rows.rows), *_DRAWS))
    return estimate(plan.metric, rows.truth, rows.predictions, rows.weights, groups, draws)


def _metrics(plan: Plan, rows: OutOfFold) -> dict[str, float]:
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
