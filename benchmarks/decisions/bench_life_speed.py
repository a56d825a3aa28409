"""Following a model, and reporting on its life, after 2 runs and after 1,100.

The later versions are copies of the last real run's record, with its decision and its files.
"""

import json
import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
from benchmarks.commands import fewshift
from benchmarks.protocols import DATA
from mlflow.entities import Metric, Param, RunTag

from fewshift.errors import InputError
from fewshift.registry.store import open_store
from fewshift.scoring.versions import VersionFinder
from fewshift_flows.serving.app import Follower

VERSIONS = 1100
NAME = "claims"


def train_twice(workspace: Path) -> None:
    periods = DATA / "tables" / "insurance_fraud"
    flags = ["--name", NAME, "--label", "label", "--recipe", "lightgbm"]
    flags += ["--source", str(periods / "p1.parquet")]
    fewshift(workspace, "train", *flags)
    fewshift(workspace, "train", *flags, "--target", periods / "p2.parquet")


def copy_last_run(workspace: Path, versions: int) -> None:
    """Add a run, a version and a decision for each further day."""
    client = open_store(workspace).client
    last = client.get_model_version(NAME, "2")
    run = client.get_run(last.run_id)
    tags = dict(last.tags)
    decision = json.loads(tags.pop("fewshift.decision.00002"))
    for number in range(3, versions + 1):
        start = run.info.start_time + (number - versions - 1) * 86_400_000
        copy = client.create_run(run.info.experiment_id, start).info.run_id
        client.log_batch(
            copy,
            [Metric(key, value, start, 0) for key, value in run.data.metrics.items()],
            [Param(*pair) for pair in run.data.params.items()],
            [RunTag(*pair) for pair in run.data.tags.items()],
        )
        client.set_terminated(copy)
        held = {"action": "held", "number": number, "version": number}
        held["previous"] = decision["champion"]
        record = {f"fewshift.decision.{number:05d}": json.dumps(decision | held)}
        client.create_model_version(NAME, last.source, copy, tags | record)


def poll_milliseconds(workspace: Path, wanted: str | int, polls: int = 50) -> float:
    follower = Follower(VersionFinder(workspace, NAME, wanted))
    for poll in range(polls + 1):
        if poll == 1:  # the first loads the model
            start = time.process_time()
        with suppress(InputError):
            follower.refresh()
    return 1000 * (time.process_time() - start) / polls


def cpu_seconds(workspace: Path, *arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    fewshift(workspace, *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(workspace: Path) -> dict[str, float]:
    wanted = {"the champion": "champion", "a version": 1, "an absent alias": "absent"}
    polls = {
        f"poll of {what}, ms": poll_milliseconds(workspace, ask) for what, ask in wanted.items()
    }
    commands = {f"{verb}, s": cpu_seconds(workspace, verb, NAME) for verb in ("report", "status")}
    return polls | commands


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch)
        train_twice(workspace)
        young = measure(workspace)
        copy_last_run(workspace, VERSIONS)
        old = measure(workspace)
    return {"CPU time": pd.DataFrame({"2 versions": young, f"{VERSIONS:,} versions": old})}
