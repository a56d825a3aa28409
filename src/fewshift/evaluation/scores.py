"""Several models on the same rows: every score, and each model's difference from the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from fewshift.evaluation.metrics import (
    LOSSES,
    SCORES,
    Metric,
    Predictions,
    chance_levels,
    ratio,
    weighted_scores,
)

# --- Probabilities against what happened, and decisions against the truth.


@dataclass(frozen=True)
class CalibrationBin:
    """Rows of like probability: its mean, and how often they were right, with a 90% interval.

    >>> probabilities = np.array([[0.75, 0.25]] * 4)
    >>> (only,) = calibration_bins(np.array([0, 0, 0, 1]), probabilities, 1, np.ones(4))
    >>> only.predicted, only.observed, only.rows
    (0.25, 0.25, 4)
    """

    predicted: float
    observed: float
    low: float
    high: float
    rows: int


def calibration_bins(
    truth: NDArray, probabilities: NDArray, positive: int | None, weights: NDArray
) -> tuple[CalibrationBin, ...]:
    """Bin the positive class's probability, or else the likeliest class's."""
    code = probabilities.argmax(axis=1) if positive is None else positive
    said, right = probabilities[np.arange(len(probabilities)), code], truth == code
    n_bins = int(np.clip(np.sqrt(len(said)) / 2, 3, 10))
    # Bins of equal size, since a rare class's probabilities are nearly all small.
    numbers = np.searchsorted(np.quantile(said, np.arange(1, n_bins) / n_bins), said)
    bins = []
    for rows in (numbers == number for number in np.unique(numbers[weights > 0])):
        own = weights[rows]
        mean, seen = (float(np.average(values[rows], weights=own)) for values in (said, right))
        count = own.sum() ** 2 / (own @ own)
        low, high = betaincinv(seen * count + 0.5, (1 - seen) * count + 0.5, [0.05, 0.95]).tolist()
        bins.append(CalibrationBin(mean, seen, min(low, seen), max(high, seen), len(own)))
    return tuple(bins)


def confusion_counts(truth: NDArray, codes: NDArray, n_classes: int) -> NDArray:
    """Rows by true class (down) and predicted class (across)."""
    return np.bincount(truth * n_classes + codes, minlength=n_classes**2).reshape(n_classes, -1)


# --- Scores with an interval, by the Bayesian bootstrap.


_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """A score, its 90% interval, the rows it rests on, and how many are of the rarest class.

    ``rarest_rows`` is None in what releases before 0.3 stored.

    >>> codes = np.array([0, 1] * 5)
    >>> perfect = estimate(Metric("accuracy"), codes, Predictions(codes, np.eye(2)[codes]))
    >>> perfect.value, perfect.low < 0.9
    (1.0, True)
    """

    value: float
    low: float
    high: float
    rows: int
    rarest_rows: int | None = None


def rarest_class(truth: NDArray, metric: Metric) -> tuple[int, int]:
    """Return the code and the rows of the rarest class that a score needs.

    Those are the classes that the rows have, the positive one, and in any case two.

    >>> rarest_class(np.array([0, 2, 2, 0, 2]), Metric()), rarest_class(np.zeros(9, int), Metric())
    ((0, 2), (1, 0))
    """
    counts = np.bincount(truth, minlength=max(2, (metric.positive or 0) + 1))
    needed = (counts > 0) | (np.arange(len(counts)) == metric.positive)
    code = int(np.argmin(counts if needed.sum() < 2 else np.where(needed, counts, np.inf)))
    return code, int(counts[code])


def resampled_weights(
    weights: NDArray, groups: NDArray | None, draws: int, rng: np.random.Generator
) -> Iterator[NDArray]:
    """Bayesian bootstrap weightings, in blocks of bounded size. A group shares one draw."""
    unit = np.arange(len(weights)) if groups is None else np.unique(groups, return_inverse=True)[1]
    block = max(1, _CELLS_AT_ONCE // len(weights))
    for start in range(0, draws, block):
        drawn = rng.standard_exponential((min(block, draws - start), unit.max() + 1))
        yield drawn[:, unit] * weights


def estimate(
    metric: Metric,
    truth: NDArray,
    predictions: Predictions,
    weights: NDArray | None = None,
    groups: NDArray | None = None,
    draws: int = 400,
) -> Estimate:
    """Score the rows and say how far the score could be off.

    A plain bootstrap gives ten right answers the interval [1, 1]. So half a right and half a wrong
    row join the resampled ones, spread over the classes, as in Jeffreys' interval for a share.
    """
    rows, rarest = len(truth), rarest_class(truth, metric)[1]
    weights = np.ones(rows) if weights is None else weights
    value = metric.score(truth, predictions, weights)
    if np.isnan(value):
        return Estimate(value, value, value, rows, rarest)
    longer_truth, longer = padded(truth, predictions)
    rng = np.random.default_rng(0)
    scores = []
    for block in resampled_weights(weights / weights.mean(), groups, draws, rng):
        prior = prior_weights(len(block), len(longer_truth) - rows, rng)
        scores.append(metric.scores(longer_truth, longer, np.hstack([block, prior])))
    low, high = np.nanquantile(np.concatenate(scores), [0.05, 0.95])
    return Estimate(value, min(float(low), value), max(float(high), value), rows, rarest)


def padded(truth: NDArray, predictions: Predictions) -> tuple[NDArray, Predictions]:
    """The rows, and after them a right and a wrong answer for each class that they have."""
    n_classes = predictions.probabilities.shape[1]
    present = np.unique(truth)
    called = np.concatenate([present, (present + 1) % n_classes])
    added = Predictions(called, np.eye(n_classes)[called])
    return np.concatenate([truth, present, present]), Predictions.joined([predictions, added])


def prior_weights(draws: int, added: int, rng: np.random.Generator) -> NDArray:
    """Draws for the rows that `padded` adds, which together count as one row."""
    return rng.gamma(1 / added, size=(draws, added))


# --- Several models on the same rows: every score, and each model's difference from the first.


COST = "cost"
LOWER_IS_BETTER = (*LOSSES, COST)
_DRAWS = 500
_CELLS_AT_ONCE_COMPARISON = 1_000_000
# Intervals are drawn from about this many rows, which stand for the others.
_RESAMPLED_ROWS = 6_000
_LEAST_OF_A_KIND = 100


@dataclass(frozen=True)
class Score:
    """A score with its 90% interval, NaN where the rows cannot give one."""

    value: float
    low: float
    high: float
    chance: float


@dataclass(frozen=True)
class Difference:
    """A score less the first model's. It is "better", "worse" or, across zero, "unclear"."""

    value: float
    low: float
    high: float
    verdict: str


@dataclass(frozen=True)
class Scorecard:
    """One model's results. The two rates are the positive class's, and NaN without one."""

    scores: dict[str, Score]
    differences: dict[str, Difference]
    flag_rate: float
    mean_probability: float
    calibration: tuple[CalibrationBin, ...]
    confusion: list[list[int]]


@dataclass(frozen=True)
class Judged:
    """Labelled rows, and how they count. ``costs`` is by true class (down) and answer (across).

    >>> probabilities = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]])
    >>> rows = Judged(np.array([0, 0, 1]), np.ones(3), np.arange(3), positive=1)
    >>> (card,) = rows.compare([Predictions(np.array([0, 1, 1]), probabilities)])
    >>> card.scores["precision"].value, card.confusion
    (0.5, [[1, 1], [0, 1]])
    """

    truth: NDArray
    weights: NDArray
    groups: NDArray
    positive: int | None = None
    costs: NDArray | None = None

    def take(self, rows: NDArray) -> "Judged":
        return replace(
            self, truth=self.truth[rows], weights=self.weights[rows], groups=self.groups[rows]
        )

    def compare(self, answers: Sequence[Predictions]) -> list[Scorecard]:
        """Score each model. All meet the same resamplings, so that their differences are paired."""
        names = (*SCORES, *([] if self.costs is None else [COST]))
        values = np.array([self._scores(names, given, self.weights[None, :]) for given in answers])
        draws = values + self._deviations(names, answers)
        cards = []
        for number, given in enumerate(answers):
            chance = chance_levels(self.truth, given, self.positive, self.weights)
            if self.costs is not None:
                chance[COST] = float(np.average(self.costs[self.truth], 0, self.weights).min())
            scores, differences = {}, {}
            for at, name in enumerate(names):
                value, drawn = values[number, at, 0], draws[number, at]
                most = np.inf if name in LOWER_IS_BETTER else 1
                scores[name] = Score(*_interval(value, drawn.clip(0, most)), chance[name])
                if number:
                    change = _interval(value - values[0, at, 0], drawn - draws[0, at])
                    differences[name] = Difference(*change, _verdict(name, *change[1:]))
            cards.append(self._card(given, scores, differences))
        return cards

    def _card(
        self, given: Predictions, scores: dict[str, Score], differences: dict[str, Difference]
    ) -> Scorecard:
        rates = [np.nan, np.nan]
        if self.positive is not None:
            columns = given.codes == self.positive, given.probabilities[:, self.positive]
            rates = [float(np.average(column, weights=self.weights)) for column in columns]
        return Scorecard(
            scores,
            differences,
            rates[0],
            rates[1],
            calibration_bins(self.truth, given.probabilities, self.positive, self.weights),
            confusion_counts(self.truth, given.codes, given.probabilities.shape[1]).tolist(),
        )

    def _scores(self, names: Sequence[str], given: Predictions, weights: NDArray) -> NDArray:
        """Each score (down) under each weighting (across)."""
        return np.array([_score(n, self.truth, given, self, weights) for n in names])

    def _deviations(self, names: Sequence[str], answers: Sequence[Predictions]) -> NDArray:
        """How far each model's scores move under the Bayesian bootstrap, as (models, scores, draws).

        A group that stands for k groups draws Gamma(k), the sum of their k exponential draws, so a
        sample of a large table has the whole table's spread.
        """
        rng = np.random.default_rng(0)
        wrong = np.any([given.codes != self.truth for given in answers], axis=0)
        rows, unit, stands_for = _sample(self.truth, wrong, self.groups, rng)
        part, answers = self.take(rows), [given.take(rows) for given in answers]
        weights = part.weights / self.weights.mean()
        centres = [part._scores(names, a, (weights * stands_for[unit])[None, :]) for a in answers]
        step, blocks = max(1, _CELLS_AT_ONCE_COMPARISON // len(rows)), []
        for start in range(0, _DRAWS, step):
            shape = (min(step, _DRAWS - start), len(stands_for))
            block = rng.standard_gamma(stands_for, shape)[:, unit] * weights
            blocks.append([part._resampled(names, given, block, rng) for given in answers])
        return np.concatenate(blocks, axis=2) - np.array(centres)

    def _resampled(
        self, names: Sequence[str], given: Predictions, block: NDArray, rng: np.random.Generator
    ) -> NDArray:
        truth, longer = padded(self.truth, given)
        weights = np.hstack([block, prior_weights(len(block), len(truth) - len(self.truth), rng)])
        # The added rows are certain of their answer, which would swamp a loss.
        return np.array(
            [
                _score(name, self.truth, given, self, block)
                if name in LOSSES
                else _score(name, truth, longer, self, weights)
                for name in names
            ]
        )


def _score(
    name: str, truth: NDArray, given: Predictions, rows: Judged, weights: NDArray
) -> NDArray:
    if name == COST and rows.costs is not None:
        return ratio(weights @ rows.costs[truth, given.codes], weights.sum(axis=1))
    return weighted_scores(name, truth, given, rows.positive, weights)


def _sample(
    truth: NDArray, wrong: NDArray, groups: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray, NDArray]:
    """The rows of some whole groups, each row's group among them, and how many each stands for.

    Groups are drawn by their rarest kind of row, so that a rare class and rare mistakes stay.
    """
    unit = np.unique(groups, return_inverse=True)[1]
    _, kind, sizes = np.unique(2 * truth + wrong, return_inverse=True, return_counts=True)
    stratum = np.full(unit.max() + 1, len(sizes))
    np.minimum.at(stratum, unit, sizes.argsort().argsort()[kind])
    budget = _RESAMPLED_ROWS * len(stratum) / len(truth)
    most = len(stratum) if budget >= len(stratum) else max(_LEAST_OF_A_KIND, budget / len(sizes))
    stands_for = np.zeros(len(stratum))
    for number in np.unique(stratum):
        members = np.flatnonzero(stratum == number)
        kept = rng.permutation(members)[: int(most)]
        stands_for[kept] = len(members) / len(kept)
    rows = np.flatnonzero(stands_for[unit])
    return rows, np.unique(unit[rows], return_inverse=True)[1], stands_for[stands_for > 0]


def _interval(value: float, draws: NDArray) -> tuple[float, float, float]:
    if np.isnan(value) or np.isnan(draws).all():
        return float(value), np.nan, np.nan
    low, high = np.nanquantile(draws, [0.05, 0.95])
    return float(value), float(min(low, value)), float(max(high, value))


def _verdict(name: str, low: float, high: float) -> str:
    if not (low > 0 or high < 0):
        return "unclear"
    return "better" if (low > 0) != (name in LOWER_IS_BETTER) else "worse"
