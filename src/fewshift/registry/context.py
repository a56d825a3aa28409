"""A job's run: what it was given, the record of that, and whether any of it is new.

That is asked twice. As soon as the tables are read, `same_as_last` spares all further work. Once the
champion has been checked on them, `why_not_retrain` spares the training.
"""

import hashlib
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import Run as StoredRun

import fewshift
from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.gate.health import changed_features
from fewshift.jobs.encoding import ranges_of
from fewshift.jobs.history import events_contract
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import INTERNAL_KEYS, Job
from fewshift.jobs.workspace import Workspace
from fewshift.redaction import without_secrets
from fewshift.registry.inputs import RunInputs
from fewshift.registry.ownership import own_from
from fewshift.registry.runs import (
    SUMMARY,
    Run,
    file_names,
    last_run,
    read_json,
    read_summary,
)
from fewshift.registry.state import ModelState
from fewshift.registry.store import Store

_GIVEN = "fewshift.given"
_MAIN_LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "numba", "pot", "mlflow")
# The sections of a job whose keys are parameters of their own.
_SECTIONS = ("promotion", "read", "schedule", "score")


@dataclass(frozen=True)
class Context:
    """What every stage of a run may use. ``confirm_lock`` raises if another run has taken over."""

    job: Job
    workspace: Workspace
    contract: Path
    run: Run
    confirm_lock: Callable[[], None]

    @property
    def store(self) -> Store:
        return self.run.store


def log_settings(run: Run, job: Job) -> None:
    """Log what a job sets as the run's parameters."""
    settings: dict[str, object] = {}
    for key, value in job.shown().items():
        if key in _SECTIONS and value:
            settings |= {f"{key}.{inner}": item for inner, item in value.items()}
        elif key not in INTERNAL_KEYS:
            settings[key] = value
    given = {key: value for key, value in settings.items() if value not in (None, [], {})}
    run.log(params={**given, "fewshift_version": fewshift.__version__})


def log_provenance(run: Run, job: Job) -> None:
    """Record which store has the run, the job as run, the libraries, and where the job came from."""
    own_from(run.store, job.name, run.store.client.get_run(run.id).info.start_time)
    _log_job(run, job)
    pins, unpublished = _installed()
    python = f"{platform.python_implementation()} {platform.python_version()}"
    header = [f"fewshift {fewshift.__version__}, {python}, {platform.platform()}"]
    header += [f"installed from a file or a URL: {name} {version}" for name, version in unpublished]
    lines = [*(f"# {line}" for line in header), *(f"{name}=={v}" for name, v in pins.items())]
    run.log_text("requirements.txt", "\n".join(lines) + "\n")
    main = (f"{name} {pins[name]}" for name in _MAIN_LIBRARIES if name in pins)
    tags: dict[str, object] = {"libraries": ", ".join([python, *main])}
    if job.origin and job.origin.file:
        tags["job.file"] = job.origin.file
    if job.origin and job.origin.commit:
        tags |= {"mlflow.source.git.commit": job.origin.commit, "job.modified": job.origin.modified}
    run.log(tags=tags)


def log_inherited(run: Run, job: Job, inputs: RunInputs) -> None:
    """Add to the recorded job what the fit takes from earlier versions, which a rebuild lacks."""
    positive, recent = inputs.settings.positive, inputs.dataset.recent
    inherited = {
        "positive": None if positive is None else str(positive),
        "recent_rows": None if recent is None else ranges_of(recent),
    }
    _log_job(run, job.model_copy(update=inherited))


def same_as_last(context: Context, ingested: Ingested, state: ModelState) -> StoredRun | None:
    """Record all that this run was given. Return the last run, if it got the same and did nothing."""
    job, store = context.job, context.store
    contracts = [
        context.contract,
        *(events_contract(context.contract, name) for name in job.events),
    ]
    given = (
        fewshift.__version__,
        job.model_dump_json(exclude={"origin"}),
        [path.is_file() and path.read_bytes() for path in contracts],
        ingested.digest(),
        (state.records, sorted(state.aliases.items()), list(state.versions)),
    )
    digest = hashlib.sha256(repr(given).encode()).hexdigest()[:32]
    context.run.log(tags={_GIVEN: digest})
    last = last_run(store, job.name)
    # An incumbent can change behind its URI.
    if last is None or last.info.status != "FINISHED" or job.incumbent is not None:
        return None
    if (last.data.tags.get(_GIVEN), last.data.tags.get("outcome")) != (digest, "unchanged"):
        return None
    summary = read_summary(store, last.info.run_id)
    return last if summary and Path(summary["report"]).exists() else None


def repeat_run(run: Run, last: StoredRun) -> dict[str, Any]:
    """Give this run whatever the last one logged and it has not, and return its summary."""
    store, source = run.store, last.info.run_id
    logged = file_names(store, run.id) | {SUMMARY}
    with store.fetched(last.info.artifact_uri) as folder:
        for path in filter(Path.is_file, folder.rglob("*")):
            if (name := path.relative_to(folder).as_posix()) not in logged:
                run.log_bytes(name, path.read_bytes())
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
            "labels": bool(inputs.gate_data.unused(inputs.previous).any()),
            "shift": bool(changed_features(inputs.gate_data, inputs.previous, diagnosis)),
        }
    except InputError:  # its columns have changed
        return None
    if any(found[cause] for cause in job.retrain_on):
        return None
    wanted = " or ".join({"labels": "new labels"}.get(cause, cause) for cause in job.retrain_on)
    return f"The job retrains only on {wanted}, and there is none since version {last}."


def _log_job(run: Run, job: Job) -> None:
    """Store a job file with the flags merged in and the defaults written out.

    It names the run's own copy of the contract. The webhook is left out: its address is often its
    password, and a rebuild should alert nobody.
    """
    left_out = {*INTERNAL_KEYS, "webhook", "webhook_format"}
    job = job.with_locations(without_secrets)
    settings = job.model_dump(mode="json", exclude=left_out, exclude_none=True)
    settings["contract"] = "contract.json"
    run.log_text("job.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


@cache
def _installed() -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Return the versions of the packages that an index has, and those of the others."""
    pins: dict[str, str] = {}
    unpublished = []
    for package in distributions():
        about = package.metadata
        if not (name := (about["Name"] or "").lower()) or name == "fewshift":
            continue
        if package.read_text("direct_url.json"):
            unpublished.append((name, about["Version"]))
        else:
            pins.setdefault(name, about["Version"])
    return dict(sorted(pins.items())), sorted(unpublished)
