"""Deciding what to fit: the folds, and the strategy that the default portfolio gives."""

import time
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np

from fewshift.errors import InputError
from fewshift.model import DecisionRule
from fewshift.recipes import Case, Drift, default_portfolio
from fewshift.shift import ShiftDiagnosis
from fewshift.threads import one_blas_thread
from fewshift.training._classes import class_notes, resolve_metric, stray_classes
from fewshift.training._dataset import Dataset
from fewshift.training._drift import read_drift
from fewshift.training._folds import assign_folds
from fewshift.training._plan import HeldOut, Plan, Strategy
from fewshift.training._recipe_choice import read_asked, suited, traits_of, with_default
from fewshift.training._scored_rows import rows_to_score
from fewshift.training._settings import Settings

# The target rows that each fit answers: enough for a mean probability, and more for a decision.
_PROBE_ROWS, _DECISION_PROBE_ROWS = 2000, 20_000
# Without a target nothing reads the probe's answers, and a few rows show that a path works.
_TRIAL_ROWS = 8


def outline(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings, *, scored: bool = True
) -> Plan:
    """Return the plan before any rehearsal, and start the budget."""
    budget = settings.budget
    if budget is not None and not (isinstance(budget, Real) and float(budget) > 0):
        raise InputError(f"The budget is {budget!r}. Give a number of seconds above 0.")
    deadline = None if budget is None else time.time() + float(budget)
    positive = resolve_metric(settings, dataset).positive
    if rule := DecisionRule.of(settings.decision):
        rule.check(dataset.classes, positive)
    with one_blas_thread():
        drift = read_drift(dataset, diagnosis, settings.trust)
        case = default_portfolio().case(traits_of(dataset, drift, settings.seed))
    plan = draft_plan(dataset, diagnosis, settings, drift, case)
    notes = *dataset.notes, *plan.folds.notes, *class_notes(dataset, settings, plan.folds)
    if positive is not None:  # in a part of the rows another class may be the rarer
        plan = replace(plan, settings=replace(settings, positive=dataset.classes[positive]))
    dataset = replace(dataset, notes=notes)
    return replace(plan, dataset=dataset, nested=scored and plan.nested, deadline=deadline)


def draft_plan(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings, drift: Drift, case: Case
) -> Plan:
    """Plan the recipes that are asked for, with those of one case of the portfolio as the default."""
    folds, target = assign_folds(dataset, settings.seed), dataset.target
    newest = np.random.default_rng(settings.seed).permutation(dataset.tables[-1].representative)
    most = _DECISION_PROBE_ROWS if settings.decision else _PROBE_ROWS
    recent = dataset.recent is not None and bool(dataset.recent.any())
    return Plan(
        dataset,
        settings,
        folds,
        rows_to_score(dataset, folds, stray_classes(dataset, settings.positive), settings.seed),
        np.sort(newest[: _TRIAL_ROWS if target is None else most]),
        {(): strategy_of(dataset, diagnosis, settings, drift, case)},
        # Only then does the gate compare models on rows that were answered out of fold.
        nested=target is None or bool(target.taught.any()) or recent,
    )


def strategy_of(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings, drift: Drift, case: Case
) -> Strategy:
    """Return the strategy that one case of the portfolio stands for."""
    asked = read_asked(settings.recipes)
    named, candidates = with_default(asked, case.shares, dataset)
    recipes, skipped = suited(named, asked, dataset)
    return Strategy(diagnosis, drift, case, recipes, candidates, notes=tuple(skipped))


def with_strategies(draft: Plan, strategies: Mapping[HeldOut, Strategy]) -> Plan:
    """Settle each fit's recipes, and with them the ranked columns that it keeps."""
    return replace(draft, strategies={**draft.strategies, **strategies})
