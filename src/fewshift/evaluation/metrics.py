"""The table of metrics. Each is computed for many weightings of the same rows at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions

MetricName = Literal["balanced_accuracy", "f1", "accuracy", "roc_auc", "average_precision"]
# Those that a job may choose, and those that every run and evaluation reports.
METRICS: tuple[str, ...] = get_args(MetricName)
SCORES = (
    *("accuracy", "balanced_accuracy", "f1", "precision", "recall"),
    *("roc_auc", "average_precision", "log_loss", "brier"),
)
# Bounds what one confident mistake can cost in log loss, at 13.8.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Metric:
    """One of `SCORES`, or "cost". Call it on answers; it gives NaN where the rows cannot tell.

    ``positive`` is the class that F1, precision, recall and the rankings are about. Without it they
    are averaged over the classes that the rows have. ``costs`` has the true class down and the
    answer across. ``n_classes`` is for answers that have columns beyond the job's own classes.

    >>> answers = Answers(np.array([0, 0, 0, 1]), Predictions.certain(np.array([0, 1, 1, 1]), 2))
    >>> Metric("f1", positive=1)(answers), Metric("average_precision", 1).chance(answers)
    (0.5, 0.25)
    """

    name: str = "balanced_accuracy"
    positive: int | None = None
    costs: NDArray | None = field(default=None, compare=False)
    n_classes: int | None = None

    @classmethod
    def of_job(cls, name: str, positive: int | None = None) -> "Metric":
        """Return the metric that a user has named, which must be one of `METRICS`."""
        if name not in METRICS:
            raise InputError(f"Unknown metric {name!r}. Choose one of {', '.join(METRICS)}.")
        return cls(name, positive)

    @property
    def ranks(self) -> bool:
        """Whether it reads only the order of the probabilities."""
        return self.name in ("roc_auc", "average_precision")

    @property
    def reads_probabilities(self) -> bool:
        return _TABLE[self.name].reads_probabilities

    @property
    def is_loss(self) -> bool:
        """Whether it is the mean of each row's loss, so that less is better."""
        return _TABLE[self.name].losses is not None

    def __call__(self, answers: Answers) -> float:
        return float(self.under(answers, answers.weights[None, :])[0])

    def under(self, answers: Answers, weightings: NDArray) -> NDArray:
        """Return one value for each row of ``weightings``, of the shape (n_weightings, n_rows)."""
        if not len(answers):
            return np.full(len(weightings), np.nan)
        return _TABLE[self.name].compute(self, answers, weightings)

    def losses(self, answers: Answers) -> NDArray:
        """Return each row's loss, of a metric that `is_loss`."""
        losses = _TABLE[self.name].losses
        assert losses is not None, f"{self.name} is no mean over rows"
        return losses(self, answers)

    def chance(self, answers: Answers) -> float:
        """Return the best value that is to be had on these rows without reading them."""
        if not answers.weights.any():
            return np.nan
        return float(_TABLE[self.name].chance(self, answers))


def scorecard(answers: Answers, positive: int | None) -> dict[str, float]:
    """Return every one of `SCORES`."""
    return {name: Metric(name, positive)(answers) for name in SCORES}


def ratio(top: NDArray, bottom: NDArray) -> NDArray:
    """Divide, with NaN where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _classes(metric: Metric, answers: Answers) -> NDArray:
    """Return the codes of the classes over which a metric is averaged."""
    return np.unique(answers.truth) if metric.positive is None else np.array([metric.positive])


def _tallies(metric: Metric, answers: Answers, weightings: NDArray) -> tuple[NDArray, ...]:
    """Return the weight of each class's hits, of its rows, and of the rows that are called so."""
    classes = _classes(metric, answers)
    member, called = answers.truth[:, None] == classes, answers.codes[:, None] == classes
    return weightings @ (member & called), weightings @ member, weightings @ called


def _accuracy(metric: Metric, answers: Answers, weightings: NDArray) -> NDArray:
    return ratio(weightings @ (answers.truth == answers.codes), weightings.sum(axis=1))


def _balanced_accuracy(metric: Metric, answers: Answers, weightings: NDArray) -> NDArray:
    return _recall(Metric("recall"), answers, weightings)


def _recall(metric: Metric, answers: Answers, weightings: NDArray) -> NDArray:
    hits, actual, _ = _tallies(metric, answers, weightings)
    return ratio(hits, actual).mean(axis=1)


def _precision(metric: Metric, answers: Answers, weightings: NDArray) -> NDArray:
    """A class that is never predicted has the precision 0."""
    hits, _, called = _tallies(metric, answers, weightings)
    return np.nan_to_num(ratio(hits, called)).mean(axis=1)


def _f1(metric: Metric, answers: Answers, weightings: NDArray) -> NDArray:
    hits, actual, called = _tallies(metric, answers, weightings)
    return ratio(2 * hits, actual + called).mean(axis=1)


def _ranking(
    area: Callable[[NDArray, NDArray], NDArray],
    metric: Metric,
    answers: Answers,
    weightings: NDArray,
) -> NDArray:
    """Average an area over classes. It gets their and the others' weight at each distinct score."""
    rows, areas = np.arange(len(answers)), []
    for code in _classes(metric, answers):
        levels, level = np.unique(-answers.probabilities[:, code], return_inverse=True)
        ties = sparse.csr_array((np.ones(len(rows)), (level, rows)), (len(levels), len(rows)))
        member = answers.truth == code
        areas.append(area(*((ties @ (weightings * mask).T).T for mask in (member, ~member))))
    return np.mean(areas, axis=0)


def _roc_area(positive: NDArray, negative: NDArray) -> NDArray:
    above = positive.cumsum(axis=1) - positive / 2
    return ratio((above * negative).sum(axis=1), positive.sum(axis=1) * negative.sum(axis=1))


def _precision_area(positive: NDArray, negative: NDArray) -> NDArray:
    precision = np.nan_to_num(ratio(positive.cumsum(axis=1), (positive + negative).cumsum(axis=1)))
    return ratio((precision * positive).sum(axis=1), positive.sum(axis=1))


def _mean_loss(metric: Metric, answers: Answers, weightings: NDArray) -> NDArray:
    return ratio(weightings @ metric.losses(answers), weightings.sum(axis=1))


def _log_losses(metric: Metric, answers: Answers) -> NDArray:
    of_truth = answers.probabilities[np.arange(len(answers)), answers.truth].astype(float)
    return -np.log(np.maximum(of_truth, _LEAST_PROBABILITY))


def _brier_losses(metric: Metric, answers: Answers) -> NDArray:
    """As in scikit-learn, they run from 0 to 1 with two classes, and else to 2."""
    errors = answers.probabilities.astype(float)
    errors[np.arange(len(answers)), answers.truth] -= 1
    two_classes = (metric.n_classes or answers.predictions.n_classes) == 2
    return (errors**2).sum(axis=1) / (2 if two_classes else 1)


def _costs(metric: Metric, answers: Answers) -> NDArray:
    assert metric.costs is not None
    return metric.costs[answers.truth, answers.codes]


def _even_share(metric: Metric, answers: Answers) -> float:
    return 1 / np.count_nonzero(answers.class_rates)


def _base_rate(metric: Metric, answers: Answers) -> float:
    if metric.positive is None:
        return _even_share(metric, answers)
    return answers.class_rates[metric.positive]


def _chance_f1(metric: Metric, answers: Answers) -> float:
    """One class's F1 is best with a flag on every row, and macro F1 with guesses at the rates."""
    rate = _base_rate(metric, answers)
    return rate if metric.positive is None else 2 * rate / (rate + 1)


def _chance_recall(metric: Metric, answers: Answers) -> float:
    """As many rows are flagged as the model flags, at random."""
    called = np.bincount(answers.codes, answers.weights, answers.predictions.n_classes)
    about = np.flatnonzero(answers.class_rates) if metric.positive is None else [metric.positive]
    return called[about].mean() / called.sum()


def _loss_of_class_rates(metric: Metric, answers: Answers) -> float:
    rates = answers.class_rates
    classes = np.arange(len(rates))
    return metric(Answers(classes, Predictions(classes, np.tile(rates, (len(rates), 1))), rates))


def _cheapest_constant(metric: Metric, answers: Answers) -> float:
    assert metric.costs is not None
    return np.average(metric.costs[answers.truth], axis=0, weights=answers.weights).min()


@dataclass(frozen=True)
class _Entry:
    compute: Callable[[Metric, Answers, NDArray], NDArray]
    chance: Callable[[Metric, Answers], float]
    losses: Callable[[Metric, Answers], NDArray] | None = None
    reads_probabilities: bool = False


_TABLE = {
    "accuracy": _Entry(_accuracy, lambda _, answers: answers.class_rates.max()),
    "balanced_accuracy": _Entry(_balanced_accuracy, _even_share),
    "f1": _Entry(_f1, _chance_f1),
    "precision": _Entry(_precision, _base_rate),
    "recall": _Entry(_recall, _chance_recall),
    "roc_auc": _Entry(partial(_ranking, _roc_area), lambda *_: 0.5, reads_probabilities=True),
    "average_precision": _Entry(
        partial(_ranking, _precision_area), _base_rate, reads_probabilities=True
    ),
    "log_loss": _Entry(_mean_loss, _loss_of_class_rates, _log_losses, reads_probabilities=True),
    "brier": _Entry(_mean_loss, _loss_of_class_rates, _brier_losses, reads_probabilities=True),
    "cost": _Entry(_mean_loss, _cheapest_constant, _costs),
}
