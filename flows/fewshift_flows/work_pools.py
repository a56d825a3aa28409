"""Jobs on a Prefect work pool, whose workers may share no disk with the machine that deploys."""

import base64
import glob
import gzip
import hashlib
import logging
import os
import uuid
from contextlib import suppress
from pathlib import Path

from fewshift.errors import FewshiftError, InputError, without_credentials
from fewshift_flows.job import LOCATION_KEYS, Job
from fewshift_flows.scheduling import check_schedules, deployment, describe_schedule
from fewshift_flows.terminal import near, show, warn
from fewshift_flows.workspace import Workspace

_TRACKING = "MLFLOW_TRACKING_URI"

_log = logging.getLogger("fewshift")


def deploy(jobs: list[Job], workspace: Workspace, pool: str) -> None:
    """Each job travels with its contract as it is now. Deploying again replaces both."""
    check_schedules(jobs)
    if not os.environ.get("PREFECT_API_URL"):
        raise InputError(
            "A work pool lives on a Prefect server. Set PREFECT_API_URL, or leave out --work-pool "
            "to run the schedules here."
        )
    deployments = [deployment(job, workspace, work_pool_name=pool) for job in jobs]
    for job, its in zip(jobs, deployments, strict=True):
        its.parameters["deployed"] = _luggage(job, workspace)
    _ensure_pool(pool)
    for job, its in zip(jobs, deployments, strict=True):
        its.apply()
        show(f"{job.name} runs {describe_schedule(job)}, on the work pool {pool}.")
    if not os.environ.get(_TRACKING):
        warn(f"{_TRACKING} is not set. A worker without it keeps models in its own workspace.")
    show(f"Start a worker with `prefect worker start --pool {pool}`.", err=True)
    show("After editing a job or its contract, run this command again.", err=True)


def arrive(job: Job, origin: Workspace, deployed: dict[str, str]) -> tuple[Job, Workspace]:
    """The job and the workspace as this worker sees them. ``origin`` is where it was deployed."""
    from prefect import get_run_logger

    if deployed["tracking_uri"] and not os.environ.get(_TRACKING):
        os.environ[_TRACKING] = deployed["tracking_uri"]
    if named := os.environ.get("FEWSHIFT_WORKSPACE"):
        workspace = Workspace(Path(named).resolve())
    elif origin.root.is_dir():
        workspace = origin
    else:
        raise InputError(
            f"This worker has no folder {origin.root}, where {job.name} was deployed. Start it "
            "with FEWSHIFT_WORKSPACE set to a folder of its own."
        )
    moved = {
        key: _moved(path, origin.root, workspace.root)
        for key in LOCATION_KEYS
        if isinstance(path := getattr(job, key), str)
    }
    job = job.model_copy(update=moved)
    contract = gzip.decompress(base64.b64decode(deployed["contract"]))
    if (own := job.contract_path(workspace)).is_file() and own.read_bytes() != contract:
        get_run_logger().warning(
            "%s is not the contract that was deployed, and is passed over. To use it, run "
            "`fewshift schedule --work-pool` again.",
            own,
        )
    return job.model_copy(update={"contract": str(_keep(contract, job, workspace))}), workspace


def _luggage(job: Job, workspace: Workspace) -> dict[str, str]:
    """The contract is compressed because Prefect limits a run's parameters to 512 kB."""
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
    """Here, where the owner can edit it. Each worker would draft another from whatever it saw."""
    from fewshift_flows import intake

    try:
        tables = intake.read_tables(job, path, intake.Screening({}))
    except InputError as error:
        raise InputError(
            f"{job.name} has no contract {near(path)} to deploy, and none can be drafted here. "
            f"{error} Draft it with `fewshift init` on a sample, or copy it here."
        ) from None
    intake.ensure_contract(job, path, tables.source)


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
            address = without_credentials(os.environ["PREFECT_API_URL"])
            raise FewshiftError(f"The Prefect server at {address} does not answer.")
        client.create_work_pool(pool)
        _log.info("Created the process work pool %s.", name)


def _moved(location: str, origin: Path, workspace: Path) -> str:
    """A path in the deployer's workspace is looked for in the worker's first."""
    if not Path(location).is_relative_to(origin):
        return location
    moved = str(workspace / Path(location).relative_to(origin))
    return location if _exists(location) and not _exists(moved) else moved


def _exists(location: str) -> bool:
    return Path(location).exists() or any(glob.iglob(location, recursive=True))  # noqa: PTH207


def _keep(contract: bytes, job: Job, workspace: Workspace) -> Path:
    """Under its digest, so that a run never sees the contract of a later deployment."""
    digest = hashlib.sha256(contract).hexdigest()[:12]
    path = workspace.state / "deployed" / digest / f"{job.name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(uuid.uuid4().hex)
    scratch.write_bytes(contract)
    return scratch.replace(path)
