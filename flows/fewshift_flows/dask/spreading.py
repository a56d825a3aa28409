"""Many tasks that read the same data, on workers that may come and go."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any, TypeVar

from fewshift.errors import FewshiftError, InputError
from fewshift_flows.dask.payload import Payload

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")

NO_WORKER_SECONDS = 300
_MOST_LOSSES = 3

_log = logging.getLogger("fewshift")


@dataclass
class Shared:
    """Data that several calls of `spread` read, and its copy on the workers once it is sent."""

    payload: Payload
    sent: "Future | None" = None


def spread(
    client: "Client",
    shared: object,
    items: Sequence[T],
    submit: Callable[..., "Future"],
    ahead: int | None = None,
) -> Generator[Any]:
    """Yield each item's result, or raise its error, in order.

    ``submit(payload, item, **options)`` starts one task, and passes the options on to Dask.
    ``shared`` is sent once, and the workers copy it from each other. It is sent again only if every
    copy is lost. With ``ahead``, no more items than that for each thread are running or uncollected.
    """
    shared = shared if isinstance(shared, Shared) else Shared(Payload.of(shared))
    tasks = _Tasks(client, shared, items, submit)
    try:
        for position in range(len(items)):
            while position not in tasks.outcomes:
                tasks.advance(position, ahead)
            outcome = tasks.outcomes.pop(position)
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
    finally:
        tasks.running.clear()


class _Tasks:
    """Hands items to free threads in order.

    Left to itself, Dask queues them all on the one worker that holds the data, and moves them only
    when it guesses that they take longer than a copy.
    """

    def __init__(
        self, client: "Client", shared: Shared, items: Sequence, submit: Callable[..., "Future"]
    ) -> None:
        self.outcomes: dict[int, Any] = {}
        self.running: dict[int, tuple[Future, str]] = {}
        self._client, self._shared, self._items, self._submit = client, shared, items, submit
        self._waiting = list(range(len(items)))
        self._losses: Counter[int] = Counter()
        self._checked: set[str] = set()
        self._changed = threading.Event()
        self._alone_since: float | None = None

    def advance(self, awaited: int, ahead: int | None) -> None:
        self._changed.clear()
        self._collect()
        threads = self._threads()
        end = len(self._items) if ahead is None else awaited + ahead * threads.total()
        free = threads - Counter(worker for _, worker in self.running.values())
        while free and self._waiting and self._waiting[0] < end:
            worker = free.most_common(1)[0][0]
            if not self._start(worker):
                break
            free -= Counter([worker])
        if awaited not in self.outcomes:
            self._changed.wait(1)

    def _start(self, worker: str) -> bool:
        try:
            if worker not in self._checked:
                _check_release(self._client, worker)
                self._checked.add(worker)
            if self._shared.sent is None or self._shared.sent.status != "finished":
                if self._shared.sent is not None:
                    _log.info(
                        "A Dask worker left with the only copy of the data. Sending it again."
                    )
                self._shared.sent = self._client.scatter(
                    self._shared.payload, workers=[worker], hash=False, timeout=5
                )
        except (OSError, KeyError):  # it has just left
            self._lose(self._waiting[0])
            return False
        position = self._waiting.pop(0)
        future = self._submit(
            self._shared.sent,
            self._items[position],
            workers=[worker],
            allow_other_workers=True,
            pure=False,
        )
        future.add_done_callback(lambda _: self._changed.set())
        self.running[position] = future, worker
        return True

    def _collect(self) -> None:
        from distributed import KilledWorker

        for position, (future, _) in list(self.running.items()):
            if not future.done():
                continue
            del self.running[position]
            try:
                self.outcomes[position] = future.result()
            except CancelledError:  # its data was lost; Dask itself repeats other lost work
                self._lose(position)
                self._waiting = sorted([position, *self._waiting])
            except KilledWorker:
                raise _workers_die() from None
            except Exception as error:
                self.outcomes[position] = error

    def _lose(self, position: int) -> None:
        self._losses[position] += 1
        if self._losses[position] > _MOST_LOSSES:
            raise _workers_die()

    def _threads(self) -> Counter[str]:
        try:
            if self._client.status != "running":
                raise ConnectionError
            threads = Counter(self._client.nthreads())
        except (OSError, RuntimeError, AttributeError):
            raise FewshiftError(
                "The Dask scheduler stopped answering. Start it, and run the command again."
            ) from None
        if threads:
            self._alone_since = None
        elif self._alone_since is None:
            _log.info("Waiting for a Dask worker.")
            self._alone_since = time.monotonic()
        elif time.monotonic() - self._alone_since > NO_WORKER_SECONDS:
            raise FewshiftError(
                f"The Dask scheduler has had no worker for {NO_WORKER_SECONDS} seconds. Start one "
                f"with `dask worker {self._client.scheduler.address} --nthreads 1`."
            )
        return threads


def _check_release(client: "Client", worker: str) -> None:
    """Refuse a worker of another release, which would fit another model."""
    theirs = client.run(version, "fewshift", workers=[worker], on_error="return")[worker]
    if isinstance(theirs, Exception) and not isinstance(theirs, PackageNotFoundError):
        raise ConnectionError from theirs
    if theirs != (ours := version("fewshift")):
        found = f"fewshift {theirs}" if isinstance(theirs, str) else "no fewshift"
        raise InputError(
            f"The Dask worker {worker} has {found}, and this is fewshift {ours}. Install the same "
            "release on the scheduler and on every worker."
        )


def _workers_die() -> FewshiftError:
    return FewshiftError(
        "Dask workers died again and again on the same task. The usual cause is too little memory: "
        "give each worker more, or start fewer on a machine."
    )
