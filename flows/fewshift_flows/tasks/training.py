"""The stages that train a model, each as a Prefect task, and store it as a version."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.findings import counted
from fewshift.gate.verdict import new_version
from fewshift.registry.context import Context, log_inherited
from fewshift.registry.figures import (
    answers_to_keep,
    log_figures,
    log_outcome,
    version_figures,
    version_metrics,
)
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import Run
from fewshift.registry.versions import Package, RegisteredVersion, left_unjudged, register_version
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Plan
from fewshift.training.train import Runner, Work
from fewshift.training.train import train as train_model
from fewshift_flows.tasks.fan_out import Workers, start_workers
from fewshift_flows.tasks.publishing import leave_pictures, leave_selection
from fewshift_flows.tasks.stage import stage

T = TypeVar("T")

_PROGRESS = {
    "select features": "Selecting the features and the recipes",
    "blend": "Choosing the blend",
}
# The stored model answers this many rows before it is registered.
_TRIAL_ROWS = 50

_log = logging.getLogger("fewshift")


def train(context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None) -> Outcome:
    """Select features, rehearse, learn representations, train classifiers and blend them."""
    with start_workers(context.job.dask) as workers:
        runner = _InPrefect(context, workers)
        return train_model(
            inputs.dataset, inputs.settings, runner, diagnosis=diagnosis, for_report=True
        )


@stage("register")
def register(context: Context, inputs: RunInputs, outcome: Outcome) -> RegisteredVersion:
    """Register the model with its figures, unless a run that was cut off has done so."""
    job, run, store = context.job, context.run, context.store
    _log.info("Registering the model")
    log_inherited(run, job, inputs)
    version = new_version(outcome, inputs.gate_data, inputs.previous)
    package = Package(version, job.roles, job.read, job.score.audit if job.score else 0.0)
    answers = answers_to_keep(inputs, outcome, job.segments)
    figures = version_figures(inputs, outcome, answers)
    metrics = version_metrics(figures) | {"source_score": outcome.source_estimate.value}
    sample = inputs.gate_data.newest.frame.head(_TRIAL_ROWS)
    if number := left_unjudged(store, inputs.state, inputs.digests, outcome.model, sample):
        _log.info("A run that was cut off has registered it as version %s", number)
        run.log(metrics=metrics)
        run = Run.of(store, inputs.state.run_of(number))
    # Before the version exists, so that a kill leaves none without them.
    log_figures(run, figures, answers)
    if number is None:
        tags = {"scored_on": outcome.rests_on, **({"forecast": "true"} if outcome.forecast else {})}
        context.confirm_lock()
        number = register_version(run, job.name, package, sample, tags | inputs.digests, metrics)
    return RegisteredVersion(number, package, figures)


class _InPrefect(Runner):
    """Runs each stage and each of its units as a task, and leaves what people want to see."""

    def __init__(self, context: Context, workers: Workers) -> None:
        self._context, self._workers = context, workers

    def stage(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        def run() -> T:
            if name in _PROGRESS:
                _log.info(_PROGRESS[name])
            result = function(*arguments)
            self._record(result)
            return result

        return stage(name)(run)()

    def fan_out(self, shared: Any, work: Sequence[Work[T]]) -> list[T]:
        return self._workers(shared, work)

    def _record(self, result: object) -> None:
        if isinstance(result, Plan):
            _log.info("Fitting %s", counted(len(result.recipes), "recipe"))
            if result.diagnosis is not None:
                leave_selection(self._context, result.diagnosis, result.selections)
        elif isinstance(result, Outcome):
            log_outcome(self._context.run, result)
            leave_pictures(self._context, result)
