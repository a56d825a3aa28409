"""What a run did, as the JSON object that `train --json`, Prefect and the webhook all get."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.registry.history import Ruling
from fewshift.registry.inputs import RunInputs
from fewshift.registry.runs import without_nan
from fewshift.registry.standing import Checkup
from fewshift.registry.versions import DERIVED_FROM
from fewshift.report.figures import MOST_ANSWERED_ROWS
from fewshift.training.outcome import Outcome

# A decision that flags this share of the rows is little different from flagging them all.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Trained:
    """A new version: its fit, and what the gate made of it."""

    outcome: Outcome
    ruling: Ruling


def summary_of(
    run_id: str,
    inputs: RunInputs,
    diagnosis: ShiftDiagnosis | None,
    checkup: Checkup,
    result: Trained | str,
    figures: Mapping[str, Any],
) -> dict[str, Any]:
    """Sum a run up, under keys that are promised to users' programs.

    ``result`` is the reason, if no version was made. ``figures`` are the new version's, or
    without one the ``segments`` alone.
    """
    state, target, health = inputs.state, inputs.dataset.target, checkup.health
    undone = checkup.rollback
    summary: dict[str, Any] = {
        "name": state.name,
        "run_id": run_id,
        "version": state.last_judged,
        "champion": state.champion,
        "outcome": "unchanged",
        "awaiting_approval": state.waiting is not None,
        "waiting": state.waiting,
        "reason": result,
        "rows": {
            "source": len(inputs.dataset.source),
            "target": 0 if target is None else len(target),
            "target_labelled": 0 if target is None else int((target.codes >= 0).sum()),
        },
        "label": inputs.survey.roles.label,
        "positive": inputs.champion and inputs.champion.claims.positive,
        "score": None,
        "metrics": {},
        "flagging": None,
        "decision": None,
        "recipes": [],
        "dropped": [],
        "evidence": {},
        "shift": diagnosis and _shift(diagnosis),
        "health": health and {"version": state.champion, **asdict(health)},
        "incumbent": checkup.incumbent_score,
        "rollback": undone
        and {
            "from": undone.previous,
            "to": undone.version,
            "reason": undone.reason,
            "evidence": undone.evidence,
        },
        **figures,
    }
    notes = [*inputs.notes, *checkup.notes]
    if isinstance(result, Trained):
        summary |= _trained(result)
        notes += result.outcome.notes
    # A champion that has just been replaced is no longer a danger.
    summary["degraded"] = bool(health and health.degraded and summary["champion"] == state.champion)
    summary["notes"] = list(dict.fromkeys(notes))
    summary["repeated_notes"] = [note for note in summary["notes"] if note in inputs.said]
    promoted, alerts = summary["outcome"] == "promoted", _alerts(summary, checkup)
    warnings = [] if promoted else _unexpected_answers(inputs)
    # An outage harms a new champion as much as the one that it replaces.
    for outage in health.outages if health else ():
        (alerts if outage.matters else warnings).append(outage.alert)
    if isinstance(result, Trained):
        (alerts if promoted else warnings).extend(_lost_decision(inputs, result))
        warnings += flags_nearly_all(summary)
    return without_nan(summary | {"alerts": alerts, "warnings": warnings})


def _alerts(summary: dict[str, Any], checkup: Checkup) -> list[str]:
    alerts, evidence, incumbent = list(checkup.alerts), summary["evidence"], summary["incumbent"]
    if undone := checkup.rollback:
        alerts.insert(0, f"Rolled back to version {undone.version}. {undone.reason}")
    if evidence.get("alert"):
        alerts.append(summary["reason"])
    if incumbent and incumbent["ahead"] and summary["outcome"] != "promoted":
        alerts.append(
            f"The incumbent is clearly ahead of the champion: {incumbent['metric']} "
            f"{incumbent['score']:.3f} against {incumbent['champion_score']:.3f}, on "
            f"{incumbent['rows']:,} labelled target rows."
        )
    if summary["degraded"]:
        doubtful = evidence.get("failed_check") == "newest_labels"
        alerts.append(
            f"The champion, version {summary['champion']}, is degraded. "
            f"{summary['health']['message']}{' This score rests on those doubtful labels.' * doubtful}"
        )
    return alerts


def flags_nearly_all(figures: Mapping[str, Any]) -> list[str]:
    """Warn of a default threshold that flags nearly every row, as the best F1 of a weak model does."""
    rate, precision = (figures["flagging"][key] or 0 for key in ("flag_rate", "precision"))
    if figures["decision"] or rate < _NEARLY_ALL or precision > 1 / 2:
        return []
    return [
        f"It flags {rate:.0%} of the rows, most of them wrongly: it ranks them too weakly for the "
        "metric's own threshold. Give the job a `decision`, such as a `flag_rate` or `costs`."
    ]


def _lost_decision(inputs: RunInputs, result: Trained) -> list[str]:
    """Say so if the champion's decision came from `fewshift decide`, and the job's is another."""
    number, asked = inputs.state.champion, inputs.champion and inputs.champion.model.decision
    derived = number is not None and DERIVED_FROM in inputs.state.versions[number].tags
    if not derived or asked == result.outcome.model.decision:
        return []
    return [
        f"Version {result.ruling.version} follows the job's decision, not the one that `fewshift "
        f"decide` gave version {number}. To keep that one, put `decision: {json.dumps(asked)}` in "
        "the job file."
    ]


def _unexpected_answers(inputs: RunInputs) -> list[str]:
    """Warn, before any label has come, if the champion's answers on the target are unusual."""
    if inputs.champion is None or inputs.tables.target is None:
        return []
    model, rows = inputs.champion.model, inputs.tables.target.frame
    sample = rows.sample(min(len(rows), MOST_ANSWERED_ROWS), random_state=0)
    try:
        predictions = model.predict(sample)[0]
    except InputError:  # which its health check has said
        return []
    return [f"Version {inputs.state.champion}: {text}" for text in model.unexpected(predictions)]


def _shift(diagnosis: ShiftDiagnosis) -> dict[str, Any]:
    worst = [diagnosis.features[i] for i in diagnosis.worst_first()]
    return {
        "shifted": diagnosis.shifted,
        "overall": diagnosis.overall,
        "class_mix_changed": diagnosis.class_mix_changed,
        **{state: [f.name for f in worst if f.state == state] for state in ("moved", "broken")},
    }


def _trained(result: Trained) -> dict[str, Any]:
    ruling = result.ruling
    return {
        "version": ruling.version,
        "champion": ruling.champion,
        "outcome": ruling.action,
        "awaiting_approval": ruling.awaits,
        "waiting": ruling.version if ruling.awaits else None,
        "reason": ruling.reason,
        "evidence": ruling.evidence,
        "recipes": [
            {
                "name": recipe.name,
                "score": recipe.estimate and recipe.estimate.value,
                "weight": recipe.weight,
                "seconds": recipe.seconds,
                "problem": recipe.error or recipe.skipped,
            }
            for recipe in result.outcome.recipes
        ],
    }
