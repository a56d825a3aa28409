"""Locks on a job: a file lock in a workspace, and a lease kept in MLflow itself on a server."""

import logging
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from mlflow.exceptions import MlflowException

from fewshift.errors import FewshiftError, InputError
from fewshift.registry._store import Store

_LEASE_SECONDS = 30.0
_LEASE_VARIABLE = "FEWSHIFT_LEASE_SECONDS"
_POLL_SECONDS = 0.5
# What MLflow says of a tag on an experiment that has been deleted, or purged.
_TURN_ENDED = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")

_log = logging.getLogger(__name__)


@contextmanager
def hold_lock(store: Store, name: str, purpose: str) -> Iterator[Callable[[], None]]:
    """Wait for the job's lock. The yielded call raises if the lock has since been lost."""
    waiting = f"Waiting for another {purpose} of {name} to end."
    if store.folder is None:
        with _lease(store.client, f"fewshift lock/{name}/{purpose}/", waiting) as confirm:
            yield confirm
        return
    lock = FileLock(store.folder / "locks" / f"{name}.{purpose}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        _log.info(waiting)
        lock.acquire()
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(client: MlflowClient, prefix: str, waiting: str) -> Iterator[Callable[[], None]]:
    """Hold turn n by having created the experiment named ``prefix`` + n.

    MLflow has no compare-and-swap, but experiment names are unique, even once deleted. So exactly
    one process wins each turn, and a finished turn is deleted, which hides it from the UI.
    """
    seconds = _lease_seconds()
    experiment_id = _take_turn(client, prefix, waiting, seconds)
    done = threading.Event()

    def beat() -> None:
        client.set_experiment_tag(experiment_id, "heartbeat", uuid.uuid4().hex)

    def keep_beating() -> None:
        while not done.wait(seconds / 6):
            with suppress(MlflowException):
                beat()

    def confirm() -> None:
        # Beating first leaves the caller a whole lease in which to act on the answer.
        try:
            beat()
        except MlflowException as error:
            if error.error_code not in _TURN_ENDED:
                raise
        last = _last_turn(client, prefix)
        if last is None or (last.experiment_id, last.lifecycle_stage) != (experiment_id, "active"):
            raise FewshiftError(
                "This process was out of touch with MLflow for so long that another took over "
                "the job. The champion was left alone; run the command again."
            )

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        yield confirm
    finally:
        done.set()
        with suppress(MlflowException):
            client.delete_experiment(experiment_id)


def _lease_seconds() -> float:
    text = os.environ.get(_LEASE_VARIABLE) or str(_LEASE_SECONDS)
    with suppress(ValueError):
        if 1 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{_LEASE_VARIABLE} is {text!r}. Give a number of seconds, at least 1.")


def _take_turn(client: MlflowClient, prefix: str, waiting: str, seconds: float) -> str:
    """A holder is dead when its heartbeat has stood still for the lease that it named.

    Only the pauses between looks count as time. So no two clocks are compared, and a server that
    hangs for everyone does not make the holder seem dead.
    """
    sign_of_life, silence = None, 0.0
    while True:
        last = _last_turn(client, prefix)
        if last is not None and last.lifecycle_stage == "active":
            sign = (last.name, last.tags.get("heartbeat"))
            if sign_of_life is None:
                _log.info(waiting)
            if sign != sign_of_life:
                sign_of_life, silence = sign, 0.0
            if silence < float(last.tags.get("seconds", _LEASE_SECONDS)):
                time.sleep(_POLL_SECONDS)
                silence += _POLL_SECONDS
                continue
            with suppress(MlflowException):
                client.delete_experiment(last.experiment_id)
        turn = 1 if last is None else int(last.name.removeprefix(prefix)) + 1
        # With the tag there from the start, two beats at once cannot both try to insert it.
        tags = {"heartbeat": "none yet", "seconds": str(seconds)}
        try:
            return client.create_experiment(f"{prefix}{turn:09d}", tags=tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise


def _last_turn(client: MlflowClient, prefix: str) -> Experiment | None:
    token = None
    while True:
        # LIKE reads "_" as any character, so other jobs' turns can be among the answers.
        page = client.search_experiments(
            ViewType.ALL, 20, f"name LIKE '{prefix}%'", ["name DESC"], token
        )
        mine = next((found for found in page if found.name.startswith(prefix)), None)
        if mine is not None or not (token := page.token):
            return mine
