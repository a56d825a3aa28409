import pytest

from fewshift.report.summary import flags_nearly_all


@pytest.mark.parametrize(
    ("rate", "precision", "decision", "warned"),
    [
        (0.97, 0.35, None, True),
        (0.6, 0.35, None, False),
        (0.97, 0.95, None, False),
        (0.97, 0.35, {"asked": {"recall": 0.99}}, False),
        (None, None, None, False),
    ],
)
def test_a_default_threshold_that_flags_nearly_all_is_warned_of(rate, precision, decision, warned):
    figures = {"flagging": {"flag_rate": rate, "precision": precision}, "decision": decision}
    assert bool(flags_nearly_all(figures)) == warned
