"""Weighted sums of cosines, the form of every model here: drawing and evaluating them in NumPy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.boosting._scaling import squash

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
