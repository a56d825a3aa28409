"""Leaving a run's summary where people look: the report, MLflow, Prefect and the webhook."""

import base64
import logging
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from fewshift.drift.results import ShiftDiagnosis
from fewshift.findings import figure
from fewshift.registry.held_out import read_figures
from fewshift.registry.inputs import SUMMARY, RunInputs
from fewshift.registry.life import log_check
from fewshift.registry.links import comparison_link
from fewshift.registry.runs import Run, log_arrivals
from fewshift.registry.standing import Checkup
from fewshift.registry.state import read_model_state
from fewshift.report import brief
from fewshift.report.card import write_card
from fewshift.report.figures import champion_segments, log_score, log_segments
from fewshift.report.run_page import ReportContent, representation_pictures, write_report
from fewshift.report.summary import Trained, summary_of
from fewshift.training.outcome import KeptColumns, Outcome
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context, artifact_key
from fewshift_flows.tasks.webhook import announce_rulings, notify

# --- What the stages leave with a run for people to look at, in MLflow and in Prefect.


# Prefect keeps artifacts in its database. MLflow's feature_ranking.json has every column.
_MOST_COLUMNS = 100
# Signs of emphasis, links, tables and HTML, and those that make an address a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|~#&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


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
    create_markdown_artifact(_table(header, rows) + more, artifact_key(context.job, "ranking"))


def leave_pictures(context: Context, outcome: Outcome) -> None:
    """Leave a picture of each learned representation."""
    run = context.run
    with tempfile.TemporaryDirectory() as folder:
        for name, picture in representation_pictures(outcome).items():
            file = Path(folder, re.sub(r"[^\w.]+", "-", name) + ".png")
            file.write_bytes(picture)
            run.store.client.log_artifact(run.id, str(file), "representations")
            address = "data:image/png;base64," + base64.b64encode(picture).decode()
            create_image_artifact(address, artifact_key(context.job, name), _escaped(name))


def leave_summary(context: Context, summary: dict[str, Any]) -> None:
    blocks = [f"## {_escaped(brief.headline(summary))}"]
    blocks += [f"**{_escaped(alert)}**" for alert in summary["alerts"] + summary["warnings"]]
    blocks += [f"**{label}:** {_escaped(text)}" for label, text in brief.findings(summary)]
    if recipes := summary["recipes"]:
        rows = [[r["name"], figure(r["score"]), f"{r['weight']:.2f}"] for r in recipes]
        blocks.append(_table(["recipe", "score", "weight"], rows))
    blocks.append("\n".join(f"- {_escaped(note)}" for note in summary["notes"]))
    text = "\n\n".join([*blocks, f"MLflow run {summary['run_id']}"])
    create_markdown_artifact(text, artifact_key(context.job, "summary"))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_escaped, cells))} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _escaped(text: str) -> str:
    """Keep users' names text in Markdown. Prefect would show an entity as it is written."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


# --- Leaving a run's summary where people look: the report, MLflow, Prefect and the webhook.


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
        log_arrivals(run, summary["version"], memory)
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
    state = read_model_state(store, job.name)
    figures: dict[str, Any] = {"card": None, "compare": None}
    if isinstance(result, Trained):
        version = result.ruling.version
        figures |= read_figures(store, state.run_of(version))
        rival = result.ruling.previous or max(state.versions.keys() - {version}, default=None)
        if rival and rival in state.versions:
            figures["compare"] = comparison_link(store, state, [rival, version])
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


def _log_summary(run: Run, summary: dict[str, Any], checkup: Checkup) -> None:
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
