"""The scoring flow. Stored deployments name its path."""

from pathlib import Path
from typing import Any

# First, because a worker enters here, and MLflow reads the settings that this makes on import.
import fewshift_flows.tasks  # noqa: F401

# isort: split
from prefect import flow

from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift.registry.runs import scoring_experiment
from fewshift_flows.tasks import scoring
from fewshift_flows.tasks.scoring import measure_production
from fewshift_flows.tasks.tracking import tracked
from fewshift_flows.tasks.worker import job_on_worker


@flow(name="fewshift-score", persist_result=False)
def score(
    job: dict[str, Any], workspace: str, deployed: dict[str, str] | None = None
) -> dict[str, Any]:
    """Answer the job's new rows with its champion, and add the answers to its output."""
    settings, folder = Job.model_validate(job), Workspace(Path(workspace))
    if deployed is not None:
        settings, folder = job_on_worker(settings, folder, deployed)
    contract, experiment = settings.contract_path(folder), scoring_experiment(settings.name)
    with tracked(settings, folder, contract, experiment) as context:
        run = scoring.recall(context)
        if scoring.wants_dask(settings):
            answers = scoring.predict_on_dask(run)
            checks = scoring.check_newest(context, run)
        else:
            new = scoring.ingest(run)
            readable = scoring.validate(run, new)
            checks = scoring.check_newest(context, run)
            answers = scoring.predict(run, readable)
        # Before the write: after a kill, no later run would look at these rows again.
        scoring.raise_alerts(context, run, checks)
        scoring.write(context, run, answers)
        measure_production(context, len(run.done) + run.progress.scored)
        return scoring.summarise(context, run, checks)
