"""Freeing the space of a model's old versions, runs and reports."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mlflow.entities import LoggedModel, RunInfo, ViewType
from mlflow.exceptions import MlflowException

from fewshift.findings import Finding, as_json, counted
from fewshift.gate.policy import end_of_probation, last_comparison, probation_fallback
from fewshift.jobs.workspace import Workspace
from fewshift.registry.life import archive_life
from fewshift.registry.locks import hold_lock
from fewshift.registry.ownership import own_from, owned_since
from fewshift.registry.promotion import deciding
from fewshift.registry.runs import (
    ARRIVALS,
    PARENT,
    SERVED,
    SET_ASIDE,
    files_at,
    last_run,
    milliseconds_now,
    runs_of_kind,
)
from fewshift.registry.state import (
    PAGE_SIZE,
    ModelState,
    decision_tags,
    packed_tags,
    read_model_state,
)
from fewshift.registry.store import (
    DATABASE,
    RefusedError,
    Store,
    hidden_scoring,
    local_path,
    needing,
    pages,
    require_own_files,
    scoring_experiment,
)

# Later runs and `status` read the newest run that has each of these tags.
_READ_LATER = (ARRIVALS, "health", "outcome", "watched_files.json", SERVED, SET_ASIDE)
_PROGRESS_EVERY = 100

T = TypeVar("T")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _OldRun:
    """A flow's run, with the child runs and logged models that go when it goes."""

    info: RunInfo
    children: Sequence[RunInfo]
    models: Sequence[LoggedModel]

    @property
    def locations(self) -> list[str]:
        return [self.info.artifact_uri, *(model.artifact_location for model in self.models)]


@dataclass(frozen=True)
class _Plan:
    """What pruning removes. ``kept`` has the reason for each version that stays."""

    state: ModelState
    kept: dict[int, str]
    runs: list[_OldRun]
    reports: list[Path]
    findings: list[Finding]

    @property
    def versions(self) -> list[int]:
        return [number for number in self.state.versions if number not in self.kept]

    @property
    def locations(self) -> list[str]:
        return [location for run in self.runs for location in run.locations]

    def to_dict(self) -> dict[str, Any]:
        """Describe the plan while its files exist. Their size is unknown if a server holds them."""
        folders = [local_path(location) for location in self.locations]
        files = [path for folder in folders if folder for path in folder.rglob("*")] + self.reports
        size = sum(path.stat().st_size for path in files if path.is_file())
        return {
            "name": self.state.name,
            "kept": [{"version": number, "reason": why} for number, why in self.kept.items()],
            "removed": self.versions,
            "runs": len(self.runs),
            "reports": len(self.reports),
            "files_left": [],
            "bytes": None if None in folders else size,
            **as_json(self.findings),
        }


def prune(
    store: Store,
    workspace: Workspace,
    name: str,
    keep: int,
    rollbacks: int,
    *,
    dry_run: bool,
    claim_files: bool = False,
) -> dict[str, Any]:
    """Remove what is older than the newest ``keep`` versions and not needed, and say what went.

    Only files that this database wrote are deleted. With ``claim_files``, all so far count as its
    own. A dry run writes nothing, and does not wait for a run that is going.
    """
    state = read_model_state(store, name)
    state.require()
    if dry_run:
        since = 0 if claim_files else owned_since(store, name)
        return _plan(store, workspace, state, keep, rollbacks, since).to_dict() | {"dry_run": True}
    with hold_lock(store, name, "run") as confirm, deciding(store, name) as session:
        own_from(store, name, 0 if claim_files else milliseconds_now())
        plan = _plan(store, workspace, session.state, keep, rollbacks, owned_since(store, name))
        plan = _permitted(store, plan)
        result = plan.to_dict()
        experiment = store.client.get_experiment(store.experiment_id(name))
        with needing("MANAGE", "experiment", name):
            locations = [experiment.artifact_location, *plan.locations]
            require_own_files(store, experiment.experiment_id, locations)
        if plan.versions or plan.runs:
            archive_life(store, session.state)
        confirm()
        # In this order, a kill leaves no version without its files.
        _remove_versions(store, plan)
        left = _remove_runs(store, plan)
        for report in plan.reports:
            report.unlink(missing_ok=True)
    if left:
        stayed = sum(not set(left).isdisjoint(run.locations) for run in plan.runs)
        result |= {"runs": len(plan.runs) - stayed, "bytes": None, "files_left": left}
    return result | {"dry_run": False}


def _plan(
    store: Store, workspace: Workspace, state: ModelState, keep: int, rollbacks: int, since: float
) -> _Plan:
    """Choose the versions that nothing needs, their runs, and runs older than the newest ``keep``.

    Runs from before ``since`` stay whole: `mlflow gc` would delete the files of a deleted run.
    """
    newest = list(state.versions)[::-1][:keep]
    # Another model's copy of a version shares its files.
    search = partial(store.client.search_model_versions, f"name != '{state.name}'", PAGE_SIZE)
    shared = {version.run_id: version.name for version in pages(search) if version.run_id}
    reasons = dict.fromkeys(newest, f"it is among the newest {keep}")
    for number, version in state.versions.items():
        if version.run_id in shared:
            reasons[number] = f"the model {shared[version.run_id]!r} uses its files"
    reasons |= _needed(state, rollbacks)
    kept = {number: reasons[number] for number in state.versions if number in reasons}

    spared = {state.run_of(number) for number in kept} | shared.keys()
    before = min((state.versions[number].creation_timestamp for number in newest), default=math.inf)
    runs = [
        run
        for name in (state.name, scoring_experiment(state.name))
        for run in _unread_runs(store, name, locked=name == state.name)
        if run.info.run_id not in spared and run.info.start_time < before
    ]
    own = [run for run in runs if run.info.start_time >= since]
    reports = _old_reports(store, workspace, state, kept)
    reports = [report for report in reports if 1000 * report.stat().st_mtime >= since]
    findings = list(filter(None, [hidden_scoring(store, state.name)]))
    if inherited := len(runs) - len(own):
        text = (
            f"The files of {counted(inherited, 'run')} stay: they are older than this database's "
            f"first use at {store.shown_uri}, so another copy of it may need them."
        )
        advice = "If no other MLflow database uses them, prune once with --claim-files."
        findings.append(Finding("inherited_files", text, "warning", advice=advice))
    return _Plan(state, kept, own, reports, findings)


def _permitted(store: Store, plan: _Plan) -> _Plan:
    """Leave the scoring runs alone if this user may not delete them. Their experiment is apart."""
    name, experiment = plan.state.name, store.experiment_id(plan.state.name)
    scoring = [run for run in plan.runs if run.info.experiment_id != experiment]
    try:
        if scoring and store.folder is None:
            with needing("MANAGE", "experiment", scoring_experiment(name)):
                store.client.restore_run(scoring[0].info.run_id)  # which is not deleted
    except RefusedError as refusal:
        left = Finding("scoring_kept", "The scoring runs stay.", "warning", advice=str(refusal))
        runs = [run for run in plan.runs if run.info.experiment_id == experiment]
        return replace(plan, runs=runs, findings=[*plan.findings, left])
    return plan


def _needed(state: ModelState, rollbacks: int) -> dict[int, str]:
    """Give the foremost reason for each version that is in use, or whose decision is still read."""
    history = state.history
    champion = history[-1].champion if history else None
    earlier = [number for number in state.earlier_champions if number != champion]
    tested = last_comparison(history, champion)
    # Without the ruling that ended a probation, it would begin again.
    passed = end_of_probation(history)
    needs = [
        *((number, f"it is the {alias}") for alias, number in reversed([*state.aliases.items()])),
        *((number, "a rollback would restore it") for number in earlier[-rollbacks:]),
        (champion, "it is the champion"),
        (state.waiting, "it waits for approval"),
        (probation_fallback(history), "probation may restore it"),
        (state.last_judged, "it remembers when rows arrived"),
        (tested.version if tested else None, "it records the gate's last test"),
        (history[-1].version if history else None, "it records the last decision"),
        (passed.version if passed else None, "it records that the champion passed its probation"),
        *(
            (number, f"it is in the stage {version.current_stage}")
            for number, version in state.versions.items()
            if version.current_stage in ("Staging", "Production")
        ),
        (max(state.versions), "it is the newest"),
    ]
    return {number: why for number, why in reversed(needs) if number is not None}


def _unread_runs(store: Store, name: str, *, locked: bool) -> list[_OldRun]:
    """List an experiment's runs, but for those that later ones read or that may still be going."""
    if (experiment := store.find_experiment(name)) is None:
        return []
    # On a server, the runs that were pruned before stay among the deleted ones until `mlflow gc`.
    view = ViewType.ACTIVE_ONLY if store.folder is None else ViewType.ALL
    runs = [
        run.info for kind in ("flow", "decide") for run in runs_of_kind(store, name, kind, view)
    ]
    children, models = defaultdict(list), defaultdict(list)
    for child in runs_of_kind(store, name, "recipe", view):
        children[child.data.tags[PARENT]].append(child.info)
    for model in pages(partial(store.client.search_logged_models, [experiment.experiment_id])):
        models[model.source_run_id].append(model)
    # Asked after the runs were listed, so that one which ends meanwhile counts as still going.
    read = {run.info.run_id for tag in (None, *_READ_LATER) if (run := last_run(store, name, tag))}
    return [
        _OldRun(info, children[info.run_id], models[info.run_id])
        for info in runs
        if info.run_id not in read and (locked or info.status != "RUNNING")
    ]


def _old_reports(
    store: Store, workspace: Workspace, state: ModelState, kept: dict[int, str]
) -> list[Path]:
    """Find the reports of removed versions, also of those pruned from another machine."""
    own = workspace.root / "mlruns"
    if store.folder != own and (own / DATABASE).exists() and not store.uri.startswith("http"):
        return []  # they are of the workspace's own store, which is not the opened one
    gone = (number for number in range(1, max(state.versions)) if number not in kept)
    titles = (f"{page}-{number}" for number in gone for page in ("version", "card"))
    reports = (workspace.report(state.name, title) for title in titles)
    return [report for report in reports if report.is_file()]


def _remove_versions(store: Store, plan: _Plan) -> None:
    """Move the versions' decisions to the oldest that stays, and delete them."""
    client, name = store.client, plan.state.name
    with needing("MANAGE", "registered model", name):
        decisions = decision_tags(plan.state.versions[number] for number in plan.versions)
        for key, text in packed_tags(decisions):
            client.set_model_version_tag(name, str(min(plan.kept)), key, text)
        for number in _with_progress(plan.versions, "versions"):
            client.delete_model_version(name, str(number))


def _remove_runs(store: Store, plan: _Plan) -> list[str]:
    """Return the locations whose files could not be deleted. Their runs stay, for a later try."""
    left = []
    with needing("MANAGE", "experiment", plan.state.name):
        for run in _with_progress(plan.runs, "runs"):
            if stuck := [place for place in run.locations if not _delete_files(store, place)]:
                left += stuck
            else:
                _delete_records(store, run)
    return left


def _delete_files(store: Store, location: str) -> bool:
    """Tell whether the files are gone, by looking: a store's answer to a deletion does not say."""
    files = files_at(store, location)
    # ADLS and DBFS cannot delete, and Azure Blob calls it an error when nothing was there.
    with suppress(MlflowException, NotImplementedError, OSError):
        files.delete_artifacts()
    if folder := local_path(location):
        with suppress(OSError):
            folder.parent.rmdir()
    return not files.list_artifacts()


def _delete_records(store: Store, run: _OldRun) -> None:
    """Delete the parent last, by which a later prune finds whatever a kill has left."""
    if store.folder is None:
        delete_model, delete_run = store.client.delete_logged_model, store.client.delete_run
    else:
        # What `mlflow gc` calls. That command would also purge what the user has deleted.
        tables = store.client._tracking_client.store
        delete_model, delete_run = tables._hard_delete_logged_model, tables._hard_delete_run
    for model in run.models:
        delete_model(model.model_id)
    for info in (*run.children, run.info):
        delete_run(info.run_id)


def _with_progress(items: Sequence[T], what: str) -> Iterator[T]:
    for done, item in enumerate(items, 1):
        yield item
        if done % _PROGRESS_EVERY == 0:
            _log.info("Removed %s of %s %s", done, len(items), what)
