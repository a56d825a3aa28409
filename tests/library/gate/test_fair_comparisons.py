from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fewshift.evaluation.metrics import Predictions
from fewshift.gate.health import check_health
from fewshift.gate.incumbent import Incumbent, decided_like
from fewshift.gate.rules import review_probation
from fewshift.tables.names import Roles

from .runs import FRESH, PROVEN, joined, rows, run

WEAK = {"rate": 0.06, "signal": (1.0, 1.0, 0.0)}
COSTS = {"metric": "average_precision", "decision": {"costs": {"missed": 15, "false_alarm": 1}}}


def incumbent(frame, lean):
    """The best possible ranking, with its log-odds moved by ``lean``, deciding at 0.5."""
    yes = expit((frame["a"] + frame["b"]).to_numpy() - 1 + np.log(0.06 / 0.94) + lean)
    answers = Predictions((yes > 0.5).astype(int), np.column_stack([1 - yes, yes, 0 * yes]))
    return Incumbent("theirs", np.arange(len(frame)), answers, has_probabilities=True)


@pytest.mark.parametrize("lean", [0.0, 3.0, -2.0])
def test_an_incumbent_gets_the_jobs_decision_however_it_is_calibrated(lean):
    target = rows(1500, 1, **WEAK)
    ours = run(rows(600, 0, **WEAK).drop(columns="b"), target, settings=COSTS)
    verdict = ours.against(None, FRESH, incumbent(target, lean))
    assert not verdict.promote and "given the job's decision" in verdict.reason
    best = np.where(
        target["a"] + target["b"] > 1.04, target["y"] == "no", 15 * (target["y"] == "yes")
    )
    assert verdict.evidence["incumbent_cost"] == pytest.approx(best.mean(), rel=0.1)


def test_no_row_decides_its_own_foreign_decision():
    target = rows(300, 1, **WEAK)
    model = run(rows(300, 0, **WEAK), settings={"decision": {"recall": 0.8}}).outcome.model
    answers, truth = incumbent(target, 0).answers, (target["y"] == "yes").to_numpy(int)
    for row in np.flatnonzero(truth)[:3]:
        heavy = np.where(np.arange(300) == row, 200.0, 1.0)
        both = (decided_like(model, model.classes, answers, truth, w) for w in (heavy**0, heavy))
        assert len({decided.codes[row] for decided in both}) == 1


def leaky(frame):
    return frame.assign(paid=(frame["y"] == "yes") + np.linspace(0, 0.1, len(frame)))


@pytest.mark.parametrize("policy", [FRESH, PROVEN], ids=["fresh", "proven"])
@pytest.mark.parametrize("new_labels", [False, True])
def test_a_champion_does_not_keep_its_place_by_an_ignored_column(policy, new_labels):
    source = leaky(rows(300, 0, signal=(1, 1, 0)))
    champion, target = (
        run(source).version,
        leaky(rows(300, 1, signal=(1, 1, 0))) if new_labels else None,
    )
    honest = run(source, target, champion, roles=Roles(label="y", ignore=("paid",)))
    verdict = honest.against(champion, policy)
    assert verdict.promote and "reads 'paid', which the job now ignores" in verdict.reason
    assert review_probation(honest.survey, honest.version, champion) is None


def test_a_decision_that_costs_more_than_a_constant_is_an_alert():
    sound = run(rows(600, 0, **WEAK), settings=COSTS)
    assert "alert" not in sound.against(None, FRESH).evidence
    scored = sound.outcome.scored
    flags_all = replace(scored.predictions, codes=np.ones_like(scored.truth))
    outcome = replace(sound.outcome, scored=replace(scored, predictions=flags_all))
    verdict = replace(sound, outcome=outcome).against(None, FRESH)
    assert verdict.evidence["alert"] and "more than flagging no row would: 0.940" in verdict.reason


def test_a_verdict_on_a_handful_of_rare_rows_says_so():
    source = rows(300, 0, rate=0.1)
    champion = run(source).version
    verdict = run(source, rows(300, 1, rate=0.01), champion).against(champion, PROVEN)
    assert verdict.evidence["rare_rows"] == 3 and "only 3 of them" in verdict.reason


def test_an_outage_reaches_the_health_check_and_a_first_verdict():
    dated = {"roles": Roles(label="y", time="day"), "day": 30_000}
    frame = joined(rows(300, 0), rows(600, 1, labelled=False))
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(900) // 5, "D")
    frame.loc[865:, "a"] = np.nan
    today = run(frame[:300], frame[300:], **dated)
    first = today.against(None, FRESH)
    assert first.promote and first.evidence["alert"] and "'a' is empty in 100%" in first.reason
    health = check_health(today.survey, today.version, None)
    assert health.degraded and [outage.rows for outage in health.outages] == [35]
