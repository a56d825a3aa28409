"""Addresses of pages in MLflow's UI, which left to itself opens in its mode for generative AI."""

import json
import os
from collections.abc import Iterable
from urllib.parse import quote

from fewshift.registry.runs import KIND, Run, last_run
from fewshift.registry.state import ModelState, model_names
from fewshift.registry.store import Store

_MODEL_TRAINING = "workflowType=machine_learning"
# Where `fewshift ui` serves a workspace's own store.
_LOCAL_UI = "http://127.0.0.1:5000"


def ui_address(store: Store) -> str:
    """Return the address at which people open this store."""
    server = store.shown_uri if store.uri.startswith("http") else None
    return (os.environ.get("FEWSHIFT_MLFLOW_UI_URL") or server or _LOCAL_UI).rstrip("/")


def runs_link(store: Store, address: str) -> str:
    """Link to the trainings of the job that ran last, without their recipes; else to all jobs.

    A store on a team's server is not asked: the latest job there may be anyone's.
    """
    names = [] if store.folder is None else model_names(store)
    runs = [run.info for name in names if (run := last_run(store, name))]
    newest = max(runs, key=lambda info: info.start_time, default=None)
    page = f"{address.rstrip('/')}/#/experiments"
    if newest is None:
        return f"{page}?{_MODEL_TRAINING}"
    trainings = quote(f"tags.`{KIND}` != 'recipe'")
    return f"{page}/{newest.experiment_id}/runs?{_MODEL_TRAINING}&searchFilter={trainings}"


def run_link(run: Run) -> str:
    return (
        f"{ui_address(run.store)}/#/experiments/{run.experiment_id}/runs/{run.id}?{_MODEL_TRAINING}"
    )


def comparison_link(store: Store, state: ModelState, versions: Iterable[int]) -> str:
    """Link to a comparison of the runs that made some versions, and of no others."""
    runs = []
    for version in versions:
        state.require(version)
        runs.append(state.versions[version].run_id)
    experiment = store.client.get_experiment_by_name(state.name)
    experiments = [experiment.experiment_id] if experiment else []
    runs_text, experiments_text = (
        quote(json.dumps(ids, separators=(",", ":")), safe=",") for ids in (runs, experiments)
    )
    query = f"runs={runs_text}&experiments={experiments_text}&{_MODEL_TRAINING}"
    return f"{ui_address(store)}/#/compare-runs?{query}"
