"""The commands that show or manage a registered model."""

from typing import TYPE_CHECKING, Any

import click

from fewshift.findings import near
from fewshift_flows.cli.options import common_options, current_workspace, decision_option
from fewshift_flows.cli.terminal import respond, warn
from fewshift_flows.failures import explain

if TYPE_CHECKING:
    from fewshift.registry.state import Ruling
    from fewshift.registry.store import Store

_reason_option = click.option("--reason", metavar="TEXT", help="Why; it is kept in the history.")


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@decision_option
@click.option("--dry-run", is_flag=True, help="Show what --decision gives, and register nothing.")
@common_options
def decide(model: str, decision: dict[str, Any] | None, *, dry_run: bool) -> None:
    """Show what each threshold gives. With --decision, register a version that decides so."""
    from fewshift.jobs.workspace import model_reference
    from fewshift.report.decide import decide
    from fewshift.report.results import decide_text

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
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@click.option(
    "--out", metavar="FILE.html", help="[default: reports/NAME/life.html, or card-N.html]"
)
@common_options
def report(model: str, out: str | None) -> None:
    """Write one page of a model's life so far, or with an alias or a version, its model card."""
    from fewshift.jobs.workspace import model_reference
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
    """Make a version the champion. Without VERSION, approve the one that waits."""
    from fewshift.registry import promotion
    from fewshift.report.card import write_card
    from fewshift.report.results import promoted_text

    ruling, card = promotion.promote(store := _store(name), name, version, reason), None
    try:
        card = write_card(store, current_workspace(), name, ruling.version, keep=True)
    except Exception as error:  # the promotion stands, whatever became of its page
        warn(f"The model card was not brought up to date. {explain(error)[0]}")
    respond(_champion(name, ruling), [promoted_text(name, ruling, card)])


@click.command()
@click.argument("name")
@_reason_option
@common_options
def rollback(name: str, reason: str | None) -> None:
    """Go back to the champion before this one, and pin it."""
    from fewshift.registry import promotion
    from fewshift.report.results import rolled_back_text

    ruling = promotion.rollback(_store(name), name, reason)
    respond(_champion(name, ruling), [rolled_back_text(name, ruling)])


@click.command()
@click.argument("name")
@_reason_option
@common_options
def unpin(name: str, reason: str | None) -> None:
    """Let the gate promote again after a rollback."""
    from fewshift.registry import promotion
    from fewshift.report.results import unpinned_text

    ruling = promotion.unpin(_store(name), name, reason)
    respond(_champion(name, ruling), [unpinned_text(name)])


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
    from fewshift.registry.pruning import prune
    from fewshift.report.results import prune_text

    plan = prune(_store(name), current_workspace(), name, keep, rollbacks, dry_run=dry_run)
    respond(plan, prune_text(plan))


def _store(name: str) -> "Store":
    """Open the workspace's store, for a name that a model can have."""
    from fewshift.jobs.workspace import checked_name
    from fewshift.registry.store import open_store

    checked_name(name)
    return open_store(current_workspace().root)


def _champion(name: str, ruling: "Ruling") -> dict[str, Any]:
    return {"name": name} | {
        key: getattr(ruling, key) for key in ("champion", "previous", "pinned")
    }
