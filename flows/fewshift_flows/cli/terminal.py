"""A run's summary for a terminal."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from fewshift.evaluation.segments import RATES
from fewshift.findings import counted, figure, listed, near
from fewshift.jobs.job import Job
from fewshift.redaction import without_secrets
from fewshift.report import brief
from fewshift.tables.schema import Schema
from fewshift.training.recipes import BASELINE

# --- Text for people: results on standard output, progress and warnings on standard error.


# A column name must not be able to move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(
    text: str = "", *, colour: str | None = None, bold: bool = False, err: bool = False
) -> None:
    text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
    click.echo(click.style(text, fg=colour, bold=bold) if colour or bold else text, err=err)


def warn(text: str) -> None:
    show(f"Warning: {text}", colour="yellow", err=True)


def show_json(content: object) -> None:
    click.echo(json.dumps(content, indent=2, allow_nan=False, default=str))


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[i]) for line in lines) for i in range(len(header))]
    for number, line in enumerate(lines):
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        show(("  " + "  ".join(cells)).rstrip(), bold=number == 0)


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = without_secrets(record.getMessage())
        if record.levelno >= logging.WARNING:
            warn(text)
        else:
            show(text, err=True)


_PROGRESS = _Progress()


def show_progress() -> None:
    """Print what the ``fewshift`` logger is told."""
    logger = logging.getLogger("fewshift")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(_PROGRESS)


# --- How a table's columns were understood, for a terminal.


# Of each kind. The contract lists them all.
_MOST_COLUMNS = 100


def show_columns(job: Job, schema: Schema) -> None:
    roles = ("label", "id", "group", "time", "weight")
    rows = [[name, role, ""] for role in roles if (name := getattr(job, role))]
    kinds = Counter[str]()
    for column in schema.columns:
        kinds[column.kind] += 1
        if kinds[column.kind] <= _MOST_COLUMNS:
            rows.append([column.name, column.description, listed(column.categories, 3)])
    for kind, count in kinds.items():
        if count > _MOST_COLUMNS:
            rows.append([f"and {count - _MOST_COLUMNS:,} more", kind, ""])
    rows += [[name, "ignored", ""] for name in job.ignore]
    rows += [[name, "set aside", reason] for name, reason in dict(schema.set_aside).items()]
    show_table(["column", "read as", ""], rows)
    show("To change a kind, or to use a column that was set aside, give it a kind under `types`.")


# --- A run's summary for a terminal.


# The verdict should fit a screen. --details and the report have every note.
_MOST_NOTES = 2


def show_run(summary: dict[str, Any], job: Job, *, details: bool = False) -> None:
    """Print the verdict in about ten lines, and with ``details`` the tables before it."""
    if details:
        _show_details(summary)
    show()
    _show_headline(summary)
    for label, text in brief.findings(summary):
        _line(label, text)
    _show_problems(summary)
    said = {*summary["repeated_notes"], *brief.cautions(summary)}
    notes = [] if details else [note for note in summary["notes"] if note not in said][:_MOST_NOTES]
    for note in notes:
        _line("Note", note)
    _line("Next", "  # ".join(brief.next_steps(summary, job.target)[0]))
    more = 0 if details else len(summary["notes"]) - len(notes)
    pages = " and ".join(near(summary[key]) for key in ("report", "card") if summary[key])
    _line("Report", pages + (f"; {counted(more, 'more note')} with --details" if more else ""))


def show_verdict(summary: dict[str, Any]) -> None:
    """Print only what was decided, why, and what is wrong."""
    _show_headline(summary)
    if summary["reason"] not in summary["alerts"]:
        show(summary["reason"])
    _show_problems(summary)


def _line(label: str, text: str) -> None:
    show(f"{label + ':':<10} {text}")


def _show_headline(summary: dict[str, Any]) -> None:
    show(
        brief.headline(summary),
        colour="green" if summary["outcome"] == "promoted" else None,
        bold=True,
    )


def _show_problems(summary: dict[str, Any]) -> None:
    for alert in summary["alerts"]:
        show(f"ALERT: {alert}", colour="red", bold=True)
    for caution in brief.cautions(summary):
        show(f"Warning: {caution}", colour="yellow")


def _show_details(summary: dict[str, Any]) -> None:
    if score := summary["score"]:
        ranked = sorted(summary["recipes"], key=lambda r: (-r["weight"], -(r["score"] or 0)))
        rows = [["the model", figure(score["value"]), "", ""]]
        for recipe in ranked:
            remark = recipe["problem"] or ("the baseline" if recipe["name"] == BASELINE else "")
            rows.append(
                [recipe["name"], figure(recipe["score"]), f"{recipe['weight']:.2f}", remark[:100]]
            )
        rows.append(["chance", figure(score["chance"]), "", "the same answer for every row"])
        show()
        show_table(["recipe", score["metric"], "weight", ""], rows)
    if summary["segments"]:
        rows = [
            [
                f"{s['column']} = {s['value']}"[:40],
                f"{s['rows']:,}",
                *(_ranged(s[k]) for k in ("score", *RATES)),
            ]
            for s in summary["segments"]
        ]
        show()
        show_table(["segment", "rows", "score", "recall", "false alarms", "flagged"], rows)
    for note in summary["notes"]:
        show(f"Note: {note}")
    if summary["compare"]:
        show(f"Beside the version before it, in MLflow: {summary['compare']}")


def _ranged(found: dict[str, float] | None) -> str:
    return "-" if found is None else "{value:.3f} ({low:.2f} to {high:.2f})".format(**found)
