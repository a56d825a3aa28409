"""The Python functions, from a script, a running event loop and a user's own flow."""

import asyncio
import logging
import os
import pickle
import pkgutil
import subprocess
import sys

import pandas as pd
import pytest

import fewshift_flows
from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.tables.read import read_table
from fewshift_flows import api

SCRIPT = """
import logging, os, signal, sys

def state():
    loggers = [logging.root, logging.getLogger("fewshift"), logging.getLogger("urllib3")]
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), handlers, [(g.level, g.propagate, g.handlers[:]) for g in loggers]

logging.basicConfig(level=logging.INFO)
before = state()
import fewshift_flows
from fewshift.errors import InputError
try:
    fewshift_flows.train({"name": "m", "source": "s.csv", "lable": "y"})
except InputError as error:
    print(error)
assert state() == before
assert not {"mlflow", "prefect"} & set(sys.modules)
"""
# MLflow and Prefect read their settings when they are imported.
WORKER = """
import os, sys

def stop(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] in ("mlflow", "prefect"):
        print(os.environ.get("MLFLOW_LOGGING_LEVEL"), flush=True)
        os._exit(0)

sys.addaudithook(stop)
__import__(sys.argv[1])
"""


@pytest.fixture
def no_child(monkeypatch):
    """Pickle what a child would get and give. Its start takes seconds, and has tests of its own."""

    def call(function, arguments, env=None):
        result = pkgutil.resolve_name(function)(*pickle.loads(pickle.dumps(arguments)))
        return pickle.loads(pickle.dumps(result))

    monkeypatch.setattr(api, "call_isolated", call)


def test_a_script_gets_fewshifts_own_errors_and_keeps_its_settings(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, timeout=300)
    assert b"Did you mean 'label'" in printed


def test_a_function_returns_its_commands_json(trained, no_child):
    assert fewshift_flows.status("m", trained.root) == trained.json("status", "m")


def test_in_a_users_flow_with_a_running_loop_it_is_a_subflow(trained, caplog, monkeypatch):
    from prefect import flow, get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.runtime import flow_run

    caplog.set_level(logging.INFO, "fewshift")
    monkeypatch.setattr(logging.getLogger("fewshift"), "handlers", [caplog.handler])
    rows = trained.table(20, first_id=5000).set_index("id").astype({"a": object})
    rows.iloc[3, 0] = "lost"
    job = {"name": "m", "watch": rows, "label": "label", "id": "id"}

    @flow
    async def weekly():
        scoring = {"score": {"output": trained.root / "answers"}}
        return flow_run.id, fewshift_flows.score(job | scoring, trained.root)

    parent, summary = asyncio.run(weekly())
    assert summary["scored"] == 19 and "row 4 of the data frame 'watch'" in summary["alerts"][-1]
    assert "Looking for new rows" in caplog.text
    with get_client(sync_client=True) as client:
        below = FlowRunFilter(parent_flow_run_id={"any_": [parent]})
        (child,) = client.read_flow_runs(flow_run_filter=below)
    assert child.state.is_completed() and child.name.startswith("m ")
    tags = trained.store.client.get_run(summary["run_id"]).data.tags
    assert tags["prefect.flow_run_id"] == str(child.id)


@pytest.mark.parametrize("flow", ["retrain", "scoring"])
def test_a_worker_that_imports_only_the_flow_has_quiet_libraries(flow):
    command = [sys.executable, "-c", WORKER, f"fewshift_flows.{flow}"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("MLFLOW_")}
    assert subprocess.check_output(command, env=env, timeout=120) == b"CRITICAL\n"


def test_a_loaded_version_answers_as_predict_does(trained, no_child):
    rows, out = trained.root / "target.csv", trained.root / "out.csv"
    trained.run("predict", "m", rows, "--out", out)
    model, expected = fewshift_flows.load("m", trained.root), pd.read_csv(out)
    assert isinstance(model, FewShiftClassifier)
    assert model.predict(pd.read_csv(rows)).tolist() == expected["prediction"].tolist()
    assert model.predict_proba(pd.read_csv(rows))[:, 0] == pytest.approx(
        expected["probability_ill"], abs=1e-5
    )


def test_faults_are_raised_as_fewshifts_own_errors(tmp_path, no_child):
    with pytest.raises(InputError, match="cannot hold a set"):
        fewshift_flows.train({"name": "m", "source": {1}, "label": "y"}, tmp_path)
    with pytest.raises(InputError, match="at least 3"):
        fewshift_flows.backtest({"name": "m", "source": "s.csv", "label": "y"}, tmp_path, periods=1)


def test_backtest_and_evaluate_take_data_frames_and_queries(trained, no_child, monkeypatch):
    rows = trained.table(90, seed=7, drifted=True, first_id=5000)
    monkeypatch.setenv("DB", f"sqlite:///{trained.root / 'rows.db'}")
    rows.to_sql("rows", os.environ["DB"], index=False)
    query = {"url_env": "DB", "query": "select * from rows"}
    expected = trained.json("evaluate", "m", trained.save(rows, "rows.csv"))["overall"]
    for models, table in (("m", rows), (["m"], query)):
        assert fewshift_flows.evaluate(models, table, trained.root)["overall"] == expected
    with pytest.raises(InputError, match="the data frame 'table'"):
        fewshift_flows.evaluate("m", rows.drop(columns="label"), trained.root)
    job = {"name": "b", "watch": query, "label": "label", "id": "id", "recipes": "linear"}
    assert fewshift_flows.backtest(job, trained.root, periods=3)["mean"]["gated"] > 0.8


def test_a_data_frame_keeps_its_values(tmp_path):
    frame = pd.DataFrame({"code": ["007", None], "level": pd.Categorical([1, 2]), 3: [1.5, "x"]})
    path = api._plain({"source": frame.rename_axis("n")}, tmp_path)["source"]
    expected = frame.rename(columns=str).astype({"3": "str"}).reset_index(names="n")
    found = read_table(path).frame
    assert found["level"].dtype == "category" and found.to_csv() == expected.to_csv()
