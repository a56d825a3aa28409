"""Freeing the space of a model's old versions, runs and reports."""

from pathlib import Path
from typing import Any

from fewshift.jobs.workspace import Workspace
from fewshift.registry.life import archive_life
from fewshift.registry.locks import hold_lock
from fewshift.registry.promotion import deciding
from fewshift.registry.pruning import Removal, check_removal, plan_removal, remove
from fewshift.registry.state import ModelState, read_model_state
from fewshift.registry.store import Store


def prune(
    store: Store, workspace: Workspace, name: str, keep: int, rollbacks: int, *, dry_run: bool
) -> dict[str, Any]:
    """Remove what is older than the newest ``keep`` versions and not needed, and return the plan.

    A dry run writes nothing, and does not wait for a run that is going.
    """
    state = read_model_state(store, name)
    state.require()
    if dry_run:
        removal = plan_removal(store, state, keep, rollbacks)
        return _plan(name, removal, _old_reports(store, workspace, state, removal)) | {
            "dry_run": True
        }
    with (
        hold_lock(store, name, "run") as confirm,
        deciding(store, name) as session,
    ):
        state = session.state
        removal = plan_removal(store, state, keep, rollbacks)
        reports = _old_reports(store, workspace, state, removal)
        plan = _plan(name, removal, reports)
        check_removal(store, name, removal)
        if removal.versions or removal.runs:
            archive_life(store, name)
        confirm()
        left = remove(store, state, removal)
        for report in reports:
            report.unlink(missing_ok=True)
    if left:
        stayed = sum(not set(left).isdisjoint(run.locations) for run in removal.runs)
        plan |= {"runs": plan["runs"] - stayed, "bytes": None, "files_left": left}
    return plan | {"dry_run": False}


def _old_reports(
    store: Store, workspace: Workspace, state: ModelState, removal: Removal
) -> list[Path]:
    """Find the reports of removed versions, also of those pruned from another machine."""
    own = workspace.root / "mlruns"
    if store.folder != own and (own / "mlflow.db").exists() and not store.uri.startswith("http"):
        return []  # they are of the workspace's own store, which is not the opened one
    gone = (number for number in range(1, max(state.versions)) if number not in removal.kept)
    titles = (f"{page}-{number}" for number in gone for page in ("version", "card"))
    reports = (workspace.report(state.name, title) for title in titles)
    return [report for report in reports if report.is_file()]


def _plan(name: str, removal: Removal, reports: list[Path]) -> dict[str, Any]:
    size = removal.size()
    return {
        "name": name,
        "kept": [{"version": number, "reason": why} for number, why in removal.kept.items()],
        "removed": list(removal.versions),
        "runs": len(removal.runs),
        "reports": len(reports),
        "files_left": [],
        "bytes": None if size is None else size + sum(path.stat().st_size for path in reports),
    }
