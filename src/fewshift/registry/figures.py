"""A version's figures, and the held-out answers behind them, as its run keeps them.

Its score, its decision's results and its segments all rest on the same rows, and are worked out
once. The terminal, the JSON, the report and the card only show them.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from numpy.typing import NDArray
from scipy.special import expit

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import SCORES, Metric
from fewshift.evaluation.scores import share
from fewshift.evaluation.segments import MOST_IN_A_JOB, RATES, score_segments, split_rows
from fewshift.findings import without_nan
from fewshift.formats import FORMATS, upgrade
from fewshift.gate.data import GateTable
from fewshift.model.model import Model
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import SUMMARY, Run, file_names, metric_key, read_arrays, read_json
from fewshift.registry.state import ModelState
from fewshift.registry.store import Store
from fewshift.registry.versions import RegisteredVersion, load_version
from fewshift.tables.dates import has_dates
from fewshift.tables.names import find_column, match_column
from fewshift.training.interval import widened
from fewshift.training.outcome import Outcome
from fewshift.training.view import random_rows

# Enough to know a flag rate within a point.
MOST_ANSWERED_ROWS = 10_000
_MOST_MISTAKES = 3  # as many as a sentence can hold
_ANSWERS, _FIGURES = "held-out.npz", "figures.json"
_TABLES = ("scored", "source", "target", "own")


@dataclass(frozen=True)
class KeptAnswers:
    """What a version keeps so that its decision can be changed: answers, with no id or feature.

    ``scored`` are behind its score, and ``segments`` are names with positions among them, by
    column. ``source``, ``target`` and the unlabelled ``own`` are the arguments of `fit_decision`.
    """

    scored: Answers
    segments: dict[str, list[tuple[str, NDArray]]]
    source: Answers | None
    target: Answers | None
    own: Answers | None


def answers_to_keep(inputs: RunInputs, outcome: Outcome, segments: Sequence[str]) -> KeptAnswers:
    """Collect a new model's held-out answers."""
    scored, on_target = outcome.scored, outcome.rests_on == "target"
    table = inputs.gate_data.newest if on_target else inputs.gate_data.source
    groups = -1 - scored.rows if (units := table.encoded.units) is None else units[scored.rows]
    cells = {
        name: table.frame[find_column(table.frame, name)].iloc[scored.rows] for name in segments
    }
    return KeptAnswers(
        Answers(scored.truth, scored.predictions, scored.weights, groups),
        {name: split_rows(cells[name], most=MOST_IN_A_JOB).segments for name in segments},
        outcome.cross_fitted.source or (None if on_target else scored),
        outcome.cross_fitted.target,
        _target_answers(inputs, outcome),
    )


def version_figures(inputs: RunInputs, outcome: Outcome, kept: KeptAnswers) -> dict[str, Any]:
    """Describe a new model, under the keys of a run's summary."""
    # Widened as the model's score is, since they are shown side by side.
    baseline = outcome.baseline.estimate and widened(outcome.baseline.estimate, outcome.periods)
    score = {
        "metric": outcome.metric.name,
        **asdict(outcome.estimate),
        "rarest_class": outcome.rarest_class,
        "too_few": outcome.too_few,
        "rests_on": outcome.rests_on,
        "forecast": outcome.forecast,
        "baseline": baseline and baseline.value,
        "baseline_low": baseline and baseline.low,
        "baseline_high": baseline and baseline.high,
        "baseline_name": outcome.baseline_name,
        "chance": outcome.chance,
    }
    figures = {
        "label": inputs.gate_data.roles.label,
        "positive": outcome.positive,
        "data": list(map(_described_table, ("source", "target"), inputs.gate_data.tables)),
        "score": score,
        "metrics": outcome.metrics,
        "dropped": list(outcome.dropped),
        "history": inputs.history_gain,
        "undone": [
            {"columns": list(note.columns), "text": note.text}
            for note in outcome.notes
            if note.code == "move_undone"
        ],
        **decision_figures(outcome.model, outcome.metric, kept, outcome.rests_on),
    }
    return without_nan(figures)


def decision_figures(
    model: Model, metric: Metric, kept: KeptAnswers, rests_on: str
) -> dict[str, Any]:
    """Return ``flagging``, ``decision`` and ``segments``: what the held-out decisions gave."""
    answers, fitted = kept.scored, model.blend.decision
    flagging = {
        "threshold": _threshold(model, metric.positive),
        **flag_figures(answers, metric.positive, model.costs),
        "constant_cost": None
        if model.costs is None
        else Metric("cost", costs=model.costs).chance(answers),
        "mistakes": commonest_mistakes(answers, model.classes),
    }
    decision = fitted and {
        "asked": model.decision,
        **{key: flagging[key] for key in ("threshold", "recall", "precision", "cost")},
        "flag_rate": fitted.flag_rate,
        "rests_on": rests_on,
        "rows": len(answers),
        "shortfall": fitted.shortfall,
    }
    segments = score_segments(kept.segments, answers, metric)
    return {"flagging": flagging, "decision": decision, "segments": segments}


def flag_figures(answers: Answers, positive: int | None, costs: NDArray | None) -> dict[str, Any]:
    """Count what some decisions give. A figure that the rows or the job cannot give is None."""
    figures: dict[str, Any] = dict.fromkeys(("flagged", "flag_rate", "precision", "recall", "cost"))
    if positive is not None:
        member, flagged = answers.truth == positive, answers.codes == positive
        shares = {
            "flag_rate": share(answers, flagged),
            "precision": share(answers, member, among=flagged),
            "recall": share(answers, flagged, among=member),
        }
        figures |= {key: found and found.value for key, found in shares.items()}
        figures["flagged"] = int(flagged.sum())
    if costs is not None:
        figures["cost"] = Metric("cost", costs=costs)(answers)
    return figures


def version_metrics(figures: Mapping[str, Any]) -> dict[str, float]:
    """Return a version's figures as the metrics of its run."""
    score = figures["score"]
    extra = {"score_chance": score["chance"], "scored_rarest_rows": score["rarest_rows"]}
    extra |= {key: figures["flagging"][key] for key in ("threshold", "flag_rate", "cost")}
    known = {key: value for key, value in extra.items() if value is not None}
    return _score_metrics(score, figures["metrics"]) | known


def log_outcome(run: Run, outcome: Outcome) -> None:
    """Log each recipe on a child run, and on the run itself what they were scored on."""
    shared = {"metric": outcome.metric.name, "scored_on": outcome.rests_on}
    for recipe in outcome.recipes:
        child, problem = run.child(recipe.name), recipe.error or recipe.skipped
        child.log(
            params={"recipe": recipe.name, **asdict(recipe.stages), **shared},
            metrics={
                **_score_metrics(
                    asdict(recipe.estimate) if recipe.estimate else {}, recipe.metrics
                ),
                "source_score": recipe.source.value if recipe.source else math.nan,
                "weight": recipe.weight,
                "seconds": recipe.seconds,
            },
            tags={"problem": problem} if problem else None,
        )
        child.end("FAILED" if recipe.error else "KILLED" if recipe.skipped else "FINISHED")
    baseline = outcome.baseline.estimate
    run.log(
        params={"scored_on": outcome.rests_on, "forecast": outcome.forecast},
        metrics={
            "baseline_score": baseline.value if baseline else math.nan,
            "features_dropped": len(outcome.dropped),
        },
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


def log_figures(run: Run, figures: Mapping[str, Any], kept: KeptAnswers) -> None:
    """Write both files. The figures come last, so a run that has them has the answers too."""
    names = {column: [name for name, _ in parts] for column, parts in kept.segments.items()}
    codes = np.zeros((len(names), len(kept.scored)), np.int16)
    for line, parts in zip(codes, kept.segments.values(), strict=True):
        for code, (_, rows) in enumerate(parts):
            line[rows] = code
    arrays = {
        "format": FORMATS["held_out"],
        "names": json.dumps(names),
        "segments": codes,
        "decided": kept.scored.codes,
        "groups": kept.scored.groups,
    }
    for table in _TABLES:
        if (answers := getattr(kept, table)) is not None:
            parts_stored = ("probabilities", "weights", *(() if table == "own" else ("truth",)))
            arrays |= {f"{table}.{part}": getattr(answers, part) for part in parts_stored}
    run.log_arrays(_ANSWERS, arrays)
    run.log_json(_FIGURES, {"format": FORMATS["figures"], **figures})


def load_with_figures(store: Store, state: ModelState, number: int) -> RegisteredVersion:
    """Load a version and its figures. Those that its run lacks come from the version itself."""
    package = load_version(store, state.name, number)
    figures, training = read_figures(store, state.run_of(number)), package.version.training
    known = {"label": package.roles.label, "positive": training.positive, "decision": None}
    score = {"metric": training.metric, **vars(training.estimate), "chance": training.chance}
    figures = known | figures | {"score": figures.get("score") or without_nan(score)}
    return RegisteredVersion(number, package, figures)


def read_figures(store: Store, run_id: str) -> dict[str, Any]:
    """Return a version's figures, or those that its run's summary has of them, or nothing."""
    for file in (_FIGURES, SUMMARY):
        with suppress(MlflowException, OSError):
            stored = upgrade(
                "figures", read_json(store, run_id, file), name=f"The version's {file}"
            )
            return {key: value for key, value in stored.items() if key != "format"}
    return {}


def read_answers(store: Store, run_id: str) -> KeptAnswers | None:
    """Return a version's held-out answers, or None if its run kept none."""
    if _ANSWERS not in file_names(store, run_id):
        return None
    arrays = read_arrays(store, run_id, _ANSWERS)
    stored = upgrade("held_out", arrays, name=f"The version's {_ANSWERS}")

    def answers(table: str) -> Answers | None:
        if (probabilities := stored.get(f"{table}.probabilities")) is None:
            return None
        truth = stored.get(f"{table}.truth", np.full(len(probabilities), -1))
        return Answers(truth, _undecided(probabilities), stored.get(f"{table}.weights"))

    decided = Predictions(stored["decided"], stored["scored.probabilities"])
    columns = zip(json.loads(str(stored["names"])).items(), stored["segments"], strict=True)
    return KeptAnswers(
        Answers(stored["scored.truth"], decided, stored.get("scored.weights"), stored["groups"]),
        {
            column: [(name, np.flatnonzero(codes == code)) for code, name in enumerate(names)]
            for (column, names), codes in columns
        },
        answers("source"),
        answers("target"),
        answers("own"),
    )


def _score_metrics(score: Mapping[str, Any], scorecard: Mapping[str, Any]) -> dict[str, float]:
    """Return the metrics that every model's and recipe's run has, with NaN for what one lacks."""
    keys = {"value": "score", "low": "score_low", "high": "score_high"}
    metrics = {key: scorecard.get(key) for key in SCORES}
    metrics |= {key: score.get(field) for field, key in keys.items()}
    metrics["scored_rows"] = score.get("rows", 0)
    return {key: math.nan if value is None else value for key, value in metrics.items()}


def commonest_mistakes(answers: Answers, classes: Sequence[Any]) -> list[dict[str, Any]]:
    """List what a decision among many classes gets wrong, where two have recall and precision.

    ``share`` is of the rows of the true class, and ``rows`` a share of all.
    """
    if (size := len(classes)) <= 2:
        return []
    cells = np.bincount(answers.truth * size + answers.codes, answers.weights, size**2)
    cells = cells.reshape(size, size) / cells.sum()
    wrong = cells * (1 - np.eye(size))
    largest = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_MISTAKES]
    return [
        {
            "truth": classes[truth],
            "answer": classes[answer],
            "share": float(wrong[truth, answer] / cells[truth].sum()),
            "rows": float(wrong[truth, answer]),
        }
        for truth, answer in zip(*np.divmod(largest, size), strict=True)
        if wrong[truth, answer]
    ]


def _undecided(probabilities: NDArray) -> Predictions:
    """Return predictions of which only the probabilities are read."""
    return Predictions(probabilities.argmax(axis=1), probabilities)


def _target_answers(inputs: RunInputs, outcome: Outcome) -> Answers | None:
    """Answer a sample of the target's rows, out of fold for those that the model learned from."""
    if (target := inputs.dataset.target) is None:
        return None
    rows = random_rows(target.representative, MOST_ANSWERED_ROWS, np.random.default_rng(0))
    probabilities = outcome.model.predict_encoded(target.values[rows]).probabilities
    if (fitted := outcome.cross_fitted.target) is not None:
        _, here, there = np.intersect1d(rows, fitted.rows, return_indices=True)
        probabilities[here] = fitted.predictions.probabilities[there]
    return Answers(np.full(len(rows), -1), _undecided(probabilities), target.own_weights[rows])


def _described_table(role: str, table: GateTable) -> dict[str, Any]:
    """Say where a table is from, how many rows and labels it has, and between which days."""
    days: list[str | None] = [None, None]
    times, column = table.encoded.times, match_column(table.frame, table.roles.time)
    if times is not None and column is not None and has_dates(table.frame[column]):
        ends = np.nanmin(times), np.nanmax(times)
        days = [str(np.datetime64(int(end), "s").astype("M8[D]")) for end in ends]
    counts = {"rows": len(table.encoded), "labelled": int(table.labelled.sum())}
    return {"role": role, "origin": table.origin, **counts, "from": days[0], "to": days[1]}


def _threshold(model: Model, positive: int | None) -> float | None:
    """Return the probability from which a row is flagged, if one threshold tells the decision."""
    if (fitted := model.blend.decision) is not None:
        return fitted.threshold
    if positive is None or len(model.classes) > 2:
        return None
    offset = model.blend.decision_offset
    return float(expit(offset[1 - positive] - offset[positive]))
