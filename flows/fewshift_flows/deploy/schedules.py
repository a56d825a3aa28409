"""Running jobs on their schedules from this process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from filelock import FileLock, Timeout

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift_flows.deploy.deployments import Deployed, check_cron, check_jobs, save_deployments
from fewshift_flows.deploy.servers import prefect_api

_POLL_SECONDS = 2  # how late a run may start; Prefect's own default is 10


@dataclass(frozen=True)
class Scheduler:
    """Saved deployments, and the address of Prefect if this process started it."""

    url: str | None
    deployed: tuple[Deployed, ...]

    def serve(self) -> None:
        """Start each run that falls due as a new process, until stopped."""
        from prefect import serve

        serve(
            *(entry.deployment for entry in self.deployed),
            # A pause of ours could not be told from one that someone set.
            pause_on_shutdown=False,
            print_starting_message=False,
            query_seconds=_POLL_SECONDS,
        )


@contextmanager
def scheduler(jobs: list[Job], workspace: Workspace) -> Iterator[Scheduler]:
    """Save the jobs' deployments, and keep other schedulers of this workspace off them."""
    check_jobs(jobs)
    with ExitStack() as stack:
        for job in jobs:
            try:
                stack.enter_context(FileLock(workspace.state / f"{job.name}.schedule.lock", 0))
            except Timeout:
                raise InputError(f"{job.name} is already being scheduled here.") from None
        server = stack.enter_context(prefect_api(workspace, schedules=True))
        for job in jobs:
            check_cron(job)
        if server is not None:
            server.ready()
            _release_slots(jobs)
        deployed = tuple(entry for job in jobs for entry in save_deployments(job, workspace))
        yield Scheduler(None if server is None else server.url, deployed)


def _release_slots(jobs: list[Job]) -> None:
    """Close the runs of a killed scheduler, which would hold their jobs' slots for minutes."""
    from prefect import get_client
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

    from fewshift_flows.tasks.tracking import mark_crashed

    ours = DeploymentFilter.model_validate({"name": {"any_": [job.name for job in jobs]}})
    started = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(deployment_filter=ours, flow_run_filter=started):
            mark_crashed(run.id)
