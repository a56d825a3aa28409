"""What a run did and found, as the one JSON object from which every account of it is made."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.findings import Finding, as_json, texts, without_nan
from fewshift.gate.health import champion_segments
from fewshift.jobs.job import Job
from fewshift.registry.figures import read_figures
from fewshift.registry.inputs import GateResult, RunInputs
from fewshift.registry.runs import Run, comparison_link
from fewshift.registry.state import Ruling
from fewshift.registry.store import Store
from fewshift.registry.versions import DERIVED_FROM, RegisteredVersion
from fewshift.report.alerts import champion_findings, gate_findings, standing
from fewshift.report.text import Json
from fewshift.tables.names import SUGGESTED
from fewshift.training.outcome import Outcome

# A decision that flags this share of the rows is little different from flagging them all.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Trained:
    """A new version: its fit, what was stored of it, and what the gate made of it."""

    outcome: Outcome
    version: RegisteredVersion
    gate: GateResult


def summary_of(
    run: Run, job: Job, inputs: RunInputs, diagnosis: ShiftDiagnosis | None, result: Trained | str
) -> dict[str, Any]:
    """Sum a run up, as `train --json` does. ``result`` is the reason if nothing was trained.

    The paths of its pages are added by whoever writes them.
    """
    trained = result if isinstance(result, Trained) else None
    state, target = inputs.state, inputs.dataset.target
    summary: dict[str, Any] = {
        "name": state.name,
        "run_id": run.id,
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
        "labels_arrive": _labels_arrive(job, inputs),
        "label": inputs.gate_data.roles.label,
        "positive": inputs.champion and inputs.champion.training.positive,
        "score": None,
        "metrics": {},
        "flagging": None,
        "decision": None,
        "recipes": [],
        "dropped": [],
        "undone": [],
        "history": None,
        "evidence": {},
        "shift": diagnosis and _shift(diagnosis),
        "health": inputs.health and {"version": state.champion, **inputs.health.to_dict()},
        "degraded": bool(inputs.health and inputs.health.degraded),
        "incumbent": inputs.incumbent_score,
        "rollback": None,
        "card": None,
        "compare": None,
    }
    if undone := inputs.rollback:
        grounds = {"reason": undone.reason, "evidence": undone.evidence}
        summary["rollback"] = {"from": undone.previous, "to": undone.version, **grounds}
    if trained:
        summary |= _new_version(run.store, trained)
        # One that has just been replaced is no danger.
        summary["degraded"] &= summary["champion"] == state.champion
    else:
        summary["segments"] = _standing_segments(run.store, inputs)
    found = list(_findings(inputs, trained))
    # A version that faulty data spoiled is not in play: its own faults only follow from that.
    failed = summary["evidence"].get("failed_check")
    spoiled = any(f.code == failed and f.severity == "alert" for f in found)
    findings = standing(found, [summary["champion"], *[summary["version"]] * (not spoiled)])
    told = {found.subject for found in inputs.last_findings}
    summary |= as_json(findings)
    summary["repeated_notes"] = texts((f for f in findings if f.subject in told), "note")
    return without_nan(summary)


def with_doubts(inputs: RunInputs, result: Trained | str) -> RunInputs:
    """Take out of the champion's health what rests on labels that the gate says decide nothing."""
    if inputs.health is None:
        return inputs
    ruling = result.gate.ruling if isinstance(result, Trained) else _ruling_on_same(inputs)
    health, alert = inputs.health.given(ruling.evidence if ruling else {})
    return replace(inputs, health=health).noting(*filter(None, [alert]))


def flags_nearly_all(figures: Json) -> bool:
    """Tell whether a default threshold flags nearly every row, as the best F1 of a weak model does."""
    rate, precision = (figures["flagging"][key] or 0 for key in ("flag_rate", "precision"))
    return not figures["decision"] and rate >= _NEARLY_ALL and precision <= 1 / 2


def _findings(inputs: RunInputs, trained: Trained | None) -> Iterator[Finding]:
    """Yield all that a run has to tell, in the order in which each severity is shown."""
    number, champion = inputs.state.champion, inputs.champion
    if trained:
        yield from gate_findings(trained.gate.verdict, trained.version.number, number)
        if trained.gate.promoted:
            number, champion = trained.version.number, trained.version.package.version
    elif ruling := _ruling_on_same(inputs):  # what held that version is still there
        failed = ruling.evidence.get("failed_check")
        yield from (f for f in inputs.last_findings if f.code == failed and f.severity == "alert")
    yield from inputs.notes
    if inputs.health and champion and number:
        data, is_new = inputs.gate_data, number != inputs.state.champion
        yield from champion_findings(data, inputs.health, champion, number, is_new=is_new)
    yield from _incumbent_ahead(inputs)
    if trained is None:
        return
    yield from _lost_decision(inputs, trained)
    if flags_nearly_all(figures := trained.version.figures):
        yield Finding(
            "flags_nearly_all",
            f"It flags {figures['flagging']['flag_rate']:.0%} of the rows, most of them wrongly: it "
            "ranks them too weakly for the metric's own threshold.",
            "warning",
            version=trained.version.number,
            advice="Give the job a `decision`, such as a `flag_rate` or `costs`.",
        )
    yield from trained.outcome.notes


def _labels_arrive(job: Job, inputs: RunInputs) -> bool:
    """Tell whether labels come by themselves, so that nobody need pick rows to label."""
    if job.has_label_keys:
        return True
    if any(SUGGESTED in table.frame for table in inputs.tables.sides):
        return False
    if (late := inputs.tables.labels) is not None and len(late.frame):
        return True
    # A watched location may have had labels only in its first rows.
    health, newest = inputs.health, inputs.gate_data.newest
    goes_on = health is None or health.score is not None or bool(newest.labelled.any())
    return job.watch is not None and goes_on


def _ruling_on_same(inputs: RunInputs) -> Ruling | None:
    """Return the gate's ruling on the last version, if that had the very inputs of this run."""
    own = (past for past in inputs.state.history if past.version == inputs.state.last_judged)
    return next(own, None) if inputs.same_inputs else None


def _incumbent_ahead(inputs: RunInputs) -> Iterator[Finding]:
    if (score := inputs.incumbent_score) and score["ahead"] and inputs.state.champion:
        yield Finding(
            "incumbent_ahead",
            f"The incumbent is clearly ahead of the champion: {score['metric']} "
            f"{score['score']:.3f} against {score['champion_score']:.3f}, on "
            f"{score['rows']:,} labelled target rows.",
            "alert",
            version=inputs.state.champion,
            advice="Let the incumbent answer until a version beats it.",
        )


def _lost_decision(inputs: RunInputs, trained: Trained) -> Iterator[Finding]:
    """Say so if the champion's decision came from `fewshift decide`, and the job's is another."""
    number, ruling = inputs.state.champion, trained.gate.ruling
    if number is None or inputs.champion is None:
        return
    asked, tags = inputs.champion.model.decision, inputs.state.versions[number].tags
    if DERIVED_FROM in tags and asked != trained.outcome.model.decision:
        yield Finding(
            "decision_lost",
            f"Version {ruling.version} follows the job's decision, not the one that `fewshift "
            f"decide` gave version {number}.",
            "alert" if trained.gate.promoted else "warning",
            version=ruling.version,
            advice=f"To keep that one, put `decision: {json.dumps(asked)}` in the job file.",
        )


def _new_version(store: Store, trained: Trained) -> dict[str, Any]:
    ruling, state, figures = trained.gate.ruling, trained.gate.state, trained.version.figures
    rival = ruling.previous or max(state.versions.keys() - {ruling.version}, default=None)
    pair = [rival, ruling.version] if rival and rival in state.versions else None
    return {
        **figures,
        "version": ruling.version,
        "champion": ruling.champion,
        "outcome": ruling.action,
        "awaiting_approval": ruling.awaits,
        "waiting": ruling.version if ruling.awaits else None,
        "reason": ruling.reason,
        "evidence": ruling.evidence,
        "compare": pair and comparison_link(store, state, pair),
        "segments": _of_version(figures["segments"], ruling.version),
        "recipes": [
            {
                "name": recipe.name,
                "score": recipe.estimate and recipe.estimate.value,
                "weight": recipe.weight,
                "baseline": recipe is trained.outcome.baseline,
                "seconds": recipe.seconds,
                "problem": recipe.error or recipe.skipped,
            }
            for recipe in trained.outcome.recipes
        ],
    }


def _standing_segments(store: Store, inputs: RunInputs) -> list[Json]:
    """Return the champion's segments on new labels, or else the last version's when it was trained."""
    state, last = inputs.state, inputs.state.last_judged
    if segments := champion_segments(inputs.gate_data, inputs.champion):
        return _of_version(segments, state.champion)
    if inputs.gate_data.segments and last is not None and last in state.versions:
        return _of_version(read_figures(store, state.run_of(last)).get("segments", []), last)
    return []


def _of_version(segments: list[dict[str, Any]], version: int | None) -> list[Json]:
    return [segment | {"version": version} for segment in segments]


def _shift(diagnosis: ShiftDiagnosis) -> dict[str, Any]:
    worst = [diagnosis.features[at] for at in diagnosis.worst_first()]
    return {
        "shifted": diagnosis.shifted,
        "overall": diagnosis.overall,
        "class_mix_changed": diagnosis.class_mix_changed,
        **{state: [f.name for f in worst if f.state == state] for state in ("moved", "broken")},
    }
