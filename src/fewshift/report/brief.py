"""A run's verdict in a few sentences, which the terminal, the report, MLflow and the card share.

Each function takes a run's summary or a version's figures, which have the same keys.
"""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from fewshift.findings import counted, figure, listed, near, quoted
from fewshift.report.pages import METRIC_NAMES, percent

Summary = Mapping[str, Any]
# With fewer rows, of a class or in all, a segment is too uncertain to be called the weakest.
_FEWEST_OF_A_CLASS, _FEWEST_OF_MANY_CLASSES = 10, 50


def headline(summary: Summary) -> str:
    """Say what was decided."""
    version, champion = summary["version"], summary["champion"]
    if summary["outcome"] == "promoted":
        return f"Version {version} is the new champion."
    staying = f"version {champion} stays champion" if champion else "there is no champion yet"
    if summary["outcome"] == "unchanged":
        waits = summary.get("waiting")
        return (
            f"No new version was made; {staying}."
            + bool(waits) * f" Version {waits} waits for approval."
        )
    if summary.get("awaiting_approval"):
        return f"Version {version} passed the gate and waits for approval; {staying}."
    return f"Version {version} is held as the challenger; {staying}."


def findings(summary: Summary) -> list[tuple[str, str]]:
    """Return labelled sentences on why, and on what evidence."""
    health = None if summary["score"] or summary["degraded"] else summary["health"]
    found = {
        "Why": "" if summary["reason"] in summary["alerts"] else summary["reason"],
        "Score": score_sentence(summary),
        "Evidence": evidence_sentence(summary),
        "Decision": decision_sentence(summary),
        "Health": health and health["message"],
        "Segments": _segments_sentence(summary),
        "Incumbent": _incumbent_sentence(summary["incumbent"]),
        "Shift": _shift_sentence(summary),
    }
    return [(label, text) for label, text in found.items() if text]


def cautions(summary: Summary) -> list[str]:
    """List what is wrong but no alert: the warnings, and a decision that misses its aim."""
    shortfall = (summary["decision"] or {}).get("shortfall")
    return [*summary["warnings"], *filter(None, [shortfall])]


def next_steps(summary: Summary, target: object = None) -> list[tuple[str, str]]:
    """Return commands and what each is for, the most pressing first. ``target`` is the job's."""
    name, counts, steps = summary["name"], summary["rows"], []
    rows = shlex.quote(near(target)) if isinstance(target, str) else "FILE"
    held = summary["outcome"] == "held" and not summary["awaiting_approval"]
    if summary["waiting"]:
        approve = f'fewshift promote {name} {summary["waiting"]} --reason "WHY"'
        steps.append((approve, "approves it"))
    unlabelled = counts["target"] > counts["target_labelled"]
    if unlabelled and (held or summary["degraded"] or not counts["target_labelled"]):
        steps.append(
            (f"fewshift suggest {name} {rows} --count 50 --out to_label.csv", "picks rows to label")
        )
    if summary["champion"] is not None and not summary["degraded"]:
        steps.append((f"fewshift predict {name} {rows} --out predictions.csv", "uses the champion"))
    return [*steps, (f"fewshift status {name}", "shows its versions")][:2]


def score_sentence(figures: Summary) -> str:
    """State the one score, with its interval, beside chance and the baseline."""
    if not (score := figures.get("score")):
        return ""
    name = METRIC_NAMES[score["metric"]]
    if (positive := figures.get("positive")) is not None:
        name += f" for {class_phrase(figures.get('label'), positive)}"
    if score["value"] is None:
        return f"These rows give no {name}."
    rivals = {"by chance": score.get("chance"), "for plain LightGBM": score.get("baseline")}
    beside = " and ".join(f"{figure(v)} {who}" for who, v in rivals.items() if v is not None)
    return (
        f"{figure(score['value'])} {name} (90% interval {figure(score['low'])} to "
        f"{figure(score['high'])}){beside and ', against '}{beside}."
    )


def evidence_sentence(figures: Summary) -> str:
    """Say which rows the score rests on, and how many of them are of the rarest class."""
    if not (score := figures.get("score")):
        return ""
    rows = counted(score["rows"], f"labelled {score.get('rests_on', 'held-out')} row")
    text = f"A forecast of the latest {rows}" if score.get("forecast") else f"{rows}, out of fold"
    if (rarest := score.get("rarest_rows")) is not None:
        text += f", with {rarest:,} of the rarest class"
        text += f", {quoted(score['rarest_class'])}" if "rarest_class" in score else ""
    return f"{text}." + " That is too few to tell how good it is." * score.get("too_few", False)


def decision_sentence(figures: Summary) -> str:
    """Say when a row is flagged, and what that gives on the rows of the score."""
    if not (found := figures.get("flagging") or figures.get("decision")):
        return ""
    asked, positive = (figures["decision"] or {}).get("asked"), figures.get("positive")
    if found["threshold"] is not None:
        flagged = "a row" if positive is None else class_phrase(figures.get("label"), positive)
        rule = f"Flags {flagged} from a probability of {found['threshold']:.3g}{_aim(asked)}"
    elif asked:
        rule = "Gives the answer of least expected cost"
    else:
        rule = f"Gives the class that suits {METRIC_NAMES[figures['score']['metric']]}"
        rule += "" if positive is None else f"; for {quoted(positive)}"
    shares = {"flag_rate": "flagged", "recall": "recall", "precision": "precision"}
    parts = [
        f"{percent(found[key])} {word}" for key, word in shares.items() if found[key] is not None
    ]
    if found["cost"] is not None:
        parts.append(f"a cost of {amount(found['cost'])} a row")
    if (constant := found.get("constant_cost")) is not None:
        parts[-1] += f" against {amount(constant)} for the cheapest constant answer"
    return f"{rule}: {', '.join(parts)}." if parts else f"{rule}."


def action_of(ruling: Summary) -> str:
    """Name what an entry of a model's history did."""
    if ruling["evidence"].get("approved"):
        return "approved"
    if ruling["evidence"].get("awaiting_approval"):
        return "left for approval"
    return "moved in MLflow" if ruling["action"] == "moved" else ruling["action"].replace("_", " ")


def class_phrase(label: str | None, positive: Any) -> str:
    """Name the positive class with its column, since a class such as 1 says nothing alone.

    >>> class_phrase("fraud", 1)
    "fraud = '1'"
    """
    return f"class {quoted(positive)}" if label is None else f"{label} = {quoted(positive)}"


def amount(cost: float) -> str:
    """Spell a cost to four digits or so, and never with an exponent."""
    return f"{cost:,.{3 if cost < 10 else 1 if cost < 1000 else 0}f}"


def weakest(segments: Sequence[Summary]) -> list[Summary]:
    """Order segments by score, lowest first. Those too small to tell come last."""

    def order(segment: Summary) -> tuple[bool, float]:
        unsure = not _can_be_told(segment)
        return unsure, -segment["rows"] if unsure else segment["score"]["value"]

    return sorted(segments, key=order)


def _aim(asked: Summary | None) -> str:
    ((kind, wanted),) = (asked or {"threshold": None}).items()
    if kind == "costs":
        return (
            f", as a miss costs {wanted['missed']:,g} and a false alarm {wanted['false_alarm']:,g}"
        )
    return "" if kind == "threshold" else f", for a {kind.replace('_', ' ')} of {100 * wanted:.4g}%"


def _segments_sentence(summary: Summary) -> str:
    if not summary["segments"]:
        return ""
    segments = summary["segments"]
    told = [segment for segment in weakest(segments) if _can_be_told(segment)]
    if not told:
        return f"All {len(segments)} have too few rows of some class to tell."
    low, score, unsure = told[0], told[0]["score"], len(segments) - len(told)
    whose = "" if summary["score"] else f"For version {low['version']}. "
    return (
        f"{whose}Lowest is {low['column']} = {quoted(low['value'])}: {figure(score['value'])} "
        f"({figure(score['low'])} to {figure(score['high'])}) on {counted(low['rows'], 'row')}."
        + bool(unsure)
        * f" Too few rows to tell in {unsure} of {len(segments)}."
    )


def _can_be_told(segment: Summary) -> bool:
    if segment["positive_rows"] is None:  # of many classes, one is scarce in nearly any segment
        return bool(segment["score"]) and segment["rows"] >= _FEWEST_OF_MANY_CLASSES
    return bool(segment["score"]) and segment["rarest_rows"] >= _FEWEST_OF_A_CLASS


def _incumbent_sentence(incumbent: Summary | None) -> str:
    if not incumbent or incumbent["score"] is None:
        return ""
    champion = incumbent["champion_score"]
    beside = "" if champion is None else f" (champion {figure(champion)})"
    return (
        f"{incumbent['uri']}: {METRIC_NAMES[incumbent['metric']]} {figure(incumbent['score'])}"
        f"{beside} on {incumbent['rows']:,} labelled target rows."
    )


def _shift_sentence(summary: Summary) -> str:
    if not (shift := summary["shift"]):
        return ""
    names = {"Broken": shift["broken"], "Moved": shift["moved"], "Dropped": summary["dropped"]}
    parts = [f"{state}: {listed(columns, 3)}." for state, columns in names.items() if columns]
    parts += ["The class mix changed."] * shift["class_mix_changed"]
    return " ".join(parts) or ("A little in many columns." if shift["shifted"] else "None found.")
