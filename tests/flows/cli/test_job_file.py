from fewshift.evaluation.metrics import METRICS
from fewshift_flows.cli import options


def test_the_command_line_offers_the_librarys_metrics():
    assert options.METRICS == METRICS
