"""Text for people: results on standard output, progress and warnings on standard error."""

import json
import logging
import re
from collections.abc import Sequence

import click

from fewshift.redaction import without_secrets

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
