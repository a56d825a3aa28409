"""Estimators pickled by a release give the answers that they gave. The folders never change."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PICKLES = sorted(Path(__file__).parent.glob("*/estimators/*.pickle"))


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_pickled_estimator_gives_its_answers(path):
    estimator = pickle.loads(path.read_bytes())
    if (table := path.with_suffix(".parquet")).exists():  # it adds columns to a frame
        expected = pd.read_parquet(table)
        given = estimator.transform(expected[estimator.feature_names_in_])
        pd.testing.assert_frame_equal(given, expected)
        return
    with np.load(path.with_name("answers.npz")) as answers:
        methods = [key.split(".")[1] for key in answers if key.startswith(f"{path.stem}.")]
        assert methods
        for method in methods:
            given = getattr(estimator, method)(answers["X"])
            np.testing.assert_allclose(given, answers[f"{path.stem}.{method}"], 1e-4, 1e-5)
    assert type(estimator)(**estimator.get_params()).get_params() == estimator.get_params()
    assert repr(estimator).startswith(path.stem)
