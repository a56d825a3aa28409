"""What must hold under either rule, on models that are adapted to a change of units."""

from dataclasses import replace

import numpy as np
import pytest

from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.evaluation.scores import Estimate
from fewshift.gate.health import check_health
from fewshift.gate.rules import judge_first
from fewshift.tables.names import Roles

from .runs import FRESH, PROVEN, accuracy, joined, rows, run, shuffled, surveyed

both_rules = pytest.mark.parametrize("policy", [FRESH, PROVEN], ids=["fresh", "proven"])
SOURCE = rows(200, 0)


@pytest.fixture(scope="module")
def champion():
    return run(SOURCE).version


@pytest.fixture(scope="module")
def after_new_units(champion):
    """150 recent rows in the old units have joined the source, and the target is in the new."""
    held = run(SOURCE, rows(150, 1), champion, day=1).version
    target = joined(rows(40, 2, units=True), rows(160, 3, units=True, labelled=False))
    return run(joined(SOURCE, rows(150, 1)), target, held, adapted=True, day=2)


@both_rules
def test_recent_rows_in_old_units_do_not_hide_a_gain(champion, after_new_units, policy):
    later = rows(500, 9, units=True)
    assert accuracy(champion, later) < 0.55 < 0.85 < accuracy(after_new_units.version, later)
    assert [mask.sum() for mask in after_new_units.survey.evidence_rows(champion)] == [150, 40]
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
    assert not check_health(later.survey, adapted, None).degraded


def test_late_rows_that_merely_drifted_still_count():
    def in_summer(frame):
        return frame.assign(season=np.linspace(10, 11, len(frame)))

    def in_winter(frame):
        return in_summer(frame).assign(season=lambda rows: rows["season"] - 10)

    source, target = in_winter(SOURCE), in_summer(rows(100, 2, labelled=False))
    champion = run(source, target, adapted=True, streamed=True).version
    survey = surveyed(joined(source, in_winter(rows(80, 3))), target, champion, streamed=True)[1]
    assert survey.far(champion.model, 0) == ("season",)
    assert check_health(survey, champion, None).score.rows == 80


def test_labels_in_old_units_do_not_clear_a_champion_that_meets_new_ones(champion):
    target = rows(100, 5, units=True, labelled=False)
    survey = surveyed(joined(SOURCE, rows(300, 4)), target, champion, streamed=True)[1]
    health = check_health(survey, champion, None)
    assert health.score.value > 0.85 and health.degraded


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


def test_a_coin_seldom_becomes_the_first_champion_in_thirty_tries():
    rng, metric = np.random.default_rng(0), Metric(positive=1)

    def coin():
        value = rng.binomial(100, 0.5) / 100
        reach = 1.645 * np.sqrt(value * (1 - value) / 100)
        return Estimate(value, value - reach, value + reach, 100)

    def is_crowned():
        tries = ((coin(), coin()) for _ in range(30))
        verdicts = (
            judge_first(metric, [(score, 0.5) for score in pair], PROVEN, looks)
            for looks, pair in enumerate(tries)
        )
        return any(verdict.promote for verdict in verdicts)

    assert sum(is_crowned() for _ in range(500)) <= 60


@both_rules
def test_a_try_for_the_first_champion_spends_a_look(policy, after_new_units):
    assert after_new_units.against(None, policy, looks=29).promote
    coin = run(shuffled(SOURCE), shuffled(rows(60, 2, units=True)))
    verdict = coin.against(None, policy, looks=4)
    assert (verdict.promote, verdict.look) == (False, 5)
    assert coin.against(None, policy, looks=4, tested=3).look is None


@both_rules
def test_labels_that_take_months_count(champion, policy, months_later):
    assert months_later.survey.evidence_rows(champion)[0].sum() == 200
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
    survey = surveyed(source, target, champion, roles, day=20_000)[1]
    assert [mask.sum() for mask in survey.evidence_rows(champion)] == [60, 0]


def test_a_reason_names_the_labels_that_are_not_recent(champion):
    later = run(joined(SOURCE, rows(70, 1)), rows(50, 2, labelled=False), champion)
    assert "new to the champion: 70 labelled rows" in later.against(champion, PROVEN).reason


def test_the_window_holds_what_the_pace_of_labels_brings():
    roles = Roles(label="y", time="when")
    source = SOURCE.assign(when=np.datetime64("2020-01-01") + np.arange(200) // 5)
    for window, capacity in ((10, 60), (90, 450)):
        survey = surveyed(source, roles=roles, day=20_000, window=window)[1]
        assert survey.capacity == pytest.approx(capacity, rel=0.05)


def test_a_champion_that_flags_no_row_is_degraded(after_new_units):
    adapted = after_new_units.version
    sound = surveyed(SOURCE, rows(200, 7, units=True, labelled=False), adapted)[1]
    assert not check_health(sound, adapted, None).degraded
    never = replace(adapted.model.blend, decision_offset=np.array([50.0, 0.0]))
    silent = replace(adapted, model=replace(adapted.model, blend=never))
    health = check_health(sound, silent, None)
    assert health.degraded and health.flag_rate == 0 and "flags no row" in health.message


def test_a_champion_whose_mean_probability_is_far_from_the_labels_is_degraded(after_new_units):
    adapted = after_new_units.version
    survey = surveyed(SOURCE, rows(200, 7, units=True), adapted)[1]
    sound = check_health(survey, adapted, None)
    assert not sound.degraded and sound.labelled_rate == pytest.approx(0.5)
    assert sound.mean_probability == pytest.approx(0.5, abs=0.08)
    blend, lean = adapted.model.blend, np.array([0.0, 6.0])
    blend = replace(blend, bias=blend.bias + lean, decision_offset=blend.decision_offset - lean)
    health = check_health(survey, replace(adapted, model=replace(adapted.model, blend=blend)), None)
    assert health.score == sound.score
    assert health.degraded and "mean probability of 'yes'" in health.message


def test_a_new_base_rate_is_read_as_neither_gain_nor_loss():
    weak, asked = {"signal": (0.8, 0, 0)}, {"metric": "average_precision"}
    source = rows(1500, 0, rate=0.08, **weak)
    champion = run(source, settings=asked).version
    survey = surveyed(source, shuffled(rows(1500, 1, rate=0.4, **weak)), champion)[1]
    health = check_health(survey, champion, None)
    assert health.score.value > health.expected + 0.1 and health.degraded
    assert (health.chance, health.expected_chance) == pytest.approx((0.4, 0.08), abs=0.01)
    assert "Chance is 0.400" in health.message
