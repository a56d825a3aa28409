"""Scoring models on a later period, and the two that a cron job would retrain instead."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fewshift.columns import Roles, Schema, encode_labels, match_column, match_labels
from fewshift.gate import costs_by_code, in_codes, rare_rows
from fewshift.metrics import Metric, Predictions, chance_level
from fewshift.model import Model
from fewshift.readers import combine
from fewshift.retraining.backtest._rounds import Round
from fewshift.training import build_dataset


@dataclass(frozen=True)
class Baseline:
    """A plain classifier behind fewshift's reading of the columns.

    It answers the class that costs least, by ``costs`` for each true class and answer.
    """

    schema: Schema
    classes: tuple[Any, ...]
    estimator: Any
    costs: NDArray

    def predict(self, rows: pd.DataFrame) -> tuple[Predictions, tuple[str, ...]]:
        encoded = self.schema.encode(rows)
        known = np.eye(len(self.classes))[self.estimator.classes_]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            probabilities = self.estimator.predict_proba(encoded.values) @ known
        return Predictions(
            (probabilities @ self.costs).argmin(axis=1), probabilities
        ), encoded.notes


def fit_baselines(round_: Round, roles: Roles, metric: str, model: Model) -> dict[str, Baseline]:
    """Fit LightGBM and logistic regression, as they come, on all the labels that a round has.

    Their decisions suit the costs of the round's ``model``, or else the metric.
    """
    tables = combine([table for table in (round_.source, round_.target) if table is not None])
    label = tables.frame[match_column(tables.frame, roles.label)]
    dataset = build_dataset(tables.frame[encode_labels(label).codes[0] >= 0], None, roles)
    values, codes, weights = dataset.source.values, dataset.source.codes, dataset.source.weights
    costs = 1 - np.eye(len(dataset.classes))
    if model.costs is not None:
        order = match_labels(dataset.classes, model.classes)
        costs = model.costs[np.ix_(order, order)]
    elif metric != "accuracy":
        costs /= np.bincount(codes, weights)[:, None]
    is_coded = np.array([column.coded for column in dataset.schema.feature_columns])
    trees = LGBMClassifier(verbose=-1, random_state=0)
    trees.fit(values, codes, weights, categorical_feature=np.flatnonzero(is_coded).tolist())
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        StandardScaler(with_mean=not sparse.issparse(values)),
    )
    linear = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), is_coded), (numbers, ~is_coded)
        ),
        LogisticRegression(max_iter=1000),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        linear.fit(values, codes, logisticregression__sample_weight=weights)
    fitted = {"lightgbm": trees, "logistic": linear}
    return {name: Baseline(dataset.schema, dataset.classes, fitted[name], costs) for name in fitted}


class PeriodScorer:
    """Scores any model on the labelled rows of one period, whichever classes it knows.

    ``model`` gives the question: its positive class, and its costs if it has any.
    """

    def __init__(
        self, rows: pd.DataFrame, roles: Roles, metric: str, positive: Any, model: Model
    ) -> None:
        labels = encode_labels(pd.Series(model.classes), rows[match_column(rows, roles.label)])
        weights = np.ones(len(rows))
        if (name := match_column(rows, roles.weight)) is not None:
            weights = pd.to_numeric(rows[name], errors="coerce").fillna(1).to_numpy(float)
        kept = (labels.codes[1] >= 0) & (weights > 0)
        self.rows, self.truth, self.weights = rows[kept], labels.codes[1][kept], weights[kept]
        self.classes = labels.classes
        code = None if positive is None else int(match_labels([positive], self.classes)[0])
        self.metric, self.costs = Metric(metric, code), costs_by_code(model, self.classes)

    @property
    def can_score(self) -> bool:
        return len(np.unique(self.truth)) > 1

    def figures(self, models: Mapping[str, Model | Baseline]) -> dict[str, Any]:
        """Score some models, under the keys of a period in the backtest's JSON."""
        truth, found = self.truth, dict[str, Any].fromkeys(("chance", "scores", "costs"))
        if self.can_score:
            given = {name: self.answers(model) for name, model in models.items()}
            found["chance"] = chance_level(self.metric, truth, self.weights)
            found["scores"] = {name: self.score(answers) for name, answers in given.items()}
            if self.costs is not None:
                found["costs"] = {name: self.cost(answers) for name, answers in given.items()}
                found["constant_cost"] = float(np.average(self.costs[truth], 0, self.weights).min())
        return found | {"scored_rows": len(truth), "rare_rows": rare_rows(truth, self.metric)}

    def answers(self, model: Model | Baseline) -> Predictions:
        """Predict the rows, in this period's class codes and one more for any other class."""
        return in_codes(model.predict(self.rows)[0], model.classes, self.classes)

    def score(self, answers: Predictions) -> float:
        return self.metric.score(self.truth, answers, self.weights)

    def cost(self, answers: Predictions) -> float:
        assert self.costs is not None
        return float(np.average(self.costs[self.truth, answers.codes], weights=self.weights))
