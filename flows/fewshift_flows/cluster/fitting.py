"""A plan's units as Prefect tasks on Dask workers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from distributed import Client, Future
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import Settings, get_current_settings
from prefect.states import Crashed, State
from prefect_dask import PrefectDaskClient

from fewshift.errors import without_credentials
from fewshift.selection import Plan, Unit, UnitResult, fit_unit
from fewshift_flows.cluster import LOCAL, Parcel, connect, spread
from fewshift_flows.stage import as_task

_RECORD_SECONDS = 10

_log = logging.getLogger("fewshift")


def _fit(plan: Parcel, number: int, title: str) -> UnitResult:
    return fit_unit(plan.content, plan.content.units[number])


_fit_task = as_task(_fit, "fit", task_run_name="fit {title}")


def fit_on_dask(plan: Plan, address: str) -> list[UnitResult]:
    with connect(address, len(plan.units), PrefectDaskClient) as client:
        submit = _submitter(client, plan.units, reports=address == LOCAL or _reports(client))
        results = [
            outcome.result() if isinstance(outcome, State) else outcome
            for outcome in spread(client, plan, range(len(plan.units)), submit)
        ]
        if address == LOCAL:
            client.run(_send_records, on_error="ignore")
    return results


def _submitter(client: Client, units: tuple[Unit, ...], reports: bool) -> Callable[..., Future]:
    task_runs: dict[int, UUID] = {}

    def submit(plan: Future, number: int, **options: Any) -> Future:
        parameters = {"plan": plan, "number": number, "title": units[number].name}
        if not reports:
            return client.submit(_fit, **parameters, **options)
        if number in task_runs:
            _mark_lost(task_runs[number])
        future = client.submit(_fit_task, parameters=parameters, return_type="state", **options)
        task_runs[number] = future.task_run_id
        return future

    return submit


def _reports(client: Client) -> bool:
    """Workers on other machines cannot see a Prefect server that listens on this one's loopback."""
    settings = get_current_settings()
    answers = client.run(_reaches_prefect, settings, on_error="return")
    if any(answer is False for answer in answers.values()):
        _log.warning(
            "The Dask workers cannot reach Prefect at %s, so its UI will not list the fits. Set "
            "PREFECT_API_URL to an address that they can reach.",
            without_credentials(str(settings.api.url)),
        )
        return False
    return True


async def _reaches_prefect(settings: Settings) -> bool:
    from prefect.context import SettingsContext, get_settings_context

    with SettingsContext(profile=get_settings_context().profile, settings=settings):
        async with get_client({"timeout": 5}) as prefect:
            return await prefect.api_healthcheck() is None


def _mark_lost(task_run_id: UUID) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state = Crashed(message="Its Dask worker died. The work was started again.")
        client.set_task_run_state(task_run_id, state, force=True)


async def _send_records() -> None:
    """Task states and logs travel in the background, and this worker is about to be stopped."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for service in (APILogWorker, EventsWorker):
        await service.drain_all(timeout=_RECORD_SECONDS)
