"""The stages that check the models in use and decide on a challenger."""

import logging
from dataclasses import replace

from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import FewshiftError, InputError, without_credentials
from fewshift.gate.health import check_health
from fewshift.gate.incumbent import (
    Incumbent,
    rows_for_incumbent,
    score_incumbent,
    unscored_incumbent,
)
from fewshift.gate.policy import predecessor_on_call
from fewshift.gate.rules import review_probation
from fewshift.gate.verdict import decide
from fewshift.registry.held_out import log_held_out
from fewshift.registry.history import Ruling
from fewshift.registry.incumbent import ask_incumbent
from fewshift.registry.inputs import RunInputs, positive_class
from fewshift.registry.promotion import deciding
from fewshift.registry.standing import Checkup, paired_metrics, standing_of
from fewshift.registry.state import find_version
from fewshift.registry.versions import load_version
from fewshift.report.figures import check_segments, figures_of, held_out_of
from fewshift.training.outcome import Outcome
from fewshift.training.plan import resolve_metric
from fewshift_flows.tasks.stage import stage
from fewshift_flows.tasks.tracking import Context
from fewshift_flows.tasks.webhook import announce_rulings

_log = logging.getLogger("fewshift")


@stage("check the champion")
def check_models(
    context: Context, inputs: RunInputs, diagnosis: ShiftDiagnosis | None
) -> tuple[RunInputs, Checkup]:
    """Review the champion's probation, check its health, and score the incumbent beside it.

    The inputs come back with the restored champion if probation has sent one back.
    """
    checkup = Checkup()
    notes = check_segments(inputs, context.job.segments)
    if inputs.champion is not None:
        _log.info("Checking the champion, version %s", inputs.state.champion)
        inputs, checkup = _review_probation(context, inputs)
        assert inputs.champion is not None
        health = check_health(inputs.survey, inputs.champion, diagnosis)
        checkup = replace(checkup, health=health)
        if health.score is not None:
            context.run.log(metrics={"champion_score": health.score.value})
    if context.job.incumbent is not None:
        checkup = _with_incumbent(context, inputs, checkup, context.job.incumbent)
    return inputs, replace(checkup, notes=tuple(notes))


@stage("gate")
def gate(
    context: Context,
    inputs: RunInputs,
    diagnosis: ShiftDiagnosis | None,
    outcome: Outcome,
    version: int,
    *,
    force: bool,
    checkup: Checkup,
) -> Ruling:
    """Decide on a registered version, carry the verdict out, and log the scores behind it."""
    job = context.job
    _log.info("Deciding on promotion")
    held = held_out_of(inputs, outcome, job.segments)
    # Before the ruling, so that a run that is cut off leaves no champion without them.
    run_id = str(find_version(context.store, job.name, version).run_id)
    log_held_out(context.store, run_id, held, figures_of(inputs, outcome, held))
    with deciding(context.store, job.name) as session:
        # Someone may have promoted or rolled back while the recipes were fitted.
        state, champion = session.state, inputs.champion
        if state.champion is not None and state.champion != inputs.state.champion:
            champion = load_version(context.store, job.name, state.champion).contender
        standing = standing_of(state, version, inputs.digests, force=force)
        verdict = decide(
            inputs.survey, outcome, champion, diagnosis, job.promotion, standing, checkup.incumbent
        )
        context.confirm_lock()
        ruling = session.apply(version, verdict, approval=job.promotion.approval)
    context.run.log(metrics=paired_metrics(ruling))
    return ruling


def _review_probation(context: Context, inputs: RunInputs) -> tuple[RunInputs, Checkup]:
    job, store, number = context.job, context.store, inputs.state.champion
    earlier = predecessor_on_call(inputs.state.history)
    if earlier is None or job.promotion.rule != "fresh" or inputs.champion is None:
        return inputs, Checkup()
    try:
        inputs.state.require(earlier)
        predecessor = load_version(store, job.name, earlier).contender
    except FewshiftError as error:
        return inputs, Checkup(alerts=(f"Probation cannot test version {number}. {error}",))
    verdict = review_probation(inputs.survey, inputs.champion, predecessor)
    if verdict is None:
        return inputs, Checkup()
    with deciding(store, job.name) as session:
        if session.state.history[-1] != inputs.state.history[-1]:  # someone has stepped in
            return inputs, Checkup()
        context.confirm_lock()
        rollback = session.send_back(earlier, verdict)
    announce_rulings(job, context.run)
    return replace(inputs, state=session.state, champion=predecessor), Checkup(rollback=rollback)


def _with_incumbent(context: Context, inputs: RunInputs, checkup: Checkup, uri: str) -> Checkup:
    """Score the incumbent. Once there is a champion, its failure no longer stops the run."""
    job, survey, shown = context.job, inputs.survey, without_credentials(uri)
    _log.info("Scoring the incumbent")
    metric = resolve_metric(job.settings(positive_class(job, inputs)), inputs.dataset)
    rows = rows_for_incumbent(survey)
    frame = survey.sides[-1].frame.iloc[rows]
    try:
        answers = ask_incumbent(
            context.store, uri, frame, survey.roles, survey.classes, metric.positive
        )
    except InputError as error:
        if inputs.champion is None:
            raise
        score = unscored_incumbent(shown, metric)
        return replace(checkup, incumbent_score=score, alerts=(*checkup.alerts, str(error)))
    incumbent = Incumbent(shown, rows, *answers)
    score = score_incumbent(survey, incumbent, inputs.champion, metric)
    if score["score"] is not None:
        context.run.log(metrics={"incumbent_score": score["score"]})
    return replace(checkup, incumbent=incumbent, incumbent_score=score)
