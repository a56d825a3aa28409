"""Which findings stand, and how those of one cause become one alert."""

from dataclasses import replace
from itertools import permutations

from fewshift.findings import Finding
from fewshift.gate.policy import Verdict
from fewshift.report.alerts import gate_findings, standing, standing_alerts


def alert(code, *columns, version=None):
    return Finding(code, f"{code} {columns}.", "alert", columns, version=version, advice=f"{code}!")


def test_an_alert_ends_with_its_version_and_one_about_the_data_does_not():
    old, new, labels = alert("a", version=1), alert("b", version=3), alert("old_labels")
    note = Finding("gaps", "Gaps.", version=1)
    assert standing([old, new, note, labels], [3]) == [new, labels, note]


def test_one_broken_column_is_one_alert_however_often_and_in_whatever_order_it_is_found():
    outage, contract = alert("outage_gaps", "age", version=1), alert("wrong_type", "age")
    found = [outage, contract, alert("degraded", "age", version=1), replace(outage, text="Again.")]
    for order in permutations([*found, Finding("empty_columns", "Empty.", "warning", ("age",))]):
        (told,) = standing(order)
        assert told.text.endswith("degraded ('age',).") and "degraded!" not in told.advice
        assert ("Again." in told.text) != (outage.text in told.text)
        assert standing_alerts([[told], [outage], [alert("miscalibrated")]], [1]) == [told]


def test_two_causes_are_two_alerts_and_a_feed_of_many_columns_is_one():
    units = [alert("outage_units", name) for name in "abcd"]
    both = alert("degraded", "a", "e")
    feed, stuck, labels = standing([both, *units, alert("outage_stuck", "e"), alert("old_labels")])
    assert feed.columns == tuple("abcd") and "Likewise 'c', 'd'." in feed.text
    assert (feed.advice, stuck.columns, labels.code) == ("outage_units!", ("e",), "old_labels")


def test_no_kind_of_fault_is_lost_among_those_of_one_column():
    faults = [alert(code, "id") for code in ("reused_ids", "unmatched_labels", "set_aside")]
    (told,) = standing_alerts([faults[:2], faults[2:]], [])
    assert all(fault.text in told.text and fault.advice in told.advice for fault in faults)


def test_a_warning_about_another_column_stays():
    warning = Finding("outliers", "Far.", "warning", ("b",))
    assert standing([warning, alert("outage_gaps", "a")])[1:] == [warning]


def test_the_sentences_of_earlier_releases_stand_each_once():
    one, two = (Finding("stored", text, "alert") for text in ("One.", "Two."))
    assert standing([one, two, replace(one, version=2)]) == [one, two]


def test_a_held_versions_own_fault_goes_with_it_and_that_of_its_labels_stays():
    verdict = Verdict.failed(alert("old_labels"), {}).reporting(alert("dearer_than_constant"))
    found = gate_findings(verdict, challenger=4, champion=3)
    assert [f.code for f in standing(found, [3, 4])] == ["old_labels", "dearer_than_constant"]
    assert [f.code for f in standing(found, [3])] == ["old_labels"]


def test_a_column_that_a_new_champion_gave_up_alerts_in_its_run_and_does_not_stand():
    given_up = alert("column_given_up", "age", version=2)
    assert standing([given_up], [2]) == [given_up]
    assert standing_alerts([[given_up]], [2]) == []
