"""What every page shares: the templates' environment, and writing the file."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from fewshift import __version__
from fewshift.readers import whole_file
from fewshift.report._wording import percent
from fewshift.wording import counted, figure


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
