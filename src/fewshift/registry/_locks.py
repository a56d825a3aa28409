"""Locks on a job: a file lock in a workspace, and a lease kept in MLflow itself on a server."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from mlflow.exceptions import MlflowException

from fewshift.errors import FewshiftError
from fewshift.registry._store import Store

LEASE_SECONDS = 30.0
_POLL_SECONDS = 0.5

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
    turn, experiment_id = _take_turn(client, prefix, waiting)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(MlflowException):
                client.set_experiment_tag(experiment_id, "heartbeat", uuid.uuid4().hex)

    def confirm() -> None:
        if client.get_experiment_by_name(_turn_name(prefix, turn + 1)) is not None:
            raise FewshiftError(
                "This process was out of touch with MLflow for so long that another took over "
                "the job. The champion was left alone; run the command again."
            )

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield confirm
    finally:
        done.set()
        with suppress(MlflowException):
            client.delete_experiment(experiment_id)


def _take_turn(client: MlflowClient, prefix: str, waiting: str) -> tuple[int, str]:
    # A holder is dead when its heartbeat stands still on this clock; no two clocks are compared.
    sign_of_life, since = None, 0.0
    while True:
        last = _last_turn(client, prefix)
        if last is not None and last.lifecycle_stage == "active":
            sign = (last.name, last.tags.get("heartbeat"))
            if sign_of_life is None:
                _log.info(waiting)
            if sign != sign_of_life:
                sign_of_life, since = sign, time.monotonic()
            if time.monotonic() - since < LEASE_SECONDS:
                time.sleep(_POLL_SECONDS)
                continue
            with suppress(MlflowException):
                client.delete_experiment(last.experiment_id)
        turn = 1 if last is None else int(last.name.removeprefix(prefix)) + 1
        try:
            return turn, client.create_experiment(_turn_name(prefix, turn))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise


def _turn_name(prefix: str, turn: int) -> str:
    return f"{prefix}{turn:09d}"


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
