"""The retraining flow."""

from typing import Any

# First, because a worker enters here, and MLflow reads the settings that this makes on import.
import fewshift_flows.tasks  # noqa: F401

# isort: split
from prefect import flow

from fewshift.registry.context import same_as_last, why_not_retrain
from fewshift.report.summary import Trained
from fewshift_flows.parameters import job_from
from fewshift_flows.tasks import data, events, promotion, publishing, served, training
from fewshift_flows.tasks.tracking import tracked
from fewshift_flows.tasks.webhook import announce_rulings


@flow(name="fewshift", persist_result=False)
def retrain(
    job: dict[str, Any],
    workspace: str,
    *,
    force: bool = False,
    deployed: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Train a job's model on today's data, register it, and let the gate decide on it."""
    settings, folder = job_from(job, workspace, deployed)
    with tracked(settings, folder, settings.contract_path(folder)) as context:
        announce_rulings(settings, context.run)
        past = data.recall(context)
        ingested = data.ingest(context)
        production = served.measure_production(context, past)
        if not force and (last := same_as_last(context, ingested, past.state)):
            return publishing.repeat(context, last)
        tables = data.validate(context, ingested)
        tables = served.with_answers(context, past, ingested, tables, production)
        schema = events.choose_history(context, tables, past)
        inputs = data.encode(context, tables, past, schema)
        diagnosis = data.diagnose(context, inputs)
        inputs = promotion.check_champion(context, inputs, diagnosis)
        if not force and (reason := why_not_retrain(settings, inputs, diagnosis)):
            return publishing.publish(context, inputs, diagnosis, reason)
        outcome = training.train(context, inputs, diagnosis)
        version = training.register(context, inputs, outcome)
        result = promotion.run_gate(context, inputs, outcome, version.number, force=force)
        return publishing.publish(context, inputs, diagnosis, Trained(outcome, version, result))
