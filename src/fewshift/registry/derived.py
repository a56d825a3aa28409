"""Registering a version that is made from another one, with no training."""

from collections.abc import Mapping
from typing import Any

from mlflow.entities import LoggedModelInput
from mlflow.entities.model_registry import ModelVersion

from fewshift.registry._example import input_example
from fewshift.registry._package import Package
from fewshift.registry._runs import Run
from fewshift.registry._versions import register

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
