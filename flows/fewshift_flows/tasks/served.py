"""The stage, of either flow, that scores production's answers on the labels that came since."""

import logging

from fewshift import registry
from fewshift.scoring.batch.served import measure_served
from fewshift_flows.failures import explain
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context

# Measuring holds every answer in memory. Beyond this many, it is left to the retraining flow.
_MOST_WHILE_SCORING = 100_000

_log = logging.getLogger("fewshift")


def measure_production(context: Context, answers: int = 1) -> None:
    """Measure, if the job scores. A scoring run gives the ``answers`` that its output has."""
    if context.job.score and 0 < answers <= _MOST_WHILE_SCORING:
        _measure(context)


@stage("measure production")
def _measure(context: Context) -> None:
    job, store = context.job, context.store
    if registry.CHAMPION not in registry.read_model_state(store, job.name).aliases:
        return
    try:
        version = registry.resolve(store, job.name, registry.CHAMPION)
        served = measure_served(job, store, registry.load_version(store, job.name, version))
    except Exception as error:  # neither flow's own work depends on it
        _log.warning("Production's answers could not be scored. %s", explain(error)[0])
        return
    if served is not None:
        registry.log_record(context.run, registry.SERVED, served)
        overall = served["overall"]
        figures = {"score": overall["score"] and overall["score"]["value"]}
        figures |= {key: overall[key] for key in ("flag_rate", "cost", "labelled")}
        context.run.log(metrics={f"served_{k}": v for k, v in figures.items() if v is not None})
