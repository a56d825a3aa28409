"""A run beside the registry: what earlier runs left, and what this one finds and decides."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.drift.diagnosis import ShiftDiagnosis, with_labels
from fewshift.errors import FewshiftError, InputError
from fewshift.findings import Finding, counted
from fewshift.gate.data import GateData
from fewshift.gate.evidence import survey as evidence_survey
from fewshift.gate.health import (
    Health,
    changed_features,
    degraded_alert,
    unexpected_answers,
)
from fewshift.gate.incumbent import Incumbent
from fewshift.gate.policy import GateState, Verdict, last_comparison, looks_spent
from fewshift.gate.version import Version
from fewshift.jobs.drafting import training_roles
from fewshift.jobs.job import Job, mask_of
from fewshift.jobs.rows import Tables, source_schema
from fewshift.registry.promotion import deciding
from fewshift.registry.runs import last_findings, with_later_arrivals
from fewshift.registry.state import ModelState, Ruling, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import load_version
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.table import Table, combine
from fewshift.training.dataset import Dataset, build_dataset

# The code of the alert whose text is the verdict's reason.
VERDICT = "verdict"


@dataclass(frozen=True)
class Past:
    """The champion, the newest version that the gate ruled on, and the last run's findings."""

    state: ModelState
    champion: Version | None = None
    previous: Version | None = None
    last_findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class RunInputs:
    """What a run learns from and is judged against. ``digests`` are its version's tags."""

    tables: Tables
    dataset: Dataset
    gate_data: GateData
    state: ModelState
    champion: Version | None
    previous: Version | None
    digests: dict[str, str]
    notes: tuple[Any, ...] = ()
    last_findings: tuple[Finding, ...] = ()

    @property
    def same_inputs(self) -> bool:
        """Whether the data, the contract and the settings are those of the previous version."""
        return _has_digests(self.state, self.state.last_judged, self.digests, (INPUTS, SETTINGS))

    @property
    def same_settings(self) -> bool:
        return _has_digests(self.state, self.state.last_judged, self.digests, (SETTINGS,))

    def shown(self, diagnosis: ShiftDiagnosis | None) -> ShiftDiagnosis | None:
        """Count the target's labels into a diagnosis. People see this one, and training must not."""
        if diagnosis is None or self.dataset.target is None:
            return None
        rows, weights = self.dataset.target.representative, self.dataset.weights
        codes = self.dataset.target.codes[rows]
        return with_labels(diagnosis, codes, None if weights is None else weights[rows])


@dataclass(frozen=True)
class GateResult:
    """The gate's ruling on a new version, the model's state after it, and its alert if it has one."""

    ruling: Ruling
    state: ModelState
    alert: Finding | None = None

    @classmethod
    def of(cls, verdict: Verdict, ruling: Ruling, state: ModelState) -> "GateResult":
        if (cause := verdict.alert) is None:
            return cls(ruling, state)
        alert = Finding(VERDICT, ruling.reason, "alert", cause.columns, version=ruling.version)
        return cls(ruling, state, alert)

    @property
    def promoted(self) -> bool:
        return self.ruling.action == "promoted"


@dataclass(frozen=True)
class ModelChecks:
    """What a run finds out about the models in use, before it trains one.

    ``inputs`` have the champion that was checked, which is the restored one after a ``rollback``.
    ``incumbent_score`` is the summary's ``incumbent``. ``noticed`` are the findings that stand
    whatever the gate decides.
    """

    inputs: RunInputs
    health: Health | None = None
    rollback: Ruling | None = None
    incumbent: Incumbent | None = None
    incumbent_score: dict[str, Any] | None = None
    noticed: tuple[Finding, ...] = ()

    def noticing(self, finding: Finding) -> "ModelChecks":
        return replace(self, noticed=(*self.noticed, finding))

    def degraded(self, result: GateResult | None) -> bool:
        """Say whether the champion is degraded. One that has just been replaced is no danger."""
        stays = result is None or result.ruling.champion == self.inputs.state.champion
        return stays and self.health is not None and self.health.degraded

    def findings(self, result: GateResult | None) -> list[Finding]:
        """Return all that the checks and the gate have to tell. Without a version, give None."""
        found, score = list(self.noticed), self.incumbent_score
        number, champion = self.inputs.state.champion, self.inputs.champion
        if result and result.alert:
            found.append(result.alert)
        if champion is None or number is None or self.health is None:
            return found
        promoted = result is not None and result.promoted
        if score and score["ahead"] and not promoted:
            text = (
                f"The incumbent is clearly ahead of the champion: {score['metric']} "
                f"{score['score']:.3f} against {score['champion_score']:.3f}, on "
                f"{score['rows']:,} labelled target rows."
            )
            found.append(Finding("incumbent_ahead", text, "alert", version=number))
        if self.degraded(result):
            message = self.health.message
            if result and result.ruling.evidence.get("failed_check") == "newest_labels":
                message += " This score rests on those doubtful labels."
            columns = (column for problem in self.health.problems for column in problem.columns)
            found.append(degraded_alert(number, message, list(dict.fromkeys(columns))))
        if not promoted:
            found += (
                replace(unusual, text=f"Version {number}: {unusual.text}", version=number)
                for unusual in unexpected_answers(self.inputs.gate_data, champion)
            )
        # An outage harms a new champion as much as the one that it replaces.
        return found + [outage.finding for outage in self.health.outages]

    def lasting_outages(self, result: GateResult | None) -> list[Finding]:
        """Return the alerts of the outages that still harm whichever version is champion now."""
        # A new champion has learned the new units and categories, but lost values are lost to it too.
        learned = ("units", "new_categories") if result and result.promoted else ()
        outages = self.health.outages if self.health else ()
        return [o.finding for o in outages if o.matters and o.kind not in learned]


def load_past(store: Store, name: str) -> Past:
    """Load the champion, which must succeed, and the previous version, which only adds evidence."""
    state = read_model_state(store, name)
    if state.moved_outside:
        with deciding(store, name) as session:  # which records the move
            state = session.state

    def load(version: int) -> Version:
        return load_version(store, name, version).version

    champion = previous = None if state.champion is None else load(state.champion)
    if (last := state.last_judged) is not None:
        with suppress(FewshiftError):
            stored = champion if champion and last == state.champion else load(last)
            previous = with_later_arrivals(store, name, last, stored)
    return Past(state, champion, previous, last_findings(store, name))


def gate_state(
    state: ModelState, version: int, digests: dict[str, str], *, force: bool
) -> GateState:
    """Read the pin, the looks spent, and whether these labels and settings were tested before."""
    champion, tested = state.champion, None
    last = last_comparison(state.history, champion)
    # A version that passed on these labels, and only waits, is no reason to hold its successor.
    if last and not force and "awaiting_approval" not in last.evidence:
        is_same = _has_digests(state, last.version, digests, (LABELS, SETTINGS))
        tested = last.version if is_same else None
    looks = looks_spent(state.history, None) if champion is None else state.looks(champion)
    return GateState(state.name, version, looks, champion if state.pinned else None, tested)


def gate_metrics(ruling: Ruling) -> dict[str, float]:
    """Return the scores that a decision compared on the same rows, under their MLflow keys."""
    figures = ruling.evidence
    if "champion" not in figures and "incumbent" not in figures:
        return {}
    keys = {"rows": "gate_rows", "chance": "gate_chance"}
    for model in ("challenger", "champion", "incumbent"):
        keys[model] = f"gate_{model}_score"
        keys |= {f"{model}_{kind}": f"gate_{model}_{kind}" for kind in ("brier", "cost")}
    return {key: figures[name] for name, key in keys.items() if figures.get(name) is not None}


def _has_digests(
    state: ModelState, version: int | None, digests: dict[str, str], keys: Sequence[str]
) -> bool:
    """Say whether a version is still there, and has the same digests under some keys."""
    if version is None or version not in state.versions:
        return False
    return all(state.versions[version].tags.get(key) == digests[key] for key in keys)


# TEMP: all below goes to jobs and registry
INPUTS, LABELS, SETTINGS = "fewshift.inputs", "fewshift.labels", "fewshift.settings"
SUMMARY = "summary.json"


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
        past.last_findings,
    )


def digests(
    job: Job, tables: Tables, dataset: Dataset, survey: GateData, contract: Path
) -> dict[str, str]:
    """Digest a run's data, its labelled rows, and its settings with the contract."""
    labelled = [
        (table.value_fingerprints * (2 * rows.codes + 3).astype(np.uint64))[rows.codes >= 0]
        for table, rows in zip(survey.tables, dataset.tables, strict=False)
    ]
    # Late labels count by what they gave the rows, however their file was saved.
    read = replace(tables, labels=None).by_role
    data = hashlib.sha256(repr(dataset.classes).encode())
    data.update(" ".join(f"{role}={table.digest}" for role, table in read.items()).encode())
    for side in survey.tables:
        data.update(side.codes.astype(np.int64).tobytes() + side.weights.round(4).tobytes())
    settings = job.settings_digest().encode() + contract.read_bytes()
    return {
        INPUTS: data.hexdigest()[:32],
        LABELS: hashlib.sha256(np.sort(np.concatenate(labelled)).tobytes()).hexdigest()[:32],
        SETTINGS: hashlib.sha256(settings).hexdigest()[:32],
    }


def survey_tables(
    job: Job, tables: Tables, dataset: Dataset, roles: Roles, previous: Version | None, now: float
) -> GateData:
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
    stored, classes = inputs.champion.training.positive, inputs.dataset.classes
    return stored if len(classes) == 2 and match_labels([stored], classes)[0] >= 0 else None


def _forgotten_labels(survey: GateData, previous: Version | None) -> list[str]:
    count = 0 if previous is None else survey.lost_labels(previous)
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
            "labels": any(mask.any() for mask in inputs.gate_data.unused(inputs.previous)),
            "shift": bool(changed_features(inputs.gate_data, inputs.previous, diagnosis)),
        }
    except InputError:  # its columns have changed
        return None
    if any(found[cause] for cause in job.retrain_on):
        return None
    wanted = " or ".join({"labels": "new labels"}.get(cause, cause) for cause in job.retrain_on)
    return f"The job retrains only on {wanted}, and there is none since version {last}."
