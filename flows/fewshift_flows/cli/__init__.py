"""The ``fewshift`` command. Commands import what they need when they run, so --help is quick."""

import atexit
import gc
import os
import sys
import warnings

import click

from fewshift import __version__
from fewshift.report.text import Line
from fewshift_flows.cli import commands, scoring
from fewshift_flows.cli.options import wants_json, workspace_option
from fewshift_flows.cli.terminal import show, show_json, show_progress
from fewshift_flows.failures import explain
from fewshift_flows.settings import quieten_libraries
from fewshift_flows.stopping import INTERRUPTED, end_soon_after_ctrl_c

quieten_libraries()

_COMMANDS = (
    commands.demo,
    commands.init,
    commands.train,
    commands.backtest,
    commands.check,
    commands.shift,
    scoring.score,
    scoring.predict,
    scoring.suggest,
    scoring.evaluate,
    commands.decide,
    commands.status,
    commands.report,
    commands.promote,
    commands.rollback,
    commands.unpin,
    commands.prune,
    commands.schedule,
    scoring.serve,
    commands.ui,
)


class _Fewshift(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            show("Stopped.", err=True)
            ctx.exit(INTERRUPTED)
        except Exception as error:
            if os.environ.get("FEWSHIFT_DEBUG"):
                raise
            message, status = explain(error)
            show(Line(f"Error: {message}", "error"), err=True)
            if wants_json():
                show_json({"error": message, "exit_status": status})
            ctx.exit(status)


@click.group(
    "fewshift",
    cls=_Fewshift,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 unexpected failure, 2 wrong usage or unreadable input, "
    "3 contract violated.",
)
@click.version_option(__version__, message="fewshift %(version)s")
@workspace_option
def cli() -> None:
    """Keep a classifier working when labels are few, one class is rare, and the data drifts."""
    show_progress()


def main() -> None:
    # Searching the libraries' many objects for garbage would delay every exit by a second or two.
    atexit.register(gc.freeze)
    if not sys.warnoptions:
        # Ours are logged. Those of libraries are of no use to someone at a terminal.
        warnings.simplefilter("ignore")
        os.environ["PYTHONWARNINGS"] = "ignore"  # for scheduled runs and workers
    end_soon_after_ctrl_c()
    cli(prog_name="fewshift")
