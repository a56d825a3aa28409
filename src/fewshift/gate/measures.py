"""The metric by which two models' decisions are compared, and their scores in words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.evaluation.metrics import Metric, Predictions, chance_level
from fewshift.findings import quoted
from fewshift.gate.evidence import Survey, costs_by_code
from fewshift.gate.memory import Contender
from fewshift.gate.paired import Evidence, brier_losses, class_rates, rare_rows
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.tables.labels import match_labels
from fewshift.training.outcome import Outcome


@dataclass(frozen=True)
class Savings(Metric):
    """The share that a model saves of what the cheapest constant decision costs.

    ``costs`` is indexed by the true class and the decided one.
    """

    name: str = "savings"
    costs: NDArray = field(default_factory=lambda: np.empty((0, 0)))
    constant_cost: float = 1.0

    def __post_init__(self) -> None:
        """Skip the check of the name, which no job can give."""

    @classmethod
    def on(cls, evidence: Evidence, costs: NDArray, positive: int | None) -> "Savings":
        """Scale the costs by the evidence rows' class rates."""
        # Where every row is of one class a constant is free, and the dearest mistake is the unit.
        constant = float(np.min(class_rates(evidence) @ costs)) or float(costs.max())
        return cls(positive=positive, costs=costs, constant_cost=constant)

    def scores(self, truth: NDArray, predictions: Predictions, weights: NDArray) -> NDArray:
        cost = weights @ self.costs[truth, predictions.codes] / weights.sum(axis=1)
        return 1 - cost / self.constant_cost


def mean_cost(evidence: Evidence, answers: Predictions, costs: NDArray) -> float:
    """Return what a model's decisions cost for each evidence row."""
    return float(np.average(costs[evidence.truth, answers.codes], weights=evidence.row_weights))


def dearer_than_a_constant(outcome: Outcome) -> str | None:
    """Say so if a new model's decisions cost more than one answer for every row would."""
    rows, costs = outcome.scored, outcome.model.costs
    if costs is None:
        return None
    cost = np.average(costs[rows.truth, rows.predictions.codes], weights=rows.weights)
    constants = np.average(costs[rows.truth], axis=0, weights=rows.weights)
    if cost <= constants.min() or np.isclose(cost, constants.min()):
        return None
    code = int(constants.argmin())
    constant = f"answering {quoted(outcome.model.classes[code])} for every row"
    if outcome.metric.positive is not None and len(costs) == 2:
        constant = f"flagging {'every' if code == outcome.metric.positive else 'no'} row"
    return (
        f"Its decisions cost more than {constant} would: {cost:,.3f} a row against "
        f"{constants.min():,.3f}, on the {len(rows.truth):,} rows of its score."
    )


@dataclass(frozen=True)
class Yardstick:
    """The job's metric, its costs if it has any, and what reasons call the model to beat.

    >>> Yardstick(Metric("f1", positive=1)).rival
    'champion'
    """

    metric: Metric
    costs: NDArray | None = None
    rival: str = "champion"

    def deciding(self, evidence: Evidence) -> Metric:
        """Return the metric that decides: with costs it is the savings."""
        if self.costs is None:
            return self.metric
        return Savings.on(evidence, self.costs, self.metric.positive)

    def figures(self, evidence: Evidence) -> dict[str, Any]:
        """Score both models on the same rows."""
        truth, weights = evidence.truth, evidence.row_weights
        figures: dict[str, Any] = {"rows": len(truth), "metric": self.metric.name}
        figures["rare_rows"] = rare_rows(evidence.truth, self.metric)
        figures["chance"] = chance_level(self.metric, truth, weights)
        for name, answers in (("champion", evidence.champion), ("challenger", evidence.challenger)):
            figures[name] = self.metric.score(truth, answers, weights)
            losses = brier_losses(truth, answers)
            figures[f"{name}_brier"] = float(np.average(losses, weights=weights))
            if self.costs is not None:
                figures[f"{name}_cost"] = mean_cost(evidence, answers, self.costs)
        return figures

    def worded(self, figures: dict[str, Any], *, brier: bool = False) -> str:
        """Put `figures` into a clause, the challenger's first."""
        clauses = [
            f"{self.metric.name} {figures['challenger']:.3f} against the {self.rival}'s "
            f"{figures['champion']:.3f} (chance is {figures['chance']:.3f})"
        ]
        if self.costs is not None:
            ours, theirs = figures["challenger_cost"], figures["champion_cost"]
            clauses.append(f"a cost per row of {ours:,.3f} against {theirs:,.3f}")
        if brier:
            ours, theirs = figures["challenger_brier"], figures["champion_brier"]
            clauses.append(f"a Brier loss of {ours:.4f} against {theirs:.4f}")
        rows = "target rows" if self.rival == "incumbent" else "rows that neither had learned from"
        rare = rare_in_words(figures["rare_rows"], self.metric)
        return f"{' and '.join(clauses)}, on {figures['rows']:,} labelled {rows}, {rare}"


def rare_in_words(count: int, metric: Metric) -> str:
    """Say how many of some rows are of the rare class, and if that is a mere handful."""
    kind = "outside the commonest class" if metric.positive is None else "of the rarer class"
    if count < FEWEST_ROWS:
        return f"only {count} of them {kind}, which tells little"
    return f"{count:,} of them {kind}"


def yardstick_of(survey: Survey, version: Contender) -> Yardstick:
    """Return the metric and the costs that a version was trained for, in a run's class codes."""
    positive = int(match_labels([version.claims.positive], survey.classes)[0])
    metric = Metric(version.claims.metric, positive if positive >= 0 else None)
    return Yardstick(metric, costs_by_code(version.model, survey.classes))
