"""What a run records of how its version came about: the job, the libraries, and each recipe."""

import math
import platform
from dataclasses import asdict
from functools import cache
from importlib.metadata import distributions

import yaml

import fewshift
from fewshift.jobs.encoding import ranges_of
from fewshift.jobs.job import INTERNAL_KEYS, Job
from fewshift.redaction import without_secrets
from fewshift.registry.figures import score_metrics
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import Run
from fewshift.training.outcome import Outcome

_MAIN_LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "numba", "pot", "mlflow")
# The sections of a job whose keys are parameters of their own.
_SECTIONS = ("promotion", "read", "schedule", "score")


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
    """Record the job as run, the installed libraries, and where the job came from."""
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


def log_outcome(run: Run, outcome: Outcome) -> None:
    """Log each recipe on a child run, and on the run itself what they were scored on."""
    shared = {"metric": outcome.metric.name, "scored_on": outcome.rests_on}
    for recipe in outcome.recipes:
        child, problem = run.child(recipe.name), recipe.error or recipe.skipped
        child.log(
            params={"recipe": recipe.name, **asdict(recipe.stages), **shared},
            metrics={
                **score_metrics(asdict(recipe.estimate) if recipe.estimate else {}, recipe.metrics),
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
