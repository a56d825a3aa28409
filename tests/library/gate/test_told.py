"""What a health check means for the champion that a run leaves."""

import numpy as np

from fewshift.gate.health import check_health
from fewshift.report.alerts import champion_findings, standing

from .runs import rows, run


def test_an_outage_is_one_alert_and_a_successor_inherits_only_what_still_harms_it():
    source, target = rows(300, 0), rows(300, 1)
    champion, blind = run(source).version, run(source.drop(columns="a")).version
    emptied = run(source, target.assign(a=np.nan, b=np.nan), champion).data
    rescaled = run(source, target.assign(a=1000 * target["a"]), champion).data

    def told(data, version, *, is_new):
        health = check_health(data, champion, None)
        return standing(champion_findings(data, health, version, 7, is_new=is_new))

    (alert,) = told(emptied, champion, is_new=False)
    assert (alert.code, {*alert.columns}, alert.version) == ("outage_gaps", {"a", "b"}, 7)
    assert "version 7, is degraded. Its balanced_accuracy is 0.5" in alert.text and alert.advice
    inherited = [(f.code, f.columns) for f in told(emptied, blind, is_new=True)]
    assert inherited == [("outage_gaps", ("b",)), ("column_given_up", ("a",))]
    assert [f.code for f in told(rescaled, champion, is_new=False)] == ["outage_units"]
    assert told(rescaled, champion, is_new=True) == []
