"""The stage that stores a model as a version."""

import logging

from fewshift import gate as rules
from fewshift import registry
from fewshift.registry import Package
from fewshift.retraining import RunInputs
from fewshift.retraining.provenance import log_inherited
from fewshift.shift import ShiftDiagnosis
from fewshift.training import Outcome
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context

_TRIAL_ROWS = 50
_log = logging.getLogger("fewshift")


@stage("register")
def register(
    context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None, outcome: Outcome
) -> int:
    _log.info("Registering the model")
    log_inherited(context.run, context.job, inputs)
    sample = inputs.survey.sides[-1].frame.head(_TRIAL_ROWS)
    left = registry.left_unjudged(
        context.store, inputs.state, inputs.digests, outcome.model, sample
    )
    if left is not None:
        _log.info("A run that was cut off has registered it as version %s", left)
        return left
    contender = rules.contender(outcome, inputs.survey, diagnosis, inputs.previous)
    package = Package(contender, context.job.roles, context.job.read)
    tags = {
        "metric": outcome.metric.name,
        "score": f"{outcome.estimate.value:.6f}",
        "scored_on": outcome.rests_on,
    }
    if outcome.forecast:
        tags["forecast"] = "true"
    if contender.claims.chance is not None:
        tags["score_by_chance"] = f"{contender.claims.chance:.6f}"
    context.confirm_lock()
    return registry.register(context.run, context.job.name, package, sample, tags | inputs.digests)
