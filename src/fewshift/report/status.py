"""A model's versions, decisions and alerts, as `fewshift status` reports them."""

import json
import math
from datetime import UTC, datetime
from typing import Any

from fewshift.errors import FewshiftError
from fewshift.gate.policy import predecessor_on_call
from fewshift.registry.held_out import read_figures
from fewshift.registry.links import comparison_link
from fewshift.registry.runs import SERVED, last_record, last_run, scoring_experiment
from fewshift.registry.state import CHAMPION, ModelState, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import DERIVED_FROM, load_version
from fewshift.report.card import with_claims

# --- What `status` and `report` say of the scoring flow and of the answers that it gave.


def production_of(store: Store, name: str) -> tuple[dict[str, Any], list[str]]:
    """Return the status keys ``last_scoring`` and ``served``, and the scoring flow's alerts."""
    if (run := last_run(store, scoring_experiment(name))) is None:
        return {"last_scoring": None, "served": None}, []
    tags, failed = run.data.tags, run.info.status != "FINISHED"
    cause = tags.get("error", "").partition("\n")[0]
    alerts = [f"The last scoring run failed. {cause}"] if failed else []
    # A run without new rows says nothing of an outage, so the alerts are of the last with some.
    if checked := last_run(store, scoring_experiment(name), having="alerts"):
        alerts += [f"Scoring: {alert}" for alert in json.loads(checked.data.tags["alerts"])]
    started = datetime.fromtimestamp(run.info.start_time / 1000, UTC)
    last = {
        "run_id": run.info.run_id,
        "time": started.isoformat(timespec="seconds"),
        "outcome": "failed" if failed else "scored",
        "scored": int(run.data.metrics.get("scored", 0)),
        "set_aside": int(run.data.metrics.get("set_aside", 0)),
    }
    served = last_record(store, name, SERVED)
    served = served and {k: v for k, v in served.items() if k not in ("format", "unlearned")}
    return {"last_scoring": last, "served": served}, alerts


# --- A model's versions, decisions and alerts, as `fewshift status` reports them.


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
