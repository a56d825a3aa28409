import inspect
import pickle

import mlflow.sklearn
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine

import fewshift

# The aggregator takes frames of rows and events, and tests/library/events stores it.
NAMES = [name for name in fewshift.__all__ if name[0].isupper() and name != "EventAggregator"]


@pytest.mark.parametrize("name", NAMES)
def test_an_estimator_is_stored_under_public_names_alone(name, tmp_path):
    X, y = load_wine(return_X_y=True)
    model = getattr(fewshift, name)()
    adapts = "X_target" in inspect.signature(model.fit).parameters
    model.fit(X, y, **({"X_target": 1.1 * X} if adapts else {}))
    trusted = [f"fewshift.{name}", "fewshift.WeightedSOM"]
    mlflow.sklearn.save_model(
        model, tmp_path / "model", skops_trusted_types=trusted, pip_requirements=[]
    )
    pickled = pickle.dumps(model)
    assert b"fewshift." not in pickled
    method = "predict_proba" if hasattr(model, "predict_proba") else "transform"
    for copy in (mlflow.sklearn.load_model(str(tmp_path / "model")), pickle.loads(pickled)):
        assert_array_equal(getattr(copy, method)(X), getattr(model, method)(X))
