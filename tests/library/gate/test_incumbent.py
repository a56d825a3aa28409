import numpy as np
import pytest
from scipy.special import expit

from fewshift.evaluation.answers import Predictions
from fewshift.gate.incumbent import Incumbent, decided_like

from .runs import (
    COSTS,
    FRESH,
    WEAK,
    rows,
    run,
)


def incumbent(frame, lean):
    """The best possible ranking, with its log-odds moved by ``lean``, deciding at 0.5."""
    yes = expit((frame["a"] + frame["b"]).to_numpy() - 1 + np.log(0.06 / 0.94) + lean)
    answers = Predictions((yes > 0.5).astype(int), np.column_stack([1 - yes, yes, 0 * yes]))
    return Incumbent(answers, has_probabilities=True)


@pytest.mark.parametrize("lean", [0.0, 3.0, -2.0])
def test_an_incumbent_gets_the_jobs_decision_however_it_is_calibrated(lean):
    target = rows(1500, 1, **WEAK)
    first = run(rows(600, 0, **WEAK).drop(columns="b"), target, settings=COSTS)
    verdict = first.against(None, FRESH, incumbent(target, lean))
    assert not verdict.promote
    best = np.where(
        target["a"] + target["b"] > 1.04, target["y"] == "no", 15 * (target["y"] == "yes")
    )
    assert verdict.evidence["incumbent_cost"] == pytest.approx(best.mean(), rel=0.1)


def test_no_row_decides_its_own_foreign_decision():
    target = rows(300, 1, **WEAK)
    model = run(rows(300, 0, **WEAK), settings={"decision": {"recall": 0.8}}).outcome.model
    answers, truth = incumbent(target, 0).predictions, (target["y"] == "yes").to_numpy(int)
    for row in np.flatnonzero(truth)[:3]:
        heavy = np.where(np.arange(300) == row, 200.0, 1.0)
        both = (decided_like(model, model.classes, answers, truth, w) for w in (heavy**0, heavy))
        assert len({decided.codes[row] for decided in both}) == 1
