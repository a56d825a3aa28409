import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

from fewshift import TransportFeatureSelector
from fewshift.drift.diagnosis import diagnose_shift
from fewshift.drift.links import predict_from_others
from fewshift.drift.repairs import find_repairs
from fewshift.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def diagnose(source, labels, target, target_labels=None):
    names = [f"x{column}" for column in range(source.shape[1])]
    return diagnose_shift(source, target, names, source_labels=labels, target_labels=target_labels)


def flagged(diagnosis):
    return {f.name: f.state for f in diagnosis.features if f.state != "stable"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "state", "words"),
    [
        (lambda x: x + 3 * x.std(), "moved", "The median was"),
        (lambda x: x * 10, "moved", "The median was"),
        (lambda x: np.where(np.arange(len(x)) % 2, x, np.nan), "moved", "Missing in 50%"),
        (lambda x: np.roll(x, 1), "broken", "No longer goes with"),
        (lambda x: 2 * x.mean() - x, "broken", "Now runs against"),
        (lambda x: np.full_like(x, x.mean()), "broken", "Stuck at"),
        (lambda x: np.full_like(x, np.nan), "broken", "Missing in 100%"),
    ],
    ids=["offset", "unit", "gaps", "shuffled", "mirrored", "stuck", "empty"],
)
def test_damage_is_found_and_named(halves, damage, state, words):
    exact = 0
    for seed in range(10):
        source, labels, target, _ = halves(seed)
        columns = np.random.default_rng(seed).choice(30, 3, replace=False)
        for column in columns:
            target[:, column] = damage(target[:, column])
        found = diagnose(source, labels, target)
        exact += flagged(found) == {f"x{column}": state for column in columns}
    assert exact >= 9
    assert found.shifted and not found.class_mix_changed
    assert all(words in found.features[column].evidence for column in found.worst_first()[:3])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [20, 284])
@pytest.mark.parametrize("labelled", [0, 1, 2], ids=["no labels", "source labels", "all labels"])
def test_two_halves_of_a_table_are_alike(halves, rows, labelled):
    alarms = 0
    for seed in range(20):
        source, labels, target, truth = halves(seed)
        labels, truth = labels if labelled else None, truth[:rows] if labelled == 2 else None
        alarms += diagnose(source, labels, target[:rows], truth).shifted
    assert alarms <= 1


@pytest.mark.parametrize("kept", [0, 25])
def test_a_new_class_mix_flags_no_feature(halves, kept):
    source, labels, target, truth = halves()
    rows = np.r_[np.flatnonzero(truth == 0), np.flatnonzero(truth == 1)[:kept]]
    found = diagnose(source, labels, target[rows])
    assert found.class_mix_changed and found.mix_is_reliable and not found.features_changed
    assert found.target_mix[1] == pytest.approx(truth[rows].mean(), abs=0.07)
    assert len(flagged(diagnose(source, None, target[rows]))) > 10


def test_damage_is_told_from_a_new_mix_that_comes_with_it(halves):
    source, labels, target, truth = halves()
    target = target[(truth == 0) | (np.arange(len(truth)) % 5 == 0)]
    target[:, 0], target[:, 7] = target[:, 0] * 10, np.roll(target[:, 7], 1)
    found = diagnose(source, labels, target)
    assert flagged(found) == {"x0": "moved", "x7": "broken"} and found.class_mix_changed


def test_moving_every_feature_is_not_a_new_mix(halves):
    source, labels, target, _ = halves()
    found = diagnose(source, labels, target + target.std(axis=0))
    assert found.mask("moved").all()
    assert not found.class_mix_changed and not found.mix_is_reliable


def test_picked_labels_do_not_pass_for_the_mix(halves):
    source, labels, target, truth = halves()
    assert not diagnose(source, labels, target, np.where(truth == 0, 0, -1)).shifted


def test_classes_may_be_missing_on_either_side():
    X, y = load_digits(return_X_y=True)
    old, new = (np.arange(len(y)) % 2 == 0) & (y != 9), (np.arange(len(y)) % 2 == 1) & (y > 2)
    given = np.where(np.arange(new.sum()) % 4 == 0, y[new], -1)
    found = diagnose(X[old], y[old], X[new], given)
    assert found.class_mix_changed and not flagged(found)
    assert found.source_mix[9] == 0
    assert_allclose(found.target_mix, np.bincount(y[new]) / new.sum(), atol=0.05)


def test_target_labels_expose_a_feature_that_turned_against_the_class():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    source, target = rng.normal(size=(2, 400, 4))
    source[:, 0] += 3 * y
    target[:, 0] += 3 * (1 - y)
    assert not diagnose(source, y, target).shifted
    found = diagnose(source, y, target, np.where(np.arange(400) < 40, y, -1))
    assert flagged(found) == {"x0": "broken"} and "the class" in found.features[0].evidence


def test_neither_of_two_features_that_lost_only_each_other_is_dropped():
    source, target = np.random.default_rng(0).normal(size=(2, 400, 5))
    source[:, 1] = 0.9 * source[:, 0] + 0.44 * source[:, 1]
    found = diagnose(source, None, target)
    assert flagged(found) == {"x0": "moved", "x1": "moved"}
    assert "x1; one of the two" in found.features[0].evidence


@pytest.mark.slow
def test_a_loose_tie_lost_amid_a_broad_shift_is_no_fault(correlated):
    source, target = correlated(1000, 12), correlated(1000, 12, seed=1)
    source[:, 0] += np.random.default_rng(2).normal(size=1000) * 1.3
    target[:, 0] = np.roll(source[:, 0], 1)
    assert diagnose(source, None, target).features[0].state == "broken"
    target[:, 6:] += 2
    loose = diagnose(source, None, target).features[0]
    assert loose.state == "moved" and "No longer goes with" in loose.evidence


def test_many_small_changes_add_up_to_a_shift():
    source, target = np.random.default_rng(0).normal(size=(2, 300, 200))
    found = diagnose(source, None, target + 0.1)
    assert found.features_changed and found.overall > 0.2 and len(flagged(found)) <= 2


def test_a_large_table_shows_a_rare_indicator_and_ignores_a_trifle():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2, 100_000, 3))
    source[:, 0], target[:, 0] = rng.random(100_000) < 0.01, rng.random(100_000) < 0.08
    target[:, 1] += 0.05
    found = diagnose(source, (np.arange(100_000) < 100).astype(int), target)
    assert flagged(found) == {"x0": "moved"} and not found.class_mix_changed


def test_rounding_is_no_shift_but_a_step_in_large_values_is():
    rng = np.random.default_rng(0)
    source = np.c_[np.full(300, 0.1), rng.choice([0.1, 0.7], 300), 1e9 + rng.normal(size=300)]
    target = np.c_[source[:, :2].astype(np.float32), source[:, 2] + 2]
    assert flagged(diagnose(source, None, target)) == {"x2": "moved"}


def test_wide_and_sparse_tables_are_diagnosed(correlated):
    source, target = (correlated(200, 400, seed).clip(0) for seed in (0, 1))
    target[:, 5] = np.roll(target[:, 5], 1)
    found = diagnose(sparse.csr_array(source), None, sparse.csr_matrix(target))
    assert flagged(found) == {"x5": "broken"} and found == diagnose(source, None, target)


def test_the_scores_are_the_selectors(halves):
    source, labels, target, _ = halves()
    expected = TransportFeatureSelector().fit(source, X_target=target).scores_
    assert_allclose(diagnose(source, labels, target).scores, expected)


@pytest.mark.parametrize("width", [4, 12])
def test_link_predictions_equal_refitted_regressions(width):
    source, target = np.random.default_rng(0).normal(size=(2, 8, width))
    source -= source.mean(axis=0)
    ours, theirs = predict_from_others(source, np.ones(8), target)
    for rows, table, guess in ((source[1:], source, ours), (source, target, theirs)):
        model = Ridge(2 * (1 + width / 8)).fit(rows[:, 1:], rows[:, 0])
        assert guess[0, 0] == pytest.approx(model.predict(table[:1, 1:])[0])


def test_few_rows_of_unrelated_columns_break_nothing():
    for seed in range(30):
        source, target = np.random.default_rng(seed).normal(size=(2, 300, 60))
        assert not diagnose(source[:25], None, target).mask("broken").any()


def test_switzerlands_cholesterol_is_broken(shared_data):
    source, target = (
        pd.read_parquet(shared_data / f"shift/heart/{name}.parquet")
        for name in ("cleveland", "switzerland")
    )
    labels, _ = np.unique(source.pop("label"), return_inverse=True)[1], target.pop("label")
    found = diagnose_shift(
        source.to_numpy(float), target.to_numpy(float), list(source), source_labels=labels
    )
    cholesterol = found.features[list(source).index("chol")]
    assert cholesterol.state == "broken" and cholesterol.evidence.startswith("Stuck at 0 ")
    assert found.class_mix_changed and max(found.raw_mix) > 0.8


@given(st.data(), st.integers(1, 4), st.integers(1, 40), st.integers(1, 40))
def test_any_small_tables_give_plain_json(data, width, n, m):
    cells = st.sampled_from([0, 1, -1, 0.1, 1e6, 1e-6, 1e30, np.nan, np.inf])
    source, target = (data.draw(arrays(float, (rows, width), elements=cells)) for rows in (n, m))
    labels, given = (data.draw(arrays(int, rows, elements=st.integers(-1, 3))) for rows in (n, m))
    found = diagnose(source, labels, target, given)
    plain = found.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert 0 <= found.overall <= 1
    assert sum(found.target_mix) == pytest.approx(float(labels.max() >= 0))


def test_mismatched_input_is_refused(halves):
    source, labels, target, _ = halves()
    with pytest.raises(InputError, match="target has 29 columns"):
        diagnose(source, labels, target[:, 1:])
    with pytest.raises(InputError, match="target is empty"):
        diagnose(source, labels, target[:0])
    with pytest.raises(InputError, match="source labels"):
        diagnose(source, labels[1:], target)


@pytest.mark.parametrize("constant", [0.003467, 0.422915, 0.414912])
def test_a_column_that_was_constant_has_no_scale_to_return_to(constant):
    rng = np.random.default_rng(0)
    before, after = np.full((700, 1), constant), rng.uniform(0.5, 1, (500, 1))
    weights, moved = rng.choice([0.9, 1.3], 700), np.array([True])
    assert find_repairs(before, weights, np.arange(700), after, moved) == []
