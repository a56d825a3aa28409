"""What the metric learner, the map and the encoder all promise."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

from fewshift import ImbalancedMetricLearner, PrototypeEncoder, WeightedSOM
from fewshift.errors import InputError

VARIANTS = {
    "iml": ImbalancedMetricLearner(random_state=0),
    "iml-low-rank": ImbalancedMetricLearner(1, random_state=0),
    "iml-batches": ImbalancedMetricLearner(batch_size=16, random_state=0),
    "iml-fourier": ImbalancedMetricLearner(n_fourier_features=32, random_state=0),
    "ml1": ImbalancedMetricLearner(pairs="random", class_weight=None, random_state=0),
    "map": WeightedSOM(random_state=0),
    "encoder": PrototypeEncoder(random_state=0),
    "encoder-paper": PrototypeEncoder(scaling="paper", coding="distance", random_state=0),
}


@pytest.fixture(params=VARIANTS)
def model(request):
    return clone(VARIANTS[request.param])


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True)
    return StandardScaler().fit_transform(X), y


def awkward_tables():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 5)), np.arange(60) % 2
    k = ImbalancedMetricLearner().n_neighbors
    return {
        **{f"class of {n}": (X, np.arange(60) < n) for n in (1, 2, 3, k)},
        "two rows": (X[:2], y[:2]),
        "constant column": (np.column_stack([X, np.full(60, 0.1)]), y),
        "only constants": (np.full((60, 3), 0.1), y),
        "duplicate columns": (np.hstack([X, X]), y),
        "collinear columns": (np.column_stack([X, X @ [1, 2, 3, 4, 5]]), y),
        "conflicting labels": (np.repeat(X[:6], 10, axis=0), y),
        "one feature": (X[:, :1], y),
        "two features": (X[:, :2], y),
        "wide": (rng.normal(size=(12, 300)), y[:12]),
        "huge": (X * 1e6, y),
        "tiny": (X * 1e-6, y),
        "far from zero": (X + 1e6, y),
        "mixed units": (X * [1e6, 1e-6, 1, 1, 1], y),
        "1 to 1000": (rng.normal(size=(2002, 3)), np.arange(2002) < 2),
        "separable": (X + 100 * y[:, None], y),
        "text labels": (X, np.array(["ill", "well"], dtype=object)[y]),
    }


AWKWARD = awkward_tables()


@pytest.mark.slow
@parametrize_with_checks(
    [
        ImbalancedMetricLearner(),
        ImbalancedMetricLearner(n_fourier_features=16, batch_size=16),
        WeightedSOM(),
        PrototypeEncoder(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_give_finite_results(model, case):
    X, y = AWKWARD[case]
    model.fit(X, y)
    result = model.transform(np.vstack([X, X[:1] + 1]))
    assert result.shape[0] == len(X) + 1
    assert result.shape[1] >= 1
    assert np.isfinite(result).all()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e200, "Column 2")])
def test_unusable_values_are_explained(model, wine, value, message):
    X = wine[0].copy()
    X[5, 2] = value
    with pytest.raises(InputError, match=message):
        model.fit(X, wine[1])


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (ImbalancedMetricLearner, "n_components", 14),
        (ImbalancedMetricLearner, "n_neighbors", 0),
        (ImbalancedMetricLearner, "margin", -1),
        (ImbalancedMetricLearner, "regularization", np.nan),
        (ImbalancedMetricLearner, "gamma", 0),
        (ImbalancedMetricLearner, "pairs", "all"),
        (ImbalancedMetricLearner, "class_weight", {0: 1}),
        (ImbalancedMetricLearner, "batch_size", "all"),
        (WeightedSOM, "shape", 10),
        (WeightedSOM, "shape", (0, 3)),
        (WeightedSOM, "n_epochs", 1.5),
        (PrototypeEncoder, "temperature", 0),
        (PrototypeEncoder, "coding", "hard"),
        (PrototypeEncoder, "pruning", None),
    ],
)
def test_a_bad_argument_is_named(wine, kind, name, value):
    with pytest.raises(InputError, match=name):
        kind(**{name: value}).fit(*wine)


@pytest.mark.slow
def test_a_seed_repeats_exactly_from_several_threads(model, wine):
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        fitted = list(pool.map(lambda _: clone(model).fit(*wine), range(3)))
    for other in fitted[1:]:
        assert_array_equal(other.transform(wine[0]), fitted[0].transform(wine[0]))
    assert threadpool_info() == before


@pytest.mark.parametrize("name", ["iml", "map", "encoder"])
def test_the_fit_does_not_depend_on_blas_threads(name):
    X = np.random.default_rng(0).normal(size=(800, 300))
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            fitted = clone(VARIANTS[name]).fit(X, X[:, 0] > 1)
        results.append(fitted.transform(X[:5]))
    assert_array_equal(*results)


def test_a_row_is_mapped_alone_as_in_a_batch(model, wine):
    model.fit(*wine)
    many = np.tile(wine[0], (20, 1))
    assert_allclose(model.transform(many)[-1:], model.transform(many[-1:]), atol=1e-9)


def test_skops_round_trip_trusts_only_public_estimators(model, wine):
    frame = pd.DataFrame(wine[0]).add_prefix("x")
    stored = skops.io.dumps(model.fit(frame, wine[1]))
    types = skops.io.get_untrusted_types(data=stored)
    public = {"ImbalancedMetricLearner", "PrototypeEncoder", "WeightedSOM"}
    assert {name.rsplit(".")[-1] for name in types} <= public
    loaded = skops.io.loads(stored, trusted=types)
    assert_array_equal(loaded.transform(frame), model.transform(frame))


def test_pandas_output_has_named_columns(model, wine):
    result = model.set_output(transform="pandas").fit_transform(*wine)
    assert result.columns[0] == f"{type(model).__name__.lower()}0"


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("iml", {"step__margin": [10, 1000]}),
        ("map", {"step__shape": [(3, 3), (4, 6)]}),
        ("encoder", {"step__n_components": [3, 10]}),
    ],
)
def test_grid_search_over_a_pipeline(wine, name, grid):
    pipeline = Pipeline([("step", VARIANTS[name]), ("vote", KNeighborsClassifier(3))])
    assert GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(*wine).best_score_ > 0.88


def test_no_compiler_is_needed():
    script = (
        "import sys, numpy, fewshift as r\n"
        "for kind in r.ImbalancedMetricLearner, r.WeightedSOM, r.PrototypeEncoder:\n"
        "    kind().fit_transform(numpy.eye(6), [0, 1] * 3)\n"
        "assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
