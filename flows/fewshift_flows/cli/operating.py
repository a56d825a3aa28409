"""``schedule`` and ``ui``: commands that keep running."""

import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fewshift.errors import FewshiftError
from fewshift.redaction import without_credentials
from fewshift_flows.cli.options import current_workspace, workspace_option
from fewshift_flows.cli.terminal import show, warn
from fewshift_flows.settings import MLFLOW_PORT, PREFECT_PORT, prefect_url

if TYPE_CHECKING:
    from fewshift_flows.deploy.deployments import Deployed

_PORT = click.IntRange(0, 65535)


@click.command()
@click.argument(
    "job_files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="JOB.yaml..."
)
@click.option("--work-pool", metavar="NAME", help="Deploy to this Prefect work pool, and exit.")
@workspace_option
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


@click.command()
@click.option("--mlflow-port", type=_PORT, help="[default: 5000, or any free port]")
@click.option("--prefect-port", type=_PORT, help="[default: 4200, or any free port]")
@workspace_option
def ui(mlflow_port: int | None, prefect_port: int | None) -> None:
    """Open MLflow's and Prefect's UIs on this workspace."""
    from fewshift.registry.links import runs_link
    from fewshift.registry.store import open_store
    from fewshift_flows.deploy import servers

    def port(given: int | None, usual: int) -> int:
        return servers.free_port(usual if given is None else given, insist=given is not None)

    workspace = current_workspace()
    store = open_store(workspace.root, create=True)
    addresses = {
        "MLflow": store.shown_uri,
        "Prefect": without_credentials(prefect_url()),
    }
    addresses["Prefect"] = addresses["Prefect"].rstrip("/").removesuffix("/api")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        started = {}
        if store.folder is not None:
            server = servers.mlflow_server(workspace, store.uri, port(mlflow_port, MLFLOW_PORT))
            started["MLflow"] = stack.enter_context(server)
        if not addresses["Prefect"]:
            server = servers.prefect_server(workspace, port(prefect_port, PREFECT_PORT), ui=True)
            started["Prefect"] = stack.enter_context(server)
        for title, running in started.items():
            running.ready()
            addresses[title] = running.url
        for title, address in addresses.items():
            show(f"{title}: {address}")
        if addresses["MLflow"].startswith("http"):
            show(f"Runs: {runs_link(store, addresses['MLflow'])}")
        if started:
            show("Ctrl-C stops them.", err=True)
        while started:
            time.sleep(0.5)
            if dead := [title for title, running in started.items() if not running.alive()]:
                raise FewshiftError(
                    f"The {dead[0]} server stopped. Its log is in {workspace.state}."
                )
