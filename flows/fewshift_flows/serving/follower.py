"""The version that an alias points to, kept loaded and up to date."""

import logging
import threading
from pathlib import Path

import pandas as pd

from fewshift.pyfunc import answer
from fewshift.registry import Store, find_version, load_version, open_store
from fewshift_flows.failures import explain
from fewshift_flows.serving.scoring import Served

_POLL_SECONDS = 1.0

_log = logging.getLogger("fewshift")


class Follower:
    """Keeps ``loaded`` at the wanted version. A new one replaces it only when it has answered a row."""

    def __init__(
        self, workspace: Path, name: str, wanted: str | int, *, logs: bool = False
    ) -> None:
        self.name = name
        self.loaded: Served | None = None
        self.problem: str | None = None
        self._workspace, self._wanted, self._logs = workspace, wanted, logs
        self._store: Store | None = None
        self._identity: tuple[int, int] | None = None

    def refresh(self) -> None:
        """Load the wanted version, unless it is the loaded one."""
        self._store = self._store or open_store(self._workspace)
        found = find_version(self._store, self.name, self._wanted)
        # A model that is deleted and made again counts its versions from 1.
        version = int(found.version)
        identity = (version, found.creation_timestamp)
        if identity != self._identity:
            package = load_version(self._store, self.name, version)
            model = package.contender.model
            roles, options = package.roles, package.options
            loaded = Served(self.name, version, model, roles, options, logs=self._logs)
            answer(model, pd.DataFrame(float("nan"), [0], list(model.schema.inputs)))
            self.loaded = loaded
            self._identity = identity
            _log.info("Loaded version %s of %s.", version, self.name)

    def follow(self, stop: threading.Event) -> None:
        """Refresh until stopped. Whatever goes wrong, the last good version keeps answering."""
        while not stop.wait(_POLL_SECONDS):
            try:
                self.refresh()
                self.problem = None
            except Exception as error:
                problem = explain(error)[0]
                if problem != self.problem:
                    _log.warning("%s", problem)
                self.problem = problem
