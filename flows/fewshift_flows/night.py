"""One run's data beside the versions that already exist, and whether it calls for a new one."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fewshift.columns import (
    Roles,
    counted,
    encode_labels,
    find_column,
    infer_schema,
    match_column,
    match_labels,
)
from fewshift.errors import FewshiftError, InputError
from fewshift.gate import Contender, Survey, changed_features
from fewshift.readers import Table, combine
from fewshift.registry import Standing, Store, load_version, with_later_arrivals
from fewshift.selection import Dataset, build_dataset
from fewshift.shift import ShiftDiagnosis
from fewshift_flows.intake import Tables, join_by_values
from fewshift_flows.job import Job

INPUTS, LABELS, SETTINGS = "fewshift.inputs", "fewshift.labels", "fewshift.settings"


@dataclass(frozen=True)
class Night:
    """``previous`` is the newest version that the gate ruled on; ``digests`` are a version's tags."""

    tables: Tables
    dataset: Dataset
    survey: Survey
    standing: Standing
    champion: Contender | None
    previous: Contender | None
    digests: dict[str, str]

    @property
    def same_inputs(self) -> bool:
        return self._same(INPUTS) and self._same(SETTINGS)

    @property
    def same_settings(self) -> bool:
        return self._same(SETTINGS)

    def _same(self, key: str) -> bool:
        last = self.standing.last_judged
        return last is not None and self.standing.versions[last].tags.get(key) == self.digests[key]


def encode_tables(tables: Tables, roles: Roles) -> tuple[Tables, Dataset]:
    source = tables.source
    codes = encode_labels(source.frame[match_column(source.frame, roles.label)]).codes[0]
    schema = infer_schema(source.frame, roles, codes, source.locate)
    if roles.id is None:
        tables = join_by_values(tables, roles, schema)
    pool, transfer_labels = _pool(tables, roles)
    dataset = build_dataset(
        tables.source.frame,
        None if tables.target is None else tables.target.frame,
        roles,
        pool=pool,
        transfer_labels=transfer_labels,
        schema=schema,
    )
    return tables, dataset


def load_incumbents(store: Store, standing: Standing) -> tuple[Contender | None, Contender | None]:
    """The champion, which must load, and the previous version, which only adds evidence."""
    number, last = standing.champion, standing.last_judged
    champion = None if number is None else load_version(store, standing.name, number).contender
    if last is None:
        return champion, champion
    try:
        previous = champion if last == number else None
        previous = previous or load_version(store, standing.name, last).contender
    except FewshiftError:
        return champion, champion
    return champion, with_later_arrivals(store, standing.name, last, previous)


def with_evidence(dataset: Dataset, survey: Survey, champion: Contender | None) -> Dataset:
    """Mark the source rows that the gate will ask about, so that they are cross-fitted."""
    try:
        return replace(dataset, recent=survey.evidence_rows(champion)[0]) if champion else dataset
    except InputError:  # the champion cannot read these rows, as its health check will say
        return dataset


def digests(
    job: Job, tables: Tables, dataset: Dataset, survey: Survey, contract: Path
) -> dict[str, str]:
    labelled = [
        (dataset.schema.fingerprints(table.frame) * (2 * rows.codes + 3).astype(np.uint64))[
            rows.codes >= 0
        ]
        for table, rows in zip(tables.sides, dataset.tables, strict=False)
    ]
    # Late labels count by what they gave the rows, however their file was saved.
    read = replace(tables, labels=None).by_role
    data = hashlib.sha256(repr(dataset.classes).encode())
    data.update(" ".join(f"{role}={table.digest}" for role, table in read.items()).encode())
    for side in survey.sides:
        data.update(side.codes.astype(np.int64).tobytes() + side.weights.round(4).tobytes())
    settings = job.settings_digest().encode() + contract.read_bytes()
    return {
        INPUTS: data.hexdigest()[:32],
        LABELS: hashlib.sha256(np.sort(np.concatenate(labelled)).tobytes()).hexdigest()[:32],
        SETTINGS: hashlib.sha256(settings).hexdigest()[:32],
    }


def forgotten_labels(survey: Survey, previous: Contender | None) -> list[str]:
    count = 0 if previous is None else survey.unlabelled_again(previous)
    note = (
        f"The last version had labels for {counted(count, 'target row')} that this run lacks. Keep "
        "every file of labels in one folder, and give that as --labels."
    )
    return [note] if count else []


def why_not_retrain(job: Job, night: Night, diagnosis: ShiftDiagnosis | None) -> str | None:
    """The reason to make no version, if there is one."""
    last = night.standing.last_judged
    if night.same_inputs:
        return (
            f"The data, contract and settings are those of version {last}. --force trains anyway."
        )
    if "change" in job.retrain_on or night.previous is None or not night.same_settings:
        return None
    try:
        found = {
            "labels": any(mask.any() for mask in night.survey.unused(night.previous)),
            "shift": bool(changed_features(night.survey, night.previous, diagnosis)),
        }
    except InputError:  # its columns have changed
        return None
    if any(found[cause] for cause in job.retrain_on):
        return None
    wanted = " or ".join({"labels": "new labels"}.get(cause, cause) for cause in job.retrain_on)
    return f"The job retrains only on {wanted}, and there is none since version {last}."


def tested_on_these_labels(standing: Standing, night: Night) -> int | None:
    """The version with which this champion last met the same labels and settings, if any."""
    looks = [
        d for d in standing.history if "look" in d.evidence and d.previous == standing.champion
    ]
    tags = standing.versions[looks[-1].version].tags if looks else {}
    same = all(tags.get(key) == night.digests[key] for key in (LABELS, SETTINGS))
    return looks[-1].version if same else None


def positive_class(job: Job, night: Night) -> object:
    """The job's, or else the champion's: the rarer class can change, and the question must not."""
    if job.positive is not None or night.champion is None:
        return job.positive
    stored, classes = night.champion.claims.positive, night.dataset.classes
    return stored if len(classes) == 2 and match_labels([stored], classes)[0] >= 0 else None


def _pool(tables: Tables, roles: Roles) -> tuple[pd.DataFrame | None, pd.Series | None]:
    """The pool's rows have no label; in the transfer table the label column names other classes."""
    parts: list[Table] = []
    if (pool := tables.pool) is not None:
        label = match_column(pool.frame, roles.label)
        parts.append(pool if label is None else replace(pool, frame=pool.frame.drop(columns=label)))
    if tables.transfer is None:
        return (parts[0].frame if parts else None), None
    find_column(tables.transfer.frame, str(roles.label), tables.transfer.origin)
    frame = combine([*parts, tables.transfer]).frame
    return frame, frame[match_column(frame, roles.label)]
