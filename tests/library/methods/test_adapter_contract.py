"""What the selector and the four adapters all promise."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from fewshift import (
    CoralAdapter,
    SubspaceAdapter,
    TransferComponentAdapter,
    TransportAdapter,
    TransportFeatureSelector,
)
from fewshift.errors import InputError

ESTIMATORS = [
    TransportFeatureSelector(),
    CoralAdapter(),
    SubspaceAdapter(),
    TransferComponentAdapter(),
    TransportAdapter(),
]
each = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def awkward_tables():
    rng = np.random.default_rng(0)
    X, T, y = rng.normal(size=(40, 4)), rng.normal(1, 2, size=(30, 4)), np.arange(40) % 2

    def both(change):
        return change(X), y, change(T)

    return {
        "classes of 1, 2 and 3 rows": (X, np.r_[0, 1, 1, 2, 2, 2, [3] * 34], T),
        "a constant column": both(lambda a: np.c_[a, np.full(len(a), 0.1)]),
        "only constant columns": both(lambda a: np.full_like(a, 0.1)),
        "a constant target": (X, y, np.full_like(T, 0.1)),
        "a constant source": (np.full_like(X, 0.1), y, T),
        "duplicate columns": both(lambda a: np.c_[a, a]),
        "collinear columns": both(lambda a: a[:, :1] * [1, 2, 3]),
        "conflicting repeats": (np.repeat(X[:20], 2, axis=0), y, T),
        "one feature": both(lambda a: a[:, :1]),
        "two features": both(lambda a: a[:, :2]),
        "wide": (rng.normal(size=(40, 300)), y, rng.normal(size=(30, 300))),
        "huge": both(lambda a: a * 1e6),
        "tiny": both(lambda a: a * 1e-6),
        "huge and tiny": both(lambda a: a * [1e6, 1e-6, 1, 1] + [0, 0, 1e6, 0]),
        "a far outlier": (np.vstack([X[1:], [1e6] * 4]), y, np.vstack([T, [-1e6] * 4])),
        "1:1000": (rng.normal(size=(3003, 4)), np.arange(3003) < 3, T),
        "separable": (X + 100 * y[:, None], y, T + 100 * (np.arange(30) < 3)[:, None]),
        "text labels": (X, np.array(["ill", "well"], object)[y], T),
        "one target row": (X, y, T[:1]),
        "one source row": (X[:1], y[:1], T),
        "the source again": (X, y, X),
    }


@pytest.mark.slow
@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@each
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", awkward_tables())
def test_awkward_tables_give_finite_rows(estimator, case):
    X, y, target = awkward_tables()[case]
    model = clone(estimator)
    source, mapped = model.fit_transform(X, y, X_target=target), model.transform(target)
    assert source.shape[1] == mapped.shape[1] >= 1
    assert np.isfinite(source).all() and np.isfinite(mapped).all()


@each
def test_a_row_is_mapped_alone_as_in_a_batch(estimator, halves):
    X, y, target, _ = halves()
    model = clone(estimator).fit(scale(X), y, scale(target))
    assert_allclose(model.transform(target[7:8]), model.transform(target)[7:8], atol=1e-9)


@pytest.mark.slow
@each
def test_a_search_over_a_pipeline_scores_the_target(estimator, halves):
    X, y, target, truth = halves()
    pipeline = Pipeline([("shift", clone(estimator)), ("model", LogisticRegression())])
    search = GridSearchCV(pipeline, {"shift__random_state": [0, 1]}, cv=2, error_score="raise")
    search.fit(scale(X), y, shift__X_target=scale(target[:200]))
    assert search.score(scale(target), truth) > 0.88


@each
def test_storage_keeps_the_map(estimator, halves):
    X, y, target, _ = halves()
    names = [f"x{i}" for i in range(30)]
    X, target = pd.DataFrame(X, columns=names), pd.DataFrame(target, columns=names)
    model = clone(estimator).fit(X, y, target)
    stored = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=stored)
    assert [name.rsplit(".", 1)[1] for name in trusted] == [type(model).__name__]
    loaded = skops.io.loads(stored, trusted=trusted)
    assert_array_equal(loaded.transform(target), model.transform(target))
    assert len(loaded.get_feature_names_out()) == model.transform(target).shape[1]


@pytest.mark.slow
@each
def test_a_seed_repeats_a_sampled_fit(estimator, correlated):
    X, target = correlated(7000, 3), correlated(60, 3, seed=1)
    first, second = (clone(estimator).fit(X, X[:, 0] > 0, target) for _ in range(2))
    for name, value in vars(first).items():
        assert_array_equal(value, getattr(second, name))


@each
def test_a_target_with_other_columns_is_refused(estimator, halves):
    X, y, target, _ = halves()
    with pytest.raises(InputError, match=r"X_target.*29 features"):
        clone(estimator).fit(X, y, target[:, 1:])
    with pytest.raises(InputError, match="X_target"):
        clone(estimator).fit(pd.DataFrame(X).add_prefix("a"), y, pd.DataFrame(X).add_prefix("b"))


def test_importing_loads_neither_pot_nor_the_plotting_libraries():
    code = "import sys, fewshift.drift.diagnosis; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"ot", "matplotlib", "jinja2", "numba"} & set(loaded.stdout.split())
