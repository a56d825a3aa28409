"""The stages that check the models in use and decide on a challenger."""

import logging
from dataclasses import replace

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.errors import FewshiftError, InputError
from fewshift.findings import Finding
from fewshift.gate.health import check_health, check_segments
from fewshift.gate.incumbent import Incumbent, rows_for_incumbent, score_incumbent
from fewshift.gate.policy import probation_fallback
from fewshift.gate.rules import rollback_finding
from fewshift.gate.verdict import decide, review_probation
from fewshift.redaction import without_credentials
from fewshift.registry.incumbent import ask_incumbent
from fewshift.registry.inputs import GateResult, RunInputs, gate_metrics, gate_state
from fewshift.registry.promotion import deciding
from fewshift.registry.versions import load_version
from fewshift.training.outcome import Outcome
from fewshift.training.plan import resolve_metric
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import announce_rulings

_log = logging.getLogger("fewshift")


@stage("check the champion")
def check_champion(
    context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None
) -> RunInputs:
    """Review the champion's probation, check its health, and score the incumbent beside it."""
    inputs = inputs.noting(*check_segments(inputs.gate_data))
    if inputs.champion is not None:
        _log.info("Checking the champion, version %s", inputs.state.champion)
        inputs = _after_probation(context, inputs)
    if inputs.champion is not None:
        health = check_health(inputs.gate_data, inputs.champion, diagnosis)
        inputs = replace(inputs, health=health)
    if context.job.incumbent is not None:
        inputs = _with_incumbent(context, inputs, context.job.incumbent)
    return inputs


@stage("gate")
def run_gate(
    context: Context, inputs: RunInputs, outcome: Outcome, version: int, *, force: bool
) -> GateResult:
    """Decide on a registered version, carry the verdict out, and log the scores behind it."""
    job, policy = context.job, context.job.promotion
    _log.info("Deciding on promotion")
    with deciding(context.store, job.name) as session:
        # Someone may have promoted or rolled back while the recipes were fitted.
        now, champion = session.state, inputs.champion
        if now.champion is not None and now.champion != inputs.state.champion:
            champion = load_version(context.store, job.name, now.champion).version
        state = gate_state(now, version, inputs.digests, force=force)
        verdict = decide(inputs.gate_data, outcome, champion, policy, state, inputs.incumbent)
        context.confirm_lock()
        ruling = session.apply(version, verdict, approval=policy.approval)
    context.run.log(metrics=gate_metrics(ruling))
    return GateResult(verdict, ruling, session.state)


def _after_probation(context: Context, inputs: RunInputs) -> RunInputs:
    """Restore the champion's predecessor, if it is on probation and later labels say so."""
    job = context.job
    number, earlier = inputs.state.champion, probation_fallback(inputs.state.history)
    if (
        number is None
        or earlier is None
        or job.promotion.rule != "fresh"
        or inputs.champion is None
    ):
        return inputs
    try:
        inputs.state.require(earlier)
        package = load_version(context.store, job.name, earlier).with_events(inputs.tables.events)
    except FewshiftError as error:
        text = f"Probation cannot test version {number}. {error}"
        advice = "Until it can, watch the champion's score: nothing will roll it back by itself."
        untested = Finding("probation_untested", text, "alert", version=number, advice=advice)
        return inputs.noting(untested)
    if (verdict := review_probation(inputs.gate_data, inputs.champion, package.version)) is None:
        return inputs
    with deciding(context.store, job.name) as session:
        if session.state.history[-1] != inputs.state.history[-1]:  # someone has stepped in
            return inputs
        context.confirm_lock()
        rollback = session.send_back(earlier, verdict)
    announce_rulings(job, context.run)
    alert = rollback_finding(verdict, job.promotion, earlier, number)
    return replace(inputs, state=session.state, package=package, rollback=rollback).noting(alert)


def _with_incumbent(context: Context, inputs: RunInputs, uri: str) -> RunInputs:
    """Score the incumbent. Once there is a champion, its failure no longer stops the run."""
    _log.info("Scoring the incumbent")
    data, incumbent = inputs.gate_data, None
    metric = resolve_metric(inputs.settings, inputs.dataset)
    rows = data.newest.frame.iloc[rows_for_incumbent(data) - len(data.source.frame)]
    try:
        answers = ask_incumbent(context.store, uri, rows, data.roles, data.classes, metric.positive)
        incumbent = Incumbent(*answers)
    except InputError as error:
        if inputs.champion is None:
            raise
        advice = (
            "The champion is not compared with it. Mend it, or take `incumbent` out of the job."
        )
        inputs = inputs.noting(Finding("incumbent_failed", str(error), "alert", advice=advice))
    score = score_incumbent(data, incumbent, inputs.champion, metric)
    if score["score"] is not None:
        context.run.log(metrics={"incumbent_score": score["score"]})
    shown = {"uri": without_credentials(uri), **score}
    return replace(inputs, incumbent=incumbent, incumbent_score=shown)
