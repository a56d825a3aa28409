"""Running many tasks that read the same data on Dask, whose workers may come and go.

Dask is an optional extra, so it is imported only when it is used. Its own task runners do not
suffice: they cannot send the data again when its only copy dies with a worker.
"""

import logging
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from fewshift.errors import FewshiftError, InputError
from fewshift.tables.read import MapParts, Part, map_here
from fewshift.tables.storage import file_stamp
from fewshift_flows.settings import HOST

if TYPE_CHECKING:
    from distributed import Client, Future

LOCAL = "local"
CONNECT_SECONDS, NO_WORKER_SECONDS = 15, 300
# A task that has lost its worker more often than this is what kills them.
_MOST_LOSSES = 3
# Results are taken in order, so those that come early wait in memory: this many for each thread.
_PARTS_AHEAD = 3

_LOCAL_SETTINGS = {
    # Dask's value makes the C library map every large array anew, which slows NumPy down.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
}

T = TypeVar("T")

_log = logging.getLogger("fewshift")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_dask() -> None:
    if not (find_spec("distributed") and find_spec("prefect_dask")):
        raise InputError(
            'Dask is an optional extra, and is not installed. Run `pip install ".[dask]"` in '
            "fewshift's folder, or leave out --dask and the job's key dask."
        )


@contextmanager
def connect(address: str, tasks: int, kind: "type[Client] | None" = None) -> Iterator["Client"]:
    """Connect to a scheduler. ``local`` starts a worker for each core, up to ``tasks``."""
    require_dask()
    from distributed import Client

    if not os.environ.get("FEWSHIFT_DEBUG"):
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        if address == LOCAL:
            address = stack.enter_context(local_cluster(max(1, min(cores(), tasks))))
        try:
            client = (kind or Client)(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except ValueError:
            raise InputError(
                f"{address!r} is not a Dask address. Write one such as tcp://scheduler:8786, or "
                f"{LOCAL}."
            ) from None
        except OSError:
            raise FewshiftError(
                f"The Dask scheduler at {address} does not answer. Start it, or use --dask {LOCAL}."
            ) from None
        stack.callback(client.close)
        yield client


@contextmanager
def on_dask(address: str) -> Iterator[MapParts]:
    """Yield a way to map over parts. It connects at the first file; a query or a pipe is read here."""
    require_dask()
    with ExitStack() as stack:
        clients: list[Any] = []

        def map_parts(work: Callable, shared: Any, parts: Sequence[Part]) -> Iterator[Any]:
            if any(part.size is None for part in parts):
                return map_here(work, shared, parts)
            if not clients:
                clients.append(stack.enter_context(connect(address, len(parts))))
            submit = partial(clients[0].submit, _on_worker)
            results = spread(clients[0], (work, shared), parts, submit, _PARTS_AHEAD)
            return stack.enter_context(closing(results))

        yield map_parts


@contextmanager
def local_cluster(workers: int) -> Iterator[str]:
    import dask
    from distributed import LocalCluster

    with (
        dask.config.set(_LOCAL_SETTINGS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=HOST,
            dashboard_address=None,
            # Even without a dashboard the scheduler answers HTTP, by default on port 8787.
            scheduler_kwargs={"dashboard_address": f"{HOST}:0"},
            # An equal share of memory would end a large fit that the machine has room for.
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            preload=[__name__],
        ) as cluster,
    ):
        yield cluster.scheduler_address


def dask_setup(_worker: object) -> None:
    """Quieten a local worker, which shares the command's terminal. Dask calls this."""
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")


class Payload:
    """An object that neither Dask nor Prefect looks into. Its arrays travel without being copied.

    It is unpacked inside a task, where a missing module is an error and not a broken connection.
    """

    def __init__(self, header: bytes, buffers: list[NDArray]) -> None:
        self._header, self._buffers = header, buffers

    @classmethod
    def of(cls, content: object) -> "Payload":
        buffers: list[pickle.PickleBuffer] = []
        header = cloudpickle.dumps(content, 5, buffers.append)
        return cls(header, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    @cached_property
    def content(self) -> Any:
        try:
            return pickle.loads(self._header, buffers=self._buffers)
        except ModuleNotFoundError as error:
            raise InputError(
                f"A Dask worker cannot import {error.name!r}. Install it on every worker."
            ) from None

    def __reduce__(self) -> tuple:
        return Payload, (self._header, self._buffers)

    def __sizeof__(self) -> int:
        return len(self._header) + sum(buffer.nbytes for buffer in self._buffers)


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
    installed = client.run(version, "fewshift", workers=[worker], on_error="return")[worker]
    if isinstance(installed, Exception) and not isinstance(installed, PackageNotFoundError):
        raise ConnectionError from installed
    if installed != (own := version("fewshift")):
        found = f"fewshift {installed}" if isinstance(installed, str) else "no fewshift"
        raise InputError(
            f"The Dask worker {worker} has {found}, and this is fewshift {own}. Install the same "
            "release on the scheduler and on every worker."
        )


def _workers_die() -> FewshiftError:
    return FewshiftError(
        "Dask workers died again and again on the same task. The usual cause is too little memory: "
        "give each worker more, or start fewer on a machine."
    )


def _on_worker(payload: Payload, part: Part) -> Any:
    stamp = file_stamp(part.location)
    if stamp is None or stamp.size != part.size:
        raise InputError(
            f"A Dask worker does not see the same {part.location} as this machine. Mount the folder at "
            "the same path on every worker, and let its files be written in full first."
        )
    work, shared = payload.content
    return work(shared, part)
