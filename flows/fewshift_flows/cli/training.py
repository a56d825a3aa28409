"""The commands on tables and job files."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from fewshift.errors import ContractError
from fewshift.report.text import findings_in
from fewshift_flows.cli.options import (
    TABLE,
    column_options,
    common_options,
    current_workspace,
    data_options,
    read_option,
    table_option,
    wants_json,
)
from fewshift_flows.cli.terminal import respond, warn


@click.command()
@common_options
def demo() -> None:
    """Run the whole story on bundled data."""
    from fewshift_flows.cli.demo import run_demo

    with redirect_stdout(sys.stderr if wants_json() else sys.stdout):
        result = run_demo(current_workspace())
    respond(result, ())


@click.command()
@data_options
@table_option("--watch", "A growing folder or query, in place of --source and --target.")
@common_options
def init(**flags: Any) -> None:
    """Write NAME.yaml and draft its contract."""
    from fewshift.jobs.job_file import load_job
    from fewshift.jobs.new_job import initialise
    from fewshift.report.results import init_json, init_text

    job = load_job(None, flags | {"promotion": {"rule": "fresh"}})
    made = initialise(job, current_workspace())
    respond(init_json(job, made), init_text(job, made))


@click.command()
@click.argument("job_file", required=False, type=click.Path(path_type=Path), metavar="[JOB.yaml]")
@data_options
@click.option("--recipe", "recipes", metavar="NAME", multiple=True, help="Fit only it. Repeatable.")
@click.option("--budget", type=float, metavar="SECONDS", help="Start no new fit after this long.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--force", is_flag=True, help="Train even if nothing has changed.")
@click.option("--dask", metavar="ADDRESS", help="Fit on a Dask scheduler, or on `local` workers.")
@click.option("--details", is_flag=True, help="Also print each recipe, segment and note.")
@common_options
def train(job_file: Path | None, *, force: bool, details: bool, **flags: Any) -> None:
    """Run the retraining flow once. A flag overrides its key in the job file."""
    from fewshift.jobs.job_file import load_job
    from fewshift.report.verdict import run_text
    from fewshift.tables.storage import list_files
    from fewshift_flows.deploy.local_run import train_once

    job = load_job(job_file, flags)
    # A mistyped path needs no server. A job file's paths are left to the run, which reports them.
    for key in ("source", "target", "labels"):
        if flags[key] and isinstance(flags[key], str):
            list_files(flags[key])
    with redirect_stdout(sys.stderr):
        summary = train_once(job, current_workspace(), force=force)
    if wants_json():
        warn(*findings_in(summary, "alert"), *findings_in(summary, "warning"))
    respond(summary, run_text(summary, job.target, details=details))


@click.command()
@click.argument("job_file", type=click.Path(path_type=Path), metavar="JOB.yaml")
@click.option(
    "--periods",
    type=click.IntRange(3),
    metavar="N",
    help="Cut the history into N parts.  [default: 10, or one for each file]",
)
@click.option(
    "--by",
    type=click.Choice(["time", "file"]),
    help="What orders the rows.  [default: time if the job has one]",
)
@click.option(
    "--labels-per-period",
    type=click.IntRange(0),
    metavar="K",
    help="Labels that each period after the first brings.  [default: all]",
)
@click.option(
    "--rows-per-period",
    type=click.IntRange(1),
    metavar="M",
    help="Train on a sample of each period, to be quicker.  [default: all]",
)
@click.option(
    "--delay", type=click.IntRange(0), default=0, metavar="D", help="Labels come D periods late."
)
@common_options
def backtest(
    job_file: Path,
    periods: int | None,
    by: str | None,
    labels_per_period: int | None,
    rows_per_period: int | None,
    delay: int,
) -> None:
    """Replay a job over its own history; register nothing."""
    from fewshift.jobs.job_file import load_job
    from fewshift.jobs.periods import LabelBudget
    from fewshift.report.backtest import run_backtest
    from fewshift.report.results import backtest_text

    budget = LabelBudget(labels_per_period, rows_per_period, delay)
    result = run_backtest(load_job(job_file, {}), current_workspace(), periods, by, budget)
    respond(result, backtest_text(result))


@click.command()
@click.argument("name")
@click.argument("file", type=TABLE, metavar="TABLE")
@read_option
@common_options
def check(name: str, file: Any, read: dict[str, Any]) -> None:
    """Validate a table against a contract. NAME is a job's name, or the contract's path."""
    from fewshift.jobs.validation import check_location

    validation = check_location(current_workspace(), name, file, read)
    findings = [finding.to_dict() for finding in (*validation.violations, *validation.warnings)]
    respond(validation.to_dict() | {"findings": findings}, [str(validation)])
    if not validation.passed:
        click.get_current_context().exit(ContractError.exit_status)


@click.command()
@table_option("--source", "The rows from the past.", required=True)
@table_option("--target", "The recent rows.", required=True)
@column_options
@click.option("--trust", metavar="COLUMN", multiple=True, help="Never called broken. Repeatable.")
@click.option("--out", default="shift.html", show_default=True, help="Where to write the report.")
@read_option
@common_options
def shift(
    source: Any, target: Any, trust: tuple[str, ...], out: str, read: dict[str, Any], **columns: Any
) -> None:
    """Say which features moved or broke between two tables."""
    from fewshift.jobs.job_file import read_options
    from fewshift.report.shift import report_shift
    from fewshift.tables.names import Roles
    from fewshift.tables.options import ReadOptions

    options = read_options(ReadOptions(), read)
    found = report_shift(source, target, Roles(**columns), options, trust, out)
    respond(found.to_dict(), found.text())
