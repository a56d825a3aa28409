"""Whether a model's answers are better than another's on the same rows, or better than chance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit, ndtr
from scipy.stats import rankdata

from fewshift.evaluation.answers import Answers, Predictions, effective_rows
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import THIN_SAMPLE, Interval, bootstrap, weightings

# A test stops drawing once this many draws speak against the model: its p-value is then known well.
_ENOUGH_AGAINST = 100
# Interchangeable rows are drawn together, which is so cheap that far smaller p-values are resolved.
_ROW_DRAWS, _CELL_DRAWS = 4096, (512, 4096, 32768)
_ROUNDING = 1e-9
# No caller accepts a p-value above this, so the second test is spared.
_LARGEST_OF_INTEREST = 0.25


@dataclass(frozen=True)
class Margin:
    """By how much one thing is better than another, and the standard error of that."""

    value: float
    error: float

    @property
    def z(self) -> float:
        return self.value / max(self.error, _ROUNDING)


@dataclass(frozen=True)
class CalibrationGap:
    """A class's mean probability, its share of the same rows, and their gap in standard errors."""

    code: int
    mean: float
    rate: float
    z: float

    @property
    def odds_ratio(self) -> float:
        """How many times the greater odds are the lesser."""
        return float(np.exp(np.ptp(logit(np.clip([self.mean, self.rate], 1e-4, 1 - 1e-4)))))


@dataclass(frozen=True)
class PairedScore:
    """A model's score, and that less the first model's: "better", "worse" or else "unclear"."""

    score: Interval
    difference: Interval
    verdict: str


@dataclass(frozen=True)
class Comparison:
    """Two models on the same rows. Each figure is worked out when it is first read."""

    answers: Answers
    rival: Answers
    metric: Metric

    @cached_property
    def values(self) -> tuple[float, float]:
        """The model's metric and its rival's."""
        return self.metric(self.answers), self.metric(self.rival)

    @property
    def gain(self) -> float:
        """How much better the model is: for a loss, how much lower."""
        return self._sign * (self.values[0] - self.values[1])

    @cached_property
    def margin(self) -> Margin:
        """The gain with its standard error, which for a loss of probabilities needs no draws."""
        metric = self.metric
        if metric.is_loss and metric.reads_probabilities:
            return mean_of(metric.losses(self.rival) - metric.losses(self.answers), self.answers)
        own, rival = bootstrap([self.answers, self.rival], [metric], prior=False)[0]
        return Margin(self.gain, float(np.std(own - rival)))

    def p_value(self, min_gain: float = 0.0) -> float:
        """Test that the gain exceeds ``min_gain``, by two tests that cover each other's blind spot.

        The first is a Bayesian bootstrap with one made-up row of the rarest class, which only the
        rival gets right. Without that row, three positives on which the models happen to agree
        would count as proof that they always do. But a bootstrap sees no chance in a class of one
        row. The second does: it swaps the two models' answers at random. The larger p-value counts.
        """
        if not self.gain > min_gain:
            return 1.0
        resampled = self._with_adverse_row()._resampled_gains()
        p_value = _chance_of_no_lead(gains - min_gain for gains in resampled)
        if p_value > _LARGEST_OF_INTEREST:
            return p_value
        swapped = _chance_of_no_lead(self.gain - gains for gains in self._swapped_gains())
        return max(p_value, swapped)

    @property
    def _sign(self) -> int:
        return -1 if self.metric.is_loss else 1

    def with_unseen_miss(self) -> "Comparison":
        """Add one rare row that the rival misses, if its unflagged rows are only a thin sample.

        An audit shows the false alarms of a model that flags more, and by luck often none of the
        few misses that it would catch. No bootstrap sees a row that is not there.
        """
        weights, flagged = self.rival.weights, self.rival.codes == self._by_weight[0]
        if flagged.all() or not flagged.any():
            return self
        if (weight := weights[~flagged].mean()) <= THIN_SAMPLE * weights[flagged].mean():
            return self
        return self._with_rare_row(weight, own_is_right=True)

    @cached_property
    def _by_weight(self) -> NDArray:
        """The classes that the rows have, the rarest first."""
        truth, present = self.answers.truth, np.unique(self.answers.truth)
        return present[np.argsort(np.bincount(truth, self.answers.weights)[present], kind="stable")]

    def _with_adverse_row(self) -> "Comparison":
        answers = self.answers
        by_unit = np.bincount(
            answers.units, answers.weights * (answers.truth == self._by_weight[0])
        )
        return self._with_rare_row(by_unit @ by_unit / by_unit.sum(), own_is_right=False)

    def _with_rare_row(self, weight: float, *, own_is_right: bool) -> "Comparison":
        """Add a row of the rarest class, which only one of the two models gets right."""
        rarest, commonest = self._by_weight[:1], self._by_weight[-1:]

        def extended(answers: Answers, code: NDArray) -> Answers:
            said = Predictions.certain(code, answers.predictions.n_classes)
            if self.metric.ranks:  # beyond 0 and 1, to rank first or last against certain answers
                said = Predictions(code, 3 * said.probabilities - 1)
            return answers.extended(rarest, said, np.array([weight]))

        own, other = (rarest, commonest) if own_is_right else (commonest, rarest)
        return Comparison(extended(self.answers, own), extended(self.rival, other), self.metric)

    def _resampled_gains(self) -> Iterator[NDArray]:
        rng = np.random.default_rng(0)
        own, rival, counts = self._cells()
        if counts is None:
            blocks = weightings(own.weights, own.units, _ones(own), _ROW_DRAWS, rng)
        else:
            blocks = (rng.gamma(counts, size=(draws, len(own))) for draws in _CELL_DRAWS)
        for block in blocks:
            yield self._sign * (self.metric.under(own, block) - self.metric.under(rival, block))

    def _swapped_gains(self) -> Iterator[NDArray]:
        """Draw the gains when a coin for each unit says whose answers are whose."""
        rng = np.random.default_rng(0)
        own, rival, counts = self._cells()
        if counts is None:
            coins = weightings(np.ones(len(own)), own.units, _ones(own), _ROW_DRAWS, rng)
            # A unit's exponential draw lies above its median half of the time.
            blocks = (own.weights * (coin > np.log(2)) for coin in coins)
        else:
            blocks = (rng.binomial(counts, 0.5, (draws, len(own))) for draws in _CELL_DRAWS)
        said = [rival.predictions, own.predictions]
        if self.metric.ranks:  # put both on one scale, which changes neither's score
            said = [Predictions(p.codes, rankdata(p.probabilities, axis=0)) for p in said]
        both = Answers(np.tile(own.truth, 2), Predictions.joined(said))
        for swapped in blocks:
            kept = (own.weights if counts is None else counts) - swapped
            first = self.metric.under(both, np.hstack([swapped, kept]))
            yield self._sign * (first - self.metric.under(both, np.hstack([kept, swapped])))

    def _cells(self) -> tuple[Answers, Answers, NDArray | None]:
        """Return one row of each set of interchangeable rows and the sets' sizes, if rows are so."""
        own, rival = self.answers, self.rival
        if self.metric.reads_probabilities or len(_ones(own)) < len(own) or np.ptp(own.weights) > 0:
            return own, rival, None
        size = own.predictions.n_classes
        cells = (own.truth * size + rival.codes) * size + own.codes
        _, rows, counts = np.unique(cells, return_index=True, return_counts=True)
        return own.take(rows), rival.take(rows), counts


def compare(answers: Answers, rival: Predictions, metric: Metric) -> Comparison:
    """Set a model's answers beside a rival's predictions for the same rows.

    >>> truth = np.arange(40) % 2
    >>> right, blind = Predictions.certain(truth, 2), Predictions.certain(truth * 0, 2)
    >>> found = compare(Answers(truth, right), blind, Metric("accuracy"))
    >>> found.gain, found.p_value() < 0.01
    (0.5, True)
    """
    return Comparison(answers, answers.answered(rival), metric)


def score_together(
    models: Sequence[Answers], metrics: Sequence[Metric]
) -> list[dict[str, PairedScore]]:
    """Return each model's scores by name. One set of draws serves all models and metrics."""
    found: list[dict[str, PairedScore]] = [{} for _ in models]
    for metric, drawn in zip(metrics, bootstrap(models, metrics), strict=True):
        values = [metric(answers) for answers in models]
        for value, draws, scores in zip(values, drawn, found, strict=True):
            difference, verdict = Interval.of_draws(value - values[0], draws - drawn[0]), "unclear"
            if difference.low > 0 or difference.high < 0:
                verdict = "better" if (difference.low > 0) != metric.is_loss else "worse"
            interval = Interval.of_score(metric, value, draws)
            scores[metric.name] = PairedScore(interval, difference, verdict)
    return found


def mean_of(values: NDArray, answers: Answers) -> Margin:
    """Average a value over some answers' rows, with its standard error."""
    shares = answers.weights / answers.weights.sum()
    mean = float(shares @ values)
    by_unit = np.bincount(answers.units, shares * (values - mean))
    if len(by_unit) < 2:
        return Margin(mean, math.inf)
    return Margin(mean, math.sqrt(by_unit @ by_unit * len(by_unit) / (len(by_unit) - 1)))


def calibration_gap(answers: Answers, code: int | None) -> CalibrationGap:
    """Set a class's mean probability beside its rate, or with None that of the class furthest off."""
    shares, rates = answers.weights / answers.weights.sum(), answers.class_rates
    means = shares @ answers.probabilities
    code = int(np.abs(means - rates).argmax()) if code is None else code
    chances, mean = answers.probabilities[:, code], float(means[code])
    gap = mean_of(chances - (answers.truth == code), answers)
    # A few rare labels can agree by luck, so the model's own variance is a floor.
    floor = max(shares**2 @ (chances * (1 - chances)), mean * (1 - mean) / len(answers))
    z = Margin(abs(gap.value), max(gap.error, math.sqrt(floor))).z
    return CalibrationGap(code, mean, float(rates[code]), z)


def ranking_skill(answers: Answers) -> Margin:
    """Measure a model's ROC AUC above one half, with the standard error of shuffled labels.

    No class rate and no threshold can raise it, whereas a constant wins any proper score on
    labels that mean nothing. Classes count by how precisely their AUC is known.
    """
    skills, precisions = [], []
    for code in np.unique(answers.truth):
        member = answers.truth == code
        inside, outside = (effective_rows(answers.weights[mask]) for mask in (member, ~member))
        skills.append(Metric("roc_auc", int(code))(answers) - 0.5)
        precisions.append(12 * inside * outside / (inside + outside + 1))
    # The last class's AUC is all but settled by the others'.
    precision = sum(precisions) * (len(skills) - 1) / len(skills)
    return Margin(float(np.average(skills, weights=precisions)), precision**-0.5)


def lead_within(strata: NDArray, marked: NDArray, scores: NDArray) -> Margin:
    """Measure the ROC AUC above one half of scores for the marked rows, among rows of one stratum.

    >>> round(lead_within(np.arange(8) // 4, np.arange(8) % 4 > 1, np.arange(8.0)).value, 3)
    0.5
    """
    ranks = pd.Series(scores, dtype=float).groupby(strata).rank(pct=True)
    rows = pd.DataFrame({"marked": marked, "rank": ranks}, dtype=float)
    centred = rows - rows.groupby(strata).transform("mean")
    squares = (centred**2).groupby(strata)
    spread = max(float(np.sum(centred["marked"] ** 2)), _ROUNDING)
    variance = (squares.sum().prod(axis=1) / squares.size()).sum()
    return Margin(float(centred.prod(axis=1).sum()) / spread, math.sqrt(variance) / spread)


def quantile_bins(values: NDArray, count: int) -> NDArray:
    """Number the values by which of so many equal shares they fall in. Gaps are the lowest."""
    return (rankdata(np.nan_to_num(values, nan=-np.inf)) * count / (len(values) + 1)).astype(int)


def expected_ranking_skill(answers: Answers) -> float:
    """Return the ROC AUC above one half that a model would have if its probabilities were true."""
    twice, skills = Predictions.joined([answers.predictions] * 2), []
    for code in np.unique(answers.truth):
        chances = answers.probabilities[:, code]
        weights = np.concatenate([chances, 1 - chances]) * np.tile(answers.weights, 2)
        supposed = Answers(np.repeat([code, -1], len(answers)), twice, weights)
        skills.append(Metric("roc_auc", int(code))(supposed) - 0.5)
    return float(np.nan_to_num(skills).mean())


def _ones(answers: Answers) -> NDArray:
    """Return a 1 for each unit."""
    return np.ones(answers.units.max() + 1)


def _chance_of_no_lead(blocks: Iterator[NDArray]) -> float:
    leads = np.empty(0)
    for block in blocks:
        leads = np.concatenate([leads, block])
        if np.sum(leads <= _ROUNDING) >= _ENOUGH_AGAINST:
            return float(np.mean(leads <= _ROUNDING))
    # The normal tail takes over where the chance is too small for the draws to resolve.
    tail = ndtr(-leads.mean() / max(leads.std(), _ROUNDING))
    return float(max(np.mean(leads <= _ROUNDING), tail))
