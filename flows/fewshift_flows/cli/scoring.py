"""The commands that answer rows: predict, suggest, evaluate, score and serve."""

import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fewshift.errors import InputError
from fewshift.findings import Finding, as_json
from fewshift.jobs.workspace import model_reference
from fewshift.report.served import scoring_text
from fewshift.report.text import findings_in
from fewshift_flows.cli.options import (
    TABLE,
    common_options,
    current_workspace,
    events_option,
    read_option,
    stacked,
    workspace_option,
)
from fewshift_flows.cli.terminal import respond, show, warn

_model_and_files = stacked(
    click.argument("model", metavar="NAME[@ALIAS|/VERSION]"),
    click.argument("file", type=TABLE, metavar="TABLE"),
    click.option(
        "--out",
        required=True,
        metavar="FILE",
        help="The file or URL to write: .csv, .tsv, .parquet, .jsonl or .xlsx. For predict, also a "
        "FOLDER/ of Parquet parts.",
    ),
    events_option,
    read_option,
)


@click.command()
@_model_and_files
@click.option(
    "--reasons",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Add each row's N strongest reasons.",
)
@click.option("--dask", metavar="ADDRESS", help="Score files and row groups on Dask workers.")
@common_options
def predict(
    model: str,
    file: Any,
    out: str,
    read: dict[str, Any],
    events: Any,
    reasons: int,
    dask: str | None,
) -> None:
    """Score a table, by default with the champion."""
    from fewshift.scoring.predictions import Scorer, write_predictions
    from fewshift.scoring.versions import VersionFinder
    from fewshift.tables.storage import absolute, list_files
    from fewshift_flows.dask import on_dask

    name, wanted = model_reference(model)
    if isinstance(file, str) and absolute(out) in map(absolute, list_files(file)):
        raise InputError(f"--out {out} is one of the files to score. Name another.")
    finder = VersionFinder(current_workspace().root, name, wanted, _places(events))
    predictor = finder.load(version := finder.find())
    if read:
        from fewshift.jobs.job_file import read_options

        predictor = replace(predictor, options=read_options(predictor.options, read))
    scorer = Scorer(predictor, reasons)
    with on_dask(dask) if dask else nullcontext(None) as map_parts:
        rows = write_predictions(scorer, file, out, map_parts)
    text = f"Version {version.number} of {name} scored {rows:,} rows: {out}"
    _report(name, version.number, rows, out, scorer.tally.findings(), [text])


@click.command()
@_model_and_files
@click.option(
    "--count", type=click.IntRange(1), default=50, show_default=True, help="Rows to pick."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@common_options
def suggest(
    model: str, file: Any, out: str, read: dict[str, Any], events: Any, count: int, seed: int
) -> None:
    """Pick the rows most worth labelling, by default with the newest version."""
    from fewshift.jobs.job_file import read_options
    from fewshift.registry.state import resolve
    from fewshift.registry.store import open_store
    from fewshift.registry.versions import load_version
    from fewshift.scoring.suggestions import write_suggestions
    from fewshift.tables.storage import file_stamp

    name, wanted = model_reference(model)
    if file_stamp(out) is not None:
        raise InputError(f"{out} exists, and may hold labels. Name another file with --out.")
    store = open_store(root := current_workspace().root)
    version = resolve(store, name, wanted)
    package = load_version(store, name, version)
    package = package.with_events(package.model.events_in(root, _places(events)))
    options = read_options(package.options, read)
    rows, findings = write_suggestions(package, file, options, out, count, seed)
    text = [
        f"Picked {rows:,} rows: {out}",
        f"Fill in the column {package.roles.label!r}, then train with --labels {out}.",
        "With several files of labels, give --labels the folder that holds them all.",
    ]
    _report(name, version, rows, out, findings, text)


@click.command()
@click.argument("models", metavar="NAME[@ALIAS|/VERSION]|URI...", nargs=-1, required=True)
@click.argument("file", type=TABLE, metavar="TABLE")
@click.option(
    "--by", metavar="COLUMN", multiple=True, help="Also score each of its segments. Repeatable."
)
@click.option(
    "--period",
    type=click.Choice(["day", "week", "month", "quarter", "year"]),
    help="How --by splits dates.  [default: the shortest that gives at most 15]",
)
@click.option("--label", metavar="COLUMN", help="The true classes.  [default: the job's]")
@click.option("--weight", metavar="COLUMN", help="How much each row counts.  [default: the job's]")
@click.option("--positive", metavar="CLASS", help="The class that matters.  [default: the job's]")
@click.option("--unseen-only", is_flag=True, help="Leave out rows that a version learned from.")
@click.option("--out", metavar="FILE.html", help="[default: reports/NAME/evaluation.html]")
@events_option
@read_option
@common_options
def evaluate(models: tuple[str, ...], file: Any, **options: Any) -> None:
    """Score versions or other MLflow models on a labelled file, and compare them with the first."""
    from fewshift.report.evaluation import evaluation_text
    from fewshift.scoring.evaluate import evaluate

    result = evaluate(current_workspace(), models, file, **options)
    respond(result, evaluation_text(result))
    warn(*findings_in(result))


@click.command()
@click.argument("job_file", type=click.Path(path_type=Path), metavar="JOB.yaml")
@click.option("--dask", metavar="ADDRESS", help="Score files on Dask workers, or on `local` ones.")
@common_options
def score(job_file: Path, dask: str | None) -> None:
    """Answer the job's new rows, each once, and add the answers to its output."""
    from fewshift.jobs.job_file import load_job
    from fewshift_flows.deploy.local_run import score_once

    with redirect_stdout(sys.stderr):
        summary = score_once(load_job(job_file, {"dask": dask}), current_workspace())
    warn(*findings_in(summary, "warning"), *findings_in(summary, "alert"))
    respond(summary, [scoring_text(summary)])


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@click.option("--host", default="127.0.0.1", show_default=True, help="There is no authentication.")
@click.option("--port", type=click.IntRange(0, 65535), default=5001, show_default=True)
@click.option("--wait", is_flag=True, help="With no champion yet, answer 503 until there is one.")
@click.option("--log", metavar="LOCATION", help="Keep the rows and answers in this folder.")
@click.option(
    "--audit",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Mark this share of unflagged rows for review.  [default: the version's score.audit]",
)
@events_option
@workspace_option
def serve(
    model: str,
    host: str,
    port: int,
    log: str | None,
    audit: float | None,
    events: Any,
    *,
    wait: bool,
) -> None:
    """Serve the champion over HTTP, on MLflow's scoring protocol."""
    from fewshift.scoring.versions import VersionFinder
    from fewshift_flows.serving.app import Follower, serve_model
    from fewshift_flows.serving.request_log import RequestLog

    finder = VersionFinder(current_workspace().root, *model_reference(model), _places(events))
    follower = Follower(finder, logs=bool(log), audit=audit)
    if not wait:
        follower.refresh()
    request_log = RequestLog(log) if log else None
    serve_model(follower, request_log, host, port, lambda url: show(f"POST {url}/invocations"))


def _places(events: dict[str, Any] | None) -> dict[str, Any]:
    """Return where --events says that a version's events are now."""
    if not events:
        return {}
    from fewshift.jobs.job_file import event_places

    return event_places(events)


def _report(
    name: str, version: int, rows: int, out: str, findings: list[Finding], text: list[str]
) -> None:
    warn(*findings)
    respond({"name": name, "version": version, "rows": rows, "out": out, **as_json(findings)}, text)
