"""Which class is the positive one, which are too small to count, and what to say of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.columns import match_labels
from fewshift.errors import InputError
from fewshift.metrics import Metric
from fewshift.training._dataset import Dataset
from fewshift.training._folds import Folds
from fewshift.training._settings import Settings
from fewshift.wording import counted, listed, quoted

# So few rows, and so small a share of a table's labels, are more often a slip than a class.
_STRAY_ROWS, _STRAY_SHARE = 2, 0.02
# Labels that people give to the class that they are not looking for.
_NEGATIVES = {"0", "0.0", "-1", "-1.0", "false", "no", "n", "negative"}


def stray_classes(dataset: Dataset, positive: Any = None) -> NDArray[np.bool_]:
    """Mark the classes of a row or two, beside at least two others. ``positive`` is never one.

    They are learned, but neither scored nor favoured for being rare.
    """
    stray = dataset.class_counts <= _STRAY_ROWS
    for table in dataset.tables:
        counts = np.bincount(table.codes[table.codes >= 0], minlength=len(stray))
        stray &= counts <= _STRAY_SHARE * counts.sum()
    if positive is not None:
        stray[positive_code(positive, dataset.classes)] = False
    return stray & (np.sum(~stray) >= 2)


def resolve_metric(settings: Settings, dataset: Dataset) -> Metric:
    """Return the metric with its positive class: of two the rarer, and of equals the later."""
    if settings.positive is not None:
        return Metric(settings.metric, positive_code(settings.positive, dataset.classes))
    codes = np.flatnonzero(~stray_classes(dataset))[::-1]
    rarest = int(codes[dataset.class_counts[codes].argmin()])
    return Metric(settings.metric, rarest if len(codes) == 2 else None)


def positive_code(positive: Any, classes: Sequence[Any]) -> int:
    code = int(match_labels([positive], classes)[0])
    if code < 0:
        raise InputError(
            f"The positive class {positive!r} is not among the labels: {listed(classes, 10)}."
        )
    return code


def class_notes(dataset: Dataset, settings: Settings, folds: Folds) -> list[str]:
    """Name a surprising positive class, and the classes that cannot be scored as others are."""
    notes, classes = [], np.array(dataset.classes, object)
    positive = resolve_metric(settings, dataset).positive
    chosen = settings.positive is None and positive is not None
    if chosen and str(classes[positive]).lower() in _NEGATIVES:
        notes.append(
            f"The positive class is {quoted(classes[positive])}, since it is the rarer. Recall, "
            "precision, F1 and any decision are about it. To choose, set `positive` (`pos_label`)."
        )
    codes = np.concatenate([table.codes for table in dataset.tables])
    fold, stray = np.r_[folds.source, folds.target], stray_classes(dataset, settings.positive)
    small = np.array([len(np.unique(fold[codes == c])) == 1 for c in range(len(classes))]) & ~stray
    new = ~np.isin(np.arange(len(classes)), dataset.source.codes) & ~small & ~stray
    for marked, what in (
        (stray, "too rare to score, and seldom predicted; if it is a slip, correct the label"),
        (small, "too small to cross-validate, so learned but scored as missed"),
        (new, "learned from the target alone, since the source lacks it"),
    ):
        if marked.any():
            rows = counted(int(dataset.class_counts[marked].sum()), "row")
            which = "Each of the classes" if marked.sum() > 1 else "Class"
            notes.append(f"{which} {listed(classes[marked].tolist(), 100)} ({rows}) is {what}.")
    return notes
