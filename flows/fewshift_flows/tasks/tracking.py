"""One flow run as one MLflow run: the job's lock, the links between the two, and failures."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import create_link_artifact
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift.redaction import without_credentials, without_secrets
from fewshift.registry.context import Context, log_provenance, log_settings
from fewshift.registry.locks import hold_lock
from fewshift.registry.runs import Run, close_abandoned, parent_run
from fewshift.registry.state import claim_name
from fewshift.registry.store import open_store
from fewshift.report.text import printable
from fewshift_flows.failures import explain, secrets_withheld
from fewshift_flows.stopping import before_forced_exit, end_soon_after_ctrl_c
from fewshift_flows.tasks.webhook import notify

_FLOW_RUN = "prefect.flow_run_id"

_log = logging.getLogger("fewshift")


@contextmanager
def tracked(
    job: Job, workspace: Workspace, contract: Path, experiment: str | None = None
) -> Iterator[Context]:
    """Open the MLflow run of this flow run, under the job's lock, and announce a failure.

    Runs of one job take turns, so a run that is found open was abandoned. Runs that train nothing
    name another ``experiment``, which has a lock of its own.
    """
    run, name, stack = None, experiment or job.name, ExitStack()
    killed = partial(stack.__exit__, KeyboardInterrupt, KeyboardInterrupt(), None)
    crashed = partial(mark_crashed, UUID(flow_run.id))
    with _logs_in_prefect(), secrets_withheld():
        try:
            with before_forced_exit(killed), before_forced_exit(crashed), stack:
                store = open_store(workspace.root, create=True)
                claim_name(store, job.name)
                confirm = stack.enter_context(hold_lock(store, name, "run"))
                for tags in close_abandoned(store, name):
                    _log.info("Closed a run that an earlier process left open.")
                    if _FLOW_RUN in tags:
                        mark_crashed(UUID(tags[_FLOW_RUN]))
                run = stack.enter_context(parent_run(store, name, flow_run.name))
                _link(run, job)
                log_settings(run, job)
                if experiment is None:
                    log_provenance(run, job)
                yield Context(job, workspace, contract, run, confirm)
        except Exception as error:
            message, status = explain(error)
            details = {"run_id": run and run.id, "reason": message, "exit_status": status}
            notify(job, "failed", f"the run failed. {message}", details)
            raise


def artifact_key(job: Job, what: str) -> str:
    """Name one of a job's artifacts in the few signs that Prefect allows."""
    return re.sub(r"[^a-z0-9]+", "-", f"{job.name}-{what}".lower()).strip("-")


def mark_crashed(flow_run_id: UUID) -> None:
    """Close a Prefect run whose process is known to be dead."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state = client.read_flow_run(flow_run_id).state
        if state is not None and not state.is_final():
            message = "Its process ended without closing it."
            client.set_flow_run_state(flow_run_id, Crashed(message=message), force=True)


def _link(run: Run, job: Job) -> None:
    """Link the MLflow run and the Prefect run to each other."""
    tags = {_FLOW_RUN: flow_run.id, "mlflow.source.name": "fewshift", "mlflow.source.type": "JOB"}
    if page := without_credentials(flow_run.ui_url or ""):
        page = page.replace("/flow-runs/flow-run/", "/runs/flow-run/")
        tags |= {"prefect.url": page, "mlflow.note.content": f"[This run in Prefect]({page})"}
    run.log(tags=tags)
    create_link_artifact(run.link, "This run in MLflow", artifact_key(job, "mlflow"))


class _ToPrefect(logging.Handler):
    """Copies the records of one flow run to Prefect. Other threads may be in other runs."""

    def __init__(self) -> None:
        super().__init__()
        self._flow_run_id = flow_run.id

    def emit(self, record: logging.LogRecord) -> None:
        if FlowRunContext.get() is not None and flow_run.id == self._flow_run_id:
            get_run_logger().log(record.levelno, "%s", without_secrets(record.getMessage()))


class _ToStderr(logging.StreamHandler):
    """Progress for a worker's log. A column's name must not be able to move the cursor."""

    def format(self, record: logging.LogRecord) -> str:
        start = "Warning: " if record.levelno >= logging.WARNING else ""
        return start + printable(without_secrets(record.getMessage()))


_TO_STDERR = _ToStderr()


@contextmanager
def _logs_in_prefect() -> Iterator[None]:
    """Copy what the ``fewshift`` logger lets through to Prefect, for as long as the run lasts."""
    context = FlowRunContext.get()
    if context and context.flow_run and context.flow_run.deployment_id:
        # Prefect started this process for the run, so there is no caller whose level would count.
        _log.setLevel(logging.INFO)
        _log.addHandler(_TO_STDERR)
        if threading.current_thread() is threading.main_thread():
            end_soon_after_ctrl_c()
    handler = _ToPrefect()
    _log.addHandler(handler)
    try:
        yield
    finally:
        _log.removeHandler(handler)
