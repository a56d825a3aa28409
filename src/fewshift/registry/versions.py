"""A version as a folder in MLflow's model format, with fewshift's own data under ``data/``."""

import io
import json
import shutil
import tempfile
import zipfile
from dataclasses import asdict, dataclass
from datetime import date
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fewshift
from fewshift.errors import FewshiftError
from fewshift.evaluation.scores import Estimate
from fewshift.findings import without_nan
from fewshift.formats import FORMATS
from fewshift.gate.version import Memory, TrainingRecord, Version
from fewshift.model.model import Model
from fewshift.model.storage import DATA, read_predictor, save_model
from fewshift.redaction import without_credentials
from fewshift.registry.store import Store, needing
from fewshift.tables.column import Column
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.schema import Schema

DERIVED_FROM = "fewshift.derived_from"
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
    """A model, what the gate knows of it, and how its job read files."""

    version: Version
    roles: Roles
    options: ReadOptions

    @property
    def model(self) -> Model:
        return self.version.model


@dataclass(frozen=True)
class RegisteredVersion:
    """A version with its figures, as its run has just made them or as they are read back."""

    number: int
    run_id: str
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
    return Package(version, predictor.roles, predictor.options)


def write_package(package: Package, folder: Path, run_id: str, model_id: str) -> None:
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
                "input_columns": described_inputs(model.schema),
            },
        )


def input_example(schema: Schema) -> pd.DataFrame:
    """Make up rows from the columns' kinds and the categories' names alone.

    The example travels wherever the model goes, so no number or date in it comes from the data.
    """
    return pd.DataFrame(
        [[_example_cell(column, row) for column in schema.columns] for row in range(_EXAMPLE_ROWS)],
        columns=list(schema.names),
    )


def described_inputs(schema: Schema) -> str:
    """List the input columns with their kinds, in a line."""
    named = [f"{column.name} ({column.kind})" for column in schema.columns[:_MOST_LISTED_COLUMNS]]
    more = len(schema.columns) - len(named)
    return ", ".join(named) + (f", and {more:,} more" if more else "")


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
