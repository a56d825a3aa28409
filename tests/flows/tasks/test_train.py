import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fewshift
from fewshift.registry import load_version

STAGES = ["ingest", "validate", "diagnose", "rehearse", "select features"]
STAGES += ["learn representations", "train classifiers", "blend", "register", "gate"]


def flow_run(run):
    from prefect import get_client

    with get_client(sync_client=True) as client:
        return client.read_flow_run(run.data.tags["prefect.flow_run_id"])


def test_the_story_of_three_versions(three_versions):
    first, second, third = three_versions[1]
    assert [(s["version"], s["champion"], s["outcome"]) for s in (first, second, third)] == [
        (1, 1, "promoted"),
        (2, 1, "held"),
        (3, 3, "promoted"),
    ]
    assert second["rows"] == {"source": 120, "target": 90, "target_labelled": 0}
    assert second["degraded"] and "degraded" in second["alerts"][0]
    assert "degraded" in Path(second["report"]).read_text()
    assert set(second["shift"]["moved"]) == {"a", "b"}
    assert third["evidence"]["rows"] == third["rows"]["target_labelled"] == 90
    assert not third["degraded"]
    assert first["score"]["chance"] == 0.5 < first["metrics"]["roc_auc"]
    assert second["warnings"][0].startswith("Version 1: ") and not third["warnings"]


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
    assert "fit lightgbm, on all rows" in names and "learn iml for iml-kernel" in names
    left = {artifact.key: artifact.data for artifact in artifacts}
    assert summary["run_id"] in left["m-summary"] and summary["run_id"] in left["m-mlflow"]
    assert "kept" in left["m-ranking"]
    pictures = client.list_artifacts(summary["run_id"], "representations")
    assert len(pictures) == sum(artifact.type == "image" for artifact in artifacts) >= 3


def test_nothing_new_makes_no_version_unless_forced_or_the_contract_changes(trained):
    job = trained.root / "job.yaml"
    again = trained.json("train", job)
    assert (again["outcome"], again["version"], again["champion"]) == ("unchanged", 3, 3)
    assert Path(again["report"]).is_file()
    forced = trained.json("train", job, "--force")
    assert forced["version"] == 4
    # The notes name this copy's files, so they first repeat in its second run.
    assert forced["repeated_notes"] == again["notes"] != []
    contract = trained.root / "data_contracts" / "m.json"
    contract.write_text(contract.read_text().replace('"ill"', '"ill", "unsure"'))
    text = trained.run("train", job).stdout
    assert "Version 5 is held" in text and "lightgbm" in text and "fewshift suggest m" in text


def test_a_job_can_retrain_only_on_shift_or_new_labels(desk):
    desk.save(desk.table(), "source.csv")

    def outcome(target):
        desk.save(target, "target.csv")
        keys = {"source": "source.csv", "target": "target.csv", "retrain_on": ["shift", "labels"]}
        return desk.train(**keys, ignore="id")["outcome"]

    assert outcome(desk.table(90, 1).drop(columns="label")) == "promoted"
    assert outcome(desk.table(90, 2).drop(columns="label")) == "unchanged"
    assert outcome(desk.table(90, 3, drifted=True).drop(columns="label")) == "held"
    assert outcome(desk.table(90, 4, drifted=True).drop(columns="label")) == "unchanged"
    # That last target made no version, yet its rows are evidence once they have labels.
    desk.save(pd.concat([desk.table(), desk.table(90, 4, drifted=True)]), "source.csv")
    assert outcome(desk.table(90, 5, drifted=True).drop(columns="label")) == "promoted"


def test_the_same_labels_spend_one_look_and_the_positive_class_stays(desk):
    labelled = desk.table(90, 1, first_id=500)
    labelled = labelled[labelled["label"] == "ill"]

    def retrain(*unlabelled):
        desk.save(pd.concat([labelled, *unlabelled]), "target.csv")
        return desk.train(**keys, target="target.csv")

    desk.save(desk.table(60), "source.csv")
    keys = {"source": "source.csv", "id": "id", "metric": "f1", "promotion": {"min_gain": 0.9}}
    desk.train(**keys)
    labelled = pd.concat([labelled, desk.table(12, 2, first_id=700)])
    assert retrain()["evidence"]["look"] == 1
    again = retrain(desk.table(20, 3, first_id=900).drop(columns="label"))
    assert "look" not in again["evidence"] and "No label is new" in again["reason"]
    assert load_version(desk.store, "m", 3).contender.claims.positive == "ill"


def test_a_violation_fails_both_runs_and_registers_nothing(trained):
    broken = trained.table(40, 5).astype({"a": object})
    broken.loc[7, "a"] = "seven"
    target = trained.save(broken, "broken.csv")
    result = trained.run("train", trained.root / "job.yaml", "--target", target, status=3)
    assert "'a'" in result.stderr and "line 9" in result.stderr and "seven" in result.stderr
    status = trained.json("status", "m")
    assert (status["champion"], len(status["versions"])) == (3, 3)
    assert "The last run failed" in status["alerts"][0]
    run = trained.store.client.get_run(status["last_run"]["run_id"])
    assert (run.info.status, run.data.tags["validation"]) == ("FAILED", "failed")
    assert "seven" in run.data.tags["error"]
    assert flow_run(run).state.is_failed()
    assert not trained.json("check", "m", target, status=3)["passed"]
    trained.run("check", "m", trained.root / "target.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", "nowhere.csv"], "does not exist"),
        (["--label", "lable"], "Did you mean 'label'?"),
        (["--label", "site"], "one class only"),
        (["--id", "patient"], "no column 'patient'"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_contract(desk, flags, message):
    desk.save(desk.table().assign(site="here"), "source.csv")
    failure = desk.train(*flags, source="source.csv", status=2)
    assert message in failure["error"]
    assert not list(desk.root.glob("data_contracts/*"))
    assert desk.json("status") == {"models": []}


def test_a_first_version_on_shuffled_labels_is_held(desk):
    frame = desk.table(200)
    desk.save(frame.assign(label=np.random.default_rng(1).permutation(frame["label"])), "s.csv")
    summary = desk.train(source="s.csv", id="id")
    assert (summary["outcome"], summary["champion"]) == ("held", None)
    refusal = desk.json("predict", "m", desk.root / "s.csv", "--out", desk.root / "p.csv", status=2)
    assert "m has no champion" in refusal["error"]


def test_init_writes_a_job_that_trains_and_overwrites_nothing(desk):
    source = desk.save(desk.table(), "source.csv")
    flags = ["--source", source, "--label", "label", "--name", "m", "--id", "id", "--metric", "f1"]
    made = desk.json("init", *flags)
    assert made["columns"] == dict.fromkeys("abcde", "number")
    assert "rule: fresh" in Path(made["job"]).read_text()
    contract = Path(made["contract"]).read_text()
    summary = desk.json("train", made["job"], "--recipe", "lightgbm")
    assert (summary["outcome"], summary["score"]["metric"]) == ("promoted", "f1")
    assert Path(made["contract"]).read_text() == contract
    assert "exists already" in desk.json("init", *flags, status=2)["error"]


def test_a_retired_column_holds_the_challenger_and_gives_the_promote_command(trained):
    contract = trained.root / "data_contracts" / "m.json"
    for name in ("source.csv", "target.csv"):
        trained.save(pd.read_csv(trained.root / name, dtype={"id": str}).drop(columns="a"), name)
    assert "column_set" in trained.json("train", trained.root / "job.yaml", status=3)["error"]
    suite = json.loads(contract.read_text())
    for rule in suite["expectations"]:
        if "a" in rule["kwargs"].get("column_set", ()):
            rule["kwargs"]["column_set"].remove("a")
    contract.write_text(json.dumps(suite))
    summary = trained.json("train", trained.root / "job.yaml")
    assert (summary["outcome"], summary["champion"], summary["degraded"]) == ("held", 3, True)
    assert "fewshift promote m 4" in summary["reason"]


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


def test_a_query_trains_and_its_address_is_logged_nowhere(desk, monkeypatch):
    with closing(sqlite3.connect(desk.root.parent / "s3cret.db")) as connection:
        desk.table().to_sql("readings", connection, index=False)
    monkeypatch.setenv("PLANT_DB", f"sqlite:///{desk.root.parent}/s3cret.db")
    query = {"url_env": "PLANT_DB", "query": "SELECT * FROM readings"}
    assert desk.train(source=query, id="id")["outcome"] == "promoted"
    assert not [p for p in desk.root.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def test_shift_reports_without_a_workspace(bare_desk):
    source = bare_desk.save(bare_desk.table(200), "source.csv")
    target = bare_desk.save(bare_desk.table(200, 1, drifted=True).assign(e=0.0), "target.csv")
    flags = ["--source", source, "--target", target, "--label", "label", "--id", "id"]
    found = bare_desk.json("shift", *flags, "--out", bare_desk.root / "shift.html")
    states = {feature["name"]: feature["state"] for feature in found["features"]}
    assert states == {"a": "moved", "b": "moved", "c": "stable", "d": "stable", "e": "broken"}
    assert "broken" in bare_desk.run("shift", *flags, "--out", found["report"]).stdout
    assert not (bare_desk.root / "mlruns").exists()


def test_the_published_methods_and_an_own_estimator_run_as_recipes(desk):
    desk.save(desk.table(), "source.csv")
    target = desk.save(desk.table(60, 1, drifted=True).drop(columns="label"), "target.csv")
    desk.save(desk.table(200, 2).drop(columns="label"), "pool.csv")
    other = desk.table(60, 3).assign(label="other", e=9.0)
    desk.save(other, "transfer.csv")
    recipes = ["map", "iml", "fourier-boost", "landmark-boost", "landmark-features"]
    recipes += ["transport-selection", "coral", "sa", "tca", "ot3"]
    recipes += ["sklearn.naive_bayes:GaussianNB"]
    keys = {"source": "source.csv", "target": "target.csv", "id": "id", "recipes": recipes}
    summary = desk.train(**keys, pool="pool.csv", transfer="transfer.csv")
    scores = {recipe["name"]: recipe["score"] for recipe in summary["recipes"]}
    assert len(scores) == len(recipes) + 1
    # The published selection drops the features that moved, and here they are the telling ones.
    assert scores.pop("transport-selection") < 0.7 < min(scores.values())
    assert "transfer.digest" in desk.store.client.get_run(summary["run_id"]).data.tags
    assert desk.json("predict", "m", target, "--out", desk.root / "out.csv")["rows"] == 60
    assert "No recipe is called" in desk.train("--recipe", "imll", **keys, status=2)["error"]
