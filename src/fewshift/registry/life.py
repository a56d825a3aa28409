"""Recording what each run finds of the champion, and reading it back as the model's life."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from mlflow.entities import Metric
from mlflow.entities import Run as StoredRun

from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import FewshiftError
from fewshift.gate.health import Health
from fewshift.model.model import Model
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import Run, read_json
from fewshift.registry.store import Store, pages
from fewshift.report.figures import metric_key
from fewshift.report.status import status_of

# --- The runs that a model's life is read from, and the archive that outlasts pruning.


_FORMAT = 1
_KIND = "fewshift.kind"
_FILE = "fewshift.archive"
_MOST_IN_A_CALL = 1000


def ended_runs(store: Store, name: str) -> Iterator[StoredRun]:
    """Yield the job's flow runs that have ended."""
    return (run for run in _runs(store, name, "flow") if run.info.status != "RUNNING")


def read_archive(store: Store, name: str) -> dict[str, Any]:
    """Return what `write_archive` last stored, or nothing."""
    run = next(_runs(store, name, "life"), None)
    if run is None or _FILE not in run.data.tags:
        return {}
    archive = read_json(store, run.info.run_id, run.data.tags[_FILE])
    if archive["format"] > _FORMAT:
        raise FewshiftError(
            f"The archive of {name} has format {archive['format']}, and this fewshift reads up to "
            f"{_FORMAT}. Upgrade fewshift."
        )
    return archive


def write_archive(
    store: Store, name: str, content: Mapping[str, Any], points: Sequence[Metric]
) -> None:
    """Replace the archive, and add ``points`` to its run's metrics. Hold the job's run lock."""
    client, experiment_id = store.client, store.experiment_id(name)
    stored = next(_runs(store, name, "life"), None) or client.create_run(
        experiment_id,
        # Programs that take the experiment's newest run must not get this one.
        start_time=client.get_experiment(experiment_id).creation_time,
        tags={_KIND: "life"},
        run_name="life",
    )
    run = Run(store, experiment_id, stored.info.run_id)
    run.end()
    for start in range(0, len(points), _MOST_IN_A_CALL):
        client.log_batch(run.id, points[start : start + _MOST_IN_A_CALL])
    # Two files take turns, so that a kill while one is written leaves the other in force.
    file = "life-b.json" if stored.data.tags.get(_FILE) == "life-a.json" else "life-a.json"
    run.log_json(file, {"format": _FORMAT, **content})
    run.log(tags={_FILE: file})


def _runs(store: Store, name: str, kind: str) -> Iterator[StoredRun]:
    if (experiment := store.client.get_experiment_by_name(name)) is None:
        return iter(())
    wanted = f"tags.`{_KIND}` = '{kind}'"
    return pages(partial(store.client.search_runs, [experiment.experiment_id], wanted))


# --- A model's life so far: what each run found of the champion, and each decision.


@dataclass(frozen=True)
class ColumnShift:
    """A column that matters to the champion, as one run's diagnosis saw it.

    >>> ColumnShift("age", "moved", distance=0.4, importance=0.25).state
    'moved'
    """

    name: str
    state: str
    distance: float
    importance: float


@dataclass(frozen=True)
class Check:
    """What one run found of the version that was ``champion`` when it began. None is unknown.

    >>> Check("2026-03-01T02:00:00+00:00", "run", "failed", error="No table.").score is None
    True
    """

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


@dataclass(frozen=True)
class Life:
    """Checks and decisions, oldest first. A decision is an entry of `fewshift status`'s history.

    >>> Life("churn", None, False, (), (), ()).headline
    'There is no champion'
    """

    name: str
    champion: int | None
    pinned: bool
    alerts: tuple[str, ...]
    checks: tuple[Check, ...]
    decisions: tuple[dict[str, Any], ...]
    waiting: int | None = None
    served: dict[str, Any] | None = None

    @property
    def headline(self) -> str:
        if self.champion is None:
            return "There is no champion"
        since = None
        for decision in self.decisions:
            since = (since or decision["time"]) if decision["champion"] == self.champion else None
        if since is None:
            return f"Version {self.champion} is the champion"
        return f"Version {self.champion} has been the champion since {since[:10]}"


# --- Recording what each run finds of the champion, and reading it back as the model's life.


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
_FORMAT_LIFE = 1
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
            "format": _FORMAT_LIFE,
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
    record = record if record.get("format") == _FORMAT_LIFE else {}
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
