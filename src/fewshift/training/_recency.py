"""Whether recent rows should count for more, and by how much."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from fewshift.recipes import Rows, Training, View, compact, numeric, principal, sample_rows
from fewshift.training._dataset import Dataset, EncodedTable

# As shares of the rows: for a slow drift, and for a rule that has lately changed.
_HALF_LIVES = (1 / 4, 1 / 16)
# The history is cut into blocks, and each of the last quarter is forecast from all before it.
_BLOCKS, _FORECAST_BLOCKS = 32, 8
# With fewer rows than this a block has about three, and every choice is noise.
_FEWEST_ROWS = 100
# These keep the choice to a few hundredths of a second, since each fold makes it anew.
_MOST_ROWS, _MOST_AXES, _CURVED_FEATURES = 8000, 48, 48
# Ridge penalties, in rows. The curved features must earn their say.
_PENALTY, _CURVED_PENALTY = 30.0, 100.0
# In standard errors: a shorter memory costs rows, so it must win clearly.
_CLEAR_GAIN = 1.64


def recency_weights(table: EncodedTable, half_life: float | None) -> NDArray:
    """Return each row's weight for its age, with a mean of 1. A row without a time is old."""
    if half_life is None:
        return np.ones(len(table))
    weights = 0.5 ** (_ages(table) / half_life)
    return weights / weights[table.taught].mean()


def best_half_life(dataset: Dataset, seed: int) -> float | None:
    """Return the half-life that would have forecast the source's latest labels clearly best.

    Ridge regression on the columns and on random curved features stands in for the recipes.
    """
    source, rows = dataset.source, np.flatnonzero(dataset.source.taught)
    if source.times is None or len(rows) < _FEWEST_ROWS:
        return None
    rows = rows[sample_rows(source.codes[rows], _MOST_ROWS, seed)]
    ages, weights = _ages(source)[rows], source.row_weights[rows]
    codes = np.unique(source.codes[rows], return_inverse=True)[1]
    block, truth = (ages * _BLOCKS).astype(int), np.eye(codes.max() + 1)[codes]
    tested = [b for b in np.unique(block)[:-1] if b < _FORECAST_BLOCKS]
    if not tested:
        return None
    features, penalty = _features(Rows(source.values[rows], codes, weights), dataset.levels, seed)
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


def _ages(table: EncodedTable) -> NDArray:
    """Return, for each row, the share of the rows that are newer. Rows of one moment are alike."""
    assert table.times is not None
    return 1 - rankdata(np.nan_to_num(table.times, nan=-np.inf), "max") / len(table)


def _features(rows: Rows, levels: NDArray, seed: int) -> tuple[NDArray, NDArray]:
    """Return a constant, the scaled columns and curved features of them, with each one's penalty."""
    view = compact(numeric(View.of(Training.alone(rows, levels, seed))), unit_rows=False)
    flat = (principal(view, _MOST_AXES) if len(view.levels) > _MOST_AXES else view).source.values
    rng, spread = np.random.default_rng(seed), np.sqrt(flat.var(axis=0).sum()) or 1.0
    waves = rng.normal(size=(flat.shape[1], _CURVED_FEATURES)) * 2 / spread
    curved = np.cos(flat @ waves + rng.uniform(0, 2 * np.pi, _CURVED_FEATURES))
    penalty = np.repeat([1e-6, _PENALTY, _CURVED_PENALTY], [1, flat.shape[1], _CURVED_FEATURES])
    return np.hstack([np.ones((len(flat), 1)), flat, curved]), penalty
