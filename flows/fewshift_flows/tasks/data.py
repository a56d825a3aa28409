"""The stages that read, validate, encode and diagnose a job's tables."""

import logging
import time
from dataclasses import replace

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.formats import FORMATS, upgrade
from fewshift.jobs import ingest as ingestion
from fewshift.jobs.history import check_events, events_contract
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.rows import Screening, Tables, admit, check_tables, validated
from fewshift.registry.inputs import Past, RunInputs, load_past
from fewshift.registry.runs import last_run, read_json
from fewshift.tables.schema import Schema
from fewshift.training.shift import measure_shift
from fewshift_flows.dask import on_dask
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context

_SCREENING = "watched_files.json"

_log = logging.getLogger("fewshift")


@stage("recall the champion")
def recall(context: Context) -> Past:
    return load_past(context.store, context.job.name)


@stage("ingest", retry=True)
def ingest(context: Context) -> Ingested:
    _log.info("Reading the tables")
    if (address := context.job.dask) is None:
        return ingestion.ingest(context.job)
    with on_dask(address) as map_parts:
        return ingestion.ingest(context.job, map_parts)


@stage("validate")
def validate(context: Context, ingested: Ingested) -> Tables:
    job, run = context.job, context.run
    _log.info("Validating them against the contract")
    tables = _admit(context, ingested)
    for role, table in tables.by_role.items():
        run.log_lineage(role, table)
    for name, feed in tables.events.items():
        run.log_lineage(f"events.{name}", feed.seen)
    root = str(context.workspace.root)
    feeds = {name: replace(feed, workspace=root) for name, feed in tables.events.items()}
    tables, of_events = check_events(job, context.contract, replace(tables, events=feeds))
    results = check_tables(job, tables) | of_events
    run.log_json("validation.json", {role: found.to_dict() for role, found in results.items()})
    run.log_file(context.contract, "contract.json")
    for name in tables.events:
        run.log_file(events_contract(context.contract, name), f"contract.events/{name}.json")
    passed = all(found.passed for found in results.values())
    run.log(tags={"validation": "passed" if passed else "failed"})
    return validated(job, tables, results)


def _admit(context: Context, ingested: Ingested) -> Tables:
    """Start from the last run's verdicts on watched files, and leave this run's for the next."""
    store, job = context.store, context.job
    last = last_run(store, job.name, having=_SCREENING) if job.watch else None
    earlier = read_json(store, last.info.run_id, _SCREENING) if last else {}
    screening = Screening(upgrade("screening", earlier).get("files", {}))
    try:
        return admit(job, context.contract, ingested, screening)
    finally:
        if files := screening.verdicts():
            context.run.log_json(_SCREENING, {"format": FORMATS["screening"], "files": files})
            context.run.log(tags={_SCREENING: len(files)})


@stage("encode")
def encode(context: Context, tables: Tables, past: Past, schema: Schema | None) -> RunInputs:
    return RunInputs.of(context.job, tables, past, time.time(), schema)


@stage("diagnose")
def diagnose(context: Context, inputs: RunInputs) -> ShiftDiagnosis | None:
    if inputs.dataset.target is not None:
        _log.info("Measuring the shift and ranking the features")
    diagnosis = measure_shift(inputs.dataset, context.job.seed, context.job.trust)
    if (shown := inputs.shown(diagnosis)) is not None:
        findings = shown.to_dict()
        findings["features"].sort(key=lambda feature: -feature["score"])
        context.run.log_json("feature_ranking.json", findings)
        counts = {f"features_{state}": shown.mask(state).sum() for state in ("moved", "broken")}
        context.run.log(metrics={"shift": shown.overall, **counts})
    return diagnosis
