import warnings

import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from fewshift import CoralAdapter, FewShiftClassifier

QUICK = {"recipes": ["lightgbm"]}


@pytest.fixture
def rows(table):
    source, target = table(150), table(300, 1)
    y, truth = source.pop("label"), target.pop("label")
    return 10 * source + 50, y, 10 * target + 50, truth


@pytest.mark.parametrize(
    "steps", [[FewShiftClassifier(**QUICK)], [CoralAdapter(), LogisticRegression()]]
)
def test_transform_input_scales_the_target_too(rows, steps):
    X, y, target, truth = rows
    with config_context(enable_metadata_routing=True), warnings.catch_warnings(action="error"):
        model = make_pipeline(StandardScaler(), *steps, transform_input=["X_target"])
        assert model.fit(X, y, X_target=target).score(target, truth) > 0.8


@pytest.mark.parametrize(
    ("scaler", "form"),
    [(RobustScaler(), lambda rows: rows), (StandardScaler(), np.array), (MinMaxScaler(), np.array)],
)
def test_a_target_that_bypasses_the_scaler_draws_a_warning(rows, scaler, form):
    X, y, target, _ = rows
    model = make_pipeline(scaler, FewShiftClassifier(**QUICK))
    with pytest.warns(UserWarning, match="transform_input"):
        model.fit(form(X), y, fewshiftclassifier__X_target=form(target))


def test_a_real_shift_draws_none(rows):
    X, y, target, _ = rows
    with warnings.catch_warnings(action="error"):
        FewShiftClassifier(**QUICK).fit(X, y, target + 500)
