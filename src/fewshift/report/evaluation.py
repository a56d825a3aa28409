"""The result of `fewshift evaluate` as text and as a page, both made from its JSON."""

from collections.abc import Iterator
from itertools import cycle, groupby
from math import ceil, floor

import numpy as np

from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import CalibrationBin
from fewshift.findings import counted, near, quoted
from fewshift.report.pages import Confusion, write_page
from fewshift.report.plots import CLASSES, calibration
from fewshift.report.text import METRIC_NAMES, Json, Line, Text, TextTable, percent

_MOST_CLASSES = 8  # a larger confusion matrix is too wide for a terminal, and is on the page
_LONGEST_NAME = 30


def evaluation_text(result: Json) -> Text:
    """Yield the verdicts, and the tables of scores, calibration, confusion and segments."""
    overall, versions, main = result["overall"], _versions(result), _main_score(result)
    by_version = list(zip(versions, overall["results"], strict=True))
    columns = [*versions, *(f"{other} less {versions[0]}" for other in versions[1:]), "chance"]
    yield from map(Line, _verdicts(result))
    yield f"On {_scope(result)}"
    yield "\nScores"
    names = overall["results"][0]["scores"]
    yield TextTable(["", *columns], [[METRIC_NAMES[n], *_cells(overall, n)] for n in names])
    if result["positive"] is not None:
        truly = percent(overall["positive_rate"])
        rates = [
            [version, percent(own["flag_rate"]), percent(own["mean_probability"]), truly]
            for version, own in by_version
        ]
        yield f"\nCalibration of {quoted(result['positive'])}"
        yield TextTable(["", "flagged", "mean probability", "truly"], rates)
    if len(classes := list(map(_short, result["classes"]))) <= _MOST_CLASSES:
        counts = [
            ["" if code else version, f"truly {classes[code]}", *(f"{count:,}" for count in row)]
            for version, own in by_version
            for code, row in enumerate(own["confusion"])
        ]
        yield "\nConfusion"
        yield TextTable(["", "", *(f"said {name}" for name in classes)], counts)
    for column, segments in _by_column(result).items():
        rows = [[_short(s["name"]), f"{s['rows']:,}", *_cells(s, main)] for s in segments]
        yield f"\nBy {quoted(column)}: {METRIC_NAMES[main]}"
        yield TextTable(["", "rows", *columns], rows)
    yield f"\nIntervals are 90%. The page is {near(result['report'])}."


def write_evaluation_page(result: Json) -> None:
    """Write the page to where the result's ``report`` says."""
    results, main = result["overall"]["results"], _main_score(result)
    classes = [str(label) for label in result["classes"]]
    scores = [own["scores"][main] for part in result["segments"] for own in part["results"]]
    marks = [s[key] for s in scores for key in ("low", "high", "chance") if s[key] is not None]
    low, high = floor(10 * min(marks, default=0)) / 10, ceil(10 * max(marks, default=1)) / 10
    write_page(
        result["report"],
        "evaluation.html",
        evaluation=result,
        versions=_versions(result),
        main=main,
        verdicts=list(_verdicts(result)),
        scope=_scope(result),
        by_column=_by_column(result),
        spelled=_spelled,
        spelled_range=_spelled_range,
        chance=_chance,
        is_loss=_is_loss,
        colours=[colour for colour, _ in zip(cycle(CLASSES), results)],
        calibrations=[
            calibration([CalibrationBin(**found) for found in own["calibration"]])
            for own in results
        ],
        confusions=[Confusion.of(np.array(own["confusion"]), classes) for own in results],
        axis=(low, max(high, low + 0.1)),
    )


def _versions(result: Json) -> list[str]:
    """Name each model. A foreign one has its address, and no number."""
    return [
        entry["name"] if entry["version"] is None else f"{entry['name']}/{entry['version']}"
        for entry in result["versions"]
    ]


def _main_score(result: Json) -> str:
    return "cost" if "cost" in result["overall"]["results"][0]["scores"] else result["metric"]


def _by_column(result: Json) -> dict[str, list[Json]]:
    return {name: list(some) for name, some in groupby(result["segments"], lambda s: s["column"])}


def _scope(result: Json) -> str:
    """Say which rows were scored."""
    overall, positive = result["overall"], result["positive"]
    text = f"{counted(overall['rows'], 'labelled row')} of {result['file']}"
    if positive is not None:
        count = overall["class_counts"][result["classes"].index(positive)]
        text += f", {count:,} of them {quoted(positive)}"
    weights = " and ".join(map(quoted, result["weights"]))
    return f"{text}, weighted by {weights}." if weights else f"{text}."


def _verdicts(result: Json) -> Iterator[str]:
    """Yield a sentence for each model after the first, or for the only one against chance."""
    name, (first, *others) = _main_score(result), _versions(result)
    results = result["overall"]["results"]
    if not others:
        yield _against_chance(first, name, results[0]["scores"][name])
    for version, own in zip(others, results[1:], strict=True):
        change = own["differences"][name]
        verdict = change["verdict"]
        words = "cannot be told from" if verdict == "unclear" else f"is {verdict} than"
        figures = _with_range(name, change, "" if _is_loss(name) else " points")
        yield f"{version} {words} {first} in {METRIC_NAMES[name]}: {figures}."


def _against_chance(version: str, name: str, score: Json) -> str:
    if score["value"] is None:
        return f"These rows give no {METRIC_NAMES[name]} for {version}."
    words = "cannot be told from"
    if score["low"] is not None and not score["low"] <= score["chance"] <= score["high"]:
        is_above = score["low"] > score["chance"]
        words = "is worse than" if is_above == _is_loss(name) else "beats"
    figures = f"{_spelled(name, score['value'])} against {_spelled(name, score['chance'])}"
    return f"{version} {words} chance in {METRIC_NAMES[name]}: {figures}."


def _cells(segment: Json, name: str) -> list[str]:
    """Spell a score of each model, each one's difference from the first, and chance."""
    cells = [_with_range(name, own["scores"][name]) for own in segment["results"]]
    for change in (own["differences"][name] for own in segment["results"][1:]):
        verdict = "" if change["verdict"] == "unclear" else f" {change['verdict']}"
        cells.append(_with_range(name, change) + verdict)
    return [*cells, _chance(segment, name)]


def _chance(segment: Json, name: str) -> str:
    """Spell a score's chance level, or each model's where it follows their flag rates."""
    levels = [_spelled(name, own["scores"][name]["chance"]) for own in segment["results"]]
    return levels[0] if len(set(levels)) == 1 else " / ".join(levels)


def _with_range(name: str, found: Json, unit: str = "") -> str:
    """Spell a score, or a difference, which has a verdict, with its interval."""
    value = _spelled(name, found["value"], signed="verdict" in found)
    return f"{value}{unit} ({ends})" if (ends := _spelled_range(name, found)) else value


def _spelled_range(name: str, found: Json) -> str:
    if found["low"] is None:
        return ""
    ends = (_spelled(name, found[end], signed="verdict" in found) for end in ("low", "high"))
    return " to ".join(end.removesuffix("%") for end in ends)


def _spelled(name: str, value: float | None, *, signed: bool = False) -> str:
    """Spell a loss or cost as it is, another score as a percentage, and its difference in points."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if _is_loss(name):
        return f"{value:{sign}z,.{4 if abs(value) < 1 else 2}f}"
    return f"{100 * value:{sign}z.1f}" + ("" if signed else "%")


def _is_loss(name: str) -> bool:
    return Metric(name).is_loss


def _short(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
