"""``status``, and moving the champion by hand: ``promote``, ``rollback`` and ``unpin``."""

from typing import TYPE_CHECKING

import click

from fewshift.wording import near
from fewshift_flows.cli.options import common_options, current_workspace, wants_json
from fewshift_flows.cli.terminal import show, show_json, warn
from fewshift_flows.failures import explain

if TYPE_CHECKING:
    from fewshift.registry import Ruling, Store

_reason = click.option("--reason", metavar="TEXT", help="Why; it is kept in the history.")


@click.command()
@click.argument("name", required=False)
@click.option("--compare", nargs=2, type=int, metavar="A B", help="Link to two versions in MLflow.")
@common_options
def status(name: str | None, compare: tuple[int, int] | None) -> None:
    """Show versions, aliases, scores and decisions."""
    from fewshift.registry import (
        comparison_link,
        has_store,
        model_names,
        open_store,
        read_model_state,
    )
    from fewshift.retraining import status_of
    from fewshift_flows.cli.status_text import show_model, show_overview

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
    from fewshift import registry
    from fewshift.retraining.card import write_card

    ruling = registry.promote(store := _store(name), name, version, reason)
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
    from fewshift import registry

    ruling = registry.rollback(_store(name), name, reason)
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
    from fewshift import registry

    ruling = registry.unpin(_store(name), name, reason)
    _report(
        name, ruling, f"{name} is now free of any pin: the gate decides on its next challenger."
    )


def _store(name: str) -> "Store":
    from fewshift.jobs.job import checked_name
    from fewshift.registry import open_store

    checked_name(name)
    return open_store(current_workspace().root)


def _report(name: str, ruling: "Ruling", text: str) -> None:
    if wants_json():
        state = {key: getattr(ruling, key) for key in ("champion", "previous", "pinned")}
        show_json({"name": name, **state})
    else:
        show(text)
