"""A run is killed, or cannot write; the champion must still answer and the next run succeed."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from fewshift.registry.runs import last_run
from fewshift.registry.state import read_model_state
from fewshift.registry.versions import load_version

from ..processes import ending

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and sends SIGKILL")

# Imports once, then forks a run for each line it is sent. When the run logs that line, it is killed,
# loses the ability to write large files, or is interrupted while it cannot heed that.
SABOTEUR = """
import logging, os, resource, signal, subprocess, sys, threading, time
import fewshift_flows.cli
import great_expectations, lightgbm, mlflow.pyfunc, mlflow.store.tracking.sqlalchemy_store
import fewshift_flows.retrain
from fewshift_flows.cli import main

class Trap(logging.Handler):
    def emit(self, record):
        if not record.getMessage().startswith(stage):
            return
        if harm == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if harm == "fill":
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            return
        with open("child", "w") as file:
            print(subprocess.Popen(["sleep", "600"]).pid, file=file)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        time.sleep(600)

for line in sys.stdin:
    harm, stage = line.strip().split(":")
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        logging.getLogger("fewshift").addHandler(Trap())
        sys.argv = ["fewshift", "train", "job.yaml", "--force"]
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
HARMS = {
    "interrupt:Reading": 130,
    "kill:Validating": -9,
    "fill:Registering": 1,
    "kill:Deciding": -9,
    "kill:Writing": -9,
}


def test_the_champion_survives_and_the_next_run_finishes_what_was_left(trained, until):
    from prefect import get_client

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    store = trained.store
    with ending(
        subprocess.Popen([sys.executable, "-c", SABOTEUR], cwd=trained.root, text=True, **pipes)
    ) as run:
        for harm, exit_status in HARMS.items():
            print(harm, file=run.stdin, flush=True)
            assert int(run.stdout.readline()) == exit_status, harm
            aliases = read_model_state(store, "m").aliases
            assert aliases["champion"] == 3
            for version in aliases.values():
                load_version(store, "m", version)
            if exit_status == 130:
                assert last_run(store, "m").info.status == "KILLED"
                until(lambda: not is_running(int((trained.root / "child").read_text())), 10)

    summary = trained.json("train", trained.root / "job.yaml")
    assert (summary["outcome"], summary["version"], summary["champion"]) == ("unchanged", 4, 3)
    assert list(read_model_state(store, "m").versions) == [1, 2, 3, 4]
    runs = store.client.search_runs([store.experiment_id("m")])
    assert "RUNNING" not in {run.info.status for run in runs}
    killed = [run for run in runs if run.info.status == "KILLED"]
    assert len(killed) >= len(HARMS) - 1
    with get_client(sync_client=True) as prefect:
        for run in killed:
            assert prefect.read_flow_run(run.data.tags["prefect.flow_run_id"]).state.is_final()


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
