"""Writing a version's model card from what the registry holds of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fewshift.findings import counted, listed
from fewshift.jobs.workspace import Workspace
from fewshift.model.model import Model
from fewshift.registry.held_out import log_card, read_figures
from fewshift.registry.history import Ruling
from fewshift.registry.package import Package
from fewshift.registry.runs import without_nan
from fewshift.registry.state import read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import DERIVED_FROM, load_version
from fewshift.report import brief
from fewshift.report.pages import METRIC_NAMES, write_page

# --- A version's model card: one printable page for whoever signs for it.


# What fits on one sheet. The run's report has the rest.
_MOST_COLUMNS, _MOST_IGNORED, _MOST_SEGMENTS, _MOST_RULINGS = 30, 15, 8, 3


def write_card_page(
    location: str | Path,
    name: str,
    version: int,
    package: Package,
    figures: Mapping[str, Any],
    rulings: Sequence[Ruling],
    facts: Mapping[str, str],
    purpose: str | None = None,
) -> str:
    """Write and return the page of a version's figures and its rulings, which are oldest first."""
    model, roles = package.contender.model, package.roles
    figures = with_claims(package, figures)
    shares = sorted(zip(model.importances, model.schema.names, strict=True), reverse=True)
    ignored = dict.fromkeys(set(model.schema.names) - model.needed, "not read")
    ignored = dict.fromkeys(roles.ignore, "ignored by the job") | dict(sorted(ignored.items()))
    ignored |= {
        name: "broken in the target" for name in figures.get("dropped", ()) if name in ignored
    }
    ignored |= dict(model.schema.set_aside)
    for role in ("id", "group", "time", "weight"):
        if (column := getattr(roles, role)) and column not in model.needed:
            ignored[column] = f"the {role}"
    segments = figures.get("segments", [])
    return write_page(
        location,
        "card.html",
        name=name,
        version=version,
        purpose=purpose,
        task=_task(package, figures),
        facts=facts,
        figures=figures,
        metric=METRIC_NAMES[figures["score"]["metric"]],
        metric_names=METRIC_NAMES,
        score=brief.score_sentence(figures),
        evidence=brief.evidence_sentence(figures),
        decision=brief.decision_sentence(figures),
        used=[(column, share) for share, column in shares if column in model.needed][
            :_MOST_COLUMNS
        ],
        used_count=len(model.needed),
        ignored=list(ignored.items())[:_MOST_IGNORED],
        ignored_count=len(ignored),
        segments=segments
        if len(segments) <= _MOST_SEGMENTS
        else brief.weakest(segments)[:_MOST_SEGMENTS],
        limits=_limits(package, figures),
        approval=_approval(name, version, rulings),
        rulings=rulings[-_MOST_RULINGS:],
    )


def with_claims(package: Package, figures: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in, from the version itself, the figures that its run does not have."""
    claims = package.contender.claims
    score = {"metric": claims.metric, **vars(claims.estimate), "chance": claims.chance}
    known = {"label": package.roles.label, "positive": claims.positive, "decision": None}
    return {**known, **figures, "score": figures.get("score") or without_nan(score)}


def _task(package: Package, figures: Mapping[str, Any]) -> str:
    text = f"Predicts {package.roles.label}, one of {listed(package.contender.model.classes, 10)}."
    if figures["positive"] is None:
        return text
    return (
        f"{text} The positive class is {brief.class_phrase(figures['label'], figures['positive'])}."
    )


def _approval(name: str, version: int, rulings: Sequence[Ruling]) -> str:
    signed = next((r for r in reversed(rulings) if r.action in ("promoted", "moved")), None)
    if signed is None:
        if rulings and rulings[-1].awaits:
            return f"Not approved yet. `fewshift promote {name} {version}` approves it."
        return "Not approved: it is held." if rulings else "Not approved."
    when = f"on {signed.time[:10]} at {signed.time[11:16]} UTC"
    if signed.action == "moved":
        return f"Made champion in MLflow, as noticed {when}. Nobody's name is on record."
    if signed.by == "gate":
        return f"Promoted automatically by the gate {when}. No person approved it."
    how = "Approved" if signed.evidence.get("approved") else "Promoted by hand"
    return f"{how} by {signed.by} {when}: {signed.reason}"


def _limits(package: Package, figures: Mapping[str, Any]) -> list[str]:
    score, data, broken = figures["score"], figures.get("data", []), package.contender.claims.broken
    limits = {
        "Its score rests on too few rows to be relied on.": score.get("too_few"),
        "Its score is of source rows. Too few target rows had labels to test it there.": (
            score.get("rests_on") == "source" and len(data) > 1
        ),
        "Its score is out of fold, and not a test on later rows.": not score.get("forecast"),
        (figures["decision"] or {}).get("shortfall"): True,
        f"{counted(len(broken), 'column')} had broken in the target: {listed(broken)}.": broken,
        "No segment was scored, so it may serve some groups worse than others.": (
            not figures.get("segments")
        ),
        "An ignored column can still act through others that follow it.": package.roles.ignore,
        "It holds for rows like those above. Its importances are associations, not causes.": True,
    }
    return [text for text, applies in limits.items() if text and applies]


# --- Writing a version's model card from what the registry holds of it.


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
    state = read_model_state(store, name)
    state.require(version)
    stored = state.versions[version]
    made = datetime.fromtimestamp(stored.creation_timestamp / 1000, UTC)
    facts = {"Made": f"{made:%Y-%m-%d %H:%M} UTC", "MLflow run": state.run_of(version)}
    if DERIVED_FROM in stored.tags:
        facts["Probabilities of"] = f"version {stored.tags[DERIVED_FROM]}"
    package = load_version(store, name, version)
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
