"""Opening a workspace's MLflow store: the embedded one, or the server that the environment names.

MLflow stores absolute paths, so a copy of a database still names the original's files. Opening a
moved workspace corrects them, and nothing is written or deleted in another store's folder.
"""

import hashlib
import logging
import os
import re
import shutil
import socket
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

import mlflow
import mlflow.artifacts
import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy import make_url

from fewshift.errors import FewshiftError, InputError
from fewshift.findings import Finding
from fewshift.redaction import without_credentials

DATABASE = "mlflow.db"
# Left to itself, MLflow's UI opens in its mode for generative AI.
MODEL_TRAINING = "workflowType=machine_learning"
_SCORING, _OWNER = " scoring", "fewshift.owner"
_THIS_MACHINE = re.compile(r"(?<=://)(localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0|(?=/))")
_ARTIFACTS = "/mlruns/artifacts/"
_STORED_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
# MLflow's own `db upgrade` runs these too, but in place, and it replaces the process's log handlers.
_MIGRATIONS = str(Path(mlflow.__file__).parent / "store" / "db_migrations")
# Longer than any one write of another process takes.
_BUSY_SECONDS = 60

_log = logging.getLogger(__name__)


class RefusedError(InputError):
    """MLflow's authentication did not let this user do something."""


@dataclass(frozen=True)
class Store:
    """An MLflow client. ``folder`` is the embedded store's ``mlruns``, or None on a server."""

    client: MlflowClient
    uri: str
    folder: Path | None

    @property
    def shown_uri(self) -> str:
        return without_credentials(self.uri)

    @property
    def address(self) -> str:
        """Digest where the store is reached. A file or a port on loopback counts with its machine."""
        uri = _sqlite_uri(file) if (file := _database_named(self.uri)) else self.shown_uri
        place = _THIS_MACHINE.sub(socket.gethostname(), uri.rstrip("/"), 1).partition("://")[2]
        return hashlib.sha256(place.encode()).hexdigest()[:16]

    def find_experiment(self, name: str) -> Experiment | None:
        """Return None if there is none, or if it has scoring runs that this user may not read."""
        try:
            return self.read_experiment(name)
        except RefusedError:
            if name.endswith(_SCORING):
                return None
            raise

    def experiment_id(self, name: str) -> str:
        """Return the job's experiment, which is made on first use."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return self._create_experiment(name)
            except MlflowException:
                # Another process may have been quicker.
                if (experiment := self.client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage != "active":
            raise FewshiftError(
                f"The MLflow experiment {name!r} was deleted. Restore it with `mlflow experiments "
                f"restore --experiment-id {experiment.experiment_id}`, or give the job a new name."
            )
        return experiment.experiment_id

    @contextmanager
    def fetched(self, location: str) -> Iterator[Path]:
        """Yield an artifact location as a path to read, downloading it unless it is on this disk."""
        if path := local_path(location):
            yield path
            return
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(
                mlflow.artifacts.download_artifacts(
                    location, dst_path=scratch, tracking_uri=self.uri
                )
            )

    def read_experiment(self, name: str) -> Experiment | None:
        with needing("READ", "experiment", name):
            return self.client.get_experiment_by_name(name)

    def _create_experiment(self, name: str) -> str:
        """Create an experiment. A job's owner may manage its scoring's, whoever scores first."""
        location = (self.folder / "artifacts" / name).as_uri() if self.folder else None
        login = get_default_host_creds(self.uri) if self.uri.startswith("http") else None
        tags = {"mlflow.experimentKind": "custom_model_development"}
        if login is None or not login.username:
            return self.client.create_experiment(name, location, tags)
        made = self.client.create_experiment(name, location, tags | {_OWNER: login.username})
        with suppress(RefusedError):  # `hidden_scoring` then tells the owner
            job = self.read_experiment(name.removesuffix(_SCORING))
            if job and (owner := job.tags.get(_OWNER, login.username)) != login.username:
                grant = {"username": owner, "resource_type": "experiment", "resource_id": made}
                # MLflow's client for this cannot be imported without the server's own packages.
                path = "/api/3.0/mlflow/users/permissions/grant"
                http_request(login, path, "POST", json=grant | {"permission": "MANAGE"})
        return made


def scoring_experiment(name: str) -> str:
    """Name the experiment for a job's many scoring runs. No job has a space in its name."""
    return name + _SCORING


def hidden_scoring(store: Store, name: str) -> Finding | None:
    """Warn if the job has scoring runs that this user may not read."""
    try:
        store.read_experiment(scoring_experiment(name))
    except RefusedError as refusal:
        text = "The scoring runs and their alerts are left out."
        return Finding("scoring_hidden", text, "warning", advice=str(refusal))
    return None


def has_store(workspace: Path) -> bool:
    return "MLFLOW_TRACKING_URI" in os.environ or (workspace / "mlruns" / DATABASE).exists()


def open_store(workspace: Path, *, create: bool = False) -> Store:
    """Connect to ``MLFLOW_TRACKING_URI`` or, without it, to the workspace's own store.

    The database of any workspace is opened as an embedded store, with the files that lie beside it.
    """
    database = workspace.resolve() / "mlruns" / DATABASE
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        _refuse_databricks(uri)
        named = _database_named(uri)
        if named is None or not (named == database or _is_embedded(named)):
            return Store(MlflowClient(uri), uri, None)
        database = named
    folder = database.parent
    if not database.exists():
        if not create:
            raise InputError(
                f"Nothing has been trained in the workspace {folder.parent}. Run `fewshift train`, "
                "or name another workspace with --workspace."
            )
        _create(database)
    _upgrade_schema(database)
    _follow_move(database)
    uri = _sqlite_uri(database)
    return Store(MlflowClient(uri, uri), uri, folder)


def require_own_files(store: Store, experiment_id: str, locations: Iterable[str]) -> None:
    """Refuse locations in the ``artifacts`` folder beside a database that is not the opened one."""
    for database in databases_beside(locations):
        if not _is_opened(store, experiment_id, database):
            raise InputError(
                f"The MLflow store {store.shown_uri} names files in {database.parent}, which belong "
                "to the store there, so nothing was written or removed. To work on a copy, copy the "
                "whole folder as `mlruns`, and run `fewshift status` beside it once."
            )


def databases_beside(locations: Iterable[str]) -> list[Path]:
    """List the workspaces' databases in whose ``artifacts`` folder some locations lie."""
    paths = (path.resolve() for location in locations if (path := local_path(location)))
    folders = {up.parent for path in paths for up in path.parents if up.name == "artifacts"}
    return [folder / DATABASE for folder in sorted(folders) if (folder / DATABASE).is_file()]


@contextmanager
def needing(
    permission: str, kind: str, name: str, *, unless_absent: bool = False
) -> Iterator[None]:
    """Explain a refusal in the block by the ``permission`` that it takes on a named resource.

    ``unless_absent`` is for a registered model, which MLflow also refuses when it does not exist.
    """
    try:
        yield
    except MlflowException as error:
        if error.error_code == "UNAUTHENTICATED":
            raise RefusedError(
                "MLflow did not accept the login. Set MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            ) from error
        if error.error_code != "PERMISSION_DENIED":
            raise
        login = os.environ.get("MLFLOW_TRACKING_USERNAME")
        user = f"MLflow user {login!r}" if login else "MLflow user"
        start = f"No model is named {name!r}, or the" if unless_absent else "The"
        raise RefusedError(
            f"{start} {user} lacks the {permission} permission on the {kind} {name!r}. Its owner "
            "or an administrator can grant it."
        ) from error


def is_missing(error: MlflowException) -> bool:
    """Tell whether MLflow answered that a thing does not exist, rather than failing to answer."""
    return error.error_code == "RESOURCE_DOES_NOT_EXIST"


def pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield everything that one of MLflow's paged searches finds."""
    token = None
    while True:
        yield from (page := search(page_token=token))
        if not (token := page.token):
            return


def local_path(location: str) -> Path | None:
    """Return the path of an artifact location, or None if it is not on this machine's disk."""
    parts = urlparse(location)
    if parts.scheme == "file":
        return Path(url2pathname(parts.path))
    return None if parts.scheme else Path(location)


def _sqlite_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def _database_named(uri: str) -> Path | None:
    """Return the file of an SQLite URI, or None for any other URI."""
    url = make_url(uri) if uri.startswith("sqlite") else None
    return Path(url.database).resolve() if url and url.database else None


def _is_embedded(database: Path) -> bool:
    return database.match(f"mlruns/{DATABASE}") and (database.parent / "artifacts").is_dir()


def _refuse_databricks(uri: str) -> None:
    for address in (uri, os.environ.get("MLFLOW_REGISTRY_URI", "")):
        if address.startswith(("databricks", "uc:")):
            raise InputError(
                "fewshift does not work with Databricks' tracking or with Unity Catalog, whose "
                "names, searches and tags differ from MLflow's. Set MLFLOW_TRACKING_URI to an "
                "MLflow server, or unset it and MLFLOW_REGISTRY_URI."
            )


def _connect(database: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(database, timeout=_BUSY_SECONDS))


def _is_opened(store: Store, experiment_id: str, database: Path) -> bool:
    if (named := _database_named(store.uri)) is not None:
        return named == database.resolve()
    # A server does not say which database it has, so write through it and look for that in the file.
    probe = f"fewshift.probe.{uuid.uuid4().hex}"
    store.client.set_experiment_tag(experiment_id, probe, "")
    try:
        read_only = f"{database.as_uri()}?mode=ro"
        with closing(sqlite3.connect(read_only, uri=True, timeout=_BUSY_SECONDS)) as file:
            query = "SELECT 1 FROM experiment_tags WHERE key = ?"
            return file.execute(query, (probe,)).fetchone() is not None
    finally:
        store.client.delete_experiment_tag(experiment_id, probe)


def _create(database: Path) -> None:
    """Build the tables elsewhere, so that a kill half-way leaves no half-migrated store."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.parent / "locks" / "create.lock"):
        if database.exists():
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            draft = Path(scratch) / database.name
            client = MlflowClient(_sqlite_uri(draft), _sqlite_uri(draft))
            client.search_experiments()
            client.search_registered_models()
            Path(shutil.copy(draft, database.with_suffix(".partial"))).replace(database)


def _follow_move(database: Path) -> None:
    """Point the absolute paths that MLflow stores at this folder, after a move or a copy."""
    here = (database.parent / "artifacts").as_uri() + "/"
    with _connect(database) as connection, connection:
        locations = connection.execute("SELECT artifact_location FROM experiments").fetchall()
        roots = {
            location.rpartition(_ARTIFACTS)[0] + _ARTIFACTS
            for (location,) in locations
            if location and location.startswith("file:") and _ARTIFACTS in location
        }
        for old in roots - {here}:
            for table, column in _STORED_PATHS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, :length + 1) "
                    f"WHERE substr({column}, 1, :length) = :old",
                    {"here": here, "old": old, "length": len(old)},
                )


def _upgrade_schema(database: Path) -> None:
    """Back up and migrate a store of an older MLflow. A failure or a kill leaves it as it was."""
    if _revision(database) == _revisions()[0]:
        return
    with FileLock(database.parent / "locks" / "create.lock"):
        if (revision := _revision(database)) == _revisions()[0]:
            return
        backups = database.parent / "backups"
        if revision not in _revisions():
            raise FewshiftError(
                f"{database} was written by a newer MLflow than this one, {mlflow.__version__}. "
                f"Upgrade MLflow, or restore the copy in {backups} from before that upgrade."
            )
        backups.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=backups) as scratch:
            draft, copy = Path(scratch, "draft.db"), Path(scratch, "copy.db")
            _copy(database, copy)
            _migrate(Path(shutil.copy(copy, draft)), database)
            backup = copy.replace(
                backups / f"mlflow-{time.strftime('%Y%m%d-%H%M%S')}-{revision}.db"
            )
            _copy(draft, database)
    _log.warning(
        "The store was migrated to MLflow %s. Its earlier state is in %s.",
        mlflow.__version__,
        backup,
    )


@cache
def _revisions() -> list[str]:
    """List the schema revisions that the installed MLflow knows, its own first."""
    return [script.revision for script in ScriptDirectory(_MIGRATIONS).walk_revisions()]


def _revision(database: Path) -> str:
    try:
        with _connect(database) as connection:
            return connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
    except sqlite3.DatabaseError as error:
        raise FewshiftError(f"{database} cannot be read as an MLflow store: {error}.") from error


def _copy(source: Path, destination: Path) -> None:
    """Copy a database in one transaction, which SQLite keeps whole for other processes."""
    with _connect(source) as reading, _connect(destination) as writing:
        reading.backup(writing)


def _migrate(draft: Path, original: Path) -> None:
    url = sqlalchemy.URL.create("sqlite", database=str(draft))
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    config = Config()
    config.set_main_option("script_location", _MIGRATIONS.replace("%", "%%"))
    try:
        with engine.begin() as config.attributes["connection"]:
            command.upgrade(config, "head")
    except Exception as error:
        raise FewshiftError(
            f"{original} could not be migrated to MLflow {mlflow.__version__}, and was left as it "
            f"is. The MLflow that wrote it still opens it. {str(error).splitlines()[0]}"
        ) from error
