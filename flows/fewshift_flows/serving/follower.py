"""The version that an alias points to, kept loaded and up to date."""

import logging
import threading
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fewshift.pyfunc import answer
from fewshift.registry import Package, Store, load_version, open_store, resolve
from fewshift_flows.failures import explain

_POLL_SECONDS = 1.0

_log = logging.getLogger("fewshift")


@dataclass(frozen=True)
class Loaded:
    version: int
    package: Package


class Follower:
    """A request reads ``loaded`` once. A new version replaces it only when it has answered a row."""

    def __init__(self, workspace: Path, name: str, wanted: str | int) -> None:
        self.name = name
        self.loaded: Loaded | None = None
        self.problem: str | None = None
        self._workspace, self._wanted = workspace, wanted
        self._store: Store | None = None

    def refresh(self) -> None:
        self._store = self._store or open_store(self._workspace)
        version = resolve(self._store, self.name, self._wanted)
        if self.loaded is None or version != self.loaded.version:
            package = load_version(self._store, self.name, version)
            model = package.contender.model
            answer(model, pd.DataFrame(float("nan"), [0], list(model.schema.names)))
            self.loaded = Loaded(version, package)
            _log.info("Loaded version %s of %s.", version, self.name)

    def follow(self, stop: threading.Event) -> None:
        """While the registry is away, or a version will not load, the last good one answers."""
        while not stop.wait(_POLL_SECONDS):
            try:
                self.refresh()
                self.problem = None
            except Exception as error:
                problem = explain(error)[0]
                if problem != self.problem:
                    _log.warning("%s", problem)
                self.problem = problem
