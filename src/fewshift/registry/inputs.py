"""A run beside the registry: what earlier runs left, and what this one finds and decides."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fewshift.drift.diagnosis import ShiftDiagnosis, with_labels
from fewshift.errors import FewshiftError
from fewshift.events.feed import Feed
from fewshift.findings import Finding
from fewshift.gate.health import Health
from fewshift.gate.incumbent import Incumbent
from fewshift.gate.policy import GateState, Verdict, last_comparison, looks_spent
from fewshift.gate.version import Version
from fewshift.jobs.encoding import INPUTS, LABELS, SETTINGS, EncodedJob, digests, encode_job
from fewshift.jobs.history import history_gain
from fewshift.jobs.job import Job
from fewshift.jobs.rows import Tables
from fewshift.registry.promotion import deciding
from fewshift.registry.runs import last_findings, with_later_arrivals
from fewshift.registry.state import ModelState, Ruling, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import Package, load_version
from fewshift.tables.schema import Schema


@dataclass(frozen=True)
class Past:
    """The champion's package, the newest version that the gate ruled on, and the last findings."""

    state: ModelState
    package: Package | None = None
    previous: Version | None = None
    last_findings: tuple[Finding, ...] = ()

    @property
    def champion(self) -> Version | None:
        return None if self.package is None else self.package.version

    def with_events(self, feeds: Mapping[str, Feed]) -> "Past":
        """Have the versions read a run's events, wherever theirs were when they were trained."""
        package, previous = self.package and self.package.with_events(feeds), self.previous
        if previous is not None:
            is_champion = self.package is not None and previous.model is self.package.model
            model = package.model if package and is_champion else previous.model.with_events(feeds)
            previous = replace(previous, model=model)
        return replace(self, package=package, previous=previous)


@dataclass(frozen=True)
class GateResult:
    """The gate's verdict on a new version, the ruling that records it, and the state after that."""

    verdict: Verdict
    ruling: Ruling
    state: ModelState

    @property
    def promoted(self) -> bool:
        return self.ruling.action == "promoted"


@dataclass(frozen=True, kw_only=True)
class RunInputs(Past, EncodedJob):
    """All that a run knows before it trains. ``digests`` are its version's tags.

    The other fields are set by the check of the models in use. After a ``rollback`` the champion is
    the restored one. ``incumbent_score`` is the summary's ``incumbent``.
    """

    digests: dict[str, str]
    health: Health | None = None
    rollback: Ruling | None = None
    incumbent: Incumbent | None = None
    incumbent_score: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, job: Job, tables: Tables, past: Past, now: float, schema: Schema | None = None
    ) -> "RunInputs":
        past = past.with_events(tables.events)
        versions = {"previous": past.previous, "champion": past.champion}
        encoded = encode_job(job, tables, **versions, now=now, schema=schema)
        return cls(**vars(past), **vars(encoded), digests=digests(job, encoded))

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
        rows, weights = self.dataset.target.representative, self.dataset.target.selection
        codes = self.dataset.target.codes[rows]
        return with_labels(diagnosis, codes, None if weights is None else weights[rows])

    def noting(self, *findings: Finding) -> "RunInputs":
        """Add findings that stand whatever the gate decides."""
        return replace(self, notes=(*self.notes, *findings))

    @cached_property
    def history_gain(self) -> dict[str, Any] | None:
        """What history adds over the flat table, if the job has events."""
        return history_gain(self.dataset)


def load_past(store: Store, name: str) -> Past:
    """Load the champion, which must succeed, and the previous version, which only adds evidence."""
    state = read_model_state(store, name)
    if state.moved_outside:
        with deciding(store, name) as session:  # which records the move
            state = session.state
    package = None if state.champion is None else load_version(store, name, state.champion)
    previous = None if package is None else package.version
    if (last := state.last_judged) is not None:
        with suppress(FewshiftError):
            stored = (
                package if package and last == state.champion else load_version(store, name, last)
            )
            previous = with_later_arrivals(store, name, last, stored.version)
    return Past(state, package, previous, last_findings(store, name))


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
