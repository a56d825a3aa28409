"""Telling the files that an MLflow database wrote from those that it inherited as a copy.

A restored copy names the original's files, and nothing inside it says that it is a copy. Two things
outside it do: it has another address, or the original has gone on without it. So a database notes
when it was first used at each address, and owns the runs from then on. Each use also leaves a new
token in the database and beside the files. A token there that it does not know was left by another
database at the same address, and its ownership starts anew.
"""

import json
import math
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Experiment

from fewshift.formats import FORMATS, upgrade
from fewshift.registry.runs import files_at
from fewshift.registry.store import Store, databases_beside

_TAG, _TOKENS = "fewshift.owns.", "stores"


def owned_since(store: Store, name: str) -> float:
    """Return the time, in milliseconds, from which a job's runs were written by this database."""
    return _ownership(store, _experiment(store, name))[0]


def own_from(store: Store, name: str, time: int) -> None:
    """Record that the job's runs from ``time`` on are this database's. Hold the job's run lock."""
    experiment = _experiment(store, name)
    if databases_beside([experiment.artifact_location]):
        return
    since, last = _ownership(store, experiment)
    # The last token stays valid, in case of a kill between the two writes.
    token = uuid.uuid4().hex
    record = {"format": FORMATS["record"], "since": min(since, time), "tokens": [token, *last]}
    store.client.set_experiment_tag(
        experiment.experiment_id, _TAG + store.address, json.dumps(record)
    )
    with TemporaryDirectory() as scratch:
        (file := Path(scratch, store.address)).write_text(token)
        files_at(store, experiment.artifact_location).log_artifact(str(file), _TOKENS)


def _experiment(store: Store, name: str) -> Experiment:
    return store.client.get_experiment(store.experiment_id(name))


def _ownership(store: Store, experiment: Experiment) -> tuple[float, list[str]]:
    """Return since when the files are owned, and the token that shows it."""
    location, file = experiment.artifact_location, f"{_TOKENS}/{store.address}"
    # A copied workspace has files of its own, and `require_own_files` refuses another workspace's.
    if databases_beside([location]):
        return 0, []
    stored = experiment.tags.get(_TAG + store.address)
    if stored and file in {
        entry.path for entry in files_at(store, location).list_artifacts(_TOKENS)
    }:
        record = upgrade("record", json.loads(stored))
        with store.fetched(f"{location}/{file}") as path:
            if (token := path.read_text()) in record["tokens"]:
                return record["since"], [token]
    return math.inf, []
