"""TEMP."""

from typing import Any

from fewshift.registry import context
from fewshift.registry.context import why_not_retrain  # noqa: F401  # TEMP


def same_as_last(  # TEMP: use registry.context.same_as_last(context, ingested, state)
    run: Any, job: Any, contract: Any, ingested: Any, state: Any
) -> Any:
    return context.same_as_last(context.Context(job, job, contract, run, job), ingested, state)
