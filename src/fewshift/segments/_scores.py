"""A model's score and its rates of mistakes in each segment, with 90% intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from fewshift.metrics import Judged, Metric, Predictions, estimate, rarest_class

RATES = ("recall", "false_alarm_rate", "flag_rate")
# Enough to place the ends of a 90% interval within a tenth of its width.
_DRAWS = 200


def segment_scores(
    segments: Mapping[str, Sequence[tuple[str, NDArray]]],
    rows: Judged,
    answers: Predictions,
    metric: Metric,
) -> list[dict[str, Any]]:
    """Return an entry for each column's segments, which are names with positions in ``rows``.

    The rates are about the class ``rows.positive``. A figure that the rows cannot give is None.

    >>> truth, sites = np.array([0, 1, 0, 1]), {"site": [("a", [0, 1]), ("b", [2, 3])]}
    >>> answers = Predictions(np.array([0, 1, 1, 1]), np.full((4, 2), 0.5))
    >>> rows = Judged(truth, np.ones(4), np.arange(4), positive=1)
    >>> [(s["value"], s["flag_rate"]["value"]) for s in segment_scores(sites, rows, answers, Metric())]
    [('a', 0.5), ('b', 1.0)]
    """
    return [
        {"column": str(column), "value": name, **_scores(rows.take(at), answers.take(at), metric)}
        for column, parts in segments.items()
        for name, at in parts
    ]


def _scores(rows: Judged, answers: Predictions, metric: Metric) -> dict[str, Any]:
    member, flagged = rows.truth == rows.positive, answers.codes == rows.positive
    score = None
    # On rows of one class, any metric but accuracy is undefined or says nothing of the model.
    if rows.weights.any() and (metric.name == "accuracy" or np.ptp(rows.truth) > 0):
        found = estimate(metric, rows.truth, answers, rows.weights, rows.groups, _DRAWS)
        score = _interval(found.value, found.low, found.high)
    among = member, ~member, np.ones_like(member)
    return {
        "rows": len(member),
        "positive_rows": None if rows.positive is None else int(member.sum()),
        "rarest_rows": rarest_class(rows.truth, metric)[1],
        "score": score,
        **{key: _share(flagged, rows, mask) for key, mask in zip(RATES, among, strict=True)},
    }


def _share(hit: NDArray, rows: Judged, among: NDArray) -> dict[str, float] | None:
    """Return a share with Jeffreys' interval, at the effective number of independent groups."""
    weights = rows.weights[among]
    if not weights.any() or rows.positive is None:
        return None
    share = float(np.average(hit[among], weights=weights))
    by_group = np.bincount(np.unique(rows.groups[among], return_inverse=True)[1], weights)
    count = by_group.sum() ** 2 / (by_group @ by_group)
    low, high = betaincinv(count * share + 0.5, count * (1 - share) + 0.5, [0.05, 0.95])
    return _interval(share, min(low, share), max(high, share))


def _interval(value: float, low: float, high: float) -> dict[str, float] | None:
    if np.isnan(value):
        return None
    return {"value": float(value), "low": float(low), "high": float(high)}
