"""The MLflow store of a workspace: the embedded one, or the server that the environment names."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url

from fewshift.errors import FewshiftError, InputError, without_credentials
from fewshift.registry._upgrade import upgrade

DATABASE = "mlflow.db"
_ARTIFACTS = "/mlruns/artifacts/"
_STORED_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@dataclass(frozen=True)
class Store:
    """An MLflow client. ``folder`` is the embedded store's ``mlruns``, or None on a server."""

    client: MlflowClient
    uri: str
    folder: Path | None

    @property
    def shown_uri(self) -> str:
        return without_credentials(self.uri)

    def experiment_id(self, name: str) -> str:
        """Return the job's experiment, which is made on first use."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = (self.folder / "artifacts" / name).as_uri() if self.folder else None
            kind = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return self.client.create_experiment(name, location, kind)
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


def has_store(workspace: Path) -> bool:
    return "MLFLOW_TRACKING_URI" in os.environ or (workspace / "mlruns" / DATABASE).exists()


def open_store(workspace: Path, *, create: bool = False) -> Store:
    """Connect to ``MLFLOW_TRACKING_URI`` or, without it, to the workspace's own store.

    The database of any workspace is opened as an embedded store, with the files that lie beside it.
    """
    database = workspace.resolve() / "mlruns" / DATABASE
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        _refuse_databricks(uri)
        named = database_named(uri)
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
    upgrade(database)
    _follow_move(database)
    uri = _sqlite_uri(database)
    return Store(MlflowClient(uri, uri), uri, folder)


def _sqlite_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def database_named(uri: str) -> Path | None:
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
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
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
