"""The folder that holds a team's runs, contracts, reports and Prefect state."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from fewshift.errors import InputError

# --- The names of jobs, and references to their versions.


def checked_name(name: str) -> str:
    """Return the name if it can be a file's, an MLflow experiment's and part of a model's URI."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"The name {name!r} may have only letters, digits, '_', '.' and '-'.")
    return name


def model_reference(text: str) -> tuple[str, str | int | None]:
    """Split NAME, NAME@alias or NAME/version into the name and what was asked of it.

    >>> model_reference("churn@champion"), model_reference("churn/3"), model_reference("churn")
    (('churn', 'champion'), ('churn', 3), ('churn', None))
    """
    if match := re.fullmatch(r"(.*)(?:@([\w-]+)|/(\d+))", text):
        return checked_name(match[1]), match[2] or int(match[3])
    return checked_name(text), None


# --- Where a job came from: its file, and the git commit of its folder.


_GIT_SECONDS = 10


class JobOrigin(BaseModel, frozen=True):
    """A job's file and commit when it was read. ``modified`` if the file is not as committed.

    >>> JobOrigin(file="/jobs/churn.yaml").commit is None
    True
    """

    file: str | None = None
    commit: str | None = None
    modified: bool = False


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


# --- The folder that holds a team's runs, contracts, reports and Prefect state.


@dataclass(frozen=True)
class Workspace:
    """Where each kind of file lies.

    >>> Workspace(Path("/team")).contract("churn").as_posix()
    '/team/data_contracts/churn.json'
    """

    root: Path

    @classmethod
    def at(cls, folder: str | os.PathLike | None) -> "Workspace":
        """Return the workspace in this folder, or in FEWSHIFT_WORKSPACE, or in the current one."""
        named = folder or os.environ.get("FEWSHIFT_WORKSPACE") or "."
        return cls(Path(named).expanduser().resolve())

    @property
    def state(self) -> Path:
        return self.root / ".fewshift"

    def contract(self, name: str) -> Path:
        return self.root / "data_contracts" / f"{name}.json"

    def report(self, name: str, title: str) -> Path:
        return self.root / "reports" / name / f"{title}.html"
