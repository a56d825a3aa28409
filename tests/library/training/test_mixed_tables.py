"""What real tables have: many categories, wild values, new gaps, row weights, trusted columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.tables.names import Roles

pytestmark = pytest.mark.slow


def customers(rows, seed, older=0.0):
    """A fifth leave. Age and spend say who, and the classes overlap."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(50 + older, 10, rows),
            "spend": rng.lognormal(4, 1, rows),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
        }
    )
    chance = expit((50 - X.age) / 10 - (np.log(X.spend) - 4) + (X.plan == "basic") - 2.3)
    return X, rng.random(rows) < chance


@pytest.fixture(scope="module")
def model():
    X, y = customers(1200, 0)
    X.loc[0, "spend"] = 1e12
    return FewShiftClassifier().fit(X, y, customers(400, 1)[0])


def test_wild_values_do_no_harm(model):
    X, y = customers(3000, 2)
    best = roc_auc_score(y, -X.age / 10 - np.log(X.spend) + (X.plan == "basic"))
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > best - 0.015
    high, wild = (model.predict_proba(X.assign(spend=spend)) for spend in (5e3, 1e15))
    np.testing.assert_allclose(high, wild, atol=0.05)


@pytest.mark.parametrize("gap", [np.nan, -999.0])
def test_a_gap_where_training_had_none_is_a_typical_value(model, gap):
    X = customers(1000, 2)[0]
    young, empty, old = (
        model.predict_proba(X.assign(age=a))[:, 1].mean() for a in (45.0, gap, 55.0)
    )
    assert young > empty > old


def test_hundreds_of_categories_are_learned():
    rng = np.random.default_rng(0)
    shop = rng.integers(300, size=6000)
    y = rng.random(6000) < expit(rng.choice([-1.5, 1.5], 300)[shop])
    X = pd.DataFrame({"shop": [f"shop {number}" for number in shop], "noise": rng.random(6000)})
    assert (
        FewShiftClassifier().fit(X[:3000], y[:3000], X[3000:3300]).score(X[3000:], y[3000:]) > 0.76
    )


@pytest.mark.parametrize("older", [8, 30])
def test_an_older_population_keeps_its_lower_rate(older):
    X, y = customers(3000, 1, older)
    model = FewShiftClassifier(recipes=["linear"]).fit(*customers(1500, 0), X[:800])
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)


@pytest.mark.parametrize("recipe", ["default", "lightgbm", "lda", "neighbours"])
def test_weights_reach_the_fits_the_blend_and_the_scores(table, fitted, recipe):
    """Two thirds of the rows have their labels turned round, and next to no weight."""
    source, fresh = table(300, gap=4), table(200, seed=1, gap=4)
    wrong = source.index % 3 > 0
    source.loc[wrong, "label"] = source.label.map({"yes": "no", "no": "yes"})
    source["w"] = np.where(wrong, 0.01, 5)
    outcome = fitted(source, roles=Roles("label", weight="w"), recipes=[recipe])
    assert np.mean(outcome.model.labels(outcome.model.predict(fresh)[0]) == fresh.label) > 0.75
    assert outcome.estimate.value > 0.75


@pytest.mark.parametrize("weight", [-1, "heavy", None])
def test_a_wrong_weight_is_named(table, planned, weight):
    source = table(30).assign(w=[1] * 29 + [weight])
    with pytest.raises(InputError, match=r"weight 'w' .* in row 30"):
        planned(source, roles=Roles("label", weight="w"))
