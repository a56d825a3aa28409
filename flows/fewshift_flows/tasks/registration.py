"""The stage that stores a model as a version."""

import logging

from fewshift.drift.results import ShiftDiagnosis
from fewshift.gate.challenger import contender as challenger_contender
from fewshift.registry.inputs import RunInputs
from fewshift.registry.package import Package
from fewshift.registry.provenance import log_inherited
from fewshift.registry.versions import left_unjudged
from fewshift.registry.versions import register as versions_register
from fewshift.training.outcome import Outcome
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
    left = left_unjudged(context.store, inputs.state, inputs.digests, outcome.model, sample)
    if left is not None:
        _log.info("A run that was cut off has registered it as version %s", left)
        return left
    contender = challenger_contender(outcome, inputs.survey, diagnosis, inputs.previous)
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
    return versions_register(context.run, context.job.name, package, sample, tags | inputs.digests)
