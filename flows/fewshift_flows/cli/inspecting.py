"""``evaluate``: versions side by side on a labelled file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fewshift.errors import ContractError, InputError
from fewshift.findings import near
from fewshift_flows.cli.options import (
    TABLE,
    column_options,
    common_options,
    current_workspace,
    read_option,
    table_option,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, show_table, warn

if TYPE_CHECKING:
    from fewshift.tables.read import Location

# --- ``check`` and ``shift``: looking at data without training.


_MOST_FEATURES = 15  # fills half a terminal; the report has them all


@click.command()
@click.argument("name")
@click.argument("file", type=TABLE, metavar="TABLE")
@read_option
@common_options
def check(name: str, file: "Location", read: dict[str, Any]) -> None:
    """Validate a table against a contract. NAME is a job's name, or the contract's path."""
    from fewshift.jobs.contract import load_contract
    from fewshift.jobs.job_file import read_options
    from fewshift.jobs.validation import check_file
    from fewshift.jobs.workspace import checked_name

    is_path = name.endswith(".json") and Path(name).is_file()
    path = Path(name) if is_path else current_workspace().contract(checked_name(name))
    if not path.exists():
        raise InputError(f"There is no contract {path}. `fewshift init` or `train` drafts one.")
    validation = check_file(path, file, read_options(load_contract(path).options, read))
    if wants_json():
        show_json(validation.to_dict())
    else:
        show(validation.text)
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
    source: "Location",
    target: "Location",
    trust: tuple[str, ...],
    out: str,
    read: dict[str, Any],
    **columns: Any,
) -> None:
    """Say which features moved or broke between two tables."""
    import numpy as np

    from fewshift.drift.diagnosis import diagnose_shift
    from fewshift.jobs.job_file import read_options
    from fewshift.report.run_page import ReportContent, write_report
    from fewshift.report.shift_section import shift_verdict
    from fewshift.tables.dates import parse_times
    from fewshift.tables.inference import for_target, infer_schema
    from fewshift.tables.labels import encode_labels
    from fewshift.tables.names import Roles, find_column, match_column
    from fewshift.tables.options import ReadOptions
    from fewshift.tables.read import read_table
    from fewshift.tables.storage import is_url

    if not out.lower().endswith((".html", ".htm")):
        raise InputError(f"--out is {out!r}, but the report is a web page: end it with .html.")
    roles, options = Roles(**columns), read_options(ReadOptions(), read)
    tables = [read_table(location, options, roles) for location in (source, target)]
    for table in tables:
        if not len(table.frame):
            raise InputError(f"{table.origin} has no rows.")
    roles = roles.resolve(tables[0].frame, tables[0].origin)
    trusted = [str(find_column(tables[0].frame, name, tables[0].origin)) for name in trust]
    names = [match_column(table.frame, roles.label) for table in tables]
    labels = encode_labels(
        *(table.frame.get(name) for table, name in zip(tables, names, strict=True))
    )
    old_codes, new_codes = (codes if len(codes) else None for codes in labels.codes)
    schema = infer_schema(tables[0].frame, roles, old_codes, tables[0].locate)
    schema = for_target(schema, tables[0].frame, tables[1].frame, trust=trusted)
    old, new = (schema.encode(table.frame, locate=table.locate) for table in tables)
    source_times, target_times = (
        parse_times(table.frame[name], table.locate)
        if (name := match_column(table.frame, roles.time)) is not None
        else None
        for table in tables
    )
    diagnosis = diagnose_shift(
        old.values,
        new.values,
        schema.feature_names,
        columns=schema.feature_columns,
        source_labels=old_codes,
        target_labels=new_codes,
        source_times=source_times,
        target_times=target_times,
        trusted=np.isin(schema.feature_names, trusted),
        new_levels=new.oddities.examples,
    )
    notes = (*tables[0].notes, *tables[1].notes, *schema.notes, *labels.notes, *new.notes)
    content = ReportContent(
        title="Shift",
        notes=notes,
        facts=(("Source", tables[0].origin), ("Target", tables[1].origin)),
        diagnosis=diagnosis,
        source=old.values,
        target=new.values,
        classes=labels.classes,
    )
    report = out if is_url(out) else Path(out).resolve()
    write_report(report, content)
    if wants_json():
        show_json(
            {**diagnosis.to_dict(), "classes": labels.classes, "notes": notes, "report": report}
        )
        return
    for note in notes:
        warn(note)
    headline, sentences = shift_verdict(diagnosis, labels.classes)
    show(headline, bold=True)
    show(" ".join(sentences))
    worst = [diagnosis.features[i] for i in diagnosis.worst_first()]
    if rows := [(f.name, f.state, f.evidence) for f in worst if f.state != "stable"]:
        show_table(["feature", "state", "evidence"], rows[:_MOST_FEATURES])
        if len(rows) > _MOST_FEATURES:
            show(f"  and {len(rows) - _MOST_FEATURES} more")
    show(f"Report: {near(report)}")


# --- ``evaluate``: versions side by side on a labelled file.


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
            show_table(header, rows)
        show(f"\nIntervals are 90%. The page is {page if is_url(page) else near(page)}.")
    for warning in (*evaluation.notes, *evaluation.warnings):
        warn(warning)
