"""Figures with their 90% intervals: a metric by the Bayesian bootstrap, and a share by Jeffreys'."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from fewshift.evaluation.answers import Answers, Predictions, effective_rows, rarest_class
from fewshift.evaluation.metrics import Metric

_ENDS = (0.05, 0.95)
# These place the ends of an interval within a thirtieth of its width.
_DRAWS = 400
_CELLS_AT_ONCE = 2_000_000
# Draws are made on about this many rows, which stand for the others, and of each kind on enough.
_RESAMPLED_ROWS, _LEAST_OF_A_KIND = 6_000, 100
# Rows that weigh this many times as much as others are a thin sample of their kind.
THIN_SAMPLE = 3.0


@dataclass(frozen=True)
class Estimate:
    """A score, its 90% interval, the rows it rests on, and how many are of the rarest class."""

    value: float
    low: float
    high: float
    rows: int
    rarest_rows: int | None = None


@dataclass(frozen=True)
class Interval:
    """A figure and its 90% interval, which holds it. NaN is what the rows cannot tell."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, low: float, high: float) -> "Interval":
        return cls(float(value), float(min(low, value)), float(max(high, value)))

    @classmethod
    def of_draws(cls, value: float, draws: NDArray) -> "Interval":
        if np.isnan(value) or np.isnan(draws).all():
            return cls(float(value), np.nan, np.nan)
        return cls.around(value, *np.nanquantile(draws, _ENDS))

    @classmethod
    def of_score(cls, metric: Metric, value: float, draws: NDArray) -> "Interval":
        return cls.of_draws(value, draws.clip(0, np.inf if metric.is_loss else 1))


@dataclass(frozen=True)
class CalibrationBin:
    """Rows of like probability: its mean, and how often they were right, with a 90% interval."""

    predicted: float
    observed: float
    low: float
    high: float
    rows: int


def score(answers: Answers, metric: Metric, draws: int = _DRAWS) -> Estimate:
    """Score answers, and say how far the score could be off.

    >>> codes = np.array([0, 1] * 5)
    >>> perfect = score(Answers(codes, Predictions.certain(codes, 2)), Metric("accuracy"))
    >>> perfect.value, perfect.low < 0.9
    (1.0, True)
    """
    value = metric(answers)
    drawn = np.empty(0) if np.isnan(value) else bootstrap([answers], [metric], draws)[0, 0]
    found = Interval.of_score(metric, value, drawn)
    rarest = rarest_class(answers.truth, metric.positive)[1]
    return Estimate(found.value, found.low, found.high, len(answers), rarest)


def share(answers: Answers, hits: NDArray, among: NDArray | None = None) -> Interval | None:
    """Return the weighted share of some rows that are ``hits``, or None if they weigh nothing.

    The interval is Jeffreys', at the effective number of independent observations.

    >>> answers = Answers(np.array([0, 1, 1]), Predictions.certain(np.array([0, 0, 1]), 2))
    >>> share(answers, answers.codes == 1, among=answers.truth == 1).value
    0.5
    """
    weights = answers.weights if among is None else answers.weights * among
    if not weights.any():
        return None
    value = np.average(hits, weights=weights)
    count = effective_rows(np.bincount(answers.units, weights))
    ends = betaincinv(count * value + 0.5, count * (1 - value) + 0.5, _ENDS)
    return Interval.around(value, *ends)


def calibration(answers: Answers, positive: int | None) -> tuple[CalibrationBin, ...]:
    """Bin the positive class's probability, or else the likeliest class's, against the truth.

    >>> said = Predictions(np.zeros(4, int), np.array([[0.75, 0.25]] * 4))
    >>> (only,) = calibration(Answers(np.array([0, 0, 0, 1]), said), positive=1)
    >>> only.predicted, only.observed, only.rows
    (0.25, 0.25, 4)
    """
    code = answers.probabilities.argmax(axis=1) if positive is None else positive
    said, right = answers.probabilities[np.arange(len(answers)), code], answers.truth == code
    n_bins = int(np.clip(np.sqrt(len(said)) / 2, 3, 10))
    # Bins of equal size, since a rare class's probabilities are nearly all small.
    numbers = np.searchsorted(np.quantile(said, np.arange(1, n_bins) / n_bins), said)
    bins = []
    for rows in (numbers == number for number in np.unique(numbers)):
        if seen := share(answers, right, rows):
            mean = float(np.average(said[rows], weights=answers.weights[rows]))
            bins.append(CalibrationBin(mean, seen.value, seen.low, seen.high, int(rows.sum())))
    return tuple(bins)


def bootstrap(
    models: Sequence[Answers], metrics: Sequence[Metric], draws: int = _DRAWS, *, prior: bool = True
) -> NDArray:
    """Draw metrics for several models' answers to the same rows, as (n_metrics, n_models, n_draws).

    All meet the same weightings, so their differences are paired. A plain bootstrap gives ten right
    answers the interval [1, 1]. With ``prior``, half a right and half a wrong row join each draw,
    as in Jeffreys' interval; but not for a loss of probabilities, which their certainty would swamp.
    """
    rng = np.random.default_rng(0)
    rows, stands_for = _resampled_rows(models, rng)
    parts = [answers.take(rows) for answers in models]
    weights, units = parts[0].weights / models[0].weights.mean(), parts[0].units
    padded = [_with_prior_rows(part) for part in parts]
    added = padded[0].take(np.arange(len(rows), len(padded[0])))
    prior_weights, prior_counts = _prior_sizes(models[0], added)
    has_prior = [prior and not (m.is_loss and m.reads_probabilities) for m in metrics]

    def drawn(model: int, block: NDArray) -> list[NDArray]:
        longer = block
        if any(has_prior):
            made_up = rng.gamma(prior_counts, size=(len(block), len(prior_counts)))
            longer = np.hstack([block, made_up * prior_weights])
        return [
            metric.under(padded[model], longer) if pads else metric.under(parts[model], block)
            for metric, pads in zip(metrics, has_prior, strict=True)
        ]

    blocks = weightings(weights, units, stands_for, draws, rng)
    values = np.concatenate([[drawn(m, block) for m in range(len(parts))] for block in blocks], 2)
    if len(rows) < len(models[0]):  # a sample has the whole's spread, but a centre of its own
        centre = (weights * stands_for[units])[None, :]
        pairs = zip(models, parts, strict=True)
        values += [[m(whole) - m.under(part, centre) for m in metrics] for whole, part in pairs]
    return values.swapaxes(0, 1)


def weightings(
    weights: NDArray, units: NDArray, stands_for: NDArray, draws: int, rng: np.random.Generator
) -> Iterator[NDArray]:
    """Yield the Bayesian bootstrap's weightings of some rows, in blocks of bounded size.

    The rows of a unit share one draw. A unit that stands for k others draws Gamma(k), the sum of
    their k exponential draws.
    """
    step = max(1, _CELLS_AT_ONCE // len(weights))
    for start in range(0, draws, step):
        shape = (min(step, draws - start), len(stands_for))
        yield rng.standard_gamma(stands_for, shape)[:, units] * weights


def _with_prior_rows(answers: Answers) -> Answers:
    """Add a right and a wrong answer for each class that the rows have."""
    present, size = np.unique(answers.truth), answers.predictions.n_classes
    wrong = np.roll(present, -1) if len(present) > 1 else (present + 1) % size
    called = Predictions.certain(np.concatenate([present, wrong]), size)
    return answers.extended(np.tile(present, 2), called, np.zeros(2 * len(present)))


def _prior_sizes(answers: Answers, added: Answers) -> tuple[NDArray, NDArray]:
    """Return the weight of each made-up row, and how much of a row it is.

    It weighs as much as the rows that it resembles, or else as those with its answer. Where those
    stand for many, as audited rows do, one that was not seen counts as in Jeffreys' interval.
    """
    scaled, weights = answers.weights / answers.weights.mean(), np.ones(len(added))
    for at, (truth, code) in enumerate(zip(added.truth, added.codes, strict=True)):
        called = (answers.codes == code) & (scaled > 0)
        alike = called & (answers.truth == truth)
        if called.any():
            weights[at] = scaled[alike if alike.any() else called].mean()
    return weights, np.where(weights > THIN_SAMPLE * weights.min(), 0.5, 1 / len(added))


def _resampled_rows(models: Sequence[Answers], rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Return the rows of some whole units, and how many units each of those stands for.

    Units are drawn by their rarest kind of row, so that a rare class and rare mistakes stay.
    """
    truth, units = models[0].truth, models[0].units
    stands_for = np.ones(units.max() + 1)
    if len(truth) <= _RESAMPLED_ROWS:
        return np.arange(len(truth)), stands_for
    wrong = np.any([answers.codes != truth for answers in models], axis=0)
    _, kind, sizes = np.unique(2 * truth + wrong, return_inverse=True, return_counts=True)
    stratum = np.full(len(stands_for), len(sizes))
    np.minimum.at(stratum, units, sizes.argsort().argsort()[kind])
    most = int(max(_LEAST_OF_A_KIND, _RESAMPLED_ROWS * len(stratum) / len(truth) / len(sizes)))
    for number in np.unique(stratum):
        members = rng.permutation(np.flatnonzero(stratum == number))
        stands_for[members[:most]] = len(members) / len(members[:most])
        stands_for[members[most:]] = 0
    return np.flatnonzero(stands_for[units]), stands_for[stands_for > 0]
