"""The stages that read production's stored answers: to measure them, and before retraining."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from fewshift.findings import Finding, texts
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.rows import Tables
from fewshift.registry.inputs import Past
from fewshift.registry.runs import SERVED, last_record, log_record
from fewshift.registry.state import read_model_state
from fewshift.registry.versions import Package, load_version
from fewshift.scoring.feedback import with_feedback
from fewshift.scoring.rows import KeyedRows
from fewshift.scoring.served import measure_output
from fewshift_flows.failures import explain
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import notify

_log = logging.getLogger("fewshift")


@dataclass(frozen=True)
class Production:
    """The stored ``answers``, the ``alerts`` about them, and those that the last measure lacked."""

    answers: pd.DataFrame | None = None
    alerts: tuple[Finding, ...] = ()
    new_alerts: tuple[Finding, ...] = ()


def measure(
    context: Context, version: int, champion: Package, input_rows: Iterable[KeyedRows] | None
) -> list[Finding]:
    """Measure after a scoring run. Return the alerts that are new, of which the webhook is told."""
    new = list(_measure(context, version, champion, input_rows).new_alerts)
    if alerts := texts(new):
        details = {"run_id": context.run.id, "version": version, "outages": [], "alerts": alerts}
        notify(context.job, "scoring_alert", " ".join(alerts), details)
    return new


def measure_production(context: Context, past: Past) -> Production:
    """Measure before retraining, if the job scores and has a champion."""
    if context.job.score and past.package and past.state.champion:
        return _measure(context, past.state.champion, past.package, None)
    return Production()


def with_answers(
    context: Context, past: Past, ingested: Ingested, tables: Tables, production: Production
) -> Tables:
    """Read the labels and the rows in the light of the answers that they were given."""
    champion = past.package and past.package.model
    tables = with_feedback(context.job, tables, champion, production.answers, ingested.logs)
    told = {note.code for note in tables.notes}
    return replace(
        tables, notes=(*tables.notes, *(a for a in production.alerts if a.code not in told))
    )


@stage("measure production")
def _measure(
    context: Context, version: int, champion: Package, input_rows: Iterable[KeyedRows] | None
) -> Production:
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
        return Production(alerts=(Finding("answers_unread", text, "alert", advice=advice),))
    if served is None:
        return Production()
    log_record(context.run, SERVED, served.figures)
    overall = served.figures["overall"]
    figures = {"score": overall["score"] and overall["score"]["value"]}
    figures |= {key: overall[key] for key in ("flag_rate", "cost", "labelled")}
    context.run.log(metrics={f"served_{k}": v for k, v in figures.items() if v is not None})
    alerts, known = _alerts(served.figures), {(a.code, a.version) for a in _alerts(last)}
    new = tuple(alert for alert in alerts if (alert.code, alert.version) not in known)
    return Production(served.answers, alerts, new)


def _alerts(figures: dict) -> tuple[Finding, ...]:
    findings = map(Finding.from_dict, figures.get("findings", ()))
    return tuple(finding for finding in findings if finding.severity == "alert")
