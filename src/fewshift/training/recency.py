"""How much more a dated source's recent rows count, as a rehearsal on its latest ones shows."""

import numpy as np
from numpy.typing import NDArray

from fewshift.threads import one_blas_thread
from fewshift.training.dataset import Dataset
from fewshift.training.scaling import compact, numeric, principal
from fewshift.training.view import FitRows, View, stratified_rows

# As shares of the rows: for a slow drift, and for a rule that has lately changed.
_HALF_LIVES = (1 / 4, 1 / 16)
# The history is cut into blocks, and each of the last quarter is forecast from all before it.
_BLOCKS, _FORECAST_BLOCKS = 32, 8
# With fewer rows than this a block has about three, and every choice is noise.
_FEWEST_DATED_ROWS = 100
# These keep the choice of a half-life to a few hundredths of a second.
_RIDGE_ROWS, _RIDGE_AXES, _CURVED_FEATURES = 8000, 48, 48
# Ridge penalties, in rows. The curved features overfit more readily.
_PENALTY, _CURVED_PENALTY = 30.0, 100.0
# In standard errors: a shorter memory costs rows, so it must win clearly.
_CLEAR_GAIN = 1.64


@one_blas_thread()
def best_half_life(dataset: Dataset, seed: int) -> float | None:
    """Return the half-life that would have forecast the source's latest labels clearly best.

    A row's weight halves for each such share of the rows that is newer. Ridge regression on the
    columns and on random curved features stands in for the recipes.
    """
    source = dataset.source
    if source.times is None or source.trainable.sum() < _FEWEST_DATED_ROWS:
        return None
    rows = stratified_rows(source.codes, _RIDGE_ROWS, seed, among=source.trainable)
    ages, weights = source.ages[rows], source.row_weights[rows]
    codes = np.unique(source.codes[rows], return_inverse=True)[1]
    block, truth = (ages * _BLOCKS).astype(int), np.eye(codes.max() + 1)[codes]
    tested = [b for b in np.unique(block)[:-1] if b < _FORECAST_BLOCKS]
    if not tested:
        return None
    features, penalty = _ridge_features(
        FitRows(source.values[rows], codes, weights), dataset.levels, seed
    )
    blocks, both = np.unique(block), np.hstack([features, truth])
    sums = np.stack([(features.T * weights)[:, block == b] @ both[block == b] for b in blocks])

    def losses(half_life: float) -> NDArray:
        found = []
        for b in tested:
            decay = 0.5 ** ((blocks[blocks > b] - b - 1) / _BLOCKS / half_life)
            gram, moments = np.hsplit(np.tensordot(decay, sums[blocks > b], 1), [len(penalty)])
            answers = features[block == b] @ np.linalg.solve(gram + np.diag(penalty), moments)
            errors = answers.clip(0, 1) - truth[block == b]
            # A new class rate alone is no reason to forget rows: the blend's bias follows it.
            errors -= errors.mean(axis=0)
            found.append(weights[block == b] * (errors**2).sum(axis=1))
        return np.concatenate(found)

    best, least = None, losses(np.inf)
    for half_life in _HALF_LIVES:
        gains = least - (found := losses(half_life))
        if gains.mean() > _CLEAR_GAIN * gains.std() / np.sqrt(len(gains)):
            best, least = half_life, found
    return best


def _ridge_features(rows: FitRows, levels: NDArray, seed: int) -> tuple[NDArray, NDArray]:
    """Return a constant, the scaled columns and curved features of them, with each one's penalty."""
    view = compact(numeric(View.alone(rows, levels, seed)))
    flat = principal(view, _RIDGE_AXES).source.values
    rng, spread = np.random.default_rng(seed), np.sqrt(flat.var(axis=0).sum()) or 1.0
    waves = rng.normal(size=(flat.shape[1], _CURVED_FEATURES)) * 2 / spread
    curved = np.cos(flat @ waves + rng.uniform(0, 2 * np.pi, _CURVED_FEATURES))
    penalty = np.repeat([1e-6, _PENALTY, _CURVED_PENALTY], [1, flat.shape[1], _CURVED_FEATURES])
    return np.hstack([np.ones((len(flat), 1)), flat, curved]), penalty
