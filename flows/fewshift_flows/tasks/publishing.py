"""Leaving a run's summary where people look: the report, MLflow, Prefect and the webhook."""

import logging
from typing import Any

from fewshift import registry
from fewshift.registry.held_out import read_figures
from fewshift.report import ReportContent, brief, write_report
from fewshift.retraining import SUMMARY, RunInputs, Trained, summary_of
from fewshift.retraining.card import write_card
from fewshift.retraining.figures import champion_segments, log_score, log_segments
from fewshift.retraining.life import log_check
from fewshift.retraining.promotion import Checkup
from fewshift.shift import ShiftDiagnosis
from fewshift.training import Outcome
from fewshift_flows.tasks.artifacts import leave_summary
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import announce_rulings, notify

_DESCRIPTION = "mlflow.note.content"

_log = logging.getLogger("fewshift")


@stage("summarise")
def summarise(
    context: Context,
    inputs: RunInputs,
    diagnosis: ShiftDiagnosis | None,
    checkup: Checkup,
    result: Trained | str,
) -> dict[str, Any]:
    """Sum the run up, write its pages, and tell MLflow, Prefect and the webhook."""
    job, run, diagnosis = context.job, context.run, inputs.shown(diagnosis)
    outcome = result.outcome if isinstance(result, Trained) else None
    summary = summary_of(
        run.id, inputs, diagnosis, checkup, result, _figures(context, inputs, result)
    )
    if outcome is None and inputs.previous is not None and not inputs.same_inputs:
        memory = inputs.survey.remember(inputs.previous.model, inputs.previous)
        registry.log_arrivals(run, summary["version"], memory)
    log_check(run, inputs, diagnosis, checkup.health, summary)
    path = context.workspace.report(job.name, f"version-{summary['version']}")
    repeated = outcome is None and inputs.same_inputs and not summary["rollback"]
    if outcome is not None:
        card = write_card(
            context.store,
            context.workspace,
            job.name,
            summary["version"],
            keep=True,
            model=outcome.model,
        )
        summary["card"] = str(card)
    if not (repeated and path.exists() and not summary["degraded"]):
        _log.info("Writing the report")
        path = path if outcome else context.workspace.report(job.name, "last-check")
        write_report(path, _content(context, inputs, diagnosis, outcome, summary))
        if not repeated:
            run.log_file(path, "report.html")
    summary["report"] = str(path)
    _log_summary(run, summary, checkup)
    leave_summary(context, summary)
    _tell_webhook(context, summary, repeated=repeated)
    return summary


def _figures(context: Context, inputs: RunInputs, result: Trained | str) -> dict[str, Any]:
    """Read the new version's figures. Without one, the segments are the champion's on new labels."""
    store, job = context.store, context.job
    state = registry.read_model_state(store, job.name)
    figures: dict[str, Any] = {"card": None, "compare": None}
    if isinstance(result, Trained):
        version = result.ruling.version
        figures |= read_figures(store, state.run_of(version))
        rival = result.ruling.previous or max(state.versions.keys() - {version}, default=None)
        if rival and rival in state.versions:
            figures["compare"] = registry.comparison_link(store, state, [rival, version])
        segments = figures["segments"]
    elif segments := champion_segments(inputs, job.segments):
        version = inputs.state.champion or 0
    elif job.segments and (version := state.last_judged or 0) in state.versions:
        segments = read_figures(store, state.run_of(version)).get("segments", [])
    return figures | {"segments": [{**segment, "version": version} for segment in segments]}


def _content(
    context: Context,
    inputs: RunInputs,
    diagnosis: ShiftDiagnosis | None,
    outcome: Outcome | None,
    summary: dict[str, Any],
) -> ReportContent:
    dataset = inputs.dataset
    origins = [(role.title(), table.origin) for role, table in inputs.tables.by_role.items()]
    links = {
        "the model card": summary["card"] and f"card-{summary['version']}.html",
        "both versions in MLflow": summary["compare"],
    }
    return ReportContent(
        title=summary["name"],
        headline=brief.headline(summary),
        tone="good"
        if summary["outcome"] == "promoted"
        else "warning"
        if summary["waiting"]
        else "neutral",
        alerts=tuple(summary["alerts"]),
        cautions=brief.cautions(summary),
        findings=brief.findings(summary),
        steps=brief.next_steps(summary, context.job.target),
        links=[(text, address) for text, address in links.items() if address],
        segments=summary["segments"],
        metric=context.job.metric,
        positive=summary["positive"],
        notes=tuple(summary["notes"]),
        facts=(("Run", summary["run_id"]), *origins),
        diagnosis=diagnosis,
        source=dataset.source.values,
        target=None if dataset.target is None else dataset.target.values,
        classes=dataset.classes,
        outcome=outcome,
        earlier_notes=tuple(summary["repeated_notes"]),
        champion=inputs.champion.model if inputs.champion and outcome is None else None,
    )


def _log_summary(run: registry.Run, summary: dict[str, Any], checkup: Checkup) -> None:
    run.log_json(SUMMARY, summary)
    log_segments(run, summary["segments"])
    if summary["score"]:
        log_score(run, summary)
    tags = {key: summary[key] for key in ("outcome", "reason", "version", "degraded")}
    waits = summary["outcome"] == "held" and summary["awaiting_approval"]
    tags["mlflow.runName"] = (
        f"version {summary['version']} {'passed' if waits else summary['outcome']}"
    )
    if health := summary["health"]:
        tags["health"] = {key: health[key] for key in ("version", "degraded", "message")}
    # A new champion has learned the new units and categories, but lost values are lost to it too.
    learned = ("units", "new_categories") if summary["outcome"] == "promoted" else ()
    found = checkup.health.outages if checkup.health else ()
    if outages := [o.alert for o in found if o.matters and o.kind not in learned]:
        tags["outages"] = "\n".join(outages)
    if summary["compare"]:
        note = run.store.client.get_run(run.id).data.tags.get(_DESCRIPTION, "")
        tags[_DESCRIPTION] = f"[Compare with the version before it]({summary['compare']})\n\n{note}"
    run.log(metrics={f"rows_{key}": count for key, count in summary["rows"].items()}, tags=tags)


def _tell_webhook(context: Context, summary: dict[str, Any], *, repeated: bool) -> None:
    """Send the verdict with its alerts. A run on the same inputs has nothing new to tell."""
    job, reason = context.job, summary["reason"]
    undone = summary["rollback"] and summary["rollback"]["reason"]  # which had its own message
    alerts = [a for a in summary["alerts"] if a != reason and not (undone and undone in a)]
    if summary["outcome"] != "unchanged":
        approve = f"`fewshift promote {job.name} {summary['version']}` approves it."
        parts = [brief.headline(summary), *[approve] * summary["awaiting_approval"], reason]
        text = " ".join(parts + ([] if summary["degraded"] else alerts))
        announce_rulings(job, context.run, (text, summary))
    elif alerts and not (repeated or summary["degraded"]):
        notify(job, "alert", " ".join(alerts), summary)
    if summary["degraded"] and not repeated:
        notify(job, "degraded", " ".join(summary["alerts"]), summary)
