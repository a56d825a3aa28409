"""The short way through the flow, for a run that has nothing new at all."""

import logging
from typing import Any

from mlflow.entities import Run as StoredRun

from fewshift.jobs.ingest import Ingested
from fewshift.registry.inputs import Past
from fewshift.registry.unchanged import repeat
from fewshift.registry.unchanged import same_as_last as repeats_same_as_last
from fewshift_flows.tasks.publishing import _leave_summary
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context

_log = logging.getLogger("fewshift")


def same_as_last(
    context: Context, past: Past, delivery: Ingested
) -> StoredRun | None:  # TEMP: unchanged.same_as_last
    return repeats_same_as_last(context.run, context.job, context.contract, delivery, past.state)


@stage("summarise")
def summarise(context: Context, last: StoredRun) -> dict[str, Any]:  # TEMP: publishing.repeat
    _log.info("They are as the last run found them, so its findings stand")
    summary = repeat(context.run, last)
    _leave_summary(context, summary)
    return summary
