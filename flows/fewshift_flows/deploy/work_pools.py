"""Jobs on a Prefect work pool, whose workers may share no disk with the machine that deploys."""

import base64
import gzip
import logging
import os
from contextlib import suppress
from pathlib import Path

from fewshift.errors import FewshiftError, InputError, without_credentials
from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift.readers import is_url
from fewshift.wording import near
from fewshift_flows.addresses import prefect_url
from fewshift_flows.deploy.deployments import Deployed, check_cron, check_jobs, save_deployments

_TRACKING = "MLFLOW_TRACKING_URI"

_log = logging.getLogger("fewshift")


def deploy(jobs: list[Job], workspace: Workspace, pool: str) -> list[Deployed]:
    """Deploy each job to the pool, with its contract as it is now."""
    check_jobs(jobs)
    if not prefect_url():
        raise InputError(
            "A work pool lives on a Prefect server. Set PREFECT_API_URL, or leave out --work-pool "
            "to run the schedules here."
        )
    for job in jobs:
        check_cron(job)
    parameters = {job.name: _deployed_parameters(job, workspace) for job in jobs}
    _ensure_pool(pool)
    if not os.environ.get(_TRACKING):
        _log.warning(
            "%s is not set. A worker without it keeps models in its own workspace.", _TRACKING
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


def _deployed_parameters(job: Job, workspace: Workspace) -> dict[str, str]:
    """Pack what a worker needs. The contract is compressed: Prefect allows a run 512 kB."""
    from fewshift.contracts import load_contract

    path = job.contract_path(workspace)
    if not path.exists():
        _draft(job, path)
    load_contract(path)
    uri = os.environ.get(_TRACKING, "")
    return {
        "contract": base64.b64encode(gzip.compress(path.read_bytes(), mtime=0)).decode(),
        "tracking_uri": without_credentials(uri),
    }


def _draft(job: Job, path: Path) -> None:
    """Draft the contract here, where it can be edited. Each worker would draft another."""
    from fewshift import intake

    try:
        intake.admit(job, path, intake.ingest(job))
    except InputError as error:
        raise InputError(
            f"{job.name} has no contract {near(path)} to deploy, and none can be drafted here. "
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
