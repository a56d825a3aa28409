"""``score``: the scoring flow, once."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from fewshift.wording import counted, quoted
from fewshift_flows.cli.options import common_options, current_workspace, wants_json
from fewshift_flows.cli.terminal import show, show_json, warn


@click.command()
@click.argument("job_file", type=click.Path(path_type=Path), metavar="JOB.yaml")
@click.option("--dask", metavar="ADDRESS", help="Score files on Dask workers, or on `local` ones.")
@common_options
def score(job_file: Path, dask: str | None) -> None:
    """Answer the job's new rows, each once, and add the answers to its output."""
    from fewshift.jobs.job_file import load_job
    from fewshift_flows.deploy.local_scoring import score_once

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
