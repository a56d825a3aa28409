"""Whether a run has anything new, and repeating the last run's findings if it has not.

It is asked twice. As soon as the tables are read, `same_as_last` spares all further work. Once the
champion has been checked on them, `why_not_retrain` spares the training.
"""

import hashlib
from pathlib import Path
from typing import Any

from mlflow.entities import Run as StoredRun

import fewshift
from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.gate.health import changed_features
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import Job
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import (
    SUMMARY,
    Run,
    file_names,
    last_run,
    read_bytes,
    read_json,
    read_summary,
)
from fewshift.registry.state import ModelState

_GIVEN = "fewshift.given"


def same_as_last(
    run: Run, job: Job, contract: Path, ingested: Ingested, state: ModelState
) -> StoredRun | None:
    """Record all that this run was given. Return the last run, if it got the same and did nothing."""
    given = (
        fewshift.__version__,
        job.model_dump_json(exclude={"origin"}),
        contract.is_file() and contract.read_bytes(),
        ingested.digest(),
        (state.records, sorted(state.aliases.items()), list(state.versions)),
    )
    digest = hashlib.sha256(repr(given).encode()).hexdigest()[:32]
    run.log(tags={_GIVEN: digest})
    last = last_run(run.store, job.name)
    # An incumbent can change behind its URI.
    if last is None or last.info.status != "FINISHED" or job.incumbent is not None:
        return None
    if (last.data.tags.get(_GIVEN), last.data.tags.get("outcome")) != (digest, "unchanged"):
        return None
    summary = read_summary(run.store, last.info.run_id)
    return last if summary and Path(summary["report"]).exists() else None


def repeat(run: Run, last: StoredRun) -> dict[str, Any]:
    """Give this run whatever the last one logged and it has not, and return its summary."""
    store, source = run.store, last.info.run_id
    for name in file_names(store, source) - file_names(store, run.id) - {SUMMARY}:
        run.log_bytes(name, read_bytes(store, source, name))
    if inputs := store.client.get_run(source).inputs:
        store.client.log_inputs(run.id, inputs.dataset_inputs)
    own = store.client.get_run(run.id).data
    tags = last.data.tags | own.tags | {"mlflow.runName": last.info.run_name}
    run.log(metrics=last.data.metrics | own.metrics, tags=tags)
    summary = read_json(store, source, SUMMARY)  # this release wrote it, or the digest would differ
    summary |= {"run_id": run.id, "repeated_notes": summary["notes"]}
    run.log_json(SUMMARY, summary)
    return summary


def why_not_retrain(job: Job, inputs: RunInputs, diagnosis: ShiftDiagnosis | None) -> str | None:
    """Return the reason to make no version, if there is one."""
    last = inputs.state.last_judged
    if inputs.same_inputs:
        return (
            f"The data, contract and settings are those of version {last}. --force trains anyway."
        )
    if "change" in job.retrain_on or inputs.previous is None or not inputs.same_settings:
        return None
    try:
        found = {
            "labels": any(mask.any() for mask in inputs.gate_data.unused(inputs.previous)),
            "shift": bool(changed_features(inputs.gate_data, inputs.previous, diagnosis)),
        }
    except InputError:  # its columns have changed
        return None
    if any(found[cause] for cause in job.retrain_on):
        return None
    wanted = " or ".join({"labels": "new labels"}.get(cause, cause) for cause in job.retrain_on)
    return f"The job retrains only on {wanted}, and there is none since version {last}."
