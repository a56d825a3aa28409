"""Starting a job: its file, its contract, and the label keys that its rows call for."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import Finding, quoted
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import job_text
from fewshift.jobs.label_bias import find_label_bias
from fewshift.jobs.late_labels import is_dated, join_labels
from fewshift.jobs.rows import Tables, admit
from fewshift.jobs.workspace import Workspace
from fewshift.tables.dates import has_dates, parse_times
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import find_column, match_column
from fewshift.tables.schema import Schema
from fewshift.tables.table import combine
from fewshift.training.dataset import build_dataset

# The share of the labelled rows that a column of the labels' dates must date.
_NEARLY_ALL = 0.95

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
    tables = admit(so_far, contract, ingest(so_far))
    tables.require_roles()
    schema, advice = tables.source_schema(), label_advice(job, tables)
    path.write_text(job_text(job, workspace.root), encoding="utf-8")
    return NewJob(path, contract, drafted, schema, advice, tables.notes)


def label_advice(job: Job, tables: Tables) -> Advice:
    """Return the label keys that a new job's rows call for."""
    rows, roles = combine(tables.sides), tables.roles
    if job.has_label_keys or not is_dated(job, rows):
        return {}
    if tables.labels is not None:  # one of whose own columns may be their dates
        extra = [name for name in tables.labels.frame if match_column(rows.frame, name) is None]
        (rows,), _ = join_labels([rows], tables.labels, job.roles, tables.joined_by, extra)
        roles = replace(roles, ignore=(*roles.ignore, *extra))
    frame = rows.frame
    times = parse_times(frame[match_column(frame, job.time)], rows.locate)
    labelled = encode_labels(frame[find_column(frame, job.label, rows.origin)]).codes[0] >= 0
    for name in frame.columns:
        if _dates_the_labels(frame, name, times, labelled):
            text = f"{quoted(name)} seems to say when each label became known."
            return {"label_time": (name, Finding("label_dates", text, "warning", (name,)))}
    bias = find_label_bias(job, [rows], build_dataset(frame, None, roles), time.time())
    if bias is None:
        return {}
    reason = replace(bias.finding, severity="warning", advice=None)
    return {"label_delay": (f"{bias.delay}d", reason)}


def _dates_the_labels(frame: pd.DataFrame, name: str, times: NDArray, labelled: NDArray) -> bool:
    filled = frame[name].notna().to_numpy()
    if labelled.all() or filled[~labelled].any() or filled[labelled].mean() < _NEARLY_ALL:
        return False
    with suppress(InputError):  # it holds something other than dates
        if has_dates(frame[name]):
            return bool(np.mean((parse_times(frame[name]) >= times)[filled]) >= _NEARLY_ALL)
    return False
