"""The paired test between a champion and a challenger on the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from fewshift.metrics import Metric, Predictions, resampled_weights

# Drawing stops once this many draws speak against the challenger: the risk is then known well.
_ENOUGH_AGAINST = 100
_CELL_DRAWS = (512, 4096, 32768)
_ROW_DRAWS = 4096


@dataclass(frozen=True)
class Evidence:
    """Labelled rows that neither model was fitted on, and what each model says of them.

    ``weights`` are selection weights. Rows with the same ``units`` value (a group, or copies of
    one row) are one independent observation.
    """

    truth: NDArray
    champion: Predictions
    challenger: Predictions
    weights: NDArray | None = None
    units: NDArray | None = None


@dataclass(frozen=True)
class Comparison:
    """Both scores, and the one-sided p-value of "the challenger gains ``min_gain`` or less"."""

    champion: float
    challenger: float
    risk: float

    @property
    def gain(self) -> float:
        return self.challenger - self.champion


def allowed_risk(confidence: float, look: int) -> float:
    """The share of the error rate that look number 1, 2, 3 … against one champion may spend.

    The shares sum to ``1 - confidence``. Each look has another challenger, so its evidence is no
    martingale; this union bound holds whatever ties the looks together.
    """
    return (1 - confidence) / (look * (look + 1))


def compare(evidence: Evidence, metric: Metric, min_gain: float = 0.0) -> Comparison:
    """Test by a Bayesian bootstrap of the paired rows, with one made-up row against the challenger.

    That row belongs to the rarest class; the champion gets it right and the challenger does not.
    For a share it turns the bootstrap into the exact Clopper-Pearson bound. Without it, three
    positives on which the models happen to agree would count as proof that they always do.
    """
    champion = metric.score(evidence.truth, evidence.champion, evidence.weights)
    challenger = metric.score(evidence.truth, evidence.challenger, evidence.weights)
    if not challenger - champion > min_gain:
        return Comparison(champion, challenger, 1.0)
    gains = np.empty(0)
    for block in _resampled_gains(_with_adverse_row(evidence, metric), metric):
        gains = np.concatenate([gains, block])
        if np.sum(gains <= min_gain) >= _ENOUGH_AGAINST:
            return Comparison(champion, challenger, float(np.mean(gains <= min_gain)))
    # The normal tail takes over where the risk is too small for the draws to resolve.
    tail = ndtr((min_gain - gains.mean()) / gains.std())
    return Comparison(champion, challenger, float(max(np.mean(gains <= min_gain), tail)))


def _with_adverse_row(evidence: Evidence, metric: Metric) -> Evidence:
    truth = evidence.truth
    weights = np.ones(len(truth)) if evidence.weights is None else evidence.weights
    units = np.arange(len(truth)) if evidence.units is None else evidence.units
    units = np.unique(units, return_inverse=True)[1]
    present = np.unique(truth)
    by_weight = present[np.argsort(np.bincount(truth, weights)[present], kind="stable")]
    rarest, wrong = by_weight[0], by_weight[-1]
    in_rarest = np.bincount(units, weights * (truth == rarest))
    certain = np.eye(evidence.challenger.probabilities.shape[1])

    def answer(predictions: Predictions, code: int) -> Predictions:
        # Beyond 0 and 1, so that the row ranks first or last even against certain answers.
        extreme = 3 * certain[code] - 1 if metric.ranks else certain[code]
        return Predictions(
            np.append(predictions.codes, code), np.vstack([predictions.probabilities, extreme])
        )

    return Evidence(
        np.append(truth, rarest),
        answer(evidence.champion, rarest),
        answer(evidence.challenger, wrong),
        np.append(weights, (in_rarest**2).sum() / in_rarest.sum()),
        np.append(units, units.max() + 1),
    )


def _resampled_gains(evidence: Evidence, metric: Metric) -> Iterator[NDArray]:
    assert evidence.weights is not None and evidence.units is not None
    rng = np.random.default_rng(0)
    weights, rows = evidence.weights, np.arange(len(evidence.truth))
    if metric.ranks or evidence.units.max() + 1 < len(rows) or np.ptp(weights) > 0:
        blocks = resampled_weights(weights, evidence.units, _ROW_DRAWS, rng)
    else:
        # Rows with the same truth and answers are interchangeable: their draws sum to one gamma.
        size = evidence.challenger.probabilities.shape[1]
        cell = (evidence.truth * size + evidence.champion.codes) * size + evidence.challenger.codes
        _, rows, counts = np.unique(cell, return_index=True, return_counts=True)
        blocks = (rng.gamma(counts, size=(draws, len(rows))) for draws in _CELL_DRAWS)
    truth = evidence.truth[rows]
    champion, challenger = evidence.champion.take(rows), evidence.challenger.take(rows)
    for block in blocks:
        yield metric.scores(truth, challenger, block) - metric.scores(truth, champion, block)
