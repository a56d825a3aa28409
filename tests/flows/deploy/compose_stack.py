"""The services of docker/compose.yaml as plain processes, from its commands and health checks.

Only what Docker would supply is replaced: host names and ports become free ports on loopback,
volumes become folders, and the PostgreSQL image's first start is done by hand.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fewshift_flows.deploy.servers import free_port
from fewshift_flows.settings import HOST

from ..processes import LIMIT, ending

DOCKER = Path(__file__).parents[3] / "docker"
PORTS = ("5432", "5000", "4200", "8080", "5001", "8786", "8787", "8790")
PASSWORDS = ("POSTGRES_PASSWORD", "MLFLOW_DB_PASSWORD", "PREFECT_DB_PASSWORD")
# PostgreSQL does not run as root.
DATABASE_USER = "nobody" if os.geteuid() == 0 else None


def compose_config(folder, variables, *flags):
    """Run `docker-compose config` on a copy, which no .env or jobs.env of this checkout reaches."""
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    for name in ("compose.yaml", "databases.sql"):
        shutil.copy(DOCKER / name, folder)
    filled = "".join(f"{key}={value}\n" for key, value in variables.items())
    (folder / ".env").write_text((DOCKER / ".env.example").read_text() + filled)
    command = [program, *flags, "config", "--format", "json"]
    return subprocess.run(
        command,
        cwd=folder,
        env={"HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=LIMIT,
    )


def filled_in(data):
    """The example's empty variables. The published ports are set apart from those inside."""
    return {key: secrets.token_hex(8) + "@/'" for key in PASSWORDS} | {
        "FEWSHIFT_MODEL": "m",
        "FEWSHIFT_DATA": data,
        "FEWSHIFT_MLFLOW_PORT": 15000,
        "FEWSHIFT_PREFECT_PORT": 14200,
    }


class Stack:
    def __init__(self):
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
        if not (initdb := next(filter(None, found), None)):
            pytest.skip("PostgreSQL's server is not installed")
        # Nothing else is on it: MLflow calls Docker at start if it finds it.
        self._path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(initdb).parent)])
        # Not one of pytest's folders, which another user cannot enter.
        self._scratch = tempfile.TemporaryDirectory(prefix="fewshift-stack-")
        self.root = Path(self._scratch.name).resolve()
        self.root.chmod(0o755)
        self.data = self.root / "data"
        self.data.mkdir()
        config = compose_config(self.root, filled_in(self.data), "--profile", "dask")
        assert config.returncode == 0, config.stderr
        self.services = json.loads(config.stdout)["services"]
        self._ports, self._running = {}, {}
        while len(set(self._ports.values())) < len(PORTS):
            self._ports = {port: str(free_port()) for port in PORTS}
        for name in self.services:
            self._mount(name)
        self._create_databases()

    def local(self, text):
        """An address inside the compose network, as it is here."""
        text = re.sub(rf"\b({'|'.join(self.services)})(?=:\d)|0\.0\.0\.0", HOST, text)
        return re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: self._ports[port[0]], text)

    def volume(self, name):
        return self.root / "volumes" / name

    def up(self, *names):
        """Start each service once those that it depends on are healthy."""
        for name in names:
            if name in self._running:
                continue
            self.wait_for(*self.services[name].get("depends_on", {}))
            with (self.root / f"{name}.log").open("ab") as log:
                self._running[name] = self._start(name, self.services[name]["command"], log)

    def wait_for(self, *names):
        """Wait until each service is healthy or, if it has no health check, has ended well."""
        deadline = time.monotonic() + LIMIT
        for name in names:
            if "healthcheck" not in self.services[name]:
                assert self._running[name].wait(LIMIT) == 0, self.log(name)
                continue
            while not self.healthy(name):
                alive = self._running[name].poll() is None
                assert alive and time.monotonic() < deadline, self.log(name)
                time.sleep(1)

    def healthy(self, name, address=None):
        """Run the service's health check, if wanted at another address than its own."""
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        command[-1] = address or command[-1]
        with ending(self._start(name, command, subprocess.DEVNULL)) as check:
            return check.wait(LIMIT) == 0

    def down(self, *names, grace=10):
        """As Docker does: SIGTERM to the first process, and then SIGKILL to all."""
        stopped = [self._running.pop(name) for name in names]
        family = [member for process in stopped for member in _family(process)]
        deadline = time.monotonic() + grace
        for process in stopped if grace else ():
            process.terminate()
        for process in stopped if grace else ():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for process in stopped:
            process.wait(LIMIT)

    def run(self, name, *command):
        """Run a command as a service would, and return its output."""
        with ending(self._start(name, command, subprocess.PIPE)) as process:
            output = process.communicate(timeout=LIMIT)[0].decode()
        assert process.returncode == 0, output
        return output

    def listening(self):
        return {
            connection.laddr.ip
            for process in self._running.values()
            for member in _family(process)
            if "postgres" not in member.name()  # another user's sockets may be hidden
            for connection in member.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }

    def log(self, name):
        return (self.root / f"{name}.log").read_text()[-6000:]

    def close(self):
        self.down(*(self._running.keys() - {"postgres"}), grace=0)
        self.down(*self._running)
        self._scratch.cleanup()

    def _mount(self, name):
        self._home(name).mkdir(parents=True)
        for mount in self.services[name].get("volumes", ()):
            if mount["type"] == "volume":
                self.volume(mount["source"]).mkdir(parents=True, exist_ok=True)
            elif (target := self._translated(name, mount["target"])) != mount["target"]:
                with suppress(FileExistsError):  # another service has the same two mounts
                    Path(target).symlink_to(mount["source"])

    def _home(self, name):
        return self.root / "homes" / name

    def _translated(self, name, text):
        text = self.local(text).replace("$$", "$")
        for mount in self.services[name].get("volumes", ()):
            if mount["type"] == "volume":
                text = text.replace(mount["target"], str(self.volume(mount["source"])))
        return text

    def _start(self, name, command, log, **variables):
        environment = self.services[name]["environment"]
        command = [self._translated(name, word) for word in command]
        if command[0] == "postgres":  # the image has a folder for sockets
            command += ["-k", ""]
        return subprocess.Popen(
            command,
            env={key: self._translated(name, value) for key, value in environment.items()}
            | {key: os.environ[key] for key in os.environ.keys() & {"PYTHONPATH"}}
            | {"PATH": self._path, "HOME": str(self._home(name)), **variables},
            cwd=self._home(name),
            user=DATABASE_USER if name == "postgres" else None,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )

    def _create_databases(self):
        service = self.services["postgres"]
        password = service["environment"]["POSTGRES_PASSWORD"]
        (self.root / "password").write_text(password)
        if DATABASE_USER:
            shutil.chown(self.volume("postgres"), DATABASE_USER)

        def run(*command):
            process = self._start("postgres", command, subprocess.PIPE, PGPASSWORD=password)
            with ending(process):
                output = process.communicate(timeout=LIMIT)[0]
            assert process.returncode == 0, output

        login = "-U", "postgres", "--pwfile", str(self.root / "password"), "-A", "scram-sha-256"
        run("initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync")
        self.up("postgres")
        self.wait_for("postgres")
        for mount in service["volumes"]:
            if mount["target"].startswith("/docker-entrypoint-initdb.d/"):
                login = "-h", HOST, "-p", "5432", "-U", "postgres"
                run("psql", *login, "-v", "ON_ERROR_STOP=1", "-f", mount["source"])


def _family(process):
    if process.poll() is not None:  # its id may be another's by now
        return []
    with suppress(psutil.NoSuchProcess):
        first = psutil.Process(process.pid)
        return [*first.children(recursive=True), first]
    return []
