"""Decide from a training table which columns are features."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fewshift.columns._categories import may_name_rows, whole_number_role
from fewshift.columns._cells import Locate, row_namer
from fewshift.columns._column import Column
from fewshift.columns._frames import as_table, cells_at, is_plain, positional_names
from fewshift.columns._kinds import Judge, offsets
from fewshift.columns._leaks import cycle_notes, leak_notes
from fewshift.columns._missing import spelled
from fewshift.columns._names import Roles, match_names
from fewshift.columns._schema import Schema
from fewshift.columns._survey import survey_numbers
from fewshift.errors import InputError
from fewshift.wording import counted, listed


def infer_schema(
    rows: Any,
    roles: Roles | None = None,
    labels: Any = None,
    locate: Locate | None = None,
) -> Schema:
    """The schema of a data frame, array or sparse matrix, with notes on what was set aside.

    Role columns that the table lacks are passed over. ``labels`` are class codes, -1 where
    unlabelled, and serve only to warn of a column that gives them away.
    """
    roles, rows = roles or Roles(), as_table(rows)
    named = isinstance(rows, pd.DataFrame) and not isinstance(rows.columns, pd.RangeIndex)
    if 0 in rows.shape:
        raise InputError(
            f"The table has {rows.shape[0]} sample(s) and {rows.shape[1]} feature(s) "
            f"(shape={rows.shape}) while a minimum of 1 is required."
        )
    if sparse.issparse(rows):
        every = tuple(positional_names(rows.shape[1]))
        return Schema(tuple(Column(n, "number") for n in every), every, named=False, sparse=True)
    frame = pd.DataFrame(rows, copy=False) if not isinstance(rows, pd.DataFrame) else rows
    names = [str(name) for name in frame.columns] if named else positional_names(frame.shape[1])
    match_names(names, names)
    reserved = set(match_names(roles.reserved, names))
    forced = dict(zip(match_names(list(roles.types), names), roles.types.values(), strict=True))
    (time,) = match_names([roles.time], names) if roles.time else (None,)
    if forced.get(time) == "date":  # the user asks for its cycles
        reserved.discard(time)
    positions = [position for position in range(len(names)) if position not in reserved]
    dtypes = frame.dtypes.tolist()
    thin = {p for p in positions if isinstance(dtypes[p], pd.SparseDtype)}
    plain = [
        p
        for p in positions
        if is_plain(dtypes[p]) and dtypes[p].kind != "b" and forced.get(p, "number") == "number"
    ]
    judge = Judge(frame.attrs, locate or row_namer(frame))
    verdicts: dict[int, Column | str] = {p: Column(names[p], "number") for p in thin}
    for position in plain:
        name = names[position]
        may_be_id = named and (dtypes[position].kind in "iu" or may_name_rows(name))
        if not (may_be_id and whole_number_role(name, frame.iloc[:, position].to_numpy(float))):
            forced[position] = "number"
    verdicts |= _plain_verdicts(frame, [p for p in plain if p in forced], names, judge)
    for position in positions:
        if position not in verdicts:
            cells = cells_at(frame, position).rename(names[position])
            verdicts[position] = judge.verdict(cells, forced.get(position))
    if time is not None and isinstance(dated := verdicts.get(time), Column):
        verdicts[time] = replace(dated, runs_on=True) if dated.cycles else "advancing date"
    columns = tuple(column for p in positions if isinstance(column := verdicts[p], Column))
    set_aside = tuple((names[p], why) for p in positions if isinstance(why := verdicts[p], str))
    notes = [*judge.notes, *missing_notes((c.name, code) for c in columns for code in c.missing)]
    notes += set_aside_notes(set_aside)
    if not columns:
        raise InputError(
            f"No column is left to learn from, with {counted(len(frame), 'sample')}. "
            + (" ".join(notes) + " `types` in the job file keeps a column." if notes else "")
        )
    inputs = tuple(names[position] for position in positions)
    schema = Schema(columns, inputs, set_aside, roles.reserved, named, bool(thin))
    if labels is not None and not thin:
        notes += leak_notes(schema, frame.set_axis(names, axis=1), np.asarray(labels))
        if time is not None and time not in verdicts:
            notes += cycle_notes(cells_at(frame, time).rename(names[time]), np.asarray(labels))
    return replace(schema, notes=tuple(notes))


def set_aside_notes(set_aside: Iterable[tuple[str, str]]) -> list[str]:
    """A note for each reason, from pairs of a column's name and why it was set aside."""
    columns = defaultdict(list)
    for name, reason in set_aside:
        columns[reason].append(name)
    return [
        f"Set aside {counted(len(names), f'{reason} column')}: {listed(names, 10)}."
        for reason, names in columns.items()
    ]


def missing_notes(found: Iterable[tuple[str, float]], where: str = "") -> list[str]:
    """A note for each code for "missing", from pairs of a column's name and a code in it."""
    columns = defaultdict(list)
    for name, code in found:
        columns[spelled(code)].append(name)
    return [
        f'The value {code} in {where}{listed(names, 10)} is likely a code for "missing", and is read '
        f"as a gap. If it is a real value, set `not_missing: [{code}]` under `read:` in the job file."
        for code, names in columns.items()
    ]


def _plain_verdicts(
    frame: pd.DataFrame, plain: list[int], names: list[str], judge: Judge
) -> dict[int, Column | str]:
    """Verdicts on all the columns of plain numbers that need no look of their own."""
    if not plain:
        return {}
    survey = survey_numbers(frame, np.array(plain))
    centres = offsets(survey.sample).tolist()
    verdicts: dict[int, Column | str] = {}
    for index, position in enumerate(plain):
        low, high = float(survey.low[index]), float(survey.high[index])
        if low > high:
            verdicts[position] = "empty"
        elif low == high and not survey.has_gaps[index]:
            verdicts[position] = "constant"
        elif low < high and not survey.may_have_codes[index]:
            verdicts[position] = judge.number(
                names[position], offset=centres[index], span=(low, high)
            )
    return verdicts
