from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fewshift.findings import Finding
from fewshift.gate.health import check_health
from fewshift.gate.version import Fingerprints, Memory
from fewshift.tables.names import Roles

from .runs import FRESH, PROVEN, gate_data_of, joined, rows, run, shuffled

SOURCE = rows(200, 0)


@pytest.fixture(scope="module")
def champion():
    return run(SOURCE).version


def problems(health):
    return [problem.code for problem in health.problems]


def test_health_tells_a_sound_champion_from_a_degraded_one(champion):
    def health(target):
        return check_health(gate_data_of(SOURCE, target, champion), champion, None)

    sound = rows(80, 1)
    assert not health(sound).degraded
    moved = health(rows(80, 1, units=True, labelled=False))
    assert "changed_features" in problems(moved) and moved.score is None and "a" in moved.changed
    flipped = health(sound.replace({"yes": "no", "no": "yes"}))
    assert problems(flipped) == ["score"] and flipped.score.value < 0.2
    retired = gate_data_of(SOURCE.drop(columns="a"), sound.drop(columns="a"), champion)
    assert problems(check_health(retired, champion, None)) == ["unreadable"]


def test_labels_that_decide_nothing_do_not_degrade_the_champion(champion):
    today = run(SOURCE, shuffled(rows(200, 1)), champion)
    health, verdict = check_health(today.data, champion, None), today.against(champion, FRESH)
    voided, alert = health.given(verdict.evidence)
    assert health.degraded and not voided.degraded and voided.score is None
    assert (alert.code, alert.severity) == (verdict.evidence["failed_check"], "alert")
    assert health.given({}) == (health, None)

    leak = Finding("changed_after_answer", "It changed.", "alert")
    held = replace(today, data=replace(today.data, leak=leak)).against(champion, PROVEN)
    assert not held.promote and held.evidence["failed_check"] == leak.code


def test_a_version_knows_its_rows_by_a_uuid_in_any_case_also_if_it_stored_the_capitals(champion):
    ids = pd.Series([f"{n:08x}-abcd-4000-8000-00000000000f" for n in range(200)])

    def prints(frame, ids):
        return Fingerprints.of(frame.assign(id=ids), Roles("y", "id"), champion.model)

    upper, none = prints(SOURCE, ids.str.upper()), np.empty(0)
    assert Memory.of(upper, none, none).used(prints(rows(200, 9), ids)).all()
    as_before = Memory.of(replace(upper, ids=upper.spelled_ids), none, none)
    assert as_before.used(prints(rows(200, 9), ids.str.upper())).all()


def test_late_rows_that_merely_drifted_still_count():
    def in_summer(frame):
        return frame.assign(season=np.linspace(10, 11, len(frame)))

    def in_winter(frame):
        return in_summer(frame).assign(season=lambda rows: rows["season"] - 10)

    source, target = in_winter(SOURCE), in_summer(rows(100, 2, labelled=False))
    champion = run(source, target, adapted=True, streamed=True).version
    data = gate_data_of(joined(source, in_winter(rows(80, 3))), target, champion, streamed=True)
    assert data.source.far_features(champion.model) == ("season",)
    assert check_health(data, champion, None).score.rows == 80


def test_labels_in_old_units_do_not_clear_a_champion_that_meets_new_ones(champion):
    target = rows(100, 5, units=True, labelled=False)
    data = gate_data_of(joined(SOURCE, rows(300, 4)), target, champion, streamed=True)
    health = check_health(data, champion, None)
    assert health.score.value > 0.85 and health.degraded


def test_a_monthly_rate_that_has_moved_on_is_no_alarm_when_labels_show_no_drop():
    def daily(count, seed, start):
        day = pd.Timestamp(start) + pd.to_timedelta(np.arange(count) // 10, "D")
        return rows(count, seed, signal=(3.0, 1.0, 0.5)).assign(day=day, rate=day.month / 10)

    source, roles = daily(900, 0, "2024-01-01"), Roles(label="y", time="day")
    champion = run(source, roles=roles).version
    assert champion.training.in_runs == ("rate",)
    source = joined(source, daily(200, 3, "2024-04-01"))
    target = daily(200, 4, "2024-12-01").assign(y=None)
    data = gate_data_of(source, target, champion, roles=roles, day=30_000)
    health = check_health(data, champion, None)
    assert health.changed == ("rate",) and not health.degraded


def test_a_champion_that_flags_no_row_is_degraded(after_new_units):
    adapted = after_new_units.version
    sound = gate_data_of(SOURCE, rows(200, 7, units=True, labelled=False), adapted)
    assert not check_health(sound, adapted, None).degraded
    never = replace(adapted.model.blend, decision_offset=np.array([50.0, 0.0]))
    silent = replace(adapted, model=replace(adapted.model, blend=never))
    health = check_health(sound, silent, None)
    assert "one_class" in problems(health) and health.flag_rate == 0


def test_a_champion_whose_mean_probability_is_far_from_the_labels_is_degraded(after_new_units):
    adapted = after_new_units.version
    data = gate_data_of(SOURCE, rows(200, 7, units=True), adapted)
    sound = check_health(data, adapted, None)
    assert not sound.degraded and sound.labelled_rate == pytest.approx(0.5)
    assert sound.mean_probability == pytest.approx(0.5, abs=0.08)
    blend, lean = adapted.model.blend, np.array([0.0, 6.0])
    blend = replace(blend, bias=blend.bias + lean, decision_offset=blend.decision_offset - lean)
    health = check_health(data, replace(adapted, model=replace(adapted.model, blend=blend)), None)
    assert health.score == sound.score
    assert problems(health) == ["miscalibrated"]


def test_a_new_base_rate_is_read_as_neither_gain_nor_loss():
    weak, asked = {"signal": (0.8, 0, 0)}, {"metric": "average_precision"}
    source = rows(1500, 0, rate=0.08, **weak)
    champion = run(source, settings=asked).version
    data = gate_data_of(source, shuffled(rows(1500, 1, rate=0.4, **weak)), champion)
    health = check_health(data, champion, None)
    assert health.score.value > health.expected + 0.1 and health.degraded
    assert (health.chance, health.expected_chance) == pytest.approx((0.4, 0.08), abs=0.01)


def test_row_weights_reach_the_evidence_and_the_health_check():
    roles = Roles(label="y", weight="w")
    source = SOURCE.assign(w=1.0)
    champion = run(source, roles=roles).version
    flipped = rows(100, 2).replace({"yes": "no", "no": "yes"})
    scores = []
    for weight in (0.001, 1000.0):
        target = joined(rows(100, 1).assign(w=1.0), flipped.assign(w=weight))
        found = run(source, target, champion, roles=roles)
        scores.append(check_health(found.data, champion, None).score.value)
        assert found.against(champion, PROVEN).evidence["champion"] == pytest.approx(scores[-1])
    assert scores[0] > 0.85 and scores[1] < 0.15


def test_an_outage_reaches_the_health_check_and_a_first_verdict():
    dated = {"roles": Roles(label="y", time="day"), "day": 30_000}
    frame = joined(rows(300, 0), rows(600, 1, labelled=False))
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(900) // 5, "D")
    frame.loc[865:, "a"] = np.nan
    today = run(frame[:300], frame[300:], **dated)
    first = today.against(None, FRESH)
    assert first.promote and first.evidence["alert"]
    assert (first.alert.code, first.alert.columns) == ("outage_gaps", ("a",))
    health = check_health(today.data, today.version, None)
    assert health.degraded and [outage.rows for outage in health.outages] == [35]
