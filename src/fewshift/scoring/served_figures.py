"""The figures of stored answers by period and by version, as far as their labels can tell them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.comparison import calibration_gap
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import score, share
from fewshift.evaluation.segments import split_rows
from fewshift.findings import Finding, counted, quoted
from fewshift.jobs.job import Job
from fewshift.jobs.reviews import FLAGGED, UNAUDITED, UNEVEN, WEIGHT, stored_probabilities
from fewshift.model.model import Model
from fewshift.pyfunc import SCORED_AT, VERSION
from fewshift.tables.labels import match_labels
from fewshift.tables.names import AT_HAND, AUDIT, SUGGESTED
from fewshift.tables.numbers import parse_numbers
from fewshift.tables.weights import label_weights

# A job without label keys says nothing of delays, so a period is complete with this share of the
# labels that are sought. With this share of its labels fair, it has figures.
_NEARLY_ALL = 0.95
# While labels are incomplete, figures wait for this many of each class.
_FEWEST_OF_A_CLASS = 5
# Probabilities are off when their mean and the labelled rate differ by this odds ratio, which moves
# a cost threshold as much as a mistake's cost does when it grows by half.
_OFF_ODDS = 1.5
# They are tested on the last period and on up to this many together, in standard errors that luck
# gives on about one night in 200.
_LAST_PERIODS, _SURE_Z = 3, 3.0
# A recall is usable when its 90% interval reaches 10 points, and rests on so many audited misses.
_USABLE_ERROR, _FEWEST_MISSES = 0.1 / 1.645, 5
_FIGURES = (
    *("score", "chance", "recall", "recall_interval", "precision"),
    *("cost", "constant_cost", "labelled_rate", "unknown"),
)


def served_figures(
    job: Job,
    model: Model,
    champion: int,
    stored: pd.DataFrame,
    rows: pd.DataFrame,
    old_enough: NDArray,
) -> dict[str, Any]:
    """Describe stored answers that were weighed, given their rows with the labels that have come."""
    stored, truth = stored.reset_index(drop=True), match_labels(rows[job.label], model.classes)
    # Another version's class has a negative code.
    codes = match_labels(stored["prediction"], model.classes)
    said = Predictions(codes, stored_probabilities(stored, model.classes))
    answers = Answers(truth, said, _weights(job, rows, truth >= 0))
    marks = stored[[FLAGGED, AUDIT, UNEVEN, UNAUDITED]].to_numpy(float) == 1
    given = _Given(job, model, answers, stored[WEIGHT].to_numpy(), old_enough, *marks.T)
    times = rows[job.time] if job.time else stored[SCORED_AT]
    periods = split_rows(times).segments if len(times) else []
    entries = [{"period": name, **given.entry(some)} for name, some in periods]
    own = stored[VERSION].to_numpy() == champion
    settled = [
        (name, some[own[some]])
        for (name, some), entry in zip(periods, entries, strict=True)
        if entry["complete"] or (job.has_label_keys and entry["score"] is not None)
    ]
    findings = [given.miscalibration(champion, settled)]
    if weightless := int(np.sum((truth >= 0) & (answers.weights == 0))):
        text = f"Not scored: {counted(weightless, 'label')} whose weight is no number above 0."
        findings.append(Finding("weightless_labels", text, rows=weightless))
    return {
        "metric": job.metric,
        "positive": None if model.positive is None else model.classes[model.positive],
        "by": job.time or SCORED_AT,
        "overall": given.entry(np.arange(len(answers))),
        "periods": entries,
        "versions": [
            {"version": int(version), **given.entry(some)}
            for version, some in stored.groupby(VERSION).indices.items()
        ],
        "audit_needed": given.audit_needed([some for _, some in periods]),
        "findings": list(filter(None, findings)),
    }


@dataclass(frozen=True)
class _Given:
    """All answers, labelled or not, with what `weigh_reviews` has found of each."""

    job: Job
    model: Model
    answers: Answers
    review_weights: NDArray
    old_enough: NDArray
    flagged: NDArray
    audited: NDArray
    uneven: NDArray
    unaudited: NDArray

    def entry(self, rows: NDArray) -> dict[str, Any]:
        """Describe some of the answers. A figure that their labels cannot give is None."""
        answers, positive = self.answers.take(rows), self.model.positive
        labelled, fair = answers.truth >= 0, self._fair(rows)
        sought = labelled[(~self.uneven | self.flagged | self.audited)[rows]]
        complete = sought.sum() >= _NEARLY_ALL * len(sought)
        if self.job.has_label_keys:
            complete = self.old_enough[rows].all() or sought.all()
        entry: dict[str, Any] = {
            "rows": len(rows),
            "labelled": int(labelled.sum()),
            "audited": int(np.sum(labelled & self.audited[rows])),
            "complete": bool(complete),
            **dict.fromkeys(("flag_rate", "mean_probability", "positive_rows", *_FIGURES)),
        }
        if positive is not None and len(rows):
            entry["flag_rate"] = float(np.mean(answers.codes == positive))
            entry["mean_probability"] = float(answers.probabilities[:, positive].mean())
            entry["positive_rows"] = int(np.sum(answers.truth == positive))
        if labelled.any() and (reason := self._why_unknown(rows)):
            right = share(answers, answers.codes == answers.truth, labelled & self.flagged[rows])
            entry["precision"] = right and right.value
            return entry | {"complete": False, "unknown": reason}
        counts = np.unique(fair.truth, return_counts=True)[1]
        # The first few labels of a period are those that come soonest, and would only mislead.
        enough = complete or (len(counts) > 1 and counts.min() >= _FEWEST_OF_A_CLASS)
        return entry | self._scores(fair) if enough and len(fair) else entry

    def miscalibration(
        self, version: int, periods: Sequence[tuple[str, NDArray]]
    ) -> Finding | None:
        """Alert if a version's mean probability is surely off in the last of its ``periods``."""
        periods = [(name, rows) for name, rows in periods if len(self._fair(rows))]
        for first in reversed(range(len(periods))[-_LAST_PERIODS:]):
            fair = self._fair(np.concatenate([rows for _, rows in periods[first:]]))
            gap = calibration_gap(fair, self.model.positive)
            if gap.z >= _SURE_Z and gap.odds_ratio >= _OFF_ODDS:
                text = (
                    f"As served since {periods[first][0]}, version {version} gave "
                    f"{quoted(self.model.classes[gap.code])} a mean probability of {gap.mean:.1%}, "
                    f"and {gap.rate:.1%} of the rows were so, by {counted(len(fair), 'label')}. A "
                    f"cost threshold then flags too {'few' if gap.mean < gap.rate else 'many'}."
                )
                advice = "A version that learns from these labels should replace it."
                return Finding(
                    "miscalibrated", text, "alert", version=version, rows=len(fair), advice=advice
                )
        return None

    def audit_needed(self, periods: Sequence[NDArray]) -> dict[str, Any] | None:
        """Say which audit gives a usual period a usable recall, by the answers' own probabilities.

        It is the share of the unflagged rows, and their number in such a period.
        """
        sure = self.answers.probabilities[np.arange(len(self.answers)), self.answers.codes.clip(0)]
        expected = np.c_[sure * self.flagged, (1 - sure) * ~self.flagged, ~self.flagged]
        sums = [expected[rows].sum(axis=0) for rows in periods if self.uneven[rows].any()]
        if not sums:
            return None
        caught, missed, unflagged = np.maximum(np.median(sums, axis=0), 1)
        # An audit of the share a gives the recall r the variance (r (1 - r))² (1 - a) / (a missed).
        spread = caught * missed / (caught + missed) ** 2
        needed = max(1 / (1 + missed * (_USABLE_ERROR / spread) ** 2), _FEWEST_MISSES / missed)
        needed = min(math.ceil(100 * needed) / 100, 1.0)
        return {"share": needed, "rows": math.ceil(needed * unflagged)}

    def _fair(self, rows: NDArray) -> Answers:
        """Return those of some answers whose labels count, with their weights."""
        weights = self.answers.weights[rows] * self.review_weights[rows]
        kept = (weights > 0) & (self.answers.codes[rows] >= 0)
        return replace(self.answers.take(rows[kept]), weights=weights[kept])

    def _why_unknown(self, rows: NDArray) -> str | None:
        labelled, uneven = self.answers.truth[rows] >= 0, self.uneven[rows]
        if np.mean(~self.unaudited[rows][labelled]) < _NEARLY_ALL:
            return "only flagged rows were reviewed"
        others, counts = ~self.flagged[rows], labelled & (self.review_weights[rows] > 0)
        if np.any(others & uneven) and not np.any(others & counts):
            return "no audited row has a label"
        return None

    def _scores(self, fair: Answers) -> dict[str, Any]:
        positive, found = self.model.positive, dict[str, Any]()
        if positive is not None:
            found["labelled_rate"] = float(fair.class_rates[positive])
        if self.model.costs is not None:
            cost = Metric("cost", costs=self.model.costs)
            found |= {"cost": cost(fair), "constant_cost": cost.chance(fair)}
        if np.ptp(fair.truth) or self.job.metric == "accuracy":  # one class says nothing of a model
            metric = Metric(self.job.metric, positive)
            found |= {
                "precision": Metric("precision", positive)(fair),
                "chance": metric.chance(fair),
            }
            if not np.isnan((recall := score(fair, Metric("recall", positive))).value):
                found["recall"] = recall.value
                found["recall_interval"] = {"low": recall.low, "high": recall.high}
            if not np.isnan((scored := score(fair, metric)).value):
                found["score"] = {"value": scored.value, "low": scored.low, "high": scored.high}
        return found


def _weights(job: Job, rows: pd.DataFrame, labelled: NDArray) -> NDArray:
    """Return the labels' weights, with 0 for one that training would refuse.

    Training need never have seen the row, and its answer stays in the output for good.
    """
    cells = rows.filter(items=[job.weight, SUGGESTED, AT_HAND]).copy()
    if job.weight in cells:  # a row that has left the input has lost its weight too
        cells[job.weight] = np.where(cells[job.weight].isna(), 1, cells[job.weight])
    usable = labelled.copy()
    for _, column in cells.items():
        numbers = parse_numbers(column)[0]
        usable &= column.isna().to_numpy() | (np.isfinite(numbers) & (numbers > 0))
    return label_weights(cells, job.weight, usable, str) * usable
