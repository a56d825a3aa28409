"""Joining labels that arrive in another file to the rows they belong to."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import (
    Roles,
    encode_labels,
    find_column,
    fingerprint_values,
    match_column,
)
from fewshift.errors import InputError
from fewshift.intake._fair_labels import FairLabels, fair_labels, relabelled
from fewshift.intake._tables import Tables
from fewshift.intake._validation import source_schema
from fewshift.jobs.job import Job
from fewshift.readers import Table, combine
from fewshift.wording import counted

WEIGHT = "selection_weight"


def label_rows(job: Job, rows: Table, labels: Table | None) -> FairLabels:
    """Join late labels to all of a job's rows, and apply its label keys."""
    tables = Tables(rows, labels=labels and named_labels(job, labels))
    return fair_labels(job, join_labels(tables, job.roles, job.label_time).source)


def named_labels(job: Job, labels: Table) -> Table:
    """Give a list of positives alone, such as chargebacks, the label column that it may lack."""
    if job.default_label is None or match_column(labels.frame, job.label):
        return labels
    if job.positive is None:
        raise InputError(
            f"{labels.origin} has no column {job.label!r}. If it lists the rows of one class, name "
            "that class as `positive`."
        )
    positive = int(job.positive) if job.positive.isdecimal() else job.positive
    return relabelled(labels, job.label, pd.Series([positive] * len(labels.frame)))


def join_labels(tables: Tables, roles: Roles, dates: str | None = None) -> Tables:
    """Give the source's and the target's rows their late labels, and those labels' ``dates``.

    Rows are found by their id. Without one, a file of labels must repeat the rows' values, as
    `fewshift suggest` writes them.
    """
    if (late := tables.labels) is None:
        return tables
    sides = tables.sides[::-1]  # the target's rows come first
    if roles.id is not None:
        ids = (t.frame[find_column(t.frame, roles.id, t.origin)] for t in (late, *sides))
        late_keys, *keys = map(fingerprint_values, ids)
        return _join(tables, late, roles, late_keys, keys, dates)
    try:
        schema = source_schema(tables.source, roles)
        keys = [schema.fingerprints(table.frame) for table in sides]
    except InputError:  # the rows themselves are faulty, as their check or their encoding will say
        return tables
    try:
        late_keys = schema.fingerprints(late.frame)
    except InputError as error:
        raise InputError(
            f"The labels in {late.origin} cannot be matched to rows. Give the job an id "
            f"column, or keep every column in the file of labels. {error}"
        ) from None
    return _join(tables, late, roles, late_keys, keys, dates)


def _join(
    tables: Tables,
    late: Table,
    roles: Roles,
    late_keys: NDArray,
    keys: list[NDArray],
    dates: str | None,
) -> Tables:
    label, sides = str(roles.label), tables.sides[::-1]
    given = late.frame[find_column(late.frame, label, late.origin)]
    columns = [table.frame.get(match_column(table.frame, label)) for table in sides]
    given_codes, *own_codes = encode_labels(given, *columns).codes
    labels = pd.DataFrame({"key": late_keys, "new": given_codes}).reset_index(names="line")
    labels = labels[(labels["new"] >= 0) & (labels["key"] != 0)]
    rows = pd.concat(
        pd.DataFrame({"key": keys[side], "side": side, "old": codes if len(codes) else -1})
        for side, codes in enumerate(own_codes)
    ).reset_index(names="row")
    rows = rows[rows["key"].isin(labels["key"])]
    # Only a key that names one row can correct a label. Otherwise it fills the gaps.
    shared = rows["key"].duplicated(keep=False)
    alone, gaps = rows[~shared], rows[shared & (rows["old"] < 0)]
    latest = labels.drop_duplicates("key", keep="last")
    if roles.id is None:
        # Equal values are not one row, so each label goes to one of them.
        ours, theirs = (part.assign(turn=part.groupby("key").cumcount()) for part in (gaps, labels))
        pairs = pd.concat([alone.merge(latest), ours.merge(theirs)])
    else:
        _refuse_ambiguous(gaps, sides, roles, late)
        pairs = pd.concat([alone, gaps]).merge(latest)
    joined = []
    for side, table in enumerate(sides):
        frame, found = table.frame.copy(deep=False), pairs[pairs["side"] == side]
        for name in filter(None, (label, WEIGHT, dates)):
            if len(found) and (column := match_column(late.frame, name)) is not None:
                _fill(frame, name, found["row"].to_numpy(), late.frame[column].iloc[found["line"]])
        joined.append(replace(table, frame=frame))
    notes = []
    if not np.any(given_codes >= 0):
        notes.append(f"{late.origin} has no label in its column {label!r}. Was it saved?")
    if strays := labels["line"][~labels["key"].isin(rows["key"])].tolist():
        notes.append(
            f"No row was found for {counted(len(strays), 'label')}, the first in "
            f"{late.locate(strays[0])}."
        )
    if corrected := int(((pairs["old"] >= 0) & (pairs["old"] != pairs["new"])).sum()):
        notes.append(f"{late.origin} replaces the label of {counted(corrected, 'row')}.")
    target = joined[0] if len(joined) > 1 else None
    return replace(tables, source=joined[-1], target=target, notes=(*tables.notes, *notes))


def _refuse_ambiguous(gaps: pd.DataFrame, sides: list[Table], roles: Roles, late: Table) -> None:
    """Refuse unlabelled rows that share an id, unless they are copies from overlapping exports."""
    twins = gaps[gaps["key"].duplicated(keep=False)]
    if twins.empty:
        return
    cells = combine([table.take(twins["row"][twins["side"] == i]) for i, table in enumerate(sides)])
    values = cells.frame.drop(
        columns=[match_column(cells.frame, name) for name in (roles.label, roles.id)],
        errors="ignore",
    )
    keys = twins["key"].to_numpy()
    different = pd.Series(keys).duplicated() & ~values.set_index(keys).reset_index().duplicated()
    if different.any():
        second = int(different.argmax())
        first = int(np.argmax(keys == keys[second]))
        raise InputError(
            f"A label in {late.origin} fits two rows with the same {roles.id!r}: "
            f"{cells.locate(first)} and {cells.locate(second)}. The id must name one row across all "
            "files; a column that several rows share is a `group`."
        )


def _fill(frame: pd.DataFrame, name: str, rows: NDArray, values: pd.Series) -> None:
    own = match_column(frame, name)
    cells = np.full(len(frame), None) if own is None else frame[own].to_numpy(object, copy=True)
    cells[rows] = values.to_numpy(object)
    frame[name if own is None else own] = pd.Series(cells, frame.index, object)
