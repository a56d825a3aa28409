"""The outcome of a check, for the terminal and for the run's record."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from fewshift.wording import counted, listed

_SHOWN = {"Violation": 8, "Warning": 3}


@dataclass(frozen=True)
class Finding:
    """A rule that failed on a column. ``count`` is of rows, and ``examples`` name some of them.

    >>> print(Finding("Is adult", "critical", "age", "Column 'age' fails.", 1, ("line 7: '9'",)))
    Column 'age' fails.
        line 7: '9'
    """

    rule: str
    severity: str
    column: str | None
    message: str
    count: int | None = None
    examples: tuple[str, ...] = ()
    fix: str | None = None

    def __str__(self) -> str:
        lines = [self.message, *self.examples, *([self.fix] if self.fix else [])]
        return "\n    ".join(lines)


@dataclass(frozen=True)
class Validation:
    """What checking one table found. Only ``violations`` stop a run.

    >>> print(Validation("scans.json", "june.csv", "target", 200, (), ()))
    june.csv meets the contract scans.json (200 rows).
    """

    contract: str
    origin: str
    role: str
    rows: int
    violations: tuple[Finding, ...]
    warnings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return not self.violations

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self))) | {"passed": self.passed}

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings in one line for each rule, since a shifted table may draw thousands."""
        return tuple(
            f"{self.origin}: {first.message}"
            + (f" Likewise {listed(other.column for other in rest)}." if rest else "")
            for first, *rest in _by_rule(self.warnings).values()
        )

    @property
    def text(self) -> str:
        verdict = "meets" if self.passed else "breaks"
        tally = [counted(self.rows, "row")]
        tally += [counted(len(self.violations), "violation")] if self.violations else []
        tally += [counted(len(self.warnings), "warning")] if self.warnings else []
        lines = [f"{self.origin} {verdict} the contract {self.contract} ({', '.join(tally)})."]
        for title, findings in (("Violation", self.violations), ("Warning", self.warnings)):
            for rule, alike in _by_rule(findings).items():
                lines.append(f"{title}: {rule}")
                lines += [f"  {finding}" for finding in alike[: _SHOWN[title]]]
                if rest := alike[_SHOWN[title] :]:
                    lines.append(f"  Likewise {listed(finding.column for finding in rest)}.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text


def _by_rule(findings: tuple[Finding, ...]) -> dict[str, list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.rule].append(finding)
    return groups
