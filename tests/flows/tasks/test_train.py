import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import yaml

import fewshift

STAGES = ["ingest", "validate", "diagnose", "select features", "rehearse"]
STAGES += ["learn representations", "train classifiers", "blend", "register", "gate"]


def flow_run(run):
    from prefect import get_client

    with get_client(sync_client=True) as client:
        return client.read_flow_run(run.data.tags["prefect.flow_run_id"])


def codes(result, severity):
    return [found["code"] for found in result["findings"] if found["severity"] == severity]


def test_the_story_of_three_versions(three_versions):
    first, second, third = three_versions[1]
    assert [(s["version"], s["champion"], s["outcome"]) for s in (first, second, third)] == [
        (1, 1, "promoted"),
        (2, 1, "held"),
        (3, 3, "promoted"),
    ]
    assert second["rows"] == {"source": 120, "target": 90, "target_labelled": 0}
    assert second["degraded"] and codes(second, "alert")
    assert "degraded" in Path(second["report"]).read_text()
    assert set(second["shift"]["moved"]) == {"a", "b"}
    assert third["evidence"]["rows"] == third["rows"]["target_labelled"] == 90
    assert not third["degraded"]
    assert first["score"]["chance"] == 0.5 < first["metrics"]["roc_auc"]
    assert not third["warnings"]
    assert 1 in {found["version"] for found in second["findings"] if found["severity"] == "alert"}


def test_the_default_plan_is_tracked_in_mlflow_and_prefect(desk, until):
    from prefect import get_client
    from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter

    source = desk.save(desk.table(), "source.csv")
    target = desk.save(desk.table(80, 1, drifted=True).drop(columns="label"), "target.parquet")
    flags = ["--source", source, "--target", target, "--label", "label", "--name", "m"]
    summary = desk.json("train", *flags, "--id", "id", "--seed", 7)
    client = desk.store.client
    run = client.get_run(summary["run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.params["seed"] == "7"
    assert run.data.params["fewshift_version"] == fewshift.__version__
    assert {read.dataset.name for read in run.inputs.dataset_inputs} == {"source", "target"}
    stored = {artifact.path for artifact in client.list_artifacts(summary["run_id"])}
    assert {"model", "validation.json", "feature_ranking.json", "report.html"} <= stored

    children = client.search_runs(
        [run.info.experiment_id], f"tags.mlflow.parentRunId = '{summary['run_id']}'"
    )
    assert len(children) == len(summary["recipes"]) > 3
    assert len({(*sorted(c.data.params), *sorted(c.data.metrics)) for c in children}) == 1
    assert not [recipe for recipe in summary["recipes"] if recipe["problem"]]

    started = flow_run(run)
    assert started.state.is_completed()
    ours = {"any_": [started.id]}
    with get_client(sync_client=True) as prefect:
        artifacts = prefect.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id=ours))
        tasks = lambda: prefect.read_task_runs(flow_run_filter=FlowRunFilter(id=ours))  # noqa: E731
        until(lambda: "summarise" in {task.name for task in tasks()})
        done = {task.name: task for task in sorted(tasks(), key=lambda task: task.start_time)}
    names = list(done)
    for later, earlier in (("blend", "train classifiers"), ("validate", "ingest")):
        assert [arrow.id for arrow in done[later].task_inputs["wait_for"]] == [done[earlier].id]
    assert [name for name in names if name in STAGES] == STAGES
    assert "fit lightgbm, slow-trees, on all rows" in names and "learn iml for iml-kernel" in names
    left = {artifact.key: artifact.data for artifact in artifacts}
    assert summary["run_id"] in left["m-summary"] and summary["run_id"] in left["m-mlflow"]
    assert "kept" in left["m-ranking"]
    pictures = client.list_artifacts(summary["run_id"], "representations")
    assert len(pictures) == sum(artifact.type == "image" for artifact in artifacts) >= 3


def test_force_makes_a_version_of_nothing_new(trained):
    job = trained.root / "job.yaml"
    again = trained.json("train", job)
    assert (again["outcome"], again["version"], again["champion"]) == ("unchanged", 3, 3)
    assert Path(again["report"]).is_file()
    forced = trained.json("train", job, "--force")
    assert forced["version"] == 4
    # The notes name this copy's files, so they first repeat in its second run.
    assert forced["repeated_notes"] == again["notes"] != []


def test_an_outage_reaches_the_summary_the_runs_tags_and_status(trained):
    newest = trained.table(90, seed=2, drifted=True, first_id=2000).drop(columns="label")
    trained.save(newest.assign(a=None), "empty.csv")
    summary = trained.train(source="source.csv", id="id", target="empty.csv")
    told = trained.store.client.get_run(summary["run_id"]).data.tags["outages"].splitlines()
    status = trained.json("status", "m")
    assert told and set(told) <= set(summary["alerts"]) & set(status["alerts"])
    for result in (summary, status):
        assert ("outage_gaps", ["a"]) in [(f["code"], f["columns"]) for f in result["findings"]]


def test_a_violation_fails_both_runs_and_registers_nothing(trained):
    broken = trained.table(40, 5).astype({"a": object})
    broken.loc[7, "a"] = "seven"
    target = trained.save(broken, "broken.csv")
    result = trained.run("train", trained.root / "job.yaml", "--target", target, status=3)
    assert "'a'" in result.stderr and "line 9" in result.stderr and "seven" in result.stderr
    status = trained.json("status", "m")
    assert (status["champion"], len(status["versions"])) == (3, 3)
    assert "run_failed" in codes(status, "alert")
    run = trained.store.client.get_run(status["last_run"]["run_id"])
    assert (run.info.status, run.data.tags["validation"]) == ("FAILED", "failed")
    assert "seven" in run.data.tags["error"]
    assert flow_run(run).state.is_failed()
    assert codes(trained.json("check", "m", target, status=3), "alert")


def test_a_mistake_is_one_message_and_leaves_nothing(desk):
    assert "does not exist" in desk.train(source="nowhere.csv", status=2)["error"]
    assert not list(desk.root.glob("data_contracts/*"))
    assert desk.json("status") == {"models": []}


def test_init_writes_a_job_that_trains_on_a_query_and_logs_its_address_nowhere(desk, monkeypatch):
    source = desk.save(desk.table(), "source.csv")
    flags = ["--source", source, "--label", "label", "--name", "m", "--id", "id", "--metric", "f1"]
    made = desk.json("init", *flags)
    assert made["columns"] == dict.fromkeys("abcde", "number")
    assert "exists already" in desk.json("init", *flags, status=2)["error"]
    job, contract = Path(made["job"]), Path(made["contract"]).read_text()
    keys = yaml.safe_load(job.read_text())
    assert keys["promotion"]["rule"] == "fresh"

    with closing(sqlite3.connect(desk.root.parent / "s3cret.db")) as connection:
        desk.table().to_sql("readings", connection, index=False)
    monkeypatch.setenv("PLANT_DB", f"sqlite:///{desk.root.parent}/s3cret.db")
    query = {"url_env": "PLANT_DB", "query": "SELECT * FROM readings"}
    keys["pool"] = desk.save(desk.table(60, 2).drop(columns="label"), "pool.csv")
    keys["transfer"] = desk.save(desk.table(30, 3).assign(label="other"), "transfer.csv")
    job.write_text(yaml.safe_dump(keys | {"source": query}))
    text = desk.run("train", job, "--recipe", "lightgbm").stdout
    assert "Version 1 is the new champion" in text and "F1" in text
    assert Path(made["contract"]).read_text() == contract
    run = desk.store.client.get_run(desk.json("status", "m")["last_run"]["run_id"])
    assert {"pool.digest", "transfer.digest"} <= set(run.data.tags)
    assert not [p for p in desk.root.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def test_suggested_rows_come_back_as_evidence_without_an_id(desk):
    target = desk.table(150, 1, drifted=True).drop(columns="id")
    desk.save(desk.table().drop(columns="id"), "source.csv")
    file, out = desk.save(target.drop(columns="label"), "target.csv"), desk.root / "labels.csv"
    desk.train(source="source.csv")
    assert desk.json("suggest", "m", file, "--count", 40, "--out", out)["rows"] == 40
    picked = pd.read_csv(out)
    assert picked["label"].isna().all() and picked["selection_weight"].mean() == pytest.approx(1)
    desk.save(picked.drop(columns="label").merge(target), "labels.csv")
    assert "may hold labels" in desk.json("suggest", "m", file, "--out", out, status=2)["error"]
    summary = desk.train(source="source.csv", target="target.csv", labels="labels.csv")
    assert summary["rows"]["target_labelled"] == summary["evidence"]["rows"] == 40
    desk.run("suggest", "m", file, "--count", 40, "--out", desk.root / "more.csv")
    assert pd.read_csv(desk.root / "more.csv").merge(picked, on=list("abcde")).empty


def test_shift_reports_without_a_workspace(bare_desk):
    source = bare_desk.save(bare_desk.table(200), "source.csv")
    target = bare_desk.save(bare_desk.table(200, 1, drifted=True).assign(e=0.0), "target.csv")
    flags = ["--source", source, "--target", target, "--label", "label", "--id", "id"]
    found = bare_desk.json("shift", *flags, "--out", bare_desk.root / "shift.html")
    states = {feature["name"]: feature["state"] for feature in found["features"]}
    assert states == {"a": "moved", "b": "moved", "c": "stable", "d": "stable", "e": "broken"}
    assert "broken" in bare_desk.run("shift", *flags, "--out", found["report"]).stdout
    assert not (bare_desk.root / "mlruns").exists()
