"""Noticing that a job's newest labels are biased by delay, where the job does not say so.

With no date on any label, it shows as a class that is rarer among the newest labels. A class can
also grow rarer in earnest. That is told apart by the rows that have no label: there must be enough
of them to hide the missing class, and they must look like it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import rel_entr

from fewshift.evaluation.comparison import lead_within, quantile_bins
from fewshift.findings import Finding, counted, quoted
from fewshift.gate.data import LabelBias
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import is_dated
from fewshift.tables.dates import DAY, date_text
from fewshift.tables.table import Table
from fewshift.tables.weights import at_hand, is_suggested
from fewshift.training.dataset import Dataset

# The shares of the rows that are tried as the young ones.
_YOUNG_SHARES = np.geomspace(0.005, 0.7, 40)
# The log-likelihood ratio of a shortfall (p = 0.004), and how surely the open rows must then look
# like the missing class, in standard errors.
_SHORT, _SURE = 3.5, 3.0
# A class has all but vanished at this share of its rate and this ratio (p = 0.00003). A hint from
# the open rows is then enough, and a majority does not vanish in earnest at all.
_VANISHED_SHARE, _VANISHED, _HINT = 0.2, 8.0, 1.0
# A shortfall fades with age, so it is measured to end before the slowest labels have come.
_MARGIN = 1.5
# Labelled and open rows are compared within this many stretches of time, so that drift cancels.
_STRETCHES = 10
# The quick model that says which rows look like a class, and the rows that it needs.
_TREES = {"objective": "binary", "num_leaves": 4, "min_data_in_leaf": 10, "verbose": -1}
_ROUNDS, _MODEL_ROWS = 50, 20_000


def find_label_bias(
    job: Job, sides: Sequence[Table], dataset: Dataset, now: float
) -> LabelBias | None:
    """Test the newest labels of a job that has dates and does not say that its labels are fair."""
    sides, tables = sides[: len(dataset.tables)], dataset.tables  # an empty target is not encoded
    if job.label_time is not None or job.label_delay == 0:
        return None
    if not all(is_dated(job, side) for side in sides):
        return None
    # Labels that were suggested or reviewed are uneven on purpose, and have weights that say so.
    sought = np.concatenate([is_suggested(s.frame) | (at_hand(s.frame) != 1) for s in sides])
    times = np.concatenate([np.asarray(table.times, float) for table in tables])
    codes = np.concatenate([table.codes for table in tables])
    weights = np.concatenate([table.row_weights for table in tables])
    usable = (times <= now + DAY) & (weights > 0) & ~sought
    if not np.any(usable & (codes >= 0)):
        return None
    today = times[times <= now + DAY].max()
    rows = np.flatnonzero(usable & (times <= times[usable & (codes >= 0)].max()))
    times, codes, weights = times[rows], codes[rows], weights[rows]
    cuts = np.unique(np.quantile(times, 1 - _YOUNG_SHARES, method="higher"))
    shortfalls = [_Shortfall.at(cut, times, codes, weights) for cut in cuts[cuts > times.min()]]
    worst = max(filter(None, shortfalls), key=lambda found: found.ratio, default=None)
    if worst is None or worst.ratio < _SHORT:
        return None
    vanished = worst.rate < _VANISHED_SHARE * worst.usual and worst.ratio >= _VANISHED
    if not (vanished and worst.usual > 0.5):
        stack = sparse.vstack if sparse.issparse(tables[0].values) else np.vstack
        values = stack([table.values for table in tables])[rows]
        if _resemblance(worst, values, times, codes) < (_HINT if vanished else _SURE):
            return None
    delay = math.ceil(_MARGIN * (today - worst.since + DAY) / DAY)
    text = (
        f"The newest labels are lopsided: {quoted(dataset.classes[worst.code])} is "
        f"{worst.rate:.1%} of the {counted(worst.labels, 'label')} since {date_text(worst.since)}, "
        f"and {worst.usual:.1%} of older ones. Its labels seem to take longer to come."
    )
    advice = (
        f"No version is promoted on them. Give the job `label_delay`, of about {delay}d or more, or "
        "`label_time` if the labels have dates. If they were picked so on purpose, "
        "`label_delay: 0d` accepts them."
    )
    finding = Finding("lopsided_labels", text, "alert", (job.label,), advice=advice)
    return LabelBias(finding, delay, today - delay * DAY)


def quick_scores(values: Any, marked: NDArray, others: Any) -> NDArray:
    """Score how much some ``others`` look like the marked rows, by a few small trees."""
    return np.asarray(
        lightgbm.train(_TREES, lightgbm.Dataset(values, marked), _ROUNDS).predict(others)
    )


@dataclass(frozen=True)
class _Shortfall:
    """The class whose rate has most surely fallen from a time on, by the log-likelihood ``ratio``."""

    since: float
    code: int
    labels: int
    rate: float
    usual: float
    ratio: float

    @classmethod
    def at(cls, since: float, times: NDArray, codes: NDArray, mass: NDArray) -> Self | None:
        sides, size = (times >= since, times < since), codes.max() + 2
        young, old = (np.bincount(codes[side] + 1, mass[side], size) for side in sides)
        labels = [int(np.sum(codes[side] >= 0)) for side in sides]
        if not all(labels):
            return None
        rate, usual = (counts[1:] / counts[1:].sum() for counts in (young, old))
        pooled = np.average([rate, usual], axis=0, weights=labels)
        ratios: Any = sum(
            count * (rel_entr(rates, pooled) + rel_entr(1 - rates, 1 - pooled))
            for count, rates in zip(labels, (rate, usual), strict=True)
        )
        # Rows that are open beyond the usual share must be able to hide half of what is missing.
        spare = young[0] - young.sum() * old[0] / old.sum()
        hidden = (rate < usual) & (2 * spare * (1 - usual) >= (usual - rate) * young[1:].sum())
        if spare <= 0 or not hidden.any():
            return None
        code = int(np.argmax(ratios * hidden))
        return cls(since, code, labels[0], rate[code], usual[code], ratios[code])


def _resemblance(shortfall: _Shortfall, values: Any, times: NDArray, codes: NDArray) -> float:
    """Measure how much more the young open rows look like the class than the labelled ones do.

    It is a stratified rank test, of the answers of a model that learned from the older rows alone.
    """
    rng, is_young = np.random.default_rng(0), times >= shortfall.since
    young, old = (
        rng.permutation(np.flatnonzero(mask))[:_MODEL_ROWS]
        for mask in (is_young, ~is_young & (codes >= 0))
    )
    scores = quick_scores(values[old], codes[old] == shortfall.code, values[young])
    stretches = quantile_bins(times[young], _STRETCHES)
    return lead_within(stretches, codes[young] < 0, scores).z
