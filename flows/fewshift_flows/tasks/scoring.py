"""The stage, of either flow, that scores production's answers on the labels that came since."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import counted, near
from fewshift.gate.outages import Outage, find_outages
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input
from fewshift.jobs.validation import check_contract
from fewshift.registry.runs import SERVED, SET_ASIDE, last_record, log_record
from fewshift.registry.state import CHAMPION, read_model_state, resolve
from fewshift.registry.versions import load_version
from fewshift.scoring.batch import KeyedRows, ScoringRun, SetAside, Spool, accept_part, score_part
from fewshift.scoring.outputs import Folder, open_output
from fewshift.scoring.served import measure_served
from fewshift.tables.write import write_table
from fewshift_flows.failures import explain
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import notify

# --- The stages of the scoring flow. Rows wait on disk between them.


# These keep the alerts within the 5,000 characters of a tag. summary.json has them whole.
_MOST_ALERTS, _LONGEST_ALERT = 5, 480

_log = logging.getLogger("fewshift")


@dataclass
class Checks:
    """What is wrong with the new rows. None of it keeps a readable row from its answer."""

    outages: tuple[Outage, ...] = ()
    alerts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Unwritten:
    """Answers in ``frames``, or in the files that Dask's workers have ``staged`` in the output."""

    frames: Spool[pd.DataFrame]
    staged: list[str] = field(default_factory=list)


def wants_dask(job: Job) -> bool:
    return job.dask is not None and isinstance(scoring_input(job), str)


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
    _log.info("Looking for new rows")
    run.begin()
    return Spool(run.new_rows(run.inputs))


@stage("validate")
def validate(run: ScoringRun, new: Spool[KeyedRows]) -> Spool[KeyedRows]:
    readable = Spool(run.readable(new))
    new.close()
    return readable


@stage("check the newest rows")
def check_newest(context: Context, run: ScoringRun) -> Checks:
    if (rows := run.progress.newest) is None:
        return Checks()
    try:
        checks = Checks(find_outages(run.package.contender, rows.frame, context.job.time))
    except InputError:  # the time column has a stray word, so the rows count as one batch
        checks = Checks(find_outages(run.package.contender, rows.frame))
    for outage in checks.outages:
        (checks.alerts if outage.matters else checks.warnings).append(outage.alert)
    if context.contract.exists():
        validation = check_contract(context.contract, rows, role="target")
        context.run.log_json("validation.json", validation.to_dict())
        checks.alerts += [
            f"The new rows break the contract, so training on them will fail. {violation.message}"
            for violation in validation.violations
        ]
    return checks


@stage("predict")
def predict(run: ScoringRun, readable: Spool[KeyedRows]) -> Unwritten:
    if readable:
        _log.info("Answering them with version %s", run.version)
    return Unwritten(Spool(run.answers(readable)))


@stage("predict on Dask", retry=True)
def predict_on_dask(run: ScoringRun) -> Unwritten:
    from fewshift_flows.dask import over_parts

    _log.info("Answering the new rows with version %s, on Dask", run.version)
    run.begin()
    staged: list[str] = []

    def frames() -> Iterator[pd.DataFrame]:
        for scored in over_parts(str(run.job.dask), score_part, run, scoring_input(run.job), []):
            accepted = accept_part(run, scored)
            staged.extend(filter(None, [accepted.staged]))
            yield from accepted.answers

    return Unwritten(Spool(frames() if run.inputs else ()), staged)


@stage("write", retry=True)
def write(context: Context, run: ScoringRun, answers: Unwritten) -> None:
    context.confirm_lock()
    if answers.frames:
        run.output.add(answers.frames, run.shape, run.name)
    elif isinstance(run.output, Folder):
        run.output.commit(answers.staged)


@stage("raise alerts")
def raise_alerts(context: Context, run: ScoringRun, checks: Checks) -> None:
    """List the rows set aside, and tell the webhook. Of such a row it hears only once."""
    job, rows = context.job, run.set_aside
    earlier = last_record(context.store, job.name, SET_ASIDE) or {"rows": []}
    known = {_mark(SetAside(**row)) for row in earlier["rows"]}
    path = set_aside_file(context)
    if rows:
        write_table(path, pd.DataFrame(rows))
        new = [row for row in rows if _mark(row) not in known]
        (checks.alerts if new else checks.warnings).append(
            f"Set aside {counted(run.unreadable, 'row or file', 'rows or files')}, listed in "
            f"{near(path)}. Each is scored once it is corrected. {(new or rows)[0].reason}"
        )
    else:
        path.unlink(missing_ok=True)
    if checks.alerts:
        outages = [asdict(outage) for outage in checks.outages]
        details = {"run_id": context.run.id, "version": run.version, "outages": outages}
        notify(job, "scoring_alert", " ".join(checks.alerts), details | {"alerts": checks.alerts})
    if set(map(_mark, rows)) != known:
        listed = {"rows": [row._asdict() for row in rows]}
        log_record(context.run, SET_ASIDE, listed)


def set_aside_file(context: Context) -> Path:
    return context.workspace.report(context.job.name, "set_aside").with_suffix(".csv")


def _mark(row: SetAside) -> str:
    return row.id or row.place


@stage("summarise")
def summarise(context: Context, run: ScoringRun, checks: Checks) -> dict[str, Any]:
    model, remarks = run.package.contender.model, run.progress.remarks
    flagged = None
    if model.positive is not None:
        flagged = int(remarks.answered.answered[model.positive]) if remarks else 0
    counts = {"scored": run.progress.scored, "flagged": flagged, "set_aside": run.unreadable}
    summary = {
        "name": context.job.name,
        "run_id": context.run.id,
        "version": run.version,
        **counts,
        "positive": None if model.positive is None else model.classes[model.positive],
        "output": str(run.output),
        "set_aside_file": str(set_aside_file(context)) if run.unreadable else None,
        "alerts": checks.alerts,
        "warnings": [*checks.warnings, *run.warnings([o.column for o in checks.outages])],
    }
    metrics: dict[str, float] = {key: count for key, count in counts.items() if count is not None}
    if flagged is not None and run.progress.scored:
        metrics["flag_rate"] = flagged / run.progress.scored
    tags: dict[str, Any] = {"outcome": "scored", "model_version": run.version}
    if run.progress.scored or checks.alerts:
        tags["alerts"] = [alert[:_LONGEST_ALERT] for alert in checks.alerts[:_MOST_ALERTS]]
    context.run.log(metrics=metrics, tags=tags)
    context.run.log_json("summary.json", summary)
    return summary


# --- The stage, of either flow, that scores production's answers on the labels that came since.


# Measuring holds every answer in memory. Beyond this many, it is left to the retraining flow.
_MOST_WHILE_SCORING = 100_000


def measure_production(context: Context, answers: int = 1) -> None:
    """Measure, if the job scores. A scoring run gives the ``answers`` that its output has."""
    if context.job.score and 0 < answers <= _MOST_WHILE_SCORING:
        _measure(context)


@stage("measure production")
def _measure(context: Context) -> None:
    job, store = context.job, context.store
    if CHAMPION not in read_model_state(store, job.name).aliases:
        return
    try:
        version = resolve(store, job.name, CHAMPION)
        served = measure_served(job, store, load_version(store, job.name, version))
    except Exception as error:  # neither flow's own work depends on it
        _log.warning("Production's answers could not be scored. %s", explain(error)[0])
        return
    if served is not None:
        log_record(context.run, SERVED, served)
        overall = served["overall"]
        figures = {"score": overall["score"] and overall["score"]["value"]}
        figures |= {key: overall[key] for key in ("flag_rate", "cost", "labelled")}
        context.run.log(metrics={f"served_{k}": v for k, v in figures.items() if v is not None})
