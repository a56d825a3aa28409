"""``demo``, ``init`` and ``train``."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from fewshift.errors import InputError
from fewshift.wording import near
from fewshift_flows.cli.options import (
    common_options,
    current_workspace,
    data_options,
    table_option,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, warn


@click.command()
@common_options
def demo() -> None:
    """Run the whole story on bundled data."""
    from fewshift_flows.cli.demo.story import run_demo

    with redirect_stdout(sys.stderr if wants_json() else sys.stdout):
        result = run_demo(current_workspace())
    if wants_json():
        show_json(result)


@click.command()
@data_options
@table_option("--watch", "A growing folder or query, in place of --source and --target.")
@common_options
def init(**flags: Any) -> None:
    """Write NAME.yaml and draft its contract."""
    from fewshift.intake import first_look, source_schema, training_roles
    from fewshift.jobs.job_file import job_text, load_job
    from fewshift_flows.cli.column_text import show_columns

    workspace, job = current_workspace(), load_job(None, flags | {"promotion": {"rule": "fresh"}})
    path, contract = workspace.root / f"{job.name}.yaml", job.contract_path(workspace)
    if path.exists():
        raise InputError(f"{path} exists already. Edit it, or choose another --name.")
    drafted = not contract.exists()
    source, advice = first_look(job, contract)
    schema = source_schema(source, training_roles(job, contract, source))
    path.write_text(job_text(job, workspace.root), encoding="utf-8")
    if wants_json():
        written = {"name": job.name, "job": path, "contract": contract, "drafted": drafted}
        kinds = {column.name: column.kind for column in schema.columns}
        written["suggested"] = {key: value for key, (value, _) in advice.items()}
        show_json(written | {"columns": kinds, "set_aside": dict(schema.set_aside)})
        return
    for note in source.notes:
        warn(note)
    show_columns(job, schema)
    for key, (value, why) in advice.items():
        warn(f"{why} Add `{key}: {value}` to the job file.")
    show(f"Wrote {near(path)}." + ("" if drafted else f" The contract {contract} was kept."))
    show(f"Next: fewshift train {shlex.quote(near(path))}")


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
    from fewshift.readers import list_files
    from fewshift_flows.cli.run_text import show_run
    from fewshift_flows.dask.connecting import require_dask
    from fewshift_flows.deploy.local_run import trainer

    workspace, job = current_workspace(), load_job(job_file, flags)
    if job.dask:
        require_dask()
    # A mistyped path needs no server. A job file's paths are left to the run, which reports them.
    for key in ("source", "target", "labels"):
        if flags[key] and isinstance(flags[key], str):
            list_files(flags[key])
    with redirect_stdout(sys.stderr), trainer(workspace) as run:
        summary = run(job, force)
    if wants_json():
        for alert in summary["alerts"] + summary["warnings"]:
            warn(alert)
        show_json(summary)
    else:
        show_run(summary, job, details=details)
