"""A model's answers and costs in the codes of other classes, with one more for any that those lack."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.columns import match_labels
from fewshift.metrics import Predictions
from fewshift.model import Model


def codes_among(own: Sequence[Any], classes: Sequence[Any]) -> NDArray:
    codes = match_labels(own, classes)
    return np.where(codes < 0, len(classes), codes)


def in_codes(answers: Predictions, own: Sequence[Any], classes: Sequence[Any]) -> Predictions:
    """Recode the answers of a model whose classes are ``own``."""
    codes = codes_among(own, classes)
    return Predictions(
        codes[answers.codes], answers.probabilities @ np.eye(len(classes) + 1)[codes]
    )


def costs_by_code(model: Model, classes: Sequence[Any]) -> NDArray | None:
    """Recode a model's costs. A mistake on a class that it does not know costs the most."""
    if (costs := model.costs) is None:
        return None
    codes, laid_out = (
        codes_among(model.classes, classes),
        costs.max() * (1 - np.eye(len(classes) + 1)),
    )
    laid_out[np.ix_(codes, codes)] = costs
    return laid_out
