"""Stray classes, the positive class, and the mark of an unlabelled row."""

import numpy as np
import pytest

from fewshift import FewShiftClassifier
from fewshift.errors import InputError


@pytest.mark.slow
def test_a_mistyped_label_is_noted_and_neither_predicted_nor_scored(table):
    X, later = table(300, gap=1.5), table(3000, 1, gap=1.5)
    y = X.pop("label").mask(X.index == 7, "yse")
    model = FewShiftClassifier(recipes=["logistic"]).fit(X, y)
    assert np.mean(model.predict(later) == "yse") < 0.003
    assert any("'yse' (1 row) is too rare" in note for note in model.notes_)
    assert model.estimate_["value"] == pytest.approx(model.score(later, later.label), abs=0.06)
    assert (model.estimate_["rows"], model.estimate_["too_few"]) == (299, False)
    assert model.estimate_["positive"] == min(("yes", "no"), key=lambda label: sum(y == label))


def test_a_class_of_one_row_in_a_small_table_is_learned(table, fitted):
    source = table(40)
    source.loc[0, ["a", "label"]] = [40.0, "odd"]
    outcome = fitted(source, recipes=["kernel"])
    assert ("small_class", 1) in [(note.code, note.rows) for note in outcome.notes]
    assert outcome.model.labels(outcome.model.predict(source.iloc[:1])[0])[0] == "odd"


def test_many_tiny_classes_are_named_in_one_note(table, planned):
    rows = table(200)
    rows.loc[:9, "label"] = [f"rare {number}" for number in range(10)]
    (note,) = planned(rows, recipes=["logistic"], positive="yes").notes
    assert all(f"'rare {number}'" in note.text for number in range(10))


@pytest.mark.parametrize("mark", [-1, -1.0, "-1"])
def test_minus_one_in_the_target_alone_is_refused(table, mark):
    X = table(40)
    y = (X.pop("label") == "yes").astype(int)
    with pytest.raises(InputError, match="None or NaN"):
        FewShiftClassifier().fit(X, y, X, [0, 1] + [mark] * 38)


def test_minus_one_is_a_class_where_the_source_has_it(table, planned):
    rows = table(40).assign(label=[-1, 1] * 20)
    assert planned(rows, rows, recipes=["logistic"]).dataset.classes == (-1, 1)


@pytest.mark.parametrize(("asked", "positive"), [(None, 0), (1, 1)])
def test_the_positive_class_is_named(table, asked, positive):
    X = table(120, shares=(0.3, 0.7))
    y = (X.pop("label") == "yes").astype(int)
    model = FewShiftClassifier(pos_label=asked, decision={"recall": 0.9}, recipes=["logistic"])
    model.fit(X, y)
    assert model.decision_["positive"] == model.estimate_["positive"] == positive
    assert any("The positive class is '0'" in note for note in model.notes_) == (asked is None)
