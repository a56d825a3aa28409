"""What the Python functions do in their child process."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import load_job
from fewshift.jobs.workspace import Workspace, checked_name, model_reference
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


def evaluate(
    models: list[str], table: str | dict[str, str], workspace: Workspace, **options: Any
) -> dict[str, Any]:
    from fewshift.scoring.evaluate import evaluate_models
    from fewshift.tables.options import SqlQuery

    if isinstance(table, dict) and set(table) != {"url_env", "query"}:
        raise InputError("A table that is a mapping is a query, with the keys url_env and query.")
    location = SqlQuery(**table) if isinstance(table, dict) else table
    evaluation, page = evaluate_models(workspace, models, location, **options)
    return {**evaluation.to_dict(), "report": page}


def status(name: str, workspace: Workspace) -> dict[str, Any]:
    from fewshift.registry.store import open_store
    from fewshift.report.status import status_of

    return status_of(open_store(workspace.root), checked_name(name))


def load(reference: str, workspace: Workspace) -> "FewShiftClassifier":
    from fewshift import FewShiftClassifier
    from fewshift.registry.state import resolve
    from fewshift.registry.store import open_store
    from fewshift.registry.versions import load_version

    name, wanted = model_reference(reference)
    store = open_store(workspace.root)
    version = resolve(store, name, "champion" if wanted is None else wanted)
    stored = load_version(store, name, version).contender
    return FewShiftClassifier.from_model(
        stored.model, metric=stored.claims.metric, pos_label=stored.claims.positive
    )
