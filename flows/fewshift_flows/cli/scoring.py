"""``serve``: a registered model over HTTP."""

import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.jobs.workspace import model_reference
from fewshift_flows.cli.options import (
    TABLE,
    common_options,
    current_workspace,
    read_option,
    stacked,
    wants_json,
    workspace_option,
)
from fewshift_flows.cli.terminal import show, show_json, warn

# --- ``predict`` and ``suggest``: using a registered model on a file, without Prefect.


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
    model: str, file: Any, out: str, read: dict[str, Any], reasons: int, dask: str | None
) -> None:
    """Score a table, by default with the champion."""
    from fewshift.scoring.predictions import Scorer, write_file, write_folder
    from fewshift.scoring.versions import VersionFinder
    from fewshift.tables.files import list_files
    from fewshift.tables.read import map_here
    from fewshift.tables.storage import absolute
    from fewshift_flows.dask import on_dask

    name, wanted = model_reference(model)
    if isinstance(file, str) and absolute(out) in map(absolute, list_files(file)):
        raise InputError(f"--out {out} is one of the files to score. Name another.")
    finder = VersionFinder(current_workspace().root, name, wanted)
    found = finder.find()
    version, predictor = found.number, finder.load(found)
    if read:
        from fewshift.jobs.job_file import read_options

        predictor = replace(predictor, options=read_options(predictor.options, read))
    scorer = Scorer(predictor, reasons)
    with on_dask(dask) if dask else nullcontext(None) as map_parts:
        if out.endswith("/"):
            rows = write_folder(scorer, file, out, map_parts or map_here)
        else:
            rows = write_file(scorer, file, out, map_parts)
    warnings = scorer.warnings
    _report(name, version, rows, out, warnings, f"Version {version} of {name} scored {rows:,} rows")


@click.command()
@_model_and_files
@click.option(
    "--count", type=click.IntRange(1), default=50, show_default=True, help="Rows to pick."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@common_options
def suggest(model: str, file: Any, out: str, read: dict[str, Any], count: int, seed: int) -> None:
    """Pick the rows most worth labelling, by default with the newest version."""
    from fewshift.jobs.job_file import read_options
    from fewshift.registry.state import resolve
    from fewshift.registry.store import open_store
    from fewshift.registry.versions import load_version
    from fewshift.scoring.suggestions import as_written, rows_to_label
    from fewshift.tables.read import read_table
    from fewshift.tables.storage import file_stamp
    from fewshift.tables.write import write_table

    name, wanted = model_reference(model)
    if file_stamp(out) is not None:
        raise InputError(f"{out} exists, and may hold labels. Name another file with --out.")
    store = open_store(current_workspace().root)
    version = resolve(store, name, wanted)
    package = load_version(store, name, version)
    options, schema = read_options(package.options, read), package.contender.model.schema
    table = read_table(file, options, package.roles, schema)
    picked = rows_to_label(package, table, count, seed)
    rows = write_table(out, as_written(picked, file, options, package.roles))
    warnings = [*table.notes, *([f"Only {rows} rows lack a label."] if rows < count else [])]
    _report(name, version, rows, out, warnings, f"Picked {rows:,} rows")
    if not wants_json():
        show(f"Fill in the column {package.roles.label!r}, then train with --labels {out}.")
        show("With several files of labels, give --labels the folder that holds them all.")


def _report(name: str, version: int, rows: int, out: str, warnings: list[str], done: str) -> None:
    for warning in warnings:
        warn(warning)
    if wants_json():
        show_json(
            {"name": name, "version": version, "rows": rows, "out": out, "warnings": warnings}
        )
    else:
        show(f"{done}: {out}")


# --- ``score``: the scoring flow, once.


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
    for warning in summary["warnings"]:
        warn(warning)
    for alert in summary["alerts"]:
        show(f"Alert: {alert}", colour="red", err=True)
    if wants_json():
        show_json(summary)
    else:
        show(scoring_text(summary))


def scoring_text(summary: dict[str, Any]) -> str:
    if not (scored := summary["scored"]):
        return f"There is no new row to add to {summary['output']}."
    text = (
        f"Version {summary['version']} of {summary['name']} scored {counted(scored, 'new row')} "
        f"into {summary['output']}."
    )
    if (flagged := summary["flagged"]) is None:
        return text
    return (
        f"{text} It flagged {flagged:,} ({flagged / scored:.1%}) as {quoted(summary['positive'])}."
    )


# --- ``serve``: a registered model over HTTP.


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@click.option("--host", default="127.0.0.1", show_default=True, help="There is no authentication.")
@click.option("--port", type=click.IntRange(0, 65535), default=5001, show_default=True)
@click.option("--wait", is_flag=True, help="With no champion yet, answer 503 until there is one.")
@click.option("--log", metavar="LOCATION", help="Keep the rows and answers in this folder.")
@workspace_option
def serve(model: str, host: str, port: int, log: str | None, *, wait: bool) -> None:
    """Serve the champion over HTTP, on MLflow's scoring protocol."""
    from fewshift.scoring.versions import VersionFinder
    from fewshift_flows.serving.app import Follower, serve_model
    from fewshift_flows.serving.request_log import RequestLog

    finder = VersionFinder(current_workspace().root, *model_reference(model))
    follower = Follower(finder, logs=bool(log))
    if not wait:
        follower.refresh()
    request_log = RequestLog(log) if log else None
    serve_model(follower, request_log, host, port, lambda url: show(f"POST {url}/invocations"))
