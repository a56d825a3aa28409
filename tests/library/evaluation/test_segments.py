import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.segments import score_segments, split_rows

DAYS = pd.Series(pd.date_range("2024-01-01", periods=100))
AUC = Metric("roc_auc", positive=1)


def answers(log_odds):
    said = 1 / (1 + np.exp(-log_odds))
    return Predictions((said > 0.3).astype(int), np.c_[1 - said, said])


def population(seed, rows=3000):
    rng = np.random.default_rng(seed)
    log_odds = 2 * rng.normal(size=rows) - 2
    return rng, log_odds, (rng.logistic(size=rows) < log_odds).astype(int)


@pytest.mark.parametrize(
    ("cells", "period", "first", "count"),
    [
        (DAYS, None, "2024-W01", 15),
        (DAYS.dt.strftime("%d/%m/%Y"), "month", "2024-01", 4),
        (DAYS.mask(DAYS.index > 90), "quarter", "2024Q1", 2),
        (pd.Series(range(100)), None, "0 to 19", 5),
        (pd.Series([10.0, 9.0, None] * 5), None, "9", 3),
        (pd.Series(["North", "north ", "south"] * 5), None, "North", 2),
        (pd.Series([f"shop {n:02}" for n in range(50)]), None, "shop 00", 30),
        (pd.Series([None, None], dtype="str"), None, "(empty)", 1),
    ],
)
def test_every_row_is_in_one_segment(cells, period, first, count):
    segments = split_rows(cells, period).segments
    assert (segments[0][0], len(segments)) == (first, count)
    assert sorted(np.concatenate([rows for _, rows in segments])) == list(range(len(cells)))


def test_a_segments_figures_are_those_of_its_weighted_rows():
    rng, log_odds, truth = population(0, 600)
    weights, given, some = rng.random(600), answers(log_odds), np.arange(200)
    parts = {"site": [("a", some), ("honest", np.flatnonzero(truth == 0))]}
    found, honest = score_segments(parts, Answers(truth, given, weights), AUC)
    y, flagged, mass = truth[some], given.codes[some], {"sample_weight": weights[some]}
    expected = {
        "score": roc_auc_score(y, log_odds[some], **mass),
        "recall": recall_score(y, flagged, **mass),
        "false_alarm_rate": 1 - recall_score(y, flagged, pos_label=0, **mass),
        "flag_rate": np.average(flagged, weights=weights[some]),
    }
    for key, value in expected.items():
        assert found[key]["low"] < found[key]["value"] == pytest.approx(value)
        assert found[key]["high"] > value
    assert (honest["score"], honest["recall"], honest["rarest_rows"]) == (None, None, 0)
