"""Giving a foreign model's probabilities the job's decision, chosen as fairly as our own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from fewshift.columns import match_labels
from fewshift.gate._class_codes import codes_among
from fewshift.metrics import Predictions
from fewshift.model import AnsweredRows, DecisionRule, Model, fit_decision

_FOLDS = 5
# Penalties, in rows' log loss, that keep the temperature and the bias as they are when labels are few.
_ON_TEMPERATURE, _ON_BIAS = 2.0, 0.25
# Trees give probabilities of 0 and 1, which no temperature could soften.
_FLOOR = 1e-6


def decided_like(
    model: Model, classes: Sequence[Any], answers: Predictions, truth: NDArray, weights: NDArray
) -> Predictions:
    """Decide each row as ``model`` would, from probabilities that were calibrated without its fold.

    ``answers`` and ``truth`` are in the codes of ``classes``, with one more for any other class. The
    probabilities come back as they were, so a ranking's score does not change.
    """
    codes = codes_among(model.classes, classes)
    logs = np.log(answers.probabilities[:, codes] + _FLOOR)
    own = match_labels(classes, model.classes)[truth]
    folds = np.argsort(np.argsort(truth, kind="stable")) % _FOLDS
    rule, decided = DecisionRule.of(model.decision), answers.codes.copy()
    for fold in np.unique(folds):
        rest = (folds != fold) & (own >= 0)
        chances = _calibrated(logs, rest, own[rest], weights[rest] / weights.mean())
        rows = AnsweredRows(chances[rest], own[rest], weights[rest])
        blend = fit_decision(rule, model.blend, model.classes, model.positive, rows)
        decided[folds == fold] = codes[blend.decide(chances[folds == fold]).codes]
    return replace(answers, codes=decided)


def _calibrated(logs: NDArray, rows: NDArray, truth: NDArray, weights: NDArray) -> NDArray:
    """Fit a temperature and a bias for each class on some rows, and apply them to all."""

    def scores(given: NDArray, moves: NDArray) -> NDArray:
        return np.exp(moves[0]) * given + moves[1:]

    def loss(moves: NDArray) -> float:
        fit = log_softmax(scores(logs[rows], moves), axis=1)[np.arange(len(truth)), truth]
        return _ON_TEMPERATURE * moves[0] ** 2 + _ON_BIAS * moves[1:] @ moves[1:] - weights @ fit

    return softmax(scores(logs, minimize(loss, np.zeros(logs.shape[1] + 1)).x), axis=1)
