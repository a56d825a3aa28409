"""Putting the sections of a report together."""

from pathlib import Path

from fewshift.report._content import ReportContent
from fewshift.report._frame import write_page
from fewshift.report._reliance_section import reliance_section
from fewshift.report._shift_section import shift_section
from fewshift.report._shift_wording import shift_verdict
from fewshift.report._wording import METRIC_NAMES, gist


def write_report_page(location: str | Path, content: ReportContent) -> None:
    """Work out the sections that the content allows, and write them."""
    outcome, diagnosis = content.outcome, content.diagnosis
    classes = content.classes or (outcome.model.classes if outcome else ())
    headline, tone = content.headline, content.tone
    shift, model, shift_headline = None, None, ""
    details: tuple[str, ...] = ()
    if outcome:
        from fewshift.report._model_section import model_section

        model = model_section(outcome)
    if diagnosis:
        shift = shift_section(diagnosis, content.source, content.target, classes)
        shift_headline, details = shift_verdict(diagnosis, classes)
        if not headline:
            headline, tone = shift_headline, "warning" if diagnosis.shifted else "good"
    relying = outcome.model if outcome else content.champion
    reliance = relying and reliance_section(relying, diagnosis)
    cautions = [*content.cautions, *([reliance.headline] if reliance and reliance.alarming else [])]
    notes = [note for note in content.notes if note not in cautions]
    earlier = set(map(gist, content.earlier_notes))
    write_page(
        location,
        "page.html",
        content=content,
        headline=headline or content.title,
        tone=tone,
        cautions=cautions,
        metric_names=METRIC_NAMES,
        shift_headline=shift_headline,
        shift_sentences=details,
        notes=[note for note in notes if gist(note) not in earlier],
        repeated_notes=[note for note in notes if gist(note) in earlier],
        reliance=reliance,
        shift=shift,
        model=model,
    )
