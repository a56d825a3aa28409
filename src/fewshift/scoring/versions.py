"""Finding and loading a version to predict with, without MLflow where the store is the workspace's.

Importing MLflow and opening its store costs several times what scoring a small file does.
"""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from fewshift.errors import FewshiftError, InputError
from fewshift.model.storage import Predictor, read_predictor
from fewshift.tables.read import Location

if TYPE_CHECKING:
    from fewshift.registry.store import Store

_LOOK_UP = """
    SELECT version, creation_time, storage_location FROM model_versions
    WHERE name = :name AND workspace = 'default' AND current_stage != 'Deleted_Internal'
    AND version = coalesce(:number, (
        SELECT version FROM registered_model_aliases
        WHERE name = :name AND workspace = 'default' AND alias = :alias
    ))
"""


@dataclass(frozen=True)
class FoundVersion:
    """A model that is made again counts from 1, so a version is its number and when it was made."""

    number: int
    created: int
    folder: Path | None = None


@dataclass
class VersionFinder:
    """Finds ``wanted``, an alias or a number, or by default the champion.

    ``events`` has the places of any tables of events that are not where the version remembers them.
    """

    workspace: Path
    name: str
    wanted: str | int | None = None
    events: Mapping[str, Location] = field(default_factory=dict)

    def find(self) -> FoundVersion:
        wanted = "champion" if self.wanted is None else self.wanted
        if found := self._in_workspace(wanted):
            return found
        from fewshift.registry.state import find_version, resolve

        try:
            stored = find_version(self._store, self.name, wanted)
        except InputError:
            resolve(self._store, self.name, wanted)  # whose error names the newest version
            raise
        return FoundVersion(int(stored.version), stored.creation_timestamp)

    def load(self, version: FoundVersion) -> Predictor:
        predictor = self._read(version)
        places = predictor.model.events_in(self.workspace, self.events)
        return replace(predictor, model=predictor.model.with_events(places))

    def _read(self, version: FoundVersion) -> Predictor:
        if version.folder is not None:
            with suppress(FewshiftError, OSError, LookupError, ValueError):  # explained below
                return read_predictor(version.folder)
        from fewshift.registry.versions import load_version

        package = load_version(self._store, self.name, version.number)
        return Predictor(package.model, package.roles, package.options, audit=package.audit)

    @cached_property
    def _store(self) -> "Store":
        from fewshift.registry.store import open_store

        return open_store(self.workspace)

    def _in_workspace(self, wanted: str | int) -> FoundVersion | None:
        """Read the embedded database. A server, a moved folder or a miss is left to the registry."""
        if os.environ.get("MLFLOW_TRACKING_URI"):
            return None
        store = self.workspace.resolve() / "mlruns"
        alias, number = (wanted, None) if isinstance(wanted, str) else (None, wanted)
        with suppress(sqlite3.Error, OverflowError):
            address = f"{(store / 'mlflow.db').as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True)) as database:
                key = {"name": self.name, "alias": alias, "number": number}
                rows = database.execute(_LOOK_UP, key).fetchall()
            for version, created, location in rows:
                if str(location).startswith(own := f"{store.as_uri()}/"):
                    return FoundVersion(version, created, store / unquote(location[len(own) :]))
        return None
