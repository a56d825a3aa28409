"""Checking a watched folder file by file, so that one bad file stops one run and not the job."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fewshift.columns import Roles, parse_times
from fewshift.contracts import load_contract
from fewshift.contracts.many import breaches
from fewshift.errors import ContractError, FewshiftError, InputError
from fewshift.intake._tables import Delivered
from fewshift.jobs.job import Job
from fewshift.readers import Table


@dataclass
class Screening:
    """Verdicts by the digest of a file's bytes: ``earlier`` from the last run, ``now`` from this.

    A verdict holds the ``rules`` it was reached under and, for a refusal, the ``problem``. A file is
    checked again when the rules change, but the same bytes stop a run only once.

    >>> screening = Screening({"7.csv:1f": {"problem": "7.csv is empty."}})
    >>> screening.usable([Delivered("7.csv", InputError("7.csv is empty."), "7.csv:1f")], Roles())
    []
    >>> screening.notes
    ['7.csv is skipped until it changes. 7.csv is empty.']
    """

    earlier: dict[str, dict[str, Any]] = field(default_factory=dict)
    now: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _digests: dict[str, str] = field(default_factory=dict)
    _refusals: list[FewshiftError] = field(default_factory=list)
    _reported: bool = False

    def usable(self, parts: Sequence[Delivered], needs: Roles) -> list[Table]:
        """Return the tables, but for files that are unreadable or lack a column in ``needs``."""
        tables = []
        for part in parts:
            try:
                if isinstance(table := part.content, InputError):
                    raise table
                if part.digest and (time := needs.resolve(table.frame, table.origin).time):
                    parse_times(table.frame[time], table.locate)
                tables.append(table)
            except InputError as error:
                self._refuse(part.origin, str(part.digest), None, error)
            if part.digest:
                self._digests[part.origin] = part.digest
        return tables

    def keeping(
        self, contract: Path, job: Job, tables: list[Table], role: Literal["target", "labels"]
    ) -> list[Table]:
        """Return the files that keep the contract. Any other table is checked later, as a whole."""
        rules = hashlib.sha256(contract.read_bytes() + job.settings_digest().encode()).hexdigest()
        files = [table for table in tables if table.origin in self._digests]
        known = {file.origin: self.earlier.get(self._digests[file.origin], {}) for file in files}
        problems = {at: was["problem"] for at, was in known.items() if was.get("rules") == rules}
        new = [file for file in files if file.origin not in problems]
        problems |= {
            found.origin: found.text for found in breaches(load_contract(contract), new, role)
        }
        for origin in known:
            if problem := problems.get(origin):
                self._refuse(origin, self._digests[origin], rules, ContractError(problem))
            else:
                self.now[self._digests[origin]] = {"file": origin, "rules": rules, "problem": None}
        return [table for table in tables if not problems.get(table.origin)]

    def without_culprit(self, tables: list[Table], error: InputError) -> list[Table]:
        """Refuse the file in one of whose lines an error lies. Any other error is raised again."""
        files = [table.origin for table in tables if table.origin in self._digests]
        culprit = max((f for f in files if f" of {f}" in str(error)), key=len, default=None)
        if culprit is None:
            raise error
        self._refuse(culprit, self._digests[culprit], None, error)
        return [table for table in tables if table.origin != culprit]

    def verdicts(self) -> dict[str, dict[str, Any]]:
        """Return what the next run should know. A refusal counts once ``report`` has told of it."""
        return self.earlier | self.now if self._reported else {}

    def report(self) -> None:
        """Raise for the files that are refused for the first time."""
        self._reported = True
        if self._refusals:
            gravest = max(self._refusals, key=lambda error: error.exit_status)
            after = "Later runs skip a refused file until it changes."
            raise type(gravest)("\n".join([*map(str, self._refusals), after]))

    def _refuse(self, file: str, digest: str, rules: str | None, error: FewshiftError) -> None:
        self.now[digest] = {"file": file, "rules": rules, "problem": str(error)}
        if self.earlier.get(digest, {}).get("problem"):
            cause = str(error).partition("\n")[0]
            self.notes.append(f"{file} is skipped until it changes. {cause}")
        else:
            self._refusals.append(error)
