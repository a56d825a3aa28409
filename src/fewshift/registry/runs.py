"""Writing MLflow runs, finding what earlier runs left for later ones, and linking to them.

Runs are addressed by id, because MLflow's active run belongs to one thread. Their files are reached
by location: MLflow's client remembers where a run id's files lay, even in another copy of the store.
"""

import io
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import mlflow.artifacts
import numpy as np
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag, ViewType
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from numpy.typing import NDArray

from fewshift.errors import FewshiftError
from fewshift.findings import Finding, without_nan
from fewshift.formats import FORMATS, is_readable, upgrade
from fewshift.gate.version import Memory, Version
from fewshift.redaction import without_secrets
from fewshift.registry.state import ModelState
from fewshift.registry.store import (
    MODEL_TRAINING,
    Store,
    pages,
    require_own_files,
    scoring_experiment,
)
from fewshift.tables.table import Table

PARENT, KIND = "mlflow.parentRunId", "fewshift.kind"
SUMMARY = "summary.json"
# A record is a file of a run, and a tag by which the newest run that has it is found.
SERVED, SET_ASIDE = "served.json", "set_aside.json"
ARRIVALS = "fewshift.arrivals_for"
_ARRIVALS_FILE = f"arrivals-{FORMATS['arrivals']}.npz"
# What every database behind MLflow holds in a tag or a parameter.
_LONGEST_TEXT = 5000
# These keep a dataset's schema within MLflow's limit.
_MOST_COLUMNS, _LONGEST_NAME = 1000, 200
# Two such names fit in the 250 characters of a metric's key.
_LONGEST_KEY = 100
_COLUMN_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double", "M": "datetime"}
# Where `fewshift ui` serves a workspace's own store.
_LOCAL_UI = "http://127.0.0.1:5000"


@dataclass(frozen=True)
class Run:
    """An MLflow run to write to."""

    store: Store
    experiment_id: str
    id: str

    @classmethod
    def of(cls, store: Store, run_id: str) -> Self:
        """Return an earlier run, whose files must be this store's own."""
        info = store.client.get_run(run_id).info
        require_own_files(store, info.experiment_id, [info.artifact_uri])
        return cls(store, info.experiment_id, run_id)

    @property
    def link(self) -> str:
        page = f"experiments/{self.experiment_id}/runs/{self.id}"
        return f"{_ui_address(self.store)}/#/{page}?{MODEL_TRAINING}"

    def log(
        self,
        params: Mapping[str, object] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Log in one call. Parameters and tags that are not text become JSON, and lose any secret."""
        now = milliseconds_now()
        self.store.client.log_batch(
            self.id,
            [Metric(key, float(value), now, 0) for key, value in (metrics or {}).items()],
            [Param(key, _text(value)) for key, value in (params or {}).items()],
            [RunTag(key, _text(value)) for key, value in (tags or {}).items()],
        )

    def log_bytes(self, name: str, content: bytes) -> None:
        """Write a file of the run. Its name may start with a folder."""
        folder, _, file = name.rpartition("/")
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, file)).write_bytes(content)
            self._files.log_artifact(str(path), folder or None)

    def log_text(self, name: str, text: str) -> None:
        self.log_bytes(name, text.encode())

    def log_json(self, name: str, content: object) -> None:
        """Write strict JSON. MLflow's ``log_dict`` would write NaN, which other readers refuse."""
        text = json.dumps(without_nan(content), indent=2, ensure_ascii=False, default=str)
        self.log_text(name, text)

    def log_file(self, path: Path, name: str) -> None:
        self.log_text(name, path.read_text(encoding="utf-8-sig"))

    def log_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        np.savez_compressed(packed := io.BytesIO(), **arrays)
        self.log_bytes(name, packed.getvalue())

    def log_lineage(self, role: str, table: Table) -> None:
        """Record where a table came from, under a digest of its whole content."""
        profile = json.dumps({"num_rows": len(table.frame), "num_columns": table.frame.shape[1]})
        source = json.dumps({"uri": table.origin[:_LONGEST_TEXT]})
        dataset = Dataset(role, table.digest, "local", source, _dataset_schema(table), profile)
        context = InputTag("mlflow.data.context", role)
        self.store.client.log_inputs(self.id, [DatasetInput(dataset, [context])])
        self.log(tags={f"{role}.origin": table.origin, f"{role}.digest": table.digest})

    def child(self, name: str) -> "Run":
        """Start the run of one recipe."""
        tags = {PARENT: self.id, KIND: "recipe"}
        run = self.store.client.create_run(self.experiment_id, run_name=name, tags=tags)
        return Run(self.store, self.experiment_id, run.info.run_id)

    def end(self, status: str = "FINISHED") -> None:
        self.store.client.set_terminated(self.id, status)

    @cached_property
    def _files(self) -> ArtifactRepository:
        return files_at(self.store, self.store.client.get_run(self.id).info.artifact_uri)


@contextmanager
def parent_run(store: Store, name: str, run_name: str, *, kind: str = "flow") -> Iterator[Run]:
    """Open a flow's run, which is marked failed or killed with the cause if the block raises."""
    experiment_id = store.experiment_id(name)
    location = store.client.get_experiment(experiment_id).artifact_location
    require_own_files(store, experiment_id, [location])
    created = store.client.create_run(experiment_id, run_name=run_name, tags={KIND: kind})
    run = Run(store, experiment_id, created.info.run_id)
    try:
        yield run
    except BaseException as error:
        # If the store itself is the fault, the next run closes this one.
        with suppress(Exception):
            run.end("FAILED" if isinstance(error, Exception) else "KILLED")
            cause = str(error) if isinstance(error, FewshiftError) else repr(error)
            run.log(tags={"outcome": "failed", "error": cause})
        raise
    run.end()


def close_abandoned(store: Store, name: str) -> list[dict[str, str]]:
    """End the job's runs that a dead process left open, and return the parent runs' tags.

    The caller holds the job's run lock, so no open run can still have an owner.
    """
    running = "attributes.status = 'RUNNING'"
    parents = []
    for run in store.client.search_runs([store.experiment_id(name)], running):
        if KIND not in run.data.tags:
            continue
        store.client.set_tag(run.info.run_id, "error", "Its process ended without closing it.")
        store.client.set_terminated(run.info.run_id, "KILLED")
        if PARENT not in run.data.tags:
            parents.append(run.data.tags)
    return parents


def last_run(store: Store, name: str, having: str | None = None) -> StoredRun | None:
    """Find the job's newest flow run that has ended, or the newest with the tag ``having``."""
    if (experiment := store.find_experiment(name)) is None:
        return None
    wanted = f"tags.`{having}` LIKE '%'" if having else "attributes.status != 'RUNNING'"
    runs = store.client.search_runs(
        [experiment.experiment_id],
        f"tags.`{KIND}` = 'flow' AND {wanted}",
        max_results=1,
        order_by=["attributes.start_time DESC"],
    )
    return runs[0] if runs else None


def runs_of_kind(
    store: Store, name: str, kind: str, view: int = ViewType.ACTIVE_ONLY
) -> list[StoredRun]:
    """List an experiment's runs of one kind: flow, recipe, decide, backtest or life."""
    if (experiment := store.find_experiment(name)) is None:
        return []
    wanted = f"tags.`{KIND}` = '{kind}'"
    return list(pages(partial(store.client.search_runs, [experiment.experiment_id], wanted, view)))


def file_names(store: Store, run_id: str) -> set[str]:
    files = mlflow.artifacts.list_artifacts(run_id=run_id, tracking_uri=store.uri)
    return {file.path for file in files}


def read_bytes(store: Store, run_id: str, name: str) -> bytes:
    """Return a file of a run. One that is absent raises OSError or MlflowException."""
    with store.fetched(f"{store.client.get_run(run_id).info.artifact_uri}/{name}") as path:
        return path.read_bytes()


def read_json(store: Store, run_id: str, name: str) -> Any:
    return json.loads(read_bytes(store, run_id, name))


def read_arrays(store: Store, run_id: str, name: str) -> dict[str, NDArray]:
    with np.load(io.BytesIO(read_bytes(store, run_id, name))) as arrays:
        return dict(arrays)


def read_summary(store: Store, run_id: str) -> dict[str, Any] | None:
    """Return a run's summary, or None if it failed before it had one or its files are gone."""
    try:
        return upgrade("summary", read_json(store, run_id, SUMMARY))
    except (MlflowException, OSError):
        return None


def last_findings(store: Store, name: str) -> tuple[Finding, ...]:
    """Return what the job's last retraining run that came to a verdict told its user."""
    return findings_of(store, last_run(store, name, having="reason"))


def findings_of(store: Store, run: StoredRun | None) -> tuple[Finding, ...]:
    """Return the findings in a run's summary, without secrets."""
    summary = run and read_summary(store, run.info.run_id)
    findings = map(Finding.from_dict, summary["findings"] if summary else ())
    return tuple(replace(found, text=without_secrets(found.text)) for found in findings)


def log_record(run: Run, record: str, content: Mapping[str, Any]) -> None:
    run.log_json(record, {"format": FORMATS["record"], **content})
    run.log(tags={record: FORMATS["record"]})


def last_record(store: Store, name: str, record: str) -> dict[str, Any] | None:
    """Return the newest ``record`` that either of the job's flows logged, if it can be read."""
    runs = (last_run(store, experiment, record) for experiment in (name, scoring_experiment(name)))
    newest = max(filter(None, runs), key=lambda run: run.info.start_time, default=None)
    if newest is None or not is_readable("record", newest.data.tags[record]):
        return None
    return upgrade("record", read_json(store, newest.info.run_id, record))


def log_arrivals(run: Run, number: int, memory: Memory) -> None:
    """Store when rows arrived, for a run that makes no version to remember it.

    The keys are fingerprints by the columns of the version ``number``.
    """
    run.log_arrays(_ARRIVALS_FILE, {"keys": memory.keys, "arrived": memory.arrived})
    run.log(tags={ARRIVALS: number})


def with_later_arrivals(store: Store, name: str, number: int, version: Version) -> Version:
    """Add to a version's memory the arrivals that later runs have stored for it."""
    run = last_run(store, name, having=ARRIVALS)
    if run is None or run.data.tags[ARRIVALS] != str(number):
        return version
    arrays = read_arrays(store, run.info.run_id, _ARRIVALS_FILE)
    memory = replace(version.memory, keys=arrays["keys"], arrived=arrays["arrived"])
    return replace(version, memory=memory)


def comparison_link(store: Store, state: ModelState, versions: Iterable[int]) -> str:
    """Link to a comparison of the runs that made some versions, and of no others."""
    runs = []
    for version in versions:
        state.require(version)
        runs.append(state.versions[version].run_id)
    experiment = store.client.get_experiment_by_name(state.name)
    ids = {"runs": runs, "experiments": [experiment.experiment_id] if experiment else []}
    query = urlencode({key: json.dumps(ids[key], separators=(",", ":")) for key in ids}, safe=",")
    return f"{_ui_address(store)}/#/compare-runs?{query}&{MODEL_TRAINING}"


def metric_key(name: str) -> str:
    """Spell a name in the few signs that MLflow allows. Two names may come out alike."""
    return re.sub(r"[^\w -]", "_", name)[:_LONGEST_KEY]


def files_at(store: Store, location: str) -> ArtifactRepository:
    """Open an artifact location. MLflow's documented calls can neither write to one nor delete it."""
    return get_artifact_repository(location, tracking_uri=store.uri)


def milliseconds_now() -> int:
    return int(time.time() * 1000)


def time_text(milliseconds: int) -> str:
    """Spell one of MLflow's times in ISO 8601, in UTC and to the second."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")


def _ui_address(store: Store) -> str:
    """Return the address at which people open this store."""
    server = store.shown_uri if store.uri.startswith("http") else None
    return (os.environ.get("FEWSHIFT_MLFLOW_UI_URL") or server or _LOCAL_UI).rstrip("/")


def _dataset_schema(table: Table) -> str:
    """Describe a table's first columns in the form that MLflow shows as a dataset's schema."""
    columns = [
        {
            "name": str(name)[:_LONGEST_NAME],
            "type": _COLUMN_TYPES.get(dtype.kind, "string"),
            "required": False,
        }
        for name, dtype in table.frame.dtypes.iloc[:_MOST_COLUMNS].items()
    ]
    return json.dumps({"mlflow_colspec": columns}, ensure_ascii=False)


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return without_secrets(text)[:_LONGEST_TEXT]
