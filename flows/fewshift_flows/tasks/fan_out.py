"""Doing a plan's units of work side by side, each as a Prefect task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefect.futures import PrefectFuture
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from fewshift.training.train import Work
from fewshift_flows.dask import cores, require_dask
from fewshift_flows.tasks.stage import as_task, upstream

# Takes the data that the units share, and the units.
Workers = Callable[[Any, Sequence[Work]], list[Any]]


def _do(plan: Any, call: Callable[[Any], Any], title: str) -> Any:
    return call(plan)


_unit_task = as_task(_do, "unit of work", task_run_name="{title}")


@contextmanager
def start_workers(dask: str | None) -> Iterator[Workers]:
    """Yield a function that does a list of work on threads or on Dask, and returns its results."""
    if dask:
        require_dask()
        from fewshift_flows.tasks.dask_fan_out import dask_workers

        with dask_workers(dask) as workers:
            yield workers
        return
    runner: ThreadPoolTaskRunner
    with ThreadPoolTaskRunner(max_workers=cores()) as runner:

        def on_threads(plan: Any, works: Sequence[Work]) -> list[Any]:
            before: Any = upstream()  # Prefect takes states here, though it names only futures
            futures: list[PrefectFuture] = [
                runner.submit(
                    _unit_task, {"plan": quote(plan), "call": call, "title": title}, before
                )
                for title, call in works
            ]
            return [future.result() for future in futures]

        yield on_threads
