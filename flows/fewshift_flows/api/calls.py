"""What the Python functions do in their child process."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshift.jobs.job import Job
from fewshift.jobs.job_file import event_places, load_job
from fewshift.jobs.workspace import Workspace, model_reference
from fewshift_flows.deploy.local_run import score_once, train_once

if TYPE_CHECKING:
    from fewshift import FewShiftClassifier


def as_json(function: str, workspace: Workspace, arguments: dict[str, Any]) -> dict[str, Any]:
    """Call a function of this module, and return its result as the command's JSON would load."""
    if isinstance(job := arguments.get("job"), str | dict):
        arguments["job"] = load_job(Path(job), {}) if isinstance(job, str) else load_job(None, job)
    return json.loads(
        json.dumps(globals()[function](workspace=workspace, **arguments), default=str)
    )


def train(job: Job, workspace: Workspace, parent: str | None, *, force: bool) -> dict[str, Any]:
    return train_once(job, workspace, parent, force=force)


def score(job: Job, workspace: Workspace, parent: str | None) -> dict[str, Any]:
    return score_once(job, workspace, parent)


def backtest(
    job: Job, workspace: Workspace, periods: int | None, by: str | None, **budget: Any
) -> dict[str, Any]:
    from fewshift.jobs.periods import LabelBudget
    from fewshift.report.backtest import run_backtest

    limits = (budget[key] for key in ("labels_per_period", "rows_per_period", "delay"))
    return run_backtest(job, workspace, periods, by, LabelBudget(*limits))


def evaluate(workspace: Workspace, **options: Any) -> dict[str, Any]:
    from fewshift.scoring.evaluate import evaluate

    return evaluate(workspace, **options)


def status(name: str, workspace: Workspace) -> dict[str, Any]:
    from fewshift.report.status import status

    return status(workspace, name)


def load(reference: str, workspace: Workspace, events: dict[str, Any]) -> "FewShiftClassifier":
    from fewshift import FewShiftClassifier
    from fewshift.registry.state import resolve
    from fewshift.registry.store import open_store
    from fewshift.registry.versions import load_version

    name, wanted = model_reference(reference)
    store = open_store(workspace.root)
    version = resolve(store, name, "champion" if wanted is None else wanted)
    package = load_version(store, name, version)
    places = package.model.events_in(workspace.root, event_places(events))
    stored = package.with_events(places).version
    return FewShiftClassifier.from_model(
        stored.model, metric=stored.training.metric, pos_label=stored.training.positive
    )
