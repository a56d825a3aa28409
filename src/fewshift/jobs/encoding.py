"""From a job's tables to what training and the gate read, for the flow and the backtest alike."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.events.checks import FEED_CODES
from fewshift.findings import Finding, counted
from fewshift.gate.data import GateData, gate_data
from fewshift.gate.version import Version
from fewshift.jobs.history import training_schema
from fewshift.jobs.job import Job
from fewshift.jobs.label_bias import find_label_bias
from fewshift.jobs.rows import Tables
from fewshift.tables.inference import with_label_notes
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import find_column, match_column
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table, combine
from fewshift.training.dataset import Dataset, build_dataset
from fewshift.training.plan import Settings

# The tags under which a version keeps its digests.
INPUTS, LABELS, SETTINGS = "fewshift.inputs", "fewshift.labels", "fewshift.settings"
# The feeds are checked on one part in so many of the newest table, and on at least so many rows.
_NEWEST_PART, _FEWEST_NEWEST = 20, 50


@dataclass(frozen=True)
class EncodedJob:
    """A job's tables, encoded once. ``notes`` are all that there is to say of them."""

    tables: Tables
    dataset: Dataset
    gate_data: GateData
    settings: Settings
    notes: tuple[Finding, ...]


def encode_job(
    job: Job,
    tables: Tables,
    *,
    previous: Version | None,
    champion: Version | None,
    now: float,
    schema: Schema | None = None,
) -> EncodedJob:
    """Encode the tables, and find the rows on which the gate will compare the models.

    ``previous`` is the newest version that the gate ruled on, which remembers when rows arrived.
    ``schema`` is the `training_schema`, if the caller has it.
    """
    dataset = encode_tables(job, tables, schema)
    data = gate_data(
        tables.sides,
        dataset,
        tables.roles,
        previous,
        streamed=job.watch is not None,
        window_days=job.promotion.evidence_window,
        now=now,
        bias=find_label_bias(job, tables.sides, dataset, now),
        segments=job.segments,
        leak=tables.leak,
    )
    if job.recent_rows is not None and previous is None:
        dataset = replace(dataset, recent=mask_of(job.recent_rows, len(dataset.source)))
    else:
        dataset = replace(dataset, recent=data.rows_to_cross_fit(champion))
    notes = list(tables.notes)
    if previous is not None and not tables.held_back and (lost := data.lost_labels(previous)):
        text = f"The last version had labels for {counted(lost, 'target row')} that this run lacks."
        advice = "Keep every file of labels in one folder, and give that as --labels."
        notes.append(Finding("lost_labels", text, rows=lost, advice=advice))
    settings = job.settings(_positive(job, dataset, champion))
    return EncodedJob(tables, dataset, data, settings, (*notes, *dataset.notes))


def encode_tables(job: Job, tables: Tables, schema: Schema | None = None) -> Dataset:
    """Encode the tables by the kinds of the source's columns."""
    schema = schema or training_schema(job, tables)
    source = tables.source.frame
    codes = encode_labels(source[match_column(source, job.label)]).codes[0]
    pool, transfer_labels = _pool(job, tables)
    dataset = build_dataset(
        source,
        None if tables.target is None else tables.target.frame,
        tables.roles,
        pool=pool,
        transfer_labels=transfer_labels,
        trust=job.trust,
        schema=with_label_notes(schema, source, tables.roles, codes),
    )
    if not schema.derived:
        return dataset
    # A feed that was stale once, among the older rows, needs nobody today.
    times = np.nan_to_num(np.asarray(dataset.tables[-1].times), nan=-np.inf)
    newest = np.argsort(times, kind="stable")[-max(len(times) // _NEWEST_PART, _FEWEST_NEWEST) :]
    frame = tables.sides[len(dataset.tables) - 1].frame.iloc[newest]
    notes = (note for note in dataset.notes if note.code not in FEED_CODES)
    return replace(dataset, notes=(*notes, *dataset.schema.encode(frame).counts.findings))


def digests(job: Job, encoded: EncodedJob) -> dict[str, str]:
    """Digest a run's data, its labelled rows, and its settings with the contract.

    By these a later run knows what is the same. Stored versions hold them, so they cannot change.
    """
    tables, contract = encoded.gate_data.tables, encoded.tables.contract
    labelled = [
        (table.value_fingerprints * (2 * table.codes + 3).astype(np.uint64))[table.codes >= 0]
        for table in tables
    ]
    # Late labels count by what they gave the rows, however their file was saved.
    read = replace(encoded.tables, labels=None).by_role
    read |= {f"events.{name}": feed.seen for name, feed in encoded.tables.events.items()}
    inputs = hashlib.sha256(repr(encoded.dataset.classes).encode())
    inputs.update(" ".join(f"{role}={table.digest}" for role, table in read.items()).encode())
    for table in tables:
        inputs.update(table.codes.astype(np.int64).tobytes() + table.weights.round(4).tobytes())
    settings = job.settings_digest().encode() + (contract.content if contract else b"")
    for feed in encoded.tables.events.values():  # what its contract has settled
        settings += repr(feed.roles).encode()
    return {
        INPUTS: inputs.hexdigest()[:32],
        LABELS: hashlib.sha256(np.sort(np.concatenate(labelled)).tobytes()).hexdigest()[:32],
        SETTINGS: hashlib.sha256(settings).hexdigest()[:32],
    }


def ranges_of(mask: NDArray) -> str:
    """Write the marked rows as the key `recent_rows` has them, with the first row as 1.

    >>> ranges_of(np.array([True, True, False, True]))
    '1-2, 4'
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return ", ".join(
        f"{start + 1}-{stop}" if stop > start + 1 else f"{stop}" for start, stop in edges
    )


def mask_of(ranges: str, rows: int) -> NDArray:
    """Mark the rows that the ranges name.

    >>> mask_of("1-2, 4", 5).tolist()
    [True, True, False, True, False]
    """
    mask = np.zeros(rows, bool)
    for span in filter(None, ranges.split(",")):
        first, last = int(span.partition("-")[0]), int(span.rpartition("-")[2])
        if not 1 <= first <= last <= rows:
            raise InputError(
                f"recent_rows names {span.strip()}, and the source has rows 1-{rows}. Restore the "
                "data that the job was run on, or leave the key out."
            )
        mask[first - 1 : last] = True
    return mask


def _positive(job: Job, dataset: Dataset, champion: Version | None) -> object:
    """Return the job's positive class, or else the champion's.

    The rarer class can change from run to run, and the question must not.
    """
    if job.positive is not None or champion is None:
        return job.positive
    stored, classes = champion.training.positive, dataset.classes
    return stored if len(classes) == 2 and match_labels([stored], classes)[0] >= 0 else None


def _pool(job: Job, tables: Tables) -> tuple[pd.DataFrame | None, pd.Series | None]:
    """Stack the pool, without labels, on the transfer table, whose labels name other classes."""
    parts: list[Table] = []
    if (pool := tables.pool) is not None:
        label = match_column(pool.frame, job.label)
        parts.append(pool if label is None else replace(pool, frame=pool.frame.drop(columns=label)))
    if tables.transfer is None:
        return (parts[0].frame if parts else None), None
    find_column(tables.transfer.frame, job.label, tables.transfer.origin)
    frame = combine([*parts, tables.transfer]).frame
    return frame, frame[match_column(frame, job.label)]
