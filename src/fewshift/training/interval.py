"""The 90% interval of a score on the next rows: the luck of the scored ones, and the next move.

Scores move from one period to the next, whatever the rows behind them. How far is learned from the
job's own periods, starting from how far they move on public data. All of it is reckoned on the
arcsine scale, on which a score near 0 or 1 moves as readily as one in the middle.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, softmax

from fewshift.evaluation.answers import Answers, rare_rows
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Estimate, score
from fewshift.training.dataset import Dataset
from fewshift.training.folds import Side
from fewshift.training.outcome import TableAnswers

# The standard deviation of a move is thought to be half-normal with this scale, which is about
# 6.5 points at a score of 0.75. `python -m benchmarks interval` chooses it with each family left out.
USUAL_MOVE = 0.15
# A table is cut into at most so many periods, each with about so many rows of the rarer classes.
_MOST_PERIODS, _RARE_ROWS = 6, 25
_DRAWS = 40  # enough for a period's standard error
_Z = float(ndtri(0.95))
# The moves that are weighed, in usual ones, and the reaches that are tried, in standard errors.
_MOVES, _REACHES = np.linspace(0, 6, 241)[:, None], np.linspace(0, 1, 401) ** 2


def period_scores(
    dataset: Dataset, answered: Mapping[Side, TableAnswers], metric: Metric
) -> tuple[Estimate, ...]:
    """Score each period of the labelled rows, from answers that are out of fold."""
    periods = (rows for side in answered for rows in _periods(dataset, side, answered[side]))
    found = (score(rows, metric, _DRAWS) for rows in periods if rare_rows(rows.truth))
    return tuple(estimate for estimate in found if estimate.high > estimate.low)


def widened(estimate: Estimate, periods: Sequence[Estimate], usual: float = USUAL_MOVE) -> Estimate:
    """Return a score whose interval also allows for a move like those between the ``periods``.

    >>> now, steady = Estimate(0.8, 0.79, 0.81, 9000), [Estimate(0.8, 0.79, 0.81, 9000)] * 6
    >>> round(widened(now, steady).low, 2), round(widened(now, []).low, 2)
    (0.79, 0.7)
    """
    if np.isnan([estimate.value, estimate.low, estimate.high]).any():
        return estimate
    moves = usual * _MOVES
    belief = softmax(_log_likelihood(periods, moves) - _MOVES[:, 0] ** 2 / 2)
    low, value, high = _angles(estimate)

    def reach(by_luck: float) -> float:
        errors = np.hypot(by_luck / _Z, moves) + 1e-12
        tried = by_luck + _REACHES * _Z * moves.max()
        return float(np.interp(0.95, belief @ ndtr(tried / errors), tried))

    ends = np.clip([value - reach(value - low), value + reach(high - value)], 0, np.pi)
    low, high = (np.sin(ends / 2) ** 2).tolist()
    return replace(estimate, low=min(low, estimate.low), high=max(high, estimate.high))


def _periods(dataset: Dataset, side: Side, answers: TableAnswers) -> Iterator[Answers]:
    """Cut a table's answers by time. Without times, each table is a period, as are earlier targets.

    A source that is all there is goes by the order of its rows.
    """
    times = dataset.tables[side].times
    if times is None and dataset.target is not None:
        recent = dataset.recent if side == Side.SOURCE else None
        period = np.zeros(len(answers)) if recent is None else recent[answers.rows]
    else:
        clock = answers.rows if times is None else np.nan_to_num(times[answers.rows], nan=-np.inf)
        count = int(np.clip(rare_rows(answers.truth) // _RARE_ROWS, 1, _MOST_PERIODS))
        period = np.searchsorted(
            np.sort(clock)[np.arange(count) * len(clock) // count], clock, "right"
        )
    return (answers.take(period == number) for number in np.unique(period))


def _log_likelihood(periods: Sequence[Estimate], moves: NDArray) -> NDArray:
    """Return how well each size of move explains the periods' scores, whatever their mean is."""
    if len(periods) < 2:
        return np.zeros(len(moves))
    lows, values, highs = np.transpose([_angles(period) for period in periods])
    # A move is the difference between two periods, so each has half of its variance.
    precisions = 1 / (((highs - lows) / (2 * _Z)) ** 2 + moves**2 / 2)
    total = precisions.sum(axis=1, keepdims=True)
    misses = values - precisions @ values[:, None] / total
    return ((np.log(precisions) - precisions * misses**2).sum(axis=1) - np.log(total[:, 0])) / 2


def _angles(estimate: Estimate) -> NDArray:
    return 2 * np.arcsin(np.sqrt(np.clip([estimate.low, estimate.value, estimate.high], 0, 1)))
