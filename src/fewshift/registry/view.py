"""The view of a job's trainings that MLflow's UI opens with."""

import json
from contextlib import suppress

from mlflow.exceptions import MlflowException

from fewshift.jobs.workspace import Workspace
from fewshift.registry.runs import KIND, last_run, milliseconds_now
from fewshift.registry.state import model_names
from fewshift.registry.store import MODEL_TRAINING, RefusedError, Store

# An address cannot choose columns. It can name a view, which the UI reads from an experiment's tag.
_VIEW = "fewshift"
_COLUMNS = (
    "tags.`outcome`",
    "metrics.`score`",
    "metrics.`baseline_score`",
    "metrics.`champion_score`",
    "params.`scored_on`",
    "tags.`reason`",
)


def runs_link(store: Store, workspace: Workspace, address: str) -> str:
    """Link to the scores and outcomes of the workspace's job that ran last; else to all jobs."""
    page = f"{address.rstrip('/')}/#/experiments"
    with suppress(MlflowException, RefusedError):  # a server may be away, or only let us read
        # On a team's server, most jobs are other people's.
        own = [path.stem for path in workspace.contract("*").parent.glob("*.json")]
        names = own if store.folder is None else model_names(store)
        if runs := [run.info for name in names if (run := last_run(store, name))]:
            newest = max(runs, key=lambda info: info.start_time).experiment_id
            _save_view(store, newest)
            return f"{page}/{newest}/runs?{MODEL_TRAINING}&viewStateShareKey={_VIEW}"
    return f"{page}?{MODEL_TRAINING}"


def _save_view(store: Store, experiment_id: str) -> None:
    """Add a view of the runs without their recipes'. One that people have since edited stays."""
    if (key := f"mlflow.sharedViewState.{_VIEW}") in store.client.get_experiment(
        experiment_id
    ).tags:
        return
    state = {
        "searchFilter": f"tags.`{KIND}` != 'recipe'",
        "selectedColumns": _COLUMNS,
        "columnOrder": _COLUMNS,
    }
    view = {"name": "Trainings", "createdAt": milliseconds_now(), "state": json.dumps(state)}
    store.client.set_experiment_tag(experiment_id, key, json.dumps(view))
