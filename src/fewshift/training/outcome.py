"""What a fit hands back: the model, the scores of every recipe, and the gate's evidence."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.evaluation.answers import Answers, Predictions, rarest_class
from fewshift.evaluation.metrics import Metric, scorecard
from fewshift.evaluation.scores import Estimate
from fewshift.findings import Finding
from fewshift.model.model import Model
from fewshift.training.folds import Side
from fewshift.training.recipes import BASELINE, BASELINES, Stages


@dataclass(frozen=True)
class RecipeScore:
    """One recipe's out-of-fold scores on source rows and on labelled target rows."""

    name: str
    stages: Stages
    source: Estimate | None
    target: Estimate | None
    weight: float
    seconds: float
    error: str | None = None
    skipped: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def estimate(self) -> Estimate | None:
        """The score on the rows that the model's own estimate rests on."""
        return self.target or self.source


@dataclass(frozen=True, eq=False, init=False)
class TableAnswers(Answers):
    """Answers to some ``rows`` of the source or the target, by a model that never saw their labels."""

    rows: NDArray

    def __init__(
        self,
        rows: NDArray,
        truth: NDArray,
        predictions: Predictions,
        weights: NDArray | None = None,
        groups: NDArray | None = None,
    ) -> None:
        super().__init__(truth, predictions, weights, groups)
        vars(self).update(rows=rows)

    def take(self, rows: NDArray) -> "TableAnswers":
        part = super().take(rows)
        return TableAnswers(
            self.rows[rows], part.truth, part.predictions, part.weights, part.groups
        )


@dataclass(frozen=True)
class Forecast:
    """The latest rows of one table, as a model of the earlier ones and each of its recipes answer."""

    side: Side
    model: TableAnswers
    recipes: dict[str, Predictions]


@dataclass(frozen=True)
class CrossFitted:
    """Answers that owe nothing to the labels of the row's own fold, not even a threshold."""

    source: TableAnswers | None
    target: TableAnswers | None


@dataclass(frozen=True)
class LearningCurve:
    """One quick recipe's held-out score against the number of labelled rows it was given."""

    recipe: str
    rows: NDArray
    scores: NDArray


@dataclass(frozen=True)
class KeptColumns:
    """What one choice of ``keep`` leaves of the transport ranking, best first."""

    name: str
    kept: tuple[str, ...]
    dropped: tuple[str, ...]


@dataclass(frozen=True)
class RepresentationView:
    """A sample of rows on a learned representation's two leading axes, each of shape (n, 2)."""

    name: str
    source_xy: NDArray
    source_codes: NDArray
    target_xy: NDArray | None


@dataclass(frozen=True)
class Outcome:
    """A model and its scores. ``estimate`` is the one figure to show: its score on the next rows.

    ``scored`` holds the answers behind ``estimate``, ``chance``, ``metrics`` and each recipe's score.
    They are rows of the table ``rests_on``: with ``forecast`` the latest, as a model of the earlier
    ones answered them, and otherwise out of fold. ``estimate.rarest_rows`` of them are of
    ``rarest_class``; with ``too_few`` the score cannot be told, and a note says so.

    Its interval allows for the next period's move. ``measured`` is the same score with the interval
    of those rows alone, like each recipe's, which is the one for comparing on them. ``periods`` are
    the scores from which the move is learned.

    ``source_estimate`` and ``source_chance`` are on source rows, for the gate's checks.
    ``baselines`` are those recipes by themselves, as models that decide by the job's own rule.
    """

    model: Model
    baselines: dict[str, Model]
    metric: Metric
    recipes: tuple[RecipeScore, ...]
    estimate: Estimate
    measured: Estimate
    periods: tuple[Estimate, ...]
    rests_on: Literal["target", "source"]
    source_estimate: Estimate
    source_chance: float
    cross_fitted: CrossFitted
    scored: TableAnswers
    dropped: tuple[str, ...]
    notes: tuple[Finding, ...]
    selections: tuple[KeptColumns, ...]
    forecast: bool
    too_few: bool
    diagnosis: ShiftDiagnosis | None
    learning_curve: LearningCurve | None = None
    representations: tuple[RepresentationView, ...] = ()

    @property
    def baseline(self) -> RecipeScore:
        """The better of LightGBM and logistic regression, on the rows of the model's score."""
        plain = [recipe for recipe in self.recipes if recipe.name in BASELINES]
        return max(plain, key=lambda r: np.nan_to_num(r.estimate.value) if r.estimate else -1)

    @property
    def baseline_name(self) -> str:
        return "LightGBM" if self.baseline.name == BASELINE else "logistic regression"

    @property
    def chance(self) -> float:
        return self.metric.chance(self.scored)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return scorecard(self.scored, self.metric.positive)

    @property
    def rarest_class(self) -> Any:
        return self.model.classes[rarest_class(self.scored.truth, self.metric.positive)[0]]

    @property
    def positive(self) -> Any:
        """The label of the class that recall, precision and a decision are about, if there is one."""
        return None if self.metric.positive is None else self.model.classes[self.metric.positive]
