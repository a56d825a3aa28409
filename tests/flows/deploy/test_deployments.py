"""Saving a job's deployment again and again, on the tests' Prefect server."""

import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.workspace import Workspace
from fewshift_flows.deploy.deployments import check_cron, save_deployments
from fewshift_flows.deploy.schedules import deploy
from fewshift_flows.parameters import job_from

WEEKLY = {"interval": "7d", "timezone": "Europe/Paris"}
LONG_AGO = datetime(2020, 1, 6, 12, tzinfo=UTC)


def job(name="m", **schedule):
    return Job(name=name, label="label", source="rows.csv", schedule=schedule)


class Deployment:
    """One job's deployment, as fewshift saves it and as people change it in Prefect."""

    def __init__(self, api, workspace):
        self.api, self.workspace, self.name = api, workspace, uuid.uuid4().hex

    def save(self, pool=None, **schedule):
        (saved,) = save_deployments(job(self.name, **schedule), self.workspace, pool)
        return saved

    @property
    def stored(self):
        return self.api.get(f"deployments/name/fewshift/{self.name}").raise_for_status().json()

    def call(self, method, path="", **body):
        address = f"deployments/{self.stored['id']}{path}"
        return self.api.request(method, address, json=body).raise_for_status()

    def change_schedule(self, **body):
        self.call("PATCH", f"/schedules/{self.stored['schedules'][0]['id']}", **body)

    def fall_due(self, hours_ago, tags):
        due = (datetime.now(UTC) - timedelta(hours=hours_ago)).isoformat()
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": due}}
        self.call("POST", "/create_flow_run", state=state, tags=tags)

    @property
    def runs(self):
        ours = {"deployments": {"name": {"any_": [self.name]}}}
        return self.api.post("flow_runs/filter", json=ours).json()


@pytest.fixture
def deployment(prefect, tmp_path):
    from prefect.client.base import PrefectHttpxSyncClient

    # Prefect's own client asks again when the server's SQLite is busy.
    with PrefectHttpxSyncClient(base_url=f"{prefect.url}/api/", timeout=60) as api:
        yield Deployment(api, Workspace(tmp_path))


def test_an_interval_keeps_its_anchor(deployment):
    first = deployment.save(**WEEKLY).next_times
    assert abs(first[0] - datetime.now(UTC) - timedelta(days=7)) < timedelta(hours=2)
    assert deployment.save(**WEEKLY).next_times == first

    anchored = {"interval": 7 * 86400, "anchor_date": LONG_AGO.isoformat()}
    deployment.change_schedule(schedule=anchored)
    times = deployment.save(**WEEKLY).next_times
    assert [f"{time:%a %H:%M}" for time in times] == ["Mon 13:00"] * 3
    stored = deployment.stored["schedules"][0]["schedule"]
    assert datetime.fromisoformat(stored["anchor_date"]) == LONG_AGO


def test_a_pause_survives_saving_until_someone_resumes(deployment):
    deployment.save(**WEEKLY)
    deployment.call("POST", "/pause_deployment")
    saved = deployment.save(**WEEKLY)
    assert saved.paused and saved.next_times == () and deployment.stored["paused"]
    deployment.call("POST", "/resume_deployment")
    assert not deployment.save(**WEEKLY).paused


def test_a_schedule_that_was_switched_off_stays_off_when_it_is_edited(deployment):
    deployment.save(**WEEKLY)
    deployment.change_schedule(active=False)
    assert deployment.save(cron="0 2 * * *").paused
    assert [entry["active"] for entry in deployment.stored["schedules"]] == [False]


@pytest.mark.parametrize("pool", [None, "pool"])
def test_only_the_pause_that_the_first_release_set_on_stopping_is_lifted(deployment, pool):
    if pool:
        deployment.api.post("work_pools/", json={"name": pool, "type": "process"})
    deployment.save(pool, **WEEKLY)
    deployment.call("PATCH", tags=["theirs"], paused=True)
    deployment.save(pool, **WEEKLY)
    assert deployment.stored["paused"] is (pool is not None)
    assert "theirs" in deployment.stored["tags"]


def test_job_variables_and_the_work_queue_survive_saving(deployment):
    pool, other = uuid.uuid4().hex, uuid.uuid4().hex
    for name in (pool, other):
        deployment.api.post("work_pools/", json={"name": name, "type": "process"})
    deployment.api.post(f"work_pools/{pool}/queues", json={"name": "urgent"})
    deployment.save(pool, **WEEKLY)
    theirs = {"work_queue_name": "urgent", "job_variables": {"env": {"REGION": "north"}}}
    deployment.call("PATCH", work_pool_name=pool, **theirs)
    deployment.save(pool, cron="0 2 * * *")
    assert theirs.items() <= deployment.stored.items()
    deployment.save(other, **WEEKLY)
    assert deployment.stored["work_pool_name"] == other
    assert deployment.stored["work_queue_name"] == "default"


def test_each_flow_is_deployed_while_it_has_a_schedule(deployment):
    def save(**keys):
        scoring = Job(name=deployment.name, label="label", watch="rows.csv", **keys)
        saved = save_deployments(scoring, deployment.workspace)
        return [entry.deployment.entrypoint for entry in saved]

    score = {"output": "answers", "schedule": {"interval": "5m"}}
    flows = ["fewshift_flows.retrain.retrain", "fewshift_flows.scoring.score"]
    assert save(schedule=WEEKLY, score=score) == flows
    assert save(score=score) == flows[1:]
    assert deployment.stored["schedules"] == []
    stored = deployment.api.get(f"deployments/name/fewshift-score/{deployment.name}").json()
    assert stored["schedules"][0]["schedule"]["interval"] == 300


def test_a_webhooks_address_reaches_the_run_but_not_prefect(deployment, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    secret = job(deployment.name, **WEEKLY).model_copy(
        update={"webhook": "http://127.0.0.1:9/hush"}
    )
    save_deployments(secret, deployment.workspace)
    assert "hush" not in str(deployment.stored)
    assert job_from(**deployment.stored["parameters"], deployed=None)[0] == secret
    # As earlier releases stored it.
    assert job_from(secret.model_dump(mode="json"), ".", None)[0] == secret
    with pytest.raises(InputError, match="set that variable on the workers"):
        deploy([secret], deployment.workspace, "pool")


def test_missed_times_become_one_run_of_the_job_as_it_is_now(deployment):
    assert not deployment.save(**WEEKLY).catches_up
    for hours in (1, 2, 3):
        deployment.fall_due(hours, ["auto-scheduled"])
    deployment.fall_due(1, ["by-hand"])
    for _ in range(2):
        assert deployment.save(cron="0 2 * * *").catches_up
    (run,) = [run for run in deployment.runs if "by-hand" not in run["tags"]]
    assert run["parameters"]["job"]["schedule"]["cron"] == "0 2 * * *"
    assert len(deployment.runs) == 2


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("0 0 2 * * *", "every second"),
        ("* * * * * *", "every second"),
        ("0 0 2 * * 1-5", "every second"),
        ("61 * * * *", "five fields"),
        ("nightly", "five fields"),
    ],
)
def test_a_cron_line_that_cannot_be_meant_is_refused(cron, message):
    with pytest.raises(InputError, match=message):
        check_cron(job(cron=cron))


@pytest.mark.parametrize("cron", ["0 0 29 2 *", "@daily", "* * * * *", "0 2 * * * 30"])
def test_rare_and_frequent_cron_lines_give_their_next_times(deployment, cron):
    check_cron(job(cron=cron))
    first, second, third = deployment.save(cron=cron).next_times
    assert datetime.now(UTC) - timedelta(minutes=1) < first < second < third
