"""Work on a table's parts, which Dask's workers read for themselves."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from fewshift.errors import InputError
from fewshift.readers import file_stamp
from fewshift.readers.parts import MapParts, Part, map_here, parts_of, work_on
from fewshift_flows.dask.connecting import connect, require_dask
from fewshift_flows.dask.payload import Payload
from fewshift_flows.dask.spreading import spread

# Results are taken in order, so those that come early wait in memory: this many for each thread.
_PARTS_AHEAD = 3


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


def over_parts(
    address: str, work: Callable[[Any, Any, Any], Any], shared: Any, location: Any, notes: list[str]
) -> Generator[Any]:
    """Yield ``work(shared, part, within)`` for a location's files and row groups, in order."""
    with on_dask(address) as map_parts:
        yield from map_parts(partial(_unpacked, work), shared, parts_of(location, notes))


def _unpacked(work: Callable[[Any, Any, Any], Any], shared: Any, part: Part) -> Any:
    return work(shared, part.location, part.within)


def _on_worker(payload: Payload, part: Part) -> Any:
    stamp = file_stamp(part.file)
    if stamp is None or stamp.size != part.size:
        raise InputError(
            f"A Dask worker does not see the same {part.file} as this machine. Mount the folder at "
            "the same path on every worker, and let its files be written in full first."
        )
    work, shared = payload.content
    return work_on(work, shared, part)
