"""Routes over a small model in memory, so that most tests need no registry and no process."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from fewshift import FewShiftClassifier
from fewshift.model.storage import Predictor
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift_flows.serving.app import Service
from fewshift_flows.serving.protocol import LoadedVersion

from ..conftest import table


def fitted(frame, label="label", reserved=()):
    features = frame.drop(columns=[label, *reserved], errors="ignore")
    model = FewShiftClassifier(recipes=["logistic"]).fit(features, frame[label])._model
    return replace(model, schema=replace(model.schema, reserved=(label, *reserved)))


@pytest.fixture(scope="session")
def model():
    return fitted(table(), reserved=("id", "when"))


@pytest.fixture(scope="session")
def client_of():
    def make(model, roles=None, log=None, **options):
        roles = roles or Roles("label", "id")
        served = LoadedVersion(
            "m", 3, Predictor(model, roles, ReadOptions(**options)), logs=log is not None
        )
        return TestClient(Service(SimpleNamespace(name="m", loaded=served, problem=None), log))

    return make


@pytest.fixture(scope="module")
def client(model, client_of):
    with client_of(model) as client:
        yield client


@pytest.fixture
def rows():
    return table(30, 9)
