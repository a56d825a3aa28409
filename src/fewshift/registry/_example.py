"""What a model takes as input, for MLflow to show: its columns, and rows that are nobody's."""

from datetime import date
from typing import Any

import pandas as pd

from fewshift.columns import Column, Schema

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
