"""A model's versions, decisions and alerts, as `fewshift status` reports them."""

import json
import math
from datetime import UTC, datetime
from typing import Any

from fewshift.errors import FewshiftError
from fewshift.gate import predecessor_on_call
from fewshift.registry import (
    CHAMPION,
    ModelState,
    Store,
    comparison_link,
    last_run,
    load_version,
    read_model_state,
)
from fewshift.registry.derived import DERIVED_FROM
from fewshift.registry.held_out import read_figures
from fewshift.report.card import with_claims
from fewshift.retraining._production import production_of


def status_of(store: Store, name: str) -> dict[str, Any]:
    """Describe a model as `fewshift status` does, loading its champion to see that it can be."""
    state, run = read_model_state(store, name), last_run(store, name)
    if run is None:
        state.require()
    champion = state.aliases.get(CHAMPION)
    checked = last_run(store, name, having="health")
    health = json.loads(checked.data.tags["health"]) if checked else None
    health = health if health and health["version"] == champion else None
    history = state.history
    alerts, figures = [], None
    try:
        figures = champion and _figures(store, state, champion)
    except FewshiftError as error:
        alerts.append(
            f"The champion cannot answer. {str(error).rstrip('.')}. Restore its files from a backup, "
            f"or replace it with `fewshift rollback {name}` or `fewshift promote {name} VERSION`."
        )
    pair = [state.aliases[alias] for alias in (CHAMPION, "challenger") if alias in state.aliases]
    pair = pair if len(pair) == 2 else list(state.versions)[-2:]
    predecessor = None if state.moved_outside else predecessor_on_call(history)
    if health and health["degraded"]:
        alerts.append(f"The champion, version {champion}, is degraded. {health['message']}")
    if checked:
        alerts += checked.data.tags.get("outages", "").splitlines()
    if champion is None and history and history[-1].champion is not None:
        alerts.append(f"The champion was removed. Name one with `fewshift promote {name} VERSION`.")
    if run and run.info.status != "FINISHED":
        cause = run.data.tags.get("error", "").partition("\n")[0]
        alerts.append(f"The last run failed. {cause}")
    production, scoring_alerts = production_of(store, name)
    return {
        "name": name,
        "champion": champion,
        "challenger": state.aliases.get("challenger"),
        "awaiting_approval": state.waiting is not None,
        "waiting": state.waiting,
        "champion_figures": figures,
        "compare": comparison_link(store, state, pair) if len(pair) == 2 else None,
        "pinned": state.pinned,
        "probation": champion and predecessor and {"falls_back_to": predecessor},
        "degraded": bool(health and health["degraded"]),
        "health": health,
        "alerts": [*alerts, *scoring_alerts],
        **production,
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
                    alias for alias, named in state.aliases.items() if named == number
                ),
                "metric": version.tags.get("metric"),
                "score": _score(version.tags.get("score", "nan")),
                "chance": _score(version.tags.get("score_by_chance", "nan")),
                "forecast": "forecast" in version.tags,
                "rests_on": version.tags.get("scored_on"),
                "derived_from": int(version.tags.get(DERIVED_FROM, 0)) or None,
            }
            for number, version in state.versions.items()
        ],
        "history": [
            {key: value for key, value in vars(decision).items() if key != "pending"}
            for decision in history
        ],
    }


def _figures(store: Store, state: ModelState, version: int) -> dict[str, Any]:
    package = load_version(store, state.name, version)
    figures = with_claims(package, read_figures(store, state.run_of(version)))
    return {key: figures.get(key) for key in ("label", "positive", "score", "flagging", "decision")}


def _time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")


def _score(text: str) -> float | None:
    return None if math.isnan(float(text)) else float(text)
