"""What `status` and `report` say of the scoring flow and of the answers that it gave."""

import json
from datetime import UTC, datetime
from typing import Any

from fewshift.registry import SERVED, Store, last_record, last_run, scoring_experiment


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
