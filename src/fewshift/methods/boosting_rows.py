"""Checked and weighted training rows, in an order that depends on their values alone."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fewshift.errors import InputError
from fewshift.methods.estimator import require_choice, require_count, require_number

_FLOATS = [np.float64, np.float32]


@dataclass(frozen=True)
class TrainingRows:
    """The distinct labelled rows of ``X`` that carry weight.

    Copies of a row are merged and the rest are sorted by a hash. So a fit does not depend on the
    order of the rows, and a weight of 3 gives exactly the model that three copies give.
    """

    X: NDArray
    index: NDArray  # the distinct rows' places in X
    codes: NDArray  # their places in classes
    weight: NDArray  # their sample weight times their class weight; sums to one
    classes: NDArray


def training_rows(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    class_weight: Any,
) -> TrainingRows:
    from fewshift.methods.boosting_passes import fingerprint

    try:
        table, labels = validate_data(estimator, X, y, dtype=_FLOATS, order="C")
    except ValueError as error:
        raise InputError(str(error)) from error
    classes, codes = _encode(labels)
    given = _sample_weights(sample_weight, len(table))
    # One compiled kernel then serves writable and read-only input.
    table = table.view()
    table.flags.writeable = False

    keys = np.empty(len(table), np.uint64)
    fingerprint(table, codes, keys)
    order = np.argsort(keys)
    order = order[given[order] > 0]
    keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    index, weight = order[starts], np.add.reduceat(given[order], starts)
    codes = codes[index]
    weight /= weight.max()

    weight *= _class_weights(class_weight, classes, np.bincount(codes, weight, len(classes)))[codes]
    if not (kept := weight > 0).all():
        index, codes, weight = index[kept], codes[kept], weight[kept]
    if not len(codes) or codes.min() == codes.max():
        raise InputError(
            f"{type(estimator).__name__} needs rows of at least two classes with a weight above "
            f"zero, but got no more than one class: {classes[codes[:1]].tolist()}."
        )
    return TrainingRows(table, index, codes, weight / weight.sum(), classes)


def rows_to_score(estimator: BaseEstimator, X: ArrayLike) -> NDArray:
    check_is_fitted(estimator)
    try:
        return validate_data(estimator, X, dtype=_FLOATS, reset=False)
    except ValueError as error:
        raise InputError(str(error)) from error


def require_kernel_arguments(model: Any) -> None:
    """The arguments that the boosters and the landmark features share."""
    require_number("gamma", model.gamma, below=1e12)
    require_number("focus", model.focus, zero=True, below=1e3)
    require_choice("compress_tails", model.compress_tails, True, False)
    if model.max_samples is not None:
        require_count("max_samples", model.max_samples)


def _encode(labels: NDArray) -> tuple[NDArray, NDArray]:
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(
            "The labels mix types or have gaps; give all text or all numbers."
        ) from error
    if classes.dtype.kind == "f" and (fractions := classes[classes % 1 != 0]).size:
        raise InputError(
            f"Unknown label type: continuous. y holds {fractions[0]:g}, but must hold classes."
        )
    if classes.dtype.kind == "O" and not isinstance(classes[0], str):
        raise InputError(
            f"Unknown label type: y holds objects such as {classes[0]!r}; give text or integers."
        )
    return classes, codes


def _sample_weights(sample_weight: ArrayLike | None, rows: int) -> NDArray:
    if sample_weight is None:
        return np.ones(rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows, sample_weight)
    try:
        weight = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    if weight.shape != (rows,):
        raise InputError(f"sample_weight has shape {weight.shape}; give one weight a row ({rows}).")
    if weight.min() < 0:
        raise InputError(f"sample_weight holds {weight.min():g}; weights cannot be negative.")
    if not weight.any():
        raise InputError("Every sample weight is zero; give some rows a weight above zero.")
    return weight


def _class_weights(class_weight: Any, classes: NDArray, totals: NDArray) -> NDArray:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.where(totals > 0, totals, 1)
    if not isinstance(class_weight, dict):
        raise InputError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    labels = classes.tolist()
    # A fold may lack a class that the dict names, which is harmless if all the others are named.
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise InputError(f"class_weight names {unknown}, but the classes are {labels}.")
    for label, value in class_weight.items():
        require_number(f"class_weight[{label!r}]", value, zero=True)
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
