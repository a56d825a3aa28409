"""Infer a schema from the source's rows, and adjust it to the target's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, listed, quoted, texts
from fewshift.tables.categories import FEW_LEVELS, Category, may_name_rows
from fewshift.tables.cells import Locate, row_namer
from fewshift.tables.column import Column, Context
from fewshift.tables.dates import Date, cycle_features, cycles_in, parse_dates
from fewshift.tables.frames import as_table, cells_at, dtypes_of, is_plain, positional_names
from fewshift.tables.kinds import infer_column
from fewshift.tables.missing_codes import find_codes, plain_spans, spelled
from fewshift.tables.names import Roles, match_column, match_names, name_key
from fewshift.tables.numbers import Number, offsets, turned_to_codes, whole_number_role
from fewshift.tables.schema import Schema
from fewshift.tables.spellings import LEARNABLE

# A date advances if the target's median is later than this share of the source.
_MOST_OF_THE_SOURCE = 0.95
# A category is an id if this share of the target's cells, and at least so many, are unseen.
_NEARLY_ALL, _ENOUGH_ROWS = 0.98, 30
_ADVANCING, _ID_LIKE = "advancing date", "id-like"
# A column leaks the label if it alone is this accurate, in a sample of so many rows.
_LEAK_ACCURACY, _LEAK_ROWS = 0.99, 2_000
# The chance of a false alarm, for a leak and for a cycle.
_CHANCE = 1e-4
# The share of the label's variance below which a cycle would add hardly anything.
_WORTH_LEARNING = 0.01


def infer_schema(
    rows: Any, roles: Roles | None = None, labels: Any = None, locate: Locate | None = None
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
        return Schema(tuple(Number(n) for n in every), every, named=False, sparse=True)
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, copy=False)
    names = [str(name) for name in frame.columns] if named else positional_names(frame.shape[1])
    match_names(names, names)  # refuses a repeated name
    reserved = set(match_names(roles.reserved, names))
    forced = dict(zip(match_names(list(roles.types), names), roles.types.values(), strict=True))
    (time,) = match_names([roles.time], names) if roles.time else (None,)
    if forced.get(time) == Date.kind:  # the user asks for its cycles
        reserved.discard(time)
    kinds = {at: forced.get(at) for at in range(len(names)) if at not in reserved}

    context = Context(frame.attrs, locate or row_namer(frame))
    frame = frame.set_axis(names, axis=1)
    found = _infer_columns(frame, kinds, context, named=named)
    if time is not None and isinstance(dated := found.get(time), Column):
        found[time] = replace(dated, runs_on=True) if dated.cycles else _ADVANCING
    columns = tuple(column for column in found.values() if isinstance(column, Column))
    set_aside = tuple((names[at], why) for at, why in found.items() if isinstance(why, str))
    codes = ((column.name, code) for column in columns for code in column.missing)
    notes = [*context.notes, *_code_notes(codes), *_set_aside_notes(set_aside)]
    if not columns and not roles.keys:
        why = " ".join([*texts(notes), "`types` in the job file keeps a column."]) if notes else ""
        raise InputError(
            f"No column is left to learn from, with {counted(len(frame), 'sample')}. {why}"
        )

    dtypes = dtypes_of(frame)
    is_sparse = any(isinstance(dtypes[at], pd.SparseDtype) for at in kinds)
    inputs = tuple(names[at] for at in kinds)
    schema = Schema(columns, inputs, set_aside, roles.reserved, named, is_sparse, tuple(notes))
    return schema if labels is None else with_label_notes(schema, frame, roles, labels)


def with_label_notes(schema: Schema, frame: pd.DataFrame, roles: Roles, labels: Any) -> Schema:
    """Add notes on columns that give the ``labels`` away, and on cycles of time that they follow."""
    if schema.sparse or not schema.columns:
        return schema
    codes, time = np.asarray(labels), match_column(frame, roles.time)
    notes = [*schema.notes, *_leak_notes(schema, frame, codes)]
    if time is not None and str(time) not in schema.inputs:
        notes += _cycle_notes(cells_at(frame[[time]], 0), codes)
    return replace(schema, notes=tuple(notes))


def for_target(
    schema: Schema, source: Any, target: Any, trust: Collection[str] = (), labelled: Any = None
) -> Schema:
    """The schema for a model that will meet rows like the target's. It reads no labels.

    Codes for "missing" in the target become gaps, ranges widen, and a number that turns out to have
    codes with letters becomes a category. The rows that ``labelled`` masks add their levels, and
    columns that were constant in the source. Dates that only say when a row was made, and ids that
    do not come back, are set aside unless in ``trust``: they differ in every new batch, and what
    is learned about them cannot apply to later rows. Such a date keeps its cycles.
    """
    source, target = as_table(source), as_table(target)
    if sparse.issparse(target) or not target.shape[0]:
        return schema
    framed = isinstance(source, pd.DataFrame) and isinstance(target, pd.DataFrame)
    if framed and np.shape(labelled) == (len(target),) and np.any(labelled):
        schema = _with_labelled_rows(schema, source, target, labelled)
    columns = _with_target_spans(schema, target)
    pairs = zip(schema.columns, columns, strict=True)
    codes = [(a.name, code) for a, b in pairs for code in b.missing if code not in a.missing]
    context = Context({}, str, [*schema.notes, *_code_notes(codes, "the target's ")])
    reasons, cyclic, trusted, dtypes = {}, [], set(map(name_key, trust)), dtypes_of(target)
    places = zip(columns, schema.positions(source), schema.positions(target), strict=True)
    for index, (column, at_source, at) in enumerate(places):
        if min(at_source, at) < 0 or (isinstance(column, Number) and is_plain(dtypes[at])):
            continue
        before, after = cells_at(source, at_source).rename(column.name), cells_at(target, at)
        columns[index], reason = _compared(column, before, after, context)
        if not reason or name_key(column.name) in trusted:
            continue
        if column.cycles:
            columns[index] = replace(columns[index], runs_on=True)
            cyclic.append(column.name)
        else:
            reasons[column.name] = reason
    if cyclic:
        text = (
            f"The target is later than the source in {listed(cyclic, 10)}, so only the place in the "
            "day, week or year is learned, and not the date."
        )
        context.notes.append(Finding("only_cycles_learned", text, columns=tuple(cyclic)))
    if len(reasons) == len(columns):  # a model needs some column
        reasons = {}
    return replace(
        schema,
        columns=tuple(column for column in columns if column.name not in reasons),
        set_aside=(*schema.set_aside, *reasons.items()),
        notes=(*context.notes, *_target_notes(reasons)),
    )


def _infer_columns(
    frame: pd.DataFrame, kinds: dict[int, str | None], context: Context, *, named: bool
) -> dict[int, Column | str]:
    """Return a column, or why it is set aside, for each position and the kind that it must have.

    A wide table's plain numbers are settled in one pass, but for ids, codes and constants.
    """
    names, dtypes, kinds = frame.columns.tolist(), dtypes_of(frame), dict(kinds)
    found: dict[int, Column | str] = {}
    plain = []
    for at, kind in kinds.items():
        if isinstance(dtypes[at], pd.SparseDtype):
            found[at] = Number(names[at])
        elif is_plain(dtypes[at]) and dtypes[at].kind != "b" and kind in (None, Number.kind):
            may_be_id = named and not kind and (dtypes[at].kind in "iu" or may_name_rows(names[at]))
            if not (may_be_id and whole_number_role(names[at], frame.iloc[:, at].to_numpy(float))):
                plain.append(at)
                kinds[at] = Number.kind
    spans, sample = plain_spans(frame, np.array(plain, int))
    centres = offsets(sample).tolist() if plain else []
    for at, span, offset in zip(plain, spans, centres, strict=True):
        if span and span[0] < span[1]:
            found[at] = Number.as_read(names[at], context, offset=offset, span=span)
    return {
        at: found.get(at) or infer_column(cells_at(frame, at).rename(names[at]), context, kind)
        for at, kind in kinds.items()
    }


def _with_labelled_rows(
    schema: Schema, source: pd.DataFrame, target: pd.DataFrame, labelled: np.ndarray
) -> Schema:
    """Add the levels, and the constant columns, of which enough labelled target rows have news."""
    rows, columns = np.flatnonzero(labelled), {}
    for column, at in zip(schema.columns, schema.positions(target), strict=True):
        if isinstance(column, Category) and at >= 0:
            column = column.with_new_levels(cells_at(target, at).iloc[rows])
        columns[column.name] = column
    idle = [name for name, why in schema.set_aside if why in ("constant", "empty")]
    places = (match_names(idle, frame.columns.tolist()) for frame in (source, target))
    context, added = Context(target.attrs, row_namer(target)), []
    for name, at_source, at in zip(idle, *places, strict=True):
        if at_source is None or at is None:
            continue
        before, after = cells_at(source, at_source)[:LEARNABLE].dropna(), cells_at(target, at)
        # A column with faulty cells stays aside, since the run has not needed it so far.
        with suppress(InputError):
            cells = pd.concat([before, after], ignore_index=True).infer_objects().rename(name)
            found = infer_column(cells, context)
            if isinstance(found, Column) and _varies(found, after.iloc[rows]):
                columns[name] = found
                added.append(name)
    set_aside, notes = tuple(p for p in schema.set_aside if p[0] not in columns), schema.notes
    if added:
        text = (
            "Learned from the target's labelled rows alone, since the source has at most one "
            f"value: {listed(added, 10)}."
        )
        notes = (
            *(note for note in notes if note.code != "columns_set_aside"),
            *_set_aside_notes(set_aside),
            Finding("learned_from_target", text, columns=tuple(added)),
        )
    ordered = tuple(columns[name] for name in schema.inputs if name in columns)
    return replace(schema, columns=ordered, set_aside=set_aside, notes=notes)


def _varies(column: Column, cells: pd.Series) -> bool:
    """Whether enough of the cells differ from their commonest value."""
    counts = np.unique(column.parse(cells)[0], return_counts=True)[1]
    return bool(counts.sum() - counts.max() >= LEARNABLE)


def _with_target_spans(schema: Schema, target: Any) -> list[Column]:
    """Widen the span of each number by the target's values, and add the target's codes."""
    columns, places, dtypes = list(schema.columns), schema.positions(target), dtypes_of(target)
    numbers = [index for index, column in enumerate(columns) if column.span and places[index] >= 0]
    plain = [index for index in numbers if is_plain(dtypes[places[index]])]
    spans = dict(zip(plain, plain_spans(target, places[plain])[0], strict=True))
    for index in numbers:
        column = columns[index]
        if ends := spans.get(index):
            ends += column.span
            columns[index] = replace(column, span=(min(ends), max(ends)))
            continue
        values = column.parse(cells_at(target, places[index]))[0]
        values = values[~np.isin(values, column.missing)]
        codes, span = find_codes(values, column.span, column.not_missing)
        missing = tuple(sorted((*column.missing, *codes)))
        columns[index] = replace(column, missing=missing, span=span)
    return columns


def _compared(
    column: Column, source: pd.Series, target: pd.Series, context: Context
) -> tuple[Column, str | None]:
    """Return a column as its cells in both tables make it, and any reason to set it aside."""
    if isinstance(column, Date):
        before, after = (column.parse(cells)[0] for cells in (source, target))
        before, after = before[np.isfinite(before)], after[np.isfinite(after)]
        if len(before) and len(after):
            advances = np.median(after) > np.quantile(before, _MOST_OF_THE_SOURCE)
            latest = float(max(before.max(), after.max()))
            return replace(column, latest=latest), _ADVANCING if advances else None
    elif column.span and turned_to_codes(target):
        column = cast(Column, Category.infer(source, context, forced=True))
        context.note(
            "numbers_as_categories",
            str(source.name),
            f"{quoted(source.name)} has codes with letters in the target, so its numbers are taken "
            "as categories.",
        )
    elif not column.phrases and len(column.categories) > FEW_LEVELS:
        values, unseen = column.parse(target)
        if unseen.sum() >= max(_ENOUGH_ROWS, _NEARLY_ALL * np.isfinite(values).sum()):
            return column, _ID_LIKE
    return column, None


def _names_by(pairs: Iterable[tuple[str, Any]]) -> dict[Any, tuple[str, ...]]:
    """Group pairs of a column's name and something said of it by the latter."""
    groups: dict[Any, list[str]] = defaultdict(list)
    for name, said in pairs:
        groups[said].append(name)
    return {said: tuple(names) for said, names in groups.items()}


def _set_aside_notes(set_aside: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    for reason, names in _names_by(set_aside).items():
        text = f"Set aside {counted(len(names), f'{reason} column')}: {listed(names, 10)}."
        yield Finding("columns_set_aside", text, columns=names)


def _code_notes(codes: Iterable[tuple[str, float]], where: str = "") -> Iterator[Finding]:
    for code, names in _names_by((name, spelled(code)) for name, code in codes).items():
        yield Finding(
            "missing_code_found",
            f'The value {code} in {where}{listed(names, 10)} is likely a code for "missing", and is '
            "read as a gap.",
            columns=names,
            advice=f"If it is a real value, set `not_missing: [{code}]` under `read:` in the job file.",
        )


def _target_notes(reasons: dict[str, str]) -> Iterator[Finding]:
    by_reason = _names_by(reasons.items())
    if names := by_reason.get(_ADVANCING):
        yield Finding(
            "advancing_dates",
            f"Set aside {counted(len(names), 'date column')} in which the target is later than the "
            f"source: {listed(names, 10)}.",
            columns=names,
            advice="To learn from a date, give it as an age.",
        )
    if names := by_reason.get(_ID_LIKE):
        yield Finding(
            "new_ids",
            f"Set aside {counted(len(names), 'column')} of which the target has nearly only new "
            f"values: {listed(names, 10)}.",
            columns=names,
        )


def _leak_notes(schema: Schema, frame: pd.DataFrame, labels: np.ndarray) -> list[Finding]:
    """Warn of each column that by itself sorts the rows into their classes.

    Rows are ordered by the column, ties at random. If the classes then stand in a few long runs,
    far fewer than shuffled labels would give, the column determines the label.
    """
    known = np.flatnonzero(labels >= 0)
    classes = np.unique(labels[known])
    if len(classes) < 2 or len(known) < 20:
        return []
    random = np.random.default_rng(0)
    share = max(2, _LEAK_ROWS // len(classes))
    some = [random.permutation(known[labels[known] == code])[:share] for code in classes]
    rows = random.permutation(np.concatenate(some))
    codes = labels[rows]
    features = schema.encode(frame.iloc[rows]).values
    # A vector's places are many and mean nothing alone, so it stands here by its first.
    keys = np.asarray(features)[:, schema.starts[:-1]].T
    blocks = range(0, len(keys), 512)
    changes = np.concatenate(
        [_class_changes(keys[at : at + 512], codes, len(classes)) for at in blocks]
    )
    shares = np.array([len(members) for members in some]) / len(rows)
    expected = len(rows) * (1 - (shares**2).sum())
    # About the chance that shuffled labels would do as well in any of the columns.
    beyond_luck = len(schema.columns) * np.exp(-expected) < _CHANCE
    leaks = np.flatnonzero(beyond_luck & (changes <= 4 * (1 - _LEAK_ACCURACY) * expected))
    if not (names := tuple(schema.names[index] for index in leaks)):
        return []
    text = f"{listed(names)} alone gives the label away."
    advice = "If it is not known when a prediction is due, leave it out (a job can `ignore` it)."
    return [Finding("label_leak", text, columns=names, advice=advice)]


def _cycle_notes(times: pd.Series, labels: np.ndarray) -> Iterator[Finding]:
    """Say if the label follows a cycle of the time column, which is no feature by itself."""
    known = (labels >= 0) & times.notna().to_numpy()
    if times.dtype.kind != "M" or len(np.unique(labels := labels[known])) < 2:
        return
    seconds, commonest = parse_dates(times[known])[0], labels == np.bincount(labels).argmax()
    found = []
    for cycle in cycles_in(seconds):
        waves = [wave for wave in cycle_features(seconds, (cycle,)) if np.ptp(wave)]
        explained = sum(np.corrcoef(wave, commonest)[0, 1] ** 2 for wave in waves)
        # By luck, the rows times that share are chi-squared with two degrees of freedom.
        if explained > _WORTH_LEARNING and np.exp(-len(labels) * explained / 2) < _CHANCE:
            found.append(cycle)
    if found:
        text = f"The label varies with the {' and '.join(found)} of {quoted(times.name)}."
        advice = f"To learn from that, set `types: {{{quoted(times.name)}: date}}`."
        yield Finding("label_cycle", text, columns=(str(times.name),), advice=advice)


def _class_changes(keys: np.ndarray, codes: np.ndarray, classes: int) -> np.ndarray:
    """For each column's values, how often the class changes along their order without need."""
    order = np.argsort(keys, axis=1, kind="stable")
    breaks = np.diff(codes[order], axis=1) != 0
    ordered = np.nan_to_num(np.take_along_axis(keys, order, axis=1), nan=np.inf)
    steps = ordered[:, 1:] != ordered[:, :-1]
    # A pure category may stand anywhere in the order, so breaks between categories are free.
    few = steps.sum(axis=1) < len(codes) / 10
    return np.where(few, (breaks & ~steps).sum(axis=1), breaks.sum(axis=1) - (classes - 1))
