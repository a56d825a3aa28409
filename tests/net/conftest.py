"""One Prefect server for the net, and a workspace with a recording for each test."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

from .desk import Desk
from .recording import Recording

SERVER_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
}


@contextmanager
def started_server(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start"]
    with (home / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | SERVER_SETTINGS | {"PREFECT_HOME": str(home), "PREFECT_API_URL": url},
            cwd=home,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while True:
            assert server.poll() is None, (home / "server.log").read_text()
            try:
                direct.open(f"{url}/health", timeout=5).close()
                break
            except OSError:
                time.sleep(0.3)
        yield url
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture(scope="session")
def net_server(tmp_path_factory):
    """The URL of a Prefect server: the one in ``NET_PREFECT_API_URL``, or else a new one."""
    # Prefect fixes its settings on import. Those of tests/flows, if it is collected, must stand.
    os.environ.setdefault("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect-client")))
    if url := os.environ.get("NET_PREFECT_API_URL"):
        yield url
    else:
        with started_server(tmp_path_factory.mktemp("prefect-server")) as url:
            yield url


@pytest.fixture
def files(request, tmp_path, monkeypatch):
    """An empty workspace, for commands that run no flow."""
    for variable in ("MLFLOW_TRACKING_URI", "FEWSHIFT_WORKSPACE", "FEWSHIFT_DEBUG"):
        monkeypatch.delenv(variable, raising=False)
    root = tmp_path / "workspace"
    root.mkdir()
    monkeypatch.chdir(root)
    return Desk(root, Recording(request.node.name.removeprefix("test_"), root))


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """MLflow's database with its tables made, which takes seconds."""
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def night(files, net_server, empty_store, monkeypatch):
    """A workspace whose flows run on the net's server."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    (files.root / "mlruns").mkdir()
    shutil.copy(empty_store, files.root / "mlruns" / "mlflow.db")
    monkeypatch.setenv("PREFECT_API_URL", net_server)
    with temporary_settings({PREFECT_API_URL: net_server}):
        yield files
        APILogWorker.drain_all(timeout=10)
        EventsWorker.drain_all(timeout=10)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Compare at the end of the test itself, so that a difference is a failure and not an error."""
    desk = item.funcargs.get("files")
    if not isinstance(desk, Desk):
        return (yield)
    try:
        result = yield
    except Exception as error:
        error.add_note("\n".join(["Differences until then:", *desk.recording.differences_so_far()]))
        raise
    finally:
        desk.recording.write_transcript()
    if found := desk.recording.finish():
        pytest.fail("\n".join([f"{len(found)} differences:", *found]), pytrace=False)
    return result
