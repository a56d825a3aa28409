"""Writing a page: one HTML file that needs no script, network or other file."""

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
from fewshift.errors import InputError
from fewshift.findings import Finding, counted, figure, listed
from fewshift.report import verdict
from fewshift.report.text import METRIC_NAMES, class_phrase, findings_in, joined, moment, percent
from fewshift.tables.storage import absolute, whole_file

_LARGEST_MATRIX = 30  # as many columns as a laptop's screen holds


def page_location(location: str | Path) -> str:
    """Return a page's absolute path or its URL. Any other kind of file is refused, and so spared."""
    if not str(location).lower().endswith((".html", ".htm")):
        raise InputError(
            f"--out is {str(location)!r}, but the report is a web page: end it with .html."
        )
    return absolute(location)


def write_page(location: str | Path, template: str, **values: Any) -> str:
    """Fill a template that extends ``frame.html``, write it whole or not at all, and return it.

    All text in ``values`` is escaped. Threads may write pages at the same time.
    """
    page = _environment().get_template(template).render(**values)
    # A file name that is not valid Unicode must not cost the run its report.
    content = page.encode(errors="replace")
    with whole_file(location) as stream:
        stream.write(content)
    return content.decode()


@dataclass(frozen=True)
class Confusion:
    """Row counts by true and predicted class; with very many classes, the most confused ones."""

    names: list[str]
    counts: list[list[int]]
    totals: list[int]
    left_out: int

    @classmethod
    def of(cls, counts: NDArray, names: Sequence[str]) -> Self:
        mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        shown = np.sort(np.argsort(-mistakes, kind="stable")[:_LARGEST_MATRIX])
        return cls(
            [names[code] for code in shown],
            counts[np.ix_(shown, shown)].tolist(),
            counts.sum(axis=1)[shown].tolist(),
            len(names) - len(shown),
        )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        fewshift_version=__version__, metric_names=METRIC_NAMES, verdict=verdict
    )
    environment.filters.update(
        class_phrase=class_phrase,
        counted=counted,
        findings_in=findings_in,
        listed=listed,
        figure=figure,
        joined=joined,
        percent=percent,
        prose=_prose,
        thousands="{:,}".format,
        whole_percent="{:.0%}".format,
        moment=moment,
        # Jinja's own `capitalize` would make "Roc auc" of "ROC AUC".
        upper_first=lambda text: text[:1].upper() + text[1:],
    )
    return environment


def _prose(sentence: str | Finding) -> Markup:
    """Escape text, and set the parts between pairs of backticks as code."""
    text = str(sentence)
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part
        for place, part in enumerate(parts)
    )
