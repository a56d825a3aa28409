"""A run's summary for a terminal."""

from typing import Any

from fewshift.jobs.job import Job
from fewshift.recipes import BASELINE
from fewshift.report import brief
from fewshift.segments import RATES
from fewshift.wording import counted, figure, near
from fewshift_flows.cli.terminal import show, show_table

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
