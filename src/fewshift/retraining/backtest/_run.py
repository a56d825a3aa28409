"""A whole backtest, as the JSON object that `fewshift backtest --json` prints."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from fewshift import gate
from fewshift.columns import Roles
from fewshift.errors import InputError
from fewshift.intake import Tables
from fewshift.jobs.job import Job
from fewshift.registry import without_nan
from fewshift.retraining.backtest._history import Period
from fewshift.retraining.backtest._replay import GateReplay, ReplayedRuling, Version, fit_version
from fewshift.retraining.backtest._rounds import (
    LabelBudget,
    Round,
    from_first_labels,
    rounds_of,
    settled,
)
from fewshift.retraining.backtest._scoring import PeriodScorer, fit_baselines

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
    verdict = gate.decide(first.survey, first.outcome, None, None, job.promotion, gate.Standing())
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
