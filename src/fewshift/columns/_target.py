"""What the target's rows add to a schema that was inferred from the source."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from fewshift.columns._categories import FEW_LEVELS, infer_category
from fewshift.columns._column import Column
from fewshift.columns._frames import as_table, cells_at, is_plain
from fewshift.columns._infer import missing_notes
from fewshift.columns._labelled import with_labelled_rows
from fewshift.columns._missing import find_codes
from fewshift.columns._names import name_key
from fewshift.columns._numbers import turned_to_codes
from fewshift.columns._schema import Schema
from fewshift.columns._survey import survey_numbers
from fewshift.wording import counted, listed, quoted

_MOST_OF_THE_SOURCE = 0.95
_NEARLY_ALL = 0.98
_ENOUGH_ROWS = 30
_NOTES = {
    "advancing date": "Set aside {} in which the target is later than the source: {}. To learn from "
    "a date, give it as an age.",
    "id-like": "Set aside {} of which the target has nearly only new values: {}.",
}


def for_target(
    schema: Schema, source: Any, target: Any, trust: Collection[str] = (), labelled: Any = None
) -> Schema:
    """The schema for a model that will meet rows like the target's. It reads no labels.

    Codes for "missing" in the target become gaps, ranges widen, and a number that turns out to have
    codes with letters becomes a category. The rows that ``labelled`` masks add their levels, and
    columns that were constant in the source. Dates that only say when a row was made, and ids that
    do not come back, are set aside unless in ``trust``: they differ in every new batch, and what
    the source teaches about them cannot apply to later rows. Such a date keeps its cycles.
    """
    source, target = as_table(source), as_table(target)
    if sparse.issparse(target) or not target.shape[0]:
        return schema
    framed = isinstance(source, pd.DataFrame) and isinstance(target, pd.DataFrame)
    if framed and np.shape(labelled) == (len(target),) and np.any(labelled):
        schema = with_labelled_rows(schema, source, target, labelled)
    places, places_before = schema.positions(target), schema.positions(source)
    columns = _with_target_numbers(schema.columns, target, places)
    pairs = zip(schema.columns, columns, strict=True)
    found = [(a.name, code) for a, b in pairs for code in b.missing if code not in a.missing]
    notes = [*schema.notes, *missing_notes(found, "the target's ")]
    reasons, dtypes = {}, _dtypes(target)
    for index, column in enumerate(columns):
        if min(places[index], places_before[index]) < 0:
            continue
        if column.kind == "date":
            before = _moments(column, source, places_before[index])
            after = _moments(column, target, places[index])
            if len(before) and len(after):
                columns[index] = replace(column, latest=float(max(before.max(), after.max())))
                if np.median(after) > np.quantile(before, _MOST_OF_THE_SOURCE):
                    reasons[column.name] = "advancing date"
        elif column.span and not is_plain(dtypes[places[index]]):
            if turned_to_codes(cells_at(target, places[index])):
                cells = cells_at(source, places_before[index]).rename(column.name)
                columns[index] = cast(Column, infer_category(cells, (), notes, wanted=True))
                notes.append(
                    f"{quoted(column.name)} has codes with letters in the target, so its numbers are "
                    "taken as categories."
                )
        elif column.coded and not column.phrases and len(column.categories) > FEW_LEVELS:
            values, unseen = column.parse(cells_at(target, places[index]))
            if unseen.sum() >= max(_ENOUGH_ROWS, _NEARLY_ALL * np.isfinite(values).sum()):
                reasons[column.name] = "id-like"
    trusted = set(map(name_key, trust))
    reasons = {name: why for name, why in reasons.items() if name_key(name) not in trusted}
    if cyclic := [c.name for c in columns if c.cycles and c.name in reasons]:
        columns = [replace(c, runs_on=True) if c.name in cyclic else c for c in columns]
        reasons = {name: why for name, why in reasons.items() if name not in cyclic}
        notes.append(
            f"The target is later than the source in {listed(cyclic, 10)}, so only the place in the "
            "day, week or year is learned, and not the date."
        )
    if len(reasons) == len(columns):
        reasons = {}
    for reason, note in _NOTES.items():
        if names := [name for name, why in reasons.items() if why == reason]:
            kind = "date column" if reason == "advancing date" else "column"
            notes.append(note.format(counted(len(names), kind), listed(names, 10)))
    return replace(
        schema,
        columns=tuple(column for column in columns if column.name not in reasons),
        set_aside=(*schema.set_aside, *reasons.items()),
        notes=tuple(notes),
    )


def _with_target_numbers(
    known: tuple[Column, ...], target: Any, places: np.ndarray
) -> list[Column]:
    columns = list(known)
    numbers = [index for index, column in enumerate(columns) if column.span and places[index] >= 0]
    dtypes = _dtypes(target)
    closer = set(numbers)
    if plain := [index for index in numbers if is_plain(dtypes[places[index]])]:
        survey = survey_numbers(target, places[plain])
        for at in np.flatnonzero(~survey.may_have_codes):
            column = columns[plain[at]]
            low, high = column.span
            wider = (min(low, float(survey.low[at])), max(high, float(survey.high[at])))
            columns[plain[at]] = replace(column, span=wider)
            closer.remove(plain[at])
    for index in closer:
        column = columns[index]
        values = column.parse(cells_at(target, places[index]))[0]
        codes, span = find_codes(
            values[~np.isin(values, column.missing)], column.span, column.not_missing
        )
        columns[index] = replace(
            column, missing=tuple(sorted((*column.missing, *codes))), span=span
        )
    return columns


def _dtypes(rows: Any) -> list[Any]:
    return rows.dtypes.tolist() if isinstance(rows, pd.DataFrame) else [rows.dtype] * rows.shape[1]


def _moments(column: Column, rows: Any, position: int) -> np.ndarray:
    seconds = column.parse(cells_at(rows, position))[0]
    return seconds[np.isfinite(seconds)]
