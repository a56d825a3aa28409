"""fewshift against the compose file's services: MLflow and Prefect on PostgreSQL, and workers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import httpx
import pandas as pd
import pytest

from fewshift.errors import ContractError, InputError
from fewshift.jobs.history import events_contract
from fewshift.jobs.job import Job
from fewshift.registry.locks import hold_lock
from fewshift.registry.promotion import promote
from fewshift.registry.runs import read_json
from fewshift.registry.state import read_model_state
from fewshift.registry.versions import load_version
from fewshift_flows.deploy.servers import free_port
from fewshift_flows.parameters import for_workers, job_from
from fewshift_flows.retrain import retrain

from ..processes import LIMIT, ending
from .compose_stack import Stack

pytest.importorskip("psycopg")
pytest.importorskip("prefect_dask")

JOB = {"source": "data/source.csv", "id": "id"}
SELDOM = {"cron": "0 0 29 2 *"}
LEASE_SECONDS = 3
MLFLOW = ("mlflow-backup", "mlflow-migrate", "mlflow")


@pytest.fixture(scope="module")
def stack():
    """The services, with this process as one of their users."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with closing(Stack()) as stack, pytest.MonkeyPatch.context() as patch:
        stack.up("prefect", *MLFLOW, "model", "worker")
        api = stack.local("http://prefect:4200/api")
        patch.setenv("PREFECT_API_URL", api)
        patch.setenv("MLFLOW_TRACKING_URI", stack.local("http://mlflow:5000"))
        patch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
        patch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
        patch.setenv("FEWSHIFT_LEASE_SECONDS", str(LEASE_SECONDS))
        with temporary_settings({PREFECT_API_URL: api}):
            yield stack
            APILogWorker.drain_all(timeout=10)
            EventsWorker.drain_all(timeout=10)


def prefect_api(stack, path, body=None):
    url = stack.local(f"http://prefect:4200/api/{path}")
    response = (
        httpx.get(url, timeout=60) if body is None else httpx.post(url, json=body, timeout=60)
    )
    return response.raise_for_status().json()


def flow_runs(stack, *states):
    return prefect_api(
        stack, "flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": states}}}}
    )


def served(stack, rows):
    body = {"dataframe_records": rows.drop(columns="label").to_dict("records")}
    response = httpx.post(stack.local("http://model:5001/invocations"), json=body, timeout=60)
    return response.raise_for_status().json()


@pytest.fixture(scope="module")
def owner(stack, tmp_path_factory, desk_at, until):
    """Deploys from a workspace that holds only a sample. The worker trains version 1 on schedule."""
    desk = desk_at(tmp_path_factory.mktemp("owner"))
    desk.save(desk.table(90), "data/source.csv")
    desk.table(120).to_csv(stack.data / "source.csv", index=False)
    desk.run("schedule", desk.job(**JOB, schedule={"interval": "5s"}), "--work-pool", "fewshift")
    until(lambda: flow_runs(stack, "PENDING", "RUNNING", "COMPLETED", "FAILED", "CRASHED"))
    desk.run("schedule", desk.job(**JOB, schedule=SELDOM), "--work-pool", "fewshift")
    stack.up("dask-scheduler", "dask-worker")
    ended = until(lambda: flow_runs(stack, "COMPLETED", "FAILED", "CRASHED"))
    assert ended[0]["state_type"] == "COMPLETED", stack.log("worker")
    return desk


@pytest.fixture(scope="module")
def colleague(stack, owner, tmp_path_factory, desk_at):
    """Has another workspace, and trains version 2 on the Dask services."""
    desk = desk_at(tmp_path_factory.mktemp("colleague"))
    desk.save(desk.table(150), "data/source.csv")
    stack.wait_for("dask-worker")
    summary = desk.train("--dask", stack.local("tcp://dask-scheduler:8786"), **JOB)
    assert (summary["version"], summary["champion"]) == (2, 1)
    return desk


def test_a_worker_trains_on_its_own_data_under_the_deployed_contract(stack, owner):
    client = owner.store.client
    run = client.get_run(client.get_model_version_by_alias("m", "champion").run_id)
    assert run.info.status == "FINISHED" and run.data.metrics["rows_source"] == 120
    assert run.info.artifact_uri.startswith("mlflow-artifacts:")
    assert list(stack.volume("artifacts").rglob("MLmodel"))
    drafted = json.loads((owner.root / "data_contracts" / "m.json").read_text())
    assert read_json(owner.store, run.info.run_id, "contract.json") == drafted
    for workspace in (owner.root, stack.volume("workspace")):
        assert not (workspace / "mlruns").exists()
    assert not (stack.volume("workspace") / "data_contracts" / "m.json").exists()

    flow_run = run.data.tags["prefect.flow_run_id"]
    assert run.data.tags["prefect.url"].startswith("http://127.0.0.1:14200/")
    links = prefect_api(
        stack, "artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}}
    )
    assert any("http://127.0.0.1:15000/#/experiments/" in link["data"] for link in links)


def test_an_edited_contract_is_enforced_on_a_worker(
    stack, owner, desk_at, tmp_path, until, monkeypatch
):
    """The owner adds a rule that the worker's data breaks. Then their workspace disappears."""
    editor = desk_at(tmp_path / "editor")
    path = editor.root / "data_contracts" / "strict.json"
    path.parent.mkdir(parents=True)
    contract = json.loads((owner.root / "data_contracts" / "m.json").read_text())
    stale = stack.volume("workspace") / "data_contracts" / "strict.json"
    stale.parent.mkdir()
    stale.write_text(json.dumps(contract | {"name": "strict"}))
    rule = {"column": "c", "min_value": 0}
    contract["expectations"].append({"type": "expect_column_values_to_be_between", "kwargs": rule})
    path.write_text(json.dumps(contract | {"name": "strict"}))
    editor.run(
        "schedule", editor.job(**JOB, name="strict", schedule=SELDOM), "--work-pool", "fewshift"
    )
    shutil.rmtree(editor.root)

    monkeypatch.setenv("FEWSHIFT_WORKSPACE", str(stack.volume("workspace")))
    with pytest.raises(ContractError, match="'c'"):
        retrain(**prefect_api(stack, "deployments/name/fewshift/strict")["parameters"])
    warned = {"logs": {"level": {"ge_": 30}}}
    until(lambda: "not the contract that was" in str(prefect_api(stack, "logs/filter", warned)))
    assert [model["name"] for model in owner.json("status")["models"]] == ["m"]


def test_deploying_makes_the_pool_and_refuses_what_a_worker_could_not_run(stack, bare_desk):
    job = bare_desk.job(**JOB, name="new", schedule=SELDOM)
    assert "no contract" in bare_desk.run("schedule", job, "--work-pool", "p", status=2).stderr
    bare_desk.save(bare_desk.table(), "data/source.csv")
    assert "'a/b'" in bare_desk.run("schedule", job, "--work-pool", "a/b", status=2).stderr
    bare_desk.run("schedule", job, "--work-pool", "p")
    assert prefect_api(stack, "work_pools/p")["type"] == "process"
    assert prefect_api(stack, "deployments/name/fewshift/new")["work_pool_name"] == "p"


def test_where_a_worker_looks_for_its_workspace_and_data(bare_desk, desk_at, monkeypatch):
    deployer, worker = desk_at(bare_desk.root / "deployer"), desk_at(bare_desk.root / "worker")
    rows = deployer.table()
    paths = {key: deployer.save(rows, f"{key}.csv") for key in ("source", "target")}
    events = {
        "time": "a",
        "events": {"calls": {"table": paths["source"], "key": "id", "time": "a"}},
    }
    job = Job(name="m", label="label", pool=bare_desk.save(rows, "pool.csv"), **paths, **events)
    for name in ("m.json", "m.events/calls.json"):
        (path := deployer.root / name).parent.mkdir(exist_ok=True)
        path.write_text(name)
    deployed = for_workers(job, deployer.root / "m.json") | {"tracking_uri": "http://mlflow:5000"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")

    there, workspace = job_from(job.model_dump(mode="json"), deployer.root, deployed)
    assert (workspace.root, there.source) == (deployer.root, job.source)
    assert os.environ["MLFLOW_TRACKING_URI"] == "http://mlflow:5000"
    with pytest.raises(InputError, match="FEWSHIFT_WORKSPACE"):
        job_from(job.model_dump(mode="json"), bare_desk.root / "elsewhere", deployed)

    own = worker.save(rows, "source.csv")
    monkeypatch.setenv("FEWSHIFT_WORKSPACE", str(worker.root))
    there, _ = job_from(job.model_dump(mode="json"), deployer.root, deployed)
    assert (there.source, there.target, there.pool) == (own, job.target, job.pool)
    assert Path(there.contract).is_relative_to(worker.root)
    assert events_contract(Path(there.contract), "calls").read_text() == "m.events/calls.json"
    assert there.events["calls"].table == own


def test_a_work_pool_needs_a_server(bare_desk, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL")
    result = bare_desk.run(
        "schedule", bare_desk.job(**JOB, schedule=SELDOM), "--work-pool", "p", status=2
    )
    assert "Set PREFECT_API_URL" in result.stderr


def test_every_service_is_healthy_and_on_loopback(stack, colleague):
    stack.wait_for(*stack.services)
    assert stack.listening() == {"127.0.0.1"}
    stack.down("worker", "dask-worker", "dask-scheduler", grace=0)  # they poll, and are not needed


def test_a_prefect_server_that_is_away_is_named(stack, owner, monkeypatch):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", away := f"http://127.0.0.1:{free_port()}/api")
    with temporary_settings({PREFECT_API_URL: away}):
        refusal = owner.run("schedule", owner.root / "job.yaml", "--work-pool", "p", status=1)
    assert f"The Prefect server at {away}" in refusal.stderr


def test_the_health_check_notices_a_host_that_mlflow_refuses(stack):
    stack.wait_for("mlflow")
    refused = stack.services["mlflow"]["healthcheck"]["test"][-1].replace("//mlflow", "//localhost")
    assert httpx.get(stack.local(refused)).status_code == 403
    assert httpx.get(stack.local("http://localhost:5000/health")).status_code == 200
    assert not stack.healthy("mlflow", refused)


def test_two_workspaces_promote_serve_and_predict_through_the_servers(
    stack, owner, colleague, until
):
    rows, out = owner.table(30, seed=5, first_id=5000), owner.root / "out.csv"
    file = owner.save(rows, "rows.csv")
    assert owner.json("promote", "m", 2)["champion"] == 2
    until(lambda: served(stack, rows)["version"] == 2)
    before = served(stack, rows)
    assert colleague.json("rollback", "m")["champion"] == 1
    assert owner.json("unpin", "m")["pinned"] is False
    owner.run("promote", "m", 2)
    assert owner.json("status", "m") == colleague.json("status", "m")
    assert owner.json("predict", "m", file, "--out", out)["version"] == 2
    pd.testing.assert_frame_equal(
        pd.read_csv(out, dtype={"id": str}), pd.DataFrame(before["predictions"]), check_like=True
    )
    unlabelled = owner.save(rows.drop(columns="label"), "unlabelled.csv")
    picked = owner.json("suggest", "m", unlabelled, "--count", 5, "--out", owner.root / "ask.csv")
    assert picked["rows"] == 5
    assert stack.local("http://mlflow:5000/#/experiments/1/runs?") in owner.run("ui").stdout
    assert prefect_api(stack, "deployments/name/fewshift/m")["schedules"][0]["active"]


def test_mlflow_goes_away_while_a_model_is_being_stored(stack, colleague, until):
    rows = colleague.table(5)
    champion = colleague.json("status", "m")["champion"]
    until(lambda: served(stack, rows)["version"] == champion)
    answers = served(stack, rows)
    stored, ended = set(stack.volume("artifacts").glob("*/*/artifacts/model")), threading.Event()

    def pull_the_plug():
        while set(stack.volume("artifacts").glob("*/*/artifacts/model")) == stored:
            if ended.wait(0.005):
                return
        stack.down("mlflow", grace=0)

    with ThreadPoolExecutor(1) as pool, ExitStack() as cleanup:
        cleanup.callback(ended.set)
        pool.submit(pull_the_plug)
        error = colleague.train("--force", status=1, **JOB)["error"]
    try:
        assert error == f"The MLflow server at {stack.local('http://mlflow:5000')} does not answer."
        assert "does not answer" in colleague.json("status", "m", status=1)["error"]
        assert served(stack, rows) == answers
    finally:
        stack.down("mlflow-backup")
        stack.up(*MLFLOW)
        stack.wait_for("mlflow-backup", "mlflow")

    (backup,) = stack.volume("backups").iterdir()
    dump = ("pg_restore", "-atregistered_model_aliases", "-f-", f"/backups/{backup.name}")
    assert f"champion\t{champion}\tm" in stack.run("mlflow-backup", *dump)
    store = colleague.store
    standing = read_model_state(store, "m")
    assert standing.champion == champion
    for version in standing.versions:
        load_version(store, "m", version)
    (abandoned,) = store.client.search_runs([store.experiment_id("m")], "status = 'RUNNING'")

    assert colleague.train("--force", **JOB)["version"] == max(standing.versions) + 1
    assert store.client.get_run(abandoned.info.run_id).info.status == "KILLED"
    assert served(stack, rows) == answers


RIVAL = """
import os, sys
from pathlib import Path
from fewshift.errors import FewshiftError
from fewshift.registry.promotion import deciding
from fewshift.registry.store import open_store

store = open_store(Path.cwd())
print("ready", flush=True)
for line in sys.stdin:
    holds = line.strip() == "hold"
    os.environ["FEWSHIFT_LEASE_SECONDS"] = sys.argv[1] if holds else "60"
    if holds:
        with deciding(store, "m") as session:
            print("holding", flush=True)
            input()
            try:
                session.record("promoted", 1, "rival", "too late")
            except FewshiftError as error:
                print(error, flush=True)
    else:
        for version in (1, 2, 1):
            with deciding(store, "m") as session:
                session.record("promoted", version, "rival", line.strip())
        print("done", flush=True)
"""


@pytest.fixture(scope="module")
def rivals(colleague, tmp_path_factory):
    """Processes that share nothing but the MLflow server, and take orders line by line."""
    with ExitStack() as stack:
        processes = []
        for _ in range(2):
            process = subprocess.Popen(
                [sys.executable, "-c", RIVAL, str(LEASE_SECONDS)],
                cwd=tmp_path_factory.mktemp("rival"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                bufsize=1,
            )
            processes.append(stack.enter_context(ending(process, 2 * LIMIT)))
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
        yield processes


def order(rival, line):
    print(line, file=rival.stdin)
    return rival.stdout.readline().strip()


def test_racing_promotions_form_one_history(colleague, rivals):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(order, rivals, ["race"] * 2)) == ["done"] * 2
    standing = read_model_state(colleague.store, "m")
    history = standing.history
    assert sum(decision.reason == "race" for decision in history) == 6
    assert [decision.number for decision in history] == list(range(1, len(history) + 1))
    assert all(later.previous == earlier.champion for earlier, later in pairwise(history))
    assert standing.champion == history[-1].champion


def test_of_many_that_ask_at_once_one_holds_the_lock(stack, bare_desk, monkeypatch):
    monkeypatch.delenv("FEWSHIFT_LEASE_SECONDS")
    store, together, inside = bare_desk.store, threading.Barrier(6), threading.Lock()

    def ask(_):
        together.wait(LIMIT)
        with hold_lock(store, "a_b", "promotion") as confirm:
            assert inside.acquire(blocking=False)
            confirm()
            inside.release()

    # To SQL's LIKE, the name of this other job matches too.
    with hold_lock(store, "axb", "promotion"), ThreadPoolExecutor(6) as pool:
        list(pool.map(ask, range(6)))


def test_a_holder_that_was_frozen_loses_the_lock_and_changes_nothing(colleague, rivals):
    assert order(rivals[0], "hold") == "holding"
    rivals[0].send_signal(signal.SIGSTOP)
    colleague.run("promote", "m", 2)
    rivals[0].send_signal(signal.SIGCONT)
    assert "another took over" in order(rivals[0], "go on")
    assert colleague.json("status", "m")["champion"] == 2


def test_a_living_holder_keeps_the_lock_and_a_killed_one_gives_it_up(colleague, rivals):
    assert order(rivals[1], "hold") == "holding"
    with ThreadPoolExecutor(1) as pool:
        promotion = pool.submit(promote, colleague.store, "m", 1)
        time.sleep(2 * LEASE_SECONDS)
        waited = not promotion.done()
        rivals[1].kill()
        assert waited and promotion.result(LIMIT).champion == 1


def test_a_lease_that_is_no_number_is_refused(stack, bare_desk, monkeypatch):
    monkeypatch.setenv("FEWSHIFT_LEASE_SECONDS", "soon")
    with pytest.raises(InputError, match="'soon'"), hold_lock(bare_desk.store, "m", "run"):
        pass
