"""Turning the members' probabilities into one calibrated answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fewshift.metrics import Predictions


@dataclass(frozen=True, eq=False)
class Blend:
    """p = softmax(sharpness · log Σ weights · answers + bias); the class is argmax(log p + lean)."""

    weights: NDArray
    sharpness: float
    bias: NDArray
    lean: NDArray

    def predict(self, answers: NDArray) -> Predictions:
        """``answers`` has the shape (n_members, n_rows, n_classes)."""
        scores = self.sharpness * np.log(np.tensordot(self.weights, answers, 1) + 1e-6) + self.bias
        return Predictions((scores + self.lean).argmax(axis=1), softmax(scores, axis=1))

    @property
    def shares(self) -> NDArray:
        return self.weights

    def of(self, members: NDArray) -> "Blend":
        return Blend(self.weights[members], self.sharpness, self.bias, self.lean)
