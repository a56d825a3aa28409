import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.formats import FORMATS, upgrade
from fewshift.model.storage import read_predictor
from fewshift.training.recipes import read_asked

# Each old name's keep, adapt, represent and classify.
OLD_RECIPES = {
    "random-trees": (None, "units", "none", "trees"),
    "smooth-kernel": (None, "units", "none", "kernel"),
    "selected-graph": (0.5, "self-training", "none", "graph"),
    "iml-graph": (None, "self-training", "iml", "graph"),
    "shared-graph": (None, "self-training", "none", "graph"),
    "iml": (None, "repair", "iml", "neighbours"),
    "landmark-features": (None, "repair", "landmarks", "logistic"),
    "transport-selection": (0.5, "repair", "none", "kernel"),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_newer_format_is_refused(kind):
    with pytest.raises(InputError, match="Upgrade fewshift"):
        upgrade(kind, {"format": FORMATS[kind] + 1})


@pytest.mark.parametrize("name", OLD_RECIPES)
def test_an_old_recipe_name_is_read_only_in_an_old_job(name):
    (recipe,) = read_asked(upgrade("job", {"recipe": name})["recipes"]).recipes
    assert (recipe.keep, recipe.adapt, recipe.represent, recipe.classify) == OLD_RECIPES[name]
    with pytest.raises(InputError, match="No recipe is called"):
        read_asked(upgrade("job", {"format": FORMATS["job"], "recipes": name})["recipes"])


def test_an_upgraded_job_remembers_its_recipes_as_written():
    job = {"format": "1", "recipes": ["default", {"classify": ["smooth-kernel", "lda"]}]}
    stored = copy.deepcopy(job)
    upgraded = upgrade("job", job)
    assert upgraded["recipes"] == ["default", {"classify": ["kernel", "lda"]}]
    assert upgraded["recipes_as_written"] == stored["recipes"] and job == stored
    assert upgrade("job", upgraded) == upgraded
    assert upgrade("job", {"recipes": ["lda"]}) == {"recipes": ["lda"]}


def test_a_pickled_estimator_with_old_recipe_names_can_be_cloned_and_fitted(table):
    rows, old = table(60), ["random-trees", "smooth-kernel"]
    model = clone(pickle.loads(pickle.dumps(FewShiftClassifier(recipes=old))))
    model.fit(rows.drop(columns="label"), rows.label)
    assert [recipe["name"] for recipe in model.recipes_][-2:] == ["trees", "units + kernel"]


def test_columns_in_runs_are_guessed_only_where_they_were_not_recorded():
    quantiles = {"quantiles": {"month": np.arange(100) // 10, "age": np.arange(100)}}
    guessed = {"in_runs": ("month",), "seasonal": ()}
    assert upgrade("claims", quantiles) == guessed
    recorded = {"in_runs": ("age",), "seasonal": ("age",)}
    assert upgrade("claims", quantiles | {"in_runs": ("age",)}) == recorded
    assert upgrade("claims", quantiles | guessed) == guessed
    assert upgrade("claims", quantiles | {"in_runs": None}) == guessed


def test_a_stored_version_without_columns_in_runs_is_read_with_its_coarse_ones():
    folder = Path(__file__).parents[1] / "flows" / "stored" / "format-1" / "model"
    claims = read_predictor(folder).claims
    assert "colour" in claims["in_runs"] and not claims["seasonal"]


@pytest.mark.parametrize(
    ("tags", "pool", "paused"),
    [([], None, False), ([], "pool", True), (["fewshift-format-2"], None, True)],
)
def test_only_a_pause_that_stopping_left_is_undone(tags, pool, paused):
    stored = {"tags": tags, "paused": True, "work_pool_name": pool}
    assert upgrade("deployment", stored)["paused"] == paused
