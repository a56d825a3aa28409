"""The scale on which cosines are taken: centred on the median, with long tails compressed.

A cosine has one wavelength for the whole column. After plain standardising, a skewed column or one
wild value leaves nearly all rows within a sliver of that wavelength, and the rest at random phases.
"""

import numpy as np
from numpy.typing import NDArray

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
