"""Weighted sums of cosines, the form of every model here: drawing and evaluating them in NumPy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# --- The scale on which cosines are taken: centred on the median, with long tails compressed.
#
# A cosine has one wavelength for the whole column. After plain standardising, a skewed column or one
# wild value leaves nearly all rows within a sliver of that wavelength, and the rest at random phases.


_SAMPLE_ROWS = 4096
_TRIMMED_SHARE = 0.01
# Compression sets in at this many mean absolute deviations from the median.
_KNEE = 1.5
# So far out that the inverse hyperbolic sine is a straight line over any training rows.
_DISTANT_KNEE = 2.0**30
_ROUNDING = 16 * np.finfo(np.float64).eps
_LARGEST = np.finfo(np.float64).max


def column_scales(
    X: NDArray, index: NDArray, *, compress: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """Each column's centre, its scale and whether it varies, over ``X[index]`` in random order."""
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
    """asinh((X − centre) / scale) in float64: linear near the centre, and finite for finite X."""
    with np.errstate(over="ignore", under="ignore"):
        values = X - centre
        values /= scale
    return np.arcsinh(values.clip(-_LARGEST, _LARGEST, out=values), out=values)


# --- Weighted sums of cosines, the form of every model here: drawing and evaluating them in NumPy.


_BLOCK_VALUES = 1 << 18
_LEAST_ATTENTION = 0.02


def draw_frequencies(
    varies: NDArray, learners: int, waves: int, gamma: float, focus: float, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Each learner's reach √g (learners, features) and its frequencies (learners, waves, features).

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
    """Blocks of rows with their cos(ω·squash(x) − phase), of shape (rows, learners, waves)."""
    flat = frequencies.reshape(phases.size, -1)
    size = max(_BLOCK_VALUES // max(flat.shape), 64)
    for start in range(0, len(X), size):
        block = slice(start, start + size)
        angles = squash(X[block], centre, scale) @ flat.T
        angles -= phases.reshape(-1)
        # The precision of the fit, at which NumPy's cosine is vectorised.
        waves = np.cos(angles, dtype=np.float32).astype(np.float64)
        yield block, waves.reshape(-1, *phases.shape)


def learner_outputs(model: Any, X: NDArray) -> Iterator[tuple[slice, NDArray]]:
    """Blocks of rows with each of a fitted model's weighted sums, of shape (rows, learners)."""
    for block, waves in cosines(X, model.center_, model.scale_, model.frequencies_, model.phases_):
        yield block, np.einsum("itj,tj->it", waves, model.frequency_weights_)


def learned_features(model: Any, X: NDArray) -> NDArray:
    features = np.empty((len(X), len(model.phases_)))
    for block, outputs in learner_outputs(model, X):
        features[block] = outputs
    return features
