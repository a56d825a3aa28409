"""Something to tell the user, and how its sentences spell values, counts and paths."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

Severity = Literal["note", "warning", "alert"]


@dataclass(frozen=True)
class Finding:
    """One thing that was noticed. Code reads its fields, and only people read its text.

    ``code`` names the kind, in snake case. An alert needs someone, a warning may, and a note says
    what was unusual. ``columns``, ``file`` and ``version`` are what it concerns, and ``rows`` is
    how many rows, of which ``examples`` name some. One that names a version stops standing when that
    is no longer in use. An alert's ``text`` says what happened and what it costs, and its ``advice``
    what to do.

    >>> print(Finding("gaps", "Column 'age' is empty.", columns=("age",), advice="Fill it."))
    Column 'age' is empty. Fill it.
    """

    code: str
    text: str
    severity: Severity = "note"
    columns: tuple[str, ...] = ()
    file: str | None = None
    version: int | None = None
    rows: int | None = None
    examples: tuple[str, ...] = ()
    advice: str | None = None

    def __str__(self) -> str:
        return f"{self.text} {self.advice}" if self.advice else self.text

    @property
    def subject(self) -> tuple[object, ...]:
        """What it is about, whatever its figures. Releases before 0.4 stored only the sentence."""
        return (self.text,) if self.code == "stored" else (self.code, self.columns, self.file)

    @property
    def is_outage(self) -> bool:
        return self.code.startswith("outage_") or self.code == "stale_events"

    def to_dict(self) -> dict[str, Any]:
        """Return it as an entry of a JSON object's ``findings``."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "Finding":
        given: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()
        }
        return cls(**given)


def texts(findings: Iterable[Finding], *severities: Severity) -> list[str]:
    """Spell the findings of some severities, or of all, each once."""
    wanted = (f for f in findings if not severities or f.severity in severities)
    return list(dict.fromkeys(map(str, wanted)))


def as_json(findings: Iterable[Finding]) -> dict[str, list[Any]]:
    """Return the keys under which every command's JSON has its findings."""
    distinct = list(dict.fromkeys(findings))
    return {
        "alerts": texts(distinct, "alert"),
        "warnings": texts(distinct, "warning"),
        "notes": texts(distinct, "note"),
        "findings": [finding.to_dict() for finding in distinct],
    }


def without_nan(content: Any) -> Any:
    """Turn each figure that could not be computed into None, since JSON has no NaN."""
    if isinstance(content, Mapping):
        return {key: without_nan(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [without_nan(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def listed(values: Iterable[object], most: int = 5) -> str:
    """Quote the first few values, for a message."""
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def near(path: str | Path) -> str:
    """Spell a path as seen from the current folder, if it lies inside. A URL stays as it is."""
    here = Path.cwd()
    return str(Path(path).relative_to(here) if Path(path).is_relative_to(here) else path)
