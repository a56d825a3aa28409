"""What a run leaves in MLflow: its logged model, and enough to build its version again."""

import json
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations

from fewshift.evaluation.metrics import SCORES
from fewshift.jobs.job_file import origin_of
from fewshift.jobs.workspace import Workspace
from fewshift.registry.versions import load_version
from fewshift.registry.view import runs_link

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def third(trained):
    client = trained.store.client
    registered = client.get_model_version("m", "3")
    run = client.get_run(registered.run_id)
    return registered, run, client.get_logged_model(run.outputs.model_outputs[0].model_id)


def test_a_version_is_a_logged_model_with_its_metrics_and_datasets(trained, third):
    registered, run, logged = third
    assert (logged.status, logged.model_id) == ("READY", registered.tags["model_id"])
    assert json.loads(logged.tags["mlflow.modelVersions"]) == [{"name": "m", "version": 3}]
    documented = {"metric", "score", "score_by_chance", "scored_on", "input_columns", "model_id"}
    assert set(registered.tags) - documented == {
        "Outcome",
        "fewshift.record",
        "fewshift.decision.00003",
    }
    assert (registered.tags["Outcome"], registered.description) == (
        "promoted",
        run.data.tags["reason"],
    )
    digests = {used.dataset.name: used.dataset.digest for used in run.inputs.dataset_inputs}
    linked = {m.key: (m.dataset_name, m.dataset_digest) for m in logged.metrics}
    assert linked == {
        **dict.fromkeys((*SCORES, "score"), ("target", digests["target"])),
        "source_score": ("source", digests["source"]),
    }
    assert len(trained.store.client.get_metric_history(run.info.run_id, "score")) == 1
    assert logged.params["input_columns"] == ", ".join(f"{name} (number)" for name in "abcde")
    link = runs_link(trained.store, Workspace(trained.root), "http://127.0.0.1:5000")
    assert f"/{run.info.experiment_id}/runs?workflowType=machine_learning&" in link
    tags = trained.store.client.get_experiment(run.info.experiment_id).tags
    view = json.loads(tags[f"mlflow.sharedViewState.{link.partition('viewStateShareKey=')[2]}"])
    shown = [
        column.replace("`", "").split(".")
        for column in json.loads(view["state"])["selectedColumns"]
    ]
    assert ["tags", "outcome"] in shown and ["metrics", "score"] in shown
    assert all(key in getattr(run.data, kind) for kind, key in shown)


def test_every_address_of_a_moved_version_answers_its_made_up_example(trained, third, monkeypatch):
    _, run, logged = third
    monkeypatch.setenv("MLFLOW_TRACKING_URI", trained.store.uri)
    assert logged.artifact_location.startswith(trained.root.as_uri())
    addresses = ["models:/m@champion", "models:/m/3", f"runs:/{run.info.run_id}/model"]
    models = [mlflow.pyfunc.load_model(uri) for uri in (*addresses, logged.model_uri)]
    example = models[0].input_example
    assert list(example) == list("abcde")
    rows = pd.concat([pd.read_csv(trained.root / f"{table}.csv") for table in ("source", "target")])
    assert not np.isin(example, rows[list("abcde")]).any()
    for model in models:
        assert model.model_id == logged.model_id
        pd.testing.assert_frame_equal(model.predict(example), models[0].predict(example))


def test_mlflows_own_checks_refuse_nothing_that_the_model_reads(trained, third):
    model = mlflow.pyfunc.load_model(third[0].source)
    rows = trained.table(4, 9, drifted=True)[list("abcde")].round().assign(e=np.nan)
    expected = model.predict(rows)["probability_ill"].tolist()
    for given in (
        rows.to_numpy(),
        rows.rename(columns=str.upper).assign(extra="x"),
        rows.astype("Int64"),
        rows.astype("str"),
        rows.to_dict("list"),
        rows.to_dict("records"),
    ):
        assert model.predict(given)["probability_ill"].tolist() == expected
    bodies = [
        {"dataframe_split": json.loads(rows.to_json(orient="split"))},
        {"dataframe_records": json.loads(rows.to_json(orient="records")), "params": {"other": 1}},
        {"inputs": rows.to_numpy().tolist()},
        {"instances": rows.to_dict("records")},
    ]
    requests = [(json.dumps(body), "application/json") for body in bodies]
    for body, kind in (*requests, (rows.to_csv(index=False), "text/csv")):
        answer = invocations(body, kind, model, model.metadata.get_input_schema()).response
        served = [row["probability_ill"] for row in json.loads(answer)["predictions"]]
        assert served == pytest.approx(expected)
    assert "reason_1" in model.predict(rows, params={"reasons": 1})


def test_the_record_of_a_run_rebuilds_its_version(trained, desk):
    """The version is fitted with the knowledge, from the one before, that 90 source rows are new."""
    trained.save(pd.concat([trained.table(), trained.table(90, 5, first_id=2000)]), "source.csv")
    job = {"source": "source.csv", "id": "id", "recipes": ["lightgbm", "logistic"]}
    run_id = trained.train("--seed", 3, **job)["run_id"]
    for name in ("job.yaml", "contract.json", "requirements.txt"):
        trained.store.client.download_artifacts(run_id, name, str(desk.root))
    assert f"lightgbm=={version('lightgbm')}\n" in (desk.root / "requirements.txt").read_text()
    assert "recent_rows: 121-210" in (desk.root / "job.yaml").read_text()
    settings = (mlflow.get_tracking_uri(), mlflow.get_registry_uri(), mlflow.active_run())

    summary = desk.json("train", desk.root / "job.yaml")

    assert (mlflow.get_tracking_uri(), mlflow.get_registry_uri(), mlflow.active_run()) == settings
    tags = desk.store.client.get_run(summary["run_id"]).data.tags
    assert tags["source.digest"] == trained.store.client.get_run(run_id).data.tags["source.digest"]
    rows = desk.table(200, 9, drifted=True)
    (first, _), (again, _) = (
        load_version(store, "m", number).model.predict(rows)
        for store, number in ((trained.store, 4), (desk.store, 1))
    )
    np.testing.assert_array_equal(again.probabilities, first.probabilities)
    np.testing.assert_array_equal(again.codes, first.codes)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_run_records_the_commit_of_its_job_and_no_secret(desk):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=desk.root, text=True, timeout=60).strip()

    job = Path(desk.job(source="absent.csv"))
    git("init", "-q")
    assert origin_of(job).commit is None
    git("add", job.name)
    git("commit", "-qm", "Add the job")
    assert not origin_of(job).modified

    desk.train("--seed", 5, source="absent.csv", webhook="$SECRET_HOOK", status=2)

    client = desk.store.client
    (run,) = client.search_runs([desk.store.experiment_id("m")])
    assert run.data.tags["mlflow.source.git.commit"] == git("rev-parse", "HEAD")
    assert (run.data.tags["job.file"], run.data.tags["job.modified"]) == (str(job), "true")
    text = Path(client.download_artifacts(run.info.run_id, "job.yaml")).read_text()
    assert "seed: 5\n" in text and "SECRET" not in text


def test_prune_says_what_it_keeps_and_the_job_goes_on(trained):
    plan = trained.run("prune", "m", "--keep", 1, "--dry-run").stdout
    assert "a rollback would restore it" in plan and "removes 1 version (2), 1 run" in plan
    assert trained.json("prune", "m", "--keep", 1)["removed"] == [2]
    assert trained.json("train", trained.root / "job.yaml")["outcome"] == "unchanged"
    assert "by chance" in trained.run("status", "m").stdout
    assert "No model is named" in trained.run("prune", "n", "--keep", 1, status=2).stderr
