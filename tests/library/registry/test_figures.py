import numpy as np
import pytest

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.registry.figures import commonest_mistakes


def test_the_commonest_mistakes_among_many_classes_count_by_weight():
    truth, answers = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 2, 2, 1, 0, 2])
    rows = Answers(truth, Predictions.certain(answers, 3), np.array([6, 1, 1, 1, 3, 8]))
    found = commonest_mistakes(rows, ["harmless", "odd", "incident"])
    assert [list(mistake.values()) for mistake in found] == [
        ["odd", "harmless", pytest.approx(0.75), pytest.approx(0.15)],
        ["harmless", "incident", pytest.approx(0.25), pytest.approx(0.1)],
    ]
