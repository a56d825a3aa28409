"""Weighted sums of cosines, the form of the boosters and of the landmark features.

Here are their training rows, their scale, and drawing and evaluating them in NumPy. Cosines are
taken of columns centred on the median, with long tails compressed: after plain standardising, a
skewed column or one wild value leaves nearly all rows within a sliver of one wavelength.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array

from fewshift.errors import InputError
from fewshift.methods.estimator import (
    checked,
    checked_new,
    class_codes,
    require_choice,
    require_count,
    require_number,
)
from fewshift.methods.matrices import blocks

_SAMPLE_ROWS = 4096
_TRIMMED_SHARE = 0.01
# Compression sets in at this many mean absolute deviations from the median.
_KNEE = 1.5
# So far out that the inverse hyperbolic sine is a straight line over any training rows.
_DISTANT_KNEE = 2.0**30
_ROUNDING = 16 * np.finfo(np.float64).eps
_LARGEST = np.finfo(np.float64).max
_LEAST_ATTENTION = 0.02  # so that no learner is blind to a column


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


class CosineSums(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """An estimator whose features are learners h(x) = Σ_j q_j cos(ω_j·x − b_j)."""

    gamma: float
    focus: float
    compress_tails: bool
    max_samples: int | None
    class_weight: Any

    def transform(self, X: ArrayLike) -> NDArray:
        """The learners' outputs in [−1, 1]: by landmark, or class by class and round by round."""
        table = checked_new(self, X)
        features = np.empty((len(table), len(self.phases_)))
        for block, outputs in self._outputs(table):
            features[block] = outputs
        return features

    def _outputs(self, X: NDArray) -> Iterator[tuple[slice, NDArray]]:
        """Yield blocks of rows with the learners' outputs, of shape (rows, learners)."""
        for block, waves in cosines(X, self.center_, self.scale_, self.frequencies_, self.phases_):
            yield block, np.einsum("itj,tj->it", waves, self.frequency_weights_)

    def _training_rows(self, X: ArrayLike, y: ArrayLike, sample_weight: Any) -> TrainingRows:
        """Check the arguments, and check, weight and merge the rows of a fit."""
        from fewshift.methods.tiles import fingerprint

        self._check_arguments()
        table, labels = checked(self, X, y, order="C")
        classes, codes = class_codes(labels)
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

        totals = np.bincount(codes, weight, len(classes))
        weight *= _class_weights(self.class_weight, classes, totals)[codes]
        if not (kept := weight > 0).all():
            index, codes, weight = index[kept], codes[kept], weight[kept]
        if not len(codes) or codes.min() == codes.max():
            raise InputError(
                f"{type(self).__name__} needs rows of at least two classes with a weight above "
                f"zero, but got no more than one class: {classes[codes[:1]].tolist()}."
            )
        return TrainingRows(table, index, codes, weight / weight.sum(), classes)

    def _check_arguments(self) -> None:
        require_number("gamma", self.gamma, below=1e12)
        require_number("focus", self.focus, zero=True, below=1e3)
        require_choice("compress_tails", self.compress_tails, True, False)
        if self.max_samples is not None:
            require_count("max_samples", self.max_samples)

    @property
    def _n_features_out(self) -> int:
        return len(self.phases_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def column_scales(
    X: NDArray, index: NDArray, *, compress: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each column's centre, scale and whether it varies, over a shuffled ``X[index]``."""
    sample = np.array(X[index[:_SAMPLE_ROWS]].T, np.float64, order="C")
    sample.sort()
    count = sample.shape[1]
    centre = sample[:, count // 2].copy()
    trimmed = int(np.ceil(_TRIMMED_SHARE * count)) if count > 2 else 0
    with np.errstate(over="ignore"):
        gaps = np.abs(sample - centre[:, None])
        scale = (gaps[:, trimmed : count - trimmed] / count).sum(axis=1)
        # A column that seldom leaves its median takes the size of its largest departure.
        noise = _ROUNDING * np.abs(centre)
        if len(flat := np.flatnonzero(scale <= noise)):
            parts = np.array_split(index, len(index) // _SAMPLE_ROWS + 1)
            largest = [np.abs(X[np.ix_(part, flat)] - centre[flat]).max(axis=0) for part in parts]
            scale[flat] = np.max(largest, axis=0)
        stretched = np.minimum(scale * (_KNEE if compress else _DISTANT_KNEE), _LARGEST)
    return centre, np.where(scale > noise, stretched, 1.0), scale > noise


def squash(X: NDArray, centre: NDArray, scale: NDArray) -> NDArray:
    """Return asinh((X − centre) / scale): linear near the centre, and finite for finite X."""
    with np.errstate(over="ignore", under="ignore"):
        values = X - centre
        values /= scale
    return np.arcsinh(values.clip(-_LARGEST, _LARGEST, out=values), out=values)


def draw_frequencies(
    varies: NDArray, learners: int, waves: int, gamma: float, focus: float, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Draw learners' reaches √g (learners, features) and frequencies (learners, waves, features).

    Component k is drawn from N(0, 2·gamma·g_k/d) on the d columns that vary, and is zero on the
    others. The attention g that a learner pays to a column has mean about 1 and variance ``focus``.
    """
    attention = np.ones((learners, len(varies)))
    if focus:
        attention = rng.gamma(1 / focus, focus, attention.shape) + _LEAST_ATTENTION
    reaches = np.sqrt(attention) * varies
    frequencies = rng.standard_normal((learners, waves, len(varies)))
    frequencies *= math.sqrt(2 * gamma / max(varies.sum(), 1)) * reaches[:, None]
    return reaches, frequencies


def cosines(
    X: NDArray, centre: NDArray, scale: NDArray, frequencies: NDArray, phases: NDArray
) -> Iterator[tuple[slice, NDArray]]:
    """Yield blocks of rows with their cos(ω·squash(x) − phase), of shape (rows, learners, waves)."""
    flat = frequencies.reshape(phases.size, -1)
    for block in blocks(len(X), max(flat.shape)):
        angles = squash(X[block], centre, scale) @ flat.T
        angles -= phases.reshape(-1)
        # The precision of the fit, at which NumPy's cosine is vectorised.
        waves = np.cos(angles, dtype=np.float32).astype(np.float64)
        yield block, waves.reshape(-1, *phases.shape)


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
