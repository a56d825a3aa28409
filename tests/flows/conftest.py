"""One real Prefect server for all flow tests, and a new workspace for each."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from fewshift.jobs.workspace import Workspace
from fewshift_flows.cli import cli
from fewshift_flows.deploy.servers import free_port, prefect_server
from fewshift_flows.settings import HOST

# Prefect reads these once, when it is first imported.
PORT = free_port()
PREFECT_HOME = tempfile.TemporaryDirectory(prefix="fewshift-prefect-")
os.environ["PREFECT_API_URL"] = f"http://{HOST}:{PORT}/api"
os.environ["PREFECT_HOME"] = PREFECT_HOME.name
for variable in ("MLFLOW_TRACKING_URI", "FEWSHIFT_WORKSPACE"):
    os.environ.pop(variable, None)

PROCESS_SECONDS = 400
# They cost CPU in every run, and no test on the shared server reads what they do.
IDLE_SERVICES = (
    "CANCELLATION_CLEANUP", "CLEANUP_RECONCILER", "DB_VACUUM", "EVENT_PERSISTER", "FOREMAN",
    "LATE_RUNS", "PAUSE_EXPIRATIONS", "REPOSSESSOR", "TRIGGERS",
)  # fmt: skip


def table(rows=120, seed=0, drifted=False, first_id=0):
    """Sensor readings. When they have drifted, the two that tell most have a large offset."""
    rng = np.random.default_rng(seed)
    ill = np.arange(rows) % 3 == 0
    values = rng.normal(size=(rows, 5)) + np.outer(ill, [3.0, 3.0, 0.5, 0, 0])
    values[:, :2] += 8 * drifted
    frame = pd.DataFrame(values.round(5), columns=list("abcde"))
    frame.insert(0, "id", [f"{number:06d}" for number in range(first_id, first_id + rows)])
    return frame.assign(label=np.where(ill, "ill", "well"))


@dataclass
class Desk:
    """A workspace, and the command line as its user has it."""

    root: Path

    table = staticmethod(table)

    def save(self, frame, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (frame.to_parquet if name.endswith(".parquet") else frame.to_csv)(path, index=False)
        return str(path)

    def job(self, **keys):
        """Write job.yaml. It fits only the baseline, unless a test is about the recipes."""
        usual = {"name": "m", "label": "label", "recipes": ["lightgbm"], "settle_seconds": 0}
        (self.root / "job.yaml").write_text(yaml.safe_dump(usual | keys))
        return str(self.root / "job.yaml")

    def run(self, *arguments, status=0):
        """Run a command in this process."""
        result = CliRunner().invoke(cli, ["--workspace", str(self.root), *map(str, arguments)])
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def train(self, *flags, status=0, **keys):
        return self.json("train", self.job(**keys), *flags, status=status)

    def start(self, *arguments, embedded=False, env=None, **options):
        """Start a command as a process. ``embedded`` hides the tests' Prefect server from it."""
        hidden = ("PREFECT_API_URL", "PREFECT_HOME") if embedded else ()
        process = subprocess.Popen(
            [sys.executable, "-m", "fewshift_flows", *map(str, arguments)],
            cwd=self.root,
            env={k: v for k, v in os.environ.items() if k not in hidden} | (env or {}),
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        # So that no read of its output waits for ever.
        limit = threading.Timer(PROCESS_SECONDS, process.kill)
        limit.daemon = True
        limit.start()
        return process

    @property
    def store(self):
        from fewshift.registry.store import open_store

        return open_store(self.root)


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            for service in IDLE_SERVICES:
                patch.setenv(f"PREFECT_SERVER_SERVICES_{service}_ENABLED", "false")
            workspace = Workspace(tmp_path_factory.mktemp("prefect"))
            server = stack.enter_context(prefect_server(workspace, PORT))
        server.ready()
        yield server
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all(timeout=10)
        EventsWorker.drain_all(timeout=10)


@pytest.fixture(scope="session")
def empty_workspace(tmp_path_factory):
    from fewshift.registry.store import open_store

    root = tmp_path_factory.mktemp("empty")
    open_store(root, create=True)
    return root


@pytest.fixture(scope="session")
def desk_at():
    """For fixtures that outlive a test."""
    return Desk


@pytest.fixture
def bare_desk(tmp_path):
    """An empty folder, with no server running."""
    return Desk(tmp_path)


@pytest.fixture
def desk(tmp_path, prefect, empty_workspace):
    return Desk(shutil.copytree(empty_workspace, tmp_path / "work space"))


@pytest.fixture(scope="session")
def three_versions(tmp_path_factory, prefect, empty_workspace):
    """Version 1 was promoted, 2 held for want of labels, and 3 promoted on the drifted target."""
    desk = Desk(shutil.copytree(empty_workspace, tmp_path_factory.mktemp("three") / "workspace"))
    target = table(90, seed=1, drifted=True, first_id=1000)
    keys = {"source": "source.csv", "id": "id"}
    desk.save(table(), "source.csv")
    desk.save(target.drop(columns="label"), "target.csv")
    desk.save(target[["id", "label"]], "labels.csv")
    summaries = [
        desk.train(**keys),
        desk.train(**keys, target="target.csv"),
        desk.train(**keys, target="target.csv", labels="labels.csv"),
    ]
    return desk, summaries


@pytest.fixture
def trained(tmp_path, three_versions):
    """A copy of that workspace, whose job.yaml is the last run's."""
    return Desk(shutil.copytree(three_versions[0].root, tmp_path / "copy"))


@pytest.fixture(scope="session")
def until():
    """Poll until a condition gives something true. The limit only ends a test that would hang."""

    def wait(condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.2)
        return result

    return wait
