import base64
import gc
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# With these libraries loaded, frequent collections cost a lot of time.
gc.set_threshold(20_000)

# A shell's background job ignores SIGINT, and so would every process that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def postgres_url():
    """The URL of a throwaway PostgreSQL server on loopback, whose user may create databases."""
    pytest.importorskip("psycopg")
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not (initdb := next(filter(None, found), None)):
        pytest.skip("PostgreSQL's server is not installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    password = secrets.token_hex(8)
    # The server does not run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(
                command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL, timeout=120
            )

        login = ["-U", "tester", "--pwfile", "password", "-A", "scram-sha-256"]
        run("initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "-o", settings, "-l", "log", "-w", "start")
        try:
            yield f"postgresql+psycopg://tester:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "-w", "stop")


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """The URL of a new bucket. The driver sees no setting but these."""
    import s3fs

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-s3cret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")
    for name, value in (settings | dict.fromkeys(files, os.devnull)).items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem(skip_instance_cache=True).mkdir(bucket := uuid.uuid4().hex)
    s3fs.S3FileSystem.clear_instance_cache()
    yield f"s3://{bucket}"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="session")
def azurite():
    """The connection string of Azurite, Microsoft's emulator of Azure's blob storage, on loopback."""
    pytest.importorskip("adlfs")
    installed = Path.home() / ".cache/fewshift/azurite/node_modules/.bin"
    if not (
        program := shutil.which("azurite-blob") or shutil.which("azurite-blob", path=installed)
    ):
        pytest.skip("Azurite is not installed")
    key = base64.b64encode(secrets.token_bytes(32)).decode()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence"]
    command += ["--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    settings = os.environ | {"AZURITE_ACCOUNTS": f"tester:{key}"}
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(a for line in server.stdout for a in re.findall(r"http://\S+:\d+", line))
            yield f"AccountName=tester;AccountKey={key};BlobEndpoint={address}/tester"
        finally:
            server.kill()


@pytest.fixture
def azure(azurite, monkeypatch):
    """The az:// URL of a new container, in the account `tester`. The driver sees no other setting."""
    import adlfs

    for name in [name for name in os.environ if name.startswith(("AZURE_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    adlfs.AzureBlobFileSystem(skip_instance_cache=True).mkdir(container := uuid.uuid4().hex)
    adlfs.AzureBlobFileSystem.clear_instance_cache()
    yield f"az://{container}"
    adlfs.AzureBlobFileSystem.clear_instance_cache()
