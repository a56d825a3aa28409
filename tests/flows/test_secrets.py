"""No password, token or key reaches a log, a state message, a tag or a terminal."""

import pickle
import traceback

import httpx
import mlflow
import pytest

from fewshift.errors import ContractError, UnavailableError
from fewshift.redaction import without_secrets
from fewshift_flows.deploy.servers import free_port
from fewshift_flows.failures import secrets_withheld


@pytest.mark.parametrize("password", ["s3cret-word", "a/b#c d@e", "p%40ss-w0rd", "pw"])
def test_the_password_of_an_address_in_the_environment_is_hidden(monkeypatch, password):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:{password}@host:5000")
    text = f"API request to http://ann:{password}@host:5000/api failed"
    assert without_secrets(text) == "API request to http://host:5000/api failed"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("refused: p@ss-w0rd", "refused: ***"),
        ("header Bearer t0ken-of-ours", "header Bearer ***"),
        ("AccountName=a;AccountKey=abc==;Endpoint=x", "AccountName=a;AccountKey=***;Endpoint=x"),
        (
            "postgresql://db/x?password=abc&sslmode=require",
            "postgresql://db/x?password=***&sslmode=require",
        ),
        ("the key=value form, and postgres", "the key=value form, and postgres"),
    ],
)
def test_secrets_outside_an_address_are_hidden(monkeypatch, text, clean):
    monkeypatch.setenv("WAREHOUSE", "postgresql://ann:p%40ss-w0rd@db/x")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ken-of-ours")
    monkeypatch.setenv("PGPASSWORD", "postgres")
    assert without_secrets(text) == clean


@pytest.mark.parametrize(
    ("kind", "becomes"), [(ContractError, ContractError), (ConnectionError, UnavailableError)]
)
def test_an_error_keeps_its_meaning_and_loses_its_causes_secret(kind, becomes):
    password = "s3cret"
    with pytest.raises(becomes, match="it failed") as raised, secrets_withheld():
        raise kind("it failed") from OSError(f"at https://ann:{password}@host")
    told = "".join(traceback.format_exception(raised.value))
    assert password not in told and "OSError: at https://host" in told
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_stages_failure_leaves_no_password_in_prefect_or_mlflow(
    desk, prefect, until, monkeypatch
):
    """MLflow's own error names the address that it could not reach."""
    password = "s3cret-word"
    away = mlflow.MlflowClient(f"http://ann:{password}@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr("fewshift.jobs.ingest.ingest", lambda job: away.get_run("a"))
    assert password not in desk.run("train", desk.job(name="leaky", source="s"), status=1).output

    (run,) = desk.store.client.search_runs([desk.store.experiment_id("leaky")])
    assert "does not answer" in run.data.tags["error"] and password not in str(run.data)
    ours = {"any_": [run.data.tags["prefect.flow_run_id"]]}

    def stored(what, body):
        return httpx.post(f"{prefect.url}/api/{what}/filter", json=body).text

    until(lambda: "Traceback" in stored("logs", {"logs": {"flow_run_id": ours}}))
    until(lambda: "FAILED" in stored("task_runs", {"flow_runs": {"id": ours}}))
    for what in ("flow_runs", "task_runs"):
        assert password not in stored(what, {"flow_runs": {"id": ours}})
    assert password not in stored("logs", {"logs": {"flow_run_id": ours}})
