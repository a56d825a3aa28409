"""Recording what each run finds of the champion, and reading it back as the model's life."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from datetime import UTC, datetime
from typing import Any

from mlflow.entities import Metric
from mlflow.entities import Run as StoredRun

from fewshift.gate import Health
from fewshift.model import Model
from fewshift.registry import Run, Store
from fewshift.registry.life import ended_runs, read_archive, write_archive
from fewshift.report.life import Check, ColumnShift, Life
from fewshift.retraining._inputs import RunInputs
from fewshift.retraining._status import status_of
from fewshift.retraining.figures import metric_key
from fewshift.shift import ShiftDiagnosis

# The fields of a check, and the MLflow metrics that hold them.
_METRICS = {
    "score": "champion_score",
    "score_low": "champion_score_low",
    "score_high": "champion_score_high",
    "scored_rows": "champion_scored_rows",
    "chance": "champion_chance",
    "expected": "champion_expected",
    "cost": "champion_cost",
    "flag_rate": "champion_flag_rate",
    "mean_probability": "champion_mean_probability",
    "labelled_rate": "labelled_rate",
    "shift": "shift",
}
_FORMAT = 1
_CHECK, _NOTES = "fewshift.check", "notes"
# These keep the record within the 5,000 characters of a tag.
_MOST_COLUMNS, _LONGEST_NAME = 15, 100


def log_check(
    run: Run,
    inputs: RunInputs,
    diagnosis: ShiftDiagnosis | None,
    health: Health | None,
    summary: Mapping[str, Any],
) -> None:
    """Log the series of the model's life as metrics of a flow run, and their names as a tag."""
    tags: dict[str, object] = {}
    metrics = {}
    if summary["notes"]:
        tags[_NOTES] = "\n".join(" ".join(note.split()) for note in summary["notes"])
    if health is not None and inputs.champion is not None:
        claims = inputs.champion.claims
        columns = _columns_that_matter(inputs.champion.model, diagnosis) if diagnosis else []
        figures = asdict(health)
        # The stage that checks the champion has logged the score itself.
        if score := figures.pop("score"):
            figures |= {"score_low": score["low"], "score_high": score["high"]}
            figures["scored_rows"] = score["rows"]
        metrics = _as_metrics(figures, columns)
        tags[_CHECK] = {
            "format": _FORMAT,
            "metric": claims.metric,
            "positive": None if claims.positive is None else str(claims.positive)[:_LONGEST_NAME],
            "columns": [astuple(column) for column in columns],
        }
    run.log(metrics=metrics, tags=tags)


def read_life(store: Store, name: str) -> Life:
    """Gather the runs and decisions that exist, and those that were archived before pruning."""
    status, archive = status_of(store, name), read_archive(store, name)
    metrics = {version["version"]: version["metric"] for version in status["versions"]}
    checks = {entry["run_id"]: _archived_check(entry) for entry in archive.get("checks", ())}
    for run in sorted(ended_runs(store, name), key=lambda run: run.info.start_time):
        if run.info.run_id not in checks:
            checks[run.info.run_id] = _check_of(run, metrics)
    decisions = {
        (decision["time"], decision["number"]): decision
        for decision in (*archive.get("decisions", ()), *status["history"])
    }
    return Life(
        name,
        status["champion"],
        status["pinned"],
        tuple(status["alerts"]),
        tuple(sorted(checks.values(), key=lambda check: check.time)),
        tuple(decisions[key] for key in sorted(decisions)),
        status["waiting"],
        status["served"],
    )


def archive_life(store: Store, name: str) -> None:
    """Keep the life so far where pruning leaves it. Its series become metrics with steps."""
    life = read_life(store, name)
    archived = {entry["run_id"] for entry in read_archive(store, name).get("checks", ())}
    points = [
        Metric(key, value, int(1000 * datetime.fromisoformat(check.time).timestamp()), step)
        for step, check in enumerate(life.checks)
        if check.run_id not in archived
        for key, value in _as_metrics(vars(check), check.columns).items()
    ]
    content = {"checks": list(map(asdict, life.checks)), "decisions": life.decisions}
    write_archive(store, name, content, points)


def _columns_that_matter(model: Model, diagnosis: ShiftDiagnosis) -> list[ColumnShift]:
    """List the diagnosed columns that a model relies on most, the most important first."""
    pairs = zip(model.schema.names, model.importances, strict=True)
    shares = {name: round(float(share), 4) for name, share in pairs if share > 0}
    features = [feature for feature in diagnosis.features if feature.name in shares]
    features.sort(key=lambda feature: shares[feature.name], reverse=True)
    return [
        ColumnShift(f.name[:_LONGEST_NAME], f.state, round(float(f.distance), 4), shares[f.name])
        for f in features[:_MOST_COLUMNS]
    ]


def _as_metrics(figures: Mapping[str, Any], columns: Sequence[ColumnShift]) -> dict[str, float]:
    metrics: dict[str, Any] = {key: figures.get(field) for field, key in _METRICS.items()}
    for column in columns:
        key = "shift/" + metric_key(column.name)
        while key in metrics:
            key += "_"
        metrics[key] = column.distance
    return {key: value for key, value in metrics.items() if _known(value)}


def _check_of(run: StoredRun, metrics: Mapping[int, str]) -> Check:
    """Read a run. One of fewshift 0.1.0 has the champion's score and the overall shift alone."""
    tags, figures = run.data.tags, run.data.metrics
    health, record = (json.loads(tags.get(key, "{}")) for key in ("health", _CHECK))
    record = record if record.get("format") == _FORMAT else {}
    champion, failed = health.get("version"), run.info.status != "FINISHED"
    started = datetime.fromtimestamp(run.info.start_time / 1000, UTC)
    known: dict[str, Any] = {
        field: figures[key] for field, key in _METRICS.items() if _known(figures.get(key))
    }
    if champion is None:  # it failed before it could say whose score this is
        known.pop("score", None)
    return Check(
        started.isoformat(timespec="seconds"),
        run.info.run_id,
        "failed" if failed else tags.get("outcome", "failed"),
        champion,
        record.get("metric") or metrics.get(champion) or run.data.params.get("metric"),
        record.get("positive"),
        columns=tuple(ColumnShift(*column) for column in record.get("columns", ())),
        degraded=health.get("degraded", False),
        health=health.get("message"),
        error=tags.get("error", "It was stopped.").partition("\n")[0] if failed else None,
        notes=tuple(tags.get(_NOTES, "").splitlines()),
        **known,
    )


def _archived_check(entry: dict[str, Any]) -> Check:
    columns = tuple(ColumnShift(**column) for column in entry["columns"])
    return Check(**{**entry, "columns": columns, "notes": tuple(entry["notes"])})


def _known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
