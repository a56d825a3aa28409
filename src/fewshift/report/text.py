"""Text for people: how figures are spelled, and the blocks that terminals and pages render.

Blocks hold users' text as it is. Each renderer keeps it from becoming markup.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fewshift.findings import Finding, Severity, figure, quoted

METRIC_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "log_loss": "log loss",
    "brier": "Brier score",
    "cost": "cost per row",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Markdown's signs of emphasis, links, tables and HTML, and those that make an address a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|~#&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Line:
    """A line that stands out."""

    text: str
    style: Literal["bold", "title", "good", "warning", "error", "alert"] = "bold"


@dataclass(frozen=True)
class TextTable:
    """A header, and rows of cells that are shown as `str` spells them."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


# A plain string is a line. A finding is no part of the result, and goes to standard error.
Block = str | Line | TextTable | Finding
Text = Iterable[Block]
# What a command prints with --json. Its text is made from the same object.
Json = Mapping[str, Any]


def findings_in(result: Json, *severities: Severity) -> list[Finding]:
    """Return a result's findings of some severities, or of all."""
    found = map(Finding.from_dict, result.get("findings", ()))
    return [finding for finding in found if not severities or finding.severity in severities]


def finding_line(found: Finding) -> str | Line:
    """Start a finding with its severity."""
    if found.severity == "note":
        return f"Note: {found}"
    return Line(f"{'ALERT' if found.severity == 'alert' else 'Warning'}: {found}", found.severity)


def percent(share: float | None) -> str:
    """Spell a share.

    >>> percent(0.1234), percent(None)
    ('12.3%', '-')
    """
    return "-" if share is None or math.isnan(share) else f"{share:.1%}"


def amount(cost: float | None) -> str:
    """Spell a cost to four digits or so, and never with an exponent."""
    if cost is None:
        return "-"
    return f"{cost:,.{3 if cost < 10 else 1 if cost < 1000 else 0}f}"


def with_interval(found: Mapping[str, float] | None) -> str:
    """Spell a figure that JSON has as ``value``, ``low`` and ``high``.

    >>> with_interval({"value": 0.8, "low": 0.701, "high": 0.9})
    '0.800 (0.70 to 0.90)'
    """
    if found is None:
        return "-"
    return f"{figure(found['value'])} ({found['low']:.2f} to {found['high']:.2f})"


def moment(time: str) -> str:
    """Spell an ISO 8601 time to the minute."""
    return time[:16].replace("T", " ")


def class_phrase(label: str | None, positive: Any) -> str:
    """Name a class with its column, since a class such as 1 says nothing alone.

    >>> class_phrase("fraud", 1)
    "fraud = '1'"
    """
    return f"class {quoted(positive)}" if label is None else f"{label} = {quoted(positive)}"


def joined(names: Sequence[str], most: int) -> str:
    """List the first few names without quotes, and count the others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name cannot steer a terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def markdown(block: str | Finding | TextTable) -> str:
    """Return a sentence or a table as Markdown in which users' names stay text."""
    if isinstance(block, TextTable):
        header, *rows = (
            f"| {' | '.join(markdown(str(cell)) for cell in row)} |"
            for row in (block.header, *block.rows)
        )
        return "\n".join([header, "|---" * len(block.header) + "|", *rows])
    # With backslashes, since Prefect would show an entity as it is written.
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(block).split()))
