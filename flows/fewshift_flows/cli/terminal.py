"""Printing: results on standard output, progress and warnings on standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from fewshift.findings import Finding
from fewshift.redaction import without_secrets
from fewshift.report.text import Block, Line, Text, TextTable, finding_line, printable
from fewshift_flows.cli.options import wants_json

_STYLES: dict[str, dict[str, Any]] = {
    "bold": {"bold": True},
    "title": {"fg": "cyan", "bold": True},
    "good": {"fg": "green", "bold": True},
    "warning": {"fg": "yellow"},
    "error": {"fg": "red"},
    "alert": {"fg": "red", "bold": True},
}


def respond(result: object, text: Text) -> None:
    """Print a command's result: as JSON if that was asked for, and else as text."""
    if wants_json():
        show_json(result)
    else:
        show(*text)


def show(*blocks: Block, err: bool = False) -> None:
    """Print blocks of text. Findings go to standard error."""
    for block in blocks:
        if isinstance(block, Finding):
            warn(block)
        elif isinstance(block, TextTable):
            show(*_aligned(block), err=err)
        elif isinstance(block, Line):
            click.echo(click.style(printable(block.text), **_STYLES[block.style]), err=err)
        else:
            click.echo(printable(block), err=err)


def warn(*findings: Finding | str) -> None:
    """Print findings, each under its severity, on standard error. A plain sentence is a warning."""
    each = (Finding("logged", f, "warning") if isinstance(f, str) else f for f in findings)
    show(*map(finding_line, each), err=True)


def show_json(content: object) -> None:
    click.echo(json.dumps(content, indent=2, allow_nan=False, default=str))


def show_progress() -> None:
    """Print what the ``fewshift`` logger is told."""
    logger = logging.getLogger("fewshift")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(_PROGRESS)


@contextmanager
def without_progress() -> Iterator[None]:
    """Print only the logger's warnings. Prefect still stores all that it is told."""
    _PROGRESS.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _PROGRESS.setLevel(logging.NOTSET)


def _aligned(table: TextTable) -> list[str | Line]:
    """Pad a table's cells. No line is wrapped or cut, so that a pipe gets each row whole."""
    cells = [[str(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    header, *rows = (f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in cells)
    return [Line(header), *rows]


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = without_secrets(record.getMessage())
        if record.levelno >= logging.WARNING:
            warn(text)
        else:
            show(text, err=True)


_PROGRESS = _Progress()
