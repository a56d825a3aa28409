"""What a run did, as the JSON object that `train --json`, Prefect and the webhook all get."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fewshift.errors import InputError
from fewshift.registry import Ruling, without_nan
from fewshift.registry.derived import DERIVED_FROM
from fewshift.report.brief import headline as headline
from fewshift.retraining._inputs import RunInputs
from fewshift.retraining.figures import MOST_ANSWERED_ROWS
from fewshift.retraining.promotion import Checkup, with_checkup
from fewshift.shift import ShiftDiagnosis
from fewshift.training import Outcome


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
    }
    summary |= figures
    notes = [*inputs.notes, *checkup.notes]
    if isinstance(result, Trained):
        summary |= _trained(result)
        notes += result.outcome.notes
    # A champion that has just been replaced is no longer a danger.
    degraded = health is not None and health.degraded and summary["champion"] == state.champion
    alerts = []
    if health is not None and degraded:
        alerts.append(f"The champion, version {state.champion}, is degraded. {health.message}")
    # An outage harms a new champion as much as the one that it replaces.
    outages = health.outages if health else ()
    alerts += [outage.alert for outage in outages if outage.matters]
    summary |= {"degraded": degraded, "alerts": alerts, "notes": list(dict.fromkeys(notes))}
    summary["repeated_notes"] = [note for note in summary["notes"] if note in inputs.said]
    summary["warnings"] = _unexpected_answers(inputs) if summary["outcome"] != "promoted" else []
    summary["warnings"] += [outage.alert for outage in outages if not outage.matters]
    if not isinstance(result, Trained):
        return with_checkup(without_nan(summary), checkup, None)
    summary["alerts" if summary["outcome"] == "promoted" else "warnings"] += _lost_decision(
        inputs, result
    )
    return with_checkup(without_nan(summary), checkup, result.ruling)


def _lost_decision(inputs: RunInputs, result: Trained) -> list[str]:
    """Say so if the champion's decision came from `fewshift decide`, and the job's is another."""
    state, champion = inputs.state, inputs.champion
    if (
        champion is None
        or state.champion is None
        or DERIVED_FROM not in state.versions[state.champion].tags
    ):
        return []
    if champion.model.decision == result.outcome.model.decision:
        return []
    return [
        f"Version {result.ruling.version} follows the job's decision, not the one that `fewshift "
        f"decide` gave version {state.champion}. To keep that one, put `decision: "
        f"{json.dumps(champion.model.decision)}` in the job file."
    ]


def _unexpected_answers(inputs: RunInputs) -> list[str]:
    """Warn, before any label has come, if the champion's answers on the target are unusual."""
    if inputs.champion is None or inputs.tables.target is None:
        return []
    model, rows = inputs.champion.model, inputs.tables.target.frame
    try:
        predictions = model.predict(
            rows.sample(min(len(rows), MOST_ANSWERED_ROWS), random_state=0)
        )[0]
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
