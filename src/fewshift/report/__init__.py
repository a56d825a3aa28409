"""The self-contained HTML report. Jinja2 and Matplotlib are imported when one is written."""

from pathlib import Path
from typing import TYPE_CHECKING

from fewshift.report._content import ReportContent
from fewshift.report._shift_wording import shift_verdict

if TYPE_CHECKING:
    from fewshift.training import Outcome

__all__ = ["ReportContent", "representation_pictures", "shift_verdict", "write_report"]


def write_report(path: str | Path, content: ReportContent) -> Path:
    """Write one HTML page that needs no script, network or other file. Safe to call in threads."""
    from fewshift.report._page import write_report_page

    write_report_page(path, content)
    return Path(path)


def representation_pictures(outcome: "Outcome") -> dict[str, bytes]:
    """Draw each learned representation as a PNG, by its name."""
    from fewshift.report._model_plots import representation

    return {view.name: representation(view) for view in outcome.representations}
