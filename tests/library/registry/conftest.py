"""A real embedded store, filled through the registry's own calls and without a flow."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from fewshift.gate.policy import Verdict
from fewshift.registry.locks import hold_lock
from fewshift.registry.ownership import own_from
from fewshift.registry.promotion import deciding
from fewshift.registry.runs import parent_run
from fewshift.registry.state import claim_name
from fewshift.registry.store import open_store
from fewshift.registry.versions import read_package, register_version

STORED = Path(__file__).parents[2] / "flows" / "stored" / "format-1"


@pytest.fixture(autouse=True)
def no_server(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    root = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        open_store(root, create=True)
    return root


@pytest.fixture
def workspace(tmp_path, empty_store):
    return shutil.copytree(empty_store, tmp_path / "work space")


@pytest.fixture
def store(workspace):
    return open_store(workspace)


@pytest.fixture(scope="session")
def rows():
    """A file of rows that the stored model can answer."""
    return STORED / "rows.csv"


@pytest.fixture(scope="session")
def add_version(rows):
    """Register a small stored model under a name, and have the gate promote or hold it."""
    package, sample = read_package(STORED / "model"), pd.read_csv(rows)

    def add(store, name="m", promote=True, **verdict):
        claim_name(store, name)
        with hold_lock(store, name, "run"), parent_run(store, name, "run") as run:
            own_from(store, name, store.client.get_run(run.id).info.start_time)
            run.child("recipe").end()
            version = register_version(run, name, package, sample, {"fewshift.inputs": "same"}, {})
            with deciding(store, name) as session:
                session.apply(version, Verdict(promote, f"About version {version}.", **verdict))
        return version

    return add
