"""Reading a job from its YAML file and from flags, and writing one."""

import difflib
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fewshift.errors import InputError
from fewshift.events.drafting import drafted_entry
from fewshift.formats import FORMATS, upgrade
from fewshift.gate.policy import Policy
from fewshift.jobs.job import (
    INTERNAL_KEYS,
    LOCATION_KEYS,
    EventTable,
    Job,
    JobOrigin,
    Schedule,
    Scoring,
    SqlTable,
)
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.tables.read import Location
from fewshift.tables.storage import is_url

_GIT_SECONDS = 10
# The least that a job must have, around a key that is read by itself.
_OUTLINE: dict[str, Any] = {"name": "x", "label": "x", "source": "x"}
_SECTIONS = {
    "": Job,
    "read": ReadOptions,
    "events.*": EventTable,
    "promotion": Policy,
    "schedule": Schedule,
    "score": Scoring,
    "score.output": SqlTable,
    "score.schedule": Schedule,
}
_NEXT_KEYS = {
    "target": "this_week.csv      # recent production rows, labelled or not",
    "labels": "labelled/          # labels that arrive later, as for `fewshift suggest`",
    "decision": "{recall: 0.8}    # or a threshold, a precision, a flag_rate, or costs",
    "schedule": '{cron: "0 2 * * *", timezone: UTC}',
    "score": "{output: predictions/}  # where `fewshift score` adds its answers",
}


def load_job(path: Path | None, flags: Mapping[str, Any]) -> Job:
    """Load the job in a file, in flags, or in both; a flag overrides its key.

    A relative path is taken from the job file's folder, or for a flag from the current one.
    """
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    given["events"] = event_entries(given.get("events", {}))
    written: dict[str, Any] = {}
    if path is not None:  # which may be old, while flags never are
        written = upgrade("job", _anchored(_read_yaml(path), path.resolve().parent), name=str(path))
    written |= {"format": FORMATS["job"], "origin": origin_of(path)}
    if "recipes" in given:
        written.pop("recipes_as_written", None)
    if isinstance(written.get("read", {}), dict):
        given["read"] = written.get("read", {}) | given.get("read", {})
    given = _anchored(given, Path.cwd())
    if not (events := given.pop("events", None)):
        return _validated(written | given, path)
    job = _validated(written | given, path)
    entries = {name: entry.model_dump() for name, entry in job.events.items()}
    for name, entry in events.items():
        entries[name] = _drafted(job, name, entries.get(name, {}) | entry)
    return _validated(written | given | {"events": entries}, path)


def event_entries(events: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the flag ``events`` as entries of the job's key. A flag may name only the table."""

    def entry(given: Any) -> dict[str, Any]:
        whole = dict(given) if isinstance(given, Mapping) and "table" in given else {"table": given}
        if isinstance(table := whole["table"], Mapping):
            return whole | {"table": _validated(_OUTLINE | {"source": table}).source}
        return whole | {"table": os.fspath(table) if isinstance(table, Path) else table}

    return {name: entry(given) for name, given in events.items()}


def event_places(events: Mapping[str, Any]) -> dict[str, Location]:
    """Return the flag ``events`` of a command that uses a version, which can only move its tables."""
    entries = event_entries(events)
    if fixed := [key for entry in entries.values() for key in entry if key != "table"]:
        raise InputError(f"A version keeps the {fixed[0]} of its events. Give --events NAME=TABLE.")
    return {name: entry["table"] for name, entry in entries.items()}


def _drafted(job: Job, name: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    rows = job.source or job.watch
    assert rows is not None
    return drafted_entry(name, entry, rows, job.roles, job.read)


def read_options(base: ReadOptions, flags: Mapping[str, Any]) -> ReadOptions:
    """Return the options that a model or a contract came with, overridden by ``--read``."""
    return _validated({**_OUTLINE, "read": {**vars(base), **flags}}).read


def job_text(job: Job, folder: Path) -> str:
    """Write out a job file to be kept in ``folder``, with the usual next steps as comments."""
    job = job.with_locations(
        lambda path: os.path.relpath(path, folder) if Path(path).is_relative_to(folder) else path
    )
    changed = job.model_dump(mode="json", exclude=INTERNAL_KEYS, exclude_defaults=True)
    settings = {"format": job.format, **changed, "metric": job.metric}
    hints = [f"# {key}: {example}\n" for key, example in _NEXT_KEYS.items() if key not in settings]
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True) + "\n" + "".join(hints)


def scoring_output(job: Job) -> str | SqlTable:
    """Return where the job's answers go."""
    if job.score is None:
        raise InputError(
            f"The job {job.name} does not say where its answers go. Add `score: {{output: "
            "predictions/}`, or `score: {output: {url_env: NAME, table: predictions}}`."
        )
    return job.score.output


def scoring_input(job: Job) -> Location:
    """Return where the rows are that the job scores."""
    if (location := (job.score and job.score.input) or job.watch or job.target) is None:
        raise InputError(
            f"The job {job.name} names no rows to score. Give it score.input, watch or target."
        )
    return location


def origin_of(path: Path | None) -> JobOrigin:
    """Look up the commit of a job file's folder, or without a file that of the current one."""
    file = path and path.resolve()
    folder = file.parent if file else Path.cwd()
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    changes = (
        commit and file and _git(folder, "status", "--porcelain", "--ignored", "--", file.name)
    )
    return JobOrigin(file=str(file) if file else None, commit=commit, modified=bool(changes))


def _git(folder: Path, *arguments: str) -> str | None:
    """Return git's answer, or None where there is no git, no repository or no commit."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, check=True, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()


def _validated(settings: Mapping[str, Any], path: Path | None = None) -> Job:
    try:
        return Job.model_validate(settings)
    except ValidationError as error:
        where = f"{path}: " if path else ""
        raise InputError(where + " ".join(map(_explain, error.errors()))) from None


class _TextLoader(yaml.SafeLoader):
    """Loads scalars as text, so that a class ``no`` or a column ``007`` stays what was written."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:  # noqa: FBT001, FBT002
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                problem = f"the key {key.value!r} stands twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _TextLoader)
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not YAML text. Save the job file as UTF-8.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a job file, which has lines such as `name: churn`.")
    return content


def _anchored(
    settings: Mapping[str, Any], folder: Path, keys: Sequence[str] = LOCATION_KEYS
) -> dict[str, Any]:
    """Make the relative paths among the settings absolute."""
    anchored = dict(settings)
    for key in keys:
        if isinstance(value := settings.get(key), str) and not _is_remote(key, value):
            anchored[key] = os.path.normpath(folder / Path(value).expanduser())
    if isinstance(scoring := settings.get("score"), Mapping):
        anchored["score"] = _anchored(scoring, folder, ("input", "output"))
    if isinstance(events := settings.get("events"), Mapping):
        anchored["events"] = {
            name: _anchored(entry, folder, ("table",)) if isinstance(entry, Mapping) else entry
            for name, entry in events.items()
        }
    # An encoder that is no folder is a name on Hugging Face.
    if isinstance(encoder := settings.get("text_model"), str):
        local = folder / Path(encoder).expanduser()
        anchored["text_model"] = os.path.normpath(local) if local.is_dir() else encoder
    # MLflow's own schemes, such as models:/ and runs:/, have one slash.
    if isinstance(uri := settings.get("incumbent"), str) and not re.match(r"[\w+.-]{2,}:/", uri):
        anchored["incumbent"] = os.path.normpath(folder / Path(uri).expanduser())
    return anchored


def _is_remote(key: str, location: str) -> bool:
    try:
        return is_url(location)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _explain(error: Any) -> str:
    """Turn one of pydantic's errors into a sentence that names the key."""
    place = [str(part) for part in error["loc"] if part not in ("path", "sql", "[key]")]
    key = ".".join(place)
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        section = re.sub(r"^events\.[^.]*", "events.*", ".".join(place[:-1]))
        known = _keys_of(_SECTIONS.get(section, SqlQuery))
        close = difflib.get_close_matches(place[-1], known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
        return f"Unknown job key {key!r}. {hint}"
    if error["type"] == "missing":
        flag = f"give --{key}, or " if len(place) == 1 else ""
        return f"No {key}: {flag}write the key {key} in the job file."
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    shown = isinstance(error["input"], str) and key not in ("name", "webhook", "incumbent")
    shown = shown and not key.endswith("url_env")  # a URL in its place may hold a password
    value = f" is {error['input']!r}" if shown else ""
    return f"{key}{value}: {message}." if key else f"{message[0].upper()}{message[1:]}."


def _keys_of(section: Any) -> list[str]:
    names = [f.name for f in fields(section)] if is_dataclass(section) else section.model_fields
    return [name for name in names if name not in INTERNAL_KEYS]
