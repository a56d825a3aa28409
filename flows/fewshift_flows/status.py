"""What `fewshift status` says of a model."""

import json
import math
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from fewshift.registry import CHAMPION, Store, last_run, read_standing
from fewshift_flows.terminal import figure, show, show_table

_MOST_SHOWN = 10


def status_of(store: Store, name: str) -> dict[str, Any]:
    standing, run = read_standing(store, name), last_run(store, name)
    if run is None:
        standing.require()
    champion = standing.aliases.get(CHAMPION)
    checked = last_run(store, name, having="health")
    health = json.loads(checked.data.tags["health"]) if checked else None
    health = health if health and health["version"] == champion else None
    history = standing.history
    alerts = []
    if health and health["degraded"]:
        alerts.append(f"The champion, version {champion}, is degraded. {health['message']}")
    if champion is None and history and history[-1].champion is not None:
        alerts.append(f"The champion was removed. Name one with `fewshift promote {name} VERSION`.")
    if run and run.info.status != "FINISHED":
        cause = run.data.tags.get("error", "").partition("\n")[0]
        alerts.append(f"The last run failed. {cause}")
    return {
        "name": name,
        "champion": champion,
        "challenger": standing.aliases.get("challenger"),
        "pinned": standing.pinned,
        "degraded": bool(health and health["degraded"]),
        "health": health,
        "alerts": alerts,
        "last_run": run
        and {
            "run_id": run.info.run_id,
            "time": _time(run.info.start_time),
            "outcome": run.data.tags.get("outcome", "failed"),
        },
        "versions": [
            {
                "version": number,
                "time": _time(version.creation_timestamp),
                "run_id": version.run_id,
                "aliases": sorted(
                    alias for alias, its in standing.aliases.items() if its == number
                ),
                "metric": version.tags.get("metric"),
                "score": _score(version.tags.get("score", "nan")),
                "rests_on": version.tags.get("scored_on"),
            }
            for number, version in standing.versions.items()
        ],
        "history": [
            {key: value for key, value in asdict(decision).items() if key != "pending"}
            for decision in history
        ],
    }


def show_overview(models: list[dict[str, Any]]) -> None:
    if not models:
        show("No models yet. Try `fewshift demo`, or `fewshift train --help`.")
        return
    rows = [
        [
            model["name"],
            _champion(model),
            model["challenger"] or "-",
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
    if model["health"] and not model["degraded"]:
        show(f"Health: {model['health']['message']}")
    versions = model["versions"]
    rows = [
        [
            its["version"],
            ", ".join(its["aliases"]),
            f"{its['metric']} {figure(its['score'])} on {its['rests_on']} rows",
            its["time"],
        ]
        for its in versions
        if its["aliases"] or its in versions[-_MOST_SHOWN:]
    ]
    show()
    show_table(["version", "aliases", "out-of-fold score", "made"], rows)
    show()
    show("Decisions, newest first:", bold=True)
    for decision in reversed(model["history"][-_MOST_SHOWN:]):
        action = decision["action"].replace("_", " ")
        show(f"  {decision['time']}  version {decision['version']}: {action} by {decision['by']}")
        show(f"    {decision['reason']}")


def _champion(model: dict[str, Any]) -> str:
    return f"{model['champion'] or 'none'}{' (pinned)' if model['pinned'] else ''}"


def _time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")


def _score(text: str) -> float | None:
    return None if math.isnan(float(text)) else float(text)
