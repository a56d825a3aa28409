"""``prune``: freeing the space of old versions."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from fewshift.findings import counted, near
from fewshift.jobs.workspace import model_reference
from fewshift_flows.cli.options import (
    common_options,
    current_workspace,
    decision_option,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, show_table, warn
from fewshift_flows.failures import explain

if TYPE_CHECKING:
    from fewshift.registry.history import Ruling
    from fewshift.registry.store import Store

# --- ``status``, and moving the champion by hand: ``promote``, ``rollback`` and ``unpin``.


_reason = click.option("--reason", metavar="TEXT", help="Why; it is kept in the history.")


@click.command()
@click.argument("name", required=False)
@click.option("--compare", nargs=2, type=int, metavar="A B", help="Link to two versions in MLflow.")
@common_options
def status(name: str | None, compare: tuple[int, int] | None) -> None:
    """Show versions, aliases, scores and decisions."""
    from fewshift.registry.links import comparison_link
    from fewshift.registry.state import model_names, read_model_state
    from fewshift.registry.store import has_store, open_store
    from fewshift.report.status import status_of
    from fewshift_flows.cli.status import show_model, show_overview

    if compare and name is None:
        raise click.UsageError("--compare needs a model's NAME.")
    if name is not None:
        model = status_of(store := _store(name), name)
        if compare:
            model["compare"] = comparison_link(store, read_model_state(store, name), compare)
        (show_json if wants_json() else show_model)(model)
        return
    models, root = [], current_workspace().root
    if has_store(root):
        store = open_store(root)
        models = [status_of(store, name) for name in model_names(store)]
    if wants_json():
        show_json({"models": models})
    else:
        show_overview(models)


@click.command()
@click.argument("name")
@click.argument("version", type=int, required=False)
@_reason
@common_options
def promote(name: str, version: int | None, reason: str | None) -> None:
    """Make a version the champion. Without VERSION, approve the one that waits."""
    from fewshift.registry.promotion import promote as promotion_promote
    from fewshift.report.card import write_card

    ruling = promotion_promote(store := _store(name), name, version, reason)
    text = f"Version {ruling.version} is the champion of {name}"
    text += f", approved by {ruling.by}." if ruling.evidence.get("approved") else "."
    try:
        card = write_card(store, current_workspace(), name, ruling.version, keep=True)
        text += f" Its card is {near(card)}."
    except Exception as error:  # the promotion stands, whatever became of its page
        warn(f"The model card was not brought up to date. {explain(error)[0]}")
    _report(name, ruling, text)


@click.command()
@click.argument("name")
@_reason
@common_options
def rollback(name: str, reason: str | None) -> None:
    """Go back to the champion before this one, and pin it."""
    from fewshift.registry.promotion import rollback as promotion_rollback

    ruling = promotion_rollback(_store(name), name, reason)
    text = (
        f"Version {ruling.champion} is the champion of {name} again, and is pinned until "
        f"`fewshift promote` or `fewshift unpin {name}`."
    )
    _report(name, ruling, text)


@click.command()
@click.argument("name")
@_reason
@common_options
def unpin(name: str, reason: str | None) -> None:
    """Let the gate promote again after a rollback."""
    from fewshift.registry.promotion import unpin as promotion_unpin

    ruling = promotion_unpin(_store(name), name, reason)
    _report(
        name, ruling, f"{name} is now free of any pin: the gate decides on its next challenger."
    )


def _store(name: str) -> "Store":
    from fewshift.jobs.workspace import checked_name
    from fewshift.registry.store import open_store

    checked_name(name)
    return open_store(current_workspace().root)


def _report(name: str, ruling: "Ruling", text: str) -> None:
    if wants_json():
        state = {key: getattr(ruling, key) for key in ("champion", "previous", "pinned")}
        show_json({"name": name, **state})
    else:
        show(text)


# --- ``decide``: what each threshold gives, and a version with another decision.


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@decision_option
@click.option("--dry-run", is_flag=True, help="Show what --decision gives, and register nothing.")
@common_options
def decide(model: str, decision: dict[str, Any] | None, *, dry_run: bool) -> None:
    """Show what each threshold gives. With --decision, register a version that decides so."""
    from fewshift.registry.store import open_store
    from fewshift.report import brief
    from fewshift.report.decide import decide as decide_decide

    workspace, (name, wanted) = current_workspace(), model_reference(model)
    store = open_store(workspace.root)
    found = decide_decide(store, workspace, name, wanted, decision, dry_run=dry_run)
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


# --- ``prune``: freeing the space of old versions.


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
    from fewshift.jobs.workspace import checked_name
    from fewshift.registry.prune import prune as prune_prune
    from fewshift.registry.store import open_store

    checked_name(name)
    workspace = current_workspace()
    plan = prune_prune(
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
