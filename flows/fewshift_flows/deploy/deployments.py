"""A job's flows as Prefect deployments. Saving one again keeps what someone set in Prefect."""

import asyncio
import logging
import pkgutil
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID
from zoneinfo import ZoneInfo

from fewshift.errors import InputError
from fewshift.formats import DEPLOYMENT_TAG, upgrade
from fewshift.jobs.job import Job, Schedule
from fewshift.jobs.job_file import scoring_input
from fewshift.jobs.workspace import Workspace
from fewshift_flows.parameters import parameters_of

if TYPE_CHECKING:
    from prefect import Flow
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse
    from prefect.deployments.runner import RunnerDeployment

_CATCH_UP_TAG = "catch-up"
_TIMES_SHOWN = 3
RETRAIN, SCORE = "fewshift_flows.retrain:retrain", "fewshift_flows.scoring:score"

_log = logging.getLogger("fewshift")


@dataclass(frozen=True)
class Deployed:
    """A saved deployment. With ``catches_up``, one run starts now for the times that were missed."""

    title: str
    schedule: Schedule
    deployment: "RunnerDeployment"
    paused: bool
    next_times: tuple[datetime, ...]
    catches_up: bool


def schedules_of(job: Job) -> dict[str, Schedule]:
    """Return the schedule of each of the job's flows that has one."""
    both = {RETRAIN: job.schedule, SCORE: job.score and job.score.schedule}
    return {flow: schedule for flow, schedule in both.items() if schedule}


def check_jobs(jobs: list[Job]) -> None:
    """Refuse a job without a schedule, and two jobs of one name."""
    for job in jobs:
        if SCORE in schedules_of(job):
            scoring_input(job)
        if not schedules_of(job):
            raise InputError(
                f"The job {job.name} has no schedule. Add, for example, "
                '`schedule: {cron: "0 2 * * *", timezone: UTC}`.'
            )
    name, count = Counter(job.name for job in jobs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} of these jobs are named {name}. Give each its own name.")


def check_cron(job: Job) -> None:
    """Refuse a cron line that is malformed, never fires, or fires every second."""
    for schedule in schedules_of(job).values():
        if schedule.cron is not None:
            _check_cron(schedule, f"The job {job.name} has the cron {schedule.cron!r}")


def _check_cron(schedule: Schedule, start: str) -> None:
    from prefect._vendor.croniter import CroniterBadDateError

    advice = "Write five fields (minute, hour, day, month, weekday), such as '0 2 * * *'."
    try:
        times = _next_times(schedule, None)
    except CroniterBadDateError:
        raise InputError(f"{start}, which never fires. {advice}") from None
    except ValueError:
        raise InputError(f"{start}. {advice}") from None
    if any(later - earlier == timedelta(seconds=1) for earlier, later in pairwise(times)):
        raise InputError(
            f"{start}, which fires every second: Prefect reads a sixth field, the last, as "
            f"seconds. {advice}"
        )


def save_deployments(
    job: Job, workspace: Workspace, pool: str | None = None, **parameters: Any
) -> list[Deployed]:
    """Deploy the job's scheduled flows, with further ``parameters``, and stop its other one."""
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound

    saved = []
    parameters |= parameters_of(job, workspace)
    with get_client(sync_client=True) as client:
        for path, title in ((RETRAIN, job.name), (SCORE, f"The scoring of {job.name}")):
            flow = pkgutil.resolve_name(path)
            try:
                stored = client.read_deployment_by_name(f"{flow.name}/{job.name}")
            except ObjectNotFound:
                stored = None
            if schedule := schedules_of(job).get(path):
                deployment = _deployment(flow, job.name, schedule, stored, pool, parameters)
                saved.append(_save(client, title, schedule, deployment))
            elif stored and stored.schedules:  # it would go on with the job as it was
                for entry in stored.schedules:
                    client.delete_deployment_schedule(stored.id, entry.id)
                _drop_missed_runs(client, stored.id)
                _log.info("%s has no schedule any more, so it was taken off Prefect's.", title)
    return saved


def _deployment(
    flow: "Flow",
    name: str,
    schedule: Schedule,
    stored: "DeploymentResponse | None",
    pool: str | None,
    parameters: dict[str, Any],
) -> "RunnerDeployment":
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.deployments.runner import RunnerDeployment
    from prefect.schedules import Cron, Interval
    from prefect.types.entrypoint import EntrypointType

    anchor, paused, active = _kept_state(stored)
    interval, zone = timedelta(seconds=schedule.interval or 0), schedule.timezone
    # A queue, and the variables of a job template, belong to one pool.
    same_pool = stored if stored and pool and stored.work_pool_name == pool else None
    return RunnerDeployment.from_flow(
        flow,
        name,
        schedule=Cron(schedule.cron, zone, active=active)
        if schedule.cron
        else Interval(interval, anchor, zone, active=active),
        paused=paused,
        tags=sorted({DEPLOYMENT_TAG, *(stored.tags if stored else ())}),
        parameters=parameters,
        # A run that falls due while another is going is cancelled, so runs never pile up.
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        entrypoint_type=EntrypointType.MODULE_PATH,
        work_pool_name=pool,
        work_queue_name=same_pool.work_queue_name if same_pool else None,
        job_variables=same_pool.job_variables if same_pool else None,
    )


def _save(
    client: "SyncPrefectClient", title: str, schedule: Schedule, deployment: "RunnerDeployment"
) -> Deployed:
    deployment_id = cast(UUID, deployment.apply())
    anchor, paused, active = _kept_state(client.read_deployment(deployment_id))
    runs = active and not paused
    catches_up = _drop_missed_runs(client, deployment_id) and runs
    if catches_up:
        client.create_flow_run_from_deployment(deployment_id, tags=[_CATCH_UP_TAG])
    times = _next_times(schedule, anchor) if runs else ()
    return Deployed(title, schedule, deployment, not runs, times, catches_up)


def _kept_state(stored: "DeploymentResponse | None") -> tuple[datetime, bool, bool]:
    """Return an interval's anchor, whether the deployment is paused, and its schedule active."""
    now = datetime.now(UTC).replace(microsecond=0)
    if stored is None:
        return now, False, True
    anchors = (getattr(entry.schedule, "anchor_date", None) for entry in stored.schedules)
    paused = upgrade("deployment", stored.model_dump(include={"tags", "paused", "work_pool_name"}))[
        "paused"
    ]
    active = not stored.schedules or any(entry.active for entry in stored.schedules)
    return next(filter(None, anchors), now), paused, active


def _drop_missed_runs(client: "SyncPrefectClient", deployment_id: UUID) -> bool:
    """Delete the overdue runs, which carry the job as it was, and return whether there were any."""
    from prefect.client.schemas.filters import FlowRunFilter

    overdue = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment_id]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": datetime.now(UTC)},
            "tags": {"any_": ["auto-scheduled", _CATCH_UP_TAG]},
        }
    )
    missed = False
    while runs := client.read_flow_runs(flow_run_filter=overdue):
        missed = True
        for run in runs:
            client.delete_flow_run(run.id)
    return missed


def _next_times(schedule: Schedule, anchor: datetime | None) -> tuple[datetime, ...]:
    """Compute the coming times, in the job's zone, with the code that Prefect's scheduler runs."""
    from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule

    zone = schedule.timezone
    rule = (
        CronSchedule(cron=schedule.cron, timezone=zone)
        if schedule.cron is not None
        else IntervalSchedule.model_validate(
            {"interval": schedule.interval, "anchor_date": anchor, "timezone": zone}
        )
    )
    times = asyncio.run(rule.get_dates(_TIMES_SHOWN))
    return tuple(time.astimezone(ZoneInfo(zone)) for time in times)
