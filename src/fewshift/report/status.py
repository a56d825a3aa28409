"""`fewshift status`: a model's versions, its decisions, and the alerts that stand."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from mlflow.entities import Run as StoredRun

from fewshift.errors import FewshiftError, InputError
from fewshift.findings import Finding, counted, figure, texts, without_nan
from fewshift.gate.policy import probation_fallback
from fewshift.gate.rules import DOUBTED
from fewshift.jobs.workspace import Workspace, checked_name
from fewshift.registry.figures import load_with_figures
from fewshift.registry.runs import (
    SERVED,
    comparison_link,
    findings_of,
    last_record,
    last_run,
    time_text,
)
from fewshift.registry.state import CHALLENGER, CHAMPION, ModelState, model_names, read_model_state
from fewshift.registry.store import Store, has_store, hidden_scoring, open_store, scoring_experiment
from fewshift.registry.versions import DERIVED_FROM
from fewshift.report.alerts import standing_alerts
from fewshift.report.served import served_sentences, served_tables
from fewshift.report.text import Block, Json, Line, TextTable, amount, finding_line, findings_in
from fewshift.report.verdict import model_grounds, score_text

_MOST_SHOWN = 10  # versions, periods and decisions; --json has all
# So many later rows would show an outage again, so one that they do not show has ended.
_ROWS_THAT_CLEAR = 100


def status(
    workspace: Workspace, name: str | None = None, compare: Sequence[int] | None = None
) -> dict[str, Any]:
    """Describe a model, or without a name all the ``models`` of the workspace."""
    if name is not None:
        checked_name(name)
        return status_of(open_store(workspace.root), name, compare)
    if compare:
        raise InputError("--compare needs a model's NAME.")
    if not has_store(workspace.root):
        return {"models": []}
    store = open_store(workspace.root)
    return {"models": [status_of(store, name) for name in model_names(store)]}


def status_of(store: Store, name: str, compare: Sequence[int] | None = None) -> dict[str, Any]:
    """Describe a model, and load its champion to see that it can be.

    The link compares the versions ``compare``, or else champion and challenger, or the newest two.
    """
    state, run = read_model_state(store, name), last_run(store, name)
    if run is None:
        state.require()
    champion, challenger = (state.aliases.get(alias) for alias in (CHAMPION, CHALLENGER))
    rivals = [champion, challenger] if champion and challenger else [*state.versions][-2:]
    pair = compare or rivals
    fallback = None if state.moved_outside else probation_fallback(state.history)
    checked = last_run(store, name, having="health")
    health = json.loads(checked.data.tags["health"]) if checked else None
    health = health if health and health["version"] == champion else None
    scoring = last_run(store, scoring_experiment(name))
    served = scoring and _served(store, name)
    figures, unloadable = _champion_figures(store, state)
    trained, scored = _found_by_runs(store, name)
    failures = [*unloadable, *_removal(state)] or _failures(run, scoring)
    found = failures, trained, scored, findings_in(served or {})
    alerts = standing_alerts(found, (champion, state.waiting))
    if served and any(alert.code == DOUBTED for alert in alerts):
        served["notes"] = [*served["notes"], "These figures count labels that are in doubt."]
    hidden = None if scoring else hidden_scoring(store, name)
    return {
        "name": name,
        "champion": champion,
        "challenger": challenger,
        "awaiting_approval": state.waiting is not None,
        "waiting": state.waiting,
        "champion_figures": figures,
        "compare": comparison_link(store, state, pair) if len(pair) == 2 else None,
        "pinned": state.pinned,
        "probation": champion and fallback and {"falls_back_to": fallback},
        "degraded": bool(health and health["degraded"] and trained),
        "health": health,
        "alerts": texts(alerts),
        "findings": [finding.to_dict() for finding in filter(None, [*alerts, hidden])],
        "last_scoring": scoring and _last_scoring(scoring),
        "served": served,
        "last_run": run and _ended(run, run.data.tags.get("outcome", "failed")),
        "versions": [_version(state, number) for number in state.versions],
        "history": [ruling.to_dict() for ruling in state.history],
    }


def status_text(found: Json) -> Iterator[Block]:
    """Yield the text of what `status` returned."""
    return _overview_text(found["models"]) if "models" in found else _model_text(found)


def action_of(decision: Json) -> str:
    """Name what an entry of a model's history did."""
    if decision["evidence"].get("approved"):
        return "approved"
    if decision["evidence"].get("awaiting_approval"):
        return "left for approval"
    action = decision["action"]
    return "moved in MLflow" if action == "moved" else action.replace("_", " ")


def _champion_figures(store: Store, state: ModelState) -> tuple[Json | None, list[Finding]]:
    """Return the champion's figures when it was trained, or an alert if it does not load."""
    if (champion := state.aliases.get(CHAMPION)) is None:
        return None, []
    try:
        figures = load_with_figures(store, state, champion).figures
    except FewshiftError as error:
        alert = Finding(
            "champion_unloadable",
            f"The champion cannot answer. {str(error).rstrip('.')}.",
            "alert",
            version=champion,
            advice=f"`fewshift rollback {state.name}` or `fewshift promote {state.name} VERSION` "
            "replaces it.",
        )
        return None, [alert]
    keys = ("label", "positive", "score", "flagging", "decision", "undone", "history")
    return {key: figures.get(key) for key in keys}, []


def _removal(state: ModelState) -> Iterator[Finding]:
    had = state.history[-1].champion if state.history else None
    if had is not None and CHAMPION not in state.aliases:
        advice = f"Name one with `fewshift promote {state.name} VERSION`."
        text = "The champion was removed, so no row can be answered."
        yield Finding("champion_removed", text, "alert", version=had, advice=advice)


def _found_by_runs(store: Store, name: str) -> tuple[list[Finding], list[Finding]]:
    """Return the alerts of the last retraining run, and of the last scoring run that had rows."""
    training = last_run(store, name, having="reason")
    scoring = last_run(store, scoring_experiment(name), having="alerts")
    trained, scored = (list(findings_of(store, run)) for run in (training, scoring))
    if (
        training
        and scoring
        and scoring.info.start_time > training.info.start_time
        and scoring.data.metrics.get("scored", 0) >= _ROWS_THAT_CLEAR
    ):
        failing = {column for found in scored for column in found.columns if found.is_outage}
        trained = [f for f in trained if not (f.is_outage and failing.isdisjoint(f.columns))]
    return [found for found in trained if found.severity == "alert"], scored


def _failures(training: StoredRun | None, scoring: StoredRun | None) -> list[Finding]:
    """Alert if either flow's last run failed, and once if both did for the same cause."""
    causes = {}
    for run, code, what in (
        (scoring, "scoring_failed", "The last scoring run failed, so new rows have no answer."),
        (training, "run_failed", "The last run failed, so no model was checked or trained."),
    ):
        if run and run.info.status != "FINISHED":
            cause = run.data.tags.get("error", "").partition("\n")[0]
            what = "The last run failed, as did the last scoring run." if cause in causes else what
            advice = "Mend that, and run it again."
            causes[cause] = Finding(code, f"{what} {cause}", "alert", advice=advice)
    return list(causes.values())


def _ended(run: StoredRun, outcome: str) -> dict[str, Any]:
    return {"run_id": run.info.run_id, "time": time_text(run.info.start_time), "outcome": outcome}


def _last_scoring(run: StoredRun) -> dict[str, Any]:
    counts = {key: int(run.data.metrics.get(key, 0)) for key in ("scored", "set_aside")}
    return _ended(run, "scored" if run.info.status == "FINISHED" else "failed") | counts


def _served(store: Store, name: str) -> dict[str, Any] | None:
    record = last_record(store, name, SERVED)
    return record and {k: v for k, v in record.items() if k not in ("format", "unlearned")}


def _version(state: ModelState, number: int) -> dict[str, Any]:
    version = state.versions[number]
    return {
        "version": number,
        "time": time_text(version.creation_timestamp),
        "run_id": version.run_id,
        "aliases": sorted(alias for alias, named in state.aliases.items() if named == number),
        "metric": version.tags.get("metric"),
        "score": without_nan(float(version.tags.get("score", "nan"))),
        "chance": without_nan(float(version.tags.get("score_by_chance", "nan"))),
        "forecast": "forecast" in version.tags,
        "rests_on": version.tags.get("scored_on"),
        "derived_from": int(version.tags.get(DERIVED_FROM, 0)) or None,
    }


def _overview_text(models: Sequence[Json]) -> Iterator[Block]:
    if not models:
        yield "No models yet. Try `fewshift demo`, or `fewshift train --help`."
        return
    rows = []
    for model in models:
        waiting = model["waiting"] and f"{model['waiting']} (waits for approval)"
        challenger = waiting or model["challenger"] or "-"
        last = "{outcome}, {time}".format(**model["last_run"]) if model["last_run"] else "-"
        rows.append([model["name"], _champion(model), challenger, len(model["versions"]), last])
    yield TextTable(["model", "champion", "challenger", "versions", "last run"], rows)
    for model in models:
        alerts = findings_in(model, "alert")
        yield from (Line(f"ALERT, {model['name']}: {alert}", "alert") for alert in alerts)


def _model_text(model: Json) -> Iterator[Block]:
    name = model["name"]
    yield Line(f"{name}: champion {_champion(model)}")
    yield from map(finding_line, findings_in(model))
    if waiting := model["waiting"]:
        yield Line(
            f"Version {waiting} waits for approval. `fewshift report {name}/{waiting}` writes its "
            f"card, and `fewshift promote {name} {waiting}` approves it.",
            "warning",
        )
    if figures := model["champion_figures"]:
        yield f"When trained: {score_text(figures)}"
        yield from (f"{label}: {text}" for label, text in model_grounds(figures).items())
    if model["health"] and not model["health"]["degraded"]:
        yield f"Health: {model['health']['message']}"
    if probation := model["probation"]:
        fallback = probation["falls_back_to"]
        yield f"Probation: if later labels speak against it, version {fallback} comes back."
    if last := model["last_scoring"]:
        yield f"Last scoring: {last['time']}, {counted(last['scored'], 'new row')}."
    if served := model["served"]:
        yield f"As served, up to {served['measured_at']}: {' '.join(served_sentences(served))}"
        for table in served_tables(served, _MOST_SHOWN):
            yield from ("", table)
    yield ""
    yield from _versions_text(model)
    yield from ("", Line("Decisions, newest first:"))
    for past in reversed(model["history"][-_MOST_SHOWN:]):
        yield f"  {past['time']}  version {past['version']}: {action_of(past)} by {past['by']}"
        yield f"    {past['reason']}"


def _versions_text(model: Json) -> Iterator[Block]:
    versions = model["versions"]
    shown = [version for version in versions[:-_MOST_SHOWN] if version["aliases"]]
    shown += versions[-_MOST_SHOWN:]
    # Each version's own score is of other rows, so only the gate's paired scores stand in a line.
    tests = {
        past["version"]: past
        for past in model["history"]
        if past["by"] == "gate" and past["action"] != "rolled_back"
    }
    rows = []
    for version in shown:
        scores = _against_rival(version, tests.get(version["version"]))
        rows.append([version["version"], ", ".join(version["aliases"]), version["time"], scores])
    yield TextTable(["version", "aliases", "made", "against its rival, on the same rows"], rows)
    if hidden := len(versions) - len(shown):
        yield f"  and {counted(hidden, 'older version')}, which --json lists"
    if model["compare"]:
        yield f"Compare in MLflow: {model['compare']}"


def _against_rival(version: Json, test: Json | None) -> str:
    """Give a version's score beside its rival's, from the gate's decision on it."""
    if version["derived_from"]:
        return f"version {version['derived_from']} with another decision"
    found = test["evidence"] if test else {}
    key = next((key for key in ("champion", "incumbent", "constant") if key in found), None)
    if test is None or key is None or "challenger" not in found:
        return "not compared"
    if found.get("failed_check") == DOUBTED:
        return "not compared: the labels were in doubt"
    rival = {"incumbent": "the incumbent", "constant": "a constant"}.get(key)
    metric = found.get("metric", version["metric"])
    text = f"{metric} {figure(found['challenger'])} against {figure(found[key])}"
    if f"{key}_cost" in found:
        text += f", cost {amount(found['challenger_cost'])} against {amount(found[f'{key}_cost'])}"
    rival = rival or f"version {test['previous']}"
    return f"{text} for {rival}, on {counted(found['rows'], 'row')}"


def _champion(model: Json) -> str:
    state = " (pinned)" if model["pinned"] else " (on probation)" if model["probation"] else ""
    return f"{model['champion'] or 'none'}{state}"
