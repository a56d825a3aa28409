"""The folder that holds a team's runs, contracts and reports, and the names of what is in it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from fewshift.errors import InputError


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
