"""The body of a request in MLflow's scoring protocol, as rows."""

import json
from dataclasses import replace
from typing import Any

import pandas as pd

from fewshift.columns import Locate
from fewshift.errors import InputError
from fewshift.pyfunc import as_rows
from fewshift.readers import ReadOptions, read_bytes
from fewshift.registry import Package

JSON, CSV, PARQUET = "application/json", "text/csv", "application/vnd.apache.parquet"
_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")


def parse(body: bytes, media_type: str, package: Package) -> tuple[pd.DataFrame, Locate | None]:
    if media_type == JSON:
        return _from_json(body), None
    # The job's spellings of numbers, dates and gaps hold here too; the layout of its files does not.
    kept = {key: getattr(package.options, key) for key in ("date_order", "missing")}
    options = ReadOptions("csv" if media_type == CSV else "parquet", max_gigabytes=1, **kept)
    if package.options.decimal_mark == ".":
        options = replace(options, decimal=".", thousands=package.options.thousands)
    table = read_bytes(body, options, package.roles, package.contender.model.schema)
    return table.frame, table.locate


def _from_json(body: bytes) -> pd.DataFrame:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None
    forms = [form for form in _FORMS if isinstance(document, dict) and form in document]
    if len(forms) != 1:
        raise InputError(f"The body must be an object with exactly one of {', '.join(_FORMS)}.")
    (form,) = forms
    try:
        frame = _split(document[form]) if form == "dataframe_split" else _rows(document[form])
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{form} is not a table: {error}") from None
    for position, dtype in enumerate(frame.dtypes.tolist()):
        for cell in frame.iloc[:, position] if dtype == "object" else ():
            if isinstance(cell, list | dict) or (isinstance(cell, int) and abs(cell) > 1e300):
                name = frame.columns[position]
                raise InputError(f"Column {name!r} holds a list, an object or a vast number.")
    return frame


def _split(content: Any) -> pd.DataFrame:
    if not isinstance(content, dict) or "data" not in content:
        raise ValueError('it needs "columns" and "data".')
    return _grid(content["data"], content.get("columns"))


def _rows(content: Any) -> pd.DataFrame:
    if isinstance(content, dict) or (content and all(isinstance(row, dict) for row in content)):
        return as_rows(content)
    return _grid(content, None)


def _grid(rows: Any, columns: Any) -> pd.DataFrame:
    """pandas would pad a short row with gaps, which hides that its values have slipped."""
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise ValueError("it must hold a list of rows.")
    if columns is not None and not all(isinstance(name, str | int) for name in columns):
        raise ValueError('"columns" must be a list of names.')
    width = len(columns if columns is not None else rows[0] if rows else ())
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise ValueError(f"row {number} has {len(row)} values, not {width}.")
    return pd.DataFrame(rows, columns=columns)
