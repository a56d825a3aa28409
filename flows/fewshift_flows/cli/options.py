"""Options and arguments that several commands share."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from fewshift.jobs.workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])

# Spelled out, because importing the library would make --help slow.
METRICS = ("balanced_accuracy", "f1", "accuracy", "roc_auc", "average_precision")
_PAIRS: dict[str | None, str] = {
    "read": "decimal=,",
    "decision": "recall=0.8",
    "events": "orders=orders.csv",
}
_QUERY = re.compile(r"(?is)(\s|\(|--[^\n]*\n|/\*.*?\*/)*(select|with|table|values)[\s*(]")


class _Table(click.ParamType):
    """A path or a URL, a query on the database of --url-env, or a query as a job file spells it."""

    name = "table"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        inline = isinstance(value, str) and value.startswith("{") and "url_env" in value
        if not (inline or (isinstance(value, str) and _QUERY.match(value))):
            return value
        import yaml

        from fewshift.tables.options import SqlQuery

        if inline:
            try:
                keys = yaml.load(value, yaml.BaseLoader)
                return SqlQuery(**keys)
            except (yaml.YAMLError, TypeError):
                self.fail('write a query as {url_env: NAME, query: "select ..."}.', param, ctx)
        if ctx and (variable := ctx.meta.get("url_env")):
            return SqlQuery(variable, value)
        if re.search(r"(?i)\sfrom\s", value) and not os.path.lexists(value):
            self.fail("a query needs --url-env, the variable with the database's URL.", param, ctx)
        return value


TABLE, JOB_FILE = _Table(), click.Path(path_type=Path)


def _pairs(_ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE, such as {_PAIRS[option.name]}")
        pairs[key] = [*pairs.get(key, ()), value] if key.endswith("missing") else value or None
    return pairs


def _events(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    """Read each NAME=TABLE. In place of the table may stand its whole entry of a job file."""
    events = {}
    for name, text in _pairs(ctx, option, values).items():
        if text is None:
            raise click.BadParameter(f"{name}= names no table.")
        if re.match(r"\{\s*(table|key|time|lag|ignore)\s*:", text):
            import yaml

            try:
                events[name] = yaml.load(text, yaml.BaseLoader)
            except yaml.YAMLError:
                raise click.BadParameter(
                    "write {table: TABLE, key: COLUMN, time: COLUMN}."
                ) from None
            if "table" not in events[name]:
                raise click.BadParameter(f"{name} names no table.")
        else:
            events[name] = TABLE.convert(text, option, ctx)
    return events or None


def _decision(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    pairs = _pairs(ctx, option, values)
    costs = {key: pairs.pop(key) for key in ("missed", "false_alarm") if key in pairs}
    return (pairs | {"costs": costs} if costs else pairs) or None


def _once(_ctx: click.Context, _option: click.Parameter, paths: tuple[Any, ...]) -> Any:
    if len(paths) > 1:
        raise click.BadParameter("give it once. For several files, name their folder or a glob.")
    return paths[0] if paths else None


def table_option(flag: str, text: str, *, required: bool = False) -> Callable[[F], F]:
    """Make an option that refuses a second table, where click would silently drop the first."""
    return click.option(
        flag, type=TABLE, multiple=True, required=required, callback=_once, help=text
    )


def count_option(flag: str, text: str, least: int = 0, **more: Any) -> Callable[[F], F]:
    """Make an option for a whole number. ``flag`` ends with the name that the help gives it."""
    flag, metavar = flag.split()
    return click.option(flag, type=click.IntRange(least), metavar=metavar, help=text, **more)


def stacked(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    if value:
        ctx.meta[str(option.name)] = value


# For an option that is no argument of its command, since whoever needs it asks the context.
_SHARED: dict[str, Any] = {"expose_value": False, "callback": _remember}
model_argument = click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
workspace_option = click.option(
    "--workspace",
    type=click.Path(file_okay=False),
    help="The folder with mlruns/ and data_contracts/.  [default: $FEWSHIFT_WORKSPACE, else .]",
    **_SHARED,
)
common_options = stacked(
    workspace_option,
    click.option("--json", is_flag=True, help="Print one JSON object.", **_SHARED),
)
read_option = stacked(
    click.option(
        "--url-env",
        metavar="VARIABLE",
        is_eager=True,
        help="The variable with a database's URL. Any table may then be a query on it.",
        **_SHARED,
    ),
    click.option(
        "--read",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_pairs,
        help="Settle an ambiguous file, such as decimal=, or date_order=dmy. Repeatable.",
    ),
)
events_option = click.option(
    "--events",
    multiple=True,
    metavar="NAME=TABLE",
    callback=_events,
    help="A table of events to take each row's history from. Repeatable.",
)
column_options = stacked(
    click.option("--label", metavar="COLUMN", help="The column to predict."),
    click.option("--id", metavar="COLUMN", help="Names each row; joins labels that come later."),
    click.option("--group", metavar="COLUMN", help="Rows of one group stay in one fold."),
    click.option("--time", metavar="COLUMN", help="Orders the rows; folds become blocks of time."),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="Not a feature. Repeatable."),
)
decision_option = click.option(
    "--decision",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_decision,
    help="When to flag a row, such as recall=0.8, or missed=10 with false_alarm=1.",
)
data_options = stacked(
    click.option("--name", help="Names the job, its contract and its model."),
    table_option("--source", "Labelled rows: a file, a folder, a glob or a query."),
    table_option("--target", "Recent production rows, labelled or not."),
    table_option("--labels", "Labels that came later, such as suggested rows."),
    events_option,
    column_options,
    click.option("--weight", metavar="COLUMN", help="How much each row counts."),
    click.option("--trust", metavar="COLUMN", multiple=True, help="Never drop it. Repeatable."),
    click.option("--metric", type=click.Choice(METRICS), help="[default: balanced_accuracy]"),
    click.option("--positive", metavar="CLASS", help="[default: the rarer of two classes]"),
    decision_option,
    click.option("--incumbent", metavar="URI", help="The MLflow model that you run today."),
    read_option,
)


def current_workspace() -> Workspace:
    return Workspace.at(click.get_current_context().meta.get("workspace"))


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))
