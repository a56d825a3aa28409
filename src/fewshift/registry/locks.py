"""Locks on a job: a lease kept in MLflow itself, so that every way to a store meets the same one."""

import json
import logging
import math
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from filelock import FileLock, Timeout
from mlflow.exceptions import MlflowException

from fewshift.errors import FewshiftError, InputError
from fewshift.registry.store import Store, is_missing, needing

_LEASE_SECONDS = 30.0
_LEASE_VARIABLE = "FEWSHIFT_LEASE_SECONDS"
_POLL_SECONDS = 0.5
_HEARTBEAT = ".heartbeat"

_log = logging.getLogger(__name__)
# Not the global generator, which the caller may have seeded alike in every process.
_jitter = random.SystemRandom()


@contextmanager
def hold_lock(store: Store, name: str, purpose: str) -> Iterator[Callable[[], None]]:
    """Wait for the job's lock. The yielded call raises if the lock has since been lost.

    Processes that open the embedded store directly first queue on a file lock. It ends with its
    process, so among them a killed holder costs no wait.
    """
    announce = cache(lambda: _log.info("Waiting for another %s of %s to end.", purpose, name))
    with ExitStack() as stack:
        if store.folder is not None:
            file_lock = FileLock(store.folder / "locks" / f"{name}.{purpose}.lock")
            try:
                file_lock.acquire(timeout=0)
            except Timeout:
                announce()
                file_lock.acquire()
            stack.callback(file_lock.release)
        with needing("EDIT", "experiment", name):
            lease = _Lease(store, name, purpose)
            stack.callback(lease.release)
            lease.acquire(announce)
        yield lease.confirm


class _Lease:
    """A claim, written as a tag on the job's experiment, and a heartbeat beside it.

    MLflow has no compare-and-swap. So a process writes its claim, then reads all claims, and holds
    the lease only if its own is alone. Of two that write at once, at least one sees the other.
    """

    def __init__(self, store: Store, name: str, purpose: str) -> None:
        self._seconds = _lease_seconds()
        self._client, self._experiment = store.client, store.experiment_id(name)
        self._has_file_lock = store.folder is not None
        self._prefix = f"fewshift.lock.{purpose}."
        self._claim = self._prefix + uuid.uuid4().hex
        self._released = threading.Event()
        self._beating = threading.Lock()

    def acquire(self, announce: Callable[[], None]) -> None:
        terms = json.dumps({"seconds": self._seconds, "file_lock": self._has_file_lock})
        while True:
            self._wait_until_free(announce)
            self._client.set_experiment_tag(self._experiment, self._claim, terms)
            tags = self._tags()
            if _claims(tags) == [self._claim]:
                break
            self._remove(self._claim)
            time.sleep(_jitter.uniform(0, _POLL_SECONDS))
        for heartbeat_of_the_dead in tags.keys() - {self._claim}:
            self._remove(heartbeat_of_the_dead)
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def confirm(self) -> None:
        # Beating first leaves the caller a whole lease in which to act on the answer.
        self._beat()
        if self._claim not in self._tags():
            raise FewshiftError(
                "This process was out of touch with MLflow for so long that another took over "
                "the job. The champion was left alone; run the command again."
            )

    def release(self) -> None:
        self._released.set()
        # If MLflow is away, the claim falls silent and the next process removes it.
        with self._beating, suppress(MlflowException):
            self._remove(self._claim + _HEARTBEAT)
            self._remove(self._claim)

    def _wait_until_free(self, announce: Callable[[], None]) -> None:
        """Remove each claim whose heartbeat stands still for the lease that it named.

        Only the pauses between looks count as time. So no two clocks are compared, and a server
        that hangs for everyone does not make the holder seem dead.
        """
        sign_of_life, silence = None, 0.0
        while claims := _claims(tags := self._tags()):
            claim, terms = claims[0], json.loads(tags[claims[0]])
            if (sign := (claim, tags.get(claim + _HEARTBEAT))) != sign_of_life:
                sign_of_life, silence = sign, 0.0
            if silence >= terms["seconds"] or (terms["file_lock"] and self._has_file_lock):
                self._remove(claim)
                continue
            announce()
            time.sleep(_POLL_SECONDS)
            silence += _POLL_SECONDS

    def _keep_beating(self) -> None:
        while not self._released.wait(self._seconds / 6):
            with suppress(MlflowException):
                self._beat()

    def _beat(self) -> None:
        with self._beating:
            if not self._released.is_set():
                key = self._claim + _HEARTBEAT
                self._client.set_experiment_tag(self._experiment, key, uuid.uuid4().hex)

    def _tags(self) -> dict[str, str]:
        tags = self._client.get_experiment(self._experiment).tags
        return {key: value for key, value in tags.items() if key.startswith(self._prefix)}

    def _remove(self, key: str) -> None:
        try:
            self._client.delete_experiment_tag(self._experiment, key)
        except MlflowException as error:
            if not is_missing(error):
                raise


def _claims(tags: dict[str, str]) -> list[str]:
    return sorted(key for key in tags if not key.endswith(_HEARTBEAT))


def _lease_seconds() -> float:
    text = os.environ.get(_LEASE_VARIABLE) or str(_LEASE_SECONDS)
    with suppress(ValueError):
        if 1 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{_LEASE_VARIABLE} is {text!r}. Give a number of seconds, at least 1.")
