"""The records of scoring. Its runs are many, so they have an experiment of their own."""

from typing import Any

from fewshift.registry._runs import Run, last_run, read_json
from fewshift.registry._store import Store

# Each is an artifact, and a tag by which its newest run is found.
SERVED, SET_ASIDE = "served.json", "set_aside.json"
_FORMAT = 1


def scoring_experiment(name: str) -> str:
    """Name a job's experiment for scoring runs. No job has a space in its name."""
    return f"{name} scoring"


def log_record(run: Run, record: str, content: dict[str, Any]) -> None:
    run.log_json(record, {"format": _FORMAT, **content})
    run.log(tags={record: _FORMAT})


def last_record(store: Store, name: str, record: str) -> dict[str, Any] | None:
    """Return the newest ``record`` that either of the job's flows logged, if its format is known."""
    runs = (last_run(store, experiment, record) for experiment in (name, scoring_experiment(name)))
    newest = max(filter(None, runs), key=lambda run: run.info.start_time, default=None)
    if newest is None or int(newest.data.tags[record]) > _FORMAT:
        return None
    return read_json(store, newest.info.run_id, record)
