"""What a labelled table gives an evaluation: its classes, weights and groups."""

from collections.abc import Sequence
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
from fewshift.metrics import Judged
from fewshift.readers import Table
from fewshift.registry import Package
from fewshift.wording import counted, listed, quoted

# With fewer rows of a class than this, intervals are too narrow.
_FEW_ROWS = 10
# More unknown labels than this are a wrong column, not new classes.
_MOST_NEW_CLASSES = 20


def read_truth(
    cells: pd.Series, trained: Sequence[tuple[Any, ...]], origin: str, warnings: list[str]
) -> tuple[tuple[Any, ...], NDArray]:
    """Return the ``trained`` classes and any new ones, and each row's code; -1 is no label."""
    classes: tuple[Any, ...] = () if trained else encode_labels(cells).classes
    for own in trained:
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
    if (
        near
        or unknown.sum() > (truth >= 0).sum()
        or len(new) > max(_MOST_NEW_CLASSES, len(classes))
    ):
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


def read_weights(
    table: Table, roles: Roles, labelled: NDArray, warnings: list[str], *, required: bool
) -> tuple[NDArray, tuple[str, ...]]:
    """Multiply the job's weight by that of `suggest`, and name the columns that gave them."""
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


def read_groups(frame: pd.DataFrame, roles: Roles) -> NDArray:
    """Number the rows, alike within a group. A row without a group is its own."""
    alone = np.arange(len(frame))
    if (name := match_column(frame, roles.group)) is None:
        return alone
    prints = fingerprint_values(frame[name])
    return np.where(prints == 0, alone, len(frame) + pd.factorize(prints)[0])


def positive_class(
    asked: str | None, first: Package | None, classes: tuple[Any, ...], truth: NDArray
) -> int | None:
    """Return the class that was asked for, else the job's, else the rarer of two."""
    label, known = asked, classes
    if first is not None:
        model = first.contender.model
        known = model.classes
        label = known[model.positive] if label is None and model.positive is not None else label
    if label is None:
        return int(np.bincount(truth, minlength=2)[:2].argmin()) if len(known) == 2 else None
    code = int(match_labels([label], classes)[0])
    if code < 0:
        raise InputError(f"--positive {label} is not one of the classes, {listed(classes, 10)}.")
    return code


def few_rows_warnings(rows: Judged, classes: tuple[Any, ...]) -> list[str]:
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
