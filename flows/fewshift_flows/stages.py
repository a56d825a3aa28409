"""The flow's stages. Each is a Prefect task that calls the library and records what it found."""

import logging
import time
from dataclasses import replace
from typing import Any

from fewshift import gate as rules
from fewshift import registry, selection
from fewshift.columns import match_column
from fewshift.errors import ContractError
from fewshift.gate import Health, Verdict
from fewshift.registry import Decision, Package
from fewshift.selection import Outcome, Plan, Settings, UnitResult
from fewshift.shift import ShiftDiagnosis
from fewshift_flows import intake
from fewshift_flows.intake import Screening, Tables
from fewshift_flows.night import (
    Night,
    digests,
    encode_tables,
    forgotten_labels,
    load_incumbents,
    positive_class,
    tested_on_these_labels,
    with_evidence,
)
from fewshift_flows.publishing import publish
from fewshift_flows.stage import stage
from fewshift_flows.summary import Trained, summary_of
from fewshift_flows.tracking import Context

_SCREENING = "watched_files.json"
_TRIAL_ROWS = 50

_log = logging.getLogger("fewshift")


@stage("ingest", retry=True)
def ingest(context: Context) -> Tables:
    job, run = context.job, context.run
    _log.info("Reading the tables")
    last = registry.last_run(context.store, job.name, having=_SCREENING) if job.watch else None
    earlier = registry.read_json(context.store, last.info.run_id, _SCREENING) if last else {}
    screening = Screening(earlier.get("files", {}))
    try:
        tables = intake.read_tables(job, context.contract, screening)
    finally:
        if files := screening.verdicts():
            run.log_json(_SCREENING, {"format": 1, "files": files})
            run.log(tags={_SCREENING: len(files)})
    for role, table in tables.by_role.items():
        run.log_lineage(role, table)
    return tables


@stage("validate")
def validate(context: Context, tables: Tables) -> Tables:
    _log.info("Validating them against the contract")
    intake.ensure_contract(context.job, context.contract, tables.source)
    results = intake.check_tables(context.contract, tables)
    broken = [result.text for result in results.values() if not result.passed]
    context.run.log_json("validation.json", {role: its.to_dict() for role, its in results.items()})
    context.run.log_file(context.contract, "contract.json")
    context.run.log(tags={"validation": "failed" if broken else "passed"})
    if broken:
        raise ContractError("\n".join(broken))
    notes = [note for result in results.values() for note in result.notes]
    notes += [
        f"There is no column {name!r} to ignore."
        for name in context.job.ignore
        if match_column(tables.source.frame, name) is None
    ]
    return replace(tables, notes=(*tables.notes, *notes))


@stage("prepare")
def prepare(context: Context, tables: Tables) -> Night:
    job = context.job
    roles = intake.training_roles(job, context.contract, tables.source)
    tables, dataset = encode_tables(tables, roles)
    standing = registry.read_standing(context.store, job.name)
    if standing.moved_outside:
        with registry.deciding(context.store, job.name) as session:  # which records the move
            standing = session.standing
    champion, previous = load_incumbents(context.store, standing)
    survey = rules.survey(
        [table.frame for table in tables.sides],
        dataset,
        roles,
        previous,
        streamed=job.watch is not None,
        window_days=job.promotion.evidence_window,
        now=time.time(),
    )
    dataset = with_evidence(dataset, survey, champion)
    tables = replace(tables, notes=(*tables.notes, *forgotten_labels(survey, previous)))
    tags = digests(job, tables, dataset, survey, context.contract)
    return Night(tables, dataset, survey, standing, champion, previous, tags)


@stage("measure shift, rank features")
def measure_shift(context: Context, night: Night) -> ShiftDiagnosis | None:
    if night.dataset.target is not None:
        _log.info("Measuring the shift and ranking the features")
    diagnosis = selection.measure_shift(night.dataset, context.job.seed)
    if diagnosis is not None:
        findings = diagnosis.to_dict()
        findings["features"].sort(key=lambda feature: -feature["score"])
        context.run.log_json("feature_ranking.json", findings)
        counts = {f"features_{state}": diagnosis.mask(state).sum() for state in ("moved", "broken")}
        context.run.log(metrics={"shift": diagnosis.overall, **counts})
    return diagnosis


@stage("check the champion")
def check_champion(
    context: Context, night: Night, diagnosis: ShiftDiagnosis | None
) -> Health | None:
    if night.champion is None:
        return None
    _log.info("Checking the champion, version %s", night.standing.champion)
    health = rules.check_health(night.survey, night.champion, diagnosis)
    if health.score is not None:
        context.run.log(metrics={"champion_score": health.score.value})
    return health


@stage("plan recipes")
def plan_recipes(context: Context, night: Night, diagnosis: ShiftDiagnosis | None) -> Plan:
    job = context.job
    positive = positive_class(job, night)
    settings = Settings(job.metric, positive, job.recipes or None, job.budget, job.seed)
    return selection.make_plan(night.dataset, diagnosis, settings)


@stage("choose and blend")
def choose(context: Context, plan: Plan, results: list[UnitResult]) -> Outcome:
    _log.info("Choosing the blend")
    outcome = selection.conclude(plan, results)
    registry.log_outcome(context.run, outcome)
    return outcome


@stage("register")
def register(
    context: Context, night: Night, diagnosis: ShiftDiagnosis | None, outcome: Outcome
) -> int:
    _log.info("Registering the model")
    contender = rules.contender(outcome, night.survey, diagnosis, night.previous)
    package = Package(contender, context.job.roles, context.job.read)
    tags = {
        **night.digests,
        "metric": outcome.metric.name,
        "score": f"{outcome.estimate.value:.6f}",
        "scored_on": outcome.rests_on,
    }
    sample = night.survey.sides[-1].frame.head(_TRIAL_ROWS)
    context.confirm_lock()
    return registry.register(context.run, context.job.name, package, sample, tags)


@stage("gate")
def gate(
    context: Context,
    night: Night,
    diagnosis: ShiftDiagnosis | None,
    outcome: Outcome,
    version: int,
    force: bool,
) -> Decision:
    job = context.job
    _log.info("Deciding on promotion")
    with registry.deciding(context.store, job.name) as session:
        # Someone may have promoted or rolled back while the recipes were fitted.
        standing, champion = session.standing, night.champion
        number = standing.champion
        if standing.pinned:
            reason = (
                f"Version {number} is pinned by a rollback. `fewshift unpin {job.name}` lets the "
                "gate decide again."
            )
            return session.apply(version, Verdict(False, reason))
        if number is not None and number != night.standing.champion:
            champion = registry.load_version(context.store, job.name, number).contender
        looks = 0 if number is None else standing.looks(number)
        verdict = rules.decide(night.survey, outcome, champion, diagnosis, job.promotion, looks)
        if verdict.look and not force and (earlier := tested_on_these_labels(standing, night)):
            reason = (
                f"No label is new since version {earlier} was tested and held, so no look is spent. "
                "More labels would settle it, and --force tests anyway."
            )
            verdict = Verdict(False, reason, {"rows": verdict.evidence["rows"]})
        if verdict.evidence.get("champion_unusable"):
            by_hand = f"To replace it, run `fewshift promote {job.name} {version}`."
            verdict = replace(verdict, reason=f"{verdict.reason} {by_hand}")
        return session.apply(version, verdict)


@stage("summarise")
def summarise(
    context: Context,
    night: Night,
    diagnosis: ShiftDiagnosis | None,
    health: Health | None,
    result: Trained | str,
) -> dict[str, Any]:
    summary = summary_of(context.run.id, night, diagnosis, health, result)
    outcome = result.outcome if isinstance(result, Trained) else None
    if outcome is None and night.previous is not None and not night.same_inputs:
        memory = night.survey.remember(night.previous.model, night.previous)
        registry.log_arrivals(context.run, summary["version"], memory)
    return publish(context, night, diagnosis, outcome, summary)
