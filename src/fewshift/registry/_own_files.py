"""Making sure that files belong to the opened store, before any is written or deleted.

MLflow stores absolute paths, so a copy of a database still names the original's files.
"""

import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from fewshift.errors import InputError
from fewshift.registry._store import DATABASE, Store, database_named, local_path


def require_own_files(store: Store, experiment_id: str, locations: Iterable[str]) -> None:
    """Refuse locations in the ``artifacts`` folder beside a database that is not the opened one."""
    paths = (path.resolve() for location in locations if (path := local_path(location)))
    folders = {up.parent for path in paths for up in path.parents if up.name == "artifacts"}
    for database in (folder / DATABASE for folder in sorted(folders)):
        if database.is_file() and not _is_opened(store, experiment_id, database):
            raise InputError(
                f"The MLflow store {store.shown_uri} names files in {database.parent}, which belong "
                "to the store there, so nothing was written or removed. To work on a copy, copy the "
                "whole folder as `mlruns`, and run `fewshift status` beside it once."
            )


def _is_opened(store: Store, experiment_id: str, database: Path) -> bool:
    if (named := database_named(store.uri)) is not None:
        return named == database.resolve()
    # A server does not say which database it has, so write through it and look for that in the file.
    probe = f"fewshift.probe.{uuid.uuid4().hex}"
    store.client.set_experiment_tag(experiment_id, probe, "")
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=60)) as file:
            query = "SELECT 1 FROM experiment_tags WHERE key = ?"
            return file.execute(query, (probe,)).fetchone() is not None
    finally:
        store.client.delete_experiment_tag(experiment_id, probe)
