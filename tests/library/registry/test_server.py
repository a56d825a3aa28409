"""A server with authentication and NO_PERMISSIONS, on a workspace's own store."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest
from mlflow.entities import ViewType

from fewshift.errors import InputError
from fewshift.jobs.workspace import Workspace
from fewshift.registry.locks import hold_lock
from fewshift.registry.pruning import prune
from fewshift.registry.runs import parent_run
from fewshift.registry.state import find_version
from fewshift.registry.store import hidden_scoring, open_store, scoring_experiment
from fewshift.registry.versions import load_version
from fewshift.report.status import status_of

pytest.importorskip("flask_wtf")
pytestmark = pytest.mark.slow

PASSWORD = secrets.token_hex(12)
SETTINGS = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///users.db
admin_username = admin
auth_cache_ttl_seconds = 3600
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
"""


class Team:
    def __init__(self, root, url):
        self.root, self.url = root, url
        self.direct = open_store(root)

    def administer(self, path, **body):
        url = f"{self.url}/api/{path}"
        options = {"auth": ("admin", PASSWORD), "timeout": 120, "trust_env": False}
        httpx.post(url, json=body, **options).raise_for_status()

    def grant(self, user, permission, kind, key):
        grant = {"username": user, "resource_type": kind, "resource_id": key}
        if permission != "READ":
            self.administer("3.0/mlflow/users/permissions/revoke", **grant)
        self.administer("3.0/mlflow/users/permissions/grant", permission=permission, **grant)

    @contextmanager
    def login(self, user):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", self.url)
            patch.setenv("MLFLOW_TRACKING_USERNAME", user)
            patch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
            patch.setenv("NO_PROXY", "127.0.0.1")
            yield open_store(self.root)


@pytest.fixture(scope="module")
def team(tmp_path_factory, empty_store):
    root = shutil.copytree(empty_store, tmp_path_factory.mktemp("team") / "workspace")
    (root / "auth.ini").write_text(SETTINGS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    team = Team(root, f"http://127.0.0.1:{port}")
    command = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers=1"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--backend-store-uri={team.direct.uri}"]
    environment = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": str(root / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(12),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "PATH": str(root / "no-programs"),  # MLflow calls Docker if it finds it
    }
    with (root / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=root, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 300
        while True:
            assert server.poll() is None and time.monotonic() < deadline, (root / "log").read_text()
            with suppress(httpx.TransportError):
                httpx.get(f"{team.url}/health", trust_env=False)
                break
            time.sleep(0.3)
        for user in ("owner", "colleague"):
            team.administer("2.0/mlflow/users/create", username=user, password=PASSWORD)
        yield team
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait(60)


def test_each_missing_permission_is_named_until_a_colleague_can_train(team, add_version):
    with team.login("owner") as store:
        add_version(store)
        add_version(store, promote=False)
        experiment = store.experiment_id("m")
    with team.login("stranger") as store, pytest.raises(InputError, match="accept the login"):
        add_version(store)

    with team.login("colleague") as store:
        with pytest.raises(InputError, match=r"No model is named 'm', or .* lacks the READ"):
            find_version(store, "m", "champion")
        lacks = "'colleague' lacks the EDIT permission on the "
        for kind, key in (("registered_model", "m"), ("experiment", experiment)):
            for granted in ("READ", "EDIT"):
                with pytest.raises(InputError, match=f"{lacks}{kind.replace('_', ' ')} 'm'"):
                    add_version(store)
                team.grant("colleague", granted, kind, key)
            if kind == "registered_model":
                with pytest.raises(InputError, match="READ permission on the experiment"):
                    load_version(store, "m", 1)
        assert add_version(store) == 3
        status = status_of(store, "m")
        assert (status["champion"], status["alerts"]) == (3, [])
        assert status["challenger"] == 2  # removing an alias takes MANAGE

    with team.login("owner") as store:
        store.client.delete_registered_model_alias("m", "challenger")
    with team.login("colleague") as store, pytest.raises(InputError, match="lacks the MANAGE"):
        prune(store, Workspace(team.root), "m", 1, 1, dry_run=False)
    with team.login("owner") as store:
        assert len(list(team.root.glob("mlartifacts/**/MLmodel"))) == 6
        assert prune(store, Workspace(team.root), "m", 1, 1, dry_run=False)["removed"] == [2]
        assert len(list(team.root.glob("mlartifacts/**/MLmodel"))) == 4
        assert [decision["version"] for decision in status_of(store, "m")["history"]] == [1, 2, 3]


def test_a_worker_that_scores_first_locks_nobody_out(team, add_version):
    def score(store, name):
        for _ in range(2):
            with parent_run(store, scoring_experiment(name), "scoring") as run:
                run.log_text("answers.txt", "")

    def pruned(store, name):
        return prune(store, Workspace(team.root), name, 0, 1, dry_run=False)

    with team.login("owner") as store:
        for name in ("new", "old"):
            add_version(store, name)
            team.grant("colleague", "READ", "experiment", store.experiment_id(name))
        store.client.delete_experiment_tag(store.experiment_id("old"), "fewshift.owner")
    with team.login("colleague") as store:
        score(store, "new")
        score(store, "old")
        hidden = store.experiment_id("old scoring")
    with team.login("owner") as store:
        assert status_of(store, "new")["last_scoring"] and hidden_scoring(store, "new") is None
        assert (pruned(store, "new")["runs"], pruned(store, "new")["warnings"]) == (1, [])

        assert status_of(store, "old")["last_scoring"] is None
        assert (
            "READ permission on the experiment 'old scoring'" in pruned(store, "old")["warnings"][0]
        )
        team.grant("owner", "READ", "experiment", hidden)
        plan = pruned(store, "old")
        assert plan["runs"] == 0 and "lacks the MANAGE" in plan["warnings"][0]


def test_through_a_server_only_its_own_stores_files_are_pruned(team, add_version, workspace):
    for _ in range(3):
        add_version(team.direct, "own", promote=False)
    # As in a copy of another workspace's database.
    foreign = (workspace / "mlruns" / "artifacts" / "copied").as_uri()
    team.direct.client.create_experiment("copied", foreign)
    with team.login("admin") as store:
        assert prune(store, Workspace(team.root), "own", 1, 1, dry_run=False)["removed"] == [1, 2]
        with pytest.raises(InputError, match="belong to the store there"):
            add_version(store, "copied")


@pytest.mark.parametrize("direct_first", [True, False])
def test_one_store_has_one_lock_however_it_is_reached(team, direct_first):
    with team.login("admin") as served, ThreadPoolExecutor(1) as pool:
        first, second = (team.direct, served) if direct_first else (served, team.direct)

        def enter():
            with hold_lock(second, "shared", "run") as confirm:
                confirm()

        with hold_lock(first, "shared", "run") as confirm:
            waiting = pool.submit(enter)
            with pytest.raises(TimeoutError):
                waiting.result(2)
            confirm()
        waiting.result(120)
    client = team.direct.client
    assert not client.search_experiments(ViewType.DELETED_ONLY)
    assert not [key for key in client.get_experiment_by_name("shared").tags if "lock" in key]


def test_a_killed_direct_holder_costs_the_next_no_wait(store):
    claim = "fewshift.lock.run.killed"
    experiment = store.experiment_id("m")
    store.client.set_experiment_tag(experiment, claim, '{"seconds": 3600, "file_lock": true}')
    store.client.set_experiment_tag(experiment, f"{claim}.heartbeat", "1")
    with hold_lock(store, "m", "run"):
        assert not [key for key in store.client.get_experiment(experiment).tags if claim in key]
