"""The version that an alias points to, kept loaded and up to date."""

import logging
import threading

import pandas as pd

from fewshift.pyfunc import answer
from fewshift.scoring.versions import VersionFinder
from fewshift_flows.failures import explain
from fewshift_flows.serving.scoring import Served

_POLL_SECONDS = 1.0

_log = logging.getLogger("fewshift")


class Follower:
    """Keeps ``loaded`` at the wanted version. A new one replaces it only when it has answered a row."""

    def __init__(self, finder: VersionFinder, *, logs: bool = False) -> None:
        self.name, self._finder, self._logs = finder.name, finder, logs
        self.loaded: Served | None = None
        self.problem: str | None = None
        self._identity: tuple[int, int] | None = None

    def refresh(self) -> None:
        """Load the wanted version, unless it is the loaded one."""
        found = self._finder.find()
        if (identity := (found.number, found.created)) != self._identity:
            loaded = Served(self.name, found.number, self._finder.load(found), logs=self._logs)
            answer(loaded.model, pd.DataFrame(float("nan"), [0], list(loaded.model.schema.inputs)))
            self.loaded, self._identity = loaded, identity
            _log.info("Loaded version %s of %s.", found.number, self.name)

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
