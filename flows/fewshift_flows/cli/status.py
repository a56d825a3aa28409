"""``report``: a model's life so far, or a version's card, as one page."""

from dataclasses import asdict
from typing import Any

import click

from fewshift.findings import counted, figure, near
from fewshift.jobs.workspace import model_reference
from fewshift.report import brief
from fewshift.report.served import served_sentences, served_tables
from fewshift_flows.cli.options import common_options, current_workspace, wants_json
from fewshift_flows.cli.terminal import show, show_json, show_table, warn

# --- What `fewshift status` says of a model.


_MOST_SHOWN = 10  # versions and decisions; --json has all


def show_overview(models: list[dict[str, Any]]) -> None:
    if not models:
        show("No models yet. Try `fewshift demo`, or `fewshift train --help`.")
        return
    rows = [
        [
            model["name"],
            _champion(model),
            f"{model['waiting']} (waits for approval)"
            if model["waiting"]
            else model["challenger"] or "-",
            len(model["versions"]),
            "{outcome}, {time}".format(**model["last_run"]) if model["last_run"] else "-",
        ]
        for model in models
    ]
    show_table(["model", "champion", "challenger", "versions", "last run"], rows)
    for model in models:
        for alert in model["alerts"]:
            show(f"ALERT, {model['name']}: {alert}", colour="red", bold=True)


def show_model(model: dict[str, Any]) -> None:
    show(f"{model['name']}: champion {_champion(model)}", bold=True)
    for alert in model["alerts"]:
        show(f"ALERT: {alert}", colour="red", bold=True)
    if waiting := model["waiting"]:
        name = model["name"]
        show(
            f"Version {waiting} waits for approval. `fewshift report {name}/{waiting}` writes its "
            f"card, and `fewshift promote {name} {waiting}` approves it.",
            colour="yellow",
        )
    if figures := model["champion_figures"]:
        show(f"When trained: {brief.score_sentence(figures)} {brief.evidence_sentence(figures)}")
        if decision := brief.decision_sentence(figures):
            show(f"Decision: {decision}")
    if model["health"] and not model["degraded"]:
        show(f"Health: {model['health']['message']}")
    if probation := model["probation"]:
        predecessor = probation["falls_back_to"]
        show(f"Probation: if later labels speak against it, version {predecessor} comes back.")
    if last := model["last_scoring"]:
        show(f"Last scoring: {last['time']}, {counted(last['scored'], 'new row')}.")
    if served := model["served"]:
        show(f"As served, up to {served['measured_at']}: {' '.join(served_sentences(served))}")
        for header, lines in served_tables(served, _MOST_SHOWN):
            show()
            show_table(header, lines)
    versions = model["versions"]
    shown = [version for version in versions[:-_MOST_SHOWN] if version["aliases"]]
    shown += versions[-_MOST_SHOWN:]
    # Each version's own score is of other rows, so only the gate's paired scores stand in a line.
    tests = {
        past["version"]: past
        for past in model["history"]
        if past["by"] == "gate" and past["action"] != "rolled_back"
    }
    rows = [
        [v["version"], ", ".join(v["aliases"]), v["time"], _paired(v, tests.get(v["version"]))]
        for v in shown
    ]
    show()
    show_table(["version", "aliases", "made", "against its rival, on the same rows"], rows)
    if hidden := len(versions) - len(shown):
        show(f"  and {counted(hidden, 'older version')}, which --json lists")
    if model["compare"]:
        show(f"Compare in MLflow: {model['compare']}")
    show()
    show("Decisions, newest first:", bold=True)
    for decision in reversed(model["history"][-_MOST_SHOWN:]):
        action = brief.action_of(decision)
        show(f"  {decision['time']}  version {decision['version']}: {action} by {decision['by']}")
        show(f"    {decision['reason']}")


def _paired(version: dict[str, Any], test: dict[str, Any] | None) -> str:
    if version["derived_from"]:
        return f"version {version['derived_from']} with another decision"
    found = test["evidence"] if test else {}
    rivals = {"champion": f"version {test and test['previous']}", "incumbent": "the incumbent"}
    for key, rival in (rivals | {"constant": "a constant"}).items():
        if key in found and "challenger" in found:
            metric = found.get("metric", version["metric"])
            text = f"{metric} {figure(found['challenger'])} against {figure(found[key])}"
            if f"{key}_cost" in found:
                ours, theirs = (brief.amount(found[f"{who}_cost"]) for who in ("challenger", key))
                text += f", cost {ours} against {theirs}"
            return f"{text} for {rival}, on {counted(found['rows'], 'row')}"
    return "not compared"


def _champion(model: dict[str, Any]) -> str:
    state = " (pinned)" if model["pinned"] else " (on probation)" if model["probation"] else ""
    return f"{model['champion'] or 'none'}{state}"


# --- ``report``: a model's life so far, or a version's card, as one page.


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@click.option(
    "--out", metavar="FILE.html", help="[default: reports/NAME/life.html, or card-N.html]"
)
@common_options
def report(model: str, out: str | None) -> None:
    """Write one page of a model's life so far, or with an alias or a version, its model card."""
    from fewshift.registry.life import read_life
    from fewshift.registry.state import resolve
    from fewshift.registry.store import open_store
    from fewshift.report.card import write_card
    from fewshift.report.life_page import write_life_page
    from fewshift.tables.storage import absolute, is_url

    workspace, (name, wanted) = current_workspace(), model_reference(model)
    if out is not None and not out.lower().endswith((".html", ".htm")):
        raise click.BadParameter("the page's name must end in .html.", param_hint="--out")
    store = open_store(workspace.root)
    if wanted is not None:
        version = resolve(store, name, wanted)
        path = absolute(write_card(store, workspace, name, version, out=out))
        if wants_json():
            show_json({"name": name, "version": version, "card": path})
        else:
            show(
                f"The model card of {name}/{version} is in {path if is_url(path) else near(path)}."
            )
        return
    life = read_life(store, name)
    path = absolute(out or workspace.report(name, "life"))
    write_life_page(path, life)
    if wants_json():
        show_json({**asdict(life), "report": path})
        return
    show(f"{life.headline}.", bold=True)
    for alert in life.alerts:
        warn(alert)
    contents = f"{counted(len(life.checks), 'run')} and {counted(len(life.decisions), 'decision')}"
    show(f"The report of {contents} is in {path if is_url(path) else near(path)}.")
