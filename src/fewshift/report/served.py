"""Performance as served, in the words and tables that the terminal and the page share."""

from typing import Any

from fewshift.findings import counted, figure
from fewshift.report.brief import amount
from fewshift.report.pages import METRIC_NAMES

Served = dict[str, Any]


def served_sentences(served: Served) -> list[str]:
    """Say how production's answers did, and which periods' labels are still to come."""
    whole, metric = served["overall"], METRIC_NAMES[served["metric"]]
    text = f"{counted(whole['rows'], 'answer')}, {whole['labelled']:,} of them with a label"
    if whole["score"]:
        text += f": {metric} {_score(whole)}, where chance is {figure(whole['chance'])}"
    sentences = [f"{text}."]
    if whole["cost"] is not None:
        sentences.append(
            f"They cost {amount(whole['cost'])} a row, and the best single answer for all would "
            f"have cost {amount(whole['constant_cost'])}."
        )
    if waiting := [entry["period"] for entry in served["periods"] if not entry["complete"]]:
        shown = ", ".join(waiting) if len(waiting) <= 4 else f"{len(waiting)} periods"
        sentences.append(f"The labels of {shown} are incomplete, so their figures may change.")
    return [*sentences, *served["notes"]]


def served_tables(served: Served, most: int) -> list[tuple[list[str], list[list[str]]]]:
    """Return a header and the ``most`` latest rows, by period and then by version."""
    costs = served["overall"]["cost"] is not None
    header = ["rows", "flagged", METRIC_NAMES[served["metric"]], "chance", "recall"]
    header += [*["cost a row"] * costs, "labels"]

    def cells(entry: dict[str, Any]) -> list[str]:
        labels = f"{entry['labelled']:,}"
        if entry["positive_rows"] is not None and entry["labelled"]:
            labels += f" ({entry['positive_rows']:,} positive)"
        return [
            f"{entry['rows']:,}",
            _share(entry["flag_rate"]),
            _score(entry),
            figure(entry["chance"]),
            _share(entry["recall"]),
            *["-" if entry["cost"] is None else amount(entry["cost"])] * costs,
            labels if entry["complete"] else f"{labels}, incomplete",
        ]

    return [
        (
            [title, *header],
            [[str(entry[key]), *cells(entry)] for entry in served[f"{key}s"][-most:]],
        )
        for key, title in (("period", f"period of {served['by']}"), ("version", "version"))
        if served[f"{key}s"]
    ]


def _score(entry: dict[str, Any]) -> str:
    return "{value:.3f} ({low:.2f} to {high:.2f})".format(**s) if (s := entry["score"]) else "-"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
