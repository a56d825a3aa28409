"""The view of a job's trainings that MLflow's UI opens with."""

import json

from fewshift.registry.runs import KIND, last_run, milliseconds_now
from fewshift.registry.state import model_names
from fewshift.registry.store import MODEL_TRAINING, Store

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


def runs_link(store: Store, address: str) -> str:
    """Link to the scores and outcomes of the job that ran last; else to the list of jobs.

    A store on a team's server is not asked: the latest job there may be anyone's.
    """
    names = [] if store.folder is None else model_names(store)
    runs = {name: run.info for name in names if (run := last_run(store, name))}
    page = f"{address.rstrip('/')}/#/experiments"
    if not runs:
        return f"{page}?{MODEL_TRAINING}"
    newest = max(runs.values(), key=lambda info: info.start_time).experiment_id
    save_view(store, newest)
    return f"{page}/{newest}/runs?{MODEL_TRAINING}&viewStateShareKey={_VIEW}"


def save_view(store: Store, experiment_id: str) -> None:
    """List a job's runs without their recipes', under the experiment's saved views."""
    state = {
        "searchFilter": f"tags.`{KIND}` != 'recipe'",
        "selectedColumns": _COLUMNS,
        "columnOrder": _COLUMNS,
    }
    view = {"name": "Trainings", "createdAt": milliseconds_now(), "state": json.dumps(state)}
    store.client.set_experiment_tag(
        experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view)
    )
