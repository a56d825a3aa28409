"""The scoring flow. Stored deployments name its path."""

from typing import Any

# First, because a worker enters here, and MLflow reads the settings that this makes on import.
import fewshift_flows.tasks  # noqa: F401

# isort: split
from prefect import flow

from fewshift.registry.store import scoring_experiment
from fewshift_flows.parameters import job_from
from fewshift_flows.tasks import scoring
from fewshift_flows.tasks.tracking import tracked


@flow(name="fewshift-score", persist_result=False)
def score(
    job: dict[str, Any], workspace: str, deployed: dict[str, str] | None = None
) -> dict[str, Any]:
    """Answer the job's new rows with its champion, and add the answers to its output."""
    settings, folder = job_from(job, workspace, deployed)
    contract, experiment = settings.contract_path(folder), scoring_experiment(settings.name)
    with tracked(settings, folder, contract, experiment) as context:
        run = scoring.recall(context)
        if settings.dask is not None and isinstance(run.input, str):
            rows, answers = None, scoring.predict_on_dask(run)
        else:
            rows = scoring.ingest(run)
            answers = scoring.predict(run, scoring.validate(run, rows))
        outages, violations = scoring.check_newest(context, run)
        # Before the write: after a kill, no later run would look at these rows again.
        findings = scoring.raise_alerts(context, run, outages, violations)
        scoring.write(context, run, answers)
        scoring.measure_answers(context, run, rows)
        return scoring.summarise(context, run, findings)
