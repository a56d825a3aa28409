"""Commands as processes, with nothing configured: fewshift starts and stops its own servers."""

import json
import signal

import httpx
import psutil

from fewshift.registry.runs import last_run

from ..processes import LIMIT, ending


def hear_ctrl_c():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def processes_in(folder):
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cwd", "cmdline"])
        if (process.info["cwd"] or "").startswith(str(folder))
    ]


def test_the_demo_tells_the_whole_story_and_the_uis_show_it(bare_desk, until):
    demo = bare_desk.start("demo", "--json", embedded=True)
    with ending(demo):
        out, progress = demo.communicate(timeout=LIMIT)
    assert demo.returncode == 0, progress
    story = json.loads(out)
    first, adapted, misjoined = story["runs"]
    assert [run["outcome"] for run in story["runs"]] == ["promoted", "promoted", "held"]
    assert first["history"]["low"] > 0 and first["score"]["chance"] < 0.05
    in_cents, adapted_to_them = ([f["code"] for f in s["findings"]] for s in story["scorings"])
    assert in_cents[0] == "outage_units" and "outage_units" not in adapted_to_them
    assert [change["columns"] for change in adapted["undone"]] == [["amount"]]
    # One fault is one alert, and the champion is not blamed for it.
    assert [len(run["alerts"]) for run in story["runs"]] == [0, 0, 1]
    assert misjoined["health"]["score"]["low"] > 0.25 and not misjoined["degraded"]
    assert bare_desk.json("status", "demo")["alerts"] == misjoined["alerts"]
    own, cron_job = (story["scores"][k] for k in ("fewshift's champion", "the same, with history"))
    assert min(own) > own[0] - 0.05 and min(own) > min(cron_job)
    screens = sum(len(line) // 100 + 1 for line in progress.splitlines()) / 24
    assert "simulated" in progress and screens < 2
    assert not [line for line in progress.splitlines() if "INFO" in line or "Traceback" in line]
    assert not processes_in(bare_desk.root)

    ui = bare_desk.start("ui", "--mlflow-port", 0, "--prefect-port", 0, embedded=True)
    with ending(ui):
        mlflow, prefect = (ui.stdout.readline().split()[1] for _ in range(2))
        assert mlflow.startswith("http://127.0.0.1:") and prefect.startswith("http://127.0.0.1:")
        assert ui.stdout.readline().startswith(f"Runs: {mlflow}/#/experiments/1/runs")
        model = httpx.get(f"{mlflow}/api/2.0/mlflow/registered-models/get?name=demo").json()
        assert {"alias": "champion", "version": "2"} in model["registered_model"]["aliases"]
        report = f"{mlflow}/get-artifact?path=report.html&run_uuid={adapted['run_id']}"
        assert "new champion" in httpx.get(report).text
        runs = httpx.post(f"{prefect}/api/flow_runs/filter", json={"sort": "START_TIME_ASC"}).json()
        assert [run["state_type"] for run in runs] == ["COMPLETED"] * 5
        tasks = httpx.post(f"{prefect}/api/task_runs/filter").json()
        ends = [(task["name"], task["state_type"]) for task in tasks]
        assert ends.count(("summarise", "COMPLETED")) == 5
    until(lambda: not processes_in(bare_desk.root))


def test_a_schedule_fires_and_stops_cleanly(bare_desk, until):
    bare_desk.save(bare_desk.table(), "in/1.csv")
    job = bare_desk.job(watch="in", id="id", schedule={"interval": "20s", "timezone": "Asia/Tokyo"})
    with (bare_desk.root / "log").open("w") as log:
        scheduler = bare_desk.start(
            "schedule", job, embedded=True, stderr=log, preexec_fn=hear_ctrl_c
        )
    with ending(scheduler):
        url = scheduler.stdout.readline().split()[1]
        assert "every 20 seconds" in scheduler.stdout.readline()
        assert scheduler.stdout.readline().count("JST") == 3
        assert "already being scheduled" in bare_desk.run("schedule", job, status=2).stderr
        until(lambda: "Writing the report" in (bare_desk.root / "log").read_text())
        done = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
        runs = until(lambda: httpx.post(f"{url}/api/flow_runs/filter", json=done).json())
        (deployment,) = httpx.post(f"{url}/api/deployments/filter").json()
        scheduler.send_signal(signal.SIGINT)
        scheduler.communicate(timeout=LIMIT)
    assert scheduler.returncode == 0
    assert runs[0]["auto_scheduled"] and runs[0]["deployment_id"] == deployment["id"]
    assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    assert deployment["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
    assert last_run(bare_desk.store, "m", having="outcome") is not None
    assert bare_desk.json("status", "m")["champion"] == 1
    until(lambda: not processes_in(bare_desk.root))
