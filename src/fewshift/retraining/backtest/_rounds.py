"""The tables that a job would have had at the end of each period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import encode_labels, match_column
from fewshift.errors import InputError
from fewshift.intake import fair_labels, has_label_keys, relabelled
from fewshift.jobs.job import Job
from fewshift.readers import Table, combine
from fewshift.retraining.backtest._history import FEWEST_PERIODS, Period

# Late labels give a first version once two classes have this many.
_FEWEST_TO_START = 10


@dataclass(frozen=True)
class LabelBudget:
    """How many ``rows`` of a period the job sees, how many ``labels`` it gets, and how late.

    None is all of them. ``delay`` is in periods. The first period comes with all of its labels.

    >>> LabelBudget(labels=100, delay=1).rows is None
    True
    """

    labels: int | None = None
    rows: int | None = None
    delay: int = 0


@dataclass(frozen=True)
class Round:
    """One run of the job, at the end of the period ``number``. The first, 0, has no target."""

    number: int
    source: Table
    target: Table | None


def rounds_of(periods: Sequence[Period], job: Job, budget: LabelBudget) -> Iterator[Round]:
    """Yield a round for each period but the last, which is only scored.

    A period is the target once. Its labelled rows join the source as soon as both it is over and
    their labels have come, and are a fair sample by the job's label keys.
    """
    rng, seen, chosen = np.random.default_rng(job.seed), list[Table](), list[NDArray]()
    for number, (period, final) in enumerate(
        zip(periods[:-1], settled(periods, job), strict=False)
    ):
        drawn = _some(np.arange(len(period.rows.frame)), budget.rows, rng)
        seen.append(period.rows.take(drawn))
        known = np.flatnonzero(
            _codes(final.frame[match_column(final.frame, job.label)].iloc[drawn]) >= 0
        )
        limited = number > 0 and budget.labels is not None
        picked = _some(known, budget.labels, rng) if number else known
        chosen.append(np.isin(np.arange(len(drawn)), picked) | (not limited))
        rows, of = combine(seen), np.repeat(np.arange(number + 1), [len(mask) for mask in chosen])
        come = np.concatenate(chosen) & (of <= max(number - budget.delay, 0))
        labels = fair_labels(job, rows, replayed=True).labels.where(come)
        rows, older = relabelled(rows, job.label, labels), of < max(number, 1)
        source = rows.take(older & (_codes(labels) >= 0))
        if not len(source.frame):
            raise InputError(f"The first period, {period.name}, has no label to start from.")
        yield Round(number, source, rows.take(~older) if number else None)


def settled(periods: Sequence[Period], job: Job) -> list[Table]:
    """Return each period's rows with the labels that are a fair sample today, to score models on."""
    labels = fair_labels(job, combine([period.rows for period in periods])).labels
    ends = np.cumsum([len(period.rows.frame) for period in periods])
    return [
        relabelled(period.rows, job.label, labels[end - len(period.rows.frame) : end])
        for period, end in zip(periods, ends, strict=True)
    ]


def from_first_labels(periods: Sequence[Period], job: Job) -> Sequence[Period]:
    """Join the first periods, until enough late labels had come by their end to train on."""
    if not has_label_keys(job):
        return periods
    for count in range(1, len(periods) - FEWEST_PERIODS + 2):
        rows = combine([period.rows for period in periods[:count]])
        codes = _codes(fair_labels(job, rows, replayed=True).labels)
        if np.sum(np.bincount(codes[codes >= 0]) >= _FEWEST_TO_START) >= 2:
            ends = periods[0].name.split(" to ")[0], periods[count - 1].name.split(" to ")[-1]
            return [Period(" to ".join(dict.fromkeys(ends)), rows), *periods[count:]]
    raise InputError(
        f"The labels come too late for a backtest: by the end of {periods[-FEWEST_PERIODS].name}, "
        f"no two classes had {_FEWEST_TO_START} that were a fair sample. Add older rows."
    )


def _codes(labels: pd.Series) -> NDArray:
    return encode_labels(labels).codes[0]


def _some(rows: NDArray, count: int | None, rng: np.random.Generator) -> NDArray:
    return np.sort(rng.permutation(rows)[:count])
