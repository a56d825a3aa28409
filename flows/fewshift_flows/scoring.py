"""The scoring flow. Stored deployments name its path."""

from typing import Any

# First, because a worker enters here, and MLflow reads the settings that this makes on import.
import fewshift_flows.tasks  # noqa: F401

# isort: split
from prefect import flow

from fewshift.registry.store import scoring_experiment
from fewshift_flows.parameters import job_from
from fewshift_flows.tasks import events, scoring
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
            late = events.history(context, run, None)
        else:
            rows = scoring.ingest(run)
            admitted = scoring.validate(run, rows)
            late = events.history(context, run, admitted)
            answers = scoring.predict(run, admitted)
        outages, violations = scoring.check_newest(context, run)
        # Before the write: after a kill, no later run would look at these rows again.
        alarm = scoring.raise_alerts(context, run, outages, [*late, *violations])
        scoring.write(context, run, answers, alarm)
        return scoring.summarise(context, run, alarm, scoring.measure(context, run, rows))
