"""A confusion matrix that fits a page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from numpy.typing import NDArray

from fewshift import __version__
from fewshift.findings import counted, figure
from fewshift.tables.storage import whole_file

# --- Metrics, shares and classes as the pages spell them.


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
}


def percent(share: float) -> str:
    return f"{share:.1%}" if share == share else "unknown"


def gist(message: str) -> str:
    """Drop a message's figures, which change from run to run, but no digit of a quoted name."""
    return re.sub(r"""('[^']*'|"[^"]*")|\d+(?:[.,]\d+)*""", lambda found: found[1] or "#", message)


def class_name(classes: Sequence[Any], code: int) -> str:
    return str(classes[code] if code < len(classes) else code)


# --- What every page shares: the templates' environment, and writing the file.


def write_page(location: str | Path, template: str, **values: Any) -> str:
    """Fill a template that extends ``frame.html``, write it whole or not at all, and return it.

    All text in ``values`` is escaped. The page needs no script, network or other file.
    """
    page = _environment().get_template(template).render(fewshift_version=__version__, **values)
    # A file name that is not valid Unicode must not cost the run its report.
    content = page.encode(errors="replace")
    with whole_file(location) as stream:
        stream.write(content)
    return content.decode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, counted=counted, figure=figure, prose=_prose)
    return environment


def _prose(text: str) -> Markup:
    """Escape text, and set the parts between pairs of backticks as code."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part
        for place, part in enumerate(parts)
    )


# --- A confusion matrix that fits a page.


_LARGEST_MATRIX = 30  # as many columns as a laptop's screen holds


@dataclass(frozen=True)
class Confusion:
    """Row counts by true and predicted class; with very many classes, the most confused ones."""

    names: list[str]
    counts: list[list[int]]
    totals: list[int]
    left_out: int

    @classmethod
    def of(cls, counts: NDArray, names: list[str]) -> Self:
        mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        shown = np.sort(np.argsort(-mistakes, kind="stable")[:_LARGEST_MATRIX])
        return cls(
            [names[code] for code in shown],
            counts[np.ix_(shown, shown)].tolist(),
            counts.sum(axis=1)[shown].tolist(),
            len(names) - len(shown),
        )
