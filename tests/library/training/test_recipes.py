import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.svm import LinearSVC

from fewshift.errors import InputError
from fewshift.model.storage import load_model, save_model
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.recipes import BASELINES, RECIPES
from fewshift.training.suggestions import suggest_rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in RECIPES if "words" not in name and name != "slow-trees"]
)
def test_every_recipe_learns_and_is_stored_as_plain_data(table, fitted, name, tmp_path):
    target = table(160, seed=1, gap=4)
    target.loc[::7, "b"] = np.nan
    target["a"] += 0 if name in BASELINES else 50
    # With no target labels there are no inner folds, which keeps this quick.
    outcome = fitted(table(80, gap=4), target[:60].drop(columns="label"), recipes=[name])
    assert [member.recipe for member in outcome.model.members] == [name]
    assert outcome.baseline.source is not None
    save_model(outcome.model, tmp_path)
    loaded, fresh = load_model(tmp_path), target[60:]
    answers = loaded.predict(fresh)[0]
    assert np.mean(loaded.labels(answers) == fresh.label) > 0.8
    assert np.array_equal(answers.probabilities, outcome.model.predict(fresh)[0].probabilities)
    alone = loaded.predict(fresh[3:4])[0]
    np.testing.assert_allclose(alone.probabilities[0], answers.probabilities[3], atol=1e-6)
    assert "fewshift." not in (tmp_path / "model.json").read_text()


def test_own_estimators_join_and_a_failing_one_is_reported(table, fitted, tmp_path):
    failing = ("failing", DummyClassifier(strategy="constant"))
    recipes = [LinearSVC(), "sklearn.naive_bayes:GaussianNB", failing]
    source = table(120)
    source.loc[::9, "a"] = np.nan
    outcome = fitted(source, recipes=recipes)
    scores = {score.name: score for score in outcome.recipes}
    assert "Constant target value" in scores["failing"].error
    assert scores["LinearSVC"].weight + scores["GaussianNB"].weight == pytest.approx(1)
    save_model(outcome.model, tmp_path)
    ours, theirs = (model.predict(source)[0] for model in (outcome.model, load_model(tmp_path)))
    assert np.array_equal(ours.probabilities, theirs.probabilities)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipes": ["lighgbm"]}, "No recipe is called 'lighgbm'"),
        ({"recipes": ["nowhere:model"]}, "cannot be loaded"),
        ({"recipes": ["math:pi"]}, "not a scikit-learn classifier"),
        ({"recipes": [LinearSVC(), LinearSVC()]}, "Two recipes"),
        ({"positive": "maybe"}, "not among the labels"),
        ({"metric": "luck"}, "Unknown metric"),
        ({"budget": 0}, "above 0"),
    ],
)
def test_wrong_settings_are_explained(table, planned, settings, message):
    with pytest.raises(InputError, match=message):
        planned(table(30), **settings)


def test_one_class_is_explained(table):
    with pytest.raises(InputError, match="one class only"):
        build_dataset(table(30).assign(label="yes"), None, Roles("label"))


def test_the_map_takes_a_pool_and_is_pruned_by_transfer_labels(table, fitted):
    pool = table(200, seed=3, shares=(0.3, 0.3, 0.4), gap=4)
    data = {"pool": pool, "transfer_labels": pool.label.where(pool.label == "odd")}
    outcome = fitted(table(80, gap=4), data=data, recipes=["map"])
    beside = next(step for step in outcome.model.members[0].path if hasattr(step, "paths"))
    assert 2 <= len(beside.paths[-1][-1].centre) < 4 * 4  # the map of 280 rows
    assert outcome.representations[0].source_xy.shape == (80, 2)
    assert outcome.estimate.value > 0.9


def test_the_learning_curve_rises(table, fitted):
    curve = fitted(table(300, shares=(0.4, 0.3, 0.3)), recipes=["logistic"]).learning_curve
    assert curve.rows[-1] == 225
    assert curve.scores[-1] > curve.scores[0]


@pytest.fixture(scope="module")
def model(table, fitted):
    return fitted(table(100), recipes=["logistic"]).model


def test_suggestions_cover_a_rare_kind_of_row_and_their_weights_undo_that(table, model):
    target = table(500, seed=1, shares=(0.96, 0.04), gap=5)
    matrix, rare = model.schema.encode(target).values, (target.label == "yes").to_numpy()
    picks = [suggest_rows(model, matrix, 10, seed) for seed in range(10)]
    assert all(rare[pick.rows].any() and len(set(pick.rows)) == 10 for pick in picks)
    assert np.mean([pick.weights.sum() for pick in picks]) == pytest.approx(500, rel=0.1)
    shares = [np.average(rare[pick.rows], weights=pick.weights) for pick in picks]
    assert np.mean(shares) == pytest.approx(rare.mean(), abs=0.02)


def test_suggestions_from_few_or_equal_rows(model):
    assert suggest_rows(model, np.ones((3, 8), np.float32), 5).rows.tolist() == [0, 1, 2]
    assert len(set(suggest_rows(model, np.ones((30, 8), np.float32), 5).rows)) == 5
