"""Score stored versions side by side on a labelled table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import (
    SUGGESTED,
    Roles,
    encode_labels,
    find_column,
    fingerprint_values,
    match_column,
    match_labels,
    near_classes,
    parse_numbers,
)
from fewshift.errors import InputError
from fewshift.gate import Fingerprints
from fewshift.metrics import Judged, Predictions
from fewshift.readers import ReadOptions, Table, read_table
from fewshift.registry import Package
from fewshift.report.evaluation import EvaluatedVersion, Evaluation, Segment
from fewshift.segments import split_rows
from fewshift.wording import counted, listed, quoted

# With fewer rows of a class than this, intervals are too narrow.
_FEW_ROWS = 10


@dataclass(frozen=True)
class NamedVersion:
    """A version to evaluate, and how the table is read for it."""

    name: str
    version: int
    package: Package
    options: ReadOptions

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def evaluate(
    versions: Sequence[NamedVersion],
    location: str,
    *,
    by: str | None = None,
    period: str | None = None,
    label: str | None = None,
    weight: str | None = None,
    positive: str | None = None,
    unseen_only: bool = False,
) -> Evaluation:
    """Score each version on the labelled rows, and compare the others with the first.

    The first version's job names the label, the weight, the group and the positive class.
    """
    first = versions[0].package
    roles = replace(
        first.roles, label=label or first.roles.label, weight=weight or first.roles.weight
    )
    tables = _tables(versions, location, str(roles.label))
    table, notes = tables[0], [note for table in tables for note in table.notes]
    warnings: list[str] = []
    cells = table.frame[find_column(table.frame, str(roles.label), table.origin)]
    if by is not None:
        by = str(find_column(table.frame, by, table.origin))
    classes, truth = _truth(cells, versions, table.origin, warnings)
    weights, weighted_by = _weights(table, roles, truth >= 0, weight is not None, warnings)
    rows = np.flatnonzero((truth >= 0) & (weights > 0))
    if not len(rows):
        raise InputError(f"No labelled row of {table.origin} has a weight above 0.")
    pairs = list(zip(versions, tables, strict=True))
    answers = [_answers(version, own, rows, classes, notes) for version, own in pairs]
    learned = np.array([_learned(version.package, own.frame.iloc[rows]) for version, own in pairs])
    warnings += _learned_warnings(versions, learned, unseen_only)
    if unseen_only:
        unseen = np.flatnonzero(~learned.any(axis=0))
        rows, answers = rows[unseen], [given.take(unseen) for given in answers]
    judged = Judged(
        truth[rows],
        weights[rows],
        _groups(table.frame, roles)[rows],
        _positive(positive, first, classes, truth[rows]),
        _costs(versions, classes, warnings),
    )
    warnings += _few_rows_warnings(judged, classes)
    parts = [] if by is None else split_rows(table.frame[by].iloc[rows], period).segments
    return Evaluation(
        table.origin,
        tuple(
            EvaluatedVersion(version.name, version.version, int(count))
            for version, count in zip(versions, learned.sum(axis=1), strict=True)
        ),
        classes,
        None if judged.positive is None else classes[judged.positive],
        first.contender.claims.metric,
        weighted_by,
        _segment("all", judged, answers),
        by,
        tuple(
            _segment(name, judged.take(some), [given.take(some) for given in answers])
            for name, some in parts
        ),
        tuple(warnings),
        tuple(dict.fromkeys(notes)),
    )


def _segment(name: str, rows: Judged, answers: list[Predictions]) -> Segment:
    counts = np.bincount(rows.truth, minlength=answers[0].probabilities.shape[1])
    rate = np.nan
    if rows.positive is not None:
        rate = float(np.average(rows.truth == rows.positive, weights=rows.weights))
    return Segment(name, len(rows.truth), counts.tolist(), rate, tuple(rows.compare(answers)))


def _tables(versions: Sequence[NamedVersion], location: str, label: str) -> list[Table]:
    """The table as each version would read it to predict."""
    tables = [
        read_table(
            location,
            v.options,
            replace(v.package.roles, label=label),
            v.package.contender.model.schema,
        )
        for v in versions
    ]
    if len({len(table.frame) for table in tables}) > 1:
        raise InputError(
            f"The versions' `read` keys find different numbers of rows in {location}. Settle how it "
            "is read with --read."
        )
    return tables


def _truth(
    cells: pd.Series, versions: Sequence[NamedVersion], origin: str, warnings: list[str]
) -> tuple[tuple[Any, ...], NDArray]:
    """The versions' classes and then any new ones, and each row's code, -1 without a label."""
    classes: tuple[Any, ...] = ()
    for version in versions:
        own = version.package.contender.model.classes
        codes = match_labels(own, classes)
        classes += tuple(label for label, code in zip(own, codes, strict=True) if code < 0)
    truth = match_labels(cells, classes)
    if (truth == -1).all():
        raise InputError(f"No row of {origin} has a label in column {quoted(cells.name)}.")
    if unlabelled := int((truth == -1).sum()):
        warnings.append(f"Left out {counted(unlabelled, 'row')} without a label.")
    if not (unknown := truth == -2).any():
        return classes, truth
    new = encode_labels(cells[unknown]).classes
    near = near_classes(new[:100], classes)
    if near or unknown.sum() > (truth >= 0).sum() or len(new) > max(20, len(classes)):
        hints = [f" {quoted(label)} is near {quoted(known)}." for label, known in near.items()]
        raise InputError(
            f"Column {quoted(cells.name)} of {origin} has the unknown label {listed(new)} in "
            f"{counted(int(unknown.sum()), 'row')}. The classes are {listed(classes, 10)}."
            + "".join(hints[:3])
        )
    warnings.append(
        f"No version knows the label {listed(new)}. It counts as a class that is always missed, in "
        f"{counted(int(unknown.sum()), 'row')}."
    )
    return classes + new, match_labels(cells, classes + new)


def _weights(
    table: Table, roles: Roles, labelled: NDArray, required: bool, warnings: list[str]
) -> tuple[NDArray, tuple[str, ...]]:
    """The product of the job's weight and that of `suggest`, and the columns that gave it."""
    frame, weights, used = table.frame, np.ones(len(table.frame)), []
    if required:
        find_column(frame, str(roles.weight), table.origin)
    elif roles.weight and match_column(frame, roles.weight) is None:
        warnings.append(f"There is no column {quoted(roles.weight)}, so every row counts the same.")
    for name in dict.fromkeys(match_column(frame, name) for name in (roles.weight, SUGGESTED)):
        if name is None:
            continue
        numbers, wrong = parse_numbers(frame[name])
        if name == SUGGESTED:  # a row that was not suggested counts as an average one
            known = numbers[labelled & ~np.isnan(numbers)]
            numbers = np.where(
                np.isnan(numbers) & ~wrong, known.mean() if len(known) else 1, numbers
            )
        if (faulty := labelled & ~(np.isfinite(numbers) & (numbers >= 0))).any():
            at = int(faulty.argmax())
            cell = "empty" if pd.isna(frame[name].iloc[at]) else quoted(frame[name].iloc[at])
            raise InputError(
                f"The weight {quoted(name)} is {cell} in {table.locate(at)}. A weight is a number "
                "of 0 or more."
            )
        weights = weights * numbers
        used.append(str(name))
    return weights, tuple(used)


def _answers(
    version: NamedVersion,
    table: Table,
    rows: NDArray,
    classes: tuple[Any, ...],
    notes: list[str],
) -> Predictions:
    """A version's answers, with a column for each of ``classes``."""
    model = version.package.contender.model
    try:
        encoded = model.schema.encode(
            table.frame.iloc[rows], model.needed, lambda at: table.locate(rows[at])
        )
    except InputError as error:
        raise InputError(f"{version} cannot score {table.origin}. {error}") from None
    oddities = encoded.oddities
    empty = {name: count for name, count in oddities.gaps.items() if count == len(rows)}
    notes += [
        f"{version}: {note}" for note in replace(oddities, extra=(), moved=(), gaps=empty).notes
    ]
    own, places = model.predict_encoded(encoded.values), match_labels(model.classes, classes)
    probabilities = np.zeros((len(rows), len(classes)))
    probabilities[:, places] = own.probabilities
    return Predictions(places[own.codes], probabilities)


def _learned(package: Package, frame: pd.DataFrame) -> NDArray:
    contender = package.contender
    return contender.memory.used(Fingerprints.of(frame, package.roles, contender.model))


def _learned_warnings(
    versions: Sequence[NamedVersion], learned: NDArray, leave_out: bool
) -> list[str]:
    total, shared = learned.shape[1], int(learned.any(axis=0).sum())
    if leave_out and shared == total:
        raise InputError(
            "Every row is one that a version learned from, so --unseen-only leaves none to score."
        )
    if leave_out:
        return [f"Left out {counted(shared, 'row')} that a version learned from."] if shared else []
    advice = " --unseen-only leaves them out." if shared < total else ""
    return [
        f"{version} learned from {count:,} of these {counted(total, 'row')}, or from rows with their "
        f"id, group or values, which flatters its scores.{advice}"
        for version, count in zip(versions, learned.sum(axis=1).tolist(), strict=True)
        if count
    ]


def _few_rows_warnings(rows: Judged, classes: tuple[Any, ...]) -> list[str]:
    counts = np.bincount(rows.truth, minlength=len(classes))
    if np.count_nonzero(counts) == 1:
        return [
            f"Every row has the label {quoted(classes[counts.argmax()])}, so the scores say little."
        ]
    few = [label for label, count in zip(classes, counts, strict=True) if 0 < count < _FEW_ROWS]
    return (
        [f"Fewer than {_FEW_ROWS} rows have the label {listed(few)}: the scores are rough."]
        if few
        else []
    )


def _groups(frame: pd.DataFrame, roles: Roles) -> NDArray:
    """A number for each row, shared within a group. A row without a group is its own."""
    alone = np.arange(len(frame))
    if (name := match_column(frame, roles.group)) is None:
        return alone
    prints = fingerprint_values(frame[name])
    return np.where(prints == 0, alone, len(frame) + pd.factorize(prints)[0])


def _positive(
    asked: str | None, first: Package, classes: tuple[Any, ...], truth: NDArray
) -> int | None:
    """The class that was asked for, else the job's, else the rarer of two."""
    model = first.contender.model
    label = first.contender.claims.positive if asked is None else asked
    if label is None and model.positive is not None:
        label = model.classes[model.positive]
    if label is None:
        return (
            int(np.bincount(truth, minlength=2)[:2].argmin()) if len(model.classes) == 2 else None
        )
    code = int(match_labels([label], classes)[0])
    if code < 0:
        raise InputError(f"--positive {label} is not one of the classes, {listed(classes, 10)}.")
    return code


def _costs(
    versions: Sequence[NamedVersion], classes: tuple[Any, ...], warnings: list[str]
) -> NDArray | None:
    """The costs of the first version that has any, by which all are judged."""
    priced = [(v, m) for v in versions if (m := v.package.contender.model).costs is not None]
    if not priced:
        return None
    version, model = priced[0]
    places = match_labels(classes, model.classes)
    if places.min() < 0:
        warnings.append(
            f"The cost is left out, since {version} has no cost for some of the classes."
        )
        return None
    if len(priced) < len(versions) or any(other.decision != model.decision for _, other in priced):
        warnings.append(
            f"The versions differ in their costs, and all are judged by those of {version}."
        )
    return np.asarray(model.costs)[np.ix_(places, places)]
