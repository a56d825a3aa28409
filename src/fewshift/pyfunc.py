"""From raw rows to the table of answers that the command line, MLflow and HTTP all give.

Every stored model calls ``fewshift.pyfunc.load``, so that name is part of the stored format.
"""

import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from fewshift.drift.monitor import BatchStats
from fewshift.errors import InputError
from fewshift.findings import quoted, texts
from fewshift.model.model import Model
from fewshift.model.reasons import reasons_table
from fewshift.model.storage import load_model
from fewshift.tables.cells import Locate
from fewshift.tables.frames import as_frame
from fewshift.tables.records import Flattener

# The start of each class's column, and the two columns that an answer gets wherever it is stored.
PROBABILITY, VERSION, SCORED_AT = "probability_", "model_version", "scored_at"
_MLFLOW_EVALUATORS = {f"mlflow.models.evaluation.evaluators.{n}" for n in ("classifier", "shap")}


@dataclass(frozen=True)
class ScoredRows:
    """``prediction``, a probability for each class, and three columns for each reason asked for.

    ``stats`` is what the model's monitor measured in the rows.
    """

    columns: dict[str, NDArray | pd.Series]
    index: pd.Index | None
    stats: BatchStats

    @cached_property
    def table(self) -> pd.DataFrame:
        """The columns as a frame. It is made on demand: for one row it costs half a prediction."""
        return pd.DataFrame(self.columns, self.index, copy=False)


def answer(model: Model, rows: Any, locate: Locate | None = None, reasons: Any = 0) -> ScoredRows:
    """Answer raw rows, each with its ``reasons`` strongest reasons: a count, which may be text.

    Every way of answering comes through here: a file, a job's output, a request and MLflow.
    """
    count = _reason_count(reasons)
    encoded = model.schema.encode(rows, model.needed, locate)
    predictions = model.predict_encoded(encoded.values)
    columns: dict[str, Any] = {"prediction": model.labels(predictions)}
    for label, column in zip(model.classes, predictions.probabilities.T, strict=True):
        columns[f"{PROBABILITY}{label}"] = column
    if count:
        columns |= reasons_table(model, rows, encoded.values, count).items()
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    return ScoredRows(columns, index, model.monitor.check(encoded, predictions))


def load(folder: str) -> "_Pyfunc":
    """Return the object that ``mlflow.pyfunc.load_model`` wraps."""
    return _Pyfunc(load_model(Path(folder)))


def is_one_row(given: Mapping[Any, Any]) -> bool:
    """Tell a row by name from columns by name. Only a row holds an object, or no list at all."""
    cells = given.values()
    return any(isinstance(cell, Mapping) for cell in cells) or not any(
        getattr(cell, "ndim", isinstance(cell, list)) for cell in cells
    )


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self.model, self._flatten = model, Flattener(model.schema)

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> Any:
        self.model.refresh_events()
        scored = answer(self.model, self._table(rows), reasons=(params or {}).get("reasons"))
        if sentences := texts(scored.stats.findings(), "warning", "alert"):
            warnings.warn(" ".join(sentences), stacklevel=2)
        return scored.table["prediction"].to_numpy() if _is_evaluated() else scored.table

    def _table(self, given: Any) -> Any:
        """Return any of MLflow's forms of input as a table without nested objects."""
        if isinstance(given, pd.Series):
            given = given.to_dict()
        if isinstance(given, Mapping):
            given = [given] if is_one_row(given) else pd.DataFrame(dict(given))
        if isinstance(given, list) and given and isinstance(given[0], Mapping):
            flat = self._flatten(given)
            return pd.DataFrame(flat.rows(), columns=flat.columns)
        if not isinstance(rows := as_frame(given), pd.DataFrame):
            return rows
        # Spark names the columns that it is given one by one "0", "1" and so on.
        if rows.columns.tolist() == list(map(str, range(rows.shape[1]))) and not (
            set(rows.columns) & set(self.model.schema.inputs)
        ):
            return rows.set_axis(pd.RangeIndex(rows.shape[1]), axis=1)
        mixed = (rows.iloc[:, at] for at, kind in enumerate(rows.dtypes) if kind == "object")
        if any(dict in set(map(type, cells)) for cells in mixed):
            return self._table(rows.to_dict("records")).set_axis(rows.index)
        return rows


def _reason_count(given: Any) -> int:
    text = "0" if given is None else str(given)
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InputError(f"`reasons` is {quoted(given)}. Give a whole number, such as 3.")
    return int(text)


def _is_evaluated() -> bool:
    """Tell whether `mlflow.models.evaluate` is scoring a classifier, for which it takes one column.

    It passes no parameter and sets no context by which a model could tell.
    """
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(name in _MLFLOW_EVALUATORS for name in callers)
