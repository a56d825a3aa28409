"""Scoring in words: what one run did, and performance as served, for the terminal and the page."""

from collections import defaultdict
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
    """Say how production's answers did, and what their labels cannot tell, or not yet."""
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
    open_periods = defaultdict(list)
    for entry in (entry for entry in served["periods"] if not entry["complete"]):
        open_periods[entry.get("unknown")].append(entry["period"])
    for reason, names in open_periods.items():
        shown = ", ".join(names) if len(names) <= _MOST_NAMED_PERIODS else f"{len(names)} periods"
        sentences.append(
            f"In {shown}, {reason}, so the labels tell only the precision."
            if reason
            else f"The labels of {shown} are incomplete, so their figures may change."
        )
    if needed := served.get("audit_needed"):
        sentences.append(
            f"To know a period's recall within about 10 points, audit {needed['share']:.0%} of the "
            f"unflagged rows (`score.audit: {needed['share']:g}`), which is about "
            f"{needed['rows']:,} a period."
        )
    return [*sentences, *served["notes"]]


def served_tables(served: Served, most: int) -> list[TextTable]:
    """Return the ``most`` latest periods, and then as many versions."""
    every = [served["overall"], *served["periods"], *served["versions"]]
    costs = any(entry["cost"] is not None for entry in every)
    rates = served["overall"].get("mean_probability") is not None
    header = ["rows", "flagged", METRIC_NAMES[served["metric"]], "chance", "recall", "precision"]
    header += [*["mean probability", "labelled rate"] * rates, *["cost a row"] * costs, "labels"]

    def cells(entry: Json) -> list[str]:
        labels, recall = f"{entry['labelled']:,}", percent(entry["recall"])
        if entry["positive_rows"] is not None and entry["labelled"]:
            labels += f" ({entry['positive_rows']:,} positive)"
        if entry.get("audited"):
            labels += f", {entry['audited']:,} audited"
            if ends := entry["recall_interval"]:
                recall += f" ({ends['low']:.0%} to {ends['high']:.0%})"
        if not entry["complete"]:
            labels += ", flagged only" if entry.get("unknown") else ", incomplete"
        return [
            f"{entry['rows']:,}",
            percent(entry["flag_rate"]),
            with_interval(entry["score"]),
            figure(entry["chance"]),
            recall,
            percent(entry["precision"]),
            *[percent(entry.get(key)) for key in ("mean_probability", "labelled_rate")] * rates,
            *[amount(entry["cost"])] * costs,
            labels,
        ]

    return [
        TextTable([title, *header], [[str(entry[key]), *cells(entry)] for entry in entries[-most:]])
        for key, title in (("period", f"period of {served['by']}"), ("version", "version"))
        if (entries := served[f"{key}s"])
    ]
