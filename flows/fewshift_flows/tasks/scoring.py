"""The stages of the scoring flow."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fewshift.drift.outages import Outage
from fewshift.errors import InputError
from fewshift.findings import Finding, as_json, near, texts
from fewshift.jobs.contract import load_contract
from fewshift.jobs.validation import check_table
from fewshift.registry.runs import SET_ASIDE, SUMMARY, last_record, log_record
from fewshift.registry.state import CHAMPION, resolve
from fewshift.registry.versions import load_version
from fewshift.report.alerts import standing
from fewshift.scoring.outputs import open_output
from fewshift.scoring.rows import KeyedRows
from fewshift.scoring.run import ScoringRun, Spool
from fewshift.scoring.set_aside import SetAsideList
from fewshift.scoring.shape import Batch
from fewshift_flows.dask import on_dask
from fewshift_flows.tasks import served
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import notify

# Measuring holds every answer in memory. Beyond this many, it is left to the retraining flow.
_MOST_MEASURED = 100_000

_log = logging.getLogger("fewshift")


@stage("recall the champion")
def recall(context: Context) -> ScoringRun:
    job, store = context.job, context.store
    output = open_output(job)
    try:
        version = resolve(store, job.name, CHAMPION)
    except InputError as error:
        raise InputError(f"There is no champion to score with. {error}") from None
    return ScoringRun(job, load_version(store, job.name, version), version, output)


@stage("ingest", retry=True)
def ingest(run: ScoringRun) -> Spool[KeyedRows]:
    """Read the input. Rows that have an answer are kept too, if they will be measured."""
    _log.info("Looking for new rows")
    run.begin()
    rows = run.read(run.sources)
    return Spool(rows if _keeps_input(run) else run.new(rows))


@stage("validate")
def validate(run: ScoringRun, rows: Spool[KeyedRows]) -> Spool[KeyedRows]:
    admitted = Spool(run.admit(rows))
    if not _keeps_input(run):
        rows.close()
    return admitted


@stage("predict")
def predict(run: ScoringRun, admitted: Spool[KeyedRows]) -> Spool[Batch]:
    if admitted:
        _log.info("Answering them with version %s", run.version)
    return Spool(run.answer(admitted))


@stage("predict on Dask", retry=True)
def predict_on_dask(run: ScoringRun) -> Spool[Batch]:
    _log.info("Answering the new rows with version %s, on Dask", run.version)
    run.begin()
    with on_dask(str(run.job.dask)) as map_parts:
        return Spool(run.answer_parts(map_parts))


@stage("check the newest rows")
def check_newest(context: Context, run: ScoringRun) -> tuple[Sequence[Outage], list[Finding]]:
    """Find outages and breaches of the contract. Neither keeps a readable row from its answer."""
    violations = []
    if run.newest is not None and context.contract.exists():
        validation = check_table(load_contract(context.contract), run.newest, role="target")
        context.run.log_json("validation.json", validation.to_dict())
        for found in validation.violations:
            text = f"The new rows break the contract, so training on them will fail. {found.text}"
            advice = found.advice or f"Correct the rows, or edit {near(context.contract)}."
            violations.append(replace(found, text=text, severity="alert", advice=advice))
    return run.outages(), violations


@dataclass
class Alarm:
    """A run's findings so far, and the alerts that the webhook has been ``told``."""

    context: Context
    run: ScoringRun
    outages: Sequence[Outage]
    others: list[Finding]
    listing: SetAsideList
    findings: list[Finding] = field(default_factory=list)
    told: set[str] = field(default_factory=set)

    def raise_new(self) -> None:
        run, outages = self.run, self.outages
        found = [replace(outage.finding, version=run.version) for outage in outages]
        found += [*self.others, *self.listing.write(run.ledger.set_aside)]
        self.findings = standing([*found, *run.findings([outage.column for outage in outages])])
        if alerts := [text for text in texts(self.findings, "alert") if text not in self.told]:
            details: dict[str, Any] = {"run_id": self.context.run.id, "version": run.version}
            details |= {"outages": [outage.to_dict() for outage in outages], "alerts": alerts}
            notify(self.context.job, "scoring_alert", " ".join(alerts), details)
            self.told.update(alerts)


@stage("raise alerts")
def raise_alerts(
    context: Context, run: ScoringRun, outages: Sequence[Outage], others: list[Finding]
) -> Alarm:
    """Gather the run's findings, and tell the webhook of its alerts."""
    name = context.job.name
    path = context.workspace.report(name, "set_aside").with_suffix(".csv")
    listing = SetAsideList(path, last_record(context.store, name, SET_ASIDE) or {})
    alarm = Alarm(context, run, outages, others, listing)
    alarm.raise_new()
    return alarm


@stage("write", retry=True)
def write(context: Context, run: ScoringRun, answers: Spool[Batch], alarm: Alarm) -> None:
    """Add the answers. Only then is it known which rows a database refuses."""
    context.confirm_lock()
    run.write(answers)
    alarm.raise_new()
    if (record := alarm.listing.record(run.ledger.set_aside)) is not None:
        log_record(context.run, SET_ASIDE, record)


def measure(context: Context, run: ScoringRun, rows: Spool[KeyedRows] | None) -> list[Finding]:
    """Measure the answers with the version and the ``rows`` at hand. Return new alerts."""
    if not 0 < run.output.count + run.scored <= _MOST_MEASURED:
        return []
    return served.measure(context, run.version, run.package, rows if _keeps_input(run) else None)


@stage("summarise")
def summarise(
    context: Context, run: ScoringRun, alarm: Alarm, measured: list[Finding]
) -> dict[str, Any]:
    model, flagged, unreadable = run.package.model, run.flagged, len(run.ledger.set_aside)
    counts = {"scored": run.scored, "flagged": flagged, "set_aside": unreadable}
    summary: dict[str, Any] = {
        "name": context.job.name,
        "run_id": context.run.id,
        "version": run.version,
        **counts,
        "positive": None if model.positive is None else model.classes[model.positive],
        "output": str(run.output),
        "set_aside_file": str(alarm.listing.path) if unreadable else None,
        **as_json(standing([*alarm.findings, *measured])),
    }
    metrics: dict[str, float] = {key: count for key, count in counts.items() if count is not None}
    if flagged is not None and run.scored:
        metrics["flag_rate"] = flagged / run.scored
    tags: dict[str, Any] = {"outcome": "scored", "model_version": run.version}
    alerts = summary["alerts"]
    if run.scored or alerts:  # a run without new rows says nothing of an outage
        tags["alerts"] = len(alerts)
    context.run.log(metrics=metrics, tags=tags)
    context.run.log_json(SUMMARY, summary)
    return summary


def _keeps_input(run: ScoringRun) -> bool:
    """Tell whether the rows that a run reads can serve for measuring, as far as is known yet."""
    return run.reads_all and max(run.output.count, len(run.ledger.met)) <= _MOST_MEASURED
