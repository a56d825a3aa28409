import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from mlflow.models import infer_signature
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fewshift.errors import InputError
from fewshift.registry.incumbent import _read_output, ask_incumbent
from fewshift.tables.names import Roles


def colleagues_model(desk, name, columns):
    """Register a scikit-learn model that answers 1 or 0, under the alias champion."""
    rows, folder = desk.table(300, seed=7), desk.root / name
    model = LogisticRegression().fit(rows[columns], (rows["label"] == "ill").astype(int))
    signature = infer_signature(rows[columns]) if len(columns) > 1 else None
    mlflow.sklearn.save_model(model, folder, signature=signature, pip_requirements=[])
    client = desk.store.client
    client.create_registered_model(name)
    client.create_model_version(name, str(folder))
    client.set_registered_model_alias(name, "champion", "1")
    return model


def test_the_first_version_has_to_beat_the_incumbent_which_is_never_written_to(desk):
    colleagues_model(desk, "strong", ["b", "a"])
    weak = colleagues_model(desk, "weak", ["c"])
    target = desk.table(90, seed=1, first_id=1000)
    desk.save(desk.table(), "source.csv")
    desk.save(target, "target.csv")
    keys = {"source": "source.csv", "target": "target.csv", "id": "id", "metric": "roc_auc"}
    keys |= {"recipes": ["logistic"], "promotion": {"rule": "fresh"}}
    before = desk.store.client.get_registered_model("weak")
    assert "incumbent" in desk.train(**keys, name="weak", status=2)["error"]
    assert "not made by fewshift" in desk.json("promote", "weak", 1, status=2)["error"]

    promoted = desk.train(**keys, incumbent="models:/weak/1")
    score = roc_auc_score(target["label"] == "ill", weak.predict_proba(target[["c"]])[:, 1])
    assert promoted["champion"] == 1 and "beats the incumbent" in promoted["reason"]
    assert (
        promoted["incumbent"]["score"] == promoted["evidence"]["incumbent"] == pytest.approx(score)
    )

    desk.save(desk.table(60, seed=2, first_id=2000), "target.csv")
    beside = desk.train(**keys, incumbent="models:/weak/1")["incumbent"]
    assert beside["rows"] == 60 and beside["champion_score"] > beside["score"]
    assert desk.store.client.get_registered_model("weak") == before
    roles, classes = Roles(label="label"), ("ill", "well")
    with pytest.raises(InputError, match="models:/absent/1 cannot be loaded"):
        ask_incumbent(desk.store, "models:/absent/1", target, roles, classes, 0)
    with pytest.raises(InputError, match=r"cannot score the target.*'b'"):
        ask_incumbent(desk.store, "models:/strong/1", target.drop(columns="b"), roles, classes, 0)


@pytest.mark.parametrize(
    ("output", "has_probabilities"),
    [
        (np.array(["ill", "well"]), False),
        (np.array([True, False]), False),
        (np.array([0.8, 0.3]), True),
        (np.array([[0.8, 0.2], [0.3, 0.7]]), True),
        (pd.DataFrame({"probability_well": [0.2, 0.7], "probability_ill": [0.8, 0.3]}), True),
        (pd.DataFrame({"prediction": ["ill", "well"], "risk": [0.8, 0.3]}), True),
    ],
)
def test_the_usual_kinds_of_answer_are_read(output, has_probabilities):
    decisions, probabilities = _read_output(output, ("ill", "well"), positive=0)
    assert decisions.tolist() == [0, 1]
    assert (
        probabilities[:, 0] == pytest.approx([0.8, 0.3]) if has_probabilities else not probabilities
    )


def test_answers_that_are_no_class_of_the_job_are_refused():
    with pytest.raises(InputError, match="It answers 'cat'"):
        _read_output(np.array(["cat", "dog"]), ("ill", "well"), positive=0)
