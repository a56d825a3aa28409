import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from fewshift import ImbalancedMetricLearner
from fewshift.errors import InputError
from fewshift.training.fitting import fit_unit
from fewshift.training.portfolio import (
    CLUSTERS,
    LABELLED_CLUSTERS,
    LABELLED_TABLES,
    PUBLISHED,
    SMALL_TABLES,
)
from fewshift.training.recipes import RECIPES, read_asked

GRID = {"keep": [4, 0.75], "represent": ["none", "iml"], "classify": ["logistic", "kernel"]}


@pytest.fixture
def tables(table):
    return table(120, gap=4), table(60, seed=1, gap=4).drop(columns="label")


def test_the_portfolio_names_entries_of_the_table():
    defaults = {
        name
        for case in (SMALL_TABLES, LABELLED_TABLES, CLUSTERS, LABELLED_CLUSTERS)
        for name in case.shares
    }
    assert defaults | set(PUBLISHED) <= set(RECIPES)


def test_two_ways_of_rescaling_share_a_fit_and_answer_by_their_own_scale(table, planned):
    target = table(300, seed=1, gap=4).drop(columns="label")
    target[list("abcdefgh")] += 5
    plan = planned(table(200, gap=4), target, recipes=["forest", "repaired-forest"])
    (unit,) = (u for u in plan.units if "forest" in u.recipes and u.held_out == ((),))
    in_units, repaired = fit_unit(plan, unit)
    assert in_units.fitted.path == repaired.fitted.path[1:]
    assert not np.allclose(in_units.probe, repaired.probe)


@pytest.mark.slow
def test_a_grid_has_a_recipe_for_each_point_and_learns_what_they_share_once(
    tables, fitted, monkeypatch
):
    fits, fit = [], ImbalancedMetricLearner.fit
    monkeypatch.setattr(
        ImbalancedMetricLearner, "fit", lambda *given: fits.append(1) or fit(*given)
    )
    outcome = fitted(*tables, recipes=[GRID])
    assert len(fits) == 2 * (1 + 4)  # for each `keep`: on all rows, and without each fold
    points = {
        (s.stages.keep, s.stages.representation, s.stages.classifier) for s in outcome.recipes[2:]
    }
    assert points == {(k, r, c) for k in "46" for r in GRID["represent"] for c in GRID["classify"]}
    assert all(score.metrics["roc_auc"] > 0.9 for score in outcome.recipes)
    assert [len(kept.kept) for kept in outcome.selections] == [4, 6]
    assert [view.target_xy.shape for view in outcome.representations] == [(60, 2)] * 2


@pytest.mark.parametrize("classify", ["forest", GaussianNB()], ids=["built-in", "own"])
def test_any_learner_can_be_self_trained(table, fitted, classify):
    target = table(260, seed=1, gap=4)
    target[list("abcdefgh")] += 1.5
    recipe = {"adapt": "self-training", "classify": classify}
    model = fitted(table(100, gap=4), target[:100].drop(columns="label"), recipes=[recipe]).model
    assert np.mean(model.labels(model.predict(target[100:])[0]) == target.label[100:]) > 0.85


def test_a_slot_that_does_not_suit_is_skipped_with_the_reason(table, fitted):
    outcome = fitted(table(80), recipes=[{"select": "transport", "adapt": "coral"}])
    assert (outcome.recipes[2].stages.selection, outcome.recipes[2].weight) == ("none", 1)
    assert [note.code for note in outcome.notes].count("slot_skipped") == 2


@pytest.mark.slow
def test_every_default_plan_reports_the_published_methods(tables, fitted):
    scores = {score.name: score for score in fitted(*tables).recipes}
    assert all(scores[name].estimate.value > 0.8 for name in PUBLISHED)


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ({"learn": "x"}, "no slot 'learn'"),
        ({"represent": "pca"}, "Choose among none, iml, map"),
        ({"keep": 1.5}, "count of features, or a share"),
        ({"keep": 3, "select": "none"}, "selects nothing"),
        ({"classify": []}, "empty list"),
        ({"classify": "graph"}, "needs `adapt: self-training`"),
    ],
)
def test_wrong_slots_are_explained(slots, message):
    with pytest.raises(InputError, match=message):
        read_asked([slots])
