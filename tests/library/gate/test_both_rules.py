"""What must hold under either rule, also of models that are adapted to a change of units."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss

from fewshift.evaluation.answers import Predictions
from fewshift.findings import Finding
from fewshift.gate.data import LabelBias
from fewshift.gate.health import check_health
from fewshift.gate.verdict import review_probation
from fewshift.tables.names import Roles

from .runs import (
    COSTS,
    FRESH,
    PROVEN,
    WEAK,
    accuracy,
    evidence_counts,
    gate_data_of,
    joined,
    rows,
    run,
    shuffled,
)

both_rules = pytest.mark.parametrize("policy", [FRESH, PROVEN], ids=["fresh", "proven"])
SOURCE = rows(200, 0)


@pytest.fixture(scope="module")
def champion():
    return run(SOURCE).version


@both_rules
def test_recent_rows_in_old_units_do_not_hide_a_gain(champion, after_new_units, policy):
    later = rows(500, 9, units=True)
    assert accuracy(champion, later) < 0.55 < 0.85 < accuracy(after_new_units.version, later)
    assert evidence_counts(after_new_units.data, champion) == [150, 40]
    verdict = after_new_units.against(champion, policy)
    assert verdict.promote and verdict.evidence["challenger"] > verdict.evidence["champion"] + 0.05


@both_rules
def test_source_rows_do_not_outvote_the_target(champion, after_new_units, policy):
    fitted = after_new_units.outcome.cross_fitted
    wrong = Predictions(1 - fitted.target.truth, np.eye(2)[1 - fitted.target.truth])
    right = Predictions(fitted.source.truth, np.eye(2)[fitted.source.truth])
    fitted = replace(
        fitted,
        source=replace(fitted.source, predictions=right),
        target=replace(fitted.target, predictions=wrong),
    )
    spoiled = replace(
        after_new_units, outcome=replace(after_new_units.outcome, cross_fitted=fitted)
    )
    assert not spoiled.against(champion, policy).promote


@both_rules
def test_late_rows_in_old_units_are_not_held_against_an_adapted_champion(after_new_units, policy):
    adapted, target = after_new_units.version, rows(100, 5, units=True, labelled=False)
    later = run(joined(SOURCE, rows(150, 4)), target, adapted, day=3, streamed=True)
    verdict = later.against(adapted, policy)
    assert not verdict.promote and "unlike the target: 150" in verdict.reason
    assert not check_health(later.data, adapted, None).degraded


@both_rules
def test_labels_of_one_class_count_against_a_label_free_promotion(champion, policy, one_class):
    policy = replace(policy, without_labels="promote", tolerance=0.1)
    assert one_class.against(champion, policy).promote
    fitted = one_class.outcome.cross_fitted
    wrong = Predictions(1 - fitted.target.truth, np.eye(2)[1 - fitted.target.truth])
    fitted = replace(fitted, target=replace(fitted.target, predictions=wrong))
    verdict = replace(one_class, outcome=replace(one_class.outcome, cross_fitted=fitted)).against(
        champion, policy
    )
    assert not verdict.promote and "it gets 50 of them wrong" in verdict.reason


@pytest.fixture(scope="module")
def one_class(champion):
    target = joined(rows(50, 2, units=True, rate=0), rows(200, 3, units=True, labelled=False))
    return run(SOURCE, target, champion, adapted=True)


@both_rules
def test_a_try_for_the_first_champion_spends_a_look(policy, after_new_units):
    assert after_new_units.against(None, policy, looks=29).promote
    coin = run(shuffled(SOURCE), shuffled(rows(60, 2, units=True)))
    verdict = coin.against(None, policy, looks=4)
    assert (verdict.promote, verdict.look) == (False, 5)
    assert coin.against(None, policy, looks=4, tested=3).look is None


@both_rules
def test_labels_that_take_months_count(champion, policy, months_later):
    assert evidence_counts(months_later.data, champion)[0] == 200
    verdict = months_later.against(champion, policy)
    assert verdict.promote and verdict.evidence["rows"] == 200


@pytest.fixture(scope="module")
def months_later(champion):
    """The first target gets its labels on day 200, two versions later."""
    version = champion
    for day, seed in ((1, 1), (120, 2)):
        target = rows(200, seed, units=True, labelled=False)
        version = run(SOURCE, target, version, day=day).version
    source, target = (
        joined(SOURCE, rows(200, 1, units=True)),
        rows(200, 3, units=True, labelled=False),
    )
    return run(source, target, version, adapted=True, day=200)


def test_with_dates_the_window_follows_the_newest_labels():
    roles, old = Roles(label="y", time="when"), SOURCE.assign(when="2020-01-01")
    champion = run(old, roles=roles).version
    source = joined(
        old, rows(30, 1).assign(when="2020-06-01"), rows(60, 2).assign(when="2021-01-01")
    )
    target = rows(50, 3, labelled=False).assign(when="2021-09-01")
    data = gate_data_of(source, target, champion, roles=roles, day=20_000)
    assert evidence_counts(data, champion) == [60, 0]


def test_a_reason_names_the_labels_that_are_not_recent(champion):
    later = run(joined(SOURCE, rows(70, 1)), rows(50, 2, labelled=False), champion)
    assert "new to the champion: 70 labelled rows" in later.against(champion, PROVEN).reason


def test_the_window_holds_what_the_pace_of_labels_brings():
    roles = Roles(label="y", time="when")
    source = SOURCE.assign(when=np.datetime64("2020-01-01") + np.arange(200) // 5)
    for window, capacity in ((10, 60), (90, 450)):
        data = gate_data_of(source, roles=roles, day=20_000, window=window)
        assert data.capacity == pytest.approx(capacity, rel=0.05)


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
    assert verdict.promote and verdict.evidence["ignored"] == ["paid"]
    assert review_probation(honest.data, honest.version, champion) is None


def test_a_decision_that_costs_more_than_a_constant_is_an_alert():
    sound = run(rows(600, 0, **WEAK), settings=COSTS)
    assert "alert" not in sound.against(None, FRESH).evidence
    scored = sound.outcome.scored
    flags_all = replace(scored.predictions, codes=np.ones_like(scored.truth))
    outcome = replace(sound.outcome, scored=replace(scored, predictions=flags_all))
    verdict = replace(sound, outcome=outcome).against(None, FRESH)
    assert verdict.alert.code == "dearer_than_constant" and "would: 0.940" in verdict.alert.text


def test_a_verdict_on_a_handful_of_rare_rows_says_so():
    source = rows(300, 0, rate=0.1)
    champion = run(source).version
    verdict = run(source, rows(300, 1, rate=0.01), champion).against(champion, PROVEN)
    assert verdict.evidence["rare_rows"] == 3 and "only 3 of them" in verdict.reason


@pytest.mark.parametrize("classes", [2, 3])
def test_the_brier_losses_are_those_of_scikit_learn(classes):
    def table(seed):
        frame = rows(150, seed)
        return frame.assign(y=frame["y"].mask((frame["c"] > 1) & (classes == 3), "odd"))

    asked, target = {"positive": None}, table(1)
    champion = run(table(0), settings=asked).version
    today = run(table(0), target, champion, settings=asked)
    figures, fitted = today.against(champion, PROVEN).evidence, today.outcome.cross_fitted.target
    said = champion.model.predict(target)[0].probabilities
    assert figures["champion_brier"] == pytest.approx(brier_score_loss(fitted.truth, said))
    assert figures["challenger_brier"] == pytest.approx(today.outcome.metrics["brier"], rel=0.01)


def test_biased_labels_promote_nothing_and_say_nothing_of_the_champion():
    dated = {"roles": Roles(label="y", time="day"), "day": 30_000}
    old, young = rows(300, 0).assign(day="2024-01-01"), rows(200, 1).assign(day="2024-03-01")
    champion = run(old, **dated).version
    young["y"] = young["y"].where(young["y"] == "no")
    until = pd.Timestamp("2024-02-15").timestamp()
    bias = LabelBias(Finding("lopsided_labels", "They are biased.", "alert"), 15, until)
    today = run(
        joined(old, rows(100, 2).assign(day="2024-02-01")), young, champion, bias=bias, **dated
    )
    for rival in (None, champion):
        verdict = today.against(rival, FRESH)
        assert not verdict.promote and verdict.alert == bias.finding
        assert verdict.evidence == {
            "failed_check": "lopsided_labels",
            "label_delay": "15d",
            "alert": True,
        }
    health = check_health(today.data, champion, None)
    assert not health.degraded and health.labelled_rate == pytest.approx(0.5)
