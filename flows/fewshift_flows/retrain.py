"""The retraining flow."""

from pathlib import Path
from typing import Any

from prefect import flow

from fewshift_flows import stages
from fewshift_flows.fan_out import fit_units
from fewshift_flows.job import Job
from fewshift_flows.night import why_not_retrain
from fewshift_flows.summary import Trained
from fewshift_flows.tracking import tracked
from fewshift_flows.work_pools import arrive
from fewshift_flows.workspace import Workspace


@flow(name="fewshift", persist_result=False)
def retrain(
    job: dict[str, Any], workspace: str, force: bool = False, deployed: dict[str, str] | None = None
) -> dict[str, Any]:
    """Train a job's model on today's data, register it, and promote it if it is surely better."""
    settings, folder = Job.model_validate(job), Workspace(Path(workspace))
    if deployed is not None:
        settings, folder = arrive(settings, folder, deployed)
    with tracked(settings, folder, settings.contract_path(folder)) as context:
        tables = stages.ingest(context)
        tables = stages.validate(context, tables)
        night = stages.prepare(context, tables)
        diagnosis = stages.measure_shift(context, night)
        health = stages.check_champion(context, night, diagnosis)
        if not force and (reason := why_not_retrain(settings, night, diagnosis)):
            return stages.summarise(context, night, diagnosis, health, reason)
        plan = stages.plan_recipes(context, night, diagnosis)
        outcome = stages.choose(context, plan, fit_units(plan, settings.dask))
        version = stages.register(context, night, diagnosis, outcome)
        decision = stages.gate(context, night, diagnosis, outcome, version, force)
        return stages.summarise(context, night, diagnosis, health, Trained(outcome, decision))
