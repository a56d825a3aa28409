"""A flow's parameters: packing a job into them, and the job as the flow's process then sees it."""

import base64
import glob
import gzip
import hashlib
import os
from pathlib import Path
from typing import Any

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift.redaction import without_credentials
from fewshift.tables.storage import whole_file

TRACKING = "MLFLOW_TRACKING_URI"


def parameters_of(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Return the parameters that both flows take.

    Prefect stores them, and a webhook's address is often its password. So that goes into this
    process's environment, which a scheduler's runs inherit.
    """
    if job.webhook and not job.webhook.startswith("$"):
        os.environ[variable := _webhook_variable(job)] = job.webhook
        job = job.model_copy(update={"webhook": f"${variable}"})
    return {"job": job.model_dump(mode="json"), "workspace": str(workspace.root)}


def for_workers(job: Job, contract: Path) -> dict[str, str]:
    """Return the parameter ``deployed``, for a pool's workers, which may share no disk with us.

    The contracts are compressed, since Prefect allows a run 512 kB.
    """
    return {
        key: base64.b64encode(gzip.compress(path.read_bytes(), mtime=0)).decode()
        for key, path in contracts_of(job, contract).items()
    } | {"tracking_uri": without_credentials(os.environ.get(TRACKING, ""))}


def contracts_of(job: Job, contract: Path) -> dict[str, Path]:
    """Return the job's contract and those of its events, by their keys in ``deployed``."""
    from fewshift.jobs.history import events_contract

    events = {f"events.{name}": events_contract(contract, name) for name in job.events}
    return {"contract": contract, **events}


def job_from(
    job: dict[str, Any], workspace: str, deployed: dict[str, str] | None
) -> tuple[Job, Workspace]:
    """Return the job and the workspace that a flow's parameters name."""
    given, folder = Job.model_validate(job), Workspace(Path(workspace))
    if given.webhook == f"${(variable := _webhook_variable(given))}":
        given = given.model_copy(update={"webhook": os.environ.get(variable, given.webhook)})
    return (given, folder) if deployed is None else _on_worker(given, folder, deployed)


def _webhook_variable(job: Job) -> str:
    """Name a variable for each job, with an ending by which its value is hidden in logs."""
    return f"FEWSHIFT_WEBHOOK_{hashlib.sha256(job.name.encode()).hexdigest()[:12].upper()}_SECRET"


def _on_worker(job: Job, origin: Workspace, deployed: dict[str, str]) -> tuple[Job, Workspace]:
    """Return the job and workspace as this worker sees them; it was deployed in ``origin``."""
    from prefect import get_run_logger

    if deployed["tracking_uri"] and not os.environ.get(TRACKING):
        os.environ[TRACKING] = deployed["tracking_uri"]
    if named := os.environ.get("FEWSHIFT_WORKSPACE"):
        workspace = Workspace(Path(named).resolve())
    elif origin.root.is_dir():
        workspace = origin
    else:
        raise InputError(
            f"This worker has no folder {origin.root}, where {job.name} was deployed. Start it "
            "with FEWSHIFT_WORKSPACE set to a folder of its own."
        )
    job = job.with_locations(lambda path: _moved(path, origin.root, workspace.root))
    own = contracts_of(job, job.contract_path(workspace))
    contents = {key: gzip.decompress(base64.b64decode(deployed[key])) for key in own}
    for key, path in own.items():
        if path.is_file() and path.read_bytes() != contents[key]:
            get_run_logger().warning(
                "%s is not the contract that was deployed, and is passed over. To use it, run "
                "`fewshift schedule --work-pool` again.",
                path,
            )
    return job.model_copy(update={"contract": str(_keep(contents, job, workspace))}), workspace


def _moved(location: str, origin: Path, workspace: Path) -> str:
    """Look for a path of the deployer's workspace in the worker's first. A URL stays as it is."""
    if not Path(location).is_relative_to(origin):
        return location
    moved = str(workspace / Path(location).relative_to(origin))
    return location if _exists(location) and not _exists(moved) else moved


def _exists(location: str) -> bool:
    return Path(location).exists() or any(glob.iglob(location, recursive=True))  # noqa: PTH207


def _keep(contents: dict[str, bytes], job: Job, workspace: Workspace) -> Path:
    """Store contracts under their digest, so that a run never sees a later deployment's."""
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:12]
    contract = workspace.state / "deployed" / digest / f"{job.name}.json"
    for key, path in contracts_of(job, contract).items():
        with whole_file(path) as stream:
            stream.write(contents[key])
    return contract
