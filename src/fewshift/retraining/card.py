"""Writing a version's model card from what the registry holds of it."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from fewshift import registry
from fewshift.jobs.workspace import Workspace
from fewshift.model import Model
from fewshift.registry import Store
from fewshift.registry.derived import DERIVED_FROM
from fewshift.registry.held_out import log_card, read_figures
from fewshift.report.card import write_card_page


def write_card(
    store: Store,
    workspace: Workspace,
    name: str,
    version: int,
    *,
    out: str | None = None,
    keep: bool = False,
    model: Model | None = None,
) -> str | Path:
    """Write the card as of now, and return its place. With ``keep``, the version's run gets it too.

    A caller that holds the version's ``model`` saves working out its importances again.
    """
    state = registry.read_model_state(store, name)
    state.require(version)
    stored = state.versions[version]
    made = datetime.fromtimestamp(stored.creation_timestamp / 1000, UTC)
    facts = {"Made": f"{made:%Y-%m-%d %H:%M} UTC", "MLflow run": state.run_of(version)}
    if DERIVED_FROM in stored.tags:
        facts["Probabilities of"] = f"version {stored.tags[DERIVED_FROM]}"
    package = registry.load_version(store, name, version)
    if model is not None:
        package = replace(package, contender=replace(package.contender, model=model))
    page = write_card_page(
        path := out or workspace.report(name, f"card-{version}"),
        name,
        version,
        package,
        read_figures(store, state.run_of(version)),
        # A rollback is recorded on the version that it restores.
        [
            r
            for r in state.history
            if r.version == version or (r.changes_champion and r.previous == version)
        ],
        facts,
        store.client.get_registered_model(name).description,
    )
    if keep:
        log_card(store, state.run_of(version), page)
    return path
