"""When rows arrived, for runs that meet a new target but make no version to remember it."""

import json
import math
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.entities import Run as StoredRun

from fewshift.errors import FewshiftError
from fewshift.gate.memory import Contender, Memory
from fewshift.redaction import without_secrets
from fewshift.registry.store import Store, needing, require_own_files
from fewshift.tables.table import Table

# --- MLflow runs, addressed by id, because MLflow's active run belongs to one thread.


PARENT = "mlflow.parentRunId"
KIND = "fewshift.kind"
_LONGEST_TEXT = 5000
_MOST_COLUMNS = 1000
_COLUMN_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double", "M": "datetime"}


@dataclass(frozen=True)
class Run:
    """One MLflow run that is being written."""

    store: Store
    experiment_id: str
    id: str

    def log(
        self,
        params: Mapping[str, object] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        now = int(time.time() * 1000)
        self.store.client.log_batch(
            self.id,
            [Metric(key, float(value), now, 0) for key, value in (metrics or {}).items()],
            [Param(key, _text(value)) for key, value in (params or {}).items()],
            [RunTag(key, _text(value)) for key, value in (tags or {}).items()],
        )

    def log_json(self, name: str, content: object) -> None:
        text = json.dumps(without_nan(content), indent=2, ensure_ascii=False, default=str)
        self.log_text(name, text)

    def log_text(self, name: str, text: str) -> None:
        self.store.client.log_text(self.id, text, name)

    def log_file(self, path: Path, name: str) -> None:
        self.log_text(name, path.read_text(encoding="utf-8-sig"))

    def log_lineage(self, role: str, table: Table) -> None:
        """Record where a table came from, under a digest of its whole content."""
        profile = json.dumps({"num_rows": len(table.frame), "num_columns": table.frame.shape[1]})
        source = json.dumps({"uri": table.origin[:_LONGEST_TEXT]})
        dataset = Dataset(role, table.digest, "local", source, _columns(table), profile)
        context = InputTag("mlflow.data.context", role)
        self.store.client.log_inputs(self.id, [DatasetInput(dataset, [context])])
        self.log(tags={f"{role}.origin": table.origin, f"{role}.digest": table.digest})

    def child(self, name: str) -> "Run":
        tags = {PARENT: self.id, KIND: "recipe"}
        run = self.store.client.create_run(self.experiment_id, run_name=name, tags=tags)
        return Run(self.store, self.experiment_id, run.info.run_id)

    def end(self, status: str = "FINISHED") -> None:
        self.store.client.set_terminated(self.id, status)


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
    with needing("READ", "experiment", name):
        experiment = store.client.get_experiment_by_name(name)
    if experiment is None:
        return None
    wanted = f"tags.`{having}` LIKE '%'" if having else "attributes.status != 'RUNNING'"
    runs = store.client.search_runs(
        [experiment.experiment_id],
        f"tags.`{KIND}` = 'flow' AND {wanted}",
        max_results=1,
        order_by=["attributes.start_time DESC"],
    )
    return runs[0] if runs else None


def read_json(store: Store, run_id: str, name: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = store.client.download_artifacts(run_id, name, folder)
        return json.loads(Path(path).read_text(encoding="utf-8"))


def without_nan(content: Any) -> Any:
    """Turn each figure that could not be computed into None, since JSON has no NaN."""
    if isinstance(content, Mapping):
        return {key: without_nan(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [without_nan(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _columns(table: Table) -> str:
    """Describe a table's first columns in the form that MLflow shows as a dataset's schema."""
    columns = [
        {
            "name": str(name)[:200],
            "type": _COLUMN_TYPES.get(dtype.kind, "string"),
            "required": False,
        }
        for name, dtype in table.frame.dtypes.iloc[:_MOST_COLUMNS].items()
    ]
    return json.dumps({"mlflow_colspec": columns}, ensure_ascii=False)


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return without_secrets(text)[:_LONGEST_TEXT]


# --- The records of scoring. Its runs are many, so they have an experiment of their own.


# Each is an artifact, and a tag by which its newest run is found.
SERVED, SET_ASIDE = "served.json", "set_aside.json"
_FORMAT = 1


def scoring_experiment(name: str) -> str:
    """Name a job's experiment for scoring runs. No job has a space in its name."""
    return f"{name} scoring"


def log_record(run: Run, record: str, content: dict[str, Any]) -> None:
    run.log_json(record, {"format": _FORMAT, **content})
    run.log(tags={record: _FORMAT})


def last_record(store: Store, name: str, record: str) -> dict[str, Any] | None:
    """Return the newest ``record`` that either of the job's flows logged, if its format is known."""
    runs = (last_run(store, experiment, record) for experiment in (name, scoring_experiment(name)))
    newest = max(filter(None, runs), key=lambda run: run.info.start_time, default=None)
    if newest is None or int(newest.data.tags[record]) > _FORMAT:
        return None
    return read_json(store, newest.info.run_id, record)


# --- When rows arrived, for runs that meet a new target but make no version to remember it.


_FILE = "arrivals-1.npz"  # the number is the format's
ARRIVALS = "fewshift.arrivals_for"


def log_arrivals(run: Run, version: int, memory: Memory) -> None:
    """Store when rows arrived. The keys are fingerprints by that version's columns."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/{_FILE}", keys=memory.keys, arrived=memory.arrived)
        run.store.client.log_artifacts(run.id, folder)
    run.log(tags={ARRIVALS: version})


def with_later_arrivals(store: Store, name: str, version: int, contender: Contender) -> Contender:
    """Add to a version's memory the arrivals that later runs have stored for it."""
    run = last_run(store, name, having=ARRIVALS)
    if run is None or run.data.tags[ARRIVALS] != str(version):
        return contender
    with (
        tempfile.TemporaryDirectory() as folder,
        np.load(store.client.download_artifacts(run.info.run_id, _FILE, folder)) as arrays,
    ):
        return replace(contender, memory=replace(contender.memory, **arrays))
