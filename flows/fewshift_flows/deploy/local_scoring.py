"""Running the scoring flow in this process."""

from typing import Any

from fewshift.jobs.job import Job
from fewshift.jobs.scoring import scoring_input, scoring_output
from fewshift.jobs.workspace import Workspace
from fewshift_flows.dask.connecting import require_dask
from fewshift_flows.deploy.local_run import flow_runner


def score_once(job: Job, workspace: Workspace, parent: str | None = None) -> dict[str, Any]:
    """Run the flow and return its summary. A job that cannot score is refused without a server."""
    scoring_output(job)
    scoring_input(job)
    if job.dask:
        require_dask()
    with flow_runner(workspace, parent) as run:
        from fewshift_flows.scoring import score

        return run(score, job)
