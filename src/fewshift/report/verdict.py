"""A run's verdict in a few sentences, which the terminal, the pages, MLflow and the webhook share.

Each function takes a run's summary, or a version's figures, which have the same keys.
"""

import shlex
from collections.abc import Collection, Iterator, Sequence

from fewshift.findings import Finding, counted, figure, listed, near, quoted
from fewshift.report.text import (
    METRIC_NAMES,
    Block,
    Json,
    Line,
    TextTable,
    amount,
    class_phrase,
    finding_line,
    findings_in,
    percent,
    with_interval,
)

# With fewer rows, of a class or in all, a segment is too uncertain to be called the weakest.
_FEWEST_OF_A_CLASS, _FEWEST_OF_MANY_CLASSES = 10, 50
# The verdict should fit a screen. --details and the report have every note.
_MOST_NOTES = 2
# Notes on how a version adapted, and all those that are a caution or a line of the verdict.
_ADAPTING = ("move_kept", "self_trained", "mix_followed")
_TOLD_ELSEWHERE = ("decision_shortfall", "move_undone", *_ADAPTING)


def run_text(summary: Json, target: object, *, details: bool = False) -> Iterator[Block]:
    """Yield the verdict in about ten lines, after the tables if ``details`` are wanted.

    ``target`` is the job's.
    """
    if details:
        yield from _details(summary)
    yield ""
    yield _headline_line(summary)
    yield from (_labelled(*line) for line in grounds(summary))
    yield from _problems(summary)
    new, repeated = new_and_repeated_notes(summary)
    shown = [] if details else new[:_MOST_NOTES]
    yield from (_labelled("Note", str(note)) for note in shown)
    yield _labelled("Next", "  # ".join(next_steps(summary, target)[0]))
    pages = " and ".join(near(summary[key]) for key in ("report", "card") if summary[key])
    if not details and (more := len(new) + len(repeated) - len(shown)):
        pages += f"; {counted(more, 'more note')} with --details"
    yield _labelled("Report", pages)


def short_run_text(summary: Json, labels: Collection[str]) -> Iterator[Block]:
    """Yield only what was decided, the `grounds` that have some ``labels``, and what is wrong."""
    yield _headline_line(summary)
    yield from (_labelled(label, text) for label, text in grounds(summary) if label in labels)
    yield from _problems(summary)


def headline(summary: Json) -> str:
    """Say what was decided."""
    version, champion = summary["version"], summary["champion"]
    if summary["outcome"] == "promoted":
        return f"Version {version} is the new champion."
    staying = f"version {champion} stays champion" if champion else "there is no champion yet"
    if summary["outcome"] == "unchanged":
        waits = f" Version {summary['waiting']} waits for approval." if summary["waiting"] else ""
        return f"No new version was made; {staying}.{waits}"
    if summary["awaiting_approval"]:
        return f"Version {version} passed the gate and waits for approval; {staying}."
    return f"Version {version} is held as the challenger; {staying}."


def reason(summary: Json) -> str:
    """Return the reason for the outcome, unless that is a failed check which an alert tells."""
    failed = summary["evidence"].get("failed_check")
    is_told = any(alert.code == failed for alert in findings_in(summary, "alert"))
    return "" if is_told else summary["reason"]


def grounds(summary: Json) -> list[tuple[str, str]]:
    """Return labelled sentences on why it was decided, and on what evidence."""
    health = None if summary["score"] or summary["degraded"] else summary["health"]
    sentences = {
        "Why": reason(summary),
        "Score": score_sentence(summary),
        "Evidence": evidence_sentence(summary),
        **model_grounds(summary),
        "Adapting": " ".join(f.text for f in findings_in(summary) if f.code in _ADAPTING),
        "Health": health["message"] if health else "",
        "Segments": _segments_sentence(summary),
        "Incumbent": _incumbent_sentence(summary["incumbent"]),
        "Shift": _shift_sentence(summary),
    }
    return [(label, text) for label, text in sentences.items() if text]


def cautions(summary: Json) -> list[Finding]:
    """Return what is wrong but no alert: the warnings, and a decision that misses its aim."""
    missed = (note for note in findings_in(summary, "note") if note.code == "decision_shortfall")
    return [*findings_in(summary, "warning"), *missed]


def new_and_repeated_notes(summary: Json) -> tuple[list[Finding], list[Finding]]:
    """Split the other notes into the new ones and those that the last run had too."""
    notes = [note for note in findings_in(summary, "note") if note.code not in _TOLD_ELSEWHERE]
    repeated = [note for note in notes if str(note) in summary["repeated_notes"]]
    return [note for note in notes if note not in repeated], repeated


def next_steps(summary: Json, target: object) -> list[tuple[str, str]]:
    """Return up to two commands with their purposes, the most pressing first.

    ``target`` is the job's.
    """
    name, counts, steps = summary["name"], summary["rows"], []
    rows = shlex.quote(near(target)) if isinstance(target, str) else "FILE"
    held = summary["outcome"] == "held" and not summary["awaiting_approval"]
    if summary["waiting"]:
        approve = f'fewshift promote {name} {summary["waiting"]} --reason "WHY"'
        steps.append((approve, "approves it"))
    to_label = counts["target"] > counts["target_labelled"] and not summary["labels_arrive"]
    if to_label and (held or summary["degraded"] or not counts["target_labelled"]):
        suggest = f"fewshift suggest {name} {rows} --count 50 --out to_label.csv"
        steps.append((suggest, "picks rows to label"))
    if summary["champion"] is not None and not summary["degraded"]:
        steps.append((f"fewshift predict {name} {rows} --out predictions.csv", "uses the champion"))
    return [*steps, (f"fewshift status {name}", "shows its versions")][:2]


def score_text(figures: Json) -> str:
    """State the score and the rows that it rests on."""
    return f"{score_sentence(figures)} {evidence_sentence(figures)}"


def score_sentence(figures: Json) -> str:
    """State the score, with its interval, beside chance and the baseline."""
    if not (score := figures["score"]):
        return ""
    name = METRIC_NAMES[score["metric"]]
    if figures["positive"] is not None:
        name += f" for {class_phrase(figures['label'], figures['positive'])}"
    if score["value"] is None:
        return f"These rows give no {name}."
    value, low, high = (figure(score[key]) for key in ("value", "low", "high"))
    baseline = f"for {score.get('baseline_name', 'plain LightGBM')}"  # as before 0.4
    rivals = {"by chance": score.get("chance"), baseline: score.get("baseline")}
    beside = " and ".join(f"{figure(v)} {who}" for who, v in rivals.items() if v is not None)
    against = f", against {beside}" if beside else ""
    return f"{value} {name} (90% interval {low} to {high}){against}."


def evidence_sentence(figures: Json) -> str:
    """Say which rows the score rests on, and how many of them are of the rarest class."""
    if not (score := figures["score"]):
        return ""
    rows = counted(score["rows"], f"labelled {score.get('rests_on', 'held-out')} row")
    text = f"A forecast of the latest {rows}" if score.get("forecast") else f"{rows}, out of fold"
    if (rarest := score.get("rarest_rows")) is not None:
        text += f", with {rarest:,} of the rarest class"
        text += f", {quoted(score['rarest_class'])}" if "rarest_class" in score else ""
    doubt = " That is too few to tell how good it is." if score.get("too_few") else ""
    return f"{text}.{doubt}"


def decision_sentence(figures: Json) -> str:
    """Say when a row is flagged, and what that gives on the rows of the score."""
    if not (found := figures.get("flagging") or figures["decision"]):
        return ""
    asked, positive = (figures["decision"] or {}).get("asked"), figures["positive"]
    if found["threshold"] is not None:
        flagged = "a row" if positive is None else class_phrase(figures["label"], positive)
        rule = f"Flags {flagged} from a probability of {found['threshold']:.3g}{_aim(asked)}"
    elif asked:
        rule = "Gives the answer of least expected cost"
    else:
        rule = f"Gives the class that suits {METRIC_NAMES[figures['score']['metric']]}"
        rule += "" if positive is None else f"; for {quoted(positive)}"
    shares = {"flagged": "flag_rate", "recall": "recall", "precision": "precision"}
    parts = [f"{percent(found[k])} {word}" for word, k in shares.items() if found[k] is not None]
    if found["cost"] is not None:
        parts.append(f"a cost of {amount(found['cost'])} a row")
    if (constant := found.get("constant_cost")) is not None:
        parts[-1] += f" against {amount(constant)} for the cheapest constant answer"
    text = f"{rule}: {', '.join(parts)}." if parts else f"{rule}."
    mistakes = [
        f"{mistake['share']:.0%} of {quoted(mistake['truth'])} rows {quoted(mistake['answer'])}"
        for mistake in found.get("mistakes", ())
    ]
    if not mistakes:
        return text
    advice = "" if asked else " `decision: {costs: ...}` weighs such mistakes."
    return f"{text} It calls {', '.join(mistakes)}.{advice}"


def model_grounds(figures: Json) -> dict[str, str]:
    """Return labelled sentences on a version: its decision, what it undoes, and its history."""
    sentences = {
        "Decision": decision_sentence(figures),
        "Undone": " ".join(change["text"] for change in figures.get("undone") or ()),
        "History": _history_sentence(figures.get("history")),
    }
    return {label: text for label, text in sentences.items() if text}


def weakest_first(segments: Sequence[Json]) -> list[Json]:
    """Order segments by score. Those that are too small to tell come last, the largest first."""

    def order(segment: Json) -> tuple[bool, float]:
        unsure = not _is_large_enough(segment)
        return unsure, -segment["rows"] if unsure else segment["score"]["value"]

    return sorted(segments, key=order)


def _aim(asked: Json | None) -> str:
    ((kind, wanted),) = (asked or {"threshold": None}).items()
    if kind == "costs":
        missed, false_alarm = wanted["missed"], wanted["false_alarm"]
        return f", as a miss costs {missed:,g} and a false alarm {false_alarm:,g}"
    return "" if kind == "threshold" else f", for a {kind.replace('_', ' ')} of {100 * wanted:.4g}%"


def _history_sentence(gain: Json | None) -> str:
    if not gain:
        return ""
    return (
        f"{counted(gain['features'], 'feature')} from {listed(gain['tables'])} take plain trees "
        f"from {figure(gain['flat'])} to {figure(gain['with_history'])} "
        f"{METRIC_NAMES[gain['metric']]} ({gain['low']:+.2f} to {gain['high']:+.2f}), on the "
        f"latest {counted(gain['rows'], 'row')}."
    )


def _segments_sentence(summary: Json) -> str:
    if not (segments := summary["segments"]):
        return ""
    if not (large := list(filter(_is_large_enough, weakest_first(segments)))):
        return f"All {len(segments)} have too few rows of some class to tell."
    lowest = large[0]
    value, low, high = (figure(lowest["score"][key]) for key in ("value", "low", "high"))
    text = "" if summary["score"] else f"For version {lowest['version']}. "
    text += (
        f"Lowest is {lowest['column']} = {quoted(lowest['value'])}: {value} ({low} to {high}) on "
        f"{counted(lowest['rows'], 'row')}."
    )
    if small := len(segments) - len(large):
        text += f" Too few rows to tell in {small} of {len(segments)}."
    return text


def _is_large_enough(segment: Json) -> bool:
    if not segment["score"]:
        return False
    if segment["positive_rows"] is None:  # of many classes, one is scarce in nearly any segment
        return segment["rows"] >= _FEWEST_OF_MANY_CLASSES
    return segment["rarest_rows"] >= _FEWEST_OF_A_CLASS


def _incumbent_sentence(incumbent: Json | None) -> str:
    if not incumbent or incumbent["score"] is None:
        return ""
    champion = incumbent["champion_score"]
    beside = "" if champion is None else f" (champion {figure(champion)})"
    return (
        f"{incumbent['uri']}: {METRIC_NAMES[incumbent['metric']]} {figure(incumbent['score'])}"
        f"{beside} on {incumbent['rows']:,} labelled target rows."
    )


def _shift_sentence(summary: Json) -> str:
    if not (shift := summary["shift"]):
        return ""
    names = {"Broken": shift["broken"], "Moved": shift["moved"], "Dropped": summary["dropped"]}
    parts = [f"{state}: {listed(columns, 3)}." for state, columns in names.items() if columns]
    if shift["class_mix_changed"]:
        parts.append("The class mix changed.")
    return " ".join(parts) or ("A little in many columns." if shift["shifted"] else "None found.")


def _labelled(label: str, text: str) -> str:
    return f"{label + ':':<10} {text}"


def _headline_line(summary: Json) -> Line:
    return Line(headline(summary), "good" if summary["outcome"] == "promoted" else "bold")


def _problems(summary: Json) -> Iterator[Block]:
    yield from map(finding_line, findings_in(summary, "alert"))
    yield from (Line(f"Warning: {caution}", "warning") for caution in cautions(summary))


def _details(summary: Json) -> Iterator[Block]:
    if summary["score"]:
        yield from ("", _recipes_table(summary))
    if summary["segments"]:
        yield from ("", _segments_table(summary["segments"]))
    yield from map(finding_line, findings_in(summary, "note"))
    if summary["compare"]:
        yield f"Beside the version before it, in MLflow: {summary['compare']}"


def _recipes_table(summary: Json) -> TextTable:
    score = summary["score"]
    rows = [["the model", figure(score["value"]), "", ""]]
    for recipe in sorted(summary["recipes"], key=lambda r: (-r["weight"], -(r["score"] or 0))):
        name, weight = recipe["name"], f"{recipe['weight']:.2f}"
        remark = recipe["problem"] or ("the baseline" if recipe["baseline"] else "")
        rows.append([name, figure(recipe["score"]), weight, remark[:100]])
    rows.append(["chance", figure(score["chance"]), "", "the same answer for every row"])
    return TextTable(["recipe", score["metric"], "weight", ""], rows)


def _segments_table(segments: Sequence[Json]) -> TextTable:
    keys = ("score", "recall", "false_alarm_rate", "flag_rate")
    rows = []
    for segment in segments:
        name = f"{segment['column']} = {segment['value']}"[:40]
        rows.append([name, f"{segment['rows']:,}", *(with_interval(segment[key]) for key in keys)])
    return TextTable(["segment", "rows", "score", "recall", "false alarms", "flagged"], rows)
