"""Loading a version, and registering one once its stored model has been seen to work.

A version is a folder in MLflow's model format, with fewshift's own data under ``data/``.
"""

import io
import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.entities import Run as StoredRun

import fewshift
from fewshift.errors import FewshiftError
from fewshift.evaluation.metrics import SCORES
from fewshift.evaluation.scores import Estimate
from fewshift.events.schema import HistorySchema
from fewshift.findings import without_nan
from fewshift.formats import FORMATS
from fewshift.gate.version import Memory, TrainingRecord, Version
from fewshift.model.model import Model
from fewshift.model.storage import DATA, read_predictor, save_model
from fewshift.pyfunc import answer
from fewshift.redaction import without_credentials
from fewshift.registry.runs import Run, milliseconds_now
from fewshift.registry.state import ModelState, claim_name, create_model, folded
from fewshift.registry.store import Store, needing
from fewshift.tables.categories import Category
from fewshift.tables.column import Column
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.schema import Schema

DERIVED_FROM = "fewshift.derived_from"
# A tag for people, which fewshift never reads.
OUTCOME = "Outcome"
_LOADER = "fewshift_model_loader"
_NEEDED_TO_PREDICT = (
    "mlflow", "babel", "cloudpickle", "lightgbm", "numba", "numpy", "pandas", "pyarrow",
    "scikit-learn", "scipy", "threadpoolctl",
)  # fmt: skip
# The layers above `fewshift.pyfunc`, which a stored model cannot import.
_NOT_NEEDED_TO_PREDICT = ("scoring", "report", "registry", "jobs", "gate")
_EXAMPLE_ROWS = 2
# As many as MLflow's page of a version shows well.
_MOST_LISTED_COLUMNS = 40


@dataclass(frozen=True)
class Package:
    """A model, what the gate knows of it, and how its job read files and audited."""

    version: Version
    roles: Roles
    options: ReadOptions
    audit: float = 0.0

    @property
    def model(self) -> Model:
        return self.version.model

    def with_events(self, places: Mapping[str, Any]) -> "Package":
        """Return it with a model that reads its events from other feeds or locations."""
        return replace(self, version=replace(self.version, model=self.model.with_events(places)))


@dataclass(frozen=True)
class RegisteredVersion:
    """A version with its figures, as its run has just made them or as they are read back."""

    number: int
    package: Package
    figures: dict[str, Any]


def load_version(store: Store, name: str, version: int) -> Package:
    """Read a registered version, or raise an error that names it."""
    with needing("READ", "registered model", name, unless_absent=True):
        source = store.client.get_model_version_download_uri(name, str(version))
    try:
        with store.fetched(source) as folder:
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


def read_package(folder: Path) -> Package:
    predictor = read_predictor(folder)
    stored = dict(predictor.claims)
    stored["estimate"] = Estimate(**{k: _nan_if_none(v) for k, v in stored["estimate"].items()})
    stored["source_score"] = _nan_if_none(stored["source_score"])
    with (folder / DATA / "rows.npz").open("rb") as file, np.load(file) as arrays:
        memory = Memory(**{**arrays, "values_identify": bool(arrays["values_identify"])})
    version = Version(predictor.model, memory, TrainingRecord(**stored))
    return Package(version, predictor.roles, predictor.options, predictor.audit)


def register_version(
    run: Run,
    name: str,
    package: Package,
    sample: pd.DataFrame,
    tags: Mapping[str, str],
    metrics: Mapping[str, float],
) -> int:
    """Store a model with its run, read it back, try it on ``sample``, and only then register it.

    The version's files are the run's ``model/``. The logged model has a copy of its own, because
    MLflow chooses where that lies, and either address must load without the other.
    """
    client, inputs = run.store.client, _described_inputs(package.model.schema)
    stored = client.get_run(run.id)
    source = f"{stored.info.artifact_uri}/model"
    with (
        tempfile.TemporaryDirectory() as scratch,
        _logged_model(run.store, stored, name, inputs) as model_id,
    ):
        folder = Path(scratch) / "model"
        _write_package(package, folder, run.id, model_id)
        client.log_artifacts(run.id, str(folder), "model")
        _check_answers(run.store, source, package.model, sample)
        client.log_model_artifacts(model_id, str(folder))
        client.log_batch(run.id, _linked_metrics(stored, model_id, metrics))
    create_model(run.store, name)
    claim_name(run.store, name)  # someone may have taken the name during the fit
    tags = {**_score_tags(package.version.training), "input_columns": inputs, **tags}
    tags = folded(tags | {"model_id": model_id})
    number = int(client.create_model_version(name, source, run.id, tags).version)
    # As MLflow's own registration does.
    versions = json.dumps([{"name": name, "version": number}])
    client.set_logged_model_tags(model_id, {"mlflow.modelVersions": versions})
    return number


def left_unjudged(
    store: Store, state: ModelState, digests: Mapping[str, str], model: Model, sample: pd.DataFrame
) -> int | None:
    """Find this very model among the versions, where a run was cut off before the gate ruled."""
    newest = max(state.versions, default=None)
    if newest is None or state.last_ruling(newest) is not None:
        return None
    tags = state.versions[newest].tags
    if digests.items() <= tags.items() and DERIVED_FROM not in tags:
        with suppress(FewshiftError, OSError):  # a budget or an upgrade can give another model
            source = store.client.get_model_version_download_uri(state.name, str(newest))
            _check_answers(store, source, model, sample)
            return newest
    return None


def input_example(schema: Schema) -> pd.DataFrame:
    """Make up rows from the columns' kinds and the categories' names alone.

    The example travels wherever the model goes, so no number or date in it comes from the data.
    """
    columns = _input_columns(schema)
    return pd.DataFrame(
        [[_example_cell(column, row) for column in columns] for row in range(_EXAMPLE_ROWS)],
        columns=[column.name for column in columns],
    )


@contextmanager
def _logged_model(store: Store, run: StoredRun, name: str, inputs: str) -> Iterator[str]:
    """Yield the id of a new logged model, which ends ready, or failed if the block raises."""
    model_id = store.client.create_logged_model(
        run.info.experiment_id,
        name.replace(".", "-"),  # MLflow allows no dot in it
        run.info.run_id,
        params={**run.data.params, "input_columns": inputs},
        tags={key: text for key, text in run.data.tags.items() if key.startswith("mlflow.source.")},
        model_type="classifier",
    ).model_id
    try:
        store.client.log_outputs(run.info.run_id, [LoggedModelOutput(model_id, step=0)])
        yield model_id
    except BaseException:
        with suppress(Exception):
            store.client.finalize_logged_model(model_id, "FAILED")
        raise
    store.client.finalize_logged_model(model_id, "READY")


def _linked_metrics(run: StoredRun, model_id: str, metrics: Mapping[str, float]) -> list[Metric]:
    """Tie the scores among a run's metrics to its model, and each to the dataset that gave it."""
    datasets = run.inputs.dataset_inputs if run.inputs else []
    digests = {used.dataset.name: used.dataset.digest for used in datasets}
    tables = dict.fromkeys((*SCORES, "score"), run.data.params.get("scored_on"))
    tables["source_score"] = "source"
    linked, now = [], milliseconds_now()
    for key, value in metrics.items():
        links = {}
        if key in tables and math.isfinite(value):  # a logged model would show a NaN as 0
            links["model_id"] = model_id
            if (table := tables[key]) in digests:
                links |= {"dataset_name": table, "dataset_digest": digests[table]}
        linked.append(Metric(key, float(value), now, 0, **links))
    return linked


def _score_tags(training: TrainingRecord) -> dict[str, str]:
    """Return a new version's tags for people, and then those for programs."""
    found = training.estimate
    return {
        OUTCOME: "undecided",
        "metric": training.metric,
        "score": f"{found.value:.6f}",
        **({} if training.chance is None else {"score_by_chance": f"{training.chance:.6f}"}),
    }


def _check_answers(store: Store, source: str, model: Model, sample: pd.DataFrame) -> None:
    with store.fetched(source) as folder:
        stored = answer(read_package(folder).model.with_events(model.feeds), sample).table
    expected = answer(model, sample).table
    probabilities = stored.iloc[:, 1:].to_numpy(), expected.iloc[:, 1:].to_numpy()
    if not (stored["prediction"].equals(expected["prediction"]) and np.allclose(*probabilities)):
        raise FewshiftError("The stored model answers differently, so it was not registered.")


def _write_package(package: Package, folder: Path, run_id: str, model_id: str) -> None:
    """Write a version's folder, which names its run and its logged model.

    The input columns are in the example and the metadata, not in the signature: with any input
    signature MLflow refuses arrays and drops respelled columns, both of which the model reads.
    """
    # These take long to import, and only a run that registers needs them.
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    model = package.model
    kind = {"b": "boolean", "i": "long", "f": "double"}.get(model.class_array.dtype.kind, "string")
    needed = (*_NEEDED_TO_PREDICT, *model.extra_packages)
    outputs = [ColSpec(kind, "prediction")]
    outputs += [ColSpec("double", f"probability_{label}") for label in model.classes]
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / DATA.name
        _write_data(package, data)
        loader = shutil.copy(Path(__file__).with_name("_loader.py"), f"{scratch}/{_LOADER}.py")
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=_LOADER,
            data_path=str(data),
            code_paths=[loader],
            mlflow_model=Model(run_id=run_id, model_id=model_id),
            input_example=input_example(model.schema),
            signature=ModelSignature(
                outputs=Schema([*outputs]), params=ParamSchema([ParamSpec("reasons", "long", 0)])
            ),
            pip_requirements=[f"{name}=={metadata.version(name)}" for name in needed],
            metadata={
                "fewshift": fewshift.__version__,
                "input_columns": _described_inputs(model.schema),
            },
        )


def _described_inputs(schema: Schema) -> str:
    """List the input columns with their kinds, in a line."""
    columns = _input_columns(schema)
    named = [f"{column.name} ({column.kind})" for column in columns[:_MOST_LISTED_COLUMNS]]
    more = len(columns) - len(named)
    return ", ".join(named) + (f", and {more:,} more" if more else "")


def _input_columns(schema: Schema) -> list[Column]:
    """Return the columns that a caller sends: in place of history, the keys and the time."""
    columns = {c.name: c for c in schema.columns if c.name not in schema.derived}
    for history in schema.histories if isinstance(schema, HistorySchema) else ():
        columns.setdefault(history.reading.key, Category(history.reading.key, categories=("1",)))
        columns.setdefault(history.row_time.name, history.row_time)
    return list(columns.values())


def _example_cell(column: Column, row: int) -> Any:
    if column.kind == "category":
        return column.categories[row % len(column.categories)] if column.categories else None
    if column.kind == "vector":
        return str([float(row)] * column.length)
    if column.kind == "text":
        return "some text"
    if column.kind == "date":
        return date(2000, 1, 1 + row).isoformat()
    return bool(row) if column.kind == "boolean" else float(row)


def _write_data(package: Package, data: Path) -> None:
    save_model(package.model, data)
    np.savez(data / "rows.npz", **vars(package.version.memory))
    card = {
        "format": FORMATS["card"],
        "claims": asdict(package.version.training),
        "roles": {**vars(package.roles), "types": dict(package.roles.types)},
        "read": asdict(package.options),
        "audit": package.audit,
    }
    (data / "card.json").write_text(json.dumps(without_nan(card), indent=1), encoding="utf-8")
    (data / "library.zip").write_bytes(_library())


@cache
def _library() -> bytes:
    """Zip the source by which a version answers where fewshift is not installed."""
    library, packed = Path(fewshift.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        for path in sorted([*library.rglob("*.py"), *library.rglob("*.json")]):
            if path.relative_to(library).parts[0] not in _NOT_NEEDED_TO_PREDICT:
                bundle.write(path, path.relative_to(library.parent))
    return packed.getvalue()


def _nan_if_none(stored: float | None) -> Any:
    return np.nan if stored is None else stored
