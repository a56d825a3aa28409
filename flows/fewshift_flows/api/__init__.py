"""The commands as Python functions.

Prefect and MLflow configure logging, signals and the environment when they are imported or run. So
each function works in a child process, and the caller's process is left as it was.
"""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fewshift.errors import InputError
from fewshift.jobs.workspace import Workspace
from fewshift_flows.api.isolation import call_isolated

if TYPE_CHECKING:
    from fewshift import FewShiftClassifier

_CALLS = "fewshift_flows.api.calls"
_TABLE_KEYS = ("source", "target", "watch", "labels", "pool", "transfer", "input", "table")
GivenJob = str | os.PathLike | Mapping[str, Any]
Folder = str | os.PathLike | None


def train(job: GivenJob, workspace: Folder = None, *, force: bool = False) -> dict[str, Any]:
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
    budget = {"labels_per_period": labels_per_period, "rows_per_period": rows_per_period}
    options = {"periods": periods, "delay": delay, **budget}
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
    events: Mapping[str, Any] | None = None,
    out: str | os.PathLike | None = None,
) -> dict[str, Any]:
    """Score models on a labelled table, and return what ``fewshift evaluate --json`` prints.

    ``models`` is one name or several. ``table`` is a data frame, a path, or a mapping of
    ``url_env`` and ``query``, and so is each of ``events``. The other arguments are the command's
    options.
    """
    models, by = ([names] if isinstance(names, str) else list(names) for names in (models, by))
    columns = {"by": by, "period": period, "label": label, "weight": weight, "positive": positive}
    options = {"unseen_only": unseen_only, "read": read, "events": events, "out": out}
    return _call("evaluate", workspace, models=models, table=table, **columns, **options)


def status(name: str, workspace: Folder = None) -> dict[str, Any]:
    """Return what ``fewshift status NAME --json`` prints."""
    return _call("status", workspace, name=name)


def load(
    model: str, workspace: Folder = None, *, events: Mapping[str, Any] | None = None
) -> "FewShiftClassifier":
    """Return ``NAME`` (its champion), ``NAME@alias`` or ``NAME/version`` as a fitted estimator.

    It reads its events where the version did, or at the paths or queries that ``events`` names.
    """
    if any(hasattr(table, "columns") for table in (events or {}).values()):
        raise InputError("An estimator reads its events from a path or a query, not a data frame.")
    return call_isolated(f"{_CALLS}:load", (model, Workspace.at(workspace), dict(events or {})))


def _job(job: GivenJob) -> Any:
    return job if isinstance(job, Mapping) else Path(job)


def _call(
    function: str, workspace: Folder, env: Mapping[str, str] | None = None, /, **arguments: Any
) -> dict[str, Any]:
    from fewshift.tables.storage import FRAMES_FOLDER

    with tempfile.TemporaryDirectory(prefix=FRAMES_FOLDER) as folder:
        given = function, Workspace.at(workspace), _plain(arguments, Path(folder))
        return call_isolated(f"{_CALLS}:as_json", given, env)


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


def _plain(value: Any, folder: Path, name: str = "") -> Any:
    """Spell an argument as a job file would. ``name`` is its key, such as ``events.calls``."""
    key = name.rpartition(".")[2]
    if isinstance(value, Mapping):
        start = "" if name in ("", "job", "score") else f"{name}."
        return {
            str(inner): _plain(item, folder, f"{start}{inner}") for inner, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item, folder) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    if key in ("positive", "default_label") and value is not None:
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "columns") and (key in _TABLE_KEYS or name.startswith("events.")):
        return _saved(value, folder, name)
    raise InputError(
        f"A job cannot hold a {type(value).__name__}. A table is a data frame, a path or a query, "
        "and an estimator is named as module:attribute."
    )


def _saved(table: Any, folder: Path, key: str) -> str:
    """Write a data frame, which a flow cannot take, where `origin_of` names it by its key."""
    import pyarrow as pa

    from fewshift.tables.frames import as_frame

    frame, path = as_frame(table).rename(columns=str), folder / f"{quote(key, safe='')}.parquet"
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The data frame {key!r} has two columns named {twice!r}.")
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    for name in frame.columns[frame.dtypes == "object"]:
        try:
            pa.array(frame[name], from_pandas=True)
        except (pa.ArrowException, OverflowError):  # as in a CSV file, a mixed column is text
            frame[name] = frame[name].astype("str")
    frame.to_parquet(path, index=False)
    os.utime(path, (0, 0))  # it is complete, so no run need wait for it to settle
    return str(path)
