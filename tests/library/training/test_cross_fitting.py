"""The gate's evidence must owe nothing to its own labels, the executor or the order of work."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fewshift.errors import InputError
from fewshift.tables.frames import sparse_frame
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.folds import assign_folds
from fewshift.training.plan import Settings
from fewshift.training.train import Runner, train


def shifted(table, rows, labelled):
    target = table(rows, seed=1)
    target[["a", "b"]] += 4
    return target.assign(label=target.label.where(target.index < labelled))


@pytest.mark.slow
@pytest.mark.parametrize("with_target", [False, True])
def test_permuting_a_folds_labels_cannot_change_its_own_answers(table, with_target):
    """With times the folds do not depend on the labels, so the whole training can be repeated."""
    source = table(200, shares=(0.6, 0.4)).assign(day=np.arange(200))
    target = shifted(table, 80, labelled=24).assign(day=200 + np.arange(80))
    tables = source, target if with_target else None
    dataset = build_dataset(*tables, Roles("label", time="day"), recent=source.index >= 100)
    folds, rng = assign_folds(dataset, 0), np.random.default_rng(0)

    def permuted(side):
        rows, own = getattr(dataset, side), getattr(folds, side) == 1
        codes = rows.codes.copy()
        codes[own] = rng.permutation(codes[own])
        return replace(rows, codes=codes)

    sides = ("target" if with_target else "source",)
    settings = Settings("f1", recipes=None if with_target else ["logistic", "kernel"])
    before, after = (
        train(rows, settings).cross_fitted
        for rows in (dataset, replace(dataset, **{side: permuted(side) for side in sides}))
    )
    for side in sides:
        ours, theirs = getattr(before, side), getattr(after, side)
        own = getattr(folds, side)[ours.rows] == 1
        assert np.any(ours.truth[own] != theirs.truth[own])
        same = (ours.predictions.probabilities == theirs.predictions.probabilities).all(axis=1)
        assert np.array_equal(same, own)
        assert np.array_equal(ours.predictions.codes[own], theirs.predictions.codes[own])


def test_evidence_is_the_labelled_target_rows_and_the_recent_source_rows(table, fitted):
    source, target = table(120), shifted(table, 60, labelled=12)
    source.loc[[0, 110], "label"] = None
    target["selection_weight"] = np.where(target.index < 6, 3.0, 1.0)
    outcome = fitted(source, target, data={"recent": source.index >= 100}, recipes=["logistic"])
    evidence = outcome.cross_fitted
    assert evidence.source.rows.tolist() == [row for row in range(100, 120) if row != 110]
    assert evidence.target.rows.tolist() == list(range(12))
    assert evidence.target.weights == pytest.approx([1.5] * 6 + [0.5] * 6)
    assert (outcome.rests_on, outcome.estimate.rows) == ("target", 12)
    assert outcome.estimate.value == outcome.metric(evidence.target)


def test_shuffled_labels_score_chance_even_when_rows_repeat(table, fitted):
    source = table(80)
    source["label"] = np.random.default_rng(0).permutation(source.label)
    outcome = fitted(pd.concat([source] * 3, ignore_index=True), recipes=["kernel", "logistic"])
    assert outcome.estimate.value < 0.6
    assert outcome.chance == 0.5


class Elsewhere(Runner):
    """Does the units last to first, on copies of what a worker would be sent."""

    def __init__(self):
        self.stages = []

    def stage(self, name, function, *arguments):
        self.stages.append(name)
        return function(*arguments)

    def fan_out(self, shared, work):
        shared, work = pickle.loads(pickle.dumps((shared, work)))
        return pickle.loads(pickle.dumps([call(shared) for _, call in work[::-1]][::-1]))


@pytest.mark.slow
def test_the_model_does_not_depend_on_what_runs_the_stages(table):
    target = shifted(table, 60, labelled=8)
    dataset, runner = build_dataset(table(100), target, Roles("label")), Elsewhere()
    settings = Settings(recipes=["domain-graph", "logistic"], n_jobs=3)
    ours, theirs = (train(dataset, settings, r).model.predict(target)[0] for r in (runner, None))
    assert np.array_equal(ours.probabilities, theirs.probabilities)
    assert runner.stages == [
        *("diagnose", "select features", "rehearse"),
        *("learn representations", "train classifiers", "blend"),
    ]


@pytest.mark.parametrize("thin", [False, True])
def test_duplicates_and_groups_share_a_fold_across_tables(table, planned, thin):
    source = table(90).assign(site=np.arange(90) // 3)
    target = pd.concat([source.iloc[:10].assign(site=None), table(9, seed=2).assign(site=29)])
    if thin:
        source, target = (
            sparse_frame(sparse.csr_matrix(frame.iloc[:, :8].to_numpy())).assign(
                label=frame.label.to_numpy(), site=frame.site.to_numpy()
            )
            for frame in (source, target)
        )
    folds = planned(source, target, Roles("label", group="site")).folds
    assert np.all(np.ptp(folds.source.reshape(-1, 3), axis=1) == 0)
    assert np.array_equal(folds.target[:10], folds.source[:10])
    assert set(folds.target[10:]) == {folds.source[-1]}
    assert len(set(folds.source)) == folds.count == 4


def test_with_times_the_folds_take_stretches_in_turn(table, planned):
    days = np.random.default_rng(0).permutation(240)
    source = table(240).assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D"))
    folds = planned(source, roles=Roles("label", time="day")).folds
    assert folds.source[np.argsort(days)].tolist() == sorted([0, 1, 2, 3] * 5) * 12


def test_rows_that_come_in_runs_are_held_out_in_stretches(table, planned):
    rows = table(1200)
    in_runs = rows.assign(label=np.repeat(rows.label[:120].to_numpy(), 10))
    together = (np.mean(np.diff(planned(t).folds.source) == 0) for t in (rows, in_runs))
    assert next(together) < 0.4 and next(together) > 0.8


def test_one_group_cannot_be_cross_validated(table, planned):
    with pytest.raises(InputError, match="none can be held out"):
        planned(table(30).assign(site="here"), roles=Roles("label", group="site"))


def test_a_spent_budget_keeps_the_baseline(table, fitted):
    outcome = fitted(table(120), budget=1e-9)
    assert [member.recipe for member in outcome.model.members] == ["lightgbm"]
    assert outcome.estimate.value > 0.75
    assert {score.skipped for score in outcome.recipes[2:]} == {"the budget ran out"}


def test_under_f1_a_lone_recipe_scores_what_the_model_does(table, fitted):
    outcome = fitted(table(600, shares=(0.93, 0.07)), metric="f1", recipes=["logistic"])
    assert outcome.recipes[-1].estimate == outcome.measured
