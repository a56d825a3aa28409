"""What the target's rows add to a schema that was inferred from the source."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from fewshift.errors import InputError
from fewshift.findings import counted, listed, quoted
from fewshift.tables.cells import Locate, row_namer
from fewshift.tables.column import Column
from fewshift.tables.dates import cycle_features, cycles_in, parse_dates
from fewshift.tables.frames import as_table, cells_at, is_plain, positional_names, survey_numbers
from fewshift.tables.kinds import (
    FEW_LEVELS,
    LEARNABLE,
    Judge,
    count_levels,
    infer_category,
    may_name_rows,
    offsets,
    whole_number_role,
)
from fewshift.tables.names import Roles, match_names, name_key
from fewshift.tables.numbers import find_codes, spelled, turned_to_codes
from fewshift.tables.schema import Schema

# --- Advice that the labels give on the columns. It never changes the schema.


_ROWS = 2_000
_ACCURACY = 0.99
_CHANCE = 1e-4
# The share of the label's variance below which a cycle would add hardly anything.
_WORTH_LEARNING = 0.01


def leak_notes(schema: Schema, frame: pd.DataFrame, labels: np.ndarray) -> list[str]:
    """Warn of each column that by itself sorts the rows into their classes.

    Rows are ordered by the column, ties at random. If the classes then stand in a few long runs,
    far fewer than shuffled labels would give, the column determines the label.
    """
    known = np.flatnonzero(labels >= 0)
    classes = np.unique(labels[known])
    if len(classes) < 2 or len(known) < 20:
        return []
    random = np.random.default_rng(0)
    share = max(2, _ROWS // len(classes))
    some = [random.permutation(known[labels[known] == code])[:share] for code in classes]
    rows = random.permutation(np.concatenate(some))
    codes = labels[rows]
    features = schema.encode(frame.iloc[rows]).values
    # A vector's places are many and mean nothing alone, so it stands here by its first.
    keys = np.asarray(features)[:, schema.starts[:-1]].T
    blocks = range(0, len(keys), 512)
    faults = np.concatenate([_faults(keys[at : at + 512], codes, len(classes)) for at in blocks])
    shares = np.array([len(members) for members in some]) / len(rows)
    expected = len(rows) * (1 - (shares**2).sum())
    # About the chance that shuffled labels would do as well in any of the columns.
    beyond_luck = len(schema.columns) * np.exp(-expected) < _CHANCE
    leaks = np.flatnonzero(beyond_luck & (faults <= 4 * (1 - _ACCURACY) * expected))
    if not len(leaks):
        return []
    return [
        f"{listed(schema.names[index] for index in leaks)} alone gives the label away. If it is "
        "not known when a prediction is due, leave it out (a job can `ignore` it)."
    ]


def cycle_notes(times: pd.Series, labels: np.ndarray) -> list[str]:
    """Say if the label follows a cycle of the time column, which is no feature by itself."""
    if times.dtype.kind != "M":
        return []
    seconds = parse_dates(times)[0]
    known = (labels >= 0) & ~np.isnan(seconds)
    seconds, labels, found = seconds[known], labels[known], []
    if len(np.unique(labels)) < 2:
        return []
    commonest = labels == np.bincount(labels).argmax()
    for cycle in cycles_in(seconds):
        waves = [wave for wave in cycle_features(seconds, (cycle,)) if np.ptp(wave)]
        explained = sum(np.corrcoef(wave, commonest)[0, 1] ** 2 for wave in waves)
        # By luck, the rows times that share are chi-squared with two degrees of freedom.
        if explained > _WORTH_LEARNING and np.exp(-len(labels) * explained / 2) < _CHANCE:
            found.append(cycle)
    name = quoted(times.name)
    advice = f"To learn from that, set `types: {{{name}: date}}`."
    return [f"The label varies with the {' and '.join(found)} of {name}. {advice}"] if found else []


def _faults(keys: np.ndarray, codes: np.ndarray, classes: int) -> np.ndarray:
    """For each column's values, how often the class changes along their order without need."""
    order = np.argsort(keys, axis=1, kind="stable")
    breaks = np.diff(codes[order], axis=1) != 0
    ordered = np.nan_to_num(np.take_along_axis(keys, order, axis=1), nan=np.inf)
    steps = ordered[:, 1:] != ordered[:, :-1]
    # A pure category may stand anywhere in the order, so breaks between categories are free.
    few = steps.sum(axis=1) < len(codes) / 10
    return np.where(few, (breaks & ~steps).sum(axis=1), breaks.sum(axis=1) - (classes - 1))


# --- Decide from a training table which columns are features.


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


# --- What only the target's labelled rows can teach: new levels, and columns that have come alive.


def with_labelled_rows(
    schema: Schema, source: pd.DataFrame, target: pd.DataFrame, labelled: np.ndarray
) -> Schema:
    """The schema with the levels and columns of which enough labelled target rows have something."""
    columns, rows = {}, np.flatnonzero(labelled)
    for column, place in zip(schema.columns, schema.positions(target), strict=True):
        is_open = column.coded and place >= 0
        columns[column.name] = (
            _with_new_levels(column, cells_at(target, place).iloc[rows]) if is_open else column
        )
    idle = [name for name, why in schema.set_aside if why in ("constant", "empty")]
    places = (match_names(idle, frame.columns.tolist()) for frame in (source, target))
    judge, revived = Judge(target.attrs, row_namer(target)), []
    for name, before, after in zip(idle, *places, strict=True):
        if before is None or after is None:
            continue
        both = [cells_at(source, before)[:LEARNABLE], cells_at(target, after)]
        # A column with stray words stays aside, since the run has not needed it so far.
        with suppress(InputError):
            cells = (
                pd.concat([both[0].dropna(), both[1]], ignore_index=True)
                .infer_objects()
                .rename(name)
            )
            verdict = judge.verdict(cells, None)
            if isinstance(verdict, Column) and _varies(verdict, both[1].iloc[rows]):
                columns[name] = verdict
                revived.append(name)
    set_aside = tuple(pair for pair in schema.set_aside if pair[0] not in columns)
    notes = schema.notes
    if revived:
        outdated = set_aside_notes(schema.set_aside)
        notes = (
            *(note for note in notes if note not in outdated),
            *set_aside_notes(set_aside),
            f"Learned from the target's labelled rows alone, since the source has at most one "
            f"value: {listed(revived, 10)}.",
        )
    ordered = tuple(columns[name] for name in schema.inputs if name in columns)
    return replace(schema, columns=ordered, set_aside=set_aside, notes=notes)


def _with_new_levels(column: Column, cells: pd.Series) -> Column:
    totals, spelling, _ = count_levels(cells[column.parse(cells)[1]], column.not_missing)
    new = [spelling[key] for key in sorted(totals) if totals[key] >= LEARNABLE]
    return replace(column, categories=(*column.categories, *new))


def _varies(column: Column, cells: pd.Series) -> bool:
    """Whether enough of the cells differ from their commonest value."""
    counts = np.unique(column.parse(cells)[0], return_counts=True)[1]
    return bool(counts.sum() - counts.max() >= LEARNABLE)


# --- What the target's rows add to a schema that was inferred from the source.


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
