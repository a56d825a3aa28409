"""The commands as Python functions.

Prefect and MLflow configure logging, signals and the environment when they are imported or run. So
each function works in a child process, and the caller's process is left as it was.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshift.errors import InputError
from fewshift.jobs.workspace import Workspace
from fewshift_flows.api.isolation import call_isolated
from fewshift_flows.api.tables import handover

if TYPE_CHECKING:
    from fewshift import FewShiftClassifier

_CALLS = "fewshift_flows.api.calls"
GivenJob = str | os.PathLike | Mapping[str, Any]
Folder = str | os.PathLike | None


def train(job: GivenJob, workspace: Folder = None, force: bool = False) -> dict[str, Any]:
    """Run the retraining flow once, and return what ``fewshift train --json`` prints.

    ``job`` is a job file, or a mapping of its keys whose paths are relative to the current folder.
    A table in it may be a data frame.
    ``workspace`` is by default ``FEWSHIFT_WORKSPACE``, or else the current folder. Inside a Prefect
    flow the run is a subflow. Progress goes to the logger ``fewshift``.

    Raises `fewshift.errors.InputError` for a faulty job or an unreadable table, and
    `fewshift.errors.ContractError` for data that breaks its contract.
    """
    parent, settings = _calling_flow()
    return _call("train", workspace, settings, job=_job(job), force=force, parent=parent)


def score(job: GivenJob, workspace: Folder = None) -> dict[str, Any]:
    """Run the scoring flow once, and return what ``fewshift score --json`` prints.

    The arguments and the errors are those of `train`.
    """
    parent, settings = _calling_flow()
    return _call("score", workspace, settings, job=_job(job), parent=parent)


def backtest(
    job: GivenJob,
    workspace: Folder = None,
    *,
    periods: int | None = None,
    by: str | None = None,
    labels_per_period: int | None = None,
    rows_per_period: int | None = None,
    delay: int = 0,
) -> dict[str, Any]:
    """Replay a job over its own history, and return what ``fewshift backtest --json`` prints."""
    if by not in (None, "time", "file"):
        raise InputError(f"by is {by!r}. Give 'time' or 'file'.")
    counts = {
        "periods": (periods, 3),
        "labels_per_period": (labels_per_period, 0),
        "rows_per_period": (rows_per_period, 1),
        "delay": (delay, 0),
    }
    for name, (count, least) in counts.items():
        if count is not None and count < least:
            raise InputError(f"{name} is {count}. Give at least {least}.")
    options = {name: count for name, (count, _) in counts.items()}
    return _call("backtest", workspace, job=_job(job), by=by, **options)


def evaluate(
    models: str | Sequence[str],
    table: Any,
    workspace: Folder = None,
    *,
    by: str | Sequence[str] = (),
    period: str | None = None,
    label: str | None = None,
    weight: str | None = None,
    positive: Any = None,
    unseen_only: bool = False,
    read: Mapping[str, Any] | None = None,
    out: str | os.PathLike | None = None,
) -> dict[str, Any]:
    """Score models on a labelled table, and return what ``fewshift evaluate --json`` prints.

    ``models`` is one name or several. ``table`` is a data frame, a path, or a mapping of
    ``url_env`` and ``query``. The other arguments are the command's options.
    """
    models, by = ([names] if isinstance(names, str) else list(names) for names in (models, by))
    if not models:
        raise InputError("Name at least one model to evaluate.")
    if period not in (None, "day", "week", "month", "quarter", "year"):
        raise InputError(f"period is {period!r}. Give day, week, month, quarter or year.")
    columns = {"by": by, "period": period, "label": label, "weight": weight, "positive": positive}
    options = {"unseen_only": unseen_only, "read": read, "out": out}
    return _call("evaluate", workspace, models=models, table=table, **columns, **options)


def status(name: str, workspace: Folder = None) -> dict[str, Any]:
    """Return what ``fewshift status NAME --json`` prints."""
    return _call("status", workspace, name=name)


def load(model: str, workspace: Folder = None) -> "FewShiftClassifier":
    """Return ``NAME`` (its champion), ``NAME@alias`` or ``NAME/version`` as a fitted estimator."""
    return call_isolated(f"{_CALLS}:load", (model, Workspace.at(workspace)))


def _job(job: GivenJob) -> Any:
    return job if isinstance(job, Mapping) else Path(job)


def _call(
    function: str, workspace: Folder, env: Mapping[str, str] | None = None, /, **arguments: Any
) -> dict[str, Any]:
    with handover() as tables:
        given = function, Workspace.at(workspace), tables.plain(arguments)
        return tables.renamed(call_isolated(f"{_CALLS}:as_json", given, env))


def _calling_flow() -> tuple[str | None, dict[str, str]]:
    """Return the id of the Prefect flow run that is calling, and the way to its server."""
    if "prefect" not in sys.modules:
        return None, {}
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.runtime import flow_run
    from prefect.settings import get_current_settings

    if (context := FlowRunContext.get() or TaskRunContext.get()) is None:
        return None, {}
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    return flow_run.id, settings | {"PREFECT_API_URL": str(context.client.api_url).rstrip("/")}
