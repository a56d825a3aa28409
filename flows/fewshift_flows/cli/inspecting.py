"""TEMP: until cli/scoring.py has evaluate."""

from typing import Any

import click

from fewshift.findings import near
from fewshift.report.text import TextTable
from fewshift_flows.cli.options import (
    TABLE,
    common_options,
    current_workspace,
    read_option,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, warn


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
@read_option
@common_options
def evaluate(models: tuple[str, ...], file: Any, out: str | None, **choices: Any) -> None:
    """Score versions or other MLflow models on a labelled file, and compare them with the first."""
    from fewshift.report.evaluation import evaluation_tables
    from fewshift.scoring.evaluate import evaluate_models
    from fewshift.tables.storage import is_url

    if out is not None and not out.lower().endswith((".html", ".htm")):
        raise click.BadParameter("the page's name must end in .html.", param_hint="--out")
    if choices["period"] and not choices["by"]:
        raise click.UsageError("--period needs --by, with a column of dates.")
    evaluation, page = evaluate_models(current_workspace(), models, file, out=out, **choices)
    if wants_json():
        show_json({**evaluation.to_dict(), "report": page})
    else:
        for finding in evaluation.findings:
            show(finding, bold=True)
        show(f"On {evaluation.scope}")
        for title, header, rows in evaluation_tables(evaluation):
            show(f"\n{title}")
            show(TextTable(header, rows))
        show(f"\nIntervals are 90%. The page is {page if is_url(page) else near(page)}.")
    for warning in (*evaluation.notes, *evaluation.warnings):
        warn(warning)
