"""A version's model card: one printable page for whoever signs for it."""

from collections.abc import Sequence
from pathlib import Path

from fewshift.jobs.workspace import Workspace
from fewshift.registry.figures import load_with_figures
from fewshift.registry.runs import Run, time_text
from fewshift.registry.state import ModelState, Ruling, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import DERIVED_FROM, Package, RegisteredVersion
from fewshift.report.pages import page_location, write_page
from fewshift.report.text import Json, moment


def write_card(
    store: Store,
    workspace: Workspace,
    name: str,
    version: int,
    *,
    out: str | None = None,
    keep: bool = False,
) -> str:
    """Write a stored version's card as of now, and return its place.

    With ``keep``, the version's run gets it too.
    """
    location = page_location(out or workspace.report(name, f"card-{version}"))
    state = read_model_state(store, name)
    state.require(version)
    page = write_card_page(location, state, load_with_figures(store, state, version))
    if keep:
        Run.of(store, state.run_of(version)).log_text("card.html", page)
    return location


def write_card_page(location: str | Path, state: ModelState, version: RegisteredVersion) -> str:
    """Write the card of a version that is at hand, and return it."""
    number, package, figures = version.number, version.package, version.figures
    model = package.model
    shares = sorted(zip(model.importances, model.schema.names, strict=True), reverse=True)
    # A rollback is recorded on the version that it restores.
    rulings = [
        ruling
        for ruling in state.history
        if ruling.version == number or (ruling.changes_champion and ruling.previous == number)
    ]
    return write_page(
        location,
        "card.html",
        name=state.name,
        version=number,
        facts=_facts(state, number),
        purpose=state.description,
        package=package,
        approval=_approval(state.name, number, [r for r in rulings if r.version == number]),
        used=[(column, share) for share, column in shares if column in model.needed],
        unused=list(_unused_columns(package, figures).items()),
        figures=figures,
        rulings=rulings,
    )


def _facts(state: ModelState, number: int) -> dict[str, str]:
    stored = state.versions[number]
    made = moment(time_text(stored.creation_timestamp))
    facts = {"Made": f"{made} UTC", "MLflow run": state.run_of(number)}
    if DERIVED_FROM in stored.tags:
        facts["Probabilities of"] = f"version {stored.tags[DERIVED_FROM]}"
    return facts


def _approval(name: str, number: int, rulings: Sequence[Ruling]) -> str:
    signed = next((r for r in reversed(rulings) if r.action in ("promoted", "moved")), None)
    if signed is None:
        if rulings and rulings[-1].awaits:
            return f"Not approved yet. `fewshift promote {name} {number}` approves it."
        return "Not approved: it is held." if rulings else "Not approved."
    when = f"on {signed.time[:10]} at {signed.time[11:16]} UTC"
    if signed.action == "moved":
        return f"Made champion in MLflow, as noticed {when}. Nobody's name is on record."
    if signed.by == "gate":
        return f"Promoted automatically by the gate {when}. No person approved it."
    how = "Approved" if signed.evidence.get("approved") else "Promoted by hand"
    return f"{how} by {signed.by} {when}: {signed.reason}"


def _unused_columns(package: Package, figures: Json) -> dict[str, str]:
    """Say of each column that the model does not read why, by the most telling reason."""
    model, roles = package.model, package.roles
    reasons = dict.fromkeys(roles.ignore, "ignored by the job")
    reasons |= dict.fromkeys(
        sorted(set(model.schema.names) - model.needed - set(model.schema.derived)), "not read"
    )
    broken = [name for name in figures.get("dropped", ()) if name in reasons]
    reasons |= dict.fromkeys(broken, "broken in the target") | dict(model.schema.set_aside)
    reasons |= {key: "the key of its events" for key in roles.keys if key not in model.needed}
    for role in ("id", "group", "time", "weight"):
        if (column := getattr(roles, role)) and column not in model.needed:
            reasons[column] = f"the {role}"
    return reasons
