import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fewshift.errors import FewshiftError, InputError
from fewshift.model.storage import load_model, save_model, unpack


def test_a_newer_or_damaged_model_is_refused(table, fitted, tmp_path):
    save_model(fitted(table(100), recipes=["logistic"]).model, tmp_path)
    (tmp_path / "arrays.npz").write_bytes((tmp_path / "arrays.npz").read_bytes()[:200])
    with pytest.raises(FewshiftError, match="incomplete or damaged"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load_model(tmp_path)


def test_a_model_stored_in_format_1_still_gives_its_answers():
    """It holds every kind of step and estimator. A release that fails this needs a new format."""
    folder = Path(__file__).parent / "stored" / "format-1"
    rows = pd.read_csv(folder / "rows.csv")
    answers = load_model(folder).predict(rows)[0]
    np.testing.assert_allclose(answers.probabilities[:, 1], rows.expected, atol=1e-5)


def model_of_indicators(positive=None):
    """A model of format 1, whose log-odds are 1 for red, 2 for blue and 3 for a rare colour."""
    column = {"name": "colour", "kind": "category", "categories": ["red", "blue"]}
    schema = {"format": 1, "columns": [column | {"rare": ["teal", "pink"]}], "inputs": ["colour"]}
    schema |= {"set_aside": [], "reserved": [], "named": True, "sparse": False}
    shares = np.zeros((12, 3))
    shares[7] = [0.5, 0.4, 0.1]
    shares[1] = 1 - shares[7]
    arrays = {
        "weights": np.array([[0, 1], [0, 2], [0, 3]]) / 1000,
        "scale": np.array([1002.0]),
        "zeros": np.zeros(2),
        "gaps": np.array([0.25, 0.25, 0]),
        "read": np.ones(3, bool),
        "edges": np.tile(np.r_[-1e-9, [0] * 6, [1] * 3][:, None], 3),
        "shares": shares,
    }
    a, o = {name: {"array": name} for name in arrays}, [{"object": n} for n in range(8)]
    parts = {"schema": o[0], "members": {"tuple": [o[4]]}, "blend": o[5], "profile": o[6]}
    fields = {
        "fill": {"values": a["gaps"]},
        "linear": {"weights": a["weights"], "bias": a["zeros"]},
        "softmax": {},
        "member": {"recipe": "logistic", "path": {"tuple": o[1:4]}},
        "blend": {"weights": a["scale"], "bias": a["zeros"], "lean": a["zeros"]},
        "profile": {"edges": a["edges"], "shares": a["shares"], "rows": 200},
        "model": parts | {"classes": {"tuple": ["no", "yes"]}, "relies_on": a["read"]},
    }
    objects = [{"type": tag, "fields": given} for tag, given in fields.items()]
    objects.insert(0, {"type": "schema", "schema": schema})
    return unpack(json.dumps({"format": 1, "model": o[7], "objects": objects}), arrays, positive)


def test_format_1_still_tells_rare_levels_from_unseen_ones_and_from_gaps(tmp_path):
    rows = pd.DataFrame({"colour": ["red", "blue", "teal", "pink", "mauve", None]})
    save_model(model_of_indicators(), tmp_path)
    for model in (model_of_indicators(), load_model(tmp_path)):
        found = model.predict(rows)[0].probabilities[:, 1]
        np.testing.assert_allclose(found, expit([1, 2, 3, 3, 0, 0.75]), atol=1e-4)


def test_format_1_keeps_the_shares_of_its_levels():
    model = model_of_indicators()
    usual = ["red"] * 50 + ["blue"] * 40 + ["teal", "pink"] * 5
    for colours, far in ((usual, ()), (["blue"] * 100, ("colour",))):
        values = model.schema.encode(pd.DataFrame({"colour": colours})).values
        assert model.monitor.far_features(values) == far


def test_format_1_takes_its_positive_class_from_beside_it():
    assert [model_of_indicators(label).positive for label in (None, "no", "yes")] == [1, 0, 1]
