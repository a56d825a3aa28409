"""Leaving what a run found where people look: its pages, MLflow, Prefect and the webhook."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from mlflow.entities import Run as StoredRun
from prefect.artifacts import create_image_artifact, create_markdown_artifact

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.findings import figure, texts
from fewshift.registry.context import repeat_run
from fewshift.registry.figures import log_segments
from fewshift.registry.inputs import RunInputs
from fewshift.registry.life import log_check
from fewshift.registry.runs import SUMMARY, Run, log_arrivals
from fewshift.report import plots, verdict
from fewshift.report.card import write_card_page
from fewshift.report.run_page import write_run_page
from fewshift.report.shift import Shift
from fewshift.report.summary import Trained, summary_of, with_doubts
from fewshift.report.text import Json, TextTable, findings_in, markdown
from fewshift.training.outcome import KeptColumns, Outcome
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context, artifact_key
from fewshift_flows.tasks.webhook import announce_run

# Prefect keeps artifacts in its database. MLflow's feature_ranking.json has every column.
_MOST_COLUMNS = 100
_DESCRIPTION = "mlflow.note.content"

_log = logging.getLogger("fewshift")


@stage("summarise")
def publish(
    context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None, result: Trained | str
) -> dict[str, Any]:
    """Sum the run up, write its pages, and tell MLflow, Prefect and the webhook.

    ``result`` is the reason if nothing was trained.
    """
    run, diagnosis, inputs = context.run, inputs.shown(diagnosis), with_doubts(inputs, result)
    trained = result if isinstance(result, Trained) else None
    # Its version, its report and its messages are then those of an earlier run.
    repeated = trained is None and inputs.same_inputs and inputs.rollback is None
    summary = summary_of(run, context.job, inputs, diagnosis, result)
    if trained is None and inputs.previous is not None and not inputs.same_inputs:
        memory = inputs.gate_data.remember(inputs.previous.model, inputs.previous)
        log_arrivals(run, summary["version"], memory)
    log_check(run, inputs.champion, diagnosis, inputs.health, findings_in(summary))

    place = partial(context.workspace.report, context.job.name)
    if trained:
        summary["card"] = card = str(place(f"card-{trained.version.number}"))
        run.log_text("card.html", write_card_page(card, trained.gate.state, trained.version))
    report = place(f"version-{summary['version']}")
    if not repeated or summary["degraded"] or not report.exists():
        _log.info("Writing the report")
        report = report if trained else place("last-check")
        origins = {role: table.origin for role, table in inputs.tables.by_role.items()}
        champion = inputs.champion.model if inputs.champion else None
        subject = trained.outcome if trained else champion
        shift = _shift(inputs, diagnosis)
        claims = inputs.champion.training if inputs.champion else None
        page = write_run_page(report, summary, context.job, origins, shift, subject, claims)
        if not repeated:
            run.log_text("report.html", page)
    summary["report"] = str(report)

    _log_summary(run, summary)
    _leave_summary(context, summary)
    announce_run(context.job, run, summary, repeated=repeated)
    return summary


@stage("summarise")
def repeat(context: Context, last: StoredRun) -> dict[str, Any]:
    """Give a run that has nothing new at all the last one's summary."""
    _log.info("They are as the last run found them, so its findings stand")
    summary = repeat_run(context.run, last)
    _leave_summary(context, summary)
    return summary


def leave_selection(
    context: Context, diagnosis: ShiftDiagnosis, selections: Sequence[KeptColumns]
) -> None:
    """Leave the transport ranking, steadiest column first, with the columns that are kept."""
    context.run.log_json("selected_features.json", [asdict(choice) for choice in selections])
    ranked = sorted(diagnosis.features, key=lambda feature: -feature.score)
    kept = [set(choice.kept) for choice in selections]
    rows = [
        [f.name, figure(f.score), f.state, *("kept" if f.name in names else "" for names in kept)]
        for f in ranked[:_MOST_COLUMNS]
    ]
    header = ["column", "transport score", "state", *(choice.name for choice in selections)]
    more = f"\n\nand {len(ranked) - len(rows):,} more" if len(ranked) > len(rows) else ""
    text = markdown(TextTable(header, rows)) + more
    create_markdown_artifact(text, artifact_key(context.job, "ranking"))


def leave_pictures(context: Context, outcome: Outcome) -> None:
    """Leave a picture of each learned representation."""
    for view in outcome.representations:
        picture, file = plots.representation(view), re.sub(r"[^\w.]+", "-", view.name)
        context.run.log_bytes(f"representations/{file}.png", picture)
        key = artifact_key(context.job, view.name)
        create_image_artifact(plots.data_address(picture), key, markdown(view.name))


def _shift(inputs: RunInputs, diagnosis: ShiftDiagnosis | None) -> Shift | None:
    data = inputs.dataset
    if diagnosis is None or data.target is None:
        return None
    return Shift(diagnosis, data.source.values, data.target.values, data.classes)


def _log_summary(run: Run, summary: Json) -> None:
    run.log_json(SUMMARY, summary)
    log_segments(run, summary["segments"])
    outcome = summary["outcome"]
    tags = {key: summary[key] for key in ("outcome", "reason", "version", "degraded")}
    waits = outcome == "held" and summary["awaiting_approval"]
    tags["mlflow.runName"] = f"version {summary['version']} {'passed' if waits else outcome}"
    if summary["score"]:
        tags["headline"] = verdict.score_text(summary)
    if health := summary["health"]:
        tags["health"] = {key: health[key] for key in ("version", "degraded", "message")}
    if outages := [f for f in findings_in(summary, "alert") if f.is_outage]:
        tags["outages"] = "\n".join(texts(outages))
    if summary["compare"]:
        note = run.store.client.get_run(run.id).data.tags.get(_DESCRIPTION, "")
        tags[_DESCRIPTION] = f"[Compare with the version before it]({summary['compare']})\n\n{note}"
    run.log(metrics={f"rows_{key}": count for key, count in summary["rows"].items()}, tags=tags)


def _leave_summary(context: Context, summary: Json) -> None:
    problems = [*findings_in(summary, "alert"), *findings_in(summary, "warning")]
    blocks = [f"## {markdown(verdict.headline(summary))}"]
    blocks += [f"**{markdown(problem)}**" for problem in problems]
    blocks += [f"**{label}:** {markdown(text)}" for label, text in verdict.grounds(summary)]
    if recipes := summary["recipes"]:
        rows = [[r["name"], figure(r["score"]), f"{r['weight']:.2f}"] for r in recipes]
        blocks.append(markdown(TextTable(["recipe", "score", "weight"], rows)))
    blocks.append("\n".join(f"- {markdown(note)}" for note in findings_in(summary, "note")))
    text = "\n\n".join([*blocks, f"MLflow run {summary['run_id']}"])
    create_markdown_artifact(text, artifact_key(context.job, "summary"))
