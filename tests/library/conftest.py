import numpy as np
import pandas as pd
import pytest

from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.plan import Settings
from fewshift.training.train import Runner, train


@pytest.fixture(scope="session")
def table():
    """Rows with eight correlated features, whose classes lie apart along a hidden direction."""

    def make(rows, seed=0, shares=(0.5, 0.5), gap=2.5):
        rng = np.random.default_rng(seed)
        codes = rng.choice(len(shares), rows, p=shares)
        hidden = rng.normal(size=(rows, 2))
        hidden[:, 0] += gap * codes
        loadings = np.array([[1.0] * 8, [0.8, -0.8] * 4])
        values = hidden @ loadings + 0.5 * rng.normal(size=(rows, 8))
        frame = pd.DataFrame(values, columns=list("abcdefgh"))
        return frame.assign(label=np.array(["no", "yes", "odd"])[codes])

    return make


@pytest.fixture(scope="session")
def planned():
    """Runs a training only until its plan is settled."""

    class PlannedError(Exception):
        pass

    class UntilPlanned(Runner):
        def stage(self, name, function, *arguments):
            if name == "select features":
                raise PlannedError(function(*arguments))
            return function(*arguments)

    def plan(source, target=None, roles=None, data=None, **settings):
        dataset = build_dataset(source, target, roles or Roles("label"), **(data or {}))
        with pytest.raises(PlannedError) as stop:
            train(dataset, Settings(**settings), UntilPlanned())
        return stop.value.args[0]

    return plan


@pytest.fixture(scope="session")
def fitted():
    def fit(source, target=None, roles=None, data=None, **settings):
        dataset = build_dataset(source, target, roles or Roles("label"), **(data or {}))
        return train(dataset, Settings(**settings), for_report=True)

    return fit
