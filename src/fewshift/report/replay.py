"""A whole backtest, as the JSON object that `fewshift backtest --json` prints."""

import logging
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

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

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, Predictions, chance_level
from fewshift.gate.challenger import contender as challenger_contender
from fewshift.gate.evidence import Survey, costs_by_code, in_codes
from fewshift.gate.lopsided import DAY
from fewshift.gate.memory import Contender
from fewshift.gate.paired import rare_rows
from fewshift.gate.policy import Policy, Verdict, looks_spent, predecessor_on_call
from fewshift.gate.rules import review_probation
from fewshift.gate.verdict import Standing, decide
from fewshift.gate.verdict import Standing as verdict_Standing
from fewshift.jobs.delivery import Tables
from fewshift.jobs.job import Job
from fewshift.jobs.periods import LabelBudget, Period, Round, from_first_labels, rounds_of, settled
from fewshift.model.model import Model
from fewshift.registry.inputs import encode_tables, survey_tables
from fewshift.registry.runs import without_nan
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import Roles, match_column
from fewshift.tables.schema import Schema
from fewshift.tables.table import combine
from fewshift.training.dataset import Dataset, build_dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.train import train as train_train

# --- Scoring models on a later period, and the two that a cron job would retrain instead.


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


# --- Fitting a round's version as the flow does, and the gate's course through the versions.


_START = time.time()


@dataclass(frozen=True, eq=False)
class Version:
    """A round's model, with all that the gate asks about it. None of it depends on the rule."""

    number: int
    survey: Survey
    outcome: Outcome
    contender: Contender


def fit_version(
    job: Job,
    roles: Roles,
    round_: Round,
    previous: Version | None,
    others: Tables | None = None,
    train: Callable[[Dataset, Settings], Outcome] = train_train,
) -> Version:
    """Train on a round's tables. ``others`` has the job's pool and transfer table.

    Rounds are a day apart, which matters only to rows that have no date. ``train`` lets a benchmark
    keep its fits.
    """
    tables = Tables(round_.source, round_.target)
    if others is not None:
        tables = replace(tables, pool=others.pool, transfer=others.transfer)
    earlier = None if previous is None else previous.contender
    dataset = encode_tables(tables, roles, job.trust)
    survey = survey_tables(job, tables, dataset, roles, earlier, _START + round_.number * DAY)
    # The rarer class can change, and the question must not.
    settings = job.settings(job.positive if earlier is None else earlier.claims.positive)
    outcome = train(replace(dataset, recent=survey.rows_to_cross_fit(None)), settings)
    contender = challenger_contender(outcome, survey, outcome.diagnosis, earlier)
    return Version(round_.number + 1, survey, outcome, contender)


@dataclass(frozen=True)
class ReplayedRuling:
    """A decision in a replay. ``previous`` was the champion when it was made."""

    action: str
    version: int
    previous: int | None
    reason: str
    evidence: dict[str, Any]


class GateReplay:
    """The gate's decisions under one policy, with a list in place of the registry.

    The first version is champion whatever its score, so that every policy starts alike.
    """

    def __init__(self, policy: Policy, first: Version) -> None:
        self.policy, self.champion, self.history = policy, first, list[ReplayedRuling]()
        self.predecessor = first

    def advance(self, challenger: Version) -> list[ReplayedRuling]:
        """Review the champion's probation on a round's labels, then rule on the round's version."""
        start = len(self.history)
        if predecessor_on_call(self.history) is not None:
            verdict = self.review(challenger, self.champion, self.predecessor)
            if verdict is not None:
                self._record("rolled_back", self.predecessor, verdict)
        looks = looks_spent(self.history, self.champion.number)
        verdict = self.judge(challenger, self.champion, self.policy, looks)
        self._record("promoted" if verdict.promote else "held", challenger, verdict)
        return self.history[start:]

    @staticmethod
    def review(challenger: Version, champion: Version, predecessor: Version) -> Verdict | None:
        return review_probation(challenger.survey, champion.contender, predecessor.contender)

    @staticmethod
    def judge(challenger: Version, champion: Version, policy: Policy, looks: int) -> Verdict:
        return decide(
            challenger.survey,
            challenger.outcome,
            champion.contender,
            challenger.outcome.diagnosis,
            policy,
            Standing(version=challenger.number, looks=looks),
        )

    def _record(self, action: str, version: Version, verdict: Verdict) -> None:
        ruling = ReplayedRuling(
            action, version.number, self.champion.number, verdict.reason, verdict.record
        )
        self.history.append(ruling)
        if action != "held":
            self.predecessor, self.champion = self.champion, version


# --- A whole backtest, as the JSON object that `fewshift backtest --json` prints.


CONTESTANTS = {
    "gated": "gated champion",
    "never": "never retrained",
    "always": "always retrained",
    "lightgbm": "LightGBM",
    "logistic": "logistic regression",
}

# With two rows of a class, luck moves a ROC AUC by 20 points. From this many on, periods count alike.
_AMPLE_RARE_ROWS = 20

_log = logging.getLogger("fewshift")


def backtest(
    job: Job, history: Tables, roles: Roles, periods: Sequence[Period], budget: LabelBudget
) -> dict[str, Any]:
    """Retrain at the end of each period, and score whatever is then in use on the next one.

    ``other_rule`` in the result is what the rule that the job does not use makes of the same fits.
    """
    periods = from_first_labels(periods, job)
    rounds, truths = rounds_of(periods, job, budget), settled(periods, job)

    def fit(round_: Round, previous: Version | None) -> Version:
        number, name = round_.number + 1, periods[round_.number].name
        _log.info("Training %s of %s, on %s", number, len(periods) - 1, name)
        try:
            return fit_version(job, roles, round_, previous, history)
        except InputError as error:
            advice = "" if previous else " Fewer --periods make the first one longer."
            raise InputError(
                f"Period {number}, {name}, cannot be trained on. {error}{advice}"
            ) from None

    first = version = fit(next(rounds), None)
    other_rule: Literal["fresh", "proven"] = "fresh" if job.promotion.rule == "proven" else "proven"
    replay = GateReplay(job.promotion, first)
    other = GateReplay(replace(job.promotion, rule=other_rule), first)
    results, others = list[dict[str, Any]](), []
    for round_ in rounds:
        version = fit(round_, version)
        rulings, _ = replay.advance(version), other.advance(version)
        model, positive = version.outcome.model, first.contender.claims.positive
        scorer = PeriodScorer(truths[round_.number + 1].frame, roles, job.metric, positive, model)
        in_use = {"gated": replay.champion, "never": first, "always": version}
        models: dict[str, Any] = {name: each.outcome.model for name, each in in_use.items()}
        if scorer.can_score:
            models |= fit_baselines(round_, roles, job.metric, model)
            others.append(scorer.figures({"gated": other.champion.outcome.model}))
        result = _described(round_, periods, version, rulings) | scorer.figures(models)
        results.append(result | {"champion": replay.champion.number})
    if not others:
        raise InputError(
            "No period after the second has labelled rows of two classes, so nothing can be scored. "
            "Give the job its `labels`, or ask for fewer --periods."
        )
    summary = {
        "name": job.name,
        "metric": job.metric,
        "rule": job.promotion.rule,
        "labels_per_period": budget.labels,
        "rows_per_period": budget.rows,
        "delay": budget.delay,
        "periods": results,
        "mean": _means(results, "scores"),
        "mean_cost": _means(results, "costs") or None,
        **_counts(replay),
        "other_rule": {
            "rule": other_rule,
            "mean": _means(others, "scores").get("gated"),
            "mean_cost": _means(others, "costs").get("gated"),
            **_counts(other),
        },
        "notes": [*history.notes, *_notes(job, first, results)],
    }
    return without_nan(summary)


def _described(
    round_: Round, periods: Sequence[Period], version: Version, rulings: list[ReplayedRuling]
) -> dict[str, Any]:
    *undone, last = rulings
    return {
        "period": round_.number + 1,
        "trained_on": periods[round_.number].name,
        "scored_on": periods[round_.number + 1].name,
        "labels": sum(int(np.sum(side.codes >= 0)) for side in version.survey.sides),
        "outcome": last.action,
        "reason": last.reason,
        "evidence": last.evidence,
        "rollback": next(
            ({"from": r.previous, "to": r.version, "reason": r.reason} for r in undone), None
        ),
    }


def _means(results: list[dict[str, Any]], key: str) -> dict[str, float]:
    """Average the periods. A score on few rare rows counts for less; a cost does not."""
    rows = [result for result in results if result[key]]
    weights = [min(r["rare_rows"], _AMPLE_RARE_ROWS) if key == "scores" else 1 for r in rows]
    table = pd.DataFrame([result[key] for result in rows])
    means = table.mul(weights, axis=0).sum() / table.notna().mul(weights, axis=0).sum()
    return dict(means.to_dict())


def _counts(replay: GateReplay) -> dict[str, int]:
    actions = [ruling.action for ruling in replay.history]
    return {"promotions": actions.count("promoted"), "rollbacks": actions.count("rolled_back")}


def _notes(job: Job, first: Version, results: list[dict[str, Any]]) -> list[str]:
    notes = [
        f"Nothing is scored on {result['scored_on']}, which has no labelled rows of two classes."
        for result in results
        if result["scores"] is None
    ]
    if few := [
        r["scored_on"] for r in results if r["scores"] and r["rare_rows"] < _AMPLE_RARE_ROWS
    ]:
        notes.append(
            f"With under {_AMPLE_RARE_ROWS} rows of the rare class, these are largely luck, and "
            f"count for less in the mean: {'; '.join(few)}."
        )
    verdict = decide(first.survey, first.outcome, None, None, job.promotion, verdict_Standing())
    if not verdict.promote:
        notes.append(
            "The replay starts with the first version as champion, though the gate would have held "
            f"it. {verdict.reason}"
        )
    if costed := [(r["costs"]["gated"], r["constant_cost"]) for r in results if r["costs"]]:
        ours, constant = np.mean(costed, axis=0)
        if ours > constant:
            notes.append(
                f"The gated champion costs more than one answer for every row would: {ours:,.3f} "
                f"a row against {constant:,.3f}."
            )
    if job.incumbent is not None:
        notes.append("The incumbent is left out, since it may have learned from these very rows.")
    return notes
