"""Running a flow in this process, on the workspace's own Prefect or on a server."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input, scoring_output
from fewshift.jobs.workspace import Workspace
from fewshift_flows.dask import require_dask
from fewshift_flows.deploy.servers import prefect_api
from fewshift_flows.parameters import parameters_of

if TYPE_CHECKING:
    from prefect import Flow
    from prefect.client.schemas import FlowRun

_RECORD_SECONDS = 5


def train_once(
    job: Job, workspace: Workspace, parent: str | None = None, *, force: bool = False
) -> dict[str, Any]:
    """Run the retraining flow, and return its summary."""
    if job.dask:
        require_dask()
    with trainer(workspace, parent) as train:
        return train(job, force=force)


def score_once(job: Job, workspace: Workspace, parent: str | None = None) -> dict[str, Any]:
    """Run the scoring flow, and return its summary. A job that cannot score starts no server."""
    scoring_output(job)
    scoring_input(job)
    if job.dask:
        require_dask()
    with flow_runner(workspace, parent) as run:
        from fewshift_flows.scoring import score

        return run(score, job)


@contextmanager
def flow_runner(
    workspace: Workspace, parent: str | None = None
) -> Iterator[Callable[..., dict[str, Any]]]:
    """Yield ``run(flow, job, **parameters)``, which runs a flow once and returns its summary.

    Import the flow inside the block, while the server starts. The runs are subflows of the Prefect
    flow run ``parent``, which another process may be running.
    """
    with prefect_api(workspace) as server:
        from prefect.flow_engine import run_flow

        def run(flow: "Flow", job: Job, **parameters: Any) -> dict[str, Any]:
            if server is not None:
                server.ready()
            named = flow.with_options(flow_run_name=f"{job.name} {time.strftime('%F %T')}")
            parameters |= parameters_of(job, workspace)
            record = parent and _subflow_run(named, parameters, parent)
            state: Any = run_flow(named, record or None, parameters, return_type="state")
            if server is not None:
                with suppress(Exception):  # the run's own result matters more than its records
                    _wait_for_records(state.state_details.flow_run_id)
            return state.result()

        yield run


@contextmanager
def trainer(
    workspace: Workspace, parent: str | None = None
) -> Iterator[Callable[..., dict[str, Any]]]:
    """Yield ``train(job, force)``, for several runs of the retraining flow on one server."""
    with flow_runner(workspace, parent) as run:
        from fewshift_flows.retrain import retrain

        yield lambda job, force=False: run(retrain, job, force=force)


def _subflow_run(flow: "Flow", parameters: dict[str, Any], parent: str) -> "FlowRun":
    """Create a flow run under a task of its parent, which is how Prefect records a subflow."""
    from prefect import Task, get_client
    from prefect.states import Pending

    async def create() -> "FlowRun":
        async with get_client() as client:
            stand_in = Task(flow.fn, name=flow.name)
            task = await client.create_task_run(
                stand_in, UUID(parent), uuid4().hex, state=Pending()
            )
            return await client.create_flow_run(
                flow, parameters=parameters, parent_task_run_id=task.id
            )

    return asyncio.run(create())


def _wait_for_records(flow_run_id: Any) -> None:
    """Wait for task states and logs, which travel in the background, before our server stops."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=_RECORD_SECONDS)
    EventsWorker.drain_all(timeout=_RECORD_SECONDS)
    own = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    deadline = time.monotonic() + _RECORD_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=own)
            ended = [run for run in runs if run.state and run.state.is_final()]
            # Records arrive in order, and the last task is the summary or the one that failed.
            last = [run for run in ended if run.name == "summarise" or run.state_name == "Failed"]
            if last and len(ended) == len(runs):
                return
            time.sleep(0.05)
