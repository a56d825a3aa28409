"""A whole workspace of a release opens and goes on, and the paths that stored things name exist."""

import inspect
import json
import subprocess
import sys
import tarfile
from importlib import import_module
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from fewshift.registry.runs import read_json

WORKSPACES = sorted((Path(__file__).parents[1] / "released").glob("*/workspace.tar.xz"))
DEPLOYED = [path.parent for path in WORKSPACES if path.with_name("deployment.json").exists()]


def unpack(path, desk):
    with tarfile.open(path) as archive:
        archive.extractall(desk.root, filter="data")
    return desk


@pytest.fixture(params=WORKSPACES, ids=lambda path: path.parent.name)
def released(request, bare_desk):
    return unpack(request.param, bare_desk)


def test_its_versions_answer_as_they_did(released):
    rows, out = released.root / "rows.csv", released.root / "out.csv"
    for version in (1, 2):
        expected = pd.read_csv(released.root / f"answers-{version}.csv")
        released.run("predict", f"kept/{version}", rows, "--out", out)
        pd.testing.assert_frame_equal(pd.read_csv(out), expected)
        folder = released.store.client.get_model_version_download_uri("kept", str(version))
        answers = mlflow.pyfunc.load_model(folder).predict(pd.read_csv(rows))
        pd.testing.assert_frame_equal(answers, expected.drop(columns="id"))


def test_its_history_contract_and_job_go_on(released, prefect, request):
    status = released.json("status", "kept")
    assert (status["champion"], status["alerts"]) == (2, [])
    assert [(d["version"], d["action"]) for d in status["history"]] == [
        (1, "promoted"),
        (2, "promoted"),
    ]
    assert released.json("check", "kept", released.root / "rows.csv")["passed"]
    if request.node.callspec.id == "0.1.0":  # later ones are trained below
        assert released.json("train", released.root / "kept.yaml")["outcome"] == "unchanged"
        forced = released.json("train", released.root / "kept.yaml", "--force")
        assert (forced["version"], forced["champion"], forced["evidence"]["rows"]) == (3, 2, 0)
    assert released.json("rollback", "kept")["champion"] == 1


def test_its_answers_are_not_given_again_and_its_scores_still_decide(bare_desk, prefect):
    unpack(WORKSPACES[0].parents[1] / "0.3.0" / "workspace.tar.xz", bare_desk)
    assert bare_desk.json("score", bare_desk.root / "kept.yaml")["scored"] == 0
    assert bare_desk.json("decide", "kept", "--decision", "recall=0.5")["derived_from"] == 2


def test_its_history_features_and_its_record_of_answered_rows_go_on(bare_desk, prefect):
    root = unpack(WORKSPACES[0].parents[1] / "0.4.0" / "workspace.tar.xz", bare_desk).root
    bare_desk.run("predict", "visited", root / "rows.csv", "--out", root / "out.parquet")
    again, stored = pd.read_parquet(root / "out.parquet"), pd.read_parquet(root / "audited")
    pd.testing.assert_frame_equal(again, stored[again.columns], check_dtype=False)

    rows = pd.read_csv(root / "rows.csv")
    rows.assign(a=rows.a + (rows.index == 0)).to_csv(root / "rows.csv", index=False)
    scored = bare_desk.json("score", root / "visited.yaml")
    assert (scored["scored"], scored["set_aside"]) == (0, 1)


def test_the_paths_that_models_and_deployments_name():
    assert callable(import_module("fewshift.pyfunc").load)
    flow = import_module("fewshift_flows.retrain").retrain
    assert (flow.name, flow.fn.__module__) == ("fewshift", "fewshift_flows.retrain")
    assert list(inspect.signature(flow.fn).parameters) == ["job", "workspace", "force", "deployed"]
    assert import_module("fewshift_flows.scoring").score.name == "fewshift-score"
    command = [sys.executable, "-m", "fewshift_flows", "--version"]
    assert subprocess.check_output(command, text=True, timeout=120).startswith("fewshift ")


def keys(content, prefix=""):
    """List a JSON object's keys at every depth, but those that name a class or a column."""
    if isinstance(content, list):
        return set().union(*(keys(item, prefix) for item in content))
    items = content.items() if isinstance(content, dict) else ()
    return {
        path for key, value in items for path in (prefix + key, *keys(value, f"{prefix}{key}."))
    }


@pytest.mark.parametrize("release", DEPLOYED, ids=lambda path: path.name)
def test_a_new_run_has_every_key_that_its_runs_had(release, bare_desk, prefect):
    unpack(release / "workspace.tar.xz", bare_desk)
    client = bare_desk.store.client
    then = client.get_model_version("kept", "2")
    summary = bare_desk.json("train", bare_desk.root / "kept.yaml", "--force")
    now = client.get_model_version("kept", str(summary["version"]))

    assert (summary["version"], summary["champion"], summary["evidence"]["rows"]) == (3, 2, 0)
    earlier = read_json(bare_desk.store, then.run_id, "summary.json")
    # The gate's figures depend on the rule that decided.
    earlier["health"] |= {"score": None, "outages": []}  # the forced run has no new rows
    assert keys(earlier | {"evidence": {}}) - keys(summary) == set()
    undocumented = {"Reason", "Scores", "forecast"}
    assert {tag for tag in then.tags if "." not in tag} - set(now.tags) <= undocumented
    runs = [client.get_run(version.run_id).data for version in (then, now)]
    for part in ("params", "tags", "metrics"):
        old, new = (set(getattr(run, part)) for run in runs)
        lost = old - new - {"fewshift.given"}  # only a run that is not forced has it
        assert {k for k in lost if not k.startswith(("gate_", "champion_", "labelled_"))} == set()


@pytest.mark.parametrize("release", DEPLOYED, ids=lambda path: path.name)
def test_its_deployment_still_runs(release, bare_desk, prefect, monkeypatch):
    from prefect.flows import load_flow_from_entrypoint

    unpack(release / "workspace.tar.xz", bare_desk)
    stored = json.loads((release / "deployment.json").read_text())
    monkeypatch.setenv("FEWSHIFT_WORKSPACE", str(bare_desk.root))
    summary = load_flow_from_entrypoint(stored["entrypoint"])(**stored["parameters"])
    assert (summary["outcome"], summary["champion"]) == ("unchanged", 2)
    assert "fewshift.given" in bare_desk.store.client.get_run(summary["run_id"]).data.tags
