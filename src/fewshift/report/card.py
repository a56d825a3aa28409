"""A version's model card: one printable page for whoever signs for it."""

from collections.abc import Sequence
from pathlib import Path

from fewshift.findings import counted, listed
from fewshift.jobs.workspace import Workspace
from fewshift.registry.figures import load_with_figures
from fewshift.registry.runs import Run, time_text
from fewshift.registry.state import ModelState, Ruling, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import DERIVED_FROM, Package, RegisteredVersion
from fewshift.report import verdict
from fewshift.report.pages import page_location, write_page
from fewshift.report.text import Json, class_phrase, moment

# What fits on one sheet. The run's report has the rest.
_MOST_SEGMENTS, _MOST_CLASSES = 8, 10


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
    model, segments = package.model, figures.get("segments", [])
    shares = sorted(zip(model.importances, model.schema.names, strict=True), reverse=True)
    if len(segments) > _MOST_SEGMENTS:
        segments = verdict.weakest_first(segments)[:_MOST_SEGMENTS]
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
        task=_task(model.classes, figures),
        approval=_approval(state.name, number, [r for r in rulings if r.version == number]),
        used=[(column, share) for share, column in shares if column in model.needed],
        unused=list(_unused_columns(package, figures).items()),
        figures=figures,
        score=verdict.score_sentence(figures),
        evidence=verdict.evidence_sentence(figures),
        decision=verdict.decision_sentence(figures),
        segments=segments,
        limits=_limits(package, figures),
        rulings=rulings,
    )


def _facts(state: ModelState, number: int) -> dict[str, str]:
    stored = state.versions[number]
    made = moment(time_text(stored.creation_timestamp))
    facts = {"Made": f"{made} UTC", "MLflow run": state.run_of(number)}
    if DERIVED_FROM in stored.tags:
        facts["Probabilities of"] = f"version {stored.tags[DERIVED_FROM]}"
    return facts


def _task(classes: Sequence[object], figures: Json) -> str:
    label, positive = figures["label"], figures["positive"]
    text = f"Predicts {label}, one of {listed(classes, _MOST_CLASSES)}."
    if positive is None:
        return text
    return f"{text} The positive class is {class_phrase(label, positive)}."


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
    reasons |= dict.fromkeys(sorted(set(model.schema.names) - model.needed), "not read")
    broken = [name for name in figures.get("dropped", ()) if name in reasons]
    reasons |= dict.fromkeys(broken, "broken in the target") | dict(model.schema.set_aside)
    for role in ("id", "group", "time", "weight"):
        if (column := getattr(roles, role)) and column not in model.needed:
            reasons[column] = f"the {role}"
    return reasons


def _limits(package: Package, figures: Json) -> list[str]:
    score, broken, limits = figures["score"], package.version.training.broken, []
    if score.get("too_few"):
        limits.append("Its score rests on too few rows to be relied on.")
    if score.get("rests_on") == "source" and len(figures.get("data", ())) > 1:
        limits.append(
            "Its score is of source rows. Too few target rows had labels to test it there."
        )
    if not score.get("forecast"):
        limits.append("Its score is out of fold, and not a test on later rows.")
    if shortfall := (figures["decision"] or {}).get("shortfall"):
        limits.append(shortfall)
    if broken:
        limits.append(
            f"{counted(len(broken), 'column')} had broken in the target: {listed(broken)}."
        )
    if not figures.get("segments"):
        limits.append("No segment was scored, so it may serve some groups worse than others.")
    if package.roles.ignore:
        limits.append("An ignored column can still act through others that follow it.")
    limits.append(
        "It holds for rows like those above. Its importances are associations, not causes."
    )
    return limits
