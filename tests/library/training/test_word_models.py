import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fewshift import FewShiftClassifier
from fewshift.model.storage import load_model, save_model
from fewshift.pyfunc import answer
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.linear import DesignMatrix, log_probabilities, newton
from fewshift.training.shift import measure_shift


def auc(model, rows, labels):
    return roc_auc_score(labels == "complaint", model.predict_proba(rows)[:, 0])


def shares(model):
    return {recipe["name"]: recipe["weight"] for recipe in model.recipes_ if recipe["weight"]}


@pytest.mark.parametrize("n_classes", [2, 3])
def test_newton_finds_scikit_learns_solution(n_classes):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=(90, 5)), rng.integers(n_classes, size=90)
    X[:, 0] += codes
    design = DesignMatrix([sparse.csr_matrix(X[:, :2]), X[:, 2:]])
    table = newton(design, np.eye(n_classes)[codes], np.ones((6, 1 if n_classes == 2 else 3)), 12)
    ones = np.column_stack([X, np.ones(90)])
    peer = LogisticRegression(fit_intercept=False, tol=1e-9).fit(ones, codes)
    assert np.allclose(
        log_probabilities(design.scores(table)), peer.predict_log_proba(ones), atol=1e-2
    )


def test_self_training_learns_the_targets_own_words(reviews, adapted):
    source, fresh = reviews(240), reviews(300, "phones", seed=2)
    plain = FewShiftClassifier().fit(source[["review"]], source.label)
    assert (shares(plain), shares(adapted)) == ({"words": 1}, {"self-trained-words": 1})
    assert auc(plain, fresh, fresh.label) < 0.98 < 0.99 < auc(adapted, fresh, fresh.label)


@pytest.mark.slow
def test_self_training_does_no_harm_when_the_targets_class_is_rare(reviews):
    source, fresh = reviews(240), reviews(600, "phones", seed=2, rate=0.1)
    rows = source[["review"]], source.label, reviews(300, "phones", 1, rate=0.03)[["review"]]
    plain, adapted = (FewShiftClassifier(recipes=r).fit(*rows) for r in (["words"], None))
    assert auc(adapted, fresh, fresh.label) > auc(plain, fresh, fresh.label) - 0.01
    assert np.mean(adapted.predict(fresh) == "complaint") < 0.35


def test_a_stored_model_answers_each_row_alike_in_any_batch(reviews, adapted, tmp_path):
    odd = [None, "", "?!", "12", "x" * 50_000, "ganz neue Wörter \ud800"]
    rows = pd.DataFrame({"review": pd.Series([*reviews(4).review, *odd], dtype=object)})
    save_model(adapted._model, tmp_path)
    stored, together = load_model(tmp_path), pickle.loads(pickle.dumps(adapted)).predict_proba(rows)
    alone = [stored.predict(rows[row : row + 1])[0].probabilities[0] for row in range(len(rows))]
    assert np.allclose(alone, together, rtol=0, atol=1e-12)
    assert stored.word_uses == adapted._model.word_uses


def test_reasons_name_the_words_and_effects_add_up(adapted):
    rows = pd.DataFrame({"review": ["The phones? It was AWFUL", "so lovely, perfect", None]})
    table = answer(adapted._model, rows, reasons=1).table
    assert table.reason_1.tolist() == ["review"] * 3
    assert table.reason_1_value.tolist() == ["awful", "lovely perfect", None]
    assert table.reason_1_effect[0] > 0 > table.reason_1_effect[1]
    chances = adapted.predict_proba(rows)
    assert np.allclose(adapted.explain(rows).sum(axis=1), np.log(chances[:, 0] / chances[:, 1]))
    complaint, praise = adapted._model.word_uses[0].words
    assert {"awful", "crashes"} < set(complaint)
    assert {"lovely", "speedy"} < set(praise)


@pytest.mark.slow
@pytest.mark.parametrize("width", [2, 50])
def test_text_beside_other_columns(reviews, width):
    rows = reviews(260)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(260, width))).add_prefix("x")
    X = noise.assign(review=rows.review)
    model = FewShiftClassifier(recipes=None if width == 2 else ["words"])
    model.fit(X[:200], rows.label[:200])
    assert auc(model, X[200:], rows.label[200:]) > 0.97
    assert model.feature_importances_[-1] > (0.7 if width == 2 else 0.2)
    effects = model.explain(X[200:204])
    assert (effects.drop(columns="base").abs().idxmax(axis=1) == "review").all()
    assert np.allclose(effects[2:3], model.explain(X[202:203]))


@pytest.mark.slow
def test_a_category_of_phrases_gives_its_words_to_new_levels():
    def cars(makes):
        names = [f"{make} {body}" for make in makes for body in ("Wagon", "Coupe")] * 4
        return pd.DataFrame({"model": names}), np.array([name[-5:] for name in names])

    old, new = (cars([f"{a}{b}x" for a in start for b in "aeiou"]) for start in ("BCD", "KLM"))
    model = FewShiftClassifier().fit(*old, new[0])
    assert (model.predict(new[0]) == new[1]).all()


@pytest.mark.slow
def test_sparse_counts_get_the_learner_of_words(reviews):
    tables = reviews(240), reviews(240, "phones", seed=1), reviews(300, "phones", seed=2)
    counter = CountVectorizer().fit(pd.concat(tables).review)
    source, target, fresh = (
        sparse.hstack([counter.transform(t.review), sparse.csr_matrix((len(t), 2100))], "csr")
        for t in tables
    )
    model = FewShiftClassifier().fit(source, tables[0].label, target)
    assert shares(model) == {"self-trained-words": 1}
    assert auc(model, fresh, tables[2].label) > 0.98


def diagnosed(source, target):
    return measure_shift(build_dataset(source, target, Roles("label"))).features[0]


def test_the_diagnosis_names_words_and_blames_none_for_a_new_class_mix(reviews):
    source = reviews(400)
    moved = diagnosed(source, reviews(400, "phones", seed=1))
    assert (moved.name, moved.state) == ("review", "moved")
    assert "commoner: 'phones' (0% of rows to 100%)" in moved.evidence
    assert "rarer: 'shoes'" in moved.evidence
    assert diagnosed(source, reviews(400, seed=1, rate=0.05)).state == "stable"


@pytest.mark.parametrize(("cell", "evidence"), [(None, "Missing"), ("[gone]", "Stuck at '[gone]'")])
def test_empty_or_stuck_text_is_broken(reviews, cell, evidence):
    found = diagnosed(reviews(200), reviews(200, seed=1).assign(review=cell))
    assert found.state == "broken"
    assert found.evidence.startswith(evidence)
