"""The retraining flow."""

from typing import Any

# First, because a worker enters here, and MLflow reads the settings that this makes on import.
import fewshift_flows.tasks  # noqa: F401

# isort: split
from prefect import flow

from fewshift.registry.inputs import why_not_retrain
from fewshift.report.summary import Trained
from fewshift_flows.parameters import job_from
from fewshift_flows.tasks import data, promotion, publishing, registration, repeating, training
from fewshift_flows.tasks.scoring import measure_production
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
        delivery = data.ingest(context)
        measure_production(context)
        if not force and (last := repeating.same_as_last(context, past, delivery)):
            return repeating.summarise(context, last)
        tables = data.validate(context, delivery)
        inputs = data.encode(context, tables, past)
        diagnosis = data.diagnose(context, inputs)
        inputs, checkup = promotion.check_models(context, inputs, diagnosis)
        if not force and (reason := why_not_retrain(settings, inputs, diagnosis)):
            return publishing.summarise(context, inputs, diagnosis, checkup, reason)
        outcome = training.train(context, inputs, diagnosis)
        version = registration.register(context, inputs, diagnosis, outcome)
        ruling = promotion.gate(
            context, inputs, diagnosis, outcome, version, force=force, checkup=checkup
        )
        return publishing.summarise(context, inputs, diagnosis, checkup, Trained(outcome, ruling))
