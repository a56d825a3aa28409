"""The self-contained HTML report. Jinja2 and Matplotlib are imported when one is written."""

from pathlib import Path

from fewshift.report._content import ReportContent
from fewshift.report._wording import shift_verdict

__all__ = ["ReportContent", "shift_verdict", "write_report"]


def write_report(path: str | Path, content: ReportContent) -> Path:
    """Write one HTML page that needs no script, network or other file. Safe to call in threads."""
    from fewshift.report._page import render

    path, page = Path(path), render(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A file name that is not valid Unicode must not cost the run its report.
    path.write_text(page, encoding="utf-8", errors="replace")
    return path
