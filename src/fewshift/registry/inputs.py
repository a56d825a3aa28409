"""Whether a run's data calls for a new version."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from numpy.typing import NDArray

from fewshift.drift.diagnosis import with_labels
from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import FewshiftError, InputError
from fewshift.findings import counted
from fewshift.gate.evidence import Survey
from fewshift.gate.evidence import survey as evidence_survey
from fewshift.gate.health import changed_features
from fewshift.gate.memory import Contender
from fewshift.jobs.delivery import Tables
from fewshift.jobs.drafting import source_schema, training_roles
from fewshift.jobs.job import Job, mask_of
from fewshift.registry.promotion import deciding
from fewshift.registry.runs import last_run, read_json, with_later_arrivals
from fewshift.registry.state import ModelState, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import load_version
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.table import Table, combine
from fewshift.training.dataset import Dataset, build_dataset

# --- Digests by which a later run knows that its data, labels or settings are the same.


INPUTS, LABELS, SETTINGS = "fewshift.inputs", "fewshift.labels", "fewshift.settings"


def digests(
    job: Job, tables: Tables, dataset: Dataset, survey: Survey, contract: Path
) -> dict[str, str]:
    """Digest a run's data, its labelled rows, and its settings with the contract."""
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


# --- What a job's earlier runs left in the registry for this one.


SUMMARY = "summary.json"


@dataclass(frozen=True)
class Past:
    """The champion, the newest version that the gate ruled on, and the last run's notes."""

    state: ModelState
    champion: Contender | None = None
    previous: Contender | None = None
    notes: frozenset[str] = frozenset()


def load_past(store: Store, name: str) -> Past:
    """Load the champion, which must succeed, and the previous version, which only adds evidence."""
    state = read_model_state(store, name)
    if state.moved_outside:
        with deciding(store, name) as session:  # which records the move
            state = session.state

    def load(version: int) -> Contender:
        return load_version(store, name, version).contender

    champion = previous = None if state.champion is None else load(state.champion)
    if (last := state.last_judged) is not None:
        with suppress(FewshiftError):
            stored = champion if champion and last == state.champion else load(last)
            previous = with_later_arrivals(store, name, last, stored)
    return Past(state, champion, previous, _last_notes(store, name))


def _last_notes(store: Store, name: str) -> frozenset[str]:
    if (run := last_run(store, name, having="outcome")) is not None:
        with suppress(MlflowException, OSError):  # its files were deleted, so all is said again
            return frozenset(read_json(store, run.info.run_id, SUMMARY)["notes"])
    return frozenset()


# --- A run's data beside the versions that already exist.


@dataclass(frozen=True)
class RunInputs:
    """What a run learns from and is judged against.

    ``previous`` is the newest version that the gate ruled on, and ``digests`` are a version's tags.
    ``notes`` are all that is to be said of the inputs; ``said`` are the last run's notes.
    """

    tables: Tables
    dataset: Dataset
    survey: Survey
    state: ModelState
    champion: Contender | None
    previous: Contender | None
    digests: dict[str, str]
    notes: tuple[str, ...] = ()
    said: frozenset[str] = frozenset()

    @property
    def same_inputs(self) -> bool:
        return self._same(INPUTS) and self._same(SETTINGS)

    @property
    def same_settings(self) -> bool:
        return self._same(SETTINGS)

    def shown(self, diagnosis: ShiftDiagnosis | None) -> ShiftDiagnosis | None:
        """Count the target's labels into a diagnosis. People see this one, and training must not."""
        if diagnosis is None or self.dataset.target is None:
            return None
        rows, weights = self.dataset.target.representative, self.dataset.weights
        codes = self.dataset.target.codes[rows]
        return with_labels(diagnosis, codes, None if weights is None else weights[rows])

    def _same(self, key: str) -> bool:
        last = self.state.last_judged
        return last is not None and self.state.versions[last].tags.get(key) == self.digests[key]


def run_inputs(job: Job, contract: Path, tables: Tables, past: Past, now: float) -> RunInputs:
    """Encode the tables, and find the rows on which the gate will compare the models."""
    roles = training_roles(job, contract, tables.source)
    encoded = encode_tables(tables, roles, job.trust)
    survey = survey_tables(job, tables, encoded, roles, past.previous, now)
    if job.recent_rows is not None and past.previous is None:
        recent: NDArray | None = mask_of(job.recent_rows, len(encoded.source))
    else:
        recent = survey.rows_to_cross_fit(past.champion)
    dataset = replace(encoded, recent=recent)
    forgotten = [] if tables.held_back else _forgotten_labels(survey, past.previous)
    return RunInputs(
        tables,
        dataset,
        survey,
        past.state,
        past.champion,
        past.previous,
        digests(job, tables, dataset, survey, contract),
        (*tables.notes, *forgotten, *dataset.notes),
        past.notes,
    )


def survey_tables(
    job: Job, tables: Tables, dataset: Dataset, roles: Roles, previous: Contender | None, now: float
) -> Survey:
    """Look at encoded tables as the job's gate does."""
    return evidence_survey(
        [table.frame for table in tables.sides],
        dataset,
        roles,
        previous,
        streamed=job.watch is not None,
        window_days=job.promotion.evidence_window,
        now=now,
        labels_are_fair=job.label_time is not None or job.label_delay == 0,
        segments=job.segments,
    )


def encode_tables(tables: Tables, roles: Roles, trust: Sequence[str] = ()) -> Dataset:
    """Encode tables whose late labels are joined."""
    pool, transfer_labels = _pool(tables, roles)
    return build_dataset(
        tables.source.frame,
        None if tables.target is None else tables.target.frame,
        roles,
        pool=pool,
        transfer_labels=transfer_labels,
        trust=trust,
        schema=source_schema(tables.source, roles),
    )


def positive_class(job: Job, inputs: RunInputs) -> object:
    """Return the job's positive class, or else the champion's.

    The rarer class can change from run to run, and the question must not.
    """
    if job.positive is not None or inputs.champion is None:
        return job.positive
    stored, classes = inputs.champion.claims.positive, inputs.dataset.classes
    return stored if len(classes) == 2 and match_labels([stored], classes)[0] >= 0 else None


def _forgotten_labels(survey: Survey, previous: Contender | None) -> list[str]:
    count = 0 if previous is None else survey.unlabelled_again(previous)
    note = (
        f"The last version had labels for {counted(count, 'target row')} that this run lacks. Keep "
        "every file of labels in one folder, and give that as --labels."
    )
    return [note] if count else []


def _pool(tables: Tables, roles: Roles) -> tuple[pd.DataFrame | None, pd.Series | None]:
    """Stack the pool, without labels, on the transfer table, whose labels name other classes."""
    parts: list[Table] = []
    if (pool := tables.pool) is not None:
        label = match_column(pool.frame, roles.label)
        parts.append(pool if label is None else replace(pool, frame=pool.frame.drop(columns=label)))
    if tables.transfer is None:
        return (parts[0].frame if parts else None), None
    find_column(tables.transfer.frame, str(roles.label), tables.transfer.origin)
    frame = combine([*parts, tables.transfer]).frame
    return frame, frame[match_column(frame, roles.label)]


# --- Whether a run's data calls for a new version.


def why_not_retrain(job: Job, inputs: RunInputs, diagnosis: ShiftDiagnosis | None) -> str | None:
    """Return the reason to make no version, if there is one."""
    last = inputs.state.last_judged
    if inputs.same_inputs:
        return (
            f"The data, contract and settings are those of version {last}. --force trains anyway."
        )
    if "change" in job.retrain_on or inputs.previous is None or not inputs.same_settings:
        return None
    try:
        found = {
            "labels": any(mask.any() for mask in inputs.survey.unused(inputs.previous)),
            "shift": bool(changed_features(inputs.survey, inputs.previous, diagnosis)),
        }
    except InputError:  # its columns have changed
        return None
    if any(found[cause] for cause in job.retrain_on):
        return None
    wanted = " or ".join({"labels": "new labels"}.get(cause, cause) for cause in job.retrain_on)
    return f"The job retrains only on {wanted}, and there is none since version {last}."
