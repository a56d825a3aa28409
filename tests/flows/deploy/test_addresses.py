"""Which Prefect server a command uses: the user's, one that is lent, or a new one."""

import os
import subprocess
import sys

import httpx
import pytest

from fewshift.jobs.workspace import Workspace
from fewshift_flows.deploy import servers
from fewshift_flows.settings import prefect_url


@pytest.fixture
def unconfigured(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", os.environ | {"PREFECT_HOME": str(tmp_path / "home")})
    del os.environ["PREFECT_API_URL"]


def test_the_address_of_prefects_active_profile_is_used(unconfigured, tmp_path):
    assert prefect_url() == ""
    setting = "PREFECT_API_URL=http://127.0.0.1:9/api"
    command = [sys.executable, "-m", "prefect", "--no-prompt", "config", "set", setting]
    subprocess.run(command, env=os.environ, check=True, capture_output=True, timeout=120)
    assert prefect_url() == "http://127.0.0.1:9/api"
    with servers.prefect_api(Workspace(tmp_path)) as started:
        assert started is None
    os.environ["PREFECT_API_URL"] = ""
    assert prefect_url() == ""


def test_a_lent_server_outlasts_its_lender_until_the_borrower_ends(unconfigured, tmp_path, until):
    workspace, port = Workspace(tmp_path), servers.free_port()
    offers, url = servers._offers(workspace), f"http://127.0.0.1:{port}"
    command = ["http.server", "--bind", "127.0.0.1", str(port)]
    lent = {servers.LENT_IN: str(offers)}
    offers.mkdir(parents=True)
    borrower = servers.prefect_api(workspace)
    with servers._child_server("Files", command, lent, url, "/", workspace) as server:
        server.ready()
        with servers._lending(offers, url):
            assert borrower.__enter__().url == url
    assert prefect_url() == f"{url}/api" and httpx.get(url, trust_env=False).is_success
    borrower.__exit__(None, None, None)
    until(lambda: not server.alive())
    assert not list(offers.iterdir())


def test_the_offer_of_a_dead_process_is_passed_over(tmp_path):
    (tmp_path / f"{os.getpid()}.json").write_text('{"url": "http://127.0.0.1:9", "started": 1}')
    with servers._borrowing(tmp_path) as url:
        assert url is None
