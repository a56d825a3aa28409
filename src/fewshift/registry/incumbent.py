"""Loading an MLflow model that fewshift did not make, and reading its answers. Nothing is written."""

import tempfile
from collections.abc import Sequence
from typing import Any

import mlflow.artifacts
import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.pyfunc import PyFuncModel
from mlflow.store.artifact.utils.models import get_model_name_and_version
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.evaluation.answers import Predictions, codes_among
from fewshift.findings import listed
from fewshift.redaction import without_credentials
from fewshift.registry.store import Store
from fewshift.tables.names import Roles, find_column, match_column

_DECISION_COLUMNS = ("prediction", "predictions", "label", "class")


def ask_incumbent(
    store: Store,
    uri: str,
    rows: pd.DataFrame,
    roles: Roles,
    classes: Sequence[Any],
    positive: int | None,
) -> tuple[Predictions, bool]:
    """Return a model's answers for raw rows, and whether it gave probabilities.

    The answers are in the codes of ``classes``, with one more for any other class. With no rows,
    the model is only loaded, so that a wrong address is found at once.
    """
    shown = without_credentials(uri)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = mlflow.artifacts.download_artifacts(
                _located(store, uri), dst_path=scratch, tracking_uri=store.uri
            )
            model = mlflow.pyfunc.load_model(folder, suppress_warnings=True)
        except Exception as error:  # its own code runs, and may raise anything
            problem = f"The incumbent {shown} cannot be loaded. {error}"
            raise InputError(without_credentials(problem)) from error
        if len(rows) == 0:
            return Predictions.certain(np.empty(0, np.intp), len(classes) + 1), False
        try:
            return _answers(model, rows, roles, classes, positive)
        except Exception as error:
            problem = f"The incumbent {shown} cannot score the target. {error}"
            raise InputError(without_credentials(problem)) from error


def _located(store: Store, uri: str) -> str:
    """Look a model's or a run's address up in this store; MLflow would ask the process's default."""
    client = store.client
    if uri.startswith("runs:/"):
        run_id, _, path = uri.removeprefix("runs:/").strip("/").partition("/")
        run = client.get_run(run_id)
        outputs = run.outputs.model_outputs if run.outputs else []
        logged = (client.get_logged_model(output.model_id) for output in outputs)
        named = (model.artifact_location for model in logged if model.name == path)
        return next(named, f"{run.info.artifact_uri}/{path}")
    if not uri.startswith("models:/"):
        return uri
    found = get_model_name_and_version(client, uri)
    if len(found) == 1:
        return client.get_logged_model(found[0]).artifact_location
    return _located(store, client.get_model_version_download_uri(*found))


def _answers(
    model: PyFuncModel,
    rows: pd.DataFrame,
    roles: Roles,
    classes: Sequence[Any],
    positive: int | None,
) -> tuple[Predictions, bool]:
    try:
        estimator: Any = model.get_raw_model()
    except NotImplementedError:
        estimator = None
    inputs = _inputs(model, estimator, rows, roles)
    predict = model.predict
    booster = getattr(estimator, "booster_", estimator)
    if getattr(booster, "pandas_categorical", None) and isinstance(inputs, pd.DataFrame):
        # LightGBM wants its categories as such, and MLflow's wrapper would make them text again.
        text = inputs.select_dtypes(exclude=["number", "bool"]).columns
        inputs, predict = inputs.astype(dict.fromkeys(text, "category")), estimator.predict
    decisions, probabilities = _read_output(predict(inputs), classes, positive)
    if probabilities is None and hasattr(estimator, "predict_proba"):
        # MLflow's wrapper of a scikit-learn classifier gives only the decisions.
        codes = _codes(estimator.classes_, classes, positive)
        probabilities = estimator.predict_proba(inputs) @ np.eye(len(classes) + 1)[codes]
    if len(decisions) != len(rows):
        raise InputError(f"It gave {len(decisions):,} answers for {len(rows):,} rows.")
    if probabilities is None:
        return Predictions.certain(decisions, len(classes) + 1), False
    return Predictions(decisions, probabilities), True


def _inputs(
    model: PyFuncModel, estimator: Any, rows: pd.DataFrame, roles: Roles
) -> pd.DataFrame | NDArray:
    """Pick the columns that the model names, in its order and types; else all but the roles."""
    schema = model.metadata.get_input_schema()
    label = match_column(rows, roles.label)
    rows = rows.drop(columns=[label] if label else []).reset_index(drop=True)
    if schema is not None and not schema.is_tensor_spec() and schema.has_input_names():
        specs = [s for s in schema.inputs if s.required or match_column(rows, s.name) is not None]
        return pd.DataFrame({s.name: _typed(_column(rows, s.name), s.type) for s in specs})
    if (names := _fitted_names(estimator)) is not None:
        return pd.DataFrame({name: _column(rows, name) for name in names})
    named = (roles.id, roles.group, roles.time, roles.weight, "selection_weight", *roles.ignore)
    features = rows.drop(columns=[match_column(rows, name) for name in named], errors="ignore")
    if schema is not None and schema.is_tensor_spec():
        return features.to_numpy(schema.numpy_types()[0])
    return features


def _fitted_names(estimator: Any) -> list[str] | None:
    if callable(getattr(estimator, "feature_name", None)):  # a LightGBM booster
        names = estimator.feature_name()
    else:
        names = getattr(estimator, "feature_names_in_", None)
    # LightGBM makes these names up for an array.
    return None if names is None or names[0] == "Column_0" else list(names)


def _column(rows: pd.DataFrame, name: str) -> pd.Series:
    return rows[find_column(rows, name, "the target")]


def _typed(column: pd.Series, kind: Any) -> pd.Series:
    """Cast a column as a signature asks, since MLflow refuses even whole numbers as doubles."""
    name = getattr(kind, "name", None)
    if name == "string":
        return column.astype("str").astype(object).where(column.notna(), None)
    if name in ("integer", "long", "float", "double"):
        numbers = pd.to_numeric(column)
        is_lossless = name in ("float", "double") or bool((numbers % 1 == 0).all())
        return numbers.astype(kind.to_numpy()) if is_lossless else numbers
    return pd.to_datetime(column) if name == "datetime" else column


def _read_output(
    output: Any, classes: Sequence[Any], positive: int | None
) -> tuple[NDArray, NDArray | None]:
    """Read decisions, probabilities or both from whatever a model's ``predict`` returned."""
    table, spread = pd.DataFrame(output), np.eye(len(classes) + 1)
    if table.shape[1] == 1:
        return _read_column(table.iloc[:, 0], classes, positive)
    decided = next(filter(None, (match_column(table, n) for n in _DECISION_COLUMNS)), None)
    chances = table.drop(columns=[decided] if decided else []).select_dtypes("number")
    names = [str(name).removeprefix("probability_") for name in chances.columns]
    probabilities = None
    if len(names) > 1:
        codes = codes_among(names, classes)
        if isinstance(table.columns, pd.RangeIndex) and len(names) == len(classes):
            # An array's columns follow the sorted classes, as in scikit-learn.
            codes = np.array(sorted(range(len(classes)), key=lambda code: classes[code]))
        if codes.max() < len(classes):
            probabilities = chances.to_numpy(float) @ spread[codes]
    elif len(names) == 1:
        probabilities = _read_column(chances.iloc[:, 0], classes, positive)[1]
    if decided is not None:
        return _codes(table[decided], classes, positive), probabilities
    if probabilities is None:
        raise InputError(
            f"Its answer has the columns {listed(table.columns)}. It should be a class for each "
            "row, a probability of the positive class, or a probability for each class."
        )
    return probabilities.argmax(axis=1), probabilities


def _read_column(
    answers: pd.Series, classes: Sequence[Any], positive: int | None
) -> tuple[NDArray, NDArray | None]:
    is_probability = (
        answers.dtype.kind == "f" and answers.between(0, 1).all() and (answers % 1 > 0).any()
    )
    if not (is_probability and len(classes) == 2 and positive is not None):
        return _codes(answers, classes, positive), None
    # Of the classes 0 and 1 it is the probability of 1, whichever of them is the rarer.
    one = _codes([1], classes, positive)[0]
    probabilities = np.zeros((len(answers), 3))
    probabilities[:, one], probabilities[:, 1 - one] = answers, 1 - answers
    return probabilities.argmax(axis=1), probabilities


def _codes(labels: Any, classes: Sequence[Any], positive: int | None) -> NDArray:
    """Match a model's classes to the job's by name; failing that, 1 or true is the positive one."""
    labels = pd.Series(labels)
    if (codes := codes_among(labels, classes)).min() < len(classes):
        return codes
    if len(classes) == 2 and positive is not None and labels.isin([0, 1]).all():
        return np.where(labels == 1, positive, 1 - positive)
    raise InputError(
        f"It answers {listed(labels.unique(), 3)}, and the job's classes are {listed(classes, 10)}."
    )
