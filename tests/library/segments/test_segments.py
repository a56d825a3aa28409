import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.evaluation.scores import Judged
from fewshift.evaluation.segments import segment_scores, split_rows
from fewshift.gate.measures import Yardstick
from fewshift.gate.paired import Evidence
from fewshift.gate.policy import Policy, Verdict
from fewshift.gate.rules import guard_segments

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
    found, honest = segment_scores(parts, Judged(truth, weights, np.arange(600), 1), given, AUC)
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


def guarded(truth, champion, challenger, sites):
    evidence = Evidence(truth, answers(champion), answers(challenger))
    cells = pd.DataFrame({"site": [f"s{site}" for site in sites]})
    passed = Verdict(True, "It is better.", {"probation": True})
    return guard_segments(passed, evidence, cells, Yardstick(AUC), Policy())


def test_a_challenger_that_is_better_overall_is_held_for_one_segment():
    rng, log_odds, truth = population(1)
    sites = rng.integers(6, size=3000)
    champion = log_odds + 1.5 * rng.normal(size=3000)
    challenger = np.where(sites == 2, -2, log_odds)
    assert roc_auc_score(truth, challenger) > roc_auc_score(truth, champion)
    verdict = guarded(truth, champion, challenger, sites)
    assert not verdict.promote and "where 'site' is 's2'" in verdict.reason
    assert "probation" not in verdict.evidence


def test_many_small_segments_do_not_hold_an_equal_challenger():
    for seed in range(4):
        rng, log_odds, truth = population(seed)
        rivals = log_odds + 0.7 * rng.normal(size=(2, 3000))
        verdict = guarded(truth, *rivals, rng.integers(60, size=3000))
        assert verdict.promote and verdict.evidence["segments_tested"] >= 58
