"""``serve``: a registered model over HTTP."""

import click

from fewshift_flows.cli.options import current_workspace, model_reference, workspace_option
from fewshift_flows.cli.terminal import show


@click.command()
@click.argument("model", metavar="NAME[@ALIAS|/VERSION]")
@click.option("--host", default="127.0.0.1", show_default=True, help="There is no authentication.")
@click.option("--port", type=click.IntRange(0, 65535), default=5001, show_default=True)
@click.option("--wait", is_flag=True, help="With no champion yet, answer 503 until there is one.")
@click.option("--log", metavar="LOCATION", help="Keep the rows and answers in this folder.")
@workspace_option
def serve(model: str, host: str, port: int, log: str | None, *, wait: bool) -> None:
    """Serve the champion over HTTP, on MLflow's scoring protocol."""
    from fewshift.scoring.versions import VersionFinder
    from fewshift_flows.serving.follower import Follower
    from fewshift_flows.serving.request_log import RequestLog
    from fewshift_flows.serving.server import serve_model

    finder = VersionFinder(current_workspace().root, *model_reference(model))
    follower = Follower(finder, logs=bool(log))
    if not wait:
        follower.refresh()
    request_log = RequestLog(log) if log else None
    serve_model(follower, request_log, host, port, lambda url: show(f"POST {url}/invocations"))
