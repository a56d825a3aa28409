import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from fewshift import FewShiftClassifier
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.plan import Settings
from fewshift.training.train import Runner, train

FILLERS = ["the", "it", "was", "and", "really", "this", "for", "my", "quite", "so", "with", "a"]
SHARED = {"complaint": ["awful", "broken", "refund"], "praise": ["great", "lovely", "perfect"]}
OWN = {
    "shoes": {"complaint": ["blisters", "pinching"], "praise": ["comfy", "stylish"]},
    "phones": {"complaint": ["lagging", "crashes"], "praise": ["speedy", "crisp"]},
}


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


@pytest.fixture
def halves():
    """Makes two random halves of the breast-cancer table: source, labels, target, labels."""
    X, y = load_breast_cancer(return_X_y=True)

    def split(seed=0):
        old, new = np.array_split(np.random.default_rng(seed).permutation(len(X)), 2)
        return X[old], y[old], X[new], y[new]

    return split


@pytest.fixture
def correlated():
    """Makes rows whose columns share three hidden factors."""

    def rows(n, d, seed=0):
        loadings = np.random.default_rng(d).normal(size=(3, d))
        loadings /= np.linalg.norm(loadings, axis=0)
        rng = np.random.default_rng(seed)
        return rng.normal(size=(n, 3)) @ loadings + 0.4 * rng.normal(size=(n, d))

    return rows


@pytest.fixture(scope="session")
def reviews():
    """Reviews whose class shows in a word of their own product, and often in one of any product."""

    def make(rows, product="shoes", seed=0, rate=0.5):
        rng = np.random.default_rng(seed)
        labels = np.where(rng.random(rows) < rate, "complaint", "praise")
        texts = []
        for label in labels:
            words = [product, *rng.choice(FILLERS, 5), rng.choice(OWN[product][label])]
            words += [rng.choice(SHARED[label])] * (rng.random() < 0.65)
            texts.append(" ".join(rng.permutation(words)))
        return pd.DataFrame({"review": texts, "label": labels})

    return make


@pytest.fixture(scope="session")
def adapted(reviews):
    source, target = reviews(240), reviews(240, "phones", seed=1)
    model = FewShiftClassifier(pos_label="complaint")
    return model.fit(source[["review"]], source.label, target[["review"]])
