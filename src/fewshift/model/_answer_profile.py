"""A summary of a model's answers, by which a batch is checked before any label arrives."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from fewshift.metrics import Predictions
from fewshift.wording import counted, quoted

_LOG_ODDS = np.linspace(-10, 10, 401)
_FEWEST_ROWS = 50
# A warning needs a change that is both sure, in standard errors, and large: the odds of an answer
# or the deviation of the log-odds doubled or halved, or this share of the rows displaced.
_SURE = 3.5
_FACTOR = 2.0
_DISPLACED = 0.3
# Where probabilities bunch up, a trifling move displaces many rows. So the odds at an end of the
# range that the warning quotes must also change by this factor, and by this share of the range.
_END_FACTOR, _END_SHARE = 1.5, 0.1


@dataclass(frozen=True, eq=False)
class AnswerProfile:
    """How often each class was answered, and a histogram of the log-odds. Those of batches add up.

    The log-odds are of the positive class, or without one of each row's likeliest class.
    """

    classes: tuple[Any, ...]
    positive: int | None
    answered: NDArray
    histogram: NDArray

    @classmethod
    def of(cls, predictions: Predictions, classes: tuple[Any, ...], positive: int | None) -> Self:
        probabilities = predictions.probabilities
        said = probabilities.max(axis=1) if positive is None else probabilities[:, positive]
        log_odds = logit(said.clip(0, 1)).clip(_LOG_ODDS[0], _LOG_ODDS[-1])
        bins = np.rint((log_odds - _LOG_ODDS[0]) / (_LOG_ODDS[1] - _LOG_ODDS[0])).astype(int)
        return cls(
            classes,
            positive,
            np.bincount(predictions.codes, minlength=probabilities.shape[1]),
            np.bincount(bins, minlength=len(_LOG_ODDS)),
        )

    def __add__(self, other: "AnswerProfile") -> "AnswerProfile":
        answered, histogram = self.answered + other.answered, self.histogram + other.histogram
        return replace(self, answered=answered, histogram=histogram)

    @property
    def rows(self) -> int:
        return int(self.answered.sum())

    @property
    def rates(self) -> NDArray:
        """The share of the rows that got each class as their answer."""
        return self.answered / max(self.rows, 1)

    def departures(self, batch: "AnswerProfile") -> tuple[str, ...]:
        """Say how a batch's answers are far from these. Fewer than 50 rows never are."""
        if min(self.rows, batch.rows) < _FEWEST_ROWS:
            return ()
        classes, positive = self.classes, self.positive
        noise = np.sqrt(1 / self.rows + 1 / batch.rows)
        sentences = []
        if (code := self._changed_rate(batch, noise)) is not None:
            sentences.append(
                f"The model answers {quoted(classes[code])} for {batch.rates[code]:.1%} of "
                f"{counted(batch.rows, 'row')}, where it expects {self.rates[code]:.1%}."
            )
        if self._changed_spread(batch, noise):
            what = "the likeliest class" if positive is None else quoted(classes[positive])
            sentences.append(
                f"The probability of {what} lies between {batch._middle()} for four rows in five, "
                f"where the model expects {self._middle()}."
            )
        if not sentences:
            return ()
        return (" ".join([*sentences, "Check the rows, and label some to learn if it is right."]),)

    def _changed_rate(self, batch: "AnswerProfile", noise: float) -> int | None:
        # The arcsine evens out a share's variance, so that rare answers need no test of their own.
        ours, theirs = ((p.answered + 3 / 8) / (p.rows + 3 / 4) for p in (self, batch))
        errors = 2 * np.abs(np.arcsin(np.sqrt(ours)) - np.arcsin(np.sqrt(theirs))) / noise
        large = np.abs(logit(ours) - logit(theirs)) > np.log(_FACTOR)
        changed = (errors > _SURE) & large & (self.rates != batch.rates)
        if self.positive is not None and changed[self.positive]:
            return self.positive
        return int((errors * changed).argmax()) if changed.any() else None

    def _changed_spread(self, batch: "AnswerProfile", noise: float) -> bool:
        least = max(np.log(_END_FACTOR), _END_SHARE * np.ptp(self._ends()))
        if np.abs(self._ends() - batch._ends()).max() < least:
            return False
        displaced = np.abs(self._cumulative() - batch._cumulative()).max()
        (ours, our_tails), (theirs, their_tails) = self._moments(), batch._moments()
        error = noise * np.sqrt(max(our_tails, their_tails, 2) - 1) / 2
        widened = abs(np.log(theirs / ours)) > max(np.log(_FACTOR), _SURE * error)
        return bool(widened or displaced > max(_DISPLACED, _SURE * noise / 1.7))

    def _cumulative(self) -> NDArray:
        return self.histogram.cumsum() / self.rows

    def _moments(self) -> tuple[float, float]:
        """The deviation and the kurtosis of the log-odds."""
        shares = self.histogram / self.rows
        squares = (_LOG_ODDS - shares @ _LOG_ODDS) ** 2
        variance = shares @ squares + (_LOG_ODDS[1] - _LOG_ODDS[0]) ** 2
        return np.sqrt(variance), shares @ squares**2 / variance**2

    def _ends(self) -> NDArray:
        """Return the log-odds between which four rows in five lie."""
        return _LOG_ODDS[np.searchsorted(self._cumulative(), [0.1, 0.9])]

    def _middle(self) -> str:
        low, high = expit(self._ends())
        return f"{low:.1%} and {high:.1%}"
