"""A version as a folder in MLflow's model format, with fewshift's own data under ``data/``."""

import io
import json
import shutil
import tempfile
import zipfile
from dataclasses import asdict, dataclass
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fewshift
from fewshift.evaluation.scores import Estimate
from fewshift.gate.memory import Claims, Contender, Memory
from fewshift.model.predictor import CARD_FORMAT, DATA, read_card, read_predictor
from fewshift.model.storage import save_model
from fewshift.registry.runs import without_nan
from fewshift.tables.column import Column
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.schema import Schema

# --- What a model takes as input, for MLflow to show: its columns, and rows that are nobody's.


_ROWS = 2
_MOST_LISTED = 40


def input_example(schema: Schema) -> pd.DataFrame:
    """Make up rows from the columns' kinds and the categories' names alone.

    The example travels wherever the model goes, so no number or date in it comes from the data.
    """
    return pd.DataFrame(
        [[_cell(column, row) for column in schema.columns] for row in range(_ROWS)],
        columns=list(schema.names),
    )


def described_inputs(schema: Schema) -> str:
    """List the input columns with their kinds, in a line."""
    named = [f"{column.name} ({column.kind})" for column in schema.columns[:_MOST_LISTED]]
    more = len(schema.columns) - len(named)
    return ", ".join(named) + (f", and {more:,} more" if more else "")


def _cell(column: Column, row: int) -> Any:
    if column.kind == "category":
        return column.categories[row % len(column.categories)] if column.categories else None
    if column.kind == "vector":
        return str([float(row)] * column.length)
    if column.kind == "text":
        return "some text"
    if column.kind == "date":
        return date(2000, 1, 1 + row).isoformat()
    return bool(row) if column.kind == "boolean" else float(row)


# --- A version as a folder in MLflow's model format, with fewshift's own data under ``data/``.


_LOADER = "fewshift_model_loader"
_NEEDED_TO_PREDICT = (
    "mlflow", "babel", "cloudpickle", "lightgbm", "numba", "numpy", "pandas", "pyarrow",
    "scikit-learn", "scipy", "threadpoolctl",
)  # fmt: skip


@dataclass(frozen=True)
class Package:
    """A model, what the gate knows of it, and how its job read files."""

    contender: Contender
    roles: Roles
    options: ReadOptions


def write_package(package: Package, folder: Path, run_id: str, model_id: str) -> None:
    """Write a version's folder, which names its run and its logged model.

    The input columns are in the example and the metadata, not in the signature: with any input
    signature MLflow refuses arrays and drops respelled columns, both of which the model reads.
    """
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    model = package.contender.model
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
            pip_requirements=[f"{name}=={version(name)}" for name in needed],
            metadata={
                "fewshift": fewshift.__version__,
                "input_columns": described_inputs(model.schema),
            },
        )


def read_package(folder: Path) -> Package:
    claims, predictor = read_card(folder)["claims"], read_predictor(folder)
    figures = {key: _figure(value) for key, value in claims["estimate"].items()}
    claims |= {"estimate": Estimate(**figures), "source_score": _figure(claims["source_score"])}
    with (folder / DATA / "rows.npz").open("rb") as file, np.load(file) as arrays:
        memory = Memory(**{**arrays, "values_identify": bool(arrays["values_identify"])})
    contender = Contender(predictor.model, memory, Claims(**claims))
    return Package(contender, predictor.roles, predictor.options)


def _write_data(package: Package, data: Path) -> None:
    save_model(package.contender.model, data)
    np.savez(data / "rows.npz", **vars(package.contender.memory))
    card = {
        "format": CARD_FORMAT,
        "claims": asdict(package.contender.claims),
        "roles": {**vars(package.roles), "types": dict(package.roles.types)},
        "read": asdict(package.options),
    }
    (data / "card.json").write_text(json.dumps(without_nan(card), indent=1), encoding="utf-8")
    (data / "library.zip").write_bytes(_library())


@cache
def _library() -> bytes:
    """Zip this library's source, by which a version answers where fewshift is not installed."""
    library, packed = Path(fewshift.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        for path in sorted([*library.rglob("*.py"), *library.rglob("*.json")]):
            bundle.write(path, path.relative_to(library.parent))
    return packed.getvalue()


def _figure(stored: float | None) -> Any:
    return np.nan if stored is None else stored
