"""The interval of the next rows' score."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fewshift.evaluation.scores import Estimate
from fewshift.tables.names import Roles
from fewshift.training.interval import widened


@pytest.mark.parametrize("move", [0.0, 0.03, 0.08])
def test_it_holds_about_nine_times_in_ten_however_far_scores_move(move):
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(60):
        *real, following = rng.normal(0.75, move / np.sqrt(2), 7)
        seen = [Estimate(x, x - 0.0165, x + 0.0165, 2000) for x in rng.normal(real, 0.01)]
        said = widened(seen[-1], seen)
        held.append(said.low <= following <= said.high)
        widths.append(said.high - said.low)
    assert np.mean(held) >= 0.8
    assert np.mean(widths) < 1.9 * 3.29 * np.hypot(move, 0.01)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_it_stays_a_share_and_keeps_the_score(value):
    said = widened(Estimate(value, value, value, 50, 5), [])
    assert 0 <= said.low < said.high <= 1
    assert replace(said, low=value, high=value) == Estimate(value, value, value, 50, 5)


def test_a_job_whose_score_has_moved_gets_a_wider_interval_than_a_steady_one(table, fitted):
    def widening(gaps):
        rows = pd.concat(table(300, seed, gap=gap) for seed, gap in enumerate(gaps))
        dated = rows.assign(day=np.arange(len(rows))).sample(frac=1, random_state=0)
        outcome = fitted(dated, roles=Roles("label", time="day"), recipes=["linear"])
        said, measured = outcome.estimate, outcome.measured
        assert said.low < measured.low < said.value == measured.value
        return (said.high - said.low) / (measured.high - measured.low)

    assert widening([1.5] * 6) < 1.6 and widening([0.5, 3, 1.5, 0.5, 3, 1.5]) > 2.5
