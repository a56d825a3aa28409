import gc
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import skops.io
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.training.view import View

REPEATS_DIFFER = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a repeated row's copies fall in several folds"
    for kind in ("dense", "sparse")
}


@pytest.mark.slow
@parametrize_with_checks(
    [FewShiftClassifier(recipes=["logistic"])], expected_failed_checks=lambda _: REPEATS_DIFFER
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_it_is_stored_without_naming_an_internal_class(table):
    X = table(80)
    y = X.pop("label")
    model = FewShiftClassifier().fit(X, y)
    stored = skops.io.dumps(model)
    (own,) = skops.io.get_untrusted_types(data=stored)
    assert own.endswith(".FewShiftClassifier")
    for copy in (skops.io.loads(stored, trusted=[own]), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "target_rows"), [(2, 1), (3, 2), (5, 0), (12, 9)])
def test_tiny_tables_need_no_recipe_to_fail(rows, target_rows):
    y = np.arange(rows) % 2
    X = np.random.default_rng(0).normal(size=(rows, 3)) + 9 * y[:, None]
    model = FewShiftClassifier().fit(X, y, X[:target_rows] + 0.1 if target_rows else None)
    assert [recipe["problem"] for recipe in model.recipes_ if recipe["problem"]] == []
    assert np.array_equal(model.predict(X), y)


@pytest.mark.slow
def test_a_fit_frees_its_tables_without_waiting_for_the_collector(table):
    X = table(80)
    y = X.pop("label")
    gc.collect()
    gc.disable()
    try:
        before = sum(type(held) is View for held in gc.get_objects())
        FewShiftClassifier().fit(X, y, X)
        assert sum(type(held) is View for held in gc.get_objects()) == before
    finally:
        gc.enable()


def test_target_labels_must_match_the_target(table):
    X = table(40)
    y = X.pop("label")
    with pytest.raises(InputError, match="40 rows but 5 labels"):
        FewShiftClassifier().fit(X, y, X, y[:5])
    with pytest.raises(InputError, match="without X_target"):
        FewShiftClassifier().fit(X, y, y_target=y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["polars", "arrow"])
def test_any_data_frame_is_matched_by_name(table, kind):
    convert = pa.table if kind == "arrow" else pytest.importorskip("polars").from_pandas
    frame = table(120).assign(site=["north", "south", None] * 40)
    X, names = frame.drop(columns="label"), list(frame.columns.drop("label"))
    ours, theirs = convert(frame), FewShiftClassifier(recipes=["lightgbm"])
    few = convert(frame.assign(label=frame["label"].where(frame.index < 30)))["label"]
    model = clone(theirs).fit(ours.select(names), ours["label"], ours.select(names), few)
    theirs.fit(X, frame["label"], X, frame["label"].where(frame.index < 30))
    reordered = ours.select(names[::-1])
    assert model.feature_names_in_.tolist() == names
    np.testing.assert_allclose(model.predict_proba(reordered), theirs.predict_proba(X))
    np.testing.assert_allclose(model.explain(reordered[:3]), theirs.explain(X[:3]), atol=1e-9)


def test_a_released_pickle_has_the_new_parameters_and_methods():
    stored = Path(__file__).parents[2] / "released/0.1.0/estimators/FewShiftClassifier.pickle"
    model = pickle.loads(stored.read_bytes())
    assert model.get_params() == clone(model).get_params() == FewShiftClassifier().get_params()
    assert model.decision_ is None and model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.slow
def test_a_decision_is_fitted_on_the_target_and_kept_with_the_model(table):
    source, target, later = table(400), table(1000, 1, (0.9, 0.1)), table(4000, 2, (0.9, 0.1))
    y = source.pop("label")
    model = FewShiftClassifier(pos_label="yes", decision={"flag_rate": "5%"}, recipes=["logistic"])
    model = pickle.loads(pickle.dumps(model.fit(source, y, target[source.columns])))
    flagged = model.predict(later) == "yes"
    assert flagged.mean() == pytest.approx(0.05, abs=0.015)
    assert np.array_equal(flagged, model.predict_proba(later)[:, 1] >= model.decision_["threshold"])
    wrapped = FewShiftClassifier.from_model(model._model)
    assert (wrapped.decision, wrapped.pos_label) == ({"flag_rate": 0.05}, "yes")


@pytest.mark.slow
def test_weights_move_the_probabilities_and_the_score(table):
    X = table(400, gap=1)
    y = X.pop("label")
    plain, weighted = (
        FewShiftClassifier(metric="accuracy", recipes=["logistic"]).fit(X, y, sample_weight=weights)
        for weights in (None, np.where(y == "yes", 9, 1))
    )
    rates = [model.predict_proba(X)[:, 1].mean() for model in (plain, weighted)]
    assert rates[1] > rates[0] + 0.25
    assert weighted.estimate_["value"] > 0.85 > plain.estimate_["value"]


@pytest.mark.slow
def test_a_trusted_column_is_not_dropped(table):
    source, target = table(400), table(400, 1).assign(a=0.0).drop(columns="label")
    y = source.pop("label")
    for trust, dropped in ((None, ["a"]), (["a"], [])):
        model = FewShiftClassifier(trust=trust, recipes=["logistic"]).fit(source, y, target)
        assert model.dropped_features_ == dropped
        assert (model.explain(source[:5])["a"] == 0).all() == bool(dropped)
