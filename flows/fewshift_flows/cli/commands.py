"""The commands, but for those that answer rows. Each reads its flags, makes a call, and prints."""

import signal
import sys
import time
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fewshift.errors import ContractError, FewshiftError
from fewshift.findings import near
from fewshift.jobs.workspace import checked_name, model_reference
from fewshift.redaction import without_credentials
from fewshift.report.results import backtest_text, decide_text, init_text, prune_text
from fewshift.report.text import findings_in
from fewshift.report.verdict import run_text
from fewshift_flows.cli import options
from fewshift_flows.cli.options import common_options, count_option, current_workspace, table_option
from fewshift_flows.cli.terminal import respond, show, warn
from fewshift_flows.failures import explain
from fewshift_flows.settings import MLFLOW_PORT, PREFECT_PORT, prefect_url

if TYPE_CHECKING:
    from fewshift.registry.state import Ruling
    from fewshift.registry.store import Store
    from fewshift_flows.deploy.deployments import Deployed

_PORT = click.IntRange(0, 65535)
_reason_option = click.option("--reason", metavar="TEXT", help="Why; it is kept in the history.")


@click.command()
@common_options
def demo() -> None:
    """Run the whole story on bundled data."""
    from fewshift_flows.cli.demo import run_demo

    with redirect_stdout(sys.stderr if options.wants_json() else sys.stdout):
        result = run_demo(current_workspace())
    respond(result, ())


@click.command()
@options.data_options
@table_option("--watch", "A growing folder or query, in place of --source and --target.")
@common_options
def init(**flags: Any) -> None:
    """Write NAME.yaml and draft its contract."""
    from fewshift.jobs.job_file import load_job
    from fewshift.jobs.new_job import initialise

    job = load_job(None, flags | {"promotion": {"rule": "fresh"}})
    made = initialise(job, current_workspace())
    result = {
        "name": job.name,
        "job": made.path,
        "contract": made.contract,
        "drafted": made.drafted,
        "suggested": {key: value for key, (value, _) in made.advice.items()},
        "columns": {column.name: column.kind for column in made.schema.columns},
        "set_aside": dict(made.schema.set_aside),
    }
    respond(result, init_text(job, made))


@click.command()
@click.argument("job_file", required=False, type=options.JOB_FILE, metavar="[JOB.yaml]")
@options.data_options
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
    from fewshift.tables.storage import list_files
    from fewshift_flows.deploy.local_run import train_once

    job = load_job(job_file, flags)
    # A mistyped path needs no server. A job file's paths are left to the run, which reports them.
    for key in ("source", "target", "labels"):
        if flags[key] and isinstance(flags[key], str):
            list_files(flags[key])
    with redirect_stdout(sys.stderr):
        summary = train_once(job, current_workspace(), force=force)
    if options.wants_json():
        warn(*findings_in(summary, "alert"), *findings_in(summary, "warning"))
    respond(summary, run_text(summary, job.target, details=details))


@click.command()
@click.argument("job_file", type=options.JOB_FILE, metavar="JOB.yaml")
@count_option("--periods N", "Cut the history into N parts.  [default: 10, or one per file]", 3)
@click.option(
    "--by",
    type=click.Choice(["time", "file"]),
    help="What orders the rows.  [default: time if the job has one]",
)
@count_option("--labels-per-period K", "Labels of each period after the first.  [default: all]")
@count_option("--rows-per-period M", "Train on a sample of each period.  [default: all]", 1)
@count_option("--delay D", "Labels come D periods late.", default=0)
@common_options
def backtest(job_file: Path, periods: int | None, by: str | None, **limits: Any) -> None:
    """Replay a job over its own history; register nothing."""
    from fewshift.jobs.job_file import load_job
    from fewshift.jobs.periods import LabelBudget
    from fewshift.report.backtest import run_backtest

    budget = LabelBudget(limits["labels_per_period"], limits["rows_per_period"], limits["delay"])
    result = run_backtest(load_job(job_file, {}), current_workspace(), periods, by, budget)
    respond(result, backtest_text(result))


@click.command()
@click.argument("name")
@click.argument("file", type=options.TABLE, metavar="TABLE")
@options.read_option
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
@options.events_option
@options.column_options
@click.option("--trust", metavar="COLUMN", multiple=True, help="Never called broken. Repeatable.")
@click.option("--out", default="shift.html", show_default=True, help="Where to write the report.")
@options.read_option
@common_options
def shift(
    source: Any,
    target: Any,
    trust: tuple[str, ...],
    out: str,
    read: dict[str, Any],
    events: Any,
    **columns: Any,
) -> None:
    """Say which features moved or broke between two tables."""
    from fewshift.jobs.job_file import read_options
    from fewshift.report.shift import report_shift
    from fewshift.tables.names import Roles
    from fewshift.tables.options import ReadOptions

    reading = read_options(ReadOptions(), read)
    respond(*report_shift(source, target, Roles(**columns), reading, trust, out, events))


@click.command()
@options.model_argument
@options.decision_option
@click.option("--dry-run", is_flag=True, help="Show what --decision gives, and register nothing.")
@common_options
def decide(model: str, decision: dict[str, Any] | None, *, dry_run: bool) -> None:
    """Show what each threshold gives. With --decision, register a version that decides so."""
    from fewshift.report.decide import decide

    name, wanted = model_reference(model)
    found = decide(_store(name), current_workspace(), name, wanted, decision, dry_run=dry_run)
    if shortfall := (found["decision"] or {}).get("shortfall"):
        warn(shortfall)
    respond(found, decide_text(found, decision, dry_run=dry_run))


@click.command()
@click.argument("name", required=False)
@click.option("--compare", nargs=2, type=int, metavar="A B", help="Link to two versions in MLflow.")
@common_options
def status(name: str | None, compare: tuple[int, int] | None) -> None:
    """Show versions, aliases, scores and decisions."""
    from fewshift.report.status import status, status_text

    found = status(current_workspace(), name, compare)
    respond(found, status_text(found))


@click.command()
@options.model_argument
@click.option(
    "--out", metavar="FILE.html", help="[default: reports/NAME/life.html, or card-N.html]"
)
@common_options
def report(model: str, out: str | None) -> None:
    """Write one page of a model's life so far, or with an alias or a version, its model card."""
    from fewshift.registry.state import resolve
    from fewshift.report.card import write_card
    from fewshift.report.life import read_life, write_life_page
    from fewshift.report.pages import page_location

    workspace, (name, wanted) = current_workspace(), model_reference(model)
    if wanted is None:
        page = page_location(out or workspace.report(name, "life"))
        life = read_life(_store(name), name)
        write_life_page(page, life)
        respond(life.to_dict() | {"report": page}, life.text(page))
    else:
        version = resolve(store := _store(name), name, wanted)
        card = write_card(store, workspace, name, version, out=out)
        text = f"The model card of {name}/{version} is in {near(card)}."
        respond({"name": name, "version": version, "card": card}, [text])


@click.command()
@click.argument("name")
@click.argument("version", type=int, required=False)
@_reason_option
@common_options
def promote(name: str, version: int | None, reason: str | None) -> None:
    """Make a version the champion. Without VERSION, approve the only one that has waited."""
    from fewshift.registry import promotion
    from fewshift.report.card import write_card

    ruling = promotion.promote(store := _store(name), name, version, reason)
    by = f", approved by {ruling.by}" if ruling.evidence.get("approved") else ""
    text = f"Version {ruling.version} is the champion of {name}{by}."
    try:
        card = write_card(store, current_workspace(), name, ruling.version, keep=True)
        text += f" Its card is {near(card)}."
    except Exception as error:  # the promotion stands, whatever became of its page
        warn(f"The model card was not brought up to date. {explain(error)[0]}")
    _moved(name, ruling, text)


@click.command()
@click.argument("name")
@_reason_option
@common_options
def rollback(name: str, reason: str | None) -> None:
    """Go back to the champion before this one, and pin it."""
    from fewshift.registry import promotion

    ruling = promotion.rollback(_store(name), name, reason)
    until = f"until `fewshift promote` or `fewshift unpin {name}`"
    text = f"Version {ruling.champion} is the champion of {name} again, and is pinned {until}."
    _moved(name, ruling, text)


@click.command()
@click.argument("name")
@_reason_option
@common_options
def unpin(name: str, reason: str | None) -> None:
    """Let the gate promote again after a rollback."""
    from fewshift.registry import promotion

    ruling = promotion.unpin(_store(name), name, reason)
    _moved(name, ruling, f"{name} is now free of any pin: the gate decides on its next challenger.")


@click.command()
@click.argument("name")
@count_option("--keep N", "Keep the newest N versions, beside those still needed.", required=True)
@count_option(
    "--rollbacks N", "Keep champions for N rollbacks in a row.  [default: 1]", 1, default=1
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and remove nothing.")
@click.option(
    "--claim-files",
    is_flag=True,
    help="No copy of this MLflow database uses its files, so delete older ones too.",
)
@common_options
def prune(name: str, keep: int, rollbacks: int, **flags: bool) -> None:
    """Remove old versions, with their runs and reports."""
    from fewshift.registry.pruning import prune

    plan = prune(_store(name), current_workspace(), name, keep, rollbacks, **flags)
    warn(*findings_in(plan, "warning"))
    respond(plan, prune_text(plan))


@click.command()
@click.argument("job_files", nargs=-1, required=True, type=options.JOB_FILE, metavar="JOB.yaml...")
@click.option("--work-pool", metavar="NAME", help="Deploy to this Prefect work pool, and exit.")
@options.workspace_option
def schedule(job_files: tuple[Path, ...], work_pool: str | None) -> None:
    """Run jobs on their schedules, until stopped."""
    from fewshift.jobs.job_file import load_job
    from fewshift_flows.deploy.schedules import deploy, scheduler

    jobs = [load_job(path, {}) for path in job_files]
    if work_pool is not None:
        for deployed in deploy(jobs, current_workspace(), work_pool):
            _show_schedule(deployed, f", on the work pool {work_pool}")
        show(f"Start a worker with `prefect worker start --pool {work_pool}`.", err=True)
        show("After editing a job or its contract, run this command again.", err=True)
        return
    with suppress(KeyboardInterrupt), scheduler(jobs, current_workspace()) as running:
        if running.url is not None:
            show(f"Prefect: {running.url}")
        for deployed in running.deployed:
            _show_schedule(deployed)
        show("Ctrl-C stops the schedules.", err=True)
        running.serve()


@click.command()
@click.option("--mlflow-port", type=_PORT, help="[default: 5000, or any free port]")
@click.option("--prefect-port", type=_PORT, help="[default: 4200, or any free port]")
@options.workspace_option
def ui(mlflow_port: int | None, prefect_port: int | None) -> None:
    """Open MLflow's and Prefect's UIs on this workspace."""
    from fewshift.registry.store import open_store
    from fewshift.registry.view import runs_link
    from fewshift_flows.deploy import servers

    def port(given: int | None, usual: int) -> int:
        return servers.free_port(usual if given is None else given, insist=given is not None)

    workspace = current_workspace()
    store = open_store(workspace.root, create=True)
    prefect = without_credentials(prefect_url()).rstrip("/").removesuffix("/api")
    addresses = {"MLflow": store.shown_uri, "Prefect": prefect}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        started = {}
        if store.folder is not None:
            server = servers.mlflow_server(workspace, store.uri, port(mlflow_port, MLFLOW_PORT))
            started["MLflow"] = stack.enter_context(server)
        if not prefect:
            server = servers.prefect_server(workspace, port(prefect_port, PREFECT_PORT), ui=True)
            started["Prefect"] = stack.enter_context(server)
        for title, running in started.items():
            running.ready()
            addresses[title] = running.url
        for title, address in addresses.items():
            show(f"{title}: {address}")
        if addresses["MLflow"].startswith("http"):
            show(f"Runs: {runs_link(store, workspace, addresses['MLflow'])}")
        if started:
            show("Ctrl-C stops them.", err=True)
        while started:
            time.sleep(0.5)
            if dead := [title for title, running in started.items() if not running.alive()]:
                raise FewshiftError(
                    f"The {dead[0]} server stopped. Its log is in {workspace.state}."
                )


def _store(name: str) -> "Store":
    """Open the workspace's store, for a name that a model can have."""
    from fewshift.registry.store import open_store

    checked_name(name)
    return open_store(current_workspace().root)


def _moved(name: str, ruling: "Ruling", text: str) -> None:
    state = {key: getattr(ruling, key) for key in ("champion", "previous", "pinned")}
    respond({"name": name, **state}, [text])


def _show_schedule(deployed: "Deployed", where: str = "") -> None:
    name, when = deployed.title, deployed.schedule
    rhythm = (
        f"at {when.cron!r}, {when.timezone}" if when.cron else f"every {when.interval:.15g} seconds"
    )
    show(f"{name} runs {rhythm}{where}.")
    if deployed.paused:
        warn(f"{name} is paused in Prefect, and stays so until it is resumed there.")
        return
    if deployed.catches_up:
        show("  It missed a time, so it runs once now.")
    show("  Next: " + ", ".join(f"{time:%a %F %T %Z}" for time in deployed.next_times))
