"""The table that `fewshift suggest` hands to whoever labels."""

import numpy as np
import pandas as pd

from fewshift.columns import match_column, match_labels
from fewshift.errors import InputError
from fewshift.gate import Fingerprints
from fewshift.readers import Table
from fewshift.registry import Package
from fewshift.selection import suggest_rows
from fewshift_flows.intake import WEIGHT


def rows_to_label(package: Package, table: Table, count: int, seed: int = 0) -> pd.DataFrame:
    """Whole rows, so that they can be matched without an id, with a weight and an empty label."""
    model, roles, frame = package.contender.model, package.roles, table.frame
    values = model.schema.encode(frame, model.needed, table.locate).values
    # Rows that the model has learned from were labelled in some other file, or share a group with
    # rows that were, and could not serve as evidence.
    open_rows = ~package.contender.memory.used(Fingerprints.of(frame, roles, model))
    if (label := match_column(frame, roles.label)) is not None:
        open_rows &= match_labels(frame[label], model.classes) == -1
    if not open_rows.any():
        raise InputError(
            f"{table.origin} has no unlabelled row that is new to the model. "
            "If different rows have equal values, give the job an id that is unique across files."
        )
    candidates = np.flatnonzero(open_rows)
    picked = suggest_rows(model, values[candidates], count, seed)
    order = np.argsort(picked.rows)
    rows = frame.iloc[candidates[picked.rows[order]]]
    rows = rows.drop(columns=[label, match_column(frame, WEIGHT)], errors="ignore")
    weights = np.round(picked.weights[order] / picked.weights.mean(), 6)
    added = pd.DataFrame({WEIGHT: weights, label or roles.label: None}, rows.index)
    return pd.concat([rows, added], axis=1)
