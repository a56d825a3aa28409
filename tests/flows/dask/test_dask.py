"""Training and scoring on a real Dask cluster: two worker processes that are restarted if killed."""

import json
import os
import signal
import socket
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from uuid import UUID

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

from fewshift.errors import FewshiftError, InputError
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.tables import read as readers_parts
from fewshift.tables.read import read_table, split_location
from fewshift_flows import dask
from fewshift_flows.dask import Payload, connect, on_dask, spread
from fewshift_flows.settings import HOST

distributed = pytest.importorskip("distributed")
configuration = pytest.importorskip("dask.config")
pytest.importorskip("prefect_dask")

# A recipe that ends the first worker that fits it, and counts the threads that it was left.
FRAGILE = """
    import os, signal
    from pathlib import Path
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_info

    class Fragile(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            fuse = Path(__file__).with_name("fuse")
            try:
                fuse.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                threads = max(pool["num_threads"] for pool in threadpool_info())
                fuse.with_name(f"threads-{os.getpid()}").write_text(str(threads))
            return super().fit(X, y, sample_weight)

    recipe = Fragile()
"""


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    """A folder that this process and the workers import from."""
    folder = tmp_path_factory.mktemp("modules")
    (folder / "fragile.py").write_text(textwrap.dedent(FRAGILE))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def cluster(modules):
    """Its workers are forks of a process that has imported all, so that a restart costs little."""
    forked = {"distributed.worker.multiprocessing-method": "forkserver"}
    with configuration.set(forked), pytest.MonkeyPatch.context() as patch:
        preloaded = ["fewshift_flows.retrain", "distributed", "prefect_dask", "lightgbm"]
        distributed.utils.get_mp_context().set_forkserver_preload(preloaded)
        patch.setattr(dask, "cores", lambda: 2)
        with connect("local", 2) as client:
            patch.undo()
            yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2)
    return cluster


@pytest.fixture
def silent_port():
    with socket.socket() as unheard:
        unheard.bind((HOST, 0))
        yield unheard.getsockname()[1]


def sendings(client):
    events = client.get_events()
    return sum(
        event.get("action") == "scatter"
        for topic, logged in events.items()
        if topic.startswith("Client")
        for _, event in logged
    )


def task_runs(desk, summary):
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    flow_run = UUID(desk.store.client.get_run(summary["run_id"]).data.tags["prefect.flow_run_id"])
    ours = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
    with get_client(sync_client=True) as prefect:
        return [
            run for run in prefect.read_task_runs(flow_run_filter=ours) if run.name[:4] == "fit "
        ]


def predictions(desk, version):
    desk.run("predict", f"m/{version}", desk.root / "target.csv", "--out", desk.root / "out.csv")
    return (desk.root / "out.csv").read_text()


@pytest.fixture
def job(desk):
    desk.save(desk.table(), "source.csv")
    desk.save(desk.table(60, seed=1, drifted=True, first_id=1000), "target.csv")
    return {"source": "source.csv", "target": "target.csv", "id": "id", "seed": 7}


def test_local_workers_listen_on_loopback_with_one_thread_and_no_dashboard(client):
    assert list(client.nthreads().values()) == [1, 1]
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {HOST}
    port = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.http_server.port)
    assert httpx.get(f"http://{HOST}:{port}/status").status_code == 404


def test_data_is_sent_once_and_both_workers_share_the_tasks(client):
    def work(payload, number):
        time.sleep(0.05)
        return payload.content[number], os.getpid()

    before = sendings(client)
    results = list(spread(client, np.arange(2e6), range(12), partial(client.submit, work)))
    assert [value for value, _ in results] == list(range(12))
    assert len({pid for _, pid in results}) == 2
    assert sendings(client) - before == 1


def test_the_only_copy_of_the_data_may_die_with_its_worker(client, tmp_path):
    def work(payload, _number):
        if not (died := Path(payload.content)).exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    before = sendings(client)
    assert list(spread(client, str(tmp_path / "died"), [0], partial(client.submit, work))) == [
        "done"
    ]
    assert sendings(client) - before == 2


def test_a_task_that_always_kills_its_worker_ends_the_run(client, monkeypatch):
    def work(_payload, _number):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(dask, "_MOST_LOSSES", 0)
    with pytest.raises(FewshiftError, match="too little memory"):
        list(spread(client, None, [0], partial(client.submit, work)))


def test_a_killed_worker_changes_nothing_in_the_model_or_its_records(
    client, desk, job, modules, until, monkeypatch
):
    job["recipes"] = ["lightgbm", "fragile:recipe"]
    here = desk.train(**job)
    (modules / f"threads-{os.getpid()}").unlink()
    (modules / "fuse").touch()
    monkeypatch.setattr(dask, "local_cluster", lambda _: nullcontext(client.scheduler.address))
    there = desk.train("--force", "--dask", "local", **job)

    assert not (modules / "fuse").exists()
    assert {path.read_text() for path in modules.glob("threads-*")} == {"1"}
    assert not (modules / f"threads-{os.getpid()}").exists()
    assert there["score"] == here["score"]
    assert predictions(desk, there["version"]) == predictions(desk, here["version"])

    mlflow = desk.store.client
    experiment = mlflow.get_run(there["run_id"]).info.experiment_id
    children = mlflow.search_runs([experiment], f"tags.mlflow.parentRunId = '{there['run_id']}'")
    assert [child.info.status for child in children] == ["FINISHED"] * len(here["recipes"])

    def completed(summary):
        runs = task_runs(desk, summary)
        final = all(run.state.is_final() for run in runs)
        return final and sorted(run.name for run in runs if run.state.is_completed())

    until(lambda: completed(here) and completed(there) == completed(here), 30)


def test_workers_that_cannot_reach_prefect_still_fit(client, desk, job, silent_port):
    proxy = {"http_proxy": f"http://{HOST}:{silent_port}", "no_proxy": ""}
    usual = next(iter(client.run(lambda: dict(os.environ)).values()))
    client.run(lambda: os.environ.update(proxy))
    try:
        result = desk.run("train", desk.job(**job, dask=client.scheduler.address))
    finally:
        client.run(lambda: (os.environ.clear(), os.environ.update(usual)))
    assert "cannot reach Prefect" in result.stderr
    assert len(desk.json("status", "m")["versions"]) == 1


@pytest.fixture
def folder(trained, monkeypatch):
    """Files of two formats: one has no rows, one has gaps, and one lies far from the target."""
    monkeypatch.chdir(trained.root)
    parts = [trained.table(300, seed, drifted=True, first_id=seed * 1000) for seed in range(4)]
    parts[1].loc[:9, ["a", "b"]] = np.nan
    parts[2][["a", "b"]] *= 1000
    for number, part in enumerate(parts):
        trained.save(part, f"rows/{number + 8}.{'parquet' if number == 3 else 'csv'}")
    trained.save(pd.DataFrame(columns=["other", "columns"]), "rows/0.csv")
    parts[3].to_parquet("rows/11.parquet", index=False, row_group_size=50)
    monkeypatch.setattr(readers_parts, "split_location", partial(split_location, rows=100))
    return trained


def test_a_folder_is_scored_as_without_dask(client, folder):
    alone = folder.json("predict", "m", "rows", "--out", "out.csv")
    expected = Path("out.csv").read_bytes()
    Path("out.csv").unlink()
    address = client.scheduler.address
    assert folder.json("predict", "m", "rows", "--out", "out.csv", "--dask", address) == alone
    assert Path("out.csv").read_bytes() == expected
    assert alone["rows"] == 1200 and alone["warnings"]

    assert folder.json("predict", "m", "rows", "--out", "parts/", "--dask", address)["rows"] == 1200
    written = sorted(path.name for path in Path("parts").iterdir())
    assert written == ["_SUCCESS", *(f"part-0000{number}.parquet" for number in range(1, 7))]
    pd.testing.assert_frame_equal(
        *(read_table(at).frame.iloc[:, 1:] for at in ("parts", "out.csv"))
    )
    assert "not empty" in folder.json("predict", "m", "rows", "--out", "parts/", status=2)["error"]


def test_workers_draw_the_sample_that_this_process_does(client, folder):
    job = Job(
        name="m", source=str(folder.root / "rows"), label="label", max_rows=1000, settle_seconds=0
    )
    before = sendings(client)
    with on_dask(client.scheduler.address) as map_parts:
        there = ingest(job, map_parts).source.frame
    assert sendings(client) - before == 2 and len(there) < 1100
    pd.testing.assert_frame_equal(there, ingest(job).source.frame)


def test_the_first_bad_file_is_reported_as_without_dask(client, folder):
    for name in ("9", "10"):
        bad = folder.table(50).astype({"a": object, "b": object})
        bad.loc[20, ["a", "b"]] = "broken"
        folder.save(bad, f"rows/{name}.csv")
    command = "predict", "m", "rows", "--out", "out.csv"
    alone = folder.json(*command, status=2)
    assert folder.json(*command, "--dask", client.scheduler.address, status=2) == alone
    assert "rows/9.csv" in alone["error"] and not Path("out.csv").exists()
    assert folder.json(*command[:-1], "parts/", status=2) == alone
    assert not list(Path("parts").iterdir())


def test_local_workers_are_quiet_and_end_with_the_command(three_versions, tmp_path):
    command = "predict", "m", "target.csv", "--out", f"{tmp_path}/", "--dask", "local", "--json"
    process = three_versions[0].start(*command)
    family = set()
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(process.communicate, timeout=300)
        while not ended.done():
            with suppress(psutil.Error):
                family |= set(psutil.Process(process.pid).children(recursive=True))
            time.sleep(0.5)
    stdout, stderr = ended.result()
    assert process.returncode == 0, stderr
    assert "distributed" not in stderr and "Warning" not in stderr
    assert family and not psutil.wait_procs(family, 10)[1]
    assert json.loads(stdout)["rows"] == len(read_table(tmp_path).frame) == 90


def test_a_worker_of_another_release_is_refused(client, tmp_path):
    (tmp_path / "fewshift-0.0.0.dist-info").mkdir()
    (tmp_path / "fewshift-0.0.0.dist-info" / "METADATA").write_text(
        "Name: fewshift\nVersion: 0.0.0"
    )
    client.run(lambda: sys.path.insert(0, str(tmp_path)))
    try:
        with pytest.raises(InputError, match=r"has fewshift 0\.0\.0"):
            list(spread(client, None, [0], partial(client.submit, max)))
    finally:
        client.run(lambda: sys.path.remove(str(tmp_path)))


def test_a_module_that_the_worker_lacks_is_named():
    with pytest.raises(InputError, match="cannot import 'their_recipes'"):
        _ = Payload(b"ctheir_recipes\nRecipe\n.", []).content


def test_a_scheduler_that_has_no_workers_or_goes_away(monkeypatch):
    monkeypatch.setattr(dask, "NO_WORKER_SECONDS", 0)
    monkeypatch.setattr(dask, "CONNECT_SECONDS", 1)
    with ExitStack() as stack:
        address = stack.enter_context(dask.local_cluster(0))
        with connect(address, 1) as client:
            with pytest.raises(FewshiftError, match=f"dask worker {address}"):
                list(spread(client, None, [0], partial(client.submit, max)))
            stack.close()
            with pytest.raises(FewshiftError, match="scheduler stopped answering"):
                list(spread(client, None, [0], partial(client.submit, max)))


def test_a_scheduler_that_does_not_answer(trained, silent_port, monkeypatch):
    monkeypatch.setattr(dask, "CONNECT_SECONDS", 1)
    command = "predict", "m", trained.root / "target.csv", "--out", trained.root / "out.csv"
    address = f"tcp://{HOST}:{silent_port}"
    error = trained.json(*command, "--dask", address, status=1)["error"]
    assert f"scheduler at {address} does not answer" in error
    error = trained.json(*command, "--dask", f"pigeon://{HOST}:{silent_port}", status=2)["error"]
    assert "not a Dask address" in error


def test_without_the_extra_the_message_says_how_to_add_it(trained, monkeypatch):
    for name in ("dask", "distributed", "prefect_dask"):
        monkeypatch.setitem(sys.modules, name, None)
    predict = "predict", "m", trained.root / "target.csv", "--out", trained.root / "out.csv"
    for command in (predict, ("train", trained.root / "job.yaml")):
        assert '".[dask]"' in trained.json(*command, "--dask", "local", status=2)["error"]
    trained.run(*predict)
