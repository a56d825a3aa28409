"""Registering a version once it has been seen to work, and loading one."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow.artifacts
import numpy as np
import pandas as pd

from fewshift.errors import FewshiftError, without_credentials
from fewshift.model import Model
from fewshift.pyfunc import answer
from fewshift.registry._captions import first_captions
from fewshift.registry._example import described_inputs
from fewshift.registry._logged_model import link_metrics, link_version, logging_model
from fewshift.registry._model_state import ModelState
from fewshift.registry._ownership import claim_name, create_model
from fewshift.registry._package import Package, read_package, write_package
from fewshift.registry._permissions import needing
from fewshift.registry._runs import Run
from fewshift.registry._store import Store, local_path


def register(
    run: Run, name: str, package: Package, sample: pd.DataFrame, tags: Mapping[str, str]
) -> int:
    """Store a model with its run, read it back, try it on ``sample``, and only then register it.

    The version's files are the run's ``model/``. The logged model has a copy of its own, because
    MLflow chooses where that lies.
    """
    client, inputs = run.store.client, described_inputs(package.contender.model.schema)
    source = f"{client.get_run(run.id).info.artifact_uri}/model"
    with tempfile.TemporaryDirectory() as scratch, logging_model(run, name, inputs) as model_id:
        folder = Path(scratch) / "model"
        write_package(package, folder, run.id, model_id)
        client.log_artifacts(run.id, str(folder), "model")
        _check_answers(run.store, source, package.contender.model, sample)
        client.log_model_artifacts(model_id, str(folder))
        link_metrics(run, model_id)
    create_model(run.store, name)
    claim_name(run.store, name)  # someone may have taken the name during the fit
    captions = first_captions(package.contender.claims)
    tags = {**captions, "input_columns": inputs, **tags, "model_id": model_id}
    version = int(client.create_model_version(name, source, run.id, tags).version)
    link_version(run, model_id, name, version)
    return version


def left_unjudged(
    store: Store, state: ModelState, digests: Mapping[str, str], model: Model, sample: pd.DataFrame
) -> int | None:
    """Find this very model among the versions, where a run was cut off before the gate ruled."""
    newest = max(state.versions, default=None)
    if newest is None or any(ruling.version == newest for ruling in state.history):
        return None
    tags = state.versions[newest].tags
    if digests.items() <= tags.items() and "fewshift.derived_from" not in tags:
        with suppress(FewshiftError, OSError):  # a budget or an upgrade can give another model
            source = store.client.get_model_version_download_uri(state.name, str(newest))
            _check_answers(store, source, model, sample)
            return newest
    return None


def _check_answers(store: Store, source: str, model: Model, sample: pd.DataFrame) -> None:
    with _fetched(store, source) as folder:
        stored = answer(read_package(folder).contender.model, sample).table
    expected = answer(model, sample).table
    probabilities = stored.iloc[:, 1:].to_numpy(), expected.iloc[:, 1:].to_numpy()
    if not (stored["prediction"].equals(expected["prediction"]) and np.allclose(*probabilities)):
        raise FewshiftError("The stored model answers differently, so it was not registered.")


def load_version(store: Store, name: str, version: int) -> Package:
    with needing("READ", "registered model", name, unless_absent=True):
        source = store.client.get_model_version_download_uri(name, str(version))
    try:
        with _fetched(store, source) as folder:
            return read_package(folder)
    except Exception as error:
        # A download that was refused does not say so, but this call does.
        with needing("READ", "experiment", name):
            store.client.get_experiment_by_name(name)
        problem = FewshiftError(
            without_credentials(f"Version {version} of {name} cannot be loaded. {error}")
        )
        problem.exit_status = getattr(error, "exit_status", 1)
        raise problem from error


@contextmanager
def _fetched(store: Store, source: str) -> Iterator[Path]:
    if folder := local_path(source):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(
            mlflow.artifacts.download_artifacts(source, dst_path=scratch, tracking_uri=store.uri)
        )
