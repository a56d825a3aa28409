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

from fewshift.drift.checks import Outliers
from fewshift.drift.profile import AnswerProfile
from fewshift.errors import InputError
from fewshift.findings import counted, listed, quoted
from fewshift.methods.matrices import sample_values
from fewshift.model.model import Model
from fewshift.model.reasons import reasons_table
from fewshift.model.storage import load_model
from fewshift.tables.cells import Locate
from fewshift.tables.frames import as_frame
from fewshift.tables.records import Flattener
from fewshift.tables.schema import Oddities

_MLFLOW_EVALUATORS = {f"mlflow.models.evaluation.evaluators.{n}" for n in ("classifier", "shap")}


@dataclass(frozen=True)
class Remarks:
    """What was unusual in some rows. Those of several batches add up."""

    oddities: Oddities
    far: tuple[str, ...]
    answered: AnswerProfile
    expected: AnswerProfile | None
    outliers: Outliers

    def __add__(self, other: "Remarks") -> "Remarks":
        far = tuple(dict.fromkeys(self.far + other.far))
        answered = self.answered + other.answered
        outliers = self.outliers + other.outliers
        return Remarks(self.oddities + other.oddities, far, answered, self.expected, outliers)

    @property
    def warnings(self) -> tuple[str, ...]:
        far = (
            f"These rows are far from those that the model was adapted to, in "
            f"{counted(len(self.far), 'feature')}: {listed(self.far)}. Retrain with them as target."
        )
        unexpected = self.expected.departures(self.answered) if self.expected else ()
        shifted = [far] if self.far else []
        return (*self.oddities.notes, *self.outliers.warnings, *shifted, *unexpected)


@dataclass(frozen=True)
class Answers:
    """``prediction``, a probability for each class, and three columns for each reason asked for."""

    columns: dict[str, NDArray | pd.Series]
    index: pd.Index | None
    remarks: Remarks

    @cached_property
    def table(self) -> pd.DataFrame:
        """Made on demand: for one row it costs half of what the model does."""
        return pd.DataFrame(self.columns, self.index, copy=False)


def answer(model: Model, rows: Any, locate: Locate | None = None, reasons: Any = 0) -> Answers:
    """Answer raw rows, each with its ``reasons`` strongest reasons: a count, which may be text."""
    count = _reason_count(reasons)
    encoded = model.schema.encode(rows, model.needed, locate)
    predictions = model.predict_encoded(encoded.values)
    columns: dict[str, Any] = {
        f"probability_{label}": column
        for label, column in zip(model.classes, predictions.probabilities.T, strict=True)
    }
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    columns = {"prediction": model.labels(predictions), **columns}
    if count:
        columns |= reasons_table(model, rows, encoded.values, count).items()
    answered = AnswerProfile.of(predictions, model.classes, model.positive)
    far, outliers = far_features(model, encoded.values), Outliers.of(model, encoded.values)
    return Answers(
        columns, index, Remarks(encoded.oddities, far, answered, model.expected, outliers)
    )


def _reason_count(given: Any) -> int:
    text = "0" if given is None else str(given)
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InputError(f"`reasons` is {quoted(given)}. Give a whole number, such as 3.")
    return int(text)


def far_features(model: Model, values: Any) -> tuple[str, ...]:
    """The features that a model relies on in which encoded rows are far from its profile.

    Dates that have only run on do not count: that is true of every new batch.
    """
    profile, schema = model.profile, model.schema

    def ran_on(index: int) -> bool:
        if (column := schema.feature_columns[index]).kind != "date":
            return bool(column.cycles)
        # A date is encoded as the time since the training table's median.
        return bool((sample_values(values[:, [index]], 500, 500) >= 0).mean() > 0.5)

    far = profile.compare(values).features if values.shape[0] else ()
    return tuple(schema.feature_names[i] for i in far if model.relies_on[i] and not ran_on(i))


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
        answers = answer(self.model, self._table(rows), reasons=(params or {}).get("reasons"))
        if remarks := answers.remarks.warnings:
            warnings.warn(" ".join(remarks), stacklevel=2)
        return answers.table["prediction"].to_numpy() if _is_evaluated() else answers.table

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


def _is_evaluated() -> bool:
    """Tell whether `mlflow.models.evaluate` is scoring a classifier, for which it takes one column.

    It passes no parameter and sets no context by which a model could tell.
    """
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(name in _MLFLOW_EVALUATORS for name in callers)


def load(folder: str) -> _Pyfunc:
    """The object that ``mlflow.pyfunc.load_model`` wraps."""
    return _Pyfunc(load_model(Path(folder)))
