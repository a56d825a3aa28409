"""Two models' answers to the same labelled rows, which neither has learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.evaluation.answers import Answers, Predictions, rare_rows
from fewshift.evaluation.comparison import Comparison, compare
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import score
from fewshift.gate.data import GateData
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.gate.version import Version
from fewshift.training.outcome import Outcome


@dataclass(frozen=True)
class Evidence:
    """The champion's answers, the challenger's predictions for the same rows, and what to compare.

    ``metric`` is the job's, with its costs. ``in_target`` masks target rows, ``cells`` has the job's
    segment columns, and ``rival`` is what reasons and figures call the model to beat.

    >>> said = Predictions.certain(np.array([0, 1]), 2)
    >>> Evidence(Answers(np.array([0, 1]), said), said, Metric()).lacking
    'Only 2 recent labelled rows are new to the champion.'
    """

    champion: Answers
    predictions: Predictions
    metric: Metric
    in_target: NDArray | None = None
    cells: Mapping[str, pd.Series] = field(default_factory=dict)
    rival: Literal["champion", "incumbent"] = "champion"

    def __len__(self) -> int:
        return len(self.champion)

    @cached_property
    def challenger(self) -> Answers:
        return self.champion.answered(self.predictions)

    @property
    def lacking(self) -> str | None:
        """Why these rows allow no comparison, if they do not."""
        return why_untestable(self.champion.truth, self.metric)

    @property
    def rare_rows(self) -> int:
        return rare_rows(self.champion.truth, self.metric.positive)

    def take(self, rows: NDArray) -> "Evidence":
        return Evidence(self.champion.take(rows), self.predictions.take(rows), self.metric)

    @cached_property
    def target_part(self) -> "Evidence | None":
        """The target's rows, if there are others too and they allow a comparison by themselves."""
        if self.in_target is None or self.in_target.all():
            return None
        part = self.take(self.in_target)
        return None if part.lacking else part

    @property
    def newest(self) -> "Evidence":
        """The target's rows if they are enough, and else all."""
        return self.target_part or self

    def compared_by(self, name: str) -> Comparison:
        """Compare the challenger with the champion by any metric."""
        return compare(self.challenger, self.champion.predictions, replace(self.metric, name=name))

    @cached_property
    def deciding(self) -> Comparison:
        """The comparison by the job's metric, or with costs by the savings.

        Savings are shares of what the cheapest constant decision costs, so that `min_gain` and
        `tolerance` mean the same in any currency.
        """
        if (costs := self.metric.costs) is None:
            return self.compared_by(self.metric.name)
        # Where every row is of one class a constant is free, and the dearest mistake is the unit.
        unit = Metric("cost", costs=costs).chance(self.champion) or costs.max()
        savings = replace(self.metric, name="cost", costs=costs / unit)
        return compare(self.challenger, self.champion.predictions, savings)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Both models' scores, under the keys of a decision's ``evidence``."""
        metric = self.metric
        figures = {"rows": len(self), "metric": metric.name, "rare_rows": self.rare_rows}
        figures["chance"] = metric.chance(self.champion)
        for model, answers in ((self.rival, self.champion), ("challenger", self.challenger)):
            own = score(answers, metric)
            figures |= {model: own.value, f"{model}_low": own.low, f"{model}_high": own.high}
            for loss in ("brier",) if metric.costs is None else ("brier", "cost"):
                figures[f"{model}_{loss}"] = replace(metric, name=loss)(answers)
        return figures

    def in_words(self, *, brier: bool = False) -> str:
        """Put the figures into a clause, the challenger's first."""
        figures, rival = self.figures, self.rival
        clauses = [
            f"{self.metric.name} {figures['challenger']:.3f} against the {rival}'s "
            f"{figures[rival]:.3f} (chance is {figures['chance']:.3f})"
        ]
        if self.metric.costs is not None:
            own, other = figures["challenger_cost"], figures[f"{rival}_cost"]
            clauses.append(f"a cost per row of {own:,.3f} against {other:,.3f}")
        if brier:
            own, other = figures["challenger_brier"], figures[f"{rival}_brier"]
            clauses.append(f"a Brier loss of {own:.4f} against {other:.4f}")
        rows = "target rows" if rival == "incumbent" else "rows that neither had learned from"
        rare = rare_in_words(self.rare_rows, self.metric)
        return f"{' and '.join(clauses)}, on {len(self):,} labelled {rows}, {rare}"


def challenger_evidence(
    data: GateData, champion: Version, outcome: Outcome, metric: Metric
) -> Evidence:
    """Pair the champion's answers with the challenger's cross-fitted ones, on the evidence rows."""
    fitted, predictions = cross_fitted(data, outcome)
    rows = data.applicable(champion, fitted[data.evidence_rows(champion)[fitted]])
    answers, predictions = data.answers(champion, rows), predictions.take(np.isin(fitted, rows))
    return Evidence(answers, predictions, metric, data.in_target[rows], data.segment_cells(rows))


def probation_evidence(data: GateData, champion: Version, predecessor: Version) -> Evidence:
    """Pair both versions' answers on the recent rows new to both. The predecessor challenges."""
    new_to_both = data.evidence_rows(champion) & data.unused(predecessor)
    rows = data.applicable(champion, data.to_score(new_to_both))
    answers, predictions = data.answers(champion, rows), data.predict(predecessor.model, rows)
    return Evidence(answers, predictions, data.metric_of(champion), data.in_target[rows])


def cross_fitted(data: GateData, outcome: Outcome) -> tuple[NDArray, Predictions]:
    """Return the rows that a new model has answered without their labels, and its predictions."""
    fits, no_rows = outcome.cross_fitted, np.empty(0, np.intp)
    rows, parts = [no_rows], [outcome.scored.predictions.take(no_rows)]
    for fitted, start in ((fits.source, 0), (fits.target, len(data.source.frame))):
        if fitted is not None:
            rows.append(start + fitted.rows)
            parts.append(fitted.predictions)
    return np.concatenate(rows), data.recoded(Predictions.joined(parts), outcome.model)


def why_untestable(truth: NDArray, metric: Metric) -> str | None:
    """Say why some labels that are new to the champion allow no test, if they do not."""
    rows, classes = len(truth), np.unique(truth)
    if rows == 0:
        return "There are no recent labelled rows that the champion has not learned from."
    if rows < FEWEST_ROWS:
        return f"Only {rows} recent labelled rows are new to the champion."
    if len(classes) < 2:
        return (
            f"The {rows:,} recent labelled rows that are new to the champion are all of one class."
        )
    if metric.positive is not None and metric.positive not in classes:
        return f"None of the {rows:,} recent labelled rows is of the positive class."
    return None


def rare_in_words(count: int, metric: Metric) -> str:
    """Say how many of some rows are of the rare class, and if that is a mere handful."""
    kind = "outside the commonest class" if metric.positive is None else "of the rarer class"
    if count < FEWEST_ROWS:
        return f"only {count} of them {kind}, which tells little"
    return f"{count:,} of them {kind}"
