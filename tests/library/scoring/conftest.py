import os
import shutil
import socket
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

from fewshift.gate.version import Fingerprints, Memory, TrainingRecord, Version
from fewshift.jobs.job import Job
from fewshift.registry.versions import Package
from fewshift.scoring.outputs import open_output
from fewshift.scoring.run import ScoringRun, Spool
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.training.dataset import build_dataset
from fewshift.training.plan import Settings
from fewshift.training.train import train


def claims(count, first=0):
    """One claim a day from 2020 on, a fifth of them frauds. Row n is the same in every table."""
    rng, number = np.random.default_rng(0), np.arange(3000)
    fraud = rng.random(3000) < 0.2
    frame = pd.DataFrame(
        {
            "claim": [f"C{n}" for n in number],
            "day": (pd.Timestamp("2020-01-01") + pd.to_timedelta(number, "D")).astype(str),
            "amount": (rng.normal(size=3000) + 2 * fraud).round(6),
            "region": rng.choice(["north", "south"], 3000),
            "fraud": fraud.astype(int),
        }
    )
    return frame[first : first + count].reset_index(drop=True)


@pytest.fixture(scope="session")
def champion():
    """It learned from the first 300 claims."""
    rows, roles = claims(300), Roles("fraud", "claim", None, "day")
    decision = {"costs": {"missed": 5, "false_alarm": 1}}
    settings = Settings("roc_auc", positive=1, recipes=["linear"], decision=decision)
    outcome = train(
        build_dataset(rows.drop(columns=["claim", "day"]), None, Roles("fraud")), settings
    )
    used = Fingerprints.of(rows, roles, outcome.model)
    memory = Memory.of(used, used.keys, np.zeros(300))
    said = TrainingRecord("roc_auc", 1, outcome.estimate, 0.9, ())
    return Package(Version(outcome.model, memory, said), roles, ReadOptions())


@dataclass
class Office:
    """A job's database and folder, and the scoring flow's steps without Prefect."""

    root: Path
    champion: Package
    keys: dict = field(default_factory=dict)

    claims = staticmethod(claims)

    def store(self, frame, table="claims"):
        with closing(sqlite3.connect(self.root / "claims.db")) as connection:
            frame.to_sql(table, connection, if_exists="replace", index=False)
        return {"url_env": "CLAIMS", "query": f"select * from {table}"}

    def job(self, reasons=0, audit=0, takes_over=None, **keys):
        keys = (
            {"name": "m", "label": "fraud", "id": "claim", "settle_seconds": 0} | self.keys | keys
        )
        output = keys.pop("output", str(self.root / "answers"))
        keys.setdefault("watch", {"url_env": "CLAIMS", "query": "select * from claims"})
        score = {"output": output, "reasons": reasons, "audit": audit, "takes_over": takes_over}
        return Job(**keys, score=score)

    def begin(self, version=1, **keys):
        job = self.job(**keys)
        run = ScoringRun(job, self.champion, version, open_output(job))
        run.begin()
        return run

    def prepare(self, **keys):
        run = self.begin(**keys)
        return run, Spool(run.answer(run.admit(run.read(run.sources))))

    def score(self, **keys):
        run, answers = self.prepare(**keys)
        run.write(answers)
        return run

    def folder(self):
        """Make the job watch a folder."""
        (folder := self.root / "in").mkdir()
        self.keys["watch"] = str(folder)
        return folder

    def answers(self, **keys):
        frames = list(open_output(self.job(**keys)).read())
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


@pytest.fixture
def office(tmp_path, champion, monkeypatch):
    monkeypatch.setenv("CLAIMS", f"sqlite:///{tmp_path / 'claims.db'}")
    return Office(tmp_path, champion)


@pytest.fixture(scope="session")
def mysql_url(tmp_path_factory):
    """The URL of a throwaway MySQL server on loopback, if `mysqld` is on the PATH."""
    pymysql = pytest.importorskip("pymysql")
    if not (program := shutil.which("mysqld")):
        pytest.skip("MySQL's server is not installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("mysql")
    command = [program, "--no-defaults", f"--datadir={folder}/data", f"--log-error={folder}/log"]
    command += ["--user=root"] * (os.geteuid() == 0)
    subprocess.run([*command, "--initialize-insecure"], check=True, timeout=120)
    command += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/s", "--mysqlx=0"]
    with subprocess.Popen([*command, "--default-time-zone=+09:00", "--skip-log-bin"]) as server:
        try:
            while server.poll() is None:
                try:
                    with pymysql.connect(host="127.0.0.1", port=port, user="root") as connection:
                        connection.query("create database test")
                    break
                except pymysql.OperationalError:
                    time.sleep(0.2)
            yield f"mysql+pymysql://root@127.0.0.1:{port}/test"
        finally:
            server.kill()


@pytest.fixture
def connect(request, office, monkeypatch):
    """Put a kind of database in $OUT, and return a function that runs statements there."""

    def connect(kind):
        url = f"sqlite:///{office.root / 'new.db'}"
        url = url if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
        monkeypatch.setenv("OUT", url)
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

        def execute(*statements):
            with engine.begin() as connection:
                *_, last = (connection.exec_driver_sql(text) for text in statements)
                return last.fetchall() if last.returns_rows else None

        return execute

    return connect


@pytest.fixture(
    params=[
        "disk",
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.slow),
        pytest.param("mysql", marks=pytest.mark.slow),
        pytest.param("s3", marks=pytest.mark.slow),
    ]
)
def any_office(request, office, connect):
    """An office for each kind of output. The table's name is one that needs quoting."""
    if request.param == "s3":
        office.keys["output"] = request.getfixturevalue("s3") + "/answers/"
    elif request.param != "disk":
        connect(request.param)
        table = f'Order "{uuid.uuid4().hex[:8]}"; 5%s :x.y'
        office.keys["output"] = {"url_env": "OUT", "table": table}
    return office
