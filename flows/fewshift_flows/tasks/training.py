"""The library's training, with each of its stages as a Prefect task."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fewshift.drift.results import ShiftDiagnosis
from fewshift.findings import counted
from fewshift.registry.inputs import RunInputs, positive_class
from fewshift.registry.provenance import log_outcome
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Plan
from fewshift.training.train import Runner, Work
from fewshift.training.train import train as train_train
from fewshift_flows.tasks.fan_out import Workers, start_workers
from fewshift_flows.tasks.publishing import leave_pictures, leave_selection
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context

T = TypeVar("T")

_PROGRESS = {"rehearse": "Selecting the features and the recipes", "blend": "Choosing the blend"}

_log = logging.getLogger("fewshift")


def train(context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None) -> Outcome:
    """Rehearse, select features, learn representations, train classifiers and blend them."""
    settings = context.job.settings(positive_class(context.job, inputs))
    with start_workers(context.job.dask) as workers:
        runner = _InPrefect(context, workers)
        return train_train(inputs.dataset, settings, runner, diagnosis=diagnosis, for_report=True)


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
