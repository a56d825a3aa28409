"""``decide``: what each threshold gives, and a version with another decision."""

import json
from typing import Any

import click

from fewshift.wording import near
from fewshift_flows.cli.options import (
    common_options,
    current_workspace,
    decision_option,
    model_reference,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, show_table, warn


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@decision_option
@click.option("--dry-run", is_flag=True, help="Show what --decision gives, and register nothing.")
@common_options
def decide(model: str, decision: dict[str, Any] | None, *, dry_run: bool) -> None:
    """Show what each threshold gives. With --decision, register a version that decides so."""
    from fewshift.registry import open_store
    from fewshift.report import brief
    from fewshift.retraining import decide as deciding

    workspace, (name, wanted) = current_workspace(), model_reference(model)
    store = open_store(workspace.root)
    found = deciding.decide(store, workspace, name, wanted, decision, dry_run=dry_run)
    if shortfall := (found["decision"] or {}).get("shortfall"):
        warn(shortfall)
    if wants_json():
        show_json(found)
        return
    version = found["version"]
    show(f"{name}/{version}. {brief.evidence_sentence(found)}", bold=True)
    _show_thresholds(found["thresholds"])
    show(brief.decision_sentence(found))
    if decision and decision.keys() & {"recall", "precision", "flag_rate"}:
        show(
            "That threshold is fitted as in training, for the next rows and with more evidence "
            "than these, so they need not show the aim exactly. threshold=VALUE picks a line above."
        )
    if found["derived_from"] is not None:
        show(f"\nRegistered version {version} as the challenger. {found['reason']}", bold=True)
        show(
            f"`fewshift promote {name} {version}` makes it the champion. Card: {near(found['card'])}"
        )
        show(
            "Retraining follows the job's decision, and the next champion will too. To keep this "
            f"one, put it in the job file:\n  decision: {json.dumps(found['decision']['asked'])}"
        )
    elif decision is None:
        show(f"To change it: fewshift decide {name}/{version} --decision threshold=VALUE")
    else:
        show("Nothing was registered" + ("." if dry_run else ": the version has that decision."))


def _show_thresholds(lines: list[dict[str, Any]]) -> None:
    from fewshift.report.brief import amount

    if not lines:
        return
    priced = lines[0]["cost"] is not None
    rows = [
        [f"{line['threshold']:g}", f"{line['flagged']:,}"]
        + [
            "-" if line[k] is None else f"{line[k]:.1%}"
            for k in ("flag_rate", "precision", "recall")
        ]
        + ([amount(line["cost"])] if priced else [])
        for line in lines
    ]
    header = ["threshold", "rows flagged", "share", "precision", "recall"]
    show_table(header + ["cost per row"] * priced, rows)
