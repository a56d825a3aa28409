"""Which label keys a new job's data calls for."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewshift import gate
from fewshift.columns import Roles, encode_labels, find_column, match_column, parse_times
from fewshift.errors import InputError
from fewshift.intake._admission import admit
from fewshift.intake._fair_labels import has_label_keys
from fewshift.intake._late_labels import join_labels
from fewshift.intake._reading import ingest
from fewshift.intake._tables import Tables
from fewshift.intake._validation import training_roles
from fewshift.jobs.job import Job
from fewshift.readers import Table, combine
from fewshift.training import build_dataset
from fewshift.wording import quoted

# The share of the labelled rows that a column of the labels' dates must date.
_NEARLY_ALL = 0.95


def first_look(job: Job, contract: Path) -> tuple[Table, dict[str, tuple[str, str]]]:
    """Read a new job's rows as a run would, draft its contract, and return its source and advice."""
    job = job.model_copy(
        update=dict.fromkeys(("target", "pool", "transfer"))
    )  # which may come later
    tables = admit(job, contract, ingest(job))
    roles = training_roles(job, contract, tables.source)
    source, rows = replace(tables.source, notes=tables.notes), combine(tables.sides)
    for name in () if tables.labels is None else tables.labels.frame.columns:
        if match_column(rows.frame, name) is None:  # it may be the labels' dates, and is no feature
            rows = join_labels(Tables(rows, labels=tables.labels), roles, name).source
            roles = replace(roles, ignore=(*roles.ignore, name))
    return source, label_advice(job, rows, roles)


def label_advice(job: Job, source: Table, roles: Roles) -> dict[str, tuple[str, str]]:
    """Return the keys that a job lacks, each with a value and a sentence that says why."""
    frame = source.frame
    if has_label_keys(job) or not gate.has_dates(frame, job.time):
        return {}
    times = parse_times(frame[match_column(frame, job.time)], source.locate)
    labelled = encode_labels(frame[find_column(frame, job.label, source.origin)]).codes[0] >= 0
    for name in frame.columns:
        if _dates_the_labels(source, name, times, labelled):
            why = f"{quoted(name)} seems to say when each label became known."
            return {"label_time": (name, why)}
    dataset = build_dataset(frame, None, roles)
    found = gate.survey(
        [frame], dataset, roles, None, streamed=False, window_days=1, now=time.time()
    )
    if found.lopsided is None:
        return {}
    return {"label_delay": (f"{found.lopsided.delay}d", found.lopsided.finding)}


def _dates_the_labels(source: Table, name: str, times: NDArray, labelled: NDArray) -> bool:
    filled = source.frame[name].notna().to_numpy()
    if labelled.all() or filled[~labelled].any() or filled[labelled].mean() < _NEARLY_ALL:
        return False
    with suppress(InputError):  # it holds something other than dates
        if gate.has_dates(source.frame, name):
            return bool(np.mean((parse_times(source.frame[name]) >= times)[filled]) >= _NEARLY_ALL)
    return False
