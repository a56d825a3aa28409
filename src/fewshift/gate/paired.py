"""Differences between two models, and between a model and chance, each with its standard error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr
from scipy.stats import rankdata

from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.evaluation.scores import resampled_weights
from fewshift.gate.policy import FEWEST_ROWS

# --- The paired test between a champion and a challenger on the same rows.


# Drawing stops once this many draws speak against the challenger: the risk is then known well.
_ENOUGH_AGAINST = 100
_CELL_DRAWS = (512, 4096, 32768)
_ROW_DRAWS = 4096
_ROUNDING = 1e-9
_MOST_EVER_ALLOWED = 0.25  # at the first look, with the lowest confidence


def rare_rows(truth: NDArray, metric: Metric) -> int:
    """Count the rows outside the commonest class, or the positive ones if those are fewer."""
    others = len(truth) - np.bincount(truth, minlength=1).max()
    return int(others if metric.positive is None else min(others, np.sum(truth == metric.positive)))


@dataclass(frozen=True)
class Evidence:
    """Labelled rows that neither model was fitted on, and what each model says of them.

    ``weights`` are row weights times selection weights. Rows with the same ``units`` value (a
    group, or copies of one row) are one independent observation. ``in_target`` masks target rows,
    and ``cells`` has the job's segment columns.

    >>> answers = Predictions(np.array([0, 1]), np.eye(2))
    >>> Evidence(np.array([0, 1]), answers, answers).lacking(Metric())
    'Only 2 recent labelled rows are new to the champion.'
    """

    truth: NDArray
    champion: Predictions
    challenger: Predictions
    weights: NDArray | None = None
    units: NDArray | None = None
    in_target: NDArray | None = None
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def row_weights(self) -> NDArray:
        return np.ones(len(self.truth)) if self.weights is None else self.weights

    @property
    def row_units(self) -> NDArray:
        """Each row's unit, numbered from 0."""
        if self.units is None:
            return np.arange(len(self.truth))
        return np.unique(self.units, return_inverse=True)[1]

    def lacking(self, metric: Metric) -> str | None:
        """Say why these rows allow no comparison, if they do not."""
        rows, classes = len(self.truth), np.unique(self.truth)
        if rows == 0:
            return "There are no recent labelled rows that the champion has not learned from."
        if rows < FEWEST_ROWS:
            return f"Only {rows} recent labelled rows are new to the champion."
        if len(classes) < 2:
            return (
                f"The {rows:,} recent labelled rows that are new to the champion are all of one "
                "class."
            )
        if metric.positive is not None and metric.positive not in classes:
            return f"None of the {rows:,} recent labelled rows is of the positive class."
        return None

    def target_part(self, metric: Metric) -> "Evidence | None":
        """Return the target's rows, if they allow a comparison by themselves."""
        if (rows := self.in_target) is None:
            return None
        answers = self.champion.take(rows), self.challenger.take(rows)
        part = Evidence(self.truth[rows], *answers, self.row_weights[rows], self.row_units[rows])
        return None if part.lacking(metric) else part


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
    """Return the share of the error rate that look 1, 2, 3 … against one champion may spend.

    The shares sum to ``1 - confidence``. Each look has another challenger, so its evidence is no
    martingale; this union bound holds whatever ties the looks together.
    """
    return (1 - confidence) / (look * (look + 1))


def compare(evidence: Evidence, metric: Metric, min_gain: float = 0.0) -> Comparison:
    """Find the larger p-value of two paired tests, each of which covers the other's blind spot.

    The first is a Bayesian bootstrap with one made-up row of the rarest class, which only the
    champion gets right. Without that row, three positives on which the models happen to agree
    would count as proof that they always do. But a bootstrap sees no chance in a class of one row.
    The second does: it swaps the two models' answers at random.
    """
    champion = metric.score(evidence.truth, evidence.champion, evidence.weights)
    challenger = metric.score(evidence.truth, evidence.challenger, evidence.weights)
    gain = challenger - champion
    if not gain > min_gain:
        return Comparison(champion, challenger, 1.0)
    evidence = replace(evidence, weights=evidence.row_weights, units=evidence.row_units)
    resampled = _resampled_gains(_with_adverse_row(evidence, metric), metric)
    risk = _chance_of_no_lead(gains - min_gain for gains in resampled)
    if risk <= _MOST_EVER_ALLOWED:
        swapped = _swapped_gains(evidence, metric)
        risk = max(risk, _chance_of_no_lead(gain - gains for gains in swapped))
    return Comparison(champion, challenger, risk)


def _chance_of_no_lead(blocks: Iterator[NDArray]) -> float:
    leads = np.empty(0)
    for block in blocks:
        leads = np.concatenate([leads, block])
        if np.sum(leads <= _ROUNDING) >= _ENOUGH_AGAINST:
            return float(np.mean(leads <= _ROUNDING))
    # The normal tail takes over where the chance is too small for the draws to resolve.
    tail = ndtr(-leads.mean() / max(leads.std(), _ROUNDING))
    return float(max(np.mean(leads <= _ROUNDING), tail))


def _with_adverse_row(evidence: Evidence, metric: Metric) -> Evidence:
    truth, weights, units = evidence.truth, evidence.weights, evidence.units
    assert weights is not None and units is not None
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
    assert evidence.weights is not None
    rng = np.random.default_rng(0)
    rows, counts = _cells(evidence, metric)
    if counts is None:
        blocks = resampled_weights(evidence.weights, evidence.units, _ROW_DRAWS, rng)
    else:
        blocks = (rng.gamma(counts, size=(draws, len(rows))) for draws in _CELL_DRAWS)
    truth = evidence.truth[rows]
    champion, challenger = evidence.champion.take(rows), evidence.challenger.take(rows)
    for block in blocks:
        yield metric.scores(truth, challenger, block) - metric.scores(truth, champion, block)


def _swapped_gains(evidence: Evidence, metric: Metric) -> Iterator[NDArray]:
    """Draw the gains when a coin for each unit says whose answers are whose."""
    assert evidence.weights is not None
    rng = np.random.default_rng(0)
    rows, counts = _cells(evidence, metric)
    if counts is None:
        coins = resampled_weights(np.ones(len(rows)), evidence.units, _ROW_DRAWS, rng)
        # A unit's exponential draw lies above its median half of the time.
        blocks = (evidence.weights * (coin > np.log(2)) for coin in coins)
    else:
        blocks = (rng.binomial(counts, 0.5, (draws, len(rows))) for draws in _CELL_DRAWS)
    whole = evidence.weights if counts is None else counts
    models = evidence.champion.take(rows), evidence.challenger.take(rows)
    # Ranks put both models' probabilities on one scale, and change neither's score.
    both = Predictions.joined(
        [Predictions(m.codes, rankdata(m.probabilities, axis=0)) for m in models]
    )
    truth = np.tile(evidence.truth[rows], 2)
    for swapped in blocks:
        kept = whole - swapped
        ours, theirs = np.hstack([swapped, kept]), np.hstack([kept, swapped])
        yield metric.scores(truth, both, ours) - metric.scores(truth, both, theirs)


def _cells(evidence: Evidence, metric: Metric) -> tuple[NDArray, NDArray | None]:
    """Return one row for each set of interchangeable rows and the sets' sizes, or all and None."""
    assert evidence.weights is not None and evidence.units is not None
    rows = np.arange(len(evidence.truth))
    if metric.ranks or evidence.units.max() + 1 < len(rows) or np.ptp(evidence.weights) > 0:
        return rows, None
    size = evidence.challenger.probabilities.shape[1]
    cell = (evidence.truth * size + evidence.champion.codes) * size + evidence.challenger.codes
    return np.unique(cell, return_index=True, return_counts=True)[1:]


# --- Differences between two models, and between a model and chance, each with its standard error.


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
