"""``report``: a model's life so far, or a version's card, as one page."""

from dataclasses import asdict

import click

from fewshift.wording import counted, near
from fewshift_flows.cli.options import (
    common_options,
    current_workspace,
    model_reference,
    wants_json,
)
from fewshift_flows.cli.terminal import show, show_json, warn


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@click.option(
    "--out", metavar="FILE.html", help="[default: reports/NAME/life.html, or card-N.html]"
)
@common_options
def report(model: str, out: str | None) -> None:
    """Write one page of a model's life so far, or with an alias or a version, its model card."""
    from fewshift.readers import absolute, is_url
    from fewshift.registry import open_store, resolve
    from fewshift.report.life_page import write_life_page
    from fewshift.retraining.card import write_card
    from fewshift.retraining.life import read_life

    workspace, (name, wanted) = current_workspace(), model_reference(model)
    if out is not None and not out.lower().endswith((".html", ".htm")):
        raise click.BadParameter("the page's name must end in .html.", param_hint="--out")
    store = open_store(workspace.root)
    if wanted is not None:
        version = resolve(store, name, wanted)
        path = absolute(write_card(store, workspace, name, version, out=out))
        if wants_json():
            show_json({"name": name, "version": version, "card": path})
        else:
            show(
                f"The model card of {name}/{version} is in {path if is_url(path) else near(path)}."
            )
        return
    life = read_life(store, name)
    path = absolute(out or workspace.report(name, "life"))
    write_life_page(path, life)
    if wants_json():
        show_json({**asdict(life), "report": path})
        return
    show(f"{life.headline}.", bold=True)
    for alert in life.alerts:
        warn(alert)
    contents = f"{counted(len(life.checks), 'run')} and {counted(len(life.decisions), 'decision')}"
    show(f"The report of {contents} is in {path if is_url(path) else near(path)}.")
