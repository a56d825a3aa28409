"""Scoring in words: what one run did, and performance as served, for the terminal and the page."""

from typing import Any

from fewshift.findings import counted, figure, quoted
from fewshift.report.text import METRIC_NAMES, Json, TextTable, amount, percent, with_interval

Served = dict[str, Any]
_MOST_NAMED_PERIODS = 4


def scoring_text(summary: Json) -> str:
    """Say what a scoring run did."""
    if not (scored := summary["scored"]):
        return f"There is no new row to add to {summary['output']}."
    text = (
        f"Version {summary['version']} of {summary['name']} scored {counted(scored, 'new row')} "
        f"into {summary['output']}."
    )
    if (flagged := summary["flagged"]) is None:
        return text
    positive = quoted(summary["positive"])
    return f"{text} It flagged {flagged:,} ({percent(flagged / scored)}) as {positive}."


def served_sentences(served: Served) -> list[str]:
    """Say how production's answers did, and which periods' labels are still to come."""
    whole, metric = served["overall"], METRIC_NAMES[served["metric"]]
    text = f"{counted(whole['rows'], 'answer')}, {whole['labelled']:,} of them with a label"
    if score := whole["score"]:
        text += f": {metric} {with_interval(score)}, where chance is {figure(whole['chance'])}"
    sentences = [f"{text}."]
    if whole["cost"] is not None:
        sentences.append(
            f"They cost {amount(whole['cost'])} a row, and the best single answer for all would "
            f"have cost {amount(whole['constant_cost'])}."
        )
    if waiting := [entry["period"] for entry in served["periods"] if not entry["complete"]]:
        named = len(waiting) <= _MOST_NAMED_PERIODS
        shown = ", ".join(waiting) if named else f"{len(waiting)} periods"
        sentences.append(f"The labels of {shown} are incomplete, so their figures may change.")
    return [*sentences, *served["notes"]]


def served_tables(served: Served, most: int) -> list[TextTable]:
    """Return the ``most`` latest periods, and then as many versions."""
    costs = served["overall"]["cost"] is not None
    header = ["rows", "flagged", METRIC_NAMES[served["metric"]], "chance", "recall"]
    header += [*["cost a row"] * costs, "labels"]

    def cells(entry: Json) -> list[str]:
        labels = f"{entry['labelled']:,}"
        if entry["positive_rows"] is not None and entry["labelled"]:
            labels += f" ({entry['positive_rows']:,} positive)"
        return [
            f"{entry['rows']:,}",
            percent(entry["flag_rate"]),
            with_interval(entry["score"]),
            figure(entry["chance"]),
            percent(entry["recall"]),
            *[amount(entry["cost"])] * costs,
            labels if entry["complete"] else f"{labels}, incomplete",
        ]

    return [
        TextTable([title, *header], [[str(entry[key]), *cells(entry)] for entry in entries[-most:]])
        for key, title in (("period", f"period of {served['by']}"), ("version", "version"))
        if (entries := served[f"{key}s"])
    ]
