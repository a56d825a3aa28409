"""The stage of each flow that works out its rows' history from the job's events."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace

import pandas as pd

from fewshift.events.arrival import recount
from fewshift.events.schema import HistorySchema
from fewshift.findings import Finding
from fewshift.formats import FORMATS, upgrade
from fewshift.jobs.history import training_schema
from fewshift.jobs.rows import Tables
from fewshift.registry.inputs import Past
from fewshift.registry.runs import last_record, log_record
from fewshift.scoring.rows import KeyedRows
from fewshift.scoring.run import ScoringRun
from fewshift.tables.schema import Schema
from fewshift_flows.dask import on_dask
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context

_COUNTS = "event_counts.json"
# The history of more new rows than this is worked out batch by batch, as they are answered.
_MOST_PREPARED = 200_000

_log = logging.getLogger("fewshift")


def choose_history(context: Context, tables: Tables, past: Past) -> Schema | None:
    """Return the schema to train with, if the job has events. Its notes have any alert on them."""
    return _for_training(context, tables, past) if context.job.events else None


def history(
    context: Context, run: ScoringRun, admitted: Iterable[KeyedRows] | None
) -> list[Finding]:
    """Read the events that a scoring run's rows need, and say if some came late.

    On Dask there are no ``admitted`` rows here, so this comes after they are answered.
    """
    schema = run.scorer.predictor.model.schema
    if not isinstance(schema, HistorySchema) or run.newest is None:
        return []
    return _for_scoring(context, schema, run.newest.frame, admitted or ())


@stage("history", retry=True)
def _for_training(context: Context, tables: Tables, past: Past) -> Schema:
    job = context.job
    _log.info("Summarising each row's earlier events")
    others = [version.model for version in (past.champion, past.previous) if version]
    with on_dask(job.dask) if job.dask else nullcontext(None) as map_parts:
        schema = training_schema(job, tables, others, map_parts)
    if not isinstance(schema, HistorySchema):
        return schema
    return replace(schema, notes=(*schema.notes, *_late(context, schema, tables.sides[-1].frame)))


@stage("history", retry=True)
def _for_scoring(
    context: Context, schema: HistorySchema, newest: pd.DataFrame, admitted: Iterable[KeyedRows]
) -> list[Finding]:
    _log.info("Summarising each row's earlier events")
    if sum(len(rows.keys) for rows in admitted) <= _MOST_PREPARED:
        schema.prepare([rows.table for rows in admitted])
    return _late(context, schema, newest)


def _late(context: Context, schema: HistorySchema, newest: pd.DataFrame) -> list[Finding]:
    """Count again what the last run of either flow counted, and leave counts for the next."""
    job = context.job
    last = last_record(context.store, job.name, _COUNTS)
    earlier = upgrade("event_counts", last["counts"])["tables"] if last else {}
    lags = {name: entry.lag for name, entry in job.events.items()}
    findings, counts = recount(schema, newest, earlier, lags)
    document = {"format": FORMATS["event_counts"], "tables": counts}
    log_record(context.run, _COUNTS, {"counts": document})
    return findings
