"""A version's figures: its score, its decision's results and its segments, all on the same rows.

They are worked out once. The terminal, the JSON, MLflow, the report and the card only show them.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.evaluation.scores import Judged
from fewshift.evaluation.segments import MOST_IN_A_JOB, RATES, Split, segment_scores, split_rows
from fewshift.findings import quoted
from fewshift.gate.evidence import has_dates
from fewshift.model.decision import AnsweredRows
from fewshift.model.model import Model
from fewshift.registry.held_out import HeldOut
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import Run, without_nan
from fewshift.report.brief import evidence_sentence, score_sentence
from fewshift.tables.labels import match_labels
from fewshift.tables.names import find_column
from fewshift.training.outcome import Outcome, OutOfFold

# Enough to know a flag rate within a point.
MOST_ANSWERED_ROWS = 10_000
# A column with this many categories names rows or customers, and pooling cannot make it segments.
_TOO_MANY_CATEGORIES = 1000


def check_segments(inputs: RunInputs, columns: Sequence[str]) -> list[str]:
    """Refuse columns that cannot give segments, and return notes on those that are pooled."""
    notes: dict[str, str] = {}
    for side, table in zip(inputs.survey.sides, inputs.tables.sides, strict=True):
        for name in columns:
            try:
                split = _split(side.frame, name, table.origin)
            except InputError as error:
                raise InputError(f"The key segments names {quoted(name)}. {error}") from None
            if split.categories >= _TOO_MANY_CATEGORIES:
                raise InputError(
                    f"The key segments names {quoted(name)}, which has {split.categories:,} "
                    "values: too many to score each. Name a column with fewer, such as a region "
                    "in place of a customer."
                )
            if split.categories > MOST_IN_A_JOB and split.remark:
                notes[name] = split.remark
    return list(notes.values())


def held_out_of(inputs: RunInputs, outcome: Outcome, columns: Sequence[str]) -> HeldOut:
    """Collect what a later change of decision needs."""
    scored, side = outcome.scored, int(outcome.rests_on == "target")
    frame, groups = inputs.survey.sides[side].frame, inputs.dataset.tables[side].groups
    cells = frame[[find_column(frame, name) for name in columns]].iloc[scored.rows]
    alone = -1 - scored.rows
    groups = (
        alone if groups is None else np.where(groups[scored.rows] < 0, alone, groups[scored.rows])
    )
    source, target = outcome.cross_fitted.source, outcome.cross_fitted.target
    return HeldOut(
        AnsweredRows(scored.predictions.probabilities, scored.truth, scored.weights),
        scored.predictions.codes,
        groups,
        {name: _split(cells, name).segments for name in columns},
        _answered(source or (None if side else scored)),
        _answered(target),
        _target_answers(inputs, outcome),
    )


def figures_of(inputs: RunInputs, outcome: Outcome, held: HeldOut) -> dict[str, Any]:
    """Describe a new version, under the keys of a run's summary."""
    model, metric, baseline = outcome.model, outcome.metric, outcome.baseline.estimate
    score = {
        "metric": metric.name,
        **asdict(outcome.estimate),
        "rarest_class": outcome.rarest_class,
        "too_few": outcome.too_few,
        "rests_on": outcome.rests_on,
        "forecast": outcome.forecast,
        "baseline": baseline and baseline.value,
        "chance": outcome.chance,
    }
    figures = {
        "label": inputs.survey.roles.label,
        "positive": None if metric.positive is None else model.classes[metric.positive],
        "data": _data(inputs),
        "score": score,
        "metrics": outcome.metrics,
        "dropped": list(outcome.dropped),
    }
    return without_nan(figures | decision_figures(model, metric, held, outcome.rests_on))


def decision_figures(model: Model, metric: Metric, held: HeldOut, rests_on: str) -> dict[str, Any]:
    """Return ``flagging``, ``decision`` and ``segments``: what the held-out decisions gave."""
    rows, fitted = judged(held, metric.positive, model.costs), model.blend.decision
    flagging = {"threshold": _threshold(model, metric.positive), **results(rows, held.decided)}
    decision = fitted and {
        "asked": model.decision,
        **{key: flagging[key] for key in ("threshold", "recall", "precision", "cost")},
        "flag_rate": fitted.flag_rate,
        "rests_on": rests_on,
        "rows": len(rows.truth),
        "shortfall": fitted.shortfall,
    }
    answers = Predictions(held.decided, held.scored.probabilities)
    segments = segment_scores(held.segments, rows, answers, metric)
    return {"flagging": flagging, "decision": decision, "segments": segments}


def judged(held: HeldOut, positive: int | None, costs: NDArray | None) -> Judged:
    """Return the labels of the rows behind a version's score."""
    assert held.scored.truth is not None
    return Judged(held.scored.truth, held.scored.mass, held.groups, positive, costs)


def results(rows: Judged, codes: NDArray) -> dict[str, Any]:
    """Count what some decisions give. A figure that the rows or the job cannot give is None."""

    def share(hit: NDArray, among: NDArray) -> float | None:
        mass = rows.weights * among
        return float(mass @ hit / mass.sum()) if mass.any() and rows.positive is not None else None

    member, flagged, costs = rows.truth == rows.positive, codes == rows.positive, rows.costs
    found = {
        "flagged": None if rows.positive is None else int(flagged.sum()),
        "flag_rate": share(flagged, np.ones_like(flagged)),
        "precision": share(member, flagged),
        "recall": share(flagged, member),
    }
    if costs is None:
        return found | {"cost": None, "constant_cost": None}
    return found | {
        "cost": float(np.average(costs[rows.truth, codes], weights=rows.weights)),
        "constant_cost": float(np.average(costs[rows.truth], 0, rows.weights).min()),
    }


def champion_segments(inputs: RunInputs, columns: Sequence[str]) -> list[dict[str, Any]]:
    """Score the champion's segments on the recent labelled rows that it has not learned from."""
    survey, champion = inputs.survey, inputs.champion
    if champion is None or not columns:
        return []
    try:
        masks = enumerate(survey.evidence_rows(champion))
        if not (rows := {side: np.flatnonzero(mask) for side, mask in masks if mask.any()}):
            return []
        evidence = survey.examine(champion, rows)
    except InputError:  # which its health check has said
        return []
    frames = [survey.sides[side].frame.iloc[at] for side, at in rows.items()]
    cells = {name: pd.concat(f[find_column(f, name)] for f in frames) for name in columns}
    parts = {name: split_rows(cells[name], most=MOST_IN_A_JOB).segments for name in columns}
    positive = int(match_labels([champion.claims.positive], survey.classes)[0])
    metric = Metric(champion.claims.metric, positive if positive >= 0 else None)
    labels = Judged(evidence.truth, evidence.row_weights, evidence.row_units, metric.positive)
    return segment_scores(parts, labels, evidence.champion, metric)


def log_score(run: Run, figures: Mapping[str, Any]) -> None:
    """Log the score with what it rests on, as figures and as the sentence that people are shown."""
    score, flagging = figures["score"], figures["flagging"]
    keys = {"value": "score", "low": "score_low", "high": "score_high", "chance": "score_chance"}
    keys |= {"rows": "scored_rows", "rarest_rows": "scored_rarest_rows"}
    metrics = figures["metrics"] | {key: score[field] for field, key in keys.items()}
    metrics |= {key: flagging[key] for key in ("threshold", "flag_rate", "cost")}
    logged = run.store.client.get_run(run.id).data.metrics
    run.log(
        metrics={key: v for key, v in metrics.items() if v is not None and key not in logged},
        tags={"headline": f"{score_sentence(figures)} {evidence_sentence(figures)}"},
    )


def log_segments(run: Run, segments: Sequence[dict[str, Any]]) -> None:
    """Log each segment's figures as metrics, and with their intervals as a table."""
    if not segments:
        return
    table = pd.json_normalize([{k: v for k, v in s.items() if v is not None} for s in segments])
    run.store.client.log_table(run.id, table, "segments.json")
    metrics: dict[str, float] = {}
    for segment in segments:
        path = f"segment/{metric_key(segment['column'])}/{metric_key(segment['value'])}"
        while f"{path}/rows" in metrics:
            path += "_"
        metrics[f"{path}/rows"] = segment["rows"]
        metrics |= {f"{path}/{k}": segment[k]["value"] for k in ("score", *RATES) if segment[k]}
    run.log(metrics=metrics)


def metric_key(name: str) -> str:
    """Spell a name in the few signs that MLflow allows. Two names may come out alike."""
    return re.sub(r"[^\w -]", "_", name)[:100]


def _split(frame: pd.DataFrame, name: str, origin: str = "the table") -> Split:
    return split_rows(frame[find_column(frame, name, origin)], most=MOST_IN_A_JOB)


def _answered(rows: OutOfFold | None) -> AnsweredRows | None:
    if rows is None:
        return None
    return AnsweredRows(rows.predictions.probabilities, rows.truth, rows.weights)


def _target_answers(inputs: RunInputs, outcome: Outcome) -> AnsweredRows | None:
    """Answer a sample of the target's rows, out of fold for those that the model learned from."""
    if (target := inputs.dataset.target) is None:
        return None
    rows = np.sort(np.random.default_rng(0).permutation(len(target))[:MOST_ANSWERED_ROWS])
    probabilities = outcome.model.predict_encoded(target.values[rows]).probabilities
    if (fitted := outcome.cross_fitted.target) is not None:
        _, here, there = np.intersect1d(rows, fitted.rows, return_indices=True)
        probabilities[here] = fitted.predictions.probabilities[there]
    return AnsweredRows(probabilities, None, target.row_weights[rows])


def _data(inputs: RunInputs) -> list[dict[str, Any]]:
    """Describe the source and the target: where each is from, its rows, and its dates."""
    data = []
    tables = zip(("source", "target"), inputs.tables.sides, inputs.dataset.tables, strict=False)
    for role, table, encoded in tables:
        days: list[str | None] = [None, None]
        if encoded.times is not None and has_dates(table.frame, inputs.survey.roles.time):
            ends = np.nanmin(encoded.times), np.nanmax(encoded.times)
            days = [str(np.datetime64(int(end), "s").astype("M8[D]")) for end in ends]
        counts = {"rows": len(encoded), "labelled": int((encoded.codes >= 0).sum())}
        data.append(
            {"role": role, "origin": table.origin, **counts, "from": days[0], "to": days[1]}
        )
    return data


def _threshold(model: Model, positive: int | None) -> float | None:
    """Return the probability from which a row is flagged, if one threshold tells the decision."""
    if (fitted := model.blend.decision) is not None:
        return fitted.threshold
    if positive is None or len(model.classes) > 2:
        return None
    offset = model.blend.decision_offset
    return float(expit(offset[1 - positive] - offset[positive]))
