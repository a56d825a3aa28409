"""The order of a training, from the diagnosis to the blend. Every caller goes through it."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.findings import Finding
from fewshift.training.conclusion import conclude
from fewshift.training.dataset import Dataset
from fewshift.training.fitting import Fit, Fits, Representations, fit_unit, learn_representations
from fewshift.training.forecast import backdate, forecast, rows_to_forecast
from fewshift.training.outcome import Forecast, Outcome
from fewshift.training.plan import Plan, Settings, Unit, outline
from fewshift.training.portfolio import with_corpus
from fewshift.training.recency import best_half_life
from fewshift.training.shift import measure_shift

T = TypeVar("T")

Work = tuple[str, Callable[[Any], T]]
"""A title for people, and a picklable call that lacks only the data which a fan-out shares."""

# The share of a budget after which the forecast starts no fit, so that the model gets the most.
_FORECAST_BUDGET = 0.35


class Runner:
    """Runs each stage as a plain call, and its units on ``n_jobs`` threads; −1 is every core.

    The flow has a runner of its own, in which they are tasks.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs or 1

    def stage(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """Run one stage, and return its result."""
        return function(*arguments)

    def fan_out(self, shared: Any, work: Sequence[Work[T]]) -> list[T]:
        """Do the units of a stage side by side, and return their results in order."""
        threads = self.n_jobs if self.n_jobs > 0 else (os.cpu_count() or 1) + 1 + self.n_jobs
        if threads <= 1:
            return [call(shared) for _, call in work]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda unit: unit[1](shared), work))


def train(
    dataset: Dataset,
    settings: Settings,
    runner: Runner | None = None,
    *,
    diagnosis: ShiftDiagnosis | None = None,
    for_report: bool = False,
) -> Outcome:
    """Fit the model of a data set, and estimate its score on the next rows.

    ``runner`` decides where the stages run, and never what they give. A caller that has already
    needed ``measure_shift``'s result passes it as ``diagnosis``. ``for_report`` adds the learning
    curve and the pictures of representations.
    """
    runner = runner or Runner(settings.n_jobs)
    dataset = with_corpus(dataset, settings.text_model)
    if diagnosis is None and dataset.target is not None:
        diagnosis = runner.stage("diagnose", measure_shift, dataset, settings.seed, settings.trust)
    draft = runner.stage("select features", outline, dataset, diagnosis, settings)
    plan, ahead = runner.stage("rehearse", partial(_rehearse, runner), draft)
    fits = _fit(runner, plan)
    return runner.stage("blend", partial(conclude, for_report=for_report), fits, ahead)


@dataclass
class _Within(Runner):
    """Runs a whole training inside one stage of ``outer``, which still fans its units out."""

    outer: Runner
    title: str

    def fan_out(self, shared: Any, work: Sequence[Work[T]]) -> list[T]:
        return self.outer.fan_out(shared, [(f"{self.title}: {name}", call) for name, call in work])


def _rehearse(runner: Runner, draft: Plan) -> tuple[Plan, Forecast | None]:
    """Answer a dated job's latest rows from its earlier ones, to weigh the rows and for the score."""
    return _with_recency(draft), _forecast(_Within(runner, "forecast"), draft)


def _with_recency(plan: Plan) -> Plan:
    if (half_life := best_half_life(plan.dataset, plan.settings.seed)) is None:
        return plan
    text = "Recent rows count for more, since that forecast the latest ones better."
    return replace(plan, half_life=half_life, notes=(*plan.notes, Finding("recency", text)))


def _fit(runner: Runner, plan: Plan) -> Fits:
    """Run the stages between the rehearsal and the blend."""
    learned = runner.stage("learn representations", _learn_representations, runner, plan)
    return runner.stage("train classifiers", _train_classifiers, runner, plan, learned)


def _forecast(runner: Runner, plan: Plan) -> Forecast | None:
    """Train as if the latest labels had not come yet, and answer those rows."""
    latest = rows_to_forecast(plan)
    if latest is None or (past := backdate(plan, *latest)) is None:
        return None
    draft, now = past.plan, time.time()
    if plan.deadline is not None:
        draft = replace(draft, deadline=now + _FORECAST_BUDGET * (plan.deadline - now))
    return forecast(past, _fit(runner, _with_recency(draft)))


def _learn_representations(runner: Runner, plan: Plan) -> Representations:
    """Learn each representation once in each fold, whatever classifiers follow it."""
    methods = {recipe.name: recipe.represent for recipe in plan.recipes}
    work = [
        (
            f"learn {methods[unit.recipes[0]]} for {', '.join(unit.recipes)}",
            partial(learn_representations, unit=unit),
        )
        for unit in plan.representation_units
    ]
    return {key: step for found in runner.fan_out(plan, work) for key, step in found.items()}


def _train_classifiers(runner: Runner, plan: Plan, learned: Representations) -> Fits:
    def fit(unit: Unit) -> partial[list[Fit]]:
        # Only its own representations travel with a unit.
        keys = [(recipe, held_out) for recipe in unit.recipes for held_out in unit.held_out]
        own = {key: learned[key] for key in keys if key in learned}
        return partial(fit_unit, unit=unit, representations=own)

    work = [(f"fit {unit.name}", fit(unit)) for unit in plan.units]
    return Fits(plan, chain.from_iterable(runner.fan_out(plan, work)))
