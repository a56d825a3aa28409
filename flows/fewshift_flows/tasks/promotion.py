"""The stages that check the models in use and decide on a challenger."""

import logging
from dataclasses import replace

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.errors import FewshiftError, InputError
from fewshift.findings import Finding
from fewshift.gate.health import check_health, check_segments
from fewshift.gate.incumbent import (
    Incumbent,
    rows_for_incumbent,
    score_incumbent,
    unscored_incumbent,
)
from fewshift.gate.policy import probation_fallback
from fewshift.gate.verdict import decide, review_probation
from fewshift.redaction import without_credentials
from fewshift.registry.incumbent import ask_incumbent
from fewshift.registry.inputs import GateResult, ModelChecks, RunInputs, gate_metrics, gate_state
from fewshift.registry.promotion import deciding
from fewshift.registry.versions import load_version
from fewshift.training.outcome import Outcome
from fewshift.training.plan import resolve_metric
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import announce_rulings

_log = logging.getLogger("fewshift")


@stage("check the champion")
def check_models(
    context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None
) -> tuple[RunInputs, ModelChecks]:
    """Review the champion's probation, check its health, and score the incumbent beside it.

    The inputs come back with the restored champion if probation has sent one back.
    """
    checks = ModelChecks(inputs, noticed=tuple(check_segments(inputs.gate_data)))
    if inputs.champion is not None:
        _log.info("Checking the champion, version %s", inputs.state.champion)
        checks = _after_probation(context, checks)
    if (champion := checks.inputs.champion) is not None:
        health = check_health(inputs.gate_data, champion, diagnosis)
        if health.score is not None:
            context.run.log(metrics={"champion_score": health.score.value})
        checks = replace(checks, health=health)
    if context.job.incumbent is not None:
        checks = _with_incumbent(context, checks, context.job.incumbent)
    return checks.inputs, checks


@stage("gate")
def run_gate(
    context: Context, checks: ModelChecks, outcome: Outcome, version: int, *, force: bool
) -> GateResult:
    """Decide on a registered version, carry the verdict out, and log the scores behind it."""
    job, inputs = context.job, checks.inputs
    _log.info("Deciding on promotion")
    with deciding(context.store, job.name) as session:
        # Someone may have promoted or rolled back while the recipes were fitted.
        now, champion = session.state, inputs.champion
        if now.champion is not None and now.champion != inputs.state.champion:
            champion = load_version(context.store, job.name, now.champion).version
        state = gate_state(now, version, inputs.digests, force=force)
        verdict = decide(
            inputs.gate_data, outcome, champion, job.promotion, state, checks.incumbent
        )
        context.confirm_lock()
        ruling = session.apply(version, verdict, approval=job.promotion.approval)
    context.run.log(metrics=gate_metrics(ruling))
    return GateResult.of(verdict, ruling, session.state)


def _after_probation(context: Context, checks: ModelChecks) -> ModelChecks:
    """Restore the champion's predecessor, if it is on probation and later labels say so."""
    job, inputs = context.job, checks.inputs
    number, earlier = inputs.state.champion, probation_fallback(inputs.state.history)
    if earlier is None or job.promotion.rule != "fresh" or inputs.champion is None:
        return checks
    try:
        inputs.state.require(earlier)
        predecessor = load_version(context.store, job.name, earlier).version
    except FewshiftError as error:
        text = f"Probation cannot test version {number}. {error}"
        return checks.noticing(Finding("probation_untested", text, "alert", version=number))
    if (verdict := review_probation(inputs.gate_data, inputs.champion, predecessor)) is None:
        return checks
    with deciding(context.store, job.name) as session:
        if session.state.history[-1] != inputs.state.history[-1]:  # someone has stepped in
            return checks
        context.confirm_lock()
        rollback = session.send_back(earlier, verdict)
    announce_rulings(job, context.run)
    restored = replace(inputs, state=session.state, champion=predecessor)
    text = f"Rolled back to version {earlier}. {rollback.reason}"
    alert = Finding("rolled_back", text, "alert", version=number)
    return replace(checks, inputs=restored, rollback=rollback).noticing(alert)


def _with_incumbent(context: Context, checks: ModelChecks, uri: str) -> ModelChecks:
    """Score the incumbent. Once there is a champion, its failure no longer stops the run."""
    inputs, shown = checks.inputs, without_credentials(uri)
    _log.info("Scoring the incumbent")
    metric = resolve_metric(inputs.settings, inputs.dataset)
    data, rows = inputs.gate_data, rows_for_incumbent(inputs.gate_data)
    try:
        answers = ask_incumbent(
            context.store,
            uri,
            data.newest.frame.iloc[rows],
            data.roles,
            data.classes,
            metric.positive,
        )
    except InputError as error:
        if inputs.champion is None:
            raise
        checks = replace(checks, incumbent_score=unscored_incumbent(shown, metric))
        return checks.noticing(Finding("incumbent_failed", str(error), "alert"))
    incumbent = Incumbent(shown, rows, *answers)
    score = score_incumbent(data, incumbent, inputs.champion, metric)
    if score["score"] is not None:
        context.run.log(metrics={"incumbent_score": score["score"]})
    return replace(checks, incumbent=incumbent, incumbent_score=score)
