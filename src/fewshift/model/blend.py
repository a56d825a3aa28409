"""Turning the members' probabilities into one calibrated answer, and that into a decision."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import share

# No member can rule a class out: its odds against one stop at this floor.
_FLOOR = 1e-3


def votes(answers: NDArray) -> NDArray:
    """Return log probabilities, centred on each row's mean."""
    logs = np.log(answers + _FLOOR)
    return logs - logs.mean(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Decision:
    """A fitted ``decision`` rule, and what it achieved.

    A row is flagged as class ``positive`` when that probability reaches ``threshold``. Without a
    threshold, the answer is the one of least expected cost; ``costs`` has the true class down and
    the answer across. ``recall``, ``precision`` and ``cost`` (per row) are counted on ``rows``
    labelled rows of the table ``rests_on``; ``flag_rate`` on the target's own rows, if there are
    any. ``shortfall`` is a sentence, set when ``wanted`` cannot be met.
    """

    kind: str
    wanted: float | None = None
    positive: int | None = None
    threshold: float | None = None
    costs: NDArray | None = None
    flag_rate: float | None = None
    recall: float | None = None
    precision: float | None = None
    cost: float | None = None
    rests_on: str = "source"
    rows: int = 0
    shortfall: str | None = None

    @property
    def asked(self) -> dict[str, Any]:
        """The ``decision`` mapping that this was fitted to, with costs by class code."""
        if self.costs is None:
            return {self.kind: self.wanted}
        if self.positive is None or self.threshold is None:
            return {"costs": self.costs.tolist()}
        missed, false_alarm = self.costs[self.positive].max(), self.costs[:, self.positive].max()
        return {"costs": {"missed": float(missed), "false_alarm": float(false_alarm)}}

    def codes(self, probabilities: NDArray, preference: NDArray) -> NDArray:
        """Decide each row. One that is not flagged gets the other class of most ``preference``."""
        if self.threshold is None:
            return (probabilities @ self.costs).argmin(axis=1)
        others = np.where(np.arange(preference.shape[1]) == self.positive, -np.inf, preference)
        flagged = probabilities[:, self.positive] >= self.threshold
        return np.where(flagged, np.array(self.positive), others.argmax(axis=1))

    def measured(self, answers: Answers, table: str) -> "Decision":
        """Return it with what its decisions achieve on labelled rows of a table."""
        flagged, positive = answers.codes == self.positive, answers.truth == self.positive
        recall, precision = share(answers, flagged, positive), share(answers, positive, flagged)
        return replace(
            self,
            recall=recall.value if recall else None,
            precision=precision.value if precision else None,
            cost=None if self.costs is None else Metric("cost", costs=self.costs)(answers),
            rests_on=table,
            rows=len(answers),
        )


@dataclass(frozen=True, eq=False)
class Blend:
    """p = softmax(Σ weights · votes + bias), and the class is argmax(log p + decision_offset).

    The weights' sum is the calibration's temperature. ``decision_offset`` suits the job's metric;
    a ``decision`` overrules it.
    """

    weights: NDArray
    bias: NDArray
    decision_offset: NDArray
    decision: Decision | None = None

    def scores(self, answers: NDArray) -> NDArray:
        """Log probabilities, up to a constant a row, from (n_members, n_rows, n_classes) answers."""
        return np.einsum("m,mrc->rc", self.weights, votes(answers)) + self.bias

    def predict(self, answers: NDArray) -> Predictions:
        """Blend and decide answers of the shape (n_members, n_rows, n_classes)."""
        scores = self.scores(answers)
        return self._decided(softmax(scores, axis=1), scores)

    def decide(self, probabilities: NDArray) -> Predictions:
        """Decide rows whose probabilities are blended already."""
        return self._decided(probabilities, np.log(np.maximum(probabilities, np.finfo("f").tiny)))

    def _decided(self, probabilities: NDArray, scores: NDArray) -> Predictions:
        preference = scores + self.decision_offset
        if self.decision is None:
            return Predictions(preference.argmax(axis=1), probabilities)
        return Predictions(self.decision.codes(probabilities, preference), probabilities)

    @property
    def shares(self) -> NDArray:
        """Each member's share of the weights."""
        return self.weights / self.weights.sum()

    def of(self, members: NDArray) -> "Blend":
        """Return the blend of some of its members."""
        return replace(self, weights=self.weights[members])
