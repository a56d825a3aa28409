"""``backtest``: what a job would have delivered over its own history."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from fewshift.errors import InputError
from fewshift.findings import counted, figure, near
from fewshift_flows.cli.options import (
    common_options,
    current_workspace,
    data_options,
    table_option,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, show_table, warn

# --- ``demo``, ``init`` and ``train``.


@click.command()
@common_options
def demo() -> None:
    """Run the whole story on bundled data."""
    from fewshift_flows.cli.demo import run_demo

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
    from fewshift.jobs.drafting import source_schema, training_roles
    from fewshift.jobs.job_file import job_text, load_job
    from fewshift.jobs.rows import first_look
    from fewshift_flows.cli.terminal import show_columns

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
    from fewshift.tables.files import list_files
    from fewshift_flows.cli.terminal import show_run
    from fewshift_flows.dask import require_dask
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


# --- ``backtest``: what a job would have delivered over its own history.


_HEADERS = {
    "gated": "gated",
    "never": "never",
    "always": "always",
    "lightgbm": "LightGBM",
    "logistic": "logistic",
}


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

    budget = LabelBudget(labels_per_period, rows_per_period, delay)
    summary = run_backtest(load_job(job_file, {}), current_workspace(), periods, by, budget)
    (show_json if wants_json() else _show_backtest)(summary)


def _show_backtest(summary: dict[str, Any]) -> None:
    def figures(scores: dict[str, float] | None) -> list[str]:
        return [figure(scores[name] if scores else None) for name in _HEADERS]

    rows = [
        [
            period["period"],
            period["trained_on"],
            f"{period['labels']:,}",
            ("rolled back, " if period["rollback"] else "") + period["outcome"],
            *figures(period["scores"]),
            figure(period["chance"]),
        ]
        for period in summary["periods"]
    ]
    rows.append(["", "mean", "", "", *figures(summary["mean"]), ""])
    if summary["mean_cost"]:
        rows.append(["", "mean cost per row", "", "", *figures(summary["mean_cost"]), ""])
    show()
    show(f"{summary['metric']} on the next period, after retraining at the end of each:")
    show_table(["", "period", "labels", "gate", *_HEADERS.values(), "chance"], rows)
    show()
    for line in _conclusions(summary):
        show(line)
    for note in summary["notes"]:
        show(f"Note: {note}")
    show(f"Plot: {near(summary['plot'])}")
    show(f"The gate's reasons: {near(summary['file'])}")


def _conclusions(summary: dict[str, Any]) -> list[str]:
    from fewshift.report.replay import CONTESTANTS

    by_cost = summary["mean_cost"] is not None
    key, overall, sign = ("costs", "mean_cost", -1) if by_cost else ("scores", "mean", 1)
    mean, other = summary[overall], summary["other_rule"]
    scores = [p[key] for p in summary["periods"] if p[key] and None not in p[key].values()]
    verb = "cost" if by_cost else "score"
    lines = [
        f"Under the rule {summary['rule']}: {counted(summary['promotions'], 'promotion')} and "
        f"{counted(summary['rollbacks'], 'rollback')}. The gated champion {verb}s"
    ]
    for name in list(CONTESTANTS)[1:]:
        leads = [sign * (period["gated"] - period[name]) for period in scores]
        gap = mean["gated"] - mean[name]
        distance = f"{100 * gap:+.1f} points against"
        if by_cost:
            distance = f"{abs(gap):,.3f} a row {'more' if gap > 0 else 'less'} than"
        lines.append(
            f"  {distance} {CONTESTANTS[name]}, ahead in {sum(lead > 0 for lead in leads)} and "
            f"behind in {sum(lead < 0 for lead in leads)} of {counted(len(scores), 'period')}"
        )
    lines.append(
        f"With `promotion.rule: {other['rule']}` it would {verb} {other[overall]:,.3f}, after "
        f"{counted(other['promotions'], 'promotion')}."
    )
    return lines
