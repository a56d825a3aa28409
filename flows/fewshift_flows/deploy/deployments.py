"""A job as a Prefect deployment. Saving it again keeps its rhythm, and a pause that someone set."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID
from zoneinfo import ZoneInfo

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.sections import Schedule
from fewshift.jobs.workspace import Workspace

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse
    from prefect.deployments.runner import RunnerDeployment

# fewshift 0.1.0 left no such tag, and paused its deployments whenever `schedule` stopped.
_FORMAT_TAG = "fewshift-format-2"
_CATCH_UP_TAG = "catch-up"
_TIMES_SHOWN = 3


@dataclass(frozen=True)
class Deployed:
    """A saved deployment. With ``catches_up``, one run starts now for the times that were missed."""

    job: Job
    deployment: "RunnerDeployment"
    paused: bool
    next_times: tuple[datetime, ...]
    catches_up: bool


def check_jobs(jobs: list[Job]) -> None:
    """Refuse a job without a schedule, and two jobs of one name."""
    for job in jobs:
        if job.schedule is None:
            raise InputError(
                f"The job {job.name} has no schedule. Add, for example, "
                '`schedule: {cron: "0 2 * * *", timezone: UTC}`.'
            )
    name, count = Counter(job.name for job in jobs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} of these jobs are named {name}. Give each its own name.")


def check_cron(job: Job) -> None:
    """Refuse a cron line that is malformed, never fires, or fires every second."""
    from prefect._vendor.croniter import CroniterBadDateError

    assert job.schedule is not None
    if job.schedule.cron is None:
        return
    start = f"The job {job.name} has the cron {job.schedule.cron!r}"
    advice = "Write five fields (minute, hour, day, month, weekday), such as '0 2 * * *'."
    try:
        times = _next_times(job.schedule, None)
    except CroniterBadDateError:
        raise InputError(f"{start}, which never fires. {advice}") from None
    except ValueError:
        raise InputError(f"{start}. {advice}") from None
    if any(later - earlier == timedelta(seconds=1) for earlier, later in pairwise(times)):
        raise InputError(
            f"{start}, which fires every second: Prefect reads a sixth field, the last, as "
            f"seconds. {advice}"
        )


def save_deployment(
    job: Job, workspace: Workspace, pool: str | None = None, **parameters: Any
) -> Deployed:
    """Create or update the job's deployment. ``parameters`` are further arguments of the flow."""
    from prefect import get_client
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.deployments.runner import RunnerDeployment
    from prefect.exceptions import ObjectNotFound
    from prefect.schedules import Cron, Interval
    from prefect.types.entrypoint import EntrypointType

    from fewshift_flows.retrain import retrain

    assert job.schedule is not None
    cron, seconds, zone = job.schedule.cron, job.schedule.interval, job.schedule.timezone
    with get_client(sync_client=True) as client:
        try:
            stored = client.read_deployment_by_name(f"{retrain.name}/{job.name}")
        except ObjectNotFound:
            stored = None
        anchor, paused, active = _kept_state(stored)
        deployment = RunnerDeployment.from_flow(
            retrain,
            job.name,
            schedule=Cron(cron, zone, active=active)
            if cron
            else Interval(timedelta(seconds=seconds or 0), anchor, zone, active=active),
            paused=paused,
            tags=sorted({_FORMAT_TAG, *(stored.tags if stored else ())}),
            parameters={
                "job": job.model_dump(mode="json"),
                "workspace": str(workspace.root),
                **parameters,
            },
            # A run that falls due while another is going is cancelled, so runs never pile up.
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
            work_pool_name=pool,
        )
        deployment_id = cast(UUID, deployment.apply())
        runs = active and not paused
        catches_up = _drop_missed_runs(client, deployment_id) and runs
        if catches_up:
            client.create_flow_run_from_deployment(deployment_id, tags=[_CATCH_UP_TAG])
    times = _next_times(job.schedule, anchor) if runs else ()
    return Deployed(job, deployment, not runs, times, catches_up)


def _kept_state(stored: "DeploymentResponse | None") -> tuple[datetime, bool, bool]:
    """Return an interval's anchor, whether the deployment is paused, and its schedule active."""
    now = datetime.now(UTC).replace(microsecond=0)
    if stored is None:
        return now, False, True
    anchors = (getattr(entry.schedule, "anchor_date", None) for entry in stored.schedules)
    paused_by_stopping = _FORMAT_TAG not in stored.tags and stored.work_pool_name is None
    active = not stored.schedules or any(entry.active for entry in stored.schedules)
    return next(filter(None, anchors), now), stored.paused and not paused_by_stopping, active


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
