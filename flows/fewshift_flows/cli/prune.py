"""``prune``: freeing the space of old versions."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import click

from fewshift.wording import counted
from fewshift_flows.cli.options import common_options, current_workspace, wants_json
from fewshift_flows.cli.terminal import show, show_json, show_table, warn


@click.command()
@click.argument("name")
@click.option(
    "--keep",
    type=click.IntRange(0),
    required=True,
    metavar="N",
    help="Keep the newest N versions, beside those that are still needed.",
)
@click.option(
    "--rollbacks",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    metavar="N",
    help="Keep the earlier champions for N rollbacks in a row.",
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and remove nothing.")
@common_options
def prune(name: str, keep: int, rollbacks: int, *, dry_run: bool) -> None:
    """Remove old versions, with their runs and reports."""
    from fewshift.jobs.job import checked_name
    from fewshift.registry import open_store
    from fewshift.retraining import pruning

    checked_name(name)
    workspace = current_workspace()
    plan = pruning.prune(
        open_store(workspace.root), workspace, name, keep, rollbacks, dry_run=dry_run
    )
    (show_json if wants_json() else _show_plan)(plan)


def _show_plan(plan: dict[str, Any]) -> None:
    by_reason = defaultdict(list)
    for kept in plan["kept"]:
        by_reason[kept["reason"]].append(kept["version"])
    show_table(["kept", "because"], [[_ranges(kept), why] for why, kept in by_reason.items()])
    removed = plan["removed"]
    if not (removed or plan["runs"] or plan["reports"]):
        show("There is nothing to remove.")
        return
    versions = counted(len(removed), "version") + (f" ({_ranges(removed)})" if removed else "")
    size = "" if plan["bytes"] is None else f", {plan['bytes'] / 1e6:,.1f} MB in all"
    what = f"{versions}, {counted(plan['runs'], 'run')} and {counted(plan['reports'], 'report')}"
    if plan["dry_run"]:
        show(f"Without --dry-run, this removes {what}{size}.")
    else:
        show(f"Removed {what}{size}. The history of decisions is kept.")
    if left := plan["files_left"]:
        warn(
            f"MLflow could not delete the files in {counted(len(left), 'folder')}, such as {left[0]}, "
            "so their runs were kept. Delete them with the storage's own tools (--json lists them "
            "all), and prune again."
        )


def _ranges(numbers: Sequence[int]) -> str:
    """Write rising numbers briefly.

    >>> _ranges([1, 2, 3, 5, 8, 9])
    '1-3, 5, 8-9'
    """
    spans = []
    for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in span)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(spans)
