"""The figures beside a model's score: its baseline, and the probabilities of what ships."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fewshift.tables.names import Roles
from fewshift.training import fitting, folds
from fewshift.training.dataset import build_dataset
from fewshift.training.plan import Settings
from fewshift.training.train import train


def trained(source, target=None, **settings):
    return train(build_dataset(source, target, Roles("label")), Settings(**settings))


def drawn(count, seed, log_odds):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc"))
    return rows.assign(label=rng.random(count) < expit(log_odds(rows)))


@pytest.mark.parametrize(
    ("log_odds", "name"),
    [(lambda r: r.a + r.b + r.c - 1, "logistic regression"), (lambda r: 4 * r.a * r.b, "LightGBM")],
)
def test_the_baseline_is_the_better_one_and_decides_as_the_model_does(log_odds, name):
    outcome = trained(
        drawn(600, 0, log_odds), metric="roc_auc", recipes=["linear"], decision={"recall": 0.9}
    )
    assert outcome.baseline_name == name and outcome.baseline.estimate.value > 0.8
    assert outcome.baseline.metrics["recall"] == pytest.approx(0.9, abs=0.05)
    later = drawn(2000, 1, log_odds)
    for model in outcome.baselines.values():
        found = model.labels(model.predict(later)[0]) == outcome.positive
        assert found[later["label"] == outcome.positive].mean() == pytest.approx(0.9, abs=0.07)


def test_the_baseline_reads_text(reviews):
    outcome = trained(reviews(200), recipes=["linear"])
    assert outcome.baseline_name == "logistic regression" and outcome.baseline.estimate.value > 0.8


def test_a_model_of_reviewed_rows_expects_the_answers_of_all_rows():
    rows, later = (drawn(4000, seed, lambda r: 2 * r.a - 3) for seed in (0, 1))
    rows["selection_weight"] = np.where(rows["a"] > 1, 1, 10)
    model = trained(rows[(rows["a"] > 1) | (rows.index % 10 == 0)], recipes=["linear"]).model
    answers = model.predict(later)[0]
    assert answers.probabilities[:, 1].mean() == pytest.approx(later["label"].mean(), rel=0.2)
    assert not model.monitor.unexpected_answers(answers)


def test_fits_that_saw_more_rows_than_those_out_of_fold_are_calibrated(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_ROWS_TO_COMPARE", 2000)
    monkeypatch.setattr(folds, "_MOST_ROWS_UNSPARED", 3000)
    source, later = (drawn(30_000, seed, lambda r: 1.5 * r.a - 4) for seed in (0, 1))
    # The more rows it is given, the less its penalty counts and the surer it is.
    timid = LogisticRegression(C=0.001)
    target, decision = later.drop(columns="label")[:3000], {"flag_rate": 0.1}
    answers = trained(source, target, recipes=[timid], decision=decision).model.predict(later)[0]
    said, true = answers.probabilities[:, 1], expit(1.5 * later["a"] - 4)
    for rows in (true > 0, true > 0.1):
        assert said[rows].mean() == pytest.approx(true[rows].mean(), rel=0.12)
    assert answers.codes.mean() == pytest.approx(0.1, abs=0.015)
