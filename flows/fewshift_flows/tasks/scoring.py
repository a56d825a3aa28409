"""The stages of the scoring flow, and the stage of both flows that measures answers as served."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from fewshift.drift.outages import Outage
from fewshift.errors import InputError
from fewshift.findings import Finding, as_json, counted, near, texts
from fewshift.jobs.contract import load_contract
from fewshift.jobs.validation import check_table
from fewshift.registry.inputs import Past
from fewshift.registry.runs import SERVED, SET_ASIDE, SUMMARY, last_record, log_record
from fewshift.registry.state import CHAMPION, read_model_state, resolve
from fewshift.registry.versions import Package, load_version
from fewshift.scoring.outputs import open_output
from fewshift.scoring.rows import KeyedRows
from fewshift.scoring.run import ScoringRun, Spool
from fewshift.scoring.served import measure_served
from fewshift.tables.write import write_table
from fewshift_flows.dask import on_dask
from fewshift_flows.failures import explain
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import notify

# These keep the alerts within the 5,000 characters of a tag. summary.json has them whole.
_MOST_ALERTS, _LONGEST_ALERT = 5, 480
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
def predict(run: ScoringRun, admitted: Spool[KeyedRows]) -> Spool[pd.DataFrame]:
    if admitted:
        _log.info("Answering them with version %s", run.version)
    return Spool(run.answer(admitted))


@stage("predict on Dask", retry=True)
def predict_on_dask(run: ScoringRun) -> Spool[pd.DataFrame]:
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
            violations.append(Finding(found.code, text, "alert", found.columns, rows=found.rows))
    return run.outages(), violations


@stage("raise alerts")
def raise_alerts(
    context: Context, run: ScoringRun, outages: Sequence[Outage], violations: list[Finding]
) -> list[Finding]:
    """Gather the run's findings, and tell the webhook of its alerts."""
    job, rows = context.job, [row.to_dict() for row in run.ledger.set_aside]
    earlier = last_record(context.store, job.name, SET_ASIDE) or {"rows": []}
    known = set(map(_mark, earlier["rows"]))
    findings = [
        *(outage.finding for outage in outages),
        *violations,
        *_list_set_aside(context, run, rows, known),
        *run.findings(broken=[outage.column for outage in outages]),
    ]
    if alerts := texts(findings, "alert"):
        details: dict[str, Any] = {"run_id": context.run.id, "version": run.version}
        details |= {"outages": [outage.to_dict() for outage in outages], "alerts": alerts}
        notify(job, "scoring_alert", " ".join(alerts), details)
    if set(map(_mark, rows)) != known:
        log_record(context.run, SET_ASIDE, {"rows": rows})
    return findings


@stage("write", retry=True)
def write(context: Context, run: ScoringRun, answers: Spool[pd.DataFrame]) -> None:
    context.confirm_lock()
    run.write(answers)


def measure_answers(context: Context, run: ScoringRun, rows: Spool[KeyedRows] | None) -> None:
    """Measure after a scoring run, with the version and the ``rows`` that it has at hand."""
    if 0 < len(run.answered) + run.scored <= _MOST_MEASURED:
        _measure(context, run.version, run.package, rows if _keeps_input(run) else None)


def measure_production(context: Context, past: Past) -> None:
    """Measure before retraining, if the job scores and has a champion."""
    if context.job.score and past.package and past.state.champion:
        _measure(context, past.state.champion, past.package, None)


@stage("summarise")
def summarise(context: Context, run: ScoringRun, findings: list[Finding]) -> dict[str, Any]:
    model, unreadable = run.package.model, run.ledger.unreadable
    flagged = None if model.positive is None else run.scorer.tally.stats.answered(model.positive)
    counts = {"scored": run.scored, "flagged": flagged, "set_aside": unreadable}
    summary: dict[str, Any] = {
        "name": context.job.name,
        "run_id": context.run.id,
        "version": run.version,
        **counts,
        "positive": None if model.positive is None else model.classes[model.positive],
        "output": str(run.output),
        "set_aside_file": str(_set_aside_file(context)) if unreadable else None,
        **as_json(findings),
    }
    metrics: dict[str, float] = {key: count for key, count in counts.items() if count is not None}
    if flagged is not None and run.scored:
        metrics["flag_rate"] = flagged / run.scored
    tags: dict[str, Any] = {"outcome": "scored", "model_version": run.version}
    alerts = summary["alerts"]
    if run.scored or alerts:  # a run without new rows says nothing of an outage
        tags["alerts"] = [text[:_LONGEST_ALERT] for text in alerts[:_MOST_ALERTS]]
    context.run.log(metrics=metrics, tags=tags)
    context.run.log_json(SUMMARY, summary)
    return summary


def _keeps_input(run: ScoringRun) -> bool:
    """Tell whether the rows that a run reads can serve for measuring, as far as is known yet."""
    return run.reads_all and max(len(run.answered), len(run.ledger.met)) <= _MOST_MEASURED


def _list_set_aside(
    context: Context, run: ScoringRun, rows: list[dict[str, Any]], known: set[str]
) -> list[Finding]:
    """Write the rows that are set aside to their file. Only those not yet ``known`` are an alert."""
    path, count = _set_aside_file(context), run.ledger.unreadable
    if not rows:
        path.unlink(missing_ok=True)
        return []
    write_table(path, pd.DataFrame(rows))
    new = [row for row in rows if _mark(row) not in known]
    text = (
        f"Set aside {counted(count, 'row or file', 'rows or files')}, listed in {near(path)}. Each "
        f"is scored once it is corrected. {(new or rows)[0]['reason']}"
    )
    return [Finding("set_aside", text, "alert" if new else "warning", file=str(path), rows=count)]


def _set_aside_file(context: Context) -> Path:
    return context.workspace.report(context.job.name, "set_aside").with_suffix(".csv")


def _mark(row: dict[str, Any]) -> str:
    return row["id"] or row["place"]


@stage("measure production")
def _measure(
    context: Context, version: int, champion: Package, input_rows: Iterable[KeyedRows] | None
) -> None:
    job, store = context.job, context.store
    state = cache(lambda: read_model_state(store, job.name))

    def load(number: int) -> Package | None:
        if number == version:
            return champion
        return load_version(store, job.name, number) if number in state().versions else None

    try:
        unlearned = (last_record(store, job.name, SERVED) or {}).get("unlearned", {})
        served = measure_served(job, champion, load, unlearned, input_rows)
    except Exception as error:  # neither flow's own work depends on it
        _log.warning("Production's answers could not be scored. %s", explain(error)[0])
        return
    if served is not None:
        log_record(context.run, SERVED, served)
        overall = served["overall"]
        figures = {"score": overall["score"] and overall["score"]["value"]}
        figures |= {key: overall[key] for key in ("flag_rate", "cost", "labelled")}
        context.run.log(metrics={f"served_{k}": v for k, v in figures.items() if v is not None})
