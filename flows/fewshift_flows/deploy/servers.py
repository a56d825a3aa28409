"""The Prefect and MLflow servers that fewshift starts on loopback, and always stops again.

The Prefect server of `schedule` or `ui` is lent to the workspace's other commands. A lender leaves
its address in a folder. A borrower holds a lock there, for which the server's supervisor waits, so
that stopping the lender does not break a run.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from filelock import FileLock

from fewshift.errors import FewshiftError, InputError
from fewshift.jobs.workspace import Workspace
from fewshift_flows.deploy.supervisor import LENT_IN
from fewshift_flows.settings import HOST, PREFECT_PORT, prefect_url

_START_SECONDS = 300
# A server that takes longer to stop is lent, and stops when its borrowers have ended.
_STOP_SECONDS = 1.5

_PREFECT_SETTINGS = {
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    # In memory, the lease of a killed run is forgotten and its deployment stays blocked for ever.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    # With Prefect's defaults, a short-lived server loses most task records when it stops.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    # Not below 1: Prefect rounds it down, and with 0 the server spins on a whole core.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.5",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


@dataclass(frozen=True)
class Server:
    """A server that has been started. ``ready`` waits until it answers."""

    url: str
    ready: Callable[[], None]
    alive: Callable[[], bool]


def free_port(preferred: int = 0, *, insist: bool = False) -> int:
    """Return the preferred port if it is free, and otherwise any."""
    try:
        with socket.create_server((HOST, preferred)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        if insist or not preferred:
            raise InputError(f"Port {preferred} cannot be used: {error.strerror}.") from None
        return free_port()


@contextmanager
def prefect_server(
    workspace: Workspace, port: int, *, ui: bool = False, schedules: bool = False
) -> Iterator[Server]:
    """Start Prefect on the workspace's database, while the caller goes on importing.

    One with a UI keeps running, so it is lent to the workspace's other commands once it is ready.
    """
    home = workspace.state / "prefect"
    home.mkdir(parents=True, exist_ok=True)
    url = f"http://{HOST}:{port}"
    settings = {
        **_PREFECT_SETTINGS,
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_SERVER_UI_ENABLED": str(ui),
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": str(schedules),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
        **({LENT_IN: str(_offers(workspace))} if ui else {}),
    }
    command = ["prefect", "server", "start", "--host", HOST, "--port", str(port)]
    migrated = home / "migrated"
    with ExitStack() as stack:
        # Two first starts race on the migrations, and a killed one leaves them half done.
        starting = stack.enter_context(ExitStack())
        starting.enter_context(FileLock(home / "first-start.lock", thread_local=False))
        if migrated.exists():
            starting.close()
        else:
            for leftover in home.glob("prefect.db*"):
                leftover.unlink()
        server = stack.enter_context(
            _child_server("Prefect", command, settings, url, "/api/health", workspace)
        )

        def ready() -> None:
            server.ready()
            migrated.touch()
            starting.close()
            if ui:
                stack.enter_context(_lending(_offers(workspace), url))

        yield replace(server, ready=ready)


@contextmanager
def prefect_api(workspace: Workspace, *, schedules: bool = False) -> Iterator[Server | None]:
    """Point Prefect at the user's server, or else at the workspace's. Import Prefect inside."""
    if prefect_url():
        yield None
        return
    with ExitStack() as stack:
        if lent := not schedules and stack.enter_context(_borrowing(_offers(workspace))):
            server = Server(lent, ready=lambda: None, alive=lambda: True)
        else:
            port = free_port(PREFECT_PORT if schedules else 0)
            own = prefect_server(workspace, port, ui=schedules, schedules=schedules)
            server = stack.enter_context(own)
        os.environ["PREFECT_HOME"] = str(workspace.state / "prefect")
        os.environ["PREFECT_API_URL"] = f"{server.url}/api"
        # A command's own port is gone when it ends, so its links lead to `fewshift ui`.
        lasting = lent or schedules
        os.environ["PREFECT_UI_URL"] = server.url if lasting else f"http://{HOST}:{PREFECT_PORT}"
        os.environ["NO_PROXY"] = ",".join(filter(None, [os.environ.get("NO_PROXY"), HOST]))
        yield server


@contextmanager
def mlflow_server(workspace: Workspace, store_uri: str, port: int) -> Iterator[Server]:
    """Start MLflow's UI and API on the workspace's store."""
    settings = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # MLflow calls Docker at start if it finds it on the PATH.
        "PATH": str(workspace.state / "no-programs"),
    }
    command = ["mlflow", "server", "--backend-store-uri", store_uri, "--workers", "1"]
    command += ["--host", HOST, "--port", str(port), "--no-serve-artifacts"]
    command += ["--default-artifact-root", (workspace.root / "mlruns" / "artifacts").as_uri()]
    url = f"http://{HOST}:{port}"
    with _child_server("MLflow", command, settings, url, "/health", workspace) as server:
        yield server


@contextmanager
def _child_server(
    title: str,
    module_command: list[str],
    settings: dict[str, str],
    url: str,
    health: str,
    workspace: Workspace,
) -> Iterator[Server]:
    log = workspace.state / f"{title.lower()}-server.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    python = [sys.executable, "-P", "-m"]
    with log.open("wb") as output:
        # Its own session, so that Ctrl-C reaches us first and the run can still be marked.
        process = subprocess.Popen(
            [*python, "fewshift_flows.deploy.supervisor", *python, *module_command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **settings},
            cwd=workspace.state,
            start_new_session=True,
        )
    try:
        yield Server(
            url,
            ready=lambda: _wait_for(title, url + health, process, log),
            alive=lambda: process.poll() is None,
        )
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_STOP_SECONDS)


def _wait_for(title: str, url: str, process: subprocess.Popen, log: Path) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(url, timeout=5).close()
            return
        except OSError:
            time.sleep(0.1)
    raise FewshiftError(f"The {title} server did not start. Its log is {log}.")


def _offers(workspace: Workspace) -> Path:
    return workspace.state / "prefect" / "lent"


@contextmanager
def _lending(folder: Path, url: str) -> Iterator[None]:
    """Offer a server that answers, for as long as the block and this process last."""
    process = psutil.Process()
    folder.mkdir(exist_ok=True)
    offer = folder / f"{process.pid}.json"
    offer.write_text(json.dumps({"url": url, "started": process.create_time()}))
    try:
        yield
    finally:
        offer.unlink(missing_ok=True)


@contextmanager
def _borrowing(folder: Path) -> Iterator[str | None]:
    """Yield the address of a server that stays until the block ends, or None."""
    if _offered(folder):
        path = folder / f"{uuid.uuid4().hex}.lock"
        try:
            with FileLock(path):
                if url := _offered(folder):  # now that its supervisor would wait for us
                    yield url
                    return
        finally:
            path.unlink(missing_ok=True)
    yield None


def _offered(folder: Path) -> str | None:
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError, psutil.Error):  # half written, or its process is gone
            offer, lender = json.loads(path.read_text()), psutil.Process(int(path.stem))
            if lender.create_time() == offer["started"] and lender.status() != psutil.STATUS_ZOMBIE:
                return offer["url"]
    return None
