"""Differences between two models, and between a model and chance, each with its standard error."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.gate._paired import Evidence
from fewshift.metrics import Metric, Predictions, resampled_weights

# These give a standard error to within 5%.
_DRAWS = 200


@dataclass(frozen=True)
class Margin:
    """By how much one thing is better than another, and the standard error of that."""

    value: float
    error: float

    @property
    def z(self) -> float:
        return self.value / max(self.error, 1e-9)


def brier_losses(truth: NDArray, answers: Predictions) -> NDArray:
    """Return each row's Brier loss, from 0 to 1."""
    certain = np.eye(answers.probabilities.shape[1])[truth]
    return np.sum((answers.probabilities - certain) ** 2, axis=1) / 2


def brier_margin(evidence: Evidence) -> Margin:
    """Measure by how much the challenger's Brier score is below the champion's."""
    truth = evidence.truth
    gains = brier_losses(truth, evidence.champion) - brier_losses(truth, evidence.challenger)
    return mean_of(gains, evidence)


def mean_of(values: NDArray, evidence: Evidence) -> Margin:
    """Average a value over the evidence rows. Rows of one unit are one observation."""
    shares = evidence.row_weights / evidence.row_weights.sum()
    mean = float(shares @ values)
    by_unit = np.bincount(evidence.row_units, shares * (values - mean))
    if len(by_unit) < 2:
        return Margin(mean, math.inf)
    return Margin(mean, math.sqrt(by_unit @ by_unit * len(by_unit) / (len(by_unit) - 1)))


def metric_margin(evidence: Evidence, metric: Metric) -> Margin:
    """Measure the challenger's gain in a metric, with a bootstrap's standard error."""

    def gains(weights: NDArray) -> NDArray:
        ours = metric.scores(evidence.truth, evidence.challenger, weights)
        return ours - metric.scores(evidence.truth, evidence.champion, weights)

    weights, rng = evidence.row_weights, np.random.default_rng(0)
    drawn = [gains(block) for block in resampled_weights(weights, evidence.units, _DRAWS, rng)]
    return Margin(float(gains(weights[None])[0]), float(np.std(np.concatenate(drawn))))


def ranking_skill(evidence: Evidence, answers: Predictions) -> Margin:
    """Measure a model's ROC AUC above one half, with the standard error of shuffled labels.

    No class rate and no threshold can raise it, whereas a constant wins any proper score on
    labels that mean nothing. Classes count by how precisely their AUC is known.
    """
    truth, weights = evidence.truth, evidence.row_weights
    skills, precisions = [], []
    for code in np.unique(truth):
        inside, outside = (
            _effective_rows(weights[mask]) for mask in (truth == code, truth != code)
        )
        skills.append(Metric("roc_auc", int(code)).score(truth, answers, weights) - 0.5)
        precisions.append(12 * inside * outside / (inside + outside + 1))
    # The last class's AUC is all but settled by the others'.
    precision = sum(precisions) * (len(skills) - 1) / len(skills)
    return Margin(float(np.average(skills, weights=precisions)), precision**-0.5)


def promised_skill(evidence: Evidence, answers: Predictions) -> float:
    """Return the ROC AUC above one half that a model would have if its probabilities were true."""
    rows = np.arange(len(evidence.truth))
    twice, skills = answers.take(np.tile(rows, 2)), []
    for code in np.unique(evidence.truth):
        truth, chances = np.repeat([code, -1], len(rows)), answers.probabilities[:, code]
        weights = np.concatenate([chances, 1 - chances]) * np.tile(evidence.row_weights, 2)
        skills.append(Metric("roc_auc", int(code)).score(truth, twice, weights) - 0.5)
    return float(np.nan_to_num(skills).mean())


def class_rates(evidence: Evidence) -> NDArray:
    """Return each class's share of the evidence rows."""
    size = evidence.champion.probabilities.shape[1]
    return np.bincount(evidence.truth, evidence.row_weights, size) / evidence.row_weights.sum()


def _effective_rows(weights: NDArray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))
