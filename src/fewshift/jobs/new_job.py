"""Starting a job: its file, its contract, and the label keys that its rows call for."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import Finding, quoted
from fewshift.jobs.history import checked_events, training_schema
from fewshift.jobs.ingest import Ingested, ingest
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import job_text
from fewshift.jobs.label_bias import find_label_bias
from fewshift.jobs.late_labels import is_dated, join_labels
from fewshift.jobs.rows import Tables, admit, join_tables
from fewshift.jobs.workspace import Workspace
from fewshift.tables.dates import DAY, has_dates, parse_times
from fewshift.tables.files import guessed_encoding
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import find_column, match_column
from fewshift.tables.schema import Schema
from fewshift.tables.table import combine
from fewshift.training.dataset import build_dataset

# The share of the labelled rows that a column of the labels' dates must date.
_NEARLY_ALL = 0.95
# A label that is dated by its day may seem this much older than its row.
_DAY_AND_ZONE = 1.5 * DAY

# For each key that a job lacks, a value and the reason.
Advice = dict[str, tuple[str, Finding]]


@dataclass(frozen=True)
class NewJob:
    """What `init` wrote and found. A contract that was there already is kept, not ``drafted``."""

    path: Path
    contract: Path
    drafted: bool
    schema: Schema
    advice: Advice
    notes: tuple[Finding, ...]


def initialise(job: Job, workspace: Workspace) -> NewJob:
    """Read a job's rows as a run would, draft its contract, and write its file."""
    path, contract = workspace.root / f"{job.name}.yaml", job.contract_path(workspace)
    if path.exists():
        raise InputError(f"{path} exists already. Edit it, or choose another --name.")
    drafted = not contract.exists()
    # These tables may come later.
    so_far = job.model_copy(update=dict.fromkeys(("target", "pool", "transfer")))
    ingested = ingest(so_far)
    found, notes = _found_keys(so_far, ingested)
    job, so_far = job.model_copy(update=found), so_far.model_copy(update=found)
    tables = admit(so_far, contract, ingested)
    # Before the events' contracts are drafted, which a wrong key must not leave behind.
    notes += [note for note in training_schema(job, tables).notes if note.severity != "note"]
    checked_events(job, contract, tables)
    advice = label_advice(job, tables)
    path.write_text(job_text(job, workspace.root), encoding="utf-8")
    return NewJob(path, contract, drafted, tables.source_schema(), advice, (*tables.notes, *notes))


def _found_keys(job: Job, ingested: Ingested) -> tuple[dict[str, Any], list[Finding]]:
    """Return the keys that a job's tables settle, and notes on the guesses among them."""
    found, notes = dict[str, Any](), []
    read = [ingested.source, *ingested.watch, *ingested.labels]
    read += [feed.seen for feed in ingested.events.values()]
    if encoding := guessed_encoding([note for table in read if table for note in table.notes]):
        found["read"] = replace(job.read, encoding=encoding)
    with suppress(InputError):  # admitting the rows explains what is wrong with them
        if name := _label_dates(job, join_tables(job, ingested, None, split=False)):
            found["label_time"] = name
            text = f"{quoted(name)} seems to date the labels, so it is the job's `label_time`."
            notes.append(Finding("label_dates", text, columns=(name,)))
    for name, entry in job.events.items():
        text = (
            f"The events {quoted(name)} are joined by {quoted(entry.key)}, and known from "
            f"{quoted(entry.time)} on. If they reach their table later, give them a `lag`."
        )
        notes.append(Finding("events_drafted", text, file=name))
    return found, notes


def label_advice(job: Job, tables: Tables) -> Advice:
    """Return the label keys that a new job's rows call for."""
    rows = combine(tables.sides)
    if job.has_label_keys or not is_dated(job, rows):
        return {}
    bias = find_label_bias(job, [rows], build_dataset(rows.frame, None, tables.roles), time.time())
    if bias is None:
        return {}
    reason = replace(bias.finding, severity="warning", advice=None)
    return {"label_delay": (f"{bias.delay}d", reason)}


def _label_dates(job: Job, tables: Tables) -> str | None:
    """Find the column that says when each label became known, unless the job has label keys."""
    rows, extra = combine(tables.sides), []
    if job.has_label_keys or not is_dated(job, rows):
        return None
    if tables.labels is not None:  # one of whose own columns may be their dates
        extra = [name for name in tables.labels.frame if match_column(rows.frame, name) is None]
        (rows,), _ = join_labels([rows], tables.labels, job.roles, tables.joined_by, extra)
    frame = rows.frame
    times = parse_times(frame[match_column(frame, job.time)], rows.locate)
    labelled = encode_labels(frame[find_column(frame, job.label, rows.origin)]).codes[0] >= 0
    # Where every row has a label, any later date looks like its own, unless it came with the label.
    names = extra if labelled.all() else frame.columns
    return next((str(n) for n in names if _dates_the_labels(frame, n, times, labelled)), None)


def _dates_the_labels(frame: pd.DataFrame, name: str, times: NDArray, labelled: NDArray) -> bool:
    filled = frame[name].notna().to_numpy()
    if not labelled.any() or filled[~labelled].any() or filled[labelled].mean() < _NEARLY_ALL:
        return False
    with suppress(InputError):  # it holds something other than dates
        if has_dates(frame[name]):
            return bool(
                np.mean((parse_times(frame[name]) > times - _DAY_AND_ZONE)[filled]) >= _NEARLY_ALL
            )
    return False
