"""Running jobs on their schedules: from this process, or on a Prefect work pool."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fewshift.errors import FewshiftError, InputError
from fewshift.findings import near
from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift.redaction import without_credentials
from fewshift.tables.storage import is_url
from fewshift_flows.deploy.deployments import Deployed, check_cron, check_jobs, save_deployments
from fewshift_flows.deploy.servers import prefect_api
from fewshift_flows.parameters import TRACKING, contracts_of, for_workers
from fewshift_flows.settings import prefect_url

_POLL_SECONDS = 2  # how late a run may start; Prefect's own default is 10

_log = logging.getLogger("fewshift")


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


def deploy(jobs: list[Job], workspace: Workspace, pool: str) -> list[Deployed]:
    """Deploy each job to the pool, with its contract as it is now."""
    check_jobs(jobs)
    if not prefect_url():
        raise InputError(
            "A work pool lives on a Prefect server. Set PREFECT_API_URL, or leave out --work-pool "
            "to run the schedules here."
        )
    for job in jobs:
        if job.webhook and not job.webhook.startswith("$"):
            raise InputError(
                f"The job {job.name} has a webhook's address, which Prefect would store for all to "
                "read. Write `webhook: $FEWSHIFT_WEBHOOK`, and set that variable on the workers."
            )
        check_cron(job)
    parameters = {job.name: for_workers(job, _sound_contract(job, workspace)) for job in jobs}
    _ensure_pool(pool)
    if not os.environ.get(TRACKING):
        _log.warning(
            "%s is not set. A worker without it keeps models in its own workspace.", TRACKING
        )
    for job in jobs:
        output = job.score.output if job.score and job.score.schedule else None
        if isinstance(output, str) and not is_url(output):
            _log.warning(
                "%s scores into a folder on disk. Workers that do not share it each score every "
                "row; give them a SQL table or object storage.",
                job.name,
            )
    return [
        entry
        for job in jobs
        for entry in save_deployments(job, workspace, pool, deployed=parameters[job.name])
    ]


def _release_slots(jobs: list[Job]) -> None:
    """Close the runs of a killed scheduler, which would hold their jobs' slots for minutes."""
    from prefect import get_client
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

    from fewshift_flows.tasks.tracking import mark_crashed

    own = DeploymentFilter.model_validate({"name": {"any_": [job.name for job in jobs]}})
    started = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(deployment_filter=own, flow_run_filter=started):
            mark_crashed(run.id)


def _sound_contract(job: Job, workspace: Workspace) -> Path:
    from fewshift.jobs.contract import load_contract

    path = job.contract_path(workspace)
    contracts = contracts_of(job, path).values()
    if lacking := [contract for contract in contracts if not contract.exists()]:
        _draft(job, path, lacking[0])
    for contract in contracts:
        load_contract(contract)
    return path


def _draft(job: Job, path: Path, lacking: Path) -> None:
    """Draft the contracts here, where they can be edited. Each worker would draft others."""
    from fewshift.jobs.history import check_events
    from fewshift.jobs.ingest import ingest
    from fewshift.jobs.rows import admit

    try:
        check_events(job, path, admit(job, path, ingest(job)))
    except InputError as error:
        raise InputError(
            f"{job.name} has no contract {near(lacking)} to deploy, and none can be drafted here. "
            f"{error} Draft it with `fewshift init` on a sample, or copy it here."
        ) from None


def _ensure_pool(name: str) -> None:
    import httpx
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker
    from pydantic import ValidationError

    template = ProcessWorker.get_default_base_job_template()
    try:
        pool = WorkPoolCreate(name=name, type=ProcessWorker.type, base_job_template=template)
    except ValidationError:
        pool = None
    if pool is None or name.lower().startswith("prefect"):
        raise InputError(
            f"Prefect refuses the work pool name {name!r}. Use letters, digits and '-', and do not "
            "begin with 'prefect'."
        )
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        if isinstance(client.api_healthcheck(), httpx.TransportError):
            address = without_credentials(prefect_url())
            raise FewshiftError(f"The Prefect server at {address} does not answer.")
        client.create_work_pool(pool)
        _log.info("Created the process work pool %s.", name)
