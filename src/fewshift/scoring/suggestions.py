"""The table that `fewshift suggest` hands to whoever labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.gate.version import Fingerprints
from fewshift.registry.versions import Package
from fewshift.tables.labels import match_labels
from fewshift.tables.names import SUGGESTED, Roles, match_column
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import Location, read_table
from fewshift.tables.storage import file_stamp, list_files
from fewshift.tables.table import Table
from fewshift.tables.write import write_table
from fewshift.training.suggestions import suggest_rows


def write_suggestions(
    package: Package, location: Location, options: ReadOptions, out: str, count: int, seed: int
) -> tuple[int, list[Finding]]:
    """Write up to ``count`` rows of a table to be labelled. Return their number, and any warnings."""
    table = read_table(location, options, package.roles, package.model.schema)
    picked, on_events = _picked(package, table, count, seed)
    rows = write_table(out, _as_written(picked, location, options, package.roles))
    findings = [*table.notes, *on_events]
    if rows < count:
        findings.append(Finding("few_unlabelled", f"Only {rows} rows lack a label.", "warning"))
    return rows, findings


def _picked(
    package: Package, table: Table, count: int, seed: int
) -> tuple[pd.DataFrame, tuple[Finding, ...]]:
    """Pick rows to label, with a weight and an empty label, and say what is wrong with their events.

    The rows are whole, to match without an id.
    """
    model, roles, frame = package.model, package.roles, table.frame
    encoded = model.schema.encode(frame, model.needed, table.locate)
    # Rows that the model has learned from were labelled in some other file, or share a group with
    # rows that were, and could not serve as evidence.
    open_rows = ~package.version.memory.used(Fingerprints.of(frame, roles, model))
    if (label := match_column(frame, roles.label)) is not None:
        open_rows &= match_labels(frame[label], model.classes) == -1
    if not open_rows.any():
        raise InputError(
            f"{table.origin} has no unlabelled row that is new to the model. "
            "If different rows have equal values, give the job an id that is unique across files."
        )
    candidates = np.flatnonzero(open_rows)
    picked = suggest_rows(model, encoded.values[candidates], count, seed)
    order = np.argsort(picked.rows)
    rows = frame.iloc[candidates[picked.rows[order]]]
    rows = rows.drop(columns=[label, match_column(frame, SUGGESTED)], errors="ignore")
    weights = np.round(picked.weights[order] / picked.weights.mean(), 6)
    added = pd.DataFrame({SUGGESTED: weights, label or roles.label: None}, rows.index)
    return pd.concat([rows, added], axis=1), encoded.counts.findings


def _as_written(
    rows: pd.DataFrame, file: Location, options: ReadOptions, roles: Roles
) -> pd.DataFrame:
    """Spell whole numbers as the file does: a postcode keeps its zeros, a count gains no ".0"."""
    numbers = rows.drop(columns=SUGGESTED).select_dtypes("number")
    names = [name for name, cells in numbers.items() if _is_whole(cells)]
    rows = rows.astype(dict.fromkeys(names, "Int64"))
    # A pipe is read only once, and a query may give its rows in another order.
    if not (names and isinstance(file, str | Path) and all(map(file_stamp, list_files(file)))):
        return rows
    types = {**roles.types, **dict.fromkeys(map(str, names), "category")}
    again = read_table(file, options, replace(roles, types=types)).frame
    for name in names:
        text = again[name].reindex(rows.index).astype("str")
        same = (
            pd.to_numeric(text, errors="coerce").astype(float).equals(numbers[name].astype(float))
        )
        if same and text.str.fullmatch(r"0\d+").any():
            rows[name] = text
    return rows


def _is_whole(cells: pd.Series) -> bool:
    dense = not isinstance(cells.dtype, pd.SparseDtype)
    return dense and bool(((cells.dropna() % 1 == 0) & (cells.dropna().abs() < 2**63)).all())
