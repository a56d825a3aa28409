"""What each run found of the champion: logged with the run, and archived before runs are pruned."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from datetime import datetime
from typing import Any

from mlflow.entities import Metric
from mlflow.entities import Run as StoredRun

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.findings import Finding, texts
from fewshift.formats import FORMATS, is_readable, upgrade
from fewshift.gate.health import Health
from fewshift.gate.version import Version
from fewshift.model.model import Model
from fewshift.registry.runs import KIND, Run, metric_key, read_json, runs_of_kind, time_text
from fewshift.registry.state import ModelState
from fewshift.registry.store import Store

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
_CHECK, _NOTES, _ARCHIVE = "fewshift.check", "notes", "fewshift.archive"
# These keep a check within the 5,000 characters of a tag.
_MOST_COLUMNS, _LONGEST_NAME = 15, 100


@dataclass(frozen=True)
class ColumnShift:
    """A column that matters to the champion, as one run's diagnosis saw it."""

    name: str
    state: str
    distance: float
    importance: float


@dataclass(frozen=True)
class Check:
    """What one run found of the version that was ``champion`` when it began. None is unknown."""

    time: str
    run_id: str
    outcome: str
    champion: int | None = None
    metric: str | None = None
    positive: str | None = None
    score: float | None = None
    score_low: float | None = None
    score_high: float | None = None
    scored_rows: float | None = None
    chance: float | None = None
    expected: float | None = None
    cost: float | None = None
    flag_rate: float | None = None
    mean_probability: float | None = None
    labelled_rate: float | None = None
    shift: float | None = None
    columns: tuple[ColumnShift, ...] = ()
    degraded: bool = False
    health: str | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()


def log_check(
    run: Run,
    champion: Version | None,
    diagnosis: ShiftDiagnosis | None,
    health: Health | None,
    findings: Iterable[Finding],
) -> None:
    """Log a flow run's notes and its figures of the champion, as a `Check` holds them."""
    if notes := texts(findings, "note"):
        run.log(tags={_NOTES: "\n".join(" ".join(note.split()) for note in notes)})
    if health is None or champion is None:
        return
    columns = _important_columns(champion.model, diagnosis) if diagnosis else []
    figures = dict(vars(health))
    if score := figures.pop("score"):
        figures |= {"score": score.value, "score_low": score.low, "score_high": score.high}
        figures["scored_rows"] = score.rows
    positive = champion.training.positive
    check = {
        "format": FORMATS["check"],
        "metric": champion.training.metric,
        "positive": None if positive is None else str(positive)[:_LONGEST_NAME],
        "columns": [astuple(column) for column in columns],
    }
    run.log(metrics=_as_metrics(figures, columns), tags={_CHECK: check})


def checks_and_decisions(
    store: Store, state: ModelState
) -> tuple[list[Check], list[dict[str, Any]]]:
    """Return a model's life, oldest first: what the archive has, and what has happened since."""
    return _brought_up_to_date(store, state, _read_archive(store, _archive_run(store, state.name)))


def archive_life(store: Store, state: ModelState) -> None:
    """Keep the life in a run that pruning leaves, also as metrics with steps. Hold the run lock."""
    client, experiment_id = store.client, store.experiment_id(state.name)
    stored = _archive_run(store, state.name) or client.create_run(
        experiment_id,
        # Programs that take the experiment's newest run must not get this one.
        start_time=client.get_experiment(experiment_id).creation_time,
        tags={KIND: "life"},
        run_name="life",
    )
    run = Run(store, experiment_id, stored.info.run_id)
    run.end()
    archive = _read_archive(store, stored)
    checks, decisions = _brought_up_to_date(store, state, archive)
    archived = {entry["run_id"] for entry in archive["checks"]}
    points = [
        Metric(key, value, int(1000 * datetime.fromisoformat(check.time).timestamp()), step)
        for step, check in enumerate(checks)
        if check.run_id not in archived
        for key, value in _as_metrics(vars(check), check.columns).items()
    ]
    client.log_batch(run.id, points)
    # Two files take turns, so that a kill while one is written leaves the other in force.
    turn = "b" if stored.data.tags.get(_ARCHIVE, "").endswith("-a.json") else "a"
    # A restored copy of a server shares its files, and must not write over the original's.
    file = f"life-{turn}.json" if store.folder else f"life-{store.address}-{turn}.json"
    life = {"checks": list(map(asdict, checks)), "decisions": decisions}
    run.log_json(file, {"format": FORMATS["life"], **life})
    run.log(tags={_ARCHIVE: file})


def _archive_run(store: Store, name: str) -> StoredRun | None:
    return next(iter(runs_of_kind(store, name, "life")), None)


def _read_archive(store: Store, run: StoredRun | None) -> dict[str, Any]:
    if run is None or _ARCHIVE not in run.data.tags:
        return {"checks": [], "decisions": []}
    stored = read_json(store, run.info.run_id, run.data.tags[_ARCHIVE])
    return upgrade("life", stored, name="The archive of this model")


def _brought_up_to_date(
    store: Store, state: ModelState, archive: Mapping[str, Any]
) -> tuple[list[Check], list[dict[str, Any]]]:
    checks = {}
    for entry in archive["checks"]:
        columns = tuple(ColumnShift(**column) for column in entry["columns"])
        checks[entry["run_id"]] = Check(
            **entry | {"columns": columns, "notes": tuple(entry["notes"])}
        )
    for run in sorted(runs_of_kind(store, state.name, "flow"), key=lambda run: run.info.start_time):
        if run.info.status != "RUNNING" and run.info.run_id not in checks:
            checks[run.info.run_id] = _check_of(run, state)
    # A version that is deleted by hand takes its decisions along, and those that were packed on it.
    known = (*archive["decisions"], *(ruling.to_dict() for ruling in state.history))
    decisions = {(decision["time"], decision["number"]): decision for decision in known}
    return (
        sorted(checks.values(), key=lambda check: check.time),
        [decisions[key] for key in sorted(decisions)],
    )


def _check_of(run: StoredRun, state: ModelState) -> Check:
    tags, metrics = run.data.tags, run.data.metrics
    health, check = (json.loads(tags.get(key, "{}")) for key in ("health", _CHECK))
    # A later release's run still shows its metrics.
    check = upgrade("check", check if is_readable("check", check.get("format")) else {})
    champion, failed = health.get("version"), run.info.status != "FINISHED"
    figures: dict[str, Any] = {
        field: metrics[key] for field, key in _METRICS.items() if _is_known(metrics.get(key))
    }
    if champion is None:  # it failed before it could say whose score this is
        figures.pop("score", None)
    version_tags = state.versions[champion].tags if champion in state.versions else {}
    return Check(
        time_text(run.info.start_time),
        run.info.run_id,
        "failed" if failed else tags.get("outcome", "failed"),
        champion,
        check["metric"] or version_tags.get("metric") or run.data.params.get("metric"),
        check["positive"],
        columns=tuple(ColumnShift(*column) for column in check["columns"]),
        degraded=health.get("degraded", False),
        health=health.get("message"),
        error=tags.get("error", "It was stopped.").partition("\n")[0] if failed else None,
        notes=tuple(tags.get(_NOTES, "").splitlines()),
        **figures,
    )


def _important_columns(model: Model, diagnosis: ShiftDiagnosis) -> list[ColumnShift]:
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
    return {key: value for key, value in metrics.items() if _is_known(value)}


def _is_known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
