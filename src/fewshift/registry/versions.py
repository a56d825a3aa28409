"""Registering a version that is made from another one, with no training."""

import json
import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow.artifacts
import numpy as np
import pandas as pd
from mlflow.entities import LoggedModelInput, LoggedModelOutput, Metric
from mlflow.entities.model_registry import ModelVersion

from fewshift.errors import FewshiftError, without_credentials
from fewshift.evaluation.metrics import SCORES
from fewshift.findings import figure, quoted
from fewshift.gate.memory import Claims
from fewshift.model.model import Model
from fewshift.pyfunc import answer
from fewshift.registry.history import Ruling
from fewshift.registry.package import (
    Package,
    described_inputs,
    input_example,
    read_package,
    write_package,
)
from fewshift.registry.runs import Run
from fewshift.registry.state import ModelState, claim_name, create_model
from fewshift.registry.store import Store, local_path, needing

# --- A version's tags for people: its outcome, the reason and its scores.
#
# MLflow lists tags in the order in which they were first written, or sorted with capitals first.
# Either way these come before the digests. fewshift never reads them.


_OUTCOME, _REASON = "Outcome", "Reason"
_OUTCOMES = {"promoted": "promoted", "held": "held", "rolled_back": "restored", "moved": "promoted"}


def first_captions(claims: Claims) -> dict[str, str]:
    """Return the tags that a new version starts with."""
    score = claims.estimate
    scores = f"{figure(score.value)} {claims.metric} ({figure(score.low)} to {figure(score.high)})"
    chance = "" if claims.chance is None else f", {figure(claims.chance)} by chance"
    if claims.positive is not None:
        scores += f" for class {quoted(claims.positive)}"
    rarest = "" if score.rarest_rows is None else f", {score.rarest_rows:,} of the rarest class"
    return {
        _OUTCOME: "undecided",
        _REASON: "The gate has not ruled on it.",
        "Scores": f"{scores}{chance}, on {score.rows:,} rows{rarest}",
    }


def caption_ruling(store: Store, name: str, ruling: Ruling) -> None:
    """Show a decision on its version, and a rollback also on the version that it removed."""
    outcomes = {ruling.version: _OUTCOMES.get(ruling.action)}
    if ruling.awaits:
        outcomes[ruling.version] = "awaiting approval"
    if ruling.evidence.get("approved"):
        outcomes[ruling.version] = f"approved by {ruling.by} on {ruling.time[:10]}"
    if ruling.action == "rolled_back" and ruling.previous is not None:
        outcomes[ruling.previous] = "rolled back"
    for version, outcome in outcomes.items():
        if outcome is not None:
            store.client.set_model_version_tag(name, str(version), _OUTCOME, outcome)
            store.client.set_model_version_tag(name, str(version), _REASON, ruling.reason)


def caption_superseded(store: Store, name: str, version: int, newer: int) -> None:
    store.client.set_model_version_tag(name, str(version), _OUTCOME, f"superseded by {newer}")


# --- A version as one of MLflow's logged models, linked to its run, metrics and datasets.


@contextmanager
def logging_model(run: Run, name: str, inputs: str) -> Iterator[str]:
    """Yield the id of a new logged model, which ends ready, or failed if the block raises."""
    client = run.store.client
    recorded = client.get_run(run.id).data
    model_id = client.create_logged_model(
        run.experiment_id,
        name.replace(".", "-"),  # MLflow allows no dot in it
        run.id,
        params={**recorded.params, "input_columns": inputs},
        tags={key: text for key, text in recorded.tags.items() if key.startswith("mlflow.source.")},
        model_type="classifier",
    ).model_id
    try:
        client.log_outputs(run.id, [LoggedModelOutput(model_id, step=0)])
        yield model_id
    except BaseException:
        with suppress(Exception):
            client.finalize_logged_model(model_id, "FAILED")
        raise
    client.finalize_logged_model(model_id, "READY")


def link_metrics(run: Run, model_id: str) -> None:
    """Tie the run's scores to the model, and each to the dataset whose rows gave it."""
    client = run.store.client
    stored = client.get_run(run.id)
    datasets = stored.inputs.dataset_inputs if stored.inputs else []
    digests = {used.dataset.name: used.dataset.digest for used in datasets}
    rests_on = stored.data.params.get("scored_on")
    tables = {
        **dict.fromkeys((*SCORES, "score"), rests_on),
        "source_score": "source",
    }
    linked = []
    for key, table in tables.items():
        # A logged model would show a NaN as 0.
        if math.isfinite(stored.data.metrics.get(key, math.nan)):
            # With its own timestamp, a value is not added to the run's history a second time.
            logged = client.get_metric_history(run.id, key)[-1]
            dataset = (table, digests[table]) if table in digests else (None, None)
            linked.append(Metric(key, logged.value, logged.timestamp, 0, model_id, *dataset))
    client.log_batch(run.id, linked)


def link_version(run: Run, model_id: str, name: str, version: int) -> None:
    """Name the registered version on the logged model, as MLflow's own registration does."""
    versions = json.dumps([{"name": name, "version": version}])
    run.store.client.set_logged_model_tags(model_id, {"mlflow.modelVersions": versions})


# --- Registering a version once it has been seen to work, and loading one.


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


# --- Registering a version that is made from another one, with no training.


DERIVED_FROM = "fewshift.derived_from"
# What a version's tags say of its data and its score's rows, which a new decision leaves true.
_INHERITED = (
    *("fewshift.inputs", "fewshift.labels", "fewshift.settings"),
    *("metric", "scored_on", "forecast", "score_by_chance"),
)


def register_derived(
    run: Run, parent: ModelVersion, package: Package, params: Mapping[str, Any]
) -> int:
    """Register a package, with the parent's settings, datasets and logged model as its lineage."""
    client, origin = run.store.client, run.store.client.get_run(str(parent.run_id))
    lineage = {DERIVED_FROM: str(parent.version)}
    run.log(
        params={**origin.data.params, **params},
        tags={**lineage, "derived_from_run": parent.run_id},
    )
    models = [LoggedModelInput(parent.tags["model_id"])] if "model_id" in parent.tags else None
    client.log_inputs(run.id, origin.inputs.dataset_inputs if origin.inputs else None, models)
    tags = {key: parent.tags[key] for key in _INHERITED if key in parent.tags} | lineage
    tags["score"] = f"{package.contender.claims.estimate.value:.6f}"
    return register(run, parent.name, package, input_example(package.contender.model.schema), tags)
