"""Replaying a job over its history, through the training and the gate of the flow."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, codes_among, rare_rows, recoded_costs
from fewshift.evaluation.metrics import Metric
from fewshift.findings import Finding, texts, without_nan
from fewshift.gate.data import GateData
from fewshift.gate.policy import GateState, Policy, Verdict, looks_spent, probation_fallback
from fewshift.gate.verdict import decide, new_version, review_probation
from fewshift.gate.version import Version
from fewshift.jobs.encoding import encode_job
from fewshift.jobs.job import Job
from fewshift.jobs.periods import (
    LabelBudget,
    Period,
    from_first_labels,
    rounds_of,
    with_final_labels,
)
from fewshift.jobs.rows import Tables
from fewshift.model.model import Model
from fewshift.tables.dates import DAY
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import match_column
from fewshift.tables.table import Table
from fewshift.tables.weights import label_weights
from fewshift.training.dataset import Dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.recipes import BASELINE
from fewshift.training.train import train

# The models that are scored, by their keys in the result.
MODELS = {
    "gated": "gated champion",
    "never": "never retrained",
    "always": "always retrained",
    "lightgbm": "LightGBM",
    "logistic": "logistic regression",
}

# With two rows of a class, luck moves a ROC AUC by 20 points. From this many on, periods count alike.
_AMPLE_RARE_ROWS = 20
# Rounds are a day apart from here on, which matters only to rows that have no date.
_START = time.time()

_log = logging.getLogger("fewshift")


def backtest(
    job: Job, history: Tables, periods: Sequence[Period], by: str, budget: LabelBudget
) -> dict[str, Any]:
    """Retrain at the end of each period, and score whatever is then in use on the next one.

    Returns what `backtest --json` prints. Its ``other_rule`` is what the rule that the job does not
    use makes of the same fits.
    """
    periods = from_first_labels(periods, job)
    later, runs = with_final_labels(periods, job)[1:], _runs(job, history, periods, budget)
    first = next(runs)
    positive = first.version.training.positive
    other_rule = "fresh" if job.promotion.rule == "proven" else "proven"
    gate = GateReplay(job.promotion, first)
    other = GateReplay(replace(job.promotion, rule=other_rule), first)  # type: ignore[arg-type]
    results, other_results = list[dict[str, Any]](), list[dict[str, Any]]()
    for run in runs:
        (*rollbacks, decision), _ = gate.advance(run), other.advance(run)
        model, rows = run.version.model, later[run.number - 1]
        in_use = {"gated": gate.champion, "never": first, "always": run}
        models = {name: r.version.model for name, r in in_use.items()}
        score = partial(score_period, job, rows, positive=positive, newest=model)
        other_results.append(score({"gated": other.champion.version.model}))
        undone = [{"from": r.previous, "to": r.version, "reason": r.reason} for r in rollbacks]
        results.append(
            {
                "period": run.number,
                "trained_on": periods[run.number - 1].name,
                "scored_on": periods[run.number].name,
                "labels": sum(int(np.sum(table.codes >= 0)) for table in run.data.tables),
                "outcome": decision.action,
                "reason": decision.reason,
                "evidence": decision.evidence,
                "rollback": undone[0] if undone else None,
                **score(models | run.peers),
                "champion": gate.champion.number,
            }
        )
    if not any(result["scores"] for result in results):
        raise InputError(
            "No period after the second has labelled rows of two classes, so nothing can be scored. "
            "Give the job its `labels`, or ask for fewer --periods."
        )
    notes = [*history.notes, *_notes(job, first, results, by)]
    summary = {
        "name": job.name,
        "metric": job.metric,
        "rule": job.promotion.rule,
        "by": by,
        "labels_per_period": budget.labels,
        "rows_per_period": budget.rows,
        "delay": budget.delay,
        "periods": results,
        "mean": _means(results, "scores"),
        "mean_cost": _means(results, "costs") or None,
        **gate.counts(),
        "other_rule": {
            "rule": other_rule,
            "mean": _means(other_results, "scores").get("gated"),
            "mean_cost": _means(other_results, "costs").get("gated"),
            **other.counts(),
        },
        "notes": texts(notes),
        "findings": [note.to_dict() for note in notes],
    }
    return without_nan(summary)


@dataclass(frozen=True, eq=False)
class ReplayedRun:
    """A round's version, with all that the gate asks about it. None of it depends on the rule."""

    number: int
    data: GateData
    outcome: Outcome
    version: Version
    notes: Sequence[Finding]

    @property
    def peers(self) -> dict[str, Model]:
        """The baselines that its training fitted, by their keys in the result."""
        baselines = self.outcome.baselines.items()
        return {"lightgbm" if name == BASELINE else "logistic": model for name, model in baselines}


def replay_run(
    job: Job,
    tables: Tables,
    previous: ReplayedRun | None,
    fit: Callable[[Dataset, Settings], Outcome] = train,
) -> ReplayedRun:
    """Encode a round's tables and train on them. ``fit`` lets a benchmark keep its fits."""
    done, earlier = (previous.number, previous.version) if previous else (0, None)
    job = job.model_copy(update={"recent_rows": None})  # which names rows of another source
    encoded = encode_job(job, tables, previous=earlier, champion=earlier, now=_START + done * DAY)
    data, outcome = encoded.gate_data, fit(encoded.dataset, encoded.settings)
    return ReplayedRun(done + 1, data, outcome, new_version(outcome, data, earlier), encoded.notes)


@dataclass(frozen=True)
class ReplayedDecision:
    """A decision in a replay. ``previous`` was the champion when it was made."""

    action: str
    version: int
    previous: int | None
    verdict: Verdict

    @property
    def reason(self) -> str:
        return self.verdict.reason

    @property
    def evidence(self) -> dict[str, Any]:
        return self.verdict.record


class GateReplay:
    """The gate's decisions under one policy, with a list in place of the registry.

    The first version is champion whatever its score, so that every policy starts alike, and nobody
    is asked for approval.
    """

    def __init__(self, policy: Policy, first: ReplayedRun) -> None:
        self.policy = replace(policy, approval="automatic")
        self.champion = self.predecessor = first
        self.history: list[ReplayedDecision] = []

    def advance(self, run: ReplayedRun) -> list[ReplayedDecision]:
        """Review the champion's probation on a round's labels, then decide on the round's version."""
        start = len(self.history)
        if probation_fallback(self.history) is not None and (
            verdict := self.review(run, self.champion, self.predecessor)
        ):
            self._record("rolled_back", self.predecessor, verdict)
        looks = looks_spent(self.history, self.champion.number)
        verdict = self.judge(run, self.champion, self.policy, looks)
        self._record("promoted" if verdict.promote else "held", run, verdict)
        return self.history[start:]

    def counts(self) -> dict[str, int]:
        actions = [decision.action for decision in self.history]
        return {"promotions": actions.count("promoted"), "rollbacks": actions.count("rolled_back")}

    # These two are apart so that a benchmark can cache them.
    @staticmethod
    def review(run: ReplayedRun, champion: ReplayedRun, predecessor: ReplayedRun) -> Verdict | None:
        return review_probation(run.data, champion.version, predecessor.version)

    @staticmethod
    def judge(run: ReplayedRun, champion: ReplayedRun, policy: Policy, looks: int) -> Verdict:
        state = GateState(version=run.number, looks=looks)
        return decide(run.data, run.outcome, champion.version, policy, state)

    def _record(self, action: str, run: ReplayedRun, verdict: Verdict) -> None:
        numbers = run.number, self.champion.number
        self.history.append(ReplayedDecision(action, *numbers, verdict))
        if action != "held":
            self.predecessor, self.champion = self.champion, run


def score_period(
    job: Job, rows: Table, models: Mapping[str, Model], positive: Any, newest: Model
) -> dict[str, Any]:
    """Score some models on a period's labelled rows, under that period's keys in the result.

    All are asked the same question, whichever classes they know: that of the ``positive`` class,
    with the ``newest`` model's costs.
    """
    labels = rows.frame[match_column(rows.frame, job.label)]
    coded = encode_labels(pd.Series(newest.classes), labels)
    truth, classes, size = coded.codes[1], coded.classes, len(coded.classes) + 1
    weights = label_weights(rows.frame, job.weight, truth >= 0, rows.locate)
    kept = (truth >= 0) & (weights > 0)
    frame, truth, weights = rows.frame[kept], truth[kept], weights[kept]
    code = None if positive is None else int(match_labels([positive], classes)[0])
    figures = dict[str, Any].fromkeys(("chance", "scores", "costs"))
    figures |= {"scored_rows": len(truth), "rare_rows": rare_rows(truth, code)}
    if len(np.unique(truth)) < 2:
        return figures

    def answers(model: Model) -> Answers:
        own = model.predict_encoded(model.schema.encode(frame, model.needed).values)
        return Answers(truth, own.recoded(codes_among(model.classes, classes), size), weights)

    given = {name: answers(model) for name, model in models.items()}
    metric, some = Metric(job.metric, code), next(iter(given.values()))
    figures |= {"chance": metric.chance(some), "scores": {n: metric(a) for n, a in given.items()}}
    if newest.costs is not None:
        costs = recoded_costs(newest.costs, codes_among(newest.classes, classes), size)
        cost = Metric("cost", costs=costs)
        figures["costs"] = {name: cost(each) for name, each in given.items()}
        figures["constant_cost"] = cost.chance(some)
    return figures


def _runs(
    job: Job, history: Tables, periods: Sequence[Period], budget: LabelBudget
) -> Iterator[ReplayedRun]:
    """Train at the end of each period but the last. The pool and the transfer table stay whole."""
    run = None
    for number, sides in enumerate(rounds_of(periods, job, budget), 1):
        tables, name = history.with_sides(sides, joined_by=None), periods[number - 1].name
        _log.info("Training %s of %s, on %s", number, len(periods) - 1, name)
        try:
            run = replay_run(job, tables, run)
        except InputError as error:
            advice = "" if run else " Fewer --periods make the first one longer."
            raise InputError(
                f"Period {number}, {name}, cannot be trained on. {error}{advice}"
            ) from None
        yield run


def _means(results: list[dict[str, Any]], key: str) -> dict[str, float]:
    """Average the periods. A score on few rare rows counts for less; a cost does not."""
    rows = [result for result in results if result[key]]
    weights = [min(r["rare_rows"], _AMPLE_RARE_ROWS) if key == "scores" else 1 for r in rows]
    table = pd.DataFrame([result[key] for result in rows])
    means = table.mul(weights, axis=0).sum() / table.notna().mul(weights, axis=0).sum()
    return dict(means.to_dict())


def _notes(
    job: Job, first: ReplayedRun, results: list[dict[str, Any]], by: str
) -> Iterator[Finding]:
    for name in (result["scored_on"] for result in results if result["scores"] is None):
        text = f"Nothing is scored on {name}, which has no labelled rows of two classes."
        yield Finding("unscored_period", text)
    scored = [result for result in results if result["scores"]]
    if few := [result["scored_on"] for result in scored if result["rare_rows"] < _AMPLE_RARE_ROWS]:
        yield Finding(
            "few_rare_rows",
            f"With under {_AMPLE_RARE_ROWS} rows of the rare class, these are largely luck, and "
            f"count for less in the mean: {'; '.join(few)}.",
        )
    if not (verdict := decide(first.data, first.outcome, None, job.promotion, GateState())).promote:
        yield Finding(
            "first_version_held",
            "The replay starts with the first version as champion, though the gate would have held "
            f"it. {verdict.reason}",
            version=first.number,
        )
    if costed := [(r["costs"]["gated"], r["constant_cost"]) for r in scored if r["costs"]]:
        gated, constant = np.mean(costed, axis=0)
        if gated > constant:
            yield Finding(
                "costlier_than_constant",
                f"The gated champion costs more than one answer for every row would: {gated:,.3f} "
                f"a row against {constant:,.3f}.",
            )
    if job.incumbent is not None:
        text = "The incumbent is left out, since it may have learned from these very rows."
        yield Finding("incumbent_left_out", text)
    if by == "row":
        yield Finding("no_time", "With no `time` and one file, the rows' order stands for time.")
