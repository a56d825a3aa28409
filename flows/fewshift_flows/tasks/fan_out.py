"""Doing a training's units of work side by side, each as a Prefect task: on threads, or on Dask."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import Settings, get_current_settings
from prefect.states import Crashed, State
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from fewshift.redaction import without_credentials
from fewshift.training.train import Work
from fewshift_flows.dask import LOCAL, Payload, Shared, connect, cores, require_dask, spread
from fewshift_flows.tasks.stage import as_task, upstream

if TYPE_CHECKING:
    from distributed import Client, Future

# Takes the data that the units share and the units, and returns their results.
Workers = Callable[[Any, Sequence[Work]], list[Any]]

_RECORD_SECONDS = 10
# A default plan has about this many units, so further workers would only take memory.
_MOST_LOCAL_WORKERS = 24

_log = logging.getLogger("fewshift")


def start_workers(dask: str | None) -> AbstractContextManager[Workers]:
    """Start the workers of a job: those at its ``dask`` address, or else a thread for each core."""
    return _on_dask(dask) if dask else _on_threads()


def _do(plan: Any, call: Callable[[Any], Any], title: str) -> Any:
    return call(plan.content if isinstance(plan, Payload) else plan)


_unit_task = as_task(_do, "unit of work", task_run_name="{title}")


@contextmanager
def _on_threads() -> Iterator[Workers]:
    runner: ThreadPoolTaskRunner
    with ThreadPoolTaskRunner(max_workers=cores()) as runner:

        def workers(plan: Any, works: Sequence[Work]) -> list[Any]:
            before: Any = upstream()  # Prefect takes states here, though it names only futures
            given = ({"plan": quote(plan), "call": call, "title": title} for title, call in works)
            futures: list[Any] = [
                runner.submit(_unit_task, parameters, before) for parameters in given
            ]
            return [future.result() for future in futures]

        yield workers


@contextmanager
def _on_dask(address: str) -> Iterator[Workers]:
    """A plan is sent once, for all the lists of work that share it."""
    require_dask()
    from prefect_dask import PrefectDaskClient

    with connect(address, _MOST_LOCAL_WORKERS, PrefectDaskClient) as client:
        submit, sent = _Submitter(client, local=address == LOCAL), list[tuple[Any, Shared]]()

        def workers(plan: Any, works: Sequence[Work]) -> list[Any]:
            if not sent or sent[0][0] is not plan:
                sent[:] = [(plan, Shared(Payload.of(plan)))]
            outcomes = spread(client, sent[0][1], works, submit)
            return [found.result() if isinstance(found, State) else found for found in outcomes]

        yield workers
        if address == LOCAL:
            client.run(_send_records, on_error="ignore")


class _Submitter:
    """Starts a unit as a Prefect task, or as a plain one on a worker that cannot reach Prefect."""

    def __init__(self, client: "Client", *, local: bool) -> None:
        self._client, self._local = client, local
        self._task_runs: dict[Work, UUID] = {}
        # Prefect sends its context with each task. A stage's holds the plan, the flow's does not.
        self._in_flow = copy_context()
        self._reaches: dict[str, object] = {}

    def __call__(self, plan: "Future", work: Work, **options: Any) -> "Future":
        parameters = {"plan": plan, "title": work[0], "call": work[1]}
        if work in self._task_runs:
            _mark_lost(self._task_runs.pop(work))
        if not (self._local or self._reports(*options["workers"])):
            return self._client.submit(_do, **parameters, **options)
        submit: Any = self._client.submit  # Prefect's, which takes a task and its parameters
        future = self._in_flow.run(
            submit, _unit_task, parameters=parameters, return_type="state", **options
        )
        self._task_runs[work] = future.task_run_id
        return future

    def _reports(self, worker: str) -> bool:
        """Tell whether a worker reaches Prefect, which may listen on this machine's loopback."""
        if worker not in self._reaches:
            settings, warned = get_current_settings(), False in self._reaches.values()
            # All are asked at once, because each must first import the libraries.
            self._reaches |= self._client.run(_reaches_prefect, settings, on_error="return")
            if not warned and False in self._reaches.values():
                _log.warning(
                    "Dask workers cannot reach Prefect at %s, so its UI will not list their fits. "
                    "Set PREFECT_API_URL to an address that they can reach.",
                    without_credentials(str(settings.api.url)),
                )
        return self._reaches.get(worker) is True


async def _reaches_prefect(settings: Settings) -> bool:
    from prefect.context import SettingsContext, get_settings_context

    with SettingsContext(profile=get_settings_context().profile, settings=settings):
        async with get_client(httpx_settings={"timeout": 5}) as prefect:
            return await prefect.api_healthcheck() is None


def _mark_lost(task_run_id: UUID) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state: State = Crashed(message="Its Dask worker died. The work was started again.")
        client.set_task_run_state(task_run_id, state, force=True)


async def _send_records() -> None:
    """Send the task states and logs that are still queued, before this worker is stopped."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for service in (APILogWorker, EventsWorker):
        await cast(Awaitable, service.drain_all(timeout=_RECORD_SECONDS))
