"""The stages that read production's stored answers: to measure them, and before retraining."""

import logging
from collections.abc import Iterable
from functools import cache

from fewshift.findings import Finding, texts
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.rows import Tables
from fewshift.registry.inputs import Past
from fewshift.registry.runs import SERVED, last_record, log_record
from fewshift.registry.state import read_model_state
from fewshift.registry.versions import Package, load_version
from fewshift.scoring.feedback import Feedback, with_feedback
from fewshift.scoring.rows import KeyedRows
from fewshift.scoring.served import measure_output
from fewshift_flows.failures import explain
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import notify

_log = logging.getLogger("fewshift")


def measure(
    context: Context, version: int, champion: Package, input_rows: Iterable[KeyedRows] | None
) -> list[Finding]:
    """Measure after a scoring run. Return the alerts that are new, of which the webhook is told."""
    _, new = _measure(context, version, champion, input_rows)
    if alerts := texts(new):
        details = {"run_id": context.run.id, "version": version, "outages": [], "alerts": alerts}
        notify(context.job, "scoring_alert", " ".join(alerts), details)
    return new


def measure_production(context: Context, past: Past) -> Feedback:
    """Measure before retraining, if the job scores and has a champion."""
    if context.job.score and past.package and past.state.champion:
        return _measure(context, past.state.champion, past.package, None)[0]
    return Feedback()


def with_answers(
    context: Context, past: Past, ingested: Ingested, tables: Tables, feedback: Feedback
) -> Tables:
    """Read the labels and the rows in the light of the answers that they were given."""
    champion = None if past.package is None else past.package.model
    return with_feedback(context.job, tables, champion, feedback, ingested.logs)


@stage("measure production")
def _measure(
    context: Context, version: int, champion: Package, input_rows: Iterable[KeyedRows] | None
) -> tuple[Feedback, list[Finding]]:
    """Record the figures. Return what retraining needs, and the alerts that the last ones lacked."""
    job, store = context.job, context.store
    state = cache(lambda: read_model_state(store, job.name))

    def load(number: int) -> Package | None:
        if number == version:
            return champion
        return load_version(store, job.name, number) if number in state().versions else None

    try:
        last = last_record(store, job.name, SERVED) or {}
        served = measure_output(job, version, load, last.get("unlearned", {}), input_rows)
    except Exception as error:  # both flows can do their own work without it
        text = f"Production's answers could not be scored. {explain(error)[0]}"
        _log.warning("%s", text)
        advice = "Until that is mended, labels that come only for flagged rows go unnoticed."
        return Feedback(findings=(Finding("answers_unread", text, "alert", advice=advice),)), []
    if served is None:
        return Feedback(), []
    figures, feedback = served
    log_record(context.run, SERVED, figures)
    overall = figures["overall"]
    metrics = {"score": overall["score"] and overall["score"]["value"]}
    metrics |= {key: overall[key] for key in ("flag_rate", "cost", "labelled")}
    context.run.log(metrics={f"served_{k}": v for k, v in metrics.items() if v is not None})
    known = {(f["code"], f["version"], f["severity"]) for f in last.get("findings", ())}
    alerts = (found for found in feedback.findings if found.severity == "alert")
    return feedback, [a for a in alerts if (a.code, a.version, a.severity) not in known]
