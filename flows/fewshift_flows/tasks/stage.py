"""A step of the flow as a Prefect task."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.states import State
from prefect.utilities.annotations import quote

from fewshift_flows.failures import is_passing, secrets_withheld

P = ParamSpec("P")
R = TypeVar("R")

RETRY_SECONDS = [2.0, 10.0]

_last: ContextVar[tuple[str | None, State] | None] = ContextVar("last stage", default=None)


def as_task(function: Callable, name: str, **options: Any) -> Task:
    """Make a task whose tables Prefect neither hashes nor stores, and whose errors hold no secret."""

    @wraps(function)
    def discreet(*args: Any, **kwargs: Any) -> Any:
        with secrets_withheld():
            return function(*args, **kwargs)

    return task(name=name, cache_policy=NO_CACHE, persist_result=False, **options)(discreet)


def upstream() -> list[State]:
    """Return the state of this run's last finished stage.

    Prefect draws an arrow for each task that another waits for. It cannot find them itself, since
    it is not allowed to search the tables that stages pass on.
    """
    last = _last.get()
    return [last[1]] if last is not None and last[0] == flow_run.id else []


def stage(name: str, *, retry: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function a stage. With ``retry`` a passing fault is tried again; bad data never is."""
    retries = {
        "retries": len(RETRY_SECONDS),
        "retry_delay_seconds": RETRY_SECONDS,
        "retry_condition_fn": _is_passing,
    }

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        wrapped: Any = as_task(function, name, task_run_name=name, **(retries if retry else {}))

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            named = {key: quote(value) for key, value in kwargs.items()}
            state = wrapped(*map(quote, args), **named, wait_for=upstream(), return_state=True)
            result = state.result()
            # Without its result, which may be a large table that nothing else still needs.
            _last.set((flow_run.id, state.model_copy(update={"data": name})))
            return result

        return call

    return decorate


def _is_passing(_task: Task, _run: Any, state: State) -> bool:
    return is_passing(state.data)
