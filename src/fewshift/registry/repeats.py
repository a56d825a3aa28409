"""Sparing a run that would find exactly what the last one found."""

import hashlib
import tempfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Run as StoredRun

import fewshift
from fewshift.jobs.delivery import Delivery
from fewshift.jobs.job import Job
from fewshift.registry.inputs import SUMMARY
from fewshift.registry.runs import Run, last_run, read_json
from fewshift.registry.state import ModelState
from fewshift.tables.table import Table

_GIVEN = "fewshift.given"


def same_as_last(
    run: Run, job: Job, contract: Path, delivery: Delivery, state: ModelState
) -> StoredRun | None:
    """Record all that this run was given. Return the last run, if it got the same and did nothing."""
    given = (
        fewshift.__version__,
        job.model_dump_json(exclude={"origin"}),
        contract.is_file() and contract.read_bytes(),
        _outline(delivery),
        (state.records, sorted(state.aliases.items()), list(state.versions)),
    )
    digest = hashlib.sha256(repr(given).encode()).hexdigest()[:32]
    run.log(tags={_GIVEN: digest})
    last = last_run(run.store, job.name)
    # An incumbent can change behind its URI.
    if last is None or last.info.status != "FINISHED" or job.incumbent is not None:
        return None
    tags = last.data.tags
    if (tags.get(_GIVEN), tags.get("outcome")) != (digest, "unchanged"):
        return None
    files = {file.path for file in run.store.client.list_artifacts(last.info.run_id)}
    usable = (
        SUMMARY in files
        and Path(read_json(run.store, last.info.run_id, SUMMARY)["report"]).exists()
    )
    return last if usable else None


def repeat(run: Run, last: StoredRun) -> dict[str, Any]:
    """Give this run the last one's findings, and return its summary."""
    client, source = run.store.client, last.info.run_id
    with tempfile.TemporaryDirectory() as folder:
        client.download_artifacts(source, "", folder)
        for file in client.list_artifacts(run.id):  # what it has found for itself
            Path(folder, file.path).unlink(missing_ok=True)
        client.log_artifacts(run.id, folder)
    if inputs := client.get_run(source).inputs:
        client.log_inputs(run.id, inputs.dataset_inputs)
    own = client.get_run(run.id).data
    tags = last.data.tags | own.tags | {"mlflow.runName": last.info.run_name}
    run.log(metrics=last.data.metrics | own.metrics, tags=tags)
    summary = read_json(run.store, source, SUMMARY)
    summary |= {"run_id": run.id, "repeated_notes": summary["notes"]}
    run.log_json(SUMMARY, summary)
    return summary


def _outline(value: object) -> object:
    """Describe what was read, with each table's digest in the place of its rows."""
    if isinstance(value, Table):
        return value.origin, value.digest, value.notes
    if is_dataclass(value):
        return [_outline(getattr(value, field.name)) for field in fields(value)]
    return list(map(_outline, value)) if isinstance(value, tuple) else repr(value)
