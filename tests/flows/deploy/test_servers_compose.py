"""What docker/ declares. No Docker engine is needed."""

import json
import re
import tomllib
from importlib.metadata import PackageNotFoundError, requires
from itertools import pairwise

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .compose_stack import DOCKER, PASSWORDS, compose_config, filled_in

STEPS = ("mlflow-backup", "mlflow-migrate")


def config(folder, *flags, **variables):
    result = compose_config(folder, filled_in(folder) | variables, *flags)
    assert result.returncode == 0 and not result.stderr, result.stderr
    return json.loads(result.stdout)


def test_dask_starts_only_under_its_profile(tmp_path):
    usual = set(config(tmp_path)["services"])
    assert usual == {"postgres", "mlflow", "prefect", "worker", "model", *STEPS}
    everything = set(config(tmp_path, "--profile", "dask")["services"])
    assert everything - usual == {"dask-scheduler", "dask-worker"}


def test_dasks_workers_have_the_files_and_variables_of_the_flows_worker(tmp_path):
    (tmp_path / "jobs.env").write_text("AWS_PROFILE=team\n")
    services = config(tmp_path, "--profile", "dask")["services"]
    flows, dask = services["worker"], services["dask-worker"]
    assert dask["volumes"] == flows["volumes"] and len(dask["volumes"]) == 2
    assert dask["environment"]["AWS_PROFILE"] == flows["environment"]["AWS_PROFILE"] == "team"
    assert services["model"]["environment"]["AWS_PROFILE"] == "team"
    assert services["model"]["volumes"] == flows["volumes"][1:]


def test_ports_are_on_loopback_and_state_is_in_named_volumes(tmp_path):
    compose = config(tmp_path, "--profile", "dask")
    services = compose["services"]
    published = {name for name, service in services.items() if "ports" in service}
    assert published == {"mlflow", "prefect", "model"}
    for name, service in services.items():
        assert name in STEPS or service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        for mount in service.get("volumes", ()):
            assert mount["source"] in compose["volumes"] or mount["read_only"]


@pytest.mark.parametrize("password", PASSWORDS)
def test_no_password_has_a_default_or_stands_in_a_command(tmp_path, password):
    refused = compose_config(tmp_path, filled_in(tmp_path) | {password: ""})
    assert refused.returncode != 0 and password in refused.stderr
    services = config(tmp_path, **{password: "hush"})["services"]
    assert not any("hush" in str(service["command"]) for service in services.values())
    assert "hush" not in json.dumps([services["worker"], services["model"]])


def test_a_proxy_name_is_added_to_the_hosts_that_mlflow_admits(tmp_path):
    command = config(tmp_path, FEWSHIFT_MLFLOW_HOST="ml.example")["services"]["mlflow"]["command"]
    assert "--allowed-hosts=mlflow:5000,127.0.0.1:15000,localhost:15000,ml.example" in command


def test_the_image_is_not_root_and_copies_only_what_the_build_can_see():
    dockerfile = (DOCKER / "Dockerfile").read_text()
    assert int(re.findall(r"^USER (\S+)", dockerfile, re.M)[-1]) > 0
    admitted = re.findall(r"^!([^/\n]+)", (DOCKER.parent / ".dockerignore").read_text(), re.M)
    for line in re.findall(r"^COPY (?!--from)(.*)", dockerfile, re.M):
        for source in line.split()[:-1]:
            assert source in admitted and (DOCKER.parent / source).exists()


def test_the_lock_pins_all_that_the_image_installs_and_no_development_tool():
    dockerfile = (DOCKER / "Dockerfile").read_text()
    extras = re.search(r'--constraint requirements.lock "\.\[(.*)\]"', dockerfile)[1].split(",")
    project = tomllib.loads((DOCKER.parent / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"]
    wanted += [line for extra in extras for line in project["optional-dependencies"][extra]]
    waiting, seen = list(map(Requirement, wanted)), set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) in seen:
                continue
            seen.add((name, extra))
            try:
                needs = map(Requirement, requires(name) or ())
            except PackageNotFoundError:
                pytest.skip(f"{name} is not installed")
            waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    installed = {name for name, _ in seen}
    lock = (DOCKER.parent / "requirements.lock").read_text()
    assert installed <= set(re.findall(r"^([\w-]+)==", lock, re.M))
    assert not installed & {"pytest", "mypy", "playwright", "skada", "minisom"}


def test_the_task_recorder_does_not_flush_in_a_busy_loop(tmp_path):
    settings = config(tmp_path)["services"]["prefect"]["environment"]
    assert int(float(settings["PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL"])) >= 1


def test_mlflow_starts_only_after_its_database_was_copied_and_then_migrated(tmp_path):
    services = config(tmp_path)["services"]
    for earlier, later in pairwise([*STEPS, "mlflow"]):
        condition = services[later]["depends_on"][earlier]["condition"]
        assert condition == "service_completed_successfully"
        assert services[earlier].get("restart", "no") == "no"
