"""Joining labels that arrive in another file to the rows they belong to."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import (
    Roles,
    Schema,
    counted,
    encode_labels,
    find_column,
    fingerprint_values,
    match_column,
)
from fewshift.errors import InputError
from fewshift.readers import Table
from fewshift_flows.intake.tables import Tables

WEIGHT = "selection_weight"


def join_by_id(tables: Tables, roles: Roles) -> Tables:
    def keys(table: Table) -> NDArray:
        return fingerprint_values(
            table.frame[find_column(table.frame, str(roles.id), table.origin)]
        )

    return _join(tables, str(roles.label), keys)


def join_by_values(tables: Tables, roles: Roles, schema: Schema) -> Tables:
    """Without an id, a file of labels must repeat the rows, as `fewshift suggest` writes them."""

    def keys(table: Table) -> NDArray:
        try:
            return schema.fingerprints(table.frame)
        except InputError as error:
            raise InputError(
                f"The labels in {table.origin} cannot be matched to rows. Give the job an id "
                f"column, or keep every column in the file of labels. {error}"
            ) from None

    return _join(tables, str(roles.label), keys)


def _join(tables: Tables, label: str, keys: Callable[[Table], NDArray]) -> Tables:
    if (late := tables.labels) is None:
        return tables
    given = late.frame[find_column(late.frame, label, late.origin)]
    late_keys = keys(late)
    usable = np.flatnonzero((encode_labels(given).codes[0] >= 0) & (late_keys != 0))
    # Of two labels for one row, the later is the correction.
    usable = usable[~pd.Index(late_keys[usable]).duplicated(keep="last")]
    index, matched, corrected = pd.Index(late_keys[usable]), np.zeros(len(usable), bool), 0
    joined = []
    for table in tables.sides:
        found = index.get_indexer(keys(table))
        rows, theirs = np.flatnonzero(found >= 0), usable[found[found >= 0]]
        matched[found[rows]] = True
        frame = table.frame.copy(deep=False)
        if len(rows) and (own := match_column(frame, label)) is not None:
            old, new = encode_labels(frame[own].iloc[rows], given.iloc[theirs]).codes
            corrected += int(np.sum((old >= 0) & (old != new)))
        for name in (label, WEIGHT):
            if len(rows) and (column := match_column(late.frame, name)) is not None:
                _fill(frame, name, rows, late.frame[column].iloc[theirs])
        joined.append(replace(table, frame=frame))
    notes = []
    if strays := usable[~matched].tolist():
        notes.append(
            f"No row was found for {counted(len(strays), 'label')}, the first in "
            f"{late.locate(strays[0])}."
        )
    if corrected:
        notes.append(f"{late.origin} replaces the label of {counted(corrected, 'row')}.")
    target = joined[1] if len(joined) > 1 else None
    return replace(tables, source=joined[0], target=target, notes=(*tables.notes, *notes))


def _fill(frame: pd.DataFrame, name: str, rows: NDArray, values: pd.Series) -> None:
    own = match_column(frame, name)
    cells = np.full(len(frame), None) if own is None else frame[own].to_numpy(object, copy=True)
    cells[rows] = values.to_numpy(object)
    frame[name if own is None else own] = pd.Series(cells, frame.index, object)
